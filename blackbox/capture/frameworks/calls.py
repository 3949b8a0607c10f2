"""What the adapters share: a framework's call of a tool as a step."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from blackbox.capture import tools
from blackbox.capture.tool_use import Tool
from blackbox.engine.scope import active

Invoke = Callable[[dict[str, Any]], Any]
# By name, the effects that MCP servers have claimed for their tools. Frameworks wrap those in tools of their own.
hints: dict[str, str] = {}


def _tool(name: str, invoke: Invoke, code: Any, hint: str | None, kind: str, owner: Any) -> Tool:
    """If the user has put `@blackbox.tool` on its `code` too, that declares it, and makes no second step."""
    declared: Tool | None = getattr(code, "blackbox_tool", None)
    effect, simulate = (declared.effect, declared.simulate) if declared else (None, None)
    tool = Tool(lambda **arguments: invoke(arguments), name, effect, simulate, hint=hint or hints.get(name), kind=kind)
    tool.covers, tool.source = (declared, owner), code
    return tool


def call(
    name: str, arguments: dict[str, Any], invoke: Invoke, code: Any = None, hint: str | None = None, owner: Any = None
) -> Any:
    return tools.plain(_tool(name, invoke, code, hint, "tool", owner))(**arguments)


async def acall(
    name: str,
    arguments: dict[str, Any],
    invoke: Invoke,
    code: Any = None,
    hint: str | None = None,
    owner: Any = None,
    kind: str = "tool",
) -> Any:
    return await tools.coroutine(_tool(name, invoke, code, hint, kind, owner))(**arguments)


def hint_in(annotations: Any) -> str | None:
    """From MCP's annotations of a tool."""
    said = annotations if isinstance(annotations, dict) else {}
    if said.get("readOnlyHint") is True:
        return "read"
    return "write" if said.get("readOnlyHint") is False or said.get("destructiveHint") is True else None


@contextlib.contextmanager
def speaking(name: str | None) -> Iterator[None]:
    """Steps made meanwhile are this agent's."""
    scope = active()
    if scope is None:
        yield
        return
    before, scope.agent = scope.agent, name
    try:
        yield
    finally:
        scope.agent = before
