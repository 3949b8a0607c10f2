"""From the functions that ran to all that they use: module-level values, across imports, and packages."""

from __future__ import annotations

import builtins
import os
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence

from blackbox.source import executed
from blackbox.source.syntax import DOCS, FILE, MODULE, SCRIPT, Import, ParsedFile, parse

# What these reach cannot be read from the code: any file's values for the first, and this file's for the second.
_LOADERS = {"import_module", "__import__", "run_path", "run_module", "exec_module"}
_LOOKUPS = {"globals", "eval", "exec"}


class Dependencies:
    """The units and packages that some units use, directly or not.

    A function that is merely named does not count, since it is known which functions ran. The exception is a unit
    that is `unobserved`: nobody saw what it called, so each function that it names counts.
    """

    def __init__(self, sources: Mapping[str, bytes]) -> None:
        self.units: dict[str, set[str]] = defaultdict(set)
        self.packages: set[str] = set()
        self._sources = sources
        self._waiting: list[tuple[str, str, bool]] = []
        self._seen: set[tuple[object, ...]] = set()

    def parsed(self, path: str) -> ParsedFile | None:
        return parse(self._sources[path]) if path in self._sources else None

    def add(self, path: str, unit: str, *, unobserved: bool = False) -> None:
        self._queue(path, unit, unobserved)
        while self._waiting:
            self._visit_unit(*self._waiting.pop())

    def _queue(self, path: str, unit: str, unobserved: bool = False) -> None:
        self._waiting.append((path, unit, unobserved))

    def _queue_all_values(self, path: str) -> None:
        if self._is_new("values", path) and (file := self.parsed(path)):
            for unit in file.values():
                self._queue(path, unit)

    def _is_new(self, *key: object) -> bool:
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _visit_unit(self, path: str, unit: str, unobserved: bool) -> None:
        file = self.parsed(path)
        if file is None or unit not in file.units or not self._is_new(path, unit, unobserved):
            return
        self.units[path].add(unit)
        # What ran at the top of a file that was loaded early did so before anybody was looking.
        ran_on_import = not unit.endswith(")") and unit not in (SCRIPT, FILE)
        if ran_on_import and path in executed.loaded_early and executed.misses_early_calls():
            unobserved = True
        self._queue(path, MODULE)
        self._queue(path, unit.partition(".")[0].removesuffix("()"))  # the global through which it is reached

        uses = file.uses(unit)
        words = {word for dotted in uses.names for word in dotted}
        if any(dotted[0] in _LOOKUPS for dotted in uses.names):
            self._queue_all_values(path)
        if words & _LOADERS and self._is_new("all values"):
            for other in self._sources:
                self._queue_all_values(other)
        if words & {"__doc__", "getdoc"} and self._is_new("all docs"):
            for other in self._sources:
                self._queue(other, DOCS)
        if unit == MODULE:
            for level, parts in file.loads:
                self._queue(self._find_module(path, level, parts) or "", MODULE)
        for name, *attributes in uses.names:
            self._visit_name(path, file, name, tuple(attributes), unobserved, uses.imports.get(name, []))

    def _visit_name(
        self,
        path: str,
        file: ParsedFile,
        name: str,
        attributes: tuple[str, ...],
        unobserved: bool,
        local_imports: Sequence[Import] = (),
    ) -> None:
        if not self._is_new(path, name, attributes, unobserved, *local_imports):
            return
        self._queue(path, name, unobserved)
        if unobserved:
            for unit in file.units:
                if unit.startswith((f"{name}(", f"{name}.")):
                    self._queue(path, unit, True)
        imports = [*local_imports, *file.imports.get(name, ())]
        if name not in file.units:
            if name in vars(builtins):
                self.units[path].add(name)  # with no hash, so that hiding the builtin is noticed
            if starred := file.imports.get("*"):
                self._queue(path, "*")
                imports += [imported._replace(name=name) for imported in starred]
        for imported in imports:
            self._follow_import(path, imported, attributes, unobserved)

    def _follow_import(self, path: str, imported: Import, attributes: tuple[str, ...], unobserved: bool) -> None:
        """Split a dotted name into the longest module of the project and a name in it, or else count its package."""
        parts = [part for part in (*imported.module.split("."), imported.name, *attributes) if part]
        shortest = 0 if imported.level else 1
        for size in reversed(range(shortest, len(parts) + 1)):
            module = self._find_module(path, imported.level, parts[:size])
            if module and (file := self.parsed(module)):
                if size < len(parts):
                    self._visit_name(module, file, parts[size], tuple(parts[size + 1 :]), unobserved)
                else:  # the module itself is passed around
                    self._queue_all_values(module)
                return
        if not imported.level and parts[0] not in sys.stdlib_module_names:
            self.packages.add(parts[0])

    def _find_module(self, importer: str, level: int, parts: list[str]) -> str | None:
        if level:
            base = os.path.normpath(os.path.join(importer, *[".."] * level, *parts))
            candidates = (f"{base}.py", os.path.join(base, "__init__.py"))
            return next((path for path in candidates if path in self._sources), None)
        file = getattr(sys.modules.get(".".join(parts)), "__dict__", {}).get("__file__")
        return executed.users_path(file) if isinstance(file, str) else None
