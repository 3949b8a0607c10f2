"""From spans as they arrive to runs in the store.

Spans are held in memory only up to a limit. They are then redacted and kept with what the store has of their traces,
and runs are built once all have come, so a large file makes no needless revisions.
"""

from __future__ import annotations

import copy
import sqlite3
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, TypeVar

from blackbox.config.files import dotenv
from blackbox.config.models import load_catalog
from blackbox.store import Store, database
from blackbox.store.blobs import BlobWriter
from blackbox.store.imports import Sources
from blackbox.store.redaction import Redactor
from blackbox.store.store import annotations_of
from blackbox.store.writer import write_note, write_whole
from blackbox.trace.content import dumps, loads
from blackbox.trace.run import Summary, Trace
from blackbox.trace.text import replace_surrogates
from blackbox_importers import lone_calls, nodes
from blackbox_importers.growth import Growth
from blackbox_importers.nodes import Node
from blackbox_importers.sources import TraceSpans
from blackbox_importers.spans import Log, Score, Span
from blackbox_importers.steps import traces
from blackbox_importers.steps.fidelity import LEFT_OUT_FIX
from blackbox_importers.verdicts import Verdicts

T = TypeVar("T")
_HELD_BYTES = 48 << 20
_MAX_WAITING_RUNS = 100
_MAX_WAITING_STEPS = 2000
# The longest that an agent which is being recorded has to wait for the store.
_LOCKED_SECONDS = 0.5
_UNLOCKED_SECONDS = 0.005
_SUMMARY = [one.name for one in fields(Summary)]


@dataclass(eq=False, repr=False)
class ImportedRun(Summary):
    """The summary of an imported run. `blackbox.load` takes it, and gives its steps."""

    missing: list[dict[str, str]] = field(default_factory=list)
    # False if the store had it already.
    new: bool = True
    # The earlier revisions that it takes the place of.
    replaces: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, trace: Trace, *, new: bool) -> ImportedRun:
        return cls(*[getattr(trace, name) for name in _SUMMARY], missing=trace.missing, new=new)  # type: ignore[misc]

    @property
    def left_out(self) -> list[str]:
        """The calls and results that could not be placed, which make it incomplete."""
        return [item["what"] for item in self.missing if item["fix"] == LEFT_OUT_FIX]

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"missing": self.missing, "new": self.new, "replaces": self.replaces}


class _WholeRun(NamedTuple):
    trace: Trace
    passed: bool | None
    notes: list[dict[str, Any]]
    growth: Growth | None


class _Tables(NamedTuple):
    connection: sqlite3.Connection
    sources: Sources
    blobs: BlobWriter


