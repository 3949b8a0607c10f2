"""Frameworks' tool objects, as functions that the loop can call with a model's arguments.

No framework runs here, so this does the little that they all do around the user's function: it converts the arguments
to their annotated types, and fills in the parameters that a model never sees. What a framework would have put in those,
such as its context, is unknown. A function that uses one is therefore not called at all.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
import json
import re
import sys
import typing
from collections.abc import Callable
from typing import Any

from blackbox.capture.finding.candidates import callable_of, functions_of, name_of
from blackbox.capture.trampoline import own_code
from blackbox.engine.coroutines import result_of_call
from blackbox.engine.effects import credible_hint

# Where tools keep the schema of their arguments: as JSON, or as a pydantic class.
_SCHEMAS = (
    "params_json_schema",
    "tool_call_schema",
    "tool_def.parameters_json_schema",
    "metadata.fn_schema",
    "args_schema",
    "parameters",
    "schema.parameters",
    "tool_spec.inputSchema.json",
)
_DESCRIPTIONS = ("description", "metadata.description", "tool_spec.description")
_SIGNS_OF_A_WRITE = ("needs_approval", "requires_approval", "annotations.destructive_hint", "_require_confirmation")
_CONTEXT_NAMES = ("ctx", "tool_context", "run_manager", "cancellation_token")
_CONTEXT_TYPES = re.compile(r"\b(RunContext|RunContextWrapper|ToolContext|ToolRuntime|RunnableConfig|Injected\w+)\b")
_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def is_tool_object(value: Any) -> bool:
    """Say whether the value is an instance with a name and something to run, of a class that is named like a tool's."""
    classes = [base.__name__ for base in type(value).__mro__]
    return any(name.endswith(("Tool", "Function")) for name in classes) and is_runnable(value)


def is_runnable(value: Any) -> bool:
    if is_function(value) or isinstance(value, type):
        return False
    return bool(own_name(value) and callable_of(value))


def is_function(value: Any) -> bool:
    return inspect.isfunction(value) or inspect.ismethod(value) or inspect.isbuiltin(value)


def own_name(tool: Any) -> str | None:
    name = name_of(tool) or inspect.getattr_static(tool, "_tool_name", None)  # Strands keeps it there
    return name if isinstance(name, str) else None


def _find(holder: Any, path: str) -> Any:
    for name in path.split("."):
        try:
            holder = holder[name] if isinstance(holder, dict) else getattr(holder, name)
        except Exception:  # a property may fail in any way outside its framework
            return None
    return holder


def schema_of(tool: Any) -> dict[str, Any] | None:
    """Return the JSON schema of the arguments that a model gives the tool, if the tool has one."""
    for path in _SCHEMAS:
        schema = _find(tool, path)
        if hasattr(schema, "model_json_schema"):
            with contextlib.suppress(Exception):
                schema = schema.model_json_schema()
        if isinstance(schema, dict) and isinstance(schema.get("properties"), dict):
            return {key: value for key, value in schema.items() if key not in ("title", "description")}
    if isinstance(inputs := _find(tool, "inputs"), dict):
        required = [name for name in inputs if not _find(inputs, f"{name}.nullable")]
        return {"type": "object", "properties": inputs, "required": required}
    return None


def description_of(tool: Any) -> str | None:
    found = (_find(tool, path) for path in _DESCRIPTIONS)
    return next((text for text in found if isinstance(text, str)), None)


def effect_hint(name: str, tool: Any) -> str | None:
    """Return `write` for a tool that its framework would not run unasked, whatever its name suggests."""
    if any(_find(tool, path) for path in _SIGNS_OF_A_WRITE):
        return credible_hint(name, "write")
    return None


