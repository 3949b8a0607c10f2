"""How long the search for tools takes in a process that has four frameworks loaded.

Usage: python benchmarks/tool_search.py
"""

from __future__ import annotations

import importlib
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import blackbox
from blackbox.capture.covering import found
from blackbox.engine.scope import active
from blackbox.engine.session import session_of
from harness import Report, new_store

TARGET_SECONDS = 0.1
LOADED = ("agents", "pydantic_ai", "langchain.agents", "langchain_openai", "smolagents", "litellm")


def make_tool(number: int) -> Callable[[str], str]:
    def look_up(key: str) -> str:
        return f"{key} {number}"

    return look_up


def search(offer: dict[str, Any]) -> float:
    """Return the seconds that both kinds of search take for these tools."""
    scope = active()
    assert scope
    started = time.thread_time()
    found.cover(session_of(scope), offer, offer, thoroughly=False)
    found.cover(session_of(scope), offer, offer, thoroughly=True)
    return time.thread_time() - started


def main() -> None:
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    started = time.thread_time()
    agents, *_ = map(importlib.import_module, LOADED)
    importing = time.thread_time() - started
    tools = [agents.function_tool(make_tool(number), name_override=f"get_{number}") for number in range(20)]
    agent = agents.Agent("desk", tools=tools)
    offer = {tool.name: frozenset({"key"}) for tool in agent.tools}
    cases = {
        "20 tools, the first time": offer,
        "one of them, in a later run": {"get_0": offer["get_0"]},
        "a tool with no function": {"x": frozenset()},
    }
    report = Report()
    with new_store():
        for name, tools_offered in cases.items():
            seconds = blackbox.run(lambda given=tools_offered: search(given)).output
            shown = f"{seconds * 1000:.0f} ms, {seconds / importing:.2%} of the imports"
            report.figure(name, shown, f"{TARGET_SECONDS * 1000:.0f} ms", seconds <= TARGET_SECONDS)
    sys.exit(report.missed)


if __name__ == "__main__":
    main()
