"""Diverting the calls of a function that other code holds already, by giving it other code.

A framework keeps the user's function in places that cannot all be found, so the function object has to stay the same.
Only its `__code__` is swapped, for code with the same parameters, cells, kind and first line. That code makes the real
function anew from the same cells, and hands it to a handler with the arguments:

    async def get_price(item, *, currency):
        return await HANDLER.call(<the real get_price>, item, currency=currency)

So `inspect` says what it said before, and a call that does not fit fails in Python's own words.
"""

from __future__ import annotations

import ast
import functools
import importlib
import inspect
import weakref
from types import CodeType, FunctionType
from typing import Any

from blackbox.source import parsing

_HANDLER = "the handler"
_PLAIN = "return {call}"
_COROUTINE = "return await {call}"
_GENERATOR = "return (yield from {call})"
# Async generators have no `yield from`.
_ASYNC_GENERATOR = """_bb_items = {call}
        _bb_next = _bb_items.asend(None)
        while True:
            try: _bb_next = await _bb_next
            except StopAsyncIteration: return
            try: _bb_next = _bb_items.asend((yield _bb_next))
            except BaseException as _bb_thrown: _bb_next = _bb_items.athrow(_bb_thrown)"""

# An agent may show a tool's traceback to its model, so that is to start at the real function.
_WITHOUT_OUR_FRAMES = """
    try:
        {body}
    except BaseException as _bb_error:
        _bb_next = _bb_error.__traceback__.tb_next
        while _bb_next and _bb_next.tb_frame.f_globals.get("__name__", "").startswith("blackbox."):
            _bb_next = _bb_next.tb_next
        _bb_error.__traceback__ = _bb_next or _bb_error.__traceback__
        raise"""

_diverted: weakref.WeakSet[FunctionType] = weakref.WeakSet()


class Handler:
    """Gets the calls of one function. It must not refer to that function, which could then never be freed."""

    # The function's own code.
    code: CodeType

    def call(self, function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as `operator`, whose `call` just calls. So cloudpickle sends a function that needs no Blackbox."""
        return importlib.import_module, ("operator",)


def handler_of(function: FunctionType) -> Handler | None:
    return next((constant for constant in function.__code__.co_consts if isinstance(constant, Handler)), None)


def own_code(function: FunctionType) -> CodeType:
    """Return the function's code as it was written, whether or not it is diverted."""
    handler = handler_of(function)
    return handler.code if handler else function.__code__


def divert(function: FunctionType, handler: Handler) -> None:
    handler.code = code = own_code(function)
    template = _template(code, code.co_filename)
    constants: list[Any] = []
    for constant in template.co_consts:
        if isinstance(constant, CodeType):
            constants.append(code)
        else:
            constants.append(handler if constant == _HANDLER else constant)
    function.__code__ = template.replace(co_consts=tuple(constants))
    _diverted.add(function)


def undo_all() -> None:
    for function in list(_diverted):
        function.__code__ = own_code(function)
    _diverted.clear()


@functools.lru_cache(maxsize=1024)
def _template(code: CodeType, filename: str) -> CodeType:
    """Compile code of the same shape, with a text in the handler's place and a lambda in the function's."""
    parameters, arguments = _parameters_of(code)
    cells = ", ".join(code.co_freevars)
    call = f"{_HANDLER!r}.call(lambda: ({cells}), {', '.join(arguments)})"
    if code.co_flags & inspect.CO_ASYNC_GENERATOR:
        keyword, body = "async def", _ASYNC_GENERATOR
    elif code.co_flags & inspect.CO_COROUTINE:
        keyword, body = "async def", _COROUTINE
    elif code.co_flags & inspect.CO_GENERATOR:
        keyword, body = "def", _GENERATOR
    else:
        keyword, body = "def", _PLAIN
    head = f"def _bb_outer({cells}):\n {keyword} _bb_inner({', '.join(parameters)}):"
    tree = parsing.parse(head + _WITHOUT_OUR_FRAMES.format(body=body.format(call=call)))
    for node in ast.walk(tree):  # so that a traceback names the line of the `def`
        vars(node).update(lineno=code.co_firstlineno, end_lineno=code.co_firstlineno, col_offset=-1, end_col_offset=-1)
    compiled = compile(tree, filename, "exec", dont_inherit=True)
    for _ in ("outer", "inner"):
        compiled = next(constant for constant in compiled.co_consts if isinstance(constant, CodeType))
    if compiled.co_freevars != code.co_freevars:
        raise ValueError(f"the cells of {code.co_qualname} are in an order that cannot be copied")
    flags = compiled.co_flags | (code.co_flags & inspect.CO_ITERABLE_COROUTINE)
    return compiled.replace(co_name=code.co_name, co_qualname=code.co_qualname, co_flags=flags)


def _parameters_of(code: CodeType) -> tuple[list[str], list[str]]:
    """Return the code's parameters as a `def` spells them, and as a call hands them on."""
    names = list(code.co_varnames)
    positional = names[: code.co_argcount]
    keywords = names[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
    rest = names[len(positional) + len(keywords) :]
    extra = [f"*{rest.pop(0)}"] if code.co_flags & inspect.CO_VARARGS else []
    extra_keywords = [f"**{rest.pop(0)}"] if code.co_flags & inspect.CO_VARKEYWORDS else []
    parameters = list(positional)
    if code.co_posonlyargcount:
        parameters.insert(code.co_posonlyargcount, "/")
    parameters += extra or (["*"] if keywords else [])
    arguments = [*positional, *extra, *(f"{name}={name}" for name in keywords), *extra_keywords]
    return [*parameters, *keywords, *extra_keywords], arguments
