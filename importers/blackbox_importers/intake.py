"""From spans as they arrive to runs in the store.

Spans are held in memory only up to a limit. They are then redacted and kept with what the store has of their traces,
and runs are built once all have come, so a large file makes no needless revisions.

Redacting spans and building runs are done ahead, outside the store's write lock. What was built ahead is used only if,
under the lock, the store still holds exactly the spans that it was built from.
"""

from __future__ import annotations

import contextlib
import sqlite3
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, TypeVar

from blackbox.config.files import dotenv
from blackbox.config.models import load_catalog
from blackbox.store import Store, database
from blackbox.store.imports import SourceRow, Sources, StoredSpans, read_stored
from blackbox.store.packed import PackedRun
from blackbox.store.redaction import Redactor
from blackbox.store.store import annotations_of
from blackbox.store.writer import write_note
from blackbox.trace.content import dumps
from blackbox.trace.run import Summary, Trace
from blackbox.trace.text import replace_surrogates
from blackbox_importers import jobs, lone_calls, nodes
from blackbox_importers.growth import Growth
from blackbox_importers.nodes import Node
from blackbox_importers.sources import TraceSpans
from blackbox_importers.spans import Log, Score, Span
from blackbox_importers.steps.fidelity import LEFT_OUT_FIX
from blackbox_importers.verdicts import Verdicts
from blackbox_importers.workers import Workers

T = TypeVar("T")
_HELD_BYTES = 48 << 20
_MAX_WAITING_RUNS = 100
_MAX_WAITING_STEPS = 2000
# The write lock is held for about this long at most, and then left free for a moment.
_LOCKED_SECONDS = 0.1
_UNLOCKED_SECONDS = 0.002
# Hashes fall anywhere in their index, so its pages are best kept in memory.
_CACHE_KILOBYTES = 32_000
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
    run: PackedRun
    passed: bool | None
    notes: list[dict[str, Any]]
    growth: Growth | None


class _Tables(NamedTuple):
    connection: sqlite3.Connection
    sources: Sources


