"""A rebuilt run, written as the events that recording it would have given."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from blackbox.config.models import Catalog
from blackbox.trace import values
from blackbox.trace.compare import ABSENT
from blackbox.trace.content import Blob, Request, dumps, loads
from blackbox.trace.effects import guess
from blackbox.trace.events import Event, Finished, RunStarted, StepEnded, StepStarted, Verdict
from blackbox.trace.outcomes import http_outcome, tool_outcome
from blackbox.trace.providers import Reply, ToolCall, Usage
from blackbox.trace.providers.neutral import answer_in, text_of
from blackbox.trace.run import Trace
from blackbox.trace.text import as_text
from blackbox_importers.payloads import packed
from blackbox_importers.spans import mapping, text
from blackbox_importers.steps.drafts import Draft
from blackbox_importers.steps.fidelity import assess

UNKNOWN = "unknown"
_LEFT_OUT = "value that the export left out"


@dataclass
class Script:
    name: str
    # Its `format`, and whatever else tells it from another run with the same content.
    export: dict[str, Any]
    steps: list[Draft]
    start: int | None = None
    end: int | None = None
    error: str | None = None
    # What the export says the run was called with, and what it returned.
    arguments: dict[str, Any] | None = None
    gave: Any = None
    # How it ended, where Blackbox itself wrote the export.
    exact: dict[str, Any] | None = None

    def trace(self, catalog: Catalog) -> Trace:
        """The same content gives the same id, whatever the file is called and whatever calls cost today."""
        writer, drafts = _Writer(self.start, catalog), list(_all(self.steps))
        for step in self.steps:
            writer.write(step, None)
        fidelity, missing = assess(drafts, logged=self.export["format"] == "chat")
        ending = self._ending()
        arguments, named = _value(self._arguments(drafts)), self.export["format"] != "chat" and self.name
        ended = ending.error or ending.refs["output"].hash.hex()
        writer.identity.update(arguments.hash + dumps([self.export, named, ended]))
        if "content" in self.export:  # a hash of the log that the order of its keys does not change
            writer.identity = hashlib.sha256(dumps(self.export))
        head = RunStarted(
            id=writer.identity.hexdigest()[:12],
            name=self.name,
            started_at=self.start / 1e6 if self.start else time.time(),
            imported=True,
            fidelity=fidelity,
            missing=missing,
            export=self.export,
            refs={"arguments": arguments},
        )
        ending.at = max(writer.clock, (self.end - self.start) / 1e6 if self.start and self.end else 0.0)
        passed = self.exact.get("passed") if self.exact else False if ending.error else None
        verdict = [Verdict(passed=passed)] if isinstance(passed, bool) else []
        return Trace.of([head, *writer.events, ending, *verdict])

    def _arguments(self, drafts: list[Draft]) -> dict[str, Any]:
        if given := self.arguments or mapping(self.exact and self.exact.get("arguments")):
            return given
        chain = next((step.chain for step in drafts if step.chain), None)
        asked = [blob.value["content"] for blob in chain.messages() if blob.value["role"] == "user"] if chain else []
        return {"args": [text_of(words) for words in asked[-1:] if words], "kwargs": {}}

    def _ending(self) -> Finished:
        models = [step for step in self.steps if step.kind == "model" and step.node.kind != "embedding"]
        if self.exact:
            error, output = text(self.exact.get("error")), self.exact.get("output")
        else:
            error, output = self.error or (models[-1].error if models else None) or "", self._output(models)
        if error:
            return Finished(status="error", error=error)
        return Finished(status="done", refs={"output": _value(output)})

    def _output(self, models: list[Draft]) -> Any:
        replies = [step.reply for step in models if step.reply]
        words = [text_of(reply["content"]) for reply in replies if reply["content"]]
        if self.gave in words:  # the last call may be a guardrail's, or one that makes up a title
            return self.gave
        for call in replies[-1].get("tool_calls", ()) if replies else ():
            if (answer := answer_in(_call(call))) is not None:
                return answer
        return words[-1] if words else self.gave


def _all(steps: list[Draft]) -> Iterator[Draft]:
    for step in steps:
        yield step
        yield from _all(step.children)


def _call(call: dict[str, Any]) -> ToolCall:
    return ToolCall.parse(call["function"]["name"], call["function"]["arguments"], call["id"])


def _value(value: Any) -> Blob:
    return Blob(data) if b'"$"' not in (data := packed(value)) else Blob.of(values.encode(loads(data)))


class _Writer:
    def __init__(self, start: int | None, catalog: Catalog) -> None:
        self.events: list[Event] = []
        self.identity = hashlib.sha256()
        self.clock = 0.0
        self._start = start
        self._catalog = catalog
        self._count = 0
        self._bodies: dict[tuple[Any, ...], Blob] = {}

    def _at(self, moment: int | None) -> float:
        self.clock = (moment - self._start) / 1e6 if moment and self._start else self.clock
        return self.clock

    def write(self, step: Draft, parent: int | None) -> None:
        self._count = number = self._count + 1
        node, name = step.node, step.name or step.agent or UNKNOWN
        start = StepStarted(number=number, kind=step.kind, name=name, executed=True, parent=parent)
        end = StepEnded(number=number)
        start.refs, outcome = self._model(step, end) if step.kind == "model" else _other(step, start)
        start.agent, start.place = step.agent or None, node.id or None
        start.at = self._at(node.start)
        self.events.append(start)
        for child in step.children:
            self.write(child, number)
        if step.error:
            end.status, end.error = "error", step.error
        if outcome:
            end.refs = {"output": outcome}
        elif node.kind != "embedding":
            end.unreplayable = _LEFT_OUT
        end.at = max(start.at, self._at(node.end))
        self.events.append(end)
        said = (start.refs["input"].hash, step.chain.key if step.chain else b"", outcome.hash if outcome else b"")
        self.identity.update(b"".join(said) + dumps([step.kind, name, parent, node.usage]))

    def _model(self, step: Draft, end: StepEnded) -> tuple[dict[str, Any], Blob | None]:
        node = step.node
        key = (node.kind, node.label, node.params, node.tools, bool(step.chain))
        if key not in self._bodies:
            params = {"model": node.label or UNKNOWN} | (loads(node.params) if node.params else {})
            params |= {"tools": loads(node.tools)} if node.tools else {}
            body = {"api": "embeddings" if node.kind == "embedding" else "chat", "params": params}
            self._bodies[key] = Blob.of(body | ({"field": "messages"} if step.chain else {}))
        usage = Usage(*node.usage) if node.usage else None
        if usage:
            end.input_tokens, end.output_tokens, end.cached_tokens = usage.input, usage.output, usage.cached
        if usage or not step.error:
            end.cost = self._catalog.cost(node.label, usage)
        refs = {"input": self._bodies[key]} | ({"messages": step.chain} if step.chain else {})
        if step.error:
            return refs, Blob.of(http_outcome({"error": step.error}, 400))
        if not step.reply or (step.reply["content"] is None and "tool_calls" not in step.reply):
            return refs, None
        calls = list(map(_call, step.reply.get("tool_calls", ())))
        reply = Reply(text_of(step.reply["content"]), calls, truncated=node.truncated)
        return refs, Blob.of({"reply": reply.to_stored()})


def _other(step: Draft, start: StepStarted) -> tuple[dict[str, Any], Blob | None]:
    exact = mapping(loads(step.node.exact)) if step.node.exact else {}
    effect = guess(step.name) if step.kind == "tool" else "read"
    declared = exact.get("effect") in ("read", "write", "money")
    start.effect = exact["effect"] if declared else effect
    start.effect_basis = "guessed" if step.kind == "tool" else None
    start.open_arguments = True
    if step.kind == "http":
        said = {"error": step.error} if step.error else {"result": None if step.result is ABSENT else step.result}
        return {"input": Request.of("http", step.arguments or {}).body}, Blob.of(http_outcome(said, 500))
    refs = {"input": _value(step.arguments or {})}
    shown = {} if step.shown is None else {"shown": step.shown}
    if step.error:
        return refs, Blob.of(tool_outcome({"error": step.error}, None) | shown)
    if step.result is ABSENT:
        return refs, None
    result = _value(step.result)
    if shown and step.shown != as_text(step.result):
        return refs, Blob.of({"result": result.value} | shown)
    return refs, Blob(b'{"result":%b}' % result.data)
