"""Recording what a run reads from SQLite.

Three things are kept, and none of them is a copy of the database:

- how far each table reached when the run first met it, by which later rows are known;
- the rows that its queries were answered from, with only the columns that those name;
- the result of each query outside a tool, for what rows cannot give back: `random()`, `'now'`, an aggregate.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import sqlite3
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from blackbox.capture.memory import tables
from blackbox.capture.memory.cursors import Execution, Row, Tap
from blackbox.capture.memory.entries import Entry, Kind, call_of, is_inside, name_of, running_tool
from blackbox.capture.memory.overwriting import selects_before
from blackbox.capture.memory.statements import Statement, Writes, encode_parameters
from blackbox.capture.memory.tables import MAX_ROWS, Key, Schema, Table
from blackbox.engine.scope import within
from blackbox.trace import values
from blackbox.trace.content import digest, dumps

IN_MEMORY = ":memory:"
# For one run. Past these, only how far the tables reached is kept.
_MAX_QUERIES = 2000
_MAX_ROWS_IN_ALL = 50_000
_MAX_BYTES = 32 << 20
# A slower query is not asked a second time to learn its rows.
_SLOW_SECONDS = 0.25
# The rows behind a longer result are looked for only if the agent fetches more than this.
_FIRST_ROWS = 50
# Up to this size, a table's keys are marked, so that a row which is replaced later is not taken for a new one.
_MAX_MARKED_ROWS = 200
_LOADED_AT = time.time()


class DatabaseNames:
    """Names the databases of one run. One that is in memory goes by its tables, and by its turn among its like."""

    def __init__(self, folder: str, left_out: list[str]) -> None:
        self._folder = folder
        self._left_out = left_out
        self._in_memory: dict[int, str] = {}
        self._counts: Counter[str] = Counter()

    def of(self, cursor: sqlite3.Cursor, execution: Execution) -> str | None:
        """Return the name of the cursor's database, or None if it is not followed."""
        if path := tables.path_of(cursor):
            is_left_out = any(is_inside(path, folder) for folder in self._left_out)
            return None if is_left_out else name_of(path, self._folder)
        connection = id(cursor.connection)  # a connection cannot be weakly referenced
        if not (execution.statement.reads or execution.writes):
            return None
        if connection not in self._in_memory:
            shape = digest(dumps(sorted(Schema(cursor).table_names))).hex()[:8]
            self._counts[shape] += 1
            self._in_memory[connection] = f"{IN_MEMORY} {shape} {self._counts[shape]}"
        return self._in_memory[connection]


@dataclass
class _Query:
    about: dict[str, Any]
    # Inside a tool, whose own result is recorded, only the rows behind a query are kept.
    keeps_result: bool
    # The rows of the result that the agent has fetched.
    fetched: list[Row] = field(default_factory=list)
    # The length of the whole result, if that is known.
    length: int | None = None
    behind: dict[Table, list[dict[str, Any]]] = field(default_factory=dict)
    # How many rows had been fetched when it was last stored.
    stored: int | None = None
    # It is ours, and finds the rows that a statement is about to change.
    is_before_write: bool = False
    # Finds the rows behind the rest of a long result.
    look_further: Callable[[], None] | None = None


@dataclass
class _Database:
    name: str
    schema: Schema
    last_numbers: dict[str, int | None]
    # Something else in this process writes it.
    is_in_use: bool
    versions: dict[str, Any]
    marks: dict[str, dict[str, int]]
    is_read: bool = False
    read_tables: set[str] = field(default_factory=set)
    used_outside_tools: bool = False
    used_by_tools: bool = False
    # The words of the statements that have changed it, among which are the names of the tables.
    written: set[str] = field(default_factory=set)
    writes: Writes = field(default_factory=Writes)
    # A transaction has begun and holds no lock yet. A read of ours now would change how it waits for one.
    has_just_begun: bool = False
    # By its text, whether an INSERT of unnumbered rows has always succeeded.
    inserts: dict[str, bool] = field(default_factory=dict)
    numbers: dict[str, list[int | None]] = field(default_factory=lambda: defaultdict(list))
    queries: list[_Query] = field(default_factory=list)
    waiting: list[Entry] = field(default_factory=list)
    # How it was last described in the run's events, and the rows that are there, with their columns.
    described: dict[str, Any] | None = None
    stored_rows: dict[tuple[str, Key], set[str]] = field(default_factory=lambda: defaultdict(set))

    @property
    def holds_only_own_rows(self) -> bool:
        return self.name.startswith(IN_MEMORY) and all(number == 0 for number in self.last_numbers.values())

    @property
    def is_memory(self) -> bool:
        if self.name.startswith(IN_MEMORY) or (self.is_in_use and self.used_outside_tools and self.is_read):
            return True
        # One that the agent's own code only adds to is its output, unless a second time would fail.
        return bool(self.written and (self.is_read or self.used_by_tools or self.inserts))


