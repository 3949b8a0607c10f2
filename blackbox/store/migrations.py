"""Bringing a store of an older format up to date. Importing this is slow, so only such a store does.

To change the format, append a migration here, make the same change in `schema.py`, and raise its `FORMAT`. Never edit
or reorder a migration. The table API of sqlite-utils has no `WITHOUT ROWID` or inline `UNIQUE`, so such tables are
written in SQL.
"""

from __future__ import annotations

import sqlite3

from sqlite_utils import Database, Migrations


def add_imports(db: Database) -> None:
    runs = db.table("runs")
    runs.add_column("imported", int, not_null_default=0)
    runs.add_column("fidelity", str)
    runs.add_column("superseded_by", str)
    db.execute(
        """CREATE TABLE sources (
            key INTEGER PRIMARY KEY, trace TEXT NOT NULL UNIQUE, start INTEGER NOT NULL, session TEXT NOT NULL,
            previous INTEGER UNIQUE, run TEXT, data BLOB NOT NULL)"""
    )
    db.execute(
        """CREATE TABLE joints (
            hash BLOB NOT NULL, opens INTEGER NOT NULL, start INTEGER NOT NULL, source INTEGER NOT NULL,
            PRIMARY KEY (hash, opens, start, source)) WITHOUT ROWID"""
    )


def add_supervision(db: Database) -> None:
    db.table("runs").add_column("level", int, not_null_default=0)
    db.execute(
        """CREATE TABLE pulses (
            run TEXT PRIMARY KEY, instance TEXT NOT NULL, beat REAL NOT NULL, deadline REAL NOT NULL,
            facts BLOB NOT NULL, cancel TEXT, restarted REAL) WITHOUT ROWID"""
    )
    db.execute(
        """CREATE TABLE outbox (
            name TEXT NOT NULL, channel TEXT NOT NULL, data BLOB NOT NULL, attempts INTEGER NOT NULL, due REAL,
            problem TEXT, PRIMARY KEY (name, channel)) WITHOUT ROWID"""
    )
    log = db.table("log").create(
        {"key": int, "kind": str, "subject": str, "data": bytes, "hash": bytes},
        pk="key",
        not_null=("kind", "subject", "data", "hash"),
    )
    log.create_index(["subject"], "log_by_subject")
    log.create_index(["kind"], "log_by_kind")


def add_shipping(db: Database) -> None:
    db.table("runs").add_column("shipped", int, not_null_default=0)
    db.table("runs").add_column("place", bytes)
    db.table("annotations").add_column("shipped", int, not_null_default=0)
    db.table("parts").create(
        {"of": bytes, "number": int, "data": bytes}, pk=("of", "number"), not_null=("of", "number", "data")
    )
    db.execute("CREATE TABLE facts (name TEXT PRIMARY KEY, value) WITHOUT ROWID")


# By the format that each one leads to.
MIGRATIONS = {2: add_imports, 3: add_supervision, 4: add_shipping}


def migrate(connection: sqlite3.Connection, version: int) -> None:
    """Apply the migrations after format `version`. Call inside a transaction.

    The format decides which are due. The list that sqlite-utils keeps cannot, since only a migrated store has one.
    """
    due = Migrations("blackbox")
    for target, migration in MIGRATIONS.items():
        if target > version:
            due(name=migration.__name__)(migration)
    due.apply(Database(connection, execute_plugins=False))
