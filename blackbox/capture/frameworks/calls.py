"""What the frameworks' hooks share: a framework's call of a tool as a step."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from blackbox.capture import tools
from blackbox.capture.tool_use import Tool
from blackbox.engine.scope import active

# By name, the effects that MCP servers have claimed for their tools. Frameworks wrap those in tools of their own.
mcp_effects: dict[str, str] = {}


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

    def run(self) -> Any:
        return tools.wrap_function(self._tool())(**self.arguments)

    async def run_async(self) -> Any:
        return await tools.wrap_coroutine(self._tool())(**self.arguments)

    def _tool(self) -> Tool:
        hint = self.hint or mcp_effects.get(self.name)
        tool = Tool(lambda **arguments: self.invoke(arguments), self.name, hint=hint, kind=self.kind)
        declared: Tool | None = getattr(self.code, "blackbox_tool", None)
        if declared:
            tool.effect, tool.simulate = declared.effect, declared.simulate
        tool.covers = (declared, self.owner)
        tool.source = self.code
        return tool


def effect_in_annotations(annotations: Any) -> str | None:
    """Return the effect that MCP's annotations claim for a tool."""
    if not isinstance(annotations, dict):
        return None
    if annotations.get("readOnlyHint") is True:
        return "read"
    if annotations.get("readOnlyHint") is False or annotations.get("destructiveHint") is True:
        return "write"
    return None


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
