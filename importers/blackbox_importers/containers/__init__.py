"""From the records of a file to spans, log records and scores, whichever tool wrote it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from blackbox_importers.containers import jaeger, langfuse, otlp
from blackbox_importers.spans import Log, Score, Span, objects

# Keys under which APIs and scripts put their lists.
_ENVELOPES = ("data", "spans", "traces", "result", "trace", "scores")
_MAX_NESTING = 3


def read(record: Any, depth: int = 0) -> Iterator[tuple[str, Span | Log | Score | None]]:
    """Yield each item with the kind of export that it is from. None stands for a record that is known but is empty."""
    if isinstance(record, list) and depth < _MAX_NESTING:
        for item in objects(record):
            yield from read(item, depth + 1)
    elif not isinstance(record, dict):
        return
    elif not otlp.ROOTS.isdisjoint(record):
        yield "otel", None
        yield from (("otel", item) for item in otlp.read(record))
    elif jaeger.is_trace(record):
        yield from (("otel", span) for span in jaeger.read(record))
    elif langfuse.is_known(record):
        yield "langfuse", None
        yield from (("langfuse", item) for item in langfuse.read(record))
    elif otlp.has_span_id(record):
        if otlp.is_log(record):
            yield "otel", otlp.read_log(record)
        else:
            yield "otel", otlp.read_span(record)
    elif depth < _MAX_NESTING:
        for key in _ENVELOPES:
            if isinstance(record.get(key), list | dict):
                yield from read(record[key], depth + 1)
