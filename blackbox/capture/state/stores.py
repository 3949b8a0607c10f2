"""A framework's state that is behind async `get` and `set`, as LlamaIndex's `ctx.store` is, seen as a table."""

from __future__ import annotations

import inspect
from collections.abc import Coroutine, Iterator, Mapping
from typing import Any

from blackbox.trace.compare import ABSENT

# The key under which the user's own state is kept. The others are the framework's, and differ in every run.
USERS_KEY = "state"


class StoreTable(Mapping[str, Any]):
    """Each value is in a tuple, so that it is replaced whole: what `get` gives may be a copy."""

    def __init__(self, store: Any) -> None:
        self._store = store

    def __getitem__(self, key: str) -> tuple[Any]:
        value = _result_of(self._store.get(key, default=ABSENT))
        if value is ABSENT:
            raise KeyError(key)
        return (value,)

    def __setitem__(self, key: str, value: tuple[Any]) -> None:
        _result_of(self._store.set(key, value[0]))

    def __iter__(self) -> Iterator[str]:
        return iter([USERS_KEY] if USERS_KEY in self else [])

    def __len__(self) -> int:
        return int(USERS_KEY in self)


def is_store(cls: type) -> bool:
    """Say whether this is such a store, and one that answers from memory."""
    methods = (getattr(cls, name, None) for name in ("get", "set", "get_state"))
    return cls.__name__.startswith("InMemory") and all(map(inspect.iscoroutinefunction, methods))


def _result_of(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Run a coroutine that has nothing to wait for. If another task has the store locked, its state cannot be had."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value
    coroutine.close()
    raise KeyError("the store is in use")