class TraceIntake:
    def __init__(self, store: Store, verdicts: Verdicts) -> None:
        self.store = store
        self.verdicts = verdicts
        self.catalog = load_catalog()
        self._setup = jobs.Setup(self.catalog, Redactor(dotenv()))
        self.workers = Workers(self._setup)
        self._held: dict[str, TraceSpans] = {}
        self._held_bytes = 0
        self._waiting_runs: list[_WholeRun] = []
        self._waiting_steps = 0
        # The stored runs of which an older copy has been given.
        self._further: set[str] = set()
        # The traces that have been given, each with its start.
        self._touched: dict[str, int] = {}
        # Those of them that were handed no conversation, and so continue no other.
        self._first_turns: set[str] = set()
        # By each trace whose one span has been moved into another, that other.
        self._moved: dict[str, str] = {}
        self.runs: dict[str, ImportedRun] = {}
        # By the id that each older copy of a session would have had, the stored run that holds more.
        self.older_copies: dict[str, str] = {}

    def new_redactor(self) -> Redactor:
        return self._setup.new_redactor()

    def _source(self, trace: str, format: str) -> TraceSpans:
        if trace not in self._held:
            self._held[trace] = TraceSpans(format)
        return self._held[trace]

    def add(self, item: Span | Log | Score, format: str) -> None:
        if isinstance(item, Span):
            self.add_span(item.trace, *nodes.from_span(item), format)
        elif isinstance(item, Score):
            self._source(item.trace, format).add_score(replace_surrogates(item.name), (*item.rank, dumps(item.value)))
        elif item.span and (part := nodes.from_log(item)):
            self._source(item.trace, format).logged.append(part)
            self._held_bytes += nodes.size(part)

    def add_span(self, trace: str, node: Node, logged: list[Node], format: str) -> None:
        """Take in a span's node, and the nodes of its events."""
        if self._held_bytes > _HELD_BYTES:
            self._store_spans()
        source = self._source(trace, format)
        source.nodes.append(node)
        source.logged += logged
        self._held_bytes += nodes.size(node)

    def add_run(
        self, trace: Trace, passed: bool | None, notes: Iterable[dict[str, Any]] = (), growth: Growth | None = None
    ) -> None:
        """Take in a run that is whole as it is."""
        self._waiting_runs.append(_WholeRun(PackedRun.of(trace), passed, list(notes), growth))
        self._waiting_steps += len(trace.steps)
        if len(self._waiting_runs) >= _MAX_WAITING_RUNS or self._waiting_steps >= _MAX_WAITING_STEPS:
            self._store_waiting()

    def _store_waiting(self) -> None:
        waiting, self._waiting_runs, self._waiting_steps = self._waiting_runs, [], 0
        if waiting:
            with self._tables() as tables:
                _in_transactions(tables, [waiting], self._store_whole_run)
        while self._further:
            if (further := self._further.pop()) not in self.runs:
                self.runs[further] = ImportedRun.of(self.store.load(further), new=False)

    def _store_whole_run(self, tables: _Tables, whole: _WholeRun) -> None:
        run, passed, notes, growth = whole
        trace = run.summary
        if growth is None:
            self._store_run(tables, run, passed, notes)
            return
        replaced, further = growth.relatives(tables.sources, trace.id)
        if further:
            self._further.add(further)
            self.older_copies[trace.id] = further
            return
        if not growth.has_session:  # one file may hold two trials, of which one stopped earlier
            replaced = [earlier for earlier in replaced if earlier not in self.runs]
        self._store_revision(tables, run, passed, replaced)
        growth.save(tables.sources, trace.id, replaced)

    @contextlib.contextmanager
    def _tables(self) -> Iterator[_Tables]:
        with self.store.connection(create=True) as connection:
            connection.execute(f"PRAGMA cache_size = -{_CACHE_KILOBYTES}")
            yield _Tables(connection, Sources(connection))

    def _store_spans(self) -> None:
        self._moved |= lone_calls.move_to_their_twins(self._held)
        if self._held:
            with self._tables() as tables:
                packed = ((trace, self._held[trace].pack()) for trace in list(self._held))
                _in_transactions(tables, self.workers.ahead(jobs.redact_new_trace, packed), self._store_spans_of)
        self._held_bytes = 0

    def _store_spans_of(self, tables: _Tables, item: tuple[str, StoredSpans | None]) -> None:
        """Store a trace's held spans. They come with what they would be stored as if the trace were new."""
        trace, spans = item
        newer = self._held.pop(trace)
        if not (spans and (tables.sources.add(trace, spans) or tables.sources.stored(trace) == spans.data)):
            known = tables.sources.read(trace)
            spans = jobs.merge_spans(self._setup, newer, known)
            if read_stored(spans.data) != known:
                tables.sources.write(trace, spans)
        self._touched[trace] = spans.start
        if any(opens for _, opens in spans.joints):
            self._first_turns.discard(trace)
        else:
            self._first_turns.add(trace)

    def build(self, without: Collection[str] = (), advance: Callable[[int, int], None] | None = None) -> set[str]:
        """Make a run of each conversation that the given traces are part of. Returns the traces that made one."""
        self._store_waiting()
        self._store_spans()
        touched = sorted((trace for trace in self._touched if trace not in without), key=self._touched.__getitem__)
        later_turns = [trace for trace in touched if trace not in self._first_turns]
        self._touched, self._first_turns = {}, set()
        if not touched:
            return set()
        done: dict[str, bool] = {}

        def store(tables: _Tables, item: tuple[tuple[str, bytes | None], jobs.BuiltRun | None]) -> None:
            (trace, job), built = item
            if trace not in done:
                done.update(self._store_conversation(tables, trace, job, built))
            if advance:
                advance(min(len(done), len(touched)), len(touched))

        with self._tables() as tables:
            _in_transactions(tables, [later_turns], lambda _, trace: tables.sources.join(trace, forward=False))
            _in_transactions(tables, self.workers.ahead(jobs.build_run, _run_jobs(tables.sources, touched)), store)
        built = {trace for trace, made in done.items() if made}
        return built | {trace for trace, host in self._moved.items() if host in built}

    def _store_conversation(
        self, tables: _Tables, trace: str, job: bytes | None, built: jobs.BuiltRun | None
    ) -> dict[str, bool]:
        """Store the run of this trace and those joined to it. Return, for each of them, whether there was one."""
        sources = tables.sources
        rows = sources.conversation(trace)
        if not rows:  # it has been removed meanwhile
            return {}
        while sources.join(rows[-1].trace, forward=True):
            rows = sources.conversation(trace)
        present = _run_job(sources, rows)
        if built is None or present != job:
            built = jobs.build_run(self._setup, present)
        if run := built.run:
            replaced = sorted({row.run for row in rows if row.run and row.run != run.summary.id})
            self._store_revision(tables, run, self.verdicts.decide(built.scores, scores=True), replaced)
            sources.assign(rows, run.summary.id)
        return {row.trace: run is not None for row in rows}

    def _store_revision(self, tables: _Tables, run: PackedRun, passed: bool | None, replaced: list[str]) -> None:
        """Write a run in place of its earlier revisions, if it has any."""
        trace = run.summary
        marks = [mark for earlier in replaced for mark in _supersede(tables.connection, earlier, trace.id)]
        self._store_run(tables, run, passed, marks[-1:])
        self.runs[trace.id].replaces += replaced
        for earlier in replaced:
            self.runs.pop(earlier, None)
            self._further.discard(earlier)

    def _store_run(self, tables: _Tables, run: PackedRun, passed: bool | None, notes: list[dict[str, Any]]) -> None:
        """Write the run unless the store has it, and add whichever notes and mark it lacks."""
        connection, trace = tables.connection, run.summary
        row = connection.execute("SELECT key, passed, name, started_at FROM runs WHERE id = ?", (trace.id,)).fetchone()
        if row:
            key, stored_passed, trace.name, trace.started_at = row
            trace.passed = None if stored_passed is None else bool(stored_passed)
            if trace.fidelity and not trace.parent:
                connection.execute("UPDATE runs SET superseded_by = NULL WHERE key = ?", (key,))
        else:
            key = run.write(connection)
        known = annotations_of(connection, key) if row and notes else []
        for note in notes:
            if note not in known:
                write_note(connection, key, note)
                trace.annotate(note)
        if passed is not None and passed != trace.passed:
            write_note(connection, key, {"kind": "mark", "time": time.time(), "passed": passed, "criteria": {}})
            trace.passed = passed
        self.runs.setdefault(trace.id, ImportedRun.of(trace, new=not row))


