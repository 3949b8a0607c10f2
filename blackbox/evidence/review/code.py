"""A Python file as a review reads it: its functions, and expressions with their variables written out."""

from __future__ import annotations

import ast
import copy
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, cast

from blackbox.evidence.review import names
from blackbox.source.parsing import parse
from blackbox.trace.compare import ABSENT

N = TypeVar("N", bound=ast.AST)
# What each variable stands for.
Values = Mapping[str, ast.expr]
Definition = ast.FunctionDef | ast.AsyncFunctionDef
TOP_LEVEL = "<module>"
_LOGGERS = {"print", "pprint", "log", "logger", "logging", "warnings", "traceback"}
# Writing out a variable that is used twice, in one that is used twice, and so on, would never end.
_MAX_WRITTEN_OUT = 2000


@dataclass(eq=False)
class Function:
    """A function, a method, or a file's top-level code."""

    module: Module
    name: str
    node: Definition | ast.Module
    classes: tuple[ast.ClassDef, ...] = ()

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def line(self) -> int:
        return getattr(self.node, "lineno", 1)

    @property
    def decorators(self) -> list[ast.expr]:
        owners = (*self.classes, self.node)
        return [decorator for owner in owners for decorator in getattr(owner, "decorator_list", ())]

    @property
    def parameters(self) -> list[str]:
        if isinstance(self.node, ast.Module):
            return []
        given = self.node.args
        return [one.arg for one in (*given.posonlyargs, *given.args, *given.kwonlyargs) if one.arg != "self"]

    @property
    def defaults(self) -> dict[str, ast.expr]:
        if isinstance(self.node, ast.Module):
            return {}
        given = self.node.args
        pairs = [
            *zip(reversed([*given.posonlyargs, *given.args]), reversed(given.defaults), strict=False),
            *zip(given.kwonlyargs, given.kw_defaults, strict=True),
        ]
        return {parameter.arg: default for parameter, default in pairs if default}

    @property
    def is_test(self) -> bool:
        """Say whether a test runner would collect it."""
        in_test_class = all(owner.name.startswith("Test") or owner.bases for owner in self.classes)
        return self.short_name.startswith("test") and in_test_class and names.is_collected(self.module.path)

    @cached_property
    def body(self) -> list[ast.stmt]:
        if isinstance(self.node, ast.Module):
            return [one for one in self.node.body if not isinstance(one, Definition | ast.ClassDef)]
        return self.node.body

    @cached_property
    def nodes(self) -> list[ast.AST]:
        return [node for statement in self.body for node in ast.walk(statement)]

    @cached_property
    def assignments(self) -> Counter[str]:
        """Count how often each of its variables is given a value."""
        stored = (node.id for node in self.nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
        return Counter([*self.parameters, *stored])


class Module:
    def __init__(self, path: str, tree: ast.Module) -> None:
        self.path = path
        self.tree = tree
        self.functions = {TOP_LEVEL: Function(self, TOP_LEVEL, tree)}
        self.functions |= {function.name: function for function in self._functions_in(tree.body, ())}

    @classmethod
    def parse(cls, path: str, text: str) -> Module | None:
        """Read a file, or return None if it is not Python that parses."""
        if not path.endswith(".py"):
            return None
        try:
            tree = parse(text)
            ast.unparse(tree)  # it refuses a few f-strings, and code that nests too deeply
            return cls(path, tree)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None

    def _functions_in(self, body: list[ast.stmt], classes: tuple[ast.ClassDef, ...]) -> Iterator[Function]:
        for node in body:
            if isinstance(node, ast.ClassDef):
                yield from self._functions_in(node.body, (*classes, node))
            elif isinstance(node, Definition):
                yield Function(self, ".".join(owner.name for owner in (*classes, node)), node, classes)

    @cached_property
    def constants(self) -> dict[str, ast.expr]:
        values: dict[str, ast.expr] = {}
        for statement in self.tree.body:
            values |= assigned(statement, values)
        return values

    def function_at(self, line: int) -> str | None:
        for function in self.functions.values():
            if isinstance(function.node, Definition) and function.line <= line <= (function.node.end_lineno or 0):
                return function.name
        return None


def assignment(statement: ast.AST) -> tuple[ast.expr, ast.expr] | None:
    """Return the target and the value of a plain assignment."""
    if isinstance(statement, ast.Assign) and len(statement.targets) == 1:
        return statement.targets[0], statement.value
    if isinstance(statement, ast.AnnAssign) and statement.value:
        return statement.target, statement.value
    return None


def assigned(statement: ast.stmt, values: Values) -> dict[str, ast.expr]:
    """Return the variables that a statement sets, each written out in terms of `values`."""
    if (found := assignment(statement)) is None:
        return {}
    value = write_out(found[1], values)
    if sum(1 for _ in ast.walk(value)) > _MAX_WRITTEN_OUT:
        value = found[1]
    return bind(found[0], value)


def bind(target: ast.expr, value: ast.expr) -> dict[str, ast.expr]:
    if isinstance(target, ast.Name):
        return {target.id: value}
    values: dict[str, ast.expr] = {}
    for index, part in enumerate(elements(target) or ()):
        given = elements(value) or []
        if index < len(given):
            values |= bind(part, given[index])
        else:
            values |= bind(part, ast.copy_location(ast.Subscript(value, ast.Constant(index), ast.Load()), value))
    return values


def write_out(node: N, values: Values) -> N:
    """Return a copy of the node with each variable replaced by what it stands for."""
    return cast(N, _written_out(node, values))


def _written_out(node: ast.AST, values: Values) -> ast.AST:
    if isinstance(node, ast.Name):
        value = values.get(node.id, node)
        return value if isinstance(node.ctx, ast.Load) or isinstance(value, ast.Name) else node
    if loops := getattr(node, "generators", None):  # a comprehension's variables are its own, whatever their names
        own = [one.id for loop in loops for one in ast.walk(loop.target) if isinstance(one, ast.Name)]
        values = {**values, **{name: variable(f"item{index}") for index, name in enumerate(own)}}
    if isinstance(node, ast.JoinedStr):  # before Python 3.12, not every expression can be spelled inside an f-string
        parts = [part.value if isinstance(part, ast.FormattedValue) else part for part in node.values]
        node = ast.copy_location(ast.Call(variable("text"), parts, []), node)
    result = copy.copy(node)
    for field, child in ast.iter_fields(node):
        if isinstance(child, ast.AST):
            setattr(result, field, _written_out(child, values))
        elif isinstance(child, list):
            setattr(result, field, [_written_out(one, values) if isinstance(one, ast.AST) else one for one in child])
    if isinstance(result, ast.Subscript) and isinstance(result.value, ast.Dict):
        for key, value in zip(result.value.keys, result.value.values, strict=True):
            if literal(key) is not ABSENT and literal(key) == literal(result.slice):
                return value
    return result


def variable(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def each_of(items: ast.expr) -> ast.expr:
    """Return an expression that stands for any one of these items."""
    return ast.copy_location(ast.Call(variable("each"), [items], []), items)


def elements(node: ast.AST | None) -> list[ast.expr] | None:
    if isinstance(node, ast.List | ast.Tuple | ast.Set):
        return node.elts
    return None


def rows_of(table: ast.expr) -> list[ast.expr] | None:
    """Return what a loop over this expression goes through, if that is spelled out."""
    match table:
        case ast.Call(func=ast.Attribute(value=ast.Dict(keys, values), attr="items")):
            return [ast.Tuple([key, value]) for key, value in zip(keys, values, strict=True) if key]
    return elements(table)


def literal(node: ast.expr | None) -> Any:
    """Return the value that an expression spells out, or `ABSENT` if it has to be computed."""
    if node is None:
        return ABSENT
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return ABSENT


def as_number(value: Any) -> float | None:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    return None


def constants_in(node: ast.AST) -> list[Any]:
    return [one.value for one in ast.walk(node) if isinstance(one, ast.Constant)]


def last_name(node: ast.AST | None) -> str:
    """Return `c` for `a.b.c`, and for a call of it."""
    if isinstance(node, ast.Await):
        return last_name(node.value)
    if isinstance(node, ast.Call):
        return last_name(node.func)
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def last_names(node: ast.AST | None) -> list[str]:
    """Return the last name of each item of a tuple, or of the one thing that stands in its place."""
    items = elements(node)
    return list(map(last_name, items)) if items else [last_name(node)]


def keywords(call: ast.Call) -> dict[str, ast.expr]:
    return {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}


def is_remark(statement: ast.AST) -> bool:
    """Say whether a statement does nothing, or only prints or logs."""
    if not isinstance(statement, ast.Expr):
        return isinstance(statement, ast.Pass)
    if isinstance(statement.value, ast.Call):
        return bool(names.words(ast.unparse(statement.value.func)) & _LOGGERS)
    return isinstance(statement.value, ast.Constant)


def fails(statement: ast.AST) -> bool:
    """Say whether a statement raises, or ends the program or the test as failed."""
    node: ast.AST | None = None
    if isinstance(statement, ast.Raise):
        node = statement.exc
        if last_name(node) != "SystemExit":
            return last_name(node) != "SkipTest"
    elif isinstance(statement, ast.Expr):
        node = statement.value
    if isinstance(node, ast.Call) and last_name(node) in ("exit", "SystemExit"):
        return bool(node.args and literal(node.args[0]))
    return isinstance(node, ast.Call) and last_name(node) == "fail"
