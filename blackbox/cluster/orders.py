"""Orders to cancel a run on another host: publishing them, and obeying them after a look at the run itself."""

from __future__ import annotations

import contextlib
import time
from typing import Any

from blackbox.cluster import wire
from blackbox.cluster.broker import Broker, Unreachable
from blackbox.guardian import incidents, recovery, watcher
from blackbox.guardian.findings import Finding
from blackbox.guardian.watch import STALL
from blackbox.store import Store, heartbeats, owners
from blackbox.store.heartbeats import Pulse
from blackbox.trace.errors import UsageError


class Publisher:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._producer: Any = None

    def __call__(self, pulse: Pulse, resume: bool) -> bool:
        """Whether the broker has the order."""
        order = wire.Cancel(pulse.instance, pulse.cancel or STALL, pulse.facts["events"], resume, run=pulse.run)
        try:
            self._producer = self._producer or self._broker.producer()
            self._broker.prepare(self._producer, 5)
        except Unreachable:
            return False
        failed: list[object] = []
        self._producer.produce(
            self._broker.commands,
            next(wire.encode(order)),
            pulse.run,
            on_delivery=lambda error, _: failed.append(error),
        )
        if self._producer.flush(5):
            self._producer.purge()
        return failed == [None]


class Orders:
    def __init__(self, store: Store, broker: Broker) -> None:
        self._store, self._broker = store, broker
        self._consumer: Any = None
        self._cancelling: dict[str, tuple[str, watcher.Watcher]] = {}

    def close(self) -> None:
        if self._consumer:
            self._consumer.close()

    def obey(self, running: bool) -> bool:
        """Whether it is still at work on an order. Every host reads all of the last hour's, and picks its own."""
        if self._consumer is None and running:
            from confluent_kafka import OFFSET_BEGINNING, TopicPartition

            self._consumer = self._broker.consumer(f"{self._broker.topic}-hosts")
            self._consumer.assign([TopicPartition(self._broker.commands, 0, OFFSET_BEGINNING)])
        for record in self._consumer.consume(500, 0) if self._consumer else ():
            with contextlib.suppress(ValueError, UsageError):
                if not record.error() and isinstance(order := wire.decode(record.value()), wire.Cancel):
                    self._take(order)
        for run, (instance, ending) in list(self._cancelling.items()):
            if self._pulse(run, instance):
                ending.tick(run)
            else:
                del self._cancelling[run]
        return bool(self._cancelling)

    def _pulse(self, run: str, instance: str) -> Pulse | None:
        with self._store.open() as connection:
            found = heartbeats.read(connection, run)
        return next((one for one in found if one.instance == instance and owners.is_local(one.facts["process"])), None)

    def _take(self, order: wire.Cancel) -> None:
        """The incident that this leaves goes back with the run's other notes, and is the host's report."""
        store = self._store
        if (pulse := self._pulse(order.run, order.instance)) is None:
            return
        run, moved = (
            store.summary(order.run),
            store.owner(order.run)[1] != order.events or time.time() <= pulse.deadline,
        )
        if order.why == STALL and moved and not pulse.cancel:
            finding = Finding(
                "cancel_refused", [], "the watcher saw it stalled, but it has moved since", subject=str(order.events)
            )
            if all(
                (one["rule"], one["subject"]) != (finding.rule, finding.subject)
                for one in incidents.listed(store, run=run.id)
            ):
                with store.open(write=True) as connection:
                    incidents.keep(connection, store, run, recovery.incident(finding, "record"), [])
            return
        finding = watcher.stall(run, pulse) if order.why == STALL else Finding("order", [], order.why)
        watcher.cancel(store, run, pulse, finding, order.why, [])
        self._cancelling.setdefault(run.id, (order.instance, watcher.Watcher(store, [], resume=order.resume)))
