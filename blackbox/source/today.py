"""A run's project as it is today: where it is, which of its files were edited, and where their lines have gone."""

from __future__ import annotations

import difflib
import functools
import re
from pathlib import Path
from typing import Literal, NamedTuple

from blackbox.source.patch import Tree
from blackbox.source.project import hash_file
from blackbox.source.recovery import changed_files
from blackbox.store.secrets import PLACEHOLDER
from blackbox.trace.run import Trace
from blackbox.trace.source import LINE_END, Site


class LineToday(NamedTuple):
    """What has become of a line in a file that was edited."""

    # `kept` in its place, `moved`, `edited` or removed, `unknown` if the run has no text to go by, or its file `gone`.
    state: Literal["kept", "moved", "edited", "unknown", "gone"]
    # Where it is now, or else the place nearest to where it was.
    line: int


class ProjectToday:
    """Compares the source of a run with the files in the folder `root`."""

    def __init__(self, recording: Trace, root: Path) -> None:
        self.root = root
        self._recording = recording
        # By path, the present hash of each file that is no longer as the run found it. One that is gone has none.
        self.edited = {path: hash_file(str(root / path)) for path in sorted(changed_files(recording, root))}
        self._compare = functools.cache(self._compare_file)

    def find(self, site: Site) -> LineToday | None:
        """Return what has become of a line, or None if its file is as it was."""
        if site.file not in self.edited:
            return None
        if self.edited[site.file] is None:
            return LineToday("gone", site.line)
        lines, blocks = self._compare(site.file)
        block = next((block for block in blocks if block[1] < site.line <= block[2]), None)
        if block is None or not site.text:
            return LineToday("unknown", site.line)
        kind, old_start, _, start, end = block
        line = start + site.line - old_start
        if kind != "equal":
            nearest = max(min(line, max(end, start + 1), len(lines)), 1)
            # It may have been moved far, or be stored without a secret or without the words that the run did not use.
            new_lines = [n for kind, _, _, start, end in blocks if kind != "equal" for n in range(start + 1, end + 1)]
            found = [number for number in new_lines if _could_be(site.text, lines[number - 1].strip())]
            if not found:
                return LineToday("edited", nearest)
            line = min(found, key=lambda number: abs(number - nearest))
        return LineToday("kept" if line == site.line else "moved", line)

    def _compare_file(self, path: str) -> tuple[list[str], list[tuple[str, int, int, int, int]]]:
        """Return a file's present lines, and the blocks in which they equal the recorded ones or differ from them."""
        source = self._recording.source
        lines = LINE_END.split(Tree(self.root).text(path) or "")
        return lines, list(difflib.SequenceMatcher(None, source.lines(path) if source else [], lines).get_opcodes())


def _could_be(stored: str, line: str) -> bool:
    """Say whether a line is the stored one, in which anything may stand for a secret or for a run of blanks."""
    first, *others = re.split(r"\0| {2,}", PLACEHOLDER.sub("\0", stored))
    if not others:
        return line == first
    if not (line.startswith(first) and line.endswith(others[-1])):
        return False
    position = len(first)
    for part in others:
        position = line.find(part, position)
        if position < 0:
            return False
        position += len(part)
    return True
