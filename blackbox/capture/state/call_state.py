"""The hidden inputs of one call of a tool, and what the call does to them.

Before the call, each place that it reads gets a fingerprint, which the step keeps as its `context`. A fork compares
those before it serves the step. What the call has changed goes into the outcome, and serving the step changes it again.

A change that cannot be written down leaves its place *unbuilt* in a re-run that serves the step. Nothing may then be
executed that reads the place, since it would compute with a value that the real agent never had.
"""

from __future__ import annotations

import contextlib
import copy
import hashlib
import weakref
from dataclasses import dataclass, field
from typing import Any

from blackbox.capture import graphs
from blackbox.capture.arguments import Arguments
from blackbox.capture.hooks import HookSite, catching_misfit
from blackbox.capture.state.changes import Change, NotData, change_between, repeat
from blackbox.capture.state.places import Place, Reached, reached_by
from blackbox.capture.state.shadows import Opaque, Shadows, Tail, is_exact
from blackbox.engine.call import Call
from blackbox.engine.replayer.hidden_inputs import AS_RECORDED, INEXACT, LENGTH
from blackbox.engine.scope import Scope, Turn, within
from blackbox.engine.session import Session, session_of
from blackbox.sandbox import confinement
from blackbox.store.secrets import PLACEHOLDER
from blackbox.trace.compare import ABSENT
from blackbox.trace.content import digest

_SITE = HookSite("a tool's state")
_MAX_REMEMBERED = 2000
# The calls that are under way in this process and may change something.
_changing: weakref.WeakSet[CallState] = weakref.WeakSet()


@dataclass
class _Unbuilt:
    tool: str
    place: Place
    # What the place has had instead since, to tell when other code has built it after all.
    shadow: Any


@dataclass
class _RunState:
    unbuilt: dict[tuple[int, Any], _Unbuilt] = field(default_factory=dict)
    # By the hash of a shadow's text, that of the text without its secrets.
    fingerprints: dict[bytes, str] = field(default_factory=dict)


