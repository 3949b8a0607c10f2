"""A run's conversation as the viewer shows it: a block for each step.

Whatever is said in a block is a "content": its `text`, or for an object its `fields`, and perhaps its `markdown`, its
`images` and the number of characters that were `cut` from it.
"""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from blackbox.trace import (
    WRITABLE,
    Call,
    Exchange,
    Message,
    Said,
    Trace,
    as_table,
    body_of,
    parse_if_json,
    read_dialogue,
    split_images,
    thinking_in,
)
from blackbox_cli.render.step import step_remarks
from blackbox_cli.web.markdown import parse_markdown

Json = dict[str, Any]
_MAX_TEXT = 100_000
_MAX_MARKDOWN = 100_000
_MAX_ONE_LINE = 100
_MAX_FIELDS = 40
# A string that would pass for another value, or for none, without its quotes.
_NEEDS_QUOTES = re.compile(r"\s*(?:[-+]?[\d.]+|true|false|null)?\s*|[\s\"].*|.*[^\S\n]")


class Transcript:
    """The blocks of one run."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    @functools.cached_property
    def exchanges(self) -> list[Exchange]:
        return read_dialogue(self._trace.steps)

    def block(self, number: int, *, whole: bool = False) -> Json:
        """Return a step's block. Unless it is `whole`, a very long text is cut."""
        return self._describe(self.exchanges[number - 1], ContentWriter(None if whole else _MAX_TEXT))

    def search(self, text: str) -> list[int]:
        """Return the numbers of the steps whose blocks hold this text, in any case."""
        wanted = text.lower()
        return [number for number, said in enumerate(self._searched_texts, 1) if wanted in said]

    @functools.cached_property
    def _searched_texts(self) -> list[str]:
        writer = ContentWriter(None, with_markdown=False)
        blocks = (self._describe(exchange, writer) for exchange in self.exchanges)
        return ["\n".join(_texts_in(block)).lower() for block in blocks]

    def _describe(self, exchange: Exchange, writer: ContentWriter) -> Json:
        step = exchange.step
        if step.kind == "model":
            block = _describe_model(exchange, writer)
        elif step.kind == "user":
            block = {"reply": writer.words((step.plain_output or {}).get("result", ""))}
        else:
            block = {"name": step.name} | _describe_tool(exchange, writer)
        return block | {
            "number": step.number,
            "error": writer.plain(step.error) if step.error else None,
            "files": [
                {"name": change.path, "change": change.change, "diff": writer.plain("\n".join(change.diff()))}
                for change in step.files
            ],
            "remarks": step_remarks(self._trace, step),
        }


@dataclass
class ContentWriter:
    """Makes contents whose texts have at most `limit` characters."""

    limit: int | None = _MAX_TEXT
    with_markdown: bool = True

    def plain(self, text: str) -> Json:
        if self.limit is None or len(text) <= self.limit:
            return {"text": text}
        return {"text": text[: self.limit], "cut": len(text) - self.limit}

    def words(self, said: Any) -> Json:
        """Return what a person or a model said. It is Markdown, unless all of it is JSON."""
        if not isinstance(parse_if_json(said), str):
            return self.value(said)
        content = self.plain(said.strip("\n"))
        if self.with_markdown and len(content["text"]) <= _MAX_MARKDOWN:
            content["markdown"] = parse_markdown(content["text"])
        return content

    def value(self, value: Any) -> Json:
        """Return a tool's arguments or result, with the lines of its texts as they are and not as JSON escapes them."""
        value, images = split_images(parse_if_json(value))
        if isinstance(value, dict) and 0 < len(value) <= _MAX_FIELDS:
            fields = [{"name": name} | self.plain(_value_text(item)) for name, item in value.items()]
            return {"fields": fields, "images": images}
        return self.plain(_value_text(value)) | {"images": images}

    def message(self, message: Message) -> Json:
        if message.role != "tool":
            content = self.words(message.text)
        elif message.images and not message.text:
            content = self.plain("")
        else:
            content = self.value(message.text)
        return content | {"images": [*content.get("images", ()), *message.images]}


def _value_text(value: Any) -> str:
    if isinstance(value, str) and (len(value) > _MAX_ONE_LINE or not _NEEDS_QUOTES.fullmatch(value)):
        return value
    line = json.dumps(value, ensure_ascii=False)
    if len(line) <= _MAX_ONE_LINE:
        return line
    return json.dumps(value, ensure_ascii=False, indent=2)


def _describe_model(exchange: Exchange, writer: ContentWriter) -> Json:
    step = exchange.step
    body = body_of(step.api, (step.fetched_by or step).outcome)
    reply = None
    if exchange.reply and exchange.reply.text.strip():
        reply = writer.words(exchange.reply.text)
    if step.api not in WRITABLE and body and not reply:
        reply = writer.value(body)
    elif images := split_images(body)[1]:
        reply = (reply or writer.plain("")) | {"images": images}
    thinking = "\n\n".join(thinking_in(body))
    return {
        "heard": [_describe_said(said, writer) for said in exchange.heard],
        "thinking": writer.words(thinking) if thinking else None,
        "reply": reply,
        "calls": [_describe_call(call, writer) for call in exchange.calls if not call.made_by],
        # The calls that have steps of their own are only named here.
        "made": [[call.made_by.step.number, call.asked.name] for call in exchange.calls if call.made_by],
    }


def _describe_said(said: Said, writer: ContentWriter) -> Json:
    calls = [_describe_call(call, writer) for call in said.calls]
    return {"role": said.message.role, "history": said.history, "content": writer.message(said.message), "calls": calls}


def _describe_call(call: Call, writer: ContentWriter) -> Json:
    result = writer.message(call.answer) if call.answer else None
    return {"name": call.asked.name, "arguments": writer.value(call.asked.arguments), "result": result}


def _describe_tool(exchange: Exchange, writer: ContentWriter) -> Json:
    step = exchange.step
    arguments, output = step.plain_input, step.plain_output or {}
    block: Json = {"arguments": writer.value(arguments), "result": None, "asked": None, "relayed": None}
    if "result" in output:
        rows = as_table(step.outcome.get("result"))
        block["result"] = writer.plain("\n".join(rows)) if rows else writer.value(output["result"])
    if exchange.asked and not _is_within(exchange.asked.arguments, arguments):
        block["asked"] = writer.value(exchange.asked.arguments)
    if exchange.relayed:
        block["relayed"] = writer.message(exchange.relayed) | {"shortened": exchange.was_shortened}
    return block


def _is_within(asked: Any, arguments: dict[str, Any]) -> bool:
    """Say whether a tool was called with all that the model asked for. It may have defaults besides."""
    if not isinstance(asked, dict):
        return asked in arguments.values()
    return all(name in arguments and arguments[name] == value for name, value in asked.items())


def _texts_in(part: Any) -> Iterator[str]:
    """Yield what a block shows of the recording: its texts, and the names of its tools, fields and files."""
    if isinstance(part, list):
        for item in part:
            yield from _texts_in(item)
    elif isinstance(part, dict):
        for key, item in part.items():
            if key in ("text", "name"):
                yield item
            else:
                yield from _texts_in(item)
