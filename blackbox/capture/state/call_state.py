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
import json
import weakref
from dataclasses import dataclass, field
from typing import Any

from blackbox.capture import graphs
from blackbox.capture.arguments import Arguments
from blackbox.capture.hooks import HookSite, catching_misfit
from blackbox.capture.state import frames
from blackbox.capture.state.changes import Change, ChangeMaker, ChangeWriter, NotData, Objects
from blackbox.capture.state.places import Place
from blackbox.capture.state.reach import Reached, reached_by
from blackbox.capture.state.shadows import Makeup, Shadow, is_mutable
from blackbox.engine.call import Call
from blackbox.engine.replayer.hidden_inputs import AS_RECORDED, ASSIGNED, INEXACT, LENGTH
from blackbox.engine.scope import Scope, Turn, within
from blackbox.engine.session import Session, session_of
from blackbox.sandbox import confinement
from blackbox.store.secrets import PLACEHOLDER
from blackbox.trace import values
from blackbox.trace.compare import ABSENT
from blackbox.trace.content import digest

_SITE = HookSite("a tool's state")
_MAX_REMEMBERED = 2000
# A longer text is searched only for the secrets that are known. Its hash gives none of the others away.
_SHORT_TEXT = 2000
# The calls that are under way in this process and may change something.
_changing: weakref.WeakSet[CallState] = weakref.WeakSet()


@dataclass
class _Unbuilt:
    tool: str
    place: Place
    # What the place has had instead since, to tell when other code has built it after all.
    shadow: Shadow


@dataclass
class _RunState:
    unbuilt: dict[tuple[int, Any], _Unbuilt] = field(default_factory=dict)
    # By the hash of a shadow's text, that of the text without its secrets.
    fingerprints: dict[bytes, str] = field(default_factory=dict)
    # By label, its latest text and that text's hash.
    latest: dict[str, tuple[str, bytes]] = field(default_factory=dict)


