"""A run as one conversation, with each message once and each call beside its result.

Every request sends the history again, and much of what is new in one only repeats an earlier step's output. Say step 1,
a model, is sent a question and calls `get_order`, which is step 2. Step 3 is then sent the question, the call and the
result. All three are known, so step 1 shows the question, step 2 the call with its result, and step 3 only its reply.

The invariant: text is left out only where another place in the dialogue has it. If the agent's code has reworded a
result or an earlier message, the new wording is kept too, and marked as such.
"""

from __future__ import annotations

import functools
import json
import re
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from blackbox.trace.asked import agreement
from blackbox.trace.content import parse_if_json
from blackbox.trace.links import json_leaves
from blackbox.trace.providers import Message, Reply, ToolCall
from blackbox.trace.providers.documents import with_documents_as_text
from blackbox.trace.providers.format import SYSTEM_ROLES
from blackbox.trace.providers.images import read_with_images, split_images
from blackbox.trace.step import Step
from blackbox.trace.text import as_text
from blackbox.trace.transcript import History, Taken

_WORD = re.compile(r"[^\s\\\"',:{}\[\]]+")
_ESCAPED_SPACE = re.compile(r"\\+[nrt]")
_PYTHON_WORDS = {"None": "null", "True": "true", "False": "false"}
_MAX_WAITING = 200
# Two speakers may both say a shorter text, such as `yes`, without one quoting the other.
_MIN_QUOTE = 10
# The most that a message may add to the results in it, and still count as their wrapping.
_MAX_WRAPPING = 200


@dataclass(eq=False)
class Call:
    """A call that a model asked for, with the step that made it and the message that answered it."""

    asked: ToolCall
    made_by: Exchange | None = None
    answer: Message | None = None


@dataclass
class Said:
    """A message that no step gave."""

    message: Message
    calls: list[Call] = field(default_factory=list)
    # `handed` for history that the run began with, `rewritten` for what was put into the history later, and `again`
    # for what the dialogue has already, but without which the reply would seem to answer something else.
    history: Literal["handed", "rewritten", "again"] | None = None


@dataclass(eq=False)
class Exchange:
    """What one step adds to the conversation."""

    step: Step
    # For a model: what it was the first to be sent, its reply, and the calls in that.
    heard: list[Said] = field(default_factory=list)
    reply: Reply | None = None
    calls: list[Call] = field(default_factory=list)
    # For a tool: the call that it answers. If a model got its result in other words, those and that model's step.
    asked: ToolCall | None = None
    relayed: Message | None = None
    relayed_to: int | None = None

    @functools.cached_property
    def _result_and_images(self) -> tuple[Any, list[str]]:
        return split_images(parse_if_json((self.step.plain_output or {}).get("result")))

    @property
    def result(self) -> Any:
        """Return a tool's result without its images, or None if it has none."""
        return self._result_and_images[0]

    @property
    def has_images(self) -> bool:
        return bool(self._result_and_images[1])

    @functools.cached_property
    def words(self) -> str:
        """Return the words of a tool's result or error."""
        return _words_of(self.step.error or self.result)

    @property
    def was_shortened(self) -> bool:
        """Say whether a model got only a part of the tool's result: less text, which lacks some of its values."""
        if self.relayed is None:
            return False
        sent = _words_of(self.relayed.text)
        # A result in parts names each part's type, which is not passed on.
        values = (_words_of(leaf) for leaf in json_leaves(self.result) if leaf != "text" and not isinstance(leaf, bool))
        return len(sent) < len(self.words) and any(value not in sent for value in values)


def read_dialogue(steps: Iterable[Step]) -> list[Exchange]:
    """Return what each step adds to the conversation."""
    reader = _Reader()
    return [reader.read(step) for step in steps]


def _words_of(value: Any) -> str:
    """Return a value without its quotes, brackets and layout, so that its JSON and its `repr` are equal."""
    words = _WORD.findall(_ESCAPED_SPACE.sub(" ", as_text(parse_if_json(value))))
    return " ".join(_PYTHON_WORDS.get(word, word) for word in words)


