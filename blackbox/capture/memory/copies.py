"""A cheap copy of what an agent's variables hold as a run begins. Only what turns out to matter is written out.

A table with an entry for each customer is not copied whole. Its keys are matched against what the run was given, its
`Mentions`, and only those entries are taken.

Values are told apart by `type` and never by `isinstance`, which would wake a lazy proxy such as Flask's `request`.
"""

from __future__ import annotations

import collections
import contextlib
import enum
import operator
import re
import uuid
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from types import CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from blackbox.capture.memory.roots import MODULE, is_users_type
from blackbox.trace import values
from blackbox.trace.compare import ABSENT
from blackbox.trace.user_code import class_name
from blackbox.trace.values.encoding import fields_of, is_record

# How many collections and objects are looked into, among what the run does not mention and among what it does.
_MAX_OTHERS = 5000
_MAX_MENTIONED = 100_000
# After this many of the former, it is no longer those inside lists and tables.
_MAX_NESTED = 500
_MAX_DEPTH = 12
# The entries of a larger table are looked into only if the run mentions them, or if runs are known to change it.
_MAX_ENTRIES = 32
_MAX_CHANGING_ENTRIES = 200
# Of a still larger one, not even the keys are kept.
_MAX_KEYS = 2000
# The items of a longer list are taken not to change.
_MAX_ITEMS = 200
_MAX_MENTIONS = 200
_SCALARS = frozenset({str, int, float, bool, type(None), bytes})
_SEQUENCES = (list, collections.deque, set)
_NO_OBJECTS = _SCALARS | {list, dict, set, tuple}
_CODE_TYPES = (FunctionType, ModuleType)
_SEPARATORS = re.compile(r"[:/|,#]")
# The objects of libraries that are nothing but memory, and the attributes by which other objects hold one.
_HOLDER = re.compile(r"InMemory\w*(?:Saver|Store|History|Service)|ChatMessageHistory|State|Item")
_HOLDER_PACKAGES = ("langgraph", "langchain_core", "langchain_community", "google", "starlette", "fastapi")
_HOLDING = ("checkpointer", "store", "state", "session_service", "memory_service")


class Mentions:
    """The values that a run was given, any of which may be the key of its conversation."""

    def __init__(self) -> None:
        self.keys: set[Any] = set()

    def add(self, value: Any, depth: int = 0) -> None:
        cls = type(value)
        if len(self.keys) > _MAX_MENTIONS or depth > 5:
            return
        if cls in (str, int, uuid.UUID):
            self._add_text(str(value))
        elif cls in (list, tuple, set):
            for item in list(value)[:20] if depth else value:
                self.add(item, depth + 1)
        elif cls is dict or is_record(cls):
            self.add(tuple((value if cls is dict else fields_of(value)).values()), depth)

    def _add_text(self, text: str) -> None:
        if 0 < len(text) <= 4000:
            self.keys.add(text)
        if text.isdecimal() and len(text) < 20:
            self.keys.add(int(text))
        elif len(text) in (32, 36):
            with contextlib.suppress(ValueError):
                self.keys.add(uuid.UUID(text))

    def among(self, table: dict[Any, Any]) -> list[Any]:
        """Return the keys that are mentioned, whole or as a part, such as `("ann", 3)` or `"chat:ann"`."""
        if not self.keys or not table:
            return []
        sample = next(iter(table), None)
        if type(sample) is tuple:
            return [key for key in list(table) if type(key) is tuple and not self.keys.isdisjoint(_texts_in(key))]
        found = [key for key in self.keys if key in table]
        if not found and type(sample) is str and _SEPARATORS.search(sample):
            return [key for key in list(table) if not self.keys.isdisjoint(_SEPARATORS.split(str(key)))]
        return found


def parts_of_key(key: Any) -> tuple[Any, ...]:
    if type(key) is str:
        return tuple(_SEPARATORS.split(key))
    return key if type(key) is tuple else (key,)


