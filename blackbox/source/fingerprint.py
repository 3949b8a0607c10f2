"""A fingerprint of a function's code, with the project's functions, classes and constants that it names.

It is taken from the syntax, so comments, docstrings, formatting and the version of Python do not count. It is
stored with each tool step, so what goes into it must not change.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import hashlib
import inspect
import sys
import types
import weakref
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from blackbox.engine.scope import within
from blackbox.source import parsing
from blackbox.source.syntax import ASSIGNMENTS, FUNCTIONS, IMPORTS, globals_set_by
from blackbox.trace.user_code import attribute, is_library_file, is_users, is_users_class

_MAX_VISITS = 200
_WRAPPERS = (functools.partial, types.MethodType, staticmethod, classmethod, property)
_CALLABLES = (*_WRAPPERS, types.FunctionType)
# By the id of a function's code. One that is loaded again may have equal code, and other helpers or constants.
_fingerprints: dict[int, str | None] = {}


class _ModuleIndex(NamedTuple):
    # By their first line, without decorators and docstrings.
    functions: dict[int, list[ast.AST]]
    # By the global name that they set.
    assignments: dict[str, list[ast.AST]]


def fingerprint(function: Any) -> str | None:
    """Return the fingerprint, or None for a library's function or one whose source is not at hand."""
    function = _unwrap(function)
    if not isinstance(function, types.FunctionType):
        return None
    code = id(function.__code__)
    if code not in _fingerprints:
        weakref.finalize(function.__code__, _fingerprints.pop, code, None)
        _fingerprints[code] = None
        with contextlib.suppress(OSError, KeyError, SyntaxError, ValueError, RecursionError), within(None):
            walk = _CodeWalk()
            walk.visit_value(function, set())
            if walk.parts:
                _fingerprints[code] = hashlib.sha256("\n".join(sorted(walk.parts)).encode()).hexdigest()[:12]
    return _fingerprints[code]


def names_in(code: types.CodeType) -> set[str]:
    """Return the globals and attributes that this code and the functions inside it name."""
    inner = (names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*inner)


def _unwrap(function: Any) -> Any:
    for name in ("func", "__func__", "fget"):
        if isinstance(function, _WRAPPERS):
            function = getattr(function, name, function)
    if isinstance(function, types.FunctionType) or hasattr(function, "cache_info"):
        return inspect.unwrap(function)
    return function


class _CodeWalk:
    """Gathers the text of all the user's code that can be reached from a value.

    Types are unknown, so an object is followed through every attribute name that the code at hand uses on anything.
    """

    def __init__(self) -> None:
        self.parts: set[str] = set()
        self._visited: set[Any] = set()

    def visit_value(self, value: Any, attributes: set[str]) -> None:
        if isinstance(value, _CALLABLES) or "lru_cache" in type(value).__name__:
            value = _unwrap(value)
        if isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, types.ModuleType):
            if is_users(vars(value)):
                for name in sorted(attributes & vars(value).keys()):
                    self._visit_global(name, vars(value), attributes)
        else:
            self._visit_class(value if isinstance(value, type) else type(value), attributes)

    def _is_first_visit(self, key: Any) -> bool:
        is_first = key not in self._visited and len(self._visited) < _MAX_VISITS
        self._visited.add(key)
        return is_first

    def _visit_function(self, function: types.FunctionType) -> None:
        namespace = function.__globals__
        if is_users(namespace) and self._is_first_visit(function.__code__):
            owner = attribute(sys.modules.get(function.__module__), function.__qualname__.rpartition(".")[0])
            for node in _index_of(namespace).functions.get(function.__code__.co_firstlineno, []):
                self._visit_node(node, namespace, owner)

    def _visit_class(self, cls: type, attributes: set[str]) -> None:
        if not is_users_class(cls):
            return
        for base in filter(is_users_class, cls.__mro__):
            namespace = vars(sys.modules[base.__module__])
            if "__file__" in namespace:
                for node in _index_of(namespace).assignments.get(base.__name__, []):
                    self._visit_node(node, namespace)
        for name in sorted(attributes | {"__init__", "__post_init__"}):
            member = inspect.getattr_static(cls, name, None)
            if isinstance(member, _CALLABLES):
                self.visit_value(member, attributes)

    def _visit_global(self, name: str, namespace: dict[str, Any], attributes: set[str]) -> None:
        if "__file__" not in namespace or not self._is_first_visit((id(namespace), name, *sorted(attributes))):
            return
        assignments = _index_of(namespace).assignments
        for node in assignments.get(name, []):
            self._visit_node(node, namespace)
        value = namespace.get(name)
        if name not in assignments and isinstance(value, str | int | float | dict | list | tuple):
            # It was imported by name from the module that sets it.
            others = [vars(module) for module in list(sys.modules.values()) if isinstance(module, types.ModuleType)]
            for other in others:
                if other.get(name) is value and other is not namespace and is_users(other):
                    self._visit_global(name, other, attributes)
        self.visit_value(value, attributes)

    def _visit_node(self, root: ast.AST, namespace: dict[str, Any], owner: Any = None) -> None:
        text = ast.unparse(root)
        if text in self.parts:
            return
        self.parts.add(text)
        nodes = list(ast.walk(root))
        attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        for name in sorted({node.id for node in nodes if isinstance(node, ast.Name)} & namespace.keys()):
            self._visit_global(name, namespace, attributes)
        for node in nodes:
            if isinstance(node, IMPORTS):
                for path in _files_imported_by(node, namespace["__file__"]):
                    self.parts.add(ast.dump(parsing.parse(path.read_bytes())))
        if isinstance(owner, type):
            self.visit_value(owner, attributes)


def _index_of(namespace: dict[str, Any]) -> _ModuleIndex:
    return _index_file(Path(namespace["__file__"]).read_bytes())


@functools.lru_cache(maxsize=64)
def _index_file(data: bytes) -> _ModuleIndex:
    """Index a file by its content, since an edit may leave its time as it was."""
    tree = parsing.parse(data)
    index = _ModuleIndex(defaultdict(list), defaultdict(list))
    for node in ast.walk(tree):
        if isinstance(node, FUNCTIONS):
            index.functions[min(part.lineno for part in (node, *node.decorator_list))].append(node)
            node.decorator_list = []
            if ast.get_docstring(node) is not None:
                node.body = node.body[1:] or [ast.Pass()]
        elif isinstance(node, ast.Lambda):
            index.functions[node.lineno].append(node)
    for statement in tree.body:
        is_main_guard = "__name__" in ast.dump(getattr(statement, "test", ast.Pass()))
        if not is_main_guard:
            for name in globals_set_by(statement):
                index.assignments[name].append(statement)
        if isinstance(statement, ast.ClassDef):
            index.assignments[statement.name] += [line for line in statement.body if isinstance(line, ASSIGNMENTS)]
    return index


def _files_imported_by(node: ast.Import | ast.ImportFrom, file: str) -> Iterator[Path]:
    """Yield the project's files that an import inside a function would load. They may not be loaded yet."""
    module, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
    roots = [Path(file).parents[level - 1]] if level else [Path(entry) for entry in sys.path]
    for name in {module, *(f"{module}.{alias.name}".lstrip(".") for alias in node.names)} - {""}:
        candidates = (root / f"{name.replace('.', '/')}{end}" for root in roots for end in (".py", "/__init__.py"))
        path = next(filter(Path.is_file, candidates), None)
        if path and not is_library_file(str(path.absolute())):
            yield path
