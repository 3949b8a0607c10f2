"""Recording the files that a run uses as memory.

A file is memory if the run reads it and also writes it, if it finds it as an earlier run left it, or if it creates it,
since the agent may have looked whether it exists. A file that is only read is source, and a re-run reads today's.
"""

from __future__ import annotations

import contextlib
import os
import re
import stat
import threading
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from blackbox.capture.memory.customers import Customers
from blackbox.capture.memory.entries import Entry, Kind, call_of, is_inside, name_of
from blackbox.capture.memory.prompts import note_source_file
from blackbox.capture.memory.shared_files import looks_like_json, without_others
from blackbox.engine.scope import within
from blackbox.store.redaction import Redactor, kept
from blackbox.store.secrets import SECRET_FILE
from blackbox.trace.content import digest
from blackbox.trace.step import Step
from blackbox.trace.user_code import is_library_file

_MAX_FILES = 1000
_MAX_FILE = 16 << 20
_MAX_BYTES = 64 << 20
# A larger file is read only once it turns out to be memory.
_READ_AT_ONCE = 1 << 20
# A larger one that a tool creates, and that nothing reads, is the tool's output.
_MAX_NEW_FILE = 64 << 10
_NEVER_MEMORY = re.compile(r"[/\\](?:\.git|__pycache__|node_modules|\.\w+_cache)[/\\]|\.pyc$|^/(?:dev|proc|sys)/")
# A fork's live calls need today's, and the store would have only its placeholder.
_SIGN_IN = re.compile(r"(?<![a-z])(?:tokens?|credentials?|cookies?|o?auth)(?![a-z])", re.IGNORECASE)
_LINE_OR_ITEM = re.compile(r"[^\n}]*[\n}]|[^\n}]+")
_SHORTEST_PIECE = 200


@dataclass
class _File:
    # Its size and time when the run first came to it, or None if it did not exist.
    found: tuple[int, int] | None
    before: bytes | None = None
    # What it held can no longer be had: the run emptied it first, or it is too large.
    is_lost: bool = False
    is_read: bool = False
    is_written: bool = False
    used_outside_tools: bool = False
    # The tool that wrote it last, until what that left has been taken down.
    writer: Step | None = None
    edits: list[tuple[Step, bytes | None]] = field(default_factory=list)
    is_stored: bool = False
    # For one that the run only adds to: a fingerprint of what it held, where the writer began, and what tools added.
    start: str | None = None
    writer_began: int = 0
    additions: list[tuple[Step, bytes]] = field(default_factory=list)

    @property
    def is_only_added_to(self) -> bool:
        return self.start is not None and not self.is_read and not self.is_lost


