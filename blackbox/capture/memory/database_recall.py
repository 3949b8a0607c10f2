"""Giving a re-run its databases as the recorded run had them.

A query gets its recorded result only if the run asked the same after the same writes. Any other is really executed, on
the rewound database. So a fork, or edited code, reads back what it has written itself.
"""

from __future__ import annotations

import contextlib
import os
import re
import sqlite3
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from blackbox.capture.memory import packed, tables
from blackbox.capture.memory.cursors import Execution, Row, Tap, watched_connections
from blackbox.capture.memory.databases import IN_MEMORY, DatabaseNames
from blackbox.capture.memory.entries import Entry, Kind
from blackbox.capture.memory.rewinding import edited_tables, rewind
from blackbox.capture.memory.statements import Statement, Writes, encode_parameters, parse, quoted
from blackbox.engine.log import EventLog
from blackbox.engine.scope import within
from blackbox.trace import values
from blackbox.trace.content import dumps

_INSERT = re.compile(r"\bINSERT\s+(?=INTO\b)", re.IGNORECASE)


@dataclass
class _Database:
    entries: list[Entry]
    is_rewound: bool = False
    writes: Writes = field(default_factory=Writes)
    results: dict[bytes, deque[Entry]] = field(default_factory=lambda: defaultdict(deque))
    # By call, the writes of each step that made it.
    tool_writes: dict[str, dict[int, list[Entry]]] = field(default_factory=lambda: defaultdict(dict))
    # Those of served tools, which have yet to be made.
    due: list[Entry] = field(default_factory=list)
    # The tables that are source and have been edited, in lower case.
    edited: set[str] = field(default_factory=set)
    replacing: set[str] = field(default_factory=set)
    numbers: dict[str, deque[int]] = field(default_factory=dict)


