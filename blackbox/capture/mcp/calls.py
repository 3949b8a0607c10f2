"""A request of an MCP client as a step."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from blackbox.capture import tools
from blackbox.capture.mcp.failures import adapt_given_outcome, failure_in
from blackbox.capture.tool_use import Tool, ToolUse
from blackbox.engine.waiting import Waits
from blackbox.trace import values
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
        tool = _McpTool(lambda **arguments: self.invoke(arguments), self.name, hint=self.hint, kind=self.kind)
        tool.impossible = self.impossible
        tool.remote, tool.source = self.remote, None
        try:
            return await tools.wrap_coroutine(tool)(**self.arguments)
        except McpToolError as failure:
            return failure.result


class McpToolError(Exception):
    """Takes a failed result to the guardian, which may have the call made again. It never reaches the agent."""

    def __init__(self, message: str, result: Any) -> None:
        super().__init__(message)
        self.result = result


class _McpTool(Tool):
    def _use_class(self) -> type[ToolUse]:
        return _McpToolUse


class _McpToolUse(ToolUse):
    """One request, whose result may report a failure."""

    def begin(self, *, stream: bool = False) -> Waits[None]:
        yield from super().begin(stream=stream)
        adapt_given_outcome(self.turn, self._session.rules)

    def invoke(self) -> Any:
        pending = super().invoke()
        turn = self.turn
        # A result shows that the server ran the tool, so a write may be half done, whatever its error says.
        if turn.action == "execute" and turn.outcome is None and not turn.step.writes:
            return _raise_if_failed(pending)
        return pending

    def raised(self, error: BaseException) -> Waits[None]:
        if isinstance(error, McpToolError):
            yield from self.returned(error.result)
        else:
            yield from super().raised(error)

    def _error_fields(self, outcome: dict[str, Any]) -> dict[str, Any]:
        if failure := failure_in(values.plain(outcome.get("result"))):
            return {"status": "error", "error": failure}
        return super()._error_fields(outcome)


async def _raise_if_failed(pending: Awaitable[Any]) -> Any:
    result = await pending
    if failure := failure_in(result):
        raise McpToolError(failure, result)
    return result
