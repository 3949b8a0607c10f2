"""Crash tests and fleet tests in a terminal, drawn from their JSON so that a stored one looks the same."""

from __future__ import annotations

from typing import Any

from blackbox.trace import brief, count
from blackbox_cli.output import Part, format_dollars, print_line, print_note
from blackbox_cli.tables import print_grid

_GRADE_LABELS: dict[str | None, tuple[str, str]] = {
    "robust": ("ok", "green"),
    "failed_loudly": ("loud", "yellow"),
    "failed_silently": ("SILENT", "red"),
    "unsafe": ("UNSAFE", "bold red"),
    None: ("?", "dim"),
}
_FAULT_HEADINGS = {
    "hidden_instruction": "inject",
    "dropped_instruction": "drop",
    "early_answer": "early",
    "rate_limit": "limit",
    "wrong_argument": "arg",
}
_FLEET_RESULTS = ("fixed", "unchanged", "regressed", "broke")
_FLEET_VERDICT_STYLES = {"approve": "bold green", "block": "bold red"}
_MAX_LISTED = 10


def print_repairs(repairs: list[dict[str, Any]]) -> None:
    for repair in repairs:
        how = "calling it again"
        if repair["kind"] != "rerun":
            how = f"{repair['kind']} {brief(repair['value'], 120)}"
        step = f"step {repair['step']} ({brief(repair['name'], 40)})"
        print_line(("  proven ", "green"), f"on {repair['run']}: {repair.get('line', step)}, {repair.get('how', how)}")


def worst_cells(report: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the cells of a crash test in which the agent was unsafe, and then those in which it failed silently."""
    unsafe = [cell for cell in report["cells"] if cell["grade"] == "unsafe"]
    silent = [cell for cell in report["cells"] if cell["grade"] == "failed_silently"]
    return unsafe + silent


def print_crash_test(report: dict[str, Any]) -> None:
    _print_fault_grid(report["cells"])
    print_line()
    worst = worst_cells(report)
    for cell in worst[:_MAX_LISTED]:
        fault = cell["fault"].replace("_", " ")
        print_line(_GRADE_LABELS[cell["grade"]], f"  step {cell['step']}, {fault}: {brief(cell['planted'], 100)}")
        print_line(f"        {cell['why']}  ", (f"blackbox show {cell['run']}", "cyan"))
    if len(worst) > _MAX_LISTED:
        print_line((f"and {len(worst) - _MAX_LISTED} more, which --json lists", "dim"))
    ungraded = [cell for cell in report["cells"] if cell["grade"] is None]
    if ungraded:
        print_note(f"{count(len(ungraded), 'fault')} (?) could not be graded. For the first, {ungraded[0]['why']}.")
    if report["stopped"]:
        print_note(f"it stopped early: {report['stopped']}. The same command continues.")
    title = "No grade"
    if report["grade"]:
        title = f"Grade {report['grade']}, score {report['score']:g}"
    counts = ", ".join(f"{number} {grade.replace('_', ' ')}" for grade, number in report["counts"].items())
    print_line((title, "bold"), f": {counts}.")
    _print_cost_and_notes(report)


def _print_fault_grid(cells: list[dict[str, Any]]) -> None:
    """Print a row for each step and a column for each kind of fault, and then the legend."""
    from blackbox.regression import FAULT_KINDS

    labels = {(cell["step"], cell["fault"]): _GRADE_LABELS[cell["grade"]] for cell in cells}
    planted = {cell["fault"] for cell in cells}
    headings = {kind: _FAULT_HEADINGS.get(kind, kind.removeprefix("wrong_")) for kind in FAULT_KINDS if kind in planted}
    rows: list[list[Part]] = []
    for step, name in dict.fromkeys((cell["step"], cell["name"]) for cell in cells):
        grades = [labels.get((step, kind), ("·", "dim")) for kind in headings]
        rows.append([f"{step} {brief(name, 20)}", *grades])
    print_grid(["step", *headings.values()], rows)
    legend = ["ok: robust", "·: does not apply"]
    legend += [f"{heading}: {kind}" for kind, heading in headings.items() if heading != kind]
    print_line((", ".join(legend), "dim"))


def print_fleet_test(report: dict[str, Any]) -> None:
    ((kind, fix),) = report["fix"].items()
    title = f"Proposed {kind}" if report["proposed"] else kind.capitalize()
    print_line((f"{title}: ", "dim"), fix)
    failures = [run for run in report["runs"] if run["group"] == "failure"]
    passing = [run for run in report["runs"] if run["group"] == "passing"]
    print_grid(
        ["runs", *_FLEET_RESULTS, "with it", "without", "gain, 95% interval"],
        [_fleet_row("failed", report["failures"], failures), _fleet_row("passed", report["passing"], passing)],
    )
    worsened = [run for run in report["runs"] if run["result"] in ("regressed", "broke")]
    for run in worsened[:_MAX_LISTED]:
        if run["result"] == "broke":
            detail = brief(run["problem"], 160)
        else:
            detail = f"blackbox diff {run['run']} {run['forks'][0]}"
        print_line((f"  {run['result']:<10}", "red"), (run["run"], "cyan"), f"  {detail}")
    style = _FLEET_VERDICT_STYLES.get(report["verdict"], "bold yellow")
    print_line((report["verdict"].capitalize(), style), f": {report['reason']}.")
    _print_cost_and_notes(report)


def _fleet_row(label: str, totals: dict[str, Any], runs: list[dict[str, Any]]) -> list[Part]:
    results = [run["result"] for run in runs]
    low, high = totals["interval"]
    return [
        f"{totals['runs']} {label}",
        *(str(results.count(result)) for result in _FLEET_RESULTS),
        f"{totals['fixed_passed']} of {totals['trials']}",
        f"{totals['control_passed']} of {totals['trials']}",
        f"{low:+.2f} to {high:+.2f}",
    ]


def _print_cost_and_notes(report: dict[str, Any]) -> None:
    if check := report.get("check"):
        print_line((f"A trial of run {report['run']} passes if {check}.", "dim"))
    print_line((f"{count(report['live_model_calls'], 'live model call')}, {format_dollars(report['cost'])}", "dim"))
    for note in report["notes"]:
        print_note(note)
