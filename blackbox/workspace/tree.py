"""Finding the files that have changed since the last look. Links are never followed."""

from __future__ import annotations

import hashlib
import os
import stat
import time
from collections.abc import Collection
from pathlib import Path

from blackbox.store.redaction import Redactor, kept
from blackbox.trace.content import Blob, dumps
from blackbox.trace.files import FOLDER, Changes, Version
from blackbox.workspace.rules import DEPENDENCIES, SkipRules
from blackbox.workspace.watch import Watcher

MAX_FILE = 16 << 20
# A file written this shortly before a look can be written again without its times changing.
_MOST_IGNORED = 500
_RACY_NS = 30_000_000
_FOLDER, _SKIPPED, _DOUBTED = ("folder",), ("skipped",), ()


class Tree:
    def __init__(self, root: str, store: Path, redactor: Redactor) -> None:
        self.root = root
        self.rules = SkipRules(root, store)
        self.files: dict[str, Version] = {}
        # Folders that were left out and that a re-run may need to read.
        self.borrowed: list[str] = []
        # What git ignores. It is not kept, but a build or a test may need it.
        self.ignored: list[str] = []
        self._redactor = redactor
        self._watcher = Watcher()
        self._folders: dict[str, dict[str, tuple[object, ...]]] = {}
        self._sum = 0

    @property
    def hash(self) -> str:
        return f"{self._sum:016x}"

    def close(self) -> None:
        self._watcher.close()

    def adopt(self, files: Changes) -> None:
        """The folder has just been filled with these."""
        self._apply(dict(files))
        self._scan("", (), {}, trusting=True)

    def look(self) -> Changes:
        changes: Changes = {}
        touched = self._watcher.changed() if self._folders else {"": set()}
        if touched and any(".gitignore" in names for names in touched.values()):
            self.rules.forget()
        for folder, names in (dict.fromkeys(self._folders, ()) if touched is None else touched).items():
            if folder in self._folders or not folder:
                self._scan(folder, names, changes)
        self._apply(changes)
        return changes

    def _apply(self, changes: Changes) -> None:
        for path, version in changes.items():
            for one in filter(None, (self.files.pop(path, None), version)):
                self._sum ^= int.from_bytes(hashlib.blake2s(dumps([path, *one[:2]]), digest_size=8).digest())
            if version:
                self.files[path] = version

    def _scan(self, folder: str, touched: Collection[str], changes: Changes, *, trusting: bool = False) -> None:
        place, prefix = os.path.join(self.root, folder), folder + "/" * bool(folder)
        if folder not in self._folders:
            self._watcher.add(place, folder)
        before, recent = self._folders.get(folder, {}), time.time_ns() - _RACY_NS
        self._folders[folder] = {}
        now = self._folders[folder]
        for entry in _listing(place):
            name, path, was = entry.name, prefix + entry.name, before.get(entry.name)
            try:
                is_folder = entry.is_dir(follow_symlinks=False)
                if was is _FOLDER and (not is_folder or name in touched):  # it may be another folder of that name
                    self._drop(path, changes)
                    was = None
                unknown = was is None or (was is _SKIPPED and name in touched)
                if self._leaves_out(path, is_folder) if unknown else was is _SKIPPED:
                    now[name] = _SKIPPED
                elif is_folder:
                    now[name] = _FOLDER
                    if was is not _FOLDER:
                        self._note(path, FOLDER, changes)
                        self._scan(path, (), changes, trusting=trusting)
                else:
                    facts = entry.stat(follow_symlinks=False)
                    mark = (facts.st_mtime_ns, facts.st_ctime_ns, facts.st_size, facts.st_ino)
                    if (mark != was or name in touched) and not (trusting and path in self.files):
                        self._read(entry.path, path, facts, changes)
                    now[name] = mark if facts.st_ctime_ns < recent or trusting else _DOUBTED
            except OSError:  # it went away meanwhile, or may not be read
                continue
        for name in before.keys() - now.keys():
            self._drop(prefix + name, changes)

    def _leaves_out(self, path: str, is_folder: bool) -> bool:
        if path in self.files or not self.rules.skips(path, is_folder):
            return False
        if path.rpartition("/")[2] in (*DEPENDENCIES, ".git"):
            self.borrowed.append(path)
        elif len(self.ignored) < _MOST_IGNORED and not self.rules.always_skips(path):
            self.ignored.append(path)
        return True

    def _drop(self, path: str, changes: Changes) -> None:
        for name in self._folders.pop(path, ()):
            self._drop(f"{path}/{name}", changes)
        if path in self.files:
            changes[path] = None

    def _read(self, place: str, path: str, facts: os.stat_result, changes: Changes) -> None:
        data: bytes | None
        if stat.S_ISLNK(facts.st_mode):
            kind, data = "link", os.fsencode(os.readlink(place))
        elif stat.S_ISREG(facts.st_mode):
            kind = "program" if facts.st_mode & stat.S_IXUSR else "file"
            data = Path(place).read_bytes() if facts.st_size <= MAX_FILE else None
        else:
            return
        digest = digest_of(place) if data is None else hashlib.sha256(data).hexdigest()[:32]
        known = self.files.get(path)
        if not known or known[:2] != (digest, kind):
            known = Version(
                digest, kind, Blob.of({"size": facts.st_size}) if data is None else kept(data, self._redactor)
            )
        self._note(path, known, changes)

    def _note(self, path: str, version: Version, changes: Changes) -> None:
        if path in self.files and self.files[path][:2] == version[:2]:
            changes.pop(path, None)
        else:
            changes[path] = version


def digest_of(place: str) -> str:
    with open(place, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _listing(place: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(place) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except OSError:
        return []
