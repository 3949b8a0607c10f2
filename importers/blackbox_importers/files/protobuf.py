"""OTLP protobuf, read into the shape of OTLP/JSON."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from blackbox_importers.files.limits import CUT_SHORT, BrokenInput, Record, UnknownFormat
from blackbox_importers.files.streams import ByteStream

# Each resource is field 1 of a request: this byte, its length as a varint, and its bytes.
_RESOURCE_TAG = 0x0A
_MAX_VARINT_BYTES = 10
# A resource of length 0, and the start of the next. Its zero byte would make it pass for UTF-16.
EMPTY_FIRST_RESOURCE = re.compile(rb"\n\0\n[^\0]")


def read_resources(stream: ByteStream) -> Iterator[Record]:
    """Yield each resource. A request holds nothing else, so requests that were written end to end read as one."""
    while start := stream.peek(1 + _MAX_VARINT_BYTES):
        place = f"byte {stream.position:,}"
        if start[0] != _RESOURCE_TAG:
            problem = BrokenInput if stream.position else UnknownFormat
            raise problem("it is neither text nor OTLP protobuf", place)
        size, varint_bytes = _parse_varint(start[1:], place)
        stream.read(1 + varint_bytes)
        yield Record(_resource(stream.read_exactly(size, place), place), place)
    stream.raise_if_cut()


def _parse_varint(data: bytes, place: str) -> tuple[int, int]:
    """Return a number and how many bytes it takes. Each holds seven bits, and a top bit if more follow."""
    number = 0
    for index, byte in enumerate(data):
        number |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return number, index + 1
    raise BrokenInput(CUT_SHORT, place)


def _resource(data: bytes, place: str) -> dict[str, Any]:
    """Parse spans, or else logs. Nothing says which it holds, but as the wrong one its first field does not fit."""
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.logs.v1.logs_pb2 import ResourceLogs
    from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans

    try:
        traces = ResourceSpans.FromString(data)
        spans = [span for scope in traces.scope_spans for span in scope.spans]
        if all(span.trace_id for span in spans):
            resource = {"attributes": _attributes(traces.resource.attributes)}
            return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": list(map(_span, spans))}]}]}
    except DecodeError:
        pass
    try:
        logs = [log for scope in ResourceLogs.FromString(data).scope_logs for log in scope.log_records]
    except DecodeError:
        raise BrokenInput("it is not valid OTLP protobuf", place) from None
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": list(map(_log, logs))}]}]}


def _value(value: Any) -> Any:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_value(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return _attributes(value.kvlist_value.values)
    if kind == "bytes_value":
        return value.bytes_value.hex()
    return getattr(value, kind) if kind else None


def _attributes(pairs: Any) -> dict[str, Any]:
    return {pair.key: _value(pair.value) for pair in pairs}


def _span(span: Any) -> dict[str, Any]:
    return {
        "traceId": span.trace_id.hex(),
        "spanId": span.span_id.hex(),
        "parentSpanId": span.parent_span_id.hex(),
        "name": span.name,
        "startTimeUnixNano": span.start_time_unix_nano,
        "endTimeUnixNano": span.end_time_unix_nano,
        "attributes": _attributes(span.attributes),
        "droppedAttributesCount": span.dropped_attributes_count,
        "events": [{"name": event.name, "attributes": _attributes(event.attributes)} for event in span.events],
        "status": {"code": span.status.code, "message": span.status.message},
    }


def _log(log: Any) -> dict[str, Any]:
    return {
        "traceId": log.trace_id.hex(),
        "spanId": log.span_id.hex(),
        "eventName": getattr(log, "event_name", ""),
        "observedTimeUnixNano": log.observed_time_unix_nano or log.time_unix_nano,
        "body": _value(log.body),
        "attributes": _attributes(log.attributes),
    }
