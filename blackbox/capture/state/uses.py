"""Reading from a function's source which paths it uses, such as `ctx.deps.customer` or `ORDERS[order_id]`, and how.

A whole variable is too coarse. `ctx` differs in every run, and `ORDERS` whenever any order does, although the function
looks at one customer and one order. And a list that it only appends to is no input at all.
"""

from __future__ import annotations

import ast
import functools
import linecache
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from types import CodeType
from typing import Any

from blackbox.source import parsing

# Methods that put something in whatever is there, and those whose change depends on what is.
_ADDERS = {"append", "extend", "add", "update", "discard"}
_TAKERS = {"pop", "popleft", "popitem", "setdefault", "remove", "heappop", "heappushpop", "heapreplace"}
_TAKERS |= {"insert", "appendleft", "clear", "next", "get_nowait", "put", "send"}
_KEYED = ("get", "pop", "setdefault")


@dataclass(frozen=True)
class Attribute:
    name: str


@dataclass(frozen=True)
class Item:
    key: Any


@dataclass(frozen=True)
class ItemAt:
    """An item whose key is one of the function's parameters, or a part of one."""

    key: Path


@dataclass(frozen=True)
class Result:
    """What a call gives."""


@dataclass(frozen=True)
class Path:
    root: str
    steps: tuple[Attribute | Item | ItemAt | Result, ...] = ()
    # The root is the name of a module that the function imports.
    is_imported: bool = False
    # The code goes deeper, by a key that is only known when it runs.
    is_cut: bool = False

    def then(self, step: Attribute | Item | ItemAt | Result) -> Path:
        return self if self.is_cut else replace(self, steps=(*self.steps, step))


@dataclass(frozen=True)
class Use:
    path: Path
    reads: bool = True
    writes: bool = False
    # It is set only if it is still empty, as a client that is made on first use.
    is_lazy: bool = False
    # It is given a value with `=`, or has something added with `+=`.
    assigns: bool = False
    adds: bool = False


@dataclass(frozen=True)
class CallOf:
    """A call of what a path leads to. An argument that is no path is None."""

    path: Path
    arguments: tuple[Path | None, ...]
    keywords: dict[str, Path | None]
    # Its result is thrown away, so it is made for what it changes.
    is_statement: bool
    # The function changes what the call returns.
    result_is_changed: bool = False
    # It is like `table.get(key)`, so the item has a use of its own.
    is_keyed: bool = False

    @property
    def method(self) -> str:
        last = self.path.steps[-1] if self.path.steps and not self.path.is_cut else None
        return last.name if isinstance(last, Attribute) else self.path.root

    @property
    def only_adds(self) -> bool:
        return self.method in _ADDERS

    @property
    def may_change(self) -> bool:
        return self.is_statement or self.result_is_changed or self.method in _ADDERS | _TAKERS


@dataclass
class Uses:
    values: list[Use] = field(default_factory=list)
    calls: list[CallOf] = field(default_factory=list)


@functools.lru_cache(maxsize=2048)
def uses_in(code: CodeType, filename: str) -> Uses:
    """Return what the code uses. Without its source, that is every name in it, whole.

    The file's name is an argument because code from two files can compare equal.
    """
    node = _functions_in("".join(linecache.getlines(filename))).get((code.co_firstlineno, code.co_name))
    if node is None:
        names = {*names_in(code), *code.co_freevars, *code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]}
        paths = [Path(name) for name in sorted(names)]
        return Uses([Use(path, writes=True) for path in paths], [CallOf(path, (), {}, False) for path in paths])
    return _Reader(node).uses


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


@functools.lru_cache(maxsize=16)
def _functions_in(source: str) -> dict[tuple[int, str], Any]:
    """Return a file's functions by first line and name. Lambdas that share a line cannot be told apart."""
    found: dict[tuple[int, str], Any] = {}
    try:
        tree = parsing.parse(source)
    except (SyntaxError, ValueError):  # the file has been edited since it was loaded
        return found
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            found[node.lineno, "<lambda>"] = None if (node.lineno, "<lambda>") in found else node
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            found[min(part.lineno for part in (node, *node.decorator_list)), node.name] = node
    return found


