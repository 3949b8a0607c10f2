"""The parts of an import that need no store, and so can be done ahead, by `workers.py`."""

from __future__ import annotations

import copy
import pickle
from typing import Any, NamedTuple

import msgspec

from blackbox.config.catalog import Catalog
from blackbox.store.imports import StoredSpans, read_stored
from blackbox.store.packed import PackedRun
from blackbox.store.redaction import Redactor
from blackbox.trace.content import loads
from blackbox_importers import containers, nodes
from blackbox_importers.nodes import Node
from blackbox_importers.sources import TraceSpans
from blackbox_importers.spans import Span
from blackbox_importers.steps import traces

# A span's trace, id and parent, its node, and the nodes of its events.
ReadSpan = tuple[str, str, str, Node, list[Node]]


class Setup(NamedTuple):
    catalog: Catalog
    redactor: Redactor

    def new_redactor(self) -> Redactor:
        """Return a redactor for one trace, so that what it becomes does not depend on the others in its file."""
        return copy.copy(self.redactor)


class BuiltRun(NamedTuple):
    # None if the spans hold no call.
    run: PackedRun | None
    scores: dict[str, Any]


def record_job(value: Any) -> bytes | None:
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except (RecursionError, TypeError, pickle.PicklingError):
        return None


def read_spans(_: Setup, job: bytes) -> list[tuple[str, ReadSpan | None]] | None:
    """Return the spans of a record, each with its kind of export, or None if it holds anything but whole spans."""
    found: list[tuple[str, ReadSpan | None]] = []
    for kind, item in containers.read(pickle.loads(job)):  # from `record_job`, never from a file
        if isinstance(item, Span) and not item.cut:
            found.append((kind, (item.trace, item.id, item.parent, *nodes.from_span(item))))
        elif item is None:
            found.append((kind, None))
        else:
            return None
    return found or None


def redact_new_trace(setup: Setup, job: bytes) -> StoredSpans:
    return merge_spans(setup, TraceSpans.unpack(job), None)


def merge_spans(setup: Setup, newer: TraceSpans, known: bytes | None) -> StoredSpans:
    """Return what is to be stored of a trace: its `newer` spans, redacted, among those that are `known`."""
    redactor = setup.new_redactor()
    newer.redact(redactor)
    source = TraceSpans.unpack(known) if known else TraceSpans(newer.format)
    source.absorb(newer)
    if known:  # the new spans may give away a secret that the stored ones hold
        source.redact(redactor)
    return StoredSpans.of(source.start, source.session, source.pack(), source.joints())


def run_job(stored: dict[str, bytes]) -> bytes:
    """Return the job of building a run from the stored spans of its traces."""
    return msgspec.msgpack.encode(stored)


def build_run(setup: Setup, job: bytes) -> BuiltRun:
    parts = {trace: TraceSpans.unpack(read_stored(data)) for trace, data in msgspec.msgpack.decode(job).items()}
    rebuilt = traces.rebuild_run(parts)
    if rebuilt is None:
        return BuiltRun(None, {})
    scores = {name: loads(score[2]) for part in parts.values() for name, score in part.scores.items()}
    trace = rebuilt.to_trace(setup.catalog)
    trace.steps.clear()  # each refers back to the trace, which would leave it all to the cycle collector
    return BuiltRun(PackedRun.of(trace), scores)
