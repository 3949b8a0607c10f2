"""`fsck --salvage`: putting a sound store in the place of a damaged one."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import sqlite3
import time
from pathlib import Path

from blackbox.store import database, index
from blackbox.store.maintenance.pacing import only_job
from blackbox.store.maintenance.pages import Pages
from blackbox.store.maintenance.rebuilding import Rebuilder, Salvaged
from blackbox.store.maintenance.sweeping import sweep
from blackbox.store.maintenance.verifying import verify_store
from blackbox.store.schema import FORMAT
from blackbox.store.store import Store
from blackbox.trace.errors import StoreError

DAMAGED = f"{database.FILE}.damaged-"
# The folder in which the new store is made.
DRAFT = f"{DAMAGED}draft"
_PATIENCE_SECONDS = 120
_LOCK_WAIT_SECONDS = 30
# A format that is further ahead than this is taken for a damaged header.
_FUTURE_FORMATS = 20


def salvage_store(store: Store) -> Salvaged | None:
    """Replace a damaged store with what can be saved of it, and keep the damaged file. Return None if it is sound."""
    path, draft = store.folder / database.FILE, store.folder / DRAFT
    refusal = None
    try:
        if not verify_store(store).problems:
            return None
    except StoreError as error:
        if not path.is_file():
            raise
        if not error.__cause__:  # SQLite could read it, and it said that it is not ours to open
            refusal = error
    with only_job(store, _PATIENCE_SECONDS), contextlib.ExitStack() as held:
        shutil.rmtree(draft, ignore_errors=True)
        held.callback(shutil.rmtree, draft, ignore_errors=True)
        try:
            # These are closed last: closing any descriptor of a file drops this process's locks on it.
            file = held.enter_context(path.open("rb"))
            if refusal and FORMAT < int.from_bytes(file.read(64)[60:]) <= FORMAT + _FUTURE_FORMATS:
                raise refusal
            _keep_writers_out(path, held)
            log = held.enter_context(_log_of(path).open("rb")) if _log_of(path).exists() else None
            report = _rebuild(Pages(file, log), draft)
            if refusal and not report.saved:
                raise refusal
            index.discard(store.folder)
            report.damaged_file = str(_swap(path, draft / database.FILE))
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"Cannot salvage the store in {store.folder}: {error}. Put that right first.") from None
    return report


def _log_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")


def _keep_writers_out(path: Path, held: contextlib.ExitStack) -> None:
    """Take the write lock. If the file is too damaged for that, no other program can write to it either."""
    connection = sqlite3.connect(path, timeout=_LOCK_WAIT_SECONDS, isolation_level=None)
    held.callback(connection.close)
    try:
        connection.execute("BEGIN IMMEDIATE")
    except (sqlite3.DatabaseError, UnicodeError) as error:
        if database.is_busy(error):
            raise


def _rebuild(pages: Pages, draft: Path) -> Salvaged:
    with database.connected(draft, create=True) as connection:
        connection.execute("PRAGMA synchronous = FULL")
        with database.transaction(connection):
            report = Rebuilder(connection).rebuild(pages.rows())
        sweep(connection)
    return report


def _swap(path: Path, new: Path) -> Path:
    """Put the new file at `path`, and return where the old one is kept. At no moment is there none."""
    moment = time.strftime("%Y%m%d-%H%M%S")
    names = (path.with_name(DAMAGED + moment + "+" * count) for count in itertools.count())
    kept = next(name for name in names if not name.exists())
    status = path.stat()
    new.chmod(status.st_mode & 0o777)
    if hasattr(os, "chown"):
        with contextlib.suppress(PermissionError):  # an administrator may be salvaging a service's store
            os.chown(new, status.st_uid, status.st_gid)
    try:
        os.link(path, kept)
    except OSError:  # some file systems have no links
        shutil.copy2(path, kept)
    # A program that opened the new file with the old log would mix the two. The lock keeps it out until that is gone.
    with contextlib.closing(sqlite3.connect(new, isolation_level=None)) as lock:
        lock.execute("PRAGMA locking_mode = EXCLUSIVE")
        lock.execute("BEGIN EXCLUSIVE")
        with contextlib.suppress(FileNotFoundError):
            _log_of(path).replace(_log_of(kept))
        new.replace(path)
        for ending in ("wal", "shm"):
            path.with_name(f"{path.name}-{ending}").unlink(missing_ok=True)
    return kept
