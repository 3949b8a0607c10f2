"""The tests' own provider: each of its rules can refuse a request, and its replies fit the SDKs' types."""

import base64
import json

import anthropic
import httpx
import openai
import pytest
from pydantic import TypeAdapter

from support.provider import Provider, Say, converse
from support.provider.thinking import BINDING_BETA

BOTH = Say("Let me look.", [("look", {"at": "Pune"}), ("wait", {})])
USER = {"role": "user", "content": "Rain?"}
DROP = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
DUMMY = base64.b64encode(b"skip_thought_signature_validator").decode()
GONE = object()
PATHS = {
    "chat": "/v1/chat/completions",
    "responses": "/v1/responses",
    "messages": "/v1/messages",
    "gemini": "/v1beta/models/gemini-3-flash:generateContent",
    "converse": "/model/anthropic.claude-fable-5-1/converse",
    "ollama": "/api/chat",
}


@pytest.fixture(scope="module")
def provider():
    provider = Provider(lambda body: BOTH)
    yield provider
    provider.close()


@pytest.fixture(scope="module")
def web(provider):
    with httpx.Client(base_url=provider.root, trust_env=False) as web:
        yield web


def first_request(api, model=None):
    if api == "chat":
        tools = [{"type": "function", "function": {"name": "look"}}]
        return {"model": model or "deepseek-v4-pro", "messages": [USER], "tools": tools}
    if api == "responses":
        return {"model": "gpt-5.5", "input": [USER], "store": False}
    if api == "messages":
        return {"model": model or "claude-fable-5-1", "max_tokens": 99, "system": "Be brief.", "messages": [USER]}
    if api == "gemini":
        return {"contents": [{"role": "user", "parts": [{"text": "Rain?"}]}]}
    if api == "converse":
        tools = [{"toolSpec": {"name": "look", "inputSchema": {"json": {}}}}]
        return {"messages": [{"role": "user", "content": [{"text": "Rain?"}]}], "toolConfig": {"tools": tools}}
    return {"model": "qwen3", "messages": [USER], "stream": False, "think": True}


def add_round(api, body, reply):
    """Add the reply to the request, with a result for each of its calls."""
    if api == "chat":
        said = reply["choices"][0]["message"]
        results = [{"role": "tool", "tool_call_id": call["id"], "content": "ok"} for call in said["tool_calls"]]
        body["messages"] += [said, *results]
    elif api == "responses":
        ids = [call["call_id"] for call in reply["output"][2:]]
        body["input"] += reply["output"]
        body["input"] += [{"type": "function_call_output", "call_id": id, "output": "ok"} for id in ids]
    elif api == "messages":
        results = [{"type": "tool_result", "tool_use_id": call["id"]} for call in reply["content"][-2:]]
        body["messages"] += [{"role": "assistant", "content": reply["content"]}, {"role": "user", "content": results}]
    elif api == "gemini":
        results = [{"functionResponse": {"name": name, "response": {}}} for name, _ in BOTH.calls]
        body["contents"] += [reply["candidates"][0]["content"], {"role": "user", "parts": results}]
    elif api == "converse":
        said = reply["output"]["message"]
        ids = [call["toolUse"]["toolUseId"] for call in said["content"][2:]]
        results = [{"toolResult": {"toolUseId": id, "content": [{"text": "ok"}]}} for id in ids]
        body["messages"] += [said, {"role": "user", "content": results}]
    else:
        body["messages"] += [reply["message"], *({"role": "tool", "content": "ok"} for _ in BOTH.calls)]


def edited_conversation(web, way, edits):
    """Return the API and a request with three rounds of calls, changed at each dotted path of `edits`."""
    api, _, model = way.partition(" ")
    body = first_request(api, model)
    for _ in range(3):
        add_round(api, body, web.post(PATHS[api], json=body).raise_for_status().json())
    body = json.loads(json.dumps(body))
    for path, value in edits.items():
        *steps, last = (int(step) if step.isdigit() else step for step in path.split("."))
        place = body
        for step in steps:
            place = place[step]
        if value is GONE:
            del place[last]
        elif isinstance(place, list):
            place.insert(last, value)
        else:
            place[last] = value
    return api, body


