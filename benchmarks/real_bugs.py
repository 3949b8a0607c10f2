"""`diagnose` on bugs in an agent's source, with a real, small model. Start it first with: scripts/ollama.sh serve

Example:
  python benchmarks/real_bugs.py --bugs secrecy one_note
"""

from __future__ import annotations

import argparse
import contextlib
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bugged.cases import Case, History
from bugged.real.spec import AGENT
from bugged.workbench import ProcessFailed, Run, Workbench, preload
from harness import Report
from source_bugs import Result, diagnose

_TRIES = 5


@contextlib.contextmanager
def open_desk(options: argparse.Namespace) -> Iterator[Workbench]:
    environment = {"OPENAI_BASE_URL": options.url, "OPENAI_API_KEY": "not-a-real-key", "DESK_MODEL": options.model}
    with tempfile.TemporaryDirectory() as folder:
        yield Workbench(AGENT, Path(folder).resolve(), environment)


def record_until(bench: Workbench, name: str, passed: bool) -> Run | None:
    for _ in range(_TRIES):
        [run] = bench.record([name])
        if run.outcome.startswith(("APIConnectionError", "NotFoundError")):
            raise SystemExit(f"The model does not answer: {run.outcome}")
        if run.passed == passed:
            return run
    return None


def measure(options: argparse.Namespace, case: Case) -> Result | None:
    """Diagnose the first failed run of a bug, if it has one."""
    with open_desk(options) as bench:
        if case.bug.history is History.EARLIER:
            bench.write(AGENT.read_files())
            record_until(bench, case.bug.input, passed=True)
        bench.write(case.bugged_files())
        run = record_until(bench, case.bug.input, passed=False)
        if run is None:
            return None
        result, start = Result.of(case, run), time.monotonic()
        try:
            found = bench.call(diagnose, run.id, {"jobs": 1, "max_calls": options.max_calls})
        except ProcessFailed as error:
            found = {"causes": [], "stopped": str(error)}
        result.take(found, found.get("live_model_calls", 0), time.monotonic() - start)
        return result


def count_failures(options: argparse.Namespace, cases: list[Case]) -> None:
    sources = [(f"no bug, {name}", AGENT.read_files(), name) for name in AGENT.inputs if not options.bugs]
    sources += [(case.bug.name, case.bugged_files(), case.bug.input) for case in cases]
    for title, files, name in sources:
        with open_desk(options) as bench:
            bench.write(files)
            runs = bench.record([name] * options.record_only)
        failures = sum(not run.passed for run in runs)
        print(f"{title:<20}fails {failures} of {len(runs)}: {sorted({run.outcome for run in runs})}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--url", default="http://127.0.0.1:11535/v1")
    parser.add_argument("--model", default="smollm2")
    parser.add_argument("--bugs", nargs="+", choices=[bug.name for bug in AGENT.bugs], metavar="NAME")
    parser.add_argument("--max-calls", type=int, default=150, help="for each diagnosis")
    parser.add_argument("--record-only", type=int, metavar="N", help="only count the failures in N runs of each bug")
    options = parser.parse_args()
    cases = [Case(AGENT, bug) for bug in AGENT.bugs if not options.bugs or bug.name in options.bugs]
    with open_desk(options) as bench:
        preload(bench)
    if options.record_only:
        count_failures(options, cases)
        return
    report, results = Report(), []
    for case in cases:
        if result := measure(options, case):
            results.append(result)
            print(result, flush=True)
        else:
            print(f"{case.name} did not fail in {_TRIES} runs", flush=True)
    report.figure("bugs that made a run fail", f"{len(results)} of {len(cases)}")
    report.figure("the right kind and line proven", str(sum(result.is_right for result in results)))
    report.figure("a wrong line proven", str(sum(result.is_wrong for result in results)))
    report.figure("model calls", str(sum(result.calls for result in results)))


if __name__ == "__main__":
    main()
