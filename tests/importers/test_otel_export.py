"""What an OTel export says, against the GenAI semantic conventions."""

import json

import anthropic
import openai
import pytest
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

import blackbox
from blackbox.capture.http.errands import http_module
from blackbox_importers import export, import_files
from support.agents import Weather
from support.samples import saved

INTERNAL, CLIENT = 1, 3
HELLO = [{"role": "user", "content": "Hi"}]
COMPLETION = {
    "id": "chatcmpl-1",
    "model": "served-model",
    "choices": [{"index": 0, "finish_reason": "content_filter", "message": {"role": "assistant", "content": "No."}}],
    "usage": {"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 4}},
}
KNOWN_NAMES = {value for name, value in vars(gen_ai_attributes).items() if name.startswith("GEN_AI_")}


def plain(value):
    ((kind, content),) = value.items()
    if kind == "arrayValue":
        return [plain(item) for item in content["values"]]
    return int(content) if kind == "intValue" else content


def spans_of(run):
    """Return the exported spans, each with its attributes beside its name and its kind."""
    export([run], "spans.json", format="otel")
    with open("spans.json") as file:
        spans = json.load(file)["resourceSpans"][0]["scopeSpans"][0]["spans"]
    found = [span | {one["key"]: plain(one["value"]) for one in span["attributes"]} for span in spans]
    assert {key for span in found for key in span if key.startswith("gen_ai.")} <= KNOWN_NAMES
    assert all(("error.type" in span) == bool(span["status"]) for span in found)
    return found


def answering(body, status=200):
    """Return a client that answers every request itself, whatever its address."""
    http = http_module()
    return http.Client(transport=http.MockTransport(lambda request: http.Response(status, json=body)))


def openai_at(url, body=COMPLETION, status=200):
    return blackbox.wrap(openai.OpenAI(base_url=url, api_key="k", max_retries=0, http_client=answering(body, status)))


def assert_has(span, expected):
    assert {key: span.get(key) for key in expected} == expected


@pytest.mark.parametrize(
    ("host", "model", "provider"),
    [
        ("api.openai.com", "gpt-4o", "openai"),
        ("shop.openai.azure.com", "gpt-4o", "azure.ai.openai"),
        ("api.groq.com", "deepseek-r1", "groq"),
        ("generativelanguage.googleapis.com", "gemini-2.5-pro", "gcp.gemini"),
        ("us-east5-aiplatform.googleapis.com", "claude-sonnet-4", "gcp.vertex_ai"),
        ("bedrock-runtime.eu-west-1.amazonaws.com", "m", "aws.bedrock"),
        ("api.x.ai", "m", "x_ai"),
        ("gateway.test", "anthropic/claude-sonnet-4", "anthropic"),
        ("notgroq.com", "m", "openai"),
    ],
)
def test_the_provider_is_told_by_the_address_and_then_by_the_model(host, model, provider):
    client = openai_at(f"https://{host}/v1")
    root, chat = spans_of(blackbox.run(lambda: client.chat.completions.create(model=model, messages=HELLO).id))
    assert root["gen_ai.provider.name"] == provider
    assert_has(chat, {"gen_ai.provider.name": provider, "server.address": host, "server.port": 443})


def test_a_chat_span_has_the_settings_and_what_came_back():
    client = openai_at("http://gateway.test:8080/v1")
    settings = {"temperature": 0, "seed": 0, "n": 2, "stop": "END", "max_completion_tokens": 7, "service_tier": "flex"}

    def agent():
        blackbox.label(session="talk-1")
        client.chat.completions.create(model="m", messages=HELLO, response_format={"type": "json_object"}, **settings)

    runs = [blackbox.run(agent), blackbox.run(agent)]
    _, chat = spans_of(runs[0])
    assert_has(chat, {"name": "chat m", "kind": CLIENT, "server.port": 8080, "openai.request.service_tier": "flex"})
    expected = {
        "request.temperature": 0.0,
        "request.seed": 0,
        "request.choice.count": 2,
        "request.stop_sequences": ["END"],
        "request.max_tokens": 7,
        "request.stream": None,
        "output.type": "json",
        "conversation.id": "talk-1",
        "response.id": "chatcmpl-1",
        "response.model": "served-model",
        "response.finish_reasons": ["content_filter"],
        "usage.cache_read.input_tokens": 4,
    }
    assert_has(chat, {f"gen_ai.{key}": value for key, value in expected.items()})
    assert isinstance(chat["gen_ai.request.temperature"], float)
    assert json.loads(chat["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [{"type": "text", "content": "No."}], "finish_reason": "content_filter"}
    ]
    export(runs, "both.json", format="otel")
    assert [len(blackbox.load(run).steps) for run in import_files("both.json")] == [1, 1]


def test_instructions_stay_apart_and_cache_writes_count():
    usage = {"input_tokens": 1, "output_tokens": 2, "cache_read_input_tokens": 10, "cache_creation_input_tokens": 100}
    body = {"type": "message", "content": [{"type": "text", "text": "Hi."}], "stop_reason": "end_turn", "usage": usage}
    client = blackbox.wrap(
        anthropic.Anthropic(base_url="http://gateway.test", api_key="k", http_client=answering(body))
    )
    _, chat = spans_of(
        blackbox.run(lambda: client.messages.create(model="m", max_tokens=9, system="Be brief.", messages=HELLO).id)
    )
    assert_has(
        chat,
        {
            "gen_ai.provider.name": "anthropic",
            "gen_ai.usage.input_tokens": 111,
            "gen_ai.usage.cache_creation.input_tokens": 100,
        },
    )
    assert json.loads(chat["gen_ai.system_instructions"]) == [{"type": "text", "content": "Be brief."}]
    assert [message["role"] for message in json.loads(chat["gen_ai.input.messages"])] == ["user"]
    (again,) = blackbox.load(import_files("spans.json")[0]).steps
    assert again.input["messages"] == [{"role": "system", "content": "Be brief."}, *HELLO]


def test_each_failure_has_its_type():
    client = openai_at("http://gateway.test/v1", {"error": {"message": "Slow down."}}, 429)
    failed = {"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": "A7: gone"}], "isError": True}}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "get_order"}}

    def agent():
        with pytest.raises(openai.RateLimitError):
            client.embeddings.create(model="e", input="Hi", dimensions=8)
        blackbox.wrap(answering(failed)).post("http://shop.test/mcp", json=call)
        blackbox.wrap(answering({}, 404)).get("http://shop.test/orders")
        blackbox.tool(lambda: 1 / 0, name="divide")()

    trace = blackbox.run(agent)
    spans = spans_of(trace)
    assert [(span["name"], span["kind"], span["error.type"]) for span in spans] == [
        (f"invoke_agent {trace.name}", INTERNAL, "ZeroDivisionError"),
        ("embeddings e", CLIENT, "429"),
        ("execute_tool get_order", INTERNAL, "tool_error"),
        ("GET", CLIENT, "404"),
        ("execute_tool divide", INTERNAL, "ZeroDivisionError"),
    ]
    assert_has(spans[1], {"gen_ai.provider.name": "openai", "gen_ai.embeddings.dimension.count": 8})
    again = blackbox.load(import_files("spans.json")[0])
    assert [(s.kind, s.name, s.error) for s in again.steps] == [(s.kind, s.name, s.error) for s in trace.steps]
    assert again.steps[2].input == trace.steps[2].input


