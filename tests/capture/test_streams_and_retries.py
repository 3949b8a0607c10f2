import asyncio
import threading
import time

import anthropic
import openai
import pytest

import blackbox
from support.provider import Say

ASK = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "hi"}]}
TEXT = "one two three four five six"


def words(stream):
    return (chunk.choices[0].delta.content for chunk in stream if chunk.choices and chunk.choices[0].delta.content)


def test_chunks_arrive_as_they_are_sent(client, provider, replays):
    gate = threading.Event()
    provider.says(Say(TEXT, gate=gate))

    def agent():
        stream = words(client.chat.completions.create(**ASK, stream=True))
        first = next(stream)
        early.append(blackbox.load("last").step(1).status)
        gate.set()
        return [first, *stream]

    early = []
    trace = blackbox.run(agent)
    assert early == ["started"]
    assert "".join(trace.output) == trace.step(1).output["text"] == TEXT
    assert replays(trace).output == trace.output


def test_a_stream_that_stays_open_after_its_last_event(client, provider, replays):
    linger = threading.Event()
    provider.says(Say(TEXT, linger=linger))

    def agent():
        with client.chat.completions.with_streaming_response.create(**ASK, stream=True) as response:
            lines = response.iter_lines()
            assert "data: [DONE]" in lines
            return blackbox.load("last").step(1).status

    trace = blackbox.run(agent)
    linger.set()
    assert (trace.output, trace.step(1).partial, trace.step(1).output["text"]) == ("done", False, TEXT)
    replays(trace)


@pytest.mark.parametrize("closes", [True, False])
def test_an_abandoned_stream_is_kept_as_partial(client, provider, replays, closes):
    gate, kept = threading.Event(), []
    provider.says(Say(TEXT, gate=gate))

    def agent(wanted=1):
        kept.append(stream := client.chat.completions.create(**ASK, stream=True))
        kept.append(said := words(stream))
        got = [next(said) for _ in range(wanted)]
        if closes:
            stream.close()
        return got

    trace = blackbox.run(agent)
    gate.set()
    step = blackbox.load(trace.id).step(1)
    assert step.partial and step.output["text"] and TEXT.startswith(step.output["text"]) and step.output["text"] != TEXT
    replays(trace)
    if closes:
        with pytest.raises(blackbox.Divergence, match="reads on past"):
            blackbox.replay(trace, agent=lambda: agent(5))


@pytest.mark.parametrize("stream", [False, True])
def test_gzip(client, provider, replays, stream):
    provider.says(Say(TEXT, gzip=True))

    def agent():
        reply = client.chat.completions.create(**ASK, stream=stream)
        return "".join(words(reply)) if stream else reply.choices[0].message.content

    trace = blackbox.run(agent)
    assert trace.output == trace.step(1).output["text"] == TEXT
    replays(trace)


def test_a_stream_that_breaks_breaks_again(client, provider, replays):
    provider.says(Say(TEXT, cut=True))

    def agent():
        got = []
        try:
            for word in words(client.chat.completions.create(**ASK, stream=True)):
                got.append(word)
        except Exception as error:
            return got, type(error).__name__

    trace = blackbox.run(agent)
    assert trace.output[0] == ["one t", "wo th"] and "RemoteProtocolError" in trace.step(1).error
    replays(trace)


def test_a_tool_called_in_the_middle_of_a_stream(client, provider, replays):
    provider.says(TEXT)
    note = blackbox.tool(lambda word: word.upper(), name="read_word")
    trace = blackbox.run(lambda: [note(word) for word in words(client.chat.completions.create(**ASK, stream=True))])
    assert "".join(trace.output) == TEXT.upper()
    replays(trace)


@pytest.fixture
def pauses(monkeypatch):
    """Every pause that is asked for. None is made."""
    asked, thread = [], threading.current_thread()
    real = time.sleep
    monkeypatch.setattr(time, "sleep", lambda s: asked.append(s) if threading.current_thread() is thread else real(s))
    return asked


@pytest.mark.parametrize("stream", [False, True])
def test_retries_fold_into_one_step(client, provider, replays, pauses, stream):
    provider.says(Say(status=429, headers={"retry-after": "7"}), Say(status=503), "at last")

    def agent():
        reply = client.chat.completions.create(**ASK, stream=stream)
        return "".join(words(reply)) if stream else reply.choices[0].message.content

    trace = blackbox.run(agent)
    (step,) = blackbox.load(trace.id).steps
    assert (trace.output, step.attempts, step.error, trace.live_model_calls, len(pauses)) == ("at last", 3, None, 1, 2)
    pauses.clear()
    replays(trace)
    assert not any(pauses)


@pytest.mark.parametrize("sdk", [openai, anthropic])
@pytest.mark.parametrize(
    ("say", "caught", "attempts"),
    [
        (Say("bad prompt", status=400), "BadRequestError", 1),
        (Say(status=429, headers={"retry-after": "7"}), "RateLimitError", 3),
        (Say("late", delay=1.0), "APITimeoutError", 3),
    ],
)
def test_a_failure_that_the_agent_catches(client, claude, provider, replays, pauses, sdk, say, caught, attempts):
    provider.says(say)
    timeout = 0.1 if say.delay else 10
    create = client.chat.completions.create if sdk is openai else claude.messages.create

    def agent():
        try:
            return create(**ASK, max_tokens=5, timeout=timeout)
        except sdk.APIError as error:
            return type(error).__name__, str(error)

    trace = blackbox.run(agent)
    (step,) = trace.steps
    assert (trace.output[0], step.attempts, step.status, trace.cost) == (caught, attempts, "error", 0)
    pauses.clear()
    replays(trace)
    assert not any(pauses)
    provider.says("fine")
    assert blackbox.fork(trace, 1, blackbox.Change("output", {"text": "fine"})).step(1).error is None


def test_the_agents_own_retry_is_a_step_of_its_own(ask, provider, replays):
    provider.says(Say(status=400), "second try")

    def agent():
        try:
            return ask("hi")
        except openai.BadRequestError:
            return ask("hi")

    trace = blackbox.run(agent)
    assert [step.status for step in trace.steps] == ["error", "done"]
    replays(trace)


def test_an_async_retry(aask, provider, replays):
    provider.says(Say(status=429, headers={"retry-after-ms": "1"}), "at last")
    trace = blackbox.run(lambda: asyncio.wait_for(aask("hi"), 30))
    assert (trace.output, trace.step(1).attempts) == ("at last", 2)
    replays(trace)


def test_a_model_can_be_made_to_fail(ask):
    child = blackbox.fork(blackbox.run(ask, "hi"), 1, blackbox.Change("output", {"error": "context too long"}))
    assert child.status == "error" and "BadRequestError" in child.error and "context too long" in child.error
