"""Which files of a workspace are left out: what git ignores, caches, and files that hold secrets."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from blackbox.config.files import decode
from blackbox.store.secrets import SECRET_FILE
from blackbox.trace.errors import UsageError

# Installed packages, which a re-run gets to read where they are.
DEPENDENCIES = ("node_modules", ".venv", "venv")
_NEVER = {".git", ".hg", ".blackbox", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", *DEPENDENCIES}


class SkipRules:
    """Paths are relative to the root, with forward slashes."""

    def __init__(self, root: str, store: Path) -> None:
        self._root = root
        self._store = os.path.relpath(os.path.realpath(store), root).replace(os.sep, "/")
        self._specs: dict[str, list[tuple[str, int, GitIgnoreSpec]]] = {}

    def forget(self) -> None:
        self._specs.clear()

    def always_skips(self, path: str) -> bool:
        name = path.rpartition("/")[2]
        return name in _NEVER or path == self._store or bool(SECRET_FILE.fullmatch(name))

    def skips(self, path: str, is_folder: bool) -> bool:
        folder = path.rpartition("/")[0]
        if self.always_skips(path):
            return True
        for above, depth, spec in self._in(folder):  # the nearest file that has a say decides
            verdict = spec.check_file(above + path[depth:] + "/" * is_folder).include
            if verdict is not None:
                return verdict
        return False

    def hides(self, path: str) -> bool:
        """Whether it, or a folder that it is in, is left out."""
        parts = path.split("/")
        inside = any(self.skips("/".join(parts[:count]), True) for count in range(1, len(parts)))
        return inside or self.skips(path, os.path.isdir(os.path.join(self._root, path)))

    def _in(self, folder: str) -> list[tuple[str, int, GitIgnoreSpec]]:
        if folder not in self._specs:
            own = _read(Path(self._root, folder, ".gitignore"), "", len(folder) + bool(folder))
            self._specs[folder] = own + (self._in(folder.rpartition("/")[0]) if folder else self._outer())
        return self._specs[folder]

    def _outer(self) -> list[tuple[str, int, GitIgnoreSpec]]:
        """The repository's rules, unless they ignore the whole workspace."""
        root, found = Path(self._root), []
        for folder in (root, *root.parents):
            above = "" if folder == root else f"{root.relative_to(folder).as_posix()}/"
            found += _read(folder / ".gitignore", above, 0) if above else []
            if (folder / ".git").exists():
                found += _read(folder / ".git" / "info" / "exclude", above, 0)
                return [] if any(above and spec.match_file(above) for above, _, spec in found) else found
        return []


def _read(path: Path, above: str, depth: int) -> list[tuple[str, int, GitIgnoreSpec]]:
    try:
        lines = decode(path.read_bytes(), str(path)).splitlines()
    except UsageError:
        lines = path.read_bytes().decode("cp1252", "replace").splitlines()
    except OSError:
        return []
    valid: list[Any] = []
    for line in lines:
        with contextlib.suppress(ValueError, re.error):  # git passes over a pattern that it cannot read
            valid += GitIgnoreSpec.from_lines([line]).patterns
    return [(above, depth, GitIgnoreSpec(valid))]
