"""An agent with its arguments, ready to be called again as it was the first time."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from blackbox.runner.criteria import Criteria
from blackbox.trace.user_code import is_users_class
from blackbox.trace.values.encoding import fields_of, is_record


@dataclass
class Target:
    agent: Callable[..., Any]
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    criteria: Criteria = field(default_factory=Criteria)
    # As it was given: a `Guardian`, True, False or None.
    guardian: Any = None
    # A re-run gets copies of the arguments, unless they are made for it alone, as a test's fixtures are.
    copies_arguments: bool = field(default=True, kw_only=True)
    # The lists that the agent's objects held at the start.
    _lists: list[tuple[Any, str, list[Any]]] = field(default_factory=list)

    @property
    def name(self) -> str:
        agent = self.agent.func if isinstance(self.agent, functools.partial) else self.agent
        return str(getattr(agent, "__name__", type(agent).__name__))

    def unjudged(self) -> Target:
        return dataclasses.replace(self, criteria=Criteria())

    def frozen(self) -> Target:
        """Return a copy that the agent's edits to its arguments do not reach. Data is copied, the rest is shared."""
        args, kwargs = _copy((self.args, self.kwargs), {})
        owners = [getattr(self.agent, "__self__", self.agent), *args, *kwargs.values()]
        lists = [
            (owner, name, list(value))
            for owner in owners
            if is_users_class(type(owner)) and not isinstance(owner, type)
            for name, value in getattr(owner, "__dict__", {}).items()
            if type(value) is list and (not value or _is_conversation(name, value))
        ]
        return Target(self.agent, args, kwargs, self.criteria, self.guardian, lists)

    @contextlib.contextmanager
    def rewound(self) -> Iterator[Target]:
        """Yield a target for one re-run, during which an agent object's conversation is as it was at the start."""
        if not self.copies_arguments:
            yield self
            return
        grown = [(owner, name, old, vars(owner)[name]) for owner, name, old in self._lists if name in vars(owner)]
        grown = [entry for entry in grown if _is_conversation(entry[1], entry[3])]
        for owner, name, old, _ in grown:
            vars(owner)[name] = list(old)
        try:
            args, kwargs = _copy((self.args, self.kwargs), {})
            yield Target(self.agent, args, kwargs, self.criteria, self.guardian)
        finally:
            for owner, name, _, now in grown:
                vars(owner)[name] = now


def _is_conversation(name: str, value: Any) -> bool:
    named = name.lower().endswith(("history", "messages", "memory", "conversation", "transcript", "turns"))
    return type(value) is list and (named or any(isinstance(item, dict) and "role" in item for item in value[:3]))


def _copy(value: Any, copies: dict[int, Any]) -> Any:
    cls = type(value)
    if id(value) in copies:
        return copies[id(value)]
    if cls is tuple:
        return tuple(_copy(item, copies) for item in value)
    if not (cls in (list, dict, set, bytearray) or cls.__module__ == "collections" or is_record(cls)):
        return value
    try:
        twin = copies[id(value)] = copy.copy(value)
        if cls is list:
            twin[:] = [_copy(item, copies) for item in twin]
        elif isinstance(twin, dict):
            for key, item in list(twin.items()):
                twin[key] = _copy(item, copies)
        elif is_record(cls):
            for name, item in fields_of(twin).items():
                object.__setattr__(twin, name, _copy(item, copies))
    except Exception:
        return value
    return twin
