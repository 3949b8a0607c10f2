"""Incidents, decisions and running runs in a terminal."""

from __future__ import annotations

from typing import Any

from blackbox.trace import brief
from blackbox_cli.output import Part, format_age, format_dollars, format_numbers, print_line
from blackbox_cli.tables import print_table

_ACTION_STYLES = {
    "stop": "red",
    "hold": "yellow",
    "contain": "red",
    "stop_environment": "red",
    "continue": "",
    "record": "dim",
}
_STATE_STYLES = {"running": "green", "unsupervised": "dim"}
_BUDGETS = ("steps", "tokens", "cost", "seconds")


def action_label(action: str) -> Part:
    return action.replace("_", " "), _ACTION_STYLES.get(action, "cyan")


def format_steps(numbers: list[int]) -> str:
    if len(numbers) > 4:
        return f"{numbers[0]}..{numbers[-1]}"
    return format_numbers(numbers)


def print_incident(incident: dict[str, Any], *, in_full: bool = False) -> None:
    where = ""
    if incident["steps"]:
        where += f" at step {format_steps(incident['steps'])}"
    if incident.get("level"):
        where += f", level {incident['level']}"
    print_line(
        (incident["rule"], "bold"), f"{where}: ", action_label(incident["action"]), (f"  {incident['id']}", "dim")
    )
    _print_fact("what", incident["text"])
    if in_full:
        _print_fact("matched", incident.get("matched"))
        for index, text in enumerate(incident["evidence"]):
            _print_fact("" if index else "evidence", text)
        proposal = f"{incident['proposal'].replace('_', ' ')}, by {incident['by']}"
        if incident["reason"]:
            proposal += f": {incident['reason']}"
        _print_fact("proposal", proposal)
    _print_fact("veto", incident["veto"])
    if in_full:
        _print_fact("note", incident.get("note"))
    _print_fact("outcome", incident.get("outcome"))


def _print_fact(label: str, text: str | None) -> None:
    if text:
        print_line((f"  {label:<9}", "dim"), text)


def print_decision(decision: dict[str, Any]) -> None:
    answer = decision["answer"]
    state = ("waiting", "yellow")
    if answer:
        state = (f"{answer['choice']}, by {answer['who']}", "green")
    asked = f"  asked by {decision['who']} {format_age(decision['time'])}"
    print_line(
        (decision["id"], "cyan"), "  ", state, ("  stale" if decision.get("stale") else "", "red"), (asked, "dim")
    )
    print_line("  ", decision["question"])
    if call := decision.get("call"):
        in_full = f"{call['tool']}({', '.join(f'{name}={value}' for name, value in call['arguments'])})"
        if in_full not in decision["question"]:
            print_line(("  the call: ", "dim"), in_full)
    for text in decision["evidence"]:
        print_line((f"  - {brief(text, 300)}", "dim"))
    for text in decision.get("changed", ()):
        print_line((f"  stale: {text}", "red"))
    if not answer:
        print_line(("  options: ", "dim"), " | ".join(decision["options"]))


def print_running_runs(runs: list[dict[str, Any]]) -> None:
    if runs:
        headers = ["run", "name", "state", "level", "heartbeat", *_BUDGETS, "doing"]
        print_table(headers, [_running_row(run) for run in runs])
    else:
        print_line("No run is running.")


def _running_row(run: dict[str, Any]) -> list[Part]:
    return [
        (run["id"], "cyan"),
        brief(run["name"], 24),
        (run["state"], _STATE_STYLES.get(run["state"], "red")),
        str(run["level"]),
        "" if run["beat"] is None else f"{run['beat']:.0f} s ago",
        *(_format_budget(run, name) for name in _BUDGETS),
        brief(run["doing"] or "", 40),
    ]


def _format_budget(run: dict[str, Any], name: str) -> str:
    """Return how much of a budget is used, and its limit if it has one, as in `12/40`."""
    used, limit = (run["budgets"] or {}).get(name, (None, None))
    if used is None:
        return ""
    amounts = [amount for amount in (used, limit) if amount is not None]
    if name == "cost":
        return "/".join(map(format_dollars, amounts))
    return "/".join(f"{amount:,.0f}" for amount in amounts)