class CallState:
    def __init__(self, session: Session, reached: dict[str, Reached], call_id: str) -> None:
        self._session = session
        self._run: _RunState = session.memo.setdefault(_RunState, _RunState())
        self._call_id = call_id
        self._reached = {self._label(label): one for label, one in _outermost(reached).items()}
        self._before = {label: _shadow_of(one) for label, one in self._reached.items()}
        for label, shadow in self._before.items():
            if self._reached[label].writes and shadow.text and frames.is_frame(shadow.value):
                shadow.copy = shadow.value.copy()
        self._earlier = Objects({label: shadow.makeup for label, shadow in self._before.items()})
        # The objects that it may change, and those of them that a call of another run may have changed meanwhile.
        self._targets = {label: one.place.identity for label, one in self._reached.items() if one.writes}
        self._shared: set[tuple[int, Any]] = set()
        self._alone_since = session.alone_since if self._targets else None
        if self._targets:
            own = set(self._targets.values())
            for other in list(_changing):
                if other._session is not session and (common := own.intersection(other._targets.values())):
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

    def _fingerprint(self, label: str, shadow: Shadow) -> str:
        """Return a short hash that is the same in another process, whatever keys that has and ids its model gives."""
        length = "" if shadow.length is None else f"{LENGTH}{shadow.length}"
        if shadow.text is None:
            return length if shadow.is_tail else INEXACT + length
        text = shadow.text.replace(json.dumps(self._call_id), '"its id"') if self._call_id else shadow.text
        name = label.rpartition(".")[2].strip("]'").rpartition("'")[2]
        latest, key = self._run.latest.get(label, (None, b""))
        if text != latest:
            key = digest(f"{name} {text}".encode())
        known = self._run.fingerprints
        self._run.latest[label] = (text, key)
        if key not in known:
            if len(known) > _MAX_REMEMBERED:
                known.clear()
                self._run.latest.clear()
            if len(text) <= _SHORT_TEXT:
                text = json.dumps(self._redact({name: json.loads(text)})[name])
            for secret, placeholder in self._session.redactor.known.items():
                text = text.replace(secret, placeholder)
            known[key] = hashlib.sha256(PLACEHOLDER.sub("a secret", text).encode()).hexdigest()[:8]
        return known[key] + length

    def describe(self, call: Call) -> None:
        """Give the call its context, and say if it needs something that is unbuilt."""
        for label, one in self._reached.items():
            shadow = self._before[label]
            if not one.reads:
                if one.assigns and not shadow.is_opaque:
                    call.context[ASSIGNED + label] = self._fingerprint(label, shadow)
            elif unbuilt := self._unbuilt_around(one.place):
                call.context[label] = AS_RECORDED
                if not one.is_lazy:
                    call.lacks_state_of = unbuilt.tool
            elif not shadow.is_opaque and not (one.is_lazy and (_is_empty(shadow) or shadow.holds_opaque)):
                call.context[label] = self._fingerprint(label, shadow)

    def _unbuilt_around(self, place: Place) -> _Unbuilt | None:
        """Return what is unbuilt at this place, around it or inside it."""
        if not self._run.unbuilt:
            return None
        own, value = {one.identity for one in _with_owners(place)}, place.get()
        for identity, unbuilt in list(self._run.unbuilt.items()):
            holders = [one.get() for one in _with_owners(unbuilt.place)]
            if not Shadow.of(unbuilt.place.get()).is_like(unbuilt.shadow):
                del self._run.unbuilt[identity]
            elif identity in own or any(holder is value and is_mutable(value) for holder in holders):
                return unbuilt
        return None

    def changes(self, result: Any) -> dict[str, Any]:
        """Return what the call has changed, and which of the agent's objects it has returned, for its outcome."""
        _changing.discard(self)
        kept: dict[str, Any] = {}
        with catching_misfit(_SITE, self._session.root), within(None):
            shadows = {label: _shadow_of(self._reached[label]) for label in self._targets}
            for label, after in shadows.items():
                before = self._before[label]
                if after.hides_changes or not after.is_like(before):
                    prints = {"was": self._fingerprint(label, before), "now": self._fingerprint(label, after)}
                    kept.setdefault("state", {})[label] = prints | self._change_at(label, shadows)
            if is_mutable(result) and (path := self._objects_now().path_of(result)):
                kept["result_is"] = path
        return kept

    def _objects_now(self) -> Objects:
        return Objects({label: Makeup.of(one.place.get()) for label, one in self._reached.items() if one.reads})

    def own_object_for(self, outcome: dict[str, Any], served: Any) -> Any:
        """Return the agent's very object in place of a served copy, if the tool returned that and it is still equal."""
        if "result_is" in outcome and not self._session.imported:
            with contextlib.suppress(NotData), within(None):
                own = self._objects_now().at(outcome["result_is"])
                return own if values.encode(own) == values.encode(served) else served
        return served

    def _change_at(self, label: str, shadows: dict[str, Shadow]) -> dict[str, Any]:
        one, before, after = self._reached[label], self._before[label], shadows[label]
        # What is only filled on first use is filled again by whoever needs it, so it is not worth storing.
        is_table = _is_whole_variable(one.place) and is_mutable(after.value)
        is_cache = one.is_lazy and not one.edits and (is_table or len(after.text or "") > _SHORT_TEXT)
        if not is_cache and not self._may_hold_others_work(label):
            with contextlib.suppress(NotData):
                change = ChangeWriter(label, self._before, shadows).write()
                named = {str(one.place.key) if one.place.owner else "": _by_name(change)}
                if self._redact(named) is named:
                    return {"change": change}
        return {"lazy": True} if one.is_lazy and (_is_empty(before) or not one.edits) else {}

    def _may_hold_others_work(self, label: str) -> bool:
        """Say whether another run of this process may have made the change, which must then stay out of this one."""
        is_crowded = self._alone_since is None or self._alone_since != self._session.alone_since
        return self._targets[label] in self._shared or (_is_whole_variable(self._reached[label].place) and is_crowded)

    def restore(self, turn: Turn) -> None:
        """Make the changes of the step that is being served."""
        _changing.discard(self)
        outcome = turn.outcome.value if turn.outcome else {}
        original = turn.recorded.outcome if turn.recorded and turn.source == "changed" else {}
        if left_out := original.get("state", {}).keys() - outcome.get("state", {}).keys():
            places = ", ".join(f"`{label}`" for label in sorted(left_out))
            self._session.note(f"With another outcome, `{turn.call.name}` is taken not to have changed {places}.")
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
        is_as_recorded = fingerprint == recorded["was"]
        is_left_over = not is_as_recorded and session.is_left_over(label, fingerprint)
        if not is_as_recorded and (is_left_over or session.must_follow_recording or session.resuming):
            # The process that made the change still has it. Its private copy may have what any earlier run has left.
            if not confinement.covers_process() or not _ends_the_same_from_anywhere(recorded["change"]):
                if is_left_over and session.replayer:
                    session.replayer.tracker.hidden_inputs.stays_as_left.add(label)
                return
            is_as_recorded = True
        adds = self._reached[label].adds and not is_as_recorded
        ChangeMaker(self._earlier, session.rebuild, adds=adds).make(recorded["change"], place)

    def _leave_unbuilt(self, turn: Turn, place: Place, recorded: dict[str, Any]) -> None:
        shadow = Shadow.of(place.get())
        is_there_already = not shadow.hides_changes and self._fingerprint(place.label, shadow) == recorded["now"]
        if not (recorded.get("lazy") or is_there_already):
            self._run.unbuilt[place.identity] = _Unbuilt(turn.call.name, place, shadow)
            why = "which could not be recorded"
            self._session.note(f"`{turn.call.name}` was served without its change to `{place.label}`, {why}.")


