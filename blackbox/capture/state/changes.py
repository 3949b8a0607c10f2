"""What a call did to a value, as JSON, and doing it again in place.

A change names only what differs, so it holds nothing of a large table but the entry that was set:

    {"items": [[KEY, CHANGE], ...]}    in a dict           {"set": VALUE}                   replaced
    {"fields": {NAME: CHANGE}}         in an object        {"set": VALUE, "by": NUMBER}     counted up
    {"from": INDEX, "added": [...]}    a list that grew    {"gone": true}                   removed
"""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any

from blackbox.capture.state.places import Place, put
from blackbox.capture.state.shadows import Fields, Shadows, Tail, attributes_of, is_exact, is_table
from blackbox.trace import values
from blackbox.trace.compare import ABSENT

Change = dict[str, Any]


class NotData(Exception):
    """The change involves something that cannot be written down, such as a connection or a very large table."""


def change_between(before: Any, after: Any, value: Any) -> Change:
    """Return the change from one shadow to another. `value` is what the second is the shadow of."""
    if value is ABSENT:
        return {"gone": True}
    if isinstance(before, Tail) and isinstance(value, list) and len(value) >= before.size:
        return {"from": before.size, "added": _written(value[before.size :])}
    if isinstance(before, list) and isinstance(after, list) and before == after[: len(before)]:
        return {"from": len(before), "added": _written(list(value)[len(before) :])}
    if isinstance(before, dict) and isinstance(after, dict):
        changed = _changes_by_key(before, after, value)
        return {"items": [[_written(key), change] for key, change in changed.items()]}
    if isinstance(before, Fields) and isinstance(after, Fields) and before.kind == after.kind:
        return {"fields": _changes_by_key(before.values, after.values, attributes_of(value))}
    change = {"set": _written(value)}
    if type(before) is int and type(after) is int:
        change["by"] = after - before
    return change


def _changes_by_key(before: dict[Any, Any], after: dict[Any, Any], table: Any) -> dict[Any, Change]:
    changed = {key: {"gone": True} for key in before if key not in after}
    for key, shadow in after.items():
        if (earlier := before.get(key, ABSENT)) != shadow:
            changed[key] = change_between(earlier, shadow, table[key])
    return changed


def _written(value: Any) -> Any:
    if not is_exact(Shadows().of(value), opaque_counts=True):
        raise NotData
    tree, opaque = values.snapshot(value)
    if opaque:
        raise NotData
    return tree


def repeat(change: Change, place: Place, rebuild: Callable[[Any], Any], *, exactly: bool) -> None:
    """Make the change again.

    With `exactly`, a list or a count ends as it did. Without, it grows by as much as it did, from whatever it is now.
    """
    if "gone" in change:
        place.set(ABSENT)
    elif "items" in change:
        for key, inner in change["items"]:
            repeat(inner, place.item(rebuild(key)), rebuild, exactly=exactly)
    elif "fields" in change:
        for name, inner in change["fields"].items():
            repeat(inner, place.attribute(name), rebuild, exactly=exactly)
    elif "added" in change:
        items = place.get()
        while exactly and len(items) > change["from"]:
            items.pop()
        items.extend(rebuild(change["added"]))
    elif "by" in change and not exactly:
        place.set(place.get() + change["by"])
    else:
        _replace(place, rebuild(change["set"]))


def _replace(place: Place, value: Any) -> None:
    """Put the value in its place. A collection is refilled, since other names may stand for it too."""
    current = place.get()
    if type(current) is not type(value):
        place.set(value)
    elif isinstance(current, list | collections.deque):
        current.clear()
        current.extend(value)
    elif isinstance(current, set) or (is_table(current) and isinstance(current, dict)):
        current.clear()
        current.update(value)
    elif place.owner:
        put(place.owner.get(), place.key, value, is_item=place.is_item)
    else:
        raise NotData
