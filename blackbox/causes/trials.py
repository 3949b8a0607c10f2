"""Trials of one failed run: started on workers, run again when broken, stored, and remembered across a Ctrl-C."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from blackbox.capture.revival import has_users_threads
from blackbox.causes.check_text import describe_check
from blackbox.causes.checkpoint import Checkpoint
from blackbox.causes.holds import Holds, tools_with_code
from blackbox.causes.in_worker import TrialReport, TrialTask, trace_of
from blackbox.causes.jobs import Job, Outcome
from blackbox.causes.normalize import normalize_step
from blackbox.causes.provider_limits import new_refusal
from blackbox.causes.version_hosts import BrokenSource, SourceLost, VersionHosts
from blackbox.engine.budget import Budget
from blackbox.engine.edits import Edit
from blackbox.runner.check_mark import mark_of_check
from blackbox.runner.checks import Judge
from blackbox.runner.host import Host
from blackbox.runner.imported import RESTS_ON
from blackbox.runner.prepare import PreparedRerun
from blackbox.runner.rerun import Executor
from blackbox.runner.staging import CannotStage
from blackbox.runner.warming import warm_up
from blackbox.runner.workers import Forked, Forks, Lost, Workers
from blackbox.source.patch import SourcePatch
from blackbox.trace.errors import Divergence, UsageError
from blackbox.trace.events import Note
from blackbox.trace.reasons import NoteKind
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

_ATTEMPTS = 4
# For a trial that broke at a request that it had altered, which is more likely its own doing than the provider's.
_ATTEMPTS_IF_ALTERED = 2
_BROKEN_IN_A_ROW = 8
_DEFAULT_JOBS = 4
_STORED_TOGETHER = 20
MAX_NOTES = 6


class TrialsStopped(Exception):
    """No more trials can be run. The message says why."""


class ProviderRefuses(TrialsStopped):
    """The provider takes no requests for now, so the trials of other runs would fare no better."""


class OnlyHeld(TrialsStopped):
    """The trials of an import end at tools that the loop cannot run, so running it again would not help."""


# Makes other workers than this machine's, from the re-run, the budget, the number of jobs and a list for notes.
WorkerFactory = Callable[[PreparedRerun, Budget, int | None, list[str]], Workers]


@dataclass(frozen=True)
class Progress:
    doing: str
    trials: int
    live_model_calls: int
    cost: float | None
    # While a change is tested: for the `repaired` arm and the `control`, how many `trials` have ended and `passed`.
    arms: dict[str, dict[str, int]] | None = None


class Trials:
    """Runs the n-th trial of a job once, however often it is asked for, so that a search can be repeated for free."""

    def __init__(
        self,
        prepared: PreparedRerun,
        host: Host,
        budget: Budget,
        checkpoint: Checkpoint,
        jobs: int | None,
        on_progress: Callable[[Progress], None],
        make_workers: WorkerFactory | None = None,
    ) -> None:
        self.recording = prepared.recording
        self.project = prepared.project
        self.has_criteria, self.judge = host.call(_describe_judging)
        self.check = host.call(describe_check)
        self.budget = budget
        self.checkpoint = checkpoint
        self.count = 0
        self.doing = ""
        self._arms: dict[str, Job] = {}
        self.rests_on = prepared.rests_on
        self.notes = [RESTS_ON[self.rests_on]] if self.rests_on else []
        self.notes += prepared.spec.notes
        # The project's files as the trials find them, unless their job has a patch.
        self.source = prepared.source
        self.holds = Holds(self.recording, host.call(tools_with_code) if self.rests_on == "loop" else [])
        # Stop once this many trials of an import were paid for and held, unless another has come to a verdict.
        self.most_held: int | None = None
        self._paid_and_held = 0
        self._prepared = prepared
        self._versions = VersionHosts(prepared, host, self._is_busy)
        self._is_remote = make_workers is not None
        self._looks: dict[str, Trace] = {}
        # The tickets and results of work that was done as it was started.
        self._settled: list[tuple[Any, Any]] = []
        self._host = host
        self._on_progress = on_progress
        self._recorded_steps = [normalize_step(step) for step in self.recording.steps]
        self._unstored: list[Trace] = []
        self._probes: dict[str, Trace] = {}
        self._broken_in_a_row = 0
        self._refused_entries: list[str] = []
        # What the provider said of each trial that it has turned down.
        self.refusals: list[str] = []
        self._check_complained = False
        self._timeout = max(900.0, 20 * (self.recording.seconds or 0))
        self._workers: Workers
        if make_workers:
            if prepared.spec.source:
                self.require_versions()
            self._workers = make_workers(prepared, budget, jobs, self.notes)
        # Trials that write for real could lose each other's changes.
        elif forked := host.forked(budget, jobs or (1 if prepared.spec.rules.permissions.allow else _DEFAULT_JOBS)):
            self._workers = forked
            host.call(functools.partial(warm_up, self.recording, prepared.spec))
        else:
            self._work_inline("this system has no fork")

    def _work_inline(self, why: str) -> None:
        how = "in one process, and shared the agent's global state" if self._host.shares_memory else "from a cold start"
        self.notes.append(f"Trials ran one at a time {how}: {why}.")
        self._workers = self._host.one_by_one(self.budget)

    def close(self) -> None:
        try:
            self._workers.close()
        finally:
            self._versions.close()
        self._store_traces()

    def follow_recording(self, up_to: Step | None = None) -> Trace:
        """Replay on a worker up to a step, or else to the verdict. Raises `Divergence` if today's code cannot."""
        if up_to:
            job = Job((Edit(up_to, "keep"),), probe=0, resample=False)
        else:
            last = max(self.recording.steps, key=lambda step: (not step.parent, step.number))
            job = Job((Edit(last, "keep"),), resample=False)
        timeout = self._timeout
        if isinstance(self._workers, Forked) and self._host.call(_has_users_threads):
            timeout = 10 + 3 * (self.recording.seconds or 0.0)
        report = self._run_alone(job, timeout)
        if isinstance(report, Lost) and isinstance(self._workers, Forked):
            self._work_inline(f"the agent does not work in a forked process ({report.why})")
            report = self._run_alone(job, self._timeout)
        if isinstance(report, Lost):
            raise UsageError(f"The run could not be followed on a worker: {report.why}.")
        if report.divergence:
            raise report.divergence
        return trace_of(report, self.recording)

    def look(self, job: Job) -> Trace:
        """Run a probe that asks no model, once, and return it without storing it. Raises `BrokenSource`."""
        if job.key not in self._looks:
            report = self._run_alone(job, self._timeout)
            if isinstance(report, Lost):  # a busy machine may have ended it
                report = self._run_alone(job, self._timeout)
            if isinstance(report, Lost):
                raise SourceLost(report.why)
            self._looks[job.key] = trace_of(report, job.recording or self.recording)
            self._looks[job.key].divergence = report.divergence
        return self._looks[job.key]

    def reaches_check(self, patch: SourcePatch) -> bool:
        """Say whether the patch changes the check's code or data, or the expected value. Raises `BrokenSource`."""
        self.require_versions()
        before, after = (self._versions.get(source).host.call(mark_of_check) for source in (SourcePatch(), patch))
        return before != after

    def require_versions(self) -> None:
        """Raise `CannotStage` if these trials cannot run another version of the source."""
        if self._is_remote:
            raise CannotStage("A cluster's workers cannot be given another version of the source. Leave out --cluster.")
        self._prepared.require_versions()

    def _run_alone(self, job: Job, timeout: float) -> Any:
        self._start(None, job, timeout, served=True)
        while not (done := self._finished()):
            self.report_progress()
        return done[0][1]

    def _start(self, ticket: object, job: Job, timeout: float, *, served: bool = False) -> None:
        if job.source is None:
            self._workers.start(ticket, TrialTask(self._prepared, job, served), timeout)
            return
        self.require_versions()
        prepared, host = self._versions.get(job.source, check_apart=job.check_apart)
        if isinstance(self._workers, Forked):
            self._workers.start(ticket, TrialTask(prepared, job, served), timeout, host)
        else:
            inline = host.one_by_one(self.budget)
            inline.start(ticket, TrialTask(prepared, job, served), timeout)
            self._settled += inline.finished()

    def _finished(self) -> list[tuple[Any, Any]]:
        done, self._settled = self._settled, []
        return done or self._workers.finished()

    def _is_busy(self, host: Forks) -> bool:
        return isinstance(self._workers, Forked) and self._workers.has_work_in(host)

    def outcomes(self, job: Job, count: int) -> list[Outcome]:
        """Return the outcomes of the job's first `count` trials, and run those that have not been run."""
        self.run([(job, index) for index in range(count)])
        return self.known(job)[:count]

    def known(self, job: Job) -> list[Outcome]:
        """Return the outcomes in the order they were started, up to a missing one, so that quick ones gain nothing."""
        found: list[Outcome] = []
        while (entry := self.checkpoint.get(_entry_name(job, len(found)))) is not None:
            found.append(Outcome(**entry))
        return found

    def known_pairs(self, job: Job, control: Job) -> list[tuple[Outcome, Outcome]]:
        return list(zip(self.known(job), self.known(control), strict=False))

    def trace(self, outcome: Outcome) -> Trace:
        return self.load(outcome.run or "")

    def steps_of(self, outcome: Outcome) -> list[Step]:
        """Return the trial's steps. One that broke has none."""
        if outcome.run is None:
            return []
        return list(self.load(outcome.run).steps)

    def load(self, run: str) -> Trace:
        if run in self._probes:
            return self._probes[run]
        for trace in self._unstored:
            if trace.id == run:
                return trace
        return self.project.store.load(run)

    def run(self, wanted: Sequence[tuple[Job, int]]) -> None:
        """Run each job's trial with the given index. Raises `TrialsStopped` if some cannot be run."""
        waiting = deque(
            (job, index, 1) for job, index in wanted if self.checkpoint.get(_entry_name(job, index)) is None
        )
        if waiting and self.most_held and self._paid_and_held >= self.most_held:
            raise OnlyHeld(self.holds.advice())
        running = 0
        stopped: TrialsStopped | None = None
        while running or (waiting and not stopped):
            while waiting and not stopped and running < self._workers.size:
                job, index, attempt = waiting.popleft()
                try:
                    self._start((job, index, attempt), job, self._timeout)
                    running += 1
                except BrokenSource as error:
                    self._keep(job, index, Outcome(problem=f"the patched source does not load: {error}", exact=True))
            for (job, index, attempt), report in self._finished() if running else ():
                running -= 1
                broken = report.why if isinstance(report, Lost) else report.broken
                altered = not isinstance(report, Lost) and report.broke_when_altered
                if not altered:
                    self._broken_in_a_row = self._broken_in_a_row + 1 if broken else 0
                if not isinstance(report, Lost) and report.over_budget:
                    stopped = TrialsStopped(self.budget.exhausted)
                elif not isinstance(report, Lost) and report.locked_out:
                    stopped = ProviderRefuses(f"the provider refuses the requests ({report.locked_out})")
                elif self._broken_in_a_row >= _BROKEN_IN_A_ROW:
                    kind = TrialsStopped if isinstance(report, Lost) or report.divergence else ProviderRefuses
                    stopped = kind(f"{self._broken_in_a_row} trials in a row broke: {broken}")
                elif not broken:
                    self._keep(job, index, self._read_report(job, report))
                elif attempt < (_ATTEMPTS_IF_ALTERED if altered else _ATTEMPTS):
                    waiting.append((job, index, attempt + 1))
                else:
                    self._keep(job, index, Outcome(problem=broken))
            self.report_progress()
        if len(self._unstored) >= _STORED_TOGETHER:
            self._store_traces()
        if stopped:
            raise stopped

    def stop_for_refusal(self, refusal: str) -> NoReturn:
        """Stop because the provider turns down whatever is sent. The next call runs the refused trials again."""
        for name in self._refused_entries:
            self.checkpoint.put(name, None)
        raise ProviderRefuses(f"the provider refuses the requests ({refusal})")

    @contextlib.contextmanager
    def reporting_arms(self, repaired: Job, control: Job) -> Iterator[None]:
        """Have the progress that is reported within the block count the trials of these two arms."""
        self._arms = {"repaired": repaired, "control": control}
        try:
            yield
        finally:
            self._arms = {}

    def report_progress(self) -> None:
        arms = {}
        for name, job in self._arms.items():
            outcomes = self.known(job)
            arms[name] = {"passed": sum(bool(outcome.passed) for outcome in outcomes), "trials": len(outcomes)}
        self._on_progress(Progress(self.doing, self.count, self.budget.calls, self.budget.cost, arms or None))

    def _keep(self, job: Job, index: int, outcome: Outcome) -> None:
        self.checkpoint.put(_entry_name(job, index), dataclasses.asdict(outcome))
        if outcome.refused:
            self._refused_entries.append(_entry_name(job, index))
            self.refusals.append(outcome.refused)
        if job.probe is None:
            self.count += 1
            if self.rests_on == "loop":
                self._count_hold(outcome)

    def _count_hold(self, outcome: Outcome) -> None:
        self.holds.note(outcome)
        if outcome.live_model_calls and outcome.is_held_unjudged:
            self._paid_and_held += 1
        elif outcome.live_model_calls and outcome.passed is not None:
            self.most_held = None

    def _store_traces(self) -> None:
        if self._unstored:
            self.project.store.add(self._unstored)
            self._unstored = []

    def _read_report(self, job: Job, report: TrialReport) -> Outcome:
        trace = trace_of(report, job.recording or self.recording)
        trace.store = self.project.store.folder
        self._unstored.append(trace)
        if job.probe is not None:
            self._probes[trace.id] = trace
        self._take_notes(trace)
        held = next((step.name for step in trace.steps if step.status == "held"), None)
        problem = None
        if trace.passed is None:
            problem = _why_unjudged(trace, report.divergence, held, self.rests_on).rstrip(".")
        return Outcome(
            run=trace.id,
            passed=trace.passed,
            problem=problem,
            live_model_calls=trace.live_model_calls,
            exact=report.exact,
            held=held,
            simulated=sorted({step.name for step in trace.steps if step.altered == "simulated"}),
            executed=sorted({step.name for step in trace.steps if step.executed and step.kind != "model"}),
            departs=self._first_departure(job, trace),
            refused=None if trace.passed else new_refusal(trace, self.recording),
        )

    def _take_notes(self, trial: Trace) -> None:
        if self.rests_on:
            add_notes(self.notes, trial.notes)
        for note in trial.events_of(Note):
            if note.kind == NoteKind.CHECK_COMPLAINED and not self._check_complained:
                self._check_complained = True
                self.notes.append(note.text)

    def _first_departure(self, job: Job, trial: Trace) -> int | None:
        start = job.edits[0].step.number - 1 if job.edits else 0
        for step, recorded in zip(trial.steps[start:], self._recorded_steps[start:], strict=False):
            if normalize_step(step) != recorded:
                return step.number
        return None


def add_notes(notes: list[str], more: Iterable[str]) -> None:
    """Add the notes that are new, as long as there is room for them."""
    for note in more:
        if note not in notes and len(notes) < MAX_NOTES:
            notes.append(note)


def _entry_name(job: Job, index: int) -> str:
    return f"{job.key} {index}"


def _why_unjudged(trial: Trace, divergence: Divergence | None, held: str | None, rests_on: str | None) -> str:
    if divergence:
        return divergence.reason
    if held and rests_on == "loop":
        return f"`{held}` was held. Give the import its tools (--tools MODULE), or stub it (--stub {held}=JSON)"
    if held:
        return (
            f"`{held}` was held. Stub it (--stub {held}=JSON), or give a check that looks at the attempted call in "
            "trace.steps"
        )
    for note in trial.events_of(Note):
        if note.kind == NoteKind.CHECK_RAISED:
            return note.text
    return f"it ended as {trial.status}"


def _describe_judging(executor: Executor) -> tuple[bool, str | None]:
    """Return whether there are criteria, and the model that judges if one does."""
    criteria = executor.target.criteria
    return bool(criteria), criteria.check.model.id if isinstance(criteria.check, Judge) else None


def _has_users_threads(executor: Executor) -> bool:
    return has_users_threads()
