"""One file's records, each handed to whatever reads its kind."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from blackbox.trace.content import digest, dumps
from blackbox.trace.text import count
from blackbox_importers import bundles, chats, containers, messages
from blackbox_importers.files.limits import CUT, TOO_DEEP, BrokenInput, Record
from blackbox_importers.intake import TraceIntake
from blackbox_importers.spans import Log, Span, as_count, mapping

_KIND_NAMES = {
    "otel": "OpenTelemetry data",
    "langfuse": "a Langfuse export",
    "chat": "a chat log",
    "bundle": "a bundle",
}
_COUNTED = ("span", "log record", "trace row", "score", "conversation")
_CONVERSATION_KEYS = ("conversation_id", "conversationId", "session_id", "sessionId", "thread_id", "chat_id")


class WrongKind(BrokenInput):
    """The file is of another kind than the user said."""


class RecordReader:
    """Reads the records of one file or one pull into an intake, and keeps count of what it held."""

    def __init__(self, intake: TraceIntake, name: str, kind: str | None) -> None:
        self._intake = intake
        self._name = name
        self._kind = kind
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
        # How many runs it gave that were whole as they came: those of bundles and of chat logs.
        self.runs = 0
        # Whether any record was of a known kind, and whether one says that it is one page of several.
        self.known = False
        self.paged = False

    def read(self, records: Iterable[Record]) -> None:
        record = Record(None, "")
        try:
            for record in records:
                self._take(record)
            for place in list(self._loose):
                self._end_conversation(place)
            self._bundle.close()
        except RecursionError:
            raise BrokenInput(TOO_DEEP, record.place) from None
        except BrokenInput as broken:
            broken.place = broken.place or record.place
            raise

    def unfinished(self) -> set[str]:
        """Return the traces that may have lost spans to a break in the file."""
        # Spans are written as they end, so the outermost comes last.
        rootless = {trace for trace, has_root in self.traces.items() if not has_root}
        # A service that was handed its trace has an outermost span whose parent is elsewhere.
        rooted_elsewhere = {trace for trace in self._closed if len(self._parents[trace]) == 1}
        doubtful = set(self._cut)
        if self._last and not self._cut:  # the break may be in the trace that was being read
            rooted_elsewhere.discard(self._last.trace)
            if self.found["langfuse"]:  # its rows come in any order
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
            raise WrongKind(f"it is {_KIND_NAMES[kind]}, not {_KIND_NAMES[self._kind or kind]}. Use: {command} FILE")
        self.known = True

    def _take(self, record: Record) -> None:
        value = record.value
        if self._bundle.takes(value):
            self._accept_kind("bundle")
            if run := self._bundle.read(value, self._intake.store):
                trace, annotations = run
                self._intake.add_run(trace, None, annotations)
                self.runs += 1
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

    def _take_span(self, span: Span, kind: str) -> None:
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
                self.found["langfuse"] += 1
        self.traces[span.trace] = self.traces.get(span.trace, False) or not span.parent
        if not self.traces[span.trace]:
            parents = self._parents.setdefault(span.trace, set())
            if span.id in parents:
                self._closed.add(span.trace)
                parents.remove(span.id)
            parents.add(span.parent)
        self._intake.add(span, kind)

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
        for chat in found:
            self._accept_kind("chat")
            if CUT in mapping(value) and (not chat.record or chat.record is value or chat is found[-1]):
                self.found["cut"] += 1
            else:
                self._take_conversation(chat)

    def _end_conversation(self, place: tuple[Any, ...]) -> None:
        loose = self._loose.pop(place)
        self._take_conversation(chats.Chat(loose, mapping(loose[-1]) | {"tools": None}))

    def _take_conversation(self, chat: chats.Chat) -> None:
        intake = self._intake
        self.found["conversation"] += 1
        if call := chats.as_call(chat):
            call.title = self._name
            self.traces[call.id] = True
            intake.add_node(call.id, call, "chat")
            return
        if run := chats.rebuild_run(chat, self._name, intake.new_redactor()):
            trace = run.to_trace(intake.catalog)
            self._copies[trace.id] += 1
            if copy := self._copies[trace.id] - 1:  # two trials may well go exactly alike
                run.export["copy"] = copy
                trace = run.to_trace(intake.catalog)
            intake.add_run(trace, intake.verdicts.decide(chat.record, scores=False))
            self.runs += 1

    def describe_contents(self) -> str:
        """Say what the file held, for one that gave no run."""
        held = [count(self.found[what], what) for what in _COUNTED if self.found[what]]
        if not held:
            return "it holds no spans, Langfuse observations or chat messages"
        advice = ""
        if not self.found["span"] and self.found["log record"]:
            advice = ". Import their spans too"
        elif not self.found["span"] and self.found["trace row"]:
            advice = ". A list of traces leaves their observations out: export those, or pull them with --since"
        return f"it holds {' and '.join(held)}, but no model or tool calls{advice}"


def _is_one_of_several_pages(record: dict[str, Any]) -> bool:
    meta = mapping(record.get("meta"))
    return bool(record.get("next_cursor") or meta.get("cursor") or (as_count(meta.get("totalPages")) or 0) > 1)
