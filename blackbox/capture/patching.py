"""Replacing other people's attributes, in a way that can be undone. `patch_table` has the table of what is replaced."""

from __future__ import annotations

import contextlib
import copyreg
import ctypes
import functools
import gc
import importlib
import inspect
import pkgutil
import sys
import types
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

from blackbox.capture.hooks import Hook, HookSite, run_async_hook, run_hook
from blackbox.engine.scope import current

_ABSENT: Any = object()


@dataclass(frozen=True)
class Patch:
    # As in `threading:Thread.start`.
    target: str
    # Called as `hook(original, ...)` in the target's place, inside runs. See `hooks.py`.
    hook: Hook | None = None
    _: KW_ONLY
    # For a target that a hook cannot stand in for: makes the new value out of the old.
    replace: Callable[[Any], Any] | None = None
    # The hook is called outside runs too.
    always: bool = False
    # The hook has nothing to do inside a recording's HTTP call, where clients make this call many times.
    skips_requests: bool = False
    # A re-run holds the call if the hook does not fit.
    may_write: bool = False
    # Some systems or versions lack the target, and nothing is lost by that.
    optional: bool = False
    # The target is a Python function that stays the very same object, so those who hold it are patched too.
    in_place: bool = False
    # The function is also replaced in other packages that have imported it by name already.
    everywhere: bool = False

    @property
    def name(self) -> str:
        return self.target.replace(":", ".")

    def find_owner(self) -> tuple[Any, str] | None:
        """Return the object that has the target, and the attribute's name. Return None if it is optional and absent."""
        module, _, path = self.target.partition(":")
        *owners, attribute = path.split(".")
        try:
            owner = functools.reduce(getattr, owners, importlib.import_module(module))
            if attribute not in getattr(owner, "__dataclass_fields__", ()):
                getattr(owner, attribute)
        except (ImportError, AttributeError):
            if self.optional:
                return None
            raise
        return owner, attribute


@dataclass
class Replacement:
    """An attribute that has been replaced."""

    owner: Any
    attribute: str
    # What the owner itself had. It may have had nothing, and inherited the attribute.
    previous: Any
    value: Any = None
    undone: bool = False
    # What its stand-in calls.
    function: Any = None


# Oldest first.
replacements: list[Replacement] = []


def apply_patch(patch: Patch, owner: Any, attribute: str) -> None:
    """Replace the attribute. A module's function is also replaced where its own package has imported it by name."""
    original = getattr(owner, attribute, None)
    if patch.in_place and isinstance(original, types.FunctionType) and not original.__closure__:
        _patch_in_place(patch, original)
        return
    replacement = Replacement(owner, attribute, vars(owner).get(attribute, _ABSENT))
    if patch.replace:
        replacement.value = patch.replace(original)
    else:
        replacement.value = _make_stand_in(patch, original, replacement)
    _put(replacement)
    if isinstance(original, types.BuiltinFunctionType):
        copyreg.pickle(types.BuiltinFunctionType, _reduce_builtin)
    if isinstance(owner, types.ModuleType) and isinstance(original, types.FunctionType):
        package = owner.__name__.partition(".")[0]
        for name, module in list(sys.modules.items()):
            is_reached = patch.everywhere or name.partition(".")[0] == package
            # Statically, or a lazy module would load itself.
            if is_reached and inspect.getattr_static(module, attribute, None) is original:
                _put(Replacement(module, attribute, original, replacement.value))


def _patch_in_place(patch: Patch, function: types.FunctionType) -> None:
    """Give the function code that calls a stand-in, and the stand-in a copy of the function as it was."""
    copy = types.FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__)
    copy.__kwdefaults__ = function.__kwdefaults__
    code = _call_stand_in.__code__.replace(co_name=function.__name__, co_qualname=function.__qualname__)
    replacement = Replacement(function, "__code__", function.__code__, code)
    stand_in = _make_stand_in(patch, copy, replacement)
    _put(Replacement(function, "__kwdefaults__", function.__kwdefaults__, {"_stand_in": stand_in}))
    _put(Replacement(function, "__wrapped__", _ABSENT, copy))
    _put(replacement)


