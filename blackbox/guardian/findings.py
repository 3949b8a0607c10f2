"""What a detector has seen, and how results are read by all of them."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from blackbox.trace import values
from blackbox.trace.content import parsed
from blackbox.trace.step import Step
from blackbox.trace.text import as_text

_PASSING = re.compile(
    r"time[ds]?[ _-]?out|deadline|connection|temporar|unavailable|try again|rate[ _-]?limit|too many requests|overload"
    r"|throttl|transient|broken ?pipe|bad gateway|(?:http|status|error|code)\D{0,8}(?:429|50[0234]|529)\b"
    r"|: (?:429|50[0234])\b",
    re.IGNORECASE,
)
_TURNED_AWAY = re.compile(
    r"connection ?refused|ConnectError|rate[ _-]?limit|too many requests|service unavailable"
    r"|(?:http|status|:) ?(?:429|503)\b",
    re.IGNORECASE,
)
_TIMEOUT = re.compile(r"time[ds]?[ _-]?out|deadline", re.IGNORECASE)
_ERROR = re.compile(r"\W*(?:\w*(?:error|exception)\b|traceback|failed\b|timed out|unable to|could not)", re.IGNORECASE)
_HINTS = (b"rror", b"RROR", b"xception", b"raceback", b"ail", b"FAIL", b"imed out", b"nable to", b"ould not", b"false")


@dataclass
class Finding:
    rule: str
    steps: list[int]
    text: str
    # Whether it is sure enough for the run to be stopped over it.
    firm: bool = True
    # Whether it is only to be told of.
    passive: bool = False
    # What it is about. Recoveries are counted for each rule's family and subject.
    subject: str = ""
    # The first step that a rollback would undo.
    since: int | None = None
    evidence: list[str] = field(default_factory=list)


def is_passing(error: str) -> bool:
    """Whether the same call may well succeed a moment later."""
    return bool(_PASSING.search(error[:500]))


def never_arrived(error: str) -> bool:
    """Whether the other side surely did nothing."""
    return bool(_TURNED_AWAY.search(error[:500])) and not _TIMEOUT.search(error[:500])


def error_rule(error: str) -> str:
    return "timeouts" if _TIMEOUT.search(error[:500]) else "errors"


def result_of(step: Step) -> Any:
    return values.plain(step.outcome.get("body" if step.api else "result"))


def failure_of(step: Step) -> str | None:
    """A step's error, raised or returned."""
    if step.error or step.api or not step.response:
        return step.error
    head = step.response.data[:300]
    if not any(hint in head for hint in _HINTS):
        return None
    result = parsed(result_of(step))
    if isinstance(result, dict):
        refused = any(result.get(name) is False for name in ("ok", "success"))
        failed = refused or result.get("error") or result.get("status") in ("error", "failed")
        return as_text(result.get("error") or result)[:500] if failed else None
    return result[:500] if isinstance(result, str) and _ERROR.match(result[:200]) else None
