import contextlib
import os
import signal
import sys
from typing import Any

import click

from blackbox.config import load_settings
from blackbox.evidence import notice_drift
from blackbox.guardian import Guardian, record_command, resolve_guardian
from blackbox.runner import report_if_failed
from blackbox.sandbox import RUNTIMES, SANDBOX, Enclosure
from blackbox.store import Store
from blackbox.trace import BlackboxError, Trace, UnseenKind, UsageError, brief, count, say
from blackbox_cli import output, supervision


@click.command("record", context_settings={"allow_interspersed_args": False})
@click.argument("argv", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option(
    "--check", metavar="COMMAND", help="A shell command that decides whether it passed, instead of its exit code."
)
@click.option("--name", help="The run's name. By default, its script's.")
@click.option("--workspace", metavar="DIR", help="Snapshot what changes in this folder. Re-runs get a private copy.")
@click.option(
    "--depends", multiple=True, metavar="GLOB", help="Files that it reads outside Python, to track as its inputs."
)
@click.option(
    "--output",
    "outputs",
    multiple=True,
    metavar="FILE",
    help="A file that it writes outside Python, to keep so that a claim can cite it.",
)
@click.option("--proxy", is_flag=True, help="Record through the proxy, as for other languages, even if it is Python.")
@click.option(
    "--guardian/--no-guardian", default=None, help="Supervise it. The default if blackbox.toml has [guardian]."
)
@supervision.budget_flags
@click.option(
    "--verify", metavar="COMMAND", help="For the guardian: a command that exits 0 if the work is really done."
)
@click.option(
    "--stall-seconds", type=float, metavar="N", help="For the guardian: how long the command may make no progress."
)
@click.option("--enforce/--observe", default=None, help="For the guardian: block harmful calls, or only report them.")
@click.option("--sandbox", is_flag=True, help="Run it in bubblewrap, where it can write only here and to /tmp.")
@click.option("--runtime", type=click.Choice(RUNTIMES), help="Run it in a container.")
@click.option("--image", help="The container's image. For runc a root folder, by default this machine's files.")
@output.json_option
def command(argv: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Run a command as it is, and record it. What it prints is the run's output, and its exit code is passed on.

    In Python, that covers its model calls, its framework's tools, other HTTP, subprocesses and typed input. In any
    other language, model calls go through a proxy at $OPENAI_BASE_URL and $ANTHROPIC_BASE_URL.

    \b
    Example:
      blackbox record -- python agent.py "Will it rain in Pune?"
      blackbox record --workspace . --check 'pytest -q' -- node coder.js
    """
    enclosure = _chosen_enclosure(flags)
    guardian = _chosen_guardian(flags)
    options = {name: flags[name] for name in ("name", "check", "workspace", "proxy", "depends", "outputs")}
    # What the command prints is echoed to this file descriptor: standard error, if the JSON needs standard output.
    options |= {"echo": 2 if as_json else 1, "enclosure": enclosure}
    trace, code = record_command(list(argv), guardian, **options)
    if as_json:
        output.print_json(trace.to_json() | {"exit_code": code})
    if trace.ended_by_guardian:
        report_if_failed(trace)
    else:
        say(_summarize(trace))
    for place in trace.unseen.get(UnseenKind.CONNECTION, ()):
        say(f"warning: a replay will stop: a connection to {place} was made outside any step. See: blackbox doctor")
    with contextlib.suppress(BlackboxError):
        if decision := notice_drift(Store(trace.store), trace, load_settings().tweaks):
            say(f"{decision['question']} See: blackbox decide")
    _exit_as_command_did(code)


def _chosen_enclosure(flags: dict[str, Any]) -> Enclosure | None:
    if (flags["image"] and not flags["runtime"]) or (flags["sandbox"] and flags["runtime"]):
        raise UsageError("--image goes with --runtime, and --sandbox goes with neither.")
    if flags["runtime"]:
        return Enclosure(flags["runtime"], flags["image"])
    if flags["sandbox"]:
        return Enclosure(SANDBOX, flags["image"])
    return None


def _chosen_guardian(flags: dict[str, Any]) -> Guardian | None:
    settings = supervision.given_settings(flags)
    if not settings:
        return resolve_guardian(flags["guardian"])
    if flags["guardian"] is False:
        raise UsageError(f"--{min(settings).replace('_', '-')} is for the guardian, so leave out --no-guardian.")
    return resolve_guardian(Guardian(**settings))


def _summarize(trace: Trace) -> str:
    outcome, _ = output.outcome_label(trace)
    if trace.incomplete and UnseenKind.HOOK not in trace.unseen:
        return f"run {trace.id} could not be stored whole. Check the store: blackbox fsck"
    if trace.model_calls or trace.tool_calls:
        calls = f"{count(trace.model_calls, 'model call')}, {count(trace.tool_calls, 'tool call')}"
        if others := len(trace.steps) - trace.model_calls - trace.tool_calls:
            calls += f", {count(others, 'other step')}"
        return f"recorded run {trace.id}, {outcome}: {calls}. Next: blackbox show {trace.id}"
    if written := (trace.ground or {}).get("wrote"):
        return f"recorded run {trace.id}, {outcome}, which wrote {brief(', '.join(written), 100)}."
    return f"recorded run {trace.id}, with no model or tool calls. If it made some: blackbox doctor {trace.id}"


def _exit_as_command_did(code: int) -> None:
    """Exit with the command's code. A negative one is the signal that killed it, and so kills this process too."""
    if code < 0:
        sys.stdout.flush()
        with contextlib.suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    sys.exit(code)
