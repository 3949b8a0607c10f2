"""Does `diagnose` prove the kind and the line of a bug in an agent's own source?

Examples:
  python benchmarks/source_bugs.py --agents billing --kinds lost_context --verbose
  python benchmarks/source_bugs.py --bugs billing/window --keep /tmp/kept
"""

from __future__ import annotations

import argparse
import functools
import shlex
import statistics
import sys
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import blackbox
from bugged.cases import Case, load_agent
from bugged.checking import check_case
from bugged.provider import Provider
from bugged.running import choose_cases, make_parser, work_through
from bugged.workbench import ProcessFailed, Run, ScriptedWorkbench, open_workbench
from harness import Report


@dataclass
class Result:
    name: str
    agent: str
    kind: str
    history: str
    lines: list[tuple[str, int]]
    steps: int
    # Each proven cause, as its kind and its place or None.
    causes: list[tuple[str, tuple[str, int] | None]] = field(default_factory=list)
    calls: int = 0
    seconds: float = 0.0
    remark: str | None = None

    @classmethod
    def of(cls, case: Case, run: Run) -> Result:
        return cls(case.name, case.agent.name, case.bug.kind, case.bug.history.value, case.true_lines(), run.steps)

    def take(self, diagnosis: dict, calls: int, seconds: float) -> None:
        for cause in diagnosis["causes"]:
            source = cause.get("source")
            self.causes.append((cause["kind"], source and (source["file"], source["line"])))
        self.calls, self.seconds, self.remark = calls, seconds, diagnosis.get("stopped")

    @property
    def is_right(self) -> bool:
        """Whether a cause was proven, and every proven cause has the true kind and place."""
        places = self.lines or [None]
        return bool(self.causes) and all(kind == self.kind and place in places for kind, place in self.causes)

    @property
    def is_wrong(self) -> bool:
        return any(place and place not in self.lines for _, place in self.causes)

    def __str__(self) -> str:
        verdict = "right" if self.is_right else "WRONG" if self.is_wrong else "missed"
        text = f"{verdict:<7}{self.name:<34}{self.calls:>4} calls {self.seconds:>5.1f} s"
        if self.is_right:
            return f"{text}  {self.causes}"
        return f"{text}  true: {self.kind} {self.lines}  found: {self.causes}  {self.remark or ''}"


def diagnose(run: str, options: dict) -> dict:
    return blackbox.diagnose(blackbox.load(run), **options).to_json()


def measure(options: argparse.Namespace, case: Case) -> Result:
    with open_workbench(case.agent, f"{options.seed} {case.name}") as bench:
        run = bench.record_failure(case)
        result, bench.provider.calls, start = Result.of(case, run), 0, time.monotonic()
        try:
            found = bench.call(diagnose, run.id, bench.options(run))
        except ProcessFailed as error:
            found = {"causes": [], "stopped": str(error)}
        result.take(found, bench.provider.calls, time.monotonic() - start)
    return result


def keep(options: argparse.Namespace, case: Case) -> str:
    with open_workbench(case.agent, f"{options.seed} {case.name}", options.keep / case.name) as bench:
        return describe_kept(case, bench, bench.record_failure(case))


def describe_kept(case: Case, bench: ScriptedWorkbench, run: Run) -> str:
    serve = [sys.executable, str(Path(__file__).resolve()), "--serve", case.agent.name, str(bench.provider.server_port)]
    command = [str(Path(sys.executable).with_name("blackbox")), "diagnose", run.id]
    for name, value in bench.options(run).items():
        command += [f"--{name}", str(value)]
    variables = " ".join(f"{name}={shlex.quote(value)}" for name, value in bench.environment.items())
    return (
        f"# {case.name}: {case.bug.kind} at {case.true_lines()}; {run.steps} steps, ending in {run.outcome!r}\n"
        f"{shlex.join(serve)} &\n"
        f"(cd {shlex.quote(str(bench.folder))} && {variables} {shlex.join(command)})\n"
    )


def breakdown(results: list[Result], title: str) -> None:
    groups = defaultdict(list)
    for result in results:
        groups[getattr(result, title)].append(result)
    print(f"\n{title:<24}{'cases':>6}{'right':>7}{'wrong':>7}{'calls':>8}")
    for name, group in sorted(groups.items()):
        right, wrong = sum(result.is_right for result in group), sum(result.is_wrong for result in group)
        calls = statistics.fmean(result.calls for result in group)
        print(f"{name:<24}{len(group):>6}{right:>7}{wrong:>7}{calls:>8.0f}")


def report_on(results: list[Result]) -> Report:
    report = Report()
    right = statistics.fmean(result.is_right for result in results)
    wrong = statistics.fmean(result.is_wrong for result in results)
    steps, calls = [result.steps for result in results], [result.calls for result in results]
    report.figure("bugs, and their runs' steps", f"{len(results)}, {min(steps)} to {max(steps)}")
    report.figure("the right kind and line proven", f"{right:.1%}", "85%", right >= 0.85)
    report.figure("a wrong line proven", f"{wrong:.1%}", "2%", wrong <= 0.02)
    report.figure("model calls: mean, most", f"{statistics.fmean(calls):.0f}, {max(calls)}")
    for title in ("kind", "agent", "history"):
        breakdown(results, title)
    return report


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="only record, into DIR, and say how to diagnose")
    parser.add_argument("--serve", nargs=2, metavar=("AGENT", "PORT"), help="serve the model of a kept case")
    parser.add_argument("--record-only", type=int, metavar="N", help="check the cases, with N noisy runs of each")
    options = parser.parse_args()
    if options.serve:
        Provider(load_agent(options.serve[0]), str(options.seed), int(options.serve[1])).serve_forever()
    cases = choose_cases(options)
    if options.keep or options.record_only is not None:
        work = functools.partial(keep if options.keep else check_case, options)
        for text in work_through(cases, work, options.processes):
            print(text, flush=True)
        return
    results = []
    for result in work_through(cases, functools.partial(measure, options), options.processes):
        results.append(result)
        if options.verbose:
            print(result, flush=True)
    sys.exit(report_on(results).missed)


if __name__ == "__main__":
    main()
