"""One file's records, each handed to whatever reads its kind."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from blackbox.trace.content import digest, dumps
from blackbox.trace.errors import BlackboxError
from blackbox.trace.text import count
from blackbox_importers import bundles, chats, containers, jobs, messages
from blackbox_importers.files.limits import CUT, TOO_DEEP, BrokenInput, Record
from blackbox_importers.growth import Growth
from blackbox_importers.intake import TraceIntake
from blackbox_importers.left_out import LeftOut, may_hold_call
from blackbox_importers.readers.interface import LogFile, Reader
from blackbox_importers.recognising import KIND_TITLES
from blackbox_importers.spans import Log, Score, Span, as_count, mapping
from blackbox_importers.steps import conversations
from blackbox_importers.steps.runs import RebuiltRun
from blackbox_importers.transcripts import Transcript

_COUNTED = ("span", "log record", "trace row", "score", "conversation")
_METRICS = ("resourceMetrics", "resource_metrics")
_CONVERSATION_KEYS = ("conversation_id", "conversationId", "session_id", "sessionId", "thread_id", "chat_id")
_RECORDS_BEFORE_WORKERS = 10

_ReadSpans = list[tuple[str, jobs.ReadSpan | None]]


class WrongKind(BrokenInput):
    """The file is of another kind than the user said."""


class RecordReader:
    """Reads the records of one file or one pull into an intake, and keeps count of what it held."""

    def __init__(self, intake: TraceIntake, name: str, kind: str | None, origin: str = "") -> None:
        """`name` is for runs that have none. `origin` is what the file is known by when it is imported again."""
        self._intake = intake
        self._name = name
        self._kind = kind
        self._origin = origin
        self._bundle = bundles.BundleReader()
        # Messages that stand one to a record, by the conversation that they belong to.
        self._loose: dict[tuple[Any, ...], list[Any]] = {}
        # By id, how many conversations gave that very run.
        self._copies: Counter[str] = Counter()
        self._last: Span | None = None
        # The traces with a span that the file ends in the middle of.
        self._cut: set[str] = set()
        # For traces with no root yet: the parents that are still to come, and those in which one has come.
        self._parents: dict[str, set[str]] = {}
        self._closed: set[str] = set()
        # By trace, whether its outermost span has been seen.
        self.traces: dict[str, bool] = {}
        self.found: Counter[str] = Counter()
        # The ids of the runs that were whole as they came: those of bundles and of transcripts.
        self.runs: list[str] = []
        # The records that are in no run: those that may hold a call, and the others.
        self.lost = LeftOut()
        self.skipped = LeftOut()
        # Whether any record was of a known kind, and whether one says that it is one page of several.
        self.known = False
        self.paged = False

    def read(self, records: Iterable[Record]) -> None:
        record = Record(None, "")
        try:
            for record, spans in self._with_spans_read(iter(records)):
                self._take(record, spans)
            for place in list(self._loose):
                self._end_conversation(place)
            self._bundle.close()
        except RecursionError:
            raise BrokenInput(TOO_DEEP, record.place) from None
        except BrokenInput as broken:
            broken.place = broken.place or record.place
            raise

    def _with_spans_read(self, records: Iterator[Record]) -> Iterator[tuple[Record, _ReadSpans | None]]:
        """Yield the records. Once they have proved to be many, and to hold spans, workers read those ahead."""
        workers = self._intake.workers
        for number, record in enumerate(records):
            yield record, None
            if workers.are_forked and number >= _RECORDS_BEFORE_WORKERS and self.found["span"] > number // 2:
                break
        for batch in workers.ahead(jobs.read_spans, ((record, jobs.record_job(record.value)) for record in records)):
            yield from batch

    def read_log(self, reader: Reader, log: LogFile, name: str | None) -> None:
        """Read a file in a format that has a reader of its own. `name` is one that the user gave its runs."""
        if self._kind not in (None, reader.kind, reader.name):
            raise WrongKind(f"it is {reader.title}. Leave out `{self._kind}`: the content decides")
        self.known = True
        self.lost, self.skipped = log.lost, log.skipped
        try:
            self._take_items(reader, log, name)
        except RecursionError:
            raise BrokenInput(TOO_DEEP) from None
        except (BrokenInput, BlackboxError, OSError):
            raise
        except Exception as error:  # it is this file's problem, and the other files are still imported
            raise BrokenInput(f"the reader for {reader.name} failed on it ({type(error).__name__}: {error})") from error
        if log.broken:
            raise log.broken

    def _take_items(self, reader: Reader, log: LogFile, name: str | None) -> None:
        for item in reader.read(log):
            if isinstance(item, Span):
                self.found["any order"] += 1
                self._take_span(item, reader.name)
            elif isinstance(item, Score):
                self.found["score"] += 1
                self._intake.add(item, reader.name)
            else:
                item.name = name or item.name or self._name
                self._take_transcript(item, reader.name, log)

    def _take_transcript(self, transcript: Transcript, format: str, log: LogFile) -> None:
        self.found["conversation"] += 1
        transcript.left_out.take_from(self.lost)
        if log.broken:
            transcript.left_out.add("all that follows the break in the file", log.broken.place)
            self.found["broken off"] += 1
        conversations.redact(transcript, self._intake.new_redactor())
        if run := conversations.rebuild_run(transcript, format):
            self._add_run(run, self._intake.verdicts.decide(transcript.scores, scores=True))
        else:
            self.lost.take_from(transcript.left_out)

    def _add_run(self, run: RebuiltRun, passed: bool | None) -> None:
        trace = run.to_trace(self._intake.catalog)
        self._copies[trace.id] += 1
        growth = None
        if copy := self._copies[trace.id] - 1:  # two trials may well go exactly alike
            run.export["copy"] = copy
            trace = run.to_trace(self._intake.catalog)
        else:
            growth = Growth.of(run, self._origin)
        self._intake.add_run(trace, passed, growth=growth)
        self.runs.append(trace.id)

    def unfinished(self) -> set[str]:
        """Return the traces that may have lost spans to a break in the file."""
        # Spans are written as they end, so the outermost comes last.
        rootless = {trace for trace, has_root in self.traces.items() if not has_root}
        # A service that was handed its trace has an outermost span whose parent is elsewhere.
        rooted_elsewhere = {trace for trace in self._closed if len(self._parents[trace]) == 1}
        doubtful = set(self._cut)
        if self._last and not self._cut:  # the break may be in the trace that was being read
            rooted_elsewhere.discard(self._last.trace)
            if self.found["any order"]:  # rows of a table, which need not end with the outermost
                doubtful.add(self._last.trace)
        return (rootless - rooted_elsewhere) | doubtful

    @property
    def unfinished_conversations(self) -> int:
        return len(self._loose) + self.found["cut"]

    def _accept_kind(self, kind: str) -> None:
        # Langfuse's SDK writes OTLP.
        if self._kind not in (None, kind) and (self._kind, kind) != ("langfuse", "otel"):
            command = "blackbox import"
            if kind != "bundle":
                command += f" {kind}"
            said = KIND_TITLES.get(self._kind or kind, self._kind)
            raise WrongKind(f"it is {KIND_TITLES[kind]}, not {said}. Use: {command} FILE")
        self.known = True

    def _take(self, record: Record, spans: _ReadSpans | None) -> None:
        value = record.value
        if self._bundle.takes(value):
            self._accept_kind("bundle")
            if run := self._bundle.read(value, self._intake.store):
                trace, annotations = run
                self._intake.add_run(trace, None, annotations)
                self.runs.append(trace.id)
            return
        if spans:
            self._take_read_spans(spans)
            self.paged |= _is_one_of_several_pages(mapping(value))
            return
        items = list(containers.read(value))
        self.paged |= _is_one_of_several_pages(mapping(value))
        for kind, item in items:
            self._accept_kind(kind)
            if isinstance(item, Span):
                self._take_span(item, kind)
            elif item:
                self.found["log record" if isinstance(item, Log) else "score"] += 1
                self._intake.add(item, kind)
        if not items:
            self._take_chats(record)

    def _take_read_spans(self, spans: _ReadSpans) -> None:
        for kind, read in spans:
            self._accept_kind(kind)
            if read:
                trace, span_id, parent, node, logged = read
                self._note_span(span := Span(trace, span_id, parent), kind)
                self._intake.add_span(span.trace, node, logged, kind)

    def _take_span(self, span: Span, kind: str) -> None:
        self._note_span(span, kind)
        if not span.cut:
            self._intake.add(span, kind)

    def _note_span(self, span: Span, kind: str) -> None:
        """Give the span a trace if it has none, and note how far that trace has come."""
        if not span.trace and self._last:
            span.trace = self._last.trace
        elif not span.trace:
            span.trace = digest(self._name.encode()).hex()
        if span.cut:
            self._cut.add(span.trace)
            return
        if span.id == Span.ABOUT_TRACE:
            self.found["trace row"] += 1
            self._last = None
        else:
            self.found["span"] += 1
            self._last = span
            if kind == "langfuse":
                self.found["any order"] += 1
        self.traces[span.trace] = self.traces.get(span.trace, False) or not span.parent
        if not self.traces[span.trace]:
            parents = self._parents.setdefault(span.trace, set())
            if span.id in parents:
                self._closed.add(span.trace)
                parents.remove(span.id)
            parents.add(span.parent)

    def _take_chats(self, record: Record) -> None:
        value = record.value
        found = list(chats.chats_in(value))
        if messages.is_message(value) and not any(chat.record is value for chat in found):
            self._accept_kind("chat")
            place = (record.array, *(dumps(value.get(key)) for key in _CONVERSATION_KEYS))
            opening = self._loose.get(place, [None])[0]
            # The same system prompt again starts the next conversation.
            if messages.role_of(value) == "system" and value == opening and not record.array:
                self._end_conversation(place)
            self._loose.setdefault(place, []).append(value)
            return
        if not found:
            self._skip(record)
        for chat in found:
            self._accept_kind("chat")
            if CUT in mapping(value) and (not chat.record or chat.record is value or chat is found[-1]):
                self.found["cut"] += 1
            else:
                self._take_conversation(chat)

    def _skip(self, record: Record) -> None:
        fields = mapping(record.value)
        if record.value and CUT not in fields and fields.keys().isdisjoint(_METRICS):
            tally = self.lost if may_hold_call(record.value) else self.skipped
            tally.add("a record of no known kind", record.place)

    def _end_conversation(self, place: tuple[Any, ...]) -> None:
        loose = self._loose.pop(place)
        self._take_conversation(chats.Chat(loose, mapping(loose[-1]) | {"tools": None}), self.lost)

    def _take_conversation(self, chat: chats.Chat, lost: LeftOut | None = None) -> None:
        """Take in a conversation. `lost` holds the unknown records that stood among its messages."""
        intake = self._intake
        self.found["conversation"] += 1
        if call := chats.as_call(chat):
            call.title = self._name
            self.traces[call.id] = True
            intake.add_span(call.id, call, [], "chat")
        elif run := chats.rebuild_run(chat, self._name, intake.new_redactor()):
            if lost:
                run.left_out.take_from(lost)
            self._add_run(run, intake.verdicts.decide(chat.record, scores=False))

    def describe_contents(self) -> str:
        """Say what the file held, for one that gave no run."""
        held = [count(self.found[what], what) for what in _COUNTED if self.found[what]]
        if not held:
            return "it holds no model or tool calls"
        advice = ""
        if not self.found["span"] and self.found["log record"]:
            advice = ". Import their spans too"
        elif not self.found["span"] and self.found["trace row"]:
            advice = ". A list of traces leaves their observations out: export those, or pull them with --since"
        return f"it holds {' and '.join(held)}, but no model or tool calls{advice}"


def _is_one_of_several_pages(record: dict[str, Any]) -> bool:
    meta = mapping(record.get("meta"))
    return bool(record.get("next_cursor") or meta.get("cursor") or (as_count(meta.get("totalPages")) or 0) > 1)
