"""Finding the rows that an UPDATE, an upsert or a REPLACE is about to overwrite."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from blackbox.capture.memory import tables
from blackbox.capture.memory.statements import Statement, count_marks, names_in, parse, quoted
from blackbox.capture.memory.tables import Schema, Table

Select = tuple[Statement, Any]


def selects_before(
    cursor: sqlite3.Cursor, schema: Schema, statement: Statement, given: Iterable[Any]
) -> Iterator[Select]:
    """Yield queries for those rows, with their parameters. `given` has the statement's own, for each run of it."""
    insert = statement.overwriting_insert
    for table in schema.tables_in(cursor, statement):
        named = table.columns if statement.replaces else filter(statement.names, table.columns)
        select = f"SELECT {', '.join(map(quoted, named)) or '1'} FROM {quoted(table.name)}"
        for parameters in (one for one in given if isinstance(one, Mapping | list | tuple)):
            if insert is None:
                yield _with_same_condition(select, statement, parameters)
            elif insert["table"].lower() == table.name.lower():
                for key in schema.unique_keys(cursor, table):
                    by_key = parse(f"{select} WHERE {' AND '.join(f'{quoted(name)} = ?' for name in key)}")
                    yield from ((by_key, row) for row in _new_keys(cursor, table, key, insert, parameters))


def _with_same_condition(select: str, update: Statement, parameters: Any) -> Select:
    if update.condition is None:
        return parse(select), ()
    own = parameters if isinstance(parameters, Mapping) else parameters[update.marks_before_condition :]
    return parse(f"{select} {update.sql[slice(*update.condition)]}"), own


def _new_keys(
    cursor: sqlite3.Cursor, table: Table, key: tuple[str, ...], insert: re.Match[str], parameters: Any
) -> list[Any]:
    """Return the values that an INSERT's rows have for a unique key."""
    columns = names_in(insert["columns"]) if insert["columns"] else [name.lower() for name in table.columns]
    if not {name.lower() for name in key} <= set(columns) or tables.calls_own_function(cursor, parse(insert["rows"])):
        return []
    if not isinstance(parameters, Mapping) and (marks := count_marks(insert["rows"])) != count_marks(insert.string):
        parameters = parameters[:marks]
    rows = f"WITH blackbox_new({', '.join(map(quoted, columns))}) AS ({insert['rows']})"
    wanted = ", ".join(f"+{quoted(name)} AS c" for name in key)
    return cursor.execute(f"{rows} SELECT {wanted} FROM blackbox_new", parameters).fetchmany(tables.MAX_ROWS)
