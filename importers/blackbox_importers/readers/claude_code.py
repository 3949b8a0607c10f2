"""Claude Code's transcripts (`~/.claude/projects/*/*.jsonl`), and what it prints with `--output-format stream-json`.

Each row names the one before it in `parentUuid`, so a file is a tree: a rewind starts a branch, and a compaction or a
sub-agent starts a new root. One reply is spread over several rows with the same `message.id`, and results may stand
between them. Each of those rows repeats the usage, which only the last has right.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from blackbox.trace.providers import Usage
from blackbox_importers.left_out import LeftOut
from blackbox_importers.readers.interface import LogFile, Reader
from blackbox_importers.spans import as_count, first, mapping, microseconds, objects, text
from blackbox_importers.transcripts import Conversation, Transcript, all_conversations

_READ = ("user", "assistant", "system", "attachment", "result", "stream_event", "fork-context-ref")
# These are for the screen or for the program's own state. `progress` repeats what a sub-agent's own file holds.
_BOOKKEEPING = """progress summary file-history-snapshot file-history-delta queue-operation last-prompt custom-title
    ai-title tag agent-name agent-color agent-setting permission-mode mode pr-link worktree-state attribution-snapshot
    task-summary content-replacement saved_hook_context rate_limit_event tool_progress tool_use_summary
    api-request api-request-blob api-request-route api-request-shape atis-latch call-started cost-state tools-used"""
_IGNORED = frozenset(_BOOKKEEPING.split())
# How a user's message starts that the program wrote.
_NOT_TYPED = (
    "<command-name>",
    "<local-command-",
    "<bash-stdout>",
    "<system-reminder>",
    "<task-notification>",
    "[Request interrupted by user",
)
# The model's name on a reply that the program made up, such as an error message.
_NO_MODEL = "<synthetic>"
_SUB_AGENT = "sub-agent"


@dataclass(eq=False)
class _Row:
    id: str
    fields: dict[str, Any]
    place: str

    @property
    def kind(self) -> str:
        return text(self.fields.get("type"))

    @property
    def parent(self) -> str:
        return text(self.fields.get("parentUuid"))

    @property
    def message(self) -> dict[str, Any]:
        return mapping(self.fields.get("message"))

    @property
    def reply_id(self) -> str:
        return text(self.message.get("id")) or self.id

    @property
    def blocks(self) -> list[dict[str, Any]]:
        return _as_blocks(self.message.get("content"))

    @property
    def time(self) -> int | None:
        return microseconds(self.fields.get("timestamp"))


class ClaudeCode(Reader):
    name = "claude-code"
    title = "a Claude Code transcript"
    keys = frozenset({"uuid", "parentUuid", "sessionId", "isSidechain", "userType", "gitBranch", "toolUseResult"})

    def recognises(self, opening: list[dict[str, Any]]) -> bool:
        return any(map(_is_own_row, opening))

    def read(self, log: LogFile) -> Iterator[Transcript]:
        transcript = Transcript(name=self.name, lacks="the system prompt and the tools' definitions")
        rows = _in_order(_read_rows(log), transcript.left_out)
        spoken = [row for row in rows if row.kind in ("user", "assistant")]
        if spoken:
            transcript.session = text(first(spoken[-1].fields, "sessionId", "session_id"))
        if spoken and all(row.fields.get("isSidechain") for row in spoken):
            _name_after_sub_agent(transcript, spoken[0], log.path)
        _TreeReader(transcript, rows).read()
        _add_unreported_tokens(transcript, rows)
        yield transcript


def _is_own_row(row: dict[str, Any]) -> bool:
    kind = row.get("type")
    if kind in ("user", "assistant") and "content" in mapping(row.get("message")):
        return row.keys() >= {"uuid", "sessionId"} or "parentUuid" in row or "parent_tool_use_id" in row
    if kind == "system":
        return row.get("subtype") == "init" and row.keys() >= {"session_id", "permissionMode"}
    if kind == "progress":
        return "parentUuid" in row
    return kind in ("file-history-snapshot", "queue-operation") or (kind == "summary" and "leafUuid" in row)


def _as_blocks(content: Any) -> list[dict[str, Any]]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return objects(content)


def _read_rows(log: LogFile) -> list[_Row]:
    """Return each row once. One that is written again, as after a compaction, is the same row."""
    rows: dict[str, _Row] = {}
    for number, record in enumerate(log.records()):
        fields = mapping(record.value)
        kind = text(fields.get("type"))
        if kind not in _READ:
            if kind not in _IGNORED:
                # Only a row of the tree can be a part of the conversation. The others may well repeat one.
                is_linked = "parentUuid" in fields or "type" not in fields
                log.report_unknown(record.value if is_linked else None, record.place, kind)
            if "uuid" not in fields:
                continue
            # It is only a link between the rows around it.
            fields = {key: fields[key] for key in ("uuid", "parentUuid", "isSidechain", "agentId") if key in fields}
        elif kind in ("user", "assistant") and not mapping(fields.get("message")):
            log.lost.add("a row without its message", record.place)
        row = _Row(text(fields.get("uuid")) or f"row {number}", fields, record.place)
        rows.setdefault(row.id, row)
    return list(rows.values())


def _in_order(rows: list[_Row], left_out: LeftOut) -> list[_Row]:
    """Return the rows by their times, but each after its parent, and report those whose parent is not there."""
    if all(row.time for row in rows if row.kind in ("user", "assistant")):
        rows = sorted(rows, key=lambda row: row.time or 0)
    known = {row.id for row in rows}
    opening = next((row for row in rows if row.kind in ("user", "assistant")), None)
    ordered: dict[str, _Row] = {}
    waiting: dict[str, list[_Row]] = {}
    for row in rows:
        if row.parent in known and row.parent not in ordered:
            waiting.setdefault(row.parent, []).append(row)
            continue
        # A resumed session may start with a prompt whose parent is in another file.
        if row.parent and row.parent not in known and not (row is opening and row.kind == "user"):
            left_out.add("a row that another names as its parent", f"before {row.place}")
        compacted = text(row.fields.get("logicalParentUuid"))
        if compacted and compacted not in known and opening and opening.id in ordered:
            left_out.add("the last row before a compaction", f"before {row.place}")
        ready = [row]
        for one in ready:
            ordered[one.id] = one
            ready += waiting.pop(one.id, ())
    in_rings = [row for row in rows if row.id not in ordered]
    if in_rings:
        left_out.add("the order of rows that are each other's parents", in_rings[0].place)
    return [*ordered.values(), *in_rings]


def _name_after_sub_agent(transcript: Transcript, row: _Row, path: Path | None) -> None:
    """Name the run of a sub-agent's own file, whose rows have the id of the session that started it."""
    kind = ""
    if path:
        with contextlib.suppress(OSError, ValueError, RecursionError):
            kind = text(mapping(json.loads(path.with_suffix(".meta.json").read_bytes())).get("agentType"))
    transcript.agent = kind or _SUB_AGENT
    transcript.name += f"/{transcript.agent}"
    transcript.started_by, transcript.session = transcript.session, text(row.fields.get("agentId")) or row.id


