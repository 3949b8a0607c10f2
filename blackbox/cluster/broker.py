"""Where Kafka is, and its clients."""

from __future__ import annotations

import contextlib
import importlib.util
import logging
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import msgspec

from blackbox.config.files import dotenv
from blackbox.config.settings import FILE, load_settings
from blackbox.config.validation import validate
from blackbox.trace.errors import BlackboxError, UsageError

_HOUR_MS = 3_600_000
_FOR_GOOD = -1
_ADVICE = (
    "[kafka] has `servers` as text, `topic` in letters, digits, dots and dashes, `partitions` as a number, "
    "`source` as true or false, and the table `client`."
)
_QUIET = logging.getLogger("blackbox.kafka")
_QUIET.addHandler(logging.NullHandler())


class _KafkaTable(msgspec.Struct, forbid_unknown_fields=True):
    servers: str = ""
    topic: Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9_.-]{1,200}\Z")] = "blackbox"
    partitions: Annotated[int, msgspec.Meta(ge=1)] = 6
    client: dict[str, Any] = msgspec.field(default_factory=dict)
    source: bool = False


class Unreachable(BlackboxError):
    """The broker did not answer in time. Nothing is lost by that."""


@dataclass
class Broker:
    servers: str
    topic: str = "blackbox"
    partitions: int = 6
    # librdkafka's own settings, such as those for TLS and SASL.
    client: dict[str, Any] = field(default_factory=dict)
    # Whether a run's whole source is sent, and not only the lines that its steps cite.
    source: bool = False
    # What a client last complained of.
    problem: str = "it did not answer"
    down: bool = False

    @classmethod
    def configured(cls, servers: str | None = None) -> Broker | None:
        """Return the broker of `servers`, of the environment or of blackbox.toml, or None if none of them has one."""
        settings = load_settings()
        table = validate(settings.tables.get("kafka", {}), _KafkaTable, settings.path or Path(FILE), "kafka", _ADVICE)
        servers = servers or os.environ.get("BLACKBOX_KAFKA") or table.servers
        if not servers:
            return None
        if importlib.util.find_spec("confluent_kafka") is None:
            raise UsageError("Kafka needs its extra. Install Blackbox again with it, as in: pip install '.[kafka]'")
        return cls(servers, table.topic, table.partitions, dict(_client_settings(table.client)), table.source)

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

    def _make_client(self, kind: Any, defaults: dict[str, Any], fixed: dict[str, Any]) -> Any:
        from confluent_kafka import KafkaError, KafkaException

        def on_error(error: Any) -> None:
            if error.code() == KafkaError._ALL_BROKERS_DOWN:
                self.down = True
            else:
                self.problem = error.str()

        common = {"bootstrap.servers": self.servers, "error_cb": on_error, "logger": _QUIET}
        try:
            return kind({"reconnect.backoff.max.ms": 2000} | defaults | self.client | fixed | common)
        except (KafkaException, TypeError, ValueError) as error:
            reason = error.args[0].str() if isinstance(error, KafkaException) else error
            raise UsageError(f"kafka.client is wrong: {reason}") from None

    def producer(self) -> Any:
        """Make a producer that never gives up on a message, since a later one of that run would then leave a gap."""
        from confluent_kafka import Producer

        return self._make_client(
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
        return self._make_client(Consumer, defaults, fixed | settings)

    def ensure_topics(self, producer: Any, patience: float) -> None:
        """Wait for the broker, and make the topics if they are missing."""
        deadline = time.monotonic() + patience
        topics = [
            (self.events, self.partitions, _FOR_GOOD),
            (self.commands, 1, _HOUR_MS),
            (self.dead, 1, 30 * 24 * _HOUR_MS),
        ]
        for name, partitions, retention_ms in topics:
            while not self._find_or_make_topic(producer, name, partitions, retention_ms):
                producer.poll(0.1)
                if time.monotonic() > deadline:
                    raise self.unreachable()

    def _find_or_make_topic(self, producer: Any, name: str, partitions: int, retention_ms: int) -> bool:
        """Say whether the topic is ready. If the broker lacks it, ask for it to be made."""
        from confluent_kafka import KafkaException
        from confluent_kafka.admin import AdminClient, NewTopic  # type: ignore[attr-defined]

        with contextlib.suppress(KafkaException):
            topic = producer.list_topics(name, timeout=2).topics[name]
            if topic.partitions and not topic.error:
                return True
            self.problem = f"the topic {name} is missing, and could not be made ({topic.error and topic.error.str()})"
            admin = self._make_client(AdminClient, {}, {})
            wanted = NewTopic(name, partitions, config={"retention.ms": str(retention_ms)})
            admin.create_topics([wanted], request_timeout=5)[name].result()
        return False


def _client_settings(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield dotted names such as `sasl.password`, which TOML reads as tables. A value of `$NAME` is that variable's."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _client_settings(value, f"{prefix}{key}.")
        elif isinstance(value, str) and re.fullmatch(r"\$\w+", value):
            variable = os.environ.get(value[1:]) or dotenv().get(value[1:])
            if variable is None:
                raise UsageError(f"kafka.client.{prefix}{key} names the variable {value}, which is not set.")
            yield prefix + key, variable
        else:
            yield prefix + key, value
