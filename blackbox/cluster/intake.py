"""Putting messages into a store. Each is checked, is taken whole or not at all, and changes nothing a second time."""

from __future__ import annotations

import sqlite3
import time
from collections import Counter, OrderedDict
from typing import Any

from blackbox.cluster import wire
from blackbox.guardian import alerts
from blackbox.store import Store, heartbeats, owners
from blackbox.store.blobs import BlobReader, BlobWriter, Damage
from blackbox.store.events import Sealer, parse_event, resolve
from blackbox.store.writer import write_batch, write_note
from blackbox.trace.content import Blob, digest, dumps, loads
from blackbox.trace.errors import UsageError
from blackbox.trace.events import Reads, Resumed, RunStarted, StepStarted, ToolCode, Verdict
from blackbox.trace.run import Summary, Trace

# How much of the runs that are under way stays in memory. One that is let go is read from the store again.
_ROOM = 64 << 20
_NEVER = 2**62
_MALFORMED = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    OverflowError,
    RecursionError,
    StopIteration,
    Damage,
    OSError,
)
_MALFORMED += (sqlite3.IntegrityError, sqlite3.InterfaceError, sqlite3.ProgrammingError)  # type: ignore[assignment]


class _Open(BlobReader):
    """A run that is being added to. Content that it was not just sent is looked for in the store."""

    def __init__(self, connection: sqlite3.Connection, trace: Trace) -> None:
        super().__init__(connection)
        self.trace, self.sealer, self.writer, self.size = trace, Sealer(), BlobWriter(connection), 0
        for event in trace.events:
            self.sealer.skip(event)
            self.size += 2000

    def add(self, contents: list[bytes]) -> None:
        for blob in map(Blob, contents):
            loads(blob.data)  # raises here, rather than in whatever reads it
            self._blobs.setdefault(blob.hash, blob)
        self.size += 3 * sum(map(len, contents))


