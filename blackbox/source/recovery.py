"""Getting back the files that a run rested on, as a patch that takes today's project to them.

A stored file may lack its secrets, or the parts of a document that the run did not use. Those come from the
environment and from today's file. Failing that, the file comes from git. The run has each file's hash to go by.
"""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from blackbox.sandbox import sqlite_merge
from blackbox.source.patch import SourcePatch, Tree, is_same_text, lines_of, saved_like, text_of
from blackbox.source.project import files_matching, hash_file
from blackbox.store.redaction import Redactor
from blackbox.store.secrets import PLACEHOLDER
from blackbox.trace.events import Left, Remembered
from blackbox.trace.origin import relocated
from blackbox.trace.run import Trace
from blackbox.trace.source import hash_bytes, is_project_path

_GIT_SECONDS = 10
_MAX_TEXT_BYTES = 4 << 20
# How far a line of a document may have moved, and still be found.
_NEARBY_LINES = 200


@dataclass
class RecordedSource:
    """How a run's source differs from the project as it is now."""

    # What takes today's files back to it.
    patch: SourcePatch = field(default_factory=SourcePatch)
    # By path, why a file that has changed cannot be had as it was.
    lost: dict[str, str] = field(default_factory=dict)

    @property
    def changed(self) -> list[str]:
        return sorted({*self.patch.files, *self.lost})

    @property
    def lost_code(self) -> list[str]:
        return sorted(path for path in self.lost if path.endswith(".py"))


def recover(recording: Trace, root: Path, redactor: Redactor) -> RecordedSource:
    files: dict[str, str | None] = {}
    lost = {}
    today = Tree(root)
    for path, wanted in changed_files(recording, root).items():
        text = _recover_file(recording, today, path, wanted, redactor)
        if text is None:
            lost[path] = _why_lost(recording, path)
        elif not is_same_text(text, today.text(path)):
            files[path] = text
    return RecordedSource(SourcePatch(files | dict.fromkeys(_new_matches(recording, root))), lost)


def changed_files(recording: Trace, root: Path) -> dict[str, str]:
    """Return, by path, the recorded hash of each file of the run's source that is no longer as it was."""
    ground = recording.ground or {}
    hashes = dict(ground.get("files", {})) | {path: units[""] for path, units in ground.get("code", {}).items()}
    if recording.source:
        hashes |= {path: file.hash for path, file in recording.source.files.items()}
    left_out = _not_source(recording, root)
    return {
        path: wanted
        for path, wanted in hashes.items()
        if is_project_path(path)
        and os.path.realpath(root / path) not in left_out
        and Path(os.path.realpath(root / path)).is_relative_to(root)
        and not path.endswith((".db", ".sqlite", ".sqlite3"))
        and hash_file(str(root / path)) != wanted
        and not sqlite_merge.is_database(str(root / path))
    }


def _not_source(recording: Trace, root: Path) -> set[str]:
    """Return the real paths of the run's memory and its outputs, and of what its tools worked on in its workspace."""
    origin = relocated(recording)
    folder = origin.get("folder", str(root))
    paths = {str(root / path) for path in (recording.ground or {}).get("wrote", ())}
    paths |= {os.path.join(folder, event.name) for event in recording.events_of(Remembered)}
    paths |= {os.path.join(folder, name) for event in recording.events_of(Left) for name in event.files}
    if workspace := origin.get("workspace") or recording.workspace:
        tools = [step for step in recording.steps if step.kind == "tool"]
        used = {os.path.join(folder, name) for step in tools for name in step.outcome.get("opened", ())}
        used |= {str(root / path) for path in (recording.ground or {}).get("files", ()) if path.endswith(".py")}
        paths |= {path for path in used if Path(os.path.realpath(path)).is_relative_to(workspace)}
        paths |= {os.path.join(workspace, change.path) for step in recording.steps for change in step.files}
    return set(map(os.path.realpath, paths))


def _new_matches(recording: Trace, root: Path) -> Iterator[str]:
    """Yield the files that were added where the run read every file, as it may a folder of documents."""
    ground = recording.ground or {}
    known = {*ground.get("files", ()), *ground.get("code", ()), *ground.get("wrote", ())}
    memory = {os.path.dirname(path) for path in _not_source(recording, root)}
    for pattern in filter(is_project_path, ground.get("depends", ())):
        for path in files_matching(str(root), pattern):
            if path not in known and is_project_path(path) and str((root / path).parent) not in memory:
                yield path


