"""LangSmith's runs, as its SDKs send them and as its API, its command line and its bulk export give them back.

A run is a span. `run_type` says whether it is a model's or a tool's, and `inputs` and `outputs` have the shapes of
whichever library was traced. An SDK sends a run in two halves, a `post` as it starts and a `patch` as it ends, which
may lie anywhere in a file. The server gives it back whole, and adds its children's ids, token totals and feedback.
"""

from __future__ import annotations

import re
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

from blackbox.trace.text import replace_surrogates
from blackbox_importers.dialects.fields import SpanFields
from blackbox_importers.files.frames import Row, parse_cell, read_start, rows_of
from blackbox_importers.readers.common import graph_nodes, library_calls
from blackbox_importers.readers.interface import LogFile, Reader
from blackbox_importers.spans import Score, Span, as_count, first, items_of, mapping, microseconds, objects, text

_COLUMNS = frozenset({"run_type", "dotted_order"})
_ENVELOPES = ("post", "patch", "runs", "run", "traces", "data", "items", "feedback")
_RELATIVES = ("child_run_ids", "direct_child_run_ids", "parent_run_ids")
_JSON_CELLS = ("inputs", "outputs", "extra", "feedback_stats", "child_runs", *_RELATIVES)
_RUN_MARKS = ("trace_id", "parent_run_id", "inputs", "outputs")
_KINDS = {
    **dict.fromkeys(("llm", "chat_model"), "model"),
    "tool": "tool",
    "retriever": "retrieval",
    # These are no calls of an agent's, and only hold the tree together.
    **dict.fromkeys(("chain", "prompt", "parser", "embedding"), "other"),
}
# These trace a coding agent from outside, and see neither its system prompt nor its tools.
_OUTSIDE = re.compile(r"claude[-.](?:agent|code|assistant)|codex")
# A segment of `dotted_order`: when a run started, and its id.
_SEGMENT = re.compile(r"(\d{8}T\d{6})(\d*)Z([^.]+)")
_SETTING = "unset LANGSMITH_HIDE_INPUTS and LANGSMITH_HIDE_OUTPUTS, and export the runs with their inputs and outputs"


class LangSmith(Reader):
    name = "langsmith"
    title = "a LangSmith export"
    kind = "otel"
    keys = frozenset(
        {"run_type", "dotted_order", "trace_id", "parent_run_id", "inputs", "outputs", "extra", "serialized"}
    )

    def recognises(self, opening: list[dict[str, Any]]) -> bool:
        return any(_is_run(row) or _is_feedback(row) for value in opening for row in _rows_in(value))

    def read(self, log: LogFile) -> Iterator[Span | Score]:
        export = _Export()
        for record in log.records():
            for row in _rows_in(record.value):
                if _is_feedback(row):
                    export.feedback.append(row)
                elif _is_run(row) or _is_patch(row):
                    yield from export.add(row, record.place)
                else:
                    log.report_unknown(row, record.place)
        yield from export.finish(log)


def _id_in(row: Row, *keys: str) -> str:
    return replace_surrogates(text(first(row, *keys)))


def _id_of(run: Row) -> str:
    return _id_in(run, "id", "run_id")


def _segments(run: Row) -> list[tuple[str, str, str]]:
    return _SEGMENT.findall(_id_in(run, "dotted_order"))


def _is_run(row: Row) -> bool:
    has_type = text(row.get("run_type")).lower() in _KINDS and bool(row.keys() & _RUN_MARKS)
    return bool(_id_of(row)) and (has_type or bool(text(row.get("dotted_order"))))


def _is_patch(row: Row) -> bool:
    return bool(_id_of(row) and row.keys() & {"outputs", "end_time"})


def _is_feedback(row: Row) -> bool:
    return row.keys() >= {"run_id", "key"} and bool(row.keys() & {"score", "feedback_source"})


def _rows_in(value: Any) -> Iterator[Any]:
    """Yield the rows of a record, out of any batch, page or table, and out of the runs that they are nested in."""
    pending = deque([value])
    while pending:
        value = pending.popleft()
        pending += items_of(value)
        for row in rows_of(value, _COLUMNS):
            envelopes = [row[key] for key in _ENVELOPES if isinstance(row.get(key), list | dict)]
            if envelopes and not (_is_run(row) or _is_patch(row)):
                pending += envelopes
            elif row:
                row |= {name: parse_cell(row[name]) for name in _JSON_CELLS if name in row}
                pending += [child | {"parent_run_id": _id_of(row)} for child in objects(row.pop("child_runs", None))]
                yield row


