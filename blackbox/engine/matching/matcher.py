"""Finding the recorded step that a call repeats. `Matcher.match` is where a request is matched.

A call matches on its whole content, never on its position or its URL. Position would break as soon as two threads
change places, and a URL would hand an edited prompt the answer to the old one.

There are two passes. The first looks the request's hash up among the unused steps. Only if that fails does the second
compare the request with nearby steps field by field, and forgive what no replay can make the same again, such as a
memory address (`masks.py`) or what an export did not keep (`imported.py`).

Equal calls are told apart by occurrence. Say an agent called `get_stock("A")` twice, and got 5 and then 4. Both steps
are in one pool, in their recorded order. The first call takes the first step out of it, so the second call gets 4, and
a third matches nothing. If two threads each made that call, each takes the step of its own lane first.

The invariant: a recorded step answers at most one call. Whether it may answer is for `decision.decide`, and when it
does is for `replayer/order.py`.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from blackbox.engine.call import Call
from blackbox.engine.load_time import date_aliases
from blackbox.engine.matching.imported import EXPORT_MASK, ExportComparer
from blackbox.engine.matching.masks import MaskedComparer
from blackbox.store.redaction import Redactor
from blackbox.trace import values
from blackbox.trace.compare import CALL_ID_KEYS, Difference, aligned_differences, differences
from blackbox.trace.content import Request
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

# Inexact matches are looked for among the next unused steps only, which keeps a long fork linear.
_NEARBY = 200
# A dict with no values: a set that keeps its order.
_Steps = dict[Step, None]
_MAX_DIFFERENCES = 200
_CALL_ID = re.compile(rf"(?:messages|input)\[\d+\]\.(?:(?:tool_calls|content)\[\d+\]\.)?(?:{'|'.join(CALL_ID_KEYS)})")


class Matcher:
    def __init__(self, recording: Trace, redactor: Redactor) -> None:
        self._recording = recording
        self.unused: _Steps = dict.fromkeys(recording.steps)
        self.children: dict[int | None, list[Step]] = defaultdict(list)
        self.comparer = MaskedComparer(lambda call_id: call_id in self._issued_ids, redactor, date_aliases(recording))
        self._export_comparer = ExportComparer(recording, self.comparer) if recording.fidelity else None
        # The unused steps by their request's hash, and by its shape alone.
        self._by_hash: dict[tuple[Any, ...], _Steps] = defaultdict(dict)
        self._by_shape: dict[tuple[Any, ...], _Steps] = defaultdict(dict)
        # Looked up once, since a resume rewrites the requests of its steps when it learns a secret.
        self._pools_of = {
            step: self._pools(step.kind, step.name, step.asked or step.request) for step in recording.steps
        }
        for step in recording.steps:
            self.release(step)
            self.children[step.parent].append(step)

    def match(self, call: Call, lane: str, parent: int | None, *, anywhere: bool) -> tuple[Step | None, set[str]]:
        """Return the unused step that the call repeats, and the masks that were needed to see that.

        With `anywhere`, the step may have been made inside another step than `parent`.
        """
        same_hash, same_shape = self._pools(call.kind, call.name, call.request)
        if exact := next(_closest_first(same_hash, lane, parent, anywhere), None):
            return exact, set()
        nearby = list(itertools.islice(same_shape, _NEARBY))
        for step in _closest_first(nearby, lane, parent, anywhere):
            # Where a fork changed a step's request, `asked` is the one that the agent made, and makes again.
            masks = self.comparer.requests(step.asked or step.request, call.request)
            if masks is not None:
                return step, masks
            if self._export_comparer and not call.verbatim and not self._export_comparer.differences(step, call):
                return step, {EXPORT_MASK}
        for step in _closest_first(nearby, lane, parent, anywhere):
            # A step that was not taken at the tool's function has the arguments as the model or a framework had them.
            for spelling in call.spellings if step.rebuilt or not self._was_taken_at_functions else ():
                if (masks := self.comparer.requests(step.asked or step.request, spelling)) is not None:
                    return step, masks
        return None, set()

    def use(self, step: Step) -> None:
        """Take the step out of matching."""
        for pool in (self.unused, *self._pools_of[step]):
            pool.pop(step, None)

    def release(self, step: Step) -> None:
        """Let the step be matched."""
        for pool in (self.unused, *self._pools_of[step]):
            pool[step] = None

    def _pools(self, kind: str, name: str, request: Request) -> tuple[_Steps, _Steps]:
        """Return the unused steps with this very request, and those with one that could be alike."""
        length = 0
        if request.messages and not self._export_comparer:
            length = request.messages.length
        if kind == "retrieval":
            kind = "tool"
        if kind == "model":
            name = ""  # it is in the request, and a fork may have renamed the step
        elif kind == "http":
            name = name.partition("/")[0]  # the path is in the request, and may hold a secret that only one side hides
        return self._by_hash[kind, name, request.key], self._by_shape[kind, name, length]

    def nearest(self, call: Call, lane: str, parent: int | None) -> Step | None:
        """Return the unused step that an unknown call most likely stands in place of."""
        siblings = [step for step in self.unused if step.parent == parent and not self.is_optional(step)]
        same_lane = [step for step in siblings if step.lane == lane]
        same_name = [step for step in siblings if (step.kind, step.name) == (call.kind, call.name)]
        return next(iter(same_lane or same_name or siblings), None)

    def is_optional(self, step: Step) -> bool:
        """Say whether this is a step of an export that the agent's code makes where Blackbox may not see it."""
        return bool(self._export_comparer) and (step.kind == "retrieval" or step.api == "embeddings")

    def differences(self, step: Step, call: Call) -> list[Difference]:
        """Return how a call differs from a recorded step, with what would have matched anyway left out."""
        if self._export_comparer and step.kind == call.kind and (step.kind == "model" or step.name == call.name):
            return self._export_comparer.differences(step, call, aligned=True)[:_MAX_DIFFERENCES]
        if step.kind != call.kind or (not step.api and step.name != call.name):
            return [Difference("call", step.label, f"{call.kind} `{call.name}`")]
        recorded = step.asked or step.request
        if step.api:
            old, new = _all_parameters(recorded), _all_parameters(call.request)
        else:
            old, new = values.plain(recorded.body.value), values.plain(call.request.body.value)
            if next(differences(old, new), None) is None:  # only the types differ
                old, new = recorded.body.value, call.request.body.value
        return worth_showing(aligned_differences(old, new), self.comparer)

    def descendants(self, step: Step) -> list[Step]:
        found = []
        for child in self.children.get(step.number, ()):
            found += [child, *self.descendants(child)]
        return found

    @functools.cached_property
    def _was_taken_at_functions(self) -> bool:
        return any(step.sought for step in self._recording.steps)

    @functools.cached_property
    def _issued_ids(self) -> set[str]:
        return {call.id for step in self._recording.steps if step.kind == "model" for call in step.reply.tool_calls}


def _closest_first(steps: Iterable[Step], lane: str, parent: int | None, anywhere: bool) -> Iterator[Step]:
    yield from (step for step in steps if step.parent == parent and step.lane == lane)
    yield from (step for step in steps if step.parent == parent and step.lane != lane)
    if anywhere:
        yield from (step for step in steps if step.parent != parent)


def _all_parameters(request: Request) -> dict[str, Any]:
    """Return a request's parameters, and in brackets what it has outside its body."""
    body = request.body.value
    return request.params() | {f"({name})": body[name] for name in ("api", "beta", "model") if name in body}


def worth_showing(found: Iterable[Difference], comparer: MaskedComparer) -> list[Difference]:
    """Return the differences that no mask forgives, with ids last. A call's id counts only if nothing else differs."""

    def is_real(one: Difference) -> bool:
        if isinstance(one.old, str) and isinstance(one.new, str):
            return comparer.texts(one.old, one.new) is None
        return True

    real = sorted(filter(is_real, found), key=lambda one: one.field.endswith("id"))
    in_content = [one for one in real if not _CALL_ID.fullmatch(one.field)]
    return (in_content or real)[:_MAX_DIFFERENCES]
