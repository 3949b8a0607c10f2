"""A re-run spares the SDKs the preparing of old messages, and their requests are the same to the byte."""

import asyncio
import datetime as dt
import functools
import io
import random

import anthropic
import httpx2
import openai
import pytest
from openai.types.chat import ChatCompletionMessage

import blackbox

SCALARS = [1, True, 1.0, 0, False, 0.0, -0.0, "1", "é", None, 2**70]


class Text(str):
    pass


def odd_message(rng, sdk):
    """Return a message that is no plain data, or that its SDK does more to than copy."""
    image = {"type": "base64", "media_type": "image/png", "data": io.BytesIO(rng.randbytes(3))}
    messages = [
        ChatCompletionMessage(role="assistant", content="hello"),
        {"role": "user", "content": iter([{"type": "text", "text": "once"}])},
        {"role": "user", "content": ({"type": "text", "text": "tuple"},)},
        {"role": "user", "content": Text("subclass"), "name": sdk.omit},
        {"role": "user", "content": "dated", "extra": {"n": dt.datetime(2026, 1, 2, tzinfo=dt.UTC)}},
    ]
    if sdk is anthropic:
        messages.append({"role": "user", "content": [{"type": "image", "source": image}]})
    return rng.choice(messages)


def edit(rng, history):
    place = rng.randrange(len(history))
    message, how = history[place], rng.randrange(6)
    if type(message) is not dict:
        message.content += "!"
    elif how == 0:
        message["role"] = message.pop("role")  # only the order of its keys changes
    elif how == 1:
        del history[place]
    elif how < 5 and "extra" in message:
        message["extra"]["n"] = rng.choice(SCALARS)


def client_and_call(api, sync):
    http = (httpx2.Client if sync else httpx2.AsyncClient)(
        transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json={}))
    )
    if api == "messages":
        claude = (anthropic.Anthropic if sync else anthropic.AsyncAnthropic)(api_key="test", http_client=http)
        return http, functools.partial(blackbox.wrap(claude).messages.create, max_tokens=5)
    client = blackbox.wrap((openai.OpenAI if sync else openai.AsyncOpenAI)(api_key="test", http_client=http))
    if api == "responses":
        return http, lambda messages, **given: client.responses.create(input=messages, **given)
    return http, client.chat.completions.create


@pytest.mark.parametrize("sync", [True, False])
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_a_replay_makes_the_very_requests_that_the_sdk_does_alone(api, sync):
    http, create = client_and_call(api, sync)
    sdk = anthropic if api == "messages" else openai

    async def conversation(rng):
        history = [{"role": "user", "content": f"m{n}", "extra": {"n": 1}} for n in range(20)]
        tools = [{"type": "function", "name": "f", "function": {"name": "f"}, "extra": {"n": 1}}]
        for turn in range(12):
            reply = create(model="m", tools=tools, messages=history)
            if not sync:
                await reply
            history.append(odd_message(rng, sdk) if rng.random() < 0.3 else {"role": "user", "content": str(turn)})
            edit(rng, history)
            tools[0]["extra"]["n"] = rng.choice(SCALARS[:3])

    def agent():
        sent = []

        def note(request):
            sent.append(request.content.decode())
            return None if sync else asyncio.sleep(0)

        http.event_hooks = {"request": [note]}
        for seed in range(3):
            asyncio.run(conversation(random.Random(seed)))
        return sent

    bare = agent()
    again = blackbox.replay(blackbox.run(agent))
    assert len(bare) == 36
    assert (again.status, again.output) == ("done", bare)


def test_only_a_rerun_gives_the_sdk_less_to_prepare(client, monkeypatch, capfd):
    walk = openai._utils._transform._transform_typeddict

    def counting(data, expected_type):
        if "messages" in data:
            print(len(data["messages"]), flush=True)
        return walk(data, expected_type)

    def agent():
        history = [{"role": "user", "content": str(n)} for n in range(41)]
        for _ in range(3):
            client.chat.completions.create(model="m", messages=history)
            history.append({"role": "user", "content": "more"})

    monkeypatch.setattr(openai._utils._transform, "_transform_typeddict", counting)
    trace = blackbox.run(agent)
    assert capfd.readouterr().out.split() == ["41", "42", "43"]
    assert blackbox.replay(trace).status == "done"
    assert capfd.readouterr().out.split() == ["41", "2", "3"]
    blackbox.run(agent)
    assert capfd.readouterr().out.split() == ["41", "42", "43"]


def test_a_replay_notices_an_edit_to_an_earlier_message(client):
    def agent(extra=1):
        history = [{"role": "user", "content": str(n), "extra": 1} for n in range(20)]
        client.chat.completions.create(model="m", messages=history)
        history[3]["extra"] = extra
        client.chat.completions.create(model="m", messages=history)

    with pytest.raises(blackbox.Divergence) as raised:
        blackbox.replay(blackbox.run(agent), agent=lambda: agent(2))
    assert raised.value.step == 2
