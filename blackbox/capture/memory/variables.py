"""Recording what an agent keeps in its process between runs: attributes, globals, and the entries of their tables.

Nothing tells when a variable is read, so memory is told from source by change. A place is memory if this run changes it
or an earlier run of the process did. A prompt or a price list is never changed by a run, so a re-run has today's.
"""

from __future__ import annotations

import threading
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from blackbox.capture.memory import packed, prompts
from blackbox.capture.memory.authors import Author, Authors, Path
from blackbox.capture.memory.copies import (
    Copier,
    Copy,
    Mentions,
    has_changed,
    is_replaced,
    live_parts,
    tree_of,
    tree_of_table,
    unwrapped,
)
from blackbox.capture.memory.customers import Customers, blanked, mark_of
from blackbox.capture.memory.entries import Entry, Kind, guarded
from blackbox.capture.memory.roots import MODULE
from blackbox.capture.memory.usage import Usage, is_packed
from blackbox.capture.state.reach import Reached, reached_by
from blackbox.engine.call import Call
from blackbox.engine.log import EventLog
from blackbox.engine.observers import Observer
from blackbox.store import owners
from blackbox.trace import values
from blackbox.trace.compare import ABSENT
from blackbox.trace.content import dumps
from blackbox.trace.reasons import UnseenKind

_MAX_PLACES = 5000
_MAX_BYTES = 16 << 20
# In place of a key: any entry of the table.
ANY_KEY = object()


@dataclass(frozen=True)
class FirstChange:
    """A place as it was before any run of this process changed it."""

    holder: Any
    key: Any
    is_item: bool
    before: Any
    # The process, and the number in it of the run that changed the place.
    run: tuple[str, int]
    by_tools: bool


# By the id of what holds a place and its key there, the most recently changed last.
first_changes: OrderedDict[tuple[int, Any], FirstChange] = OrderedDict()
# By its id: a list, its length when the last run ended, and whether it has ever grown between runs, as a history does
# that the agent's caller adds to.
_lengths: dict[int, tuple[Any, int, bool]] = {}
_under_way: weakref.WeakSet[VariableRecorder] = weakref.WeakSet()
_lock = threading.Lock()


@dataclass(frozen=True)
class _Found:
    path: Path
    holder: Copy
    before: Any
    is_changed: bool
    is_mentioned: bool = False


class _Source:
    """The texts in an agent's source, which are looked for only if a run needs them."""

    def __init__(self) -> None:
        self.roots: dict[str, Any] = {}

    @cached_property
    def texts(self) -> prompts.Texts:
        return prompts.source_texts(self.roots, is_memory) | prompts.texts_of_files_read()

    def words(self) -> Iterator[str]:
        # A variable may hold customers' names, so only literals count.
        for literals in self.texts.values():
            yield from literals if isinstance(literals, prompts.Literals) else ()


