"""A fleet's trials: for each run, pairs of one with the fix and one without."""

from __future__ import annotations

import dataclasses
import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass

from blackbox.causes.estimate import Estimate, TrialLimits, missing_check_message, open_trials
from blackbox.causes.jobs import Job, Outcome
from blackbox.causes.trials import Progress, ProviderRefuses, TrialsStopped, add_notes
from blackbox.engine.budget import Budget
from blackbox.runner.host import Host
from blackbox.runner.prepare import PreparedRerun
from blackbox.runner.spec import RerunSpec
from blackbox.runner.workers import NoWorkers
from blackbox.trace.errors import BlackboxError, UsageError
from blackbox.trace.run import Trace

Pairs = list[tuple[Outcome, Outcome]]
_RUNS_AT_ONCE = 50


@dataclass
class PairsWanted:
    run: Trace
    group: str
    # How many pairs the run has had already.
    so_far: int
    pairs: int


class FleetTrials:
    def __init__(
        self, fix: dict[str, str], spec: RerunSpec, limits: TrialLimits, budget: Budget, notes: list[str]
    ) -> None:
        self.budget = budget
        self._fix = fix
        self._spec = spec
        self._limits = limits
        self._notes = notes
        self._trial_counts: dict[tuple[str, int], int] = {}
        self._report_lock = threading.Lock()
        self._abandoned = threading.Event()

    def run(self, wanted: list[PairsWanted]) -> list[Pairs]:
        """Return the outcomes of the wanted pairs of each run."""
        if self._limits.make_workers:
            return self._run_on_cluster(wanted)
        return [self._or_broken(one, functools.partial(self._run_here, one)) for one in wanted]

    def _run_here(self, wanted: PairsWanted) -> Pairs:
        prepared = PreparedRerun(wanted.run, self._spec)
        return prepared.with_host(functools.partial(self._run_pairs, wanted, prepared))

    def _run_on_cluster(self, wanted: list[PairsWanted]) -> list[Pairs]:
        """Run the runs side by side, since the pairs of one would not fill a cluster."""
        threads = _RUNS_AT_ONCE
        if self._limits.jobs:
            threads = max(1, self._limits.jobs // (2 * wanted[0].pairs))
        with ThreadPoolExecutor(threads) as pool:
            futures = [pool.submit(self._or_broken, one, functools.partial(self._run_here, one)) for one in wanted]
            try:
                for future in as_completed(futures):
                    future.result()
            except BaseException:
                self._abandoned.set()
                raise
        return [future.result() for future in futures]

    def _or_broken(self, wanted: PairsWanted, work: Callable[[], Pairs]) -> Pairs:
        """Return the pairs that `work` gives. If this one run cannot be tried, return broken pairs instead."""
        if self.budget.exhausted or self._abandoned.is_set():
            return []
        try:
            return work()
        except NoWorkers:
            raise
        except BlackboxError as error:
            return [(Outcome(problem=str(error).partition("\n")[0]), Outcome())] * wanted.pairs

    def _run_pairs(self, wanted: PairsWanted, prepared: PreparedRerun, host: Host) -> Pairs:
        if message := missing_check_message(wanted.run, host):
            raise UsageError(message)
        fixed = Job((), fix=self._fix, purpose=str(wanted.so_far))
        control = Job((), purpose=str(wanted.so_far))
        limits = dataclasses.replace(self._limits, progress=functools.partial(self._report_progress, wanted))
        with open_trials(prepared, host, limits, self.budget, "fleet") as trials:
            trials.doing = f"{wanted.group} run {wanted.run.id}"
            try:
                trials.run([(job, index) for index in range(wanted.pairs) for job in (fixed, control)])
            except TrialsStopped as stop:
                # If the control gets answers, it is only this run that the fix breaks.
                if isinstance(stop, ProviderRefuses) and not any(one.live_model_calls for one in trials.known(control)):
                    raise
                if not self.budget.exhausted:
                    raise UsageError(str(stop)) from None
            trials.checkpoint.clear()
            with self._report_lock:
                add_notes(self._notes, trials.notes)
            pairs = trials.known_pairs(fixed, control)
            # A passing run that only the fix gets refused counts against approval, as one that broke.
            needed = [pair if wanted.group == "passing" else pair[:1] for pair in pairs]
            if len(pairs) > 1 and all(outcome.refused for pair in needed for outcome in pair):
                raise ProviderRefuses(f"the provider refuses the requests ({pairs[0][0].refused})")
            return [(with_fix.as_evidence(), without.as_evidence()) for with_fix, without in pairs]

    def _report_progress(self, wanted: PairsWanted, update: Estimate | Progress) -> None:
        """Report one run's progress as that of the whole fleet."""
        if self._abandoned.is_set():
            raise KeyboardInterrupt
        if isinstance(update, Progress):
            with self._report_lock:
                self._trial_counts[wanted.run.id, wanted.so_far] = update.trials
                self._limits.report(dataclasses.replace(update, trials=sum(self._trial_counts.values())))
