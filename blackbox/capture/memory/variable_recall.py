"""Putting an agent's variables back as a run found them, in place, since other names may stand for the same objects."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import functools
import importlib
import itertools
import re
import threading
from collections.abc import Callable
from typing import Any

from blackbox.capture.memory import packed, prompts
from blackbox.capture.memory.copies import Copier, Copy, Mentions, Shared, tree_of
from blackbox.capture.memory.customers import mark_of
from blackbox.capture.memory.entries import Entry, Kind, entries_of
from blackbox.capture.memory.roots import MODULE
from blackbox.capture.memory.variables import ANY_KEY, first_changes, is_memory
from blackbox.capture.state.places import Place, put
from blackbox.engine.log import EventLog
from blackbox.engine.observers import Observer
from blackbox.engine.rules import Rules
from blackbox.sandbox import confinement
from blackbox.store import owners
from blackbox.store.secrets import PLACEHOLDER
from blackbox.trace import values
from blackbox.trace.compare import ABSENT
from blackbox.trace.content import dumps
from blackbox.trace.run import Trace
from blackbox.trace.user_code import class_name, find_class

# What is no data, but is as good when it is made anew.
_LOCKS: dict[str, Callable[[], Any]] = {
    class_name(type(make())): make for make in (threading.Lock, threading.RLock, asyncio.Lock)
}
_CONVERSATION = re.compile(r"(history|messages|memory|conversation|transcript|turns)$", re.IGNORECASE)
_MESSAGE = re.compile(rb'"role":|:(Human|AI|Chat\w*)Message"|:ModelRequest"')
_CLIENTS = ("openai:OpenAI", "openai:AsyncOpenAI", "anthropic:Anthropic", "anthropic:AsyncAnthropic")


class VariableRecall(Observer):
    def __init__(
        self,
        log: EventLog,
        recording: Trace,
        find_roots: Callable[[], dict[str, Any]],
        make_client: Callable[[type], Any],
        rules: Rules,
    ) -> None:
        self._make_client = make_client
        # A tool that acts for real has to see the world as it is, and what only tools change may stand for that.
        self._leaves_tools_state = rules.permissions.allows_tools
        # A resume is real. A new process keeps what comes of it. The one that made the run has gone on meanwhile, so
        # there only conversations are rewound, and only for as long as the resume takes.
        is_same_process = (recording.header("origin") or {}).get("process") == owners.this_process()
        self._is_for_good = confinement.covers_process() or (rules.live and not is_same_process)
        self._only_conversations = rules.live and is_same_process
        self._has_todays_prompts = not rules.live
        self._has_edited_prompts = False
        self._log = log
        self._recording = recording
        self._find_roots = find_roots
        self._roots: dict[str, Any] = {}
        self._undo: list[Callable[[], None]] = []

    def restore(self) -> None:
        if confinement.covers_process():
            self._forget_later_runs()
        entries = list(entries_of(self._recording, self._log.redactor, [Kind.STATE]))
        if entries:
            self._roots = self._find_roots()
        edits = self._edits_of_prompts() if entries and self._has_todays_prompts else {}
        for entry in entries:
            if edits:
                change = functools.partial(prompts.edited, edits=edits)
                entry.items = packed.closed(prompts.map_prompts(packed.opened(entry.items), change))
            self._restore_entry(entry)

    def _edits_of_prompts(self) -> dict[str, str]:
        """Return today's text for each text of the source that is in the run's memory and has been edited since."""
        origins = [
            one for entry in entries_of(self._recording, self._log.redactor, [Kind.ORIGINS]) for one in entry.items
        ]
        texts = prompts.source_texts(self._roots, is_memory) if origins else {}
        if not self._recording.imported:  # it could name any file
            texts |= prompts.texts_of_files(origin["at"] for origin in origins)
        edits: dict[str, str] = {}
        for origin in origins:
            old, new = origin["text"], prompts.todays_text(origin, texts)
            self._has_edited_prompts |= new != old and not PLACEHOLDER.search(old)
            if new is None and not any(old in literals for literals in texts.values()):
                where = origin["at"].removeprefix(MODULE)
                self._log.note(f"A prompt in the run's memory came from `{where}`, which no longer has it.")
            elif new is not None and new != old and not PLACEHOLDER.search(old):
                forms = zip(prompts.forms_of(old), itertools.cycle(prompts.forms_of(new)))
                edits |= {before: after for before, after in forms if before}
        return edits

    def undo(self) -> None:
        """Give back what was there, if the process is not the re-run's own."""
        while self._undo and not self._is_for_good:
            self._undo.pop()()

    def _forget_later_runs(self) -> None:
        """Rewind the places that were first changed by this run or later ones, which the recording may not have."""
        recording = self._recording
        process, number = (
            (recording.header("origin") or {}).get("process"),
            (recording.head.call or {}).get("overall", 0),
        )
        for first in list(first_changes.values()):
            if first.by_tools and self._leaves_tools_state:
                continue
            if first.key is not ANY_KEY and first.run[0] == process and first.run[1] >= number:
                with contextlib.suppress(AttributeError):
                    put(first.holder, first.key, _as_copied(first.before), is_item=first.is_item)

    def _restore_entry(self, entry: Entry) -> None:
        label, *keys = values.read(entry.about["path"])
        holder = self._root(label)
        for depth, key in enumerate(keys, 2):
            empty = entry.about.get("made", {}).get(str(depth))
            if empty is not None and holder is not ABSENT and not _is_table(_part(holder, key)):
                with contextlib.suppress(values.Unrebuildable, AttributeError, TypeError):
                    factory = getattr(holder, "default_factory", None) if _is_table(holder) else None
                    self._put(holder, key, factory() if factory else self._merged(ABSENT, empty))
            holder = _part(holder, key)
        for item in entry.items:
            if item.get("by_tools") and self._leaves_tools_state:
                continue
            key = values.read(item["key"])
            try:
                if holder is ABSENT or issubclass(type(holder), dict) != entry.about["items"]:
                    raise values.Unrebuildable("it is no longer there")
                current = _part(holder, key)
                if self._only_conversations and (item.get("by_tools") or not _holds_conversation(key, current)):
                    continue
                opening = _opening_at(holder, key) if "opening" in item and self._has_todays_prompts else None
                others = _records_by_mark(current) if "blank" in item else {}
                value = self._merged(current, *item["was"].values()) if "was" in item else ABSENT
                for index, mark in item.get("blank", ()):
                    if mark in others:
                        value[index] = others[mark]
                if opening or (opening is not None and self._has_edited_prompts):
                    value[: item["opening"]] = opening
                elif opening is not None and item["opening"]:  # a caller may have put it there
                    self._log.note(f"`{entry.name}.{key}` is built with no system message, so it has the recorded one.")
                if value is not current:
                    self._put(holder, key, value)
                else:
                    self._undo.append(functools.partial(_put_back, holder, key, current))
            except (values.Unrebuildable, AttributeError, TypeError) as error:
                # What is only a connection or a client, the agent makes again by itself.
                if any(map(_holds_data, item.get("was", {}).values())):
                    self._log.note(f"`{entry.name}.{key}` could not be put back as the run found it: {error}.")

    def _root(self, label: str) -> Any:
        is_missing_module = label not in self._roots and label.startswith(MODULE)
        if is_missing_module and not self._recording.imported:
            with contextlib.suppress(ImportError):
                return vars(importlib.import_module(label.removeprefix(MODULE)))
        return self._roots.get(label, ABSENT)

    def _put(self, holder: Any, key: Any, value: Any) -> None:
        self._undo.append(functools.partial(_put_back, holder, key, _part(holder, key)))
        _put_back(holder, key, value)

    def _merged(self, current: Any, tree: Any) -> Any:
        """Return the value that the tree stands for: `current`, edited, if that is of its kind."""
        tag = tree.get("$") if isinstance(tree, dict) else None
        if isinstance(tree, str) and PLACEHOLDER.fullmatch(tree) and type(current) is str and current:
            return current  # a token that the process still has is worth more than its placeholder
        if tag == "opaque":
            return self._stand_in(current, tree)
        if (tag == "object" and not self._recording.imported) or (tag == "object" and _is_of(current, tree)):
            target = current if _is_of(current, tree) else values.rebuild(tree | {"value": {}})
            for name, inner in tree["value"].items():
                self._put(target, name, self._merged(_part(target, name), inner))
            return target
        if tag == "subclass" and isinstance(tree["value"], dict):
            target = current if issubclass(type(current), dict) else self._rebuild(tree | {"value": {}})
            return self._merged(target, tree["value"])
        if isinstance(tree, dict) and tag in (None, "dict"):
            pairs = [(values.read(key), inner) for key, inner in tree["value"]] if tag else tree.items()
            fresh = {
                key: self._merged(_part(current, key) if _is_table(current) else ABSENT, inner) for key, inner in pairs
            }
            return self._refilled(current, fresh) if _is_table(current) else fresh
        if isinstance(tree, list):
            items = [self._merged(ABSENT, inner) for inner in tree]
            return self._refilled(current, items) if isinstance(current, list) else items
        value = self._rebuild(tree)
        if type(value) is type(current) and isinstance(value, set | collections.deque):
            return self._refilled(current, value)
        return value

    def _rebuild(self, tree: Any) -> Any:
        return values.read(tree) if self._recording.imported else values.rebuild(tree)

    def _refilled(self, collection: Any, content: Any) -> Any:
        self._undo.append(functools.partial(_refill, collection, collection.copy()))
        return _refill(collection, content)

    def _stand_in(self, current: Any, tree: dict[str, Any]) -> Any:
        """Return an object for one that is not data: the one that is there, a shared one, or a new one."""
        if "at" in tree and (shared := _part(self._root(tree["at"][0]), tree["at"][1])) is not ABSENT:
            return shared
        if current is not ABSENT and current is not None:
            return current
        if tree["class"] in _LOCKS:
            return _LOCKS[tree["class"]]()
        if tree["class"] in _CLIENTS and (client := find_class(tree["class"], load=False)):
            with contextlib.suppress(Exception):  # it has no key
                return self._make_client(client)
        raise values.Unrebuildable(f"a {tree['class'].rpartition(':')[2]} cannot be recorded")


