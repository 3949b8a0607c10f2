"""Covering the tools of a run: searching for each once, and diverting what is found so that its calls are steps."""

from __future__ import annotations

import contextlib
import copy
import weakref
from collections.abc import Iterable, Mapping
from types import FunctionType
from typing import Any

from blackbox.capture import tools, trampoline
from blackbox.capture.covering.uncovered import Coverage
from blackbox.capture.covering.unstepped import answer_without_step
from blackbox.capture.finding import candidates, pairing, search
from blackbox.capture.finding.candidates import Candidates
from blackbox.capture.hooks import HookSite, catching_misfit
from blackbox.capture.mcp.hints import listings
from blackbox.capture.tool_use import Tool
from blackbox.engine.process_wide import process_wide
from blackbox.engine.scope import active, within
from blackbox.engine.session import Session
from blackbox.trace.user_code import is_users

Offer = Mapping[str, frozenset[str] | None]

_SEARCH = HookSite("the search for tools")
# The names that have been searched for thoroughly, and need not be again.
_searched_everywhere: set[str] = set()
_found_far_off: dict[str, Coverage] = {}


class _FoundFunction(trampoline.Handler):
    def __init__(self, function: FunctionType) -> None:
        self.tool = Tool(function, None)
        self.tool.is_found = True
        self.tool.function = self.tool.source = None
        self._function = weakref.ref(function)

    def call(self, function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
        scope = active()
        asked = pairing.call_answered_by(self.tool, scope, args, kwargs) if scope else None
        if scope is None or asked is None:
            return function(*args, **kwargs)
        vars(function).update(getattr(self._function(), "__dict__", {}))
        tool = copy.copy(self.tool)
        tool.function = tool.source = function
        tool.asked = asked
        if answer := answer_without_step(scope, tool, asked):
            return answer(*args, **kwargs)
        return tools.wrap_in_kind(tool)(*args, **kwargs)


def cover(session: Session, offer: Offer, wanted: Iterable[str], *, thoroughly: bool) -> None:
    """See to it that the calls of the `wanted` tools are steps. The `offer` has the parameters of each.

    What is near the running code is searched at little cost. The rest is searched only `thoroughly`, which is for a
    tool that a model has really asked for.
    """
    known: dict[str, Coverage] = session.memo.setdefault(cover, {})
    settled: set[str] = session.memo.setdefault(_FoundFunction, set())
    if thoroughly:
        names = {name for name in wanted if coverage_of(session, name) is Coverage.NOT_FOUND}
        searches, settled = [search.everywhere], _searched_everywhere
    else:
        names, searches = set(wanted), [search.nearby, search.in_project]
    names -= settled
    if not names:
        return
    with catching_misfit(_SEARCH, active()), within(None):
        for name in () if thoroughly else names & process_wide.declared_tools:
            if function := search.declared_at_hand(name):
                known[name] = _take(name, Candidates([function]), wraps_mcp=False)
                names.remove(name)
                settled.add(name)
        for look in searches:
            if not names:
                return
            seen = look(names)
            for name in list(names):
                chosen = candidates.choose(name, offer[name], offer, seen)
                coverage = _take(name, chosen, wraps_mcp=False)
                if coverage is Coverage.NOT_FOUND:
                    continue
                known[name] = coverage
                names.remove(name)
                if thoroughly:
                    _found_far_off[name] = coverage
                # A closure may be made anew for the next request, and has to be found again then.
                if not any("<locals>" in function.__code__.co_qualname for function in _undeclared(chosen)):
                    settled.add(name)
        settled |= names - known.keys()


def coverage_of(session: Session, name: str) -> Coverage:
    known: dict[str, Coverage] = session.memo.get(cover, {})
    if name in known:
        return known[name]
    if _is_listed_by_a_server(name):
        return Coverage.COVERED
    return _found_far_off.get(name, Coverage.NOT_FOUND) if name in _searched_everywhere else Coverage.NOT_FOUND


def forget_searches() -> None:
    _searched_everywhere.clear()
    _found_far_off.clear()


def cover_tool(session: Session, name: str, tool: Any) -> None:
    """Cover a tool whose framework has handed over its own object for it."""
    chosen = candidates.of_tools(name, [tool], candidates.functions_of(tool))
    session.memo.setdefault(cover, {})[name] = _take(name, chosen, wraps_mcp=True)


def mark_covered(session: Session, name: str) -> None:
    """Say that a hook makes this tool's steps."""
    session.memo.setdefault(cover, {})[name] = Coverage.COVERED


def _undeclared(chosen: Candidates) -> list[FunctionType]:
    return [function for function in chosen.functions if "blackbox_tool" not in vars(function)]


def _take(name: str, chosen: Candidates, *, wraps_mcp: bool) -> Coverage:
    functions = chosen.functions
    is_covered = False
    if not wraps_mcp and _is_listed_by_a_server(name):  # its request to the server is the step
        functions = [function for function in functions if is_users(function.__globals__)]
        is_covered = True
    for function in functions:
        with contextlib.suppress(ValueError):
            tool = _tool_of(function)
            tool.names.add(name)
            tool.wraps_mcp = wraps_mcp and _is_listed_by_a_server(name)
            if tool.is_found:
                tool.is_dispatcher = chosen.is_dispatcher
                tool.hint = "read" if chosen.is_agent else None
            is_covered = True
    if is_covered:
        return Coverage.COVERED
    if chosen.is_shape:
        return Coverage.SHAPE
    return Coverage.NO_TOOL if chosen.is_no_tool else Coverage.NOT_FOUND


def _tool_of(function: FunctionType) -> Tool:
    declared: Tool | None = vars(function).get("blackbox_tool")
    if declared:
        return declared
    handler = trampoline.handler_of(function)
    if not isinstance(handler, _FoundFunction):
        handler = _FoundFunction(function)
        trampoline.divert(function, handler)
    return handler.tool


def _is_listed_by_a_server(name: str) -> bool:
    """Say whether an MCP server has such a tool. Frameworks may put the server's name before it."""
    listed = (tool for listing in list(listings.values()) for tool in listing.tools)
    return any(name == tool or name.endswith(f"_{tool}") for tool in listed)
