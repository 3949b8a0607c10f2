"""The project as it is now: the hashes of its files and of their units, and the versions of packages."""

from __future__ import annotations

import contextlib
import functools
import glob
import hashlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from blackbox.engine.project import project_root
from blackbox.source.syntax import DOCS, FILE, MODULE, SCRIPT, ParsedFile, parse
from blackbox.trace.source import hash_bytes

# See docs/store.md. In `code`, the unit "" is the file's very bytes.
Ground = dict[str, Any]
# A larger file is hashed by its size and by samples that are spread over it.
_MAX_HASHED_WHOLE = 256 << 20
_SAMPLE_BYTES = 1 << 20
_SAMPLES = 64
_UNIT_NAMES = {
    SCRIPT: "its top-level code",
    MODULE: "its top-level code",
    FILE: "its code",
    DOCS: "its docstrings",
    "*": "its imports",
}


class Distribution(NamedTuple):
    version: str
    metadata_folder: str


def hash_file(path: str) -> str | None:
    """Hash a file, or return None if it cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            if size <= _SAMPLE_BYTES:
                return hash_bytes(file.read())
            if size <= _MAX_HASHED_WHOLE:
                return hashlib.file_digest(file, "sha256").hexdigest()[:24]
            samples = [b"%d" % size]
            for number in range(_SAMPLES):
                file.seek((size - _SAMPLE_BYTES) * number // (_SAMPLES - 1))
                samples.append(file.read(_SAMPLE_BYTES))
            return hash_bytes(b"".join(samples))
    except OSError:
        return None


def files_matching(root: str, pattern: str) -> list[str]:
    """Return the files that a glob pattern matches, or all that are under a folder."""
    if os.path.isdir(os.path.join(root, pattern)):
        pattern += "/**"
    paths = [path for path in glob.glob(pattern, root_dir=root, recursive=True) if "__pycache__" not in path]
    return sorted(Path(path).as_posix() for path in paths if os.path.isfile(os.path.join(root, path)))


def _parse_file(path: str) -> ParsedFile | None:
    try:
        return parse(Path(path).read_bytes())
    except OSError:
        return None


def imported_by(path: str, root: str) -> list[str]:
    """Return the project's files that a Python file imports at its top, as far as its text and the folders tell."""
    file = _parse_file(path)
    if file is None:
        return []
    imported: list[str] = []
    for level, parts in file.loads:
        starts = [os.path.join(path, *[".."] * level)] if level else [os.path.dirname(path), root]
        for start in starts:
            base = os.path.normpath(os.path.join(start, *parts))
            imported += filter(os.path.isfile, (f"{base}.py", os.path.join(base, "__init__.py")))
    return list(dict.fromkeys(imported))


def _normalize_name(distribution: str) -> str:
    return re.sub(r"[-_.]+", "_", distribution).lower()


def _list_installed(sites: Iterable[str]) -> dict[str, Distribution]:
    """List the distributions in these folders by their folders' names, which is far quicker than importlib."""
    installed: dict[str, Distribution] = {}
    for site in sites:
        with contextlib.suppress(OSError):
            for entry in os.listdir(site):
                if entry.endswith(".dist-info"):
                    name, _, version = entry.removesuffix(".dist-info").rpartition("-")
                    installed.setdefault(_normalize_name(name), Distribution(version, os.path.join(site, entry)))
    return installed


def own_sites() -> list[str]:
    return [entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]


@functools.cache
def distributions_of(package: str) -> dict[str, str]:
    """Return the distributions that an imported package belongs to, with their versions."""
    installed = _list_installed(own_sites())
    if (name := _normalize_name(package)) in installed:
        return {name: installed[name].version}
    if package not in sys.modules:
        return {}
    own_file = re.compile(rb"^%b(?:/|\.)" % re.escape(package.encode()), re.MULTILINE)
    versions = {}
    for name, distribution in installed.items():
        with contextlib.suppress(OSError):
            if own_file.search(Path(distribution.metadata_folder, "RECORD").read_bytes()):
                versions[name] = distribution.version
    return versions


