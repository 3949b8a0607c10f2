"""What the frameworks' hooks share: a framework's call of a tool as a step."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from blackbox.capture import tools
from blackbox.capture.frameworks.mcp_hints import WRAPPED_MCP_TOOL
from blackbox.capture.tool_use import Tool
from blackbox.engine.scope import active


@dataclass
class FrameworkCall:
    name: str
    arguments: dict[str, Any]
    # Makes the real call, with the arguments as a fork may have changed them.
    invoke: Callable[[dict[str, Any]], Any]
    # The user's function. If it has `@blackbox.tool` too, that declares the tool, and makes no second step.
    code: Any = None
    # The effect that the framework or the server claims for it.
    hint: str | None = None
    # The framework's own object for the tool, whose inner calls make no second step either.
    owner: Any = None
    kind: str = "tool"
    # It is a tool of an MCP server that is reached over HTTP.
    remote: bool = False
    # It is the framework's wrapper around a tool of an MCP server.
    wraps_mcp: bool = False

    def run(self) -> Any:
        return tools.wrap_function(self._tool())(**self.arguments)

    async def run_async(self) -> Any:
        return await tools.wrap_coroutine(self._tool())(**self.arguments)

    def _tool(self) -> Tool:
        tool = Tool(lambda **arguments: self.invoke(arguments), self.name, hint=self.hint, kind=self.kind)
        tool.remote = self.remote
        declared: Tool | None = getattr(self.code, "blackbox_tool", None)
        if declared:
            tool.effect, tool.simulate = declared.effect, declared.simulate
        tool.covers = (declared, self.owner)
        if self.wraps_mcp:
            tool.covers += (WRAPPED_MCP_TOOL,)
        tool.source = self.code
        return tool


@contextlib.contextmanager
def as_agent(name: str | None) -> Iterator[None]:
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
