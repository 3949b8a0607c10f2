"""The steps of a conversation's traces."""

from __future__ import annotations

from collections import deque
from typing import Any

from blackbox.trace.content import Blob, Chain, loads
from blackbox.trace.providers.neutral import text_of
from blackbox_importers.left_out import LeftOut
from blackbox_importers.messages import OBSERVATION, Message
from blackbox_importers.nodes import Node
from blackbox_importers.payloads import parse_loosely, unquote
from blackbox_importers.sources import TraceSpans
from blackbox_importers.spans import Span, as_count, mapping, objects, text
from blackbox_importers.steps import gaps
from blackbox_importers.steps.calls import RealCall, real_calls
from blackbox_importers.steps.drafts import Draft, Level, with_ids
from blackbox_importers.steps.fidelity import LEFT_OUT_FIX
from blackbox_importers.steps.history import extend_chain
from blackbox_importers.steps.runs import RebuiltRun

_MAX_NESTING = 30
_MAX_OPEN_CONVERSATIONS = 32


def rebuild_run(traces: dict[str, TraceSpans]) -> RebuiltRun | None:
    """Return the run that these traces make up, or None if they hold no call."""
    sources = list(traces.values())
    earliest = sources[0]
    left_out = LeftOut()
    calls = []
    for source in sources:
        own_calls = real_calls(source.spans())
        gaps.find_missing_spans(source.nodes, [call.node for call in own_calls], left_out)
        calls += own_calls
    root = _root(earliest)
    exact = None
    if root.exact and all(call.node.exact for call in calls):
        exact = mapping(loads(root.exact))
        steps = _read_own_steps(calls)
    else:
        steps = _StepBuilder(calls).build()
        if all(step.kind == "retrieval" for step in steps):
            return None
    nodes = [node for source in sources for node in source.nodes]
    run = RebuiltRun(
        name=text(mapping(exact).get("name")) or _title(nodes, root) or earliest.format,
        export={"format": earliest.format, "traces": list(traces), "session": earliest.session or None},
        steps=steps,
        start=earliest.start or None,
        end=max(node.end or 0 for node in nodes) or None,
        arguments=_wrapped_arguments(root),
        exact=exact,
        left_out=left_out,
    )
    if exact is None:
        gaps.find_missing_replies(run.all_steps(), left_out)
    else:
        _restore_missing(run, objects(exact.get("missing")))
    last = _root(sources[-1])
    if last.kind != "tool":
        run.error = last.error
        if last.output:
            run.output = unquote(loads(last.output))
    return run


def _restore_missing(run: RebuiltRun, missing: list[dict[str, Any]]) -> None:
    """Give a run what it lacked before Blackbox exported it."""
    lacks = []
    for item in missing:
        if item.get("fix") == LEFT_OUT_FIX:
            run.left_out.add(text(item.get("what")))
        else:
            lacks.append(text(item.get("what")))
    run.lacks = "; ".join(lacks)


def _title(nodes: list[Node], root: Node) -> str:
    for node in nodes:
        if node.title:
            return node.title
    return root.label if root.kind in ("", "other", "agent") else ""


def _wrapped_arguments(root: Node) -> dict[str, Any] | None:
    """Return the `args` and `kwargs` that a decorator recorded on the outermost span."""
    given = mapping(parse_loosely(loads(root.input or b"{}")))
    if isinstance(given.get("args"), list) and isinstance(given.get("kwargs"), dict):
        return {"args": given["args"], "kwargs": given["kwargs"]}
    return None


def _root(source: TraceSpans) -> Node:
    """Return the outermost span, with what the export says about the trace as a whole."""
    about = next((node for node in source.nodes if node.id == Span.ABOUT_TRACE), None)
    roots = [node for node in source.nodes if not node.parent and node is not about]
    root = min(roots, key=lambda node: (node.start or 0, -(node.end or 0)), default=about or Node(""))
    if about:
        root.input = root.input or about.input
        root.output = root.output or about.output
    return root


