"""What `fix` finds: a patch with its cause and its verification, or why there is none."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from blackbox.causes.cause import Cause
from blackbox.fixing.verification import Verification


@dataclass
class TriedPatch:
    """A patch that is not offered."""

    how: str
    # A unified diff. It is empty if the edit could not be made.
    diff: str
    why_not: str


@dataclass(repr=False)
class Fix:
    """A patch that is proven to fix a failed run and breaks nothing, or the best lead if there is none."""

    run: str
    # A unified diff for the project's folder as it is today.
    patch: str | None = None
    # What it does in words, and the files that it changes.
    how: str | None = None
    files: list[str] = field(default_factory=list)
    cause: Cause | None = None
    # The patch's. Without a patch, that of the last one which got so far.
    verification: Verification | None = None
    # Why there is no patch.
    stopped: str | None = None
    # The patches that fell short, the most promising first.
    tried: list[TriedPatch] = field(default_factory=list)
    applied: bool = False
    # Why the patch was not applied, although that was asked for.
    refused: str | None = None
    # As `Diagnosis.to_json` gives it.
    diagnosis: dict[str, Any] = field(default_factory=dict)
    # These count the diagnosis too, unless it was a stored one.
    trials: int = 0
    live_model_calls: int = 0
    cost: float | None = 0.0
    # False if it was cut short, in which case the next call continues it.
    finished: bool = True
    notes: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"<Fix of {self.run}: {self.how if self.patch else self.stopped}>"

    def to_json(self) -> dict[str, Any]:
        parts = {
            "cause": self.cause and self.cause.to_json(),
            "verification": self.verification and self.verification.to_json(),
            "tried": [dataclasses.asdict(one) for one in self.tried],
        }
        return vars(self) | parts