class Disk:
    """The project as it is now. Each file is hashed once, however many grounds name it."""

    def __init__(self, store: Path) -> None:
        self.hash = functools.cache(hash_file)
        self._store = store
        self._roots: dict[str, str] = {}
        self._installed = functools.cache(_list_installed)

    def root(self, ground: Ground) -> str:
        """Return where the ground's project is now."""
        if ground["root"] not in self._roots:
            self._roots[ground["root"]] = self._find_root(ground)
        return self._roots[ground["root"]]

    def _find_root(self, ground: Ground) -> str:
        if ground.get("inside") is not None:  # a store inside the project moves with it
            return os.path.normpath(os.path.join(self._store, ground["inside"]))
        here = project_root(self._store)
        if any((here / path).exists() for path in (*ground["code"], *ground["files"])):
            return str(here)
        return str(ground["root"])

    def units(self, path: str, names: Iterable[str]) -> dict[str, str | None] | None:
        """Hash these units of a file. Return None if it is gone, or is no longer Python."""
        try:
            data = Path(path).read_bytes()
            file = parse(data)
            if file is None:
                return None
            return {name: file.hash(name) if name else hash_bytes(data) for name in names}
        except (OSError, RecursionError):
            return None

    def changes(self, ground: Ground) -> Iterator[dict[str, Any]]:
        """Yield what differs from the ground. Each has the `file`, perhaps the `function` in it, and a `text`."""
        root = self.root(ground)
        for path in ground["code"]:
            yield from self._code_changes(ground, root, path)
        for path, earlier_hash in ground["files"].items():
            current_hash = self.hash(f"{root}/{path}")
            if current_hash != earlier_hash:
                yield _change(path, "changed" if current_hash else "is gone")
        for pattern in ground["depends"]:
            for path in sorted(set(files_matching(root, pattern)) - {*ground["files"], *ground["wrote"]}):
                yield _change(path, f"is new, and matches {pattern}")
        yield from self.package_changes(ground)

    def _code_changes(self, ground: Ground, root: str, path: str) -> Iterator[dict[str, Any]]:
        earlier = ground["code"][path]
        full_path = f"{root}/{path}"
        if self.hash(full_path) == earlier[""]:
            return
        now = self.units(full_path, earlier)
        if now is None:
            yield _change(path, "can no longer be parsed" if self.hash(full_path) else "is gone")
            return
        for unit in filter(None, earlier):
            if now[unit] == earlier[unit]:
                continue
            if not earlier[unit]:
                yield _unit_change(path, unit, "is new")
            else:
                yield _unit_change(path, unit, "changed" if now[unit] else "is gone")
        if MODULE in earlier:
            for imported in imported_by(full_path, root):
                name = Path(os.path.relpath(imported, root)).as_posix()
                if name not in ground["code"] and (file := _parse_file(imported)) and file.acts_on_import:
                    yield _change(path, f"now imports {name}, which runs code")

    def package_changes(self, ground: Ground) -> Iterator[dict[str, Any]]:
        if not ground["packages"]:
            return
        root = self.root(ground)
        sites = tuple(filter(os.path.isdir, (os.path.join(root, site) for site in ground["sites"])))
        installed = self._installed(sites or tuple(own_sites()))
        for name, earlier in ground["packages"].items():
            # If the run's own environment is not here, a package that ours lacks says nothing.
            if name not in installed and not sites:
                continue
            version = installed[name].version if name in installed else "not installed"
            if version != earlier:
                text = f"the package {name} went from {earlier} to {version}"
                yield {"file": None, "function": None, "package": name, "text": text}

    def combine_as_of_now(self, grounds: list[Ground]) -> Ground:
        """Return one ground with all the parts of these, and today's hashes."""
        first = grounds[0]
        root = self.root(first)
        installed = self._installed(tuple(os.path.join(root, site) for site in first["sites"]))
        unit_names: dict[str, set[str]] = {}
        files: dict[str, str] = {}
        packages: dict[str, str] = {}
        for ground in grounds:
            for path, units in ground["code"].items():
                unit_names.setdefault(path, set()).update(units)
            files |= {path: file_hash for path in ground["files"] if (file_hash := self.hash(f"{root}/{path}"))}
            packages |= {name: installed[name].version for name in ground["packages"] if name in installed}
        code = {path: now for path, names in unit_names.items() if (now := self.units(f"{root}/{path}", sorted(names)))}
        return first | {"code": code, "files": files, "packages": packages, "depends": [], "wrote": {}}


def _change(path: str, how: str) -> dict[str, Any]:
    return {"file": path, "function": None, "text": f"{path} {how}"}


def _unit_change(path: str, unit: str, how: str) -> dict[str, Any]:
    if unit in _UNIT_NAMES:
        return {"file": path, "function": None, "text": f"{path}: {_UNIT_NAMES[unit]} {how}"}
    return {"file": path, "function": unit.removesuffix("()"), "text": f"{path}: {unit} {how}"}
