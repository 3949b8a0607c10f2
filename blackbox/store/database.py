"""Opening the database, at a format that this release understands.

Connections last for one operation or one run. So none crosses a process fork, and the last to close folds the
write-ahead log back into the file.
"""

from __future__ import annotations

import contextlib
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path

from blackbox.store.schema import FORMAT, create_tables
from blackbox.trace.errors import StoreError

FILE = "store.db"
_APPLICATION_ID = int.from_bytes(b"BBOX")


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
    deadline = time.monotonic() + timeout
    while True:
        connection = sqlite3.connect(target, timeout=timeout, uri=True, isolation_level=None, check_same_thread=False)
        try:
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
    folder.mkdir(parents=True, exist_ok=True)
    gitignore = folder / ".gitignore"
    if gitignore.exists():
        return
    # A folder shared with other things must not have them all ignored.
    if any(not entry.name.startswith((FILE, ".gitignore")) for entry in folder.iterdir()):
        gitignore.write_text(f"/{FILE}*\n/*.incomplete\n/*.live\n/.gitignore\n")
    else:
        gitignore.write_text("*\n")


def _prepare(connection: sqlite3.Connection, path: Path) -> None:
    if _read_format(connection, path) < FORMAT:
        connection.execute("PRAGMA page_size = 2048")  # each table and index takes a page, even when empty
        connection.execute("PRAGMA journal_mode = WAL")
        with transaction(connection):
            _upgrade(connection, path)
    # With WAL, a commit then survives the death of the process. Only a power cut can take the last few.
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute("PRAGMA wal_autocheckpoint = 2000")


def _upgrade(connection: sqlite3.Connection, path: Path) -> None:
    """Create or migrate the tables, unless another process did while this one waited for the lock."""
    version = _read_format(connection, path)
    if version == 0:
        create_tables(connection)
    elif version < FORMAT:
        from blackbox.store.migrations import migrate

        migrate(connection, version)
    connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {FORMAT}")


def _read_format(connection: sqlite3.Connection, path: Path) -> int:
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
