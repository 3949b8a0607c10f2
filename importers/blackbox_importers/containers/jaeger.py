"""Jaeger's JSON."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from blackbox_importers.files.limits import CUT
from blackbox_importers.spans import Span, identifier, mapping, moment, objects, text, whole


def is_trace(record: dict[str, Any]) -> bool:
    return "traceID" in record and "spans" in record


def read(trace: dict[str, Any]) -> Iterator[Span]:
    for span in objects(trace["spans"]):
        tags, start = _tags(span.get("tags")), moment(span.get("startTime"))
        parents = [one.get("spanID") for one in objects(span.get("references")) if one.get("refType") != "FOLLOWS_FROM"]
        failed = tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR"
        logs = [_tags(entry.get("fields")) for entry in objects(span.get("logs"))]
        yield Span(
            identifier(span.get("traceID") or trace["traceID"], 32),
            identifier(span.get("spanID"), 16),
            identifier(parents[0] if parents else span.get("parentSpanID"), 16),
            text(span.get("operationName")),
            start,
            start and start + (whole(span.get("duration")) or 0),
            tags,
            [(text(fields.get("event")), fields) for fields in logs],
            text(tags.get("otel.status_description")) if failed else None,
            service=text(mapping(mapping(trace.get("processes")).get(text(span.get("processID")))).get("serviceName")),
            cut=CUT in span,
        )


def _tags(tags: Any) -> dict[str, Any]:
    return {text(tag.get("key")): tag.get("value") for tag in objects(tags)}