TEXT = {"type": "text", "text": "Hm."}
REFUSED = [
    ("chat", {"options": {}}, "Unknown parameter: options"),
    ("chat", {"messages.1.tool_calls.0.function.arguments": {}}, "arguments: Input should be a valid string"),
    ("chat", {"messages": []}, "is empty"),
    ("chat", {"stream_options": {"include_usage": True}}, "needs 'stream'"),
    ("chat", {"tools": GONE, "tool_choice": "auto"}, "needs 'tools'"),
    ("chat", {"messages.1": GONE}, "answers no tool call"),
    ("chat", {"messages.2": USER}, "no result before"),
    ("chat", {"messages.9": GONE}, "have no result."),
    ("chat", {"messages.1.tool_calls": []}, "empty array"),
    ("chat", {"messages.1": {"role": "assistant"}}, "neither content"),
    ("chat", {"messages.1.tool_calls.0.id": "a", "messages.1.tool_calls.1.id": "a"}, "twice"),
    ("chat", {"messages.1.tool_calls.0.id": "a" * 41}, "40 characters"),
    ("chat", {"messages.4.reasoning_content": GONE}, "must come back"),
    ("chat", {"model": "o3", "max_tokens": 9}, "max_completion_tokens"),
    ("chat", {"model": "gpt-5", "temperature": 0}, "temperature"),
    ("chat", {"model": "gpt-5.6-terra"}, "function tools"),
    ("chat", {"model": "gpt-5.4", "reasoning_effort": "low"}, "function tools"),
    ("chat", {"model": "gpt-6.3-astra", "reasoning_effort": "none"}, "effort 'none'"),
    ("chat", {"model": "gpt-5.5-pro"}, "only by v1/responses"),
    ("chat gemini-3-flash", {"messages.4.tool_calls.0.extra_content": GONE}, "missing a thought_signature"),
    ("responses", {"max_tokens": 9}, "Unknown parameter: max_tokens"),
    ("responses", {"input.3.index": 0}, "Extra inputs"),
    ("responses", {"model": GONE}, "'model' is missing"),
    ("responses", {"temperature": 0}, "temperature"),
    ("responses", {"input.4.id": "call_1"}, "begin with 'fc'"),
    ("responses", {"input.3.id": "fc_a", "input.4.id": "fc_a"}, "Two items"),
    ("responses", {"input.3.call_id": "a" * 65}, "64 characters"),
    ("responses", {"input.4": GONE}, "No tool call"),
    ("responses", {"input.5": GONE}, "No output"),
    ("responses", {"input.2.id": "msg_other"}, "required following item"),
    ("responses", {"input.1": GONE}, "required reasoning item"),
    ("responses", {"input.1.encrypted_content": GONE}, "not found"),
    ("responses", {"input.1.encrypted_content": "abcd"}, "cannot be verified"),
    ("messages", {"seed": 1}, "Unknown parameter: seed"),
    ("messages", {"temperature": 0}, "Unknown parameter: temperature"),
    ("messages", {"max_tokens": GONE}, "max_tokens: Field required"),
    ("messages", {"messages": []}, "at least one"),
    ("messages", {"messages.1.content.2.input": "{}"}, "input: Input should be a valid dictionary"),
    ("messages", {"messages.0": {"role": "system", "content": "Hm."}}, "belongs in `system`"),
    ("messages", {"messages.0.content": ""}, "no content"),
    ("messages", {"messages.1.content.1.text": ""}, "must not be empty"),
    ("messages", {"messages.2.content.1": GONE}, "followed by the results"),
    ("messages", {"messages.6": GONE}, "have no results"),
    ("messages", {"messages.2.content.0": TEXT}, "come first"),
    ("messages", {"messages.2": GONE, "messages.1.role": "user"}, "Only the assistant"),
    ("messages", {"messages.1.content.2.id": "a:1"}, "forbidden character"),
    ("messages", {"messages.1.content.2.id": "a", "messages.1.content.3.id": "a"}, "used twice"),
    ("messages", {"messages.1.content.0.thinking": "Edited."}, "Invalid `signature`"),
    ("messages", {"system": "Be long."}, "different conversation"),
    ("messages", {"tools": [{"name": "look", "input_schema": {"type": "object"}}]}, "different conversation"),
    ("messages", {"messages.2.content.2": TEXT}, "different conversation"),
    ("messages", {"messages.3.content.0": GONE}, "different conversation"),
    ("messages", {"system": "Be long.", "thinking": DROP}, "block_binding"),
    ("gemini", {"model": "gemini-3-flash"}, "Extra inputs"),
    ("gemini", {"contents.0": USER}, "Extra inputs"),
    ("gemini", {"contents": []}, "contents is empty"),
    ("gemini", {"contents.1.role": "assistant"}, "user or model"),
    ("gemini", {"contents.0.parts": []}, "parts is empty"),
    ("gemini", {"contents.0.parts.0": {}}, "without data"),
    ("gemini", {"contents.0": GONE}, "must follow"),
    ("gemini", {"contents.2.parts.1": GONE}, "1 responses to 2 calls"),
    ("gemini", {"contents.6": GONE}, "have no responses"),
    ("gemini", {"contents.2.parts.0.functionResponse.name": "wait"}, "answers look as wait"),
    ("gemini", {"contents.2.parts.0.functionResponse.id": "a"}, "answers the id"),
    ("gemini", {"contents.1.parts.2.thoughtSignature": GONE}, "missing a thought_signature"),
    ("gemini", {"contents.1.parts.2.thoughtSignature": "abcd"}, "Corrupted"),
    ("converse", {"modelId": "a"}, "in the URL"),
    ("converse", {"messages.0.content": "Rain?"}, "Invalid type"),
    ("converse", {"messages.0": GONE}, "start with a user"),
    ("converse", {"messages.7": {"role": "user", "content": [{"text": "Hm."}]}}, "alternate"),
    ("converse", {"messages.0.content": []}, "no content"),
    ("converse", {"messages.1.content.1.text": " "}, "blank"),
    ("converse", {"toolConfig": GONE}, "toolConfig"),
    ("converse", {"messages.2.content.1": GONE}, "answers the calls"),
    ("converse", {"messages.6": GONE}, "have no results"),
    ("converse", {"messages.2.content.0": {"text": "Hm."}}, "come first"),
    ("converse", {"messages.1.content.2.toolUse.input": "{}"}, "an object"),
    ("converse", {"messages.1.content.2.toolUse.toolUseId": "a b"}, "no valid toolUseId"),
    ("converse", {"system": [{"text": "Be long."}]}, "different conversation"),
    ("converse", {"additionalModelRequestFields": {"thinking": DROP}}, "needs the beta"),
    (
        "converse",
        {"additionalModelRequestFields": {"thinking": DROP | {"type": "enabled"}, "anthropic_beta": [BINDING_BETA]}},
        "needs adaptive",
    ),
    ("ollama", {"max_tokens": 9}, "unknown fields"),
    ("ollama", {"messages.1.tool_calls.0.function.arguments": "{}"}, "arguments"),
    ("ollama", {"messages.0.role": "model"}, "unknown role"),
    ("ollama", {"messages.1": GONE}, "answers no tool call"),
    ("ollama", {"messages.2": GONE}, "have no results"),
]
TAKEN = [
    ("chat", {"model": "gpt-5.6-terra", "reasoning_effort": "none", "max_completion_tokens": 9}),
    ("chat", {"model": "gpt-5.4"}),
    ("chat gemini-3-flash", {"messages.4.tool_calls.0.extra_content.google.thought_signature": DUMMY}),
    ("responses", {"input.2.id": GONE, "input.1": GONE}),
    ("messages", {"messages.1.content.0": GONE, "messages.2.content.0.cache_control": {"type": "ephemeral"}}),
    ("messages", {"system": "Be long."} | {f"messages.{at}.content.0": GONE for at in (1, 3, 5)}),
    ("messages", {"system": "Be long.", "model": "claude-sonnet-4-6", "temperature": 0}),
    ("gemini", {"contents.1.parts.2.thoughtSignature": DUMMY}),
    ("gemini", {"contents.1.parts.2.thoughtSignature": GONE, "contents.3": {"parts": [{"text": "And?"}]}}),
    (
        "converse",
        {
            "system": [{"text": "Hm."}],
            "additionalModelRequestFields": {"thinking": DROP, "anthropic_beta": [BINDING_BETA]},
        },
    ),
]


