"""Consuming the topic into a store. An offset is committed only after the store has what lies before it."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import time
from collections import Counter
from typing import Any

from blackbox.cluster.broker import Broker
from blackbox.cluster.intake import Intake
from blackbox.guardian import alerts
from blackbox.store import Store, database, shipping
from blackbox.trace.errors import say
from blackbox.trace.text import brief


class Ledger:
    def __init__(
        self, store: Store, broker: Broker, channels: list[alerts.Channel], *, group: str | None, from_start: bool
    ) -> None:
        self._store, self._broker, self._channels = store, broker, channels
        self._group, self._from_start = group, from_start
        self.counts: Counter[str] = Counter()
        # By assigned partition, whether its end has been reached. None until there is an assignment.
        self._ends: dict[int, bool] | None = None
        # By partition, the offset to be stored next; and a moment, with where each partition ended then.
        self._next: dict[int, int] = {}
        self._goal: tuple[float, dict[int, int]] | None = None
        self._rewound: set[int] = set()
        self._said_down = False

    def run(self, *, until_idle: bool, patience: float) -> None:
        broker, producer = self._broker, self._broker.producer()
        broker.prepare(producer, patience)
        with self._store.connection(create=True) as connection, shipping.alone(self._store.folder, "ledger") as first:
            with database.transaction(connection):
                name = shipping.remembered(connection, "store") or shipping.remember(
                    connection, "store", os.urandom(8).hex()
                )
            # A group of its own, so that a new store begins at the start. Under its name it rejoins at once,
            # but would push out another ledger on this store.
            own = {"enable.partition.eof": True} | ({"group.instance.id": name} if first else {})
            with contextlib.closing(broker.consumer(self._group or f"{broker.topic}-ledger-{name}", **own)) as consumer:
                consumer.subscribe([broker.events], on_assign=self._assigned, on_revoke=self._revoked)
                intake, heard, noted = Intake(self._store, connection, self._channels), time.monotonic(), 0.0
                self.counts = intake.counts
                while True:
                    records = self._read(consumer)
                    self._keep(records, intake, connection, consumer, producer)
                    now, reached = time.monotonic(), self._reaches(consumer)
                    heard, idle = now if records else heard, self._ends is not None and all(self._ends.values())
                    idle = reached and idle
                    if reached and now > noted + 1 and (moment := time.time() if idle else self._passed(consumer)):
                        noted, self._goal = now, None
                        shipping.remember(connection, "caught up", moment)
                        if self._channels and alerts.is_due(self._store, self._channels):
                            alerts.dispatch(self._store, self._channels)
                        idle = True  # as near to it as a busy topic comes
                    if until_idle and idle:
                        return
                    if until_idle and now > heard + patience + 15:
                        raise broker.unreachable()

    def _passed(self, consumer: Any) -> float | None:
        """A moment up to which all is stored. It stands in for the end, which a busy partition never reports."""
        from confluent_kafka import TopicPartition

        if self._ends is None:
            return None
        if self._goal is None:
            places = (TopicPartition(self._broker.events, partition) for partition in self._ends)
            ends = {one.partition: consumer.get_watermark_offsets(one, cached=True)[1] for one in places}
            if min(ends.values(), default=0) < 0:  # not fetched from yet
                return None
            self._goal = (time.time(), ends)
        moment, ends = self._goal
        return moment if all(self._next.get(partition, -1) >= end for partition, end in ends.items()) else None

    def _reaches(self, consumer: Any) -> bool:
        from confluent_kafka import KafkaException

        if self._broker.down:
            with contextlib.suppress(KafkaException):
                consumer.list_topics(self._broker.events, timeout=2)
                self._broker.down = False
        if self._said_down != self._broker.down:
            self._said_down = self._broker.down
            say(f"Kafka at {self._broker.servers} {'does not answer. Waiting' if self._said_down else 'is back'}.")
        return not self._said_down

    def _assigned(self, consumer: Any, partitions: list[Any]) -> None:
        from confluent_kafka import OFFSET_BEGINNING

        for one in partitions if self._from_start else ():
            one.offset = one.offset if one.partition in self._rewound else OFFSET_BEGINNING
            self._rewound.add(one.partition)
        consumer.assign(partitions)
        self._ends, self._next, self._goal = {one.partition: False for one in partitions}, {}, None

    def _revoked(self, consumer: Any, partitions: list[Any]) -> None:
        self._ends = None

    def _read(self, consumer: Any) -> list[Any]:
        from confluent_kafka import KafkaError

        records: list[Any] = []
        size = 0
        while size < 1 << 20 and len(records) < 2000 and (record := consumer.poll(0 if records else 0.1)) is not None:
            error = record.error()
            if error and error.fatal():
                self._broker.problem = error.str()
                raise self._broker.unreachable()
            if self._ends is not None and record.partition() in self._ends:
                self._ends[record.partition()] = bool(error) and error.code() == KafkaError._PARTITION_EOF
                if not error or self._ends[record.partition()]:
                    self._next[record.partition()] = record.offset() + (not error)
            if not error:
                records.append(record)
                size += len(record)
        return records

    def _keep(
        self, records: list[Any], intake: Intake, connection: sqlite3.Connection, consumer: Any, producer: Any
    ) -> None:
        from confluent_kafka import KafkaException, TopicPartition

        if not records:
            return
        with database.transaction(connection):
            for record in records:
                place = {"topic": record.topic(), "partition": record.partition(), "offset": record.offset()}
                if reason := intake.take(record.value(), place):
                    self._bury(record, place, reason, producer)
        producer.flush(5)
        ends = {record.partition(): record.offset() + 1 for record in records}
        with contextlib.suppress(KafkaException):  # they come again, and are known then
            consumer.commit(
                offsets=[TopicPartition(self._broker.events, *end) for end in ends.items()], asynchronous=False
            )

    def _bury(self, record: Any, place: dict[str, Any], reason: str, producer: Any) -> None:
        from confluent_kafka import KafkaException

        dead, headers = self._broker.dead, {name: str(value).encode() for name, value in place.items()}
        headers["reason"] = brief(reason, 500).encode(errors="replace")
        with contextlib.suppress(KafkaException, BufferError):
            producer.produce(dead, (record.value() or b"")[:900_000], record.key(), headers=headers)
        if self.counts["dead"] <= 20:
            say(f"partition {place['partition']}, offset {place['offset']} goes to {dead}: {brief(reason, 200)}")
