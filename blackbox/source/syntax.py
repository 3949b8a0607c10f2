"""A Python file as units that are hashed by their syntax, so that comments, docstrings and formatting do not count.

- `name()`: a function or method, without the functions inside it
- `name`: the statements at the top that bind or change a global; for a class, all but its methods, and the
  names of those that may stand in for another
- `<script>`, `<module>`: what else runs at the top, when the file is run and when it is imported
- `<docs>`: the docstrings of its functions and classes
- `<file>`: everything but those
"""

from __future__ import annotations

import ast
import functools
import hashlib
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

SCRIPT, MODULE, DOCS, FILE = "<script>", "<module>", "<docs>", "<file>"
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_CHANGERS = ("update", "append", "extend", "add", "insert", "setdefault", "pop", "remove", "discard", "sort", "clear")
# Decorators that put the function in no registry, and those that send its docstring to a model.
_HARMLESS = {"cache", "lru_cache", "contextmanager", "asynccontextmanager", "overload", "jit", "njit", "no_grad"}
_TOOLS = {"tool", "function_tool", "tool_plain"}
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


def _modules(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[int, list[str]]]:
    """Each module that it may load, as a level and a dotted name."""
    level, start = (node.level, node.module or "") if isinstance(node, ast.ImportFrom) else (0, "")
    for alias in node.names:
        parts = list(filter(None, f"{start}.{alias.name}".split(".")))
        yield from ((level, parts[:size]) for size in range(1, len(parts) + 1))


def _fact(*words: object) -> ast.AST:
    return ast.Global([str(word) for word in words])


def _called(node: ast.AST) -> list[str]:
    """The dotted name of a decorator, or of what is called."""
    return ast.unparse(node.func if isinstance(node, ast.Call) else node).split(".")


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
        # The modules that are imported whenever this one is.
        self.loads = [one for top in tree.body if isinstance(top, _IMPORTS) for one in _modules(top)]
        described = (one for one in ast.walk(tree) if isinstance(one, (*FUNCTIONS, ast.ClassDef, ast.Module)))
        self.units[DOCS] = [_fact(text) for text in map(ast.get_docstring, described) if text]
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
            self._define(statement)
            return
        if isinstance(statement, _IMPORTS):
            for name, imported in _imports(statement):
                self.imports[name].append(imported)
                self.units[name] += [_fact(tuple(imported))] * (self.imports[name].count(imported) == 1)
            return
        inner = list(_walk(statement))
        for name, imported in (pair for one in inner if isinstance(one, _IMPORTS) for pair in _imports(one)):
            self.imports[name].append(imported)
        guard = isinstance(statement, ast.If) and "'__name__'" in _spelt(statement.test)
        named = {one.name for one in inner if isinstance(one, ast.ClassDef)} | set_by(statement)
        # A value depends on which of a global's bindings came before it.
        read = sorted({one.id for one in inner if isinstance(one, ast.Name)} - named)
        facts = [_fact(name, count) for name in read if (count := len(self.units.get(name, ()))) > 1]
        facts += [fact for one in inner if isinstance(one, ast.ClassDef) for fact in self._overriding(one)]
        for name in () if guard else named:
            self.units[name] += [statement, *facts]
        binds = isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.ClassDef)
        reaches_out = (
            binds
            and not isinstance(statement, ast.ClassDef)
            and (bool(named & self.imports.keys()) or any(map(self._may_set_up, inner)))
        )
        if (
            not binds
            or reaches_out
            or (not isinstance(statement, ast.ClassDef) and any(isinstance(one, ast.Call) for one in inner))
        ):
            self.units[SCRIPT].append(statement)
            self.units[MODULE] += [statement] * ((not binds or reaches_out) and not guard)

    def _define(self, function: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        self.units[function.name].append(_fact(function.name))
        for decorator in function.decorator_list:
            names = _called(decorator)
            if any(one.module == "blackbox" for one in self.imports.get(names[0], ())) or names[-1] in _HARMLESS:
                continue
            if names[-1] in _TOOLS:
                self.units[function.name].append(_fact(ast.get_docstring(function)))
            for top in (SCRIPT, MODULE):
                self.units[top] += [_fact(function.name), decorator]

    def _overriding(self, cls: ast.ClassDef) -> list[ast.AST]:
        """Merely adding or removing such a method changes what a call does."""

        def inherited(one: ast.ClassDef, name: str) -> bool:
            for base in (ast.unparse(base) for base in one.bases):
                known = [node for node in self.units.get(base, ()) if isinstance(node, ast.ClassDef)]
                if base not in ("object", "ABC", "abc.ABC") and (
                    not known or f"{base}.{name}()" in self.units or (known[0] is not one and inherited(known[0], name))
                ):
                    return True
            return False

        names = sorted(one.name for one in cls.body if isinstance(one, FUNCTIONS))
        return [_fact(name) for name in names if name.endswith("__") or inherited(cls, name)]

    def _may_set_up(self, node: ast.AST) -> bool:
        """A call of what seems to be a function of the project's, which may do more than give a value."""
        name = node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else ""
        origins = (one for one in self.imports.get(name, ()) if name.islower())
        return f"{name}()" in self.units or any(
            one.module.split(".")[0] not in sys.stdlib_module_names for one in origins
        )

    def values(self) -> list[str]:
        """Its globals, apart from functions."""
        return [unit for unit in self.units if unit[-1] not in ")>" and f"{unit}()" not in self.units]

    @property
    def acts_on_import(self) -> bool:
        return any(map(_spelt, self.units[MODULE]))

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
