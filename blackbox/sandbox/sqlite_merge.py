"""Carrying the rows that changed in a private copy of a SQLite database over to the real one, in one transaction."""

from __future__ import annotations

import contextlib
import os
import sqlite3
from pathlib import Path

HEADER = b"SQLite format 3\0"
_LOCK_WAIT_SECONDS = 30
_OWN_OBJECTS = "sql IS NOT NULL AND name NOT LIKE 'sqlite\\_%' ESCAPE '\\'"


class Conflict(Exception):
    """The real database has changed in a way that the copy's changes do not fit. It was left as it was."""


def is_database(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return file.read(len(HEADER)) == HEADER
    return False


def is_being_written(path: str) -> bool:
    """Say whether a connection has changes to the database that it has not committed."""
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as connection:
            connection.execute("BEGIN IMMEDIATE")
    except sqlite3.Error as error:
        return error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
    return False


def replace(source: str, target: str) -> None:
    """Give a database the content of another, in a way that its open connections follow."""
    with contextlib.closing(sqlite3.connect(source)) as old, contextlib.closing(_connect(target)) as new:
        old.backup(new)


def merge(base: str | None, new: str, real: str) -> None:
    """Make in `real` the changes that led from `base` to `new`."""
    try:
        if base is None and not os.path.exists(real):
            replace(new, real)
            return
        with contextlib.closing(_connect(real)) as connection:
            for name, path in (("base", base), ("new", new)):
                connection.execute(f"ATTACH ? AS {name}", (Path(path).as_uri() if path else ":memory:",))
            if _schema(connection, "base").items() <= _schema(connection, "new").items():
                _merge_rows(connection)
                return
            if not _is_unchanged(connection):
                raise Conflict("its tables were altered, and it has other changes too")
        replace(new, real)
    except sqlite3.Error as error:
        raise Conflict(str(error)) from None


def _connect(path: str) -> sqlite3.Connection:
    return sqlite3.connect(Path(path).as_uri(), timeout=_LOCK_WAIT_SECONDS, isolation_level=None, uri=True)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _schema(connection: sqlite3.Connection, database: str) -> dict[tuple[str, str], str]:
    rows = connection.execute(f"SELECT type, name, sql FROM {database}.sqlite_master WHERE {_OWN_OBJECTS}")
    return {(kind, name): sql for kind, name, sql in rows}


def _tables(connection: sqlite3.Connection, database: str) -> list[str]:
    """Return the tables that hold rows. A virtual table keeps its own in ordinary ones."""
    schema = _schema(connection, database).items()
    return [name for (kind, name), sql in schema if kind == "table" and not sql.upper().startswith("CREATE VIRTUAL")]


def _is_unchanged(connection: sqlite3.Connection) -> bool:
    if _schema(connection, "main") != _schema(connection, "base"):
        return False
    return not any(
        connection.execute(f"SELECT * FROM {one}.{table} EXCEPT SELECT * FROM {other}.{table}").fetchone()
        for table in map(_quoted, _tables(connection, "base"))
        for one, other in (("main", "base"), ("base", "main"))
    )


def _merge_rows(connection: sqlite3.Connection) -> None:
    connection.execute("BEGIN IMMEDIATE")
    for key, sql in _schema(connection, "new").items():
        if key not in _schema(connection, "main"):
            connection.execute(sql)
    # What the triggers did is among the changed rows already.
    triggers = {name: sql for (kind, name), sql in _schema(connection, "main").items() if kind == "trigger"}
    for name in triggers:
        connection.execute(f"DROP TRIGGER main.{_quoted(name)}")
    for table in _tables(connection, "new"):
        _Table(connection, table).merge()
    for sql in triggers.values():
        connection.execute(sql)
    connection.execute("COMMIT")


class _Table:
    def __init__(self, connection: sqlite3.Connection, name: str) -> None:
        self._connection = connection
        self._name = name
        self._table = _quoted(name)
        columns = connection.execute("SELECT name, type, pk FROM pragma_table_info(?, 'new')", (name,)).fetchall()
        self._columns = [_quoted(column) for column, _, _ in columns]
        self._key = [_quoted(column) for column, _, is_key in columns if is_key]
        self._is_numbered = [kind.upper() for _, kind, is_key in columns if is_key] in ([], ["INTEGER"])
        self._has_key = bool(self._key)
        if not self._has_key:
            self._key = ["rowid"]
            self._columns.append("rowid")

    def merge(self) -> None:
        removed, added = self._only_in("base", "new"), self._only_in("new", "base")
        for key, row in removed.items():
            self._change(row, added.pop(key, None))
        for key, row in added.items():
            if self._is_numbered and self._is_taken(key):
                row = self._without_number(row)
            marks = ", ".join("?" * len(row))
            self._connection.execute(
                f"INSERT INTO main.{self._table} ({', '.join(row)}) VALUES ({marks})", [*row.values()]
            )

    def _only_in(self, one: str, other: str) -> dict[tuple[object, ...], dict[str, object]]:
        """Return, by key, the rows that one database has and the other has not."""
        databases = [name for name in (one, other) if self._name in _tables(self._connection, name)]
        if one not in databases:
            return {}
        query = " EXCEPT ".join(f"SELECT {', '.join(self._columns)} FROM {name}.{self._table}" for name in databases)
        rows = [dict(zip(self._columns, row, strict=True)) for row in self._connection.execute(query)]
        return {tuple(row[column] for column in self._key): row for row in rows}

    def _change(self, old: dict[str, object], new: dict[str, object] | None) -> None:
        """Update or delete a row, if the real one still has the values that are to be replaced."""
        changed = {column: value for column, value in (new or {}).items() if value != old[column]}
        expected = old
        if new and self._has_key:
            expected = {column: old[column] for column in (*self._key, *changed)}
        action = f"DELETE FROM main.{self._table}"
        if new:
            action = f"UPDATE main.{self._table} SET {', '.join(f'{column} = ?' for column in changed)}"
        where = " AND ".join(f"{column} IS ?" for column in expected)
        if not self._connection.execute(f"{action} WHERE {where}", [*changed.values(), *expected.values()]).rowcount:
            raise Conflict(f"a row of `{self._name}` is not as the tool found it")

    def _is_taken(self, key: tuple[object, ...]) -> bool:
        query = f"SELECT 1 FROM main.{self._table} WHERE {self._key[0]} = ?"
        return self._connection.execute(query, key).fetchone() is not None

    def _without_number(self, row: dict[str, object]) -> dict[str, object]:
        """Leave the row's number to SQLite, unless other rows may name it."""
        query = (
            "SELECT 1 FROM new.sqlite_master, pragma_foreign_key_list(name, 'new') WHERE \"table\" = ? COLLATE NOCASE"
        )
        if self._connection.execute(query, (self._name,)).fetchone():
            raise Conflict(f"the number of a new row of `{self._name}` has been taken")
        return row | {self._key[0]: None}
