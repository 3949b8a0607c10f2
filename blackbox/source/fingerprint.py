"""A fingerprint of a function's code, with the project's functions, classes and constants that it names.

It is taken from the syntax, so comments, docstrings, formatting and the version of Python do not count.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import hashlib
import inspect
import os
import sys
import types
import weakref
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from blackbox.engine.scope import within
from blackbox.source.syntax import FUNCTIONS, set_by
from blackbox.trace.user_code import attribute, is_library_file, is_users, is_users_class

_MOST = 200
_ASSIGNMENTS = (ast.Assign, ast.AnnAssign, ast.AugAssign)
_known: weakref.WeakKeyDictionary[types.CodeType, str | None] = weakref.WeakKeyDictionary()


class _Module(NamedTuple):
    # By their first line, and by the global name that they set.
    functions: dict[int, list[ast.AST]]
    assignments: dict[str, list[ast.AST]]


@functools.lru_cache(maxsize=64)
def _parse(path: str, changed: int) -> _Module:
    tree, module = ast.parse(Path(path).read_bytes()), _Module(defaultdict(list), defaultdict(list))
    for node in ast.walk(tree):
        if isinstance(node, FUNCTIONS):
            module.functions[min(one.lineno for one in (node, *node.decorator_list))].append(node)
            node.decorator_list, node.body = [], node.body[ast.get_docstring(node) is not None :] or [ast.Pass()]
        elif isinstance(node, ast.Lambda):
            module.functions[node.lineno].append(node)
    for statement in tree.body:
        for name in () if "__name__" in ast.dump(getattr(statement, "test", ast.Pass())) else set_by(statement):
            module.assignments[name].append(statement)
        if isinstance(statement, ast.ClassDef):
            module.assignments[statement.name] += [one for one in statement.body if isinstance(one, _ASSIGNMENTS)]
    return module


def _imported(node: ast.Import | ast.ImportFrom, file: str) -> Iterator[Path]:
    """The project's files that an import inside a function would load. They may not be loaded yet."""
    module, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
    roots = [Path(file).parents[level - 1]] if level else [Path(entry) for entry in sys.path]
    for name in {module, *(f"{module}.{alias.name}".lstrip(".") for alias in node.names)} - {""}:
        places = (root / f"{name.replace('.', '/')}{end}" for root in roots for end in (".py", "/__init__.py"))
        if (path := next(filter(Path.is_file, places), None)) and not is_library_file(str(path.absolute())):
            yield path


def _module(namespace: dict[str, Any]) -> _Module:
    return _parse(namespace["__file__"], os.stat(namespace["__file__"]).st_mtime_ns)


def fingerprint(function: Any) -> str | None:
    """None for a library's function, or one whose source is not at hand."""
    function = _plain(function)
    if not isinstance(function, types.FunctionType):
        return None
    if function.__code__ not in _known:
        _known[function.__code__] = None
        with contextlib.suppress(OSError, KeyError, SyntaxError, ValueError, RecursionError), within(None):
            if parts := _Walk(function).parts:
                _known[function.__code__] = hashlib.sha256("\n".join(sorted(parts)).encode()).hexdigest()[:12]
    return _known[function.__code__]


def _plain(function: Any) -> Any:
    for name in ("func", "__func__", "fget"):
        function = getattr(function, name, function) if isinstance(function, _WRAPPERS) else function
    return (
        inspect.unwrap(function)
        if isinstance(function, types.FunctionType) or hasattr(function, "cache_info")
        else function
    )


_WRAPPERS = (functools.partial, types.MethodType, staticmethod, classmethod, property)


class _Walk:
    def __init__(self, function: types.FunctionType) -> None:
        self.parts: set[str] = set()
        self._seen: set[Any] = set()
        self._value(function, set())

    def _first(self, key: Any) -> bool:
        fresh = key not in self._seen and len(self._seen) < _MOST
        self._seen.add(key)
        return fresh

    def _value(self, value: Any, attributes: set[str]) -> None:
        value = (
            _plain(value)
            if isinstance(value, (*_WRAPPERS, types.FunctionType)) or "lru_cache" in type(value).__name__
            else value
        )
        if isinstance(value, types.FunctionType):
            if is_users(value.__globals__) and self._first(value.__code__):
                owner = attribute(sys.modules.get(value.__module__), value.__qualname__.rpartition(".")[0])
                self._nodes(
                    _module(value.__globals__).functions.get(value.__code__.co_firstlineno, []),
                    value.__globals__,
                    owner,
                )
        elif isinstance(value, types.ModuleType):
            for name in sorted(attributes & vars(value).keys()) if is_users(vars(value)) else ():
                self._name(name, vars(value), attributes)
        elif is_users_class(cls := value if isinstance(value, type) else type(value)):
            for base in filter(is_users_class, cls.__mro__):
                if "__file__" in (namespace := vars(sys.modules[base.__module__])):
                    self._nodes(_module(namespace).assignments.get(base.__name__, []), namespace, None)
            for name in sorted(attributes | {"__init__", "__post_init__"}):
                if isinstance(member := inspect.getattr_static(cls, name, None), (*_WRAPPERS, types.FunctionType)):
                    self._value(member, attributes)

    def _name(self, name: str, namespace: dict[str, Any], attributes: set[str]) -> None:
        if "__file__" in namespace and self._first((id(namespace), name, *sorted(attributes))):
            module = _module(namespace)
            self._nodes(module.assignments.get(name, []), namespace, None)
            value = namespace.get(name)
            if name not in module.assignments and isinstance(value, str | int | float | dict | list | tuple):
                # It was imported by name from the module that sets it.
                for other in [vars(one) for one in list(sys.modules.values()) if isinstance(one, types.ModuleType)]:
                    if other.get(name) is value and other is not namespace and is_users(other):
                        self._name(name, other, attributes)
            self._value(value, attributes)

    def _nodes(self, nodes: list[ast.AST], namespace: dict[str, Any], owner: Any) -> None:
        for node in nodes:
            if (text := ast.unparse(node)) not in self.parts:
                self.parts.add(text)
                inner = list(ast.walk(node))
                attributes = {one.attr for one in inner if isinstance(one, ast.Attribute)}
                for name in sorted({one.id for one in inner if isinstance(one, ast.Name)} & namespace.keys()):
                    self._name(name, namespace, attributes)
                for one in (one for one in inner if isinstance(one, ast.Import | ast.ImportFrom)):
                    self.parts |= {ast.dump(ast.parse(p.read_bytes())) for p in _imported(one, namespace["__file__"])}
                if isinstance(owner, type):
                    self._value(owner, attributes)
