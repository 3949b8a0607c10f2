"""What a fork wrote to its private files: kept with the run, so that a person can list it and make it real."""

from __future__ import annotations

import base64
import contextlib
import filecmp
import hashlib
import os
import shutil
import sqlite3
import stat
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from blackbox.config.files import dotenv
from blackbox.sandbox import sqlite_merge
from blackbox.sandbox.layer import GONE, Entry, Layer
from blackbox.sandbox.publish import unit_of
from blackbox.store.redaction import Redactor, kept, missing_secret
from blackbox.store.secrets import SECRET_FILE
from blackbox.trace.content import Blob
from blackbox.trace.errors import UsageError
from blackbox.trace.events import FilesChanged, Rewound, Wrote
from blackbox.trace.files import Changes, Version, as_refs, from_refs
from blackbox.trace.origin import relocated
from blackbox.trace.run import Trace
from blackbox.workspace.tree import MAX_FILE, digest_of

_MAX_FILES = 2000
_MAX_BYTES = 64 << 20
# In place of the stamp of a real file that changed while the fork ran. No file has it.
_MOVED_ON = [-1]
_CACHES = {"__pycache__", ".cache", ".pytest_cache", ".mypy_cache", ".ruff_cache"}

_BESIDE = "To get the fork's files in another folder: `blackbox files RUN --to FOLDER`, or `keep(fork, to=FOLDER)`."


def collect(layer: Layer, started: int, fork: Trace, redactor: Redactor, staged: set[str]) -> Wrote | None:
    """Return the event that keeps what the fork changed, in its layer and in its copy of the workspace.

    `started` is when the layer was made, by the clock of files. The `staged` files were given to it as another version
    of the source, which keeping the fork must not bring into the project.
    """
    entries = layer.entries()
    changes = _in_workspace(fork)
    room, modes = _MAX_BYTES, {}
    rewound = next(iter(fork.events_of(Rewound)), Rewound())
    for path in sorted({unit_of(path, entries) for path in entries} - set(rewound.untouched)):
        entry = entries[path]
        if _CACHES & set(Path(path).parts) or Path(path).is_relative_to(fork.store or "") or len(changes) >= _MAX_FILES:
            continue
        if entry == GONE:
            changes |= dict.fromkeys(_files_under(path))
        elif entry.kind == "file" and _differs(path, entries, started):
            modes[path] = stat.S_IMODE(os.stat(entry.place).st_mode)
            changes[path] = _version(path, entry, redactor, min(room, MAX_FILE))
            room -= os.path.getsize(entry.place)
    changes = {path: version for path, version in changes.items() if path not in staged}
    if not changes:
        return None
    found = {path: _MOVED_ON if _changed_since(path, started) else _stamp(path) for path in changes}
    return Wrote(found=found, modes=modes, refs=as_refs(changes))


def _in_workspace(fork: Trace) -> Changes:
    root = relocated(fork).get("workspace") or fork.workspace or ""
    edited = {path for event in fork.events_of(FilesChanged)[1:] for path in from_refs(event.refs)}
    changes: Changes = {}
    for inner in sorted(edited):
        path, version = os.path.join(root, inner), fork.files.get(inner)
        today = digest_of(path) if os.path.isfile(path) else None
        if (version is None or version.kind in ("file", "program")) and today != (version and version.digest):
            changes[path] = version
    return changes