def by_api(rows):
    """Make one case of each API's rows. Those that load another SDK into the test process are slow."""
    for api in dict.fromkeys(row[0].split()[0] for row in rows):
        marks = [pytest.mark.slow] if api in ("gemini", "converse", "ollama") else []
        yield pytest.param([row for row in rows if row[0].split()[0] == api], id=api, marks=marks)


@pytest.mark.parametrize("rows", list(by_api(REFUSED)))
def test_each_rule_refuses_a_request(web, provider, rows):
    for way, edits, reason in rows:
        api, body = edited_conversation(web, way, edits)
        answer = web.post(PATHS[api], json=body)
        assert answer.is_client_error, edits
        assert reason in provider.refused[-1] and json.dumps(provider.refused[-1]) in answer.text


@pytest.mark.parametrize("rows", list(by_api(TAKEN)))
def test_the_documented_ways_around_a_rule_are_taken(web, rows):
    for way, edits in rows:
        api, body = edited_conversation(web, way, edits)
        answer = web.post(PATHS[api], json=body)
        assert answer.is_success, (edits, answer.text)


def test_stale_thinking_is_dropped_on_request(web):
    api, body = edited_conversation(web, "messages", {"system": "Be long.", "thinking": DROP})
    assert web.post(PATHS[api], json=body, headers={"anthropic-beta": BINDING_BETA}).is_success


