"""The tables of a new store, and its indexes. See docs/store.md.

A new store is made from these statements and not by the migrations, because that happens inside a recorded agent's
process, and importing sqlite-utils would load pandas and NumPy there. A test checks that both ways give the same
tables.
"""

from __future__ import annotations

import sqlite3

# Kept in `PRAGMA user_version`. Each migration adds one.
FORMAT = 4

_TABLES = (
    """CREATE TABLE runs (
        key INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, name TEXT NOT NULL, status TEXT NOT NULL,
        passed INTEGER, error TEXT, parent TEXT, forked_at INTEGER, started_at REAL NOT NULL, seconds REAL,
        model_calls INTEGER, tool_calls INTEGER, input_tokens INTEGER, output_tokens INTEGER,
        live_model_calls INTEGER, cost REAL, incomplete INTEGER NOT NULL, trial INTEGER NOT NULL,
        result BLOB, owner TEXT, events INTEGER NOT NULL, head BLOB NOT NULL,
        imported INTEGER NOT NULL DEFAULT 0, fidelity TEXT, superseded_by TEXT, level INTEGER NOT NULL DEFAULT 0,
        shipped INTEGER NOT NULL DEFAULT 0, place BLOB)""",
    """CREATE TABLE events (
        run INTEGER NOT NULL, position INTEGER NOT NULL, hash BLOB NOT NULL, data BLOB NOT NULL,
        PRIMARY KEY (run, position)) WITHOUT ROWID""",
    "CREATE TABLE blobs (key INTEGER PRIMARY KEY, hash BLOB NOT NULL UNIQUE, base INTEGER, data BLOB NOT NULL)",
    """CREATE TABLE annotations (
        key INTEGER PRIMARY KEY, run INTEGER NOT NULL, kind TEXT NOT NULL, data BLOB NOT NULL, hash BLOB NOT NULL,
        shipped INTEGER NOT NULL DEFAULT 0)""",
    """CREATE TABLE sources (
        key INTEGER PRIMARY KEY, trace TEXT NOT NULL UNIQUE, start INTEGER NOT NULL, session TEXT NOT NULL,
        previous INTEGER UNIQUE, run TEXT, data BLOB NOT NULL)""",
    """CREATE TABLE joints (
        hash BLOB NOT NULL, opens INTEGER NOT NULL, start INTEGER NOT NULL, source INTEGER NOT NULL,
        PRIMARY KEY (hash, opens, start, source)) WITHOUT ROWID""",
    """CREATE TABLE pulses (
        run TEXT PRIMARY KEY, instance TEXT NOT NULL, beat REAL NOT NULL, deadline REAL NOT NULL,
        facts BLOB NOT NULL, cancel TEXT, restarted REAL) WITHOUT ROWID""",
    """CREATE TABLE outbox (
        name TEXT NOT NULL, channel TEXT NOT NULL, data BLOB NOT NULL, attempts INTEGER NOT NULL, due REAL,
        problem TEXT, PRIMARY KEY (name, channel)) WITHOUT ROWID""",
    """CREATE TABLE log (
        key INTEGER PRIMARY KEY, kind TEXT NOT NULL, subject TEXT NOT NULL, data BLOB NOT NULL, hash BLOB NOT NULL)""",
    "CREATE TABLE parts (of BLOB NOT NULL, number INTEGER NOT NULL, data BLOB NOT NULL, PRIMARY KEY (of, number))",
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value) WITHOUT ROWID",
)

# No part of the format. Each takes a page even when empty, so a small store goes without.
_INDEXES = {
    "log_by_subject": "log (subject)",
    "log_by_kind": "log (kind)",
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


def create_tables(connection: sqlite3.Connection) -> None:
    for statement in _TABLES:
        connection.execute(statement)


def add_indexes(connection: sqlite3.Connection) -> None:
    """Create the indexes that a larger store needs. If the newest of them exists, all do."""
    newest = list(_INDEXES)[-1]
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (newest,)).fetchone():
        for name, columns in _INDEXES.items():
            connection.execute(f"CREATE INDEX IF NOT EXISTS {name} ON {columns}")
