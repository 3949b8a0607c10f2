"""A regression test from a proven failure: it fails for as long as the agent goes the way that the failure went."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

from blackbox.causes.estimate import TrialLimits
from blackbox.causes.similar import proven_repairs
from blackbox.config.models import load_catalog
from blackbox.config.settings import load_settings
from blackbox.engine import effects
from blackbox.engine.budget import Budget
from blackbox.regression.checking import replay_pins
from blackbox.regression.live import carry_on
from blackbox.regression.pins import Pin
from blackbox.regression.reports import describe_result
from blackbox.regression.suite import project_root
from blackbox.store import Store
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.text import brief

_TEST = '''"""A failure whose cause Blackbox proved. Commit this file with the recordings that it names."""

from pathlib import Path

import blackbox

CAUSE = {cause!a}


def test_{name}_stays_fixed():
    blackbox.assert_fixed(Path(__file__).parent / {failure!a}, tools={tools!a})
'''


def write_regression_test(trace: Trace, given: str | None, agent: str | None) -> list[Path]:
    """Write a test for a run with a proven cause, and its pins. Return the files that were written."""
    repairs = proven_repairs(trace)
    if not repairs:
        raise UsageError(f"Run {trace.id} has no proven cause. Find one first: blackbox diagnose {trace.id}")
    if trace.imported and not agent:
        raise UsageError(f"Run {trace.id} is an import, which names no code to test. Give --agent module:function.")
    root = project_root()
    agent_name = re.sub(r"[^a-z0-9]+", "_", trace.name.lower()).strip("_")[:40]
    name = f"{agent_name}_{trace.id[:8]}"
    path = Path(given).resolve() if given else root / "tests" / f"test_{name}.py"
    failure = Path("failures", f"{name}.json")
    effects.correct(trace, load_settings())
    steps = [trace.step(repair["step"]) for repair in repairs]
    # A changed source may be in any tool, and a served tool would hide that it has been put right.
    suspects = trace.steps if any(repair["kind"] in ("source", "rewrite") for repair in repairs) else steps
    tools = sorted({step.name for step in suspects if step.kind == "tool" and step.effect == "read"})
    cause = _describe_cause(trace, steps)
    text = _TEST.format(cause=cause, name=name, failure=failure.as_posix(), tools=tools)
    if path.exists() and (path.is_dir() or path.read_bytes() != text.encode()):
        raise UsageError(f"{path} is there already. Name another file with -o.")
    pins = [Pin(path.parent / failure, trace, root, (0, 1), agent)]
    # Where tools were at fault, a repaired trial is how the run goes once they are right.
    repaired = next((run for run in map(Store(trace.store).load, repairs[0]["trials"]) if run.passed), None)
    if repaired and all(
        step.name in tools and repair["kind"] in ("output", "rerun")
        for step, repair in zip(steps, repairs, strict=True)
    ):
        pins.append(Pin(_path_of_fixed_run(pins[0].path), repaired, root, (1, 1), agent))
    for pin in pins:
        pin.write()
    path.write_bytes(text.encode())
    return [path, *(pin.path for pin in pins)]


def _describe_cause(trace: Trace, steps: list[Step]) -> str:
    causes = (trace.annotation("diagnosis") or {}).get("diagnosis", {}).get("causes", [])
    if lines := [cause["source"] for cause in causes if cause.get("source")]:
        return "; ".join(f"{line['file']}:{line['line']} was {brief(line['text'], 200)}" for line in lines)
    return "; ".join(f"step {step.number}, {step.label}, gave {brief(step.plain_output, 200)}" for step in steps)


def _path_of_fixed_run(failure: Path) -> Path:
    return failure.with_suffix(".fixed.json")


def assert_fixed(failure: str | os.PathLike[str], *, tools: Iterable[str] = ()) -> None:
    """Assert that a recorded failure is fixed. The tests that `blackbox ci test` writes call this.

    `failure` is the failed run's file, and `tools` are the read tools to really execute. It passes if today's code
    replays a saved passing run of that input, and fails if the code still replays the failure. If neither holds and
    $CI is not set, it continues with the real model, and saves a passing run beside the failure for next time.
    """
    __tracebackhide__ = True
    failed = Pin.read(Path(failure))
    force = frozenset(tools)
    fixed = _path_of_fixed_run(failed.path)
    if fixed.exists():
        (result,) = replay_pins([Pin.read(fixed)], {}, force=force)
        if result.status == "same":
            return
    (result,) = replay_pins([failed], {}, force=force)
    if result.status == "same":
        outcome = brief(failed.trace.error or failed.trace.plain_output, 300)
        raise AssertionError(
            f"The agent still goes the way of the failed run, to: {outcome}\n{describe_result(result)}"
        )
    if result.status == "changed" and os.environ.get("CI", "").lower() in ("", "0", "false"):
        limits = TrialLimits()
        carry_on(result, {}, limits, Budget(load_catalog(), Trace(), None, None), 0.05, force)
        if result.status == "fixed" and result.successor and result.live:
            Pin(fixed, result.successor, failed.project, result.live, failed.agent).write()
            return
    message = f"The agent has changed, and no passing run is on record for it.\n{describe_result(result)}"
    if result.status == "changed":
        message += "\nRun this test where it has its key, and commit what it records."
    raise AssertionError(message)
