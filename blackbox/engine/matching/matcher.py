"""Finding the recorded step for a call: by its whole content and its occurrence, never by position or URL."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from blackbox.engine.call import Call
from blackbox.engine.matching.imported import MASK, Resemblance
from blackbox.engine.matching.masks import Likeness
from blackbox.trace import values
from blackbox.trace.compare import Difference, differences
from blackbox.trace.content import Request
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

# Inexact matches are looked for among the next unused steps only, which keeps a long fork linear.
_NEARBY = 200
# A dict with no values: a set that keeps its order.
_Steps = dict[Step, None]


class Matcher:
    def __init__(self, recording: Trace, learn: Callable[[str], object]) -> None:
        self._recording = recording
        self.unused: _Steps = dict.fromkeys(recording.steps)
        self._exact: dict[tuple[Any, ...], _Steps] = defaultdict(dict)
        self._similar: dict[tuple[Any, ...], _Steps] = defaultdict(dict)
        self.children: dict[int | None, list[Step]] = defaultdict(list)
        self.likeness = Likeness(lambda text: text in self._issued, learn)
        self._resemblance = Resemblance(recording, self.likeness) if recording.fidelity else None
        for step in recording.steps:
            self.release(step)
            self.children[step.parent].append(step)

    def _pools(self, kind: str, name: str, request: Request) -> tuple[_Steps, _Steps]:
        length = request.messages.length if request.messages and not self._resemblance else 0
        kind = "tool" if kind == "retrieval" else kind
        name = "" if kind == "model" else name  # it is in the request, and a fork may have renamed the step
        return self._exact[kind, name, request.key], self._similar[kind, name, length]

    def use(self, step: Step) -> None:
        for pool in (self.unused, *self._pools(step.kind, step.name, step.asked or step.request)):
            pool.pop(step, None)

    def release(self, step: Step) -> None:
        for pool in (self.unused, *self._pools(step.kind, step.name, step.asked or step.request)):
            pool[step] = None

    def match(self, call: Call, lane: str, parent: int | None, *, anywhere: bool) -> tuple[Step | None, set[str]]:
        """The unused step that the call repeats, and the masks that were needed to see that.

        Equal calls go to their own lanes first, so threads that ask the same thing each get their own answer.
        """
        exact, similar = self._pools(call.kind, call.name, call.request)
        for step in _by_closeness(exact, lane, parent, anywhere):
            return step, set()
        for step in _by_closeness(list(itertools.islice(similar, _NEARBY)), lane, parent, anywhere):
            if (masks := self.likeness.requests(step.asked or step.request, call.request)) is not None:
                return step, masks
            if self._resemblance and not call.verbatim and not self._resemblance.differences(step, call):
                return step, {MASK}
        return None, set()

    def nearest(self, call: Call, lane: str, parent: int | None) -> Step | None:
        """The unused step that an unknown call most likely stands in place of."""
        siblings = [step for step in self.unused if step.parent == parent and not self.is_optional(step)]
        own = [step for step in siblings if step.lane == lane]
        namesakes = [step for step in siblings if (step.kind, step.name) == (call.kind, call.name)]
        return next(iter(own or namesakes or siblings), None)

    def is_optional(self, step: Step) -> bool:
        """An export has steps that no agent's code has to make again for Blackbox to see."""
        return bool(self._resemblance) and (step.kind == "retrieval" or step.api == "embeddings")

    def contrast(self, step: Step, call: Call) -> list[Difference]:
        if self._resemblance and step.kind == call.kind and (step.kind == "model" or step.name == call.name):
            return self._resemblance.differences(step, call)[:5]
        return _contrast(step, call, self.likeness)

    def descendants(self, step: Step) -> list[Step]:
        return [found for child in self.children.get(step.number, ()) for found in (child, *self.descendants(child))]

    @functools.cached_property
    def _issued(self) -> set[str]:
        return {call.id for step in self._recording.steps if step.kind == "model" for call in step.reply.tool_calls}


def _by_closeness(steps: Iterable[Step], lane: str, parent: int | None, anywhere: bool) -> Iterable[Step]:
    yield from (step for step in steps if step.parent == parent and step.lane == lane)
    yield from (step for step in steps if step.parent == parent and step.lane != lane)
    if anywhere:
        yield from (step for step in steps if step.parent != parent)


def _contrast(step: Step, call: Call, likeness: Likeness) -> list[Difference]:
    """How a call differs from a recorded step, with what would have matched anyway left out."""
    recorded = step.asked or step.request
    if step.kind != call.kind or (not step.api and step.name != call.name):
        return [Difference("call", step.label, f"{call.kind} `{call.name}`")]
    if step.api:
        old, new = recorded.params(), call.request.params()
        for params, body in ((old, recorded.body.value), (new, call.request.body.value)):
            params |= {f"({name})": body[name] for name in ("api", "beta", "model") if name in body}
    else:
        old, new = values.plain(recorded.body.value), values.plain(call.request.body.value)
        if next(differences(old, new), None) is None:
            old, new = recorded.body.value, call.request.body.value  # only the types differ
    return telling(differences(old, new), likeness)


def telling(found: Iterable[Difference], likeness: Likeness) -> list[Difference]:
    def matters(one: Difference) -> bool:
        return not (isinstance(one.old, str) and isinstance(one.new, str)) or likeness.texts(one.old, one.new) is None

    ranked = sorted(itertools.islice(filter(matters, found), 200), key=lambda one: one.field.endswith("id"))
    return ranked[:5]
