"""A Python file as units that are hashed by their syntax, so that comments, docstrings and formatting do not count.

- `name()`: a function or method, without the functions inside it
- `name`: the statements at the top that bind or change a global; for a class, all but its methods, and the
  names of those that may stand in for another
- `<script>`, `<module>`: what else runs at the top, when the file is run and when it is imported
- `<docs>`: the docstrings of its functions and classes
- `<file>`: everything but those

The hashes are stored with runs and claims, so how a unit is put together and spelt must not change.
"""

from __future__ import annotations

import ast
import functools
import hashlib
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from blackbox.source import parsing

SCRIPT, MODULE, DOCS, FILE = "<script>", "<module>", "<docs>", "<file>"
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
ASSIGNMENTS = (ast.Assign, ast.AnnAssign, ast.AugAssign)
IMPORTS = (ast.Import, ast.ImportFrom)
_MUTATORS = ("update", "append", "extend", "add", "insert", "setdefault", "pop", "remove", "discard", "sort", "clear")
# Decorators that put the function in no registry, and those that send its docstring to a model.
_PLAIN_DECORATORS = {
    "cache",
    "lru_cache",
    "contextmanager",
    "asynccontextmanager",
    "overload",
    "jit",
    "njit",
    "no_grad",
}
_TOOL_DECORATORS = {"tool", "function_tool", "tool_plain"}


class Import(NamedTuple):
    level: int
    module: str
    # None for `import module`.
    name: str | None


class Uses(NamedTuple):
    """What a unit reads from outside itself."""

    # Each name with the attributes that follow it, as in ("config", "RATE").
    names: set[tuple[str, ...]]
    # The imports inside it, by the name that they bind.
    imports: dict[str, list[Import]]


