"""Matching an agent's real calls to steps that were rebuilt from an export.

An export keeps what was said, but not the bytes of a request, nor the types that a tool returned. So a model call
matches on its conversation alone, whoever the provider, and a tool call on the arguments that the export has.
"""

from __future__ import annotations

import contextlib
import json
from typing import Any

from blackbox.engine.call import Call
from blackbox.engine.matching.masks import MaskedComparer
from blackbox.trace import values
from blackbox.trace.compare import Difference, aligned_differences, differences
from blackbox.trace.content import Request, loads
from blackbox.trace.providers import Message
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.transcript import conversation

EXPORT_MASK = "what an export does not keep, such as a request's parameters and ids"


class ExportComparer:
    def __init__(self, recording: Trace, comparer: MaskedComparer) -> None:
        self._comparer = comparer
        # How an agent words a tool's error depends on a class of exception that the export may not name.
        self._failures = {step.outcome.get("shown") for step in recording.steps if step.error}
        self._conversations: dict[bytes, list[dict[str, Any]]] = {}

    def differences(self, step: Step, call: Call, *, aligned: bool = False) -> list[Difference]:
        """Return how the call differs from the imported step, in what the export kept. `aligned` is for reading."""
        recorded = step.asked or step.request
        if step.kind == "model":
            found = self._message_differences(recorded, call.request, aligned)
        else:
            found = _argument_differences(recorded, call.request)
        return [one for one in found if self._comparer.values(one.old, one.new) is None]

    def _message_differences(self, recorded: Request, request: Request, aligned: bool) -> list[Difference]:
        old, new = self._conversation(recorded), self._conversation(request)
        excused = {f"messages[{index}]" for index, message in enumerate(old) if message.get("failed")}
        compare = aligned_differences if aligned else differences
        return [one for one in compare(old, new, "messages") if one.field.partition(".")[0] not in excused]

    def _conversation(self, request: Request) -> list[dict[str, Any]]:
        if request.key not in self._conversations:
            self._conversations[request.key] = list(map(self._normalize_message, conversation(request)))
        return self._conversations[request.key]

    def _normalize_message(self, message: Message) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "role": "system" if message.role == "developer" else message.role,
            "text": message.text.strip(),
            "calls": [[call.name, call.arguments] for call in message.tool_calls],
        }
        if message.role == "tool":
            fields["text"] = _normalize_result(message.text)
            if message.text in self._failures:
                fields["failed"] = True
        return fields


def _argument_differences(recorded: Request, request: Request) -> list[Difference]:
    old, new = values.plain(recorded.body.value), values.plain(request.body.value)
    if not old.keys() & new.keys() and len(new) >= len(old):  # the export gave them by position
        old = dict(zip(new, old.values(), strict=False))
    new = {key: new[key] for key in old if key in new}
    return [one for one in differences(old, new) if one.old != one.new]


def _normalize_result(result: Any) -> str:
    """Return one text for a result, however often it was encoded as JSON."""
    with contextlib.suppress(ValueError, RecursionError):
        while isinstance(result, str):
            result = loads(result)
    if isinstance(result, str):
        return result
    return json.dumps(result, sort_keys=True, ensure_ascii=False)
