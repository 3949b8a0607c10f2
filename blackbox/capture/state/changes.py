"""What a call did to a value, as JSON, and doing it again.

A change names only what differs, so it holds nothing of a large table but the entry that was set. It also keeps which
object is which: one that was edited is edited again, and one that was taken from elsewhere is taken from there again.

    {"items": [[KEY, CHANGE]], "dropped": [KEY], "order": [...]}   in a dict, or with indexes for keys, in a list
    {"fields": {NAME: CHANGE}}                                     in an object
    {"from": INDEX, "added": [NEW]}                                a list that grew
    {"parts": [[START, STOP] or NEW], "in_place": true}            a list made of its old items and new ones
    {"joined": [VALUE], "left": [TEXT]}                            a set
    {"cells": [[COLUMN, ROWS, VALUES]]}                            a frame
    {"counted": NUMBER}                                            an `itertools.count`
    {"gone": true}                                                 removed
    NEW: {"set": VALUE}, {"same": [PLACE, KEY...]} or {"list": [NEW]}
"""

from __future__ import annotations

import collections
import contextlib
import itertools
import json
from collections.abc import Callable
from functools import cached_property
from typing import Any

from blackbox.capture.state import frames
from blackbox.capture.state.places import Place
from blackbox.capture.state.shadows import (
    DEQUE,
    KINDS,
    OBJECT,
    SET,
    Makeup,
    Shadow,
    attributes_of,
    is_array,
    is_mutable,
    is_table,
    key_text,
    text_of,
)
from blackbox.trace import values
from blackbox.trace.compare import ABSENT

Change = dict[str, Any]
_MAX_TEXT = 256 << 10
_MAX_CELLS = 10_000


class NotData(Exception):
    """The change involves something that cannot be written down, such as a connection or a very large table."""


class Objects:
    """The objects that a call's places held at one moment, so that a change can name one instead of copying it."""

    def __init__(self, makeups: dict[str, Makeup]) -> None:
        self._makeups = makeups

    def path_of(self, value: Any) -> Any:
        """Return where the value was, as JSON, or None."""
        path = self._paths.get(id(value)) if is_mutable(value) else None
        return path and values.encode(list(path))

    @cached_property
    def _paths(self) -> dict[int, tuple[Any, ...]]:
        paths: dict[int, tuple[Any, ...]] = {}
        for label, makeup in self._makeups.items():
            paths.update(makeup.objects((label,)))
        return paths

    def at(self, path: Any) -> Any:
        label, *keys = values.read(path)
        makeup = self._makeups.get(label)
        for key in keys:
            makeup = makeup and makeup.at(key)
        if makeup is None:
            raise NotData
        return makeup.value


