"""The steps of a conversation's traces."""

from __future__ import annotations

from collections import deque
from typing import Any

from blackbox.trace.content import Blob, Chain, loads
from blackbox.trace.providers.neutral import text_of
from blackbox_importers.messages import OBSERVATION, Message
from blackbox_importers.nodes import Node
from blackbox_importers.payloads import opened, unquoted
from blackbox_importers.sources import Source
from blackbox_importers.spans import Span, mapping, text, whole
from blackbox_importers.steps.calls import Call, real_calls
from blackbox_importers.steps.drafts import Draft, Level, with_ids
from blackbox_importers.steps.history import extended
from blackbox_importers.steps.script import Script

_DEEPEST = 30


def script_of(traces: dict[str, Source]) -> Script | None:
    """None if they hold no call."""
    sources = list(traces.values())
    calls = [call for source in sources for call in real_calls(source.spans())]
    root = _root(sources[0])
    exact = mapping(loads(root.exact)) if root.exact and all(call.node.exact for call in calls) else None
    steps = _Weaver(calls).weave() if exact is None else _as_exported(calls)
    if exact is None and all(step.kind == "retrieval" for step in steps):
        return None
    nodes = [node for source in sources for node in source.nodes]
    titles = (node.title for node in nodes if node.title)
    name = next(titles, root.label if root.kind in ("", "other", "agent") else "") or sources[0].format
    export = {"format": sources[0].format, "traces": list(traces), "session": sources[0].session or None}
    last = root if len(sources) == 1 else _root(sources[-1])
    given, gave = (None if data is None else loads(data) for data in (root.input, last.output))
    script = Script(name, export, steps, sources[0].start or None, max(node.end or 0 for node in nodes) or None)
    script.error = last.error if last.kind != "tool" else None
    script.gave = unquoted(gave) if last.kind != "tool" else None
    if isinstance(mapping(wrapped := opened(given)).get("args"), list) and isinstance(wrapped.get("kwargs"), dict):
        script.arguments = {"args": wrapped["args"], "kwargs": wrapped["kwargs"]}
    if exact is not None:
        script.name, script.exact = text(exact.get("name")) or name, exact
    return script


def _root(source: Source) -> Node:
    """The outermost span, with what the export says about the trace as a whole."""
    about = next((node for node in source.nodes if node.id == Span.ABOUT_TRACE), None)
    roots = [node for node in source.nodes if not node.parent and node is not about]
    root = min(roots, key=lambda node: (node.start or 0, -(node.end or 0)), default=about or Node(""))
    if about:
        root.input, root.output = root.input or about.input, root.output or about.output
    return root


