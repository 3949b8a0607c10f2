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

from blackbox.trace.errors import StoreError

FILE = "store.db"
_APPLICATION = int.from_bytes(b"BBOX")

# Named, and only ever appended to. The format version is how many have been applied.
MIGRATIONS: dict[str, tuple[str, ...]] = {
    "runs, events, blobs and annotations": (
        """CREATE TABLE runs (
            key INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, name TEXT NOT NULL, status TEXT NOT NULL,
            passed INTEGER, error TEXT, parent TEXT, forked_at INTEGER, started_at REAL NOT NULL, seconds REAL,
            model_calls INTEGER, tool_calls INTEGER, input_tokens INTEGER, output_tokens INTEGER,
            live_model_calls INTEGER, cost REAL, incomplete INTEGER NOT NULL, trial INTEGER NOT NULL,
            result BLOB, owner TEXT, events INTEGER NOT NULL, head BLOB NOT NULL)""",
        """CREATE TABLE events (
            run INTEGER NOT NULL, position INTEGER NOT NULL, hash BLOB NOT NULL, data BLOB NOT NULL,
            PRIMARY KEY (run, position)) WITHOUT ROWID""",
        "CREATE TABLE blobs (key INTEGER PRIMARY KEY, hash BLOB NOT NULL UNIQUE, base INTEGER, data BLOB NOT NULL)",
        """CREATE TABLE annotations (
            key INTEGER PRIMARY KEY, run INTEGER NOT NULL, kind TEXT NOT NULL, data BLOB NOT NULL,
            hash BLOB NOT NULL)""",
    ),
    "imports": (
        "ALTER TABLE runs ADD COLUMN imported INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE runs ADD COLUMN fidelity TEXT",
        "ALTER TABLE runs ADD COLUMN superseded_by TEXT",
        """CREATE TABLE sources (
            key INTEGER PRIMARY KEY, trace TEXT NOT NULL UNIQUE, start INTEGER NOT NULL, session TEXT NOT NULL,
            previous INTEGER UNIQUE, run TEXT, data BLOB NOT NULL)""",
        """CREATE TABLE joints (
            hash BLOB NOT NULL, opens INTEGER NOT NULL, start INTEGER NOT NULL, source INTEGER NOT NULL,
            PRIMARY KEY (hash, opens, start, source)) WITHOUT ROWID""",
    ),
    "supervision": (
        "ALTER TABLE runs ADD COLUMN level INTEGER NOT NULL DEFAULT 0",
        """CREATE TABLE pulses (
            run TEXT PRIMARY KEY, instance TEXT NOT NULL, beat REAL NOT NULL, deadline REAL NOT NULL,
            facts BLOB NOT NULL, cancel TEXT, restarted REAL) WITHOUT ROWID""",
        """CREATE TABLE outbox (
            name TEXT NOT NULL, channel TEXT NOT NULL, data BLOB NOT NULL, attempts INTEGER NOT NULL, due REAL,
            problem TEXT, PRIMARY KEY (name, channel)) WITHOUT ROWID""",
        """CREATE TABLE log (
            key INTEGER PRIMARY KEY, kind TEXT NOT NULL, subject TEXT NOT NULL, data BLOB NOT NULL,
            hash BLOB NOT NULL)""",
        "CREATE INDEX log_by_subject ON log (subject)",
        "CREATE INDEX log_by_kind ON log (kind)",
    ),
    "shipping": (
        "ALTER TABLE runs ADD COLUMN shipped INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE runs ADD COLUMN place BLOB",
        "ALTER TABLE annotations ADD COLUMN shipped INTEGER NOT NULL DEFAULT 0",
        "CREATE TABLE parts (of BLOB NOT NULL, number INTEGER NOT NULL, data BLOB NOT NULL, PRIMARY KEY (of, number))",
        "CREATE TABLE facts (name TEXT PRIMARY KEY, value) WITHOUT ROWID",
    ),
}
FORMAT = len(MIGRATIONS)
# No part of the format. Each takes a page even when empty, so a store of a few runs goes without.
_INDEXES = {
    "runs_by_parent": "runs (parent) WHERE parent IS NOT NULL",
    "annotations_by_run": "annotations (run)",
    "runs_by_revision": "runs (superseded_by) WHERE superseded_by IS NOT NULL",
    "sources_by_run": "sources (run)",
    "joints_by_source": "joints (source)",
    "runs_by_name": "runs (name)",
    "runs_running": "runs (key) WHERE status = 'running'",
    "incidents": "annotations (key) WHERE kind = 'incident'",
    "findings": "annotations (key) WHERE kind IN ('proof', 'diagnosis')",
    "runs_waiting": "runs (key) WHERE shipped < events",
    "notes_waiting": "annotations (key) WHERE shipped = 0",
}


