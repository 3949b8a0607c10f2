"""A request of an MCP client as a step."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from blackbox.capture import tools
from blackbox.capture.tool_use import Tool
from blackbox.trace.reasons import HoldReason


@dataclass
class McpCall:
    name: str
    arguments: dict[str, Any]
    # Makes the real call, with the arguments as a fork may have changed them.
    invoke: Callable[[dict[str, Any]], Any]
    # The effect that the server claims for it.
    hint: str | None = None
    kind: str = "tool"
    # Its server is reached over HTTP.
    remote: bool = False
    # Why a re-run cannot make it for real.
    impossible: HoldReason | None = None

    async def run_async(self) -> Any:
        tool = Tool(lambda **arguments: self.invoke(arguments), self.name, hint=self.hint, kind=self.kind)
        tool.impossible = self.impossible
        tool.remote, tool.source = self.remote, None
        return await tools.wrap_coroutine(tool)(**self.arguments)