class ChangeWriter:
    """Writes down how one place has changed, given the shadows of all places before and of those watched after."""

    def __init__(self, label: str, before: dict[str, Shadow], after: dict[str, Shadow]) -> None:
        self._label = label
        self._before = before
        self._after = after
        self._earlier = Objects({label: shadow.makeup for label, shadow in before.items()})
        self._forms: dict[str, Any] = {}

    def _path_to_take(self, value: Any) -> Any:
        """Return where an object can be taken from again: it is as it was, or its own place will see to its change."""
        path = self._earlier.path_of(value)
        if path is None:
            return None
        label, *keys = values.read(path)
        if label != self._label and label in self._after:
            with contextlib.suppress(NotData):
                if Objects({label: self._after[label].makeup}).at(path) is value:
                    return path
        if label not in self._forms:
            self._forms[label] = json.loads(self._before[label].text or "null")
        form = self._forms[label]
        for key in keys:
            form = form[DEQUE] if _kind_of(form) == DEQUE else form
            if not isinstance(form, list | dict):  # the text has this object elsewhere
                return None
            form = form[key] if isinstance(form, list) else form.get(key_text(key))
        return path if form == json.loads(text_of(value) or "null") else None

    def write(self) -> Change:
        before, after = self._before[self._label], self._after[self._label]
        value = after.value
        if before.is_tail and value is before.value and len(value) >= (before.length or 0):
            return {"from": before.length, "added": list(map(self._new, value[before.length :]))}
        if after.hides_changes:
            raise NotData
        if before.text is None or after.text is None:
            return {"set": self._data(value)} if value is before.value else self._new(value)
        is_same_frame = value is before.value and before.copy is not None
        if is_same_frame and (cells := frames.changed_cells(before.copy, value)) is not None:
            return {"cells": [[self._data(name), rows, self._data(column)] for name, rows, column in cells]}
        return self._change(json.loads(before.text), json.loads(after.text), value, before.makeup)

    def _change(self, before: Any, after: Any, value: Any, old: Makeup | None) -> Change:
        """Return the change from one form in the text to another. `old` is the object that it was, if that is known."""
        is_edited = old is None or old.value is value or not is_mutable(value)
        if value is ABSENT:
            return {"gone": True}
        if not is_edited and (path := self._path_to_take(value)):
            return {"same": path}
        is_same_kind = _kind_of(before) == _kind_of(after) and (old is None or type(old.value) is type(value))
        if is_same_kind and isinstance(value, list):
            return self._in_list(before, after, value, old, is_edited)
        if is_same_kind and isinstance(value, collections.deque):
            return self._in_list(before[DEQUE], after[DEQUE], list(value), old, is_edited)
        if is_same_kind and is_edited and isinstance(after, dict):
            if isinstance(value, set):
                joined = [self._data(member) for member in value if text_of(member) not in set(before[SET])]
                return {"joined": joined, "left": sorted(set(before[SET]) - set(after[SET]))}
            if isinstance(value, itertools.count):
                return {"counted": _steps_between(*before.values(), *after.values())}
            if OBJECT in after and before.get(OBJECT) == after[OBJECT]:
                return self._in_object(before, after, attributes_of(value), old)
            if is_table(value):
                return self._in_table(before, after, value if hasattr(value, "items") else value.to_dict(), old)
        change = {"set": self._data(value)} if is_edited else self._new(value)
        if is_array(value) and is_edited and is_mutable(value):
            change["in_place"] = True
        elif type(value) in (int, float) and type(before) in (int, float):
            change["by"] = value - before
        elif type(value) is str and type(before) is str and value.startswith(before):
            return {"from": len(before), "suffix": value[len(before) :]}
        return change

    def _has_changed(self, before: Any, after: Any, value: Any, old: Makeup | None) -> bool:
        return before != after or (old is not None and old.value is not value and is_mutable(value))

    def _in_object(self, before: Any, after: Any, fields: dict[str, Any], old: Makeup | None) -> Change:
        changes: dict[str, Change] = {name: {"gone": True} for name in before if name not in after}
        for name, value in fields.items():
            earlier, was = before.get(name, ABSENT), old and old.at(name)
            if self._has_changed(earlier, after[name], value, was):
                changes[name] = self._change(earlier, after[name], value, was)
        return {"fields": changes}

    def _in_table(self, before: Any, after: Any, table: Any, old: Makeup | None) -> Change:
        items = []
        is_small = old is not None and old.below is not None
        for (key, value), (text, form) in zip(table.items(), after.items(), strict=True):
            earlier = before.get(text, ABSENT)
            if earlier != form or (is_small and self._has_changed(earlier, form, value, old and old.at(key))):
                items.append([self._data(key), self._change(earlier, form, value, old and old.at(key))])
        change: Change = {"items": items}
        if dropped := [text for text in before if text not in after]:
            change["dropped"] = dropped
        expected = [text for text in before | after if text in after]
        if expected != list(after):
            places = {text: index for index, text in enumerate(expected)}
            change["order"] = [places[text] for text in after]
        return change

    def _in_list(self, before: Any, after: Any, items: list[Any], old: Makeup | None, is_edited: bool) -> Change:
        if is_edited and before == after[: len(before)]:
            return {"from": len(before), "added": list(map(self._new, items[len(before) :]))}
        members = old.members if old and isinstance(old.members, list) else None
        if is_edited and len(before) == len(after):
            changed = [index for index, form in enumerate(after) if form != before[index]]
            if all(is_mutable(items[at]) and (members is None or members[at] is items[at]) for at in changed):
                inner = [[at, self._change(before[at], after[at], items[at], old and old.at(at))] for at in changed]
                return {"items": inner}
        unused = collections.defaultdict(list)
        for index in reversed(range(len(before))):
            unused[repr(before[index])].append(index)
        parts: list[Any] = []
        for form, item in zip(after, items, strict=True):
            if not (indexes := unused[repr(form)]):
                parts.append(self._new(item))
            elif parts and isinstance(parts[-1], list) and parts[-1][1] == indexes[-1]:
                parts[-1][1] = indexes.pop() + 1
            else:
                parts.append([indexes[-1], indexes.pop() + 1])
        return {"parts": parts, "in_place": is_edited}

    def _new(self, value: Any) -> Change:
        if value is ABSENT:
            return {"gone": True}
        if path := self._path_to_take(value):
            return {"same": path}
        if type(value) is list and any(map(self._earlier.path_of, value)):
            return {"list": list(map(self._new, value))}
        return {"set": self._data(value)}

    def _data(self, value: Any) -> Any:
        text = text_of(value)
        if text is None or len(text) > _MAX_TEXT or (is_array(value) and getattr(value, "size", 1) > _MAX_CELLS):
            raise NotData
        tree, opaque = values.snapshot(value)
        if opaque:
            raise NotData
        return tree