class _Export:
    """The runs of one file. Those from the server pass through, and the others wait for their second halves."""

    def __init__(self) -> None:
        self.feedback: list[Row] = []
        self._waiting: dict[str, tuple[Row, str]] = {}
        # By run, its trace.
        self._traces: dict[str, str] = {}
        # By trace, the output tokens that its root says it has, and those that its runs account for.
        self._claimed: dict[str, int] = {}
        self._found: Counter[str] = Counter()
        self._lost = graph_nodes.LostCalls()

    def add(self, run: Row, place: str) -> Iterator[Span | Score]:
        name = _id_of(run)
        if run.keys() >= {"status", "run_type", "end_time"} and _own_trace(run) and name not in self._waiting:
            yield from self._read(run, _own_trace(run), place)
        else:
            known, _ = self._waiting.get(name, ({}, ""))
            self._waiting[name] = _merge_halves(known, run), place

    def finish(self, log: LogFile) -> Iterator[Span | Score]:
        for name, (run, place) in self._waiting.items():
            if run.keys() & {"run_type", "parent_run_id"} or _own_trace(run):
                yield from self._read(run, self._find_trace(name), place)
            else:
                log.lost.add("the end of a run whose start is not in the file", place)
        yield from self._lost.report()
        for trace, tokens in self._claimed.items():
            # The server's total counts a call again for each wrapper, so it shows a loss only beside its own figures.
            if tokens > self._found[trace]:
                yield Span(trace, Span.ABOUT_TRACE, fields={"trace_output_tokens": tokens})
        for row in self.feedback:
            about = _id_in(row, "run_id")
            trace = self._traces.get(about) or _id_in(row, "trace_id") or about
            value = row.get("score", row.get("value"))
            if isinstance(value, str | int | float):
                yield Score(trace, text(row["key"]), value, (about == trace, microseconds(row.get("created_at")) or 0))

    def _find_trace(self, name: str) -> str:
        """Return the trace that a run names, or in an old export the id of its outermost ancestor."""
        path: dict[str, None] = {}
        while name in self._waiting and name not in self._traces and name not in path:
            path[name] = None
            run, _ = self._waiting[name]
            if trace := _own_trace(run):
                return trace
            name = _id_in(run, "parent_run_id") or name
        return self._traces.get(name, name)

    def _read(self, run: Row, trace: str, place: str) -> Iterator[Span | Score]:
        span = _read_span(run, trace, place)
        if span.id not in self._traces:
            self._count_tokens(run, span)
        self._traces[span.id] = trace
        self._lost.see(span, _metadata(run), run.get("inputs"), run.get("outputs"))
        yield span
        for key, stats in mapping(run.get("feedback_stats")).items():
            if (value := _summed_up(mapping(stats))) is not None:
                yield Score(trace, key, value, (not span.parent, 0))

    def _count_tokens(self, run: Row, span: Span) -> None:
        total = as_count(run.get("completion_tokens")) or 0
        if not span.parent:
            self._claimed[span.trace] = total
        if run.get("run_type") in ("llm", "embedding"):
            self._found[span.trace] += total
        else:  # its figure sums up its children, and any usage that it reports itself
            own = mapping(run.get("outputs")).get("usage_metadata") or _metadata(run).get("usage_metadata")
            self._found[span.trace] += as_count(mapping(own).get("output_tokens")) or 0


def _merge_halves(one: Row, other: Row) -> Row:
    """Return a run from two accounts of it, in either order. The one that has ended wins wherever it says anything."""
    if "end_time" in one and "end_time" not in other:
        one, other = other, one
    merged = one | {key: value for key, value in other.items() if value not in ({}, [])}
    merged["extra"] = mapping(one.get("extra")) | mapping(other.get("extra"))
    merged["extra"]["metadata"] = _metadata(one) | _metadata(other)
    return merged


def _metadata(run: Row) -> dict[str, Any]:
    return mapping(mapping(run.get("extra")).get("metadata") or first(run, "metadata", "custom_metadata"))


def _own_trace(run: Row) -> str:
    return _id_in(run, "trace_id") or next((name for _, _, name in _segments(run)), "")