def _is_whole_variable(place: Place) -> bool:
    return place.is_global and "[" not in place.label


def _shadow_of(reached: Reached) -> Shadow:
    value = reached.place.get()
    if type(value) is list and reached.adds and not (reached.reads or reached.assigns):
        return Shadow.of_tail(value)
    return Shadow.of(value)


def _ends_the_same_from_anywhere(change: Change) -> bool:
    """Say whether a change can be made on a value that is not the one which it was made on."""
    inner = [*(one for _, one in change.get("items", ())), *change.get("fields", {}).values()]
    return not change.keys() & {"parts", "order", "counted"} and all(map(_ends_the_same_from_anywhere, inner))


def _outermost(reached: dict[str, Reached]) -> dict[str, Reached]:
    """Leave out the places that are used only as one around them is too, so that no change is made twice."""
    for one in reached.values():
        around = [reached[owner.label] for owner in _with_owners(one.place.owner) if owner.label in reached]
        one.reads &= not any(outer.reads for outer in around)
        for outer in around:
            outer.edits |= one.writes
            outer.adds |= one.adds
        one.writes &= not any(outer.writes for outer in around)
    lazy = [f"{label}." for label, one in reached.items() if one.is_lazy]
    for label, one in reached.items():
        one.is_lazy |= label.startswith(tuple(lazy))
    return {label: one for label, one in reached.items() if one.reads or one.writes}


def _with_owners(place: Place | None) -> list[Place]:
    return [place, *_with_owners(place.owner)] if place else []


def _is_empty(shadow: Shadow) -> bool:
    return shadow.value is None or shadow.value is ABSENT


def _by_name(change: Change) -> Any:
    """Return what a change sets under the names that it has in the program, which may tell a secret."""
    if "items" in change:
        return {str(key): _by_name(inner) for key, inner in change["items"]}
    if "cells" in change:
        return {str(name): values.plain(cells) for name, _, cells in change["cells"]}
    if "fields" in change:
        return {name: _by_name(inner) for name, inner in change["fields"].items()}
    return change.get("set", change.get("suffix", change))