@dataclass
class _Thread:
    """One agent's rows. A stretch is a reply with its results, or a turn of the user's: a branch starts after one."""

    conversation: Conversation
    # By each stretch, the conversation's position at its end. The last is the present one.
    stretch_ends: list[int] = field(default_factory=lambda: [0])
    # By a row's id, its stretch.
    stretches: dict[str, int] = field(default_factory=dict)

    def follow(self, row: _Row) -> None:
        """Go back if the row starts a branch."""
        present = len(self.stretch_ends) - 1
        wanted = self.stretches.get(row.parent, present)
        if "parentUuid" in row.fields and not row.parent:
            wanted = 0
        if wanted != present:
            self.start_stretch()
            self.conversation.go_back(self.stretch_ends[wanted])

    def start_stretch(self) -> None:
        self.stretch_ends[-1] = self.conversation.position
        self.stretch_ends.append(0)

    def place(self, row: _Row, *, spoken: bool) -> None:
        present = len(self.stretch_ends) - 1
        self.stretches[row.id] = present if spoken else self.stretches.get(row.parent, present)


class _TreeReader:
    def __init__(self, transcript: Transcript, rows: list[_Row]) -> None:
        self._transcript = transcript
        self._rows = rows
        self._main = _Thread(transcript)
        # By the id of a row, and by whatever else a sub-agent is known by.
        self._threads: dict[str, _Thread] = {}
        # By their ids, the rows of the replies that have not been added yet.
        self._replies: dict[str, list[_Row]] = {}
        # By their ids, the calls that may have started a sub-agent: the thread that made each, and its arguments.
        self._delegations: dict[str, tuple[_Thread, dict[str, Any]]] = {}
        # By a reply's id, the usage that the end of its stream gave.
        self._final_usage: dict[str, dict[str, Any]] = {}
        # Whether the rows are still those that a forked sub-agent has copied: its parent's reply, and the result.
        self._is_copying = any(row.kind == "fork-context-ref" for row in rows)
        streaming = ""
        for row in rows:
            event = mapping(row.fields.get("event"))
            if row.kind == "assistant":
                self._replies.setdefault(row.reply_id, []).append(row)
            elif event.get("type") == "message_start":
                streaming = text(mapping(event.get("message")).get("id"))
            elif event.get("type") == "message_delta":
                self._final_usage[text(row.fields.get("api_message_id")) or streaming] = mapping(event.get("usage"))

    def read(self) -> None:
        for row in self._rows:
            thread = self._threads[row.id] = self._thread_of(row)
            spoken = True
            if row.kind == "assistant":
                self._read_reply(row, thread)
            elif row.kind == "user":
                self._read_user(row, thread)
            else:
                spoken = self._read_other(row, thread)
            thread.place(row, spoken=spoken)
        if self._rows and (last := self._rows[-1]).kind == "assistant" and _is_only_thinking(last):
            self._transcript.left_out.add("the end of the last reply", last.place)

    def _thread_of(self, row: _Row) -> _Thread:
        call_id = text(row.fields.get("parent_tool_use_id"))
        if self._transcript.agent or not (call_id or row.fields.get("isSidechain")):
            return self._main
        key = call_id or text(row.fields.get("agentId")) or row.parent
        known = self._threads.get(key)
        if known and known is not self._main:
            return known
        if not call_id:
            prompt = "".join(text(block.get("text")) for block in row.blocks)
            asked = self._delegations.items()
            call_id = next((name for name, (_, arguments) in asked if arguments["prompt"] == prompt), "")
        caller, arguments = self._delegations.pop(call_id, (self._main, {}))
        thread = _Thread(caller.conversation.delegate(call_id, text(arguments.get("subagent_type")) or _SUB_AGENT))
        if key and not known:
            self._threads[key] = thread
        return thread

    def _read_reply(self, row: _Row, thread: _Thread) -> None:
        rows = self._replies.pop(row.reply_id, None)
        if rows is None:  # it was added with its first row
            return
        blocks = _distinct_blocks(rows)
        if self._is_copying:
            thread.conversation.add_context({"role": "assistant", "content": blocks})
            return
        if row.message.get("model") == _NO_MODEL:
            if row.fields.get("isApiErrorMessage") and thread is self._main:
                self._transcript.error = " ".join(text(block.get("text")) for block in blocks)
            return
        if thread is self._main:
            self._transcript.error = ""
        thread.follow(row)
        thread.start_stretch()
        thread.conversation.add_reply(
            blocks,
            [],
            row.place,
            id=row.reply_id,
            model=row.message.get("model"),
            usage=_usage_of(rows, self._final_usage.get(row.reply_id, {})),
            time=rows[-1].time,
            truncated=rows[-1].message.get("stop_reason") == "max_tokens",
        )
        for block in blocks:
            if block.get("type") == "tool_use" and "prompt" in mapping(block.get("input")):
                self._delegations[text(block.get("id"))] = (thread, block["input"])

    def _read_user(self, row: _Row, thread: _Thread) -> None:
        conversation = thread.conversation
        if self._is_copying:
            conversation.add_context({"role": "user", "content": row.blocks})
            self._is_copying = False
            return
        results = [block for block in row.blocks if block.get("type") == "tool_result"]
        words = [block for block in row.blocks if block.get("type") != "tool_result"]
        for block in results:
            failed = bool(block.get("is_error"))
            conversation.add_result(
                block.get("tool_use_id"), block.get("content"), row.place, failed=failed, time=row.time
            )
        if not words:
            return
        if not results:
            thread.follow(row)
        is_injected = first(row.fields, "isMeta", "isCompactSummary", "isSynthetic")
        if results or is_injected or all(text(block.get("text")).startswith(_NOT_TYPED) for block in words):
            conversation.add_context({"role": "user", "content": words})
        else:
            thread.start_stretch()
            conversation.add_user(words, row.place, time=row.time)

    def _read_other(self, row: _Row, thread: _Thread) -> bool:
        """Read a row that is no message, and return whether it changed the conversation."""
        fields = row.fields
        attachment = mapping(fields.get("attachment"))
        if fields.get("subtype") == "compact_boundary":
            thread.start_stretch()
            thread.conversation.restart()
            return True
        if attachment.get("type") == "queued_command" and attachment.get("commandMode") in (None, "prompt"):
            thread.conversation.add_user(attachment.get("prompt") or "", row.place, time=row.time)
            return True
        if attachment.get("type") == "max_turns_reached" and thread is self._main:
            self._transcript.error = "It reached its limit of turns."
        if row.kind == "result" and (fields.get("is_error") or text(fields.get("subtype")).startswith("error")):
            self._transcript.error = text(first(fields, "result", "subtype")) or "Error"
        return False


