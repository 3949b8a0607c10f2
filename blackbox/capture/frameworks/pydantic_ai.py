"""pydantic-ai's function tools. Its MCP tools go through the MCP adapter."""

from __future__ import annotations

import importlib
from typing import Any

from blackbox.capture.frameworks.calls import acall
from blackbox.capture.patching import around, require
from blackbox.engine.process_wide import process_wide
from blackbox.engine.scope import instrumented


def install(module: Any) -> None:
    require(module, "toolsets.FunctionToolset.call_tool")
    context = importlib.import_module("pydantic_ai._run_context").get_current_run_context

    async def use(original: Any, toolset: Any, name: str, tool_args: dict[str, Any], ctx: Any, tool: Any) -> Any:
        if instrumented() is None:
            return await original(toolset, name, tool_args, ctx, tool)
        code = getattr(toolset.tools.get(getattr(tool, "original_name", None) or name), "function", None)
        return await acall(name, tool_args, lambda given: original(toolset, name, given, ctx, tool), code)

    around(module.toolsets.FunctionToolset, "call_tool", use)
    process_wide.agent_namers.append(lambda: getattr(getattr(context(), "agent", None), "name", None))