class DatabaseRecorder:
    def __init__(self, folder: str, left_out: list[str], on_limit: Callable[[str], None]) -> None:
        self._folder = folder
        self._names = DatabaseNames(folder, left_out)
        self._on_limit = on_limit
        self._databases: dict[str, _Database] = {}
        self._lock = threading.Lock()
        self._queries = self._rows = self._bytes = 0
        self._is_over = False

    @property
    def written(self) -> list[str]:
        """Return the files that the run has written."""
        return [name for name, one in list(self._databases.items()) if one.written and not name.startswith(IN_MEMORY)]

    @property
    def written_tables(self) -> dict[str, list[str]]:
        return {name: self._databases[name].schema.changed_by(self._databases[name].written) for name in self.written}

    def unwritten(self, written_before: Callable[[str], list[str]]) -> list[Entry]:
        """Return the tables that the run read and no run wrote, of each file in which runs do write others."""
        entries = []
        for name, database in list(self._databases.items()):
            if database.described and not name.startswith(IN_MEMORY):
                unwritten = database.read_tables.difference(database.schema.changed_by(database.written))
                before = written_before(name) if unwritten else []
                if (database.written or before) and (names := sorted(unwritten.difference(before))):
                    entries.append(Entry(Kind.UNWRITTEN, name, {}, names))
        return entries

    def execute(self, execution: Execution) -> None:
        database = None
        if execution.statement.verb not in ("pragma", "commit", "rollback", "end") or execution.is_script:
            with contextlib.suppress(sqlite3.Error):  # if the connection is unusable, the statement will say so
                database = self._database_of(execution)
        if database is None or execution.statement.is_about_schema:
            execution.run()
            return
        database.used_outside_tools |= execution.scope.turn is None
        database.used_by_tools |= execution.scope.turn is not None
        database.is_read |= execution.statement.reads
        if execution.writes:
            self._write(database, execution)
        elif execution.statement.reads and not execution.is_script:
            self._read(database, execution)
        else:
            execution.run()
        statement = execution.statement
        database.has_just_begun = statement.verb in ("begin", "savepoint") and not statement.words & {
            "immediate",
            "exclusive",
        }

    def _database_of(self, execution: Execution) -> _Database | None:
        connection = execution.connection
        with tables.looking(connection) as cursor:
            name = self._names.of(cursor, execution)
            if name is None or name in self._databases:
                return self._databases.get(name or "")
            schema = Schema(cursor)
            is_in_use = connection.total_changes > 0 or _changed_lately(os.path.join(self._folder, name))
            database = _Database(
                name, schema, schema.last_numbers(cursor), is_in_use, schema.versions(cursor), _marks_of(cursor, schema)
            )
            return self._databases.setdefault(name, database)

    # Reading

    def _read(self, database: _Database, execution: Execution) -> None:
        started = _now()
        execution.run()
        if database.holds_only_own_rows or not self._has_room(database):
            return
        is_quick = _now() - started < _SLOW_SECONDS
        query = self._tap(database, execution)
        if is_quick:
            asked = (database, query, execution.connection, execution.statement, copy.copy(execution.parameters))
            self._find_rows(*asked, _FIRST_ROWS)
            if (query.length or 0) > _FIRST_ROWS:
                query.look_further = functools.partial(self._find_rows, *asked, MAX_ROWS)

    def _tap(self, database: _Database, execution: Execution) -> _Query:
        """Take down a statement's result as the agent fetches it."""
        about = {
            "sql": execution.statement.sql,
            "parameters": encode_parameters(execution.parameters),
            "columns": [column[0] for column in execution.cursor.description],
            "after": database.writes.fingerprint,
        }
        query = _Query(about, keeps_result=execution.scope.turn is None)
        with self._lock:
            self._queries += 1
            query.about["number"] = self._queries
            database.queries.append(query)

        def on_row(row: Row) -> Row:
            if len(query.fetched) <= MAX_ROWS and not self._is_over and self._has_room(database):
                self._count(row)
                query.fetched.append(row)
                if query.look_further and len(query.fetched) > _FIRST_ROWS:
                    look, query.look_further = query.look_further, None
                    look()
            else:
                query.keeps_result = False
            return row

        Tap(execution.cursor, on_row)
        return query

    def _find_rows(
        self,
        database: _Database,
        query: _Query,
        connection: sqlite3.Connection,
        statement: Statement,
        parameters: Any,
        limit: int = MAX_ROWS,
    ) -> None:
        with contextlib.suppress(sqlite3.Error), tables.looking(connection) as cursor:
            named = database.schema.tables_in(cursor, statement)
            if not named or tables.calls_own_function(cursor, statement):
                return
            database.read_tables.update(table.name for table in named)
            found, query.length = tables.rows_behind(cursor, named, statement, parameters, limit)
            # With a LIMIT, the run's own new rows have pushed older ones out, and those must not seem to be later.
            is_written = any(table.name.lower() in database.written for table in named)
            if query.length <= limit and not ("limit" in statement.words and is_written):
                query.about["keys"] = {
                    table.name: values.encode([list(key) for key in keys])
                    for table, keys in zip(named, found, strict=True)
                }
            behind = {}
            for table, keys in zip(named, found, strict=True):
                last = database.last_numbers.get(table.name)
                if last is not None and table.name.lower() in database.written:
                    keys = [key for key in keys if key[0] <= last]
                rows = tables.read_rows(cursor, table, filter(statement.names, table.columns), keys)
                # What was seen first is from before the agent's own writes.
                by_key = {tuple(row[name] for name in table.key): row for row in (*rows, *query.behind.get(table, ()))}
                behind[table] = list(by_key.values())
                self._rows += len(keys)
            query.behind = behind

    def _count(self, row: Row) -> None:
        self._rows += 1
        self._bytes += sum(len(value) for value in row if isinstance(value, str | bytes))

    def _has_room(self, database: _Database) -> bool:
        if self._queries < _MAX_QUERIES and self._rows < _MAX_ROWS_IN_ALL and self._bytes < _MAX_BYTES:
            return True
        if database.is_memory and not self._is_over:
            self._on_limit(database.name)
        return False

    # Writing

    def _write(self, database: _Database, execution: Execution) -> None:
        statement, tool = execution.statement, running_tool(execution.scope.turn)
        if (statement.verb == "update" or statement.overwriting_insert) and self._has_room(database):
            self._keep_rows_to_change(database, execution)
        given: list[Any] = []

        def on_parameters(parameters: Any) -> None:
            encoded = encode_parameters(parameters)
            database.writes.add(statement.sql, encoded)
            if tool and self._has_room(database):
                self._rows += 1
                given.append(encoded)

        try:
            execution.run(on_parameters)
        except sqlite3.IntegrityError:
            database.inserts[statement.sql] = False
            raise
        finally:
            database.written |= statement.words
        if statement.verb == "insert" and not execution.is_script and self._may_be_unnumbered(database, execution):
            database.inserts.setdefault(statement.sql, True)
        if execution.many is None and not execution.is_script and self._has_room(database):
            if statement.single_insert:
                self._rows += 1
                database.numbers[statement.sql].append(execution.cursor.lastrowid)
            if execution.cursor.description:  # it has a RETURNING clause
                self._tap(database, execution)
        if tool and given:
            about = {"call": call_of(tool), "step": tool.number, "sql": statement.sql, "script": execution.is_script}
            with self._lock:
                database.waiting.append(Entry(Kind.WRITE, database.name, about, given))

    def _may_be_unnumbered(self, database: _Database, execution: Execution) -> bool:
        """Say whether an INSERT gives its rows keys of its own, so that they need not come after the older ones."""
        with tables.looking(execution.connection) as cursor:
            named = database.schema.tables_in(cursor, execution.statement)
        lasts = [database.last_numbers.get(table.name) for table in named]
        return any(last is None or (execution.cursor.lastrowid or last + 1) <= last for last in lasts)

    def _keep_rows_to_change(self, database: _Database, execution: Execution) -> None:
        """Keep the rows that a statement is about to change, since it may work from their values."""
        many = execution.many if isinstance(execution.many, list | tuple) else ()
        given = [execution.parameters] if execution.many is None else many
        if execution.is_script or (database.has_just_begun and database.name.startswith(IN_MEMORY)):
            return
        with contextlib.suppress(sqlite3.Error), contextlib.ExitStack() as stack:
            connection = execution.connection
            if database.has_just_begun:
                with within(None):
                    connection = sqlite3.connect(os.path.join(self._folder, database.name), timeout=0)
                stack.callback(connection.close)
            cursor = stack.enter_context(tables.looking(connection))
            for select, parameters in selects_before(cursor, database.schema, execution.statement, given):
                if not self._has_room(database):
                    return
                about = {"sql": select.sql, "parameters": encode_parameters(parameters)}
                query = _Query(about, keeps_result=False, is_before_write=True)
                self._find_rows(database, query, connection, select, parameters)
                with self._lock:
                    self._queries += 1
                    about["number"] = self._queries
                    database.queries.append(query)

    # Storing

    def new_entries(self, was_written_before: Callable[[str], bool] | None = None) -> list[Entry]:
        """Return what is new of each database that is memory. `was_written_before` is given at the run's end."""
        self._is_over = was_written_before is not None
        entries: list[Entry] = []
        with self._lock:
            for database in list(self._databases.values()):
                if database.is_memory or (
                    was_written_before and database.is_read and was_written_before(database.name)
                ):
                    entries += self._entries_of(database)
        return entries

    def _entries_of(self, database: _Database) -> Iterator[Entry]:
        name = database.name
        about = {
            "last": database.last_numbers,
            "versions": database.versions,
            "marks": database.marks,
            "outside_tools": database.used_outside_tools,
        }
        if about != database.described:
            database.described = about
            yield Entry(Kind.DATABASE, name, about, database.schema.objects)
        due = [
            one for one in database.queries if one.stored is None or (self._is_over and one.stored != len(one.fetched))
        ]
        yield from _new_rows(database, due)
        yield from (_entry_of_query(database, query) for query in due)
        yield from database.waiting
        database.waiting = []
        if self._is_over and (inserts := [sql for sql, succeeded in database.inserts.items() if succeeded]):
            yield Entry(Kind.INSERT, name, {}, inserts)
        for sql, numbers in database.numbers.items() if self._is_over else ():
            yield Entry(Kind.NUMBERS, name, {"sql": sql}, numbers)


