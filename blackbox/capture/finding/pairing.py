"""Telling which of the calls that a model has asked for a function is answering."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, Protocol

from blackbox.capture.finding.asked import AskedCall, AskedCalls
from blackbox.capture.finding.candidates import name_of
from blackbox.capture.hooks import HookSite, catching_misfit
from blackbox.engine.scope import Scope
from blackbox.engine.session import session_of

_SITE = HookSite("the calls that a model asks for")
# The call that a framework has said it is making, and the run in which it said so.
announced: ContextVar[tuple[object, AskedCall] | None] = ContextVar("blackbox_announced", default=None)


class Answering(Protocol):
    # The tools that it may be, and what tells it from other functions of those names.
    names: set[str]
    identity: object
    receiver: str
    is_dispatcher: bool


def call_answered_by(tool: Answering, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> AskedCall | None:
    with catching_misfit(_SITE, scope):
        return _pair(tool, scope, args, kwargs)
    return None


def _pair(tool: Answering, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> AskedCall | None:
    calls = AskedCalls.of(session_of(scope))
    session, announcement = announced.get() or (None, None)
    if session is not scope.session or (announcement and announcement.parent is not scope.turn):
        announcement = None
    if not calls and not announcement:
        return None
    given = [*args, *kwargs.values()]
    names = set(tool.names)
    if tool.is_dispatcher:
        names &= set(_names_among(given))
    elif tool.receiver and args and (own := name_of(args[0])) in names:  # one class may be several tools
        names = {own}
    given += [value for table in given if type(table) is dict for value in table.values()]
    if announcement is None:
        return calls.take(tool.identity, names, scope.turn, given)
    if announcement.name not in names or announcement.taken_by not in (None, tool.identity):
        return None
    announcement.taken_by = tool.identity
    asked = calls.take(tool.identity, {announcement.name}, scope.turn, given)
    if asked is None:
        return announcement
    return dataclasses.replace(
        announcement,
        asker=asked.asker,
        id=announcement.id or asked.id,
        arguments=asked.arguments,
        parameters=asked.parameters if announcement.parameters is None else announcement.parameters,
    )


def _names_among(given: list[Any]) -> Iterator[str]:
    """Yield what may be a tool's name in the arguments of a dispatcher: a text, or the name in an SDK's tool call."""
    for value in given:
        if type(value) is str:
            yield value
        elif type(value) is dict:
            yield from _names_among([value.get("name"), value.get("function")])
        elif type(fields := getattr(value, "__dict__", None)) is dict:
            yield from _names_among([fields])
