"""Sending the store's runs to Kafka. The store is the outbox: a row is marked only once the broker has acknowledged it.

Whatever is sent twice, the ledger takes once. So a shipper can be killed at any moment, and several can run.
"""

from __future__ import annotations

import contextlib
import sqlite3
import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from blackbox.cluster import wire
from blackbox.cluster.broker import Broker, Unreachable
from blackbox.cluster.orders import OrderListener
from blackbox.store import Store, heartbeats, owners, presence, shipping
from blackbox.store.blobs import BlobReader, Damage
from blackbox.store.erasing import revision_of
from blackbox.store.events import content_of, parse_event, raw_events, resolve
from blackbox.store.transfer import Sender
from blackbox.trace.content import digest
from blackbox.trace.errors import BlackboxError, say
from blackbox.trace.events import SourceKept
from blackbox.trace.run import PRIVATE_KINDS
from blackbox.trace.source import Snapshot, cited_by_step

_ROUND_BYTES = 16 << 20
_MESSAGE_BYTES = 200_000
_MAX_CURSORS = 500
# A shipper in the background stays this long after its last work, and tries a silent broker for this long.
_LINGER_SECONDS = 3.0
_GIVE_UP_SECONDS = 60.0
_UNSENT_NOTES = """
    SELECT annotations.key, id, kind, data FROM annotations JOIN runs ON run = runs.key
    WHERE annotations.shipped = 0 ORDER BY annotations.key LIMIT 5000
"""


@dataclass
class _Cursor:
    """How far a run has been read, and the content that went with that."""

    revision: int
    count: int = 0
    head: bytes = b""
    seen: set[bytes] = field(default_factory=set)
    # The hash of the events as they are sent, which is another once the source has been cut down to the cited lines.
    sent_head: bytes = b""
    cited: set[tuple[str, int]] = field(default_factory=set)


class _UnsentRun(NamedTuple):
    key: int
    id: str
    status: str
    owner: str
    shipped: int


class _ShippedMark(NamedTuple):
    """What to set a row's `shipped` to, once the broker has acknowledged the round."""

    table: str
    key: int
    shipped: int
    # For a run, its id and the revision that was sent.
    run: str | None = None
    revision: int = 0


class Shipper:
    def __init__(self, store: Store, broker: Broker, patience: float) -> None:
        self.sent: Counter[str] = Counter()
        # The keys of the runs that cannot be read.
        self.damaged: set[int] = set()
        self._store = store
        self._broker = broker
        self._patience = patience
        self._producer = broker.producer()
        self._has_topics = False
        self._cursors: dict[int, _Cursor] = {}
        # By running run, what was last sent about it: its ending, or the number of its heartbeat's interval.
        self._last_states: dict[str, wire.EndedMessage | int] = {}
        self._failures: list[str] = []

    def drain(self) -> None:
        while self.send_round():
            pass

    def send_round(self) -> bool:
        """Send some of what is waiting, and say whether there was any."""
        if not self._has_topics:
            self._broker.ensure_topics(self._producer, self._patience)
            self._has_topics = True
        self._flush()  # what an earlier round left
        # If this round fails, its cursors are ahead of what the broker has, and so are lost with it.
        cursors, self._cursors = self._cursors, {}
        byte_limit = self.sent["bytes"] + _ROUND_BYTES
        marks: list[_ShippedMark] = []
        with self._store.open() as connection:
            rows = connection.execute("SELECT key, id, status, owner, shipped FROM runs WHERE shipped < events")
            for run in map(_UnsentRun._make, rows):
                cursor = cursors.pop(run.key, None)
                revision = revision_of(connection, run.id)
                if cursor is None or cursor.count > run.shipped or cursor.revision != revision:
                    cursor = _Cursor(revision)
                marks += self._send_run(connection, run, cursor, byte_limit)
                is_full = self.sent["bytes"] > byte_limit
                if is_full or run.status == "running":
                    cursors[run.key] = cursor
                if is_full:
                    break
            else:  # notes and states must not get ahead of their runs
                marks += self._send_notes(connection)
                self._send_states(connection)
        self._flush()
        self._cursors = dict(list(cursors.items())[-_MAX_CURSORS:])
        if marks:
            with self._store.open(write=True) as connection:
                for table, key, shipped, name, revision in marks:
                    if name and revision_of(connection, name) != revision:  # it was rewritten meanwhile
                        continue
                    connection.execute(f"UPDATE {table} SET shipped = max(shipped, ?) WHERE key = ?", (shipped, key))
        return bool(marks)

    def _send_run(
        self, connection: sqlite3.Connection, run: _UnsentRun, cursor: _Cursor, byte_limit: int
    ) -> list[_ShippedMark]:
        if run.key in self.damaged:
            return []
        if not run.shipped:
            self.sent["runs"] += 1
        marks = []
        try:
            for message in _unsent_events(connection, run, cursor, self._broker.source):
                self._send(message)
                self.sent["events"] += len(message.events)
                marks.append(_ShippedMark("runs", run.key, cursor.count, run.id, cursor.revision))
                if self.sent["bytes"] > byte_limit:
                    break
        except Damage as error:
            self.damaged.add(run.key)
            say(f"warning: run {run.id} is damaged, and is not sent on: {error}")
        return marks

    def _send_notes(self, connection: sqlite3.Connection) -> list[_ShippedMark]:
        marks = []
        for key, run, kind, data in connection.execute(_UNSENT_NOTES):
            if kind not in PRIVATE_KINDS:
                self._send(wire.NoteMessage(data, run=run))
                self.sent["notes"] += 1
            marks.append(_ShippedMark("annotations", key, 1))
        return marks

    def _send_states(self, connection: sqlite3.Connection) -> None:
        """Send a sign of life for each live run, once in each of its intervals, and the status of each that died."""
        pulses = {pulse.run: pulse for pulse in heartbeats.read(connection)}
        states: dict[str, wire.EndedMessage | int] = {}
        running = connection.execute("SELECT id, owner, events FROM runs WHERE status = 'running'").fetchall()
        for run, owner, events in running:
            if not owners.is_local(owner):
                continue
            summary = self._store.summary_in(connection, run)
            pulse = pulses.get(run)
            message: wire.WireMessage
            if summary.status != "running":
                message = wire.EndedMessage(events, cast(Any, summary.status), summary.incomplete, run=run)
                states[run] = message
            elif pulse and pulse.facts["process"] == owner:
                now = time.time()
                message = wire.BeatMessage(
                    pulse.instance, events, pulse.beat, pulse.deadline, now, pulse.facts, run=run
                )
                states[run] = int(now / pulse.facts["interval"])
            elif intervals := int((time.time() - summary.started_at) / presence.SIGN_OF_LIFE_SECONDS):
                message = wire.AliveMessage(run=run)
                states[run] = intervals
            else:
                continue
            if self._last_states.get(run) != states[run]:
                self._send(message)
        self._last_states = states

    def _send(self, message: wire.WireMessage) -> None:
        for data in wire.encode(message):
            self._producer.produce(self._broker.events, data, message.run, on_delivery=self._on_delivery)
            self.sent["bytes"] += len(data)

    def _on_delivery(self, error: object, message: object) -> None:
        if error:
            self._failures.append(str(error))

    def _flush(self) -> None:
        """Wait until the broker has all that was sent, or raise Unreachable."""
        undelivered = self._producer.flush(self._patience)
        if self._failures:
            self._broker.problem = self._failures[0]
            self._failures = []
            self._producer = self._broker.producer()
            raise self._broker.unreachable()
        if undelivered:
            raise self._broker.unreachable()

    def follow(self, *, for_good: bool) -> None:
        """Keep sending, and obey the watcher's orders. Unless `for_good`, stop once there is no run and no work."""
        last_busy = last_reached = time.monotonic()
        with contextlib.closing(OrderListener(self._store, self._broker)) as orders:
            while for_good or self._store.folder.exists():
                now = time.monotonic()
                has_running = shipping.has_running(self._store)
                try:
                    has_sent = self.send_round()
                    last_reached = time.monotonic()
                    is_cancelling = orders.obey(has_running)
                    if has_sent or has_running or is_cancelling:
                        last_busy = now
                except Unreachable as error:
                    if for_good:
                        say(f"warning: {error}")
                    elif not has_running and now >= last_reached + _GIVE_UP_SECONDS:
                        return
                    last_busy = now
                if not for_good and now > last_busy + _LINGER_SECONDS:
                    return
                time.sleep(0.2)


