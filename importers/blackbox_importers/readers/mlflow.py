"""MLflow's traces: `Trace.to_json()`, the results of a search, or the table that `search_traces` gives.

A trace is `info` and a list of spans. The value of every attribute is JSON inside a string, and a span's inputs and
outputs have the shapes of whichever library was traced. Version 3 spells spans as OTLP does, and version 2 as the
OpenTelemetry SDK does. `info` has the assessments and, in newer versions, the number of spans and the total of tokens.
"""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from blackbox.trace.content import loads
from blackbox_importers.containers import otlp
from blackbox_importers.dialects.fields import SpanFields, usage
from blackbox_importers.files.frames import Row, parse_cell, rows_of
from blackbox_importers.readers.common import graph_nodes, library_calls
from blackbox_importers.readers.interface import LogFile, Reader
from blackbox_importers.spans import Score, Span, as_count, first, identifier, mapping, microseconds, objects, text

_COLUMNS = frozenset({"trace_metadata", "request_metadata"})
_MARKS = ("mlflow.spanType", "mlflow.traceRequestId")
_ENVELOPES = ("traces", "trace")
_MAX_NESTING = 4
_KINDS = {"CHAT_MODEL": "model", "LLM": "model", "TOOL": "tool", "RETRIEVER": "retrieval", "AGENT": "agent"}
# LlamaIndex's integration gives the type `LLM` to every method of a model's class, even to this one.
_PREPARATION = "._prepare_chat_with_tools"
_NUMBERED = re.compile(r"(.+)_\d+")
_USAGE = "mlflow.chat.tokenUsage"
_SETTING = "trace the model's client with MLflow's autolog, and let no span processor remove inputs or outputs"


class _Trace(NamedTuple):
    info: Row
    spans: list[Row]


class Mlflow(Reader):
    name = "mlflow"
    title = "an MLflow trace"
    kind = "otel"
    keys = frozenset(
        {"info", "data", "spans", "trace_metadata", "request_metadata", "trace_location", "request_time", "assessments"}
    )

    def recognises(self, opening: list[dict[str, Any]]) -> bool:
        return any(isinstance(found, _Trace) for value in opening for found in _traces_in(value))

    def read(self, log: LogFile) -> Iterator[Span | Score]:
        lost = graph_nodes.LostCalls()
        for record in log.records():
            for found in _traces_in(record.value):
                if not isinstance(found, _Trace):
                    log.report_unknown(found, record.place)
                    continue
                if not found.spans:
                    log.lost.add("a trace that was exported without its spans", record.place)
                yield from _read_trace(found, lost)
        yield from lost.report()


def _is_span(row: Row) -> bool:
    return otlp.has_span_id(row) and not otlp.attributes(row.get("attributes")).keys().isdisjoint(_MARKS)


def _metadata(info: Row) -> dict[str, Any]:
    return otlp.attributes(parse_cell(first(info, *sorted(_COLUMNS))))


def _traces_in(value: Any, depth: int = 0) -> Iterator[_Trace | Row]:
    """Yield the traces in a record, and any row of it that is none."""
    if depth > _MAX_NESTING:
        return
    value = parse_cell(value)  # a list of `to_json()` is a list of strings
    if isinstance(value, list):
        for item in value:
            yield from _traces_in(item, depth + 1)
    for row in rows_of(value, _COLUMNS):
        info = mapping(first(row, "info", "trace_info")) or row
        spans = objects(parse_cell(mapping(row.get("data")).get("spans") or row.get("spans")))
        is_trace = any(name.startswith("mlflow.") for name in _metadata(info)) or any(map(_is_span, spans))
        # A table has the whole trace in one cell, except in version 2, where that cell holds only its name.
        inner = [found for key in _ENVELOPES if key in row for found in _traces_in(row[key], depth + 1)]
        if any(isinstance(found, _Trace) for found in inner):
            yield from inner
        elif is_trace or "trace_location" in info:
            yield _Trace(info, spans)
        elif _is_span(row):
            yield _Trace({}, [row])
        elif row:
            yield row