def _call_stand_in(*args: Any, _stand_in: Any, **kwargs: Any) -> Any:
    return _stand_in(*args, **kwargs)


def _reduce_builtin(function: Any) -> Any:
    """Pickle a built-in function that was picked up before its patch. Pickle would miss it under its name."""
    for replacement in replacements:
        is_of_module = isinstance(replacement.owner, types.ModuleType)
        if replacement.previous is function and is_of_module and isinstance(function.__self__, types.ModuleType):
            return pkgutil.resolve_name, (f"{replacement.owner.__name__}:{replacement.attribute}",)
    return function.__reduce__()


@contextlib.contextmanager
def lifted(chosen: list[Replacement]) -> Iterator[None]:
    """Put back what these have replaced, within the block."""
    in_place = [one for one in chosen if _held_by(one) is one.value and one.previous is not _ABSENT]
    for replacement in in_place:
        _set_attribute(replacement.owner, replacement.attribute, replacement.previous)
    try:
        yield
    finally:
        for replacement in in_place:
            _set_attribute(replacement.owner, replacement.attribute, replacement.value)


def _held_by(replacement: Replacement) -> Any:
    if isinstance(replacement.owner, types.FunctionType):
        return getattr(replacement.owner, replacement.attribute, None)
    return vars(replacement.owner).get(replacement.attribute)


def undo_all() -> list[Replacement]:
    """Put everything back, and return what was undone."""
    undone = replacements[::-1]
    replacements.clear()
    for replacement in undone:
        replacement.undone = True
        owner, attribute = replacement.owner, replacement.attribute
        if _held_by(replacement) is not replacement.value:
            continue  # somebody has put their own on top, and ours now just passes calls on
        if replacement.previous is _ABSENT:
            delattr(owner, attribute)
        else:
            _set_attribute(owner, attribute, replacement.previous)
    return undone


def _put(replacement: Replacement) -> None:
    _set_attribute(replacement.owner, replacement.attribute, replacement.value)
    replacements.append(replacement)


def _set_attribute(owner: Any, name: str, value: Any) -> None:
    """Set an attribute, on a built-in type too. The class stays the very same, so `isinstance` and pickles work."""
    try:
        setattr(owner, name, value)
    except TypeError:
        gc.get_referents(vars(owner))[0][name] = value
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))


def _make_stand_in(patch: Patch, original: Any, replacement: Replacement) -> Any:
    hook, always, skips_requests = patch.hook, patch.always, patch.skips_requests
    assert hook
    site = HookSite(patch.name, patch.may_write)
    replacement.function = original

    def call(*args: Any, **kwargs: Any) -> Any:
        scope = current.get()
        if (scope is None and not always) or replacement.undone:
            return replacement.function(*args, **kwargs)
        if skips_requests and scope and scope.in_request and scope.session.online:
            return replacement.function(*args, **kwargs)
        return run_hook(site, hook, replacement.function, args, kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        if (current.get() is None and not always) or replacement.undone:
            return await original(*args, **kwargs)
        return await run_async_hook(site, hook, original, args, kwargs)

    stand_in = functools.wraps(original)(call_async if inspect.iscoroutinefunction(hook) else call)
    # These say where pickle is to look for it.
    if isinstance(replacement.owner, types.ModuleType):
        stand_in.__module__, stand_in.__qualname__ = replacement.owner.__name__, replacement.attribute
    elif isinstance(replacement.owner, type):
        stand_in.__module__ = replacement.owner.__module__
        stand_in.__qualname__ = f"{replacement.owner.__qualname__}.{replacement.attribute}"
    if isinstance(original, types.BuiltinFunctionType | _BuiltinStandIn) or (
        isinstance(original, types.MethodType) and isinstance(replacement.owner, types.ModuleType)
    ):
        return _BuiltinStandIn(stand_in)
    return stand_in


class _BuiltinStandIn(staticmethod):  # type: ignore[type-arg]
    """Like the built-in function that it stands in for, this does not become a method when a class keeps it."""

    def __reduce__(self) -> str:
        return self.__func__.__qualname__.rpartition(".")[2]

    def __repr__(self) -> str:
        return repr(inspect.unwrap(self.__func__))
