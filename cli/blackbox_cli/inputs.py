"""Reading what people type: values, files, times, and the flags that re-runs share."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from blackbox.config.files import decode, read_text
from blackbox.trace.change import Change
from blackbox.trace.errors import UsageError
from blackbox.trace.step import Step

F = TypeVar("F", bound=Callable[..., Any])
_CHANGES = ("result", "error", "text", "tool_call", "args", "messages", "model", "rerun", "edit")


def text_value(given: str) -> str:
    """`@file` reads a file, `@-` standard input, and `@@` starts text with an `@`."""
    if given.startswith("@@") or not given.startswith("@"):
        return given.removeprefix("@")
    content = (
        decode(sys.stdin.buffer.read(), "Standard input") if given == "@-" else read_text(Path(given[1:]).expanduser())
    )
    return content.rstrip("\n")


def json_value(given: str, flag: str) -> Any:
    return parse_json(text_value(given), given[1:] if given.startswith("@") else flag)


def parse_json(content: str, source: str) -> Any:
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


def _all(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def criteria_flags(function: F) -> F:
    return _all(
        click.option("--expected", metavar="VALUE", help="Pass only if the output equals this text or JSON."),
        click.option("--contains", metavar="TEXT", help="Pass only if the output contains this text."),
    )(function)


def rerun_flags(function: F) -> F:
    return _all(
        click.option("--agent", metavar="M:F", help="The function to run, if it is no longer where it was."),
        click.option(
            "--check",
            metavar="M:F|COMMAND",
            help="A function of the trace that says whether it passed, or a shell command that is given the output.",
        ),
        click.option("--judge", metavar="TEXT", help="Have the judge model say whether this requirement is met."),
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
            help="Run inside bubblewrap: read-only, and offline but for the model. The default for other languages.",
        ),
        click.option("--tools", metavar="MODULE", help="For an import: the module or file with its tools' functions."),
        click.option("--simulate-user", is_flag=True, help="For an import: have the model play later user turns."),
    )(function)


def rerun_options(flags: dict[str, Any]) -> dict[str, Any]:
    from blackbox.runner.criteria import Typed

    stubs = {}
    for stub in flags["stub"]:
        name, equals, value = stub.partition("=")
        if not (name and equals):
            raise UsageError(f"""--stub takes TOOL=JSON, as in send_email='{{"sent": true}}', not `{stub}`.""")
        stubs[name] = json_value(value, f"--stub {name}")
    if flags["judge"] is not None and flags["check"] is not None:
        raise UsageError("Give either --check or --judge, not both.")
    check = flags["check"] if flags["judge"] is None else f"judge: {text_value(flags['judge'])}"
    options = {"agent": flags["agent"], "check": check, "stubs": stubs}
    options |= {"allow": flags["allow"], "allow_hosts": flags["allow_host"]}
    options |= {"tools": flags["tools"], "simulate_user": flags["simulate_user"], "sandbox": flags["sandbox"]}
    if flags.get("model") is not None and changes(flags) != ["model"]:
        options["model"] = text_value(flags["model"]).strip()
    if flags["expected"] is not None:
        options["expected"] = Typed(text_value(flags["expected"]))
    if flags["contains"] is not None:
        options["contains"] = text_value(flags["contains"])
    return options


def trial_flags(function: F) -> F:
    return _all(
        rerun_flags,
        click.option("--max-calls", type=int, metavar="N", help="Make at most this many live model calls."),
        click.option("--max-cost", type=float, metavar="DOLLARS", help="Spend at most this much."),
        click.option("--alpha", type=float, metavar="P", help="The greatest chance of a false proof. [default: 0.01]"),
        click.option("--min-gain", type=float, metavar="G", help="Refute a repair that gains less. [default: 0.2]"),
        click.option("--jobs", "-j", type=int, metavar="N", help="Run this many trials at once. [default: 4]"),
        click.option("--cluster", metavar="ADDRESS", help="Run the trials on this Dask scheduler's workers."),
    )(function)


def trial_options(flags: dict[str, Any]) -> dict[str, Any]:
    return rerun_options(flags) | {
        name: flags[name] for name in ("max_calls", "max_cost", "alpha", "min_gain", "jobs", "cluster")
    }


def change_flags(function: F) -> F:
    return _all(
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
            help="Ask this model instead. For an import, beside another change: the model that carries it on.",
        ),
        click.option("--rerun", is_flag=True, help="Make the same call again, for real."),
        click.option("--edit", is_flag=True, help="Edit the step in $EDITOR."),
    )(function)


def changes(flags: dict[str, Any]) -> list[str]:
    return [name for name in _CHANGES if flags.get(name) not in (None, False, ())] if "result" in flags else []


def change_from(flags: dict[str, Any], step: Step, *, imported: bool) -> Change:
    given = changes(flags)
    if imported and len(given) > 1 and "model" in given:  # it names the model that carries the run on
        given.remove("model")
    if len(given) != 1 and given != ["text", "tool_call"]:
        fitting = "--text, --tool-call, --messages, --model" if step.kind == "model" else "--result, --error, --args"
        found = f", not {' and '.join('--' + name.replace('_', '-') for name in given)}" if given else ""
        raise UsageError(f"Give one change for step {step.number} ({step.label}){found}: {fitting}, --rerun or --edit.")
    name = given[0]
    if name in ("text", "tool_call"):
        calls = [json_value(call, "--tool-call") for call in flags["tool_call"]]
        calls = [call for value in calls for call in (value if isinstance(value, list) else [value])]
        return Change("output", {"text": text_value(flags["text"] or ""), "tool_calls": calls})
    if name == "result":
        return Change("output", {"result": json_value(flags[name], "--result")})
    if name == "error":
        return Change("output", {"error": text_value(flags[name])})
    if name in ("args", "messages"):
        return Change(name, json_value(flags[name], f"--{name}"))
    if name == "model":
        return Change("model", text_value(flags[name]).strip())
    return Change("rerun") if name == "rerun" else _edited(step)


def _edited(step: Step) -> Change:
    """The step's output, in the shape of an `output` change, as the user leaves it in their editor."""
    before = step.plain_output or ({"text": "", "tool_calls": []} if step.kind == "model" else {"result": None})
    Change("output", before).check(step)
    draft = (json.dumps(before, indent=2, ensure_ascii=False) + "\n").encode(errors="backslashreplace")
    try:
        saved = click.edit(draft, extension=".json", require_save=False)
    except click.ClickException as error:
        raise UsageError(f"{error.message}. Set $EDITOR, or pass the value as a flag.") from None
    content = decode(saved or b"", "The edited file")
    if not content.strip() or saved == draft:
        raise UsageError("The step was left as it was, so nothing was forked. To run it again unchanged, use --rerun.")
    try:
        change = Change("output", parse_json(content, "The edited step"))
        change.check(step)
    except UsageError as error:
        import tempfile

        with tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", prefix="blackbox-", suffix=".json", delete=False
        ) as kept:
            kept.write(content)
        raise UsageError(f"{error} Your edit is kept in {kept.name}") from None
    return change
