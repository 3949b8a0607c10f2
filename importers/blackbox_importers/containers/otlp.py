"""OTLP/JSON in its three spellings (hex, protobuf's own JSON, Tempo), and spans that stand by themselves.

The Python console exporter, Phoenix and home-made lists differ from an OTLP span only in the names of their keys.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from blackbox_importers.files.limits import CUT
from blackbox_importers.spans import Log, Span, first, identifier, mapping, moment, objects, text, whole

ROOTS = {"resourceSpans", "resource_spans", "batches", "resourceLogs", "resource_logs"}
_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "scopeLogs", "scope_logs")


def read(document: dict[str, Any]) -> Iterator[Span | Log]:
    for resource in (resource for key in ROOTS & document.keys() for resource in objects(document[key])):
        service = _service(resource)
        for scope in (scope for key in _SCOPES for scope in objects(resource.get(key))):
            yield from (span(one, service) for one in objects(scope.get("spans")))
            yield from (log(one) for one in objects(first(scope, "logRecords", "log_records")) if CUT not in one)


def is_span(record: dict[str, Any]) -> bool:
    return "span_id" in mapping(record.get("context")) or not record.keys().isdisjoint(("spanId", "span_id"))


def is_log(record: dict[str, Any]) -> bool:
    return "name" not in record and not record.keys().isdisjoint(("body", "event_name", "eventName", "severity_number"))


def span(record: dict[str, Any], service: str = "") -> Span:
    ids = mapping(record.get("context")) or record
    parent = first(record, "parentSpanId", "parent_span_id", "parent_id", "parentId", "parent")
    found = Span(
        identifier(first(ids, "traceId", "trace_id"), 32),
        identifier(first(ids, "spanId", "span_id"), 16),
        identifier(parent.get("span_id") if isinstance(parent, dict) else parent, 16),
        text(record.get("name")),
        moment(first(record, "startTimeUnixNano", "start_time", "start_time_unix_nano", "startTime")),
        moment(first(record, "endTimeUnixNano", "end_time", "end_time_unix_nano", "endTime")),
        attributes(record.get("attributes")),
        [(text(event.get("name")), attributes(event.get("attributes"))) for event in objects(record.get("events"))],
        _error(record),
        bool(whole(first(record, "droppedAttributesCount", "dropped_attributes_count"))),
        service or _service(record),
        CUT in record,
    )
    if "status_code" in record and isinstance(kind := record.get("span_kind"), str):  # Phoenix moves it out
        found.attributes.setdefault("openinference.span.kind", kind)
    return found


def log(record: dict[str, Any]) -> Log:
    body, values = record.get("body"), attributes(record.get("attributes"))
    return Log(
        identifier(first(record, "traceId", "trace_id"), 32),
        identifier(first(record, "spanId", "span_id"), 16),
        text(first(record, "eventName", "event_name") or values.get("event.name")),
        moment(first(record, "observedTimeUnixNano", "observed_timestamp", "timeUnixNano", "timestamp")),
        _value(body) if isinstance(body, dict) and len(body) == 1 and next(iter(body)).endswith("alue") else body,
        values,
    )


def attributes(given: Any) -> dict[str, Any]:
    if isinstance(given, dict):
        return _flat(given, "")
    found = {}
    for pair in given if isinstance(given, list) else ():
        try:
            found[str(pair["key"])] = pair["value"]["stringValue"]
        except (KeyError, TypeError):
            if isinstance(pair, dict) and isinstance(pair.get("key"), str):
                found[pair["key"]] = _value(pair.get("value"))
    return found


def _flat(nested: dict[str, Any], prefix: str) -> dict[str, Any]:
    """Some exports nest attributes by their dots."""
    if not prefix and not any(isinstance(nested.get(key), dict) for key in ("llm", "gen_ai", "openinference")):
        return dict(nested)
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, dict) and not key.endswith(("arguments", "result", "value", "parameters", "json_schema")):
            flat |= _flat(value, f"{prefix}{key}.")
        elif objects(value) and key in ("input_messages", "output_messages", "tool_calls", "tools", "contents"):
            flat |= _flat(dict(zip(map(str, range(len(value))), value, strict=True)), f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def _value(typed: Any) -> Any:
    if not isinstance(typed, dict):
        return typed
    for kind, value in typed.items():
        if kind.startswith("array"):
            values = mapping(value).get("values")
            return [_value(item) for item in values] if isinstance(values, list) else []
        if kind.startswith("kvlist"):
            return {text(pair.get("key")): _value(pair.get("value")) for pair in objects(mapping(value).get("values"))}
        if kind.startswith("int") and isinstance(value, str) and value.lstrip("-").isdecimal() and len(value) < 22:
            return int(value)
        return value
    return None


def _service(record: dict[str, Any]) -> str:
    name = text(attributes(mapping(record.get("resource")).get("attributes")).get("service.name"))
    return "" if name.startswith("unknown_service") else name


def _error(record: dict[str, Any]) -> str | None:
    given = record.get("status")
    status = mapping(given)
    code = first(status, "code", "status_code") or record.get("status_code") or text(given)
    if code == 2 or (isinstance(code, str) and code.upper().endswith(("ERROR", "2"))):
        return text(first(status, "message", "description") or record.get("status_message"))
    return None
