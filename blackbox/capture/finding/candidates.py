"""Choosing the functions that stand behind a tool, from its name and the names of its parameters.

The surest signs come first, and the first that gives anything is taken:

1. an object or a dict says so: it has the tool's name and a function, or keeps a function under that name
2. the user's function has that name
3. the user's function has the name within its own, as `handle_search`, or a library's has the name and the parameters
4. the user's function picks between the tools by name, as `run_tool(name, arguments)` does
5. exactly one function of the user's has exactly the tool's parameters

A wrong guess is harmless for as long as that function is not called while a model waits for that very tool.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
import itertools
import re
import sys
import traceback
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from types import FunctionType, MethodType
from typing import Any

from blackbox.capture.finding.search import Sightings
from blackbox.capture.trampoline import own_code
from blackbox.trace.user_code import is_users, is_users_class

# The attributes in which tools keep their function, and the methods in which tool classes do their work.
_FUNCTION_FIELDS = ("func", "coroutine", "function", "fn", "async_fn", "entrypoint", "handler", "on_invoke_tool")
_WORK_METHODS = ("forward", "_run", "_arun")
_ENTRY_METHODS = ("run", "arun", "run_async", "execute", "call", "acall", "invoke", "ainvoke", "__call__")
_HANDS_OVER = re.compile(r"transfer_(back_)?to_|hand_?off|delegate_|ask_question_to_coworker")
_ENDS = re.compile(r"(final_answer|final_result.*|submit|finish|finish_task|exit_loop|set_model_response)$")
_AFFIXES = {"", "tool", "handle", "handler", "do", "run", "exec", "execute", "call", "on", "impl", "fn", "async"}
_MAX_DEPTH = 4


@dataclass
class Candidates:
    functions: list[FunctionType] = field(default_factory=list)
    # A call is the tool's only if its arguments name the tool.
    is_dispatcher: bool = False
    # The name stands for no work: it hands over, or ends the run.
    is_no_tool: bool = False
    # The name is that of a class with no method to run, which may well be no more than the shape of an answer.
    is_shape: bool = False
    # It is another agent, which does nothing but through its own tools.
    is_agent: bool = False


def choose(name: str, parameters: frozenset[str] | None, offered: Collection[str], seen: Sightings) -> Candidates:
    if seen.by_name is None:
        seen.by_name = {}
        for tool in seen.objects:
            seen.by_name.setdefault(as_offered(name_of(tool)), []).append(tool)
    tools = seen.by_name.get(as_offered(name), [])
    functions = [function for tool in tools for function in functions_of(tool)]
    classes = [cls for cls in seen.classes if cls.__name__.lower() == name.lower().replace("_", "")]
    functions += [function for cls in classes for function in _methods_of(cls)]
    for key, entry in seen.entries:
        if key == name:
            functions += _functions_in_entry(entry)
    users = [function for function in seen.functions if is_users(function.__globals__)]
    named = [inner for function in users if function.__name__ == name for inner in _layers(function)]
    # A method of that name with other parameters most likely belongs to something else.
    unlikely = [one for one in named if _is_method(one) and not (parameters or set()) <= _names_taken_by(one)]
    if functions or parameters is None:
        named = [function for function in named if parameters and parameters <= _names_taken_by(function)]
    dispatchers = [function for function in users if _picks_between(function, name, offered)]
    # A dispatcher that does not call the function by that name has more to do for the tool than that function does.
    is_only_named = all(function.__name__ == name for function in functions) and not tools
    if is_only_named and dispatchers and not any(name in own_code(one).co_names for one in dispatchers):
        functions = []
    else:
        functions += [function for function in named if function not in unlikely]
    if functions:
        return of_tools(name, tools, functions)
    if _ENDS.match(name) or _HANDS_OVER.match(name):
        return Candidates(is_no_tool=True)
    if any(name_of(agent) == name for agent in seen.agents):  # its own calls are the steps
        return Candidates(is_no_tool=True)
    if parameters is None:
        return Candidates()
    alike = [one for one in seen.functions if one not in named and _is_named_alike(one, name, parameters)]
    if alike:
        return Candidates(alike)
    if dispatchers:
        return Candidates(dispatchers, is_dispatcher=True)
    if classes:
        return Candidates(is_shape=True)
    fitting = [function for function in users if parameters and _names_taken_by(function) == parameters]
    fitting = [function for function in fitting if function.__name__ not in (*offered, "__init__")]
    fitting = [function for function in fitting if not _is_method(function)] or fitting
    return Candidates(fitting if len(set(map(own_code, fitting))) == 1 else unlikely)


def of_tools(name: str, tools: list[Any], functions: list[FunctionType]) -> Candidates:
    """Return the candidates for functions that surely are a tool's."""
    if all(_only_steers(name, function) for function in functions) or any(map(_is_marked_as_handoff, tools)):
        return Candidates(is_no_tool=True)
    is_library = not any(is_users(function.__globals__) for function in functions)
    is_agent = is_library and any(map(_is_agent, [*tools, *(one for f in functions for one in _enclosed(f))]))
    return Candidates(list(dict.fromkeys(functions)), is_agent=is_agent)


