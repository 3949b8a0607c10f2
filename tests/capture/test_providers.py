"""Every API, streamed or not, sync or async: record, replay, and each kind of change."""

import asyncio

import httpx
import httpx2
import openai
import pydantic
import pytest

import blackbox
from blackbox import Change
from support.agents import QUESTION, WAYS, Weather, result
from support.provider import Say


@pytest.fixture(
    params=WAYS, ids=lambda way: f"{way[0]}-{'stream' if way[1] else 'whole'}-{'sync' if way[2] else 'async'}"
)
def weather(request, provider):
    return Weather(provider, *request.param)


def test_record_replay_and_fork(weather, provider, replays):
    trace = blackbox.run(weather.agent, QUESTION)
    assert (trace.status, trace.passed, trace.output) == ("done", None, 'No: {"rain": false}')
    assert [(s.number, s.kind, s.source, s.uses) for s in trace.steps] == [
        (1, "model", "live", []),
        (2, "tool", "live", [1]),
        (3, "model", "live", [1, 2]),
    ]
    assert trace.step(1).output == {"text": "", "tool_calls": [{"name": "get_weather", "arguments": {"city": "Pune"}}]}
    assert (trace.step(2).input, trace.step(2).output) == ({"city": "Pune"}, {"result": {"rain": False}})
    # 100 fresh and 900 cached tokens, however the provider reports them.
    assert (trace.input_tokens, trace.output_tokens, trace.step(1).cached_tokens) == (2000, 40, 900)
    each = (100 * 1 + 900 * 0.1 + 20 * 5 if weather.api == "messages" else 100 * 0.15 + 900 * 0.075 + 20 * 0.6) / 1e6
    assert trace.cost == pytest.approx(2 * each)
    assert blackbox.load(trace.id).to_json() == trace.to_json()

    again = replays(trace)
    assert (again.model_calls, again.input_tokens, again.cost) == (2, 2000, 0)

    child = blackbox.fork(trace, 2, result({"rain": True}))
    assert (child.output, child.parent, child.live_model_calls) == ("Yes, take an umbrella.", trace.id, 1)
    assert [step.source for step in child.steps] == ["recorded", "changed", "live"]
    assert (len(provider.requests), weather.executed) == (3, ["Pune"])
    saved = blackbox.savings(child)
    assert (saved.steps_reused, saved.steps_executed, saved.tokens_saved) == (1, 1, 1020)
    assert (saved.cost_saved, saved.seconds_saved) == (pytest.approx(each), trace.step(1).seconds)
    assert blackbox.load(trace.id).to_json() == trace.to_json()
    replays(child)


def test_a_changed_reply_arrives_in_the_form_that_was_asked_for(weather, provider, replays):
    trace = blackbox.run(weather.agent, QUESTION)
    calls = [{"name": "get_weather", "arguments": {"city": city}} for city in ("Delhi", "Mumbai")]
    child = blackbox.fork(trace, 1, Change("output", {"text": "Two cities.", "tool_calls": calls}))
    assert (child.output, weather.executed) == ("Yes, take an umbrella.", ["Pune", "Delhi", "Mumbai"])
    assert child.step(1).output == {"text": "Two cities.", "tool_calls": calls}
    replays(child)

    sent = len(provider.requests)
    assert blackbox.fork(trace, 3, Change("output", {"text": "Snow ☃"})).output == "Snow ☃"
    assert blackbox.fork(trace, 1, Change("output", trace.step(1).output)).output == trace.output
    assert len(provider.requests) == sent


@pytest.mark.slow
def test_another_model_or_other_messages(weather, provider, replays):
    trace = blackbox.run(weather.agent, QUESTION)
    child = blackbox.fork(trace, 3, Change("model", "stronger"))
    assert (provider.requests[-1]["model"], child.step(3).name, child.step(3).source) == ("stronger",) * 2 + (
        "changed",
    )
    assert (child.live_model_calls, child.cost) == (1, None)
    assert replays(child).step(3).name == "stronger"

    provider.says("Fine.")
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "And Goa?"}]
    grandchild = blackbox.fork(child, 3, Change("messages", messages))
    sent = provider.requests[-1]
    if weather.api == "messages":
        assert (sent["system"], sent["messages"]) == ("Be brief.", messages[1:])
    else:
        assert sent.get("messages", sent.get("input")) == messages
    assert (sent["model"], grandchild.output, grandchild.step(3).input) == ("stronger", "Fine.", sent)
    replays(grandchild)


