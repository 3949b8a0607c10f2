"""One file's records, each handed to whatever reads its kind."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from blackbox.trace.content import digest, dumps
from blackbox.trace.text import count
from blackbox_importers import bundles, chats, containers, messages
from blackbox_importers.files.limits import CUT, TOO_DEEP, Broken, Record
from blackbox_importers.intake import Intake
from blackbox_importers.spans import Log, Span, mapping, whole

_ADVICE = {"otel": "OpenTelemetry data", "langfuse": "a Langfuse export", "chat": "a chat log", "bundle": "a bundle"}


_THREADS = ("conversation_id", "conversationId", "session_id", "sessionId", "thread_id", "chat_id")


class WrongKind(Broken):
    pass


class Reading:
    def __init__(self, intake: Intake, name: str, kind: str | None) -> None:
        self._intake = intake
        self._name = name
        self._kind = kind
        self._bundle = bundles.Reader()
        # Messages that stand one to a record, by the conversation that they belong to.
        self._loose: dict[tuple[Any, ...], list[Any]] = {}
        self._copies: Counter[str] = Counter()
        self._last: Span | None = None
        self._cut: set[str] = set()
        # For traces with no root yet: the parents that are still to come, and those in which one has come.
        self._parents: dict[str, set[str]] = {}
        self._closed: set[str] = set()
        # By trace, whether its outermost span has been seen.
        self.traces: dict[str, bool] = {}
        self.found: Counter[str] = Counter()
        self.runs = 0
        self.known = self.paged = False

    def read(self, records: Iterable[Record]) -> None:
        record = Record(None, "")
        try:
            for record in records:
                self._take(record)
            for place in list(self._loose):
                self._end_conversation(place)
            self._bundle.close()
        except RecursionError:
            raise Broken(TOO_DEEP, record.place) from None
        except Broken as broken:
            broken.place = broken.place or record.place
            raise

    def unfinished(self) -> set[str]:
        """After a break: the traces that may have lost spans to it."""
        # Spans are written as they end, so the outermost comes last. Langfuse's rows come in any order.
        doubted = {self._last.trace} if self._last and self.found["langfuse"] and not self._cut else set()
        # A service that was handed its trace has an outermost span whose parent is elsewhere.
        remote = {trace for trace in self._closed if len(self._parents[trace]) == 1}
        remote -= {self._last.trace} if self._last and not self._cut else set()
        return {trace for trace, rooted in self.traces.items() if not rooted} - remote | self._cut | doubted

    @property
    def unfinished_conversations(self) -> int:
        return len(self._loose) + self.found["cut"]

    def _is(self, kind: str) -> None:
        # Langfuse's SDK writes OTLP.
        if self._kind not in (None, kind) and (self._kind, kind) != ("langfuse", "otel"):
            command = "blackbox import" + ("" if kind == "bundle" else f" {kind}")
            raise WrongKind(f"it is {_ADVICE[kind]}, not {_ADVICE[self._kind or kind]}. Use: {command} FILE")
        self.known = True

    def _take(self, record: Record) -> None:
        value = record.value
        if self._bundle.takes(value):
            self._is("bundle")
            if run := self._bundle.read(value, self._intake.store):
                self._intake.add_run(run[0], None, run[1])
                self.runs += 1
            return
        items, about = list(containers.read(value)), mapping(mapping(value).get("meta"))
        self.paged |= bool(
            mapping(value).get("next_cursor") or about.get("cursor") or (whole(about.get("totalPages")) or 0) > 1
        )
        for kind, item in items:
            self._is(kind)
            if isinstance(item, Span):
                self._span(item, kind)
            elif item:
                self.found["log record" if isinstance(item, Log) else "score"] += 1
                self._intake.add(item, kind)
        if not items:
            self._chat(record)

    def _span(self, span: Span, kind: str) -> None:
        span.trace = span.trace or (self._last.trace if self._last else digest(self._name.encode()).hex())
        if span.cut:
            self._cut |= {span.trace}
            return
        about = span.id == Span.ABOUT_TRACE
        self.found["trace row" if about else "span"] += 1
        self.found["langfuse"] += kind == "langfuse" and not about
        self.traces[span.trace] = self.traces.get(span.trace, False) or not span.parent
        if not self.traces[span.trace]:
            parents = self._parents.setdefault(span.trace, set())
            if span.id in parents:
                self._closed.add(span.trace)
                parents.remove(span.id)
            parents.add(span.parent)
        self._last = None if about else span
        self._intake.add(span, kind)

    def _chat(self, record: Record) -> None:
        value = record.value
        found = list(chats.chats_in(value))
        if messages.is_message(value) and not any(chat.record is value for chat in found):
            self._is("chat")
            place = (record.array, *(dumps(value.get(key)) for key in _THREADS))
            opening = self._loose.get(place, [None])[0]
            if messages.role_of(value) == "system" and value == opening and not record.array:
                self._end_conversation(place)
            self._loose.setdefault(place, []).append(value)
            return
        for chat in found:
            self._is("chat")
            if CUT in mapping(value) and (not chat.record or chat.record is value or chat is found[-1]):
                self.found["cut"] += 1
            else:
                self._conversation(chat)

    def _end_conversation(self, place: tuple[Any, ...]) -> None:
        loose = self._loose.pop(place)
        self._conversation(chats.Chat(loose, mapping(loose[-1]) | {"tools": None}))

    def _conversation(self, chat: chats.Chat) -> None:
        intake = self._intake
        self.found["conversation"] += 1
        if call := chats.as_call(chat):
            call.title = self._name
            self.traces[call.id] = True
            intake.add_node(call.id, call, "chat")
            return
        if script := chats.script_of(chat, self._name, intake.redactor()):
            trace = script.trace(intake.catalog)
            self._copies[trace.id] += 1
            if copy := self._copies[trace.id] - 1:  # two trials may well go exactly alike
                script.export["copy"] = copy
                trace = script.trace(intake.catalog)
            intake.add_run(trace, intake.verdicts.of(chat.record, scores=False))
            self.runs += 1

    def contents(self) -> str:
        """For a file that gave no run."""
        held = [count(self.found[what], what) for what in _THINGS if self.found[what]]
        if not held:
            return "it holds no spans, Langfuse observations or chat messages"
        advice = ""
        if not self.found["span"] and self.found["log record"]:
            advice = ". Import their spans too"
        elif not self.found["span"] and self.found["trace row"]:
            advice = ". A list of traces leaves their observations out: export those, or pull them with --since"
        return f"it holds {' and '.join(held)}, but no model or tool calls{advice}"


_THINGS = ("span", "log record", "trace row", "score", "conversation")
