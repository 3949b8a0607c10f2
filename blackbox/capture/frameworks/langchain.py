"""LangChain's tools, which LangGraph runs too. The step is around `_run`, inside callbacks and error handling."""

from __future__ import annotations

import importlib
import threading
import weakref
from typing import Any

from blackbox.capture.frameworks.calls import acall, call, hint_in
from blackbox.capture.patching import around, require
from blackbox.engine.process_wide import process_wide
from blackbox.engine.scope import instrumented

_adapted: weakref.WeakSet[type] = weakref.WeakSet()
_lock = threading.Lock()


def _is_step(tool: Any) -> bool:
    scope = instrumented()
    if scope is None or (scope.turn and any(one is tool for one in scope.turn.covers)):
        return False
    # A handoff only tells the graph where to go, and carries the whole state.
    returns = getattr(getattr(tool, "func", None), "__annotations__", {}).get("return")
    hands_over = tool.name.startswith("transfer_") and "Command" in str(returns)
    return not (hands_over or "__handoff_destination" in (tool.metadata or {}))


def _parts(original: Any, tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    named = dict(zip([*tool.args, *map(str, range(len(args)))], args, strict=False))
    plumbing = {"run_manager", "callbacks"} | ({"config"} - tool.args.keys())
    own = {name: value for name, value in tool._filter_injected_args(kwargs).items() if name not in plumbing}

    def invoke(given: dict[str, Any]) -> Any:
        return original(tool, *(given.pop(name) for name in named), **kwargs | given)

    code = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or original
    return tool.name, named | own, invoke, code, hint_in(tool.metadata), tool


def _readdressed(result: Any, kwargs: dict[str, Any]) -> Any:
    """A tool that writes its own message wrote the recorded call's id in it."""
    call_id = kwargs.get("tool_call_id") or next(
        filter(None, (getattr(v, "tool_call_id", None) for v in kwargs.values())), None
    )
    update = getattr(result, "update", None)
    messages = update.get("messages") if isinstance(update, dict) else [result]
    for message in messages[-1:] if call_id and isinstance(messages, list) else ():
        if getattr(message, "tool_call_id", call_id) != call_id:
            message.tool_call_id = call_id
    return result


def _run(original: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not _is_step(tool):
        return original(tool, *args, **kwargs)
    return _readdressed(call(*_parts(original, tool, args, kwargs)), kwargs)


async def _arun(original: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not _is_step(tool):
        return await original(tool, *args, **kwargs)
    return _readdressed(await acall(*_parts(original, tool, args, kwargs)), kwargs)


def install(module: Any) -> None:
    require(module, "BaseTool.run", "BaseTool.arun", "BaseTool._filter_injected_args")
    config = importlib.import_module("langchain_core.runnables.config").var_child_runnable_config

    def adapting(original: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
        with _lock:
            for cls in type(tool).__mro__:
                if cls is not module.BaseTool and cls not in _adapted:
                    _adapted.add(cls)
                    for name, hook in (("_run", _run), ("_arun", _arun)):
                        if name in vars(cls):
                            around(cls, name, hook)
        return original(tool, *args, **kwargs)

    def speaker() -> str | None:
        metadata = (config.get() or {}).get("metadata") or {}
        path = str(metadata.get("langgraph_checkpoint_ns") or "").split("|")
        return metadata.get("lc_agent_name") or (path[-2].partition(":")[0] if len(path) > 1 else None)

    around(module.BaseTool, "run", adapting)
    around(module.BaseTool, "arun", adapting)
    process_wide.agent_namers.append(speaker)