class ParsedFile:
    def __init__(self, data: bytes) -> None:
        """Parse a file, or raise SyntaxError, ValueError or RecursionError."""
        tree = parsing.parse(data)
        self.units: dict[str, list[ast.AST]] = defaultdict(list, {SCRIPT: [], MODULE: []})
        self.imports: dict[str, list[Import]] = defaultdict(list)
        # The modules that are imported whenever this one is.
        self.loads = [module for top in tree.body if isinstance(top, IMPORTS) for module in _modules_loaded_by(top)]
        self._hashes: dict[str, str] = {}
        self._uses: dict[str, Uses] = {}

        self._add_functions(tree, "")
        documented = (node for node in ast.walk(tree) if isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.Module)))
        self.units[DOCS] = [_fact(text) for text in map(ast.get_docstring, documented) if text]
        for statement in tree.body:
            if isinstance(statement, FUNCTIONS):
                self._add_definition(statement)
            elif isinstance(statement, IMPORTS):
                self._add_import(statement)
            else:
                self._add_statement(statement)
        self.units[FILE] = [tree, *(node for node in ast.walk(tree) if isinstance(node, FUNCTIONS))]

    def values(self) -> list[str]:
        """Return the names of its globals, apart from functions."""
        return [unit for unit in self.units if not unit.endswith((")", ">")) and f"{unit}()" not in self.units]

    @property
    def acts_on_import(self) -> bool:
        return any(map(_spell, self.units[MODULE]))

    def hash(self, unit: str) -> str | None:
        if unit not in self._hashes and unit in self.units:
            text = "\n".join(filter(None, map(_spell, self.units[unit])))
            self._hashes[unit] = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:12]
        return self._hashes.get(unit)

    def uses(self, unit: str) -> Uses:
        if unit not in self._uses:
            uses = Uses(set(), defaultdict(list))
            for root in self.units.get(unit, ()):
                _collect_uses(root, uses)
            self._uses[unit] = uses
        return self._uses[unit]

    def _add_functions(self, node: ast.AST, prefix: str) -> None:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, FUNCTIONS):
                self.units[f"{prefix}{child.name}()"].append(child)
            if isinstance(child, (*FUNCTIONS, ast.ClassDef)):
                self._add_functions(child, f"{prefix}{child.name}.")
            elif isinstance(child, ast.stmt | ast.excepthandler | ast.match_case):
                self._add_functions(child, prefix)

    def _add_definition(self, function: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        """Add a function at the top as a global. A decorator that may register it also acts when the file loads."""
        self.units[function.name].append(_fact(function.name))
        for decorator in function.decorator_list:
            names = ast.unparse(decorator.func if isinstance(decorator, ast.Call) else decorator).split(".")
            is_ours = any(imported.module == "blackbox" for imported in self.imports.get(names[0], ()))
            if is_ours or names[-1] in _PLAIN_DECORATORS:
                continue
            if names[-1] in _TOOL_DECORATORS:
                self.units[function.name].append(_fact(ast.get_docstring(function)))
            for unit in (SCRIPT, MODULE):
                self.units[unit] += [_fact(function.name), decorator]

    def _add_import(self, statement: ast.Import | ast.ImportFrom) -> None:
        for name, imported in _names_bound_by(statement):
            if imported not in self.imports[name]:
                self.units[name].append(_fact(tuple(imported)))
            self.imports[name].append(imported)

    def _add_statement(self, statement: ast.stmt) -> None:
        """Add a statement at the top to the globals that it sets, and to `<script>` and `<module>` if it does more."""
        nodes = list(_walk_own(statement))
        for node in nodes:
            if isinstance(node, IMPORTS):
                for name, imported in _names_bound_by(node):
                    self.imports[name].append(imported)
        classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
        names_set = {cls.name for cls in classes} | globals_set_by(statement)
        is_main_guard = isinstance(statement, ast.If) and "'__name__'" in _spell(statement.test)
        if not is_main_guard:
            # A value depends on which of a global's bindings came before it.
            names_read = sorted({node.id for node in nodes if isinstance(node, ast.Name)} - names_set)
            facts = [_fact(name, count) for name in names_read if (count := len(self.units.get(name, ()))) > 1]
            facts += [_fact(name) for cls in classes for name in self._overriding_methods(cls)]
            for name in names_set:
                self.units[name] += [statement, *facts]

        if isinstance(statement, ast.ClassDef):
            return
        only_binds = (
            isinstance(statement, ASSIGNMENTS)
            and not names_set & self.imports.keys()
            and not any(map(self._may_set_up, nodes))
        )
        if not only_binds or any(isinstance(node, ast.Call) for node in nodes):
            self.units[SCRIPT].append(statement)
        if not only_binds and not is_main_guard:
            self.units[MODULE].append(statement)

    def _overriding_methods(self, cls: ast.ClassDef) -> list[str]:
        """Return the methods whose mere presence changes what a call does."""
        names = sorted(node.name for node in cls.body if isinstance(node, FUNCTIONS))
        return [name for name in names if name.endswith("__") or self._may_inherit(cls, name)]

    def _may_inherit(self, cls: ast.ClassDef, method: str) -> bool:
        for base in map(ast.unparse, cls.bases):
            if base in ("object", "ABC", "abc.ABC"):
                continue
            definitions = [node for node in self.units.get(base, ()) if isinstance(node, ast.ClassDef)]
            if not definitions or f"{base}.{method}()" in self.units:
                return True
            if definitions[0] is not cls and self._may_inherit(definitions[0], method):
                return True
        return False

    def _may_set_up(self, node: ast.AST) -> bool:
        """Say whether this calls what seems to be a function of the project's, which may do more than give a value."""
        if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
            return False
        name = node.func.id
        if f"{name}()" in self.units:
            return True
        packages = {imported.module.partition(".")[0] for imported in self.imports.get(name, ())}
        return name.islower() and not packages <= sys.stdlib_module_names


@functools.lru_cache(maxsize=512)
def parse(data: bytes) -> ParsedFile | None:
    try:
        return ParsedFile(data)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def globals_set_by(node: ast.AST) -> set[str]:
    """Return the globals that a statement binds or seems to change, as in `PRICES.update(...)`."""
    if isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.Lambda, ast.comprehension)):
        return set()
    target: ast.AST | None = None
    match node:
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=receiver, attr=method))) if method in _MUTATORS:
            target = receiver
        case _ if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            target = node
    while isinstance(target, ast.Attribute | ast.Subscript):
        target = target.value
    names = {target.id} if isinstance(target, ast.Name) else set()
    return names.union(*map(globals_set_by, ast.iter_child_nodes(node)))


