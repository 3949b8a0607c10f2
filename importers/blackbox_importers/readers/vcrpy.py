"""The cassettes of vcrpy and pytest-recording: HTTP requests and their responses, in YAML or JSON.

The bodies are the providers' own, so requests are whole, and a tool's result is found in the next request. Nothing
marks where a run begins, so one goes on for as long as each request extends the one before or tries it again. Of the
headers only the date and the encoding are read, and of an address only the path. Neither is kept.
"""

from __future__ import annotations

import contextlib
import email.utils
import itertools
import json
import re
import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from blackbox.trace import providers
from blackbox.trace.content import digest, loads
from blackbox.trace.providers import Reply, addresses, eventstream, sse
from blackbox.trace.providers.neutral import text_of
from blackbox.trace.providers.responses import is_under_way
from blackbox.trace.text import brief
from blackbox_importers import messages
from blackbox_importers.dialects.fields import SpanFields
from blackbox_importers.files import streams, yaml_text
from blackbox_importers.files.http_bodies import Bodies, Unreadable
from blackbox_importers.files.limits import MAX_RECORD, RecordTooLarge, UnknownFormat
from blackbox_importers.messages import MEDIA, Message
from blackbox_importers.payloads import to_json
from blackbox_importers.readers.interface import LogFile, Reader
from blackbox_importers.spans import Span, as_count, first, items_of, mapping, microseconds, objects, text

