"""Making an allowed tool's changes to files for real.

The tool runs in the private layer like all else, so it sees what the agent wrote before it. When it ends, what it
changed in the layer is carried over, and nothing else. So if the agent and the tool both add to one log or one SQLite
database, the real one gains only the tool's lines or rows.
A change that cannot be carried over alone is not carried over at all.
"""

from __future__ import annotations

import filecmp
import os
import shutil
import subprocess
import tempfile
import threading
import time

from blackbox.sandbox import sqlite_merge
from blackbox.sandbox.layer import GONE, Entry, Layer

_DATABASE_PARTS = ("-wal", "-shm", "-journal")
_CHUNK = 1 << 20
_CHANGED_MEANWHILE = "another program changed it at the same time"
# Trials that run side by side must not interleave their changes to one file.
_lock = threading.Lock()


class AllowedWrite:
    """One call of an allowed tool, as the parent sees it."""

    def __init__(self, layers: list[Layer], scratch: str) -> None:
        """Note the state of the `layers`, lowest first."""
        self._layers = layers
        self._folder = tempfile.mkdtemp(dir=scratch)
        self._started = time.time_ns()
        self._before = self._entries()
        # By path, a copy of what the tool found there, or None if it found nothing.
        self._bases: dict[str, str | None] = {}
        self._flags: dict[str, int] = {}
        for path in self._before:
            self._remember_base(path)

    def opening(self, path: str, flags: int) -> None:
        """Take note of a file that the tool is about to change, since others may change the real one meanwhile."""
        self._flags[path] = self._flags.get(path, 0) | flags
        self._remember_base(path)

    def _remember_base(self, path: str) -> None:
        if path not in self._bases:
            with _lock:
                self._bases[path] = self._copy(path, self._before)

    def publish(self, not_its_own: set[str], was_alone: bool) -> list[str]:
        """Make the changes, and return a sentence for each that could not be made.

        A file that the tool was not seen to open counts as changed by it only if it `was_alone`.
        """
        after = self._entries()
        changed = {path for path in self._before.keys() | after.keys() if self._before.get(path) != after.get(path)}
        problems = []
        with _lock:
            for path in sorted({unit_of(path, after) for path in changed} - not_its_own):
                try:
                    if not (was_alone or self._has_opened(path)):
                        raise sqlite_merge.Conflict("another thread or task of the agent may have changed it")
                    self._carry_over(path, after)
                except (OSError, sqlite_merge.Conflict) as error:
                    problems.append(f"{path}: {getattr(error, 'strerror', None) or error}")
        shutil.rmtree(self._folder)
        return problems

    def _has_opened(self, path: str) -> bool:
        """Say whether the tool's own code has touched the path, a folder above it or a file below it."""
        return any(os.path.commonpath([path, opened]) in (path, opened) for opened in self._flags)

    def _entries(self) -> dict[str, Entry]:
        return {path: entry for layer in self._layers for path, entry in layer.entries().items()}

    def _copy(self, path: str, entries: dict[str, Entry]) -> str | None:
        """Copy a file as the confined process sees it, with its write-ahead log if it has one."""
        if not os.path.isfile(_place_of(path, entries)):
            return None
        copy = os.path.join(tempfile.mkdtemp(dir=self._folder), "file")
        for suffix in ("", "-wal"):
            if os.path.isfile(place := _place_of(path + suffix, entries)):
                _copy_file(place, copy + suffix, is_real=path + suffix not in entries)
        return copy

    def _carry_over(self, path: str, entries: dict[str, Entry]) -> None:
        entry = entries.get(path)
        if entry is None:  # it was only ever in the layer
            return
        if entry == GONE:
            self._remove_as_found(path)
            return
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if entry.kind == "folder":
            os.makedirs(path, os.stat(entry.place).st_mode, exist_ok=True)
        elif entry.kind == "link":
            self._remove_as_found(path)
            os.symlink(os.readlink(entry.place), path)
        elif new := self._copy(path, entries):
            self._write(path, self._base_of(path), new)
            if os.stat(entry.place).st_mode != os.stat(path).st_mode:
                shutil.copymode(entry.place, path)

    def _remove_as_found(self, path: str) -> None:
        """Remove a real file or folder, unless it holds something that the tool did not find there."""
        is_folder = os.path.isdir(path) and not os.path.islink(path)
        below = [os.path.join(top, name) for top, folders, files in os.walk(path) for name in folders + files]
        for real in filter(os.path.lexists, [path, *below] if is_folder else [path]):
            if self._before.get(real) == GONE:
                raise sqlite_merge.Conflict(f"{real} is there, and the tool did not see it")
            if not os.path.isdir(real) and os.lstat(real).st_ctime_ns > self._started:
                raise sqlite_merge.Conflict(_CHANGED_MEANWHILE)
        if is_folder:
            shutil.rmtree(path)
        elif os.path.lexists(path):
            os.unlink(path)

    def _base_of(self, path: str) -> str | None:
        if path in self._bases:
            return self._bases[path]
        for real in filter(os.path.exists, (path, f"{path}-wal")):
            if os.stat(real).st_mtime_ns > self._started:
                raise sqlite_merge.Conflict(_CHANGED_MEANWHILE)
        return self._copy(path, {})

    def _write(self, path: str, base: str | None, new: str) -> None:
        if sqlite_merge.is_database(new):
            sqlite_merge.merge(base, new, path)
            return
        appends = self._appends(path, base, new)
        if not (appends or _is_same(base, path)):
            raise sqlite_merge.Conflict("the tool found it otherwise than it really is, so it was left alone")
        with open(new, "rb") as source, open(path, "ab" if appends else "wb") as target:
            source.seek(os.path.getsize(base) if appends and base else 0)
            shutil.copyfileobj(source, target)

    def _appends(self, path: str, base: str | None, new: str) -> bool:
        """Say whether the tool only added to the end of the file."""
        if base and not _starts_with(new, base):
            return False
        if path in self._flags:
            return self._flags[path] & (os.O_APPEND | os.O_TRUNC) == os.O_APPEND
        # It was open already, as a log is, or a program wrote it. Whole lines are taken for a log.
        return base is not None and _ends_a_line(base)


def unit_of(path: str, entries: dict[str, Entry]) -> str:
    """Return the database that the path is a part of, or else the path."""
    for suffix in _DATABASE_PARTS:
        main = entries.get(path.removesuffix(suffix)) if path.endswith(suffix) else None
        if main and sqlite_merge.is_database(main.place):
            return path.removesuffix(suffix)
    return path


def _place_of(path: str, entries: dict[str, Entry]) -> str:
    return entries[path].place if path in entries else path


def _copy_file(source: str, target: str, *, is_real: bool) -> None:
    if not is_real:
        shutil.copyfile(source, target)
    # If this process closed the real file, it would lose the locks that the caller's own SQLite holds on it.
    elif subprocess.run(["/bin/cp", source, target], capture_output=True).returncode:
        raise OSError(f"{source} could not be read")


def _is_same(copy: str | None, real: str) -> bool:
    if copy is None or not os.path.exists(real):
        return copy is None and not os.path.exists(real)
    filecmp.clear_cache()
    return filecmp.cmp(copy, real, shallow=False)


def _ends_a_line(path: str) -> bool:
    with open(path, "rb") as file:
        file.seek(max(os.path.getsize(path) - 1, 0))
        return file.read() in (b"", b"\n")


def _starts_with(path: str, start: str) -> bool:
    with open(path, "rb") as whole, open(start, "rb") as part:
        while chunk := part.read(_CHUNK):
            if whole.read(len(chunk)) != chunk:
                return False
    return True