def _read_trace(trace: _Trace, lost: graph_nodes.LostCalls) -> Iterator[Span | Score]:
    spans = [_decode_span(row) for row in trace.spans]
    given = first(trace.info, "trace_id", "request_id")
    name = _trace_id(given)
    _restore_names(spans)
    for span in spans:
        span.trace = name or _trace_id(span.attributes.get("mlflow.traceRequestId")) or span.trace
        # The traces of a session carry on one conversation, but MLflow keeps them apart.
        about: SpanFields = {"session": span.trace, "related": [span.parent] if span.parent else None}
        if not span.parent:
            about["title"] = mapping(parse_cell(trace.info.get("tags"))).get("mlflow.traceName")
        span.fields = _read_fields(span) | about
        get = span.attributes.get
        lost.see(span, mapping(get("metadata")), get("mlflow.spanInputs"), get("mlflow.spanOutputs"))
    yield from spans
    if spans:
        name = spans[0].trace
        if totals := _read_totals(trace.info, spans):
            yield Span(name, Span.ABOUT_TRACE, fields=totals)
    yield from _read_assessments(trace.info, name)


def _trace_id(given: Any) -> str:
    return identifier(text(given).removeprefix("tr-"), 32)


def _decode_span(row: Row) -> Span:
    span = otlp.read_span(row)
    span.attributes = {name: _decode(value) for name, value in span.attributes.items() if value is not None}
    return span


def _decode(value: Any) -> Any:
    if isinstance(value, str):
        with contextlib.suppress(ValueError, RecursionError):
            return loads(value)
    return value


def _restore_names(spans: list[Span]) -> None:
    """Undo the numbers that older versions add to spans of one name: `search_1` and `search_2` are both `search`."""
    real = {text(span.attributes.get("mlflow.spanFunctionName")) for span in spans}
    for span in spans:
        offered = span.attributes.get("mlflow.chat.tools")
        real |= {text(mapping(tool.get("function")).get("name")) for tool in objects(offered)}
    matches = [(span, match[1]) for span in spans if (match := _NUMBERED.fullmatch(span.name))]
    # Numbering leaves no two spans with the same name.
    names = Counter(name for name, _ in {(span.name, span.id) for span in spans})
    stems = Counter(stem for _, stem in matches)
    for span, stem in matches:
        if span.name not in real and names[span.name] == 1 and (stems[stem] > 1 or stem in real):
            span.name = stem


def _read_totals(info: Row, spans: list[Span]) -> SpanFields:
    """Return what the trace says that it holds."""
    metadata = _metadata(info)
    if number := mapping(_decode(metadata.get("mlflow.trace.sizeStats"))).get("num_spans"):
        return {"trace_spans": number}
    # An agent's span may count calls that have no span, and some versions count a wrapper's tokens again.
    total = _output_tokens(_decode(metadata.get("mlflow.trace.tokenUsage")))
    if total > sum({span.id: _output_tokens(span.attributes.get(_USAGE)) for span in spans}.values()):
        return {"trace_output_tokens": total}
    return {}


def _output_tokens(counts: Any) -> int:
    return as_count(mapping(counts).get("output_tokens")) or 0


def _read_assessments(info: Row, trace: str) -> Iterator[Score]:
    """Yield the feedback that has not been overridden. An expectation is no score."""
    for assessment in objects(parse_cell(info.get("assessments"))):
        value = mapping(assessment.get("feedback")).get("value")
        if assessment.get("valid") is not False and isinstance(value, str | int | float):
            time = microseconds(first(assessment, "last_update_time", "create_time", "last_update_time_ms")) or 0
            name = text(first(assessment, "assessment_name", "name"))
            yield Score(trace, name, value, (not assessment.get("span_id"), time))


