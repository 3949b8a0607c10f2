"""Runs as the viewer shows them. Values are text here, since JavaScript would round their large numbers."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import re
from typing import Any, NamedTuple

from blackbox import savings
from blackbox.causes import (
    USUAL_TRIALS,
    StoppingRule,
    compare_runs,
    default_call_limit,
    forecast,
    proven_repairs,
    wilson_interval,
)
from blackbox.config import Settings
from blackbox.engine import Permissions
from blackbox.evidence import changed_since
from blackbox.guardian import Graph, alerts_of, incident_report
from blackbox.regression import FaultMaker
from blackbox.store import Store
from blackbox.trace import (
    CHANGE_KINDS,
    WRITABLE,
    BlackboxError,
    Difference,
    Message,
    Step,
    Summary,
    Trace,
    as_text,
    body_of,
    brief,
    conversation,
    json_leaves,
    new_messages,
    parse_if_json,
    plain_value,
)
from blackbox_cli.render.differences import difference_from_json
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
_MAX_FORKS = 200
_MAX_STEPS_FOR_CRASH_ESTIMATE = 200
# The arm that a trial belongs to, by the kind of its change. Any other kind is a repair.
_ARMS = {"keep": "control", "repeat": "control", "rerun": "again"}


class _Section(NamedTuple):
    """One titled text in a step's detail."""

    # `params`, `input`, `output`, `error` or `file`.
    side: str
    title: str
    text: str


def indented_json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def summarize_run(run: Summary, text_limit: int = 200) -> dict[str, Any]:
    """Return a run's JSON without its steps, and with its output and error as short texts."""
    fields = Summary.to_json(run) | {"output": None, "error": run.error}
    if run.result is not None:
        fields["output"] = _cut(as_text(run.plain_output), text_limit)
    if run.error:
        fields["error"] = _cut(run.error, text_limit)
    return fields


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}…"


def _difference_rows(differences: list[Difference]) -> list[list[str]]:
    """Return each difference as its field, its old side and its new side."""
    places = (place for difference in differences for place in difference.places()[:20])
    return [[place.field, *place.excerpts(300)] for place in places]


