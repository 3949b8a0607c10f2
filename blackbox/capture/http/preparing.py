"""Sparing an SDK, in a re-run, the work of preparing the same messages again at every turn.

Before it sends anything, an SDK walks each message and copies it. With no model to wait for, that is most of what a
long re-run costs. What it makes of an item of plain data depends on nothing but that item. So each list in a request
is cut into pieces, and the SDK is given only the pieces that it has not prepared in this run before:

    given      [m0 ... m7] [m8 ... m15] [m16, m17]
    prepared                            [m16, m17]      and copies of the first two, as the SDK made them earlier

A piece is known by its exact form, so one with an edited message is a new piece. The request that results is the very
one that the SDK would have made, and is matched against the recording like any other.
"""

from __future__ import annotations

import itertools
from typing import Any

from blackbox.capture.hooks import Original
from blackbox.capture.plain_data import exact_form, from_exact_form
from blackbox.engine.scope import active
from blackbox.engine.session import session_of

_ITEMS_IN_A_PIECE = 8
_MAX_BYTES = 64 << 20


def prepare(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    lists = _lists_in(args, kwargs)
    if not lists:
        return original(*args, **kwargs)
    return _made_whole(original(_only_new(args[0], lists), *args[1:], **kwargs), lists)


async def prepare_async(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    lists = _lists_in(args, kwargs)
    if not lists:
        return await original(*args, **kwargs)
    return _made_whole(await original(_only_new(args[0], lists), *args[1:], **kwargs), lists)


class _Prepared:
    """What the SDK has made of each piece in this run. Both are kept as exact forms, which nobody can edit."""

    def __init__(self) -> None:
        self.pieces: dict[tuple[Any, bytes | None], bytes] = {}
        self._size = 0

    def add(self, place: Any, given: bytes, prepared: bytes) -> None:
        if self._size > _MAX_BYTES:
            self.pieces, self._size = {}, 0
        self.pieces[place, given] = prepared
        self._size += len(given) + len(prepared)


class _List:
    """One list in a request. Its `place` is its field, and all else that the SDK prepares it by."""

    def __init__(self, items: list[Any], place: Any, prepared: _Prepared) -> None:
        self._place = place
        self._prepared = prepared
        # Each piece's length, its form, and the form of what the SDK has made of it.
        self._pieces: list[tuple[int, bytes | None, bytes | None]] = []
        self.new_items: list[Any] = []
        for start in range(0, len(items), _ITEMS_IN_A_PIECE):
            piece = items[start : start + _ITEMS_IN_A_PIECE]
            form = exact_form(piece)
            known = prepared.pieces.get((place, form))
            self._pieces.append((len(piece), form, known))
            if known is None:
                self.new_items += piece

    def join(self, newly_prepared: list[Any]) -> list[Any]:
        """Return the whole list as it is prepared, given what the SDK has made of the new items."""
        whole: list[Any] = []
        remaining = iter(newly_prepared)
        for length, form, known in self._pieces:
            if known:
                whole += from_exact_form(known)
                continue
            piece = list(itertools.islice(remaining, length))
            if form and (prepared := exact_form(piece)):
                self._prepared.add(self._place, form, prepared)
            whole += piece
        return whole


def _lists_in(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, _List]:
    """Return, by field, the lists of objects in the data that the SDK is asked to prepare. A recording gets none."""
    scope = active()
    if scope is None or not session_of(scope).rerun or not args or type(args[0]) is not dict:
        return {}
    options = (*args[1:], *kwargs.values())
    if not all(isinstance(option, type | str | bool) for option in options):
        return {}
    prepared = session_of(scope).memo.setdefault(_Prepared, _Prepared())
    return {
        field: _List(items, (field, *options, *kwargs), prepared)
        for field, items in args[0].items()
        if type(items) is list and items and type(items[0]) is dict
    }


def _only_new(data: dict[str, Any], lists: dict[str, _List]) -> dict[str, Any]:
    return data | {field: one.new_items for field, one in lists.items()}


def _made_whole(prepared: Any, lists: dict[str, _List]) -> Any:
    for field, one in lists.items():
        items = prepared.get(field) if type(prepared) is dict else None
        # Nothing is ever kept of a list that the SDK renames or reshapes, so it has been given all of that.
        if type(items) is list and len(items) == len(one.new_items):
            prepared[field] = one.join(items)
    return prepared
