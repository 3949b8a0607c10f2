"""Side files for the events that cannot be committed at once, because another program has the store's lock.

Appending to a file needs no lock and outlives the process, so the agent goes on and loses nothing. The run's writer
deletes the file once it has committed those events itself. Otherwise, whoever opens the store next takes them in.

A file is a `_Header` and then one `_Entry` for each event, as MessagePack with its length in front. Events are
hash-chained, so taking a file in twice, or while it grows, does no harm.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from blackbox.store import database, erasing, forks, index, owners, presence
from blackbox.store.blobs import BlobReader, BlobWriter, Damage
from blackbox.store.events import Seal, Sealer, read_events, resolve
from blackbox.store.transfer import Recipient, Sender
from blackbox.store.writer import Batch, write_batch
from blackbox.trace.content import Blob
from blackbox.trace.errors import say
from blackbox.trace.events import Event
from blackbox.trace.run import Trace

_SUFFIX = ".spool"
# A file that is still being appended to.
_OPEN_SUFFIX = ".open.spool"
_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 4096
# By folder and name, the size that each open file had when this process last took it in.
_taken_sizes: dict[Path, dict[str, int]] = {}
# How long a reader waits for the lock, and for how long after waiting in vain it waits only briefly.
_READER_WAIT_SECONDS = 1.0
_BRIEF_WAIT_SECONDS = 0.05
_READER_REST_SECONDS = 10.0
_waited_in_vain_at: dict[Path, float] = {}


class _Header(msgspec.Struct):
    run: str
    owner: str
    # How many of the run's events were in the store already.
    after: int
    # If a secret was removed from the run: how many events the file needs to take the place of the stored ones.
    replaces: int


class _Entry(NamedTuple):
    event: bytes
    contents: list[bytes]
    head: bytes


class Spool:
    """The files of one run."""

    def __init__(self, folder: Path, trace: Trace) -> None:
        # Files are taken in by the order of their names.
        self._stem = f"{folder / database.FILE}-{int(trace.started_at * 1e6):017d}.{trace.id}"
        self._run = trace.id
        self._paths: list[str] = []
        self._files_begun = 0
        # Set while the last file can be appended to.
        self._sender: Sender | None = None
        self._count = 0

    @property
    def was_taken_in(self) -> bool:
        """Say whether the files were closed, and somebody has stored and deleted them since."""
        return any(not path.endswith(_OPEN_SUFFIX) and not os.path.exists(path) for path in self._paths[-1:])

    def write(self, sealed: Batch, stored: int, stored_content: Iterable[bytes], *, replacing: bool) -> None:
        """Put on the disk those of the run's events that are neither among the first `stored`, nor here already."""
        sender, self._sender = self._sender, None  # after a failure, the file may end in half an entry
        frames: list[object] = []
        flags = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)
        if sender is None or not os.path.exists(self._paths[-1]):
            self._files_begun += 1
            self._paths.append(f"{self._stem}.{self._files_begun:06d}{_OPEN_SUFFIX}")
            self._count = 0 if replacing else stored
            sender = Sender(() if replacing else stored_content)
            frames.append(_Header(self._run, owners.this_process(), self._count, len(sealed) if replacing else 0))
            flags |= os.O_CREAT
        frames += [_Entry(*sender.pack(event), seal.head) for event, seal in sealed[self._count :]]
        with open(os.open(self._paths[-1], flags, 0o600), "wb") as file:
            for frame in map(msgspec.msgpack.encode, frames):
                file.write(len(frame).to_bytes(_LENGTH_BYTES))
                file.write(frame)
        self._sender, self._count = sender, len(sealed)
        if flags & os.O_CREAT:
            database.match_mode(Path(self._paths[-1]))
            self._delete(self._paths[:-1])

    def start_again(self) -> None:
        """Have the next `write` begin a new file, which takes the place of the earlier ones."""
        self._sender = None

    def close(self) -> None:
        """Leave the files to whoever takes them in."""
        self._sender = None
        for position, path in enumerate(self._paths):
            if path.endswith(_OPEN_SUFFIX):
                with contextlib.suppress(OSError):
                    os.rename(path, closed := path.removesuffix(_OPEN_SUFFIX) + _SUFFIX)
                    self._paths[position] = closed

    def discard(self) -> None:
        self._sender = None
        self._delete(list(self._paths))

    def _delete(self, paths: list[str]) -> None:
        for path in paths:
            with contextlib.suppress(OSError):
                os.unlink(path)
            self._paths.remove(path)


class Waiting(NamedTuple):
    path: Path
    is_own: bool
    # Its writer is alive, and may append to it or commit its events.
    is_in_use: bool
    has_live_owner: bool


def names_in(folder: Path) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if name.endswith(_SUFFIX) and name.startswith(database.FILE)]
    except OSError:
        return []


def waiting_in(folder: Path) -> list[Waiting]:
    """Return the files that have something to take in, oldest run first."""
    names = sorted(names_in(folder))
    taken = _taken_sizes.pop(folder, {})
    if taken := {name: taken[name] for name in names if name in taken}:
        _taken_sizes[folder] = taken
    has_died = functools.cache(functools.partial(presence.has_died, folder))
    found = []
    for name in names:
        with contextlib.suppress(OSError), open(folder / name, "rb") as file:
            length = int.from_bytes(file.read(_LENGTH_BYTES))
            header = _read_header(file.read(min(length, _MAX_HEADER_BYTES)))
            is_open = name.endswith(_OPEN_SUFFIX)
            if header is None and is_open:  # it has only just been made
                continue
            is_own = header is not None and header.owner == owners.this_process()
            is_alive = header is not None and (is_own or not has_died(header.owner))
            if not (is_open and is_alive and taken.get(name) == os.fstat(file.fileno()).st_size):
                found.append(Waiting(folder / name, is_own, is_open and is_alive, is_alive))
    return found


