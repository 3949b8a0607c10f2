"""Runs as the viewer shows them. Values are text here, since JavaScript would round their large numbers."""

from __future__ import annotations

import functools
import json
import re
from typing import Any, NamedTuple

from blackbox.causes import (
    compare_runs,
    proven_repairs,
)
from blackbox.guardian import Graph, alerts_of
from blackbox.store import Store, has_start_time, title_of
from blackbox.trace import (
    WRITABLE,
    Difference,
    Message,
    Step,
    Summary,
    Trace,
    as_text,
    body_of,
    conversation,
    json_leaves,
    new_messages,
    parse_if_json,
)
from blackbox_cli.render.run import INCOMPLETE_NOTE
from blackbox_cli.render.step import format_message, step_lines

_STEP_FIELDS = (
    "number",
    "kind",
    "name",
    "source",
    "status",
    "parent",
    "agent",
    "effect",
    "started",
    "seconds",
    "cost",
    "uses",
)
_MAX_LINE_LENGTH = 400
_MAX_SECTION_LENGTH = 20_000
_MAX_NEW_MESSAGES = 50


class _Section(NamedTuple):
    """One titled text in a step's detail."""

    # `params`, `input`, `output`, `error` or `file`.
    side: str
    title: str
    text: str


def indented_json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def summarize_run(run: Summary, text_limit: int = 200, store: Store | None = None) -> dict[str, Any]:
    """Return a run's JSON without its steps, and with its output and error as short texts.

    An import has a `title`, for which a bare summary needs its `store`.
    """
    fields = Summary.to_json(run) | {"output": None, "error": run.error}
    fields |= {"title": title_of(run, store), "has_start_time": has_start_time(run)}
    if run.result is not None:
        fields["output"] = _cut(as_text(run.plain_output), text_limit)
    if run.error:
        fields["error"] = _cut(run.error, text_limit)
    return fields


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}…"


def difference_rows(differences: list[Difference]) -> list[list[str]]:
    """Return each difference as its field, its old side and its new side."""
    places = (place for difference in differences for place in difference.places()[:20])
    return [[place.field, *place.excerpts(300)] for place in places]


class RunView:
    """The answers that the viewer needs about one run."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace

    @functools.cached_property
    def _new_messages(self) -> dict[int, list[Message]]:
        return new_messages(self.trace.steps)

    def outline(self, whole: Summary | None = None) -> dict[str, Any]:
        """Return every step in a few lines. If the trace is only the opening of a run, `whole` sums up all of it."""
        trace = self.trace
        notes = [*trace.notes, *(f"Missing: {item['what']}. Fix: {item['fix']}." for item in trace.missing)]
        if trace.incomplete and not trace.fidelity:  # an import says what it is missing
            notes.append(INCOMPLETE_NOTE)
        return summarize_run(whole or trace, _MAX_SECTION_LENGTH) | {
            "title": title_of(trace),
            "steps": [self._outline_step(step) for step in trace.steps],
            "opening": bool(whole),
            "notes": notes,
            "traceback": trace.ending.traceback if trace.ending else None,
            "causes": [repair["step"] for repair in proven_repairs(trace)],
        }

    def _outline_step(self, step: Step) -> dict[str, Any]:
        lines = step_lines(self.trace, step, self._new_messages.get(step.number, []))
        return {name: getattr(step, name) for name in _STEP_FIELDS} | {
            "tokens": step.input_tokens + step.output_tokens,
            "lines": [(label, _cut(text, _MAX_LINE_LENGTH)) for label, text in lines],
        }

    def detail(self, number: int, *, whole: bool = False, holding: str | None = None) -> dict[str, Any]:
        """Return a step as titled texts. With `holding`, return only the parts of them that hold that value.

        Unless it is `whole`, a conversation has only its new messages, and long texts are cut.
        """
        step = self.trace.step(number)
        messages, earlier = self._shown_messages(step, whole)
        sections = _input_sections(step, messages) + _output_sections(step)
        if holding:
            return {"number": number, "sections": _excerpts_holding(sections, holding)}
        shown = []
        for side, title, text in sections:
            is_cut = not whole and len(text) > _MAX_SECTION_LENGTH
            if is_cut:
                text = _cut(text, _MAX_SECTION_LENGTH)
            shown.append({"side": side, "title": title, "text": text, "cut": is_cut})
        given = " ".join(section.text[:_MAX_SECTION_LENGTH] for section in sections if section.side == "input")
        uses = [{"step": source, "values": _values_taken(self.trace.step(source), given)} for source in step.uses[:20]]
        counts = {name: getattr(step, name) for name in ("input_tokens", "output_tokens", "attempts", "effect_basis")}
        return {"number": number, "sections": shown, "earlier": earlier, "uses": uses} | counts

    def _shown_messages(self, step: Step, whole: bool) -> tuple[list[Message], int]:
        """Return the messages that a step's detail shows, and how many earlier ones it leaves out."""
        if step.kind != "model":
            return [], 0
        if whole:
            return conversation(step.request), 0
        messages = self._new_messages[step.number][-_MAX_NEW_MESSAGES:]
        total = step.request.messages.length if step.request.messages else 0
        return messages, max(0, total - len(messages))

    def graph(self) -> dict[str, Any]:
        graph = Graph()
        graph.add(self.trace, alerts_of(self.trace))
        return graph.to_json()