def add_indexes(connection: sqlite3.Connection) -> None:
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [*_INDEXES][-1:]).fetchone():
        for name, columns in _INDEXES.items():
            connection.execute(f"CREATE INDEX IF NOT EXISTS {name} ON {columns}")


def is_busy(error: BaseException) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)


@contextlib.contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[None]:
    try:
        connection.execute("BEGIN IMMEDIATE")
        yield
        connection.execute("COMMIT")
    finally:
        if connection.in_transaction:
            connection.execute("ROLLBACK")


def connect(folder: Path, *, create: bool, timeout: float = 30.0) -> sqlite3.Connection:
    """Without `create`, a store that does not exist yet reads as an empty one and is left uncreated."""
    path = folder / FILE
    if create:
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / ".gitignore").exists():
            # A folder shared with other things must not have them all ignored.
            shared = any(not entry.name.startswith((FILE, ".gitignore")) for entry in folder.iterdir())
            (folder / ".gitignore").write_text(f"/{FILE}*\n/*.incomplete\n/*.live\n/.gitignore\n" if shared else "*\n")
    elif folder.exists() and not folder.is_dir():
        raise StoreError(f"The store {folder} is a file, not a folder. Point BLACKBOX_DIR at a folder.")
    target = path.absolute().as_uri() if create or path.exists() else "file::memory:"
    deadline = time.monotonic() + timeout
    while True:
        connection = sqlite3.connect(target, timeout=timeout, uri=True, isolation_level=None, check_same_thread=False)
        try:
            _prepare(connection, path)
            return connection
        except BaseException as error:
            connection.close()
            unwritable = getattr(error, "sqlite_errorcode", 0) & 0xFF in (
                sqlite3.SQLITE_CANTOPEN,
                sqlite3.SQLITE_READONLY,
            )
            if unwritable and not create and "?" not in target and not Path(f"{path}-wal").exists():
                target += "?immutable=1"  # reading in WAL mode otherwise needs to make files beside the database
            elif is_busy(error) and time.monotonic() < deadline:
                time.sleep(0.01)  # switching to WAL does not wait for the lock as statements do
            else:
                raise


def _prepare(connection: sqlite3.Connection, path: Path) -> None:
    if _version(connection, path) < FORMAT:
        connection.execute("PRAGMA page_size = 2048")  # each table and index takes a page, even when empty
        connection.execute("PRAGMA journal_mode = WAL")
        with transaction(connection):
            for statements in list(MIGRATIONS.values())[_version(connection, path) :]:
                for statement in statements:
                    connection.execute(statement)
            connection.execute(f"PRAGMA application_id = {_APPLICATION}")
            connection.execute(f"PRAGMA user_version = {FORMAT}")
    # With WAL, a commit then survives the death of the process. Only a power cut can take the last few.
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute("PRAGMA wal_autocheckpoint = 2000")


def _version(connection: sqlite3.Connection, path: Path) -> int:
    version, application, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version, pragma_application_id"
    ).fetchone()
    if tables and application != _APPLICATION:
        raise StoreError(f"{path} is not a Blackbox store. Move it away, or set BLACKBOX_DIR to another folder.")
    if version > FORMAT:
        raise StoreError(
            f"{path} has format {version}, newer than this Blackbox reads ({FORMAT}). Upgrade Blackbox to open it."
        )
    return int(version)