class _StepBuilder:
    """Builds steps from calls, and infers from the requests what no span shows.

    Each request is matched with the longest recent request that it starts with. What it adds then tells what happened
    in between. Say one request is `[user]` and the next is `[user, assistant, tool]`. The added reply completes the
    first call if its span lacked one, and the added result becomes a tool's step even if the tool had no span.
    """

    def __init__(self, calls: list[RealCall]) -> None:
        self._calls = calls
        self._has_several_agents = len({call.agent for call in calls if call.node.kind == "model"}) > 1
        self._blobs: dict[bytes, Blob] = {}
        # The model calls whose conversation a later request may carry on, newest first.
        self._recent: deque[Draft] = deque(maxlen=_MAX_OPEN_CONVERSATIONS)
        # By the `id()` of its span: a model call's step, and what is new in its request.
        self._models: dict[int, tuple[Draft, list[Message]]] = {}
        # By the `id()` of a tool's span, the calls inside it that have no step yet.
        self._inside: dict[int, list[RealCall]] = {}

    def build(self) -> list[Draft]:
        outermost = []
        for call in self._calls:
            # First the models, since a later request may hold a reply that the reply's own span lacks.
            if call.node.kind in ("model", "embedding"):
                self._models[id(call.node)] = self._model_step(call)
            if call.inside:
                self._inside.setdefault(id(call.inside), []).append(call)
            else:
                outermost.append(call)
        steps = self._build_level(outermost, 0)
        while self._inside:  # those inside a span that made no step
            steps += self._build_level(self._inside.pop(next(iter(self._inside))), 0)
        return steps

    def _build_level(self, calls: list[RealCall], depth: int) -> list[Draft]:
        level = Level()
        pending = deque(calls)
        while pending:
            call = pending.popleft()
            if id(call.node) in self._models:
                model, new = self._models[id(call.node)]
                _add_what_came_between(level, new, top=depth == 0)
                level.add(model)
                continue
            step = level.add_tool_span(call.node, self._agent_of(call))
            if step and (inner := self._inside.pop(id(call.node), None)):
                if depth < _MAX_NESTING:
                    step.children = self._build_level(inner, depth + 1)
                else:
                    pending.extendleft(reversed(inner))
        return level.steps

    def _agent_of(self, call: RealCall) -> str | None:
        return call.agent if self._has_several_agents else None

    def _model_step(self, call: RealCall) -> tuple[Draft, list[Message]]:
        """Return a model call's step, and what is new in its request."""
        node = call.node
        step = Draft("model", node.label, node, self._agent_of(call), error=node.error)
        new: list[Message] = []
        if node.kind == "model":
            if node.messages:
                new = self._set_conversation(step, node.messages)
            if node.reply:
                step.reply = with_ids(loads(node.reply), step.chain.length if step.chain else 0)
        return step, new

    def _set_conversation(self, step: Draft, sent: list[bytes]) -> list[Message]:
        """Give the step its chain, on top of the one that it carries on. Return the messages that are new."""
        earlier = [one for one in self._recent if one.node.messages == sent[: _request_length(one)]]
        parent = max(earlier, key=_request_length, default=None)
        if parent:
            step.chain = parent.chain
            sent = sent[_request_length(parent) :]
        new: list[Message] = []
        if sent:
            step.chain = extend_chain(step.chain, map(self._blob, sent))
            new = [blob.value for blob in step.chain.added]
        if parent is None:  # what came before the last reply is history that it was handed
            last_reply = max((at for at, message in enumerate(new) if message["role"] == "assistant"), default=0)
            new = new[last_reply:]
        else:
            if new and new[0]["role"] == "assistant":
                _complete_reply(parent, new[0])
            if parent.chain and parent.chain.parent:  # only an opening request may be carried on more than once
                self._recent.remove(parent)
        self._recent.appendleft(step)
        return new

    def _blob(self, data: bytes) -> Blob:
        if data not in self._blobs:
            self._blobs[data] = Blob(data)
        return self._blobs[data]


def _request_length(step: Draft) -> int:
    return len(step.node.messages or ())


def _complete_reply(step: Draft, resent: Message) -> None:
    """Give a step the reply that a later request holds, if its own span lacks it or its tool calls."""
    reply = step.reply
    lacks_calls = reply and "tool_calls" in resent and "tool_calls" not in reply
    if not step.error and (reply is None or lacks_calls):
        step.reply = loads(Blob.of(resent).data)


def _add_what_came_between(level: Level, new: list[Message], *, top: bool) -> None:
    """Add what a request's new messages show to have happened since the last call: tools answered, or the user did."""
    for message in new:
        if message["role"] == "tool":
            level.add_result(message)
    reply = level.last.reply if level.last else None
    if not (top and reply and "tool_calls" not in reply and new and new[0]["role"] == "assistant"):
        return
    from_user = [m for m in new[1:] if m["role"] == "user" and m.get("name") != OBSERVATION and m["content"]]
    if from_user and text_of(new[0]["content"]).strip() == text_of(reply["content"]).strip():
        level.add_user_turn("\n".join(text_of(message["content"]) for message in from_user))


def _read_own_steps(calls: list[RealCall]) -> list[Draft]:
    """Return the steps of Blackbox's own export. Its spans say what each step was, so nothing is inferred."""
    exported = [(mapping(loads(call.node.exact or b"{}")), call.node) for call in calls]
    top: list[Draft] = []
    # By its number, each step that may hold others, and their depth.
    parents: dict[Any, tuple[Draft, int]] = {}
    chain: Chain | None = None
    for facts, node in sorted(exported, key=lambda entry: as_count(entry[0].get("number")) or 0):
        step = Draft("model", node.label, node, text(facts.get("agent")) or None, error=node.error)
        if node.kind == "tool":
            _fill_own_tool(step, facts)
        elif node.kind == "model":
            sent = list(map(Blob, node.messages or ()))
            step.chain = chain = _chain_of(sent, chain)
            if node.reply:
                step.reply = with_ids(loads(node.reply), len(sent))
        parent, depth = parents.get(as_count(facts.get("parent")), (None, 0))
        if parent and depth < _MAX_NESTING:
            parent.children.append(step)
        else:
            top.append(step)
        if step.kind != "model":
            parents[as_count(facts.get("number")) or 0] = (step, depth + 1)
    return top


def _fill_own_tool(step: Draft, facts: dict[str, Any]) -> None:
    step.kind = "tool"
    if facts.get("kind") in ("http", "user", "retrieval"):
        step.kind = facts["kind"]
    step.arguments = mapping(parse_loosely(loads(step.node.input or b"{}")))
    if "result" in facts:
        step.result = facts["result"]
        step.shown = text(facts.get("shown")) or None


def _chain_of(sent: list[Blob], previous: Chain | None) -> Chain | None:
    """Return the messages as a chain, on top of the previous one if they carry it on."""
    if not sent:
        return None
    if previous:
        before = [blob.hash for blob in previous.messages()]
        if [blob.hash for blob in sent[: len(before)]] == before:
            return extend_chain(previous, sent[len(before) :])
    return extend_chain(None, sent)
