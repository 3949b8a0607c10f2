"""The OpenAI Agents SDK: function tools, agents as tools, and handoffs."""

from __future__ import annotations

import copy
import functools
import inspect
import json
import sys
import weakref
from collections.abc import Callable
from typing import Any

from blackbox.capture.frameworks.calls import FrameworkCall, as_agent
from blackbox.capture.hooks import HookSite, Original, run_async_hook
from blackbox.engine.scope import instrumented
from blackbox.trace.content import parse_if_json
from blackbox.trace.errors import ToolError

_HANDOFF = HookSite("agents.Handoff.on_invoke_handoff", may_write=True)
# The agents that have been handed over to, or could have been.
_agents: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


async def _run_as_step(
    name: str, text: str, invoke: Callable[[str], Any], code: Any = None, hint: str | None = None
) -> Any:
    """Make a step of a call whose arguments are JSON text. They stay as the model wrote them, unless a fork edits."""
    given = parse_if_json(text or "{}")
    arguments = given if isinstance(given, dict) else {"input": text}

    def invoke_with(edited: dict[str, Any]) -> Any:
        return invoke(text if edited == arguments else json.dumps(edited))

    return await FrameworkCall(name, arguments, invoke_with, code, hint).run_async()


async def call_tool(original: Original, invoker: Any, context: Any, text: str, /, *args: Any, **kwargs: Any) -> Any:
    """Make the step of a `@function_tool` inside the SDK's handling of errors, so that it has the tool's own error."""
    if instrumented() is None or _is_from_mcp(invoker._function_tool):
        return await original(invoker, context, text, *args, **kwargs)
    tool, implementation = invoker._function_tool, invoker._invoke_tool_impl
    code = invoker._get_wrapped_callable()
    # An agent does nothing but through its own tools, which are steps too.
    hint = "read" if tool._is_agent_tool else None

    async def run_step(context: Any, text: str, /, *args: Any, **kwargs: Any) -> Any:
        def invoke(edited: str) -> Any:
            if edited != text:
                context._function_tool_arguments = None  # the SDK has parsed the old ones already
            return implementation(context, edited, *args, **kwargs)

        return await _run_as_step(tool.name, text, invoke, code, hint)

    stepping = copy.copy(invoker)
    stepping._invoke_tool_impl = run_step
    return await original(stepping, context, text, *args, **kwargs)


def _is_from_mcp(tool: Any) -> bool:
    """Say whether the tool is an MCP server's, whose request is a step already."""
    return bool(tool._tool_origin and tool._tool_origin.type.value == "mcp")


async def call_handmade_tool(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    """Make the step of a `FunctionTool` that the user has put together without the decorator."""
    sdk = sys.modules["agents.tool"]
    if instrumented() is None:
        return await original(*args, **kwargs)
    tool = kwargs["function_tool"]
    if isinstance(tool.on_invoke_tool, sdk._FailureHandlingFunctionToolInvoker):
        return await original(*args, **kwargs)
    result_class = sdk._FunctionToolInvocationResult

    async def invoke(edited: str) -> Any:
        return (await original(*args, **kwargs | {"arguments": edited})).output

    return result_class(await _run_as_step(tool.name, kwargs["arguments"], invoke, tool.on_invoke_tool))


async def run_turn(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    agent = (kwargs.get("bindings") or args[1]).public_agent
    for entry in agent.handoffs:
        target = _target_of(entry) if isinstance(entry, sys.modules["agents"].Handoff) else entry
        if target:
            _agents[target.name] = target
    with as_agent(agent.name):
        return await original(*args, **kwargs)


def _target_of(handoff: Any) -> Any:
    return handoff._agent_ref() if handoff._agent_ref else None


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

    return property(get_function, set_function)


async def _hand_over(handoff: Any, original: Original, context: Any, text: str) -> Any:
    target = _target_of(handoff)
    if target is None:  # only its own code knows the agent
        return await original(context, text)
    candidates = {target.name: target}

    async def invoke(edited: str) -> dict[str, str]:
        agent = await original(context, edited)
        candidates[agent.name] = agent
        return {"assistant": agent.name}

    hint = "read" if _has_no_callback(original.function) else None
    result = await _run_as_step(handoff.tool_name, text, invoke, hint=hint)
    name = str(result.get("assistant") if isinstance(result, dict) else result)
    agent = candidates.get(name) or _agents.get(name)
    if agent is None:
        raise ToolError(f"There is no agent `{name}` to hand over to.")
    return agent


def _has_no_callback(function: Any) -> bool:
    """Say whether the SDK has made this handoff with no `on_handoff`, so that it runs none of the user's code."""
    inner = next(filter(inspect.isfunction, getattr(function, "args", ())), None)
    return inner is not None and inspect.getclosurevars(inner).nonlocals.get("on_handoff", True) is None
