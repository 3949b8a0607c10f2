"""What a session has of memory: a `MemoryRecorder` in a recording, and a `MemoryRecall` in a re-run."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections import defaultdict
from pathlib import Path

from blackbox.capture.memory.cursors import Execution, WatchesDatabases
from blackbox.capture.memory.customers import Customers
from blackbox.capture.memory.database_recall import DatabaseRecall
from blackbox.capture.memory.databases import IN_MEMORY, DatabaseRecorder
from blackbox.capture.memory.entries import (
    Entry,
    Kind,
    call_of,
    entries_of,
    guarded,
    name_of,
    newly_served,
    running_tool,
)
from blackbox.capture.memory.file_recall import FileRecall
from blackbox.capture.memory.files import FileRecorder, fingerprint_of
from blackbox.engine.call import Call
from blackbox.engine.log import EventLog
from blackbox.engine.project import Later
from blackbox.engine.rules import Permissions
from blackbox.engine.scope import current, within
from blackbox.sandbox import confinement
from blackbox.store import Store
from blackbox.store.secrets import SECRET_FILE
from blackbox.trace import values
from blackbox.trace.content import Blob
from blackbox.trace.errors import BlackboxError
from blackbox.trace.events import Left, Remembered, Rewound
from blackbox.trace.reasons import UnseenKind
from blackbox.trace.run import Trace

# In place of a fingerprint: a database's content changes without its file's, and the other way round.
_A_DATABASE = "database"
_OF_DATABASES = (Kind.DATABASE, Kind.QUERY, Kind.ROWS, Kind.WRITE, Kind.INSERT, Kind.NUMBERS, Kind.UNWRITTEN)
_OF_FILES = (Kind.FILE, Kind.EDIT, Kind.FOLDER)
# What a run that came from a file may not put in place, since the agent or Python would run it.
_CODE = re.compile(r"(?:^|[/\\])\.|\.(?:py[cwd]?|pth|so|dll|dylib|sh|pkl|pickle|toml|cfg|ini|ya?ml)$", re.IGNORECASE)


def _working_folder() -> str:
    try:
        return os.getcwd()
    except OSError:
        return os.sep


class MemoryRecorder(WatchesDatabases):
    """Adds what the run has read from its memory to its events, before each step and at its end."""

    def __init__(self, log: EventLog, store: Path, workspace: str | None, customers: Customers) -> None:
        self._log = log
        self._store = store
        self._customers = customers
        self._folder = _working_folder()
        # A workspace is kept whole, by other means.
        left_out = [os.path.realpath(store), *filter(None, [workspace])]
        on_limit = functools.partial(_report_limit, log)
        self._databases = DatabaseRecorder(self._folder, left_out, on_limit)
        self._files = FileRecorder(self._folder, left_out, log.redactor, on_limit, customers)

    def execute(self, execution: Execution) -> None:
        self._databases.execute(execution)

    def file_opening(self, path: str, flags: int) -> None:
        scope = current.get()
        self._files.opening(path, flags, running_tool(scope.turn if scope else None))

    def folder_listing(self, path: str) -> None:
        self._files.listing(path)

    def step_starting(self, number: int, call: Call) -> None:
        with guarded(self._log):
            self._store_entries([*self._databases.new_entries(), *self._files.new_entries()])

    def output_known(self, output: Blob) -> None:
        self._customers.usage.output = output.data

    def run_ending(self, log: EventLog) -> None:
        with guarded(self._log):
            self._store_entries(self._databases.new_entries(self._was_written_before))
            self._store_entries(self._databases.unwritten(self._tables_written_before))
            self._store_entries(self._files.new_entries(self._was_left_by_a_run))
            if left := self._files.left() | dict.fromkeys(self._databases.written, _A_DATABASE):
                fields = {"files": left, "created": self._files.created(), "tables": self._databases.written_tables}
                log.emit(Left(**log.redactor.redact(fields)), durable=False)

    def _store_entries(self, entries: list[Entry]) -> None:
        for entry in entries:
            self._log.emit(entry.to_event(self._log.redactor), durable=False)

    def _was_written_before(self, name: str) -> bool:
        path = os.path.join(self._folder, name)
        return _how_it_was_left(self._store, name, _stamp_of(path)) == _A_DATABASE

    def _tables_written_before(self, name: str) -> list[str]:
        with contextlib.suppress(BlackboxError):
            return Store(self._store).written_tables().get(name, [])
        return []

    def _was_left_by_a_run(self, path: str) -> bool:
        left = _how_it_was_left(self._store, name_of(path, self._folder), _stamp_of(path))
        return left is not None and left == fingerprint_of(path)


def _report_limit(log: EventLog, name: str) -> None:
    log.unseen(UnseenKind.MEMORY, f"it read more of {name} than is kept with a run")


@functools.lru_cache(maxsize=4096)
def _how_it_was_left(store: Path, name: str, stamp: object) -> str | None:
    """Ask the store, once for each `stamp` of the file, so that a prompt costs each later run nothing."""
    with contextlib.suppress(BlackboxError):
        return Store(store).how_it_was_left(name)
    return None


def _stamp_of(path: str) -> tuple[tuple[int, int], ...]:
    stamps = []
    for part in (path, f"{path}-wal"):
        with contextlib.suppress(OSError), within(None):
            info = os.stat(part)
            stamps.append((info.st_size, info.st_mtime_ns))
    return tuple(stamps)


class MemoryRecall(WatchesDatabases):
    """Gives a re-run the memory of its recording."""

    def __init__(self, log: EventLog, recording: Trace, permissions: Permissions, later: Later) -> None:
        self._log = log
        self._recording = recording
        self._folder = _working_folder()
        self._served: set[int] = set()
        # By path, how each file stood after it was last changed here, and not by the agent.
        self._restored: dict[str, object] = {}
        # Those among them that lack what was written to the real one after the recording.
        self._behind: list[str] = []
        with within(None):
            entries = self._entries = self._usable(recording, permissions, later.files)
            databases: dict[str, list[Entry]] = defaultdict(list)
            for entry in entries:
                if entry.kind == Kind.UNWRITTEN:
                    entry.items = [table for table in entry.items if table not in later.tables.get(entry.name, ())]
                if entry.kind in _OF_DATABASES:
                    databases[entry.name].append(entry)
            rebuild = values.read if recording.imported else values.rebuild
            self._databases = DatabaseRecall(log, self._folder, databases, rebuild)
            self._files = FileRecall(log, self._folder, [entry for entry in entries if entry.kind in _OF_FILES])

    def restore(self, *, is_new_process: bool) -> None:
        """Put the memory back among the re-run's private files. A re-run that has none leaves the real ones alone."""
        if confinement.current:
            with within(None):
                self._restore(self._recording, is_new_process)
        elif names := sorted({entry.name for entry in self._entries if entry.kind == Kind.FILE and entry.items}):
            self._log.note(f"Without a sandbox, memory is not put back: {', '.join(names)} is read as it is now.")

    def _usable(self, recording: Trace, permissions: Permissions, later_files: list[str]) -> list[Entry]:
        entries = list(entries_of(recording, self._log.redactor, (*_OF_DATABASES, *_OF_FILES)))
        # Nothing tells when an agent finds that a file does not exist, so a run has no record of these.
        unknown = [name for name in set(later_files) - {entry.name for entry in entries} if not _CODE.search(name)]
        entries += [Entry(Kind.FILE, name, {"form": "absent"}) for name in unknown]
        if permissions.allows_tools:
            # A tool that acts for real has to see the world as it is, unless the agent's own code rests on it.
            names = {entry.name for entry in entries if entry.about.get("outside_tools")}
            entries = [entry for entry in entries if entry.name in names or entry.name.startswith(IN_MEMORY)]
        if confinement.current and (staged := confinement.current.staged):  # that version is what is being tried
            entries = [one for one in entries if os.path.realpath(os.path.join(self._folder, one.name)) not in staged]
        if recording.imported:
            entries = [entry for entry in entries if _may_come_from_a_file(entry)]
        return entries

    def _restore(self, recording: Trace, is_new_process: bool) -> None:
        left = {name: mark for event in recording.events_of(Left) for name, mark in event.files.items()}
        today = {name: fingerprint_of(os.path.join(self._folder, name)) for name in left if left[name] != _A_DATABASE}
        paths = [*self._files.restore(), *self._databases.rewind_files(is_new_process=is_new_process)]
        if confinement.covers_process():
            self._databases.rewind_in_memory()
        self._note_restored(paths)
        names = {name_of(path, self._folder): path for path in paths}
        self._behind = [path for name, path in names.items() if today.get(name, "") not in (left.get(name), None)]

    def _note_restored(self, paths: list[str]) -> None:
        self._restored |= {path: _stamp_of(path) for path in paths}

    def execute(self, execution: Execution) -> None:
        self._databases.execute(execution)

    def step_ending(self, number: int) -> None:
        for step in newly_served(self._log.trace, number, self._served):
            with within(None):
                self._databases.served(call_of(step))
                self._note_restored(self._files.served(call_of(step)))

    def run_ending(self, log: EventLog) -> None:
        if self._restored:
            untouched = [path for path, stamp in self._restored.items() if _stamp_of(path) == stamp]
            log.emit(Rewound(behind=self._behind, untouched=untouched), durable=False)


def inherit_memory(log: EventLog, recording: Trace) -> None:
    """Give a fork the memory of its parent, since it starts from the same."""
    for event in recording.events:
        if isinstance(event, Remembered | Left):
            log.emit(event.replace(), durable=False)


def _may_come_from_a_file(entry: Entry) -> bool:
    """Say whether a run that came from a file may put this back: data, inside the working folder."""
    if entry.name.startswith(IN_MEMORY):
        return True
    if os.path.isabs(entry.name) or _CODE.search(entry.name) or SECRET_FILE.fullmatch(os.path.basename(entry.name)):
        return False
    return entry.about.get("form") != "base64" and not entry.about.get("script")