class VariableRecorder(Observer):
    def __init__(
        self,
        log: EventLog,
        find_roots: Callable[[], dict[str, Any]],
        given: list[Any],
        entry: Callable[[], Any],
        *,
        is_request: bool,
    ) -> None:
        """Copy what the roots hold. `entry` returns the agent's function, which an app knows only after routing."""
        self._log = log
        self._entry = entry
        self._usage = Usage(log.trace)
        # Other runs change the same variables meanwhile.
        with _lock:
            self._is_shared = is_request or bool(_under_way)
            if len(_under_way) == 1:  # where there are several, each knows already
                for other in _under_way:
                    other._is_shared = True
            _under_way.add(self)
        self._mentions = Mentions()
        self._copier = Copier(self._mentions, lambda table: (id(table), ANY_KEY) in first_changes)
        self._source = _Source()
        self.customers = Customers(self._mentions, self._usage, self._source.words)
        self._copies: dict[str, Copy] = {}
        # By path, the tables that runs have made and that hold several conversations.
        self._made: dict[Path, Any] = {}
        self._visited: set[int] = set()
        with guarded(self._log):
            self._mentions.add(given)
            self._source.roots = find_roots()
            self._copies = self._copier.copy_roots(self._source.roots)
        self._authors = Authors(self._copies)

    def mention(self, key: str) -> None:
        """Take the entries under a key that the run has only now named, such as its session."""
        if key in self._mentions.keys:
            return
        with guarded(self._log):
            self._mentions.add(key)
            if self._authors.has_seen_a_tool:
                self._authors.look()
            for label, copy in self._copies.items():
                for part in copy.parts.values() if label.startswith(MODULE) else [copy]:
                    self._take_mentioned(part)
            self._authors.start_over()

    def _take_mentioned(self, copy: Any) -> None:
        if type(copy) is not Copy or isinstance(copy.parts, list):
            return
        if copy.has_items:
            for key in self._copier.mentioned_in(copy.value):
                if key not in copy.mentioned and (key in copy.parts or not copy.is_whole):
                    copy.mentioned.append(key)
                    if key not in copy.parts:
                        copy.parts[key] = self._copier.copy(copy.value[key], is_mentioned=True)
        for key, part in list(copy.parts.items()):
            if key not in copy.mentioned:
                self._take_mentioned(part)

    def step_starting(self, number: int, call: Call) -> None:
        if call.kind == "tool":
            with guarded(self._log):
                self._authors.tool_starting(number, reads=call.effect == "read")

    def step_ending(self, number: int) -> None:
        with guarded(self._log):
            self._authors.step_ending(number)

    def run_ending(self, log: EventLog) -> None:
        with guarded(self._log):
            if self._authors.has_seen_a_tool:
                self._authors.look()
            found = [one for label, copy in self._copies.items() for one in self._memory_in(copy, (label,))]
            found = [
                one for one in found if not (one.is_changed and self._authors.of(one.path) == {Author.READING_TOOL})
            ]
            self._note_changes(found)
            self._store(self._read_among(found))
            self.customers.note_given()
        self._copies.clear()
        with _lock:
            _under_way.discard(self)

    # Telling memory from source

    def _memory_in(self, copy: Copy, path: Path) -> Iterator[_Found]:
        if isinstance(copy.parts, list) or (holder := id(copy.value)) in self._visited:
            return
        self._visited.add(holder)
        live = live_parts(copy)
        is_table = copy.has_items and not (len(path) == 1 and path[0].startswith(MODULE))
        if is_table and (own := list(self._own_entries(copy, path))):
            yield from own
            return
        if copy.has_other_entries or (copy.unopened and _is_known(copy, ANY_KEY)):
            copy.open()
        added = [key for key in list(live) if key not in copy.parts] if copy.is_whole else []
        found = [_Found((*path, key), copy, ABSENT, is_changed=True) for key in added]
        for key, part in copy.parts.items():
            now = live.get(key, ABSENT)
            is_known = (holder, key) in first_changes
            if part is now and not is_known:
                continue
            if is_known and self._holds_conversations(part, now):
                found += self._within(part, (*path, key))
            elif is_known or _has_grown(part) or is_replaced(part, now) or _is_changed_list(part):
                found.append(_Found((*path, key), copy, part, has_changed(part, now)))
            elif type(part) is Copy:
                yield from self._memory_in(part, (*path, key))
        yield from self._without_other_conversations(found) if is_table and found else found

    def _own_entries(self, table: Copy, path: Path) -> Iterator[_Found]:
        """Yield the entries that the run mentions, if runs change this table."""
        gone = [key for key in table.mentioned if key not in table.value]
        keys = [*gone, *self._copier.mentioned_in(table.value)]
        if not keys:
            return
        before = {key: table.parts.get(key, ABSENT) for key in keys}
        changed = {key for key, part in before.items() if has_changed(part, dict.get(table.value, key, ABSENT))}
        # A credential is not stored, so a re-run's request has its placeholder, and the table needs that key too.
        has_credential = any(key in self._log.redactor.known for key in keys)
        if changed or has_credential or _is_known(table, ANY_KEY):
            outdone = self.customers.outdone(keys)
            for key, part in before.items():
                if self._holds_conversations(part, dict.get(table.value, key)):
                    yield from self._within(part, (*path, key))
                elif self._is_own(key, part, is_changed=key in changed, is_outdone=key in outdone):
                    yield _Found((*path, key), table, part, key in changed, is_mentioned=True)

    def _is_own(self, key: Any, part: Any, *, is_changed: bool, is_outdone: bool) -> bool:
        """Say whether an entry is the run's. A key that is partly mentioned may be another's of the same tenant."""
        if is_outdone:
            return part is not ABSENT and not is_packed(part) and self._usage.has_sent(part)
        if part is ABSENT or is_packed(part) or not self.customers.names_a_stranger(key):
            return True
        return (is_changed and not self._is_shared) or self._usage.has_sent(part)

    def _holds_conversations(self, part: Any, now: Any) -> bool:
        """Say whether a value is a further table with an entry for each customer, as in `chats[tenant][user]`."""
        if type(part) is not Copy or not part.has_items or part.value is not now:
            return False
        if not part.is_whole or any(key in now for key in self._mentions.keys):
            return bool(self._mentions.among(now))
        return any(self.customers.was_given_to_another(key) and type(one) is Copy for key, one in part.parts.items())

    def _within(self, table: Copy, path: Path) -> Iterator[_Found]:
        """Yield what is the run's in such a table, all of which is memory."""
        self._made[path] = tree_of_table(table.value, {})
        named = self._mentions.among(table.value)
        outdone = self.customers.outdone(named)
        for key in dict.fromkeys([*table.parts, *(list(table.value) if table.is_whole else named)]):
            part, now = table.parts.get(key, ABSENT), dict.get(table.value, key, ABSENT)
            is_changed = has_changed(part, now)
            is_anothers = key in outdone or self.customers.names_a_stranger(key)
            if self._holds_conversations(part, now):
                yield from self._within(part, (*path, key))
            elif not is_anothers or (not self._is_shared if part is ABSENT else self._usage.has_sent(part)):
                yield _Found((*path, key), table, part, is_changed, is_mentioned=True)

    def _without_other_conversations(self, found: list[_Found]) -> list[_Found]:
        """Of a table whose key the run does not mention, keep the entries that it changed or evidently used."""
        firsts = {one.path[-1][:1] for one in found if one.is_changed and type(one.path[-1]) is tuple}
        kept = []
        for one in found:
            key = one.path[-1]
            if one.is_mentioned:
                is_used = True
            elif firsts and type(key) is tuple and is_packed(one.before):
                is_used = key[:1] in firsts
            else:
                is_used = one.is_changed or type(one.before) is not Copy or self._usage.has_used(one.before)
            if is_used:
                kept.append(one)
        return kept

    def _read_among(self, found: list[_Found]) -> list[_Found]:
        """Leave out what the run cannot have rested on."""
        # A checkpointer spreads one conversation over several tables, of which only some have its messages.
        spread: dict[Any, list[_Found]] = defaultdict(list)
        kept = []
        for one in found:
            key = one.path[-1]
            if self._is_shared and not one.is_mentioned and one.holder.has_items and is_packed(one.before):
                spread[key[0] if key and type(key) is tuple else key].append(one)
            elif self._may_have_read(one):
                kept.append(one)
        for conversation in spread.values():
            if self._usage.has_used_packed([one.before for one in conversation]):
                kept += conversation
        return kept

    def _may_have_read(self, found: _Found) -> bool:
        """Say whether the run can have rested on a place. It did not on a log, nor on another request's variables."""
        before = found.before
        is_list = type(before) is Copy and isinstance(before.parts, list)
        if found.is_mentioned or not (is_list or self._is_shared):
            return True
        uses = self._uses.get((id(before.value), None) if is_list else (id(found.holder.value), found.path[-1]))
        if uses:
            return any(use.reads for use in uses) or not is_list
        if not self._is_shared:
            return True
        return self._usage.has_used(before) if before is not ABSENT else not found.holder.has_items

    @cached_property
    def _uses(self) -> dict[tuple[int, Any], list[Reached]]:
        """Return, by place, how the agent's source uses it, as far as that can be followed."""
        uses = defaultdict(list)
        for reached in reached_by(self._entry(), {}, {}).values():
            if reached.place.owner:
                uses[reached.place.identity].append(reached)
                uses[id(reached.place.get()), None].append(reached)  # a list may have several names
        return uses

    def _is_by_tools(self, found: _Found) -> bool:
        if found.is_changed:
            return Author.AGENT not in self._authors.of(found.path)
        first = first_changes.get((id(found.holder.value), found.path[-1]))
        return first is not None and first.by_tools

    def _note_changes(self, found: list[_Found]) -> None:
        run = (owners.this_process(), (self._log.trace.head.call or {}).get("overall", 0))
        with _lock:
            for one in filter(lambda one: one.is_changed, found):
                holder, key = one.holder, one.path[-1]
                for name in (key, ANY_KEY):
                    first = FirstChange(
                        holder.value,
                        name,
                        holder.has_items,
                        one.before if name is key else None,
                        run,
                        self._is_by_tools(one),
                    )
                    first_changes.setdefault((id(holder.value), name), first)
                    first_changes.move_to_end((id(holder.value), name))
            while len(first_changes) > _MAX_PLACES:
                first_changes.popitem(last=False)

    # Storing

    def _store(self, found: list[_Found]) -> None:
        by_holder: dict[Path, list[_Found]] = {}
        for one in found:
            by_holder.setdefault(one.path[:-1], []).append(one)
        room = _MAX_BYTES
        found_prompts: set[str] = set()
        for path, places in by_holder.items():
            name = _spelled(path)
            items = packed.opened([self._item_of(one) for one in places])
            if (room := room - len(dumps(items))) < 0:
                self._log.unseen(UnseenKind.MEMORY, f"{name} held more than is kept with a run")
                return
            about = {"path": values.encode(list(path)), "items": places[0].holder.has_items}
            if made := {str(n): self._made[path[:n]] for n in range(len(path) + 1) if path[:n] in self._made}:
                about["made"] = made
            self._emit(Entry(Kind.STATE, name, about, items))
            found_prompts |= prompts.prompts_in(items)
        if found_prompts and (origins := list(prompts.origins_of(found_prompts, self._source.texts))):
            self._emit(Entry(Kind.ORIGINS, "prompts", {}, origins))

    def _emit(self, entry: Entry) -> None:
        self._log.emit(entry.to_event(self._log.redactor), durable=False)

    def _item_of(self, found: _Found) -> dict[str, Any]:
        """Return a place as `{"key", "was": {NAME: VALUE}}`. Under its own name, a secret is recognised."""
        key = found.path[-1]
        item = {"key": values.encode(key)}
        if self._is_by_tools(found):
            item["by_tools"] = True
        if found.before is not ABSENT:
            tree = tree_of(found.before)
            item["was"] = {key if type(key) is str and key != "$" else "": tree}
            if marks := self._blank_others(found, tree):
                item["blank"] = marks
        if (opening := _built_opening(found)) is not None:
            item["opening"] = len(opening)
        return item

    def _blank_others(self, found: _Found, tree: Any) -> list[list[Any]]:
        """Blank the records of a shared list that are another's, and return the index and the mark of each."""
        before, marks = found.before, []
        if (
            type(before) is Copy
            and isinstance(before.value, list | deque)
            and not self.customers.is_given(found.path[-1])
        ):
            now = live_parts(found.holder).get(found.path[-1])
            records = tree if isinstance(tree, list) else tree["value"]
            for index in self.customers.others_among(before.parts, list(now if type(now) is list else before.value)):
                marks.append([index, mark_of(records[index])])
                records[index] = blanked(records[index])
        return sorted(marks)


