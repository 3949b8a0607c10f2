"""LangChain's tools, which LangGraph runs too. The step is around `_run`, inside callbacks and error handling."""

from __future__ import annotations

import inspect
import sys
import threading
from typing import Any

from blackbox.capture.frameworks.calls import FrameworkCall
from blackbox.capture.frameworks.mcp_hints import effect_in_annotations
from blackbox.capture.hooks import Original
from blackbox.capture.patching import Patch, apply_patch
from blackbox.engine.scope import instrumented

# A class that has this attribute itself has its patches. It is put there like any other, and so undone with them.
_PATCHED = "_blackbox_patched"
_lock = threading.Lock()


def run_tool(original: Original, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    _patch_classes_of(tool)
    return original(tool, *args, **kwargs)


async def run_async_tool(original: Original, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    _patch_classes_of(tool)
    return await original(tool, *args, **kwargs)


def running_agent() -> str | None:
    config = sys.modules["langchain_core.runnables.config"].var_child_runnable_config.get() or {}
    metadata = config.get("metadata") or {}
    if name := metadata.get("lc_agent_name"):
        return str(name)
    # As in `researcher:ID|model:ID`, where the last part is the node, and the one before it the graph.
    path = str(metadata.get("langgraph_checkpoint_ns") or "").split("|")
    return path[-2].partition(":")[0] if len(path) > 1 else None


def _patch_classes_of(tool: Any) -> None:
    base = sys.modules["langchain_core.tools.base"].BaseTool
    with _lock:
        for cls in type(tool).__mro__:
            methods = vars(cls).keys() & {"_run", "_arun"}
            if cls is base or not methods or _PATCHED in vars(cls):
                continue
            target = f"{cls.__module__}:{cls.__qualname__}"
            for name in methods:
                is_async = name == "_arun" or inspect.iscoroutinefunction(vars(cls)[name])
                apply_patch(Patch(f"{target}.{name}", _arun if is_async else _run, may_write=True), cls, name)
            apply_patch(Patch(f"{target}.{_PATCHED}", replace=lambda _: True), cls, _PATCHED)


def _run(original: Original, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not _is_step(tool):
        return original(tool, *args, **kwargs)
    return _with_current_call_id(_describe_call(original, tool, args, kwargs).run(), kwargs)


async def _arun(original: Original, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not _is_step(tool):
        return await original(tool, *args, **kwargs)
    return _with_current_call_id(await _describe_call(original, tool, args, kwargs).run_async(), kwargs)


def _is_step(tool: Any) -> bool:
    scope = instrumented()
    if scope is None or (scope.turn and any(covered is tool for covered in scope.turn.covers)):
        return False
    # A handoff only tells the graph where to go, and carries the whole state.
    returns = getattr(getattr(tool, "func", None), "__annotations__", {}).get("return")
    hands_over = tool.name.startswith("transfer_") and "Command" in str(returns)
    return not (hands_over or "__handoff_destination" in (tool.metadata or {}))


def _describe_call(original: Original, tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> FrameworkCall:
    positional = dict(zip([*tool.args, *map(str, range(len(args)))], args, strict=False))
    plumbing = {"run_manager", "callbacks"} | ({"config"} - tool.args.keys())
    keywords = {name: value for name, value in tool._filter_injected_args(kwargs).items() if name not in plumbing}

    def invoke(given: dict[str, Any]) -> Any:
        values = [given.pop(name) for name in positional]
        return original(tool, *values, **kwargs | given)

    code = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or original.function
    annotations = _mcp_annotations(tool.metadata or {})
    hint = effect_in_annotations(tool.name, annotations)
    return FrameworkCall(tool.name, positional | keywords, invoke, code, hint, tool, wraps_mcp=annotations is not None)


def _mcp_annotations(metadata: dict[str, Any]) -> Any:
    """Return what an MCP tool's own server said of it, or None if this is no such tool."""
    if isinstance(metadata.get("mcp"), dict):  # from `langchain.mcp`
        return metadata["mcp"].get("tool", {}).get("annotations", {})
    if metadata.keys() & {"readOnlyHint", "destructiveHint"}:  # from langchain-mcp-adapters
        return metadata
    return None


def _with_current_call_id(result: Any, kwargs: dict[str, Any]) -> Any:
    """Put this call's id in the message of a tool that writes its own. A served one has the recorded call's id."""
    ids = [kwargs.get("tool_call_id"), *(getattr(value, "tool_call_id", None) for value in kwargs.values())]
    call_id = next(filter(None, ids), None)
    update = getattr(result, "update", None)
    messages = update.get("messages") if isinstance(update, dict) else [result]
    if call_id and messages and isinstance(messages, list):
        message = messages[-1]
        if getattr(message, "tool_call_id", call_id) != call_id:
            message.tool_call_id = call_id
    return result
