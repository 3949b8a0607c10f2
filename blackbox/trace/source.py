"""The project's files as a run found them, and places in those files."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from blackbox.trace.content import Blob, Chain
from blackbox.trace.events import Event, SourceKept

# Python counts lines by these alone, and not by all that `str.splitlines` knows.
LINE_END = re.compile(r"\r\n|\r|\n")
# It stands for the content of a file, on its way to a process that has that file already.
_KNOWN = Blob.of({"known": True})


def hash_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def is_project_path(path: object) -> bool:
    """Say whether a path stays inside the folder that it is joined to, on every system, and out of git's own files."""
    if not isinstance(path, str) or re.search(r"[\\\0]|^[A-Za-z]:", path):
        return False
    return all(part.rstrip(". ").lower() not in ("", ".git") for part in path.split("/"))


@dataclass(frozen=True)
class Site:
    """A line of the project. `file` is relative to it, `line` counts from 1, and `text` is empty if it was not kept."""

    file: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def to_json(self) -> dict[str, Any]:
        return {"file": self.file, "line": self.line, "text": self.text}


class SourceFile(NamedTuple):
    # Of the file's real bytes, as in the run's `ground`.
    hash: str
    # `{"source"}`, the redacted text, with its `encoding` unless that is plain UTF-8.
    content: Blob


class Snapshot:
    """The project's files that a run rested on, and the git commit that was checked out."""

    def __init__(self, event: SourceKept) -> None:
        self.event = event
        self.commit = event.commit
        # False if it holds only the cited lines, as an export does, or if the storing of source was turned off.
        self.is_whole = event.whole
        self._lines: dict[str, list[str]] = {}

    def __repr__(self) -> str:
        return f"<Snapshot of {len(self.files)} files, commit {self.commit}>"

    @classmethod
    def of(cls, files: dict[str, SourceFile], commit: str | None = None, *, whole: bool = True) -> Snapshot:
        paths = sorted(files)
        refs = {
            "paths": Blob.of([[path, files[path].hash] for path in paths]),
            "files": Chain(None, [files[path].content for path in paths]),
        }
        return cls(SourceKept(commit=commit, whole=whole, refs=refs))

    @classmethod
    def of_texts(cls, texts: dict[str, str], commit: str | None = None) -> Snapshot:
        """Return a snapshot of these texts, by path, as they are. Nothing is redacted."""
        files = {path: SourceFile(hash_bytes(text.encode()), Blob.of({"source": text})) for path, text in texts.items()}
        return cls.of(files, commit)

    @cached_property
    def files(self) -> dict[str, SourceFile]:
        """Return the files by path. A path that leads out of the project is never among them."""
        refs = self.event.refs
        entries = zip(refs["paths"].value, refs["files"].added, strict=True)
        return {path: SourceFile(name, content) for (path, name), content in entries if is_project_path(path)}

    @property
    def paths(self) -> list[str]:
        return list(self.files)

    def text(self, path: str) -> str | None:
        """Return a file's redacted text, with its own line endings and without a BOM. Every line is in its place."""
        file = self.files.get(path)
        text: str | None = file.content.value.get("source") if file else None
        return text

    def encode(self, path: str, text: str) -> bytes:
        """Return a text as this file would hold it: in its encoding, and with its BOM if it had one."""
        file = self.files.get(path)
        return text.encode(file.content.value.get("encoding", "utf-8") if file else "utf-8", "replace")

    def original(self, path: str) -> bytes | None:
        """Return the very bytes that the file had, or None if anything in it was redacted or left out."""
        text = self.text(path)
        if text is None:
            return None
        data = self.encode(path, text)
        return data if self.matches(path, data) else None

    def is_exact(self, path: str) -> bool:
        """Say whether the stored text is the whole file, with nothing redacted."""
        return self.original(path) is not None

    def matches(self, path: str, data: bytes) -> bool:
        """Say whether these bytes, such as the file's on the disk today, are what the file held in the run."""
        return self.has(path, hash_bytes(data))

    def has(self, path: str, file_hash: str) -> bool:
        """Say whether it holds the version of a file that has this hash."""
        return path in self.files and self.files[path].hash == file_hash

    def lines(self, path: str) -> list[str]:
        """Return a file's lines without their endings. The list is shared: never edit it."""
        if path not in self._lines:
            text = self.text(path)
            self._lines[path] = [] if text is None else LINE_END.split(text)
        return self._lines[path]

    def site(self, path: str, line: int) -> Site | None:
        lines = self.lines(path)
        if not 1 <= line <= len(lines):
            return None
        return Site(path, line, lines[line - 1].strip())

    def only(self, cited: Iterable[tuple[str, int]]) -> Snapshot:
        """Return a snapshot that has just these lines, each named by its file and number, with empty ones between."""
        wanted: dict[str, set[int]] = {}
        for path, number in cited:
            if self.site(path, number):
                wanted.setdefault(path, set()).add(number)
        files = {}
        for path, numbers in wanted.items():
            lines = self.lines(path)[: max(numbers)]
            text = "\n".join(line if number in numbers else "" for number, line in enumerate(lines, 1))
            files[path] = SourceFile(self.files[path].hash, Blob.of({"source": text}))
        return Snapshot.of(files, self.commit, whole=False)

    def require_sound(self) -> None:
        """Raise `ValueError` unless it is as Blackbox writes it. Call this on one that came from elsewhere."""
        if self.commit is not None and not re.fullmatch(r"[0-9a-f]{40,64}", str(self.commit)):
            raise ValueError("its source names no commit")
        for path, _ in self.event.refs["paths"].value:
            if not is_project_path(path):
                raise ValueError(f"its source has the path {path!r}, which leads out of the project")
            try:
                self.encode(path, self.files[path].content.value["source"])
            except (LookupError, AttributeError, TypeError):
                raise ValueError(f"its source has no text for {path!r}") from None

    def to_json(self) -> dict[str, Any]:
        return {"commit": self.commit, "paths": self.paths, "is_whole": self.is_whole}


def cited_by_step(sites: Blob) -> list[tuple[str, int]]:
    """Return the file and line of a step's `called_at` and `defined_at`."""
    return [(file, line) for name in ("stack", "def") for file, line in sites.value.get(name, ())[:1]]


def without_known(event: Event, known: Snapshot | None) -> Event:
    """Return the event without the text of the files that are in `known`, for a process that has that snapshot."""
    if not isinstance(event, SourceKept) or known is None:
        return event
    files = dict(Snapshot(event).files)
    for path, file in files.items():
        if path in known.files and file.content.hash == known.files[path].content.hash:
            files[path] = file._replace(content=_KNOWN)
    return event.replace(refs=Snapshot.of(files).event.refs)


def with_known(event: Event, known: Snapshot | None) -> Event:
    """Put back what `without_known` took out."""
    if not isinstance(event, SourceKept) or known is None:
        return event
    files = dict(Snapshot(event).files)
    for path, file in files.items():
        if file.content.hash == _KNOWN.hash and known.has(path, file.hash):
            files[path] = known.files[path]
    return event.replace(refs=Snapshot.of(files).event.refs)
