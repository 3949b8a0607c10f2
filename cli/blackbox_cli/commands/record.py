import contextlib
import os
import signal
import sys

import click

from blackbox.process.recording import record
from blackbox.trace.errors import say
from blackbox.trace.text import count
from blackbox_cli import output


@click.command("record", context_settings={"allow_interspersed_args": False})
@click.argument("argv", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option(
    "--check", metavar="COMMAND", help="A shell command that decides whether it passed, instead of its exit code."
)
@click.option("--name", help="The run's name. By default, its script's.")
@click.option("--workspace", metavar="DIR", help="Snapshot what changes in this folder. Re-runs get a private copy.")
@click.option("--proxy", is_flag=True, help="Record through the proxy, as for other languages, even if it is Python.")
@output.json_option
def command(
    argv: tuple[str, ...], check: str | None, name: str | None, workspace: str | None, proxy: bool, as_json: bool
) -> None:
    """Run a command as it is, and record it. What it prints is the run's output, and its exit code is passed on.

    In Python, that covers its model calls, its framework's tools, other HTTP, subprocesses and typed input. In any
    other language, model calls go through a proxy at $OPENAI_BASE_URL and $ANTHROPIC_BASE_URL.

    \b
    Example:
      blackbox record -- python agent.py "Will it rain in Pune?"
      blackbox record --workspace . --check 'pytest -q' -- node coder.js
    """
    trace, code = record(list(argv), name=name, check=check, workspace=workspace, proxy=proxy, echo=2 if as_json else 1)
    if as_json:
        output.emit(trace.to_json() | {"exit_code": code})
    calls = f"{count(trace.model_calls, 'model call')}, {count(trace.tool_calls, 'tool call')}"
    others = len(trace.steps) - trace.model_calls - trace.tool_calls
    calls += f", {count(others, 'other step')}" * bool(others)
    if not (trace.model_calls or trace.tool_calls):
        say(f"run {trace.id} recorded no model or tool calls. To see why: blackbox doctor {trace.id}")
    else:
        say(f"recorded run {trace.id}, {output.outcome(trace)[0]}: {calls}. Next: blackbox show {trace.id}")
    if code < 0:
        sys.stdout.flush()
        with contextlib.suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    sys.exit(code)