Json = dict[str, Any]
# Blanks, comments and anchors.
_BLANK = r"(?:\s|#[^\r\n]*+|&\w++)*+"
# LangChain's serializer writes a list of requests and a list of responses.
_START = re.compile(
    rf"^(?:interactions:{_BLANK}(?:-\s{_BLANK}(?:request|response):|\[])|requests:{_BLANK}- body:)", re.MULTILINE
)
_PATH = re.compile(r"(?:[^/?#]*//[^/?#]*)?([^?#]*)")
_ROOT = "cassette"
_OTHER_METHODS = ("GET", "HEAD", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT")
# Chat services and forms have paths that end so too.
_COMMON_ENDINGS = ("messages", "responses", "completions")
# These APIs name a model, but have no conversation with it.
_NO_CONVERSATION = re.compile(r"embed|moderations|rerank|^audio/|^images/|^predict", re.IGNORECASE)
# With one of these, a request stands on what the provider has stored.
_STORED = ("previous_response_id", "conversation", "cachedContent", "cached_content")
_OWN_TOOLS = (None, "function", "custom", "namespace")
_GEMINI_MEDIA = {"inlineData", "fileData"}
_CONVERSE_MEDIA = {"image", "document", "video", "audio"}
# The parameters that other APIs spell in their own way.
_SPELLINGS = {
    **dict.fromkeys(("max_output_tokens", "maxOutputTokens", "maxTokens", "num_predict"), "max_tokens"),
    "topP": "top_p",
    "stopSequences": "stop",
}
_PARAMETERS = ["temperature", "top_p", "frequency_penalty", "presence_penalty", "max_tokens", "max_completion_tokens"]
_PARAMETERS += ["stop", "stop_sequences", "response_format", "tool_choice"]
# Mistral takes no message of the user's right after a result, so clients put one of these between the two.
_FILLERS = ("OK", "Please continue.")
# The refusals that clients try again unchanged, besides the server's own errors.
_PASSING_REFUSALS = (408, 409, 429)
_MAX_ERROR_LENGTH = 500


class Vcrpy(Reader):
    name = "vcrpy"
    title = "a vcrpy cassette"
    keys = frozenset({"interactions", "request", "response", "uri", "method", "headers", "body", "status"})

    def recognises(self, opening: list[Json]) -> bool:
        return any(_is_interaction(one) for one in items_of(opening[0].get("interactions")))

    def recognises_start(self, start: bytes) -> bool:
        return _START.search(start.decode(json.detect_encoding(start), "replace")) is not None

    def read(self, log: LogFile) -> Iterator[Span]:
        if self.recognises_start(log.peek()):
            documents = yaml_text.read_documents(_read_text(log))
        else:
            documents = [record.value for record in log.records()]
        interactions = [one for document in documents for one in _interactions_in(document, log)]
        if interactions and not any(map(_is_interaction, interactions)):
            raise UnknownFormat("it lists interactions, but not as a vcrpy cassette does")
        calls = _read_calls(interactions, log)
        cassette = _Cassette(calls, log.path.name if log.path else "")
        for run in _split_into_runs(calls):
            yield from cassette.spans_of(run)


def _read_text(log: LogFile) -> str:
    with log.open() as file:
        data = file.read(MAX_RECORD + 1)
    if len(data) > MAX_RECORD:
        raise RecordTooLarge
    return "".join(streams.decode_stream(streams.ByteStream(iter([data]))))


def _interactions_in(document: Any, log: LogFile) -> list[Any]:
    cassette = mapping(document)
    if "interactions" in cassette:
        return items_of(cassette["interactions"])
    if "requests" in cassette:
        pairs = itertools.zip_longest(items_of(cassette["requests"]), items_of(cassette.get("responses")))
        return [{"request": request, "response": response} for request, response in pairs]
    if document is not None:
        log.report_unknown(document, "")
    return []


def _is_interaction(value: Any) -> bool:
    return mapping(mapping(value).get("request")).keys() >= {"method", "uri"}


@dataclass(eq=False)
class _Call:
    """A request to a model, and what came of it."""

    id: str
    number: int
    api: str
    model: str
    body: Json
    # The messages that it sends, without a system prompt that stands apart. None if its body was not recorded.
    sent: list[Message] | None
    time: int | None = None
    reply: Reply | None = None
    response_id: str = ""
    status: int = 0
    error: str | None = None
    left_out: list[str] = field(default_factory=list)

    @property
    def asked(self) -> list[str]:
        """The ids of the tool calls in its reply."""
        return [call.id for call in self.reply.tool_calls] if self.reply else []

    def follows(self, before: _Call) -> bool:
        """Say whether it names the other's response, or its conversation, in place of sending the history."""
        if conversation := self.body.get("conversation"):
            return bool(conversation == before.body.get("conversation"))
        return bool(before.response_id) and self.body.get("previous_response_id") == before.response_id

    def continues(self, before: _Call) -> bool:
        if self.follows(before):
            return True
        if self.sent is None or before.sent is None:
            return bool(before.asked or before.error)
        if self.body.get("previous_response_id") != before.body.get("previous_response_id"):
            return False
        if before.error and self.sent == before.sent:
            was_refused = 400 <= before.status < 500 and before.status not in _PASSING_REFUSALS
            return not (was_refused and self.error == before.error)
        return len(self.sent) > len(before.sent) > 0 and self.sent[: len(before.sent)] == before.sent


def _read_calls(interactions: list[Any], log: LogFile) -> list[_Call]:
    """Return the model calls. Requests for anything else, and those that only count tokens, are passed over."""
    calls = []
    bodies = Bodies()
    seen: Counter[str] = Counter()
    # By the id of its response, each call that the provider went on with in the background.
    under_way: dict[str, _Call] = {}
    for number, interaction in enumerate(interactions, 1):
        place = f"interaction {number:,}"
        if not _is_interaction(interaction):
            log.lost.add("an interaction without a request", place)
            continue
        request, response = interaction["request"], mapping(interaction.get("response"))
        path = unquote(_PATH.findall(text(request["uri"]))[0]).rstrip("/")
        method = text(request["method"]).upper()
        if method == "GET" and _status(response) == 200 and (call := under_way.get(path.rpartition("/")[2])):
            _read_response(call, response, bodies)
        if method in _OTHER_METHODS or 300 <= _status(response) < 400 or addresses.COUNTING.search(path):
            continue
        body = _request_body(request, bodies)
        if isinstance(body.get("tools"), dict):  # Gemini takes one in place of a list
            body["tools"] = [body["tools"]]
        api = addresses.api_of(path, body)
        is_by_path = api is None  # its body may have been filtered out
        if is_by_path:
            api = addresses.api_of(path, {"model"})
        if api is None or _NO_CONVERSATION.search(api):
            continue
        if api not in providers.WRITABLE and api != "completions":
            log.lost.add("a request to a model through an API that is not read", place)
            continue
        name = digest(to_json(interaction)).hex()[:16]
        call = _Call(f"{name}-{seen[name]}", number, api, _model_of(body, path), body, _conversation(api, body))
        call.time = _date(response)
        _read_response(call, response, bodies)
        if is_by_path and api in _COMMON_ENDINGS and not (call.reply and call.reply.usage):
            continue
        if seen[name] and not call.error:  # even its response's id and its date are the same
            log.skipped.add("a copy of an earlier interaction", place)
            continue
        seen[name] += 1
        if body.get("background") and call.response_id:
            under_way[call.response_id] = call
        calls.append(call)
    return calls


def _model_of(body: Json, path: str) -> str:
    if named := addresses.BEDROCK.search(path) or addresses.MODEL.search(path):
        return text(body.get("model")) or named["model"]
    return text(body.get("model"))


def _header(message: Json, name: str) -> str:
    for key, value in mapping(message.get("headers")).items():
        if text(key).lower() == name:
            return text(next(iter(items_of(value)), value)).strip()
    return ""


def _status(response: Json) -> int:
    status = first(response, "status", "status_code")
    return as_count(mapping(status).get("code", status)) or 0


def _date(response: Json) -> int | None:
    try:
        return microseconds(email.utils.parsedate_to_datetime(_header(response, "date")))
    except (ValueError, OverflowError):
        return None


def _body(message: Json, bodies: Bodies) -> bytes:
    """Return the body of a request or a response, wherever its version of vcrpy or its serializer has put it."""
    body = first(message, "body", "content")
    if message.get("parsed_body") is not None:
        body = message["parsed_body"]
    elif "string" in mapping(body):
        body = body["string"]
    elif mapping(body).keys() == {"type", "content"}:
        body = body["content"]
    elif state := items_of(mapping(body).get("state")):  # a `BytesIO`
        body = state[0]
    if isinstance(body, bytes):
        return bodies.decompress(body, _header(message, "content-encoding").lower())
    if isinstance(body, str):
        return body.encode(errors="replace")
    return b"" if body is None else to_json(body)


def _request_body(request: Json, bodies: Bodies) -> Json:
    """Return the request's JSON, or an empty object if it was filtered out or is something else."""
    with contextlib.suppress(Unreadable, ValueError):
        return mapping(loads(_body(request, bodies)))
    return {}


def _read_response(call: _Call, response: Json, bodies: Bodies) -> None:
    call.status = status = _status(response)
    try:
        outcome = _outcome(_body(response, bodies), response)
    except Unreadable as reason:
        outcome = {}
        call.left_out.append(f"a response {reason}")
    whole = providers.body_of(call.api, outcome)
    reply = providers.read_reply(call.api, outcome)
    call.response_id = text(first(whole, "id", "responseId"))
    if status >= 400:
        said = reply.error or text_of(first(whole, "message", "Message", "detail"))
        call.error = brief(f"HTTP {status}: {said}".removesuffix(": "), _MAX_ERROR_LENGTH)
    elif reply.error:
        call.error = brief(reply.error, _MAX_ERROR_LENGTH)
    elif reply.text or reply.tool_calls or reply.usage or (_has_place_for_reply(whole) and not is_under_way(whole)):
        call.reply = reply
    elif not (is_under_way(whole) or call.left_out):
        call.left_out.append("a response that is missing or cannot be read")


def _has_place_for_reply(body: Json) -> bool:
    return bool(first(body, "choices", "candidates", "output", "stop_reason", "promptFeedback"))


def _outcome(data: bytes, response: Json) -> Json:
    """Return a response as Blackbox records it. Its content tells a stream, since headers are often filtered out."""
    if data.startswith(b"\0") or eventstream.MEDIA_TYPE in _header(response, "content-type"):
        events = []
        with contextlib.suppress(*providers.SHAPE_ERRORS, struct.error):
            for event in eventstream.events_in(data):
                events.append(sse.event(event, named=False))
        return {"body": "".join(events), "stream": True}
    body = data.decode(errors="replace")
    try:
        loads(body)
    except ValueError:
        return {"body": body, "stream": True}
    return {"body": body}


def _conversation(api: str, body: Json) -> list[Message] | None:
    """Return a request's messages in one form, which has no marks for the cache: those move from call to call."""
    entries = first(body, providers.format_of(api).conversation, "prompt", "inputText")
    if not (entries or body.get("chat_history")):  # Cohere's, on Bedrock
        entries = body.get("message")
    if isinstance(entries, str):
        return [{"role": "user", "content": entries}]
    if mapping(entries).get("parts"):
        entries = [entries]
    if not isinstance(entries, list):
        return [] if first(body, "prompt", *_STORED) else None
    return [message for entry in entries for message in _read_entry(entry)]


def _read_entry(entry: Any) -> list[Message]:
    if not isinstance(entry, dict):
        return messages.read(entry)
    if not entry.keys() & {"role", "parts"}:  # an item of the Responses API
        found = [one for one in providers.read_messages(entry) if one.tool_calls or one.call_id]
        if found and not text(entry.get("type")).startswith(("function_call", "custom_tool_call")):
            return [message for one in found for message in messages.read(one.to_chat())]
        return messages.read(entry) if found else []
    key = "parts" if "parts" in entry else "content"
    if entry.get("images"):
        return messages.read(entry | {key: [text_of(entry.get(key)), MEDIA]})
    if isinstance(entry.get(key), list):
        entry = entry | {key: [part for part in map(_common_part, entry[key]) if part is not None]}
    return messages.read(entry)


def _common_part(part: Any) -> Any:
    """Spell a part of Converse or Gemini, which has no `type`, as other APIs do. None is for one that says nothing."""
    if not isinstance(part, dict) or "type" in part:
        return part
    if use := mapping(part.get("toolUse")):
        return use | {"type": "tool_use", "id": use.get("toolUseId")}
    if result := mapping(part.get("toolResult")):
        blocks = [_common_part(block.get("json", block.get("text", block))) for block in objects(result.get("content"))]
        answer = {"type": "tool_result", "tool_use_id": result.get("toolUseId")}
        return answer | {"content": "\n".join(map(text_of, blocks)), "is_error": result.get("status") == "error"}
    if part.keys() & _GEMINI_MEDIA or (len(part) == 1 and part.keys() & _CONVERSE_MEDIA):
        return MEDIA
    if part.keys() & {"cachePoint", "reasoningContent"} or part.keys() == {"thoughtSignature"}:
        return None
    return part


def _split_into_runs(calls: list[_Call]) -> list[list[_Call]]:
    runs: list[list[_Call]] = []
    for call in calls:
        if runs and call.continues(runs[-1][-1]):
            runs[-1].append(call)
        else:
            runs.append([call])
    return runs


class _Cassette:
    """Makes spans of each run, and finds the signs that an interaction is missing or out of place."""

    def __init__(self, calls: list[_Call], file_name: str) -> None:
        self._file_name = file_name
        self._is_lone = len(calls) == 1
        # The number of the first interaction with a reply: by its id, and by its mark and how many messages precede it.
        self._by_id: dict[str, int] = {}
        self._by_mark: dict[str, dict[int, int]] = {}
        # The tool calls that replies and histories have held so far, by id.
        self._functions: dict[str, Json] = {}
        # The results that some run has a step for.
        self._placed: set[tuple[str, str]] = set()
        for call in calls:
            if call.reply:
                self._by_id.setdefault(call.response_id, call.number)
                places = self._by_mark.setdefault(_mark(_reply_message(call.reply)), {})
                places.setdefault(len(call.sent or ()), call.number)

    def spans_of(self, run: list[_Call]) -> Iterator[Span]:
        # A response has an id and a date, so recording again makes another trace. The name tells edited copies apart.
        trace = digest(to_json([self._file_name, run[0].id])).hex()[:32]
        title = self._file_name.removesuffix(".gz").rpartition(".")[0] or self._file_name
        yield Span(trace, _ROOT, fields=SpanFields(kind="other", session=trace, title=title))
        self._check_opening(run)
        history: list[Message] = []
        before = None
        time = run[0].time
        for call in run:
            if time:  # the order is the file's, whatever the servers' clocks say
                time = max(time, call.time or 0)
            history, new = _extend(history, before, call)
            for position, result in enumerate(self._unasked_results(before, new)):
                span = Span(trace, f"{call.id}/{position}", _ROOT, "tool", time, time)
                yield self._fill_result(span, result)
            yield Span(trace, call.id, _ROOT, call.api, time, time, error=call.error, fields=_fields(call, history))
            if call.reply:
                self._note_calls(_reply_message(call.reply))
            before = call

    def _note_calls(self, message: Message) -> None:
        for call in message.get("tool_calls", ()):
            self._functions[call["id"] or call["function"]["name"]] = call["function"]

    def _unasked_results(self, before: _Call | None, new: list[Message]) -> Iterator[Message]:
        """Yield the results that the last reply did not ask for. The others need no span to become steps."""
        asked = before.asked if before else []
        # A result finds its call by position if that has no id, and brings it along if the reply is unknown.
        are_paired = "" in asked or bool(before and not (before.reply or before.error))
        for message in new:
            self._note_calls(message)
            if message["role"] == "tool":
                key = (message["tool_call_id"], text(message["content"]))
                if not (are_paired or message["tool_call_id"] in asked or key in self._placed):
                    yield message
                self._placed.add(key)

    def _fill_result(self, span: Span, result: Message) -> Span:
        name = text(result.get("name"))
        function = self._functions.get(result["tool_call_id"]) or self._functions.get(name) or {"name": name}
        arguments = function.get("arguments")
        span.fields = SpanFields(kind="tool", tool=function["name"], input=arguments, output=result["content"])
        if result.get("is_error"):
            span.error = result["content"] or "Error"
        return span

    def _check_opening(self, run: list[_Call]) -> None:
        """Report a first request that stands on a call which comes later in the file, or is not in it.

        Tests often ask one question about a history that they made up, so a lone request has lost nothing by that.
        """
        opening = run[0]
        replies = _replies_in(opening.sent or [])
        numbers = [self._by_mark.get(_mark(reply), {}).get(position, 0) for position, reply in replies.items()]
        if previous := text(opening.body.get("previous_response_id")):
            numbers.append(self._by_id.get(previous, 0))
        last = replies[max(replies)] if replies else {}
        if max(numbers, default=0) > opening.number:
            opening.left_out.append("an earlier model call, which the cassette has out of order")
        elif previous and previous not in self._by_id and not (opening.error or self._is_lone):
            opening.left_out.append("the response that the first request carries on")
        elif len(run) > 1 and "tool_calls" in last and _mark(last) not in self._by_mark:
            opening.left_out.append("the model call that asked for the first results")


def _extend(history: list[Message], before: _Call | None, call: _Call) -> tuple[list[Message], list[Message]]:
    """Return the conversation that a call stands on, and the messages that it adds. Tell the call of any gap."""
    sent = call.sent or []
    if before is None:
        return sent, sent
    if before.error and call.sent == before.sent:
        return history, []
    if call.follows(before):
        reply = [_reply_message(before.reply)] if before.reply else []
        return [*history, *reply, *sent], sent
    if call.sent is None and before.asked:
        call.left_out.append("the results of tools, in a request whose body was not recorded")
    if call.sent is None or before.sent is None:
        return sent, sent
    new = sent[len(before.sent) :]
    if any(reply["content"] not in _FILLERS for reply in list(_replies_in(new).values())[1:]):
        call.left_out.append("a model call whose reply is in a later request")
    return [*history, *new], new


def _reply_message(reply: Reply) -> Message:
    message = providers.Message("assistant", reply.text, reply.tool_calls).to_chat()
    return messages.read(message)[0]


def _replies_in(sent: list[Message]) -> dict[int, Message]:
    """Return the replies in a conversation by their positions. One may be sent as several messages."""
    replies = {}
    for role, group in itertools.groupby(enumerate(sent), lambda entry: entry[1]["role"]):
        if role == "assistant":
            pieces = dict(group)
            replies[min(pieces)] = messages.join_reply(list(pieces.values()))
    return replies


def _mark(reply: Message) -> str:
    """Return what a reply is known by when it is sent again: its last call's id or name, or else its words."""
    if calls := reply.get("tool_calls"):
        return text(calls[-1]["id"] or calls[-1]["function"]["name"])
    return text_of(reply["content"]).strip()


def _fields(call: _Call, history: list[Message]) -> SpanFields:
    body, wire = call.body, providers.format_of(call.api)
    fields = SpanFields(kind="model", model=call.model, params=_params(body), left_out=call.left_out)
    fields["setting"] = "record the cassette again without filtering out its bodies"
    if call.sent is not None:
        system = [block for block in objects(first(body, *wire.system)) if "cachePoint" not in block]
        prompt = text_of(system or first(body, *wire.system, "system"))
        fields["messages"] = [{"role": "system", "content": prompt}, *history] if prompt else history
    fields["tools"] = objects(body.get("functions"))
    with contextlib.suppress(*providers.SHAPE_ERRORS):
        for tool, schema in wire.tools(body):
            definition = {"name": tool.get("name"), "description": tool.get("description"), "parameters": schema}
            fields["tools"].append(definition)
    if first(body, *_STORED) or isinstance(body.get("prompt"), dict) or _refers_to_items(body):
        fields["lacks"] = "history"
    elif _offers_hosted_tools(body):
        fields["lacks"] = "hosted"
    if call.reply:
        fields["reply"] = _reply_message(call.reply)
        fields["finish"] = "length" if call.reply.truncated else None
        fields["response_id"] = call.response_id
        if usage := call.reply.usage:
            fields["usage"] = usage.input, usage.output, usage.cached
            fields["cache_write"] = usage.cache_write
            fields["answered_by"] = usage.model
            fields["provider"] = "ollama" if usage.is_ollamas else None
    return fields


def _refers_to_items(body: Json) -> bool:
    return any(item.get("type") in ("item_reference", "compaction") for item in objects(body.get("input")))


def _offers_hosted_tools(body: Json) -> bool:
    """Say whether the request has a tool that only its provider defines, such as a web search."""
    for tool in objects(body.get("tools")):
        is_declared = tool.keys() & {"type", "name", "function", "functionDeclarations", "function_declarations"}
        if tool.get("type") not in _OWN_TOOLS or not is_declared:
            return True
    return "web_search_options" in body or bool(body.get("mcp_servers"))


def _params(body: Json) -> Json:
    given = body | mapping(first(body, "generationConfig", "generation_config", "inferenceConfig", "options"))
    given |= {name: given[spelling] for spelling, name in _SPELLINGS.items() if spelling in given}
    params = {name: given[name] for name in _PARAMETERS if name in given}
    if mapping(body.get("tool_choice")).get("type") == "any":
        params["tool_choice"] = "required"
    form = mapping(mapping(body.get("text")).get("format"))
    if form.get("type") == "json_schema":
        schema = {key: value for key, value in form.items() if key != "type"}
        params["response_format"] = {"type": "json_schema", "json_schema": schema}
    return params
