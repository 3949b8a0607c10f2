"""Which step used whose output.

Only what is new in a step's input is looked at, and a value links to the step that first produced it, so links grow
linearly with the run. A tool call and its result are tied by the request for it. Everything else is tied by content:
a whole value, a distinctive token such as an id, or a run of words. A value that was in a prompt before any step
produced it came from outside and links nowhere. This is evidence, not proof: a value that the agent's code
transforms beyond recognition leaves no link.
"""

from __future__ import annotations

import functools
import heapq
import itertools
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any

from blackbox.trace.content import parsed
from blackbox.trace.providers import Message, ToolCall
from blackbox.trace.step import Step
from blackbox.trace.transcript import new_messages

_TOKEN = re.compile(r"\w+(?:[-.@/:]\w+)*")
_PHRASE = 5
_MAX_TEXT = 100_000
_OUTSIDE = 0


def find_links(steps: Sequence[Step]) -> list[list[int]]:
    linker, fresh = _Linker(), new_messages(steps)
    running: list[tuple[float, int]] = []
    links = []
    for step in steps:
        while running and running[0][0] <= step.started + 1e-7:
            linker.produced(steps[heapq.heappop(running)[1] - 1])
        used = linker.model(fresh[step.number]) if step.kind == "model" else linker.tool(step)
        links.append(sorted(used - {_OUTSIDE}))
        if step.seconds is not None:
            # An agent may act on a streamed reply before the stream has ended.
            early = step.outcome.get("stream") or "reply" in step.outcome  # an export does not say if it was
            heapq.heappush(running, (step.started + (0 if early else step.seconds), step.number))
    return links


def leaves(value: Any) -> Iterator[Any]:
    """The strings, numbers and booleans in a JSON value, looking inside strings that hold JSON."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from leaves(item)
    elif (inner := parsed(value)) is not value:
        yield from leaves(inner)
    elif value is not None:
        yield value


def words(leaf: Any) -> list[str]:
    if isinstance(leaf, float) and leaf.is_integer():
        leaf = int(leaf)
    return list(_words_in(str(leaf)[:_MAX_TEXT]))


@functools.lru_cache(maxsize=16)
def _words_in(text: str) -> list[str]:
    return _TOKEN.findall(text.lower())


def _distinctive(word: str) -> bool:
    return len(word) >= 3 and ("@" in word or any(c.isdigit() for c in word))


class _Linker:
    def __init__(self) -> None:
        self._first: dict[Any, int] = {}
        self._requested: dict[str, deque[tuple[int, ToolCall]]] = defaultdict(lambda: deque(maxlen=200))
        self._asker: dict[str, int] = {}
        self._answerer: dict[str, int] = {}
        # Outputs that no model has been shown yet. They explain short values, which say too little to be indexed.
        self._unread: deque[tuple[int, str]] = deque(maxlen=50)

    def produced(self, step: Step) -> None:
        output: Any = step.plain_output
        if step.kind == "model":
            reply = step.reply
            output = [reply.text, *(call.arguments for call in reply.tool_calls)]
            for call in reply.tool_calls:
                self._requested[call.name].append((step.number, call))
                self._asker[call.id] = step.number
        self._trace(output, step.number)
        self._unread.append((step.number, _flat(output)))

    def tool(self, step: Step) -> set[int]:
        arguments = step.plain_input
        texts = [text for text in map(_flat, leaves(arguments)) if text.strip() and self._first.get(text) != _OUTSIDE]
        used = self._trace(arguments, _OUTSIDE)
        waiting = self._requested[step.name]
        if waiting:
            asker, call = max(waiting, key=lambda entry: (_agreement(entry[1].arguments, arguments), entry[0]))
            waiting.remove((asker, call))
            self._answerer[call.id] = step.number
            return used | {asker}
        # The agent's own code made the call, perhaps from what a model wrote in prose.
        for text in texts:
            sources = [number for number, output in self._unread if text in output]
            if sources and self._first.get(text, _OUTSIDE) == _OUTSIDE:
                used.add(sources[-1])
                self._first[text] = sources[-1]
        return used

    def model(self, messages: list[Message]) -> set[int]:
        used: set[int] = set()
        for message in messages:
            if message.call_id in self._answerer:
                used.add(self._answerer.pop(message.call_id))
                continue
            askers = {self._asker[call.id] for call in message.tool_calls if call.id in self._asker}
            text = _flat(message.text)
            quoted = [entry for entry in self._unread if entry[1].strip() and entry[1] in text]
            if whole := [entry for entry in quoted if entry[1] == text]:
                quoted = whole[:1] if message.role == "tool" else whole[-1:]
            for entry in quoted:
                self._unread.remove(entry)
            used |= askers | {number for number, _ in quoted}
            if not askers and not whole:
                used |= self._trace(message.text, _OUTSIDE)
        self._unread = deque((entry for entry in self._unread if entry[0] not in used), maxlen=50)
        return used

    def _trace(self, value: Any, owner: int) -> set[int]:
        """The first sources of what `value` holds. What has none yet now belongs to `owner`."""
        sources: set[int] = set()
        for leaf in leaves(value):
            found = words(leaf)
            keys: list[Any] = list(filter(_distinctive, itertools.filterfalse(str.isalpha, found)))
            keys += map(hash, zip(*(found[i:] for i in range(_PHRASE)), strict=False))
            if isinstance(leaf, str) and len(leaf) >= 3 and 0 < len(found) < _PHRASE:
                keys.append(_flat(leaf))
            sources.update(map(self._first.setdefault, keys, itertools.repeat(owner)))
            # Short values quoted inside longer text.
            for size in range(1, _PHRASE) if owner == _OUTSIDE else ():
                for i in range(len(found) - size + 1):
                    phrase = f" {' '.join(found[i : i + size])} "
                    if size > 1 or len(found) < _PHRASE:
                        sources.add(self._first.get(phrase, _OUTSIDE))
                    if size == 1:
                        self._first.setdefault(phrase, _OUTSIDE)
        return sources


def _flat(value: Any) -> str:
    return f" {' '.join(itertools.chain.from_iterable(map(words, leaves(value))))} "


def _agreement(requested: Any, arguments: dict[str, Any]) -> int:
    if not isinstance(requested, dict):
        return 0
    return sum(1 if arguments.get(name) == value else -1 for name, value in requested.items())
