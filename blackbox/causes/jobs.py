"""A kind of trial, and what comes of one."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from blackbox.causes.normalize import canonical
from blackbox.engine.decision import SUBPROCESS
from blackbox.engine.edits import Edit
from blackbox.engine.rewrites import AnyRewrite
from blackbox.engine.rules import Mode, Permissions
from blackbox.engine.value_watch import ValueWatch
from blackbox.runner.spec import RerunSpec
from blackbox.source.patch import SourcePatch
from blackbox.trace.run import Trace


@dataclass(frozen=True)
class Job:
    """One kind of trial: a fork with these edits, which may be run many times."""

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
    fresh_seed: bool = True
    fix: Mapping[str, str] = field(default_factory=dict)
    verify: bool = False
    stale: frozenset[str] = frozenset()
    rewrites: tuple[AnyRewrite, ...] = ()
    watch: ValueWatch | None = None
    # Stubs for the tools that the user gave none for.
    stubs: Mapping[str, Any] = field(default_factory=dict)
    # Another version of the source, on top of the one that the re-run is on. The check finds the files as they were,
    # and with `check_apart` its code is loaded from them too. `versions.py` makes such jobs.
    source: SourcePatch | None = None
    check_apart: bool = False
    shared_steps: int | None = None
    # It is a replay, and no fork.
    replays: bool = False

    @functools.cached_property
    def key(self) -> str:
        what = [
            [edit.to_json() for edit in self.edits],
            self.probe,
            self.recording and self.recording.id,
            self.purpose,
            self.resample,
            dict(self.fix),
            self.verify,
            sorted(self.stale),
            [rewrite.to_json() for rewrite in self.rewrites],
            repr(self.watch),
            [self.source and self.source.key, self.check_apart, self.shared_steps, self.replays],
        ]
        return hashlib.sha256(canonical(what).encode()).hexdigest()[:16]

    def spec(self, base: RerunSpec) -> RerunSpec:
        """Return the spec of one of its trials, given the user's options."""
        given = base.rules.permissions
        allow = given.allow
        if self.probe is not None:
            allow &= {SUBPROCESS}
        return base.with_rules(
            mode=Mode.REPLAY if self.replays else Mode.FORK,
            edits=self.edits,
            trial=self.resample and self.probe is None,
            permissions=Permissions(allow, given.allow_hosts, {**self.stubs, **given.stubs}),
            fresh_seed=self.fresh_seed,
            fix=self.fix,
            verify=self.verify or (self.source is not None and not self.edits),
            stale=self.stale,
            rewrites=self.rewrites,
            watch=self.watch,
            shared_steps=self.shared_steps,
        )


@dataclass
class Outcome:
    """What came of one trial."""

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
    # What the provider said in turning down a request, if the trial did not pass and the recording met nothing like it.
    refused: str | None = None

    @property
    def is_held_unjudged(self) -> bool:
        return self.held is not None and self.passed is None

    def as_evidence(self) -> Outcome:
        """Return the outcome, unjudged if the provider refused it: that shows nothing about the agent."""
        if not self.refused:
            return self
        return dataclasses.replace(self, passed=None, problem=f"the provider refused a request ({self.refused})")