def name_of(tool: Any) -> str | None:
    """Return the name that an object has as a tool. No code of the user's is run to get it."""
    for holder in (tool, _attribute(tool, "metadata")):
        if type(name := _attribute(holder, "name")) is str:
            return name
    return None


def as_offered(name: str | None) -> str | None:
    """Return a name like `Send Mail` as frameworks offer it to a model."""
    return name and re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")


def _attribute(holder: Any, name: str) -> Any:
    found = inspect.getattr_static(holder, name, None)
    if isinstance(found, property) and not is_users(getattr(found.fget, "__globals__", {})):
        with contextlib.suppress(Exception):
            return getattr(holder, name)
    if inspect.ismemberdescriptor(found):
        return getattr(holder, name, None)
    if found is None or isinstance(found, property):
        return inspect.getattr_static(holder, f"_{name}", None)
    return found


def functions_of(tool: Any) -> list[FunctionType]:
    """Return the functions in which a tool does its work: the user's if it has any, or else its library's."""
    held = [value for name in _FUNCTION_FIELDS if callable(value := _attribute(tool, name))]
    functions = [function for value in held for function in _layers(value)]
    for names in (_WORK_METHODS, _ENTRY_METHODS):
        if not any(is_users(function.__globals__) for function in functions):
            methods = [function for name in names for function in _layers(_method(tool, name))]
            users = [function for function in methods if is_users(function.__globals__)]
            functions = users or functions or methods
    users = [function for function in functions if is_users(function.__globals__)]
    return users or functions


def callable_of(tool: Any) -> Callable[..., Any] | None:
    """Return what to call for a tool's work. Unlike those of `functions_of`, it is still bound to its object."""
    held: list[Callable[..., Any]] = [
        getattr(tool, name, value) for name in _FUNCTION_FIELDS if callable(value := _attribute(tool, name))
    ]
    if held:  # a library may keep a wrapper of its own beside the user's function, to call an async one from sync code
        return next((one for one in held if is_users(getattr(inspect.unwrap(one), "__globals__", {}))), held[0])
    names = [name for name in (*_WORK_METHODS, *_ENTRY_METHODS) if type(_method(tool, name)) is FunctionType]
    doing_work = functions_of(tool)
    names = [name for name in names if any(one in doing_work for one in _layers(_method(tool, name)))] or names
    return getattr(tool, names[0]) if names else None


def _methods_of(cls: type) -> list[FunctionType]:
    """Return the methods that do the work of a class which is made anew for each call, from its arguments."""
    methods = [inspect.getattr_static(cls, name, None) for name in (*_WORK_METHODS, *_ENTRY_METHODS)]
    return [function for method in methods for function in _layers(method) if is_users(function.__globals__)]


def _method(tool: Any, name: str) -> Any:
    return inspect.getattr_static(type(tool), name, None)


def _functions_in_entry(entry: Any) -> list[FunctionType]:
    """Return the user's functions in what a dict of tools has for one: a function, an object, or a few facts."""
    if issubclass(type(entry), type):
        return _methods_of(entry)
    members = [entry]
    if type(entry) in (tuple, list) and len(entry) < 10:
        members = list(entry)
    elif type(entry) is dict:
        members = [entry[name] for name in (*_FUNCTION_FIELDS, *_ENTRY_METHODS, "callable", "impl") if name in entry]
    functions = []
    for member in members:
        if type(member) in (FunctionType, MethodType, functools.partial) or "lru_cache" in type(member).__name__:
            functions += _layers(member)
        elif is_users_class(type(member)):
            functions += functions_of(member)
    return [function for function in functions if is_users(function.__globals__)]


