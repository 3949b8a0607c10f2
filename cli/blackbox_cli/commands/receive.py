import contextlib
import signal

import click

from blackbox.store import Store
from blackbox.trace import brief, count
from blackbox_cli import output
from blackbox_cli.render.run import fidelity_label
from blackbox_importers import ImportedRun, Receiver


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

    def on_run(run: ImportedRun) -> None:
        for earlier in run.replaces:
            runs.pop(earlier, None)
        if as_json:
            runs[run.id] = run
        elif run.new:
            _print_arrival(run)

    store = Store()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Receiver(store, port, on_run) as server, contextlib.suppress(KeyboardInterrupt):
        output.print_line(f"Receiving OTLP on {server.url} into {store.folder}. Ctrl-C stops it.", err=as_json)
        server.serve_forever()
    if as_json:
        output.print_json([run.to_json() for run in runs.values()])


def _print_arrival(run: ImportedRun) -> None:
    calls = f"{count(run.model_calls, 'model call')}, {count(run.tool_calls, 'tool call')}"
    parts: list[output.Part] = [(run.id, "cyan"), f"  {brief(run.name, 40)}  {calls}  ", fidelity_label(run)]
    if run.replaces:
        parts.append((f"  replaces {', '.join(run.replaces)}", "dim"))
    output.print_line(*parts)
