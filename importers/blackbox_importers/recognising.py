"""Which reader a file is for, and for one that nobody reads, which format it is nearest to."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from blackbox_importers.files.limits import BrokenInput, Record
from blackbox_importers.files.records import read_records
from blackbox_importers.files.streams import ByteStream
from blackbox_importers.readers.interface import Reader
from blackbox_importers.spans import objects

# The kinds that are told apart record by record, so that one file may mix them.
KIND_TITLES = {
    "otel": "OpenTelemetry data",
    "langfuse": "a Langfuse export",
    "chat": "a chat log",
    "bundle": "a bundle",
}
_KIND_KEYS = {
    "otel": {"resourceSpans", "scopeSpans", "spans", "traceId", "spanId", "trace_id", "span_id", "attributes"},
    "langfuse": {"observations", "traceId", "parentObservationId", "startTime", "usageDetails", "projectId"},
    "chat": {"messages", "role", "content", "tool_calls", "prompt", "completion", "response", "choices", "text"},
}
_START_BYTES = 4096
_OPENING_RECORDS = 40
_OPENING_BYTES = 8 << 20
_KEY_DEPTH = 4
_SAMPLED_ITEMS = 10
_KEYS_NAMED = 4


class Opening:
    """The start of a file, which is looked at before it is known who reads the rest."""

    def __init__(self, stream: ByteStream) -> None:
        self._stream = stream
        self._rest = read_records(stream)
        self._held: list[Record] = []
        self._broken: BrokenInput | None = None
        # The keys of its first records, at any depth.
        self._keys: set[str] = set()

    def find_reader(self, readers: list[Reader]) -> Reader | None:
        start = self._stream.peek(_START_BYTES)
        if reader := next((reader for reader in readers if reader.recognises_start(start)), None):
            return reader
        try:
            for record in self._rest:
                self._held.append(record)
                if len(self._held) == _OPENING_RECORDS or self._stream.position > _OPENING_BYTES:
                    break
        except BrokenInput as broken:
            self._broken = broken
        values = objects([record.value for record in self._held])
        reader = next((reader for reader in readers if values and reader.recognises(values)), None)
        if reader is None:  # only then may the nearest format have to be named
            self._keys = {key for value in values for key in _keys_in(value, _KEY_DEPTH)}
        return reader

    def records(self) -> Iterator[Record]:
        """Yield all of the file's records, from the first."""
        while self._held:
            yield self._held.pop(0)
        if self._broken:
            raise self._broken
        yield from self._rest

    def is_near_to_any(self, readers: list[Reader]) -> bool:
        """Say whether a file that breaks off early may be a log all the same."""
        return any(keys & self._keys for keys in _typical_keys(readers).values())

    def describe_unknown(self) -> str:
        return "it is in no known format" if self._keys else "it holds no records of a known format"

    def describe_nearest(self, readers: list[Reader]) -> str:
        """Name the format with which the file shares the most keys, or else all formats."""
        typical = _typical_keys(readers)
        title = max(typical, key=lambda title: len(typical[title] & self._keys))
        shared, lacking = typical[title] & self._keys, typical[title] - self._keys
        if not shared:
            return f"These are read: {', '.join([*KIND_TITLES, *(reader.name for reader in readers)])}"
        nearest = f"The nearest is {title}: it has {_list(shared)}"
        if lacking:
            nearest += f", but not {_list(lacking)}"
        return nearest


def _typical_keys(readers: list[Reader]) -> dict[str, frozenset[str]]:
    by_title = {KIND_TITLES[kind]: frozenset(keys) for kind, keys in _KIND_KEYS.items()}
    return by_title | {reader.title: reader.keys for reader in readers}


def _keys_in(value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, dict) and depth:
        yield from value
        for item in value.values():
            yield from _keys_in(item, depth - 1)
    elif isinstance(value, list) and depth:
        for item in value[:_SAMPLED_ITEMS]:
            yield from _keys_in(item, depth - 1)


def _list(keys: frozenset[str]) -> str:
    return ", ".join(f"`{key}`" for key in sorted(keys)[:_KEYS_NAMED])
