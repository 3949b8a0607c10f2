"""The hooks on `sqlite3`. Connections and cursors stay SQLite's own, so that the agent sees no difference.

Every statement passes through `execute` or its siblings, of a cursor or of a connection. Rows cannot be hooked, since
a cursor is iterated in C. They are seen by a `Tap`, which stands in as the cursor's row factory.
"""

from __future__ import annotations

import re
import sqlite3
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from blackbox.capture.hooks import Original, raises_for_agent
from blackbox.capture.memory import tables
from blackbox.capture.memory.statements import parse
from blackbox.engine.observers import Observer
from blackbox.engine.scope import active
from blackbox.engine.session import session_of

Row = tuple[Any, ...]
Target = sqlite3.Cursor | sqlite3.Connection
# The descriptor that holds a cursor's real row factory, taken before the patch hides it.
_row_factory: Any = vars(sqlite3.Cursor)["row_factory"]
_TABLE_READ = re.compile(r"\b(?:from|join)\s+[\"`\[]?(\w+)", re.IGNORECASE)
_OWN_PACKAGES = ("blackbox.", "blackbox_cli.", "blackbox_importers.")
# Between a hook and the code that called `execute` are `run_hook` and the stand-in.
_FRAMES_TO_CALLER = 4
_MAX_WATCHED = 1000
# The ids of the connections on which the agent has set a callback. They cannot be weakly referenced.
watched_connections: set[int] = set()


class Execution:
    """One statement of the agent's, on its way to SQLite."""

    # The cursor that has its result, once it has run.
    cursor: sqlite3.Cursor

    def __init__(self, original: Original, target: Target, sql: str, parameters: Any = ()) -> None:
        scope = active()
        assert scope
        self.scope = scope
        self.statement = parse(sql)
        self.parameters = parameters
        self.connection = target.connection if isinstance(target, sqlite3.Cursor) else target
        self._target = target
        # For `executemany`, its rows of parameters. For `executescript`, the statement is the whole script.
        self.many: Iterable[Any] | None = None
        self.is_script = False
        self._original = original

    def tell_tools(self) -> None:
        """Have the tables that it reads or writes noted, since they are hidden inputs of tools."""
        session = session_of(self.scope)
        if not self.writes and self.scope.turn:
            session.opened.reading_tables(self.scope, _TABLE_READ.findall(self.statement.sql))
        elif self.writes and session.rerun and not session.must_follow_recording:
            session.opened.writing_tables(self.statement.words)

    @property
    def writes(self) -> bool:
        if self.is_script:
            return bool(self.statement.words & {"into", "update", "delete"})
        return self.statement.writes

    def run(self, on_parameters: Callable[[Any], None] | None = None, sql: str | None = None) -> None:
        """Execute it, or else this `sql` in its place, and show `on_parameters` each row of parameters."""
        self.tell_tools()
        sql = sql or self.statement.sql
        if self.many is not None:
            rows = _shown(self.many, on_parameters) if on_parameters else self.many
            self.cursor = self._original(self._target, sql, rows)
            return
        self.cursor = self._original(self._target, sql, *([] if self.is_script else [self.parameters]))
        if on_parameters:
            on_parameters(self.parameters)


def _shown(rows: Iterable[Any], on_parameters: Callable[[Any], None]) -> Iterator[Any]:
    for row in rows:
        yield row
        on_parameters(row)


class WatchesDatabases(Observer):
    def execute(self, execution: Execution) -> None:
        """Have the statement executed, or answer it otherwise."""
        raise NotImplementedError


class Tap:
    """Gives each row of a cursor to `on_row`, and what that returns to the agent's own row factory."""

    def __init__(self, cursor: sqlite3.Cursor, on_row: Callable[[Row], Row]) -> None:
        self.factory = _row_factory.__get__(cursor)
        self._on_row = on_row
        _row_factory.__set__(cursor, self)

    @raises_for_agent
    def __call__(self, cursor: sqlite3.Cursor, row: Row) -> Any:
        row = self._on_row(row)
        return row if self.factory is None else self.factory(cursor, row)


def hide_tap(descriptor: Any) -> property:
    """Return a `row_factory` attribute that shows and sets the agent's own factory, behind any tap."""

    def get(cursor: sqlite3.Cursor) -> Any:
        factory = descriptor.__get__(cursor)
        return factory.factory if isinstance(factory, Tap) else factory

    def put(cursor: sqlite3.Cursor, factory: Any) -> None:
        if isinstance(tap := descriptor.__get__(cursor), Tap):
            tap.factory = factory
        else:
            descriptor.__set__(cursor, factory)

    return property(get, put)


def _watcher_of(target: Target, args: tuple[Any, ...], kwargs: dict[str, Any]) -> WatchesDatabases | None:
    """Return who is to see this call, if anyone. A cursor's earlier tap is done with either way."""
    if isinstance(target, sqlite3.Cursor) and isinstance(tap := _row_factory.__get__(target), Tap):
        _row_factory.__set__(target, tap.factory)
    scope = active()
    if scope is None or scope.in_request or kwargs or not args or not isinstance(args[0], str):
        return None
    if sys._getframe(_FRAMES_TO_CALLER).f_globals.get("__name__", "").startswith(_OWN_PACKAGES):
        return None
    session = session_of(scope)
    return None if session.closed else session.observer(WatchesDatabases)


def execute(original: Original, target: Target, /, *args: Any, **kwargs: Any) -> Any:
    watcher = _watcher_of(target, args, kwargs)
    if watcher is None or len(args) > 2:
        return original(target, *args, **kwargs)
    execution = Execution(original, target, *args)
    watcher.execute(execution)
    return execution.cursor


def execute_many(original: Original, target: Target, /, *args: Any, **kwargs: Any) -> Any:
    watcher = _watcher_of(target, args, kwargs)
    if watcher is None or len(args) != 2 or not (isinstance(args[1], Iterable) and parse(args[0]).writes):
        return original(target, *args, **kwargs)
    execution = Execution(original, target, args[0])
    execution.many = args[1]
    watcher.execute(execution)
    return execution.cursor


def execute_script(original: Original, target: Target, /, *args: Any, **kwargs: Any) -> Any:
    watcher = _watcher_of(target, args, kwargs)
    if watcher is None or len(args) != 1:
        return original(target, *args, **kwargs)
    execution = Execution(original, target, args[0])
    execution.is_script = True
    watcher.execute(execution)
    return execution.cursor


def set_trace_callback(original: Original, connection: sqlite3.Connection, /, trace_callback: Any) -> Any:
    return original(connection, _for_the_agent_only(connection, trace_callback))


def set_progress_handler(original: Original, connection: sqlite3.Connection, /, progress_handler: Any, n: int) -> Any:
    return original(connection, _for_the_agent_only(connection, progress_handler), n)


def set_authorizer(original: Original, connection: sqlite3.Connection, /, authorizer_callback: Any) -> Any:
    return original(connection, _for_the_agent_only(connection, authorizer_callback))


def _for_the_agent_only(connection: sqlite3.Connection, callback: Any) -> Any:
    """Return a callback that does not hear of our own queries, and lets them go on."""
    if callback is None:
        return None
    if len(watched_connections) > _MAX_WATCHED:
        watched_connections.clear()
    watched_connections.add(id(connection))
    return lambda *args: sqlite3.SQLITE_OK if tables.is_looking() else callback(*args)
