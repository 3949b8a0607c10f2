"""Langfuse's downloads, API pages and exports. A row becomes the span that Langfuse's own SDK would have sent."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from blackbox_importers.files.limits import CUT, BrokenInput
from blackbox_importers.payloads import parse_loosely
from blackbox_importers.spans import Score, Span, first, identifier, mapping, microseconds, objects, text

PREFIX = "langfuse.observation."
# The keys of an observation's metadata that are read, beside those that start with `attributes.`.
METADATA_KEYS = ("attributes", "model", "system", "tool_call_id", "tools")
_NON_ISO_TIME = re.compile(r"(?!\d{4}-\d\d-).*\d[-/:. ]\w+[-/:., ]+\d")


def _trace_of(row: dict[str, Any]) -> Any:
    return first(row, "traceId", "trace_id")


def _is_observation(row: dict[str, Any]) -> bool:
    return bool(_trace_of(row)) and "id" in row and "type" in row and row.keys().isdisjoint(("span_id", "spanId"))


def _is_score(row: dict[str, Any]) -> bool:
    about = _trace_of(row) or row.get("subject")
    return bool(about) and "name" in row and "type" not in row and not row.keys().isdisjoint(("value", "stringValue"))


def _is_trace(row: dict[str, Any]) -> bool:
    marks = ("htmlPath", "projectId", "project_id", "bookmarked")
    return "observations" in row or ("id" in row and "timestamp" in row and not row.keys().isdisjoint(marks))


def reads_metadata(key: str) -> bool:
    return key in METADATA_KEYS or key.startswith("attributes.")


def is_known(record: dict[str, Any]) -> bool:
    return _is_observation(record) or _is_score(record) or _is_trace(record) or _is_trace(mapping(record.get("trace")))


def read(record: dict[str, Any]) -> Iterator[Span | Score]:
    if _is_observation(record):
        yield _read_observation(record, {})
    elif _is_score(record):
        yield from scores([record], "")
    else:
        trace = mapping(record.get("trace")) or record
        rows = objects(record.get("observations")) or objects(trace.get("observations"))
        yield from (_read_observation(row, trace) for row in rows)
        name = text(trace.get("id"))
        if rows and not name:
            name = text(_trace_of(rows[0]))
        if trace.get("id"):
            about = {"langfuse.trace.name": trace.get("name"), "session.id": first(trace, "sessionId", "session_id")}
            content = {PREFIX + side: trace.get(side) for side in ("input", "output")}
            yield Span(identifier(name, 32), Span.ABOUT_TRACE, attributes=about | content, cut=CUT in record)
        yield from scores([*objects(record.get("scores")), *objects(trace.get("scores"))], name)


def scores(rows: list[dict[str, Any]], trace: str) -> Iterator[Score]:
    """Yield the rows' scores. One that names no trace is about `trace`."""
    for row in rows:
        subject = mapping(row.get("subject"))
        about = _trace_of(row) or _trace_of(subject)
        if not about and subject.get("kind") == "trace":
            about = subject.get("id")
        about = about or trace
        value = first(row, "stringValue", "string_value") or row.get("value")
        if about and isinstance(value, str | int | float) and CUT not in row:
            on_a_part = first(row, "observationId", "observation_id") or subject.get("kind") == "observation"
            rank = (not on_a_part, microseconds(row.get("timestamp")) or 0)
            yield Score(identifier(about, 32), text(row.get("name")), value, rank)


def _start_time(row: dict[str, Any]) -> int | None:
    """Return when a row started, and refuse a time that a spreadsheet has rewritten.

    Rows come in any order, so such a time would silently shuffle the steps.
    """
    given = first(row, "startTime", "start_time")
    start = microseconds(given)
    if start is None and isinstance(given, str) and _NON_ISO_TIME.match(given[:40]):
        raise BrokenInput(f"the start time {given[:40]!r} is not in ISO form. Use the export as it was downloaded")
    return start


def _read_observation(row: dict[str, Any], trace: dict[str, Any]) -> Span:
    metadata = {key: value for key, value in mapping(parse_loosely(row.get("metadata"))).items() if reads_metadata(key)}
    attributes = mapping(parse_loosely(metadata.get("attributes"))) | {
        key.removeprefix("attributes."): value for key, value in metadata.items() if key.startswith("attributes.")
    }
    tokens = {
        "input": first(row, "promptTokens", "inputUsage"),
        "output": first(row, "completionTokens", "outputUsage"),
    }
    own = {
        "type": text(row.get("type")).lower(),
        "input": row.get("input"),
        "output": row.get("output"),
        "model.name": first(row, "providedModelName", "provided_model_name", "model") or metadata.get("model"),
        "model.parameters": first(row, "modelParameters", "model_parameters"),
        "usage_details": parse_loosely(first(row, "usageDetails", "usage_details")) or row.get("usage") or tokens,
        **{f"metadata.{key}": metadata.get(key) for key in ("tool_call_id", "tools", "system")},
    }
    attributes |= {PREFIX + key: value for key, value in own.items() if value not in (None, "")}
    attributes["langfuse.trace.name"] = first(row, "traceName", "trace_name")
    attributes["session.id"] = first(row, "sessionId", "session_id") or attributes.get("session.id")
    error = None
    if row.get("level") == "ERROR":
        error = text(first(row, "statusMessage", "status_message"))
    return Span(
        trace=identifier(_trace_of(row) or trace.get("id"), 32),
        id=identifier(row.get("id"), 16),
        parent=identifier(first(row, "parentObservationId", "parent_observation_id"), 16),
        name=text(row.get("name")),
        start=_start_time(row),
        end=microseconds(first(row, "endTime", "end_time")),
        attributes=attributes,
        error=error,
        cut=CUT in row,
    )
