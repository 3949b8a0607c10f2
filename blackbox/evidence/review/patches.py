"""A unified diff as two versions of its files.

A patch shows only a few lines around each change. So its files are made whole from the working tree, whether or not it
has been applied there. One that fits neither way is reviewed from the patch's own lines, and the review says so.
"""

from __future__ import annotations

import codecs
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from blackbox.evidence.review.sources import MAX_BYTES, Versions, as_reviewed
from blackbox.trace.errors import UsageError
from blackbox.trace.source import is_project_path

_HUNK = re.compile(r"@@ -(\d{1,7})(?:,(\d{1,7}))? \+(\d{1,7})(?:,(\d{1,7}))? @@")
_COLOURS = re.compile(r"\x1b\[[\d;]*m")
_OLD, _NEW = 0, 1


class _Side(NamedTuple):
    # How many lines of the file come before it.
    start: int
    lines: list[str]


@dataclass
class _FilePatch:
    # None for the side on which the file does not exist.
    old_path: str | None
    new_path: str | None
    hunks: list[tuple[_Side, _Side]] = field(default_factory=list)


def in_patch(root: Path, store: Path, text: str) -> Versions:
    versions = Versions(root, store)
    lines = _COLOURS.sub("", text).replace("\r\n", "\n").removesuffix("\n").split("\n")
    patches = _parse(lines)
    binary = [match[1] for line in lines if (match := re.fullmatch(r"Binary files .* and (?:b/)?(.*) differ", line))]
    if text.strip() and not patches and not binary and not any(line.startswith("diff --git ") for line in lines):
        raise UsageError("This is not a unified diff. Make one with `git diff` or `diff -u`.")
    versions.unreviewed |= dict.fromkeys(binary, "the patch does not show its content")
    for patch in patches:
        old_path, new_path = (path and _in_project(root, path) for path in (patch.old_path, patch.new_path))
        if not all(map(versions.may_read, filter(None, (old_path, new_path)))):
            continue
        old, new = _both_sides(versions, patch, old_path, new_path)
        # In a series of commits, an earlier one may have changed the file already.
        if old_path and versions.after.pop(old_path, None) is None:
            versions.before[old_path] = old
        if new_path:
            versions.after[new_path] = new
    return versions


def _parse(lines: list[str]) -> list[_FilePatch]:
    patches: list[_FilePatch] = []
    is_renamed = False
    position = 0
    while position < len(lines):
        line, following = lines[position], "".join(lines[position + 1 : position + 2])
        position += 1
        if line.startswith("diff "):
            is_renamed = False
        elif line.startswith("rename from ") and following.startswith("rename to "):
            patch = _FilePatch(_path(line.removeprefix("rename from ")), _path(following.removeprefix("rename to ")))
            is_renamed = True
            patches.append(patch)
        elif line.startswith("--- ") and following.startswith("+++ ") and not is_renamed:
            old, new = _path(line[4:]), _path(following[4:])
            patch = _FilePatch(old and old.removeprefix("a/"), new and new.removeprefix("b/"))
            if old and new:  # as with `diff -u agent.py.orig agent.py`
                patch.old_path = patch.new_path
            patches.append(patch)
        elif line.startswith("@@") and patches:
            position = _read_hunk(lines, position, patches[-1])
    return patches


def _path(given: str) -> str | None:
    path = given.split("\t")[0].strip()
    if path.startswith('"'):  # git's quoting of bytes beyond ASCII
        try:
            path = codecs.decode(path[1:-1].encode(), "unicode_escape").encode("latin-1").decode()
        except UnicodeError:
            raise UsageError(f"The patch names a file in a way that cannot be read: {given}") from None
    return None if path == "/dev/null" else path


def _read_hunk(lines: list[str], position: int, patch: _FilePatch) -> int:
    """Add the hunk whose heading is the line before `position`, and return the position after it."""
    damaged = UsageError(f"The hunk at line {position} of the patch is damaged or cut short. Make the patch again.")
    heading = _HUNK.match(lines[position - 1])
    if heading is None:
        raise damaged
    old_start, old_count, new_start, new_count = (int(number or 1) for number in heading.groups())
    old, new = _Side(max(0, old_start - bool(old_count)), []), _Side(max(0, new_start - bool(new_count)), [])
    while len(old.lines) < old_count or len(new.lines) < new_count:
        if position == len(lines) or lines[position][:1] not in ("", " ", "-", "+", "\\"):
            raise damaged
        sign, text = lines[position][:1] or " ", lines[position][1:].removeprefix("\ufeff")
        position += 1
        if sign in " -":
            old.lines.append(text)
        if sign in " +":
            new.lines.append(text)
    patch.hunks.append((old, new))
    return position


def _in_project(root: Path, path: str) -> str:
    """Return a path as the project knows it, without the folders that the patch's maker had above it."""
    parts = path.split("/")
    tails = ("/".join(parts[start:]) for start in range(min(len(parts), 20)))
    for tail in filter(is_project_path, tails):
        if len(tail) < 250 and ((root / tail).is_file() or ("/" in tail and (root / tail).parent.is_dir())):
            return tail
    return path


def _both_sides(versions: Versions, patch: _FilePatch, old_path: str | None, new_path: str | None) -> tuple[str, str]:
    shown = _shown(patch, _OLD), _shown(patch, _NEW)
    if not (old_path and new_path):
        return shown
    # Where both sides fit, one is a part of the other, so the longer one is what the file holds.
    sides = sorted((_OLD, _NEW), key=lambda side: -sum(len(hunk[side].lines) for hunk in patch.hunks))
    for side in sides:
        text = _current_text(versions, (old_path, new_path)[side])
        if text is not None and (other := _apply(patch, text, side)) is not None:
            return (text, other) if side == _OLD else (other, text)
    versions.unreviewed[new_path] = "the patch does not fit the file here, so only the patch's own lines were read"
    return shown


def _current_text(versions: Versions, path: str) -> str | None:
    if path in versions.after:
        return versions.after[path]
    data = versions.on_disk(path) if is_project_path(path) and len(path) < 250 else None
    return as_reviewed(data) if data is not None and len(data) <= MAX_BYTES else None


def _shown(patch: _FilePatch, side: int) -> str:
    """Return one side's lines, each at its number, with empty ones for those that the patch leaves out."""
    lines: list[str] = []
    for hunk in patch.hunks:
        lines += [""] * (hunk[side].start - len(lines)) + hunk[side].lines
    return "".join(f"{line}\n" for line in lines)


def _apply(patch: _FilePatch, text: str, side: int) -> str | None:
    """Turn a text that holds one side of the patch into the other side. Return None if it does not hold it."""
    lines = text.split("\n")
    result: list[str] = []
    position = 0
    for hunk in patch.hunks:
        found = _find(hunk[side], lines, position)
        if found is None:
            return None
        result += lines[position:found] + hunk[1 - side].lines
        position = found + len(hunk[side].lines)
    return "\n".join(result + lines[position:])


def _find(side: _Side, lines: list[str], earliest: int) -> int | None:
    """Return the place of a hunk's lines that is closest to where the patch says they are."""
    places = sorted(range(earliest, len(lines) + 1), key=lambda place: abs(place - side.start))
    return next((place for place in places if lines[place : place + len(side.lines)] == side.lines), None)
