"""Which tools a change reaches in ways that their fingerprints miss: through a method, or a file that a program reads.

The type of `ctx.db` in `ctx.db.find(order)` is not known from the text, so every method named `find` counts.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath

from blackbox.source.patch import Tree
from blackbox.source.syntax import FUNCTIONS, ParsedFile, parse
from blackbox.trace.run import Trace
from blackbox.trace.source import Site

# A file's path, and a unit of that file.
_Unit = tuple[str, str]


def tools_reached(recording: Trace, before: Tree, after: Tree, changed: list[str]) -> set[str]:
    code = _Code(recording, before)
    new = {path: parse(after.data(path) or b"") for path in changed if path in code.files}
    names = tuple(PurePosixPath(path).name for path in changed)

    def is_changed(path: str, unit: str) -> bool:
        file = new.get(path)
        return file is not None and file.hash(unit) != code.files[path].hash(unit)

    reached = set()
    for name, site in {step.name: step.defined_at for step in recording.steps if step.kind == "tool"}.items():
        for unit, is_behind_method in code.reach(site):
            if (is_behind_method and is_changed(*unit)) or code.names_file(unit, names):
                reached.add(name)
    return reached


class _Code:
    def __init__(self, recording: Trace, tree: Tree) -> None:
        paths = [path for path in (recording.source.paths if recording.source else ()) if path.endswith(".py")]
        self.files: dict[str, ParsedFile] = {path: file for path in paths if (file := parse(tree.data(path) or b""))}
        # The agent's own loop calls the tools. That a tool calls something of the same name is chance.
        loops = {unit for step in recording.steps if not step.parent for unit in self._functions_at(step.called_at)}
        self._methods: dict[str, list[_Unit]] = defaultdict(list)
        for path, file in self.files.items():
            for unit in file.units:
                owner, _, name = unit.removesuffix("()").rpartition(".")
                if owner and f"{owner}()" not in file.units and (path, unit) not in loops:
                    self._methods[name].append((path, unit))

    def _functions_at(self, site: Site | None) -> list[_Unit]:
        """Return the functions that hold a line, the innermost last."""
        if site is None or site.file not in self.files:
            return []
        found = []
        for unit, nodes in self.files[site.file].units.items():
            for node in nodes if unit.endswith("()") else ():
                assert isinstance(node, FUNCTIONS)
                if min(part.lineno for part in (node, *node.decorator_list)) <= site.line <= (node.end_lineno or 0):
                    found.append((site.file, unit))
        return sorted(found, key=lambda unit: len(unit[1]))

    def reach(self, site: Site | None) -> set[tuple[_Unit, bool]]:
        """Return the units that the function there may use, each with whether a method is on the way to it."""
        seen = {(unit, False) for unit in self._functions_at(site)[-1:]}
        waiting = list(seen)
        while waiting:
            unit, is_behind_method = waiting.pop()
            used = {(other, is_behind_method or is_method) for other, is_method in self._used_by(unit)}
            waiting += used - seen
            seen |= used
        return seen

    def _used_by(self, unit: _Unit) -> Iterator[tuple[_Unit, bool]]:
        path, name = unit
        for node in self._nodes_of(unit):
            if isinstance(node, ast.Attribute):
                yield from ((method, True) for method in self._methods.get(node.attr, ()))
        for word, *_ in self.files[path].uses(name).names:
            for other in self.files if word in self.files[path].imports else [path]:
                file = self.files[other]
                if f"{word}()" in file.units:
                    yield (other, f"{word}()"), False
                elif word in file.units and word not in file.imports:
                    yield (other, word), False

    def _nodes_of(self, unit: _Unit) -> Iterator[ast.AST]:
        for root in self.files[unit[0]].units[unit[1]]:
            if isinstance(root, FUNCTIONS):
                body = root.body[1:] if ast.get_docstring(root) else root.body
                yield from (node for statement in body for node in ast.walk(statement))
            elif not isinstance(root, ast.ClassDef):
                yield from ast.walk(root)

    def names_file(self, unit: _Unit, names: tuple[str, ...]) -> bool:
        texts = (node.value for node in self._nodes_of(unit) if isinstance(node, ast.Constant))
        words = (word for text in texts if isinstance(text, str) for word in text.split())
        return any(word.rpartition("/")[2] in names for word in words)