class Binding:
    """A function, and how a model's arguments become its own."""

    def __init__(self, function: Callable[..., Any], schema: dict[str, Any] | None) -> None:
        self._function = function
        self._offered: dict[str, Any] = schema["properties"] if schema else {}
        self._types: dict[str, Any] = {}
        self._parameters: dict[str, inspect.Parameter] = {}
        with contextlib.suppress(TypeError, ValueError):
            listed = inspect.signature(function).parameters.values()
            self._parameters = {one.name: one for one in listed if one.kind in _NAMED}
        with contextlib.suppress(Exception):  # an annotation may name what only a type checker imports
            self._types = typing.get_type_hints(getattr(function, "func", function))
        required = [one for one in self._parameters.values() if one.default is one.empty]
        unoffered = [one for one in required if one.name not in self._offered]
        context = [one.name for one in unoffered if _is_context(one)]
        others = [one.name for one in unoffered if one.name not in context]
        # The parameter that takes all the arguments as one object, if there is one.
        self._whole: str | None = None
        if len(others) == 1 and self._offered.keys().isdisjoint(self._parameters) and self._takes_object(others[0]):
            self._whole = others[0] if schema or (context and others == ["args"]) else None
        elif self._offered.keys() & self._parameters.keys():
            context += others
        self.injected = context

    def _takes_object(self, name: str) -> bool:
        return name == "args" or hasattr(self._types.get(name), "model_validate")

    @property
    def visible(self) -> list[inspect.Parameter]:
        """Return the parameters that a model is to know of."""
        hidden = (*self.injected, self._whole)
        return [one for one in self._parameters.values() if one.name not in hidden and not _is_context(one)]

    @property
    def lacks(self) -> str | None:
        """Return a parameter that the function uses and only its framework can give."""
        return next((name for name in self.injected if _uses(self._function, name)), None)

    def __call__(self, /, **arguments: Any) -> Any:
        wanted = [one.name for one in self.visible if one.default is one.empty]
        if self._whole:
            arguments = {self._whole: arguments}
        elif len(wanted) == 1 and arguments.keys() in ({"__arg1"}, {"tool_input"}):  # LangChain's, for a lone text
            arguments = dict(zip(wanted, arguments.values(), strict=True))
        arguments = {name: _converted(value, self._types.get(name)) for name, value in arguments.items()}
        return self._function(**(self._defaults() | arguments))

    def _defaults(self) -> dict[str, Any]:
        """Return the defaults that only a framework would apply: the schema's, and those inside a pydantic `Field`."""
        found: dict[str, Any] = dict.fromkeys(self.injected)
        for name, parameter in self._parameters.items():
            default, offered = parameter.default, self._offered.get(name)
            if default is parameter.empty and isinstance(offered, dict) and "default" in offered:
                found[name] = offered["default"]
            elif type(default).__name__ == "FieldInfo" and not default.is_required():
                found[name] = default.get_default(call_default_factory=True)
        return found


def _is_context(parameter: inspect.Parameter) -> bool:
    return parameter.name in _CONTEXT_NAMES or bool(_CONTEXT_TYPES.search(str(parameter.annotation)))


def _uses(function: Callable[..., Any], name: str) -> bool:
    inner = inspect.unwrap(getattr(function, "func", function))
    inner = getattr(inner, "__func__", inner)
    if not inspect.isfunction(inner):
        return True
    code = own_code(inner)
    loads = (one.argval for one in dis.get_instructions(code) if "LOAD_FAST" in one.opname)
    return name in code.co_cellvars or any(name in (one if isinstance(one, tuple) else [one]) for one in loads)


def _converted(value: Any, annotation: Any) -> Any:
    """Return the value as its annotated type. One that does not fit is left for the function to complain of."""
    pydantic = sys.modules.get("pydantic")
    if pydantic and annotation is not None:
        with contextlib.suppress(Exception):
            return pydantic.TypeAdapter(annotation).validate_python(value)
    return value


def entry_of(tool: Any, binding: Binding) -> Callable[..., Any]:
    """Return what to call for the tool: its binding, unless its framework does more to a call."""
    if _find(tool, "response_format") == "content_and_artifact":
        return lambda **arguments: result_of_call(binding(**arguments))[0]
    if callable(tool) and _find(tool, "is_initialized") is False:  # smolagents sets a tool up at its first call
        return functools.partial(tool)
    return binding


def invoker_of(tool: Any) -> Callable[..., Any] | None:
    """Return a function that calls a tool of OpenAI's Agents SDK, which has no other way in than with JSON."""
    if "agents.tool_context" in sys.modules and callable(_find(tool, "on_invoke_tool")):
        return functools.partial(_invoke, tool)
    return None


def _invoke(tool: Any, /, **arguments: Any) -> Any:
    text = json.dumps(arguments)
    make_context = sys.modules["agents.tool_context"].ToolContext
    return tool.on_invoke_tool(make_context(None, tool_name=tool.name, tool_call_id="call", tool_arguments=text), text)


def function_in(tool: Any) -> Callable[..., Any]:
    """Return the function in which a tool object does its work."""
    if invoker_of(tool) and (inner := functions_of(tool)):
        return inner[0]
    function: Callable[..., Any] | None = inspect.getattr_static(tool, "__wrapped__", None) or callable_of(tool)
    assert function
    return function