def _read_fields(span: Span) -> SpanFields:
    get = span.attributes.get
    named = text(get("mlflow.spanType")).upper()
    inputs, outputs = get("mlflow.spanInputs"), get("mlflow.spanOutputs")
    if named in ("", "UNKNOWN"):  # a plain `@mlflow.trace`, which is a tool if a model asks for it
        return {"input": inputs, "output": outputs}
    kind = _KINDS.get(named, "other")
    if _PREPARATION in span.name:
        kind = "other"
    if kind == "model":
        return _read_model_call(span.attributes)
    if kind == "tool":
        return _read_tool_call(span.attributes)
    if kind == "other" and graph_nodes.is_agent(span.name, mapping(get("metadata"))):
        kind = "agent"
    if kind != "retrieval" and span.parent:  # it only repeats the conversation
        return {"kind": kind}
    return {"kind": kind, "input": inputs, "output": outputs}


def _read_model_call(attributes: dict[str, Any]) -> SpanFields:
    get = attributes.get
    settings = mapping(get("invocation_params"))
    inputs, outputs = get("mlflow.spanInputs"), get("mlflow.spanOutputs")
    fields = library_calls.read_call(inputs, outputs, settings)
    # Version 2 adds the request and the reply as one chat. It loses some parallel results, so it is the second choice.
    chat = objects(get("mlflow.chat.messages"))
    if len(chat) > 1 and chat[-1].get("role") == "assistant" and (fields["lacks"] == "prompt" or not inputs):
        fields |= {"messages": chat[:-1], "reply": chat[-1]}
        if [message.get("role") for message in chat] != ["user", "assistant"]:  # which is how it gives a plain prompt
            fields["lacks"] = None
    metadata = mapping(get("metadata"))
    fields["model"] = fields["model"] or first(attributes, "model", "mlflow.llm.model", "model_name")
    fields["model"] = fields["model"] or metadata.get("ls_model_name") or fields["answered_by"]
    fields["provider"] = get("mlflow.llm.provider") or metadata.get("ls_provider")
    fields["tools"] = fields["tools"] or get("mlflow.chat.tools")
    fields["setting"] = _SETTING
    return fields | _read_usage(mapping(get(_USAGE)), fields.get("usage"))


def _read_usage(counts: dict[str, Any], provided: tuple[int, int, int] | None) -> SpanFields:
    """Return MLflow's counts, unless the provider's own agree with them. Those know better what was cached."""
    found = usage(*map(counts.get, ("input_tokens", "output_tokens", "cache_read_input_tokens")))
    if found is None or (provided and provided[1] == found[1]):
        return {}
    sent, written, cached = found
    stored = as_count(counts.get("cache_creation_input_tokens")) or 0
    if cached + stored > sent:  # a version that counts them apart
        sent += cached + stored
    return {"usage": (sent, written, cached), "cache_write": stored}


def _read_tool_call(attributes: dict[str, Any]) -> SpanFields:
    inputs, outputs = attributes.get("mlflow.spanInputs"), attributes.get("mlflow.spanOutputs")
    fields: SpanFields = {
        "kind": "tool",
        "tool": first(attributes, "tool_name", "name"),
        "call_id": first(attributes, "tool_call_id", "tool_id"),
        "input": inputs,
        "output": outputs,
    }
    given = mapping(inputs)
    if (call := mapping(first(given, "call", "message"))).get("part_kind") == "tool-call":  # Pydantic AI
        fields |= {"tool": call.get("tool_name"), "call_id": call.get("tool_call_id"), "input": call.get("args")}
    elif given.keys() - {"sanitize_inputs_outputs"} == {"kwargs"}:
        fields["input"] = given["kwargs"]
    if (result := mapping(outputs)).keys() >= {"tool_name", "raw_output"}:  # LlamaIndex
        fields |= {"tool": result["tool_name"], "output": result["raw_output"]}
    return fields
