"""Runs, steps, changes and errors; the value codec; provider messages in one neutral form."""

from typing import TYPE_CHECKING

from blackbox.exports import load_on_first_use

if TYPE_CHECKING:
    from blackbox.trace.change import CHANGE_KINDS, Change
    from blackbox.trace.compare import ABSENT, Difference
    from blackbox.trace.content import Request, dumps, parse_if_json
    from blackbox.trace.dialogue import Call, Exchange, Said, read_dialogue
    from blackbox.trace.errors import BlackboxError, Divergence, StoreError, UsageError, say
    from blackbox.trace.files import FileChange
    from blackbox.trace.links import json_leaves
    from blackbox.trace.providers import WRITABLE, Message, body_of, read_messages, thinking_in
    from blackbox.trace.providers.images import split_images
    from blackbox.trace.reasons import UnseenKind
    from blackbox.trace.run import Summary, Trace
    from blackbox.trace.source import Site, Snapshot
    from blackbox.trace.step import Step
    from blackbox.trace.text import as_text, brief, count, printable, signature
    from blackbox.trace.text_changes import TextChange
    from blackbox.trace.times import parse_time
    from blackbox.trace.transcript import conversation, new_messages
    from blackbox.trace.values import as_table
    from blackbox.trace.values import plain as plain_value
else:
    __getattr__ = load_on_first_use(__name__)

__all__ = [
    "ABSENT",
    "CHANGE_KINDS",
    "WRITABLE",
    "BlackboxError",
    "Call",
    "Change",
    "Difference",
    "Divergence",
    "Exchange",
    "FileChange",
    "Message",
    "Request",
    "Said",
    "Site",
    "Snapshot",
    "Step",
    "StoreError",
    "Summary",
    "TextChange",
    "Trace",
    "UnseenKind",
    "UsageError",
    "as_table",
    "as_text",
    "body_of",
    "brief",
    "conversation",
    "count",
    "dumps",
    "json_leaves",
    "new_messages",
    "parse_if_json",
    "parse_time",
    "plain_value",
    "printable",
    "read_dialogue",
    "read_messages",
    "say",
    "signature",
    "split_images",
    "thinking_in",
]
