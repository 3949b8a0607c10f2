"""The events of OpenHands 1.x and its SDK, written as those of 0.x, which tell the same things.

They have a `kind` such as `ActionEvent`, and ids that give no order. An action has only its own tool call, and the
actions of one reply share an `llm_response_id`. No event has tokens.
"""

from __future__ import annotations

from typing import Any

from blackbox_importers.left_out import LeftOut
from blackbox_importers.readers.interface import LogFile
from blackbox_importers.spans import first, items_of, mapping, microseconds, objects, text

_RESULTS = ("ObservationEvent", "AgentErrorEvent", "UserRejectObservation")
_USED = ("SystemPromptEvent", "MessageEvent", "ActionEvent", "Condensation", "ConversationErrorEvent", *_RESULTS)
_BOOKKEEPING = (
    "CondensationRequest",
    "CondensationSummaryEvent",
    "ConversationStateUpdateEvent",
    "HookExecutionEvent",
    "InterruptEvent",
    "LLMCompletionLogEvent",
    "PauseEvent",
    "SecurityAnalysisEvent",
    "StreamingDeltaEvent",
    "TokenEvent",
)
# The parent of an event that starts a conversation anew.
_ROOT = "__root__"

_Placed = tuple[str, dict[str, Any]]


def is_event(value: dict[str, Any]) -> bool:
    return value.get("kind") in (*_USED, *_BOOKKEEPING)


def translate(placed: list[_Placed], log: LogFile, left_out: LeftOut) -> list[_Placed]:
    """Return the events in the old form, numbered in the order of the file."""
    events: dict[str, _Placed] = {}
    for place, event in placed:
        if not is_event(event):
            log.report_unknown(event, place, event.get("kind"))
        elif event["kind"] in _USED and events.setdefault(text(event.get("id")), (place, event))[1] != event:
            left_out.add("an event with the id of another", place)
    # Newer versions link each event to the one before it.
    present = {"", *(text(event.get("id")) for _, event in placed)}
    for place, event in placed:
        if text(event.get("parent_id")) not in present and event["parent_id"] != _ROOT:
            left_out.add("the event before this one", place)
    numbers = {name: number for number, name in enumerate(events)}
    replies: dict[str, dict[str, Any]] = {}
    translated = []
    # The latest time so far, and the latest that is not a result's: parallel tools may end in any order.
    latest = settled = 0
    for name, (place, event) in events.items():
        time = microseconds(event.get("timestamp")) or latest
        if event["kind"] not in _RESULTS:
            settled = max(latest, time)
        if time < settled:
            left_out.add("an event that is out of order", place)
        latest = max(latest, time)
        common = {"id": numbers[name], "source": event.get("source"), "timestamp": event.get("timestamp")}
        translated.append((place, common | _translate_event(event, numbers, replies)))
    return translated


def _translate_event(event: dict[str, Any], numbers: dict[str, int], replies: dict[str, Any]) -> dict[str, Any]:
    kind = event["kind"]
    if kind == "ActionEvent":
        return _translate_action(event, replies)
    if kind in _RESULTS:
        result = mapping(event.get("observation"))
        content = first(result, "content", "output") or first(event, "error", "rejection_reason") or result
        extras = {"error": kind != "ObservationEvent" or result.get("is_error"), "exit_code": result.get("exit_code")}
        call = {"tool_call_id": event.get("tool_call_id")}
        return {"observation": "tool", "content": content, "extras": extras, "tool_call_metadata": call}
    if kind == "SystemPromptEvent":
        parts = objects([event.get("system_prompt"), event.get("dynamic_context")])
        return {"action": "system", "args": {"content": parts, "tools": event.get("tools")}}
    if kind == "MessageEvent":
        parts = [*items_of(mapping(event.get("llm_message")).get("content")), *items_of(event.get("extended_content"))]
        return {"action": "message", "args": {"content": parts}}
    if kind == "Condensation":
        forgotten = [numbers.get(text(name)) for name in items_of(event.get("forgotten_event_ids"))]
        return {"action": "condensation", "args": {"summary": event.get("summary"), "forgotten_event_ids": forgotten}}
    reason = f"{text(event.get('code'))}: {text(event.get('detail'))}"
    return {"observation": "agent_state_changed", "extras": {"agent_state": "error", "reason": reason}}


def _translate_action(event: dict[str, Any], replies: dict[str, Any]) -> dict[str, Any]:
    """Return an action with its whole response. That is shared, so the later calls of a reply still reach it."""
    name = text(first(event, "llm_response_id", "id"))
    reply = replies.setdefault(name, {"role": "assistant", "content": event.get("thought") or "", "tool_calls": []})
    call_id = event.get("tool_call_id")
    reply["tool_calls"].append(mapping(event.get("tool_call")) | {"id": call_id})
    metadata = {"tool_call_id": call_id, "model_response": {"id": name, "choices": [{"message": reply}]}}
    args = {}
    if event.get("tool_name") == "finish":
        args["final_thought"] = mapping(event.get("action")).get("message")
    return {"action": "tool", "args": args, "tool_call_metadata": metadata}
