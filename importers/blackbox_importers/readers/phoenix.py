"""Phoenix's table of spans, `get_spans_dataframe()`, however pandas saved it.

A row is a span, and its `attributes.*` columns are OpenInference's attributes, except that a list such as the messages
is one cell. This reader flattens each row back into the span that Phoenix was sent. Columns of evaluations or
annotations that were joined to the table are its scores.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from blackbox_importers.containers import otlp
from blackbox_importers.dialects.fields import SpanFields, indexed, under
from blackbox_importers.files.frames import Row, parse_cell, read_count, read_start, rows_of
from blackbox_importers.readers.common import graph_nodes, library_calls
from blackbox_importers.readers.interface import LogFile, Reader
from blackbox_importers.spans import Score, Span, first, identifier, mapping, microseconds, objects, text

_TRACE, _SPAN = "context.trace_id", "context.span_id"
_COLUMNS = frozenset({_TRACE, _SPAN})
_PREFIX = "attributes."
_KIND = "openinference.span.kind"
_COUNTS = [
    f"llm.token_count.{name}"
    for name in ("prompt", "completion", "prompt_details.cache_read", "prompt_details.cache_write")
]
# Attributes that are one value, even if that is JSON or looks like a list.
_WHOLE = re.compile(r"(?:^|[._])(?:value|content|text|arguments|result|parameters|schema|metadata|embeddings)$")
_SCORE_COLUMN = re.compile(r"(?P<scope>trace_|session_)?(?:evals?|annotations?)\.(?P<name>.+)\.(?P<part>score|label)")
_RESPELLED = {"startTime": "start_time", "endTime": "end_time", "statusMessage": "status_message"}


class Phoenix(Reader):
    name = "phoenix"
    title = "a Phoenix span table"
    kind = "otel"
    keys = frozenset(
        {_TRACE, _SPAN, "span_kind", "parent_id", "status_code", "attributes.input.value", "attributes.output.value"}
    )

    def recognises(self, opening: list[dict[str, Any]]) -> bool:
        return any(_is_span(row) for value in opening for row in _rows_in(value))

    def read(self, log: LogFile) -> Iterator[Span | Score]:
        lost = graph_nodes.LostCalls()
        for record in log.records():
            for row in _rows_in(record.value):
                if _is_span(row):
                    span = _read_span(row, record.place)
                    get = span.attributes.get
                    lost.see(span, mapping(get("metadata")), get("input.value"), get("output.value"))
                    yield span
                    yield from _read_scores(row, span)
                elif row.keys() & {_SPAN, "span_kind"}:
                    log.lost.add("a span without the id of its trace", record.place)
                elif row:
                    log.report_unknown(row, record.place)
        yield from lost.report()


def _rows_in(value: Any) -> list[Row]:
    return [{_column_name(name): cell for name, cell in row.items()} for row in rows_of(value, _COLUMNS)]


def _column_name(heading: str) -> str:
    """Return a column's name as Phoenix has it. That of a score keeps its case."""
    if _SCORE_COLUMN.fullmatch(heading):
        return heading
    return _RESPELLED.get(heading, heading.lower().replace(" ", "_"))


def _is_span(row: Row) -> bool:
    return _TRACE in row and any(name == "span_kind" or name.startswith(_PREFIX) for name in row)


def _read_span(row: Row, place: str) -> Span:
    attributes: dict[str, Any] = {}
    for name, cell in row.items():
        if name.startswith("attributes"):
            attributes |= {key.removeprefix(_PREFIX): value for key, value in _flatten(name, cell).items()}
    attributes |= {name: read_count(attributes[name], place) for name in _COUNTS if name in attributes}
    attributes["metadata"] = parse_cell(attributes.get("metadata")) or under(attributes, "metadata.")
    attributes.setdefault(_KIND, row.get("span_kind"))
    if attributes[_KIND] == "UNKNOWN":  # a span in another convention
        del attributes[_KIND]
    events = objects(parse_cell(row.get("events")))
    span = Span(
        trace=identifier(row[_TRACE], 32),
        id=identifier(first(row, _SPAN, "span_id"), 16),
        parent=identifier(row.get("parent_id"), 16),
        name=text(row.get("name")),
        start=read_start(row.get("start_time"), place),
        end=microseconds(row.get("end_time")),
        attributes=attributes,
        events=[(text(event.get("name")), otlp.attributes(event.get("attributes"))) for event in events],
    )
    if text(row.get("status_code")).upper().endswith("ERROR"):
        span.error = text(row.get("status_message"))
    # The traces of a session carry on one conversation, but Phoenix keeps them apart.
    span.fields = _read_fields(span) | {"session": span.trace, "related": [span.parent] if span.parent else None}
    return span


