"""A rebuilt run, written as the events that recording it would have given."""

from __future__ import annotations

import functools
import hashlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from blackbox.config.catalog import Catalog
from blackbox.trace import values
from blackbox.trace.compare import ABSENT
from blackbox.trace.content import Blob, Request, dumps, loads
from blackbox.trace.effects import guess
from blackbox.trace.events import Event, Finished, Labeled, RunStarted, StepEnded, StepStarted, Verdict
from blackbox.trace.outcomes import http_outcome, tool_outcome
from blackbox.trace.providers import Reply, ToolCall, Usage
from blackbox.trace.providers.neutral import answer_in, text_of
from blackbox.trace.run import Trace
from blackbox.trace.text import as_text
from blackbox_importers.left_out import LeftOut
from blackbox_importers.payloads import to_json
from blackbox_importers.spans import mapping, text
from blackbox_importers.steps.drafts import Draft
from blackbox_importers.steps.fidelity import assess

UNKNOWN = "unknown"
_LEFT_OUT = "value that the export left out"
_ID_DIGITS = 12


@dataclass
class RebuiltRun:
    name: str
    # Its `format`, and whatever else tells it from another run with the same content.
    export: dict[str, Any]
    steps: list[Draft]
    start: int | None = None
    end: int | None = None
    error: str | None = None
    # What the export says the run was called with, and what it returned.
    arguments: dict[str, Any] | None = None
    output: Any = None
    # How it ended, where Blackbox itself wrote the export.
    exact: dict[str, Any] | None = None
    # What it returned, where the log says so beyond doubt.
    answer: Any = None
    # Whether it was rebuilt from a transcript, and what that one's format does not keep of a request.
    is_log: bool = False
    lacks: str = ""
    left_out: LeftOut = field(default_factory=LeftOut)

    def all_steps(self) -> list[Draft]:
        return list(_with_children(self.steps))

    def to_trace(self, catalog: Catalog) -> Trace:
        writer = _EventWriter(self.start, catalog)
        for step in self.steps:
            writer.write(step, None)
        drafts = self.all_steps()
        fidelity, missing = assess(drafts, self.left_out, logged=self.is_log, format_lacks=self.lacks)
        ending = self._ending()
        ending.at = max(writer.clock, self._seconds())
        arguments = _value_blob(self._arguments(drafts))
        head = RunStarted(
            id=self._id(writer, arguments, ending),
            name=self.name,
            started_at=self.start / 1e6 if self.start else time.time(),
            imported=True,
            fidelity=fidelity,
            missing=missing,
            export=self.export,
            refs={"arguments": arguments},
        )
        events = [head, *writer.events, ending]
        if self.is_log and "session" in self.export:
            events.insert(1, Labeled(refs={"labels": Blob.of({"session": self.export["session"]})}))
        if self.exact:
            if isinstance(passed := self.exact.get("passed"), bool):
                events.append(Verdict(passed=passed))
        elif ending.error:
            events.append(Verdict(passed=False))
        trace = Trace.of(events)
        trace.incomplete = bool(self.left_out)
        return trace

    def _id(self, writer: _EventWriter, arguments: Blob, ending: Finished) -> str:
        """Return the same id for the same content, whatever the file is called and whatever calls cost today."""
        if "content" in self.export:  # a hash of the log that the order of its keys does not change
            return hashlib.sha256(dumps(self.export)).hexdigest()[:_ID_DIGITS]
        name: Any = self.name
        if self.is_log:  # its name may be its file's, and only its start tells it from a trial that went alike
            name = self.start
        elif self.export["format"] == "chat":
            name = False
        if self.left_out:
            writer.identity.update(dumps(self.left_out.describe()))
        ended = ending.error or ending.refs["output"].hash.hex()
        writer.identity.update(arguments.hash + dumps([self.export, name, ended]))
        return writer.identity.hexdigest()[:_ID_DIGITS]

    def _seconds(self) -> float:
        if self.start and self.end:
            return (self.end - self.start) / 1e6
        return 0.0

    def _arguments(self, drafts: list[Draft]) -> dict[str, Any]:
        """Return the arguments that the export gives, or else the user's last words in the first request."""
        if given := self.arguments or mapping(mapping(self.exact).get("arguments")):
            return given
        args = []
        if chain := next((step.chain for step in drafts if step.chain), None):
            asked = [blob.value["content"] for blob in chain.messages() if blob.value["role"] == "user"]
            if asked and asked[-1]:
                args.append(text_of(asked[-1]))
        return {"args": args, "kwargs": {}}

    def _ending(self) -> Finished:
        models = [step for step in self.steps if step.kind == "model" and step.node.kind != "embedding"]
        if self.exact:
            error: str | None = text(self.exact.get("error"))
            output = self.exact.get("output")
        else:
            error = self.error
            if models and not error:
                error = models[-1].error
            output = self._output(models)
        if error:
            return Finished(status="error", error=error)
        return Finished(status="done", refs={"output": _value_blob(output)})

    def _output(self, models: list[Draft]) -> Any:
        if self.answer is not None:
            return self.answer
        replies = [step.reply for step in models if step.reply]
        words = [text_of(reply["content"]) for reply in replies if reply["content"]]
        if self.output in words:  # the last call may be a guardrail's, or one that makes up a title
            return self.output
        if not replies:
            return self.output
        for call in replies[-1].get("tool_calls", ()):
            asked = _tool_call(call)
            if (answer := answer_in(asked)) is not None:
                return answer
            if self._is_handed_in_by(asked):
                return self.output
        return words[-1] if words else self.output

    def _is_handed_in_by(self, call: ToolCall) -> bool:
        """Say whether the output that the export gives ends with the call's only argument, as after `submit`."""
        given = list(mapping(call.arguments).values())
        return len(given) == 1 and bool(text(given[0])) and text(self.output).endswith(given[0])


