"""Whether a tool would work on the same things as its recorded step did, apart from its arguments.

A call's `context` has a fingerprint for each variable, attribute or item that its code reads (`capture/state`). Its
outcome names the files and tables that it read (`engine/opened.py`).
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from blackbox.engine.call import Call
from blackbox.engine.opened import Opened
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

# In place of a fingerprint: only served steps have changed it, though the change could not be made here.
AS_RECORDED = "="
# Before a label: the tool only assigns to the place. That matters where it made no change to be repeated.
ASSIGNED = "assigns "
# In place of a fingerprint: the value is too large to be compared whole.
INEXACT = "~"
# After the fingerprint of a list comes this, and its length. One that is only added to has nothing but that.
LENGTH = ":"


@dataclass(frozen=True)
class Difference:
    what: str
    # Otherwise it is only unknown whether it is the same.
    is_certain: bool


class HiddenInputs:
    def __init__(self, recording: Trace, trace: Trace, opened: Opened) -> None:
        self._recording = recording
        self._trace = trace
        self._opened = opened
        # The places that have all the recorded changes already, and cannot be taken back.
        self.stays_as_left: set[str] = set()
        self._drift: set[tuple[str, str, str]] = set()

    def note_drift(self, call: Call, match: Step) -> None:
        """Take note of what differs although the run has changed nothing yet: it has changed since the recording."""
        then = match.context.value if match.context else {}
        self._drift |= {(label, then[label], call.context[label]) for label in then.keys() & call.context.keys()}

    def difference(self, call: Call, match: Step, inside: list[Step], *, is_trial: bool) -> Difference | None:
        """Return what the call would find otherwise than the step did, the certain before the unknown.

        A trial asks what would have happened then. So to it, data that has been corrected since is still as it was.
        """
        if self._recording.imported:
            return None
        then = match.context.value if match.context else {}
        repeated = {ASSIGNED + label for label in match.outcome.get("state", ())}
        repeated |= {label for label in call.context.keys() ^ then.keys() if label.startswith(ASSIGNED)}
        now, then = ({label: one[label] for label in one.keys() - repeated} for one in (call.context, then))
        found = list(self._in_memory(now, then))
        found += [Difference(*change) for change in self._opened.changed_since(match, by_this_run=is_trial)]
        # What the tools inside it read can only be compared by going there.
        known = call.context.keys()
        found += [Difference(step.name, False) for step in inside if step.context and step.context.value.keys() - known]
        return max(found, key=lambda difference: difference.is_certain, default=None)

    def _in_memory(self, now: dict[str, str], then: dict[str, str]) -> Iterator[Difference]:
        waived = [label for label, mark in now.items() if mark == AS_RECORDED]
        for label in sorted(now.keys() | then.keys()):
            if any(label == other or _is_inside(label, other) for other in waived):
                continue
            if label not in now or label not in then:
                # One side got further along the same path, so what is on the way differs.
                others = then if label in now else now
                is_on_path = any(_is_inside(label, other) or _is_inside(other, label) for other in others)
                yield Difference(label, is_on_path and label in now and not self.is_left_over(label, now[label]))
            elif now[label] != then[label]:
                if (label, then[label], now[label]) not in self._drift and not self.is_left_over(label, now[label]):
                    yield Difference(label.removeprefix(ASSIGNED), True)
            elif now[label].startswith(INEXACT):
                yield Difference(label, False)

    def is_left_over(self, label: str, fingerprint: str) -> bool:
        """Say whether a value is just as the recording left it, which it is in a re-run from that same process."""
        label = label.removeprefix(ASSIGNED)
        last = self._as_left.get(label)
        if last is None or not _is_alike(last, fingerprint):
            return False
        if label in self.stays_as_left:
            return True
        return not any(label in step.outcome.get("state", ()) for step in self._trace.steps if step.kind == "tool")

    @functools.cached_property
    def _as_left(self) -> dict[str, str]:
        tools = (step for step in self._recording.steps if step.kind == "tool")
        return {label: change["now"] for step in tools for label, change in step.outcome.get("state", {}).items()}


def leaves_state(step: Step, inside: list[Step]) -> bool:
    """Say whether serving the step would leave out a change to the agent's state: its own, or one made inside it."""
    own = step.outcome.get("state", {}) if step.kind == "tool" else {}
    if any("change" not in change and not change.get("lazy") for change in own.values()):
        return True
    return any(other.kind == "tool" and other.outcome.get("state", {}).keys() - own.keys() for other in inside)


def _is_inside(label: str, other: str) -> bool:
    return label.startswith((f"{other}.", f"{other}["))


def _is_alike(one: str, other: str) -> bool:
    if one.startswith(LENGTH) or other.startswith(LENGTH):
        return LENGTH in one and one.partition(LENGTH)[1:] == other.partition(LENGTH)[1:]
    return one == other