class DatabaseRecall:
    def __init__(
        self, log: EventLog, folder: str, entries: dict[str, list[Entry]], rebuild: Callable[[Any], Any]
    ) -> None:
        self._log = log
        self._folder = folder
        self._rebuild = rebuild
        self._names = DatabaseNames(folder, [])
        self._databases = {name: self._index(some) for name, some in entries.items()}
        self._rewinds_in_memory = False

    def _index(self, entries: list[Entry]) -> _Database:
        database = _Database(entries)
        # A query that was still being read when it was first stored is there again, whole.
        queries = {entry.about["number"]: entry for entry in entries if entry.kind == Kind.QUERY}
        for entry in queries.values():
            if "result" in (about := entry.about):
                database.results[self._key(about["sql"], about["parameters"], about["after"])].append(entry)
        for entry in entries:
            if entry.kind == Kind.WRITE:
                database.tool_writes[entry.about["call"]].setdefault(entry.about["step"], []).append(entry)
            elif entry.kind == Kind.INSERT:
                database.replacing.update(entry.items)
            elif entry.kind == Kind.NUMBERS:
                database.numbers[entry.about["sql"]] = deque(entry.items)
        return database

    def _key(self, sql: str, parameters: Any, after: int) -> bytes:
        return dumps([self._log.redactor.redact([sql, packed.opened(parameters)]), after])

    def rewind_files(self, *, is_new_process: bool) -> list[str]:
        """Rewind each database that has a file, and return their paths. The files must be private."""
        paths = []
        for name, database in self._databases.items():
            if name.startswith(IN_MEMORY):
                continue
            path, existed = os.path.join(self._folder, name), bool(database.entries[0].items)
            try:
                if not existed and (is_new_process or not os.path.exists(path)):  # so that nothing has it open
                    paths += [path] if os.path.exists(path) else []
                    _remove(path)
                    database.is_rewound = True
                    continue
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with contextlib.closing(_connect(path)) as connection:
                    self._rewind(name, database, connection)
                paths.append(path)
            except (OSError, sqlite3.Error) as error:
                self._report(name, error)
        return paths

    def rewind_in_memory(self) -> None:
        """Rewind each database that is in memory, when the agent comes to it. The process must be the re-run's own."""
        self._rewinds_in_memory = True

    def _rewind(self, name: str, database: _Database, connection: sqlite3.Connection) -> None:
        database.is_rewound = True
        try:
            with tables.looking(connection) as cursor:
                edited = edited_tables(cursor, database.entries)
                database.edited = {table.lower() for table in edited}
                self._note_new_rows(name, database, cursor)
                rewind(cursor, database.entries, edited)
        except sqlite3.Error as error:
            self._report(name, error)

    def _note_new_rows(self, name: str, database: _Database, cursor: sqlite3.Cursor) -> None:
        """Say which unwritten tables have grown. New rows may be a new prompt, or what a caller saved later."""
        unwritten = [table for entry in database.entries if entry.kind == Kind.UNWRITTEN for table in entry.items]
        then, today = database.entries[0].about["last"], tables.Schema(cursor).last_numbers(cursor) if unwritten else {}
        for table in unwritten:
            if table.lower() not in database.edited and (today.get(table) or 0) > (then.get(table) or 0):
                self._log.note(
                    f"`{table}` in {name} has rows that are later than the run, and a re-run does not see them."
                )

    def _report(self, name: str, error: Exception) -> None:
        self._log.note(f"The database {name} could not be put back as it was ({error}), so it may show later rows.")

    def served(self, call: str) -> None:
        """Make the writes of a tool that has been served in place of running."""
        for name, database in self._databases.items():
            if not (steps := database.tool_writes.get(call)):
                continue
            for entry in steps.pop(min(steps)):
                database.due.append(entry)
                for parameters in entry.items:
                    database.writes.add(entry.about["sql"], parameters)
            path = os.path.join(self._folder, name)
            if database.is_rewound and os.path.exists(path):
                # If the agent has a transaction open, they wait for its next statement.
                with contextlib.suppress(sqlite3.Error), contextlib.closing(_connect(path)) as connection:
                    connection.execute("BEGIN IMMEDIATE")
                    self._catch_up(name, database, connection)
                    connection.commit()

    def _catch_up(self, name: str, database: _Database, connection: sqlite3.Connection) -> None:
        due, database.due = database.due, []
        was_in_transaction = connection.in_transaction
        with tables.looking(connection) as cursor:
            for entry in due:
                sql = entry.about["sql"]
                try:
                    if entry.about["script"]:
                        cursor.executescript(sql)
                    elif parse(sql).writes:
                        for parameters in entry.items:
                            sql = _as_recorded(database, cursor, parse(entry.about["sql"]))
                            cursor.execute(sql, self._rebuild(parameters)).fetchall()
                except (sqlite3.Error, values.Unrebuildable) as error:
                    self._log.note(f"What a served tool wrote to {name} could not be written again ({error}).")
        if not was_in_transaction:
            connection.commit()

    def execute(self, execution: Execution) -> None:
        statement, database = execution.statement, None
        if self._databases and (statement.reads or execution.writes) and not statement.is_about_schema:
            with contextlib.suppress(sqlite3.Error):
                database = self._database_of(execution)
        if database is None:
            execution.run()
        elif execution.writes:
            self._write(database, execution)
        elif execution.is_script or not self._serve(database, execution):
            execution.run()

    def _database_of(self, execution: Execution) -> _Database | None:
        connection = execution.connection
        with tables.looking(connection) as cursor:
            name = self._names.of(cursor, execution) or ""
        database = self._databases.get(name)
        # Whatever changes during an allowed tool is taken for its own work, and made real.
        if database and (name.startswith(IN_MEMORY) or not execution.scope.is_allowed):
            if name.startswith(IN_MEMORY) and self._rewinds_in_memory and not database.is_rewound:
                self._rewind(name, database, connection)
            if database.due and database.is_rewound:
                self._catch_up(name, database, connection)
        return database

    def _write(self, database: _Database, execution: Execution) -> None:
        statement, sql = execution.statement, None
        is_single = execution.many is None and not execution.is_script
        if database.is_rewound and not execution.scope.is_allowed:
            with contextlib.suppress(sqlite3.Error), tables.looking(execution.connection) as cursor:
                sql = _as_recorded(database, cursor, statement, is_single=is_single)
        execution.run(lambda parameters: database.writes.add(statement.sql, encode_parameters(parameters)), sql)
        if is_single and execution.cursor.description and (recorded := self._result_for(database, execution)):
            _fill(execution, recorded[1])  # a RETURNING clause may give the time of day

    def _result_for(self, database: _Database, execution: Execution) -> tuple[Entry, deque[Row]] | None:
        if execution.scope.turn or not isinstance(execution.parameters, dict | list | tuple):
            return None
        if database.edited & execution.statement.words:
            return None
        key = self._key(execution.statement.sql, encode_parameters(execution.parameters), database.writes.fingerprint)
        if recorded := database.results.get(key):
            entry = recorded.popleft()
            with contextlib.suppress(values.Unrebuildable):
                return entry, deque(tuple(row.values()) for row in self._rebuild(entry.items))
        return None

    def _serve(self, database: _Database, execution: Execution) -> bool:
        """Answer a query with its recorded result, if it has one."""
        sql, parameters = execution.statement.sql, execution.parameters
        recorded = self._result_for(database, execution)
        if recorded is None:
            return False
        entry, rows = recorded
        if entry.about["result"] == "part":  # today's code may fetch more
            with contextlib.suppress(sqlite3.Error), tables.looking(execution.connection) as cursor:
                rows += cursor.execute(sql, parameters).fetchall()[len(rows) :]
        if _is_watched_and_as_long(execution, len(rows)):
            execution.run()
            _fill(execution, rows)
            return True
        # SQLite makes as many empty rows under the same names, and the tap fills them.
        columns = ", ".join(f"NULL AS {quoted(name)}" for name in entry.about["columns"])
        execution.parameters = (len(rows),)
        execution.run(sql=f"WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {columns} FROM n LIMIT ?")
        _fill(execution, rows)
        return True


