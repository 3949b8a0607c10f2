"""What each statement of a Python file reads and writes, as far as its text tells."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

# A variable's name, then the attributes and constant keys that lead into it: `self.state["messages"]`.
Place = tuple[Any, ...]
_BODIES = ("body", "orelse", "finalbody", "handlers", "cases")
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Read(NamedTuple):
    place: Place
    line: int
    # How much the code around it looks like a loss: 2 under a slice or a filter, 1 inside a further call or a sum.
    narrowing: int


@dataclass(eq=False)
class Statement:
    """A simple statement, the head of a compound one, or the body of a lambda."""

    line: int
    reads: list[Read] = field(default_factory=list)
    # What it assigns to, and the objects whose methods it calls or whose parts it deletes.
    assigns: list[Place] = field(default_factory=list)
    mutates: list[Place] = field(default_factory=list)
    returns: bool = False
    # It is the head of an `if` or a `while`, or of a `for`.
    is_test: bool = False
    is_loop: bool = False
    slice_line: int | None = None

    @property
    def steers(self) -> bool:
        return self.is_test or self.is_loop


class Statements:
    def __init__(self, tree: ast.Module) -> None:
        self._by_line: dict[int, Statement] = {}
        self._lambdas: dict[int, Statement] = {}
        for node in ast.walk(tree):  # outer ones first, so that a line gets its innermost statement
            if isinstance(node, ast.Lambda):
                self._lambdas[node.lineno] = _describe(ast.Return(node.body, lineno=node.lineno), [node.body])
            elif isinstance(node, ast.stmt) and not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                parts = _own_parts(node)
                statement = _describe(node, parts)
                ends = [getattr(inner, "end_lineno", None) or 0 for part in parts for inner in ast.walk(part)]
                is_simple = not hasattr(node, "body")
                last = (node.end_lineno or 0) if is_simple else max(ends, default=0)
                self._by_line |= dict.fromkeys(range(node.lineno, max(last, node.lineno) + 1), statement)

    def at(self, line: int, function: str, first_line: int) -> Statement | None:
        return self._lambdas.get(first_line) if function == "<lambda>" else self._by_line.get(line)


@functools.cache
def statements_of(path: str) -> Statements | None:
    try:
        return Statements(ast.parse(Path(path).read_bytes()))
    except (OSError, SyntaxError, ValueError, RecursionError):
        return None


def _own_parts(node: ast.stmt) -> list[ast.AST]:
    """Return what a statement evaluates itself, without the statements inside it."""
    parts: list[ast.AST] = []
    for name, value in ast.iter_fields(node):
        if name not in _BODIES:
            parts += [one for one in (value if isinstance(value, list) else [value]) if isinstance(one, ast.AST)]
    return parts


def _describe(node: ast.stmt, parts: list[ast.AST]) -> Statement:
    statement = Statement(node.lineno, returns=isinstance(node, ast.Return))
    statement.is_test = isinstance(node, ast.If | ast.While)
    statement.is_loop = isinstance(node, ast.For | ast.AsyncFor)
    for part in parts:
        statement.reads += _reads_in(part, -1)
        for inner in ast.walk(part):
            if isinstance(inner, ast.Slice):
                statement.slice_line = statement.slice_line or inner.lineno
            elif isinstance(inner, ast.Yield):
                statement.returns = True
            elif isinstance(inner, ast.Call) and isinstance(inner.func, ast.Attribute):
                statement.mutates += filter(None, [_container_of(inner.func.value)])
            elif isinstance(getattr(inner, "ctx", None), ast.Store | ast.Del) and not statement.steers:
                _add_target(statement, inner)
    return statement


def _add_target(statement: Statement, target: ast.AST) -> None:
    if place := _place_of(target):
        statement.assigns.append(place)
    if isinstance(target, ast.Subscript) and (container := _container_of(target.value)):
        statement.mutates.append(container)


def _place_of(node: ast.AST) -> Place | None:
    if isinstance(node, ast.Name):
        return (node.id,)
    if isinstance(node, ast.Attribute) and (outer := _place_of(node.value)):
        return (*outer, node.attr)
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant) and (outer := _place_of(node.value)):
        return (*outer, node.slice.value)
    return None


def _container_of(node: ast.AST) -> Place | None:
    """Return the nearest place that holds the node's value: `rows` for `rows[index]["text"]`."""
    while _place_of(node) is None and isinstance(node, ast.Subscript | ast.Attribute):
        node = node.value
    return _place_of(node)


def _reads_in(node: ast.AST, narrowing: int) -> Iterator[Read]:
    """Yield the places that an expression reads. The outermost call only passes its arguments on."""
    if isinstance(node, ast.Lambda) or isinstance(getattr(node, "ctx", None), ast.Store):
        return
    if place := _place_of(node):
        yield Read(place, getattr(node, "lineno", 0), max(narrowing, 0))
        return
    is_slice = isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Slice)
    is_filter = isinstance(node, _COMPREHENSIONS) and any(loop.ifs for loop in node.generators)
    if is_slice or is_filter:
        narrowing = 2
    elif isinstance(node, ast.Call) and narrowing < 1:
        narrowing += 1
    elif isinstance(node, (ast.BinOp, ast.Subscript, ast.FormattedValue, *_COMPREHENSIONS)):
        narrowing = max(narrowing, 1)
    for child in ast.iter_child_nodes(node):
        is_method = isinstance(node, ast.Call) and child is node.func and isinstance(child, ast.Attribute)
        yield from _reads_in(child.value if is_method and isinstance(child, ast.Attribute) else child, narrowing)
