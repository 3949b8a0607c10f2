"""The host: where a run's agent is found and re-run, as the caller sees it.

The caller keeps the store, the budget and the search. It never imports the user's code. It hands work to the host, and
the work is called there with the `Executor`: in the host itself for one re-run, or in a fork of it for a trial.

    caller ── forks ──> host (confined: imports the script) ── forks ──> trial (a layer of its own)
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from blackbox.capture import patches
from blackbox.capture.patch_table import When
from blackbox.engine.budget import Meter
from blackbox.runner.rerun import Executor
from blackbox.runner.workers import Forked, ForksOfThisProcess, OneByOne, Workers
from blackbox.sandbox import confinement

T = TypeVar("T")


class Host(Protocol):
    # Whether trials that `one_by_one` runs share the agent's memory.
    shares_memory: bool

    def call(self, work: Callable[[Executor], T], meter: Meter | None = None) -> T:
        """Do the work where the agent is. Its errors are raised here."""

    def forked(self, budget: Meter, size: int) -> Workers | None:
        """Return workers that fork for each piece of work, if this system can fork."""

    def one_by_one(self, budget: Meter) -> Workers:
        """Return workers for an agent that does not work in a fork of the host."""


class ThisProcess:
    """The host of a re-run that is not confined, or that is on a system which cannot fork."""

    shares_memory = True

    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def call(self, work: Callable[[Executor], T], meter: Meter | None = None) -> T:
        here = confinement.current
        with private_files(here.store) if here and not here.whole_process else contextlib.nullcontext():
            return work(self._with(meter))

    def _with(self, meter: Meter | None) -> Executor:
        return dataclasses.replace(self._executor, meter=meter)

    def forked(self, budget: Meter, size: int) -> Workers | None:
        return Forked(ForksOfThisProcess(self._with), budget, size) if hasattr(os, "fork") else None

    def one_by_one(self, budget: Meter) -> Workers:
        return OneByOne(lambda work, timeout: self.call(work, budget))


def private_files(store: str) -> contextlib.AbstractContextManager[Any]:
    """Lead the writes of the re-run in the block to a private layer, without leaving this process."""
    patches.install(When.NO_OVERLAY)
    return confinement.in_this_process(store)