def _flatten(name: str, cell: Any) -> dict[str, Any]:
    """Return a cell as attributes with dotted names. Parquet gives each object every key of its column, as None."""
    if cell is None:
        return {}
    if _WHOLE.search(name):
        return {name: cell}
    value = parse_cell(cell)
    if name.startswith(f"{_PREFIX}gen_ai.") and isinstance(value, list):  # that convention keeps its lists whole
        return {name: value}
    if any("role" in item for item in objects(value)):  # messages in a provider's own shape
        return {name: value}
    if objects(value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {name: value}
    return {key: leaf for part, item in value.items() for key, leaf in _flatten(f"{name}.{part}", item).items()}


def _read_fields(span: Span) -> SpanFields:
    """Return what OpenInference's own reader would not find in the attributes."""
    get = span.attributes.get
    kind = text(get(_KIND)).upper()
    if kind == "LLM":
        return _read_model_call(span.attributes)
    if kind == "EMBEDDING":  # no call of an agent's
        return {"kind": "other"}
    if kind in ("CHAIN", "AGENT"):
        metadata = mapping(get("metadata"))
        if graph_nodes.is_agent(span.name, metadata):
            return {"kind": "agent"}
        if span.name == metadata.get("langgraph_node"):  # a part of an agent, even if it is named `agent`
            return {"kind": "other"}
    return {}


def _read_model_call(attributes: dict[str, Any]) -> SpanFields:
    """Return the call as the client saw it, wherever that is whole. The message columns lose parts of some requests."""
    get = attributes.get
    request = parse_cell(get("input.value"))
    if listed := objects(get("llm.input_messages")):
        request = mapping(request) | {"messages": listed}
    response = objects(get("llm.output_messages")) or get("output.value")
    if get("output.mime_type") != "text/plain":
        response = parse_cell(response)
    raw = library_calls.read_call(request, response, mapping(parse_cell(get("llm.invocation_parameters"))))
    fields: SpanFields = {"kind": "model", "params": raw["params"], "answered_by": get("llm.model_name")}
    sent = [message for message in indexed(attributes, "llm.input_messages.") if "message.role" in message]
    # The columns count a system prompt that the client was given beside its messages.
    is_fuller = len(objects(mapping(request).get("messages"))) + ("system" in raw["params"]) >= len(sent)
    if not sent or (is_fuller and raw["messages"] and not raw["lacks"]):
        fields |= {"messages": raw["messages"], "lacks": raw["lacks"]}
    elif raw["lacks"] != "prompt":
        fields["lacks"] = raw["lacks"]
    if "llm.output_messages.0.message.role" not in attributes:
        fields["reply"] = raw["reply"]
    return fields


def _read_scores(row: Row, span: Span) -> Iterator[Score]:
    """Yield a row's evaluations and annotations. Where one has both a score and a label, the score counts."""
    found: dict[tuple[str, bool], Any] = {}
    for column in sorted(row):  # `label` comes before `score`
        if match := _SCORE_COLUMN.fullmatch(column):
            found[match["name"], bool(match["scope"]) or not span.parent] = row[column]
    if name := text(first(row, "annotation_name", "eval_name")):
        for column in ("label", "result.label", "score", "result.score"):
            if column in row:
                found[name, not span.parent] = row[column]
    for (name, on_trace), value in found.items():
        if isinstance(value, str | int | float):
            yield Score(span.trace, name, value, (on_trace, span.start or 0))
