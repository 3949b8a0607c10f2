"""`run`, `agent`, verdicts, links, and changes that do not fit."""

import asyncio
import json

import pytest

import blackbox
from blackbox import Change
from support.agents import CHAT, QUESTION, Weather, result
from support.provider import Say, tool_results
from support.witness import Witness


@blackbox.tool
def get_number():
    return 1


@pytest.mark.parametrize(
    ("options", "passed", "forked"),
    [
        ({}, None, None),
        ({"expected": 2}, False, True),
        ({"expected": None}, False, False),
        ({"check": lambda trace: trace.output == 2}, False, True),
        ({"check": lambda trace: asyncio.sleep(0, trace.output == 1), "expected": 2}, True, False),
    ],
)
def test_what_decides_passed(options, passed, forked):
    trace = blackbox.run(get_number, **options)
    assert (trace.passed, blackbox.load(trace.id).passed, blackbox.replay(trace).passed) == (passed,) * 3
    assert blackbox.fork(trace.id, 1, result(2)).passed is forked


def test_a_check_given_after_the_fact_carries_on_to_forks_of_forks():
    child = blackbox.fork(blackbox.run(get_number, expected=1), 1, result("a cat"), contains="cat")
    assert (child.passed, blackbox.fork(child, 1, result("a dog")).passed) == (True, False)
    assert blackbox.replay(child, check=lambda trace: False).passed is False


def test_an_agent_that_raises(capsys, replays):
    trace = blackbox.run(lambda: 1 / (get_number() - 1), name="divider")
    assert (trace.status, trace.passed, trace.error) == ("error", False, "ZeroDivisionError: division by zero")
    (line,) = capsys.readouterr().err.splitlines()
    assert f"blackbox show {trace.id}" in line and "divider" in line
    replays(trace)
    assert [blackbox.fork(trace, 1, result(n)).passed for n in (1, 2)] == [False, True]


def test_a_check_that_raises_gives_no_verdict(capsys):
    trace = blackbox.run(get_number, check=lambda trace: trace.nothing)
    assert trace.passed is None and "AttributeError" in blackbox.load(trace.id).notes[0]
    assert "AttributeError" in capsys.readouterr().err


@pytest.mark.parametrize("sync", [True, False])
def test_ctrl_c_is_recorded_and_passed_on(sync):
    def agent():
        get_number()
        raise KeyboardInterrupt

    async def async_agent():
        agent()

    with pytest.raises(KeyboardInterrupt):
        blackbox.run(agent if sync else async_agent)
    assert (blackbox.load("last").status, blackbox.load("last").tool_calls) == ("stopped", 1)


def test_the_decorator_returns_yields_and_raises_as_the_function_does(replays):
    error = LookupError("no")

    @blackbox.agent(check=lambda trace: trace.output == 3, name="adder")
    def add(n, *, fail=False):
        if fail:
            raise error
        return n + get_number()

    @blackbox.agent
    async def outer():
        return add(5)

    @blackbox.agent
    def words():
        yield get_number()
        yield 2

    @blackbox.agent
    async def async_words():
        yield get_number()

    async def consume():
        return [word + get_number() async for word in async_words()]

    for call, returned, name, output, passed in (
        (lambda: add(2), 3, "adder", 3, True),
        (lambda: asyncio.run(outer()), 6, "outer", 6, None),
        (lambda: [word + get_number() for word in words()], [2, 3], "words", [1, 2], None),
        (lambda: asyncio.run(consume()), [2], "async_words", [1], None),
    ):
        assert call() == returned
        trace = blackbox.load("last")
        assert (trace.name, trace.output, trace.passed, trace.tool_calls) == (name, output, passed, 1)
        replays(trace)
    with pytest.raises(LookupError) as caught:
        add(1, fail=True)
    assert caught.value is error and blackbox.load("last").status == "error"


def test_an_agent_object_that_keeps_its_conversation(client, replays):
    class Bot:
        def __init__(self):
            self.history = []

        def say(self, text):
            self.history.append({"role": "user", "content": text})
            reply = client.chat.completions.create(model="m", messages=self.history).choices[0].message.content
            self.history.append({"role": "assistant", "content": reply})
            return reply

    bot = Bot()
    for trace in [blackbox.run(bot.say, "one"), blackbox.run(bot.say, "two")]:
        replays(trace)
    assert len(bot.history) == 4


@pytest.mark.parametrize(
    ("step", "kind", "value", "says"),
    [
        (0, "rerun", None, "counted from 1"),
        (4, "rerun", None, "has 3 steps"),
        (2, "output", {"rain": True}, "result"),
        (2, "output", {"text": "x"}, "result"),
        (2, "output", {"result": 1, "error": "x"}, "result"),
        (2, "output", {"result": object()}, "cannot be recorded"),
        (2, "args", {"town": "Goa"}, "no argument `town`"),
        (2, "args", ["Goa"], "by name"),
        (2, "model", "gpt-4o", "names no model"),
        (2, "messages", [{"role": "user", "content": "x"}], "only a chat model"),
        (1, "output", {"result": 1}, "tool_calls"),
        (1, "output", {"text": 5}, "string"),
        (1, "output", {"tool_calls": [{"arguments": {}}]}, "each tool call"),
        (1, "args", {"city": "Goa"}, "only a tool"),
        (1, "messages", "hello", "a list"),
        (1, "model", "", "name"),
        (1, "swap", None, "no kind of change"),
    ],
)
def test_a_change_that_does_not_fit_is_refused_before_anything_runs(provider, step, kind, value, says):
    trace, started = blackbox.run(Weather(provider).agent, QUESTION), Witness()
    with pytest.raises(blackbox.UsageError, match=says):
        blackbox.fork(trace, step, Change(kind, value), agent=started.append)
    assert (started, blackbox.load("last").id) == ([], trace.id)


def test_links_lead_to_where_a_value_first_came_from_and_grow_linearly(client, provider):
    find = blackbox.tool(
        lambda n: {"found": f"ORD-{n}-77", "text": "the same words as ever in every result"}, name="find"
    )

    def script(body):
        n = len(tool_results(body))
        return Say(calls=[("find", {"n": "ORD-0-77" if n == 50 else n})]) if n <= 50 else Say("done")

    def agent():
        messages = [{"role": "user", "content": "go"}]
        while (reply := client.chat.completions.create(messages=messages, **CHAT).choices[0].message).tool_calls:
            (call,) = reply.tool_calls
            content = json.dumps(find(**json.loads(call.function.arguments)))
            messages += [reply, {"role": "tool", "tool_call_id": call.id, "content": content}]

    provider.script = script
    trace = blackbox.run(agent)
    assert [trace.step(n).uses for n in (1, 60, 61, 102)] == [[], [59], [59, 60], [2, 101]]
    assert sum(len(step.uses) for step in trace.steps) < 2 * len(trace.steps)


def test_links_without_tool_calling(ask, provider):
    provider.says("Action: search Paris", "It has 2,100,000 people.", "ok")
    search = blackbox.tool(lambda city: {"population": 2100000}, name="search")
    unused = blackbox.tool(lambda: "nothing that matters", name="get_other")

    def agent():
        found = search(ask("What is the capital of France?").split()[-1])
        unused()
        ask(f"Observation: {found['population']}")
        ask("Something unrelated")

    assert [step.uses for step in blackbox.run(agent).steps] == [[], [1], [], [2], []]
