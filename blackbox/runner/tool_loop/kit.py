"""What the loop has to work with: the live model, and the user's tools."""

from __future__ import annotations

import dataclasses
import inspect
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from blackbox.config.models import Catalog, Model
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace
from blackbox.trace.transcript import offered_tools

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_BASE_URL = "OPENAI_BASE_URL"


@dataclass(frozen=True)
class Code:
    function: Callable[..., Any]
    effect: str | None = None
    simulate: Callable[..., Any] | None = None


def live_model(name: str, catalog: Catalog, dotenv: Mapping[str, str], chosen: Collection[str]) -> Model:
    """As models.yaml places it. What that leaves to OpenAI goes where OpenAI's own SDK would send it.

    A name that the user has not `chosen` comes from the file, and picks no provider.
    """
    url, known = os.environ.get(_BASE_URL) or dotenv.get(_BASE_URL), catalog.priced(name)
    if name in catalog.own and catalog.models[name].url:
        return catalog.ready(name)
    elsewhere = ("/" in name and name.partition("/")[0] in catalog.providers) or (known and known.provider != "openai")
    if url and not (elsewhere and name in chosen):
        return Model(name, url=url, key="OPENAI_API_KEY")
    if name not in chosen:
        raise UsageError(
            "The export does not name its model." if name == "unknown" else f"It was recorded with `{name}`."
        )
    # A dated snapshot is where its family is.
    return dataclasses.replace(catalog.ready(known.id), id=name) if known else catalog.ready(name)


def tools_in(given: Any, recording: Trace) -> dict[str, Code]:
    """From a module, a mapping or a list. Of what a module merely imports, only declared tools can be called."""
    if isinstance(given, ModuleType):
        named = {step.name for step in recording.steps if step.kind == "tool"}
        functions = {
            name: value
            for name, value in vars(given).items()
            if hasattr(value, "blackbox_tool")
            or (inspect.isfunction(value) and value.__module__ == given.__name__ and name[0] != "_")
        }
        found = {getattr(value, "blackbox_name", name): value for name, value in functions.items()}
        if not found:
            raise UsageError(
                f"`{given.__name__}` defines no function. The run's tools are: {', '.join(sorted(named))}."
            )
    elif isinstance(given, Mapping):
        found = dict(given)
    elif isinstance(given, list | tuple | None):
        found = {getattr(one, "blackbox_name", None) or getattr(one, "__name__", ""): one for one in given or ()}
    else:
        found = {"": None}
    if not all(map(callable, found.values())):
        raise UsageError("`tools` is a module, its name, a list of functions, or a mapping from names to functions.")
    declared = {name: getattr(one, "blackbox_tool", None) for name, one in found.items()}
    return {
        name: Code(spec.function, spec.effect, spec.simulate) if (spec := declared[name]) else Code(one)
        for name, one in found.items()
    }


def inferred_tools(recording: Trace, code: Mapping[str, Code]) -> list[dict[str, Any]]:
    """Definitions for an export that has none, from the user's functions and from the calls that were recorded."""
    if any(offered_tools(step.request) for step in recording.steps if step.kind == "model"):
        return []
    seen: dict[str, dict[str, Any]] = {}
    for call in (call for step in recording.steps if step.kind == "model" for call in step.reply.tool_calls):
        arguments = call.arguments if isinstance(call.arguments, dict) else {}
        seen.setdefault(call.name, {}).update({name: _schema(type(value)) for name, value in arguments.items()})
    for name, tool in code.items() if seen else ():
        parameters = inspect.signature(tool.function).parameters.values()
        own = {one.name: _schema(one.annotation) for one in parameters if one.kind in (1, 3)}
        seen[name] = own | seen.get(name, {})
    return [
        {
            "type": "function",
            "function": {
                "name": name,
                "description": (inspect.getdoc(code[name].function) if name in code else None) or "",
                "parameters": {"type": "object", "properties": properties},
            },
        }
        for name, properties in seen.items()
    ]


def _schema(kind: Any) -> dict[str, Any]:
    name = next((name for cls, name in _TYPES.items() if kind in (cls, cls.__name__)), None)
    return {} if name is None else {"type": name} | ({"items": {}} if name == "array" else {})
