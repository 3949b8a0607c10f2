"""Which of a framework's agents is running, and the hand-offs between them."""

from __future__ import annotations

import contextlib
import functools
import gc
import inspect
import json
import sys
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from types import CellType, FunctionType
from typing import Any

from blackbox.capture import tools
from blackbox.capture.covering import found
from blackbox.capture.hooks import HookSite, Original, raises_for_agent, run_async_hook
from blackbox.capture.tool_use import Tool
from blackbox.engine.scope import active, instrumented
from blackbox.engine.session import session_of
from blackbox.trace.content import parse_if_json
from blackbox.trace.errors import ToolError
from blackbox.trace.user_code import is_users

_HANDOFF = HookSite("agents.Handoff.on_invoke_handoff", may_write=True)
_MAX_DEPTH = 6
_sdk_agent: ContextVar[str | None] = ContextVar("blackbox_sdk_agent", default=None)


@contextlib.contextmanager
def _as_agent(name: str | None) -> Iterator[None]:
    """Count the steps that are made meanwhile as this agent's."""
    scope = active()
    if scope is None:
        yield
        return
    before, scope.agent = scope.agent, name
    try:
        yield
    finally:
        scope.agent = before


def run_smolagent(original: Original, agent: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _as_agent(agent.name):
        return original(agent, *args, **kwargs)


@contextlib.asynccontextmanager
@raises_for_agent
async def _named_run(agent: Any, running: Any) -> AsyncIterator[Any]:
    with _as_agent(agent.name):
        async with running as run:
            yield run


def iterate_pydantic_ai_agent(original: Original, agent: Any, /, *args: Any, **kwargs: Any) -> Any:
    running = original(agent, *args, **kwargs)
    # An agent with no name takes that of its variable from the frame that enters the run, which must not be ours.
    return running if agent.name is None else _named_run(agent, running)


def running_langchain_agent() -> str | None:
    metadata = sys.modules["langchain_core.runnables.config"].ensure_config().get("metadata") or {}
    if name := metadata.get("lc_agent_name"):
        return str(name)
    # As in `researcher:ID|model:ID`, where the last part is the node, and the one before it the graph.
    path = str(metadata.get("langgraph_checkpoint_ns") or "").split("|")
    return path[-2].partition(":")[0] if len(path) > 1 else None


def open_agent_span(original: Original, name: str, *args: Any, **kwargs: Any) -> Any:
    _sdk_agent.set(name)
    return original(name, *args, **kwargs)


def running_sdk_agent() -> str | None:
    name = _sdk_agent.get()
    return name if name and sys.modules["agents"].get_current_span() else None


# The Agents SDK's hand-offs. Each is a step whose result names the next agent.


def handoff_property(default: Any) -> property:
    """Return a property in place of the field `on_invoke_handoff`, which gives a hooked function inside a run."""

    def get_function(handoff: Any) -> Any:
        function = vars(handoff)["on_invoke_handoff"]
        if instrumented() is None:
            return function

        async def hooked(*args: Any, **kwargs: Any) -> Any:
            return await run_async_hook(_HANDOFF, functools.partial(_hand_over, handoff), function, args, kwargs)

        vars(hooked)["unhooked"] = function
        return hooked

    def set_function(handoff: Any, function: Any) -> None:
        vars(handoff)["on_invoke_handoff"] = getattr(function, "unhooked", function)
        if (scope := instrumented()) and "tool_name" in vars(handoff):
            found.mark_covered(session_of(scope), handoff.tool_name)

    return property(get_function, set_function)


async def _hand_over(handoff: Any, original: Original, context: Any, text: str) -> Any:
    held = list(_held_by(original.function, _MAX_DEPTH))
    agents = {one.name: one for one in held if _is_sdk_agent(one)}
    if handoff.agent_name not in agents:  # only its own code knows the agent
        return await original(context, text)
    given = parse_if_json(text or "{}")
    arguments = given if isinstance(given, dict) else {"input": text}

    async def invoke(**edited: Any) -> dict[str, str]:
        agent = await original(context, text if edited == arguments else json.dumps(edited))
        agents[agent.name] = agent
        return {"assistant": agent.name}

    # With no `on_handoff`, it runs none of the user's code.
    callbacks = [one for one in held if callable(one) and is_users(getattr(one, "__globals__", vars(sys)))]
    tool = Tool(invoke, handoff.tool_name, hint=None if callbacks else "read")
    tool.source = callbacks[0] if callbacks else None
    if callbacks:
        tool.hidden = dict(zip(inspect.signature(callbacks[0]).parameters, [context], strict=False))
    result = await tools.wrap_coroutine(tool)(**arguments)
    name = str(result.get("assistant") if isinstance(result, dict) else result)
    if name not in agents:  # a fork has chosen another
        agents = {one.name: one for one in gc.get_objects() if _is_sdk_agent(one)}
    if name not in agents:
        raise ToolError(f"There is no agent `{name}` to hand over to.")
    return agents[name]


def _is_sdk_agent(value: Any) -> bool:
    return issubclass(type(value), sys.modules["agents"].Agent)


def _held_by(value: Any, depth: int) -> Iterator[Any]:
    """Yield the value, and what it holds if it is one of the SDK's closures."""
    yield value
    if type(value) is functools.partial:
        inner = [value.func, *value.args]
    elif type(value) is FunctionType and not is_users(value.__globals__):
        inner = list(value.__closure__ or ())
    else:
        inner = gc.get_referents(value) if type(value) is CellType else []
    for one in inner if depth else ():
        yield from _held_by(one, depth - 1)