def _texts_in(key: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return the parts of a key that may name a conversation. A number further back is a version."""
    return key[:1] if len(key) > 3 else key


@dataclass(slots=True)
class Copy:
    """What a collection or an object held. Each of its `parts` is a `Copy`, or a value that is taken not to change."""

    value: Any
    # By key or attribute. For a list or a set, they are a list.
    parts: Any
    # For a table: its keys that the run mentions, and whether `parts` has all the others too.
    mentioned: list[Any] = field(default_factory=list)
    is_whole: bool = True
    # Its parts are items, and not attributes.
    has_items: bool = False
    # For a table whose entries were not looked into, what they were.
    unopened: dict[Any, Any] | None = None
    # How many parts the value had, copied or not.
    length: int = field(init=False)

    def __post_init__(self) -> None:
        self.length = len(self.value if self.has_items else self.parts)

    @property
    def has_other_entries(self) -> bool:
        """Say whether an entry has since been added to an unopened table, or replaced or removed."""
        return self.unopened is not None and not _are_the_same(self.unopened.values(), dict.values(self.value))

    def open(self) -> None:
        """Take the unopened entries among its parts, as values that do not change."""
        if self.unopened is not None:
            self.parts, self.unopened, self.is_whole = self.unopened | self.parts, None, True


def _are_the_same(before: Collection[Any], now: Collection[Any]) -> bool:
    return len(before) == len(now) and all(map(operator.is_, before, list(now)))


@dataclass(frozen=True)
class Shared:
    """An object that has a variable of its own, such as the one client that all conversations use."""

    value: Any
    path: tuple[str, str]


def _is_holder(cls: type) -> bool:
    return any(
        str(base.__module__).startswith(_HOLDER_PACKAGES) and _HOLDER.fullmatch(base.__name__) for base in cls.__mro__
    )


class _Form(enum.Enum):
    VALUE = enum.auto()
    SEQUENCE = enum.auto()
    TABLE = enum.auto()
    OBJECT = enum.auto()
    # A library's object, which may hold a checkpointer or the like.
    FOREIGN = enum.auto()


_forms: dict[type, _Form] = {}


def _form_of(cls: type) -> _Form:
    if cls not in _forms:
        if len(_forms) > 2000:
            _forms.clear()
        if issubclass(cls, dict):
            form = _Form.TABLE
        elif issubclass(cls, _SEQUENCES):
            form = _Form.SEQUENCE
        elif issubclass(cls, enum.Enum | tuple | str | int | float | BaseException | type | ModuleType | FunctionType):
            form = _Form.VALUE
        elif is_users_type(cls) or cls in (SimpleNamespace, CellType) or _is_holder(cls):
            form = _Form.OBJECT
        else:
            form = _Form.FOREIGN
        _forms[cls] = form
    return _forms[cls]


def _attributes_of(value: Any) -> dict[str, Any]:
    cls = type(value)
    if cls is CellType:
        with contextlib.suppress(ValueError):
            return {"cell_contents": value.cell_contents}
        return {}
    if issubclass(cls, type):
        return _variables_in(vars(value))
    if _form_of(cls) is _Form.FOREIGN:
        # Never by `getattr`, which would wake a lazy proxy.
        with contextlib.suppress(AttributeError):
            own = object.__getattribute__(value, "__dict__")
            return {name: own[name] for name in _HOLDING if name in own and _is_holder(type(own[name]))}
        return {}
    return fields_of(value)


def attributes_in(value: Any) -> dict[str, Any]:
    """Return the attributes of an object of the user's, and nothing for any other value."""
    return _attributes_of(value) if type(value) not in _SCALARS and _form_of(type(value)) is _Form.OBJECT else {}


def _variables_in(namespace: Any) -> dict[str, Any]:
    return {
        name: value
        for name, value in list(namespace.items())
        if type(value) not in _CODE_TYPES and type(name) is str and not name.startswith(("__", "@"))
    }


def live_parts(copy: Copy) -> Any:
    """Return what the copied value holds now, in the form of its `parts`."""
    if copy.has_items:
        return copy.value
    if isinstance(copy.parts, list):
        return copy.value if type(copy.value) is list else list(copy.value)
    return _attributes_of(copy.value)


class Copier:
    def __init__(self, mentions: Mentions, is_changing: Callable[[Any], bool]) -> None:
        self._mentions = mentions
        self._is_changing = is_changing
        self._left = {False: _MAX_OTHERS, True: _MAX_MENTIONED}
        self._enclosing: set[int] = set()
        self._variables: dict[int, tuple[str, str]] = {}

    def copy_roots(self, roots: dict[str, Any]) -> dict[str, Copy]:
        modules = {label: _variables_in(root) for label, root in roots.items() if label.startswith(MODULE)}
        for label, variables in reversed(modules.items()):
            self._variables |= {
                id(value): (label, name) for name, value in variables.items() if type(value) not in _NO_OBJECTS
            }
        copies = {}
        for label, root in roots.items():
            if label in modules:
                parts = {name: self._copy_variable(value, root) for name, value in modules[label].items()}
                copies[label] = Copy(root, parts, is_whole=False, has_items=True)
            elif isinstance(copy := self.copy(root, is_mentioned=False), Copy):
                copies[label] = copy
        return copies

    def _copy_variable(self, value: Any, namespace: dict[str, Any]) -> Any:
        if type(value) is type and value.__module__ == namespace.get("__name__"):
            parts = {name: self.copy(part, is_mentioned=False) for name, part in _attributes_of(value).items()}
            return Copy(value, parts, is_whole=False)
        return self.copy(value, is_mentioned=False)

    def copy(self, value: Any, *, is_mentioned: bool) -> Any:
        cls = type(value)
        if cls in _SCALARS or (form := _form_of(cls)) is _Form.VALUE:
            return value
        is_object = form in (_Form.OBJECT, _Form.FOREIGN)
        identity = id(value)
        if is_object and self._enclosing and identity in self._variables:
            return Shared(value, self._variables[identity])
        self._left[is_mentioned] -= 1
        if identity in self._enclosing or len(self._enclosing) > _MAX_DEPTH or self._left[is_mentioned] < 0:
            return Copy(value, list(value)) if form is _Form.SEQUENCE and identity not in self._enclosing else value
        self._enclosing.add(identity)
        try:
            if form is _Form.TABLE:
                return self._copy_table(value, is_mentioned)
            if form is _Form.SEQUENCE:
                return self._copy_sequence(value, is_mentioned)
            parts = {name: self.copy(part, is_mentioned=is_mentioned) for name, part in _attributes_of(value).items()}
            return Copy(value, parts, is_whole=form is _Form.OBJECT) if parts or form is _Form.OBJECT else value
        finally:
            self._enclosing.discard(identity)

    def _copy_sequence(self, value: Any, is_mentioned: bool) -> Copy:
        items = list(value)
        if len(items) <= _MAX_ITEMS and (is_mentioned or self._has_room):
            mentions, self._mentions = self._mentions, _NO_MENTIONS  # a message is no table of conversations
            items = [self.copy(item, is_mentioned=is_mentioned) for item in items]
            self._mentions = mentions
        return Copy(value, items)

    @property
    def _has_room(self) -> bool:
        return _MAX_OTHERS - self._left[False] < _MAX_NESTED

    def _copy_table(self, table: dict[Any, Any], is_mentioned: bool) -> Copy:
        # Under a mentioned key may be a further table of conversations, as `"chats"` is mentioned by `/chats/ann`.
        if is_mentioned and len(table) > _MAX_ENTRIES and any(key in table for key in self._mentions.keys):
            is_mentioned = False
        mentioned = [] if is_mentioned else self.mentioned_in(table)
        is_small = len(table) <= _MAX_ENTRIES and self._has_room
        if is_mentioned or is_small or (len(table) <= _MAX_CHANGING_ENTRIES and self._is_changing(table)):
            parts = {
                key: self.copy(value, is_mentioned=is_mentioned or key in mentioned)
                for key, value in list(table.items())
            }
            return Copy(table, parts, mentioned, has_items=True)
        parts = {key: self.copy(dict.get(table, key, ABSENT), is_mentioned=True) for key in mentioned}
        unopened = dict(dict.items(table)) if len(table) <= _MAX_KEYS else None
        return Copy(table, parts, mentioned, is_whole=False, has_items=True, unopened=unopened)

    def mentioned_in(self, table: dict[Any, Any]) -> list[Any]:
        """Return the mentioned keys of conversations, and of the tables that hold them, as a tenant's does."""
        return [key for key in self._mentions.among(table) if not _is_librarys_holder(dict.get(table, key))]


def _is_librarys_holder(value: Any) -> bool:
    return _form_of(type(value)) is _Form.FOREIGN and bool(_attributes_of(value))


_NO_MENTIONS = Mentions()


def unwrapped(part: Any) -> Any:
    """Return the very value that a part stands for."""
    return part.value if type(part) in (Copy, Shared) else part


def is_replaced(part: Any, now: Any) -> bool:
    """Say whether something else has taken the place of a copied value."""
    before = unwrapped(part)
    return before is not now and not (type(before) in _SCALARS and type(before) is type(now) and before == now)


def has_changed(part: Any, now: Any) -> bool:
    if is_replaced(part, now):
        return True
    if type(part) is not Copy:
        return False
    if part.has_other_entries:
        return True
    live = live_parts(part)
    if part.is_whole and len(live) != len(part.parts):
        return True
    if isinstance(live, list):
        if len(live) > _MAX_ITEMS:
            return not _are_the_same(part.parts, live)
        return any(map(has_changed, part.parts, live))
    return any(has_changed(inner, live.get(key, ABSENT)) for key, inner in part.parts.items())


def tree_of(part: Any) -> Any:
    """Return a copied value as tagged JSON. What is not data is `opaque`, and says `at` which variable it is."""
    if type(part) is Shared:
        return _opaque(part.value) | {"at": list(part.path)}
    if type(part) is not Copy:
        is_data = type(part) in _SCALARS or _form_of(type(part)) is not _Form.OBJECT
        tree, opaque = values.snapshot(part) if is_data else (None, ["object"])
        return _opaque(part) if opaque else tree
    part.open()
    if not part.is_whole:
        return _opaque(part.value)
    if isinstance(part.parts, list):
        return _tree_of_sequence(part.value, [tree_of(item) for item in part.parts])
    if part.has_items:
        return tree_of_table(part.value, part.parts)
    return _tree_of_object(part.value, {name: tree_of(inner) for name, inner in part.parts.items()})


def _opaque(value: Any) -> dict[str, Any]:
    return {"$": "opaque", "class": class_name(type(value)), "value": "..."}


def _tree_of_sequence(value: Any, items: list[Any]) -> Any:
    if isinstance(value, collections.deque):
        return {"$": "deque", "value": items, "maxlen": value.maxlen}
    return {"$": "set", "value": items} if isinstance(value, set) else items


def tree_of_table(table: dict[Any, Any], parts: dict[Any, Any]) -> Any:
    tree: dict[str, Any]
    if all(type(key) is str and key != "$" for key in parts):
        tree = {key: tree_of(part) for key, part in parts.items()}
    else:
        tree = {"$": "dict", "value": [[values.encode(key), tree_of(part)] for key, part in parts.items()]}
    if type(table) is dict:
        return tree
    tree = {"$": "subclass", "class": class_name(type(table)), "value": tree, "fields": {}}
    if isinstance(factory := getattr(table, "default_factory", None), type):
        tree["factory"] = class_name(factory)
    return tree


def _tree_of_object(value: Any, fields: dict[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {"$": "object", "class": class_name(type(value)), "value": fields}
    if hasattr(type(value), "__pydantic_fields_set__"):
        tree |= {"set": sorted(fields), "extra": None, "private": tree_of(value.__pydantic_private__)}
    return tree
