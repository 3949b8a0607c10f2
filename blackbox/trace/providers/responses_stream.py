"""The events in which Responses streams a response. Frameworks read the small ones, and not only the last."""

from __future__ import annotations

from typing import Any

from blackbox.trace.providers.neutral import Json, text_of

# By the type of a call, the events that send its arguments, and the field that those fill.
_ARGUMENTS = {
    "function_call": ("response.function_call_arguments", "arguments"),
    "custom_tool_call": ("response.custom_tool_call_input", "input"),
}
_FIELD_OF_DELTA = {f"{name}.delta": field for name, field in _ARGUMENTS.values()}


def assemble(events: list[Any]) -> Json:
    body: Json = {}
    items: dict[int, Json] = {}
    for event in events:
        kind = event.get("type")
        if isinstance(event.get("response"), dict):
            body = event["response"]
        elif kind in ("response.output_item.added", "response.output_item.done"):
            items[event["output_index"]] = dict(event["item"])
        elif kind == "response.output_text.delta":
            item = items.setdefault(event.get("output_index", 0), {"type": "message"})
            text = text_of(item.get("content")) + event["delta"]
            item["content"] = [{"type": "output_text", "text": text, "annotations": []}]
        elif field := _FIELD_OF_DELTA.get(kind):
            item = items.get(event["output_index"], {})  # a stream that is resumed may begin inside an item
            item[field] = (item.get(field) or "") + event["delta"]
        elif kind == "error":
            body = body | {"error": event.get("error") or event}
    return body | {"output": body.get("output") or list(items.values())}


def events_of(body: Json) -> list[Json]:
    opening: Json = body | {"status": "in_progress", "output": [], "usage": None}
    events: list[Json] = [{"type": f"response.{kind}", "response": opening} for kind in ("created", "in_progress")]
    for index, item in enumerate(body["output"]):
        empty, inner = _filling(item)
        events.append({"type": "response.output_item.added", "output_index": index, "item": empty})
        events += [event | {"item_id": item.get("id"), "output_index": index} for event in inner]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": "response.completed", "response": body})
    return [event | {"sequence_number": number} for number, event in enumerate(events)]


def _filling(item: Json) -> tuple[Json, list[Json]]:
    """Return the item as it is first announced, and the events that fill it."""
    kind = item["type"]
    if kind in _ARGUMENTS:
        name, field = _ARGUMENTS[kind]
        done = {"type": f"{name}.done", "name": item["name"], field: item[field]}
        return item | {field: ""}, [{"type": f"{name}.delta", "delta": item[field]}, done]
    if kind not in ("message", "reasoning"):
        return item, []
    events = []
    for index, part in enumerate(item.get("summary") or ()):
        inner = _part_events(part, "response.reasoning_summary_part", "response.reasoning_summary_text")
        events += [event | {"summary_index": index} for event in inner]
    for index, part in enumerate(item.get("content") or ()):
        inner = _part_events(part, "response.content_part", f"response.{part['type']}")
        events += [event | {"content_index": index} for event in inner]
    empty: Json = item | {name: [] for name in ("summary", "content") if item.get(name)}
    if kind == "message":
        empty["status"] = "in_progress"
    return empty, events


def _part_events(part: Json, of_part: str, of_text: str) -> list[Json]:
    field = "refusal" if part["type"] == "refusal" else "text"
    empty, beside = part | {field: ""}, {}
    if part["type"] == "output_text":
        empty["annotations"], beside["logprobs"] = [], part.get("logprobs") or []
    annotations = [
        {"type": f"{of_text}.annotation.added", "annotation_index": index, "annotation": annotation}
        for index, annotation in enumerate(part.get("annotations") or ())
    ]
    return [
        {"type": f"{of_part}.added", "part": empty},
        {"type": f"{of_text}.delta", "delta": part[field]} | beside,
        *annotations,
        {"type": f"{of_text}.done", field: part[field]} | beside,
        {"type": f"{of_part}.done", "part": part},
    ]