class _Reader(ast.NodeVisitor):
    def __init__(self, function: Any) -> None:
        self.uses = Uses()
        body = function.body if isinstance(function.body, list) else [function.body]
        nodes = [node for statement in body for node in ast.walk(statement)]
        parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
        outer = {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
        stores = Counter(node.id for node in nodes if isinstance(node, ast.Name) and type(node.ctx) is ast.Store)
        self._steady = parameters - stores.keys()
        self._locals = stores.keys() - outer - parameters
        # Locals that are only another name for a path, and for each of the others what it was computed from.
        self._aliases: dict[str, Path] = {}
        self._sources: dict[str, list[ast.expr]] = {}
        self._lazy: set[Path] = set()
        self._statements = {node.value for node in nodes if isinstance(node, ast.Expr)}
        self._statements |= {node.value for node in self._statements if isinstance(node, ast.Await)}
        methods = [node.func for node in self._statements if isinstance(node, ast.Call)]
        self._added_to = {one.value for one in methods if isinstance(one, ast.Attribute) and one.attr in _ADDERS}
        # The expression that is being visited gives something that the function goes on to change.
        self._is_changed = False
        self._followed: set[str] = set()
        for node in sorted(nodes, key=lambda node: getattr(node, "lineno", 0)):
            self._learn_names(node, stores)
        for statement in body:
            self.visit(statement)

    def _learn_names(self, node: ast.AST, stores: Counter[str]) -> None:
        if isinstance(node, ast.Import):
            for name in node.names:
                module = name.name if name.asname else name.name.partition(".")[0]
                self._aliases[name.asname or module] = Path(module, is_imported=True)
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            for name in node.names:
                self._aliases[name.asname or name.name] = Path(module, (Attribute(name.name),), is_imported=True)
        for target, value in _assignments(node):
            is_single = isinstance(target, ast.Name) and target.id in self._locals and stores[target.id] == 1
            is_plain = not isinstance(node, ast.For | ast.AsyncFor | ast.comprehension | ast.withitem)
            path = self._path(value) if is_single and is_plain else None
            if isinstance(target, ast.Name) and path and not path.is_cut:
                self._aliases[target.id] = path
                continue
            for part in ast.walk(target):
                if isinstance(part, ast.Name) and type(part.ctx) is ast.Store:
                    self._sources.setdefault(part.id, []).append(value)

    def _path(self, node: ast.AST | None) -> Path | None:
        """Return the path that an expression spells, or None if it starts from anything but an outer name."""
        if isinstance(node, ast.Name):
            if node.id in self._aliases:
                return self._aliases[node.id]
            return None if node.id in self._locals else Path(node.id)
        if isinstance(node, ast.Attribute):
            path = self._path(node.value)
            return path and path.then(Attribute(node.attr))
        if isinstance(node, ast.Subscript):
            return self._item(self._path(node.value), node.slice)
        if isinstance(node, ast.Call) and (keyed := _keyed_method(node)):
            return self._item(self._path(keyed.value), node.args[0])
        if isinstance(node, ast.Call) and not (node.args or node.keywords) and isinstance(node.func, ast.Name):
            path = self._path(node.func)
            return path and path.then(Result())
        return None

    def _item(self, path: Path | None, key: ast.AST) -> Path | None:
        if path is None:
            return None
        if isinstance(key, ast.Constant):
            return path.then(Item(key.value))
        key_path = self._path(key)
        if key_path and key_path.root in self._steady and not key_path.is_cut:
            return path.then(ItemAt(key_path))
        return replace(path, is_cut=True)

    def _use(self, node: ast.AST, *, reads: bool = True, writes: bool = False, adds: bool = False) -> None:
        path = self._path(node)
        if path:
            assigns = writes and not (adds or path.is_cut)
            self.uses.values.append(Use(path, reads, writes or self._is_changed, path in self._lazy, assigns, adds))
        self._visit_rest(node, path, is_changed=writes)

    def _visit_rest(self, node: ast.AST, path: Path | None, *, is_changed: bool) -> None:
        """Visit what a chain of attributes and items holds beside its path: its keys, and a start that is no name."""
        while isinstance(node, ast.Attribute | ast.Subscript) or (path and isinstance(node, ast.Call)):
            if isinstance(node, ast.Call):
                self._note_call(node)
                keyed = _keyed_method(node)
                node = keyed.value if keyed else node.func
                continue
            if isinstance(node, ast.Subscript):
                self.visit(node.slice)
            node = node.value
        if path:
            return
        if not isinstance(node, ast.Name):
            self._visit_changed(node, is_changed)
        elif (is_changed or self._is_changed) and node.id not in self._followed:
            # A change through a local, such as a loop's variable, is a change of what that local came from.
            self._followed.add(node.id)
            for source in self._sources.get(node.id, ()):
                self._visit_changed(source, True)

    def _visit_changed(self, node: ast.AST, is_changed: bool) -> None:
        before, self._is_changed = self._is_changed, self._is_changed or is_changed
        self.visit(node)
        self._is_changed = before

    def visit_Name(self, node: ast.Name | ast.Attribute | ast.Subscript) -> None:
        if isinstance(node.ctx, ast.Load):
            self._use(node)
        elif not isinstance(node, ast.Name) or node.id not in self._locals:
            self._use(node, reads=False, writes=True)

    visit_Attribute = visit_Subscript = visit_Name

    def visit_Assign(self, node: ast.Assign | ast.AnnAssign) -> None:
        for target, value in _assignments(node):
            if isinstance(target, ast.Name) and target.id in self._aliases:
                self._visit_rest(value, self._aliases[target.id], is_changed=False)  # its uses are those of the alias
            elif isinstance(value, ast.BinOp) and self._is_sum_with(target, value):
                self._use(target, reads=False, writes=True, adds=True)
                self.visit(value.right)
            else:
                self.visit(target)
                self.visit(value)

    visit_AnnAssign = visit_Assign

    def _is_sum_with(self, target: ast.expr, value: ast.BinOp) -> bool:
        """Say whether this is like `counts[key] = counts.get(key, 0) + 1`."""
        path = self._path(target)
        return isinstance(value.op, ast.Add) and path is not None and path == self._path(value.left)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        adds = isinstance(node.op, ast.Add | ast.Sub)
        self._use(node.target, reads=not adds, writes=True, adds=adds)
        self.visit(node.value)

    def visit_Compare(self, node: ast.Compare) -> None:
        item = self._tested_item(node)
        if item is None:
            self.generic_visit(node)
            return
        self.uses.values.append(Use(item))
        self.visit(node.left)

    def _tested_item(self, node: ast.AST) -> Path | None:
        """Return the item that `key in table` asks about."""
        if isinstance(node, ast.Compare) and len(node.ops) == 1 and isinstance(node.ops[0], ast.In | ast.NotIn):
            return self._item(self._path(node.comparators[0]), node.left)
        return None

    def visit_If(self, node: ast.If) -> None:
        tested = {self._tested_item(part) or self._path(part) for part in ast.walk(node.test)}
        assigned = {self._path(target) for statement in node.body for target, _ in _assignments(statement)}
        self._lazy |= {path for path in tested & assigned if path}
        self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> None:
        keyed = _keyed_method(node)
        if keyed and self._path(node):
            self._use(node, reads=keyed.attr != "set")
        else:
            self._note_call(node)

    def _note_call(self, node: ast.Call) -> None:
        path, is_statement = self._path(node.func), node in self._statements
        given = [*node.args, *(keyword.value for keyword in node.keywords)]
        arguments = tuple(map(self._path, node.args))
        keywords = {keyword.arg or "": self._path(keyword.value) for keyword in node.keywords}
        item = self._path(node) if _keyed_method(node) else None
        if item:
            # Only its owner can tell whether this is the `get` of a table or a method of the user's.
            method = getattr(node.func, "attr", "")
            reads = method != "set" and not (method == "setdefault" and node in self._added_to)
            self.uses.values.append(Use(item, reads, writes=method != "get" or self._is_changed))
        if path:
            self.uses.calls.append(CallOf(path, arguments, keywords, is_statement, self._is_changed, item is not None))
        if not item:
            changes = is_statement or getattr(node.func, "attr", "") in _ADDERS | _TAKERS
            self._visit_rest(node.func, path, is_changed=changes and isinstance(node.func, ast.Attribute))
        for argument in given:
            if path and not item and (argument_path := self._path(argument)):
                self._visit_rest(argument, argument_path, is_changed=False)  # the function called decides its use
            else:
                self.visit(argument)


def _keyed_method(call: ast.Call) -> ast.Attribute | None:
    """Return the method of a call like `table.get(key)`."""
    if not isinstance(call.func, ast.Attribute):
        return None
    is_keyed = call.args if call.func.attr in _KEYED else call.func.attr == "set" and len(call.args) == 2
    return call.func if is_keyed else None


def _assignments(node: ast.AST) -> list[tuple[ast.expr, ast.expr]]:
    if isinstance(node, ast.Assign):
        return [(target, node.value) for target in node.targets]
    if isinstance(node, ast.AnnAssign | ast.NamedExpr) and node.value:
        return [(node.target, node.value)]
    if isinstance(node, ast.For | ast.AsyncFor | ast.comprehension):
        return [(node.target, node.iter)]
    if isinstance(node, ast.withitem) and node.optional_vars:
        return [(node.optional_vars, node.context_expr)]
    return []
