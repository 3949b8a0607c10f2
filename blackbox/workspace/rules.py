"""Which files of a workspace are left out: what git ignores, caches, and files that hold secrets."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from blackbox.config.files import decode_text
from blackbox.store.secrets import SECRET_FILE
from blackbox.trace.errors import UsageError, say
from blackbox.trace.text import replace_surrogates

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

# Installed packages, which a re-run gets to read where they are.
DEPENDENCIES = ("node_modules", ".venv", "venv")
_NEVER = {".git", ".hg", ".blackbox", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", *DEPENDENCIES}


class _IgnoreFile(NamedTuple):
    spec: GitIgnoreSpec
    # To turn a path in the workspace into one from the file's folder: what to take off, and what to put before it.
    inner_folder: str = ""
    outer_path: str = ""


class SkipRules:
    """Paths are relative to the root, with forward slashes."""

    def __init__(self, root: str, store: Path, *, strict: bool = True) -> None:
        # A `.gitignore` that is not UTF-8 is refused. Once an agent is running, its folder is left out instead.
        self.strict = strict
        self._root = root
        self._store = os.path.relpath(os.path.realpath(store), root).replace(os.sep, "/")
        self._by_folder: dict[str, list[_IgnoreFile]] = {}

    def forget(self) -> None:
        self._by_folder.clear()

    def check_ignore_files(self, folder: str = "") -> None:
        """Read every `.gitignore` that has a say in or below the folder, so that a bad one is refused now."""
        self._ignore_files(folder)
        with contextlib.suppress(OSError), os.scandir(os.path.join(self._root, folder)) as entries:
            for entry in entries:
                path = f"{folder}/{entry.name}".removeprefix("/")
                if entry.is_dir(follow_symlinks=False) and not self.skips(path, True):
                    self.check_ignore_files(path)

    def always_skips(self, path: str) -> bool:
        name = path.rpartition("/")[2]
        return name in _NEVER or path == self._store or bool(SECRET_FILE.fullmatch(name))

    def skips(self, path: str, is_folder: bool) -> bool:
        if self.always_skips(path):
            return True
        slash = "/" if is_folder else ""
        for file in self._ignore_files(path.rpartition("/")[0]):  # the nearest file that has a say decides
            # The matcher takes only UTF-8, and a file's name may be any bytes.
            name = replace_surrogates(file.outer_path + path.removeprefix(file.inner_folder) + slash)
            verdict = file.spec.check_file(name).include
            if verdict is not None:
                return verdict
        return False

    def hides(self, path: str) -> bool:
        """Say whether a path, or a folder that it is in, is left out."""
        parts = path.split("/")
        in_skipped_folder = any(self.skips("/".join(parts[:count]), True) for count in range(1, len(parts)))
        return in_skipped_folder or self.skips(path, os.path.isdir(os.path.join(self._root, path)))

    def _ignore_files(self, folder: str) -> list[_IgnoreFile]:
        """Return the files that have a say in a folder, nearest first."""
        if folder not in self._by_folder:
            above = self._ignore_files(folder.rpartition("/")[0]) if folder else self._outer_ignore_files()
            own = self._read(Path(self._root, folder, ".gitignore"), inner_folder=f"{folder}/")
            self._by_folder[folder] = own + above
        return self._by_folder[folder]

    def _outer_ignore_files(self) -> list[_IgnoreFile]:
        """Return the rules of the repository around the workspace, unless they ignore the whole workspace."""
        root = Path(self._root)
        repository = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), None)
        if repository is None:
            return []
        files = []
        outer_path = ""
        for folder in root.parents:
            if folder.is_relative_to(repository):
                outer_path = f"{root.relative_to(folder).as_posix()}/"
                files += self._read(folder / ".gitignore", outer_path=outer_path)
        files += self._read(repository / ".git" / "info" / "exclude", outer_path=outer_path)
        if any(file.outer_path and file.spec.match_file(file.outer_path) for file in files):
            return []
        return files

    def _read(self, path: Path, *, inner_folder: str = "", outer_path: str = "") -> list[_IgnoreFile]:
        try:
            lines = decode_text(path.read_bytes(), str(path)).splitlines()
        except OSError:
            return []
        except UsageError as error:
            if self.strict:
                raise
            say(f"warning: {error} Until then, new files in its folder are left out.")
            lines = ["*"]
        from pathspec import GitIgnoreSpec  # slow to import, and most runs have no workspace

        patterns: list[Any] = []
        for line in lines:
            with contextlib.suppress(ValueError, re.error):  # git passes over a pattern that it cannot read
                patterns += GitIgnoreSpec.from_lines([line]).patterns
        return [_IgnoreFile(GitIgnoreSpec(patterns), inner_folder, outer_path)]
