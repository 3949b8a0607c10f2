"""Doing an import's computing ahead of its turn, in other processes if there are cores for them.

Only the importing process reads the files and writes the store, and it takes everything in order. A worker turns bytes
into a result and touches nothing else. Whatever goes wrong there gives None, and the importing process then does that
one job itself, so an error is raised where and as it would be without workers.
"""

from __future__ import annotations

import contextlib
import multiprocessing.connection
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from typing import Any, NamedTuple, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# With more, they would only wait for the importing process.
_MOST_WORKERS = 3
_BATCH_ITEMS = 100
_BATCH_BYTES = 1 << 20
# What the jobs need, in a worker.
_context: Any = None


class _Batch(NamedTuple):
    items: list[Any]
    jobs: list[bytes | None]
    size: int


class Workers:
    """Does jobs for one import. Each is given the `context`, which a worker inherits when it is forked."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._pool: ProcessPoolExecutor | None = None
        self._count = 0

    @property
    def are_forked(self) -> bool:
        return self._pool is not None

    @contextlib.contextmanager
    def forked(self) -> Iterator[None]:
        """Have other processes do the jobs of this block, where that is possible. No store may be open."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        with contextlib.ExitStack() as stack:
            if cores > 1 and hasattr(os, "fork"):
                with contextlib.suppress(OSError, NotImplementedError, BrokenExecutor):  # no room, or no semaphores
                    self._count = min(cores, _MOST_WORKERS)
                    forking = multiprocessing.get_context("fork")
                    pool = ProcessPoolExecutor(self._count, forking, _start_worker, (self._context,))
                    stack.callback(pool.shutdown, cancel_futures=True)
                    pool.submit(int).result()  # which forks them all
                    self._pool = pool
            try:
                yield
            finally:
                self._pool = None

    def ahead(
        self, work: Callable[[Any, bytes], Result], jobs: Iterable[tuple[Item, bytes | None]]
    ) -> Iterator[list[tuple[Item, Result | None]]]:
        """Yield the items in order and in batches, each with what `work` made of its job, or with None.

        If `jobs` raises, all that came before is yielded first.
        """
        started: deque[tuple[_Batch, Future[list[Any]] | None]] = deque()
        failures: list[Exception] = []
        for batch in _in_batches(jobs, failures):
            started.append((batch, self._submit(work, batch)))
            while started and self._is_far_ahead([batch for batch, _ in started]):
                yield self._finish(work, *started.popleft())
        while started:
            yield self._finish(work, *started.popleft())
        if failures:
            raise failures[0]

    def _is_far_ahead(self, batches: list[_Batch]) -> bool:
        most = 3 * self._count if self._pool else 0
        return len(batches) > most or sum(batch.size for batch in batches) > 2 * most * _BATCH_BYTES

    def _submit(self, work: Callable[[Any, bytes], Any], batch: _Batch) -> Future[list[Any]] | None:
        if self._pool:
            with contextlib.suppress(BrokenExecutor):
                return self._pool.submit(_work_in_worker, work, batch.jobs)
        self._pool = None
        return None

    def _finish(
        self, work: Callable[[Any, bytes], Any], batch: _Batch, future: Future[list[Any]] | None
    ) -> list[tuple[Any, Any]]:
        if future and not future.exception():
            return list(zip(batch.items, future.result(), strict=True))
        return list(zip(batch.items, _work_on(work, self._context, batch.jobs), strict=True))


def _in_batches(jobs: Iterable[tuple[Any, bytes | None]], failures: list[Exception]) -> Iterator[_Batch]:
    items, data, size = [], [], 0
    try:
        for item, job in jobs:
            items.append(item)
            data.append(job)
            size += len(job or b"")
            if len(items) >= _BATCH_ITEMS or size >= _BATCH_BYTES:
                yield _Batch(items, data, size)
                items, data, size = [], [], 0
    except Exception as error:
        failures.append(error)
    if items:
        yield _Batch(items, data, size)


def _work_on(work: Callable[[Any, bytes], Any], context: Any, jobs: list[bytes | None]) -> list[Any]:
    results = []
    for job in jobs:
        try:
            results.append(None if job is None else work(context, job))
        except Exception:
            results.append(None)
    return results


def _work_in_worker(work: Callable[[Any, bytes], Any], jobs: list[bytes | None]) -> list[Any]:
    return _work_on(work, _context, jobs)


def _start_worker(context: Any) -> None:
    global _context
    _context = context
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the importing process gets it too, and ends the workers
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        multiprocessing.connection.wait([parent.sentinel])
        os._exit(1)
