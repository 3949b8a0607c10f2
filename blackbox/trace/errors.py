"""One exception family, with misuse apart from findings."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence
from typing import Any

from blackbox.trace.compare import ABSENT, Difference, describe_differences
from blackbox.trace.reasons import DivergenceKind
from blackbox.trace.text import printable

_UNUSED_STEPS_SHOWN = 20


class BlackboxError(Exception):
    """The base of every error that Blackbox raises."""


class UsageError(BlackboxError, ValueError):
    """Bad input. Nothing ran and nothing changed."""


class StoreError(BlackboxError):
    """The store is damaged, newer than this release, or out of reach."""


class Stopped(BlackboxError):
    """The guardian ended a run that would otherwise have returned to its caller. `run` is its id."""

    def __init__(self, message: str, run: str = "") -> None:
        super().__init__(message)
        self.run = run


class ToolError(Exception):
    """What the agent sees when a fork makes a tool fail."""


class Divergence(BlackboxError):
    """A re-run stopped following its recording at `step`."""

    def __init__(
        self,
        run: str,
        step: int,
        reason: str,
        differences: Sequence[Difference] = (),
        unused: Sequence[int] = (),
        advice: str = "",
        kind: DivergenceKind | None = None,
    ) -> None:
        super().__init__(run, step, reason, differences, unused, advice, kind)
        self.kind = kind
        self.run = run
        self.step = step
        self.reason = reason
        self.differences = list(differences)
        self.unused = list(unused)
        self.advice = advice

    def __str__(self) -> str:
        lines = [f"Run {self.run} diverged at step {self.step}: {self.reason}"]
        lines += describe_differences(self.differences, "recorded", "now")
        if self.unused:
            listed = ", ".join(map(str, self.unused[:_UNUSED_STEPS_SHOWN]))
            if len(self.unused) > _UNUSED_STEPS_SHOWN:
                listed += f" and {len(self.unused) - _UNUSED_STEPS_SHOWN} more"
            lines.append(f"  unused steps: {listed}")
        if self.advice:
            lines.append(self.advice)
        return printable("\n".join(lines))

    @classmethod
    def from_json(cls, run: str, stored: dict[str, Any]) -> Divergence:
        found = [
            Difference(one["field"], one.get("old", ABSENT), one.get("new", ABSENT)) for one in stored["differences"]
        ]
        return cls(
            run,
            stored["step"],
            stored["reason"],
            found,
            stored["unused"],
            stored["advice"],
            DivergenceKind(stored["kind"]) if stored.get("kind") else None,
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "kind": self.kind and self.kind.value,
            "reason": self.reason,
            "differences": [difference.to_json() for difference in self.differences],
            "unused": self.unused,
            "advice": self.advice,
        }


def say(message: str) -> None:
    """Tell the user something. Not `warnings.warn`, which a filter can turn into an exception inside the agent."""
    with contextlib.suppress(Exception):
        print(f"blackbox: {printable(message)}", file=sys.stderr, flush=True)
