"""The Python files of a snapshot: what each defines and imports, and what a line of one can lead to."""

from __future__ import annotations

import ast
import contextlib
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from blackbox.source.lookup.passage import Span
from blackbox.source.parsing import parse
from blackbox.trace.source import LINE_END, Site, Snapshot

Function = ast.FunctionDef | ast.AsyncFunctionDef
_TEST_FILE = re.compile(
    r"(?:^|/)(?:tests?|evals?|fixtures)/|(?:^|/)(?:test_[^/]*|[^/]*_test\.py|conftest\.py|checks?\.py)$"
)


def is_test_file(path: str) -> bool:
    return _TEST_FILE.search(path) is not None


class Module:
    def __init__(self, path: str, source: str) -> None:
        self.path = path
        self.source = source
        self.tree = parse(source)
        self._line_starts = [0, *(match.end() for match in LINE_END.finditer(source))]

    def _offset(self, line: int, column: int) -> int:
        start = self._line_starts[line - 1]
        # A column counts bytes.
        return start + len(self.source[start : start + column].encode()[:column].decode(errors="ignore"))

    def span(self, node: ast.expr | ast.stmt | ast.keyword) -> Span:
        end = self._offset(node.end_lineno or node.lineno, node.end_col_offset or 0)
        return Span(self._offset(node.lineno, node.col_offset), end)

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        return {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        """Yield the nodes that a node is inside, innermost first."""
        while node in self.parents:
            node = self.parents[node]
            yield node

    def top_statement(self, line: int) -> ast.stmt | None:
        for statement in self.tree.body:
            first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
            if first <= line <= (statement.end_lineno or 0):
                return statement
        return None

    @cached_property
    def definitions(self) -> dict[str, list[ast.stmt]]:
        """Return, by name, the top-level statements that define it or add to it."""
        found = defaultdict(list)
        for statement in self.tree.body:
            for name in dict.fromkeys(_names_defined_by(statement)):
                found[name].append(statement)
        return dict(found)


def _names_defined_by(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            yield node.name
            for decorator in node.decorator_list:  # as `@agent.tool` adds to `agent`
                called = decorator.func if isinstance(decorator, ast.Call) else decorator
                if isinstance(called, ast.Attribute) and isinstance(called.value, ast.Name):
                    yield called.value.id
        case ast.Name(ctx=ast.Store()):
            yield node.id
        case ast.Attribute(ast.Name(name), ctx=ast.Store()) | ast.Subscript(ast.Name(name), ctx=ast.Store()):
            yield name
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append" | "extend" | "update" | "insert"))):
            yield name
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _names_defined_by(child)


class Target(NamedTuple):
    """What a name stands for: a name at the top of a module, or without one the module itself."""

    module: Module
    name: str | None


class Reach(NamedTuple):
    """What some code can lead to."""

    statements: set[ast.stmt]
    # The strings in those statements, among which are the names of the files that they read.
    strings: set[str]


class Program:
    def __init__(self, snapshot: Snapshot) -> None:
        self.modules: dict[str, Module] = {}
        for path in snapshot.paths:
            if path.endswith(".py"):
                with contextlib.suppress(SyntaxError, ValueError, RecursionError):
                    self.modules[path] = Module(path, snapshot.text(path) or "")
        self._imports: dict[Module, dict[str, Target]] = {}
        self._reaches: dict[ast.stmt, Reach] = {}

    def _module_named(self, importer: Module, dotted: str, level: int = 0) -> Module | None:
        """Find a module from the importer's folder or one above it, or else wherever there is only one of that name."""
        folders = list(PurePosixPath(importer.path).parents)
        stem = dotted.replace(".", "/")
        for folder in folders[level - 1 : level] if level else folders:
            for path in (f"{folder / stem}.py", str(folder / stem / "__init__.py")):
                if path in self.modules and (level or path != importer.path):
                    return self.modules[path]
        others = [
            module for path, module in self.modules.items() if path.endswith((f"/{stem}.py", f"/{stem}/__init__.py"))
        ]
        return others[0] if len(others) == 1 and not level else None

    def imports(self, module: Module) -> dict[str, Target]:
        """Return what a module imports from the project, by the name that it has there, which may be dotted."""
        if module not in self._imports:
            self._imports[module] = dict(self._read_imports(module))
        return self._imports[module]

    def _read_imports(self, module: Module) -> Iterator[tuple[str, Target]]:
        for node in ast.walk(module.tree):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    if found := self._module_named(module, alias.name):
                        yield alias.asname or alias.name, Target(found, None)
            elif isinstance(node, ast.ImportFrom):
                home = self._module_named(module, node.module or "", node.level)
                for alias in node.names:
                    dotted = ".".join(filter(None, (node.module, alias.name)))
                    if home and alias.name == "*":
                        yield from ((name, Target(home, name)) for name in home.definitions)
                    elif home and alias.name in home.definitions:
                        yield alias.asname or alias.name, Target(home, alias.name)
                    elif inner := self._module_named(module, dotted, node.level):
                        yield alias.asname or alias.name, Target(inner, None)
                    elif home:
                        yield alias.asname or alias.name, Target(home, alias.name)

    def resolve(self, module: Module, node: ast.AST) -> Target | None:
        """Return the top-level name or the module that a name such as `LIMIT` or `config.LIMIT` stands for."""
        if isinstance(node, ast.Name):
            return self._follow(Target(module, node.id))
        if not isinstance(node, ast.Attribute):
            return None
        owner = self.resolve(module, node.value)
        if owner and owner.name is None and (found := self._follow(Target(owner.module, node.attr))):
            return found
        return self.imports(module).get(_dotted(node))

    def _follow(self, target: Target) -> Target | None:
        seen = set()
        while target.name is not None and target.name not in target.module.definitions:
            if target in seen or target.name not in self.imports(target.module):
                return None
            seen.add(target)
            target = self.imports(target.module)[target.name]
        return target

    def reach(self, site: Site) -> Reach:
        """Return what the function or the statement around a line names, and what those name in turn."""
        module = self.modules.get(site.file)
        start = module.top_statement(site.line) if module else None
        if module is None or start is None:
            return Reach(set(), set())
        if start not in self._reaches:
            reach = self._reaches[start] = Reach({start}, set())
            pending = [(module, start)]
            while pending:
                module, statement = pending.pop()
                for node in ast.walk(statement):
                    if isinstance(node, ast.Constant) and isinstance(node.value, str):
                        reach.strings.add(node.value)
                    elif (target := self.resolve(module, node)) and target.name:
                        fresh = set(target.module.definitions.get(target.name, ())) - reach.statements
                        reach.statements.update(fresh)
                        pending += zip(itertools.repeat(target.module), fresh)
        return self._reaches[start]

    def distance(self, stack: list[Site], file: str, line: int) -> int | None:
        """Return the place in a call stack of the innermost frame that leads to a line, or None if none does."""
        statement = self.modules[file].top_statement(line) if file in self.modules else None
        name = PurePosixPath(file)
        for depth, site in enumerate(stack):
            reach = self.reach(site)
            if statement in reach.statements:
                return depth
            if statement is None and any(_may_name(text, name) for text in reach.strings):
                return depth
        return None


def _may_name(text: str, file: PurePosixPath) -> bool:
    return text == file.stem or f"/{file}".endswith(f"/{text.lstrip('./')}")


def _dotted(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""
