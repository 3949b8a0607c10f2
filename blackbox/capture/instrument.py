"""`instrument`: recording every client and every framework's tools, with no `wrap` and no `@tool`."""

from __future__ import annotations

from blackbox.capture import patches
from blackbox.engine.process_wide import process_wide


def instrument() -> None:
    """Inside any run, record each call of httpx, httpx2 and requests, each subprocess, and the tools of smolagents,
    the OpenAI Agents SDK, pydantic-ai, LangChain and MCP. It may come before or after those are imported.
    """
    patches.for_recording()
    patches.instruments()
    process_wide.instrumented = True
