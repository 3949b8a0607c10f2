"""Where Kafka is, and its clients."""

from __future__ import annotations

import contextlib
import importlib.util
import logging
import os
import re
import time
from dataclasses import dataclass, field
from typing import Any

from blackbox.config.files import dotenv
from blackbox.config.settings import load_settings
from blackbox.trace.errors import BlackboxError, UsageError

_KEYS = {"servers": str, "topic": str, "partitions": int, "client": dict}
_QUIET = logging.getLogger("blackbox.kafka")
_QUIET.addHandler(logging.NullHandler())


class Unreachable(BlackboxError):
    """The broker did not answer in time. Nothing is lost by that."""


@dataclass
class Broker:
    servers: str
    topic: str = "blackbox"
    partitions: int = 6
    # librdkafka's own settings, such as those for TLS and SASL.
    client: dict[str, Any] = field(default_factory=dict)
    # What a client last complained of.
    problem: str = "it did not answer"
    down: bool = False

    @classmethod
    def configured(cls, servers: str | None = None) -> Broker | None:
        settings = load_settings()
        table = dict(settings.tables.get("kafka", {}))
        for key, value in table.items():
            if not isinstance(value, _KEYS.get(key, ())):
                raise UsageError(
                    f"{settings.path}: kafka.{key} is wrong. [kafka] has `servers` and `topic` as text, "
                    "`partitions` as a number, and the table `client`."
                )
        if not (servers := servers or os.environ.get("BLACKBOX_KAFKA") or table.get("servers")):
            return None
        if importlib.util.find_spec("confluent_kafka") is None:
            raise UsageError("Kafka needs its extra. Install Blackbox again with it, as in: pip install '.[kafka]'")
        broker = cls(**{**table, "servers": servers, "client": dict(_flat(table.get("client", {}), ""))})
        if not re.fullmatch(r"[\w.-]{1,200}", broker.topic, re.ASCII) or broker.partitions < 1:
            raise UsageError("kafka.topic takes letters, digits, dots and dashes, and kafka.partitions at least 1.")
        return broker

    @classmethod
    def required(cls, servers: str | None) -> Broker:
        if (broker := cls.configured(servers)) is None:
            raise UsageError("Say where Kafka is: with --kafka HOST:PORT, $BLACKBOX_KAFKA, or `servers` under [kafka].")
        return broker

    @property
    def events(self) -> str:
        return f"{self.topic}.events"

    @property
    def commands(self) -> str:
        return f"{self.topic}.commands"

    @property
    def dead(self) -> str:
        return f"{self.topic}.dead"

    def unreachable(self) -> Unreachable:
        return Unreachable(f"Kafka at {self.servers} cannot be used: {self.problem}. Nothing is lost; try again.")

    def _make(self, kind: Any, defaults: dict[str, Any], fixed: dict[str, Any]) -> Any:
        from confluent_kafka import KafkaError, KafkaException

        def complain(error: Any) -> None:
            if error.code() == KafkaError._ALL_BROKERS_DOWN:
                self.down = True
            else:
                self.problem = error.str()

        common = {"bootstrap.servers": self.servers, "error_cb": complain, "logger": _QUIET}
        try:
            return kind({"reconnect.backoff.max.ms": 2000} | defaults | self.client | fixed | common)
        except (KafkaException, TypeError, ValueError) as error:
            told = error.args[0].str() if isinstance(error, KafkaException) else error
            raise UsageError(f"kafka.client is wrong: {told}") from None

    def producer(self) -> Any:
        """It never gives up on a message by itself, since a later one of the same run would then leave a gap."""
        from confluent_kafka import Producer

        return self._make(
            Producer,
            {"compression.type": "zstd", "batch.size": 200_000},
            {"enable.idempotence": True, "message.timeout.ms": 0},
        )

    def consumer(self, group: str, **settings: Any) -> Any:
        from confluent_kafka import Consumer

        defaults = {"session.timeout.ms": 10_000, "heartbeat.interval.ms": 1000, "fetch.wait.max.ms": 100}
        # What is fetched ahead is most of a ledger's memory, and the store is the slower side.
        defaults |= {"queued.max.messages.kbytes": 1024, "fetch.max.bytes": 1 << 20, "fetch.queue.backoff.ms": 10}
        fixed = {"group.id": group, "enable.auto.commit": False, "auto.offset.reset": "earliest"}
        return self._make(Consumer, defaults, fixed | settings)

    def prepare(self, producer: Any, patience: float) -> None:
        """Wait for the broker, and make the topics if they are missing. Events are kept for good."""
        from confluent_kafka import KafkaException
        from confluent_kafka.admin import AdminClient, NewTopic  # type: ignore[attr-defined]

        deadline = time.monotonic() + patience
        shapes = {self.events: (self.partitions, -1), self.commands: (1, 3_600_000), self.dead: (1, 30 * 86_400_000)}
        for name, (partitions, kept) in shapes.items():
            while True:
                with contextlib.suppress(KafkaException):
                    found = producer.list_topics(name, timeout=2).topics[name]
                    if found.partitions and not found.error:
                        break
                    self.problem = (
                        f"the topic {name} is missing, and could not be made ({found.error and found.error.str()})"
                    )
                    admin = self._make(AdminClient, {}, {})
                    wanted = NewTopic(name, partitions, config={"retention.ms": str(kept)})
                    admin.create_topics([wanted], request_timeout=5)[name].result()
                producer.poll(0.1)
                if time.monotonic() > deadline:
                    raise self.unreachable()


def _flat(table: dict[str, Any], prefix: str) -> Any:
    """TOML reads `sasl.password` as a table in a table. A value of `$NAME` is that variable's."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        elif isinstance(value, str) and re.fullmatch(r"\$\w+", value):
            if (found := os.environ.get(value[1:]) or dotenv().get(value[1:])) is None:
                raise UsageError(f"kafka.client.{prefix}{key} names the variable {value}, which is not set.")
            yield prefix + key, found
        else:
            yield prefix + key, value
