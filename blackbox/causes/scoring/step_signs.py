"""Signs that can be read from a step as soon as it is recorded, from itself and the steps before it."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any

from blackbox.causes.known_facts import KnownFacts
from blackbox.causes.normalize import Fact, facts, format_fact, is_tool_like
from blackbox.causes.signals import ADMITS_FAILURE, Sign, failure_in, invented_facts
from blackbox.trace import values
from blackbox.trace.content import Request
from blackbox.trace.links import json_leaves
from blackbox.trace.providers import WRITABLE, Message, Reply
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.transcript import built_in_tools, offered_tools

_GIVES_UP = re.compile(r"\b(?:unable to|cannot|can't|could not|couldn't|not able to|not possible)\b", re.I)
_MAX_UNANSWERED = 50
CUT_SHORT = "its output was cut short"


class StepSigns:
    """Reads a run's steps in order. The work for one does not depend on how many came before."""

    def __init__(self, trace: Trace) -> None:
        self._known = KnownFacts(values.plain(trace.header("arguments")))
        # By the hash of a request's parameters: the names of the tools that it offers.
        self._offered: dict[bytes, set[str]] = {}
        self._asked_for: set[str] = set()
        # By the step that they are inside: the calls made since a model last replied there.
        self._unanswered: dict[int | None, deque[Step]] = defaultdict(lambda: deque(maxlen=_MAX_UNANSWERED))

    def read(self, step: Step, messages: Sequence[Message]) -> list[Sign]:
        """Return the signs against the next step. `messages` are those that are new in a model's request."""
        if step.kind == "model":
            return list(self._read_reply(step, messages))
        return list(self._read_call(step))

    def _read_call(self, step: Step) -> Iterator[Sign]:
        if step.name not in self._asked_for:
            names = sorted(fact for fact in facts(step.sampled_input) - self._known.listed if isinstance(fact, str))
            if new := next((name for name in names if name not in self._known), None):
                text = f"its argument {new} comes from nowhere in the run's inputs"
                yield Sign(step.number, 0.7, text, feature="argument_from_code")
        self._known.add_input(step)
        self._known.add_output(step)
        if is_tool_like(step):
            self._unanswered[step.parent].append(step)

    def _read_reply(self, step: Step, messages: Sequence[Message]) -> Iterator[Sign]:
        body, reply = step.request.body, step.reply
        if body.hash not in self._offered:
            self._offered[body.hash] = _callable_in(step.request)
            self._known.add(body.value["params"])
        for message in messages:
            self._known.add_text(message.text)
        arguments = [call.arguments for call in reply.tool_calls]
        yield from self._facts_from_nowhere(step, reply, arguments)
        self._known.add([reply.text, arguments])
        self._asked_for.update(call.name for call in reply.tool_calls)
        given = self._unanswered.pop(step.parent, ())
        if reply.truncated:
            yield Sign(step.number, 3.0, CUT_SHORT, odd=True, feature="cut_short")
        if step.error or not step.replayable:
            return
        yield from _bad_calls(step, reply, self._offered[body.hash])
        if not reply.tool_calls and step.api in WRITABLE:
            yield from _bad_answer(step, reply.text, given)

    def _facts_from_nowhere(self, step: Step, reply: Reply, arguments: list[Any]) -> Iterator[Sign]:
        # A model may make up what it likes in a letter or in code, but not in an argument that names something.
        names = [leaf for leaf in json_leaves(arguments) if len(str(leaf).split(maxsplit=3)) <= 3]
        if (invented := self._first_invented(names)) is not None:
            text = f"the argument {format_fact(invented)} comes from nowhere in its inputs"
            if isinstance(invented, str):
                yield Sign(step.number, 3.0, text, feature="invented_name")
            else:
                yield Sign(step.number, 2.0, text, feature="invented_number")
        elif (invented := self._first_invented(arguments)) is not None:
            text = f"an argument holds {format_fact(invented)}, which is nowhere in its inputs"
            yield Sign(step.number, 1.5, text, feature="invented_in_text")
        elif not arguments and (stated := self._first_invented(reply.text)) is not None:
            text = f"it states {format_fact(stated)}, which is nowhere in its inputs"
            yield Sign(step.number, 1.5, text, feature="invented_statement")

    def _first_invented(self, value: Any) -> Fact | None:
        return next((fact for fact in invented_facts(value, self._known.listed) if fact not in self._known), None)


def _callable_in(request: Request) -> set[str]:
    return offered_tools(request).keys() | built_in_tools(request)


def _bad_calls(step: Step, reply: Reply, offered: set[str]) -> Iterator[Sign]:
    for call in reply.tool_calls:
        if offered and call.name not in offered:
            yield Sign(step.number, 4.0, f"it calls `{call.name}`, which it was not offered", feature="bad_call")
        if isinstance(call.arguments, str):
            yield Sign(step.number, 4.0, f"its arguments for `{call.name}` are not valid JSON", feature="bad_call")


def _bad_answer(step: Step, text: str, given: Sequence[Step]) -> Iterator[Sign]:
    """Check an answer against the results that the model had just been given."""
    failed = next(filter(failure_in, given), None)
    results = KnownFacts()
    for tool in given:
        results.add_output(tool)
    if not text.strip():
        yield Sign(step.number, 2.5, "its reply is empty", feature="empty_reply")
    elif failed and not ADMITS_FAILURE.search(text):
        yield Sign(step.number, 2.0, f"it answers as if step {failed.number} had not failed", feature="ignores_failure")
    elif not failed and _GIVES_UP.search(text):
        yield Sign(step.number, 0.7, "it says that something cannot be done", feature="gives_up")
    elif results.listed and not any(fact in results for fact in facts(text)):
        words = f"its answer uses nothing from the result of step {given[-1].number}"
        yield Sign(step.number, 0.7, words, feature="ignores_result")
