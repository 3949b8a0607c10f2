"""The steps of a transcript. Each request is whatever the conversation held when the model was called."""

from __future__ import annotations

from typing import NamedTuple

from blackbox.store.bulk_hints import hints_in_bulk
from blackbox.store.redaction import Redactor
from blackbox.trace.content import Blob, Chain, loads, parse_if_json
from blackbox.trace.providers.neutral import text_of
from blackbox.trace.text import replace_surrogates
from blackbox_importers.messages import Message
from blackbox_importers.nodes import Node, fill_model_call
from blackbox_importers.payloads import to_json
from blackbox_importers.steps.drafts import Draft, Level, with_ids
from blackbox_importers.steps.history import extend_chain
from blackbox_importers.steps.runs import RebuiltRun
from blackbox_importers.transcripts import Conversation, Entry, Transcript, all_conversations

_ENTRY_CONTENT = ("message", "name", "agent", "error", "arguments", "output")
_RUN_CONTENT = ("name", "session", "started_by", "model", "tools", "params", "scores", "output", "error")


def redact(transcript: Transcript, redactor: Redactor) -> None:
    """Take the secrets out of a transcript, in place."""
    holders: list[tuple[object, tuple[str, ...]]] = [(transcript, _RUN_CONTENT)]
    for conversation in all_conversations(transcript):
        holders.append((conversation, ("agent",)))
        holders += [(entry, _ENTRY_CONTENT) for entry in conversation.entries]
    documents = [to_json([getattr(holder, name) for name in names]) for holder, names in holders]
    changed = redactor.redact_all(documents, hints_in_bulk)
    for (holder, names), document in zip(holders, documents, strict=True):
        if document in changed:
            for name, value in zip(names, loads(changed[document]), strict=True):
                setattr(holder, name, value)


def rebuild_run(transcript: Transcript, format: str) -> RebuiltRun | None:
    """Return the run that a transcript shows, or None if no model speaks in it."""
    shared = fill_model_call(
        Node(""), {"model": transcript.model, "tools": transcript.tools, "params": transcript.params}
    )
    steps = _StepBuilder(transcript, shared).build(transcript)
    if not any(step.kind == "model" for step in steps):
        return None
    entries = [entry for conversation in all_conversations(transcript) for entry in conversation.entries]
    times = [time for entry in entries for time in (entry.start, entry.end) if time]
    scores = {name: value for name, value in transcript.scores.items() if isinstance(value, str | int | float)}
    session, started_by = (replace_surrogates(str(name or "")) for name in (transcript.session, transcript.started_by))
    about = {"session": session, "started_by": started_by, "scores": scores}
    return RebuiltRun(
        name=replace_surrogates(transcript.name),
        export={"format": format} | {key: value for key, value in about.items() if value},
        steps=steps,
        start=min(times, default=None),
        end=max(times, default=None),
        error=replace_surrogates(transcript.error) or None,
        arguments=_opening_of(transcript),
        answer=transcript.output,
        is_log=True,
        lacks=transcript.lacks,
        left_out=transcript.left_out,
    )


def _opening_of(transcript: Transcript) -> dict[str, object] | None:
    """Return the run's arguments: the last that the user said before the first reply."""
    words = ""
    for entry in transcript.entries:
        if entry.kind == "reply":
            break
        if entry.kind == "user" and entry.message:
            words = text_of(entry.message["content"])
    return {"args": [words], "kwargs": {}} if words else None


class _History(NamedTuple):
    """The last request, and the messages that the next one adds to it."""

    chain: Chain | None
    unsent: list[Blob]


