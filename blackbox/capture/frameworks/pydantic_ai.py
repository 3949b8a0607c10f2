"""pydantic-ai's function tools. Its MCP tools go through the hooks for MCP."""

from __future__ import annotations

import sys
from typing import Any

from blackbox.capture.frameworks.calls import FrameworkCall
from blackbox.capture.hooks import Original
from blackbox.engine.scope import instrumented


async def call_tool(
    original: Original, toolset: Any, name: str, tool_args: dict[str, Any], ctx: Any, tool: Any, **kwargs: Any
) -> Any:
    def invoke(arguments: dict[str, Any]) -> Any:
        return original(toolset, name, arguments, ctx, tool, **kwargs)

    if instrumented() is None:
        return await invoke(tool_args)
    defined = toolset.tools.get(getattr(tool, "original_name", None) or name)
    return await FrameworkCall(name, tool_args, invoke, getattr(defined, "function", None)).run_async()


def running_agent() -> str | None:
    context = sys.modules["pydantic_ai._run_context"].get_current_run_context()
    return getattr(getattr(context, "agent", None), "name", None)
