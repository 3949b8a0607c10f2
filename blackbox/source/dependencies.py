"""From the functions that ran to all that they use: module-level values, across imports, and packages."""

from __future__ import annotations

import builtins
import os
import sys
from collections import defaultdict
from collections.abc import Mapping

from blackbox.source import executed
from blackbox.source.syntax import DOCS, FILE, MODULE, SCRIPT, Import, Source, parse

# What these reach cannot be read from the code.
_LOADERS = {"import_module", "__import__", "run_path", "run_module", "exec_module"}
_LOOKUPS = {"globals", "eval", "exec"}


class Closure:
    def __init__(self, sources: Mapping[str, bytes]) -> None:
        self.units: dict[str, set[str]] = defaultdict(set)
        self.packages: set[str] = set()
        self._sources = sources
        self._waiting: list[tuple[str, str, bool]] = []
        self._seen: set[tuple[object, ...]] = set()

    def source(self, path: str) -> Source | None:
        return parse(self._sources[path]) if path in self._sources else None

    def add(self, path: str, unit: str, *, blind: bool = False) -> None:
        """With `blind`, nobody saw what it called, so each function that it names counts."""
        self._waiting.append((path, unit, blind))
        while self._waiting:
            self._take(*self._waiting.pop())

    def _take(self, path: str, unit: str, blind: bool) -> None:
        source = self.source(path)
        if source is None or unit not in source.units or (path, unit, blind) in self._seen:
            return
        self._seen.add((path, unit, blind))
        self.units[path].add(unit)
        # What ran at the top of such a file did so before anybody was looking.
        blind |= (
            path in executed.early and executed.misses_early_calls() and unit[-1] != ")" and unit not in (SCRIPT, FILE)
        )
        self._waiting += [(path, MODULE, False), (path, unit.partition(".")[0].removesuffix("()"), False)]
        uses = source.uses(unit)
        words = {word for names in uses.names for word in names}
        for other in self._sources if words & _LOADERS else [path] * any(one[0] in _LOOKUPS for one in uses.names):
            self._all_values(other)
        if words & {"__doc__", "getdoc"}:
            self._waiting += [(other, DOCS, False) for other in self._sources]
        if unit == MODULE:
            self._waiting += [(self._file(path, *module) or "", MODULE, False) for module in source.loads]
        for name, *attributes in uses.names:
            self._name(path, source, name, tuple(attributes), blind, uses.imports.get(name, []))

    def _all_values(self, path: str) -> None:
        source = self.source(path)
        self._waiting += [(path, unit, False) for unit in (source.values() if source else ())]

    def _name(
        self, path: str, source: Source, name: str, attributes: tuple[str, ...], blind: bool, inner: list[Import]
    ) -> None:
        if (key := (path, name, attributes, blind, *inner)) in self._seen:
            return
        self._seen.add(key)
        self._waiting.append((path, name, blind))
        if name not in source.units and name in vars(builtins):
            self.units[path].add(name)  # with no hash, so that hiding the builtin is noticed
        if blind:
            self._waiting += [(path, unit, True) for unit in source.units if unit.startswith((f"{name}(", f"{name}."))]
        starred = [] if name in source.units else [one._replace(name=name) for one in source.imports.get("*", ())]
        self._waiting += [(path, "*", False)] * bool(starred)
        for imported in (*inner, *source.imports.get(name, ()), *starred):
            self._through(path, imported, attributes, blind)

    def _through(self, path: str, imported: Import, attributes: tuple[str, ...], blind: bool) -> None:
        parts = [*filter(None, imported.module.split(".")), *filter(None, [imported.name]), *attributes]
        for size in range(len(parts), -1 if imported.level else 0, -1):
            if (file := self._file(path, imported.level, parts[:size])) and (source := self.source(file)):
                if parts[size:]:
                    self._name(file, source, parts[size], tuple(parts[size + 1 :]), blind, [])
                else:  # the module itself is passed around
                    self._all_values(file)
                return
        if not imported.level and parts[0] not in sys.stdlib_module_names:
            self.packages.add(parts[0])

    def _file(self, path: str, level: int, parts: list[str]) -> str | None:
        if level:
            base = os.path.normpath(os.path.join(path, *[".."] * level, *parts))
            return next(
                (one for one in (f"{base}.py", os.path.join(base, "__init__.py")) if one in self._sources), None
            )
        file = getattr(sys.modules.get(".".join(parts)), "__dict__", {}).get("__file__")
        return executed.place_of(file) if isinstance(file, str) else None
