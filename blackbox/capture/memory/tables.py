"""Looking at a SQLite database through the agent's own connection, which is the only way to one that is in memory.

The hard question is which rows a query's result was made of. It is answered without parsing the query. A table of a
WITH clause hides the real table of that name throughout a statement, in joins and subqueries too. So

    SELECT role, content FROM messages WHERE chat = ?

is asked once more as

    WITH messages AS (SELECT * FROM main.messages AS r WHERE (SELECT blackbox_saw(0, r.id)))
    SELECT role, content FROM messages WHERE chat = ?

SQLite merges the two, uses the same indexes, and tests a correlated subquery after a row's other conditions. So the
function hears of just the rows that passed those.
"""

from __future__ import annotations

import contextlib
import itertools
import re
import sqlite3
import threading
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from blackbox.capture.memory.statements import Statement, is_bookkeeping, parse, quoted
from blackbox.engine.scope import within
from blackbox.sandbox import confinement
from blackbox.trace import values

Key = tuple[Any, ...]
ROW_NUMBER = "_rowid_"
MAX_ROWS = 10_000
_SAW = "blackbox_saw"
_KEYS_IN_A_QUERY = 200
_MAX_MIGRATIONS = 1000
_WITHOUT_ROWID = re.compile(r"\)[\s\w,]*WITHOUT\s+ROWID[\s\w,]*$", re.IGNORECASE)


class _ThreadState(threading.local):
    is_looking = False
    # By the index of a table, the keys of the rows that the current query has come to.
    seen: list[dict[Key, None]]


_thread = _ThreadState()


@dataclass(frozen=True)
class Table:
    name: str
    # Without those that are generated.
    columns: tuple[str, ...]
    key: tuple[str, ...]
    # Its rows have numbers, and a new row gets a higher one.
    is_numbered: bool
    # The columns that must be given a value.
    required: tuple[str, ...]

    @property
    def has_key(self) -> str:
        return " AND ".join(f"{quoted(column)} = ?" for column in self.key)


def is_looking() -> bool:
    """Say whether the statement that is running is one of ours."""
    return _thread.is_looking


@contextlib.contextmanager
def looking(connection: sqlite3.Connection) -> Iterator[sqlite3.Cursor]:
    """Yield a cursor that gives plain tuples, and whose statements are no part of the run."""
    text_factory, was_looking = connection.text_factory, _thread.is_looking
    connection.text_factory, _thread.is_looking = str, True
    try:
        with within(None), contextlib.closing(sqlite3.Cursor(connection)) as cursor:
            yield cursor
    finally:
        connection.text_factory, _thread.is_looking = text_factory, was_looking


def path_of(cursor: sqlite3.Cursor) -> str:
    """Return the database's file as the agent knows it, or nothing if it is in memory."""
    path = str(cursor.execute("PRAGMA database_list").fetchall()[0][2])
    layer = confinement.current and confinement.current.python_layer
    return layer.outside_name(path) if layer and path else path


class Schema:
    def __init__(self, cursor: sqlite3.Cursor) -> None:
        query = (
            "SELECT +type, +name, +sql FROM main.sqlite_master WHERE sql NOT NULL AND substr(name, 1, 7) != 'sqlite_'"
        )
        found = cursor.execute(query).fetchall()
        self.virtual = {name: sql for _, name, sql in found if sql.upper().startswith("CREATE VIRTUAL")}
        # A virtual table keeps its content in ordinary ones that are named after it, and makes those by itself.
        shadows = tuple(f"{name}_" for name in self.virtual)
        self.objects: list[list[str]] = [
            [kind, name, sql]
            for kind, name, sql in found
            if not (sql.startswith("CREATE TABLE '") and name.startswith(shadows))
        ]
        self._tables = {name: sql for kind, name, sql in self.objects if kind == "table" and name not in self.virtual}
        self._described: dict[str, Table] = {}
        self._unique_keys: dict[str, list[tuple[str, ...]]] = {}

    @property
    def table_names(self) -> list[str]:
        return list(self._tables)

    def table(self, cursor: sqlite3.Cursor, name: str) -> Table:
        if name not in self._described:
            info = cursor.execute(f"PRAGMA main.table_info({quoted(name)})").fetchall()
            primary = [(column, kind) for _, column, kind, _, _, place in info if place]
            is_numbered = not _WITHOUT_ROWID.search(self._tables[name])
            key = tuple(column for column, _ in primary)
            if is_numbered and [kind.upper() for _, kind in primary] != ["INTEGER"]:
                key = (ROW_NUMBER,)
            required = tuple(column for _, column, _, not_null, default, _ in info if not_null and default is None)
            self._described[name] = Table(name, tuple(row[1] for row in info), key, is_numbered, required)
        return self._described[name]

    def tables_in(self, cursor: sqlite3.Cursor, statement: Statement) -> list[Table]:
        return [self.table(cursor, name) for name in self._tables if name.lower() in statement.words]

    def unique_keys(self, cursor: sqlite3.Cursor, table: Table) -> list[tuple[str, ...]]:
        """Return each set of columns in which no two rows are alike."""
        if table.name not in self._unique_keys:
            keys = [] if table.key == (ROW_NUMBER,) else [table.key]
            for _, index, is_unique, *_ in cursor.execute(f"PRAGMA main.index_list({quoted(table.name)})").fetchall():
                if is_unique:
                    keys.append(tuple(row[2] for row in cursor.execute(f"PRAGMA main.index_info({quoted(index)})")))
            self._unique_keys[table.name] = [key for key in dict.fromkeys(keys) if all(key)]  # or it is an expression
        return self._unique_keys[table.name]

    def numbers_by_key(self, cursor: sqlite3.Cursor, name: str, *, after: int = 0, limit: int = -1) -> dict[str, int]:
        """Return rows' numbers by a short mark of their own key. A row that is replaced keeps only the key."""
        table = self.table(cursor, name)
        key = next((key for key in self.unique_keys(cursor, table) if key != table.key), None)
        if key is None or not table.is_numbered:
            return {}
        columns = ", ".join(f"hex({quoted(column)})" for column in key)
        query = f"SELECT +{ROW_NUMBER}, {columns} FROM main.{quoted(name)} WHERE {ROW_NUMBER} > ? LIMIT ?"
        rows = cursor.execute(query, (after, limit)).fetchall()
        return {f"{zlib.crc32(' '.join(parts).encode()):x}": number for number, *parts in rows}

    def changed_by(self, words: set[str]) -> list[str]:
        """Return the tables that statements with these words may change, through triggers and foreign keys too."""
        reached, size = set(words), -1
        while size != len(reached):
            size, names = len(reached), reached & {name.lower() for _, name, _ in self.objects}
            for kind, name, sql in self.objects:
                if kind == "trigger" and names & parse(sql).words:
                    reached |= parse(sql).words
                elif "cascade" in sql.lower() and names & parse(sql).words:
                    reached.add(name.lower())
        return [name for name in self._tables if name.lower() in reached]

    def versions(self, cursor: sqlite3.Cursor) -> dict[str, Any]:
        """Return what tells a program that the schema is up to date, without which it would migrate it again."""
        versions = {"user_version": cursor.execute("PRAGMA main.user_version").fetchall()[0][0], "tables": {}}
        for name in filter(is_bookkeeping, self._tables):
            columns = ", ".join(f"+{quoted(column)} AS c" for column in self.table(cursor, name).columns)
            rows = cursor.execute(f"SELECT {columns} FROM main.{quoted(name)} LIMIT {_MAX_MIGRATIONS}").fetchall()
            versions["tables"][name] = values.encode([list(row) for row in rows])
        return versions

    def last_numbers(self, cursor: sqlite3.Cursor) -> dict[str, int | None]:
        """Return the highest row number of each table, or None for a table that has no numbers."""
        numbers: dict[str, int | None] = {}
        for name in (*self._tables, *self.virtual):
            query = f"SELECT +{ROW_NUMBER} FROM main.{quoted(name)} ORDER BY {ROW_NUMBER} DESC LIMIT 1"
            try:
                numbers[name] = next((number for (number,) in cursor.execute(query).fetchall()), 0)
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:  # as opposed to there being no such column
                    raise
                numbers[name] = None
        return numbers