def _layers(value: Any, depth: int = 0) -> list[FunctionType]:
    """Return the function behind a callable, and the user's decorators around it, which are part of the tool."""
    cls = type(value)
    if value is None or depth > 3 * _MAX_DEPTH or issubclass(cls, type):
        return []
    if cls is functools.partial:
        return _layers(value.func, depth + 1)
    if cls in (MethodType, staticmethod, classmethod):
        return _layers(value.__func__, depth + 1)
    if cls is FunctionType and "blackbox_tool" in vars(value):
        return [value]
    is_own = cls is FunctionType and is_users(value.__globals__)
    if inner := inspect.getattr_static(value, "__wrapped__", None):
        return [value] * is_own + _layers(inner, depth + 1)
    if is_own:
        return [value]
    if cls is not FunctionType:
        value = _delegate_of(value)
        if value is None or is_users(value.__globals__):
            return _layers(value, depth + 1)
    elif not own_code(value).co_flags & inspect.CO_VARARGS:
        return [value]
    # A library's closure that hands any arguments on, most likely to the user's function.
    return list(dict.fromkeys(_users_functions_within(value, _MAX_DEPTH))) or [value]


def _delegate_of(instance: Any) -> Any:
    """Return what a callable object's calls come to: a function of the same shape that it holds, or its `__call__`."""
    call = _method(instance, "__call__")
    if type(call) is not FunctionType or is_users(call.__globals__):
        return call if type(call) is FunctionType else None
    for held in list(getattr(instance, "__dict__", {}).values()):
        is_same_kind = type(held) is FunctionType and _is_async(held) == _is_async(call)
        if is_same_kind and own_code(held).co_argcount == own_code(call).co_argcount - 1:
            return held
    return call


def _is_async(function: FunctionType) -> bool:
    return inspect.iscoroutinefunction(function)


def _users_functions_within(function: FunctionType, depth: int) -> Iterator[FunctionType]:
    """Yield the functions of the user that a library's closure holds."""
    if any(map(_is_agent, _enclosed(function))):  # the user's functions here are that agent's options
        return
    for value in _enclosed(function):
        while type(value) in (functools.partial, MethodType):
            value = value.func if type(value) is functools.partial else value.__func__
        if type(value) is FunctionType and (is_users(value.__globals__) or "__wrapped__" in vars(value)):
            yield from _layers(value, 2 * _MAX_DEPTH)
        elif type(value) is FunctionType and depth:
            yield from _users_functions_within(value, depth - 1)
        elif callable(value) and is_users_class(type(value)) and not issubclass(type(value), type):
            yield from _layers(value, 2 * _MAX_DEPTH)


def _enclosed(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it is empty
            yield cell.cell_contents


def _names_taken_by(function: FunctionType) -> frozenset[str]:
    code = own_code(inspect.unwrap(function)) if type(inspect.unwrap(function)) is FunctionType else own_code(function)
    return frozenset(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]) - {"self", "cls"}


def _is_method(function: FunctionType) -> bool:
    return own_code(function).co_varnames[:1] == ("self",)


def _is_named_alike(function: FunctionType, name: str, parameters: frozenset[str]) -> bool:
    if f"_{name}_" not in f"_{function.__name__}_" or not parameters <= _names_taken_by(function):
        return False
    if is_users(function.__globals__):
        before, _, after = function.__name__.partition(name)
        return {before.strip("_"), after.strip("_")} <= _AFFIXES
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    return function.__name__ == name and bool(parameters) and package not in sys.stdlib_module_names


def _picks_between(function: FunctionType, name: str, offered: Collection[str]) -> bool:
    """Say whether the function compares something with the tools' names, and is not the loop that is running now."""
    code = own_code(function)
    if name not in code.co_consts or any(frame.f_code is code for frame, _ in traceback.walk_stack(None)):
        return False
    pairs = itertools.pairwise(dis.get_instructions(code))
    compared = {one.argval for one, then in pairs if then.opname == "COMPARE_OP" and type(one.argval) is str}
    # The last of two may be left to an `else`, but one comparison among many tools is more likely a special case.
    return name in compared and len(compared.intersection(offered)) >= min(2, len(offered) - 1)


def _only_steers(name: str, function: FunctionType) -> bool:
    """Say whether the function only tells its framework where to go. The user's must visibly do nothing else."""
    if "blackbox_tool" in vars(function):
        return False
    if not is_users(function.__globals__):
        return bool(_HANDS_OVER.match(name) or _ENDS.match(name))
    if not name.startswith("transfer_"):
        return False
    calls = any(instruction.opname.startswith("CALL") for instruction in dis.get_instructions(own_code(function)))
    return not calls or "Command" in str(function.__annotations__.get("return"))


def _is_marked_as_handoff(tool: Any) -> bool:
    metadata = _attribute(tool, "metadata")
    return type(metadata) is dict and any("handoff" in str(key) for key in metadata)


def _is_agent(value: Any) -> bool:
    return any(base.__name__.endswith(("Agent", "AgentTool", "TeamTool")) for base in type(value).__mro__)
