"""Finding the files that have changed since the last scan. Links are never followed."""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
import time
from collections.abc import Collection
from enum import Enum, auto
from pathlib import Path

from blackbox.store.redaction import Redactor, kept
from blackbox.trace.content import Blob, dumps
from blackbox.trace.files import FOLDER, Changes, Version
from blackbox.workspace.rules import DEPENDENCIES, SkipRules
from blackbox.workspace.watch import FolderWatcher

MAX_FILE = 16 << 20
_MAX_IGNORED = 500
# A file written this shortly before a scan can be written again without its times changing.
_RACY_NS = 30_000_000


class _EntryState(Enum):
    """What a scan knows of an entry, where that is not a file's times, size and inode."""

    FOLDER = auto()
    SKIPPED = auto()
    # A file that was written so recently that it has to be read again.
    TOO_FRESH = auto()


_Seen = _EntryState | tuple[int, int, int, int]


class FileTree:
    def __init__(self, root: str, store: Path, redactor: Redactor) -> None:
        self.root = root
        self.rules = SkipRules(root, store)
        self.files: dict[str, Version] = {}
        # Folders that were left out and that a re-run may need to read.
        self.borrowed: list[str] = []
        # What git ignores. It is not kept, but a build or a test may need it.
        self.ignored: list[str] = []
        self._redactor = redactor
        self._watcher = FolderWatcher()
        # By folder and name, what the last scan saw.
        self._folders: dict[str, dict[str, _Seen]] = {}
        # The hashes of all files, combined by XOR so that one change needs no pass over the others.
        self._combined_hash = 0

    @property
    def hash(self) -> str:
        return f"{self._combined_hash:016x}"

    def close(self) -> None:
        self._watcher.close()

    def adopt(self, files: Changes) -> None:
        """Start from these files, which the folder has just been filled with, without reading them."""
        self._apply(dict(files))
        self._scan("", (), {}, trusting=True)

    def find_changes(self) -> Changes:
        """Return what has changed since the last call. Only touched folders are scanned, where the system tells."""
        touched: dict[str, set[str]] | None = {"": set()}
        if self._folders:
            touched = self._watcher.changed()
        if touched is None:
            touched = {folder: set() for folder in self._folders}
        if any(".gitignore" in names for names in touched.values()):
            self.rules.forget()
        changes: Changes = {}
        for folder, names in touched.items():
            if folder in self._folders or not folder:
                self._scan(folder, names, changes)
        self._apply(changes)
        return changes

    def _apply(self, changes: Changes) -> None:
        for path, version in changes.items():
            for old_or_new in filter(None, (self.files.pop(path, None), version)):
                entry = dumps([path, old_or_new.digest, old_or_new.kind])
                self._combined_hash ^= int.from_bytes(hashlib.blake2s(entry, digest_size=8).digest())
            if version:
                self.files[path] = version

    def _scan(self, folder: str, touched: Collection[str], changes: Changes, *, trusting: bool = False) -> None:
        full_path = os.path.join(self.root, folder)
        prefix = f"{folder}/" if folder else ""
        if folder not in self._folders:
            self._watcher.add(full_path, folder)
        before = self._folders.get(folder, {})
        now: dict[str, _Seen] = {}
        self._folders[folder] = now
        for entry in _list_folder(full_path):
            name = entry.name
            with contextlib.suppress(OSError):  # it went away meanwhile, or may not be read
                now[name] = self._scan_entry(entry, prefix + name, before.get(name), name in touched, changes, trusting)
        for name in before.keys() - now.keys():
            self._drop(prefix + name, changes)

    def _scan_entry(
        self, entry: os.DirEntry[str], path: str, before: _Seen | None, touched: bool, changes: Changes, trusting: bool
    ) -> _Seen:
        is_folder = entry.is_dir(follow_symlinks=False)
        if before is _EntryState.FOLDER and (touched or not is_folder):  # it may be another folder of that name
            self._drop(path, changes)
            before = None
        if before is _EntryState.SKIPPED and not touched:
            return _EntryState.SKIPPED
        if before in (None, _EntryState.SKIPPED) and self._leaves_out(path, is_folder):
            return _EntryState.SKIPPED
        if is_folder:
            if before is not _EntryState.FOLDER:
                self._note(path, FOLDER, changes)
                self._scan(path, (), changes, trusting=trusting)
            return _EntryState.FOLDER
        scanned_at = time.time_ns()
        status = entry.stat(follow_symlinks=False)
        stamp = (status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino)
        if (stamp != before or touched) and not (trusting and path in self.files):
            self._read(entry.path, path, status, changes)
        if trusting or status.st_ctime_ns < scanned_at - _RACY_NS:
            return stamp
        return _EntryState.TOO_FRESH

    def _leaves_out(self, path: str, is_folder: bool) -> bool:
        if path in self.files or not self.rules.skips(path, is_folder):
            return False
        if path.rpartition("/")[2] in (*DEPENDENCIES, ".git"):
            self.borrowed.append(path)
        elif len(self.ignored) < _MAX_IGNORED and not self.rules.always_skips(path):
            self.ignored.append(path)
        return True

    def _drop(self, path: str, changes: Changes) -> None:
        for name in self._folders.pop(path, ()):
            self._drop(f"{path}/{name}", changes)
        if path in self.files:
            changes[path] = None

    def _read(self, full_path: str, path: str, status: os.stat_result, changes: Changes) -> None:
        if stat.S_ISLNK(status.st_mode):
            kind, data = "link", os.fsencode(os.readlink(full_path))
        elif stat.S_ISREG(status.st_mode):
            kind = "program" if status.st_mode & stat.S_IXUSR else "file"
            if status.st_size > MAX_FILE:
                self._note(path, Version(digest_of(full_path), kind, Blob.of({"size": status.st_size})), changes)
                return
            data = Path(full_path).read_bytes()
        else:
            return
        digest = hashlib.sha256(data).hexdigest()[:32]
        if self._is_known(path, digest, kind):
            changes.pop(path, None)
        else:
            changes[path] = Version(digest, kind, kept(data, self._redactor))

    def _note(self, path: str, version: Version, changes: Changes) -> None:
        if self._is_known(path, version.digest, version.kind):
            changes.pop(path, None)
        else:
            changes[path] = version

    def _is_known(self, path: str, digest: str, kind: str) -> bool:
        known = self.files.get(path)
        return known is not None and (known.digest, known.kind) == (digest, kind)


def digest_of(place: str) -> str:
    with open(place, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _list_folder(place: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(place) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except OSError:
        return []
