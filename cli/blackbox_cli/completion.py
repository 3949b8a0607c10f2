"""What a shell offers for a run, a step or a file."""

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
        for names, complete in ((("RUN", "OTHER"), _runs), (("STEP",), _steps), (("FILE", "DIR", "PIN"), _files)):
            if any(name in words for name in names):
                parameter._custom_shell_complete = complete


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