def test_a_tools_span_names_the_call_that_it_answers(provider):
    _, asking, tool, _ = spans_of(blackbox.run(Weather(provider).agent, "Rain?"))
    (call,) = json.loads(asking["gen_ai.output.messages"])[0]["parts"]
    assert call["id"] and (tool["gen_ai.tool.call.id"], tool["gen_ai.tool.name"]) == (call["id"], call["name"])


def test_an_imported_run_has_its_provider_and_its_retrieval():
    def span(number, name, attributes):
        ids = {"traceId": "a" * 32, "spanId": f"{number:016x}", "parentSpanId": "f" * 16}
        return ids | {"name": name, "startTimeUnixNano": str(10**18 + number * 10**9), "attributes": attributes}

    chat = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "claude-x", "gen_ai.prompt": json.dumps(HELLO)}
    search = {"openinference.span.kind": "RETRIEVER", "input.value": "refunds"}
    saved([span(1, "manuals", search), span(2, "chat", chat)], "theirs.json")
    _, retrieval, model = spans_of(import_files("theirs.json")[0])
    assert_has(retrieval, {"name": "retrieval manuals", "kind": CLIENT, "gen_ai.retrieval.query.text": "refunds"})
    assert_has(model, {"gen_ai.provider.name": "anthropic", "server.address": None})
