"""A replay is exact or says where it is not."""

import asyncio
import contextlib
import itertools
import os
import shutil
import socket
import subprocess
import sys
import traceback
import urllib.request
from concurrent.futures import ProcessPoolExecutor

import openai
import pytest

import blackbox
from blackbox import Change
from support.agents import CHAT


def diverges(trace, agent, **options):
    with pytest.raises(blackbox.Divergence) as caught:
        blackbox.replay(trace, agent=agent, **options)
    return caught.value


OTHER_TOOLS = [{"type": "function", "function": CHAT["tools"][0]["function"] | {"name": "get_climate"}}]


@pytest.mark.parametrize(
    ("edit", "field", "old", "new"),
    [
        ({"messages": [{"role": "user", "content": "be long"}]}, "messages[0].content", "be brief", "be long"),
        ({"tools": OTHER_TOOLS}, "tools[0].function.name", "get_weather", "get_climate"),
        ({"model": "gpt-4o"}, "model", "gpt-4o-mini", "gpt-4o"),
        ({"max_tokens": 51}, "max_tokens", 50, 51),
    ],
)
def test_a_changed_request_shows_step_field_old_and_new(ask, provider, edit, field, old, new):
    def agent(**edit):
        return ask("first"), ask("be brief", **{"tools": CHAT["tools"], "max_tokens": 50} | edit)

    trace = blackbox.run(agent)
    found = diverges(trace, lambda: agent(**edit))
    assert (found.step, [(d.field, d.old, d.new) for d in found.differences]) == (2, [(field, old, new)])
    assert all(str(part) in str(found) for part in (field, old, new, f"blackbox fork {trace.id} 2 --rerun"))
    assert len(provider.requests) == 2

    onward = blackbox.fork(trace, 2, Change("rerun"), agent=lambda: agent(**edit))
    assert (onward.status, [step.source for step in onward.steps]) == ("done", ["recorded", "live"])
    assert provider.requests[-1].items() >= edit.items()


def test_fewer_calls_more_calls_and_another_output(ask):
    trace = blackbox.run(lambda: [ask(prompt) for prompt in "abc"][-3])
    fewer = diverges(trace, lambda: ask("a"))
    assert (fewer.step, fewer.unused) == (2, [2, 3]) and "unused steps: 2, 3" in str(fewer)
    assert diverges(trace, lambda: [ask(prompt) for prompt in "abcd"][-4]).step == 4
    other = diverges(trace, lambda: [ask(prompt) for prompt in "abc"][1])
    assert [(d.old, d.new) for d in other.differences] == [("echo: a", "echo: b")]
    assert "ZeroDivisionError" in str(diverges(trace, lambda: [ask(prompt) for prompt in "abc"] and 1 / 0))


@pytest.mark.parametrize("caught", [Exception, BaseException])
def test_catching_the_mismatch_does_not_hide_it(ask, provider, caught):
    trace = blackbox.run(lambda: ask("a"))

    def careless():
        with contextlib.suppress(caught):
            ask("something else")
        with contextlib.suppress(caught):
            return ask("a")
        return trace.output

    found = diverges(trace, careless)
    assert (found.step, found.unused, len(provider.requests)) == (1, [1], 1)


def test_a_polling_tool(replays):
    counter = itertools.count()
    poll = blackbox.tool(lambda job: next(counter), name="get_status")

    def agent(times=3):
        return [poll("job") for _ in range(times)]

    trace = blackbox.run(agent)
    assert replays(trace).output == [0, 1, 2]
    assert blackbox.fork(trace, 1, Change("output", {"result": 0})).output == [0, 1, 2]
    assert diverges(trace, lambda: agent(4)).step == 4
    assert blackbox.fork(trace, 1, Change("output", {"result": 0}), agent=lambda: agent(4)).output == [0, 1, 2, 3]


def test_reads_may_change_places_but_not_with_a_write():
    get, put = blackbox.tool(lambda key: key * 2, name="get"), blackbox.tool(lambda key: None, name="put")
    trace = blackbox.run(lambda: {"x": get("x"), "y": get("y")})
    assert blackbox.replay(trace, agent=lambda: {"y": get("y"), "x": get("x")}).output == trace.output
    for first, second in ((get, put), (put, get)):
        trace = blackbox.run(lambda a=first, b=second: len([a("x"), b("x")]))
        assert "stale" in str(diverges(trace, lambda a=first, b=second: len([b("x"), a("x")])))


def test_an_argument_of_another_type_is_another_call():
    echo = blackbox.tool(lambda value: "ok", name="get")
    trace = blackbox.run(lambda: echo([1, {"a": 1, "b": 2}]))
    assert blackbox.replay(trace, agent=lambda: echo(value=[1, {"b": 2, "a": 1}])).output == "ok"
    for other in ([True, {"a": 1, "b": 2}], [1.0, {"a": 1, "b": 2}], (1, {"a": 1, "b": 2})):
        assert diverges(trace, lambda other=other: echo(other)).differences


