"""Trials on a Dask cluster, behind the same interface as local workers. The budget stays here, and is asked."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import functools
import importlib.util
import logging
import os
import threading
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

from blackbox.causes.in_worker import TrialTask
from blackbox.cluster.trial_host import run_trial
from blackbox.cluster.trial_order import (
    TrialContext,
    TrialDone,
    TrialOrder,
    TrialRefused,
    dask_queue,
    describe_difference,
    hash_files,
)
from blackbox.engine.budget import Budget
from blackbox.engine.scope import within
from blackbox.runner.origin import reference
from blackbox.runner.prepare import PreparedRerun
from blackbox.runner.process import link
from blackbox.runner.spec import RerunSpec
from blackbox.runner.workers import Lost, NoWorkers, Work
from blackbox.source.project import Disk
from blackbox.trace.text import brief

_WORKER_WAIT_SECONDS = 30.0
_budget_lock = threading.Lock()
_connect_lock = threading.Lock()


@functools.cache
def _connect(address: str) -> Any:
    if importlib.util.find_spec("distributed") is None:
        raise NoWorkers("--cluster needs Dask. Install Blackbox again with its extra, as in: pip install '.[dask]'")
    from distributed import Client

    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        with within(None):
            client: Any = Client(address, timeout=10, set_as_default=False)  # type: ignore[no-untyped-call]
            atexit.register(client.close)
            client.wait_for_workers(1, _WORKER_WAIT_SECONDS)
    except (OSError, ValueError, TimeoutError) as error:
        raise NoWorkers(
            f"The Dask cluster at {address} has no scheduler or no worker ({brief(str(error), 160)})."
        ) from None
    return client


@dataclass
class _RunningTrial:
    ticket: object
    order: TrialOrder
    future: Any
    # How long it may be silent, and when it last gave a sign of life.
    patience: float
    last_seen: float

    @property
    def silent_seconds(self) -> float:
        return time.monotonic() - self.last_seen


class DaskWorkers:
    def __init__(
        self, address: str, prepared: PreparedRerun, budget: Budget, jobs: int | None, notes: list[str]
    ) -> None:
        with _connect_lock:
            self._client = _connect(address)
        self.size = jobs or max(1, sum(self._client.nthreads().values()))
        self._budget = budget
        self._notes = notes
        # Why each worker that has refused did so.
        self._refusals: dict[str, str] = {}
        self._context = TrialContext.of(prepared, _portable(prepared))
        self._disk = Disk(prepared.project.store.folder)
        self._questions = dask_queue(f"blackbox-{os.urandom(8).hex()}", self._client)
        self._trials: dict[str, _RunningTrial] = {}
        # By trial, the model calls that were admitted and whose cost is not yet known.
        self._unsettled: Counter[str] = Counter()

    def start(self, ticket: object, work: Work, patience: float) -> None:
        assert isinstance(work, TrialTask)
        self._submit(ticket, TrialOrder.of(self._context, work, self._questions.name), patience)

    def _submit(self, ticket: object, order: TrialOrder, patience: float) -> None:
        willing = None
        if self._refusals:
            willing = [worker for worker in self._client.nthreads() if worker not in self._refusals]
            if not willing:
                raise NoWorkers(f"Every worker of the cluster refuses: {list(self._refusals.values())[-1]}")
        order = dataclasses.replace(order, name=f"trial-{os.urandom(8).hex()}")
        future = self._client.submit(
            run_trial, order, key=order.name, workers=willing, allow_other_workers=bool(willing)
        )
        self._trials[order.name] = _RunningTrial(ticket, order, future, patience, time.monotonic())

    def finished(self) -> list[tuple[Any, Any]]:
        """Return the tickets and results of the trials that have ended. Dask itself repeats those of a lost worker."""
        try:
            self._answer_questions()
            trials = list(self._trials.values())
            ended = [trial for trial in trials if trial.future.done() or trial.silent_seconds > trial.patience]
            all_silent = all(trial.silent_seconds > _WORKER_WAIT_SECONDS for trial in trials)
            if not ended and all_silent and not self._client.nthreads():
                raise NoWorkers("The cluster has no worker left. The trials so far are kept.")
            return [result for trial in ended if (result := self._collect(trial))]
        except (OSError, RuntimeError, AttributeError) as error:
            reason = brief(str(error), 120)
            raise NoWorkers(f"The Dask scheduler is gone ({reason}). The trials so far are kept.") from None

    def _answer_questions(self) -> None:
        questions = self._questions.get(batch=True)
        for name, kind, content, answer_queue in questions:
            if name in self._trials:
                self._trials[name].last_seen = time.monotonic()
            if kind == "admit":
                dask_queue(answer_queue, self._client).put(self._admit(name, content))
            else:
                self._settle(name, content)
        if not questions:  # the longer nothing happens, the less often the scheduler is asked
            silence = min((trial.silent_seconds for trial in self._trials.values()), default=0.0)
            time.sleep(min(0.1, 0.005 + silence / 20))

    def _admit(self, trial: str, model: str) -> bool:
        with _budget_lock:
            admitted = trial in self._trials and self._budget.admit(model)
            if admitted:
                self._unsettled[trial] += 1
        return admitted

    def _settle(self, trial: str, cost: float | None) -> None:
        with _budget_lock:
            if self._unsettled[trial]:
                self._unsettled[trial] -= 1
                self._budget.settle(cost)

    def _collect(self, trial: _RunningTrial) -> tuple[Any, Any] | None:
        """Return a trial's ticket and result. If its worker refused it, hand it to another and return None."""
        del self._trials[trial.order.name]
        result = _result_of(trial)
        self._answer_questions()  # its last costs may still be in the queue
        self._release(trial)
        if isinstance(result, Lost):
            return trial.ticket, result
        if isinstance(result, TrialDone):
            here = hash_files(self._context.root, result.files, self._disk)
            difference = describe_difference(result.files, here)
            if difference is None:
                return trial.ticket, result.report
            result = TrialRefused(difference, result.worker)
        if result.worker not in self._refusals:
            self._refusals[result.worker] = result.why
            self._notes.append(f"The worker {result.worker} was left out: {result.why}")
        self._submit(trial.ticket, trial.order, trial.patience)
        return None

    def _release(self, trial: _RunningTrial) -> None:
        with contextlib.suppress(Exception):
            trial.future.cancel()
        with _budget_lock:
            for _ in range(self._unsettled.pop(trial.order.name, 0)):
                self._budget.settle(0.0)

    def close(self) -> None:
        while self._trials:
            self._release(self._trials.popitem()[1])
        with contextlib.suppress(Exception):
            self._questions.close()


def _result_of(trial: _RunningTrial) -> TrialDone | TrialRefused | Lost:
    if not trial.future.done():
        return Lost(f"a trial gave no sign of life for {trial.patience:.0f} s")
    try:
        result: TrialDone | TrialRefused | Lost = trial.future.result()
    except Exception as error:
        return Lost(f"a worker failed with {brief(repr(error), 200)}")
    return result


def _portable(prepared: PreparedRerun) -> RerunSpec:
    """Return the spec with each function as its name."""
    spec = prepared.spec
    link.require_plain_stubs(spec.rules)
    return dataclasses.replace(
        spec,
        agent=_importable_name("agent", spec.agent),
        tools=_importable_name("tools", spec.tools),
        check_text=spec.check_text or _importable_name("check", spec.criteria.check),
        criteria=dataclasses.replace(spec.criteria, check=None),
    )


def _importable_name(option: str, given: Any) -> str | None:
    if isinstance(given, str | None):
        return given
    name = getattr(given, "__name__", None) if option == "tools" else reference(given)
    if name is None or name.startswith("__main__"):
        raise NoWorkers(f"A worker is another process, so give `{option}` by a name that it can import.")
    return name