def _kind_of(form: Any) -> Any:
    if isinstance(form, dict):
        return next((kind for kind in KINDS if kind in form), dict)
    return type(form)


def _steps_between(before: str, after: str) -> int:
    """Return how often a counter was drawn from, given its two descriptions, such as `count(3)` or `count(3, 2)`."""
    try:
        (start, *step), (stop, *_) = ([int(part) for part in text[6:-1].split(",")] for text in (before, after))
    except ValueError:
        raise NotData from None
    return (stop - start) // (step[0] if step else 1)


class ChangeMaker:
    """Makes changes again. Where the code only `adds`, a list, a text or a number grows from whatever it is now."""

    def __init__(self, earlier: Objects, rebuild: Callable[[Any], Any], *, adds: bool) -> None:
        self._earlier = earlier
        self._rebuild = rebuild
        self._adds = adds

    def make(self, change: Change, place: Place) -> None:
        current = place.get()
        if "gone" in change:
            place.set(ABSENT)
        elif "items" in change:
            self._in_collection(change, place, current)
        elif "fields" in change:
            for name, inner in change["fields"].items():
                self.make(inner, place.attribute(name))
        elif "added" in change:
            while not self._adds and len(current) > change["from"]:
                current.pop()
            current.extend(map(self._new, change["added"]))
        elif "suffix" in change:
            place.set((current if self._adds else current[: change["from"]]) + self._rebuild(change["suffix"]))
        elif "parts" in change:
            self._from_parts(change, place, current)
        elif "joined" in change:
            current -= {member for member in current if text_of(member) in change["left"]}
            current |= set(self._rebuild(change["joined"]))
        elif "cells" in change:
            for name, rows, cells in change["cells"]:
                frames.set_cells(current, self._rebuild(name), rows, self._rebuild(cells))
        elif "counted" in change:
            collections.deque(itertools.islice(current, change["counted"]), maxlen=0)
        else:
            self._replace(change, place, current)

    def _new(self, change: Change) -> Any:
        if "same" in change:
            return self._earlier.at(change["same"])
        return list(map(self._new, change["list"])) if "list" in change else self._rebuild(change["set"])

    def _in_collection(self, change: Change, place: Place, current: Any) -> None:
        if dropped := set(change.get("dropped", ())):
            for key in [key for key in current if key_text(key) in dropped]:
                del current[key]
        for key, inner in change["items"]:
            self.make(inner, place.item(self._rebuild(key)))
        keys = list(current) if "order" in change else []
        for index in change.get("order", ()):
            current[keys[index]] = current.pop(keys[index])

    def _from_parts(self, change: Change, place: Place, current: Any) -> None:
        old, items = list(current), []
        for part in change["parts"]:
            items += old[part[0] : part[1]] if isinstance(part, list) else [self._new(part)]
        target = current if change["in_place"] else current.copy()
        target.clear()
        target.extend(items)
        if target is not current:
            place.set(target)

    def _replace(self, change: Change, place: Place, current: Any) -> None:
        value = self._new(change)
        if change.get("in_place") and hasattr(current, "columns"):
            current.__init__(value)  # a frame has no other way to take on other columns
        elif change.get("in_place"):
            current[:] = value
        elif self._adds and type(current) in (int, float) and type(value) in (int, float):
            place.set(current + change.get("by", value))
        elif self._adds and type(current) is type(value) is list:
            current.extend(value)
        else:
            place.set(value)