def _spell(node: Any, top: bool = True) -> str:
    """Spell a tree the same in every version of Python, which `ast.dump` does not. Inner functions are only named."""
    if isinstance(node, list):
        return f"[{','.join(filter(None, (_spell(item, False) for item in node)))}]"
    if not isinstance(node, ast.AST):
        return repr(node)
    if isinstance(node, FUNCTIONS) and not top:
        return f"def {node.name}"
    if isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        return ""
    fields = []
    for name, value in ast.iter_fields(node):
        if name in ("type_comment", "kind", "ctx") or value in (None, []):
            continue
        if isinstance(node, ast.ClassDef) and name == "body":
            value = [statement for statement in value if not isinstance(statement, FUNCTIONS)]
        fields.append(f"{name}={_spell(value, False)}")
    return f"{type(node).__name__}({','.join(fields)})"


def _fact(*words: object) -> ast.AST:
    """Return a node that only serves to get these words into a unit's hash."""
    return ast.Global([str(word) for word in words])


def _walk_own(root: ast.AST) -> Iterator[ast.AST]:
    """Yield each node before its children, leaving out the bodies of inner functions."""
    waiting = [root]
    while waiting:
        node = waiting.pop()
        yield node
        if node is root or not isinstance(node, FUNCTIONS):
            waiting += ast.iter_child_nodes(node)


def _names_bound_by(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, Import]]:
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            yield alias.asname or alias.name, Import(node.level, node.module or "", alias.name)
        elif alias.asname:
            yield alias.asname, Import(0, alias.name, None)
        else:
            package = alias.name.partition(".")[0]
            yield package, Import(0, package, None)


def _modules_loaded_by(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[int, list[str]]]:
    """Yield each module that an import may load, as a level and the parts of a dotted name."""
    level, start = (node.level, node.module or "") if isinstance(node, ast.ImportFrom) else (0, "")
    for alias in node.names:
        parts = list(filter(None, f"{start}.{alias.name}".split(".")))
        for size in range(1, len(parts) + 1):
            yield level, parts[:size]


def _collect_uses(root: ast.AST, uses: Uses) -> None:
    nodes = list(_walk_own(root))
    local_names = _local_names(root, nodes)
    # `a.b.c` is three nodes, of which the outermost comes first and speaks for all.
    followed: set[ast.AST] = set()
    for node in nodes:
        if isinstance(node, IMPORTS):
            for name, imported in _names_bound_by(node):
                uses.imports[name].append(imported)
        attributes: list[str] = []
        while isinstance(node, ast.Attribute) and node not in followed:
            followed.add(node)
            attributes.insert(0, node.attr)
            node = node.value
        if isinstance(node, ast.Name) and node not in followed and node.id not in local_names:
            followed.add(node)
            uses.names.add((node.id, *attributes))


def _local_names(root: ast.AST, nodes: list[ast.AST]) -> set[str]:
    """Return the names that are surely a function's own. With an inner scope or a `global`, none is sure."""
    unsure = (ast.Lambda, ast.comprehension, ast.Global, ast.ClassDef)
    if not isinstance(root, FUNCTIONS) or any(isinstance(node, unsure) for node in nodes):
        return set()
    names = {node.arg for node in nodes if isinstance(node, ast.arg)}
    names |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    # Defaults and decorators are evaluated outside the function.
    outside = [node for part in (root.args, *root.decorator_list) for node in ast.walk(part)]
    return names - {node.id for node in outside if isinstance(node, ast.Name)}
