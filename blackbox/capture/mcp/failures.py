"""A tool's failure as MCP reports it: an ordinary result that has `isError`.

Its step ends with an error, but its outcome keeps the result, which is what the agent gets, live or served.
"""

from __future__ import annotations

from typing import Any

from blackbox.engine.rules import Rules
from blackbox.engine.scope import Turn
from blackbox.trace import values
from blackbox.trace.content import Blob
from blackbox.trace.providers.neutral import objects
from blackbox.trace.text import as_text

_MAX_ERROR_CHARS = 2000


def failure_in(result: Any) -> str | None:
    """Return what a result says went wrong, or None if it reports no failure."""
    if not isinstance(result, dict) or result.get("isError") is not True:
        return None
    blocks = objects(result.get("content"))
    text = "\n".join(block["text"] for block in blocks if isinstance(block.get("text"), str)).strip()
    if not text and result.get("structuredContent"):
        text = as_text(result["structuredContent"])
    return text[:_MAX_ERROR_CHARS] or "The tool reported an error."


def adapt_given_outcome(turn: Turn, rules: Rules) -> None:
    """Make an outcome that a fork or a stub gave agree with MCP. A recorded one stays as it is.

    An error that is given for a tool becomes a result with `isError`, and such a result becomes the step's error.
    """
    if turn.outcome is None or (turn.recorded and turn.outcome is turn.recorded.response):
        return
    outcome = turn.outcome.value
    if failure := failure_in(values.plain(outcome.get("result"))):
        turn.outcome = Blob.of(outcome | {"error": failure})
    elif "error" in outcome and turn.call.kind == "tool" and _is_written_by_hand(turn, rules):
        content = [{"type": "text", "text": outcome["error"]}]
        result = {"content": content, "isError": True, "resultType": "complete"}
        turn.outcome = Blob.of({"result": result, "error": outcome["error"]})


def _is_written_by_hand(turn: Turn, rules: Rules) -> bool:
    """Say whether the outcome is a change's. One that is taken from a real call may be a failure of the protocol."""
    edit = rules.edit_at(turn.recorded) if turn.source == "changed" else None
    return edit is not None and edit.verbatim is None
