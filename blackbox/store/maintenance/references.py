"""Finding the runs that something rests on, which retention must leave."""

from __future__ import annotations

import os
import re
import sqlite3
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from blackbox.config.settings import Settings
from blackbox.store import lookups
from blackbox.store.blobs import BlobReader
from blackbox.store.events import read_events
from blackbox.store.maintenance.pacing import snapshot
from blackbox.store.store import STORE_FOLDER
from blackbox.trace.content import loads

RUNNING = "running"
WAITING = "waiting"
PINNED = "pinned"
CITED = "claim or decision"
FINDING = "finding"
FORK = "fork"
NEEDED = "needed by a kept run"
NOT_SHIPPED = "not shipped"

# Annotations of these kinds say how their own run went, or are worked out for free. Any other kind is a finding.
PLAIN_KINDS = ("mark", "incident", "lowered")
_NO_FINDINGS = (*PLAIN_KINDS, "ranking")
# A diagnosis does not say which passing runs it compared with, so they are chosen again as `causes/ranking.py` does.
_RUNS_LOOKED_AT = 60
_COMPARED_RUNS = 12
_RUN_ID = re.compile(rb"(?<![0-9a-f])[0-9a-f]{12}(?![0-9a-f])")
_PINNED_RUN = re.compile(rb'"run":\s*"([0-9a-f]+)"')
# A watcher that has not restarted a run this long after its last heartbeat is not going to.
_WATCHED_SECONDS = 3600


def ids_in(data: bytes) -> set[str]:
    """Return all in a JSON text that looks like a run's id. Going by the text finds them in fields of any name."""
    return {found.decode() for found in _RUN_ID.findall(data.replace(b"\\n", b" "))}


def origin_of(connection: sqlite3.Connection, key: int) -> dict[str, Any]:
    """Return where a run came from, as its first event has it. One that is gone has no origin."""
    with snapshot(connection):
        if name := _headers_of(connection, key).get("origin"):
            origin = BlobReader(connection).blob(bytes.fromhex(name)).value
            if isinstance(origin, dict):  # an import may have anything there
                return origin
    return {}


def _headers_of(connection: sqlite3.Connection, key: int) -> dict[str, str]:
    """Return the hashes of what a run began with, by name. Call inside a transaction."""
    if not connection.execute("SELECT 1 FROM runs WHERE key = ? AND events", (key,)).fetchone():
        return {}
    return next(read_events(connection, key)).refs


class References:
    """Says why a run must stay. It reads only what is new each time, so it can be asked again under the write lock."""

    def __init__(self, connection: sqlite3.Connection, folder: Path, settings: Settings) -> None:
        self._connection = connection
        self._ships = bool(
            os.environ.get("BLACKBOX_KAFKA") or "kafka" in settings.tables or (folder / "shipper.live").exists()
        )
        self._named = dict.fromkeys(_pinned_in_files(folder, settings), PINNED)
        self._last_entry = self._last_note = 0
        self._retracted = {name for (name,) in connection.execute("SELECT subject FROM log WHERE kind = 'retract'")}
        self.refresh()

    def refresh(self) -> None:
        """Take in the log's entries and the findings that have been added."""
        execute = self._connection.execute
        for key, kind, subject, data in execute(
            "SELECT key, kind, subject, data FROM log WHERE key > ? ORDER BY key", (self._last_entry,)
        ):
            self._last_entry = key
            if kind != "refusal" and subject not in self._retracted:
                self._keep(ids_in(data), CITED)
        for key, run, kind, data in execute(
            "SELECT key, run, kind, data FROM annotations WHERE key > ? ORDER BY key", (self._last_note,)
        ):
            self._last_note = key
            if kind not in _NO_FINDINGS:
                self._keep(ids_in(data), FINDING)
            if kind == "diagnosis":
                self._keep(self._compared_with(run, loads(data).get("time")), FINDING)

    def after_deleting(self) -> None:
        """Go back to the last annotation that is left, since SQLite gives the keys after it out again."""
        (last,) = self._connection.execute("SELECT coalesce(max(key), 0) FROM annotations").fetchone()
        self._last_note = min(self._last_note, last)

    def _compared_with(self, key: int, moment: float) -> list[str]:
        connection = self._connection
        with snapshot(connection):
            rows = connection.execute(
                "SELECT key, id FROM runs WHERE name = (SELECT name FROM runs WHERE key = ?) AND passed AND NOT trial "
                f"AND superseded_by IS NULL AND started_at <= ? ORDER BY key DESC LIMIT {_RUNS_LOOKED_AT}",
                (key, moment),
            ).fetchall()
            arguments = _headers_of(connection, key).get("arguments")
            rows.sort(key=lambda row: _headers_of(connection, row[0]).get("arguments") != arguments)
        return [run for _, run in rows[:_COMPARED_RUNS]]

    def _keep(self, runs: Iterable[str], reason: str) -> None:
        for run in runs:
            self._named.setdefault(run, reason)

    def reason_to_keep(self, key: int, run: str) -> str | None:
        """Return why a run that has ended must stay, if it must."""
        row = self._connection.execute(
            f"""SELECT
                EXISTS (SELECT 1 FROM facts WHERE name > :pin || id || ' ' AND name < :pin || id || '!'),
                (status = 'held' AND parent IS NULL) OR (status NOT IN ('done', 'error')
                    AND EXISTS (SELECT 1 FROM pulses WHERE run = id AND beat > :watched_since)),
                EXISTS (SELECT 1 FROM annotations WHERE run = :key AND kind NOT IN {_NO_FINDINGS}),
                EXISTS (SELECT 1 FROM runs AS fork WHERE fork.parent = runs.id)
                    OR (parent IS NOT NULL AND NOT trial)
                    OR EXISTS (SELECT 1 FROM runs AS source WHERE source.id = runs.parent),
                :ships AND (shipped < events OR EXISTS (SELECT 1 FROM annotations WHERE run = :key AND NOT shipped))
            FROM runs WHERE key = :key""",
            {"key": key, "pin": lookups.PIN, "ships": self._ships, "watched_since": time.time() - _WATCHED_SECONDS},
        ).fetchone()
        for reason, holds in zip((PINNED, WAITING, FINDING, FORK, NOT_SHIPPED), row or (), strict=False):
            if holds:
                return reason
        return self._named.get(run)


def _pinned_in_files(folder: Path, settings: Settings) -> set[str]:
    """Return the runs of the pins in the usual folder, which may have been made before the store kept track of them."""
    roots = {Path.cwd()}
    if settings.path:
        roots.add(settings.path.parent)
    if folder.name == STORE_FOLDER:
        roots.add(folder.parent)
    runs: set[str] = set()
    for root in roots:
        for path in root.glob("pins/**/*.json"):
            if path.is_file():
                runs.update(found.decode() for found in _PINNED_RUN.findall(path.read_bytes()))
    return runs
