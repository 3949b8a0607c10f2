"""Putting a private copy of a database back as a run found it, as far as the run's memory tells.

Later rows go, and the rows that the run read come back. All else stays, so that a fork can ask new questions.
"""

from __future__ import annotations

import contextlib
import itertools
import re
import sqlite3
from collections import defaultdict
from typing import Any

from blackbox.capture.memory import tables
from blackbox.capture.memory.entries import Entry, Kind
from blackbox.capture.memory.statements import is_bookkeeping, parse, quoted
from blackbox.capture.memory.tables import ROW_NUMBER, Key, Schema, Table
from blackbox.trace import values

# A full-text index of another table's content.
_INDEX_OF_A_TABLE = re.compile(r"\bcontent\s*=\s*['\"]?\w", re.IGNORECASE)
# Removing later rows brings others within a LIMIT, so a query is asked again up to this often.
_MAX_ROUNDS = 1000


def edited_tables(cursor: sqlite3.Cursor, entries: list[Entry]) -> set[str]:
    """Return the tables that no run writes and whose recorded rows are not today's. They are source, and stay."""
    schema = Schema(cursor)
    unwritten = {name for entry in entries if entry.kind == Kind.UNWRITTEN for name in entry.items}
    # An empty one has not been filled on this machine.
    filled = {name for name in unwritten & set(schema.table_names) if _has_rows(cursor, name)}
    edited: set[str] = set()
    for entry in entries:
        if entry.kind == Kind.ROWS and entry.about["table"] in filled - edited:
            table = schema.table(cursor, entry.about["table"])
            if not all(_is_as_recorded(cursor, table, row) for row in values.read(entry.items)):
                edited.add(table.name)
    return edited


def _has_rows(cursor: sqlite3.Cursor, name: str) -> bool:
    return bool(cursor.execute(f"SELECT 1 FROM main.{quoted(name)} LIMIT 1").fetchall())


def _is_as_recorded(cursor: sqlite3.Cursor, table: Table, row: dict[str, Any]) -> bool:
    columns = [name for name in table.columns if name in row and "<secret" not in str(row[name])]
    today = tables.read_rows(cursor, table, columns, [tuple(row.get(name) for name in table.key)])
    return bool(today) and all(today[0][name] == row[name] for name in columns)


def rewind(cursor: sqlite3.Cursor, entries: list[Entry], edited: set[str]) -> None:
    """Rewind all but the `edited` tables in one step, which leaves the connection in a transaction only if it was."""
    first = next(entry for entry in entries if entry.kind == Kind.DATABASE)
    (checks_keys,) = cursor.execute("PRAGMA foreign_keys").fetchone()
    cursor.execute("PRAGMA foreign_keys = OFF")
    cursor.execute("PRAGMA ignore_check_constraints = ON")
    cursor.execute("SAVEPOINT blackbox")
    try:
        is_empty = not Schema(cursor).objects
        triggers = _create_what_is_missing(cursor, first.items)
        if is_empty:
            _restore_versions(cursor, first.about["versions"])
        schema = Schema(cursor)
        _renumber_replaced_rows(cursor, schema, first.about)
        _remove_later_rows(cursor, schema, first.about["last"] | dict.fromkeys(edited))
        _restore_rows(
            cursor, schema, [one for one in entries if one.kind == Kind.ROWS and one.about["table"] not in edited]
        )
        seen: dict[str, set[Key]] = defaultdict(set)
        for entry in entries:
            if entry.kind == Kind.QUERY and "keys" in entry.about and edited.isdisjoint(entry.about["keys"]):
                _remove_new_matches(cursor, schema, entry.about, seen)
        _rewind_virtual_tables(cursor, schema, first.about["last"])
        for sql in triggers:
            cursor.execute(sql)
    except BaseException:
        cursor.execute("ROLLBACK TO blackbox")
        raise
    finally:
        cursor.execute("RELEASE blackbox")
        cursor.execute("PRAGMA ignore_check_constraints = OFF")
        cursor.execute(f"PRAGMA foreign_keys = {checks_keys}")


def _create_what_is_missing(cursor: sqlite3.Cursor, recorded: list[list[str]]) -> list[str]:
    """Create tables, indexes and views. Take the triggers away, which must not fire meanwhile, and return them."""
    today = Schema(cursor).objects
    present = {name for _, name, _ in today}
    triggers = {name: sql for kind, name, sql in [*recorded, *today] if kind == "trigger"}
    for name in triggers.keys() & present:
        cursor.execute(f"DROP TRIGGER main.{quoted(name)}")
    for kind, name, sql in recorded:
        if kind != "trigger" and name not in present and parse(sql).verb == "create":
            with contextlib.suppress(sqlite3.OperationalError):  # it needs an extension or a function of the agent's
                cursor.execute(sql)
    present = {name.lower() for _, name, _ in Schema(cursor).objects}
    return [sql for sql in triggers.values() if parse(sql).verb == "create" and parse(sql).words & present]


