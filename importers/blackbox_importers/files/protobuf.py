"""OTLP protobuf, read into the shape of OTLP/JSON."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from blackbox_importers.files.limits import Broken, Record, Unknown
from blackbox_importers.files.streams import Bytes


def resources(stream: Bytes) -> Iterator[Record]:
    """A request is a list of resources and nothing else, so requests that were written end to end read as one."""
    while start := stream.peek(11):
        place = f"byte {stream.position:,}"
        length = next((index for index, byte in enumerate(start[1:], 1) if byte < 0x80), 0)
        if start[0] != 0x0A:
            raise (Broken if stream.position else Unknown)("it is neither text nor OTLP protobuf", place)
        if not length:
            raise Broken("it ends in the middle of a record", place)
        size = sum((byte & 0x7F) << 7 * index for index, byte in enumerate(stream.read(length + 1)[1:]))
        yield Record(_resource(stream.exactly(size, place), place), place)
    stream.read(1)


def _resource(data: bytes, place: str) -> dict[str, Any]:
    """Nothing says whether it holds spans or logs, but read as the wrong one its first field has the wrong type."""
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
        raise Broken("it is not valid OTLP protobuf", place) from None
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": list(map(_log, logs))}]}]}


def _value(value: Any) -> Any:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_value(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return _attributes(value.kvlist_value.values)
    return value.bytes_value.hex() if kind == "bytes_value" else kind and getattr(value, kind)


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
