"""Shell completion for runs, steps, tools and files."""

from __future__ import annotations

import re

import click
from click.shell_completion import CompletionItem

from blackbox.store import Store
from blackbox.trace import BlackboxError, brief, printable
from blackbox_cli import output

_MAX_RUNS = 30
_MAX_STEPS = 200
_RUNS_SEARCHED_FOR_TOOLS = 50


def add_completions(command: click.Command) -> None:
    """Give each parameter of a command, and of its subcommands, the completion that its metavar calls for."""
    for subcommand in getattr(command, "commands", {}).values():
        add_completions(subcommand)
    for parameter in command.params:
        words = re.findall("[A-Z]+", parameter.metavar or str(parameter.name).upper())
        for word, complete in _COMPLETIONS.items():
            if word in words:
                parameter._custom_shell_complete = complete


def _complete_run(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    items = []
    if "last".startswith(typed):
        items.append(CompletionItem("last", help="the latest run"))
    try:
        runs = Store().runs(prefix=typed.lower() or None, limit=_MAX_RUNS)
    except BlackboxError:
        return items
    for run in runs:
        about = f"{brief(run.name, 40)}, {output.outcome_label(run)[0]}, {output.format_age(run.started_at)}"
        items.append(CompletionItem(run.id, help=printable(about)))
    return items


def _complete_step(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    try:
        trace = Store().load(ctx.params.get("run") or "")
        steps = [step for step in trace.steps if str(step.number).startswith(typed)]
        return [CompletionItem(str(step.number), help=printable(brief(step.label, 60))) for step in steps[:_MAX_STEPS]]
    except BlackboxError:
        return []


def _complete_file(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="file")]


def _complete_tool(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    """Offer only plain names, because a shell would expand the others."""
    try:
        names = Store().tools(_RUNS_SEARCHED_FOR_TOOLS)
    except BlackboxError:
        return []
    return [CompletionItem(name) for name in names if name.startswith(typed) and re.fullmatch(r"[\w.-]+", name)]


_COMPLETIONS = {
    "RUN": _complete_run,
    "OTHER": _complete_run,
    "STEP": _complete_step,
    "TOOL": _complete_tool,
    "FILE": _complete_file,
    "DIR": _complete_file,
    "PIN": _complete_file,
}
