"""Jaeger's JSON."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from blackbox_importers.files.limits import CUT
from blackbox_importers.spans import Span, as_count, identifier, mapping, microseconds, objects, text


def is_trace(record: dict[str, Any]) -> bool:
    return "traceID" in record and "spans" in record


def read(trace: dict[str, Any]) -> Iterator[Span]:
    for record in objects(trace["spans"]):
        tags = _tags(record.get("tags"))
        logs = [_tags(entry.get("fields")) for entry in objects(record.get("logs"))]
        process = mapping(mapping(trace.get("processes")).get(text(record.get("processID"))))
        span = Span(
            trace=identifier(record.get("traceID") or trace["traceID"], 32),
            id=identifier(record.get("spanID"), 16),
            parent=identifier(_parent_of(record), 16),
            name=text(record.get("operationName")),
            start=microseconds(record.get("startTime")),
            attributes=tags,
            events=[(text(fields.get("event")), fields) for fields in logs],
            service=text(process.get("serviceName")),
            cut=CUT in record,
        )
        if span.start:
            span.end = span.start + (as_count(record.get("duration")) or 0)
        if tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR":
            span.error = text(tags.get("otel.status_description"))
        yield span


def _parent_of(record: dict[str, Any]) -> Any:
    for reference in objects(record.get("references")):
        if reference.get("refType") != "FOLLOWS_FROM":
            return reference.get("spanID")
    return record.get("parentSpanID")


def _tags(tags: Any) -> dict[str, Any]:
    return {text(tag.get("key")): tag.get("value") for tag in objects(tags)}
