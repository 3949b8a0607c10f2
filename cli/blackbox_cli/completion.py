"""What a shell offers for a run, a step, a tool or a file."""

from __future__ import annotations

import contextlib
import re

import click
from click.shell_completion import CompletionItem

from blackbox.store import Store
from blackbox.trace.errors import BlackboxError
from blackbox.trace.text import brief, printable
from blackbox_cli import output


def offer_runs(command: click.Command) -> None:
    for inner in getattr(command, "commands", {}).values():
        offer_runs(inner)
    for parameter in command.params:
        words = re.findall("[A-Z]+", parameter.metavar or str(parameter.name).upper())
        for word in (word for word in _OFFERS if word in words):
            parameter._custom_shell_complete = _OFFERS[word]


def _runs(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    found = [CompletionItem("last", help="the latest run")] * "last".startswith(typed)
    with contextlib.suppress(BlackboxError):
        for run in Store().runs(prefix=typed.lower() or None, limit=30):
            told = f"{brief(run.name, 40)}, {output.outcome(run)[0]}, {output.ago(run.started_at)}"
            found.append(CompletionItem(run.id, help=printable(told)))
    return found


def _steps(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    with contextlib.suppress(BlackboxError):
        steps = (step for step in Store().load(ctx.params.get("run") or "").steps if str(step.number).startswith(typed))
        return [CompletionItem(str(step.number), help=printable(brief(step.label, 60))) for step in steps][:200]
    return []


def _files(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="file")]


def _tools(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    """A shell would expand other names."""
    with contextlib.suppress(BlackboxError):
        names = (name for name in Store().tools(50) if name.startswith(typed) and re.fullmatch(r"[\w.-]+", name))
        return list(map(CompletionItem, names))
    return []


_OFFERS = {"RUN": _runs, "OTHER": _runs, "STEP": _steps, "TOOL": _tools, "FILE": _files, "DIR": _files, "PIN": _files}
