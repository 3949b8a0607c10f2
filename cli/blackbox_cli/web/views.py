"""Runs as the viewer shows them. Values are text here, since JavaScript would round their large numbers."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import re
from collections import Counter
from typing import Any

from blackbox.causes.diagnosis import USUAL_TRIALS, usual_limit
from blackbox.causes.diff import diff
from blackbox.causes.estimate import forecast
from blackbox.causes.sequential import Rule, wilson
from blackbox.causes.similar import proven_repairs
from blackbox.config.settings import Settings
from blackbox.engine.rules import Permissions
from blackbox.evidence.claims import moved_since
from blackbox.guardian import incidents
from blackbox.guardian.forensics import alerts_of
from blackbox.guardian.graph import Graph
from blackbox.regression.faults import Faults
from blackbox.runner.savings import savings
from blackbox.store import Store
from blackbox.trace import values
from blackbox.trace.change import KINDS
from blackbox.trace.compare import ABSENT, Difference
from blackbox.trace.content import parsed
from blackbox.trace.errors import BlackboxError
from blackbox.trace.links import leaves
from blackbox.trace.providers import WRITABLE, Message, body_of
from blackbox.trace.run import Summary, Trace
from blackbox.trace.step import Step
from blackbox.trace.text import as_text, brief
from blackbox.trace.transcript import conversation, new_messages
from blackbox_cli.render import step as telling

_ROW = ("number", "kind", "name", "source", "status", "parent", "agent", "effect", "started", "seconds", "cost", "uses")
_LINE = 400
_SECTION = 20_000
_FORKS = 200
_ARMS = {"keep": "control", "repeat": "control", "rerun": "again"}


def pretty(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def summary(run: Summary, room: int = 200) -> dict[str, Any]:
    output = None if run.result is None else _cut(as_text(run.plain_output), room)
    return Summary.to_json(run) | {"output": output, "error": run.error and _cut(run.error, room)}


def _cut(text: str, room: int) -> str:
    return text if len(text) <= room else f"{text[:room]}…"


def _sides(found: list[Difference]) -> list[list[str]]:
    return [[one.field, *one.excerpts(300)] for one in found]


class View:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._store = Store(trace.store)

    @functools.cached_property
    def _fresh(self) -> dict[int, list[Message]]:
        return new_messages(self.trace.steps)

    def outline(self, whole: Summary | None = None) -> dict[str, Any]:
        """Every step in a few lines. If the trace is only the opening of a run, `whole` is the summary of all of it."""
        trace = self.trace
        rows = [
            {name: getattr(step, name) for name in _ROW}
            | {"tokens": step.input_tokens + step.output_tokens, "lines": self._lines(step)}
            for step in trace.steps
        ]
        notes = [*trace.notes, *(f"Missing: {lack['what']}. Fix: {lack['fix']}." for lack in trace.missing)]
        notes += ["The store failed while recording, so steps may be missing."] * trace.incomplete
        rest = {
            "steps": rows,
            "opening": bool(whole),
            "notes": notes,
            "traceback": trace.ending and trace.ending.traceback,
        }
        return summary(whole or trace, _SECTION) | rest | {"causes": [one["step"] for one in proven_repairs(trace)]}

    def _lines(self, step: Step) -> list[tuple[str, str]]:
        told = telling.lines(self.trace, step, self._fresh.get(step.number, []))
        return [(label, _cut(text, _LINE)) for label, text in told]

    def detail(self, number: int, *, whole: bool = False, holding: str | None = None) -> dict[str, Any]:
        """Unless it is `whole`, a conversation has only its new messages, and long texts are cut."""
        step = self.trace.step(number)
        given, output = step.plain_input if step.kind != "model" else None, step.plain_output or {}
        sections, earlier = [("input", "Input", pretty(given))], 0
        if step.kind == "model":
            messages = conversation(step.request) if whole else self._fresh[number][-50:]
            earlier = (
                0 if whole else max(0, (step.request.messages.length if step.request.messages else 0) - len(messages))
            )
            sections = [("params", "Parameters", pretty(step.request.body.value["params"]))]
            sections += [("input", message.role, telling.said(message)) for message in messages]
            if step.api not in WRITABLE and (body := body_of(step.api, step.outcome)):
                sections.append(("output", "Output", pretty(body)))
        if "result" in output:
            result = parsed(output["result"])
            sections.append(("output", "Result", result if isinstance(result, str) else pretty(result)))
        sections += [("output", "Says", output["text"])] if output.get("text") else []
        sections += [("output", f"Calls {c['name']}", pretty(c["arguments"])) for c in output.get("tool_calls", ())]
        sections += [("error", "Error", step.error)] if step.error else []
        sections += [("file", f"{one.path} ({one.change})", "\n".join(one.diff())) for one in step.files]
        if holding:
            near = re.compile(f"(?s:.{{0,20}}){re.escape(holding)}(?s:.{{0,20}})")
            found = [(side, near.findall(text)[:50]) for side, _, text in sections if holding in text]
            return {"number": number, "sections": [{"side": side, "text": "\n".join(parts)} for side, parts in found]}
        shown = [
            {"side": side, "title": title, "text": text if whole else _cut(text, _SECTION)}
            | {"cut": not whole and len(text) > _SECTION}
            for side, title, text in sections
        ]
        taken = " ".join(text[:_SECTION] for side, _, text in sections if side == "input")
        uses = [{"step": source, "values": _shared(self.trace.step(source), taken)} for source in step.uses[:20]]
        counts = {name: getattr(step, name) for name in ("input_tokens", "output_tokens", "attempts", "effect_basis")}
        return {"number": number, "sections": shown, "earlier": earlier, "uses": uses} | counts

    def drafts(self, number: int) -> dict[str, Any]:
        """For each way to change the step, the text to start editing from; and what a proof of a change would cost."""
        step, output = self.trace.step(number), self.trace.step(number).plain_output or {}
        if step.kind == "model":
            texts = {"reply": pretty(step.reply.to_json())} if step.api in WRITABLE else {}
            if step.request.messages:
                texts["messages"] = pretty([message.value for message in step.request.messages.messages()])
            texts["model"] = step.name
        else:
            texts = {"result": pretty(output.get("result"))} | ({} if step.api else {"args": pretty(step.plain_input)})
        estimate = forecast(self.trace, number, Rule().span, Permissions(), None)
        return {"drafts": texts | {"error": step.error or "", "rerun": ""}, "estimate": dataclasses.asdict(estimate)}

    def graph(self) -> dict[str, Any]:
        whole = Graph()
        whole.add(self.trace, alerts_of(self.trace))
        return whole.to_json()

    def findings(self) -> dict[str, Any]:
        trace = self.trace
        found = {kind: (trace.annotation(kind) or {}).get(kind) for kind in ("diagnosis", "crash_test", "fleet")}
        if diagnosis := found["diagnosis"]:
            causes = [cause | {"diff": _sides(list(map(_difference, cause["diff"])))} for cause in diagnosis["causes"]]
            found["diagnosis"] = diagnosis | {"causes": causes}
        proofs = [note["proof"] for note in reversed(trace.annotations) if note["kind"] == "proof"]
        found["proofs"] = [proof | {"change": brief(proof["changes"][0]["value"], 300)} for proof in proofs]
        found["incidents"] = incidents.report(self._store, trace.id)["incidents"] if trace.incidents else []
        found["stale"] = sorted({text for note in trace.annotations for text in moved_since(trace, note)})
        found["rates"] = self._rates() if proofs or diagnosis else []
        found["estimate"] = dataclasses.asdict(forecast(trace, 1, USUAL_TRIALS, Permissions(), usual_limit(trace)))
        if trace.passed and len(trace.steps) < 200:
            faults = Faults(trace, Settings())
            planted = sum(1 for step in trace.steps for _ in faults.at(step))
            crash = forecast(trace, len(trace.steps) // 2 + 1, (planted, 3 * planted), Permissions(), None)
            found["crash_estimate"] = dataclasses.asdict(crash)
        change = trace.header("change")
        if change and change["kind"] in KINDS:
            found["change"] = {
                "step": change["step"],
                "kind": change["kind"],
                "text": pretty(values.plain(change["value"])),
            }
        return found | {"savings": vars(savings(trace)) if trace.parent else None, "forks": self._tree()}

    def _rates(self) -> list[dict[str, Any]]:
        """By step: how often its trials passed as recorded, with the step made `again`, and with its best repair."""
        trials, passes = Counter[Any](), Counter[Any]()
        for trial in self._store.runs(parent=self.trace.id, trials=True, limit=2000):
            if trial.trial and trial.passed is not None:
                change = self._store.opening(trial.id, 0)[1].header("change")
                arm = _ARMS.get(change["kind"], "repaired")
                if change["kind"] != "onward":
                    key = (change["step"], arm, json.dumps(change) if arm == "repaired" else "")
                    trials[key], passes[key] = trials[key] + 1, passes[key] + trial.passed
        rows = [
            {"step": key[0], "arm": key[1], "passed": passes[key], "trials": count}
            | {"interval": wilson(passes[key] / count, count)}
            for key, count in trials.items()
        ]
        best = {(row["step"], row["arm"]): row for row in sorted(rows, key=lambda row: row["interval"][0])}
        return [best[key] for key in sorted(best)]

    def _tree(self) -> list[dict[str, Any]]:
        """The run's whole family without its trials, each run before its forks."""
        root: Summary = self.trace
        with contextlib.suppress(BlackboxError):  # a parent may have been removed
            for _ in range(_FORKS):
                root = self._store.opening(root.parent, 0)[0] if root.parent else root
        found: list[dict[str, Any]] = []
        waiting = [(root, 0)]
        while waiting and len(found) < _FORKS:
            run, depth = waiting.pop()
            found.append(summary(run) | {"depth": depth})
            forks = self._store.runs(parent=run.id, limit=_FORKS)
            forks += [self.trace] if self.trace.trial and self.trace.parent == run.id else []
            waiting += [(fork, depth + 1) for fork in forks]
        return found


def _difference(told: dict[str, Any]) -> Difference:
    return Difference(told["field"], told.get("old", ABSENT), told.get("new", ABSENT))


def _shared(source: Step, taken: str) -> list[str]:
    output: Any = source.plain_output
    output = (
        [source.reply.text, *(call.arguments for call in source.reply.tool_calls)] if source.kind == "model" else output
    )
    texts = dict.fromkeys(as_text(leaf) for leaf in leaves(output))
    return [text for text in list(texts)[:200] if 0 < len(text) <= 60 and text in taken][:8]


def comparison(left: Trace, right: Trace) -> dict[str, Any]:
    found = diff(left, right)
    pairs = [pair.to_json() | {"differences": _sides(pair.differences[:6])} for pair in found.pairs]
    return {"left": left.id, "right": right.id, "steps": pairs}