def _new_rows(database: _Database, queries: list[_Query]) -> Iterator[Entry]:
    """Yield the rows behind these queries that are not stored yet, in one entry for each table."""
    new: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for query in queries:
        for table, rows in query.behind.items():
            for row in rows if query.is_before_write else _among_results(rows, list(query.fetched)):
                stored = database.stored_rows[table.name, tuple(row[column] for column in table.key)]
                if not stored.issuperset(row):
                    stored.update(row)
                    new[table.name].append(row)
    for name, rows in new.items():
        yield Entry(Kind.ROWS, database.name, {"table": name}, values.encode(rows))


def _entry_of_query(database: _Database, query: _Query) -> Entry:
    fetched = list(query.fetched)
    query.stored = len(fetched)
    about = query.about
    items: list[Any] = []
    if query.keeps_result:
        # By column, so that a secret is known by its name.
        names = [f"{index} {column}" for index, column in enumerate(about["columns"])]
        items, opaque = values.snapshot([dict(zip(names, row, strict=True)) for row in fetched])
        if not opaque:
            about = about | {"result": "part" if (query.length or 0) > len(fetched) else "whole"}
    return Entry(Kind.QUERY, database.name, about, items if "result" in about else [])


def _among_results(rows: list[dict[str, Any]], fetched: list[Row]) -> list[dict[str, Any]]:
    """Return the rows that the agent got something of. A sort, a join or a count comes to others on its way."""
    if len(rows) <= max(len(fetched), 1):
        return rows
    contents = [{value for value in row.values() if value is not None} for row in rows]
    holders: dict[Any, list[int]] = defaultdict(list)
    for index, content in enumerate(contents):
        for value in content:
            holders[value].append(index)
    kept: set[int] = set()
    for result in fetched:
        shared = {value for value in result if isinstance(value, str | bytes | int | float) and value in holders}
        if any(isinstance(value, str | bytes) for value in shared):  # a number alone may be a count
            rarest = min((holders[value] for value in shared), key=len)
            most = max(len(contents[index] & shared) for index in rarest)
            kept.update([index for index in rarest if len(contents[index] & shared) == most][: len(fetched)])
    return [rows[index] for index in sorted(kept)]


def _marks_of(cursor: sqlite3.Cursor, schema: Schema) -> dict[str, dict[str, int]]:
    marks = {name: schema.numbers_by_key(cursor, name, limit=_MAX_MARKED_ROWS + 1) for name in schema.table_names}
    return {name: numbers for name, numbers in marks.items() if 0 < len(numbers) <= _MAX_MARKED_ROWS}


def _changed_lately(path: str) -> bool:
    """Say whether the database has been written since this process began."""
    for part in (path, f"{path}-wal"):
        with contextlib.suppress(OSError):
            if (info := os.stat(part)).st_size and info.st_mtime > _LOADED_AT:
                return True
    return False


def _now() -> float:
    with within(None):
        return time.perf_counter()