def _distinct_blocks(rows: list[_Row]) -> list[dict[str, Any]]:
    """Return a reply's blocks. In some versions a row repeats those before it."""
    blocks: dict[str, dict[str, Any]] = {}
    for row in rows:
        for block in row.blocks:
            blocks[text(block.get("id")) or repr(block)] = block
    return list(blocks.values())


def _is_only_thinking(row: _Row) -> bool:
    return not row.message.get("stop_reason") and all(block.get("type") == "thinking" for block in row.blocks)


def _usage_of(rows: list[_Row], final: dict[str, Any]) -> Usage | None:
    usage = next((found for row in reversed(rows) if (found := mapping(row.message.get("usage")))), None)
    if usage is None:
        return None
    usage = usage | {name: tokens for name, tokens in final.items() if tokens}
    names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    uncached, output, cached, written = (as_count(usage.get(name)) or 0 for name in names)
    for_an_hour = as_count(mapping(usage.get("cache_creation")).get("ephemeral_1h_input_tokens")) or 0
    return Usage(uncached + cached + written, output, cached, written, for_an_hour)


def _add_unreported_tokens(transcript: Transcript, rows: list[_Row]) -> None:
    """Give the last reply the output tokens that only a stream's `result` has, since its rows hold placeholders."""
    totals = next((row.fields.get("modelUsage") for row in reversed(rows) if row.kind == "result"), None)
    total = sum(as_count(mapping(usage).get("outputTokens")) or 0 for usage in mapping(totals).values())
    usages = [entry.usage for one in all_conversations(transcript) for entry in one.entries if entry.usage]
    unreported = total - sum(usage.output for usage in usages)
    own = [entry.usage for entry in transcript.entries if entry.usage]
    if own and unreported > 0:
        own[-1].output += unreported
        transcript.lacks += ", and each call's share of the output tokens, most of which stand with the last"