def _restore_versions(cursor: sqlite3.Cursor, versions: dict[str, Any]) -> None:
    cursor.execute(f"PRAGMA main.user_version = {int(versions['user_version'])}")
    for name, rows in versions["tables"].items():
        for row in values.read(rows):
            cursor.execute(f"INSERT INTO main.{quoted(name)} VALUES ({', '.join('?' * len(row))})", row)


def _renumber_replaced_rows(cursor: sqlite3.Cursor, schema: Schema, recorded: dict[str, Any]) -> None:
    """Give a row that has been replaced since the number that it had, or it would be taken for a later one."""
    for name, numbers in recorded.get("marks", {}).items():
        if name in schema.table_names:
            later = schema.numbers_by_key(cursor, name, after=recorded["last"][name])
            moves = [(numbers[mark], number) for mark, number in later.items() if mark in numbers]
            cursor.executemany(
                f"UPDATE OR IGNORE main.{quoted(name)} SET {ROW_NUMBER} = ? WHERE {ROW_NUMBER} = ?", moves
            )


def _remove_later_rows(cursor: sqlite3.Cursor, schema: Schema, last_numbers: dict[str, int | None]) -> None:
    has_sequences = cursor.execute("SELECT 1 FROM main.sqlite_master WHERE name = 'sqlite_sequence'").fetchall()
    for name in itertools.filterfalse(is_bookkeeping, schema.table_names):
        last = last_numbers.get(name, 0)
        if last == 0:
            cursor.execute(f"DELETE FROM main.{quoted(name)}")
        elif last is not None:
            cursor.execute(f"DELETE FROM main.{quoted(name)} WHERE {ROW_NUMBER} > ?", (last,))
        if has_sequences and last is not None:  # so that the run's own rows get the numbers that they had
            cursor.execute("DELETE FROM main.sqlite_sequence WHERE name = ?", (name,))
            cursor.execute("INSERT INTO main.sqlite_sequence VALUES (?, ?)", (name, last))


def _restore_rows(cursor: sqlite3.Cursor, schema: Schema, entries: list[Entry]) -> None:
    rows: dict[tuple[Table, Key], dict[str, Any]] = defaultdict(dict)
    for entry in reversed(entries):  # the first sight of a value is the one from before the run's own writes
        if entry.about["table"] in schema.table_names:
            table = schema.table(cursor, entry.about["table"])
            for row in reversed(values.read(entry.items)):
                rows[table, tuple(row.get(column) for column in table.key)].update(row)
    for (table, key), row in rows.items():
        row = {column: value for column, value in row.items() if column in (*table.columns, *table.key)}
        name, changes = f"main.{quoted(table.name)}", ", ".join(f"{quoted(column)} = ?" for column in row)
        update = f"UPDATE OR REPLACE {name} SET {changes} WHERE {table.has_key}"
        if not cursor.execute(update, [*row.values(), *key]).rowcount:
            row = dict.fromkeys(table.required, key[0]) | row  # the run did not read those
            columns, marks = ", ".join(map(quoted, row)), ", ".join("?" * len(row))
            cursor.execute(f"INSERT OR REPLACE INTO {name} ({columns}) VALUES ({marks})", [*row.values()])


def _remove_new_matches(
    cursor: sqlite3.Cursor, schema: Schema, query: dict[str, Any], seen: dict[str, set[Key]]
) -> None:
    """Remove the rows that a query comes to now and did not then: they have no number, or one that was used before.

    Rows that an earlier query has `seen` stay, since it was the run itself that took them out of this one's way.
    """
    statement, parameters = parse(query["sql"]), values.read(query["parameters"])
    if not statement.reads or not query["keys"].keys() <= set(schema.table_names):
        return
    named = [schema.table(cursor, name) for name in query["keys"]]
    # In a join, which rows of each table a query passes on its way is up to SQLite's planner.
    if len(named) != 1:
        return
    (table,) = named
    known = seen[table.name]
    known.update(map(tuple, values.read(query["keys"][table.name])))
    for _ in range(_MAX_ROUNDS):
        try:
            (found,), _ = tables.rows_behind(cursor, named, statement, parameters)
        except sqlite3.Error:
            return
        new = [key for key in found if key not in known]
        if not new:
            return
        cursor.executemany(f"DELETE FROM main.{quoted(table.name)} WHERE {table.has_key}", new)


def _rewind_virtual_tables(cursor: sqlite3.Cursor, schema: Schema, last_numbers: dict[str, int | None]) -> None:
    for name, sql in schema.virtual.items():
        with contextlib.suppress(sqlite3.Error):  # not every kind can be changed, or is known to this connection
            if _INDEX_OF_A_TABLE.search(sql):
                cursor.execute(f"INSERT INTO main.{quoted(name)} ({quoted(name)}) VALUES ('rebuild')")
            elif (last := last_numbers.get(name, 0)) is not None:
                cursor.execute(f"DELETE FROM main.{quoted(name)} WHERE rowid > ?", (last,))
