"""Google's Gen AI client: its calls over httpx, and the functions that it calls by itself."""

from __future__ import annotations

from typing import Any

from blackbox.capture.frameworks.calls import FrameworkCall
from blackbox.capture.hooks import Original
from blackbox.engine.scope import instrumented


def use_aiohttp(original: Original, client: Any) -> Any:
    """Keep the client on httpx, where its calls can be recorded."""
    return instrumented() is None and original(client)


def call_tool(original: Original, args: dict[str, Any], function: Any) -> Any:
    return FrameworkCall(function.__name__, args, lambda given: original(given, function), function).run()


async def call_async_tool(original: Original, args: dict[str, Any], function: Any) -> Any:
    return await FrameworkCall(function.__name__, args, lambda given: original(given, function), function).run_async()