class _StepBuilder:
    """Builds the steps of one conversation."""

    def __init__(self, transcript: Transcript, shared: Node) -> None:
        self._transcript = transcript
        self._shared = shared
        self._level = Level()
        self._history = _History(None, [])
        self._models: list[Draft] = []
        self._agent = ""
        # When the latest thing happened, which is when the next one begins.
        self._clock: int | None = None
        # Each sub-agent's steps, with the call that it works for and the model step that it follows.
        self._delegated: list[tuple[list[Draft], Draft | None, Draft | None]] = []

    def build(self, conversation: Conversation) -> list[Draft]:
        self._agent = conversation.agent
        returned_to = {entry.position for entry in conversation.entries if entry.kind == "go_back"}
        histories: dict[int, _History] = {}
        for position, entry in enumerate(conversation.entries):
            if position in returned_to:
                histories[position] = _History(self._history.chain, list(self._history.unsent))
            if entry.kind == "go_back":
                chain, unsent = histories.get(entry.position, self._history)
                self._history = _History(chain, list(unsent))
            else:
                self._take(entry)
            self._clock = entry.end or self._clock
        self._report_unanswered_calls()
        return self._with_sub_agents(self._level.steps)

    def _take(self, entry: Entry) -> None:
        if entry.kind == "restart":
            self._restart()
        elif entry.kind == "command":
            self._add_command(entry)
        elif entry.sub_agent:
            self._delegate(entry.id, entry.sub_agent)
        elif entry.message is None:
            return
        elif entry.kind == "reply":
            self._add_reply(entry, entry.message)
        elif entry.kind == "result":
            self._add_result(entry, entry.message | {"content": entry.message["content"] or ""})
        else:
            if entry.kind == "user" and (self._models or entry.is_step):
                self._add_user_turn(entry, entry.message)
            self._send(entry.message)

    def _send(self, message: Message) -> None:
        self._history.unsent.append(Blob(to_json(message)))

    def _restart(self) -> None:
        chain, unsent = self._history
        kept = []
        for blob in [*(chain.messages() if chain else ()), *unsent]:
            if blob.value["role"] != "system":
                break
            kept.append(blob)
        self._history = _History(None, kept)

    def _add_reply(self, entry: Entry, message: Message) -> None:
        chain, unsent = self._history
        if unsent or chain is None:
            chain = extend_chain(chain, unsent)
        self._history = _History(chain, [])
        if "tool_calls" not in message:
            message = message | {"content": message["content"] or ""}
        message = with_ids(message, chain.length)
        node = self._model_node(entry)
        step = Draft("model", node.label, node, self._agent_of(entry), chain=chain, reply=message)
        if entry.error:
            step.reply, step.error = None, replace_surrogates(entry.error)
        else:
            self._send(message)
        self._models.append(self._level.add(step))

    def _model_node(self, entry: Entry) -> Node:
        node = Node(entry.place, start=entry.start or self._clock or entry.end, end=entry.end, kind="model")
        node.label = replace_surrogates(entry.name) or self._shared.label
        node.tools, node.params = self._shared.tools, self._shared.params
        node.key, node.truncated = entry.id, entry.truncated
        if usage := entry.usage:
            node.usage, node.cache_write = (usage.input, usage.output, usage.cached), usage.cache_write
            node.cache_write_hour = usage.cache_write_hour
        return node

    def _agent_of(self, entry: Entry) -> str | None:
        return replace_surrogates(entry.agent or self._agent) or None

    def _add_result(self, entry: Entry, message: Message) -> None:
        if step := self._level.add_result(message, entry.place):
            asked_at = self._models[-1].node.end
            step.node.start, step.node.end = entry.start or asked_at, entry.end
        elif message.get("name") and not message["tool_call_id"]:  # a log of what tools gave, without their calls
            result = parse_if_json(message["content"])
            self._level.add(Draft("tool", message["name"], Node(entry.place), arguments={}, result=result))
        else:
            self._transcript.left_out.add("a tool result whose call is not in the log", entry.place)
        self._send(message)

    def _add_command(self, entry: Entry) -> None:
        node = Node(entry.place, start=entry.start or self._clock, end=entry.end)
        step = Draft("tool", replace_surrogates(entry.name), node, self._agent_of(entry), arguments=entry.arguments)
        step.result, step.error = entry.output, replace_surrogates(entry.error) or None
        self._level.add(step)

    def _add_user_turn(self, entry: Entry, message: Message) -> None:
        self._level.add_user_turn(text_of(message["content"]), entry.place, entry.agent or None)
        if turn := self._level.last:
            turn.node.start = turn.node.end = entry.end

    def _delegate(self, call_id: str, sub_agent: Conversation) -> None:
        calls = (call for model in reversed(self._models) for call in model.asked)
        holder = next((call for call in calls if call.call and call.call["id"] == call_id), None)
        steps = _StepBuilder(self._transcript, self._shared).build(sub_agent)
        self._delegated.append((steps, holder, self._models[-1] if self._models else None))

    def _with_sub_agents(self, steps: list[Draft]) -> list[Draft]:
        """Put each sub-agent's steps inside its call, or where that is no step, after the model that came before."""
        following: dict[Draft | None, list[Draft]] = {}
        for inner, holder, before in self._delegated:
            if holder and holder.made:
                holder.children += inner
            else:
                following.setdefault(before, []).extend(inner)
        placed = following.get(None, [])
        for step in steps:
            placed += [step, *following.get(step, ())]
        return placed

    def _report_unanswered_calls(self) -> None:
        transcript = self._transcript
        for model in self._models[:-1] if transcript.may_end_on_calls else self._models:
            for call in model.asked:
                if not call.made and call.name not in transcript.silent_tools:
                    transcript.left_out.add("a tool call whose result is not in the log", model.node.id)
