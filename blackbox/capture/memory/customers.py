"""Telling other customers' entries from a run's own, in a table or a list that they all share."""

from __future__ import annotations

import re
import uuid
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from blackbox.capture.memory.copies import Copy, Mentions, attributes_in, parts_of_key, unwrapped
from blackbox.capture.memory.usage import CONTENT_FIELD, Usage
from blackbox.trace.content import digest, dumps
from blackbox.trace.run import Trace

_OWNER_FIELD = re.compile(
    r"(?:^|_)(?:who|user|customer|client|owner|account|member|tenant|org|session|thread|chat|conversation|channel"
    r"|sender|author|email|phone|[ucs]id)_?(?:id|name|key)?$",
    re.IGNORECASE,
)
_NAME_TYPES = (str, int, uuid.UUID)
_MAX_GIVEN = 100_000
# The hashes of what the runs of this process have been given.
_given: set[int] = set()


class Customers:
    def __init__(self, mentions: Mentions, usage: Usage, find_words: Callable[[], Iterable[str]]) -> None:
        """`find_words` returns the texts in the agent's source, which name parts of its memory and not people."""
        self.mentions = mentions
        self.usage = usage
        self._find_words = find_words

    @classmethod
    def of_program(cls, trace: Trace, arguments: list[str]) -> Customers:
        mentions = Mentions()
        mentions.add([part for argument in arguments for part in argument.split("=", 1)])
        return cls(mentions, Usage(trace), list)

    @cached_property
    def _words(self) -> set[str]:
        texts = set(self._find_words())
        return texts.union(*(parts_of_key(text) for text in texts if len(text) < 40))

    def note_given(self) -> None:
        """Keep in mind what this run was given, which to a later run is somebody else's name."""
        if len(_given) > _MAX_GIVEN:
            _given.clear()
        _given.update(map(hash, self.mentions.keys))

    def is_given(self, name: Any) -> bool:
        return type(name) in _NAME_TYPES and name in self.mentions.keys

    def was_given_to_another(self, name: Any) -> bool:
        return type(name) in _NAME_TYPES and not self.is_given(name) and hash(name) in _given

    def is_stranger(self, name: Any) -> bool:
        """Say whether a value may name someone whom the run was not told of."""
        return self._is_other_name(name) and (hash(name) in _given or name not in self._words)

    def _is_other_name(self, name: Any) -> bool:
        return type(name) in _NAME_TYPES and name != "" and not self.is_given(name)

    def names_a_stranger(self, key: Any) -> bool:
        return not self.is_given(key) and any(map(self.is_stranger, parts_of_key(key)))

    def outdone(self, keys: list[Any]) -> set[Any]:
        """Return the keys of which the run names fewer parts than of another, as `("acme", "bob")` for Ann of Acme."""
        named = {key: frozenset(filter(self.is_given, parts_of_key(key))) for key in keys if not self.is_given(key)}
        kinds = set(named.values())
        return {key for key, parts in named.items() if any(parts < other for other in kinds)}

    def others_among(self, items: list[Any], later: Iterable[Any]) -> set[int]:
        """Return the indexes of the records that are another's and went unused. `later` is the list after the run."""
        records, newer = [_fields_of(item) for item in items], [_fields_of(item) for item in later]
        given = Counter(name for one in newer or records for name, value in one.items() if self.is_given(value))
        others: set[int] = set()
        for name in {name for record in records for name in record if not CONTENT_FIELD.search(str(name))}:
            owners = {index: record[name] for index, record in enumerate(records) if name in record}
            is_owner = bool(_OWNER_FIELD.search(str(name)))
            if is_owner and not (given[name] or any(map(self.was_given_to_another, owners.values()))):
                continue
            # Any other field has to show that it tells whose a record is.
            if not is_owner and given[name] < (1 if name == 0 else 2):
                continue
            is_another = self._is_other_name if is_owner else self.is_stranger
            strangers = {index for index, owner in owners.items() if is_another(owner)}
            unused = {index for index in strangers if not self.usage.has_sent(items[index], owners[index])}
            if is_owner or unused == strangers:
                others |= unused
        return others


def _fields_of(item: Any) -> dict[Any, Any]:
    if type(item) is Copy and isinstance(item.parts, dict):
        return item.parts
    value = unwrapped(item)
    if type(value) is dict:
        return value
    if issubclass(type(value), tuple | list):
        # The last is what was said.
        return dict(zip(getattr(type(value), "_fields", range(len(value) - 1)), value, strict=False))
    return attributes_in(value)


def mark_of(tree: Any) -> str:
    """Return a fingerprint by which a re-run knows what was left out, if it has that itself."""
    return digest(dumps(tree)).hex()[:10]


def blanked(tree: Any) -> Any:
    """Return tagged JSON of the same shape without its texts, which holds a record's place in a list."""
    if isinstance(tree, list):
        return [blanked(item) for item in tree]
    if not isinstance(tree, dict):
        return "" if isinstance(tree, str) else tree
    if "$" not in tree:
        return {key: blanked(item) for key, item in tree.items()}
    if isinstance(tree.get("value"), dict | list):
        return tree | {part: blanked(tree[part]) for part in ("value", "extra", "private") if part in tree}
    return None if tree["$"] in ("bytes", "subclass") else tree
