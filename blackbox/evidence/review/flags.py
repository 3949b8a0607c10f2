"""What a review finds."""

from __future__ import annotations

import enum
import os.path
from dataclasses import dataclass
from typing import Any

from blackbox.trace.text import brief

_QUOTE_WIDTH = 80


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


@dataclass(frozen=True)
class Flag:
    """One edit that makes a check easier."""

    kind: FlagKind
    file: str
    line: int
    message: str
    # The Python function that it is in.
    function: str | None = None
    # It points to something that is gone, so `line` counts in the old file.
    removed: bool = False
    # The ids of the claims, and the files of the pins, that rest on it.
    claims: tuple[str, ...] = ()
    pins: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}"

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"kind": self.kind.value, "claims": list(self.claims), "pins": list(self.pins)}


def became(old: str, new: str) -> str:
    """Say what one piece of code or data turned into. If they are long, both start shortly before they part."""
    start = len(os.path.commonprefix([old, new])) - _QUOTE_WIDTH // 3
    if start > 0 and max(len(old), len(new)) > _QUOTE_WIDTH:
        old, new = f"…{old[start:]}", f"…{new[start:]}"
    return f"{quote(old)} became {quote(new)}"


def quote(value: Any) -> str:
    """Return a piece of code or data, short enough for a flag's sentence."""
    return f"`{brief(value, _QUOTE_WIDTH)}`"