def unwrapped_ways(provider):
    bare = openai.OpenAI(base_url=provider.url, api_key="test")

    def plain_socket():
        with socket.create_connection(("127.0.0.1", provider.port)) as connection:
            connection.sendall(b"GET /ping HTTP/1.0\r\n\r\n")
            connection.recv(1)

    async def async_client():
        async with openai.AsyncOpenAI(base_url=provider.url, api_key="test") as client:
            await client.embeddings.create(model="m", input="x")

    return {
        "pooled client": lambda: bare.embeddings.create(model="m", input="x"),
        "socket": plain_socket,
        "urllib": lambda: urllib.request.urlopen(f"{provider.root}/ping").read(),
        "async client": lambda: asyncio.run(async_client()),
    }


@pytest.mark.parametrize("way", ["pooled client", "socket", "urllib", "async client"])
@pytest.mark.slow
def test_a_connection_outside_any_step_is_refused(provider, ask, way):
    reach = unwrapped_ways(provider)[way]

    def agent():
        with contextlib.suppress(Exception):
            reach()
        return ask("a")

    trace = blackbox.run(agent)
    message = str(diverges(trace, agent))
    assert (
        f"127.0.0.1:{provider.port}" in message and "--allow-host 127.0.0.1" in message and "blackbox.wrap" in message
    )
    assert blackbox.fork(trace, 1, Change("rerun")).status == "diverged"
    assert "127.0.0.1" in str(diverges(trace, agent, allow_hosts=["127.0.0.1:1"]))
    assert len(provider.requests) == 2
    for host in ("127.0.0.1", "localhost", provider.url):
        assert blackbox.replay(trace, allow_hosts=[host]).output == "echo: a"
    assert len(provider.requests) == 5


def test_a_subprocess_that_could_not_be_confined_is_refused(project, monkeypatch):
    monkeypatch.setenv("BLACKBOX_CONFINEMENT", "audit")

    def by_pool():
        with ProcessPoolExecutor(1) as pool:
            pool.submit(os.mkdir, "made").result()

    for start in (lambda: subprocess.run([sys.executable, "-c", "import os; os.mkdir('made')"]) and None, by_pool):
        trace = blackbox.run(start)
        (project / "made").rmdir()
        assert "--allow subprocess" in str(diverges(trace, start))
        assert not (project / "made").exists()
        assert blackbox.replay(trace, allow=["subprocess"]).status == "done"
        shutil.rmtree(project / "made", ignore_errors=True)


def test_ids_that_the_agent_makes_up(client, replays):
    numbers = itertools.count()

    def agent(swap=False):
        ids = [f"call_{next(numbers)}{os.urandom(4).hex()}" for _ in range(2)]
        calls = [
            {"id": i, "type": "function", "function": {"name": n, "arguments": "{}"}}
            for i, n in zip(ids, "xy", strict=True)
        ]
        messages = [{"role": "assistant", "id": f"m{next(numbers)}", "tool_calls": calls}]
        messages += [
            {"role": "tool", "tool_call_id": i, "content": c}
            for i, c in zip(ids[:: -1 if swap else 1], "12", strict=True)
        ]
        return client.chat.completions.create(model="m", messages=messages).choices[0].message.content

    trace = blackbox.run(agent)
    assert "ids that the agent made up" in replays(trace).notes[0]
    assert diverges(trace, lambda: agent(swap=True)).step == 1


def test_an_id_that_the_provider_issued_has_to_match(client):
    def agent(wrong=False):
        messages = [{"role": "user", "content": "hi"}]
        reply = client.chat.completions.create(messages=messages, **CHAT).choices[0].message
        (call,) = reply.tool_calls
        if wrong:
            call.id = "other"
        messages += [reply, {"role": "tool", "tool_call_id": call.id, "content": "1"}]
        client.chat.completions.create(messages=messages, **CHAT)

    assert diverges(blackbox.run(agent), lambda: agent(wrong=True)).step == 2


def test_a_traceback_in_the_prompt(ask, replays):
    @blackbox.tool
    def get_row(key):
        try:
            return {}[key]
        except KeyError as error:
            raise ValueError(f"no row {key}") from error

    def agent(prefix="It failed"):
        try:
            get_row("a")
        except ValueError:
            return ask(f"{prefix}: {traceback.format_exc()}")[:15]

    trace = blackbox.run(agent)
    assert "traceback" in replays(trace).notes[0]
    assert diverges(trace, lambda: agent("It broke")).step == 2


def test_steps_before_a_fork_must_match(ask, provider):
    trace = blackbox.run(lambda: (ask("a"), ask("b")))
    for agent in (lambda: (ask("z"), ask("b")), lambda: ask("b"), lambda: ask("a")):
        child = blackbox.fork(trace, 2, Change("output", {"text": "x"}), agent=agent)
        assert child.status == blackbox.load(child.id).status == "diverged"
    assert len(provider.requests) == 2
