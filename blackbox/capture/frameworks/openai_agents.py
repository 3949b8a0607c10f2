"""The OpenAI Agents SDK: function tools, agents as tools, and handoffs."""

from __future__ import annotations

import copy
import inspect
import json
import weakref
from typing import Any

from blackbox.capture.frameworks.calls import acall, speaking
from blackbox.capture.patching import around, around_everywhere, require
from blackbox.engine.scope import instrumented
from blackbox.trace.content import parsed
from blackbox.trace.errors import ToolError

# The agents that have been handed over to, or could have been.
_agents: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


async def _step(name: str, text: str, invoke: Any, code: Any = None, hint: str | None = None) -> Any:
    """The SDK passes arguments as the model wrote them, and they stay so unless a fork changes them."""
    given = parsed(text or "{}")
    arguments = given if isinstance(given, dict) else {"input": text}
    return await acall(name, arguments, lambda now: invoke(text if now == arguments else json.dumps(now)), code, hint)


async def _decorated(original: Any, invoker: Any, context: Any, text: str) -> Any:
    """Inside the SDK's handling of errors, so that the step has the tool's own."""
    tool = invoker._function_tool
    if instrumented() is None or getattr(getattr(tool._tool_origin, "type", None), "value", None) == "mcp":
        return await original(invoker, context, text)

    def invoke(now: str) -> Any:
        if now != text:
            context._function_tool_arguments = None
        return invoker._invoke_tool_impl(context, now)

    # An agent does nothing but through its own tools, which are steps too.
    hint, stepped = "read" if tool._is_agent_tool else None, copy.copy(invoker)
    stepped._invoke_tool_impl = lambda *_: _step(tool.name, text, invoke, invoker._get_wrapped_callable(), hint)
    return await original(stepped, context, text)


def _get_handoff(handoff: Any) -> Any:
    original = vars(handoff)["on_invoke_handoff"]
    if instrumented() is None:
        return original

    async def invoke(context: Any, text: str) -> Any:
        async def hand_over(now: str) -> dict[str, str]:
            agent = await original(context, now)
            chosen[agent.name] = agent
            return {"assistant": agent.name}

        chosen = {agent.name: agent for agent in [handoff._agent_ref and handoff._agent_ref()] if agent}
        if not chosen:  # only its own code knows the agent
            return await original(context, text)
        inner = next(filter(inspect.isfunction, getattr(original, "args", ())), None)
        harmless = inner and inspect.getclosurevars(inner).nonlocals.get("on_handoff", True) is None
        result = await _step(handoff.tool_name, text, hand_over, None, "read" if harmless else None)
        name = str(result.get("assistant") if isinstance(result, dict) else result)
        if name not in chosen and name not in _agents:
            raise ToolError(f"There is no agent `{name}` to hand over to.")
        return chosen.get(name) or _agents[name]

    invoke.unrecorded = original  # type: ignore[attr-defined]
    return invoke


def install(module: Any) -> None:
    needed = ("_FailureHandlingFunctionToolInvoker._get_wrapped_callable", "_FunctionToolInvocationResult")
    require(module.tool, *needed, "_invoke_function_tool_with_metadata", "FunctionTool._is_agent_tool")
    require(module, "run_internal.run_loop.run_single_turn_streamed", "Handoff._agent_ref", "FunctionTool._tool_origin")
    handling = module.tool._FailureHandlingFunctionToolInvoker

    async def handmade(original: Any, *, function_tool: Any, context: Any, arguments: str) -> Any:
        if instrumented() is None or isinstance(function_tool.on_invoke_tool, handling):
            return await original(function_tool=function_tool, context=context, arguments=arguments)

        async def invoke(now: str) -> Any:
            return (await original(function_tool=function_tool, context=context, arguments=now)).output

        output = await _step(function_tool.name, arguments, invoke, function_tool.on_invoke_tool)
        return module.tool._FunctionToolInvocationResult(output)

    async def turn(original: Any, *args: Any, **kwargs: Any) -> Any:
        agent = (kwargs.get("bindings") or args[1]).public_agent
        for other in agent.handoffs:
            if other := other._agent_ref and other._agent_ref() if isinstance(other, module.Handoff) else other:
                _agents[other.name] = other
        with speaking(agent.name):
            return await original(*args, **kwargs)

    def set_handoff(handoff: Any, value: Any) -> None:
        vars(handoff)["on_invoke_handoff"] = getattr(value, "unrecorded", value)

    around(handling, "__call__", _decorated)
    around_everywhere(module.tool, "_invoke_function_tool_with_metadata", handmade)
    for name in ("run_single_turn", "run_single_turn_streamed"):
        around_everywhere(module.run_internal.run_loop, name, turn)
    module.Handoff.on_invoke_handoff = property(_get_handoff, set_handoff)
