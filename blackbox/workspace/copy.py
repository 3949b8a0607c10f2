"""A re-run's private copy of the workspace, and the way from a path in the real one to its place in the copy."""

from __future__ import annotations

import base64
import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from blackbox.sandbox import confinement
from blackbox.sandbox.confinement import Backend
from blackbox.store.redaction import Redactor, missing_secret
from blackbox.trace.events import FilesChanged
from blackbox.trace.files import Changes, Version, from_refs
from blackbox.trace.origin import relocated
from blackbox.trace.run import Trace
from blackbox.workspace.rules import SkipRules
from blackbox.workspace.tree import digest_of

# A folder that git ignores is copied only up to this size.
_IGNORED_FILES = 2000
_IGNORED_BYTES = 32 << 20


class PrivateCopy:
    def __init__(self, recording: Trace, store: Path, folder: str | None = None) -> None:
        """Choose a folder for the copy. If `folder` is given, another process has made that, and will remove it."""
        self.event = recording.events_of(FilesChanged)[0]
        # Where the real one is now, and where it was when recorded. Paths in either lead into the copy.
        self.recorded: str = self.event.root or ""
        self.original: str = relocated(recording).get("workspace") or self.recorded
        self.files = from_refs(self.event.refs)
        self._edited = {change.path for step in recording.steps for change in step.files}
        here = confinement.current
        # With namespaces it is mounted over the real one. Otherwise Python's file functions are led to it.
        self.is_mounted = here is not None and here.backend is Backend.NAMESPACES and os.path.isdir(self.original)
        scratch = here.folder if here else None
        self._own = None if folder else os.path.realpath(tempfile.mkdtemp(prefix="blackbox-", dir=scratch))
        self.folder = folder or os.path.join(self._own or "", os.path.basename(self.original) or "root")
        # Where today's files can be read.
        self._today = self.original
        if folder and self.is_mounted:
            self._today = _beside(folder)
        self.borrowed = [path for path in self.event.borrowed or () if os.path.exists(os.path.join(self._today, path))]
        self._mounts: list[str] = []
        self._rules = SkipRules(self.original, store, strict=False)
        self._store = os.path.realpath(store)

    def fill(self, redactor: Redactor, note: Callable[[str], None]) -> None:
        os.makedirs(self.folder, exist_ok=True)
        self.restore(self.files, redactor, note)
        for path in self.borrowed:
            if not (self.is_mounted or path.endswith(".git")) and (place := self._clear(path)):
                os.symlink(os.path.join(self.original, path), place)
        for path in self.event.ignored or ():
            if not self._copy_ignored(path):
                note(f"{path} is ignored by git and too large to copy, so a re-run's subprocesses do not find it.")
        if self.is_mounted:
            self._mount()

    def _mount(self) -> None:
        """Show the copy in the workspace's place, with the folders that it borrows from there."""
        from blackbox.sandbox import namespaces

        self._today = _beside(self.folder)
        os.mkdir(self._today)
        mounts = [(self.original, self._today)]
        for path in [*self.borrowed, *self._left_out()]:
            real, place = os.path.join(self.original, path), self._clear(path)
            if place and os.path.isdir(real):
                os.mkdir(place)
            elif place:
                Path(place).touch()
            mounts += [(real, place)] if place else []
        for source, target in [*mounts, (self.folder, self.original)]:
            namespaces.bind(source, target)
            self._mounts.append(target)
        os.chdir(os.getcwd())

    def _left_out(self) -> list[str]:
        """Return what the agent may read where it is, though it was neither kept nor copied: `.env`, large folders."""
        folders = {"", *(path + "/" for path, version in self.files.items() if version and version.kind == "folder")}
        folders |= {os.path.dirname(path) + "/" for path in self.files if "/" in path}
        found = []
        for folder in sorted(folders):
            with contextlib.suppress(OSError):
                found += [folder + name for name in os.listdir(os.path.join(self.original, folder))]
        return [
            path
            for path in found
            if not os.path.lexists(os.path.join(self.folder, path))
            and os.path.exists(os.path.join(self.original, path))
            and path not in self.borrowed
            and not path.endswith("__pycache__")
            and self._rules.hides(path)
        ]

    def _copy_ignored(self, top: str) -> bool:
        """Copy an ignored path as it is today, unless too large. It keeps its times, so a build finds it older."""
        files = []
        size = 0
        waiting = [top]
        for path in waiting:  # the list grows as it is walked
            real = os.path.join(self.original, path)
            if os.path.islink(real) or self._rules.always_skips(path) or not self.covers(real):
                continue
            with contextlib.suppress(OSError):
                if os.path.isdir(real):
                    waiting += [f"{path}/{name}" for name in os.listdir(real)]
                    files.append(f"{path}/.")
                elif os.path.isfile(real):
                    size += os.path.getsize(real)
                    files.append(path)
            if len(waiting) > _IGNORED_FILES or size > _IGNORED_BYTES:
                return False
        for path in files:
            with contextlib.suppress(OSError):
                if place := self._clear(path):
                    shutil.copy2(os.path.join(self.original, path), place)
        return True

    def bring_in(self, paths: list[str]) -> None:
        """Copy in today's version of files that a command names, such as its script, unless the run edits them."""
        for given in map(os.path.realpath, paths):
            inner = (self._within(given) or "").replace(os.sep, "/")
            version, path = self.files.get(inner), os.path.join(self._today, inner)
            if (
                version is None
                or inner in self._edited
                or not os.path.isfile(path)
                or digest_of(path) == version.digest
            ):
                continue
            if place := self._clear(inner):
                shutil.copy(path, place)

    def remove(self) -> None:
        if self._mounts:
            from blackbox.sandbox import namespaces

            here = os.getcwd()
            for target in reversed(self._mounts):
                namespaces.unbind(target)
            with contextlib.suppress(OSError):
                os.chdir(here)
        if self._own:
            confinement.remove_folder(self._own)

    def restore(self, changes: Changes, redactor: Redactor, note: Callable[[str], None]) -> None:
        """Make the recorded changes in the copy: deletions first, since a file may take a folder's place."""
        for path, version in changes.items():
            if version is None and os.path.lexists(os.path.join(self.folder, path)):
                self._clear(path)
        for path, version in changes.items():
            if version is None:
                continue
            if version.kind == "folder":
                self._clear(f"{path}/.")
            elif (place := self._clear(path)) and not self._write(place, path, version, redactor):
                note(f"{path} could not be restored exactly: it was too large to keep, or held a secret.")

    def _clear(self, path: str) -> str | None:
        """Make room for a file and return its place. A path that ends in `/.` only makes its folders.

        Each folder on the way is a real one, so no link can lead elsewhere.
        """
        *folders, name = path.split("/")
        if any(part in ("", "..") or os.sep in part or os.path.splitdrive(part)[0] for part in (*folders, name)):
            return None
        place = self.folder
        for part in folders:
            place = os.path.join(place, part)
            if os.path.islink(place) or os.path.isfile(place):
                os.unlink(place)
            if not os.path.isdir(place):
                os.mkdir(place)
        if name == ".":
            return None
        place = os.path.join(place, name)
        if os.path.isdir(place) and not os.path.islink(place):
            shutil.rmtree(place)
        elif os.path.lexists(place):
            os.unlink(place)
        return place

    def _write(self, place: str, path: str, version: Version, redactor: Redactor) -> bool:
        """Write a recorded version, and say whether it is exact. Today's file makes up for what was not kept."""
        content = version.content.value
        today = os.path.join(self._today, path)
        text = redactor.refill(content.get("text", ""))
        if version.kind == "link":
            folder = os.path.dirname(os.path.join(self.original, path))
            target = os.path.normpath(os.path.join(folder, text))
            if _inside(target, self.original) is not None:
                target = os.path.relpath(target, folder)
            os.symlink(target, place)
            return True
        was_kept = "size" not in content
        exact = was_kept and not ("<secret" in text and missing_secret(text))
        if not exact and os.path.isfile(today) and digest_of(today) == version.digest:
            shutil.copyfile(today, place)
            exact = True
        elif was_kept:
            Path(place).write_bytes(base64.b64decode(content["base64"]) if "base64" in content else text.encode())
        if version.kind == "program" and os.path.exists(place):
            os.chmod(place, 0o755)
        return exact

    def path_in_copy(self, path: str, *, writing: bool) -> str | None:
        """Return a workspace path's place in the copy. Return None for any other, and for reading what was left out."""
        full = os.path.abspath(path)
        inner = self._within(full)
        if inner is None:  # a folder on the way may be a link
            folder, name = os.path.split(full)
            full = os.path.join(os.path.realpath(folder), name)
            inner = self._within(full)
        if inner is None:  # or it may be one itself
            inner = self._within(os.path.realpath(full))
        if inner is None or _inside(full, self._store) is not None:
            return None
        if not inner:
            return self.folder
        place = os.path.join(self.folder, inner)
        if not os.path.lexists(place) and self._rules.hides(inner.replace(os.sep, "/")):
            if not writing:
                return None
            if os.path.isdir(os.path.dirname(full)):
                os.makedirs(os.path.dirname(place), exist_ok=True)
        return place

    def covers(self, path: str) -> bool:
        return self._within(os.path.realpath(path)) is not None

    def _within(self, path: str) -> str | None:
        inner = _inside(path, self.original)
        return _inside(path, self.recorded) if inner is None else inner

    def rewrite_paths(self, text: str) -> str:
        """Replace workspace paths in `text` with paths in the copy."""
        roots = sorted({self.original, self.recorded}, key=len, reverse=True)
        return re.sub("|".join(map(re.escape, roots)), lambda _: self.folder, text)

    def holds(self, path: str) -> bool:
        """Say whether writing to a path changes nothing outside the copy."""
        return _inside(os.path.realpath(path), self.folder) is not None


def _beside(copy: str) -> str:
    return f"{copy}.today"


def _inside(path: str, root: str) -> str | None:
    """Return the path from `root`, which is empty for the root itself, or None if it is not inside."""
    if path == root or path.startswith(root + os.sep):
        return path[len(root) + 1 :]
    return None