def _records_by_mark(records: Any) -> dict[str, Any]:
    if not isinstance(records, list | collections.deque):
        return {}
    copier = Copier(Mentions(), lambda table: False)
    return {mark_of(tree_of(copier.copy(record, is_mentioned=True))): record for record in records}


def _opening_at(holder: Any, key: Any) -> list[Any] | None:
    """Return the system messages with which today's program begins a history, if it has built one."""
    first = first_changes.get((id(holder), key))
    built = first.before if first else _part(holder, key)
    messages = built.parts if type(built) is Copy else built
    if type(messages) is not list:
        return None
    return [_as_copied(message) for message in messages[: len(prompts.opening_of(messages))]]


def _is_table(value: Any) -> bool:
    return issubclass(type(value), dict)


def _is_of(value: Any, tree: dict[str, Any]) -> bool:
    """Say whether a value has the tree's class. Its module may be a script one time and imported the next."""
    return value is not ABSENT and type(value).__qualname__ == tree["class"].partition(":")[2]


def _holds_conversation(key: Any, value: Any) -> bool:
    return bool(_CONVERSATION.search(str(key)) or _MESSAGE.search(dumps(values.encode(value))))


def _holds_data(tree: Any) -> bool:
    return not dumps(tree).startswith(b'{"$":"opaque"')


def _part(holder: Any, key: Any) -> Any:
    if holder is ABSENT:
        return ABSENT
    place = Place("", None, holder)
    return (place.item(key) if _is_table(holder) else place.attribute(str(key))).get()


def _put_back(holder: Any, key: Any, value: Any) -> None:
    if value is not _part(holder, key):
        put(holder, key, value, is_item=_is_table(holder))


def _refill(collection: Any, content: Any) -> Any:
    collection.clear()
    if isinstance(collection, dict | set):
        collection.update(content)
    else:
        collection.extend(content)
    return collection


def _as_copied(part: Any) -> Any:
    """Return the very object that was copied, edited to hold what it held then."""
    if type(part) is Shared:
        return part.value
    if type(part) is not Copy:
        return part
    if isinstance(part.parts, list):
        return _refill(part.value, [_as_copied(item) for item in part.parts])
    part.open()
    if part.has_items and part.is_whole:
        return _refill(part.value, {key: _as_copied(inner) for key, inner in part.parts.items()})
    for key, inner in part.parts.items():
        _put_back(part.value, key, _as_copied(inner))
    return part.value
