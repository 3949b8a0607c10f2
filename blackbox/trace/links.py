"""Which step used whose output.

Only what is new in a step's input is looked at, and a value links to the step that first produced it, so links grow
linearly with the run. A tool call and its result are tied by the request for it. Everything else is tied by content:
a whole value, a distinctive token such as an id, or a run of words. A value that was in a prompt before any step
produced it came from outside and links nowhere. This is evidence, not proof: a value that the agent's code
transforms beyond recognition leaves no link.

Say step 1, a model, asks for `get_order`, and step 2 returns `{"customer": "c-481"}`. The agent's own code then calls
`get_customer("c-481")` as step 3. Step 2 uses step 1, which asked for it. Step 3 uses step 2, where `c-481` first
appeared. The invariant: a step's output is indexed only once the agent could have seen it, so a step never uses a later
one, nor a tool that was still running beside it.
"""

from __future__ import annotations

import functools
import heapq
import itertools
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any

from blackbox.trace.asked import agreement
from blackbox.trace.content import parse_if_json
from blackbox.trace.large import LARGE, Haystack, is_large, sample_text
from blackbox.trace.providers import Message, ToolCall
from blackbox.trace.step import Step
from blackbox.trace.transcript import new_messages

_TOKEN = re.compile(r"\w+(?:[-.@/:]\w+)*")
_PHRASE_WORDS = 5
_MAX_TEXT = 100_000
# In place of a step's number, for a value that no step produced.
_OUTSIDE = 0
_MAX_WAITING_CALLS = 200
_MAX_UNREAD = 50
# How many of the new ids and texts in one value are looked for in the large outputs before it.
_MAX_SOUGHT = 8
# Times are rounded, so a step that ends this close to the start of another ended before it.
_SAME_MOMENT = 1e-7


def find_links(steps: Sequence[Step]) -> list[list[int]]:
    """Return, for each step, the numbers of the steps whose output it used."""
    linker = _Linker()
    messages = new_messages(steps)
    # A heap of the steps that are not yet indexed: when the agent could see each one's output, and its number.
    running: list[tuple[float, int]] = []
    links = []
    for step in steps:
        while running and running[0][0] <= step.started + _SAME_MOMENT:
            _, finished = heapq.heappop(running)
            linker.add_output(steps[finished - 1])
        used = linker.link_model(messages[step.number]) if step.kind == "model" else linker.link_tool(step)
        links.append(sorted(used - {_OUTSIDE}))
        if step.seconds is None:
            continue
        # An agent may act on a streamed reply before the stream has ended. An export does not say if it was streamed.
        if step.sampled_outcome.get("stream") or "reply" in step.sampled_outcome:
            heapq.heappush(running, (step.started, step.number))
        else:
            heapq.heappush(running, (step.started + step.seconds, step.number))
    return links


