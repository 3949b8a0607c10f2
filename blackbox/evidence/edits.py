"""The files that have changed since they were last accounted for, and what each change reaches."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from blackbox.evidence.claims import Book
from blackbox.source import syntax
from blackbox.source.project import Disk, Ground, hash_file, project_root
from blackbox.store import Store, log
from blackbox.workspace.rules import Rules

# A file's hash under "", and for Python each of its units. None for a file that is gone.
State = dict[str, str | None] | None
_MOST = 20_000


def files(root: Path, store: Path) -> Iterator[str]:
    """Those that git would keep, without any that hold secrets."""
    rules = Rules(str(root), store)
    for folder, folders, names in os.walk(root):
        here = Path(folder).relative_to(root)
        folders[:] = sorted(name for name in folders if not rules.skips((here / name).as_posix(), True))
        paths = ((here / name).as_posix() for name in sorted(names) if os.path.isfile(Path(folder, name)))
        yield from (path for path in paths if not rules.skips(path, False))


def state(path: Path) -> State:
    if (whole := hash_file(str(path)) if path.is_file() else None) is None:
        return None
    source = syntax.parse(path.read_bytes()) if path.suffix == ".py" else None
    units = [unit for unit in source.units if unit not in (syntax.FILE, syntax.MODULE, syntax.DOCS)] if source else []
    return {"": whole} | {unit: source.hash(unit) for unit in units if source}


def begin(connection: sqlite3.Connection, store: Store, who: str) -> None:
    """Take the project as it is for accounted, unless that has been done."""
    if not connection.execute("SELECT 1 FROM log WHERE subject = 'edits' AND kind = 'baseline'").fetchone():
        root = project_root(store.folder)
        found = {path: state(root / path) for _, path in zip(range(_MOST), files(root, store.folder), strict=False)}
        log.append(connection, who, "baseline", "edits", {"files": found})


def unreported(store: Store) -> list[dict[str, Any]]:
    with store.open() as connection:
        entries, book = log.read(connection, "baseline", "report"), Book(connection)
    root, disk, grounds = project_root(store.folder), Disk(store.folder), store.grounds()
    known: dict[str, State] = {}
    if not any(entry["kind"] == "baseline" for entry in entries):  # then all that is known is what runs rested on
        for _, ground in reversed(grounds):
            known |= {path: {"": found} for path, found in ground["files"].items()} | ground["code"]
    for entry in entries:
        known |= entry["files"]
    whole = any(entry["kind"] == "baseline" for entry in entries) and len(known) < _MOST
    written = {(path, one["hash"]) for _, ground in grounds for path, one in ground["wrote"].items()}
    outputs = {path for path, _ in written}
    found = []
    for path in sorted({*known, *(files(root, store.folder) if whole else ())}):
        before, now = known.get(path), disk.hash(str(root / path))
        if now == (before or {}).get("") or (path, now) in written or (now is None and path in outputs):
            continue
        after = state(root / path) or {}
        names = {*(before or ()), *(after if whole else ())} - {"", syntax.FILE, syntax.MODULE, syntax.DOCS}
        units = sorted(unit for unit in names if (before or {}).get(unit) != after.get(unit))

        def reaches(ground: Ground | None, path: str = path) -> bool:
            rests = ground is not None and bool(path in ground["code"] or path in ground["files"] or ground["depends"])
            return bool(ground) and rests and any(one["file"] == path for one in disk.changes(ground or {}))

        reached = {
            claim.id
            for claim in book.claims.values()
            if any(reaches(book.grounds.get(one["ground"])) for one in claim.evidence[-1:])
        }
        for claim in book.in_order():
            reached |= {claim.id} if reached & {*claim.on} else set()
        found.append(
            {
                "file": path,
                "change": "deleted" if now is None else "modified" if before else "added",
                "functions": list(dict.fromkeys(unit.removesuffix("()") for unit in units if before or unit[0] != "<")),
                "runs": [run for run, ground in grounds if reaches(ground)],
                "claims": [claim.id for claim in book.standing() if claim.id in reached],
            }
        )
    return found
