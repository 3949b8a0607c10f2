import contextlib
import signal

import click

from blackbox.store import Store
from blackbox.trace.text import brief, count
from blackbox_cli import output
from blackbox_cli.render import run as story
from blackbox_importers.intake import ImportedRun
from blackbox_importers.receiver import Receiver


@click.command("receive")
@click.option("--port", type=click.IntRange(0, 65535), default=4318, show_default=True, help="0 picks a free one.")
@output.json_option
def command(port: int, as_json: bool) -> None:
    """Take in OTLP over HTTP on loopback, and store each trace as a run, until Ctrl-C.

    A request is acknowledged only once it is stored. With --json, the runs are listed at the end.

    \b
    Example:
      blackbox receive &
      OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:4318 python agent.py
    """
    runs: dict[str, ImportedRun] = {}

    def arrived(run: ImportedRun) -> None:
        for earlier in run.replaces:
            runs.pop(earlier, None)
        if as_json:
            runs[run.id] = run
        elif run.new:
            calls = f"{count(run.model_calls, 'model call')}, {count(run.tool_calls, 'tool call')}"
            earlier = f"  replaces {', '.join(run.replaces)}" if run.replaces else ""
            output.line((run.id, "cyan"), f"  {brief(run.name, 40)}  {calls}  ", story.fidelity(run), (earlier, "dim"))

    store = Store()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Receiver(store, port, arrived) as server, contextlib.suppress(KeyboardInterrupt):
        told = f"Receiving OTLP on {server.url} into {store.folder}. Ctrl-C stops it."
        output.line(told, err=as_json)
        server.serve_forever()
    if as_json:
        output.emit([run.to_json() for run in runs.values()])
