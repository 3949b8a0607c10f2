"""A detector's finding, and the helpers with which all detectors read a step's result and error."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from blackbox.trace import values
from blackbox.trace.content import parse_if_json
from blackbox.trace.step import Step
from blackbox.trace.text import as_text, brief, signature

_TRANSIENT = re.compile(
    r"time[ds]?[ _-]?out|deadline|connection|temporar|unavailable|try again|rate[ _-]?limit|too many requests|overload"
    r"|throttl|transient|broken ?pipe|bad gateway|(?:http|status|error|code)\D{0,8}(?:429|50[0234]|529)\b"
    r"|: (?:429|50[0234])\b",
    re.IGNORECASE,
)
_REJECTED = re.compile(
    r"connection ?refused|ConnectError|rate[ _-]?limit|too many requests|service unavailable"
    r"|(?:http|status|:) ?(?:429|503)\b",
    re.IGNORECASE,
)
_TIMEOUT = re.compile(r"time[ds]?[ _-]?out|deadline", re.IGNORECASE)
_ERROR = re.compile(r"\W*(?:\w*(?:error|exception)\b|traceback|failed\b|timed out|unable to|could not)", re.IGNORECASE)
# A result that starts with none of these is not parsed at all. First letters are left off to match either case.
_HINTS = (b"rror", b"RROR", b"xception", b"raceback", b"ail", b"FAIL", b"imed out", b"nable to", b"ould not", b"false")
# How many characters of an error are read.
_ERROR_CHARS = 500


@dataclass
class Finding:
    """A problem that a detector has seen. The policy decides what is done about it."""

    rule: str
    steps: list[int]
    text: str
    # The evidence is strong enough for the run to be stopped over it.
    firm: bool = True
    # It is only reported, and nothing is done about it.
    passive: bool = False
    # What it is about, such as a tool's name.
    subject: str = ""
    # The first step that a rollback would undo.
    since: int | None = None
    evidence: list[str] = field(default_factory=list)
    # It is about an error that may go away by itself.
    transient: bool = False


def is_transient(error: str) -> bool:
    """Say whether a call that failed with this error may well succeed a moment later."""
    return bool(_TRANSIENT.search(error[:_ERROR_CHARS]))


def was_rejected(error: str) -> bool:
    """Say whether the other side surely did nothing. After a timeout nobody knows."""
    error = error[:_ERROR_CHARS]
    return bool(_REJECTED.search(error)) and not _TIMEOUT.search(error)


def rule_for_error(error: str) -> str:
    if _TIMEOUT.search(error[:_ERROR_CHARS]):
        return "timeouts"
    return "errors"


def result_of(step: Step) -> Any:
    """Return a tool's result, or the body of an HTTP response, as plain JSON."""
    return values.plain(step.outcome.get("body" if step.api else "result"))


def failure_of(step: Step) -> str | None:
    """Return the error that a step raised, or that it returned as its result."""
    if step.error or step.api or not step.response:
        return step.error
    head = step.response.data[:300]
    if not any(hint in head for hint in _HINTS):
        return None
    result = parse_if_json(result_of(step))
    if isinstance(result, dict):
        not_ok = any(result.get(name) is False for name in ("ok", "success"))
        if not_ok or result.get("error") or result.get("status") in ("error", "failed"):
            return as_text(result.get("error") or result)[:_ERROR_CHARS]
    elif isinstance(result, str) and _ERROR.match(result[:200]):
        return result[:_ERROR_CHARS]
    return None


def describe_call(step: Step, limit: int = 300) -> str:
    return brief(signature(step.name, step.plain_input), limit)


def describe_step(step: Step) -> str:
    """Return one line of evidence, such as `3. find_order(id=7) -> not found`."""
    call = "model" if step.kind == "model" else describe_call(step, 200)
    output = step.plain_output or {}
    result: Any
    if step.error:
        result = step.error
    elif step.kind == "model":
        result = output.get("text") or [tool_call["name"] for tool_call in output.get("tool_calls", ())]
    elif output:
        result = output.get("result")
    else:
        result = "(no result yet)"
    return f"{step.number}. {call} -> {brief(result, 240)}"
