"""One adapter for each framework, loaded only when the framework is.

An adapter's `install` looks up all that it needs before it changes anything, so a version that it does not know is left
as it was.
"""

from __future__ import annotations

import functools
import importlib
from types import ModuleType

from blackbox.capture.importhook import when_imported
from blackbox.engine.process_wide import process_wide
from blackbox.trace.errors import say

# By module: its adapter, its distribution, and a name that tells it from a user's module of the same name.
ADAPTERS = {
    "smolagents": ("frameworks.smolagents", "smolagents", None),
    "agents": ("frameworks.openai_agents", "openai-agents", "Runner"),
    "pydantic_ai": ("frameworks.pydantic_ai", "pydantic-ai-slim", None),
    "langchain_core.tools.base": ("frameworks.langchain", "langchain-core", None),
    "mcp.client.session": ("mcp.session", "mcp", None),
    "mcp.client.stdio": ("mcp.stdio", "mcp", None),
    "google.genai": ("frameworks.google_genai", "google-genai", None),
    "requests": ("http.requests", "requests", "Session"),
}


def install() -> None:
    for name in ADAPTERS:
        when_imported(name, functools.partial(_adapt, name))


def _adapt(name: str, module: ModuleType) -> None:
    adapter, distribution, telltale = ADAPTERS[name]
    if telltale and not hasattr(module, telltale):
        return
    try:
        importlib.import_module(f"blackbox.capture.{adapter}").install(module)
    except Exception as error:
        version = version_of(distribution) or "of an unknown version"
        told = f"{distribution} {version} is not one that Blackbox knows ({error}), so its calls are not recorded"
        process_wide.unsupported.append(told)
        say(f"warning: {told}. Put @blackbox.tool on its tools, or upgrade Blackbox.")


def version_of(distribution: str) -> str | None:
    from importlib import metadata

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None