def _summed_up(stats: dict[str, Any]) -> Any:
    """Return the mean of a key's scores, or its label if all gave the same."""
    if isinstance(stats.get("avg"), int | float):
        return stats["avg"]
    labels = list(mapping(stats.get("values")))
    return labels[0] if len(labels) == 1 else None


def _read_span(run: Row, trace: str, place: str) -> Span:
    segments = _segments(run)
    ancestors = [name for _, _, name in segments[:-1]]
    parent = _id_in(run, "parent_run_id") or "".join(ancestors[-1:])
    relatives = [parent, *ancestors, *(text(name) for key in _RELATIVES for name in items_of(run.get(key)))]
    fields = _read_fields(run)
    # The runs of a thread carry on one conversation, but LangSmith keeps them as traces of their own.
    fields |= {"session": trace, "related": list(dict.fromkeys(filter(None, relatives))), "setting": _SETTING}
    if "run_type" not in run:
        fields["left_out"] = ["the start of a run, with its inputs"]
    elif not first(run, "end_time", "outputs", "error"):
        fields["left_out"] = ["the end of a run, with its outputs"]
    if not parent and fields["kind"] != "tool":
        fields["title"] = run.get("name")
    error = text(run.get("error")).partition("\n    at ")[0] or None
    if run.get("status") == "error":
        error = error or ""
    start, end = _read_times(run, segments, place)
    return Span(trace, _id_of(run), parent, text(run.get("name")), start, end, error=error, fields=fields)


def _read_times(run: Row, segments: list[tuple[str, str, str]], place: str) -> tuple[int | None, int | None]:
    """Return a run's start and end. The time in `dotted_order` decides the order, and may be finer than the start."""
    end = microseconds(run.get("end_time"))
    if segments:
        second, fraction, _ = segments[-1]
        if ordered := microseconds(f"{second}.{fraction or 0}"):
            start = microseconds(run.get("start_time"))
            if start and end:
                end = microseconds(ordered + end - start)
            return ordered, end
    return read_start(run.get("start_time"), place), end


def _read_fields(run: Row) -> SpanFields:
    kind = _KINDS.get(text(run.get("run_type")).lower(), "other")
    extra = mapping(run.get("extra"))
    metadata = _metadata(run)
    settings = mapping(metadata.get("ls_invocation_params")) | mapping(extra.get("invocation_params"))
    if kind == "model":
        return _read_model_call(run, settings, metadata)
    output = run.get("outputs") or None
    if mapping(output).keys() in ({"output"}, {"outputs"}):
        (output,) = mapping(output).values()
    if kind == "tool":
        call_id = extra.get("tool_call_id") or metadata.get("tool_call_id")
        return {"kind": kind, "input": _arguments(run.get("inputs")), "output": output, "call_id": call_id}
    if kind == "other" and (graph_nodes.is_agent(run.get("name"), metadata) or "handoffs" in settings):
        kind = "agent"
    if kind != "retrieval" and "parent_run_id" in run:  # it only repeats the conversation
        return {"kind": kind}
    return {"kind": kind, "input": run.get("inputs"), "output": output}


def _read_model_call(run: Row, settings: dict[str, Any], metadata: dict[str, Any]) -> SpanFields:
    for name in ("temperature", "max_tokens", "stop"):
        settings.setdefault(name, metadata.get(f"ls_{name}"))
    fields = library_calls.read_call(run.get("inputs"), run.get("outputs"), settings)
    fields["model"] = fields["model"] or metadata.get("ls_model_name") or fields["answered_by"]
    fields["provider"] = metadata.get("ls_provider")
    if _OUTSIDE.search(text(metadata.get("ls_integration")) or text(run.get("name"))):
        fields["lacks"] = fields["lacks"] or "prompt"
    if "usage" not in fields:
        fields |= library_calls.read_usage(metadata.get("usage_metadata"), run.get("token_usage"), run)
    return fields


def _arguments(inputs: Any) -> Any:
    """Return a tool's arguments, which LangChain may give as one text. None leaves them to the model's call."""
    positional = objects(mapping(inputs).get("args"))
    if len(positional) == 2 and "toolCallId" in positional[1]:  # Vercel's AI SDK passes its options second
        return positional[0]
    if mapping(inputs).keys() != {"input"} or not isinstance(inputs["input"], str):
        return inputs
    if not inputs["input"].startswith(("{'", '{"', "{}")):
        return inputs["input"]
    parsed = parse_cell(inputs["input"])
    return parsed if isinstance(parsed, dict) else None