def test_a_provider_that_is_not_strict_takes_anything(web, provider, monkeypatch):
    monkeypatch.setattr(provider, "strict", False)
    assert web.post(PATHS["chat"], json={"model": "m", "messages": [], "odd": 1}).is_success


def events_of(answer):
    lines = [line.removeprefix("data: ") for line in answer.text.splitlines()]
    events = [line for line in lines if line.startswith("{")]
    assert len(events) > 3
    return events


@pytest.mark.slow
@pytest.mark.parametrize("api", ["chat", "responses", "messages", "gemini", "ollama"])
def test_replies_and_events_fit_the_sdks_types(web, api):
    import ollama
    from google.genai.types import GenerateContentResponse

    whole, event = {
        "chat": (openai.types.chat.ChatCompletion, openai.types.chat.ChatCompletionChunk),
        "responses": (openai.types.responses.Response, openai.types.responses.ResponseStreamEvent),
        "messages": (anthropic.types.Message, anthropic.types.RawMessageStreamEvent),
        "gemini": (GenerateContentResponse, GenerateContentResponse),
        "ollama": (ollama.ChatResponse, ollama.ChatResponse),
    }[api]
    path, body = PATHS[api], first_request(api)
    TypeAdapter(whole).validate_json(web.post(path, json=body).raise_for_status().text, strict=True)
    if api == "gemini":
        path = path.replace("generateContent", "streamGenerateContent?alt=sse")
    elif api == "ollama":
        del body["stream"]
    else:
        body["stream"] = True
    adapter = TypeAdapter(event)
    for text in events_of(web.post(path, json=body)):
        adapter.validate_json(text, strict=True)


@pytest.mark.slow
def test_bedrocks_replies_and_frames_fit_its_service_model(web):
    from botocore.eventstream import EventStreamBuffer

    path, body = PATHS["converse"], first_request("converse")
    assert converse.misfits(web.post(path, json=body).json(), "ConverseResponse") == ""
    frames = EventStreamBuffer()
    frames.add_data(web.post(f"{path}-stream", json=body).content)
    events = [{frame.headers[":event-type"]: json.loads(frame.payload)} for frame in frames]
    assert len(events) > 3 and {converse.misfits(event, "ConverseStreamOutput") for event in events} == {""}