def test_text_and_two_calls_in_fragments(weather, provider):
    provider.says(Say("Let me look.", [("get_weather", {"city": "Pune"}), ("get_weather", {"city": "Goa"})]), "Done.")
    assert blackbox.run(weather.agent, QUESTION).step(1).output == {
        "text": "Let me look.",
        "tool_calls": [{"name": "get_weather", "arguments": {"city": city}} for city in ("Pune", "Goa")],
    }


@pytest.mark.parametrize("stream", [False, True])
def test_signed_thinking_goes_back_byte_for_byte(provider, stream):
    block = {
        "type": "thinking",
        "thinking": "Hmm… é",
        "signature": "Eq+/sk-Ab3dEf6hIj9lMn2pQr5tUv8x+AKIAABCDEFGHIJKLMNOP==",
    }
    provider.says(Say(calls=[("get_weather", {"city": "Pune"})], thinking=block), "Done.")
    trace = blackbox.run(Weather(provider, "messages", stream).agent, QUESTION)
    other = Change("output", {"tool_calls": [{"name": "get_weather", "arguments": {"city": "Goa"}}]})
    for step, change in ((2, result({"rain": True})), (1, other)):
        assert blackbox.fork(trace, step, change).live_model_calls == 1
        assert provider.requests[-1]["messages"][1]["content"][0] == block


def test_the_async_forms_serve_a_running_loop(provider):
    async def main():
        for sync in (True, False):
            trace = await blackbox.arun(Weather(provider, sync=sync).agent, QUESTION)
            assert (await blackbox.areplay(trace)).output == trace.output
            assert (await blackbox.afork(trace, 2, result({"rain": True}))).output == "Yes, take an umbrella."
            assert blackbox.replay(trace).output == trace.output  # as in a notebook
        return trace

    trace = asyncio.run(main())
    # The client's pooled connection belongs to a loop that has closed.
    child = blackbox.fork(trace, 2, result("true"))
    assert (child.status, child.step(3).attempts, len(provider.requests)) == ("done", 1, 7)


def test_embeddings_and_endpoints_without_code_of_their_own(client, provider, replays):
    def agent():
        vector = client.embeddings.create(model="text-embedding-3-small", input=["a", "b"]).data[0].embedding
        heard = client.audio.transcriptions.create(model="whisper-1", file=("a.wav", b"\xff\x00RIFF")).text
        return vector, heard, client.images.generate(model="gpt-image-1", prompt="a cat").number

    trace = blackbox.run(agent)
    assert trace.output == ([0.25, -0.5, 0.125], "heard", 3)
    assert [(s.kind, s.name) for s in trace.steps] == [
        ("model", n) for n in ("text-embedding-3-small", "whisper-1", "gpt-image-1")
    ]
    assert (trace.step(1).input_tokens, trace.step(1).cost, trace.cost) == (7, pytest.approx(7 * 0.02 / 1e6), None)
    assert replays(trace).output == trace.output
    with pytest.raises(blackbox.UsageError, match="chat model"):
        blackbox.fork(trace, 1, Change("output", {"text": "x"}))


class Forecast(pydantic.BaseModel):
    rain: bool


