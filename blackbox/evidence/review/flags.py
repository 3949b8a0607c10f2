"""What a review finds."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any

from blackbox.trace.text import brief


class FlagKind(enum.StrEnum):
    """The ways to make a check easier. Where several fit one line, the earliest here is reported."""

    DELETED_TEST = "deleted_test"
    SKIPPED_TEST = "skipped_test"
    SPECIAL_CASE = "special_case"
    HARD_CODED_ANSWER = "hard_coded_answer"
    WIDENED_TOLERANCE = "widened_tolerance"
    LOWERED_THRESHOLD = "lowered_threshold"
    CHANGED_EXPECTED = "changed_expected"
    SWALLOWED_ERROR = "swallowed_error"
    LOOSENED_ASSERTION = "loosened_assertion"
    CHANGED_CHECK = "changed_check"
    REMOVED_ASSERTION = "removed_assertion"


# These point to something that is gone, so their line is one of the old file.
REMOVALS = (FlagKind.DELETED_TEST, FlagKind.REMOVED_ASSERTION)


@dataclass(frozen=True)
class Flag:
    """One edit that makes a check easier. `line` counts in the new file, or in the old one for what was removed."""

    kind: FlagKind
    file: str
    line: int
    message: str
    # The Python function that it is in.
    function: str | None = None
    # The ids of the claims, and the files of the pins, that rest on it.
    claims: tuple[str, ...] = ()
    pins: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}"

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"kind": self.kind.value, "claims": list(self.claims), "pins": list(self.pins)}


def quote(value: Any) -> str:
    """Return a piece of code or data, short enough for a flag's sentence."""
    return f"`{brief(value, 80)}`"
