"""Gemini's generateContent, and its stream of server-sent events. The model is in the URL."""

import base64
import functools
import hashlib
import json
import re

import pydantic
from pydantic.alias_generators import to_camel

from support.provider.exchange import THOUGHT, pieces, require
from support.provider.sdk_types import refusing_misfits

STREAM_TYPE = "text/event-stream"

_DUMMY = "skip_thought_signature_validator"
_STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}


def error(message, status):
    """Return the body of an error."""
    return {"error": {"code": status, "message": message, "status": _STATUSES.get(status, "INTERNAL")}}


@functools.cache
def _request_type():
    """Put the SDK's types together as the body of a request, for which it has no type of its own."""
    from google.genai import types

    class Body(pydantic.BaseModel, extra="forbid", alias_generator=to_camel, populate_by_name=True):
        contents: list[types.Content]
        system_instruction: types.Content | None = None
        tools: list[types.Tool] | None = None
        tool_config: types.ToolConfig | None = None
        safety_settings: list[types.SafetySetting] | None = None
        generation_config: types.GenerationConfig | None = None
        cached_content: str | None = None
        labels: dict[str, str] | None = None
        service_tier: str | None = None
        store: bool | None = None

    return Body


def check(request):
    """Refuse a request that Google would refuse."""
    with refusing_misfits():
        contents = _request_type().model_validate_json(json.dumps(request.body)).contents
    require(contents, "contents is empty.")
    for at, content in enumerate(contents):
        require(content.role in (None, "user", "model"), f"contents[{at}]: the role must be user or model.")
        require(content.parts, f"contents[{at}].parts is empty.")
        require(all(part.model_fields_set for part in content.parts), f"contents[{at}] has a part without data.")
    _check_pairs(contents)
    if signs(request.model):
        _check_current_turn(contents, request)


def _check_pairs(contents):
    calls = []
    for at, content in enumerate(contents):
        results = [part.function_response for part in content.parts if part.function_response]
        require(len(results) == len(calls), f"contents[{at}] has {len(results)} responses to {len(calls)} calls.")
        for call, result in zip(calls, results, strict=True):
            require(call.name == result.name, f"contents[{at}] answers {call.name} as {result.name}.")
            require(result.id in (None, call.id), f"contents[{at}] answers the id {call.id} as {result.id}.")
        calls = [part.function_call for part in content.parts if part.function_call]
        require(not calls or (content.role == "model" and at > 0), "A function call must follow a turn of the user.")
    require(not calls, "The last function calls have no responses.")


def _check_current_turn(contents, request):
    """Check the first call of each reply since the user last spoke."""
    for content in reversed(contents):
        if content.role != "model" and not any(part.function_response for part in content.parts):
            return
        if calls := [part for part in content.parts if part.function_call]:
            check_signature(base64.b64encode(calls[0].thought_signature or b"").decode(), request)


def signs(model):
    """Tell whether the model signs its function calls, and wants the signatures back."""
    return re.search(r"gemini-[3-9]", model) is not None


def sign(request):
    """Return a thought signature for this request's reply, and remember it."""
    signature = base64.b64encode(hashlib.sha384(f"thought {request.number}".encode()).digest()).decode()
    request.issued[signature] = request.number
    return signature


def check_signature(signature, request):
    """Refuse a signature that is missing, or is neither one that was given out nor the documented dummy."""
    require(signature, "A function call is missing a thought_signature.")
    # The dummy may be encoded, or stand as it is, which happens to be base64 in the alphabet for URLs.
    dummies = (base64.b64encode(_DUMMY.encode()).decode(), _DUMMY, _DUMMY.replace("_", "/"))
    require(signature in request.issued or signature in dummies, "Corrupted thought signature.")


def reply(say, request):
    """Return a response, or its chunks."""
    texts = pieces(say.text) if request.streamed else [say.text]
    parts = [{"text": text} for text in texts if text]
    calls = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in say.calls]
    head = {"modelVersion": request.model, "responseId": f"response-{request.number}"}
    if not calls and (not parts or (request.streamed and signs(request.model))):
        parts.append({"text": ""})  # A stream brings the signature of a text in a last part without words.
    if signs(request.model):
        for i, call in enumerate(calls):
            call["functionCall"]["id"] = f"call_{request.number}_{i}"
        signed = calls[0] if calls else parts[-1]
        signed["thoughtSignature"] = sign(request)
        parts.insert(0, {"text": THOUGHT, "thought": True})
    usage = {"promptTokenCount": 1000, "candidatesTokenCount": 20, "totalTokenCount": 1020}

    def response(parts, **ending):
        return {"candidates": [{"content": {"role": "model", "parts": parts}} | ending], "usageMetadata": usage} | head

    if not request.streamed:
        return response(parts + calls, finishReason="STOP")
    *first, last = parts + calls
    chunks = [*(response([part]) for part in first), response([last], finishReason="STOP")]
    return [f"data: {json.dumps(chunk)}\r\n\r\n" for chunk in chunks]
