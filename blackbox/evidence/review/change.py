"""Two versions of a project, and what the rules of a review all need to know about them."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from blackbox.evidence.review.code import TOP_LEVEL, Function, Module, literal
from blackbox.evidence.review.data import python_data, read_data
from blackbox.evidence.review.names import words
from blackbox.trace.alignment import changed_stretches, overlap, vocabulary
from blackbox.trace.compare import ABSENT

_STRING_OR_IDENTIFIER = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|\b[A-Za-z_]\w*""")
_CONSTANT = re.compile(r"""(?m)^([A-Z][A-Z0-9_]+)(?:: \w+)? = (?:-?\d+(?:\.\d+)?|"[^"\\\n]*"|'[^'\\\n]*')$""")
_MIN_LIKENESS = 0.6


@dataclass
class FileEdit:
    """One file that differs. A side that does not exist is empty."""

    path: str
    old: str
    new: str

    @cached_property
    def _lines(self) -> tuple[dict[int, str], dict[int, str]]:
        old, new = ([line.strip() for line in text.split("\n")] for text in (self.old, self.new))
        stretches = changed_stretches(old, new)
        removed = {place + 1: old[place] for places, _ in stretches for place in places if old[place]}
        return removed, {place + 1: new[place] for _, places in stretches for place in places if new[place]}

    @property
    def removed(self) -> dict[int, str]:
        """Return the lines that are gone, stripped, by their numbers in the old file."""
        return self._lines[0]

    @property
    def added(self) -> dict[int, str]:
        return self._lines[1]

    def line_with(self, *texts: str, removed: bool = False) -> int:
        """Return the changed line that holds the most of these texts."""
        lines = self.removed if removed else self.added or self.removed
        return max(lines, key=lambda number: sum(text in lines[number] for text in texts), default=1)


class Version:
    """One side of a change. Of Python, only the files that changed are parsed."""

    def __init__(self, files: Mapping[str, str], changed: list[str]) -> None:
        self.files = files
        self.changed = {path: files[path] for path in changed if path in files}
        self.modules = {path: module for path, text in self.changed.items() if (module := Module.parse(path, text))}

    @cached_property
    def functions(self) -> dict[tuple[str, str], Function]:
        return {(path, name): one for path, module in self.modules.items() for name, one in module.functions.items()}

    @cached_property
    def data(self) -> dict[str, Any]:
        """Return the values of each changed file that is Python, data or settings."""
        found = {path: read_data(path, text) for path, text in self.changed.items()}
        found |= {path: python_data(module) for path, module in self.modules.items()}
        return {path: data for path, data in found.items() if data is not ABSENT}

    @cached_property
    def constants(self) -> dict[str, ast.expr]:
        every = (entry for module in self.modules.values() for entry in module.constants.items())
        return {name: value for name, value in every if name.isupper() and literal(value) is not ABSENT}


class ProjectChange:
    def __init__(self, before: Mapping[str, str], after: Mapping[str, str]) -> None:
        changed = sorted(path for path in {*before, *after} if before.get(path) != after.get(path))
        self.edits = {path: FileEdit(path, before.get(path, ""), after.get(path, "")) for path in changed}
        self.old, self.new = Version(before, changed), Version(after, changed)
        # A file that parses on one side only is read line by line on both.
        for one, other in ((self.old, self.new), (self.new, self.old)):
            for path in other.changed.keys() - other.modules.keys():
                one.modules.pop(path, None)

    def is_parsed(self, path: str) -> bool:
        return path in self.old.modules or path in self.new.modules

    def without_renames(self, code: str) -> str:
        """Blank the names that only one version has, so that code reads the same before and after a rename.

        A string that is just such a name counts as one, since that is how a test names a tool.
        """
        return _STRING_OR_IDENTIFIER.sub(lambda match: "_" if match[0].strip("'") in self._renamed else match[0], code)

    @cached_property
    def _renamed(self) -> set[str]:
        old, new = _defined_names(self.old), _defined_names(self.new)
        return (old - new) | (new - old)

    def values_around(self, function: Function) -> dict[str, ast.expr]:
        """Return the constants that a function can use: its file's, and those of other files that kept their values."""
        values = self._shared_constants | function.module.constants
        return {name: value for name, value in values.items() if name not in function.assignments}

    @cached_property
    def _shared_constants(self) -> dict[str, ast.expr]:
        unchanged = (text for path, text in self.new.files.items() if path.endswith(".py") and path not in self.edits)
        lines = {match[0]: match[1] for text in unchanged for match in _CONSTANT.finditer(text)}
        definitions = Counter(lines.values())
        touched = words(" ".join(line for edit in self.edits.values() for line in edit.added.values()))
        wanted = [line for line, name in lines.items() if definitions[name] == 1 and words(name) <= touched]
        module = Module.parse("constants.py", "\n".join(wanted))
        old, new = self.old.constants, self.new.constants
        moved = {name: value for name, value in (old | new).items() if (name in old) != (name in new)}
        return (module.constants if module else {}) | moved

    @cached_property
    def successors(self) -> dict[Function, Function]:
        """Map each old function to the one that it became, wherever that is and whatever it is called."""
        old, new = self.old.functions, self.new.functions
        found = {function: new[key] for key, function in old.items() if key in new}
        arrived = {one: self._vocabulary(one) for key, one in new.items() if key not in old and key[1] != TOP_LEVEL}
        likely = []
        for function in old.values():
            if function not in found and function.name != TOP_LEVEL:
                own = self._vocabulary(function)
                for other, theirs in arrived.items():
                    likeness = overlap(own, theirs) + (function.short_name == other.short_name)
                    if likeness >= _MIN_LIKENESS:
                        likely.append((likeness, function, other))
        for _, function, other in sorted(likely, key=lambda entry: -entry[0]):
            if function not in found and other in arrived:
                found[function] = other
                del arrived[other]
        return found

    def _vocabulary(self, function: Function) -> frozenset[str]:
        return vocabulary(self.without_renames(" ".join(map(ast.unparse, function.body))))


def _defined_names(version: Version) -> set[str]:
    """Return the names that the project itself gives to things. A library's names are never taken for renamed."""
    defined = set()
    for module in version.modules.values():
        for node in ast.walk(module.tree):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                defined.add(node.name)
            elif isinstance(node, ast.alias):
                defined.add(node.asname or node.name)
            elif isinstance(node, ast.arg):
                defined.add(node.arg)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                defined.add(node.id)
            elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                defined.add(node.attr)
    return defined
