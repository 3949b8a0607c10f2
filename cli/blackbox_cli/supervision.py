"""The guardian's flags, and how its incidents read in a terminal."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import click

from blackbox.trace.text import brief
from blackbox_cli import output
from blackbox_cli.output import Part

F = TypeVar("F", bound=Callable[..., Any])
_LIMITS = {"max_steps": int, "max_tokens": int, "max_cost": float, "max_seconds": float}
_TONES = {"stop": "red", "hold": "yellow", "contain": "red", "stop_environment": "red", "continue": "", "record": "dim"}


def limit_flags(function: F) -> F:
    for name, kind in reversed(_LIMITS.items()):
        told = f"The guardian's budget of {'dollars' if name == 'max_cost' else name[4:]}."
        function = click.option(f"--{name.replace('_', '-')}", type=kind, metavar="N", help=told)(function)
    return function


def given(flags: dict[str, Any]) -> dict[str, Any]:
    names = (*_LIMITS, "verify", "stall_seconds", "enforce")
    return {name: flags[name] for name in names if flags.get(name) is not None}


def publisher(kafka: str | None = None) -> Any:
    """What sends the watcher's orders to other hosts, if Kafka is set."""
    from blackbox.cluster.broker import Broker
    from blackbox.cluster.orders import Publisher

    return Publisher(broker) if (broker := Broker.configured(kafka)) else None


def action(name: str) -> Part:
    return name.replace("_", " "), _TONES.get(name, "cyan")


def steps(numbers: list[int]) -> str:
    return f"{numbers[0]}..{numbers[-1]}" if len(numbers) > 4 else ", ".join(map(str, numbers))


def incident(one: dict[str, Any], *, whole: bool = False) -> None:
    where = f" at step {steps(one['steps'])}" if one["steps"] else ""
    level = f", level {one['level']}" if one.get("level") else ""
    output.line((one["rule"], "bold"), f"{where}{level}: ", action(one["action"]), (f"  {one['id']}", "dim"))
    rows = [("what", one["text"])]
    if whole:
        rows += [
            ("matched", one.get("matched")),
            *(("evidence" * (not n), line) for n, line in enumerate(one["evidence"])),
        ]
        why = f": {one['reason']}" if one["reason"] else ""
        rows += [("proposal", f"{one['proposal'].replace('_', ' ')}, by {one['by']}{why}")]
    rows += [("veto", one["veto"]), ("note", whole and one.get("note")), ("outcome", one.get("outcome"))]
    for label, text in rows:
        if text:
            output.line((f"  {label:<9}", "dim"), text)


def decision(one: dict[str, Any]) -> None:
    answer = one["answer"]
    state: Part = (f"{answer['choice']}, by {answer['who']}", "green") if answer else ("waiting", "yellow")
    output.line((one["id"], "cyan"), "  ", state, (f"  asked by {one['who']} {output.ago(one['time'])}", "dim"))
    output.line("  ", one["question"])
    for line in one["evidence"]:
        output.line((f"  - {brief(line, 300)}", "dim"))
    if not answer:
        output.line(("  options: ", "dim"), " | ".join(one["options"]))


def live_row(run: dict[str, Any]) -> list[Part]:
    def used(name: str) -> str:
        amount, limit = (run["budgets"] or {}).get(name, (None, None))
        shown = output.dollars if name == "cost" else lambda number: f"{number:,.0f}"
        return "" if amount is None else shown(amount) + (f"/{shown(limit)}" if limit is not None else "")

    state = run["state"], {"running": "green", "unsupervised": "dim"}.get(run["state"], "red")
    beat = "" if run["beat"] is None else f"{run['beat']:.0f} s ago"
    spent = [used(name) for name in ("steps", "tokens", "cost", "seconds")]
    return [
        (run["id"], "cyan"),
        brief(run["name"], 24),
        state,
        str(run["level"]),
        beat,
        *spent,
        brief(run["doing"] or "", 40),
    ]