def test_sdk_helpers_give_the_same_types(client, provider, replays):
    provider.says('{"rain": true}')
    ask = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "hi"}]}

    def agent():
        raw = client.with_options(timeout=5).chat.completions.with_raw_response.create(**ask)
        parsed = client.chat.completions.parse(**ask, response_format=Forecast).choices[0].message.parsed
        with client.chat.completions.with_streaming_response.create(**ask) as lazy:
            things = [raw, raw.parse(), raw.http_response, parsed, lazy, lazy.parse()]
        with client.chat.completions.stream(**ask) as stream:
            things += [stream, *stream]
        things += [chunks := client.chat.completions.create(**ask, stream=True), *chunks]
        assert raw.headers["x-request-id"].startswith("req_") and raw.elapsed is not None
        return [type(thing).__qualname__ for thing in things], parsed

    trace = blackbox.run(agent)
    assert (trace.output, trace.model_calls) == (agent(), 5)
    assert replays(trace).output == trace.output
    assert blackbox.fork(trace, 2, Change("output", {"text": '{"rain": false}'})).output[1] == Forecast(rain=False)


def test_azure_and_a_wrapped_http_client(provider, replays):
    azure = openai.AzureOpenAI(azure_endpoint=provider.root, api_key="test", api_version="2024-06-01")
    assert blackbox.wrap(blackbox.wrap(azure)) is azure
    legacy = openai.OpenAI(base_url=provider.url, api_key="test", http_client=blackbox.wrap(httpx.Client()))

    def agent():
        ask = {"model": "small", "messages": [{"role": "user", "content": "hi"}]}
        return [one.chat.completions.create(**ask).choices[0].message.content for one in (azure, legacy)]

    trace = blackbox.run(agent)
    assert (trace.output, trace.model_calls) == (["echo: hi"] * 2, 2)
    replays(trace)
    blackbox.fork(trace, 1, Change("model", "large"))
    assert provider.sent[-1][1].startswith("/openai/deployments/large/")


@pytest.mark.parametrize("http", [httpx, httpx2])
def test_other_requests_of_a_wrapped_client_obey_effects(http, provider, replays):
    web = blackbox.wrap(http.Client(base_url=provider.root))

    def agent():
        found = web.get("/cars", params={"page": 1}).json()
        return web.post("/cars", json={"model": "T", "number": found["number"]}).json()

    trace = blackbox.run(agent)
    assert [(s.kind, s.effect) for s in trace.steps] == [("http", "read"), ("http", "write")]
    replays(trace)
    assert blackbox.fork(trace, 1, Change("rerun")).status == "held"
    assert [sent[0] for sent in provider.sent] == ["GET", "POST", "GET"]
    assert blackbox.fork(trace, 1, result({"number": 9}), allow=["POST 127.0.0.1/cars"]).status == "done"
    assert provider.requests[-1] == {"model": "T", "number": 9}


def test_a_mock_transport(replays):
    answer = {"choices": [{"message": {"role": "assistant", "content": "mocked"}}]}
    web = blackbox.wrap(httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, json=answer))))
    trace = blackbox.run(lambda: web.post("http://127.0.0.1/chat/completions", json={"messages": []}).json())
    assert trace.step(1).output["text"] == "mocked"
    replays(trace)


def test_a_matching_call_is_served_whatever_its_url(provider, client):
    def agent(using):
        return using.chat.completions.create(model="m", messages=[{"role": "user", "content": "hi"}]).id

    trace = blackbox.run(lambda: agent(client))
    elsewhere = client.with_options(base_url=f"{provider.root}/another/v9")
    assert blackbox.replay(trace, agent=lambda: agent(elsewhere)).output == trace.output
    assert len(provider.requests) == 1


def test_wrap_refuses_what_is_no_client():
    with pytest.raises(blackbox.UsageError, match="call it first"):
        blackbox.wrap(openai.OpenAI)


def test_outside_a_run_nothing_is_recorded(provider, project):
    assert Weather(provider).agent(QUESTION) == 'No: {"rain": false}'
    assert not (project / ".blackbox").exists()


def test_a_reply_that_the_provider_keeps_cannot_be_changed(client):
    def agent():
        first = client.responses.create(model="m", input="plan")
        return client.responses.create(model="m", input="go on", previous_response_id=first.id).output_text

    with pytest.raises(blackbox.UsageError, match="step 2 refers to it"):
        blackbox.fork(blackbox.run(agent), 1, blackbox.Change("output", {"text": "another plan"}))
