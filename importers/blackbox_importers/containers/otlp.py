"""OTLP/JSON in its three spellings (hex, protobuf's own JSON, Tempo), and spans that stand by themselves.

The Python console exporter, Phoenix and home-made lists differ from an OTLP span only in the names of their keys.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from blackbox_importers.files.limits import CUT
from blackbox_importers.spans import (
    Log,
    Span,
    as_count,
    first,
    identifier,
    items_of,
    mapping,
    microseconds,
    objects,
    text,
)

ROOTS = {"resourceSpans", "resource_spans", "batches", "resourceLogs", "resource_logs"}
_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "scopeLogs", "scope_logs")
_ERROR_STATUS = 2


def read(document: dict[str, Any]) -> Iterator[Span | Log]:
    for key in ROOTS & document.keys():
        for resource in objects(document[key]):
            yield from _read_resource(resource)


def _read_resource(resource: dict[str, Any]) -> Iterator[Span | Log]:
    service = _service(resource)
    for key in _SCOPES:
        for scope in objects(resource.get(key)):
            for record in objects(scope.get("spans")):
                yield read_span(record, service)
            for record in objects(first(scope, "logRecords", "log_records")):
                if CUT not in record:
                    yield read_log(record)


def has_span_id(record: dict[str, Any]) -> bool:
    return "span_id" in mapping(record.get("context")) or not record.keys().isdisjoint(("spanId", "span_id"))


def is_log(record: dict[str, Any]) -> bool:
    return "name" not in record and not record.keys().isdisjoint(("body", "event_name", "eventName", "severity_number"))


def read_span(record: dict[str, Any], service: str = "") -> Span:
    ids = mapping(record.get("context")) or record
    parent = first(record, "parentSpanId", "parent_span_id", "parent_id", "parentId", "parent")
    if isinstance(parent, dict):
        parent = parent.get("span_id")
    span = Span(
        trace=identifier(first(ids, "traceId", "trace_id"), 32),
        id=identifier(first(ids, "spanId", "span_id"), 16),
        parent=identifier(parent, 16),
        name=text(record.get("name")),
        start=microseconds(first(record, "startTimeUnixNano", "start_time", "start_time_unix_nano", "startTime")),
        end=microseconds(first(record, "endTimeUnixNano", "end_time", "end_time_unix_nano", "endTime")),
        attributes=attributes(record.get("attributes")),
        error=_error(record),
        dropped=bool(as_count(first(record, "droppedAttributesCount", "dropped_attributes_count"))),
        service=service or _service(record),
        cut=CUT in record,
    )
    if events := record.get("events"):
        span.events = [(text(event.get("name")), attributes(event.get("attributes"))) for event in objects(events)]
    if "status_code" in record and isinstance(kind := record.get("span_kind"), str):  # Phoenix moves it out
        span.attributes.setdefault("openinference.span.kind", kind)
    return span


def read_log(record: dict[str, Any]) -> Log:
    values = attributes(record.get("attributes"))
    body = record.get("body")
    if isinstance(body, dict) and len(body) == 1 and next(iter(body)).endswith("alue"):  # `stringValue`, `int_value`
        body = _unwrap_value(body)
    return Log(
        trace=identifier(first(record, "traceId", "trace_id"), 32),
        span=identifier(first(record, "spanId", "span_id"), 16),
        name=text(first(record, "eventName", "event_name") or values.get("event.name")),
        time=microseconds(first(record, "observedTimeUnixNano", "observed_timestamp", "timeUnixNano", "timestamp")),
        body=body,
        attributes=values,
    )


def attributes(given: Any) -> dict[str, Any]:
    """Return attributes by their dotted names, from an object or from OTLP's list of keys and typed values."""
    if isinstance(given, dict):
        return _flatten(given, "")
    found = {}
    for pair in items_of(given):
        try:
            found[str(pair["key"])] = pair["value"]["stringValue"]
        except (KeyError, TypeError):
            if isinstance(pair, dict) and isinstance(pair.get("key"), str):
                found[pair["key"]] = _unwrap_value(pair.get("value"))
    return found


def _flatten(nested: dict[str, Any], prefix: str) -> dict[str, Any]:
    """Undo the nesting by dots that some exports give their attributes."""
    if not prefix and not any(isinstance(nested.get(key), dict) for key in ("llm", "gen_ai", "openinference")):
        return dict(nested)
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, dict) and not key.endswith(("arguments", "result", "value", "parameters", "json_schema")):
            flat |= _flatten(value, f"{prefix}{key}.")
        elif objects(value) and key in ("input_messages", "output_messages", "tool_calls", "tools", "contents"):
            flat |= _flatten(dict(zip(map(str, range(len(value))), value, strict=True)), f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def _unwrap_value(typed: Any) -> Any:
    """Return the plain value of an OTLP value such as `{"intValue": "3"}`."""
    if not isinstance(typed, dict):
        return typed
    for kind, value in typed.items():
        if kind.startswith("array"):
            return [_unwrap_value(item) for item in items_of(mapping(value).get("values"))]
        if kind.startswith("kvlist"):
            return {
                text(pair.get("key")): _unwrap_value(pair.get("value"))
                for pair in objects(mapping(value).get("values"))
            }
        if kind.startswith("int") and isinstance(value, str) and value.lstrip("-").isdecimal() and len(value) < 22:
            return int(value)
        return value
    return None


def _service(record: dict[str, Any]) -> str:
    if "resource" not in record:
        return ""
    name = text(attributes(mapping(record.get("resource")).get("attributes")).get("service.name"))
    return "" if name.startswith("unknown_service") else name


def _error(record: dict[str, Any]) -> str | None:
    given = record.get("status")
    if not given and "status_code" not in record:
        return None
    status = mapping(given)
    code = first(status, "code", "status_code") or record.get("status_code") or text(given)
    if code == _ERROR_STATUS or (isinstance(code, str) and code.upper().endswith(("ERROR", "2"))):
        return text(first(status, "message", "description") or record.get("status_message"))
    return None
