"""Writing runs and their steps as plain SQLite tables, for SQL and Datasette. See docs/reference/search.md."""

from __future__ import annotations

import contextlib
import datetime as dt
import os
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from sqlite_utils import Database

from blackbox.store import has_start_time
from blackbox.trace import values
from blackbox.trace.content import dumps
from blackbox.trace.errors import UsageError
from blackbox.trace.providers import Message
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.text import replace_surrogates
from blackbox.trace.transcript import History

# In the file's header. Only a file that has it is ever replaced.
_APPLICATION_ID = int.from_bytes(b"BBXF")
_RUN_COLUMNS: dict[str, type] = {
    "id": str,
    "name": str,
    "started_at": str,
    "status": str,
    "passed": bool,
    "input": str,
    "output": str,
    "error": str,
    "session": str,
    "user": str,
    "tags": str,
    "seconds": float,
    "model_calls": int,
    "tool_calls": int,
    "input_tokens": int,
    "output_tokens": int,
    "cost": float,
    "parent": str,
    "forked_at": int,
    "trial": bool,
    "imported": bool,
    "incomplete": bool,
}
_STEP_COLUMNS: dict[str, type] = {
    "run": str,
    "number": int,
    "kind": str,
    "name": str,
    "started_at": str,
    "status": str,
    "input": str,
    "output": str,
    "error": str,
    "seconds": float,
    "input_tokens": int,
    "output_tokens": int,
    "cached_tokens": int,
    "cost": float,
    "effect": str,
    "source": str,
    "attempts": int,
    "agent": str,
    "parent": int,
    "undone": bool,
}
_SEARCHED = ["name", "input", "output", "error"]


def export_tables(traces: Iterable[Trace], path: str | os.PathLike[str]) -> list[str]:
    """Write the runs to a new database, one at a time, and return their ids."""
    written = []
    with _new_database(path) as connection:
        db = Database(connection, execute_plugins=False)
        _create_tables(db)
        connection.execute("BEGIN")
        for trace in traces:
            _insert(connection, "runs", _RUN_COLUMNS, [_run_row(trace)])
            _insert(connection, "steps", _STEP_COLUMNS, _step_rows(trace))
            _insert(connection, "tags", ["run", "tag"], [[trace.id, tag] for tag in dict.fromkeys(trace.tags)])
            written.append(trace.id)
        connection.execute("COMMIT")
        for table in ("runs", "steps"):
            db.table(table).enable_fts(_SEARCHED)
    return written


def _create_tables(db: Database) -> None:
    of_run = [("run", "runs", "id")]
    runs = db.table("runs").create(_RUN_COLUMNS, pk="id")
    steps = db.table("steps").create(_STEP_COLUMNS, pk=("run", "number"), foreign_keys=of_run)
    tags = db.table("tags").create({"run": str, "tag": str}, pk=("run", "tag"), foreign_keys=of_run)
    runs.create_index(["started_at"])
    runs.create_index(["session"])
    steps.create_index(["name"])
    tags.create_index(["tag"])


def _insert(connection: sqlite3.Connection, table: str, columns: Iterable[str], rows: Iterable[list[Any]]) -> None:
    statement = f"INSERT INTO {table} VALUES ({', '.join('?' for _ in columns)})"
    connection.executemany(statement, ([_as_cell(value) for value in row] for row in rows))


def _as_cell(value: Any) -> Any:
    if isinstance(value, str):
        return replace_surrogates(value)
    return value


def _as_text(value: Any) -> str | None:
    """Return a string as it is, nothing as NULL, and any other value as JSON."""
    if value is None or isinstance(value, str):
        return value
    return dumps(value).decode()


def _time_in(trace: Trace, seconds: float) -> str | None:
    """Return the moment this long after the run began, in UTC, unless its log gave no times."""
    if has_start_time(trace):
        with contextlib.suppress(OverflowError, ValueError, OSError):
            moment = dt.datetime.fromtimestamp(trace.started_at + seconds, dt.UTC)
            return moment.isoformat(timespec="milliseconds")
    return None


def _row(record: Trace | Step, columns: Iterable[str], **worked_out: Any) -> list[Any]:
    """Return a value for each column: one that was worked out, or else the record's attribute of that name."""
    return [worked_out[name] if name in worked_out else getattr(record, name) for name in columns]


def _run_row(trace: Trace) -> list[Any]:
    return _row(
        trace,
        _RUN_COLUMNS,
        started_at=_time_in(trace, 0),
        input=_as_text(values.plain(trace.header("arguments"))),
        output=_as_text(trace.plain_output),
        tags=_as_text(trace.tags),
    )


def _step_rows(trace: Trace) -> Iterator[list[Any]]:
    history = History()
    for step in trace.steps:
        if step.kind == "model":
            given: Any = [_message_to_json(message) for message in history.take(step.request).new]
        else:
            given = step.plain_input
        yield _row(
            step,
            _STEP_COLUMNS,
            run=trace.id,
            started_at=_time_in(trace, step.started),
            input=_as_text(given or step.plain_input),
            output=_as_text(_output_of(step)),
        )


def _message_to_json(message: Message) -> dict[str, Any]:
    entry: dict[str, Any] = {"role": message.role, "text": message.text}
    if message.tool_calls:
        entry["tool_calls"] = [{"name": call.name, "arguments": call.arguments} for call in message.tool_calls]
    return entry


def _output_of(step: Step) -> Any:
    """Return a call's result, a model's text, or the whole reply of a model that called tools."""
    output = step.plain_output or {}
    if output.get("tool_calls"):
        return output
    return output.get("result", output.get("text"))


@contextlib.contextmanager
def _new_database(given: str | os.PathLike[str]) -> Iterator[sqlite3.Connection]:
    """Yield a database that only its owner can read, and that gets its name once it is whole."""
    path = Path(os.path.realpath(Path(given).expanduser()))
    try:
        _check_replaceable(path)
        with tempfile.TemporaryDirectory(prefix=".blackbox-export-", dir=path.parent) as folder:
            draft = Path(folder, "draft.db")
            draft.touch(0o600)
            with contextlib.closing(sqlite3.connect(draft, isolation_level=None)) as connection:
                connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                yield connection
            _check_replaceable(path)
            draft.replace(path)
    except (OSError, sqlite3.Error) as error:
        reason = getattr(error, "strerror", None) or error
        raise UsageError(f"Cannot write {path}: {reason}. Nothing was changed.") from None


def _check_replaceable(path: Path) -> None:
    if path.exists() and not _is_export(path):
        raise UsageError(f"{path} exists, and is not an earlier export. Name another file, or remove it first.")
    for suffix in ("-wal", "-journal"):
        # SQLite would apply it to the new file.
        if Path(f"{path}{suffix}").exists():
            raise UsageError(f"{path}{suffix} shows that a program is changing {path.name}. Close it, or name another.")


def _is_export(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable=1", uri=True)) as connection:
            return bool(connection.execute("PRAGMA application_id").fetchone() == (_APPLICATION_ID,))
    except sqlite3.DatabaseError:
        return False
