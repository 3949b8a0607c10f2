"""A fleet's trials: for each run, pairs of one with the fix and one without."""

from __future__ import annotations

import dataclasses
import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from typing import Any

from blackbox.api.functions import for_trials
from blackbox.causes.estimate import Estimate, TrialLimits, trials_for, without_check
from blackbox.causes.trials import Job, Outcome, Progress, Stopped
from blackbox.engine.budget import Budget
from blackbox.runner.prepare import PreparedRerun
from blackbox.runner.rerun import Executor
from blackbox.runner.workers import NoWorkers
from blackbox.trace.errors import BlackboxError, UsageError
from blackbox.trace.run import Trace

Pairs = list[tuple[Outcome, Outcome]]
_SIDE_BY_SIDE = 50


@dataclass
class Wanted:
    run: Trace
    group: str
    so_far: int
    pairs: int


class Pairing:
    def __init__(
        self, fix: dict[str, str], options: dict[str, Any], limits: TrialLimits, budget: Budget, notes: list[str]
    ) -> None:
        self._fix, self._options, self._limits, self._budget, self._notes = fix, options, limits, budget, notes
        self._counts: dict[tuple[str, int], int] = {}
        self._found: dict[str, tuple[PreparedRerun, Executor]] = {}
        self._telling, self._abandoned = threading.Lock(), threading.Event()

    def run(self, wanted: list[Wanted]) -> list[Pairs]:
        """One run after another here. On a cluster side by side, since one run's pairs would not fill it."""
        if not self._limits.hire:
            return [self._or_broken(one, functools.partial(self._here, one)) for one in wanted]
        # Finding an agent may run its script, which only one thread can do at a time.
        failures = [self._or_broken(one, functools.partial(self._find, one.run)) for one in wanted]
        jobs = self._limits.jobs
        with ThreadPoolExecutor(max(1, jobs // (2 * wanted[0].pairs)) if jobs else _SIDE_BY_SIDE) as pool:
            futures = [pool.submit(self._afar, one, failure) for one, failure in zip(wanted, failures, strict=True)]
            try:
                for future in as_completed(futures):
                    future.result()
            except BaseException:
                self._abandoned.set()
                raise
        return [future.result() for future in futures]

    def _or_broken(self, wanted: Wanted, work: Callable[[], Pairs]) -> Pairs:
        try:
            return [] if self._budget.exhausted or self._abandoned.is_set() else work()
        except NoWorkers:
            raise
        except BlackboxError as error:
            return [(Outcome(problem=str(error).partition("\n")[0]), Outcome())] * wanted.pairs

    def _here(self, wanted: Wanted) -> Pairs:
        prepared, _ = for_trials(wanted.run, dict(self._options))
        return prepared.with_executor(functools.partial(self._pairs, wanted, prepared))

    def _find(self, run: Trace) -> Pairs:
        if run.id not in self._found:
            prepared, _ = for_trials(run, dict(self._options))
            self._found[run.id] = prepared.with_executor(lambda executor: (prepared, executor))
        return []

    def _afar(self, wanted: Wanted, failure: Pairs) -> Pairs:
        return failure or self._or_broken(wanted, lambda: self._pairs(wanted, *self._found[wanted.run.id]))

    def _pairs(self, wanted: Wanted, prepared: PreparedRerun, executor: Executor) -> Pairs:
        if advice := without_check(wanted.run, executor):
            raise UsageError(advice)
        jobs = [Job((), fix=fix, purpose=str(wanted.so_far)) for fix in (self._fix, {})]
        limits = dataclasses.replace(self._limits, progress=functools.partial(self._tell, wanted))
        with trials_for(prepared, executor, limits, self._budget, "fleet") as trials:
            trials.doing = f"{wanted.group} run {wanted.run.id}"
            try:
                trials.run([(job, index) for index in range(wanted.pairs) for job in jobs])
            except Stopped as stop:
                if not self._budget.exhausted:
                    raise UsageError(str(stop)) from None
            trials.ledger.clear()
            with self._telling:
                self._notes += [note for note in trials.notes if note not in self._notes][: 6 - len(self._notes)]
            return list(zip(*map(trials.known, jobs), strict=False))

    def _tell(self, wanted: Wanted, news: Estimate | Progress) -> None:
        if self._abandoned.is_set():
            raise KeyboardInterrupt
        if isinstance(news, Progress):
            with self._telling:
                self._counts[wanted.run.id, wanted.so_far] = news.trials
                self._limits.tell(dataclasses.replace(news, trials=sum(self._counts.values())))