class FileRecorder:
    def __init__(
        self,
        folder: str,
        left_out: list[str],
        redactor: Redactor,
        on_limit: Callable[[str], None],
        customers: Customers,
    ) -> None:
        self._customers = customers
        self._folder = folder
        self._left_out = left_out
        self._redactor = redactor
        self._on_limit = on_limit
        self._files: dict[str, _File] = {}
        self._listings: dict[str, list[str]] = {}
        self._bytes = 0
        self._lock = threading.RLock()

    def _may_be_memory(self, path: str) -> bool:
        return may_be_memory(path) and not any(is_inside(path, folder) for folder in self._left_out)

    def opening(self, path: str, flags: int, tool: Step | None) -> None:
        """Take note of a file that is about to be opened. One that is replaced or removed counts as emptied."""
        with self._lock, within(None):
            file = self._files.get(path) or self._first_sight(path)
            if file is None:
                return
            reads, writes = not flags & (os.O_WRONLY | os.O_TRUNC), bool(flags & (os.O_WRONLY | os.O_RDWR))
            file.is_read |= reads
            file.used_outside_tools |= tool is None
            if file.writer and file.writer is not tool:
                self._keep_edit(path, file)
            if file.is_read and (writes or file.is_written or (file.found and file.found[0] <= _READ_AT_ONCE)):
                self._keep_content(path, file)
            if writes:
                file.is_lost |= file.before is None and file.found is not None and not flags & os.O_APPEND
                if file.found and file.found[0] <= _MAX_FILE and not (file.is_read or file.is_lost):
                    file.start = file.start or fingerprint_of(path, file.found[0])
                    if file.writer is not tool and os.path.exists(path):
                        file.writer_began = os.path.getsize(path)
                file.is_written, file.writer = True, tool

    def listing(self, folder: str) -> None:
        with self._lock, within(None), contextlib.suppress(OSError):
            if (
                folder not in self._listings
                and len(self._listings) < _MAX_FILES
                and self._may_be_memory(folder + os.sep)
            ):
                self._listings[folder] = sorted(os.listdir(folder))

    def _first_sight(self, path: str) -> _File | None:
        if len(self._files) >= _MAX_FILES or not self._may_be_memory(path):
            return None
        found = None
        with contextlib.suppress(FileNotFoundError):
            info = os.stat(path)
            if not stat.S_ISREG(info.st_mode):
                return None
            found = (info.st_size, info.st_mtime_ns)
        self._files[path] = _File(found)
        return self._files[path]

    def _keep_content(self, path: str, file: _File) -> None:
        """Take down what the file held at first. The run may since have added to it, and nothing else."""
        if file.before is None and file.found and not file.is_lost:
            file.before = self._read(path, file.found[0])
            file.is_lost = file.before is None
            if file.is_lost and file.found[0] > _READ_AT_ONCE:
                self._on_limit(name_of(path, self._folder))

    def _keep_edit(self, path: str, file: _File) -> None:
        writer, file.writer = file.writer, None
        if writer and file.is_only_added_to:
            with contextlib.suppress(OSError), open(path, "rb") as opened:
                opened.seek(file.writer_began)
                if len(added := opened.read(_MAX_NEW_FILE + 1)) > _MAX_NEW_FILE:
                    file.start = None
                file.additions.append((writer, added))
        if writer is None or not (file.is_read or file.found is None):
            return
        if not os.path.exists(path):
            file.edits.append((writer, None))
        elif (size := os.path.getsize(path)) > _MAX_NEW_FILE and not file.is_read:
            file.is_lost = True
        elif (content := self._read(path, size)) is not None:
            file.edits.append((writer, content))

    def _read(self, path: str, size: int) -> bytes | None:
        if size > _MAX_FILE or self._bytes + size > _MAX_BYTES:
            return None
        self._bytes += size
        with contextlib.suppress(OSError), open(path, "rb") as opened:
            return opened.read(size)
        return None

    def new_entries(self, was_left_by_a_run: Callable[[str], bool] | None = None) -> list[Entry]:
        """Return what is new of each file that is memory. `was_left_by_a_run` is given at the run's end."""
        entries: list[Entry] = []
        with self._lock:
            folders = set()
            for path, file in self._files.items():
                if was_left_by_a_run:
                    self._keep_edit(path, file)
                if self._is_memory(path, file, was_left_by_a_run):
                    entries += self._entries_of(path, file, is_last=was_left_by_a_run is not None)
                    folders.add(os.path.dirname(path))
                elif was_left_by_a_run and file.is_only_added_to:
                    entries += self._entries_of_additions(path, file)
                elif was_left_by_a_run and file.before and not file.is_written:
                    note_source_file(name_of(path, self._folder), file.before)
            # The run's own folder holds source too, where a new file has to show.
            for folder in folders & self._listings.keys() - {self._folder} if was_left_by_a_run else ():
                entries.append(Entry(Kind.FOLDER, name_of(folder, self._folder), {}, self._listings[folder]))
        return entries

    def _is_memory(self, path: str, file: _File, was_left_by_a_run: Callable[[str], bool] | None) -> bool:
        if file.is_written:
            is_new = file.found is None and not file.is_lost and was_left_by_a_run is not None
            return file.is_read or (is_new and os.path.exists(path))
        if file.found and was_left_by_a_run and was_left_by_a_run(path):
            self._keep_content(path, file)
            return True
        return False

    def _entries_of(self, path: str, file: _File, *, is_last: bool) -> Iterator[Entry]:
        name = name_of(path, self._folder)
        about = {"outside_tools": file.used_outside_tools}
        # Whose its entries are shows only once the run is over.
        is_json = any(map(looks_like_json, [file.before, *(content for _, content in file.edits)]))
        if is_json and self._customers.mentions.keys and not is_last:
            return
        later = self._read(path, os.path.getsize(path)) if is_json and is_last and os.path.exists(path) else None
        if not file.is_stored and not file.is_lost:
            file.is_stored = True
            yield self._with_own_content(Entry(Kind.FILE, name, about), file.before, later)
        elif is_last and file.used_outside_tools:
            yield Entry(Kind.FILE, name, about)
        for tool, content in file.edits:
            yield self._with_own_content(Entry(Kind.EDIT, name, {"call": call_of(tool)}), content, later)
        file.edits = []

    def _entries_of_additions(self, path: str, file: _File) -> Iterator[Entry]:
        """Yield how long a file was, by which a fork that reads it is spared what later runs added."""
        assert file.found
        name = name_of(path, self._folder)
        about = {
            "outside_tools": file.used_outside_tools,
            "form": "start",
            "length": file.found[0],
            "start": file.start,
        }
        yield Entry(Kind.FILE, name, about)
        for tool, added in file.additions:
            yield self._with_content(Entry(Kind.EDIT, name, {"call": call_of(tool), "adds": True}), added)

    def _with_own_content(self, entry: Entry, content: bytes | None, later: bytes | None) -> Entry:
        if content and self._customers.mentions.keys and (own := without_others(content, later, self._customers)):
            content, has_lines = own
            entry.about = entry.about | {"shared": "lines" if has_lines else "json"}
        return self._with_content(entry, content)

    def _with_content(self, entry: Entry, content: bytes | None) -> Entry:
        stored = {"absent": ""} if content is None else kept(content, self._redactor).value
        ((form, text),) = stored.items()
        entry.about = entry.about | {"form": form}
        if form == "text":
            entry.items = list(_pieces_of(text))
        elif form == "base64":
            entry.items = [text]
        return entry

    def left(self) -> dict[str, str]:
        """Return, by name, a fingerprint of each file that the run has written and that a later run may read."""
        with self._lock:
            written = {path: fingerprint_of(path) for path, file in self._files.items() if file.is_written}
        return {name_of(path, self._folder): mark for path, mark in written.items() if mark}

    def created(self) -> list[str]:
        with self._lock:
            paths = [path for path, file in self._files.items() if file.is_written and file.found is None]
        return [name_of(path, self._folder) for path in paths if os.path.exists(path)]


def may_be_memory(path: str) -> bool:
    name = os.path.basename(path)
    return not (
        _NEVER_MEMORY.search(path) or is_library_file(path) or SECRET_FILE.fullmatch(name) or _SIGN_IN.search(name)
    )


def fingerprint_of(path: str, length: int | None = None) -> str | None:
    """Return a cheap fingerprint of a file or of its first `length` bytes, from the size and the two ends."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        size = size if length is None else min(size, length)
        start = file.read(min(size, _MAX_NEW_FILE))
        file.seek(max(size - _MAX_NEW_FILE, len(start)))
        return digest(b"%d %s%s" % (size, start, file.read(size - file.tell()))).hex()
    return None


def _pieces_of(text: str) -> Iterator[str]:
    """Cut a text where its own content says, so that an edit leaves the pieces around it the same."""
    start = 0
    for part in _LINE_OR_ITEM.finditer(text):
        if part.end() - start >= _SHORTEST_PIECE and zlib.crc32(part.group().encode()) % 4 == 0:
            yield text[start : part.end()]
            start = part.end()
    yield text[start:]
