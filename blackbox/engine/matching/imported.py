"""Matching an agent's real calls to steps that were rebuilt from an export.

An export keeps what was said, but not the bytes of a request, nor the types that a tool returned. So a model call
matches on its conversation alone, whoever the provider, and a tool call on the arguments that the export has.
"""

from __future__ import annotations

import contextlib
import json
from typing import Any

from blackbox.engine.call import Call
from blackbox.engine.matching.masks import Likeness
from blackbox.trace import values
from blackbox.trace.compare import Difference, differences
from blackbox.trace.content import Request, loads
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.transcript import conversation

MASK = "what an export does not keep, such as a request's parameters and ids"


class Resemblance:
    def __init__(self, recording: Trace, likeness: Likeness) -> None:
        self._likeness = likeness
        # How an agent words a tool's error depends on a class of exception that the export may not name.
        self._failures = {step.outcome.get("shown") for step in recording.steps if step.error}
        self._said: dict[bytes, list[dict[str, Any]]] = {}

    def differences(self, step: Step, call: Call) -> list[Difference]:
        recorded = step.asked or step.request
        if step.kind == "model":
            old, new = self._conversation(recorded), self._conversation(call.request)
            excused = {f"messages[{at}]" for at, message in enumerate(old) if message.get("failed")}
            found = [one for one in differences(old, new, "messages") if one.field.partition(".")[0] not in excused]
        else:
            was, now = values.plain(recorded.body.value), values.plain(call.request.body.value)
            if not was.keys() & now.keys():  # the export gave them by position
                was = dict(zip(now, was.values(), strict=False)) if len(now) >= len(was) else was
            found = [
                one for one in differences(was, {key: now[key] for key in was if key in now}) if one.old != one.new
            ]
        return [one for one in found if self._likeness.values(one.old, one.new) is None]

    def _conversation(self, request: Request) -> list[dict[str, Any]]:
        if request.key not in self._said:
            self._said[request.key] = [
                {
                    "role": "system" if message.role == "developer" else message.role,
                    "text": _value(message.text) if message.role == "tool" else message.text.strip(),
                    "calls": [[call.name, call.arguments] for call in message.tool_calls],
                }
                | ({"failed": True} if message.role == "tool" and message.text in self._failures else {})
                for message in conversation(request)
            ]
        return self._said[request.key]


def _value(text: Any) -> str:
    """A result however often it was encoded as JSON."""
    with contextlib.suppress(ValueError, RecursionError):
        while isinstance(text, str):
            text = loads(text)
    return text if isinstance(text, str) else json.dumps(text, sort_keys=True, ensure_ascii=False)