def _built_opening(found: _Found) -> list[Any] | None:
    """Return the system messages that begin a history, if the program built them and no run has changed them."""
    before, key = found.before, found.path[-1]
    first = first_changes.get((id(found.holder.value), key))
    built, now = first.before if first else before, live_parts(found.holder).get(key)
    if not all(type(one) is Copy and type(one.value) is list for one in (before, built)) or type(now) is not list:
        return None
    opening = prompts.opening_of(before.parts)
    return opening if opening == prompts.opening_of(built.parts) == prompts.opening_of(now) else None


def is_memory(holder: Any, key: Any) -> bool:
    """Say whether runs of this process have changed a place, or the table of conversations that it is in."""
    is_table = type(holder) is dict and "__name__" not in holder
    return (id(holder), ANY_KEY if is_table else key) in first_changes


def _spelled(path: Path) -> str:
    return ".".join([path[0].removeprefix(MODULE), *map(str, path[1:])])


def _is_known(holder: Copy, key: Any) -> bool:
    return (id(holder.value), key) in first_changes


def _is_changed_list(part: Any) -> bool:
    return type(part) is Copy and isinstance(part.parts, list) and has_changed(part, part.value)


def _is_message(part: Any) -> bool:
    item = unwrapped(part)
    return "role" in item if type(item) is dict else "Message" in type(item).__name__


def _has_grown(part: Any) -> bool:
    """Say whether a list of messages has grown between runs, and note its length for the next."""
    if not (type(part) is Copy and isinstance(part.parts, list) and all(map(_is_message, part.parts[:3]))):
        return False
    if len(_lengths) > _MAX_PLACES:
        _lengths.clear()
    _, length, has_grown = _lengths.get(id(part.value), (None, len(part.parts), False))
    has_grown |= len(part.parts) > length
    _lengths[id(part.value)] = (part.value, len(part.value), has_grown)
    return has_grown