class _Weaver:
    def __init__(self, calls: list[Call]) -> None:
        self._calls = calls
        self._several = len({call.agent for call in calls if call.node.kind == "model"}) > 1
        self._blobs: dict[bytes, Blob] = {}
        self._recent: deque[Draft] = deque(maxlen=32)

    def weave(self) -> list[Draft]:
        # First the models, since a later request may hold a reply that the reply's own span lacks.
        models = {id(call.node): self._model(call) for call in self._calls if call.node.kind in ("model", "embedding")}
        inside: dict[int | None, list[Call]] = {}
        for call in self._calls:
            inside.setdefault(id(call.inside) if call.inside else None, []).append(call)

        def level(calls: list[Call], depth: int) -> list[Draft]:
            found, pending = Level(), deque(calls)
            while pending:
                call = pending.popleft()
                if model := models.get(id(call.node)):
                    _catch_up(found, *model, top=not depth)
                    found.add(model[0])
                elif (step := found.ran(call.node, call.agent if self._several else None)) and id(call.node) in inside:
                    if depth < _DEEPEST:
                        step.children = level(inside.pop(id(call.node)), depth + 1)
                    else:
                        pending.extendleft(reversed(inside.pop(id(call.node))))
            return found.steps

        steps = level(inside.pop(None, []), 0)
        while inside:  # those inside a span that made no step
            steps += level(inside.pop(next(iter(inside))), 0)
        return steps

    def _model(self, call: Call) -> tuple[Draft, list[Message]]:
        """The step, and what is new in its request."""
        node, sent = call.node, call.node.messages
        step = Draft("model", node.label, node, call.agent if self._several else None, error=node.error)
        new: list[Message] = []
        if sent and node.kind == "model":
            earlier = [one for one in self._recent if one.node.messages == sent[: len(one.node.messages or ())]]
            parent = max(earlier, key=lambda one: len(one.node.messages or ()), default=None)
            rest = sent[len(parent.node.messages or ()) :] if parent else sent
            step.chain = parent.chain if parent else None
            if rest:
                step.chain = extended(step.chain, map(self._blob, rest))
                new = [blob.value for blob in step.chain.added]
            if parent and new and new[0]["role"] == "assistant":
                _complete(parent, new[0])
            elif not parent:
                new = new[max((at for at, one in enumerate(new) if one["role"] == "assistant"), default=0) :]
            if parent and parent.chain and parent.chain.parent:
                self._recent.remove(parent)
            self._recent.appendleft(step)
        if node.reply and node.kind == "model":
            step.reply = with_ids(loads(node.reply), step.chain.length if step.chain else 0)
        return step, new

    def _blob(self, data: bytes) -> Blob:
        if data not in self._blobs:
            self._blobs[data] = Blob(data)
        return self._blobs[data]


def _complete(step: Draft, resent: Message) -> None:
    reply = step.reply
    lacks_calls = reply and "tool_calls" in resent and "tool_calls" not in reply
    if not step.error and (reply is None or lacks_calls):
        step.reply = loads(Blob.of(resent).data)


def _catch_up(level: Level, step: Draft, new: list[Message], *, top: bool) -> None:
    """What happened between two model calls: tools answered, or the user did."""
    for message in new:
        if message["role"] == "tool":
            level.told(message)
    reply = level.last.reply if level.last else None
    if top and reply and "tool_calls" not in reply and new and new[0]["role"] == "assistant":
        said = [m for m in new[1:] if m["role"] == "user" and m.get("name") != OBSERVATION and m["content"]]
        if said and text_of(new[0]["content"]).strip() == text_of(reply["content"]).strip():
            level.user("\n".join(text_of(message["content"]) for message in said))


def _as_exported(calls: list[Call]) -> list[Draft]:
    """Blackbox's own spans say what each step was, so nothing is inferred."""
    facts = [(mapping(loads(call.node.exact or b"{}")), call.node) for call in calls]
    top: list[Draft] = []
    numbered: dict[Any, tuple[Draft, int]] = {}
    chain: Chain | None = None
    for fact, node in sorted(facts, key=lambda entry: whole(entry[0].get("number")) or 0):
        step = Draft("model", node.label, node, text(fact.get("agent")) or None, error=node.error)
        if node.kind == "tool":
            step.kind = kind if (kind := text(fact.get("kind"))) in ("http", "user", "retrieval") else "tool"
            step.arguments = mapping(opened(loads(node.input))) if node.input else {}
            if "result" in fact:
                step.result, step.shown = fact["result"], text(fact.get("shown")) or None
        elif node.kind == "model":
            sent = list(map(Blob, node.messages or ()))
            before = chain.messages() if chain else []
            grew = chain and [blob.hash for blob in sent[: len(before)]] == [blob.hash for blob in before]
            step.chain = chain = (
                (extended(chain, sent[len(before) :]) if grew else extended(None, sent)) if sent else None
            )
            step.reply = with_ids(loads(node.reply), len(sent)) if node.reply else None
        parent, depth = numbered.get(whole(fact.get("parent")), (None, 0))
        (parent.children if parent and depth < _DEEPEST else top).append(step)
        if step.kind != "model":
            numbered[whole(fact.get("number")) or 0] = (step, depth + 1)
    return top