def _spelling(call: ToolCall) -> tuple[str, str]:
    return call.name, json.dumps(call.arguments, sort_keys=True)


def _unseen_in(taken: Taken) -> list[Message]:
    """Return what no request has held. What follows a new turn of the model's is new too, even one more `yes`."""
    sightings = taken.sightings
    turns = [index for index, one in enumerate(sightings) if one.message.role == "assistant"]
    if not turns:
        return taken.prompts + [one.message for one in sightings if one.is_new]
    start = turns[-1] if sightings[turns[-1]].is_new else len(sightings)
    return taken.prompts + [one.message for index, one in enumerate(sightings) if index >= start or not one.most_seen]


class _Reader:
    def __init__(self) -> None:
        self._history = History(lambda entry: read_with_images(with_documents_as_text(entry)))
        # The words of every reply, and of the latest.
        self._replies: set[str] = set()
        self._last_reply: str | None = None
        # What a person has said, and tools have returned, that no model has been sent yet.
        self._unsent_words = ""
        self._unsent_results: deque[Exchange] = deque(maxlen=_MAX_WAITING)
        # By the step that it ran inside of, the last model call's system prompt.
        self._systems: dict[int | None, list[Message]] = {}
        self._calls_by_id: dict[str, Call] = {}
        self._calls_by_spelling: dict[tuple[str, str], Call] = {}
        # The calls that no message has answered and, by tool, those that no step has made.
        self._unanswered: deque[Call] = deque(maxlen=_MAX_WAITING)
        self._unmade: dict[str, deque[Call]] = defaultdict(lambda: deque(maxlen=_MAX_WAITING))

    def read(self, step: Step) -> Exchange:
        exchange = Exchange(step)
        if step.kind == "model":
            self._read_request(exchange)
            self._read_reply(exchange)
        elif step.kind == "user":
            self._unsent_words += f" {exchange.words} "
        else:
            self._read_tool(exchange)
        return exchange

    def _read_tool(self, exchange: Exchange) -> None:
        self._unsent_results.append(exchange)
        waiting = [call for call in self._unmade[exchange.step.name] if not (call.answer or call.made_by)]
        if waiting:
            arguments = exchange.step.plain_input
            call = max(waiting, key=lambda call: agreement(call.asked.arguments, arguments))
            call.made_by, exchange.asked = exchange, call.asked

    def _read_reply(self, exchange: Exchange) -> None:
        exchange.reply = reply = exchange.step.reply
        self._last_reply = _words_of(reply.text)
        self._replies.add(self._last_reply)
        exchange.calls = [self._expect_answer(asked) for asked in reply.tool_calls]
        for call in exchange.calls:
            self._unmade[call.asked.name].append(call)
            self._calls_by_spelling[_spelling(call.asked)] = call

    def _expect_answer(self, asked: ToolCall) -> Call:
        call = Call(asked)
        self._unanswered.append(call)
        if asked.id:
            self._calls_by_id[asked.id] = call
        return call

    def _read_request(self, exchange: Exchange) -> None:
        taken = self._history.take(exchange.step.request)
        messages = _unseen_in(taken)
        exchange.heard += self._system_again(taken, messages, exchange.step)
        # The reply answers the last message, which therefore has to be accounted for even if it is a repeat.
        question = next((one.message for one in taken.sightings[-1:] if one.message.role == "user"), None)
        is_repeat = question is not None and not (messages and messages[-1] is question)
        if question and is_repeat:
            messages.append(question)
        # What is new comes after the model's last turn. One at the very end is only the start of its next.
        turns = [index for index, message in enumerate(messages[:-1]) if message.role == "assistant"]
        for index, message in enumerate(messages):
            is_history = bool(turns) and index <= turns[-1]
            if message.role == "assistant":
                said = self._read_model_turn(message)
            else:
                said = self._read_input(message, exchange.step, continues=bool(turns) and not is_history)
            is_last = index == len(messages) - 1
            if said is None or (said.history == "again" and not is_last):
                continue
            if is_history and message.role not in SYSTEM_ROLES:
                said.history = "handed" if self._last_reply is None else "rewritten"
            elif is_last and is_repeat:
                said.history = "again"
            exchange.heard.append(said)
        self._unsent_words = ""

    def _system_again(self, taken: Taken, unseen: list[Message], step: Step) -> list[Said]:
        """Return the system prompt, if it has changed back to an earlier one."""
        before = self._systems.get(step.parent, [])
        self._systems[step.parent] = taken.system
        return [Said(message, history="again") for message in taken.system if message not in before + unseen]

    def _read_model_turn(self, message: Message) -> Said | None:
        """Return what an assistant's message holds beside the replies of earlier steps."""
        words = _words_of(message.text)
        # A reply of several blocks may be sent back as several messages.
        if words in self._replies or (self._last_reply and f" {words} " in f" {self._last_reply} "):
            message = replace(message, text="")
        calls = [self._expect_answer(asked) for asked in message.tool_calls if not self._is_known(asked)]
        if message.text.strip() or message.images or calls:
            return Said(message, calls)
        return None

    def _is_known(self, asked: ToolCall) -> bool:
        """Say whether the dialogue has this call. An agent may have given it another id, which is then noted."""
        known = self._calls_by_id.get(asked.id)
        if known and known.asked.name == asked.name and (self._last_reply is not None or not known.answer):
            return True
        known = self._calls_by_spelling.get(_spelling(asked))
        if known and asked.id:
            self._calls_by_id[asked.id] = known
        return known is not None

    def _read_input(self, message: Message, step: Step, *, continues: bool) -> Said | None:
        """Return a message that is not the model's own, unless it belongs to an earlier step."""
        if message.role == "tool" and (call := self._call_answered_by(message)):
            if call.answer:
                is_repeat = _words_of(call.answer.text) == _words_of(message.text) and not message.images
                return None if is_repeat else Said(message, history="rewritten")
            call.answer = message
            if call.made_by:
                self._relay([call.made_by], message, step)
            return None
        if message.role in SYSTEM_ROLES or message.images:
            return Said(message)
        words = _words_of(message.text)
        if words and f" {words} " in self._unsent_words:
            return None
        if len(words) > _MIN_QUOTE and words in self._replies:  # one agent's reply, passed on to another
            is_group_chat = step.agent and words == self._last_reply
            return None if is_group_chat else Said(message, history="again")
        if (continues or message.role == "tool") and (results := self._results_wrapped_in(words)):
            self._relay(results, message, step)
            return None
        return Said(message)

    def _call_answered_by(self, message: Message) -> Call | None:
        if message.call_id in self._calls_by_id:
            return self._calls_by_id[message.call_id]
        return next((call for call in self._unanswered if not (call.answer or call.asked.id)), None)

    def _results_wrapped_in(self, words: str) -> list[Exchange]:
        """Return the tools whose results make up nearly all of a message, as in `Observation: RESULT`."""
        found, rest = [], words
        for tool in self._unsent_results:
            result = tool.words
            if result == words:
                return [tool]
            if len(result) > _MIN_QUOTE and result in rest:
                found.append(tool)
                rest = rest.replace(result, "", 1)
        return found if len(rest) <= _MAX_WRAPPING else []

    def _relay(self, tools: list[Exchange], message: Message, step: Step) -> None:
        """Note that a model got these tools' results in one message, and keep that if it says anything else."""
        for tool in tools:
            if tool in self._unsent_results:
                self._unsent_results.remove(tool)
        last = tools[-1]
        if not _is_unchanged(last, message.text) or (message.images and not last.has_images):
            last.relayed, last.relayed_to = message, step.number


def _is_unchanged(tool: Exchange, sent: str) -> bool:
    """Say whether a model was sent a tool's result as it was. Layout counts in a text, but not in JSON."""
    result = tool.result
    if isinstance(result, str) and not tool.step.error:
        return sent.strip() in (result.strip(), json.dumps(result), json.dumps(result, ensure_ascii=False))
    return (_words_of(sent) or "null") == (tool.words or "null")
