"""Runs as the viewer shows them."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from blackbox.causes import (
    compare_runs,
    proven_repairs,
)
from blackbox.guardian import Graph, alerts_of
from blackbox.store import Store, has_start_time, title_of
from blackbox.trace import (
    WRITABLE,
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
from blackbox_cli.web import seen
from blackbox_cli.web.transcript import Transcript
from blackbox_cli.web.values import cut, difference_rows, has_whole, indented_json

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
# What an import calls a model that its log does not name.
_NO_MODEL_NAME = "unknown"


class _Section(NamedTuple):
    """One titled text in a step's detail."""

    # `params`, `input`, `output`, `error` or `file`.
    side: str
    title: str
    text: str


def summarize_run(run: Summary, text_limit: int = 200, store: Store | None = None) -> dict[str, Any]:
    """Return a run's JSON without its steps, and with its output and error as short texts.

    An import has a `title`, for which a bare summary needs its `store`.
    """
    fields = Summary.to_json(run) | {"output": None, "error": run.error}
    fields |= {"title": title_of(run, store), "has_start_time": has_start_time(run)}
    if (output := run.plain_output) is not None:
        fields["output"] = cut(as_text(output), text_limit)
    if run.error:
        fields["error"] = cut(run.error, text_limit)
    return fields


class RunView:
    """The answers that the viewer needs about one run."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.transcript = Transcript(trace)
        self._passing_run: Trace | None = None

    @functools.cached_property
    def _new_messages(self) -> dict[int, list[Message]]:
        return new_messages(self.trace.steps)

    def outline(self, whole: Summary | None = None) -> dict[str, Any]:
        """Return every step in a few lines. If the trace is only the opening of a run, `whole` sums up all of it."""
        trace = self.trace
        notes = [*trace.notes, *(f"Missing: {item['what']}. Fix: {item['fix']}." for item in trace.missing)]
        if trace.incomplete and not trace.fidelity:  # an import says what it is missing
            notes.append(INCOMPLETE_NOTE)
        return summarize_run(whole or trace, _MAX_SECTION_LENGTH, Store(trace.store)) | {
            "steps": [self._outline_step(step) for step in trace.steps],
            "opening": bool(whole),
            "notes": notes,
            "traceback": trace.ending.traceback if trace.ending else None,
            "causes": [repair["step"] for repair in proven_repairs(trace)],
        }

    def _outline_step(self, step: Step) -> dict[str, Any]:
        lines = step_lines(self.trace, step, self._new_messages.get(step.number, []))
        return {name: getattr(step, name) for name in _STEP_FIELDS} | {
            "name": _shown_name(step),
            "tokens": step.input_tokens + step.output_tokens,
            "lines": [(label, cut(text, _MAX_LINE_LENGTH)) for label, text in lines],
        }

    def detail(self, number: int, *, whole: bool = False, holding: str | None = None) -> dict[str, Any]:
        """Return a step as titled texts, its output first.

        Unless it is `whole`, a conversation has only its new messages, and long texts are cut. With `holding`, return
        only the texts that hold that value, and only the value of each.
        """
        step = self.trace.step(number)
        messages, earlier = self._shown_messages(step, whole)
        sections = _output_sections(step) + _input_sections(step, messages)
        if holding:
            found = [{"side": one.side, "text": holding} for one in sections if has_whole(one.text, holding)]
            return {"number": number, "sections": found}
        shown = []
        for side, title, text in sections:
            is_cut = not whole and len(text) > _MAX_SECTION_LENGTH
            if is_cut:
                text = cut(text, _MAX_SECTION_LENGTH)
            shown.append({"side": side, "title": title, "text": text, "cut": is_cut})
        given = "\n".join(section.text[:_MAX_SECTION_LENGTH] for section in sections if section.side == "input")
        uses = [{"step": source, "values": _values_taken(self.trace.step(source), given)} for source in step.uses[:20]]
        counts = {name: getattr(step, name) for name in ("input_tokens", "output_tokens", "attempts", "effect_basis")}
        sites = {name: (site := getattr(step, name)) and site.to_json() for name in ("called_at", "defined_at")}
        return {"number": number, "sections": shown, "earlier": earlier, "uses": uses} | counts | sites

    def _shown_messages(self, step: Step, whole: bool) -> tuple[list[Message], int]:
        """Return the messages that a step's detail shows, and how many earlier ones it leaves out."""
        if step.kind != "model":
            return [], 0
        if whole:
            return conversation(step.request), 0
        messages = self._new_messages[step.number][-_MAX_NEW_MESSAGES:]
        total = step.request.messages.length if step.request.messages else 0
        return messages, max(0, total - len(messages))

    def seen(self, number: int, against: str, earlier_turn: Trace | None = None) -> dict[str, Any]:
        """Return what a model step was sent, against the `previous` one or against a `passing` run."""
        if against == "previous":
            return seen.against_previous(self.trace, self.transcript, number, earlier_turn)
        self._passing_run = self._passing_run or seen.find_passing_run(self.trace)
        return seen.against_passing(self.trace, self._passing_run, number)

    def graph(self) -> dict[str, Any]:
        graph = Graph()
        graph.add(self.trace, alerts_of(self.trace))
        return graph.to_json()


def _shown_name(step: Step) -> str:
    """Return a step's name, or its kind if its log names no model."""
    if step.kind == "model" and step.name in ("", _NO_MODEL_NAME):
        return "model"
    return step.name


def _input_sections(step: Step, messages: list[Message]) -> list[_Section]:
    if step.kind != "model":
        return [_Section("input", "Input", indented_json(step.plain_input))]
    sections = [_Section("input", f"Sent, as {message.role}", format_message(message)) for message in messages]
    parameters = dict(step.request.body.value["params"])
    if parameters.get("model") == _NO_MODEL_NAME:
        del parameters["model"]
    if parameters:
        sections.append(_Section("params", "Parameters", indented_json(parameters)))
    return sections


def _output_sections(step: Step) -> list[_Section]:
    sections = []
    output = step.plain_output or {}
    if step.kind == "model" and step.api not in WRITABLE and (body := body_of(step.api, step.outcome)):
        sections.append(_Section("output", "Output", indented_json(body)))
    if "result" in output:
        result = parse_if_json(output["result"])
        title = "Says" if step.kind == "user" else "Result"
        sections.append(_Section("output", title, result if isinstance(result, str) else indented_json(result)))
    if output.get("text"):
        sections.append(_Section("output", "Reply", output["text"]))
    for call in output.get("tool_calls", ()):
        sections.append(_Section("output", f"Calls {call['name']}", indented_json(call["arguments"])))
    if step.error:
        sections.append(_Section("error", "Error", step.error))
    for change in step.files:
        sections.append(_Section("file", f"{change.path} ({change.change})", "\n".join(change.diff())))
    return sections


def _values_taken(source: Step, given: str) -> list[str]:
    """Return a few short values of a step's output that also stand in `given`, the input of a later step."""
    output: Any = source.plain_output
    if source.kind == "model":
        output = [source.reply.text, *(call.arguments for call in source.reply.tool_calls)]
    texts = list(dict.fromkeys(as_text(leaf) for leaf in json_leaves(output)))
    return [text for text in texts[:200] if 0 < len(text) <= 60 and has_whole(given, text)][:8]


def describe_comparison(left: Trace, right: Trace) -> dict[str, Any]:
    """Return two runs' aligned steps, with their differences as short texts."""
    pairs = [
        pair.to_json() | {"differences": difference_rows(pair.differences[:6])}
        for pair in compare_runs(left, right).pairs
    ]
    return {"left": left.id, "right": right.id, "steps": pairs}
