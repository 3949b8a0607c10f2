"""The files that have changed since they were last accounted for, and what each change reaches."""

from __future__ import annotations

import itertools
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from blackbox.engine.project import project_root
from blackbox.evidence.claims import ClaimBook
from blackbox.source import syntax
from blackbox.source.project import Disk, Ground, hash_file
from blackbox.store import Store, log
from blackbox.workspace.rules import SkipRules

# A file's hash under "", and for Python the hash of each of its units. None for a file that is gone.
FileState = dict[str, str | None] | None
# The version of a file that is not there.
GONE = "gone"
_MAX_FILES = 20_000
# These units overlap the others, so a change to them says nothing new.
_SUMMARY_UNITS = {syntax.FILE, syntax.MODULE, syntax.DOCS}


def project_files(root: Path, store: Path) -> Iterator[str]:
    """Yield the files that git would keep, without any that hold secrets."""
    rules = SkipRules(str(root), store)
    for folder, folders, names in os.walk(root):
        here = Path(folder).relative_to(root)
        folders[:] = sorted(name for name in folders if not rules.skips((here / name).as_posix(), True))
        for name in sorted(names):
            path = (here / name).as_posix()
            if os.path.isfile(Path(folder, name)) and not rules.skips(path, False):
                yield path


def file_state(path: Path) -> FileState:
    if not path.is_file() or (whole := hash_file(str(path))) is None:
        return None
    state: dict[str, str | None] = {"": whole}
    if path.suffix == ".py" and (source := syntax.parse(path.read_bytes())):
        state |= {unit: source.hash(unit) for unit in source.units if unit not in _SUMMARY_UNITS}
    return state


def version_of(state: FileState) -> str:
    """Return a text that names a file's content, or its absence."""
    return (state or {}).get("") or GONE


def latest_reports(connection: sqlite3.Connection) -> dict[str, log.Entry]:
    """Return, by path, the entry of the log that last accounted for each file."""
    return {path: entry for entry in log.read(connection, "report") for path in entry["files"]}


def take_baseline(connection: sqlite3.Connection, store: Store, who: str) -> None:
    """Count the project as it is now as accounted for, unless there is a baseline already."""
    if connection.execute("SELECT 1 FROM log WHERE subject = 'edits' AND kind = 'baseline'").fetchone():
        return
    root = project_root(store.folder)
    paths = itertools.islice(project_files(root, store.folder), _MAX_FILES)
    log.append(connection, who, "baseline", "edits", {"files": {path: file_state(root / path) for path in paths}})


def unreported_edits(store: Store, *, versions: bool = False) -> list[dict[str, Any]]:
    """Return each file that has changed with no report, and the runs and claims that rest on what changed in it.

    With `versions`, each also has the `version` by which `Gate.report_versions` knows it.
    """
    with store.open() as connection:
        entries = log.read(connection, "baseline", "report")
        book = ClaimBook(connection)
    root = project_root(store.folder)
    disk = Disk(store.folder)
    grounds = store.grounds()
    has_baseline = any(entry["kind"] == "baseline" for entry in entries)

    known: dict[str, FileState] = {}
    if not has_baseline:  # then all that is known is what runs rested on
        for _, ground in reversed(grounds):
            known |= {path: {"": file_hash} for path, file_hash in ground["files"].items()} | ground["code"]
    for entry in entries:
        known |= entry["files"]
    # Only if every file was known can a file or a function be called new.
    knows_all = has_baseline and len(known) < _MAX_FILES
    paths = set(known)
    if knows_all:
        paths.update(project_files(root, store.folder))

    written = {(path, file["hash"]) for _, ground in grounds for path, file in ground["wrote"].items()}
    written |= {(path, None) for path, _ in written}  # deleting a run's output is no edit either
    edits = []
    for path in sorted(paths):
        before = known.get(path) or {}
        current_hash = disk.hash(str(root / path))
        if current_hash == before.get("") or (path, current_hash) in written:
            continue
        edits.append(
            {
                "file": path,
                "change": _kind_of_change(before, current_hash),
                "functions": _changed_units(before, file_state(root / path) or {}, knows_all),
                "runs": [run for run, ground in grounds if _reaches(path, ground, disk)],
                "claims": _claims_reached(path, book, disk),
            }
        )
        if versions:
            edits[-1]["version"] = current_hash or GONE
    return edits


def _kind_of_change(before: dict[str, str | None], current_hash: str | None) -> str:
    if current_hash is None:
        return "deleted"
    return "modified" if before else "added"


def _changed_units(before: dict[str, str | None], after: dict[str, str | None], with_new: bool) -> list[str]:
    units = set(before)
    if with_new:
        units.update(after)
    changed = sorted(unit for unit in units - {"", *_SUMMARY_UNITS} if before.get(unit) != after.get(unit))
    if not before:
        changed = [unit for unit in changed if unit != syntax.SCRIPT]
    return list(dict.fromkeys(unit.removesuffix("()") for unit in changed))


def _reaches(path: str, ground: Ground | None, disk: Disk) -> bool:
    """Say whether what has changed in a file is part of a ground."""
    if not ground or not (path in ground["code"] or path in ground["files"] or ground["depends"]):
        return False
    return any(change["file"] == path for change in disk.changes(ground))


def _claims_reached(path: str, book: ClaimBook, disk: Disk) -> list[str]:
    reached: set[str] = set()
    for claim in book.in_order():
        if reached.intersection(claim.on) or _reaches(path, book.latest_ground(claim), disk):
            reached.add(claim.id)
    return [claim.id for claim in book.standing() if claim.id in reached]
