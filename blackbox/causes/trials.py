"""Trials of one failed run: started on workers, run again when broken, stored, and remembered across a Ctrl-C."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import os
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from blackbox.causes.checkpoint import Ledger
from blackbox.causes.normalize import canonical, gist
from blackbox.engine.budget import Allowance, Budget, Meter
from blackbox.engine.edits import Edit
from blackbox.engine.rules import Mode, Permissions
from blackbox.runner.imported import RESTS_ON
from blackbox.runner.llm import ModelError
from blackbox.runner.prepare import PreparedRerun
from blackbox.runner.rerun import Executor, rerun
from blackbox.runner.spec import RerunSpec
from blackbox.runner.workers import Forked, Inline, Lost, Workers
from blackbox.trace.errors import Divergence, UsageError
from blackbox.trace.events import Event, FilesChanged, Note
from blackbox.trace.reasons import NoteKind
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.text import brief
from blackbox.trace.user_code import is_users

_ATTEMPTS = 4
_BROKEN_IN_A_ROW = 8
# A request that is refused for what it holds is the trial's own doing. Anything else is the provider's.
_OWN_FAULT = (400, 413, 422)


class Stopped(Exception):
    """No more trials can be had, and why."""


@dataclass(frozen=True)
class Job:
    edits: tuple[Edit, ...]
    # A probe is a fork that is not judged, does no write, and ends after this many live model calls.
    probe: int | None = None
    # Another run of the same agent and input, to fork instead.
    recording: Trace | None = None
    # Trials that are to be independent of each other's selection have different purposes.
    purpose: str = ""
    # Every model call after the first edit is asked afresh. Otherwise what matches is served.
    resample: bool = True
    # As in `Rules`.
    fix: Mapping[str, str] = field(default_factory=dict)
    verify: bool = False
    stale: frozenset[str] = frozenset()
    # Stubs for the tools that the user gave none for.
    stubs: Mapping[str, Any] = field(default_factory=dict)

    @functools.cached_property
    def key(self) -> str:
        what: list[Any] = [
            [edit.to_json() for edit in self.edits],
            self.probe,
            self.recording and self.recording.id,
            self.purpose,
        ]
        what += [self.resample, dict(self.fix), self.verify, sorted(self.stale)]
        return hashlib.sha256(canonical(what).encode()).hexdigest()[:16]

    def spec(self, base: RerunSpec) -> RerunSpec:
        """Return the spec of one of its trials, given the user's options."""
        given = base.rules.permissions
        allow = given.allow if self.probe is None else given.allow & {"subprocess"}
        return base.with_rules(
            mode=Mode.FORK,
            edits=self.edits,
            trial=self.resample and self.probe is None,
            permissions=Permissions(allow, given.allow_hosts, {**self.stubs, **given.stubs}),
            fix=self.fix,
            verify=self.verify,
            stale=self.stale,
        )


@dataclass
class Outcome:
    run: str | None = None
    # None when it could not be judged, and then `problem` says why.
    passed: bool | None = None
    problem: str | None = None
    live_model_calls: int = 0
    exact: bool = False
    held: str | None = None
    simulated: list[str] = field(default_factory=list)
    executed: list[str] = field(default_factory=list)
    # The first step at which it says or does something else than the recording.
    departs: int | None = None


@dataclass
class _Report:
    events: list[Event]
    cut: bool
    exact: bool
    broken: str | None
    divergence: Divergence | None


@dataclass(frozen=True)
class Errand:
    """One trial, for a worker. A fork of this process just calls it."""

    prepared: PreparedRerun
    executor: Executor
    job: Job
    served: bool = False

    def __call__(self, budget: Meter) -> _Report:
        return run_trial_here(self.prepared, self.executor, self.job, budget, served=self.served)


# Makes other workers than this machine's, from the re-run, the budget, the number of jobs and a list for notes.
Hire = Callable[[PreparedRerun, Budget, int | None, list[str]], Workers]


@dataclass(frozen=True)
class Progress:
    doing: str
    trials: int
    live_model_calls: int
    cost: float | None


