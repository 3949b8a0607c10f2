"""Consuming the topic into a store. An offset is committed only after the store has what lies before it."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import time
from collections import Counter
from typing import Any

from blackbox.cluster.broker import Broker
from blackbox.cluster.intake import MessageIntake, Position
from blackbox.guardian import alerts
from blackbox.store import Store, database, index, shipping
from blackbox.trace.errors import say
from blackbox.trace.text import brief

_BATCH_BYTES = 1 << 20
_BATCH_RECORDS = 2000
# Joining a consumer group takes this long at worst, on top of the user's patience.
_JOINING_SECONDS = 15
_DEAD_LETTER_BYTES = 900_000
_DEAD_LETTERS_SHOWN = 20


class Ledger:
    def __init__(
        self, store: Store, broker: Broker, channels: list[alerts.Channel], *, group: str | None, from_start: bool
    ) -> None:
        self.counts: Counter[str] = Counter()
        self._store = store
        self._broker = broker
        self._channels = channels
        self._group = group
        self._from_start = from_start
        # By assigned partition, whether its end has been reached. None until there is an assignment.
        self._at_end: dict[int, bool] | None = None
        # By partition, the offset to be stored next.
        self._next_offsets: dict[int, int] = {}
        # A moment, and where each partition ended then.
        self._goal: tuple[float, dict[int, int]] | None = None
        self._rewound: set[int] = set()
        self._reported_down = False

    def run(self, *, until_idle: bool, patience: float) -> None:
        """Take messages in, for good or until the store has caught up with the topic."""
        producer = self._broker.producer()
        self._broker.ensure_topics(producer, patience)
        with (
            self._store.connection(create=True) as connection,
            shipping.job_lock(self._store.folder, "ledger") as lock,
            contextlib.closing(self._subscribe(connection, is_only_ledger=bool(lock))) as consumer,
        ):
            intake = MessageIntake(self._store, connection, self._channels)
            self.counts = intake.counts
            last_record_at, last_noted_at = time.monotonic(), 0.0
            while True:
                if records := self._read_batch(consumer):
                    self._store_batch(records, intake, connection, consumer, producer)
                    last_record_at = time.monotonic()
                caught_up_at = self._caught_up_at(consumer)
                if caught_up_at and time.monotonic() > last_noted_at + 1:
                    last_noted_at = time.monotonic()
                    self._note_caught_up(connection, caught_up_at)
                if until_idle and caught_up_at:
                    return
                if until_idle and time.monotonic() > last_record_at + patience + _JOINING_SECONDS:
                    raise self._broker.unreachable()

    def _subscribe(self, connection: sqlite3.Connection, *, is_only_ledger: bool) -> Any:
        """Join a group of the store's own, so that a new store begins at the start of the topic."""
        with database.transaction(connection):
            store_id = shipping.remembered(connection, "store")
            if not store_id:
                store_id = shipping.remember(connection, "store", os.urandom(8).hex())
        settings: dict[str, Any] = {"enable.partition.eof": True}
        # A named member rejoins at once, but would push out another ledger on this store.
        if is_only_ledger:
            settings["group.instance.id"] = store_id
        consumer = self._broker.consumer(self._group or f"{self._broker.topic}-ledger-{store_id}", **settings)
        consumer.subscribe([self._broker.events], on_assign=self._on_assign, on_revoke=self._on_revoke)
        return consumer

    def _on_assign(self, consumer: Any, partitions: list[Any]) -> None:
        from confluent_kafka import OFFSET_BEGINNING

        for assigned in partitions:
            if self._from_start and assigned.partition not in self._rewound:
                assigned.offset = OFFSET_BEGINNING
                self._rewound.add(assigned.partition)
        consumer.assign(partitions)
        self._at_end = {assigned.partition: False for assigned in partitions}
        self._next_offsets = {}
        self._goal = None

    def _on_revoke(self, consumer: Any, partitions: list[Any]) -> None:
        self._at_end = None

    def _caught_up_at(self, consumer: Any) -> float | None:
        """Return a moment up to which every message is stored, if one is known.

        A busy partition never reports its end. So the ledger notes where each ended at some moment, and gets past that.
        """
        from confluent_kafka import TopicPartition

        if not self._broker_answers(consumer) or self._at_end is None:
            return None
        if all(self._at_end.values()):
            return time.time()
        if self._goal is None:
            ends = {
                number: consumer.get_watermark_offsets(TopicPartition(self._broker.events, number), cached=True)[1]
                for number in self._at_end
            }
            if min(ends.values()) < 0:  # not fetched from yet
                return None
            self._goal = (time.time(), ends)
        moment, ends = self._goal
        if all(self._next_offsets.get(number, -1) >= end for number, end in ends.items()):
            return moment
        return None

    def _note_caught_up(self, connection: sqlite3.Connection, moment: float) -> None:
        self._goal = None
        shipping.remember(connection, "caught up", moment)
        if self._channels and alerts.has_due_alerts(self._store, self._channels):
            alerts.start_courier(self._store, self._channels)

    def _broker_answers(self, consumer: Any) -> bool:
        """Say whether the broker is up, and tell the user when that changes."""
        from confluent_kafka import KafkaException

        broker = self._broker
        if broker.down:
            with contextlib.suppress(KafkaException):
                consumer.list_topics(broker.events, timeout=2)
                broker.down = False
        if self._reported_down != broker.down:
            self._reported_down = broker.down
            say(f"Kafka at {broker.servers} {'does not answer. Waiting' if self._reported_down else 'is back'}.")
        return not self._reported_down

    def _read_batch(self, consumer: Any) -> list[Any]:
        from confluent_kafka import KafkaError

        records: list[Any] = []
        size = 0
        while size < _BATCH_BYTES and len(records) < _BATCH_RECORDS:
            record = consumer.poll(0 if records else 0.1)
            if record is None:
                break
            error = record.error()
            if not error:
                records.append(record)
                size += len(record)
                self._advance(record.partition(), record.offset() + 1, at_end=False)
            elif error.fatal():
                self._broker.problem = error.str()
                raise self._broker.unreachable()
            elif error.code() == KafkaError._PARTITION_EOF:
                self._advance(record.partition(), record.offset(), at_end=True)
        return records

    def _advance(self, partition: int, next_offset: int, *, at_end: bool) -> None:
        if self._at_end is not None and partition in self._at_end:
            self._at_end[partition] = at_end
            self._next_offsets[partition] = next_offset

    def _store_batch(
        self, records: list[Any], intake: MessageIntake, connection: sqlite3.Connection, consumer: Any, producer: Any
    ) -> None:
        from confluent_kafka import KafkaException, TopicPartition

        with database.transaction(connection):
            for record in records:
                position = {"topic": record.topic(), "partition": record.partition(), "offset": record.offset()}
                if reason := intake.take(record.value(), position):
                    self._send_dead_letter(record, position, reason, producer)
        index.forget(self._store.folder, intake.rewritten)
        intake.rewritten.clear()
        producer.flush(5)
        ends = {record.partition(): record.offset() + 1 for record in records}
        offsets = [TopicPartition(self._broker.events, partition, end) for partition, end in ends.items()]
        with contextlib.suppress(KafkaException):  # they come again, and are known then
            consumer.commit(offsets=offsets, asynchronous=False)

    def _send_dead_letter(self, record: Any, position: Position, reason: str, producer: Any) -> None:
        from confluent_kafka import KafkaException

        topic = self._broker.dead
        headers = {name: str(value).encode() for name, value in position.items()}
        headers["reason"] = brief(reason, 500).encode(errors="replace")
        with contextlib.suppress(KafkaException, BufferError):
            producer.produce(topic, (record.value() or b"")[:_DEAD_LETTER_BYTES], record.key(), headers=headers)
        if self.counts["dead"] <= _DEAD_LETTERS_SHOWN:
            say(f"partition {position['partition']}, offset {position['offset']} goes to {topic}: {brief(reason, 200)}")
