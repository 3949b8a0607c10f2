"""Making an edit in another version of a file than the one that it was made for."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator
from typing import NamedTuple

from blackbox.source.patch import SourcePatch, Version, lines_of
from blackbox.store.secrets import PLACEHOLDER

_HUNK_HEADER = re.compile(r"@@ -(?P<start>\d+)(?:,(?P<old>\d+))? \+\d+(?:,(?P<new>\d+))? @@")


class _DiffHunk(NamedTuple):
    path: str
    # How many lines of the old file come before it.
    start: int
    # Each with its mark: a space, `-` or `+`.
    lines: list[str]


def plain_text(version: Version, path: str) -> str | None:
    """Return a file's text with `\\n` for `\\r\\n`. A patch made from it is saved with the file's own endings."""
    text = version.text(path)
    if text is None:
        return None
    plain = text.replace("\r\n", "\n")
    return text if "\r" in plain else plain


def carried_over(patch: SourcePatch, made_for: Version, target: Version) -> SourcePatch | None:
    """Return the patch that makes the same edits in `target`, or None if a line that they touch differs there."""
    files: dict[str, str | None] = {}
    for path in patch.files:
        base, theirs = plain_text(made_for, path), plain_text(target, path)
        edited = patch.files[path]
        if base == theirs:
            files[path] = edited
        elif base is None or theirs is None or edited is None:
            return None
        elif (merged := _merge(lines_of(base), lines_of(edited.replace("\r\n", "\n")), lines_of(theirs))) is not None:
            files[path] = merged
        else:
            return None
    return SourcePatch(files)


def _merge(base: list[str], edited: list[str], theirs: list[str]) -> str | None:
    blocks = difflib.SequenceMatcher(None, base, theirs, autojunk=False).get_matching_blocks()
    places = {old + offset: new + offset for old, new, size in blocks for offset in range(size)}
    places |= {-1: -1, len(base): len(theirs)}
    merged = list(theirs)
    changes = difflib.SequenceMatcher(None, base, edited, autojunk=False).get_opcodes()
    for kind, start, end, new_start, new_end in reversed(changes):
        if kind == "equal":
            continue
        # Lines that are added need both their neighbours to be neighbours still.
        touched = range(start, end) if start < end else range(start - 1, start + 1)
        if not all(line in places for line in touched) or len({places[line] - line for line in touched}) > 1:
            return None
        merged[places[start] : places[start] + end - start] = edited[new_start:new_end]
    return "".join(merged)


def read_diff(diff: str, before: Version) -> SourcePatch | None:
    """Return the patch of a unified diff that `SourcePatch.diff` wrote for this version, or None if it does not fit.

    The diff may have been redacted. A secret is then taken from the line that it replaces.
    """
    files: dict[str, str] = {}
    for hunk in reversed(list(_hunks_in(diff))):
        text = files.get(hunk.path, plain_text(before, hunk.path))
        if text is None or (edited := _with_hunk(lines_of(text), hunk)) is None:
            return None
        files[hunk.path] = edited
    return SourcePatch(files) if files else None


def _hunks_in(diff: str) -> Iterator[_DiffHunk]:
    lines = iter(lines_of(re.sub(r"\n\\ No newline at end of file\n", "\0\n", diff.replace("\r\n", "\n"))))
    path = ""
    for line in lines:
        if line.startswith("+++ "):
            path = line[4:].rstrip("\t\n").removeprefix("b/")
        elif header := _HUNK_HEADER.match(line):
            old, new = int(header["old"] or 1), int(header["new"] or 1)
            hunk = _DiffHunk(path, int(header["start"]) - bool(old), [])
            while (old > 0 or new > 0) and (inner := next(lines, "")):
                hunk.lines.append(inner[0] + inner[1:].removeprefix("\ufeff").replace("\0\n", ""))
                old -= inner[0] != "+"
                new -= inner[0] != "-"
            yield hunk


def _with_hunk(lines: list[str], hunk: _DiffHunk) -> str | None:
    secrets: dict[str, str] = {}

    def secret_of(mask: re.Match[str]) -> str:
        return secrets[mask[0]]

    edited, place = lines[: hunk.start], hunk.start
    for line in hunk.lines:
        mark, text = line[0], line[1:]
        if mark == "+":
            if any(mask[0] not in secrets for mask in PLACEHOLDER.finditer(text)):
                return None
            edited.append(PLACEHOLDER.sub(secret_of, text))
            continue
        if place >= len(lines):
            return None
        if mark == " ":
            edited.append(lines[place])
        elif (found := _secrets_behind(text, lines[place])) is not None:
            secrets.update(found)
        else:
            return None
        place += 1
    return "".join(edited + lines[place:])


def _secrets_behind(redacted: str, line: str) -> dict[str, str] | None:
    """Return what each placeholder of a redacted line stands for, or None if it is not that line."""
    around = PLACEHOLDER.sub("\0", redacted).split("\0")
    match = re.fullmatch("(.+?)".join(map(re.escape, around)), line)
    masks = [mask[0] for mask in PLACEHOLDER.finditer(redacted)]
    return dict(zip(masks, match.groups(), strict=True)) if match else None