def rows_behind(
    cursor: sqlite3.Cursor, tables: list[Table], statement: Statement, parameters: Any, limit: int = MAX_ROWS
) -> tuple[list[list[Key]], int]:
    """Return, for each table, the keys of the rows that the query comes to, and the length of its result.

    It is read no further than one row past `limit`.
    Raise `sqlite3.Error` for a query that cannot be asked this way, or that comes to too many rows.
    """
    watched = ", ".join(_watched(index, table, statement) for index, table in enumerate(tables))
    start, sql = statement.tables_start, statement.sql
    sql = f"WITH {watched} {sql}" if start is None else f"{sql[:start]} {watched}, {sql[start:]}"
    try:
        cursor.execute(f"SELECT {_SAW}() WHERE 0")
    except sqlite3.OperationalError:
        cursor.connection.create_function(_SAW, -1, _saw)
    seen = _thread.seen = [{} for _ in tables]
    length = sum(1 for _ in itertools.islice(cursor.execute(sql, parameters), limit + 1))
    return [list(keys) for keys in seen], length


def _watched(index: int, table: Table, statement: Statement) -> str:
    numbers = "".join(f", {word} AS {word}" for word in ("rowid", ROW_NUMBER, "oid") if word in statement.words)
    key = ", ".join(f"r.{quoted(column)}" for column in table.key)
    rows = f"SELECT *{numbers} FROM main.{quoted(table.name)} AS r WHERE (SELECT {_SAW}({index}, {key}))"
    return f"{quoted(table.name)} AS NOT MATERIALIZED ({rows})"


def _saw(index: int, *key: Any) -> bool:
    seen = _thread.seen[index]
    seen[key] = None
    if len(seen) > MAX_ROWS:
        raise OverflowError
    return True


def calls_own_function(cursor: sqlite3.Cursor, statement: Statement) -> bool:
    """Say whether a statement calls a function that the agent has added, which must not be called twice."""
    if not statement.functions and not statement.words & {"regexp"}:
        return False
    added = {row[0].lower() for row in cursor.execute("PRAGMA function_list").fetchall() if not row[1]}
    return bool(added & (statement.functions | statement.words & {"regexp"}))


def read_rows(cursor: sqlite3.Cursor, table: Table, columns: Iterable[str], keys: list[Key]) -> list[dict[str, Any]]:
    """Return these columns of the rows with these keys, and the keys' own, as SQLite has them."""
    names = list(dict.fromkeys([*table.key, *columns]))
    # An expression has no declared type, so none of the agent's converters applies to it.
    select = f"SELECT {', '.join(f'+{quoted(name)} AS c' for name in names)} FROM main.{quoted(table.name)}"
    rows = []
    for start in range(0, len(keys), _KEYS_IN_A_QUERY):
        some = keys[start : start + _KEYS_IN_A_QUERY]
        where = " OR ".join([f"({table.has_key})"] * len(some))
        rows += cursor.execute(f"{select} WHERE {where}", [*itertools.chain.from_iterable(some)]).fetchall()
    return [dict(zip(names, row, strict=True)) for row in rows]
