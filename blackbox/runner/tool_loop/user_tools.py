"""The tools that the user gives the loop, and their definitions for an export that has none."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from types import MethodType, ModuleType
from typing import Any

from blackbox.capture.finding.candidates import as_offered
from blackbox.capture.finding.search import held_by
from blackbox.runner.tool_loop import tool_objects
from blackbox.runner.tool_loop.tool_objects import Binding, is_function, is_runnable, is_tool_object, own_name
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace
from blackbox.trace.transcript import offered_tools

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", dict: "object"}
_NO_TOOLS = "`tools` is a module, its name, a list of functions or tool objects, or a mapping from names to those."


@dataclass(frozen=True)
class ToolFunction:
    """A function of the user's that the loop may call as a tool."""

    function: Callable[..., Any]
    description: str
    # The JSON schema of its arguments.
    parameters: dict[str, Any]
    effect: str | None = None
    simulate: Callable[..., Any] | None = None
    # The effect that its framework's object suggests.
    hint: str | None = None
    # A parameter that it uses and that only its framework can give, so that it cannot be called.
    lacks: str | None = None


def tools_in(given: Any, recording: Trace) -> dict[str, ToolFunction]:
    """Return the tools in a module, a mapping or a list, by the names that the model calls them by."""
    known = _names_in(recording)
    if isinstance(given, ModuleType):
        found = _tools_in_module(given, known)
    elif isinstance(given, Mapping):
        found = dict(given)
    elif isinstance(given, list | tuple | None):
        found = dict(entry for one in given or () for entry in _tools_in_entry(one, known))
    else:
        found = dict(_tools_in_entry(given, known))
    if not all(callable(tool) or is_runnable(tool) for tool in found.values()):
        raise UsageError(_NO_TOOLS)
    return {name: _code_of(name, tool) for name, tool in found.items()}


def _names_in(recording: Trace) -> set[str]:
    models = [step for step in recording.steps if step.kind == "model"]
    offered = {name for step in models for name in offered_tools(step.request)}
    return offered | {step.name for step in recording.steps if step.kind == "tool"}


def _tools_in_entry(entry: Any, known: Collection[str]) -> Iterator[tuple[str, Any]]:
    """Yield a function or a tool with its name, or the tools of an agent, a toolset or a server."""
    if is_function(entry) or is_tool_object(entry):
        yield _name_for(entry, known), entry
        return
    tools = _tool_objects_in([entry], known)
    if not tools and not (callable(entry) or is_runnable(entry)):
        raise UsageError(_NO_TOOLS)
    for tool in tools or [entry]:
        yield _name_for(tool, known), tool


def _tools_in_module(module: ModuleType, known: Collection[str]) -> dict[str, Any]:
    """Return the module's own public functions, and of what it merely imports only what is declared to be a tool."""
    found = {}
    holders = []
    for name, value in vars(module).items():
        if name.startswith("__"):
            continue
        if inspect.isfunction(value) or inspect.getattr_static(value, "blackbox_tool", None):
            is_own = value.__module__ == module.__name__ and not name.startswith("_")
            if is_own or hasattr(value, "blackbox_tool"):
                found[getattr(value, "blackbox_name", name)] = value
        elif not isinstance(value, ModuleType | type):
            holders.append(value)
            if "tool" in name.lower():
                found |= _listed_functions(value, known)
    # The nearest object of a name is taken. It comes before a function, which may be only a part of it.
    objects = {_name_for(tool, known): tool for tool in reversed(_tool_objects_in(holders, known))}
    for name, tool in objects.items():
        if name not in found or not _code_of(name, tool).lacks:
            found[name] = tool
    if not found:
        names = ", ".join(sorted(known))
        raise UsageError(f"`{module.__name__}` defines no function and no tool. The run's tools are: {names}.")
    return found


def _listed_functions(value: Any, known: Collection[str]) -> dict[str, Any]:
    if isinstance(value, list | tuple):
        return {_name_for(one, known): one for one in value if is_function(one)}
    if isinstance(value, dict):
        return {name: one for name, one in value.items() if isinstance(name, str) and is_function(one)}
    return {}


def _tool_objects_in(holders: list[Any], known: Collection[str]) -> list[Any]:
    objects = held_by(holders).objects
    return [one for one in objects if is_tool_object(one) or (own_name(one) in known and is_runnable(one))]


def _name_for(tool: Any, known: Collection[str]) -> str:
    """Return the tool's own name, as the recording spells it: `Send Mail` is offered to a model as `send_mail`."""
    name = own_name(tool) or getattr(tool, "blackbox_name", None) or getattr(tool, "__name__", "")
    if name in known or " " not in name:
        return name
    return next((other for other in sorted(known) if as_offered(other) == as_offered(name)), as_offered(name) or name)


def _code_of(name: str, tool: Any) -> ToolFunction:
    function, schema, description, hint = tool, None, None, None
    is_object = is_runnable(tool)
    if is_object:
        function = tool_objects.function_in(tool)
        schema, description = tool_objects.schema_of(tool), tool_objects.description_of(tool)
        hint = tool_objects.effect_hint(name, tool)
    declared = getattr(function, "blackbox_tool", None)
    if declared and inspect.ismethod(function):
        function = MethodType(declared.function, function.__self__)
    elif declared:
        function = declared.function
    binding = Binding(function, schema)
    entry: Callable[..., Any] = binding
    if is_object and not declared and (invoker := tool_objects.invoker_of(tool)):
        entry = invoker
    elif is_object:
        entry = tool_objects.entry_of(tool, binding)
    properties = {one.name: _schema(one.annotation) for one in binding.visible}
    return ToolFunction(
        entry,
        description or inspect.getdoc(function) or "",
        schema or {"type": "object", "properties": properties},
        declared and declared.effect,
        declared and declared.simulate,
        hint,
        binding.lacks,
    )


def infer_tool_definitions(recording: Trace, code: Mapping[str, ToolFunction]) -> list[dict[str, Any]]:
    """Make definitions for an export that has none, from the user's tools and from the recorded calls."""
    models = [step for step in recording.steps if step.kind == "model"]
    if any(offered_tools(step.request) for step in models):
        return []
    calls = [call for step in models for call in step.reply.tool_calls]
    functions: dict[str, dict[str, Any]] = {
        call.name: {"description": "", "parameters": {"type": "object", "properties": {}}} for call in calls
    }
    for name, tool in code.items():
        parameters = tool.parameters | {"properties": dict(tool.parameters["properties"])}
        functions[name] = {"description": tool.description, "parameters": parameters}
    for call in calls:
        properties = functions[call.name]["parameters"]["properties"]
        for name, value in call.arguments.items() if isinstance(call.arguments, dict) else ():
            properties[name] = properties.get(name) or _schema(type(value))
    return [{"type": "function", "function": {"name": name} | function} for name, function in functions.items()]


def complete_definition(offered: dict[str, Any], code: Mapping[str, ToolFunction]) -> dict[str, Any]:
    """Fill in a definition of which the export kept only the name, as some instrumentations do."""
    function = offered.get("function")
    if not isinstance(function, dict) or (tool := code.get(str(function.get("name")))) is None:
        return offered
    if function.get("description") or function.get("parameters") not in (None, {"type": "object", "properties": {}}):
        return offered
    return offered | {"function": function | {"description": tool.description, "parameters": tool.parameters}}


def _schema(kind: Any) -> dict[str, Any]:
    """Return the JSON schema for a type or its name."""
    if kind in (list, "list"):
        return {"type": "array", "items": {}}
    for cls, name in _TYPES.items():
        if kind in (cls, cls.__name__):
            return {"type": name}
    return {}
