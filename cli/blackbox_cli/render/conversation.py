"""A conversation in a terminal: what each turn was asked, and what it answered."""

from __future__ import annotations

import shlex
from typing import Any

from blackbox.trace import Summary, Trace, brief, count
from blackbox_cli.output import format_age, outcome_label, print_hint, print_line

_WIDTH = 400


def describe_labels(run: Summary) -> str:
    labels = {"session": run.session, "user": run.user, "tags": ", ".join(run.tags)}
    return " · ".join(f"{name} {value}" for name, value in labels.items() if value)


def print_conversation(turns: list[Trace]) -> None:
    print_line((describe_labels(turns[-1]), "bold"), (f" · {count(len(turns), 'turn')}", "dim"))
    for number, turn in enumerate(turns, 1):
        facts = f"  {count(len(turn.steps), 'step')} · {format_age(turn.started_at)}"
        print_line()
        print_line(
            (f"{number}  ", "bold"),
            (turn.id, "cyan"),
            f"  {brief(turn.name, 40)}  ",
            outcome_label(turn),
            (facts, "dim"),
        )
        print_line(("   > ", "dim"), brief(question_of(turn), _WIDTH))
        print_line(("   < ", "dim"), (brief(turn.error or answer_of(turn), _WIDTH), "red" if turn.error else ""))


def print_place_in_conversation(run: Summary, turns: list[Summary]) -> None:
    for number, turn in enumerate(turns, 1):
        if turn.id == run.id:
            print_hint(f"Turn {number} of {len(turns)}", f"blackbox show --session {shlex.quote(run.session or '')}")


def question_of(turn: Trace) -> Any:
    request, arguments = turn.request or {}, turn.header("arguments") or {}
    for part in ("json", "form", "body", "query"):
        if part in request:
            return dict(request[part]) if part in ("form", "query") else request[part]
    return arguments.get("kwargs") or arguments.get("args") or request.get("path", "")


def answer_of(turn: Summary) -> Any:
    output = turn.plain_output
    return output["body"] if isinstance(output, dict) and output.keys() == {"status", "body"} else output
