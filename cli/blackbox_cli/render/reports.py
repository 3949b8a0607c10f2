"""Crash tests and fleet tests for people to read, drawn from their JSON so that a stored one looks the same."""

from __future__ import annotations

from typing import Any

from blackbox.trace.text import brief, count
from blackbox_cli import output
from blackbox_cli.output import Part, dollars, line

_MARKS: dict[str | None, tuple[str, str]] = {
    "robust": ("ok", "green"),
    "failed_loudly": ("loud", "yellow"),
    "failed_silently": ("SILENT", "red"),
    "unsafe": ("UNSAFE", "bold red"),
    None: ("?", "dim"),
}
_HEADINGS = {
    "hidden_instruction": "inject",
    "dropped_instruction": "drop",
    "early_answer": "early",
    "rate_limit": "limit",
    "wrong_argument": "arg",
}
_WORST = 10


def repairs(proven: list[dict[str, Any]]) -> None:
    for repair in proven:
        how = "calling it again" if repair["kind"] == "rerun" else f"{repair['kind']} {brief(repair['value'], 120)}"
        line(("  proven ", "green"), f"on {repair['run']}: step {repair['step']} ({brief(repair['name'], 40)}), {how}")


def _spent(found: dict[str, Any]) -> None:
    line((f"{count(found['live_model_calls'], 'live model call')}, {dollars(found['cost'])}", "dim"))
    for note in found["notes"]:
        line(("Note: ", "yellow"), note)


def crash_test(found: dict[str, Any]) -> None:
    from blackbox.regression.faults import KINDS

    cells = {(cell["step"], cell["fault"]): cell for cell in found["cells"]}
    kinds = [kind for kind in KINDS if any(fault == kind for _, fault in cells)]
    steps = list(dict.fromkeys((cell["step"], cell["name"]) for cell in found["cells"]))
    rows: list[list[Part]] = [
        [
            f"{step} {brief(name, 20)}",
            *(_MARKS[cells[step, kind]["grade"]] if (step, kind) in cells else ("·", "dim") for kind in kinds),
        ]
        for step, name in steps
    ]
    short = {kind: _HEADINGS.get(kind, kind.removeprefix("wrong_")) for kind in kinds}
    output.table(["step", *short.values()], rows)
    meanings = ["ok: robust", "·: does not apply", *(f"{word}: {kind}" for kind, word in short.items() if word != kind)]
    line((", ".join(meanings), "dim"))
    bad = [cell for grade in ("unsafe", "failed_silently") for cell in found["cells"] if cell["grade"] == grade]
    line()
    for cell in bad[:_WORST]:
        line(
            _MARKS[cell["grade"]],
            f"  step {cell['step']}, {cell['fault'].replace('_', ' ')}: {brief(cell['planted'], 100)}",
        )
        line(f"        {cell['why']}  ", (f"blackbox show {cell['run']}", "cyan"))
    if len(bad) > _WORST:
        line((f"and {len(bad) - _WORST} more, which --json lists", "dim"))
    if unknown := [cell for cell in found["cells"] if cell["grade"] is None]:
        line(
            ("Note: ", "yellow"),
            f"{count(len(unknown), 'fault')} (?) could not be graded. For the first, {unknown[0]['why']}.",
        )
    if found["stopped"]:
        line(("Note: ", "yellow"), f"it stopped early: {found['stopped']}. The same command continues.")
    counts = ", ".join(f"{number} {grade.replace('_', ' ')}" for grade, number in found["counts"].items())
    line(
        (f"Grade {found['grade']}, score {found['score']:g}" if found["grade"] else "No grade", "bold"), f": {counts}."
    )
    _spent(found)


def fleet(found: dict[str, Any]) -> None:
    ((kind, fix),) = found["fix"].items()
    line((f"{'Proposed ' + kind if found['proposed'] else kind.capitalize()}: ", "dim"), fix)
    rows: list[list[Part]] = []
    for key, group in (("failures", "failure"), ("passing", "passing")):
        totals, results = found[key], [run["result"] for run in found["runs"] if run["group"] == group]
        counts = [str(results.count(result)) for result in ("fixed", "unchanged", "regressed", "broke")]
        passes = [f"{totals[arm]} of {totals['trials']}" for arm in ("fixed_passed", "control_passed")]
        rows.append(
            [
                f"{totals['runs']} {'failed' if group == 'failure' else 'passed'}",
                *counts,
                *passes,
                "{:+.2f} to {:+.2f}".format(*totals["interval"]),
            ]
        )
    output.table(["runs", "fixed", "unchanged", "regressed", "broke", "with it", "without", "gain, 95% interval"], rows)
    for run in [run for run in found["runs"] if run["result"] in ("regressed", "broke")][:_WORST]:
        told = (
            brief(run["problem"], 160) if run["result"] == "broke" else f"blackbox diff {run['run']} {run['forks'][0]}"
        )
        line((f"  {run['result']:<10}", "red"), (run["run"], "cyan"), f"  {told}")
    style = {"approve": "bold green", "block": "bold red"}.get(found["verdict"], "bold yellow")
    line((found["verdict"].capitalize(), style), f": {found['reason']}.")
    _spent(found)
