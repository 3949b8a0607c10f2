"""What the loop has to work with: the live model, and the user's tools."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from blackbox.config.catalog import Catalog, Model
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace
from blackbox.trace.transcript import offered_tools

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", dict: "object"}
_BASE_URL = "OPENAI_BASE_URL"
_NAMED_PARAMETERS = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


@dataclass(frozen=True)
class ToolFunction:
    """A function of the user's that the loop may call as a tool."""

    function: Callable[..., Any]
    effect: str | None = None
    simulate: Callable[..., Any] | None = None


def live_model(name: str, catalog: Catalog, dotenv: Mapping[str, str], chosen: Collection[str]) -> Model:
    """Return the model as models.yaml places it. What that leaves to OpenAI goes where OpenAI's own SDK would send it.

    A name that the user has not `chosen` comes from the imported file, and picks no provider.
    """
    if name in catalog.own and catalog.models[name].url:
        return catalog.ready(name)
    url = os.environ.get(_BASE_URL) or dotenv.get(_BASE_URL)
    provider = catalog.provider_of(name)
    names_provider = "/" in name and name.partition("/")[0] in catalog.providers
    is_elsewhere = names_provider or provider not in (None, "openai")
    if url and not (is_elsewhere and name in chosen):
        return Model(name, url=url, key="OPENAI_API_KEY")
    if name == "unknown" and name not in chosen:
        raise UsageError("The export does not name its model.")
    if name not in chosen:
        raise UsageError(f"It was recorded with `{name}`.")
    return catalog.ready(name)


def tools_in(given: Any, recording: Trace) -> dict[str, ToolFunction]:
    """Return the tools in a module, a mapping or a list, by name."""
    found = None
    if isinstance(given, ModuleType):
        found = _functions_in_module(given, recording)
    elif isinstance(given, Mapping):
        found = dict(given)
    elif isinstance(given, list | tuple | None):
        found = {getattr(one, "blackbox_name", None) or getattr(one, "__name__", ""): one for one in given or ()}
    if found is None or not all(map(callable, found.values())):
        raise UsageError("`tools` is a module, its name, a list of functions, or a mapping from names to functions.")
    return {name: _code_of(function) for name, function in found.items()}


def _functions_in_module(module: ModuleType, recording: Trace) -> dict[str, Any]:
    """Return the module's own public functions, and of what it merely imports only the declared tools."""
    found = {}
    for name, value in vars(module).items():
        is_own = inspect.isfunction(value) and value.__module__ == module.__name__ and not name.startswith("_")
        if is_own or hasattr(value, "blackbox_tool"):
            found[getattr(value, "blackbox_name", name)] = value
    if not found:
        recorded = sorted({step.name for step in recording.steps if step.kind == "tool"})
        raise UsageError(f"`{module.__name__}` defines no function. The run's tools are: {', '.join(recorded)}.")
    return found


def _code_of(function: Callable[..., Any]) -> ToolFunction:
    if declared := getattr(function, "blackbox_tool", None):
        return ToolFunction(declared.function, declared.effect, declared.simulate)
    return ToolFunction(function)


def infer_tool_definitions(recording: Trace, code: Mapping[str, ToolFunction]) -> list[dict[str, Any]]:
    """Make definitions for an export that has none, from the user's functions and from the recorded calls."""
    models = [step for step in recording.steps if step.kind == "model"]
    calls = [call for step in models for call in step.reply.tool_calls]
    if not calls or any(offered_tools(step.request) for step in models):
        return []
    properties: dict[str, dict[str, Any]] = {call.name: {} for call in calls}
    descriptions = {}
    for name, tool in code.items():
        parameters = inspect.signature(tool.function).parameters.values()
        properties[name] = {one.name: _schema(one.annotation) for one in parameters if one.kind in _NAMED_PARAMETERS}
        descriptions[name] = inspect.getdoc(tool.function)
    for call in calls:
        if isinstance(call.arguments, dict):
            properties[call.name] |= {name: _schema(type(value)) for name, value in call.arguments.items()}
    return [
        {
            "type": "function",
            "function": {
                "name": name,
                "description": descriptions.get(name) or "",
                "parameters": {"type": "object", "properties": properties[name]},
            },
        }
        for name in properties
    ]


def _schema(kind: Any) -> dict[str, Any]:
    """Return the JSON schema for a type or its name."""
    if kind in (list, "list"):
        return {"type": "array", "items": {}}
    for cls, name in _TYPES.items():
        if kind in (cls, cls.__name__):
            return {"type": name}
    return {}
