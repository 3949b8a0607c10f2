"""The files of a marked test, which is replayed in pytest's own process and so has the real ones.

Its temporary folder is new each time, so what a tool left there is written again when the tool is served. No other file
is touched. Those that may make a replay fail are only named.
"""

from __future__ import annotations

import base64
import contextlib
import os
import shutil
import sqlite3
from collections import defaultdict, deque
from pathlib import Path

from blackbox.capture.memory import tables
from blackbox.capture.memory.cursors import Execution, WatchesDatabases
from blackbox.capture.memory.entries import Entry, Kind, call_of, entries_of, guarded, is_inside, name_of, newly_served
from blackbox.capture.memory.files import may_be_memory
from blackbox.engine.call import Call
from blackbox.engine.log import EventLog
from blackbox.engine.observers import Observer
from blackbox.engine.scope import current, within
from blackbox.store.redaction import kept
from blackbox.trace.events import Remembered
from blackbox.trace.run import Trace

_MAX_FILES = 1000
_MAX_FILE = 1 << 20
_MAX_NAMED = 3
_DATABASE = b"SQLite format 3\0"


class ScratchRecorder(WatchesDatabases):
    def __init__(self, log: EventLog, temporary: str | None) -> None:
        self._log = log
        self._temporary = temporary and os.path.realpath(temporary)
        self._folder = os.getcwd()
        # By the number of a running tool, how the folder stood when it began.
        self._before: dict[int, dict[str, object]] = {}
        self._read: set[str] = set()
        # By path, whether a tool wrote it.
        self._written: dict[str, bool] = {}

    def file_opening(self, path: str, flags: int) -> None:
        scope = current.get()
        if not flags & (os.O_WRONLY | os.O_TRUNC):
            self._read.add(path)
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._written.setdefault(path, bool(scope and scope.turn))

    def execute(self, execution: Execution) -> None:
        execution.run()
        if execution.writes:
            with contextlib.suppress(sqlite3.Error), tables.looking(execution.connection) as cursor:
                if path := tables.path_of(cursor):
                    self.file_opening(path, os.O_RDWR)
                    self._written[path] |= execution.scope.turn is not None

    def step_starting(self, number: int, call: Call) -> None:
        if call.kind == "tool" and self._temporary:
            with guarded(self._log):
                self._before[number] = _stamps_in(self._temporary)

    def step_ending(self, number: int) -> None:
        if self._temporary and (before := self._before.pop(number, None)) is not None:
            with guarded(self._log):
                now = _stamps_in(self._temporary)
                for path in sorted(path for path in before | now if before.get(path) != now.get(path)):
                    form, text = self._content_of(path)
                    name = name_of(path, self._temporary)
                    self._emit(Entry(Kind.SCRATCH, name, {"step": number, "form": form}, [text]))

    def _content_of(self, path: str) -> tuple[str, object]:
        if not os.path.isfile(path):
            return "folder" if os.path.isdir(path) else "absent", ""
        if os.path.getsize(path) > _MAX_FILE:
            return "size", ""
        content = Path(path).read_bytes()
        if content.startswith(_DATABASE):  # some of it may be in its log
            with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(path, timeout=0)) as database:
                content = database.serialize()
        ((form, text),) = kept(content, self._log.redactor).value.items()
        return form, text

    def run_ending(self, log: EventLog) -> None:
        with guarded(log):
            for path, by_tool in list(self._written.items())[:_MAX_FILES]:
                is_lasting = os.path.isfile(path) and not is_inside(os.path.realpath(path), self._temporary)
                if is_lasting and may_be_memory(path) and (by_tool or path in self._read):
                    self._emit(Entry(Kind.TOOLS_FILE if by_tool else Kind.TESTS_FILE, name_of(path, self._folder)))

    def _emit(self, entry: Entry) -> None:
        self._log.emit(entry.to_event(self._log.redactor), durable=False)


def _stamps_in(folder: str) -> dict[str, object]:
    stamps: dict[str, object] = {}
    for top, folders, files in os.walk(folder):
        stamps |= {os.path.join(top, name): "folder" for name in folders}
        for name in sorted(name for name in files if not name.endswith(("-shm", "-journal"))):
            path = os.path.join(top, name.removesuffix("-wal"))
            with contextlib.suppress(OSError):
                info = os.stat(os.path.join(top, name))
                stamps[path] = (stamps.get(path), info.st_size, info.st_mtime_ns)
        if len(stamps) > _MAX_FILES:
            break
    return stamps


class ScratchRecall(Observer):
    def __init__(self, log: EventLog, recording: Trace, temporary: str) -> None:
        self._log = log
        self._temporary = os.path.realpath(temporary)
        self._served: set[int] = set()
        by_step: dict[int, list[Entry]] = defaultdict(list)
        for entry in entries_of(recording, log.redactor, [Kind.SCRATCH]):
            by_step[entry.about["step"]].append(entry)
        # By call, what it left each time.
        self._left: dict[str, deque[list[Entry]]] = defaultdict(deque)
        for step in recording.steps if by_step else ():
            if step.kind == "tool":
                self._left[call_of(step)].append(by_step[step.number])

    def step_ending(self, number: int) -> None:
        # What an outer tool left includes the work of those inside it.
        for step in reversed(newly_served(self._log.trace, number, self._served)):
            left = self._left.get(call_of(step))
            for entry in left.popleft() if left else ():
                try:
                    with within(None):
                        self._write(entry)
                except (OSError, sqlite3.Error) as error:
                    self._log.note(f"{entry.name}, which `{step.name}` wrote, could not be written again ({error}).")

    def _write(self, entry: Entry) -> None:
        path, form = Path(os.path.realpath(os.path.join(self._temporary, entry.name))), entry.about["form"]
        if not is_inside(str(path), self._temporary):
            raise OSError("it is outside the test's folder")
        if form == "size":
            raise OSError("it was over 1 MB, or held a secret that could not be hidden")
        if form == "absent":
            return shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        (path if form == "folder" else path.parent).mkdir(parents=True, exist_ok=True)
        if form != "folder":
            _put(path, entry.items[0].encode() if form == "text" else base64.b64decode(entry.items[0]))
        return None


def _put(path: Path, content: bytes) -> None:
    if not (content.startswith(_DATABASE) and path.exists()):
        path.write_bytes(content)
        return
    # The test may have it open, so it goes through SQLite. One in memory must not say that it has a log.
    with contextlib.closing(sqlite3.connect(":memory:")) as source, contextlib.closing(sqlite3.connect(path)) as target:
        source.deserialize(content[:18] + b"\1\1" + content[20:])
        source.backup(target, progress=_refuse_to_wait)


def _refuse_to_wait(status: int, remaining: int, total: int) -> None:
    if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        raise OSError("the test has it locked")


def real_files_at_fault(recording: Trace) -> list[str]:
    """Return sentences on the real files by which a test's replay may differ from its recording."""
    sentences = {
        Kind.TESTS_FILE: "The test reads and writes {}, so its replay finds what earlier runs left there.",
        Kind.TOOLS_FILE: "A tool wrote {} when the test was recorded, and a replay does not run the tool.",
    }
    found = []
    for kind, sentence in sentences.items():
        if names := [event.name for event in recording.events_of(Remembered) if event.kind == kind]:
            found.append(sentence.format(", ".join(names[:_MAX_NAMED])) + " Keep such files under `tmp_path`.")
    return found