class Trials:
    """The n-th trial of a job is run once, however often it is asked for, so a search can be repeated for free."""

    def __init__(
        self,
        prepared: PreparedRerun,
        executor: Executor,
        budget: Budget,
        ledger: Ledger,
        jobs: int | None,
        watch: Callable[[Progress], None],
        hire: Hire | None = None,
    ) -> None:
        self.recording = prepared.recording
        self.project = prepared.project
        self.executor = executor
        self.budget = budget
        self.ledger = ledger
        self.count = 0
        self.doing = ""
        self.rests_on = prepared.rests_on
        self.notes = [RESTS_ON[self.rests_on]] if self.rests_on else []
        self._prepared = prepared
        self._watch = watch
        self._gists = [gist(step) for step in self.recording.steps]
        self._unstored: list[Trace] = []
        self._probes: dict[str, Trace] = {}
        self._broken = 0
        self._check_complained = False
        self._patience = max(900.0, 20 * (self.recording.seconds or 0))
        self._workers: Workers
        if hire:
            self._workers = hire(prepared, budget, jobs, self.notes)
        else:
            self._workers = (
                Forked(budget, jobs or 4) if hasattr(os, "fork") else self._inline("this system has no fork")
            )

    def _inline(self, why: str) -> Inline:
        self.notes.append(f"Trials ran one at a time in one process, and shared the agent's global state: {why}.")
        return Inline(self.budget)

    def close(self) -> None:
        self._workers.close()
        self._store()

    def recheck(self, up_to: Step | None) -> Trace:
        """Follow the recording up to a step, or else to its verdict. Raises `Divergence` if today's code cannot."""
        last = up_to or max(self.recording.steps, key=lambda step: (not step.parent, step.number))
        work = Errand(
            self._prepared,
            self.executor,
            Job((Edit(last, "keep"),), probe=0 if up_to else None, resample=False),
            served=True,
        )
        waited = self.recording.seconds or 0.0
        report = self._alone(
            work, 10 + 3 * waited if isinstance(self._workers, Forked) and _has_own_threads() else self._patience
        )
        if isinstance(report, Lost) and isinstance(self._workers, Forked):
            self._workers = self._inline(f"the agent does not work in a forked process ({report.why})")
            report = self._alone(work, self._patience)
        if isinstance(report, Lost):
            raise UsageError(f"The run could not be followed on a worker: {report.why}.")
        if report.divergence:
            raise report.divergence
        return _trace(report, self.recording)

    def _alone(self, work: Callable[[Meter], _Report], patience: float) -> Any:
        self._workers.start(None, work, patience)
        while not (done := self._workers.finished()):
            self.tell()
        return done[0][1]

    def first(self, job: Job, count: int) -> list[Outcome]:
        self.run([(job, index) for index in range(count)])
        return self.known(job)[:count]

    def known(self, job: Job) -> list[Outcome]:
        """In the order they were started, up to the first that is missing: quick trials must not jump the queue."""
        found: list[Outcome] = []
        while (entry := self.ledger.get(f"{job.key} {len(found)}")) is not None:
            found.append(Outcome(**entry))
        return found

    def trace(self, outcome: Outcome) -> Trace:
        return self.load(outcome.run or "")

    def load(self, run: str) -> Trace:
        recent = next((trace for trace in self._unstored if trace.id == run), None)
        return self._probes.get(run) or recent or self.project.store.load(run)

    def run(self, wanted: Sequence[tuple[Job, int]]) -> None:
        """Raises `Stopped` if they cannot all be had. Those that were are kept."""
        waiting = deque((job, index, 1) for job, index in wanted if self.ledger.get(f"{job.key} {index}") is None)
        running, stopped = 0, None
        while running or (waiting and not stopped):
            while waiting and not stopped and running < self._workers.size:
                ticket = waiting.popleft()
                self._workers.start(ticket, Errand(self._prepared, self.executor, ticket[0]), self._patience)
                running += 1
            for (job, index, attempt), report in self._workers.finished():
                running -= 1
                broken = report.why if isinstance(report, Lost) else report.broken
                self._broken = self._broken + 1 if broken else 0
                if not isinstance(report, Lost) and report.cut:
                    stopped = self.budget.exhausted
                elif self._broken >= _BROKEN_IN_A_ROW:
                    stopped = f"{self._broken} trials in a row broke: {broken}"
                elif broken and attempt < _ATTEMPTS:
                    waiting.append((job, index, attempt + 1))
                else:
                    outcome = Outcome(problem=broken) if broken else self._outcome(job, report)
                    self.ledger.put(f"{job.key} {index}", dataclasses.asdict(outcome))
                    self.count += job.probe is None
            self.tell()
        if len(self._unstored) >= 20:
            self._store()
        if stopped:
            raise Stopped(stopped)

    def tell(self) -> None:
        self._watch(Progress(self.doing, self.count, self.budget.calls, self.budget.cost))

    def _store(self) -> None:
        if self._unstored:
            self.project.store.add(self._unstored)
            self._unstored = []

    def _outcome(self, job: Job, report: _Report) -> Outcome:
        trace = _trace(report, job.recording or self.recording)
        trace.store = self.project.store.folder
        self._unstored.append(trace)
        if job.probe is not None:
            self._probes[trace.id] = trace
        self.notes += [note for note in trace.notes if self.rests_on and note not in self.notes][
            : max(0, 6 - len(self.notes))
        ]
        about_check = [note for note in trace.events_of(Note) if note.kind]
        for note in about_check:
            if note.kind == NoteKind.CHECK_COMPLAINED and not self._check_complained:
                self._check_complained = True
                self.notes.append(note.text)
        held = next((step.name for step in trace.steps if step.status == "held"), None)
        problem = None
        if trace.passed is None:
            problem = next(
                (note.text for note in about_check if note.kind == NoteKind.CHECK_RAISED), f"it ended as {trace.status}"
            )
            if report.divergence:
                problem = report.divergence.reason
            elif held:
                problem = (
                    f"`{held}` was held. Stub it (--stub {held}=JSON), or give a check that looks at the attempted "
                    "call in trace.steps"
                )
        start = job.edits[0].step.number - 1 if job.edits else 0
        pairs = zip(trace.steps[start:], self._gists[start:], strict=False)
        return Outcome(
            run=trace.id,
            passed=trace.passed,
            problem=problem and problem.rstrip("."),
            live_model_calls=trace.live_model_calls,
            exact=report.exact,
            held=held,
            simulated=sorted({step.name for step in trace.steps if step.altered == "simulated"}),
            executed=sorted({step.name for step in trace.steps if step.executed and step.kind != "model"}),
            departs=next((step.number for step, recorded in pairs if gist(step) != recorded), None),
        )


