"""Reading what people type: values, files, and the flags that re-runs share.

The flags become the keyword options of the Python API, which makes a `RerunSpec` and `TrialLimits` of them.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from blackbox.config import decode_text, read_text
from blackbox.trace import Change, Step, UsageError
from blackbox_cli import hints
from blackbox_cli.change_flags import given_change_flags as given_change_flags

F = TypeVar("F", bound=Callable[..., Any])
_LIMIT_FLAGS = ("max_calls", "max_cost", "alpha", "min_gain", "jobs", "cluster")


def text_value(given: str) -> str:
    """Return a flag's text. `@file` reads a file, `@-` reads standard input, and `@@` starts text with an `@`."""
    if given.startswith("@@") or not given.startswith("@"):
        return given.removeprefix("@")
    if given == "@-":
        return decode_text(sys.stdin.buffer.read(), "Standard input").rstrip("\n")
    return read_text(Path(given[1:]).expanduser()).rstrip("\n")


def json_value(given: str, flag: str) -> Any:
    source = given[1:] if given.startswith("@") else flag
    return _parse_json(text_value(given), source)


def _parse_json(content: str, source: str) -> Any:
    try:
        return json.loads(content)
    except json.JSONDecodeError as error:
        raise UsageError(
            f"{source} is not valid JSON: {error.msg} at line {error.lineno}, column {error.colno}. Keys and text take "
            """double quotes, as in '{"rain": true}' or '"sunny"'."""
        ) from None
    except (RecursionError, ValueError):
        raise UsageError(
            f"{source} nests too deeply or holds a number that is too long. Give a smaller value."
        ) from None