class Intake:
    def __init__(self, store: Store, connection: sqlite3.Connection, channels: list[alerts.Channel]) -> None:
        self.counts: Counter[str] = Counter()
        self._store, self._connection, self._channels = store, connection, channels
        self._open: OrderedDict[str, _Open] = OrderedDict()
        self._held = 0

    def take(self, data: bytes | None, place: dict[str, Any]) -> str | None:
        """Call inside a transaction. Gives the reason if the message is refused."""
        self._connection.execute("SAVEPOINT message")
        message = None
        try:
            self._take(message := wire.decode(data), place)
        except _MALFORMED as error:
            self._connection.execute("ROLLBACK TO message")
            self._let_go(message.run if message else "")
            self.counts["dead"] += 1
            return str(error) if isinstance(error, ValueError | Damage) else f"it is malformed ({error!r})"
        finally:
            self._connection.execute("RELEASE message")
        return None

    def _take(self, message: wire.Message, place: dict[str, Any]) -> None:
        found = "SELECT key, events, owner, place FROM runs WHERE id = ?"
        row = self._connection.execute(found, (message.run,)).fetchone()
        if isinstance(message, wire.Part):
            self._part(message, place)
        elif isinstance(message, wire.Events):
            self._events(message, row or (None, 0, None, None), place)
        elif row is None:
            raise ValueError(f"its run {message.run} has not arrived, or was removed here")
        elif isinstance(message, wire.Note):
            self._note(message, row[0])
        elif not owners.is_remote(row[2]):
            self.counts["duplicates"] += 1  # this store's own run, come back
        elif isinstance(message, wire.Ended):
            change = "UPDATE runs SET status = ?, incomplete = ? WHERE key = ? AND events = ? AND status = 'running'"
            self._connection.execute(change, (message.status, message.incomplete, row[0], message.events))
        elif isinstance(message, wire.Beat):
            self._beat(message, row)
        else:
            raise ValueError("it does not belong on this topic")

    def _part(self, part: wire.Part, place: dict[str, Any]) -> None:
        execute = self._connection.execute
        execute("INSERT OR REPLACE INTO parts VALUES (?, ?, ?)", (part.of, part.number, part.data))
        if execute("SELECT count(*) FROM parts WHERE of = ?", (part.of,)).fetchone()[0] >= part.count:
            data = b"".join(
                piece for (piece,) in execute("SELECT data FROM parts WHERE of = ? ORDER BY number", (part.of,))
            )
            if digest(data) != part.of or isinstance(whole := wire.decode(data), wire.Part) or whole.run != part.run:
                raise ValueError("its parts do not make up what they say")
            execute("DELETE FROM parts WHERE of = ?", (part.of,))
            self._take(whole, place)

    def _events(self, message: wire.Events, row: tuple[Any, ...], place: dict[str, Any]) -> None:
        connection, (key, count, owner, placed), end = self._connection, row, message.after + len(message.events)
        if message.after > count:
            raise ValueError(f"run {message.run} has {count} events here, and this follows event {message.after}")
        if end <= count:
            (known,) = connection.execute(
                "SELECT hash FROM events WHERE run = ? AND position = ?", (key, end)
            ).fetchone()
            if not message.head.startswith(known):
                raise ValueError(f"it contradicts event {end} of run {message.run}")
            self.counts["duplicates"] += 1
            return
        if key and not owners.is_remote(owner):
            raise ValueError(f"run {message.run} is this store's own")
        run = self._let_go(message.run)
        if run is None or run.sealer.count != count:
            run = _Open(connection, self._store.read(connection, key) if key else Trace())
            run.trace.status = run.trace.status if run.trace.ending else "running"
        trace, before, batch, steps = run.trace, run.sealer.head, [], len(run.trace.steps)
        run.add(message.contents)
        for data in message.events[count - message.after :]:
            event = resolve(parse_event(data), run)
            batch.append((event, run.sealer.seal_bytes(data)))
            opens = isinstance(event, RunStarted)
            if opens != (not trace.events) or (isinstance(event, StepStarted) and event.number != len(trace.steps) + 1):
                raise ValueError(f"event {run.sealer.count} of run {message.run} is out of place")
            trace.apply(event)
        if run.sealer.head != message.head or trace.id != message.run:
            raise ValueError(f"its events do not match their hash, or are not those of run {message.run}")
        types = {type(event) for event, _ in batch}
        if types - {StepStarted, Reads, ToolCode}:
            Summary.to_json(trace)  # raises if a listing could not show it
        if Resumed in types:
            connection.execute("UPDATE runs SET passed = NULL WHERE key = ?", (key,))
        marked = trace.passed if types & {Verdict, Resumed} else None
        passed, trace.passed = trace.passed, marked  # a mark may have arrived meanwhile
        wanted = None if key else self._key_for(trace)
        key, trace.passed = write_batch(connection, run.writer, trace, key, batch, before, new_key=wanted), passed
        where = (loads(placed) if placed else place) | {"last_offset": place["offset"]}
        change = "UPDATE runs SET owner = ?, shipped = ?, place = ? WHERE key = ?"
        connection.execute(change, (owners.REMOTE + message.owner, _NEVER, dumps(where), key))
        self.counts.update(runs=not count, events=len(batch), steps=len(trace.steps) - steps)
        if not trace.ending:
            self._open[message.run], run.size = run, run.size + 1000 * len(batch)
            self._held += run.size
            while len(self._open) > 1 and (len(self._open) > 1000 or self._held > _ROOM):
                self._let_go(next(iter(self._open)))

    def _key_for(self, trace: Trace) -> int:
        """Listings go by key, and partitions arrive in any order. So the key is the time that the run began."""
        key = max(1, int(min(trace.started_at, time.time() + 3600) * 100_000))
        while self._connection.execute("SELECT 1 FROM runs WHERE key = ?", (key,)).fetchone():
            key += 1
        return key

    def _let_go(self, name: str) -> _Open | None:
        run = self._open.pop(name, None)
        self._held -= run.size if run else 0
        return run

    def _note(self, message: wire.Note, key: int) -> None:
        connection, note = self._connection, loads(message.data)
        if not (
            isinstance(note["kind"], str) and isinstance(note["time"], int | float) and dumps(note) == message.data
        ):
            raise ValueError("it is no annotation")
        if connection.execute(
            "SELECT 1 FROM annotations WHERE run = ? AND hash = ?", (key, digest(message.data))
        ).fetchone():
            self.counts["duplicates"] += 1
            return
        write_note(connection, key, note)
        connection.execute("UPDATE annotations SET shipped = 1 WHERE run = ? AND hash = ?", (key, digest(message.data)))
        self.counts["notes"] += 1
        # A host that has channels of its own has sent it, and rebuilding a ledger must not page anybody.
        if note["kind"] == "incident" and not note.get("alerted") and note["time"] > time.time() - 3600:
            try:
                alerts.queue(connection, self._store.summary_in(connection, message.run), note, self._channels)
            except UsageError:
                raise ValueError("it is no incident") from None

    def _beat(self, beat: wire.Beat, row: tuple[Any, ...]) -> None:
        earlier = next(
            (one for one in heartbeats.read(self._connection, beat.run) if one.instance == beat.instance), None
        )
        if beat.events != row[1] or (earlier and beat.now <= earlier.facts["now"]):
            return
        facts = {key: beat.facts[key] for key in ("budgets", "doing", "restarts")} | {
            "interval": float(beat.facts["interval"])
        }
        overdue = beat.now > beat.deadline
        same = earlier is not None and (earlier.facts["events"], earlier.deadline) == (beat.events, beat.deadline)
        since = (earlier.facts["overdue_since"] if earlier and same else None) or beat.now if overdue else None
        facts |= {"process": row[2], "events": beat.events, "now": beat.now, "overdue_since": since}
        pulse = heartbeats.Pulse(beat.run, beat.instance, beat.beat, beat.deadline, facts)
        # An order about a stall lapses when the run moves.
        if earlier and (same or earlier.cancel not in (None, "stall")):
            heartbeats.beat(self._connection, pulse)
        else:
            heartbeats.begin(self._connection, pulse)
