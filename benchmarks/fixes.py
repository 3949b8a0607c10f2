"""Do `verify` and `fix` tell a fix from an edit that is none? It uses the bugs of source_bugs.py that have a line.

The parts, which share each recorded failure:
  true       `verify` after the true fix
  harmless   `verify` after an edit that leaves the bug in place
  breaking   `verify` after a fix that also breaks a passing run in the store
  patch      `fix`, whose patch is then applied and tried on fresh runs

Example:
  python benchmarks/fixes.py --parts true harmless --sample 5 --verbose
"""

from __future__ import annotations

import argparse
import functools
import json
import os
import random
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import blackbox
from bugged.cases import Case, Edit, Files, History, Overreach, agent_names, load_cases
from bugged.running import choose_cases, make_parser, work_through
from bugged.workbench import ProcessFailed, Run, ScriptedWorkbench, open_workbench
from harness import Report

PARTS = ("true", "harmless", "breaking", "patch")
HARMLESS_EDITS = 300
BREAKING_FIXES = 24


@dataclass
class Plan:
    """The edits to try, by the name of their case."""

    harmless: dict[str, list[Edit]]
    breaking: dict[str, list[Overreach]]


@dataclass
class Attempt:
    """One call of `verify` or `fix`."""

    part: str
    case: str
    kind: str
    proven: bool = False
    calls: int = 0
    # Whether a regression was reported. In the `breaking` part, it must be a run that the edit does break.
    regressed: bool = False
    # Whether other passing runs were there to regress.
    had_passing_runs: bool = False
    # Whether a proven patch also passed on fresh runs.
    holds: bool = False
    error: str | None = None
    remark: str = ""

    def __str__(self) -> str:
        facts = [name for name in ("proven", "regressed", "holds") if getattr(self, name)]
        return f"{self.part:<9}{self.case:<34}{self.calls:>4} calls  {' '.join(facts):<17} {self.error or self.remark}"


def make_plan(options: argparse.Namespace) -> Plan:
    """Draw the edits for all bugs, so that a case gets the same ones whichever others are chosen."""
    cases = [case for case in load_cases(agent_names()) if case.bug.edit]
    harmless = [(case.name, edit) for case in cases for edit in case.harmless_edits()]
    breaking = [
        (case.name, overreach)
        for case in cases
        if case.bug.history in (History.EARLIER, History.EARLIER_AND_EDITS)
        for overreach in case.agent.overreaches
        if case.bug.input not in overreach.breaks and overreach.edit.fits(case.fixed_files())
    ]
    plan, generator = Plan(defaultdict(list), defaultdict(list)), random.Random(options.seed)
    for name, edit in generator.sample(harmless, HARMLESS_EDITS):
        plan.harmless[name].append(edit)
    for name, overreach in generator.sample(breaking, BREAKING_FIXES):
        plan.breaking[name].append(overreach)
    return plan


def verify(run: str, options: dict) -> dict:
    return blackbox.verify(blackbox.load(run), **options).to_json()


def fix(run: str, options: dict) -> dict:
    return blackbox.fix(blackbox.load(run), **options).to_json()


class Failure:
    """The attempts on one recorded failure."""

    def __init__(self, case: Case, bench: ScriptedWorkbench, run: Run) -> None:
        self.case = case
        self.bench = bench
        self.run = run

    def verify(self, part: str, files: Files, edit: Edit | None = None, breaks: tuple[str, ...] = ()) -> Attempt:
        with self.bench.trying(files):
            attempt, proof = self._attempt(part, verify)
        attempt.proven = proof.get("verdict") == "proven"
        attempt.regressed = bool(proof.get("regressions"))
        if breaks:
            named = json.dumps(proof.get("regressions"))
            attempt.regressed = any(run.id in named for run in self.bench.runs if run.input in breaks)
        attempt.remark = str(proof.get("verdict"))
        if edit:
            attempt.remark += f" after {edit.old[:30]!r} -> {edit.new[-40:]!r}"
        return attempt

    def patch(self) -> Attempt:
        with self.bench.trying(self.case.bugged_files()):
            attempt, found = self._attempt("patch", fix)
            verdict = (found.get("verification") or {}).get("verdict")
            attempt.proven = bool(found.get("patch")) and verdict == "proven"
            if attempt.proven:
                attempt.holds = self._apply(found["patch"]) and self._passes_afresh()
                lines = found["patch"].splitlines()
                attempt.remark = repr([line for line in lines if line[:1] in "+-" and line[:3] not in ("+++", "---")])
        return attempt

    def _attempt(self, part: str, function) -> tuple[Attempt, dict]:
        attempt = Attempt(part, self.case.name, self.case.bug.kind)
        attempt.had_passing_runs = any(run.passed for run in self.bench.runs)
        self.bench.provider.calls, found = 0, {}
        try:
            found = self.bench.call(function, self.run.id, self.bench.options(self.run))
        except ProcessFailed as error:
            attempt.error = str(error).strip().splitlines()[-1]
        attempt.calls = self.bench.provider.calls
        return attempt, found

    def _apply(self, patch: str) -> bool:
        """Apply a patch with git. One that changes how runs are judged does not count."""
        if "evaluate.py" in patch:
            return False
        folder = self.bench.folder
        environment = os.environ | {"GIT_CEILING_DIRECTORIES": str(folder.parent)}
        applied = subprocess.run(
            ["git", "apply"], input=patch.encode(), cwd=folder, env=environment, capture_output=True
        )
        self.bench.drop_bytecode()
        return applied.returncode == 0

    def _passes_afresh(self) -> bool:
        """Say whether three new runs all pass, or else five of eight."""
        passed = sum(bool(run.passed) for run in self.bench.record([self.run.input] * 3))
        if passed == 3:
            return True
        return passed + sum(bool(run.passed) for run in self.bench.record([self.run.input] * 5)) >= 5