class CallState:
    def __init__(self, session: Session, reached: dict[str, Reached], call_id: str) -> None:
        self._session = session
        self._run: _RunState = session.memo.setdefault(_RunState, _RunState())
        self._call_id = call_id
        self._reached = {self._label(label): one for label, one in _outermost(reached).items()}
        self._before = self._shadows(self._reached)
        # The objects that it may change, and those of them that a call of another run may have changed meanwhile.
        self._targets = {label: one.place.identity for label, one in self._reached.items() if one.writes}
        self._shared: set[tuple[int, Any]] = set()
        self._alone_since = session.alone_since if self._targets else None
        if self._targets:
            for other in list(_changing):
                if other._session is not session:
                    common = set(other._targets.values()) & set(self._targets.values())
                    self._shared |= common
                    other._shared |= common
            _changing.add(self)

    @staticmethod
    def of(scope: Scope, function: Any, arguments: Arguments, call_id: str) -> CallState | None:
        """Look at what a call of the function is about to use. Return None if that is nothing but its arguments."""
        if function is None:
            return None
        session = session_of(scope)
        given = {name: Place(name, None, value, is_argument=True) for name, value in arguments.visible.items()}
        given |= {name: Place(name, None, value) for name, value in arguments.hidden.items()}
        with catching_misfit(_SITE, scope), within(None):
            if reached := reached_by(function, given, graphs.lookups(session)):
                return CallState(session, reached, call_id)
        return None

    def _label(self, label: str) -> str:
        return str(self._session.redactor.redact(label)) if "[" in label else label

    def _redact(self, tree: Any) -> Any:
        """Hide the secrets in something that is not stored. The run learns none from it, having never met them."""
        redactor = copy.copy(self._session.redactor)
        redactor.on_learned = None
        return redactor.redact(tree)

    def _shadows(self, reached: dict[str, Reached]) -> dict[str, Any]:
        maker, shadows = Shadows(), {}
        for label, one in reached.items():
            value = one.place.get()
            if value is ABSENT:
                shadows[label] = ABSENT
            elif type(value) is list and not one.reads:
                shadows[label] = Tail(len(value))
            else:
                shadows[label] = maker.of(value)
        return shadows

    def _fingerprint(self, label: str, shadow: Any) -> str:
        """Return a short hash that is the same in another process, whatever keys that has and ids its model gives."""
        if isinstance(shadow, Tail):
            return f"{LENGTH}{shadow.size}"
        text = "nothing" if shadow is ABSENT else repr(shadow)
        if self._call_id:
            text = text.replace(repr(self._call_id), "its id")
        name = label.rpartition(".")[2].strip("]'").rpartition("'")[2]
        known, key = self._run.fingerprints, digest(f"{name} {text}".encode(errors="replace"))
        if key not in known:
            if len(known) > _MAX_REMEMBERED:
                known.clear()
            if type(shadow) is str and shadow != self._call_id:
                text = self._redact({name: shadow})[name]
            else:
                text = self._redact(text)
            text = PLACEHOLDER.sub("a secret", text)
            known[key] = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
        if not is_exact(shadow):
            return INEXACT + known[key]
        return f"{known[key]}{LENGTH}{len(shadow)}" if isinstance(shadow, list) else known[key]

    def describe(self, call: Call) -> None:
        """Give the call its context, and say if it needs something that is unbuilt."""
        for label, one in self._reached.items():
            shadow = self._before[label]
            if not one.reads:
                continue
            if unbuilt := self._unbuilt_around(one.place):
                call.context[label] = AS_RECORDED
                if not one.is_lazy:
                    call.lacks_state_of = unbuilt.tool
            elif not isinstance(shadow, Opaque) and not (one.is_lazy and _is_empty_or_no_data(shadow)):
                call.context[label] = self._fingerprint(label, shadow)

    def _unbuilt_around(self, place: Place) -> _Unbuilt | None:
        """Return what is unbuilt at this place, around it or inside it."""
        if not self._run.unbuilt:
            return None
        own, value = {one.identity for one in _with_owners(place)}, place.get()
        for identity, unbuilt in list(self._run.unbuilt.items()):
            if self._shadows({"": Reached(unbuilt.place, reads=True)})[""] != unbuilt.shadow:
                del self._run.unbuilt[identity]
            elif identity in own or any(one.get() is value for one in _with_owners(unbuilt.place.owner)):
                return unbuilt
        return None

    def changes(self) -> dict[str, Any]:
        """Return what the call has changed, as its outcome is to keep it."""
        _changing.discard(self)
        changed = {}
        with catching_misfit(_SITE, self._session.root), within(None):
            after = self._shadows({label: self._reached[label] for label in self._targets})
            for label, shadow in after.items():
                before = self._before[label]
                if shadow != before:
                    prints = {"was": self._fingerprint(label, before), "now": self._fingerprint(label, shadow)}
                    changed[label] = prints | self._change_at(label, shadow)
        return {"state": changed} if changed else {}

    def _change_at(self, label: str, after: Any) -> dict[str, Any]:
        one = self._reached[label]
        if not self._may_hold_others_work(label):
            with contextlib.suppress(NotData):
                change = change_between(self._before[label], after, one.place.get())
                named = {str(one.place.key) if one.place.owner else "": _by_name(change)}
                if self._redact(named) is named:
                    return {"change": change}
        return {"lazy": True} if one.is_lazy else {}

    def _may_hold_others_work(self, label: str) -> bool:
        """Say whether another run of this process may have made the change, which must then stay out of this one."""
        place = self._reached[label].place
        is_whole_variable = place.is_global and "[" not in place.label
        is_crowded = self._alone_since is None or self._alone_since != self._session.alone_since
        return self._targets[label] in self._shared or (is_whole_variable and is_crowded)

    def restore(self, turn: Turn) -> None:
        """Make the changes of the step that is being served."""
        _changing.discard(self)
        outcome = turn.outcome.value if turn.outcome else {}
        for label, recorded in outcome.get("state", {}).items():
            one = self._reached.get(label)
            if one is None or self._session.imported:
                continue
            with within(None):
                try:
                    self._restore(label, one.place, recorded)
                except Exception:  # the value may have any shape by now
                    self._leave_unbuilt(turn, one.place, recorded)

    def _restore(self, label: str, place: Place, recorded: dict[str, Any]) -> None:
        if "change" not in recorded:
            raise NotData
        session = self._session
        fingerprint = self._fingerprint(label, self._before[label])
        # The private copy of a process may have whatever its earlier runs have left there.
        may_overwrite = confinement.covers_process() and (
            session.must_follow_recording or session.is_left_over(label, fingerprint)
        )
        if fingerprint == recorded["was"] or may_overwrite:
            repeat(recorded["change"], place, session.rebuild, exactly=True)
        elif not (session.must_follow_recording or session.is_left_over(label, fingerprint)):
            repeat(recorded["change"], place, session.rebuild, exactly=False)
        # Otherwise this is the very process that made the change, and it still has it.

    def _leave_unbuilt(self, turn: Turn, place: Place, recorded: dict[str, Any]) -> None:
        shadow = self._shadows({"": Reached(place, reads=True)})[""]
        if not recorded.get("lazy") and self._fingerprint(place.label, shadow) != recorded["now"]:
            self._run.unbuilt[place.identity] = _Unbuilt(turn.call.name, place, shadow)
            why = "which could not be recorded"
            self._session.note(f"`{turn.call.name}` was served without its change to `{place.label}`, {why}.")


def _outermost(reached: dict[str, Reached]) -> dict[str, Reached]:
    """Leave out the places that are used only as one around them is too, so that no change is made twice."""
    for one in reached.values():
        around = [reached[owner.label] for owner in _with_owners(one.place.owner) if owner.label in reached]
        one.reads &= not any(outer.reads for outer in around)
        one.writes &= not any(outer.writes for outer in around)
    lazy = [f"{label}." for label, one in reached.items() if one.is_lazy]
    for label, one in reached.items():
        one.is_lazy |= label.startswith(tuple(lazy))
    return {label: one for label, one in reached.items() if one.reads or one.writes}


def _with_owners(place: Place | None) -> list[Place]:
    return [place, *_with_owners(place.owner)] if place else []


def _is_empty_or_no_data(shadow: Any) -> bool:
    return shadow is None or shadow is ABSENT or not is_exact(shadow, opaque_counts=True)


def _by_name(change: Change) -> Any:
    """Return what a change sets under the names that it has in the program, which may tell a secret."""
    if "items" in change:
        return {str(key): _by_name(inner) for key, inner in change["items"]}
    if "fields" in change:
        return {name: _by_name(inner) for name, inner in change["fields"].items()}
    return change.get("set", change.get("added"))
