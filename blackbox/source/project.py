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
from typing import Any

from blackbox.config.files import nearest
from blackbox.config.settings import FILE as SETTINGS
from blackbox.source.syntax import MODULE, Source, parse

# See docs/store.md. In `code`, the unit "" is the file's very bytes.
Ground = dict[str, Any]
_WHOLE = 256 << 20
_PIECE = 1 << 20


def project_root(store: Path) -> Path:
    here = Path.cwd()
    if store.name == ".blackbox" and here.is_relative_to(store.parent) and store.parent != Path.home():
        return store.parent
    marks = [found.parent for name in (SETTINGS, ".git") if (found := nearest(name))]
    return max(marks, key=lambda folder: len(folder.parts), default=here)


def root_of(ground: Ground, store: Path) -> str:
    """A store inside the project moves with it. For one elsewhere, the project is here if its files are."""
    if ground.get("inside") is not None:
        return os.path.normpath(os.path.join(store, ground["inside"]))
    here = project_root(store)
    return str(here) if any((here / path).exists() for path in (*ground["code"], *ground["files"])) else ground["root"]


def hash_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def hash_file(path: str) -> str | None:
    """Of a huge one, only its size and 64 pieces count."""
    try:
        with open(path, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            if size <= _PIECE:
                return hash_of(file.read())
            if size <= _WHOLE:
                return hashlib.file_digest(file, "sha256").hexdigest()[:24]
            pieces = [(file.seek((size - _PIECE) * n // 63), file.read(_PIECE))[1] for n in range(64)]
            return hash_of(b"%d" % size + b"".join(pieces))
    except OSError:
        return None


def matching(root: str, pattern: str) -> list[str]:
    found = glob.glob(
        f"{pattern}/**" if os.path.isdir(os.path.join(root, pattern)) else pattern, root_dir=root, recursive=True
    )
    return sorted(
        Path(one).as_posix() for one in found if os.path.isfile(os.path.join(root, one)) and "__pycache__" not in one
    )


def source_at(path: str) -> Source | None:
    try:
        return parse(Path(path).read_bytes())
    except OSError:
        return None


def imported_by(path: str, root: str) -> list[str]:
    """The project's files that a Python file imports at its top, as far as its text and the folders tell."""
    source = source_at(path)
    found: list[str] = []
    for level, parts in source.loads if source else ():
        for start in [os.path.join(path, *[".."] * level)] if level else (os.path.dirname(path), root):
            base = os.path.normpath(os.path.join(start, *parts))
            found += filter(os.path.isfile, (f"{base}.py", os.path.join(base, "__init__.py")))
    return list(dict.fromkeys(found))


def _plain(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def installed(sites: Iterable[str]) -> dict[str, tuple[str, str]]:
    """By distribution, its version and its folder of metadata. Listing a folder is far quicker than importlib."""
    found: dict[str, tuple[str, str]] = {}
    for site in sites:
        with contextlib.suppress(OSError):
            for entry in (entry for entry in os.listdir(site) if entry.endswith(".dist-info")):
                name, _, version = entry.removesuffix(".dist-info").rpartition("-")
                found.setdefault(_plain(name), (version, os.path.join(site, entry)))
    return found


def own_sites() -> list[str]:
    return [entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]


@functools.cache
def distributions(package: str) -> dict[str, str]:
    """Those that an imported package belongs to, with their versions."""
    known = installed(own_sites())
    if _plain(package) in known:
        return {_plain(package): known[_plain(package)][0]}
    listed = re.compile(rb"^%b(?:/|\.)" % re.escape(package.encode()), re.MULTILINE)
    owners: dict[str, str] = {}
    for name, (version, folder) in known.items() if package in sys.modules else ():
        with contextlib.suppress(OSError):
            owners |= {name: version} if listed.search(Path(folder, "RECORD").read_bytes()) else {}
    return owners


class Disk:
    """Each file is read once, however many grounds name it."""

    def __init__(self, store: Path) -> None:
        self._store = store
        self._roots: dict[str, str] = {}
        self.hash = functools.cache(hash_file)
        self._installed = functools.cache(installed)

    def root(self, ground: Ground) -> str:
        if ground["root"] not in self._roots:
            self._roots[ground["root"]] = root_of(ground, self._store)
        return self._roots[ground["root"]]

    def units(self, path: str, names: Iterable[str]) -> dict[str, str | None] | None:
        """None if it is gone, or is no longer Python."""
        try:
            source = parse(data := Path(path).read_bytes())
            return {name: source.hash(name) if name else hash_of(data) for name in names} if source else None
        except (OSError, RecursionError):
            return None

    def changes(self, ground: Ground) -> Iterator[dict[str, Any]]:
        """Each has the `file`, perhaps the `function` or other unit in it, and a `text`."""
        root = self.root(ground)
        for path, then in ground["code"].items():
            if self.hash(place := f"{root}/{path}") == then[""]:
                continue
            now = self.units(place, then)
            if now is None:
                yield _change(path, None, "can no longer be parsed" if self.hash(place) else "is gone")
            for unit in (unit for unit in then if now and unit and now[unit] != then[unit]):
                yield _change(path, unit, "is new" if not then[unit] else "changed" if now and now[unit] else "is gone")
            for other in imported_by(place, root) if now and MODULE in then else ():
                name, source = Path(os.path.relpath(other, root)).as_posix(), source_at(other)
                if name not in ground["code"] and source and source.acts_on_import:
                    yield _change(path, None, f"now imports {name}, which runs code")
        for path, then in ground["files"].items():
            if (found := self.hash(f"{root}/{path}")) != then:
                yield _change(path, None, "changed" if found else "is gone")
        for pattern in ground["depends"]:
            fresh = set(matching(root, pattern)) - {*ground["files"], *ground["wrote"]}
            yield from (_change(path, None, f"is new, and matches {pattern}") for path in sorted(fresh))
        if ground["packages"]:
            sites = tuple(filter(os.path.isdir, (os.path.join(root, site) for site in ground["sites"])))
            versions = self._installed(sites or tuple(own_sites()))
            for name, then in ground["packages"].items():
                if (version := versions.get(name, [None if sites else then])[0]) != then:
                    told = f"the package {name} went from {then} to {version or 'not installed'}"
                    yield {"file": None, "function": None, "package": name, "text": told}

    def as_it_is(self, grounds: list[Ground]) -> Ground:
        """One ground with all the parts of these, and today's hashes."""
        whole, root = dict(grounds[0]), self.root(grounds[0])
        names: dict[str, set[str]] = {}
        for path, units in (entry for ground in grounds for entry in ground["code"].items()):
            names.setdefault(path, set()).update(units)
        found = {path: self.units(f"{root}/{path}", sorted(units)) for path, units in names.items()}
        whole["code"] = {path: units for path, units in found.items() if units}
        whole["files"] = {
            path: now for ground in grounds for path in ground["files"] if (now := self.hash(f"{root}/{path}"))
        }
        versions = self._installed(tuple(os.path.join(root, site) for site in whole["sites"]))
        whole["packages"] = {
            name: versions[name][0] for ground in grounds for name in ground["packages"] if name in versions
        }
        return whole | {"depends": [], "wrote": {}}


def _change(path: str, unit: str | None, how: str) -> dict[str, Any]:
    tops = {
        "<script>": "its top-level code",
        "<module>": "its top-level code",
        "<file>": "its code",
        "<docs>": "its docstrings",
        "*": "its imports",
    }
    text = f"{path}: {tops.get(unit, unit)} {how}" if unit else f"{path} {how}"
    return {"file": path, "function": None if unit in tops else unit and unit.removesuffix("()"), "text": text}
