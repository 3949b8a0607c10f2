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

from blackbox.causes.trials import Errand
from blackbox.cluster import remote
from blackbox.engine.budget import Budget
from blackbox.engine.scope import within
from blackbox.runner.origin import reference
from blackbox.runner.prepare import PreparedRerun
from blackbox.runner.process import link
from blackbox.runner.spec import RerunSpec
from blackbox.runner.workers import Lost, NoWorkers, Work
from blackbox.source.project import Disk
from blackbox.trace.text import brief

_WAIT = 30.0
_budgets, _connecting = threading.Lock(), threading.Lock()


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
            client.wait_for_workers(1, _WAIT)
    except (OSError, ValueError, TimeoutError) as error:
        raise NoWorkers(
            f"The Dask cluster at {address} has no scheduler or no worker ({brief(str(error), 160)})."
        ) from None
    return client


@dataclass
class _Task:
    ticket: object
    order: remote.Order
    future: Any
    patience: float
    heard: float


class Dask:
    def __init__(
        self, address: str, prepared: PreparedRerun, budget: Budget, jobs: int | None, notes: list[str]
    ) -> None:
        with _connecting:
            self._client = _connect(address)
        self._budget, self._notes = budget, notes
        # Why each worker that has refused did so.
        self._refusals: dict[str, str] = {}
        self._setting = remote.Setting.of(prepared, _portable(prepared))
        self._disk = Disk(prepared.project.store.folder)
        self.size = jobs or max(1, sum(self._client.nthreads().values()))
        self._asks = remote.queue(f"blackbox-{os.urandom(8).hex()}", self._client)
        self._tasks: dict[str, _Task] = {}
        self._unsettled: Counter[str] = Counter()

    def start(self, ticket: object, work: Work, patience: float) -> None:
        assert isinstance(work, Errand)
        self._submit(ticket, remote.Order.of(self._setting, work, self._asks.name), patience)

    def _submit(self, ticket: object, order: remote.Order, patience: float) -> None:
        willing = (
            [worker for worker in self._client.nthreads() if worker not in self._refusals] if self._refusals else None
        )
        if willing == []:
            reasons = list(self._refusals.values())
            raise NoWorkers(f"Every worker of the cluster refuses: {reasons[-1]}")
        order = dataclasses.replace(order, name=f"trial-{os.urandom(8).hex()}")
        future = self._client.submit(
            remote.run_trial, order, key=order.name, workers=willing, allow_other_workers=bool(willing)
        )
        self._tasks[order.name] = _Task(ticket, order, future, patience, time.monotonic())

    def finished(self) -> list[tuple[Any, Any]]:
        """Dask runs the task of a lost worker again by itself, and gives one result for it."""
        try:
            self._answer()
            done = [
                name
                for name, task in self._tasks.items()
                if task.future.done() or time.monotonic() > task.heard + task.patience
            ]
            if (
                not done
                and all(time.monotonic() > task.heard + _WAIT for task in self._tasks.values())
                and not self._client.nthreads()
            ):
                raise NoWorkers("The cluster has no worker left. The trials so far are kept.")
            return [found for name in done if (found := self._result(self._tasks.pop(name)))]
        except (OSError, RuntimeError, AttributeError) as error:
            raise NoWorkers(
                f"The Dask scheduler is gone ({brief(str(error), 120)}). The trials so far are kept."
            ) from None

    def _answer(self) -> None:
        asks = self._asks.get(batch=True)
        for name, what, content, reply in asks:
            if name in self._tasks:
                self._tasks[name].heard = time.monotonic()
            with _budgets:
                admitted = what == "admit" and name in self._tasks and self._budget.admit(content)
                if what == "settle" and self._unsettled[name]:
                    self._budget.settle(content)
                self._unsettled[name] = max(0, self._unsettled[name] + admitted - (what == "settle"))
            if what == "admit":
                remote.queue(reply, self._client).put(admitted)
        # The longer nothing happens, the less often the scheduler is asked.
        quiet = time.monotonic() - max((task.heard for task in self._tasks.values()), default=time.monotonic())
        time.sleep(0 if asks else min(0.1, 0.005 + quiet / 20))

    def _result(self, task: _Task) -> tuple[Any, Any] | None:
        try:
            result = (
                task.future.result()
                if task.future.done()
                else Lost(f"a trial gave no sign of life for {task.patience:.0f} s")
            )
        except Exception as error:
            result = Lost(f"a worker failed with {brief(repr(error), 200)}")
        self._answer()
        self._release(task)
        if isinstance(result, remote.Done):
            root = self._setting.root
            ours = remote.hashes(root, (os.path.join(root, path) for path in result.files), self._disk)
            why = remote.differing(result.files, ours)
            result = remote.Refusal(why, result.worker) if why else result.report
        if not isinstance(result, remote.Refusal):
            return task.ticket, result
        if result.worker not in self._refusals:
            self._refusals[result.worker] = result.why
            self._notes.append(f"The worker {result.worker} was left out: {result.why}")
        self._submit(task.ticket, task.order, task.patience)
        return None

    def _release(self, task: _Task) -> None:
        with contextlib.suppress(Exception):
            task.future.cancel()
        with _budgets:
            for _ in range(self._unsettled.pop(task.order.name, 0)):
                self._budget.settle(0.0)

    def close(self) -> None:
        while self._tasks:
            self._release(self._tasks.popitem()[1])
        with contextlib.suppress(Exception):
            self._asks.close()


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
