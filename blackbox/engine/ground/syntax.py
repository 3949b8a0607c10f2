"""A Python file as units that are hashed by their syntax, so that comments, docstrings and formatting do not count.

- `name()`: a function or method, without the functions inside it
- `name`: the statements at the top that bind or change a global; for a class, all but its methods
- `<script>`, `<module>`: what else runs at the top, when the file is run and when it is imported
- `<file>`: everything
"""

from __future__ import annotations

import ast
import functools
import hashlib
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

SCRIPT, MODULE, FILE = "<script>", "<module>", "<file>"
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_CHANGERS = ("update", "append", "extend", "add", "insert", "setdefault", "pop", "remove", "discard", "sort", "clear")
_IMPORTS = (ast.Import, ast.ImportFrom)


class Import(NamedTuple):
    level: int
    module: str
    # None for `import module`.
    name: str | None


def set_by(node: ast.AST) -> set[str]:
    """The globals that a statement binds or seems to change, as in `PRICES.update(...)`."""
    if isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.Lambda, ast.comprehension)):
        return set()
    base: ast.AST | None = node.value.func if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) else None
    base = base.value if isinstance(base, ast.Attribute) and base.attr in _CHANGERS else None
    base = node if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del) else base
    while isinstance(base, ast.Attribute | ast.Subscript):
        base = base.value
    found = {base.id} if isinstance(base, ast.Name) else set()
    return found.union(*map(set_by, ast.iter_child_nodes(node)))


def _spelt(node: Any, top: bool = True) -> str:
    """The same in every version of Python, which `ast.dump` is not."""
    if isinstance(node, list):
        return f"[{','.join(filter(None, (_spelt(one, False) for one in node)))}]"
    if not isinstance(node, ast.AST):
        return repr(node)
    if isinstance(node, FUNCTIONS) and not top:
        return f"def {node.name}"
    if isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        return ""
    skipped = ("type_comment", "kind", "ctx")
    fields = [(name, value) for name, value in ast.iter_fields(node) if name not in skipped and value not in (None, [])]
    if isinstance(node, ast.ClassDef):
        fields = [
            (name, [one for one in value if not isinstance(one, FUNCTIONS)] if name == "body" else value)
            for name, value in fields
        ]
    return f"{type(node).__name__}({','.join(f'{name}={_spelt(value, False)}' for name, value in fields)})"


def _walk(node: ast.AST) -> Iterator[ast.AST]:
    """Without the bodies of the functions inside it."""
    waiting = [node]
    while waiting:
        yield (one := waiting.pop())
        waiting += ast.iter_child_nodes(one) if one is node or not isinstance(one, FUNCTIONS) else ()


def _imports(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, Import]]:
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            yield alias.asname or alias.name, Import(node.level, node.module or "", alias.name)
        else:
            top = alias.name.partition(".")[0]
            yield alias.asname or top, Import(0, alias.name if alias.asname else top, None)


class Uses(NamedTuple):
    # Each name with the attributes that follow it, as in ("config", "RATE").
    names: set[tuple[str, ...]]
    imports: dict[str, list[Import]]


class Source:
    def __init__(self, data: bytes) -> None:
        """Raises SyntaxError, ValueError or RecursionError."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(data)
        self.units: dict[str, list[ast.AST]] = defaultdict(list, {SCRIPT: [], MODULE: []})
        self.imports: dict[str, list[Import]] = defaultdict(list)
        self._hashes: dict[str, str] = {}
        self._uses: dict[str, Uses] = {}
        self._functions(tree, "")
        for statement in tree.body:
            self._top(statement)
        self.units[FILE] = [tree, *(one for one in ast.walk(tree) if isinstance(one, FUNCTIONS))]

    def _functions(self, node: ast.AST, prefix: str) -> None:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, FUNCTIONS):
                self.units[f"{prefix}{child.name}()"].append(child)
            if isinstance(child, ast.stmt | ast.excepthandler | ast.match_case):
                self._functions(
                    child, f"{prefix}{child.name}." if isinstance(child, (*FUNCTIONS, ast.ClassDef)) else prefix
                )

    def _top(self, statement: ast.stmt) -> None:
        if isinstance(statement, FUNCTIONS):
            self.units[statement.name].append(ast.Global([statement.name]))
            return
        if isinstance(statement, _IMPORTS):
            for name, imported in _imports(statement):
                self.imports[name].append(imported)
                self.units[name] += [ast.Global([repr(tuple(imported))])] * (self.imports[name].count(imported) == 1)
            return
        inner = list(_walk(statement))
        for name, imported in (pair for one in inner if isinstance(one, _IMPORTS) for pair in _imports(one)):
            self.imports[name].append(imported)
        guard = isinstance(statement, ast.If) and "'__name__'" in _spelt(statement.test)
        named = {one.name for one in inner if isinstance(one, ast.ClassDef)} | set_by(statement)
        for name in () if guard else named:
            self.units[name].append(statement)
        binds = isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.ClassDef)
        reaches_out = binds and not isinstance(statement, ast.ClassDef) and bool(named & self.imports.keys())
        if (
            not binds
            or reaches_out
            or (not isinstance(statement, ast.ClassDef) and any(isinstance(one, ast.Call) for one in inner))
        ):
            self.units[SCRIPT].append(statement)
            self.units[MODULE] += [statement] * ((not binds or reaches_out) and not guard)

    def hash(self, unit: str) -> str | None:
        if unit not in self._hashes and unit in self.units:
            text = "\n".join(filter(None, map(_spelt, self.units[unit])))
            self._hashes[unit] = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:12]
        return self._hashes.get(unit)

    def uses(self, unit: str) -> Uses:
        if unit not in self._uses:
            found = self._uses[unit] = Uses(set(), defaultdict(list))
            for root in self.units.get(unit, ()):
                nodes, followed = list(_walk(root)), set[ast.AST]()
                own = {one.arg for one in nodes if isinstance(one, ast.arg)} if isinstance(root, FUNCTIONS) else set()
                if isinstance(root, FUNCTIONS) and not any(
                    isinstance(one, ast.Lambda | ast.comprehension | ast.Global | ast.ClassDef) for one in nodes
                ):
                    own |= {one.id for one in nodes if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store)}
                    own -= {
                        one.id
                        for part in (root.args, *root.decorator_list)
                        for one in ast.walk(part)
                        if isinstance(one, ast.Name)
                    }
                else:
                    own = set()
                for node in nodes:
                    path: list[str] = []
                    if isinstance(node, _IMPORTS):
                        for name, imported in _imports(node):
                            found.imports[name].append(imported)
                    while isinstance(node, ast.Attribute) and node not in followed:
                        followed.add(node)
                        path, node = [node.attr, *path], node.value
                    if isinstance(node, ast.Name) and node not in followed and node.id not in own:
                        followed.add(node)
                        found.names.add((node.id, *path))
        return self._uses[unit]


@functools.lru_cache(maxsize=512)
def parse(data: bytes) -> Source | None:
    try:
        return Source(data)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
