"""Recording changes nothing that an SDK sends: not a byte, nor the order of keys."""

import asyncio
import datetime as dt
import json

import httpx2
import openai
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openai.types.chat import ChatCompletionMessage

import blackbox

odd = [1e16, float("nan"), 2**70, "\ud800", b"x", {1: 2}, {2}, openai.omit, dt.datetime(2026, 1, 2, tzinfo=dt.UTC)]
scalars = st.sampled_from([None, True, False, 0, 1, 1.0, "", 'é\x7f\x1f\u2028"', *odd]) | st.text(max_size=3)
keys = st.sampled_from(["type", "text", "id", "function", "arguments", "name", "content", "image_url", "schema", "x"])
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=2) | st.tuples(inner) | st.dictionaries(keys, inner, max_size=3)
)
fields = st.sampled_from(["content", "tool_calls", "name", "type", "output", "audio", "x"])
plain = st.builds(
    lambda role, rest: {"role": role} | rest,
    st.sampled_from(["user", "assistant", "tool"]),
    st.dictionaries(fields, values, max_size=3),
)
message = plain | st.just(ChatCompletionMessage(role="assistant", content="hello"))
turns = st.lists(st.tuples(st.lists(message, max_size=3), st.integers(0, 9), scalars), min_size=2, max_size=4)


@pytest.mark.parametrize("sync", [True, False])
@pytest.mark.parametrize("api", ["chat", "responses"])
@settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(turns=turns)
def test_the_same_bytes_are_sent_inside_a_run_as_outside(api, sync, turns):
    sent = []

    def answer(request):
        sent.append(request.content)
        return httpx2.Response(200, json={})

    http = (httpx2.Client if sync else httpx2.AsyncClient)(transport=httpx2.MockTransport(answer))
    client = blackbox.wrap((openai.OpenAI if sync else openai.AsyncOpenAI)(api_key="test", http_client=http))
    create, field = (
        (client.responses.create, "input") if api != "chat" else (client.chat.completions.create, "messages")
    )

    async def agent():
        history = [{"role": "user", "content": "hi", "extra": {"n": 1}} for _ in range(5)]
        tools = [{"type": "function", "function": {"name": "f"}}]
        for added, place, value in turns:
            history += added
            try:
                reply = create(model="m", tools=tools, **{field: history})
                await (asyncio.sleep(0) if sync else reply)
            except (TypeError, ValueError) as error:
                sent.append(type(error))
            if place < 4:  # an edit deep inside what was already sent
                (history[place]["extra"] if place else tools[0]["function"])["n"] = value
            elif place == 4:
                del history[4:]

    asyncio.run(agent())
    bare, sent[:] = list(sent), []
    assert blackbox.run(agent).status == "done"
    assert sent == bare


def test_an_edit_to_an_earlier_message_is_sent(client, provider):
    def agent():
        history = [{"role": "user", "content": [{"type": "text", "text": str(n)}]} for n in range(5)]
        client.chat.completions.create(model="m", messages=history)
        history[0]["content"][0]["text"] = "edited"
        client.chat.completions.create(model="m", messages=history)

    blackbox.run(agent)
    assert ["edited" in json.dumps(request) for request in provider.requests] == [False, True]


def test_a_clients_own_edits_are_sent(provider):
    class Stamping(openai.OpenAI):
        def _prepare_options(self, options):
            options.json_data["messages"][len(provider.requests)]["name"] = "x"
            return super()._prepare_options(options)

    create = blackbox.wrap(Stamping(base_url=provider.url, api_key="test")).chat.completions.create
    history = [{"role": "user", "content": str(n)} for n in range(5)]
    blackbox.run(lambda: [create(model="m", messages=history) and None for _ in range(3)])
    assert [["name" in one for one in sent["messages"]].index(True) for sent in provider.requests] == [0, 1, 2]


def test_a_conversation_is_found_wherever_it_stands_in_the_body():
    client = blackbox.wrap(httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json={}))))
    first, longer = [{"text": "a"}], [{"text": "a"}, {"text": "b"}]
    bodies = [
        {"tools": [{"name": "f"}], "input": first, "model": "m"},
        {"tools": [{"name": "f"}], "input": longer, "model": "other"},
        {"tools": [{"name": "f"}], "input": longer, "model": "m", "messages": first},
        {"example": {"input": first}, "input": first, "model": "m"},
        {"example": {"input": longer}, "input": first, "model": "m"},
        {"example": {"input": longer}, "input": [*longer, 1], "model": "m"},
    ]
    trace = blackbox.run(lambda: [client.post("http://127.0.0.1/v1/responses", json=body).text for body in bodies])
    assert [step.input for step in trace.steps] == bodies


@settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.tuples(st.lists(st.sampled_from([1, 12, "]", {"a": [1]}]), max_size=4), st.integers(0, 2)), max_size=6)
)
def test_a_conversation_is_recorded_as_it_was_sent_whatever_came_before(requests):
    client = blackbox.wrap(httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json={}))))
    ways = [{"separators": (",", ":")}, {}, {"indent": 1}]
    bodies = [({"model": "m", "messages": messages, "n": 1}, ways[way]) for messages, way in requests]
    url = "http://127.0.0.1/v1/chat/completions"
    trace = blackbox.run(lambda: [client.post(url, content=json.dumps(body, **way)).text for body, way in bodies])
    assert [step.input for step in trace.steps] == [body for body, _ in bodies]
