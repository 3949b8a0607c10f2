"""Opening the database, at a format that this release understands.

A connection lasts for one operation, except a `KeptConnection`. The last to close folds the write-ahead log back
into the file, and `forks.py` sees to it that none crosses a process fork.
"""

from __future__ import annotations

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path

from blackbox.store import forks
from blackbox.store.schema import FORMAT, create_tables
from blackbox.trace.errors import StoreError

FILE = "store.db"
_APPLICATION_ID = int.from_bytes(b"BBOX")
_PRIVATE_FOLDER = 0o700
_PRIVATE_FILE = 0o600
# A write-ahead log that has grown beyond this is cut back when it starts again.
_KEPT_LOG_BYTES = 16 << 20


def _primary_code(error: BaseException) -> int:
    """Return SQLite's result code without its extended part, or 0 for any other error."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def is_busy(error: BaseException) -> bool:
    return _primary_code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)


@contextlib.contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[None]:
    """Take the write lock, and commit at the end unless the block raises."""
    try:
        connection.execute("BEGIN IMMEDIATE")
        yield
        connection.execute("COMMIT")
    finally:
        if connection.in_transaction:
            connection.execute("ROLLBACK")


@contextlib.contextmanager
def connected(folder: Path, *, create: bool, timeout: float = 30.0) -> Iterator[sqlite3.Connection]:
    """Yield a connection for one operation."""
    with forks.operation(folder), contextlib.closing(connect(folder, create=create, timeout=timeout)) as connection:
        yield connection


def connect(folder: Path, *, create: bool, timeout: float = 30.0) -> sqlite3.Connection:
    """Open the store in `folder`. Without `create`, one that does not exist reads as empty and is left uncreated."""
    path = folder / FILE
    if create:
        _create_folder(folder)
    elif folder.exists() and not folder.is_dir():
        raise StoreError(f"The store {folder} is a file, not a folder. Point BLACKBOX_DIR at a folder.")
    target = "file::memory:"
    if create or path.exists():
        target = path.absolute().as_uri()
        _make_log_writable(path)
    deadline = time.monotonic() + timeout
    while True:
        connection = sqlite3.connect(target, timeout=timeout, uri=True, isolation_level=None, check_same_thread=False)
        try:
            if create:
                _make_private_if_new(path)
            if forks.is_inherited(folder):
                connection.execute("PRAGMA query_only = ON")
            _prepare(connection, path)
            return connection
        except BaseException as error:
            connection.close()
            unwritable = _primary_code(error) in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY)
            if unwritable and not create and "?" not in target and not Path(f"{path}-wal").exists():
                target += "?immutable=1"  # reading in WAL mode otherwise needs to make files beside the database
            elif is_busy(error) and time.monotonic() < deadline:
                time.sleep(0.01)  # switching to WAL does not wait for the lock as statements do
            else:
                raise


def _create_folder(folder: Path) -> None:
    """Make the folder, for its owner only, unless it exists. Have git ignore the store."""
    if not folder.is_dir():
        folder.mkdir(_PRIVATE_FOLDER, parents=True, exist_ok=True)
        _set_mode(folder, _PRIVATE_FOLDER)
    gitignore = folder / ".gitignore"
    if gitignore.exists():
        return
    # A folder shared with other things must not have them all ignored.
    if any(not entry.name.startswith((FILE, ".gitignore")) for entry in folder.iterdir()):
        gitignore.write_text(f"/{FILE}*\n/*.incomplete\n/*.live\n/.gitignore\n")
    else:
        gitignore.write_text("*\n")
    match_mode(gitignore)


def _make_private_if_new(path: Path) -> None:
    """Keep a database that is still empty to its owner. SQLite gives the write-ahead files the same mode.

    SQLite has to be the one that creates it: closing any other descriptor of the file would drop this process's locks.
    """
    if not path.stat().st_size:
        _set_mode(path, _PRIVATE_FILE)


def _make_log_writable(path: Path) -> None:
    """Mend the modes of write-ahead files that SQLite made while the database was read-only."""
    for beside in (f"{path}-shm", f"{path}-wal"):
        if os.path.exists(beside) and not os.access(beside, os.W_OK) and os.access(path, os.W_OK):
            match_mode(Path(beside))


def match_mode(path: Path) -> None:
    """Give a new file in a store's folder the mode of the database, which its owner may have opened to others."""
    mode = _PRIVATE_FILE
    with contextlib.suppress(OSError):
        mode = path.with_name(FILE).stat().st_mode & 0o666
    _set_mode(path, mode)


def _set_mode(path: Path, mode: int) -> None:
    with contextlib.suppress(OSError):  # some file systems have no modes
        path.chmod(mode)


def _prepare(connection: sqlite3.Connection, path: Path) -> None:
    if (version := check_format(connection, path)) < FORMAT:
        if version == 0:
            _prepare_new(connection, path)
        connection.execute("PRAGMA journal_mode = WAL")
        with transaction(connection):
            _upgrade(connection, path)
    # With WAL, a commit then survives the death of the process. Only a power cut can take the last few.
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute("PRAGMA secure_delete = ON")
    connection.execute("PRAGMA wal_autocheckpoint = 2000")
    connection.execute(f"PRAGMA journal_size_limit = {_KEPT_LOG_BYTES}")


def _prepare_new(connection: sqlite3.Connection, path: Path) -> None:
    connection.execute("PRAGMA page_size = 2048")  # each table and index takes a page, even when empty
    # A database that was deleted may have left its index of the log, which other processes are still using.
    # The lock is another connection's, since one that has begun to write ignores `auto_vacuum` from then on.
    if _file_of(connection):
        (milliseconds,) = connection.execute("PRAGMA busy_timeout").fetchone()
        with contextlib.closing(sqlite3.connect(path, timeout=milliseconds / 1000, isolation_level=None)) as lock:
            lock.execute("BEGIN IMMEDIATE")
            with contextlib.suppress(OSError):
                if not path.stat().st_size:
                    Path(f"{path}-shm").unlink()
    connection.execute("PRAGMA auto_vacuum = INCREMENTAL")  # so that it can shrink in small steps


def _file_of(connection: sqlite3.Connection) -> str:
    """Return the path of the connection's database, which is empty for one in memory."""
    return str(connection.execute("PRAGMA database_list").fetchone()[2])


def _upgrade(connection: sqlite3.Connection, path: Path) -> None:
    """Create or migrate the tables, unless another process did while this one waited for the lock."""
    version = check_format(connection, path)
    if version == 0:
        create_tables(connection)
    elif version < FORMAT:
        from blackbox.store.migrations import migrate

        migrate(connection, version)
    connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {FORMAT}")


def check_format(connection: sqlite3.Connection, path: Path | str) -> int:
    """Return the store's format, which is 0 for an empty file. Refuse a newer one, and another program's database."""
    version, application, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version, pragma_application_id"
    ).fetchone()
    if tables and application != _APPLICATION_ID:
        raise StoreError(f"{path} is not a Blackbox store. Move it away, or set BLACKBOX_DIR to another folder.")
    if version > FORMAT:
        raise StoreError(
            f"{path} has format {version}, newer than this Blackbox reads ({FORMAT}). Upgrade Blackbox to open it."
        )
    return int(version)
