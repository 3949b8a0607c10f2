"""Codex's rollouts (`~/.codex/sessions/**/rollout-*.jsonl`).

A row is `{timestamp, type, payload}`, or in the earliest versions a bare item of the Responses API. A model call is an
unbroken stretch of the model's items. `event_msg` rows repeat the items for the screen, which shows when one is lost.
Usage is a running total, which may be written twice, and before or after the items that it pays for. Where there are
more or fewer totals than stretches, the totals say where the calls end.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from blackbox.trace.content import parse_if_json
from blackbox.trace.providers import Usage
from blackbox_importers.left_out import LeftOut
from blackbox_importers.readers.interface import LogFile, Reader
from blackbox_importers.spans import as_count, first, first_present, mapping, microseconds, objects, text
from blackbox_importers.transcripts import Entry, Transcript

_WRAPPED = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
# The program's own state, and a second account of usage and of messages between agents.
_BOOKKEEPING = ("world_state", "token_usage_record", "inter_agent_communication", "inter_agent_communication_metadata")
_UNSENT_ITEMS = ("ghost_snapshot", "compaction", "compaction_summary", "context_compaction", "other")
# The provider runs these itself, so they have no output.
_HOSTED_CALLS = ("web_search_call", "image_generation_call")
_TURN_ENDS = ("task_complete", "turn_complete", "turn_aborted")
_INJECTED = re.compile(r"\s*(?:<([a-z_ ]+)>.*</\1>\s*$|# AGENTS\.md instructions)", re.DOTALL)
_EXIT_CODE = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d+)$", re.MULTILINE)
_TOKEN_KEYS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")


class _Row(NamedTuple):
    kind: str
    payload: dict[str, Any]
    place: str
    time: int | None
    ordinal: int | None


class Codex(Reader):
    name = "codex"
    title = "a Codex rollout"
    keys = frozenset({"payload", "call_id", "cli_version", "originator", "turn_id", "thread_id", "item", "exit_code"})

    def recognises(self, opening: list[dict[str, Any]]) -> bool:
        if any(row.get("type") in _WRAPPED and "payload" in row for row in opening):
            return True
        return opening[0].keys() >= {"id", "timestamp", "instructions"} and {"record_type": "state"} in opening

    def read(self, log: LogFile) -> Iterator[Transcript]:
        transcript = Transcript(name=self.name, lacks="the tools' definitions and the model's reasoning")
        rows = list(_read_rows(log))
        meta = next((row.payload for row in rows if row.kind == "session_meta"), None)
        if meta is None:
            transcript.left_out.add("the start of the rollout", "line 1")
        else:
            _read_meta(meta, transcript)
        own_start = _find_own_start(rows, meta or {})
        _check_order(rows[own_start:], transcript.left_out)
        reader = _RolloutReader(transcript, log, _find_layout(rows[own_start:]))
        for row in rows[:own_start]:
            reader.read_inherited(row)
        for row in rows[own_start:]:
            reader.read(row)
        reader.finish()
        yield transcript


def _read_rows(log: LogFile) -> Iterator[_Row]:
    for record in log.distinct_records():
        fields = mapping(record.value)
        kind, payload = text(fields.get("type")), mapping(fields.get("payload"))
        if "record_type" in fields:
            continue
        if "payload" not in fields and kind:
            kind, payload = "response_item", fields
        elif "payload" not in fields and "instructions" in fields:
            kind, payload = "session_meta", fields
        elif kind not in (*_WRAPPED, *_BOOKKEEPING):
            log.report_unknown(record.value, record.place, kind)
        yield _Row(kind, payload, record.place, microseconds(fields.get("timestamp")), as_count(fields.get("ordinal")))


def _read_meta(meta: dict[str, Any], transcript: Transcript) -> None:
    transcript.session = text(meta.get("id"))
    if instructions := text(mapping(meta.get("base_instructions")).get("text")):
        transcript.add_system(instructions)
    else:
        transcript.lacks = "the system prompt and the tools' definitions"
    spawn = mapping(mapping(mapping(meta.get("source")).get("subagent")).get("thread_spawn")) | meta
    transcript.started_by = text(spawn.get("parent_thread_id"))
    if transcript.started_by:
        transcript.agent = text(spawn.get("agent_nickname")) or "sub-agent"
        transcript.name += f"/{text(spawn.get('agent_role')) or 'sub-agent'}"


def _find_own_start(rows: list[_Row], meta: dict[str, Any]) -> int:
    """Return how many rows a forked session has copied from its parent, whose own rollout counts those calls."""
    if start := as_count(meta.get("subagent_history_start_ordinal")):
        return next((at for at, row in enumerate(rows) if (row.ordinal or 0) >= start), len(rows))
    turns = [(at, text(row.payload.get("turn_id"))) for at, row in enumerate(rows) if row.kind == "turn_context"]
    session = text(meta.get("id"))
    # These ids start with their time, so a turn from before the session is a copy.
    copied = [at for at, turn in turns if turn and turn < session]
    if not (meta.get("forked_from_id") and copied):
        return 0
    later = (at for at in range(copied[-1], len(rows)) if text(rows[at].payload.get("turn_id")) > session)
    return next(later, len(rows))


def _check_order(rows: list[_Row], left_out: LeftOut) -> None:
    for before, row in itertools.pairwise(rows):
        if row.ordinal is not None and before.ordinal is not None:
            if row.ordinal != before.ordinal + 1:
                left_out.add("rows that are missing or out of order", f"before {row.place}")
        elif row.time and before.time and row.time < before.time:
            left_out.add("the order of rows whose times run backwards", row.place)


class _Layout(NamedTuple):
    # Early versions write each of a reply's parallel calls with its output, after the total that pays for them all.
    outputs_interrupt_replies: bool
    # A model may be asked again with nothing in between, so that two replies are one stretch.
    totals_end_replies: bool


def _find_layout(rows: list[_Row]) -> _Layout:
    stretches = compactions = 0
    totals = set()
    in_stretch = total_comes_first = False
    for row in rows:
        if row.kind == "response_item" and row.payload.get("type") not in _UNSENT_ITEMS:
            stretches += _is_models(row.payload) and not in_stretch
            in_stretch = _is_models(row.payload)
        elif any(total := _counts(mapping(row.payload.get("info")).get("total_token_usage"))):
            totals.add(tuple(total))
            total_comes_first |= not stretches
        compactions += row.kind == "compacted"
    return _Layout(total_comes_first and len(totals) < stretches, len(totals) > stretches + compactions)


def _is_models(item: dict[str, Any]) -> bool:
    kind = text(item.get("type"))
    return kind == "reasoning" or kind.endswith("_call") or (kind, item.get("role")) == ("message", "assistant")


class _Tokens:
    """Shares the running totals out among the model calls."""

    def __init__(self) -> None:
        self._total = [0] * len(_TOKEN_KEYS)
        self._is_first = True
        # What each new total added, and how many calls had begun by then.
        self._spent: list[tuple[list[int], int]] = []
        # Whether a total rose by more than its own call's usage.
        self._has_jumped = False

    def add(self, info: dict[str, Any], calls_begun: int, *, inherited: bool = False) -> bool:
        """Take in a token count, and return whether its total is a new one."""
        total, last = _counts(info.get("total_token_usage")), _counts(info.get("last_token_usage"))
        if total == self._total or not any(total):
            return False
        spent = [now - before for now, before in zip(total, self._total, strict=True)]
        # A total may start again when a session is resumed, or start at that of an earlier file.
        if min(spent[:2]) < 0 or (self._is_first and calls_begun <= 1):
            spent = last if any(last) else total
        self._has_jumped |= any(last) and spent[1] > last[1]
        self._total, self._is_first = total, False
        if not inherited:
            self._spent.append(([max(tokens, 0) for tokens in spent], calls_begun))
        return True

    def share_out(self, calls: list[Entry], endings: list[Entry], compactions: int, left_out: LeftOut) -> None:
        """Give each call its usage. `endings` are the calls with which a turn was completed."""
        if len(self._spent) > len(calls) + compactions:
            left_out.add("a model call that only its token count shows")
        if not (calls and self._spent):
            return
        comes_first = self._spent[0][1] == 0
        for number, (spent, begun) in enumerate(self._spent):
            if len(self._spent) != len(calls):
                number = begun if comes_first else begun - 1
            call = calls[min(number, len(calls) - 1)]
            usage = call.usage = call.usage or Usage()
            usage.input += spent[0]
            usage.output += spent[1]
            usage.cached += spent[2]
            usage.cache_write += spent[3]
        for call in calls if self._has_jumped else endings:
            if call.usage is None:
                left_out.add("the token count of a model call", call.place)


def _counts(usage: Any) -> list[int]:
    return [as_count(mapping(usage).get(key)) or 0 for key in _TOKEN_KEYS]


class _RolloutReader:
    def __init__(self, transcript: Transcript, log: LogFile, layout: _Layout) -> None:
        self._transcript = transcript
        self._layout = layout
        self._log = log
        self._model = ""
        # The items of the model call that is being read.
        self._stretch: list[_Row] = []
        # The outputs that stood between those items.
        self._outputs: list[_Row] = []
        # Whether the next message is the answer of a review, whose call is in the reviewer's own rollout.
        self._follows_review = False
        self._calls: list[Entry] = []
        self._endings: list[Entry] = []
        self._tokens = _Tokens()
        # The conversation's position before each turn of the user's.
        self._turn_starts: list[int] = []
        # How many there are of each kind of event, and of messages by each role.
        self._seen: Counter[str] = Counter()

    def read_inherited(self, row: _Row) -> None:
        if row.kind == "response_item":
            self._add_context(row.payload)
        elif row.kind == "compacted":
            self._compact(row.payload)
        elif row.payload.get("type") == "token_count":
            self._tokens.add(mapping(row.payload.get("info")), 0, inherited=True)

    def read(self, row: _Row) -> None:
        if row.kind == "response_item":
            self._read_item(row)
        elif row.kind == "event_msg":
            self._read_event(row.payload)
        elif row.kind == "turn_context":
            self._model = text(row.payload.get("model")) or self._model
        elif row.kind == "compacted":
            self._end_call()
            self._seen["compacted"] += 1
            self._compact(row.payload)

    def finish(self) -> None:
        left_out = self._transcript.left_out
        if self._stretch and all(row.payload.get("type") == "reasoning" for row in self._stretch):
            left_out.add("the end of the last reply", self._stretch[-1].place)
        self._end_call()
        self._tokens.share_out(self._calls, self._endings, self._seen["compacted"], left_out)
        for event, role in (("agent_message", "assistant"), ("user_message", "user")):
            if self._seen[event] > self._seen[role]:
                left_out.add(f"a message of the {role}'s that only an event shows")

    def _read_item(self, row: _Row) -> None:
        item = row.payload
        kind, role = text(item.get("type")), item.get("role")
        if self._follows_review and role == "assistant":
            self._follows_review = False
            self._seen["assistant"] += 1
            self._add_context(item)
            return
        if _is_models(item):
            self._stretch.append(row)
            return
        if kind in _UNSENT_ITEMS:
            return
        if kind.endswith("_output") and self._layout.outputs_interrupt_replies and self._stretch:
            self._outputs.append(row)
            return
        self._end_call()
        if kind.endswith("_output"):
            self._add_output(row)
        elif (kind, role) == ("message", "user") and not _is_injected(item):
            self._seen["user"] += 1
            self._turn_starts.append(self._transcript.position)
            self._transcript.add_user(item.get("content"), row.place, time=row.time)
        elif kind in ("message", "agent_message"):
            self._add_context(item)
        else:
            self._log.report_unknown(item, row.place, kind)

    def _add_output(self, row: _Row) -> None:
        output = _output_of(row.payload)
        call_id = row.payload.get("call_id")
        self._transcript.add_result(call_id, output, row.place, failed=_failed(output), time=row.time)

    def _read_event(self, event: dict[str, Any]) -> None:
        kind = text(event.get("type"))
        completed = mapping(event.get("item")).get("type") if kind == "item_completed" else None
        if kind == "token_count":
            is_new = self._tokens.add(mapping(event.get("info")), len(self._calls) + bool(self._stretch))
            if is_new and any(self._layout):
                self._end_call()
        elif kind == "exited_review_mode" or completed == "ExitedReviewMode":
            self._follows_review = True
        elif kind in ("agent_message", "user_message") and not _INJECTED.match(text(event.get("message"))):
            self._seen[kind] += 1
        elif kind in _TURN_ENDS:
            self._follows_review = False
            is_answer = bool(self._stretch) and kind != "turn_aborted"
            self._end_call()
            if is_answer:
                self._endings.append(self._calls[-1])
        elif kind == "thread_rolled_back" and (turns := as_count(event.get("num_turns"))) and self._turn_starts:
            self._end_call()
            self._transcript.go_back(self._turn_starts[-turns:][0])
            del self._turn_starts[-turns:]
        if kind == "error" or (kind in _TURN_ENDS and event.get("error")):
            self._end_call()
            self._transcript.error = text(mapping(event.get("error") or event).get("message")) or "Error"

    def _end_call(self) -> None:
        rows, self._stretch = self._stretch, []
        if not rows:
            return
        items = [row.payload for row in rows]
        words = [part for item in items if item.get("type") == "message" for part in objects(item.get("content"))]
        calls = [call for item in items if (call := _call_of(item))]
        self._seen["assistant"] += len(words)
        self._transcript.error = ""
        # A reply has no id, but where it began stays the same while it is being written.
        name = f"{len(self._calls)}@{rows[0].time}" if rows[0].time else ""
        entry = self._transcript.add_reply(words, calls, rows[0].place, id=name, model=self._model, time=rows[-1].time)
        self._calls.append(entry)
        while self._outputs:
            self._add_output(self._outputs.pop(0))

    def _add_context(self, item: dict[str, Any]) -> None:
        kind = text(item.get("type"))
        if call := _call_of(item):
            self._transcript.add_context({"role": "assistant", "content": None, "tool_calls": [call]})
        elif kind.endswith("_output"):
            result = {"role": "tool", "tool_call_id": item.get("call_id"), "content": _output_of(item)}
            self._transcript.add_context(result)
        elif kind in ("message", "agent_message"):
            self._transcript.add_context({"role": item.get("role") or "user", "content": item.get("content") or ""})

    def _compact(self, compacted: dict[str, Any]) -> None:
        self._transcript.restart()
        summary = {"type": "message", "role": "user", "content": compacted.get("message")}
        for item in objects(compacted.get("replacement_history")) or [summary]:
            self._add_context(item)


def _call_of(item: dict[str, Any]) -> dict[str, Any] | None:
    kind = text(item.get("type"))
    if not kind.endswith("_call") or kind in _HOSTED_CALLS:
        return None
    arguments = first_present(item, "arguments", "action")
    if "input" in item:  # plain text, such as a patch
        arguments = {"input": item["input"]}
    name = text(item.get("name")) or kind.removesuffix("_call")
    return {"id": first(item, "call_id", "id"), "name": name, "arguments": arguments}


def _output_of(item: dict[str, Any]) -> Any:
    output = first_present(item, "output", "tools")
    parts = objects(output)
    if parts and all(part.get("type") in ("input_text", "input_image") for part in parts):
        return [part | {"type": part["type"].removeprefix("input_")} for part in parts]
    return output


def _failed(output: Any) -> bool:
    """Say whether a command's output gives an exit code other than 0: in its JSON, or in the lines above its text."""
    if code := mapping(mapping(parse_if_json(output)).get("metadata")).get("exit_code"):
        return bool(code)
    heading, has_heading, _ = text(output).partition("\nOutput:")
    found = _EXIT_CODE.search(heading)
    return bool(has_heading and found and found[1] != "0")


def _is_injected(message: dict[str, Any]) -> bool:
    return all(_INJECTED.match(text(part.get("text"))) for part in objects(message.get("content")) or [{}])
