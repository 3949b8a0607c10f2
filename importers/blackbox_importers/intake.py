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
from blackbox_importers import nodes
from blackbox_importers.nodes import Node
from blackbox_importers.sources import Source
from blackbox_importers.spans import Log, Score, Span
from blackbox_importers.steps import traces
from blackbox_importers.verdicts import Verdicts

T = TypeVar("T")
_HELD_BYTES = 48 << 20
# The longest that an agent which is being recorded has to wait for the store.
_LOCKED_SECONDS = 0.5
_SUMMARY = [one.name for one in fields(Summary)]


@dataclass(eq=False, repr=False)
class ImportedRun(Summary):
    """`blackbox.load` takes it, and gives its steps."""

    missing: list[dict[str, str]] = field(default_factory=list)
    # False if the store had it already.
    new: bool = True
    # The earlier revisions that it takes the place of.
    replaces: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, trace: Trace, *, new: bool) -> ImportedRun:
        return cls(*[getattr(trace, name) for name in _SUMMARY], missing=trace.missing, new=new)  # type: ignore[misc]

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"missing": self.missing, "new": self.new, "replaces": self.replaces}


class _Tables(NamedTuple):
    connection: sqlite3.Connection
    sources: Sources
    blobs: BlobWriter


class Intake:
    def __init__(self, store: Store, verdicts: Verdicts) -> None:
        self.store = store
        self.verdicts = verdicts
        self.catalog = load_catalog()
        self._redactor = Redactor(dotenv())
        self._held: dict[str, Source] = {}
        self._held_bytes = 0
        self._waiting: list[tuple[Trace, bool | None, list[dict[str, Any]]]] = []
        # The traces that have been given, each with its start.
        self._touched: dict[str, int] = {}
        self.runs: dict[str, ImportedRun] = {}

    def redactor(self) -> Redactor:
        """For one trace, so that what it becomes does not depend on the others in its file."""
        return copy.copy(self._redactor)

    def _source(self, trace: str, format: str) -> Source:
        if trace not in self._held:
            self._held[trace] = Source(format)
        return self._held[trace]

    def add(self, item: Span | Log | Score, format: str) -> None:
        if isinstance(item, Span):
            node, said = nodes.from_span(item)
            self.add_node(item.trace, node, format)
            self._held[item.trace].said += said
        elif isinstance(item, Score):
            self._source(item.trace, format).score(
                item.name.encode(errors="replace").decode(), (*item.rank, dumps(item.value))
            )
        elif item.span and (part := nodes.from_log(item)):
            self._source(item.trace, format).said.append(part)
            self._held_bytes += nodes.size(part)

    def add_node(self, trace: str, node: Node, format: str) -> None:
        if self._held_bytes > _HELD_BYTES:
            self.keep()
        self._source(trace, format).nodes.append(node)
        self._held_bytes += nodes.size(node)

    def add_run(self, trace: Trace, passed: bool | None, notes: Iterable[dict[str, Any]] = ()) -> None:
        """A run that is whole as it is."""
        self._waiting.append((trace, passed, list(notes)))
        if len(self._waiting) >= 100:
            self._file_waiting()

    def _file_waiting(self) -> None:
        waiting, self._waiting = self._waiting, []
        self._each(waiting, lambda tables, entry: self._file(tables, *entry))

    def _each(self, items: Collection[T], work: Callable[[_Tables, T], object]) -> None:
        """In transactions that each last only a moment."""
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
                time.sleep(0.005 * bool(pending))

    def keep(self) -> None:
        """Store the spans that are held."""
        self._each(self._held, self._keep)
        self._held_bytes = 0

    def _keep(self, tables: _Tables, trace: str) -> None:
        newer, redactor, known = self._held.pop(trace), self.redactor(), tables.sources.read(trace)
        newer.redact(redactor)
        source = Source.unpack(known) if known else Source(newer.format)
        source.absorb(newer)
        if known:
            source.redact(redactor)
        self._touched[trace] = start = source.start
        if (data := source.pack()) != known:
            tables.sources.write(trace, start, source.session, data, source.joints())

    def build(self, without: Collection[str] = (), advance: Callable[[int, int], None] | None = None) -> set[str]:
        """Make a run of each conversation that the given traces are part of. Returns the traces that made one."""
        self._file_waiting()
        self.keep()
        touched = sorted((trace for trace in self._touched if trace not in without), key=self._touched.__getitem__)
        self._touched = {}
        self._each(touched, lambda tables, trace: tables.sources.join(trace, forward=False))
        done: dict[str, bool] = {}

        def build(tables: _Tables, trace: str) -> None:
            if trace not in done:
                done.update(self._build(tables, trace))
            if advance:
                advance(min(len(done), len(touched)), len(touched))

        self._each(touched, build)
        return {trace for trace, made in done.items() if made}

    def _build(self, tables: _Tables, trace: str) -> dict[str, bool]:
        sources = tables.sources
        rows = sources.conversation(trace)
        while sources.join(rows[-1].trace, forward=True):
            rows = sources.conversation(trace)
        parts = {row.trace: Source.unpack(sources.read(row.trace) or b"") for row in rows}
        if script := traces.script_of(parts):
            scores = {name: loads(score[2]) for part in parts.values() for name, score in part.scores.items()}
            run = script.trace(self.catalog)
            replaced = sorted({row.run for row in rows if row.run and row.run != run.id})
            marks = [mark for earlier in replaced for mark in _supersede(tables.connection, earlier, run.id)]
            self._file(tables, run, self.verdicts.of(scores, scores=True), marks[-1:])
            self.runs[run.id].replaces = replaced
            for earlier in replaced:
                self.runs.pop(earlier, None)
            sources.assign(rows, run.id)
        return dict.fromkeys(parts, script is not None)

    def _file(self, tables: _Tables, trace: Trace, passed: bool | None, notes: list[dict[str, Any]]) -> None:
        connection = tables.connection
        row = connection.execute("SELECT key, passed, name, started_at FROM runs WHERE id = ?", (trace.id,)).fetchone()
        if row:
            key, was, trace.name, trace.started_at = row
            trace.passed = None if was is None else bool(was)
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
    """Returns the earlier revision's marks, which hold for the new one too."""
    connection.execute("UPDATE runs SET superseded_by = ?1 WHERE id = ?2 OR superseded_by = ?2", (run, earlier))
    row = connection.execute("SELECT key FROM runs WHERE id = ?", (earlier,)).fetchone()
    return [note for note in annotations_of(connection, row[0]) if note["kind"] == "mark"] if row else []
