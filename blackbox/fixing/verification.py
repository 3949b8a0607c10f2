"""What `verify` finds: a proof that a change fixes a failure, and how the agent's passing runs fare under it."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from blackbox.causes.proof import Arm, Proof


class Standing(StrEnum):
    """How a passing run fares under a change."""

    # It makes the same calls and gives the same output, which cost nothing to find out.
    SAME = "same"
    STILL_PASSES = "still_passes"
    # Some of its trials fail, but not more of them than without the change.
    NO_WORSE = "no_worse"
    REGRESSED = "regressed"
    UNCHECKED = "unchecked"


@dataclass
class PassingRun:
    """A run or a pin that passed, and how it fares under the change."""

    run: str
    # The file, if it is a pin.
    pin: str | None
    status: Standing
    reason: str
    # Its trials with the change, and without.
    repaired: Arm = field(default_factory=Arm)
    control: Arm = field(default_factory=Arm)


@dataclass(repr=False)
class Verification(Proof):
    """The proof of a change to the source, with what else that change does.

    Of several failed runs, it is the proof for the first that is not fixed. So its verdict is `proven` only if all are.
    """

    # The files that differ from the recorded source, and how.
    changed: list[str] = field(default_factory=list)
    diff: str = ""
    # The proof for each failed run, and the ids of those that the change is proven to fix.
    proofs: list[Proof] = field(default_factory=list)
    fixed: list[str] = field(default_factory=list)
    # Each passing run and pin, and the ids of those that the change breaks and of those that could not be checked.
    passing: list[PassingRun] = field(default_factory=list)
    regressions: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    # The edits that make a check easier. They gain nothing here, since the recorded check judges both arms.
    flags: list[dict[str, Any]] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Say whether the fix is proven, and nothing has regressed."""
        return self.verdict == "proven" and not self.regressions

    def __repr__(self) -> str:
        arms = f"repaired {self.repaired}, control {self.control}"
        return f"<Verification {self.verdict}: {arms}, {len(self.regressions)} regressed>"

    def to_json(self) -> dict[str, Any]:
        passing = [dataclasses.asdict(one) | {"status": one.status.value} for one in self.passing]
        proofs = [proof.to_json() for proof in self.proofs]
        return super().to_json() | {"ok": self.ok, "proofs": proofs, "passing": passing}