def _is_watched_and_as_long(execution: Execution, length: int) -> bool:
    """Say whether the agent's callbacks should see a query really run, and its rows can still be filled."""
    if id(execution.connection) in watched_connections:
        with contextlib.suppress(sqlite3.Error), tables.looking(execution.connection) as cursor:
            if not tables.calls_own_function(cursor, execution.statement):
                count = f"SELECT count(*) FROM ({execution.statement.sql.rstrip().rstrip(';')}\n)"
                return bool(cursor.execute(count, execution.parameters).fetchall() == [(length,)])
    return False


def _fill(execution: Execution, rows: deque[Row]) -> None:
    Tap(execution.cursor, lambda row: rows.popleft() if rows else row)


def _as_recorded(database: _Database, cursor: sqlite3.Cursor, statement: Statement, *, is_single: bool = True) -> str:
    """Return an INSERT that makes the row which it made when recorded.

    The row gets the number that it had, which depended on what others were adding meanwhile. And it replaces the
    recorded run's own, where rewinding could not tell that from older rows.
    """
    sql, insert = statement.sql, statement.single_insert
    if is_single and insert and (numbers := database.numbers.get(sql)) and (number := numbers.popleft()):
        schema = tables.Schema(cursor)
        table = schema.table(cursor, insert["table"]) if insert["table"] in schema.table_names else None
        is_left_to_sqlite = table and table.is_numbered and table.key[0].lower() not in parse(insert["columns"]).words
        if table and is_left_to_sqlite and _is_free_and_not_next(cursor, schema, table, number):
            start, end = insert.start("columns"), insert.end()
            sql = f"{sql[:start]}{quoted(table.key[0])}, {sql[start:end]}{int(number)}, {sql[end:]}"
    return _INSERT.sub("INSERT OR REPLACE ", sql, count=1) if statement.sql in database.replacing else sql


def _is_free_and_not_next(cursor: sqlite3.Cursor, schema: tables.Schema, table: tables.Table, number: int) -> bool:
    (last,) = cursor.execute(f"SELECT max({tables.ROW_NUMBER}) FROM main.{quoted(table.name)}").fetchone()
    if any(name == table.name and "autoincrement" in parse(sql).words for _, name, sql in schema.objects):
        given = cursor.execute("SELECT seq FROM main.sqlite_sequence WHERE name = ?", (table.name,)).fetchall()
        last = max([last or 0, *(one for (one,) in given)])
    return number != (last or 0) + 1 and not tables.read_rows(cursor, table, (), [(number,)])


def _connect(path: str) -> sqlite3.Connection:
    with within(None):
        return sqlite3.connect(path, timeout=0, isolation_level=None)


def _remove(path: str) -> None:
    for suffix in ("", "-wal", "-shm", "-journal"):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path + suffix)
