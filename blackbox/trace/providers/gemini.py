"""Google's Gemini API, on its own servers and on Vertex."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator
from typing import Any

from blackbox.trace.content import parse_if_json
from blackbox.trace.providers import sse
from blackbox.trace.providers.blocks import Blocks
from blackbox.trace.providers.format import Format, History, text_blocks
from blackbox.trace.providers.neutral import (
    Image,
    Json,
    Message,
    Reply,
    ToolCall,
    Usage,
    count_at,
    names_of_results,
    objects,
    text_of,
    without,
)

# What Google documents as the signature of a call that the model did not make.
NO_SIGNATURE = base64.b64encode(b"skip_thought_signature_validator").decode()
_SIGNATURE = "thoughtSignature"
_BEFORE_3 = re.compile(r"gemini-[12]\.")


def checks_signatures(model: str) -> bool:
    """Say whether the model refuses a turn whose first call has no signature, as Gemini does from version 3."""
    return "gemini" in model and not _BEFORE_3.search(model)


class _Parts(Blocks):
    def text_in(self, block: Json) -> str | None:
        return None if block.get("thought") else block.get("text")

    def call_in(self, block: Json) -> ToolCall | None:
        call = block.get("functionCall", block.get("function_call"))
        return ToolCall.parse(call.get("name"), call.get("args"), call.get("id")) if call else None

    def with_text(self, block: Json | None, text: str) -> Json:
        return (block or {}) | {"text": text}

    def is_needed_empty(self, block: Json) -> bool:
        return _SIGNATURE in block

    def with_call(self, block: Json | None, call: ToolCall) -> Json:
        inner = (block or {}).get("functionCall", {}) | {"name": call.name, "args": call.arguments}
        if "id" in inner:
            inner["id"] = call.id
        return (block or {}) | {"functionCall": inner}


_PARTS = _Parts()


class Gemini(Format):
    apis = ("generateContent", "streamGenerateContent")
    conversation = "contents"
    system = ("systemInstruction", "system_instruction")
    has_system_messages = False

    def assemble(self, events: list[Any]) -> Json:
        body: Json = {}
        candidates: dict[int, Json] = {}
        for event in events:
            body |= event
            for piece in event.get("candidates") or []:
                whole = candidates.setdefault(piece.get("index") or 0, {"content": {"role": "model", "parts": []}})
                content = piece.get("content") or {}
                parts = _joined(whole["content"]["parts"], content.get("parts") or [])
                whole |= piece | {"content": whole["content"] | content | {"parts": parts}}
        return body | {"candidates": [candidates[index] for index in sorted(candidates)]}

    def read(self, body: Json) -> Reply:
        candidate = (body.get("candidates") or [{}])[0]
        reply = _PARTS.read((candidate.get("content") or {}).get("parts") or [])
        reply.truncated = candidate.get("finishReason") == "MAX_TOKENS"
        if counts := body.get("usageMetadata"):
            usage = reply.usage = _usage_in(counts, str(body.get("modelVersion") or ""))
            queries = len((candidate.get("groundingMetadata") or {}).get("webSearchQueries") or ())
            # Before version 3, a request is charged once however often it searches.
            usage.web_searches = min(queries, 1) if _BEFORE_3.search(usage.model) else queries
        return reply

    def blank(self, model: str) -> Json:
        usage = {"promptTokenCount": 0, "candidatesTokenCount": 0, "totalTokenCount": 0}
        return {"candidates": [{"content": {"role": "model", "parts": []}, "index": 0}], "usageMetadata": usage}

    def edit(self, body: Json, reply: Reply, params: Json) -> None:
        candidate = body["candidates"][0]
        content = candidate.setdefault("content", {"role": "model"})
        old = content.get("parts") or []
        parts = content["parts"] = _PARTS.edited(old, reply)
        if signature := next((part[_SIGNATURE] for part in _calls_first(old) if _SIGNATURE in part), None):
            _sign_first_call(parts, signature)
            if not any(_SIGNATURE in part for part in parts):
                parts[-1] = parts[-1] | {_SIGNATURE: signature}
        candidate["finishReason"] = "STOP"

    def stream(self, body: Json, params: Json) -> str:
        return sse.event(body, named=False)

    def read_entry(self, entry: Json) -> list[Message] | None:
        if "parts" not in entry:
            return None
        parts = entry["parts"]
        results = filter(None, (part.get("functionResponse", part.get("function_response")) for part in parts))
        found = [Message("tool", text_of(one.get("response")), call_id=str(one.get("id") or "")) for one in results]
        said = _PARTS.read(parts)
        if said.text or said.tool_calls or not found:
            found.append(Message("assistant" if entry.get("role") == "model" else "user", said.text, said.tool_calls))
        return found

    def spell(self, messages: list[Message]) -> list[Json]:
        entries: list[Json] = []
        names = names_of_results(messages)
        for index, message in enumerate(messages):
            if message.role != "tool":
                role = "model" if message.role == "assistant" else "user"
                entries.append({"role": role, "parts": _PARTS.edited([], Reply(message.text, message.tool_calls))})
                continue
            if index == 0 or messages[index - 1].role != "tool":
                entries.append({"role": "user", "parts": []})
            result = parse_if_json(message.text)
            response = result if isinstance(result, dict) else {"result": result}
            entries[-1]["parts"].append({"functionResponse": {"name": names.get(index, ""), "response": response}})
        return entries

    def spell_parts(self, message: Json, parts: list[str | Image]) -> Json:
        spelled: list[Json] = []
        for part in parts:
            if isinstance(part, str):
                spelled.append({"text": part})
            elif part.is_inline:
                spelled.append({"inlineData": {"mimeType": part.media_type, "data": part.base64}})
            else:
                spelled.append({"fileData": {"fileUri": part.url}})
        return {"role": "user", "parts": spelled}

    def is_plain(self, entry: Json) -> bool:
        return "parts" not in entry

    def tools(self, params: Json) -> Iterator[tuple[Json, Any]]:
        for entry in objects(params.get("tools")):
            for tool in objects(entry.get("functionDeclarations", entry.get("function_declarations"))):
                schemas = (tool.get(name) for name in ("parameters", "parametersJsonSchema", "parameters_json_schema"))
                yield tool, next(filter(None, schemas), None)

    def system_prompt(self, text: str, old: Any) -> Any:
        old = old if isinstance(old, dict) else {}
        return old | {"parts": text_blocks(text, old.get("parts"))}

    def mended(self, params: Json, history: History) -> Json:
        if not (history.is_altered and checks_signatures(history.model) and isinstance(params.get("contents"), list)):
            return params
        contents = [entry | {"parts": list(entry["parts"])} for entry in params["contents"]]
        # An agent may keep each event of a stream as an entry. Those of one turn have one signature between them.
        is_signed = False
        for entry in contents:
            is_signed = entry.get("role") == "model" and (is_signed or _sign_first_call(entry["parts"], NO_SIGNATURE))
        return params | {"contents": contents}


def _calls_first(parts: list[Json]) -> list[Json]:
    return sorted(parts, key=lambda part: _PARTS.call_in(part) is None)


def _sign_first_call(parts: list[Json], signature: str) -> bool:
    """Give the first call this signature unless it has one. Say whether there is a call."""
    first = next((place for place, part in enumerate(parts) if _PARTS.call_in(part)), None)
    if first is not None and not (parts[first].get(_SIGNATURE) or parts[first].get("thought_signature")):
        parts[first] = parts[first] | {_SIGNATURE: signature}
    return first is not None


def _joined(parts: list[Json], more: list[Json]) -> list[Json]:
    """Add a stream's next parts to the list. Text that goes on from the last part joins it."""
    for part in more:
        if parts and "text" in part and "text" in parts[-1] and without(part, "text") == without(parts[-1], "text"):
            parts[-1] = part | {"text": parts[-1]["text"] + part["text"]}
        else:
            parts.append(part)
    return parts


def _usage_in(counts: Json, model: str) -> Usage:
    read = count_at(counts, "promptTokenCount") + count_at(counts, "toolUsePromptTokenCount")
    written = count_at(counts, "candidatesTokenCount") + count_at(counts, "thoughtsTokenCount")
    usage = Usage(read, written, count_at(counts, "cachedContentTokenCount"), model=model)
    for way, field in (("input", "promptTokensDetails"), ("output", "candidatesTokensDetails")):
        for detail in objects(counts.get(field)):
            if detail.get("modality") in ("AUDIO", "IMAGE"):
                usage.media[f"{way}_{detail['modality'].lower()}"] = count_at(detail, "tokenCount")
    return usage
