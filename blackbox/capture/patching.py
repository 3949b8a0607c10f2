"""Wrapping other people's functions in place. Every wrapper made with these does nothing outside a run."""

from __future__ import annotations

import ctypes
import functools
import gc
import inspect
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from blackbox.trace.user_code import is_users


def around(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace `owner.name` by a function that calls `wrapper(original, ...)`."""
    original = getattr(owner, name, None)
    if original is None:
        return

    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        return await wrapper(original, *args, **kwargs)

    put(owner, name, functools.wraps(original)(awaited if inspect.iscoroutinefunction(original) else wrapped))


def around_everywhere(module: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """`around`, also in the modules of its package that have imported the function by name."""
    original, package = getattr(module, name), module.__name__.partition(".")[0]
    around(module, name, wrapper)
    for other in [loaded for key, loaded in list(sys.modules.items()) if key.partition(".")[0] == package]:
        if vars(other).get(name) is original:
            setattr(other, name, getattr(module, name))


def require(owner: Any, *paths: str) -> None:
    for path in paths:
        functools.reduce(getattr, path.split("."), owner)


def put(owner: Any, name: str, value: Any) -> None:
    """Set an attribute, on a built-in type too. Its class stays the very same, so `isinstance` and pickles do."""
    try:
        setattr(owner, name, value)
    except TypeError:
        gc.get_referents(vars(owner))[0][name] = value
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))


def users_frame(frame: FrameType | None, through: frozenset[str]) -> FrameType | None:
    """The user's frame behind this call, looking through the packages in `through` and no others."""
    while frame:
        name = frame.f_globals.get("__name__")
        if name == __name__ or (isinstance(name, str) and name.partition(".")[0] in through):
            if name == "asyncio.events":  # the bottom of a task that the user made straight from a library's coroutine
                return frame
            frame = frame.f_back
        else:
            return frame if is_users(frame.f_globals) else None
    return None
