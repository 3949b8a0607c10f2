"""Frameworks' public methods that say which tool is about to run. They make no step, and only point to its function.

They cover what no request of this run shows: a tool that the program invokes by itself, one that a model calls from
code, and one that a person has approved in a later process than the model asked in.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from blackbox.capture.covering import found
from blackbox.capture.finding import pairing
from blackbox.capture.finding.asked import AskedCall, AskedCalls
from blackbox.capture.hooks import Original
from blackbox.capture.mcp.hints import agreed_hint, effect_in_annotations
from blackbox.engine.scope import instrumented
from blackbox.engine.session import session_of


@contextlib.contextmanager
def _announcing(name: str, tool: Any, parameters: Iterable[str], call_id: Any, *, has_defaults: bool) -> Iterator[None]:
    scope = instrumented()
    if scope is None:
        yield
        return
    found.cover_tool(session_of(scope), name, tool)
    asked = AskedCall(name, scope.turn, id=call_id or "", parameters=frozenset(parameters), is_announced=True)
    asked.hint, asked.has_defaults = _hint_of(name, tool), has_defaults
    token = pairing.announced.set((scope.session, asked))
    try:
        yield
    finally:
        pairing.announced.reset(token)


def _hint_of(name: str, tool: Any) -> str | None:
    """Return the effect that an MCP server claims for the tool that this one wraps."""
    if type(tool).__module__.startswith("mcpadapt."):  # its wrappers keep neither the annotations nor the server
        return agreed_hint(name)
    metadata = getattr(tool, "metadata", None)
    if isinstance(metadata, dict) and isinstance(metadata.get("mcp"), dict):
        metadata = metadata["mcp"].get("tool", {}).get("annotations")
    return effect_in_annotations(name, metadata)


def run_langchain_tool(original: Original, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _announcing(tool.name, tool, tool.args, kwargs.get("tool_call_id"), has_defaults=bool(tool.args_schema)):
        return original(tool, *args, **kwargs)


async def run_async_langchain_tool(original: Original, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _announcing(tool.name, tool, tool.args, kwargs.get("tool_call_id"), has_defaults=bool(tool.args_schema)):
        return await original(tool, *args, **kwargs)


def call_smolagents_tool(original: Original, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _announcing(tool.name, tool, tool.inputs, "", has_defaults=False):
        return original(tool, *args, **kwargs)


async def call_pydantic_ai_tool(
    original: Original, toolset: Any, name: str, tool_args: dict[str, Any], ctx: Any, tool: Any, **kwargs: Any
) -> Any:
    defined = toolset.tools.get(getattr(tool, "original_name", None) or name)
    parameters = {*tool_args, *tool.tool_def.parameters_json_schema.get("properties", ())}
    with _announcing(name, defined, parameters, ctx.tool_call_id, has_defaults=True):
        return await original(toolset, name, tool_args, ctx, tool, **kwargs)


def open_function_span(original: Original, name: str, *args: Any, **kwargs: Any) -> Any:
    """Take the Agents SDK's word that a tool is next. Each of its tool calls is a task, with which that word ends."""
    if scope := instrumented():
        session = session_of(scope)
        name_alone = name.rpartition(".")[2]  # without its namespace
        if not AskedCalls.of(session).waiting({name_alone}, scope.turn):
            found.cover(session, {name_alone: None}, [name_alone], thoroughly=False)
        pairing.announced.set((session, AskedCall(name_alone, scope.turn, is_announced=True, has_defaults=False)))
    return original(name, *args, **kwargs)
