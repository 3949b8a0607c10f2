"""Builds the stored outcome of a step from a result or an error that was given for it."""

from __future__ import annotations

import builtins
from typing import Any

from blackbox.trace import values
from blackbox.trace.content import dumps
from blackbox.trace.errors import ToolError
from blackbox.trace.step import Step


def tool_outcome(tree: dict[str, Any], like: Step | None) -> dict[str, Any]:
    recorded = like.outcome if like else {}
    if "result" in tree:
        # A read still does all that it did. A write with another result is not the write that was recorded.
        parts = ("edits",) if like and like.writes else ("edits", "state", "emitted")
        kept = {name: recorded[name] for name in parts if name in recorded}
        return {"result": values.conform(tree["result"], recorded.get("result"))} | kept
    # `Name: message` raises that class if it is built in, or is what the tool raised when recorded.
    name, colon, message = tree["error"].partition(":")
    cls = getattr(builtins, name, None)
    exception = recorded.get("exception")
    if exception and like and (like.error or "").partition(":")[0] == name:
        pass
    elif isinstance(cls, type) and issubclass(cls, Exception):
        exception = values.encode(cls.__new__(cls))
    else:
        exception, message = values.encode(ToolError()), tree["error"]
    message = message.strip() if colon else message
    return {"error": tree["error"], "exception": exception | {"value": message, "args": [message]}}


def http_outcome(tree: dict[str, Any], error_status: int) -> dict[str, Any]:
    headers = {"content-type": "application/json"}
    if "error" in tree:
        body = dumps({"type": "error", "error": {"type": "api_error", "message": tree["error"]}}).decode()
        return {"status": error_status, "headers": headers, "body": body, "error": tree["error"]}
    if isinstance(tree["result"], str):
        return {"status": 200, "headers": {"content-type": "text/plain; charset=utf-8"}, "body": tree["result"]}
    return {"status": 200, "headers": headers, "body": dumps(tree["result"]).decode()}