class RunView:
    """The answers that the viewer needs about one run."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._store = Store(trace.store)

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

    def drafts(self, number: int) -> dict[str, Any]:
        """Return the text to start editing from for each way to change the step, and what a proof would cost."""
        step = self.trace.step(number)
        texts = {}
        if step.kind == "model":
            if step.api in WRITABLE:
                texts["reply"] = indented_json(step.reply.to_json())
            if step.request.messages:
                texts["messages"] = indented_json([message.value for message in step.request.messages.messages()])
            texts["model"] = step.name
        else:
            texts["result"] = indented_json((step.plain_output or {}).get("result"))
            if not step.api:
                texts["args"] = indented_json(step.plain_input)
        texts |= {"error": step.error or "", "rerun": ""}
        return {"drafts": texts, "estimate": self._estimate(number, StoppingRule().span)}

    def _estimate(self, step: int, trials: tuple[int, int], max_calls: int | None = None) -> dict[str, Any]:
        return dataclasses.asdict(forecast(self.trace, step, trials, Permissions(), max_calls))

    def graph(self) -> dict[str, Any]:
        graph = Graph()
        graph.add(self.trace, alerts_of(self.trace))
        return graph.to_json()

    def findings(self) -> dict[str, Any]:
        """Return all that has been found out about the run, and what finding out more would cost."""
        trace = self.trace
        proofs = [annotation["proof"] for annotation in reversed(trace.annotations) if annotation["kind"] == "proof"]
        diagnosis = self._latest_diagnosis()
        findings = {
            "diagnosis": diagnosis,
            "crash_test": self._latest("crash_test"),
            "fleet": self._latest("fleet"),
            "proofs": [proof | {"change": brief(proof["changes"][0]["value"], 300)} for proof in proofs],
            "incidents": incident_report(self._store, trace.id)["incidents"] if trace.incidents else [],
            "stale": sorted({text for annotation in trace.annotations for text in changed_since(trace, annotation)}),
            "rates": self._pass_rates() if proofs or diagnosis else [],
            "estimate": self._estimate(1, USUAL_TRIALS, default_call_limit(trace)),
        }
        if trace.passed and len(trace.steps) < _MAX_STEPS_FOR_CRASH_ESTIMATE:
            findings["crash_estimate"] = self._estimate_crash_test()
        change = trace.header("change")
        if change and change["kind"] in CHANGE_KINDS:
            text = indented_json(plain_value(change["value"]))
            findings["change"] = {"step": change["step"], "kind": change["kind"], "text": text}
        findings["savings"] = vars(savings(trace)) if trace.parent else None
        findings["forks"] = self._fork_tree()
        return findings

    def _latest(self, kind: str) -> Any:
        return (self.trace.annotation(kind) or {}).get(kind)

    def _latest_diagnosis(self) -> Any:
        diagnosis = self._latest("diagnosis")
        if not diagnosis:
            return diagnosis
        causes = []
        for cause in diagnosis["causes"]:
            differences = [difference_from_json(fields) for fields in cause["diff"]]
            causes.append(cause | {"diff": _difference_rows(differences)})
        return diagnosis | {"causes": causes}

    def _estimate_crash_test(self) -> dict[str, Any]:
        """Estimate one to three trials for each fault, each from the middle of the run."""
        faults = FaultMaker(self.trace, Settings())
        planted = sum(1 for step in self.trace.steps for _ in faults.at(step))
        return self._estimate(len(self.trace.steps) // 2 + 1, (planted, 3 * planted))

    def _pass_rates(self) -> list[dict[str, Any]]:
        """Return how often each step's trials passed: as recorded, with the step made `again`, and at best repaired."""
        verdicts: dict[tuple[int, str, str], list[bool]] = {}
        for trial in self._store.runs(parent=self.trace.id, trials=True, limit=2000):
            if not trial.trial or trial.passed is None:
                continue
            _, opening = self._store.opening(trial.id, 0)
            change = opening.header("change")
            if change["kind"] == "onward":
                continue
            arm = _ARMS.get(change["kind"], "repaired")
            repair = json.dumps(change) if arm == "repaired" else ""  # each repair is counted by itself
            verdicts.setdefault((change["step"], arm, repair), []).append(trial.passed)
        rows: list[dict[str, Any]] = []
        for (step, arm, _repair), results in verdicts.items():
            passed, trials = sum(results), len(results)
            interval = wilson_interval(passed / trials, trials)
            rows.append({"step": step, "arm": arm, "passed": passed, "trials": trials, "interval": interval})
        # Of a step's repairs, the one with the highest lower bound comes last, and so replaces the others.
        rows.sort(key=lambda row: row["interval"][0])
        best = {(row["step"], row["arm"]): row for row in rows}
        return [best[key] for key in sorted(best)]

    def _fork_tree(self) -> list[dict[str, Any]]:
        """Return the run's whole family without its trials, each run before its forks."""
        tree: list[dict[str, Any]] = []
        waiting = [(self._oldest_ancestor(), 0)]
        while waiting and len(tree) < _MAX_FORKS:
            run, depth = waiting.pop()
            tree.append(summarize_run(run) | {"depth": depth})
            forks = self._store.runs(parent=run.id, limit=_MAX_FORKS)
            if self.trace.trial and self.trace.parent == run.id:
                forks.append(self.trace)
            waiting += [(fork, depth + 1) for fork in forks]
        return tree

    def _oldest_ancestor(self) -> Summary:
        run: Summary = self.trace
        with contextlib.suppress(BlackboxError):  # a parent may have been removed
            for _ in range(_MAX_FORKS):
                if not run.parent:
                    break
                run = self._store.opening(run.parent, 0)[0]
        return run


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
        pair.to_json() | {"differences": _difference_rows(pair.differences[:6])}
        for pair in compare_runs(left, right).pairs
    ]
    return {"left": left.id, "right": right.id, "steps": pairs}