class TraceIntake:
    def __init__(self, store: Store, verdicts: Verdicts) -> None:
        self.store = store
        self.verdicts = verdicts
        self.catalog = load_catalog()
        self._redactor = Redactor(dotenv())
        self._held: dict[str, TraceSpans] = {}
        self._held_bytes = 0
        self._waiting_runs: list[_WholeRun] = []
        self._waiting_steps = 0
        # The stored runs of which an older copy has been given.
        self._further: set[str] = set()
        # The traces that have been given, each with its start.
        self._touched: dict[str, int] = {}
        # By each trace whose one span has been moved into another, that other.
        self._moved: dict[str, str] = {}
        self.runs: dict[str, ImportedRun] = {}
        # By the id that each older copy of a session would have had, the stored run that holds more.
        self.older_copies: dict[str, str] = {}

    def new_redactor(self) -> Redactor:
        """Return a redactor for one trace, so that what it becomes does not depend on the others in its file."""
        return copy.copy(self._redactor)

    def _source(self, trace: str, format: str) -> TraceSpans:
        if trace not in self._held:
            self._held[trace] = TraceSpans(format)
        return self._held[trace]

    def add(self, item: Span | Log | Score, format: str) -> None:
        if isinstance(item, Span):
            node, logged = nodes.from_span(item)
            self.add_node(item.trace, node, format)
            self._held[item.trace].logged += logged
        elif isinstance(item, Score):
            self._source(item.trace, format).add_score(replace_surrogates(item.name), (*item.rank, dumps(item.value)))
        elif item.span and (part := nodes.from_log(item)):
            self._source(item.trace, format).logged.append(part)
            self._held_bytes += nodes.size(part)

    def add_node(self, trace: str, node: Node, format: str) -> None:
        if self._held_bytes > _HELD_BYTES:
            self._store_spans()
        self._source(trace, format).nodes.append(node)
        self._held_bytes += nodes.size(node)

    def add_run(
        self, trace: Trace, passed: bool | None, notes: Iterable[dict[str, Any]] = (), growth: Growth | None = None
    ) -> None:
        """Take in a run that is whole as it is."""
        self._waiting_runs.append(_WholeRun(trace, passed, list(notes), growth))
        self._waiting_steps += len(trace.steps)
        if len(self._waiting_runs) >= _MAX_WAITING_RUNS or self._waiting_steps >= _MAX_WAITING_STEPS:
            self._store_waiting()

    def _store_waiting(self) -> None:
        waiting, self._waiting_runs, self._waiting_steps = self._waiting_runs, [], 0
        self._in_transactions(waiting, self._store_whole_run)
        while self._further:
            if (further := self._further.pop()) not in self.runs:
                self.runs[further] = ImportedRun.of(self.store.load(further), new=False)

    def _store_whole_run(self, tables: _Tables, whole: _WholeRun) -> None:
        trace, passed, notes, growth = whole
        if growth is None:
            self._store_run(tables, trace, passed, notes)
            return
        replaced, further = growth.relatives(tables.sources, trace.id)
        if further:
            self._further.add(further)
            self.older_copies[trace.id] = further
            return
        if not growth.has_session:  # one file may hold two trials, of which one stopped earlier
            replaced = [earlier for earlier in replaced if earlier not in self.runs]
        self._store_revision(tables, trace, passed, replaced)
        growth.save(tables.sources, trace.id, replaced)

    def _in_transactions(self, items: Collection[T], work: Callable[[_Tables, T], object]) -> None:
        """Do the work for each item, in transactions that each last only a moment."""
        pending = list(items)[::-1]
        if not pending:
            return
        with self.store.connection(create=True) as connection:
            while pending:
                with database.transaction(connection):
                    tables = _Tables(connection, Sources(connection), BlobWriter(connection, bases=False))
                    until = time.monotonic() + _LOCKED_SECONDS
                    work(tables, pending.pop())
                    while pending and time.monotonic() < until:
                        work(tables, pending.pop())
                if pending:
                    time.sleep(_UNLOCKED_SECONDS)

    def _store_spans(self) -> None:
        self._moved |= lone_calls.move_to_their_twins(self._held)
        self._in_transactions(self._held, self._store_spans_of)
        self._held_bytes = 0

    def _store_spans_of(self, tables: _Tables, trace: str) -> None:
        newer = self._held.pop(trace)
        redactor = self.new_redactor()
        newer.redact(redactor)
        known = tables.sources.read(trace)
        source = TraceSpans.unpack(known) if known else TraceSpans(newer.format)
        source.absorb(newer)
        if known:  # the new spans may give away a secret that the stored ones hold
            source.redact(redactor)
        self._touched[trace] = start = source.start
        if (data := source.pack()) != known:
            tables.sources.write(trace, start, source.session, data, source.joints())

    def build(self, without: Collection[str] = (), advance: Callable[[int, int], None] | None = None) -> set[str]:
        """Make a run of each conversation that the given traces are part of. Returns the traces that made one."""
        self._store_waiting()
        self._store_spans()
        touched = sorted((trace for trace in self._touched if trace not in without), key=self._touched.__getitem__)
        self._touched = {}
        self._in_transactions(touched, lambda tables, trace: tables.sources.join(trace, forward=False))
        done: dict[str, bool] = {}

        def build(tables: _Tables, trace: str) -> None:
            if trace not in done:
                done.update(self._build_run(tables, trace))
            if advance:
                advance(min(len(done), len(touched)), len(touched))

        self._in_transactions(touched, build)
        built = {trace for trace, made in done.items() if made}
        return built | {trace for trace, host in self._moved.items() if host in built}

    def _build_run(self, tables: _Tables, trace: str) -> dict[str, bool]:
        """Store the run of this trace and those joined to it. Return, for each of them, whether there was one."""
        sources = tables.sources
        rows = sources.conversation(trace)
        while sources.join(rows[-1].trace, forward=True):
            rows = sources.conversation(trace)
        parts = {row.trace: TraceSpans.unpack(sources.read(row.trace) or b"") for row in rows}
        if rebuilt := traces.rebuild_run(parts):
            scores = {name: loads(score[2]) for part in parts.values() for name, score in part.scores.items()}
            run = rebuilt.to_trace(self.catalog)
            replaced = sorted({row.run for row in rows if row.run and row.run != run.id})
            self._store_revision(tables, run, self.verdicts.decide(scores, scores=True), replaced)
            sources.assign(rows, run.id)
        return dict.fromkeys(parts, rebuilt is not None)

    def _store_revision(self, tables: _Tables, trace: Trace, passed: bool | None, replaced: list[str]) -> None:
        """Write a run in place of its earlier revisions, if it has any."""
        marks = [mark for earlier in replaced for mark in _supersede(tables.connection, earlier, trace.id)]
        self._store_run(tables, trace, passed, marks[-1:])
        self.runs[trace.id].replaces += replaced
        for earlier in replaced:
            self.runs.pop(earlier, None)
            self._further.discard(earlier)

    def _store_run(self, tables: _Tables, trace: Trace, passed: bool | None, notes: list[dict[str, Any]]) -> None:
        """Write the run unless the store has it, and add whichever notes and mark it lacks."""
        connection = tables.connection
        row = connection.execute("SELECT key, passed, name, started_at FROM runs WHERE id = ?", (trace.id,)).fetchone()
        if row:
            key, stored_passed, trace.name, trace.started_at = row
            trace.passed = None if stored_passed is None else bool(stored_passed)
            if trace.fidelity and not trace.parent:
                connection.execute("UPDATE runs SET superseded_by = NULL WHERE key = ?", (key,))
        else:
            key = write_whole(connection, tables.blobs, trace)
        known = annotations_of(connection, key) if row and notes else []
        for note in notes:
            if note not in known:
                write_note(connection, key, note)
                trace.annotate(note)
        if passed is not None and passed != trace.passed:
            write_note(connection, key, {"kind": "mark", "time": time.time(), "passed": passed, "criteria": {}})
            trace.passed = passed
        self.runs.setdefault(trace.id, ImportedRun.of(trace, new=not row))


def _supersede(connection: sqlite3.Connection, earlier: str, run: str) -> list[dict[str, Any]]:
    """Put `run` in place of an earlier revision, and return that one's marks, which hold for the new one too."""
    connection.execute("UPDATE runs SET superseded_by = ?1 WHERE id = ?2 OR superseded_by = ?2", (run, earlier))
    row = connection.execute("SELECT key FROM runs WHERE id = ?", (earlier,)).fetchone()
    if row is None:
        return []
    return [note for note in annotations_of(connection, row[0]) if note["kind"] == "mark"]
