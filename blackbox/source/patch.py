"""Another version of a project's source, as the files that differ, and the separate changes between two versions."""

from __future__ import annotations

import codecs
import contextlib
import difflib
import functools
import hashlib
import io
import json
import re
import tokenize
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from blackbox.trace.errors import UsageError
from blackbox.trace.source import Site, is_project_path

# Unlike `splitlines`, this leaves a form feed inside its line, as git and Python do.
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)


class Version(Protocol):
    """One version of the source, such as a run's `Snapshot`."""

    @property
    def paths(self) -> Sequence[str]: ...

    def text(self, path: str, /) -> str | None: ...


@dataclass(frozen=True)
class SourcePatch:
    """By path in the project, each file's whole new text, or None for a file that is removed.

    A text is saved as the file that it replaces is: in its encoding, and with its line endings unless it has its own.
    """

    files: Mapping[str, str | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for path in self.files:
            if not is_project_path(path):
                raise UsageError(f"`{path}` is not a path inside the project, so it cannot be patched.")

    @functools.cached_property
    def key(self) -> str:
        return hashlib.sha256(json.dumps(sorted(self.files.items())).encode()).hexdigest()[:16]

    def then(self, later: SourcePatch) -> SourcePatch:
        """Return the patch that makes this change first, and the later one on top of it."""
        return SourcePatch({**self.files, **later.files})

    def diff(self, before: Tree, context: int = 3) -> str:
        """Return the patch as a unified diff, which `git apply` and `patch -p1` take in the project's folder."""
        parts: list[str] = []
        for path, text in sorted(self.files.items()):
            old = before.data(path)
            parts += _unified_diff(path, old, None if text is None else saved_like(text, old), context)
        return "".join(parts)


@dataclass(frozen=True)
class Tree:
    """A project's files as they are on the disk, with a patch laid over them."""

    root: Path
    patch: SourcePatch = field(default_factory=SourcePatch)

    @property
    def paths(self) -> list[str]:
        """Return the paths of the patch. The disk is not searched for others."""
        return sorted(self.patch.files)

    def patched(self, patch: SourcePatch) -> Tree:
        return Tree(self.root, self.patch.then(patch))

    def data(self, path: str) -> bytes | None:
        on_disk = None
        with contextlib.suppress(OSError):
            on_disk = (self.root / path).read_bytes()
        if path not in self.patch.files:
            return on_disk
        text = self.patch.files[path]
        return None if text is None else saved_like(text, on_disk)

    def text(self, path: str) -> str | None:
        data = self.data(path)
        return None if data is None else text_of(data)


@dataclass(frozen=True)
class Hunk:
    """Some neighbouring lines that differ between two versions of a file."""

    # Its first line in the later version. Where lines were only removed, the line that has taken their place.
    site: Site
    old: tuple[str, ...]
    new: tuple[str, ...]
    # How many lines of the later version come before it.
    start: int
    # The earlier version has no such file.
    adds_file: bool = False


def hunks(before: Version, after: Version) -> list[Hunk]:
    """Return the smallest separate changes between two versions, in the order of their files and lines.

    A file that `after` lacks is left out. A run's source holds what the run used, so the file may well have been there.
    """
    found = []
    for path in sorted(after.paths):
        old_text, new_text = before.text(path), after.text(path)
        if new_text is None or old_text == new_text:
            continue
        old, new = lines_of(old_text or ""), lines_of(new_text)
        for old_lines, start, end in _changed_lines(old, new):
            line = min(start + 1, max(len(new), 1))
            site = Site(path, line, new[line - 1].strip() if new else "")
            found.append(Hunk(site, tuple(old_lines), tuple(new[start:end]), start, adds_file=old_text is None))
    return found


def undoing(chosen: Iterable[Hunk], after: Version) -> SourcePatch:
    """Return the patch that takes these hunks out of the version that has them, and leaves the others in."""
    files: dict[str, str | None] = {}
    # From the bottom up, so that the lines above keep their places.
    for hunk in sorted(chosen, key=lambda hunk: (hunk.start, len(hunk.new)), reverse=True):
        path = hunk.site.file
        lines = lines_of(files.get(path, after.text(path)) or "")
        lines[hunk.start : hunk.start + len(hunk.new)] = hunk.old
        files[path] = None if hunk.adds_file else "".join(lines)
    return SourcePatch(files)


def _changed_lines(old: list[str], new: list[str]) -> Iterator[tuple[list[str], int, int]]:
    """Yield the old lines of each change, and where the lines that replace them start and end."""
    for kind, old_start, old_end, start, end in _opcodes(old, new):
        if kind == "equal":
            continue
        # Lines that were replaced one for one are separate changes, although they are neighbours.
        if old_end - old_start == end - start:
            for offset in range(end - start):
                yield [old[old_start + offset]], start + offset, start + offset + 1
        else:
            yield old[old_start:old_end], start, end


def _opcodes(old: list[str], new: list[str]) -> Sequence[tuple[str, int, int, int, int]]:
    """Compare lines, whichever way each of them ends."""
    old, new = ([line.replace("\r\n", "\n") for line in lines] for lines in (old, new))
    return difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()


def lines_of(text: str) -> list[str]:
    return _LINE.findall(text)


def is_same_text(one: str | None, other: str | None) -> bool:
    """Say whether two versions of a file differ in nothing but their line endings."""
    if one is None or other is None:
        return one is other
    return one.replace("\r\n", "\n") == other.replace("\r\n", "\n")


def text_of(data: bytes) -> str:
    mark, encoding = _encoding_of(data)
    return data.removeprefix(mark).decode(encoding, errors="replace")


def saved_like(text: str, old: bytes | None) -> bytes:
    """Return the text as the bytes of a file that replaces `old`."""
    mark, encoding = _encoding_of(old or b"")
    text = text.removeprefix("\ufeff")
    if old and b"\r" in old and "\r" not in text:
        text = _with_endings_of(lines_of(text_of(old)), lines_of(text))
    try:
        return mark + text.encode(encoding)
    except UnicodeEncodeError as error:
        raise UsageError(f"A file that is saved as {encoding} cannot hold {text[error.start]!r}.") from None


def _encoding_of(data: bytes) -> tuple[bytes, str]:
    """Return a file's byte-order mark and its encoding. Latin-1 is the last resort, since it loses no byte."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return mark, encoding
    try:
        declared, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        data.decode(declared)
    except (SyntaxError, UnicodeError, LookupError):
        return b"", "latin-1"
    return b"", declared


def _with_endings_of(old: list[str], new: list[str]) -> str:
    """End each line that has stayed as it ended before, and the others as most lines did."""
    usual = "\r\n" if 2 * sum(line.endswith("\r\n") for line in old) >= len(old) else "\n"
    lines = []
    for kind, old_start, old_end, start, end in _opcodes(old, new):
        if kind == "equal":
            lines += old[old_start:old_end]
        else:
            lines += [line.replace("\n", usual) for line in new[start:end]]
    return "".join(lines)


def _unified_diff(path: str, old: bytes | None, new: bytes | None, context: int) -> Iterator[str]:
    old_name = "/dev/null" if old is None else _name_in_diff(f"a/{path}")
    new_name = "/dev/null" if new is None else _name_in_diff(f"b/{path}")
    for line in difflib.unified_diff(_lines_in_diff(old), _lines_in_diff(new), old_name, new_name, n=context):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _name_in_diff(name: str) -> str:
    """End a name that has a space with a tab, as git does, or `patch` would stop at the space."""
    return f"{name}\t" if " " in name else name


def _lines_in_diff(data: bytes | None) -> list[str]:
    """Return lines that give the file's very bytes when they are written as UTF-8. No such tool reads UTF-16."""
    if data is None:
        return []
    if _encoding_of(data)[1].startswith(("utf-16", "utf-32")):
        return lines_of(text_of(data))
    return lines_of(data.decode(errors="surrogateescape"))