def _unsent_events(
    connection: sqlite3.Connection, run: _UnsentRun, cursor: _Cursor, with_source: bool
) -> Iterator[wire.EventsMessage]:
    """Yield a run's unsent events in messages, moving the cursor. Sent ones are only read to learn their content."""
    blobs = BlobReader(connection)
    message = wire.EventsMessage(run.shipped, [], [], b"", run.owner, cursor.revision, run=run.id)
    size = 0
    for count, head, stored in raw_events(connection, run.key, cursor.count, cursor.head):
        event = parse_event(stored)
        if isinstance(event, SourceKept) and not with_source:
            data, contents = _cited_only(event, blobs, cursor)
            new_content = []
        else:
            data, contents = stored, []
            new_content = list(content_of(event.refs, blobs, cursor.seen))
        if "sites" in event.refs:
            cursor.cited.update(cited_by_step(blobs.blob(bytes.fromhex(event.refs["sites"]))))
        cursor.count, cursor.head, cursor.sent_head = count, head, digest(cursor.sent_head + data)
        if count <= run.shipped:
            continue
        contents += [blobs.blob(name).data for name in new_content]
        message.events.append(data)
        message.contents += contents
        message.head = cursor.sent_head
        size += len(data) + sum(map(len, contents))
        if size > _MESSAGE_BYTES:
            yield message
            blobs = BlobReader(connection)  # so that its cache does not grow with the run
            message = wire.EventsMessage(count, [], [], b"", run.owner, cursor.revision, run=run.id)
            size = 0
    if message.events:
        yield message


def _cited_only(event: SourceKept, blobs: BlobReader, cursor: _Cursor) -> tuple[bytes, list[bytes]]:
    """Return the bytes of the event with only the lines that the run's steps cite, and those of its content."""
    resolve(event, blobs)
    return Sender().pack(Snapshot(event).only(cursor.cited).event)


def in_background() -> None:
    """Run the shipper that `store.shipping.wake` starts."""
    store = Store(sys.argv[1])
    with contextlib.suppress(BlackboxError), shipping.job_lock(store.folder) as lock:
        if lock and (broker := Broker.configured()):
            shipper = Shipper(store, broker, 5.0)
            shipper.follow(for_good=False)
            lock.close()
            shipper.drain()  # a run that ended just now saw the lock, and started nobody
