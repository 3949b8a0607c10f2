"""Sending the store's runs to Kafka. The store is the outbox: a row is marked only once the broker has acknowledged it.

Whatever is sent twice, the ledger takes once. So a shipper can be killed at any moment, and several can run.
"""

from __future__ import annotations

import contextlib
import itertools
import sqlite3
import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, cast

from blackbox.cluster import orders, wire
from blackbox.cluster.broker import Broker, Unreachable
from blackbox.store import Store, heartbeats, owners, shipping
from blackbox.store.blobs import BlobReader, Damage
from blackbox.store.events import content_of, raw_events
from blackbox.trace.content import loads
from blackbox.trace.errors import BlackboxError, say

_ROUND = 16 << 20
_BATCH = 200_000
_LINGER, _GIVE_UP = 3.0, 60.0


@dataclass
class _Cursor:
    """How far a run has been sent, and the content that went with that."""

    count: int = 0
    head: bytes = b""
    seen: set[bytes] = field(default_factory=set)


class Shipper:
    def __init__(self, store: Store, broker: Broker, patience: float) -> None:
        self.sent: Counter[str] = Counter()
        self.damaged: set[int] = set()
        self._store, self._broker, self._patience = store, broker, patience
        self._producer = broker.producer()
        self._ready = False
        self._cursors: dict[int, _Cursor] = {}
        self._told: dict[str, object] = {}
        self._failures: list[str] = []

    def drain(self) -> None:
        while self.round():
            pass

    def round(self) -> bool:
        """Send some of what is waiting, and say whether there was any."""
        if not self._ready:
            self._broker.prepare(self._producer, self._patience)
            self._ready = True
        self._flush()  # what an earlier round left
        marks: list[tuple[str, int, int]] = []
        before, cursors, self._cursors = self.sent["bytes"], self._cursors, {}
        with self._store.open() as connection:
            for key, run, status, owner, shipped in connection.execute(
                "SELECT key, id, status, owner, shipped FROM runs WHERE shipped < events"
            ):
                cursor = cursors.pop(key, None)
                cursor = cursor if cursor and cursor.count <= shipped else _Cursor()
                try:
                    for message in (
                        () if key in self.damaged else self._events(connection, key, run, owner, shipped, cursor)
                    ):
                        self._send(message)
                        self.sent["events"] += len(message.events)
                        marks.append(("runs", key, cursor.count))
                        if self.sent["bytes"] > before + _ROUND:
                            break
                except Damage as error:
                    self.damaged.add(key)
                    say(f"warning: run {run} is damaged, and is not sent on: {error}")
                self.sent["runs"] += not shipped
                cursors |= {key: cursor} if status == "running" or self.sent["bytes"] > before + _ROUND else {}
                if self.sent["bytes"] > before + _ROUND:
                    break
            else:
                marks += self._notes(connection)
                self._states(connection)
        self._flush()
        self._cursors = dict(list(cursors.items())[-500:])
        if marks:
            with self._store.open(write=True) as connection:
                for table, key, count in marks:
                    connection.execute(f"UPDATE {table} SET shipped = max(shipped, ?) WHERE key = ?", (count, key))
        return bool(marks)

    def _events(
        self, connection: sqlite3.Connection, key: int, run: str, owner: str, shipped: int, cursor: _Cursor
    ) -> Iterator[wire.Events]:
        blobs, size = BlobReader(connection), 0
        message = wire.Events(shipped, [], [], b"", owner, run=run)
        for count, head, data in raw_events(connection, key, cursor.count, cursor.head):
            names = list(content_of(loads(data), blobs, cursor.seen))
            cursor.count, cursor.head = count, head
            if count > shipped:
                contents = [blobs.blob(name).data for name in names]
                message.events.append(data)
                message.contents += contents
                message.head, size = head, size + len(data) + sum(map(len, contents))
            if size > _BATCH:
                yield message
                message, blobs, size = wire.Events(count, [], [], b"", owner, run=run), BlobReader(connection), 0
        if message.events:
            yield message

    def _notes(self, connection: sqlite3.Connection) -> Iterator[tuple[str, int, int]]:
        rows = "SELECT a.key, id, data FROM annotations a JOIN runs ON run = runs.key WHERE a.shipped = 0"
        for key, run, data in itertools.islice(connection.execute(f"{rows} ORDER BY a.key"), 5000):
            self._send(wire.Note(data, run=run))
            self.sent["notes"] += 1
            yield "annotations", key, 1

    def _states(self, connection: sqlite3.Connection) -> None:
        beats, told = {pulse.run: pulse for pulse in heartbeats.read(connection)}, {}
        for run, owner, events in connection.execute(
            "SELECT id, owner, events FROM runs WHERE status = 'running'"
        ).fetchall():
            summary, pulse = self._store.summary_in(connection, run), beats.get(run)
            message: wire.Message | None = None
            if owners.is_local(owner) and summary.status != "running":
                told[run] = message = wire.Ended(events, cast(Any, summary.status), summary.incomplete, run=run)
            elif owners.is_local(owner) and pulse and pulse.facts["process"] == owner:
                told[run] = int(time.time() / pulse.facts["interval"])  # type: ignore[assignment]
                message = wire.Beat(
                    pulse.instance, events, pulse.beat, pulse.deadline, time.time(), pulse.facts, run=run
                )
            if message and self._told.get(run) != told[run]:
                self._send(message)
        self._told = dict(told)

    def _send(self, message: wire.Message) -> None:
        for data in wire.encode(message):
            self._producer.produce(self._broker.events, data, message.run, on_delivery=self._delivered)
            self.sent["bytes"] += len(data)

    def _delivered(self, error: object, message: object) -> None:
        self._failures += [str(error)] if error else []

    def _flush(self) -> None:
        left = self._producer.flush(self._patience)
        if self._failures:
            self._broker.problem, self._failures = self._failures[0], []
            self._producer = self._broker.producer()
        elif not left:
            return
        raise self._broker.unreachable()

    def follow(self, *, for_good: bool) -> None:
        """Keep sending, and obey the watcher's orders. Unless `for_good`, only while there is a run or work."""
        busy = reached = time.monotonic()
        with contextlib.closing(orders.Orders(self._store, self._broker)) as listening:
            while for_good or self._store.folder.exists():
                now, running = time.monotonic(), shipping.has_running(self._store)
                try:
                    busy = now if self.round() or running else busy
                    reached = time.monotonic()
                    busy = now if listening.obey(running) else busy
                except Unreachable as error:
                    busy = now if running or now < reached + _GIVE_UP else 0.0
                    if for_good:
                        say(f"warning: {error}")
                if not for_good and now > busy + _LINGER:
                    return
                time.sleep(0.2)


def in_background() -> None:
    """What `store.shipping.wake` starts."""
    store = Store(sys.argv[1])
    with contextlib.suppress(BlackboxError), shipping.alone(store.folder) as lock:
        if lock and (broker := Broker.configured()):
            shipper = Shipper(store, broker, 5.0)
            shipper.follow(for_good=False)
            lock.close()
            shipper.drain()  # a run that ended just now saw the lock, and started nobody