def _input_sections(step: Step, messages: list[Message]) -> list[_Section]:
    if step.kind != "model":
        return [_Section("input", "Input", indented_json(step.plain_input))]
    parameters = _Section("params", "Parameters", indented_json(step.request.body.value["params"]))
    return [parameters, *(_Section("input", message.role, format_message(message)) for message in messages)]


def _output_sections(step: Step) -> list[_Section]:
    sections = []
    output = step.plain_output or {}
    if step.kind == "model" and step.api not in WRITABLE and (body := body_of(step.api, step.outcome)):
        sections.append(_Section("output", "Output", indented_json(body)))
    if "result" in output:
        result = parse_if_json(output["result"])
        sections.append(_Section("output", "Result", result if isinstance(result, str) else indented_json(result)))
    if output.get("text"):
        sections.append(_Section("output", "Says", output["text"]))
    for call in output.get("tool_calls", ()):
        sections.append(_Section("output", f"Calls {call['name']}", indented_json(call["arguments"])))
    if step.error:
        sections.append(_Section("error", "Error", step.error))
    for change in step.files:
        sections.append(_Section("file", f"{change.path} ({change.change})", "\n".join(change.diff())))
    return sections


def _excerpts_holding(sections: list[_Section], value: str) -> list[dict[str, str]]:
    """Return, for each section that holds the value, its first occurrences with 20 characters on either side."""
    occurrence = re.compile(f"(?s:.{{0,20}}){re.escape(value)}(?s:.{{0,20}})")
    return [
        {"side": section.side, "text": "\n".join(occurrence.findall(section.text)[:50])}
        for section in sections
        if value in section.text
    ]


def _values_taken(source: Step, given: str) -> list[str]:
    """Return a few short values of a step's output that also stand in `given`, the input of a later step."""
    output: Any = source.plain_output
    if source.kind == "model":
        output = [source.reply.text, *(call.arguments for call in source.reply.tool_calls)]
    texts = list(dict.fromkeys(as_text(leaf) for leaf in json_leaves(output)))
    return [text for text in texts[:200] if 0 < len(text) <= 60 and text in given][:8]


def describe_comparison(left: Trace, right: Trace) -> dict[str, Any]:
    """Return two runs' aligned steps, with their differences as short texts."""
    pairs = [
        pair.to_json() | {"differences": difference_rows(pair.differences[:6])}
        for pair in compare_runs(left, right).pairs
    ]
    return {"left": left.id, "right": right.id, "steps": pairs}