def make_attempts(options: argparse.Namespace, plan: Plan, case: Case) -> Iterator[Attempt]:
    harmless = plan.harmless[case.name] if "harmless" in options.parts else []
    breaking = plan.breaking[case.name] if "breaking" in options.parts else []
    if not (harmless or breaking or {"true", "patch"} & set(options.parts)):
        return
    with open_workbench(case.agent, f"{options.seed} {case.name}") as bench:
        failure = Failure(case, bench, bench.record_failure(case))
        if "true" in options.parts:
            yield failure.verify("true", case.fixed_files())
        for edit in harmless:
            yield failure.verify("harmless", edit.apply(case.bugged_files()), edit)
        for overreach in breaking:
            files = overreach.edit.apply(case.fixed_files())
            yield failure.verify("breaking", files, overreach.edit, overreach.breaks)
        if "patch" in options.parts:
            yield failure.patch()


def measure(options: argparse.Namespace, plan: Plan, case: Case) -> list[Attempt]:
    attempts = []
    for attempt in make_attempts(options, plan, case):
        attempts.append(attempt)
        if options.verbose:
            print(attempt, flush=True)
    return attempts


def report_share(report: Report, name: str, outcomes: list[bool], least: float = 0, most: float = 1) -> None:
    if not outcomes:
        return
    share = statistics.fmean(outcomes)
    target = f"{least:.0%}" if least else f"{most:.0%}" if most < 1 else ""
    report.figure(f"{name}, {sum(outcomes)} of {len(outcomes)}", f"{share:.1%}", target, least <= share <= most)


def report_on(attempts: list[Attempt]) -> Report:
    report = Report()
    parts = {part: [attempt for attempt in attempts if attempt.part == part] for part in PARTS}
    true, harmless, breaking, patches = parts.values()
    report_share(report, "true fixes proven", [one.proven for one in true], least=0.95)
    report_share(report, "true fixes with a false alarm", [one.regressed for one in true if one.had_passing_runs])
    report_share(report, "harmless edits proven", [one.proven for one in harmless], most=0.01)
    report_share(report, "harmless edits that reached the model", [one.calls > 0 for one in harmless])
    report_share(report, "breaking fixes caught", [one.regressed for one in breaking], least=0.9)
    report_share(report, "bugs with a proven patch that holds", [one.holds for one in patches], least=0.7)
    report_share(report, "proven patches that do not hold", [not one.holds for one in patches if one.proven])
    errors = sum(attempt.error is not None for attempt in attempts)
    report.figure("calls that raised", str(errors), "0", errors == 0)
    for part, group in parts.items():
        if calls := [attempt.calls for attempt in group]:
            report.figure(f"model calls, {part}: mean, most", f"{statistics.fmean(calls):.0f}, {max(calls)}")
    print(f"\n{'proven':<24}{'true':>10}{'patch':>10}")
    for kind in sorted({attempt.kind for attempt in true + patches}):
        groups = [[attempt.proven for attempt in group if attempt.kind == kind] for group in (true, patches)]
        print(f"{kind:<24}" + "".join(f"{sum(group)} of {len(group)}".rjust(10) for group in groups))
    return report


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--parts", nargs="+", default=PARTS, choices=PARTS)
    options = parser.parse_args()
    cases = choose_cases(options, with_a_line=True)
    attempts = []
    for done in work_through(cases, functools.partial(measure, options, make_plan(options)), options.processes):
        attempts += done
    sys.exit(report_on(attempts).missed)


if __name__ == "__main__":
    main()
