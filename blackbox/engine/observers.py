"""What packages above the engine attach to a session: the workspace, the source collector, shipping."""

from __future__ import annotations

from typing import Protocol

from blackbox.engine.call import Call
from blackbox.engine.log import EventLog
from blackbox.trace.content import Blob
from blackbox.trace.files import Changes


class Observer:
    """Hears of a run's moments and has no say in them. Those of steps and `run_ending` have the lock held."""

    def file_opening(self, path: str, flags: int) -> None:
        """React before the agent opens a file. One that it replaces or removes counts as opened to be emptied."""

    def folder_listing(self, path: str) -> None:
        """React before the agent lists a folder."""

    def step_starting(self, number: int, call: Call) -> None:
        """React before the step's start is written."""

    def step_ending(self, number: int) -> None:
        """React before the step's end is written."""

    def output_known(self, output: Blob) -> None:
        """React to what the agent has returned, just before `run_ending`."""

    def run_ending(self, log: EventLog) -> None:
        """React before the run's `finish` event is written."""

    def judged(self, log: EventLog) -> None:
        """React when the check of a real run has given its answer, before that is written."""

    def concluded(self) -> None:
        """React once the run has its verdict and is stored."""

    def after_fork(self) -> None:
        """React in a forked child, where the run is the parent's."""


class Files(Protocol):
    """What a re-run has to know about its private workspace."""

    def current_hash(self) -> str | None:
        """Return a hash of all the files as they are now, if this process watches them."""

    def restore(self, changes: Changes) -> None:
        """Make the changes that a served step made when it was recorded."""