def _recover_file(recording: Trace, today: Tree, path: str, wanted: str, redactor: Redactor) -> str | None:
    snapshot = recording.source
    stored = snapshot.text(path) if snapshot and snapshot.is_whole else None
    if snapshot is None or stored is None:
        return _from_git(today.root, (snapshot.commit if snapshot else None) or "HEAD", path, wanted)
    if snapshot.is_exact(path):
        return stored
    now = today.text(path) or ""
    refilled = _completed(redactor.refill(stored), now, _with_any_secret)
    for text in (refilled, _completed(refilled, now, _with_any_blanks, _filled_from_both_ends)):
        if wanted in (hash_bytes(snapshot.encode(path, text)), hash_bytes(saved_like(text, today.data(path)))):
            return text
    if (text_in_git := _from_git(today.root, snapshot.commit or "HEAD", path, wanted)) is not None:
        return text_in_git
    # Code is stored whole, so only a secret that has been replaced since can keep it from its hash.
    return refilled if path.endswith(".py") and not PLACEHOLDER.search(refilled) else None


def _completed(
    stored: str,
    today: str,
    pattern_of: Callable[[str], re.Pattern[str] | None],
    mend: Callable[[str, str], str] | None = None,
) -> str:
    """Return the stored text, with a nearby line of today's for each line that has gaps, if one fits around them.

    Where none fits, `mend` is given the line and the one that stands in its place today.
    """
    lines, candidates = lines_of(stored), lines_of(today)
    shift = 0
    for number, line in enumerate(lines):
        if pattern := pattern_of(line):
            nearby = (number + shift + side * away for away in range(_NEARBY_LINES) for side in (1, -1))
            places = (place for place in nearby if 0 <= place < len(candidates))
            if (found := next((one for one in places if pattern.fullmatch(candidates[one])), None)) is not None:
                lines[number], shift = candidates[found], found - number
            elif mend and 0 <= number + shift < len(candidates):
                lines[number] = mend(line, candidates[number + shift])
    return "".join(lines)


def _with_any_secret(line: str) -> re.Pattern[str] | None:
    around = PLACEHOLDER.sub("\0", line).split("\0")
    return re.compile(".+?".join(map(re.escape, around))) if len(around) > 1 else None


def _with_any_blanks(line: str) -> re.Pattern[str] | None:
    return re.compile(".".join(map(re.escape, line.split(" ")))) if "  " in line else None


def _filled_from_both_ends(stored: str, today: str) -> str:
    """Fill the blanks of a line in which a sentence has been edited: those before it, and those after it."""

    def agreeing(old: str, new: str) -> int:
        blanks = {place for gap in re.finditer("  +", old) for place in range(*gap.span())}
        pairs = enumerate(zip(old, new, strict=False))
        return next((place for place, (a, b) in pairs if a != b and place not in blanks), min(len(old), len(new)))

    start = agreeing(stored, today)
    end = agreeing(stored[start:][::-1], today[start:][::-1])
    return today[:start] + stored[start : len(stored) - end] + today[len(today) - end :]


def _from_git(root: Path, commit: str, path: str, wanted: str) -> str | None:
    if not re.fullmatch(r"HEAD|[0-9a-f]{40,64}", commit):
        return None
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        command = ["git", "cat-file", "blob", f"{commit}:./{path}"]
        data = subprocess.run(command, cwd=root, capture_output=True, timeout=_GIT_SECONDS).stdout
        # A checkout may have given it other line endings than git keeps.
        for form in (data, data.replace(b"\n", b"\r\n")) if len(data) <= _MAX_TEXT_BYTES else ():
            if hash_bytes(form) == wanted and "\0" not in (text := text_of(form)):
                return text
    return None


def _why_lost(recording: Trace, path: str) -> str:
    stored = recording.source.text(path) if recording.source and recording.source.is_whole else None
    if stored is None:
        return "it was not kept with the run, and git does not have that version"
    if secret := PLACEHOLDER.search(stored):
        name = secret["name"]
        return f"it held a secret, which is not kept{f'. Set ${name} to put that back' if name else ''}"
    return "only the parts that the run used were kept, and git does not have that version"