def _files_under(path: str) -> Iterator[str]:
    if os.path.isdir(path) and not os.path.islink(path):
        yield from (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    elif os.path.lexists(path):
        yield path


def _differs(path: str, entries: dict[str, Entry], started: int) -> bool:
    """Say whether the file was changed. One that is only opened for writing gets into the layer too."""
    place = entries[path].place
    if not os.path.isfile(path):
        return True
    was_written = any(info.st_mtime_ns >= started for info in _parts(place))
    if not was_written and _changed_since(path, started):  # it is the real one that has moved on
        return False
    if sqlite_merge.is_database(place):  # to read the real one would cost this process its locks on it
        return was_written or _stamp(place)[:2] != _stamp(path)[:2]
    return not filecmp.cmp(place, path)


def _parts(path: str) -> Iterator[os.stat_result]:
    """Yield the state of a file, and of its write-ahead log if that holds anything."""
    for part in (path, f"{path}-wal"):
        with contextlib.suppress(OSError):
            if (info := os.lstat(part)).st_size or part == path:
                yield info


def _changed_since(path: str, started: int) -> bool:
    return any(info.st_ctime_ns > started for info in _parts(path))


def _stamp(path: str) -> list[int]:
    """Return the size and time of a file, and of its write-ahead log. It is empty if there is no such file."""
    return [number for info in _parts(path) for number in (info.st_size, info.st_mtime_ns)]


def _version(path: str, entry: Entry, redactor: Redactor, room: int) -> Version:
    size, kind = os.path.getsize(entry.place), "program" if os.stat(entry.place).st_mode & 0o100 else "file"
    if size > room or SECRET_FILE.fullmatch(os.path.basename(path)):
        return Version("", kind, Blob.of({"size": size}))
    data = _database_bytes(entry.place) if sqlite_merge.is_database(entry.place) else Path(entry.place).read_bytes()
    return Version(hashlib.sha256(data).hexdigest(), kind, kept(data, redactor))


def _database_bytes(place: str) -> bytes:
    """Return a database as one file, with its write-ahead log folded in."""
    with tempfile.TemporaryDirectory() as folder:
        copy = os.path.join(folder, "copy")
        for suffix in ("", "-wal", "-journal"):
            with contextlib.suppress(OSError):
                shutil.copyfile(place + suffix, copy + suffix)
        with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(copy)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return Path(copy).read_bytes()


def keep(fork: Trace, paths: Iterable[str | os.PathLike[str]], to: str | os.PathLike[str] | None) -> list[str]:
    """Make the fork's changes for real, or under the folder `to`, and return the paths. It makes all, or none."""
    event = next(iter(fork.events_of(Wrote)), None)
    if event is None:
        raise UsageError(f"Run {fork.id} has no files to keep. Only a fork that wrote some has.")
    if fork.imported and to is None:
        raise UsageError(f"Run {fork.id} came from a file, so its paths are not followed. {_BESIDE}")
    changes = _chosen(from_refs(event.refs), [os.path.realpath(path) for path in paths], fork.id)
    redactor = Redactor(dotenv())
    redactor.checks_fingerprints = True
    contents = _contents_of(changes, redactor)
    if to is not None:
        places = {path: _under(os.fspath(to), path) for path in contents}
        if taken := [place for place in places.values() if os.path.lexists(place)]:
            raise UsageError(f"{taken[0]} exists already. Give another folder.")
    else:
        places = {path: path for path in changes}
        behind = {path for rewound in fork.events_of(Rewound) for path in rewound.behind}
        if lacking := sorted(behind & changes.keys()):
            raise UsageError(
                f"The fork began from {lacking[0]} as its recording found it, so keeping it would lose what was "
                f"written since. {_BESIDE}"
            )
        if changed := [path for path in changes if _stamp(path) != event.found[path]]:
            raise UsageError(f"{changed[0]} has changed since the fork began. {_BESIDE}")
    for path, place in places.items():
        if version := changes[path]:
            _write(place, contents[path], version, event.modes.get(path))
        else:
            os.unlink(place)
    return list(places.values())


def _chosen(changes: Changes, wanted: list[str], run: str) -> Changes:
    for one in wanted:
        if not any(Path(path).is_relative_to(one) for path in changes):
            raise UsageError(f"Run {run} did not write {one}. List what it wrote with: blackbox files {run}")
    return {path: changes[path] for path in changes if not wanted or any(map(Path(path).is_relative_to, wanted))}


def _contents_of(changes: Changes, redactor: Redactor) -> dict[str, bytes]:
    """Return the bytes of each file that was not deleted, or refuse with all those that the store does not have."""
    contents, lacking = {}, []
    for path, version in changes.items():
        if version is None:
            continue
        content = version.content.value
        if "size" in content:
            lacking.append(f"{path} (it is too large, or is named like a secret)")
        elif "base64" in content:
            contents[path] = base64.b64decode(content["base64"])
        elif missing_secret(text := redactor.refill(content["text"])):
            lacking.append(f"{path} (it holds a secret that the environment does not have)")
        else:
            contents[path] = text.encode()
    if lacking:
        raise UsageError(f"These cannot be kept: {', '.join(lacking)}. Name the other files to keep those.")
    return contents


def _under(folder: str, path: str) -> str:
    """Return the path's place in the folder: as seen from here, or whole if it is elsewhere."""
    whole = Path(os.path.abspath(path))
    inner = whole.relative_to(Path.cwd() if whole.is_relative_to(Path.cwd()) else whole.anchor)
    return os.path.abspath(os.path.join(folder, inner))


def _write(path: str, data: bytes, version: Version, mode: int | None) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if mode is not None and not os.path.exists(path):
        Path(path).touch(mode & 0o777 | 0o200)
    if os.path.exists(path) and os.path.getsize(path) and data.startswith(sqlite_merge.HEADER):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "copy").write_bytes(data)
            sqlite_merge.replace(os.path.join(folder, "copy"), path)
    else:
        Path(path).write_bytes(data)
    if version.kind == "program":
        os.chmod(path, os.stat(path).st_mode | 0o111)