def take_in_all(folder: Path, *, wait: float | None = None) -> None:
    """Bring the store up to date before it is used, as far as it can be written. By default, wait as a reader does."""
    files = waiting_in(folder)
    if not files or forks.is_inherited(folder):
        return
    if wait is None:
        is_resting = time.monotonic() < _waited_in_vain_at.get(folder, -_READER_REST_SECONDS) + _READER_REST_SECONDS
        wait = _BRIEF_WAIT_SECONDS if is_resting else _READER_WAIT_SECONDS
    try:
        with database.connected(folder, create=True, timeout=wait) as connection:
            for file in files:
                with contextlib.suppress(Damage):
                    take_in(connection, file)
    except (sqlite3.Error, OSError) as error:  # the files stay, and the caller meets any problem of its own
        if wait != _BRIEF_WAIT_SECONDS and database.is_busy(error):
            if folder not in _waited_in_vain_at and not all(file.is_own for file in files):
                say(f"warning: the store in {folder} is locked, so the latest steps of some runs are not in it yet.")
            _waited_in_vain_at[folder] = time.monotonic()


def take_in(connection: sqlite3.Connection, file: Waiting) -> None:
    """Commit a file's events, and delete it unless its writer may still append to it."""
    path = file.path
    if not path.exists():  # another process was first
        return
    with database.transaction(connection):
        try:
            data = path.read_bytes()  # under the lock, which a writer also holds when it withdraws a file
        except FileNotFoundError:
            return
        frames = _split_frames(data)
        header = _read_header(next(frames, b""))
        if header:
            _store_events(connection, header, frames)
    if header and header.replaces:
        index.forget_at_once(path.parent, header.run)
        erasing.empty_log(connection)
    if file.is_in_use:
        _taken_sizes.setdefault(path.parent, {})[path.name] = len(data)
    else:
        with contextlib.suppress(OSError):
            path.unlink()


def _split_frames(data: bytes) -> Iterator[bytes]:
    """Yield each whole frame. A process that was killed may have left half of one."""
    position = 0
    while position < len(data):
        start = position + _LENGTH_BYTES
        position = start + int.from_bytes(data[position:start])
        if position <= len(data):
            yield data[start:position]


def _read_header(frame: bytes) -> _Header | None:
    try:
        return msgspec.msgpack.decode(frame, type=_Header)
    except msgspec.DecodeError:
        return None


class _Contents(Recipient):
    """A file's content, and what its run had stored before."""

    def __init__(self, stored: BlobReader) -> None:
        super().__init__()
        self._stored = stored

    def blob(self, name: bytes) -> Blob:
        return self._blobs.get(name) or self._stored.blob(name)


def _store_events(connection: sqlite3.Connection, header: _Header, frames: Iterator[bytes]) -> None:
    blobs = BlobReader(connection)
    row = connection.execute("SELECT key, owner FROM runs WHERE id = ?", (header.run,)).fetchone()
    key, owner = row or (None, header.owner)
    stored = _seal(resolve(event, blobs) for event in read_events(connection, key)) if key else []
    if owner != header.owner or len(stored) < header.after:  # the run was resumed or removed
        return
    sealed = _continued(stored[: header.after], frames, _Contents(blobs))
    common = sum(ours.head == theirs.head for (_, ours), (_, theirs) in zip(sealed, stored, strict=False))
    is_rewrite = common < len(stored)
    if common == len(sealed) or (is_rewrite and not 0 < header.replaces <= len(sealed)):
        return
    trace = Trace.of(event for event, _ in sealed)
    if is_rewrite:
        connection.execute("DELETE FROM events WHERE run = ? AND position > ?", (key, common))
    before = stored[-1][1].head if stored else b""
    key = write_batch(connection, BlobWriter(connection), trace, key, sealed[common:], before, owner=owner)
    if stored:
        erasing.count_reopening(connection, key)
    if is_rewrite:
        from blackbox.store.scrubbing import content_hashes  # it brings in the redactor, which readers do without

        outdated = content_hashes(event for event, _ in stored) - content_hashes(trace.events)
        erasing.finish_rewrite(connection, key, trace, outdated, erasing.Horizon.now(connection))


def _seal(events: Iterable[Event]) -> Batch:
    sealer = Sealer()
    return [(event, sealer.seal(event)) for event in events]


def _continued(start: Sequence[tuple[Event, Seal]], frames: Iterator[bytes], contents: _Contents) -> Batch:
    """Return the events of `start`, and after them those of the file as far as they match their hashes."""
    sealed, sealer = list(start), Sealer()
    if start:
        sealer.count, sealer.head = len(start), start[-1][1].head
    with contextlib.suppress(Damage, msgspec.DecodeError):
        for frame in frames:
            entry = msgspec.msgpack.decode(frame, type=_Entry)
            seal = sealer.seal_bytes(entry.event)
            if seal.head != entry.head:
                break
            sealed.append((contents.unpack(entry.event, entry.contents), seal))
    return sealed
