"""The files, folders and tables that each tool reads, and whether a fork would find them as the tool did."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Iterable, Iterator

from blackbox.engine.observers import Observer
from blackbox.engine.scope import Scope, Turn, current, within
from blackbox.store.secrets import SECRET_FILE
from blackbox.trace.content import digest
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.user_code import is_library_file

_MAX_FOR_A_TOOL = 200
# A larger file goes by its size and its two ends.
_WHOLE_UP_TO = 1 << 20
_NO_INPUT = re.compile(r"[/\\](?:\.git|__pycache__|\.\w*cache)\b|\.pyc?$|^/(?:dev|proc|sys|etc|usr|run)/")
_TABLE = "table "
_WRITTEN = "written"


class Opened(Observer):
    def __init__(self, store: str, recording: Trace | None) -> None:
        self._store = store
        self._recording = recording
        # What the code of this run has written: files by their path, and the words of its SQL.
        self._files_written: set[str] = set()
        self._words_written: set[str] = set()

    def file_opening(self, path: str, flags: int) -> None:
        writes = bool(flags & (os.O_WRONLY | os.O_RDWR))
        if writes and self._recording:
            self._files_written |= {path, os.path.dirname(path)}
        turns = _tools_around(current.get())
        if not turns or not self._is_input(path):
            return
        name = _name_of(path)
        if turns := [turn for turn in turns if name not in turn.opened]:
            mark = _WRITTEN if flags & (os.O_WRONLY | os.O_TRUNC) else _fingerprint(path)
            for turn in turns:
                turn.opened[name] = mark

    def folder_listing(self, path: str) -> None:
        self.file_opening(path, os.O_RDONLY)

    def reading_tables(self, scope: Scope, names: Iterable[str]) -> None:
        for turn in _tools_around(scope):
            turn.opened |= {_TABLE + name.lower(): "" for name in names}

    def writing_tables(self, names: Iterable[str]) -> None:
        """Take note of a write that the run makes after it has left its recording. `names` may have other words too."""
        self._words_written.update(names)

    def _is_input(self, path: str) -> bool:
        if _NO_INPUT.search(path) or is_library_file(path) or path.startswith(self._store):
            return False
        return not SECRET_FILE.fullmatch(os.path.basename(path))

    def changed_since(self, step: Step, *, by_this_run: bool) -> Iterator[tuple[str, bool]]:
        """Yield what the step read and is not the same now, each with whether that is certain."""
        for name, mark in step.outcome.get("opened", {}).items() if step.kind == "tool" else ():
            if name.startswith(_TABLE) and not mark:
                if name.removeprefix(_TABLE) in self._words_written:
                    yield name, False
                continue
            path = os.path.abspath(name)
            if mark == _WRITTEN or _fingerprint(path) == mark:
                continue
            # What the recording itself went on to write is no news to it.
            if path in self._files_written or not (by_this_run or self._was_written_when_recorded(name)):
                yield name, True

    def _was_written_when_recorded(self, name: str) -> bool:
        assert self._recording
        written = {*(self._recording.ground or {}).get("wrote", ())}
        for step in self._recording.steps:
            opened = step.outcome.get("opened", {}) if step.kind == "tool" else {}
            written |= {other for other, mark in opened.items() if mark == _WRITTEN}
        return name in written or name in {os.path.dirname(other) or os.curdir for other in written}


def _tools_around(scope: Scope | None) -> list[Turn]:
    turns = []
    turn = scope.turn if scope else None
    while turn:
        if turn.call.kind == "tool" and len(turn.opened) < _MAX_FOR_A_TOOL:
            turns.append(turn)
        turn = turn.parent
    return turns


def _name_of(path: str) -> str:
    """Return a path as it is kept: from the working folder if it is inside, since a project may be moved."""
    with contextlib.suppress(OSError, ValueError):
        relative = os.path.relpath(path)
        return path if relative.startswith(os.pardir) else relative
    return path


def _fingerprint(path: str) -> str:
    with within(None), contextlib.suppress(OSError):
        info = os.stat(path)
        if stat.S_ISDIR(info.st_mode):
            names = sorted(name for name in os.listdir(path) if not name.startswith((".", "__pycache__")))
            return digest(os.fsencode("/".join(names))).hex()[:8]
        if not stat.S_ISREG(info.st_mode):
            return "no file"
        with open(path, "rb") as file:
            start = file.read(_WHOLE_UP_TO // 2)
            file.seek(max(info.st_size - _WHOLE_UP_TO // 2, len(start)))
            return digest(b"%d %s%s" % (info.st_size, start, file.read(_WHOLE_UP_TO // 2))).hex()[:8]
    return "absent"
