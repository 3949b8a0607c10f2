"""The rules of a run: what kind of run it is, what it changes, and what it may do. `decision.decide` applies them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from blackbox.engine.edits import Edit
from blackbox.engine.rewrites import AnyRewrite
from blackbox.engine.value_watch import ValueWatch
from blackbox.trace.step import Step


class Mode(StrEnum):
    # Every call executes.
    RECORD = "record"
    # Every call has to be in the recording.
    REPLAY = "replay"
    # A replay up to its first edit, and live from there. With no edit, it goes live where today's code differs.
    FORK = "fork"
    # A stored run goes on for real. Its finished steps are served, and not written again.
    RESUME = "resume"
    # An experiment is recorded again for real, but may not write through a tool.
    RECHECK = "recheck"
    # The code that judges a re-run. It may read and ask a model, and nothing of it is stored.
    CHECK = "check"
    # Code that has to stay free and offline: a script on its way to the agent, or the check of a pin.
    OFFLINE = "offline"


@dataclass(frozen=True)
class Permissions:
    """What the user lets a re-run do."""

    # Write tools that may really execute, and `subprocess` if programs may be started outside any step.
    allow: frozenset[str] = frozenset()
    # Hosts that may be reached outside any step, each by name and by address.
    allow_hosts: frozenset[str] = frozenset()
    # By tool, the result to give or the function to call when there is no recording to serve.
    stubs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def allows_tools(self) -> bool:
        return bool(self.allow - {"subprocess"})


@dataclass(frozen=True)
class Rules:
    mode: Mode
    permissions: Permissions = field(default_factory=Permissions)
    # In the order of their steps. The fork begins at the first; a later one applies if its call is made again.
    edits: tuple[Edit, ...] = ()
    # One arm of a comparison: no model call after the first edit is served.
    trial: bool = False
    # A live model call that fixes its seed is sent with another. Its step keeps the request as the agent made it.
    fresh_seed: bool = False
    # For every model call: a `rule` to add to its instructions, or another `model`.
    fix: Mapping[str, str] = field(default_factory=dict)
    # Execute the reads whose code has changed, and those that are `stale`, but not those that are `trusted`.
    verify: bool = False
    stale: frozenset[str] = frozenset()
    trusted: frozenset[str] = frozenset()
    # For every call from the first edit on.
    rewrites: tuple[AnyRewrite, ...] = ()
    # A value to follow through the agent's own lines.
    watch: ValueWatch | None = None
    # For a fork that is one of two versions of the source: how many recorded steps come before the two part. It takes
    # the place of a first edit. A tool that is `stale` or has new code is never served then, whatever its effect.
    shared_steps: int | None = None

    @property
    def compares_versions(self) -> bool:
        return self.shared_steps is not None

    def shares(self, step: Step) -> bool:
        """Say whether the step comes before the versions part."""
        return step.number <= (self.shared_steps or 0)

    @property
    def forks(self) -> bool:
        return self.mode is Mode.FORK

    @property
    def live(self) -> bool:
        """Say whether this is a real run, whose code outside any step may reach the world."""
        return self.mode in (Mode.RECORD, Mode.RESUME, Mode.RECHECK)

    @property
    def holds_writes(self) -> bool:
        """Say whether a call needs the user's permission to act on the world."""
        return self.mode not in (Mode.RECORD, Mode.RESUME)

    @property
    def first_edit(self) -> Edit | None:
        return self.edits[0] if self.edits else None

    def edit_at(self, step: Step | None) -> Edit | None:
        return next((edit for edit in reversed(self.edits) if edit.step is step), None)
