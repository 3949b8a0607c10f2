"""One trial as a worker runs it, and the report that it sends back."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

from blackbox.causes.jobs import Job
from blackbox.causes.provider_limits import REFUSALS, account_refusal, failures_in
from blackbox.engine.budget import Allowance
from blackbox.runner.llm import ModelError
from blackbox.runner.prepare import PreparedRerun
from blackbox.runner.rerun import Executor, rerun
from blackbox.trace.errors import Divergence
from blackbox.trace.events import Event, FilesChanged
from blackbox.trace.run import Trace
from blackbox.trace.source import with_known, without_known

_BUSY = (408, 429, 502, 503, 504, 529)


@dataclass
class TrialReport:
    """What a worker sends back from one trial."""

    events: list[Event]
    # The budget ran out during it.
    over_budget: bool
    exact: bool
    # Why it says nothing about the repair, such as a provider that failed.
    broken: str | None
    divergence: Divergence | None
    broke_when_altered: bool = False
    # The provider's message, if it will take no request from this account.
    locked_out: str | None = None


@dataclass(frozen=True)
class TrialTask:
    """One trial, for a worker. A fork of this process just calls it."""

    prepared: PreparedRerun
    job: Job
    # It only follows the recording, so a divergence is its result and does not break it.
    served: bool = False

    def __call__(self, executor: Executor) -> TrialReport:
        return run_trial_here(self.prepared, executor, self.job, served=self.served)


def run_trial_here(prepared: PreparedRerun, executor: Executor, job: Job, *, served: bool = False) -> TrialReport:
    """Run one trial in this process, which is a worker. The executor's meter is the budget."""
    assert executor.meter
    meter = Allowance(executor.meter, job.probe)
    target = executor.target if job.probe is None else executor.target.unjudged()
    executor = dataclasses.replace(executor, target=target, meter=meter)
    trace = rerun(job.recording or prepared.recording, job.spec(prepared.spec), executor)
    broken = None
    altered = False
    for step, status, message in failures_in(trace):
        if step.executed and status not in REFUSALS:
            broken = f"the provider failed at step {step.number} ({message})"
            altered = step.altered is not None and status not in _BUSY
    if isinstance(trace.check_error, ModelError):
        broken = f"the judge {trace.check_error}"
    if trace.divergence and not served and prepared.rests_on != "loop":  # the loop would only say so again
        broken = str(trace.divergence).partition("\n")[0].rstrip(".")
    exact = not (trace.left_to_chance or meter.calls)
    # The whole workspace is in one event and the source in another, and whoever gets the report has both already.
    events = [without_known(event, (job.recording or prepared.recording).source) for event in trace.events]
    events = _with_first_files(events, {})
    return TrialReport(events, meter.over_budget, exact, broken, trace.divergence, altered, account_refusal(trace))


def trace_of(report: TrialReport, recording: Trace) -> Trace:
    files = recording.events_of(FilesChanged)
    events = [with_known(event, recording.source) for event in report.events]
    return Trace.of(_with_first_files(events, files[0].refs if files else {}))


def _with_first_files(events: list[Event], refs: dict[str, Any]) -> list[Event]:
    """Return the events with `refs` as the files that the workspace started with."""
    return [event.replace(refs=refs) if isinstance(event, FilesChanged) and event.root else event for event in events]
