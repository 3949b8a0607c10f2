"""Orders to cancel a run on another host: publishing them, and obeying them after a look at the run itself."""

from __future__ import annotations

import contextlib
import time
from typing import Any

from blackbox.cluster import wire
from blackbox.cluster.broker import Broker, Unreachable
from blackbox.guardian import incidents, watcher
from blackbox.guardian.detection.findings import Finding
from blackbox.guardian.live.monitor import STALL
from blackbox.store import Store, heartbeats, owners
from blackbox.store.heartbeats import Pulse
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Summary

_BROKER_SECONDS = 5


class OrderPublisher:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._producer: Any = None

    def __call__(self, pulse: Pulse, resume: bool) -> bool:
        """Publish the order to cancel a run, and say whether the broker has it."""
        order = wire.CancelMessage(pulse.instance, pulse.cancel or STALL, pulse.facts["events"], resume, run=pulse.run)
        try:
            self._producer = self._producer or self._broker.producer()
            self._broker.ensure_topics(self._producer, _BROKER_SECONDS)
        except Unreachable:
            return False
        # Each delivery reports its error, or None.
        reports: list[object] = []
        (data,) = wire.encode(order)
        self._producer.produce(
            self._broker.commands, data, pulse.run, on_delivery=lambda error, _: reports.append(error)
        )
        if self._producer.flush(_BROKER_SECONDS):
            self._producer.purge()
        return reports == [None]


class OrderListener:
    """Every host reads all of the last hour's orders, and obeys those that are about its own runs."""

    def __init__(self, store: Store, broker: Broker) -> None:
        self._store = store
        self._broker = broker
        self._consumer: Any = None
        # By run, its instance and the watcher that sees its end through.
        self._cancelling: dict[str, tuple[str, watcher.Watcher]] = {}

    def close(self) -> None:
        if self._consumer:
            self._consumer.close()

    def obey(self, has_running: bool) -> bool:
        """Act on new orders and go on with earlier ones. Say whether a run is still being cancelled."""
        if self._consumer is None and has_running:
            from confluent_kafka import OFFSET_BEGINNING, TopicPartition

            self._consumer = self._broker.consumer(f"{self._broker.topic}-hosts")
            self._consumer.assign([TopicPartition(self._broker.commands, 0, OFFSET_BEGINNING)])
        if self._consumer is None:
            return False
        for record in self._consumer.consume(500, 0):
            with contextlib.suppress(ValueError, UsageError):
                if not record.error() and isinstance(order := wire.decode(record.value()), wire.CancelMessage):
                    self._obey_order(order)
        for run, (instance, run_watcher) in list(self._cancelling.items()):
            if self._local_pulse(run, instance):
                run_watcher.tick(run)
            else:
                del self._cancelling[run]
        return bool(self._cancelling)

    def _local_pulse(self, run: str, instance: str) -> Pulse | None:
        with self._store.open() as connection:
            for pulse in heartbeats.read(connection, run):
                if pulse.instance == instance and owners.is_local(pulse.facts["process"]):
                    return pulse
        return None

    def _obey_order(self, order: wire.CancelMessage) -> None:
        """Cancel the run, or refuse. Either leaves an incident, which goes back with the run's other notes."""
        pulse = self._local_pulse(order.run, order.instance)
        if pulse is None:
            return
        run = self._store.summary(order.run)
        finding = Finding("order", [], order.why)
        if order.why == STALL:
            has_moved = self._store.owner(order.run)[1] != order.events or time.time() <= pulse.deadline
            if has_moved and not pulse.cancel:
                self._refuse(run, order)
                return
            finding = watcher.stall_finding(run, pulse)
        watcher.cancel_run(self._store, run, pulse, finding, order.why, [])
        self._cancelling.setdefault(run.id, (order.instance, watcher.Watcher(self._store, [], resume=order.resume)))

    def _refuse(self, run: Summary, order: wire.CancelMessage) -> None:
        text = "the watcher saw it stalled, but it has moved since"
        finding = Finding("cancel_refused", [], text, subject=str(order.events))
        for earlier in incidents.list_incidents(self._store, run=run.id):
            if (earlier["rule"], earlier["subject"]) == (finding.rule, finding.subject):
                return
        with self._store.open(write=True) as connection:
            incidents.store_incident(connection, self._store, run, incidents.new_incident(finding, "record"), [])