def json_leaves(value: Any) -> Iterator[Any]:
    """Yield the strings, numbers and booleans in a JSON value, looking inside strings that hold JSON."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from json_leaves(item)
    elif (inner := parse_if_json(value)) is not value:
        yield from json_leaves(inner)
    elif value is not None:
        yield value


def words(leaf: Any) -> list[str]:
    """Split a value into lower-case words. An id, an address or a path stays one word."""
    if isinstance(leaf, float) and leaf.is_integer():
        leaf = int(leaf)
    return list(_words_in(str(leaf)[:_MAX_TEXT]))


@functools.lru_cache(maxsize=16)
def _words_in(text: str) -> list[str]:
    return _TOKEN.findall(text.lower())


def _is_distinctive(word: str) -> bool:
    return len(word) >= 3 and ("@" in word or any(c.isdigit() for c in word))


class _Linker:
    def __init__(self) -> None:
        # By token, phrase or short value: the step that first produced it.
        self._first_source: dict[Any, int] = {}
        # By tool: the calls that models asked for and that have not been made, each with the model's step.
        self._requested: dict[str, deque[tuple[int, ToolCall]]] = defaultdict(lambda: deque(maxlen=_MAX_WAITING_CALLS))
        # By a call's id: the model's step that asked for it, and the tool's step that made it.
        self._requested_by: dict[str, int] = {}
        self._answered_by: dict[str, int] = {}
        # Outputs that no model has been shown yet. They explain short values, which say too little to be indexed.
        self._unread: deque[tuple[int, str]] = deque(maxlen=_MAX_UNREAD)
        # The large outputs, of which only samples are indexed, each with its step.
        self._large: list[tuple[int, Haystack]] = []

    def add_output(self, step: Step) -> None:
        output: Any = step.sampled_output
        if step.kind == "model":
            reply = step.reply
            output = [reply.text, *(call.arguments for call in reply.tool_calls)]
            for call in reply.tool_calls:
                self._requested[call.name].append((step.number, call))
                self._requested_by[call.id] = step.number
            self._index_from_large(output)
        elif is_large(step.response):
            self._large.append((step.number, Haystack(step.response.data)))
        self._find_sources(output, step.number)
        self._unread.append((step.number, _flatten(output)))

    def link_tool(self, step: Step) -> set[int]:
        arguments = step.sampled_input
        if not is_large(step.request.body):
            self._index_from_large(arguments)
        texts = [
            text
            for text in map(_flatten, json_leaves(arguments))
            if text.strip() and self._first_source.get(text) != _OUTSIDE
        ]
        used = self._find_sources(arguments, _OUTSIDE)
        waiting = self._requested[step.name]
        if waiting:
            asker, call = max(waiting, key=lambda entry: (agreement(entry[1].arguments, arguments), entry[0]))
            waiting.remove((asker, call))
            self._answered_by[call.id] = step.number
            return used | {asker}
        # The agent's own code made the call, perhaps from what a model wrote in prose.
        for text in texts:
            sources = [number for number, output in self._unread if text in output]
            if sources and self._first_source.get(text, _OUTSIDE) == _OUTSIDE:
                used.add(sources[-1])
                self._first_source[text] = sources[-1]
        return used

    def link_model(self, messages: list[Message]) -> set[int]:
        used: set[int] = set()
        for message in messages:
            if message.call_id in self._answered_by:
                used.add(self._answered_by.pop(message.call_id))
                continue
            askers = {self._requested_by[call.id] for call in message.tool_calls if call.id in self._requested_by}
            said = sample_text(message.text)
            text = _flatten(said)
            quoted = [(number, output) for number, output in self._unread if output.strip() and output in text]
            whole = [(number, output) for number, output in quoted if output == text]
            if whole:
                # Of equal outputs, tools' results come back in order, whereas anything else quotes the latest.
                quoted = whole[:1] if message.role == "tool" else whole[-1:]
            for entry in quoted:
                self._unread.remove(entry)
            used |= askers | {number for number, _ in quoted}
            if not askers and not whole:
                if len(message.text) <= LARGE:
                    self._index_from_large(said)
                used |= self._find_sources(said, _OUTSIDE)
        self._unread = deque((entry for entry in self._unread if entry[0] not in used), maxlen=_MAX_UNREAD)
        return used

    def _index_from_large(self, value: Any) -> None:
        """Give a large output the ids and the opening words of `value` that it holds outside its sample."""
        if not self._large:
            return
        # By its key in the index, the words to look for.
        sought: dict[Any, list[str]] = {}
        for leaf in json_leaves(value):
            found = words(leaf)
            sought |= {word: [word] for word in found if _is_distinctive(word)}
            if len(found) >= _PHRASE_WORDS:
                sought[hash(tuple(found[:_PHRASE_WORDS]))] = found[:_PHRASE_WORDS]
            elif isinstance(leaf, str) and len(leaf) >= 3 and found:
                sought[_flatten(leaf)] = found
        for key in itertools.islice(itertools.filterfalse(self._first_source.__contains__, sought), _MAX_SOUGHT):
            phrase = " ".join(sought[key])
            for number, haystack in self._large:
                if any(f" {phrase} " in f" {' '.join(words(text))} " for text in haystack.around(phrase)):
                    self._first_source[key] = number
                    break

    def _find_sources(self, value: Any, owner: int) -> set[int]:
        """Return the steps that first produced what `value` holds. What is new belongs to `owner` from here on."""
        sources: set[int] = set()
        for leaf in json_leaves(value):
            found = words(leaf)
            keys: list[Any] = list(filter(_is_distinctive, itertools.filterfalse(str.isalpha, found)))
            keys += map(hash, zip(*(found[i:] for i in range(_PHRASE_WORDS)), strict=False))
            if isinstance(leaf, str) and len(leaf) >= 3 and 0 < len(found) < _PHRASE_WORDS:
                keys.append(_flatten(leaf))
            sources.update(map(self._first_source.setdefault, keys, itertools.repeat(owner)))
            if owner == _OUTSIDE:
                sources |= self._find_quoted(found)
        return sources

    def _find_quoted(self, found: list[str]) -> set[int]:
        """Return the sources of the short values that these words of an input quote."""
        sources = set()
        for size in range(1, _PHRASE_WORDS):
            for i in range(len(found) - size + 1):
                phrase = f" {' '.join(found[i : i + size])} "
                if size > 1 or len(found) < _PHRASE_WORDS:
                    sources.add(self._first_source.get(phrase, _OUTSIDE))
                if size == 1:
                    self._first_source.setdefault(phrase, _OUTSIDE)
        return sources


def _flatten(value: Any) -> str:
    """Return a value's words with a space around each, so that `in` matches only whole words."""
    return f" {' '.join(itertools.chain.from_iterable(map(words, json_leaves(value))))} "
