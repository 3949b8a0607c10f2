"""What the step checker says of a run's steps, as text and as JSON."""

from __future__ import annotations

from typing import Any

from blackbox.causes import StepCheck
from blackbox_cli.output import print_line

_MAX_FLAGS = 3
_MAX_REASONS = 3


def step_with_check(step: dict[str, Any], checks: dict[int, StepCheck]) -> dict[str, Any]:
    check = checks.get(step["number"])
    return step | {"check": check and check.to_json()}


def run_with_checks(run: dict[str, Any], checks: dict[int, StepCheck]) -> dict[str, Any]:
    return run | {"steps": [step_with_check(step, checks) for step in run["steps"]]}


def print_flagged_steps(checks: dict[int, StepCheck]) -> None:
    flagged = [number for number, check in checks.items() if check.flagged]
    for number in sorted(flagged, key=lambda number: -checks[number].score)[:_MAX_FLAGS]:
        print_check(number, checks[number])
    if len(flagged) > _MAX_FLAGS:
        print_line((f"It flags {len(flagged) - _MAX_FLAGS:,} more, which --json lists.", "dim"))


def print_check(number: int, check: StepCheck) -> None:
    verdict = (f"The checker does not flag step {number}", "dim")
    if check.flagged:
        verdict = (f"The checker flags step {number}", "yellow")
    print_line(verdict, (f"  score {check.score:.2f}", "dim"))
    for text in check.evidence[:_MAX_REASONS]:
        print_line(f"  {text}")