def run_trial_here(
    prepared: PreparedRerun, executor: Executor, job: Job, budget: Meter, *, served: bool = False
) -> _Report:
    """This runs in the worker."""
    meter = Allowance(budget, job.probe)
    target = executor.target if job.probe is None else executor.target.unjudged()
    executor = dataclasses.replace(executor, target=target, meter=meter)
    trace = rerun(job.recording or prepared.recording, job.spec(prepared.spec), executor)
    broken = None
    for step in trace.steps:
        refused = step.status == "error" and step.outcome.get("status") not in _OWN_FAULT
        if step.kind == "model" and step.executed and refused:
            broken = f"the provider failed at step {step.number} ({brief(step.error, 160)})"
    if isinstance(trace.check_error, ModelError):
        broken = f"the judge {trace.check_error}"
    if trace.divergence and not served and prepared.rests_on != "loop":  # the loop would only say so again
        broken = str(trace.divergence).partition("\n")[0].rstrip(".")
    exact = not (trace.left_to_chance or meter.calls)
    # The whole workspace is in one event, and whoever gets the report has it already.
    return _Report(_with_first_files(trace.events, {}), meter.cut, exact, broken, trace.divergence)


def _trace(report: _Report, recording: Trace) -> Trace:
    files = recording.events_of(FilesChanged)
    return Trace.of(_with_first_files(report.events, files[0].refs if files else {}))


def _with_first_files(events: list[Event], refs: dict[str, Any]) -> list[Event]:
    return [event.replace(refs=refs) if isinstance(event, FilesChanged) and event.root else event for event in events]


def _has_own_threads() -> bool:
    """Whether threads of the user's are alive, which a forked worker would lack and might wait for."""
    works = [getattr(thread, "_target", None) or thread.run for thread in threading.enumerate()]
    return any(is_users(getattr(work, "__globals__", {"__name__": "threading"})) for work in works)