def _in_transactions(tables: _Tables, batches: Iterable[list[T]], work: Callable[[_Tables, T], object]) -> None:
    """Do the work for each item, in transactions that each last only a moment. The lock is free between batches."""
    for batch in batches:
        pending = batch[::-1]
        while pending:
            with database.transaction(tables.connection):
                until = time.monotonic() + _LOCKED_SECONDS
                work(tables, pending.pop())
                while pending and time.monotonic() < until:
                    work(tables, pending.pop())
            if pending:
                time.sleep(_UNLOCKED_SECONDS)


def _run_jobs(sources: Sources, traces: list[str]) -> Iterator[tuple[tuple[str, bytes | None], bytes | None]]:
    """Yield each trace with the job of building its run. Only the first trace of a conversation has one."""
    seen: set[str] = set()
    for trace in traces:
        job = None
        if trace not in seen:
            rows = sources.conversation(trace)
            seen.update(row.trace for row in rows)
            job = _run_job(sources, rows)
        yield (trace, job), job


def _run_job(sources: Sources, rows: list[SourceRow]) -> bytes:
    return jobs.run_job({row.trace: sources.stored(row.trace) or b"" for row in rows})


def _supersede(connection: sqlite3.Connection, earlier: str, run: str) -> list[dict[str, Any]]:
    """Put `run` in place of an earlier revision, and return that one's marks, which hold for the new one too."""
    connection.execute("UPDATE runs SET superseded_by = ?1 WHERE id = ?2 OR superseded_by = ?2", (run, earlier))
    row = connection.execute("SELECT key FROM runs WHERE id = ?", (earlier,)).fetchone()
    if row is None:
        return []
    return [note for note in annotations_of(connection, row[0]) if note["kind"] == "mark"]