def _stack(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    """Combine decorators as if they were written one above the other."""

    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def criteria_flags(function: F) -> F:
    return _stack(
        click.option("--expected", metavar="VALUE", help="Pass only if the output equals this text or JSON."),
        click.option("--contains", metavar="TEXT", help="Pass only if the output contains this text."),
    )(function)


def rerun_flags(function: F) -> F:
    return _stack(
        click.option(
            "--agent", metavar="MODULE:FUNCTION", help="The agent to run, if it has moved or the run was imported."
        ),
        click.option(
            "--check",
            metavar="MODULE:FUNCTION|COMMAND",
            help="A function of the trace that says whether it passed, or a shell command that is given the output.",
        ),
        click.option("--judge", metavar="TEXT", help="Pass only if the judge model finds this requirement met."),
        criteria_flags,
        click.option("--allow", multiple=True, metavar="TOOL", help="Let this write tool really execute."),
        click.option(
            "--stub", multiple=True, metavar="TOOL=JSON", help="Answer this tool's new calls with this result."
        ),
        click.option(
            "--allow-host", multiple=True, metavar="HOST", help="Let the agent reach this host outside any step."
        ),
        click.option(
            "--sandbox/--no-sandbox",
            default=None,
            help="Require confinement by the system, and allow only the providers' hosts; or turn confinement off.",
        ),
        click.option(
            "--as-recorded/--today", default=None, help="Run the source that was recorded with the run, or today's."
        ),
        click.option("--trust", is_flag=True, help="Let a run from someone else start the script or command it names."),
        click.option("--tools", metavar="MODULE", help="For an import: the module or file with its tools' functions."),
        click.option("--simulate-user", is_flag=True, help="For an import: have the model play later user turns."),
        hints.advising_with_flags,
    )(function)


pdb_flag = click.option("--pdb", is_flag=True, help="Open a debugger where the agent raises, diverges or is held.")


def rerun_options(flags: dict[str, Any]) -> dict[str, Any]:
    """Return the `RerunOptions` that the flags of `rerun_flags` give."""
    from blackbox.runner import TypedExpectation

    options = {
        "stubs": dict(map(_parse_stub, flags["stub"])),
        "check": _chosen_check(flags),
        "agent": flags["agent"],
        "allow": flags["allow"],
        "allow_hosts": flags["allow_host"],
        "sandbox": flags["sandbox"],
        "tools": flags["tools"],
        "simulate_user": flags["simulate_user"],
    }
    if flags["as_recorded"] is not None:
        options["as_recorded"] = flags["as_recorded"]
    if flags["trust"]:
        options["trust"] = True
    if flags.get("pdb"):
        options["pdb"] = True
    # Where it is the only change, --model is that change. Otherwise it names the model that carries an import on.
    if flags.get("model") is not None and given_change_flags(flags) != ["model"]:
        options["model"] = text_value(flags["model"]).strip()
    if flags["expected"] is not None:
        options["expected"] = TypedExpectation(text_value(flags["expected"]))
    if flags["contains"] is not None:
        options["contains"] = text_value(flags["contains"])
    return options


def _parse_stub(stub: str) -> tuple[str, Any]:
    name, equals, value = stub.partition("=")
    if not (name and equals):
        raise UsageError(f"""--stub takes TOOL=JSON, as in send_email='{{"sent": true}}', not `{stub}`.""")
    return name, json_value(value, f"--stub {name}")


def _chosen_check(flags: dict[str, Any]) -> str | None:
    check: str | None = flags["check"]
    if flags["judge"] is None:
        return check
    if check is not None:
        raise UsageError("Give either --check or --judge, not both.")
    return f"judge: {text_value(flags['judge'])}"


def has_criteria(options: dict[str, Any]) -> bool:
    """Say whether the options tell how to judge a re-run."""
    return any(options.get(name) is not None for name in ("check", "expected", "contains"))


def trial_flags(function: F) -> F:
    return _stack(
        rerun_flags,
        click.option("--max-calls", type=int, metavar="N", help="Make at most this many live model calls."),
        click.option("--max-cost", type=float, metavar="DOLLARS", help="Spend at most this much."),
        click.option("--alpha", type=float, metavar="P", help="The greatest chance of a false proof. [default: 0.01]"),
        click.option(
            "--min-gain", type=float, metavar="G", help="Reject a repair whose pass rate gains less. [default: 0.2]"
        ),
        click.option(
            "--jobs", "-j", type=int, metavar="N", help="How many trials run at once. [default: 4, or 1 with --allow]"
        ),
        click.option("--cluster", metavar="ADDRESS", help="Run the trials on this Dask scheduler's workers."),
    )(function)


def trial_options(flags: dict[str, Any]) -> dict[str, Any]:
    """Return the `TrialOptions` that the flags of `trial_flags` give."""
    return rerun_options(flags) | {name: flags[name] for name in _LIMIT_FLAGS}


def change_flags(function: F) -> F:
    return _stack(
        click.option("--result", metavar="JSON", help="What the tool returns instead."),
        click.option("--error", metavar="TEXT", help="Make the step fail with this error."),
        click.option("--text", metavar="TEXT", help="What the model says instead."),
        click.option(
            "--tool-call",
            multiple=True,
            metavar="JSON",
            help='A call that the model makes instead: {"name": ..., "arguments": {...}}.',
        ),
        click.option("--args", metavar="JSON", help="Call the tool with these arguments changed."),
        click.option("--messages", metavar="JSON", help="Send the model these messages instead."),
        click.option(
            "--model",
            metavar="MODEL",
            help="Ask this model instead. With another change to an imported run: the model that continues it.",
        ),
        click.option("--rerun", is_flag=True, help="Make the same call again, for real."),
        click.option("--edit", is_flag=True, help="Edit the step in $EDITOR."),
    )(function)


def change_from(flags: dict[str, Any], step: Step, *, imported: bool) -> Change:
    """Return the one change to the step that the flags of `change_flags` give."""
    given = given_change_flags(flags)
    if imported and len(given) > 1 and "model" in given:  # it names the model that carries the run on
        given.remove("model")
    if len(given) != 1 and given != ["text", "tool_call"]:
        raise UsageError(_ask_for_one_change(step, given))
    name = given[0]
    if name in ("text", "tool_call"):
        calls = _parse_tool_calls(flags["tool_call"])
        return Change("output", {"text": text_value(flags["text"] or ""), "tool_calls": calls})
    if name == "result":
        return Change("output", {"result": json_value(flags[name], "--result")})
    if name == "error":
        return Change("output", {"error": text_value(flags[name])})
    if name in ("args", "messages"):
        return Change(name, json_value(flags[name], f"--{name}"))
    if name == "model":
        return Change("model", text_value(flags[name]).strip())
    if name == "rerun":
        return Change("rerun")
    return _change_in_editor(step)


def _ask_for_one_change(step: Step, given: list[str]) -> str:
    message = f"Give one change for step {step.number} ({step.label})"
    if given:
        message += ", not " + " and ".join(f"--{name.replace('_', '-')}" for name in given)
    fitting = "--text, --tool-call, --messages, --model" if step.kind == "model" else "--result, --error, --args"
    return f"{message}: {fitting}, --rerun or --edit."


def _parse_tool_calls(given: tuple[str, ...]) -> list[Any]:
    """Return the calls of every --tool-call, each of which holds one call or a list of them."""
    calls = []
    for text in given:
        value = json_value(text, "--tool-call")
        if isinstance(value, list):
            calls.extend(value)
        else:
            calls.append(value)
    return calls


def _change_in_editor(step: Step) -> Change:
    """Open the step's output in the user's editor, and return what they save as an `output` change."""
    empty: dict[str, Any] = {"text": "", "tool_calls": []} if step.kind == "model" else {"result": None}
    before = step.plain_output or empty
    Change("output", before).check(step)
    draft = (json.dumps(before, indent=2, ensure_ascii=False) + "\n").encode(errors="backslashreplace")
    try:
        saved = click.edit(draft, extension=".json", require_save=False)
    except click.ClickException as error:
        raise UsageError(f"{error.message}. Set $EDITOR, or pass the value as a flag.") from None
    content = decode_text(saved or b"", "The edited file")
    if not content.strip() or saved == draft:
        raise UsageError("The step was left as it was, so nothing was forked. To run it again unchanged, use --rerun.")
    try:
        change = Change("output", _parse_json(content, "The edited step"))
        change.check(step)
    except UsageError as error:
        raise UsageError(f"{error} Your edit is kept in {_save_to_temporary_file(content)}") from None
    return change


def _save_to_temporary_file(content: str) -> str:
    import tempfile

    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="blackbox-", suffix=".json", delete=False) as file:
        file.write(content)
    return file.name