def _with_children(steps: list[Draft]) -> Iterator[Draft]:
    for step in steps:
        yield step
        yield from _with_children(step.children)


def _tool_call(call: dict[str, Any]) -> ToolCall:
    return ToolCall.parse(call["function"]["name"], call["function"]["arguments"], call["id"])


def _value_json(value: Any) -> bytes:
    """Return plain JSON as a recorded value, in which a key `$` of its own must not pass for a tag."""
    data = to_json(value)
    if data.find(b'"$"') >= 0:
        return dumps(values.encode(loads(data)))
    return data


def _value_blob(value: Any) -> Blob:
    return Blob(_value_json(value))


class _EventWriter:
    def __init__(self, start: int | None, catalog: Catalog) -> None:
        self.events: list[Event] = []
        # A hash of the steps' content, for the run's id.
        self.identity = hashlib.sha256()
        self.clock = 0.0
        self._start = start
        self._catalog = catalog
        self._count = 0

    def _advance_clock(self, microseconds: int | None) -> float:
        """Return a time as seconds into the run. One that is unknown is the same as the last."""
        if microseconds and self._start:
            self.clock = (microseconds - self._start) / 1e6
        return self.clock

    def write(self, step: Draft, parent: int | None) -> None:
        self._count = number = self._count + 1
        node = step.node
        name = step.name or step.agent or UNKNOWN
        start = StepStarted(number=number, kind=step.kind, name=name, executed=True, parent=parent)
        end = StepEnded(number=number)
        if step.kind == "model":
            start.refs, outcome = self._model_content(step, end)
        else:
            start.refs, outcome = _tool_content(step, start)
        start.agent = step.agent or None
        start.place = node.id or None
        start.at = self._advance_clock(node.start)
        self.events.append(start)
        for child in step.children:
            self.write(child, number)
        if step.error:
            end.status = "error"
            end.error = step.error
        if outcome:
            end.refs = {"output": outcome}
        elif node.kind != "embedding":
            end.unreplayable = _LEFT_OUT
        end.at = max(start.at, self._advance_clock(node.end))
        self.events.append(end)
        self.identity.update(start.refs["input"].hash)
        if step.chain:
            self.identity.update(step.chain.key)
        if outcome:
            self.identity.update(outcome.hash)
        self.identity.update(dumps([step.kind, name, parent, node.usage]))

    def _model_content(self, step: Draft, end: StepEnded) -> tuple[dict[str, Any], Blob | None]:
        """Return a model call's `refs` and its outcome, and give `end` its tokens and cost."""
        node = step.node
        usage = None
        if node.usage:
            usage = Usage(*node.usage, node.cache_write, node.cache_write_hour, model=node.answered_by)
            end.input_tokens, end.output_tokens, end.cached_tokens = usage.input, usage.output, usage.cached
        if usage or not step.error:
            model = f"ollama/{node.label}" if node.provider.lower() == "ollama" else node.label
            end.cost = self._catalog.cost(model, usage)
        refs: dict[str, Any] = {
            "input": _request_body(node.kind, node.label, node.params, node.tools, bool(step.chain))
        }
        if step.chain:
            refs["messages"] = step.chain
        if step.error:
            return refs, Blob.of(http_outcome({"error": step.error}, 400))
        if not step.reply or (step.reply["content"] is None and "tool_calls" not in step.reply):
            return refs, None
        calls = list(map(_tool_call, step.reply.get("tool_calls", ())))
        reply = Reply(text_of(step.reply["content"]), calls, truncated=node.truncated)
        return refs, Blob.of({"reply": reply.to_stored()})


# An agent sends the same parameters and tools in every run.
@functools.lru_cache(maxsize=32)
def _request_body(kind: str, model: str, sampling: bytes | None, tools: bytes | None, has_messages: bool) -> Blob:
    params = {"model": model or UNKNOWN}
    if sampling:
        params |= loads(sampling)
    if tools:
        params["tools"] = loads(tools)
    body = {"api": "embeddings" if kind == "embedding" else "chat", "params": params}
    if has_messages:
        body["field"] = "messages"
    return Blob.of(body)


def _tool_content(step: Draft, start: StepStarted) -> tuple[dict[str, Any], Blob | None]:
    """Return the `refs` and the outcome of any step but a model's, and give `start` its effect."""
    start.open_arguments = True
    start.effect = "read"
    if step.kind == "tool":
        start.effect = guess(step.name)
        start.effect_basis = "guessed"
    exported = mapping(loads(step.node.exact)).get("effect") if step.node.exact else None
    if exported in ("read", "write", "money"):
        start.effect = exported
    if step.kind != "http":
        return {"input": _value_blob(step.arguments or {})}, _tool_outcome(step)
    output = {"result": None if step.result is ABSENT else step.result}
    if step.error:
        output = {"error": step.error}
    return {"input": Request.of("http", step.arguments or {}).body}, Blob.of(http_outcome(output, 500))


def _tool_outcome(step: Draft) -> Blob | None:
    shown = {} if step.shown is None else {"shown": step.shown}
    if step.error:
        return Blob.of(tool_outcome({"error": step.error}, None) | shown)
    if step.result is ABSENT:
        return None
    result = _value_json(step.result)
    if shown and step.shown != as_text(step.result):
        return Blob.of({"result": loads(result)} | shown)
    return Blob(b'{"result":%b}' % result)
