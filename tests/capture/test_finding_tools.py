"""Tools with no decorator, found from the names and schemas that the model is offered."""

import asyncio
import dataclasses
import functools
import inspect
import json
import random
import subprocess
import sys
import traceback

import cloudpickle
import pytest

import blackbox
from blackbox import Change
from blackbox.capture import trampoline
from support.loop import converse, executed_in, offer, plan, tools_of
from support.provider import Say
from support.witness import Witness

PRICE = offer(get_tariff="ware")
ASKS_PRICE = plan(("get_tariff", {"ware": "tea"}))


def result(value):
    return Change("output", {"result": value})


def a_closure(ran):
    def get_tariff(ware):
        ran.append(ware)
        return 12

    return lambda name, arguments: get_tariff(**arguments)


def a_method(ran):
    class Shop:
        def get_tariff(self, ware):
            ran.append(ware)
            return 12

    shop = Shop()
    return lambda name, arguments: getattr(shop, name)(**arguments)


def a_coroutine(ran):
    async def get_tariff(ware):
        ran.append(ware)
        return 12

    return lambda name, arguments: asyncio.run(get_tariff(**arguments))


def a_tool_class(ran):
    class Lookup:
        def __init__(self, name):
            self.name = name

        def run(self, ware):
            ran.append(ware)
            return 12

    tools = [Lookup("get_weight"), Lookup("get_tariff")]
    return lambda name, arguments: next(tool for tool in tools if tool.name == name).run(**arguments)


def a_lambda_under_its_name(ran):
    tools = {"get_tariff": lambda what: ran.append(what) or 12}
    return lambda name, arguments: tools[name](arguments["ware"])


def a_function_of_a_dict(ran):
    def look_up(arguments):
        ran.append(arguments["ware"])
        return 12

    tools = [{"name": "get_tariff", "function": look_up}]
    return lambda name, arguments: tools[0]["function"](arguments)


def a_decorated_function(ran):
    def doubled(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            ran.append(kwargs["ware"])
            return 2 * function(*args, **kwargs)

        return wrapper

    @doubled
    def get_tariff(ware):
        return 6

    return lambda name, arguments: get_tariff(**arguments)


def a_dispatcher(ran):
    def run_tool(name, arguments):
        if name == "get_tariff":
            ran.append(arguments["ware"])
            return 12
        return None

    return run_tool


def a_class_made_for_each_call(ran):
    @dataclasses.dataclass
    class GetTariff:
        ware: str

        def execute(self):
            ran.append(self.ware)
            return 12

    return lambda name, arguments: GetTariff(**arguments).execute()


def a_function_of_another_name(ran):
    def price_of(ware):
        ran.append(ware)
        return 12

    return lambda name, arguments: price_of(**arguments)


@pytest.mark.parametrize(
    "make",
    [
        a_closure,
        a_tool_class,
        *(
            pytest.param(make, marks=pytest.mark.slow)
            for make in (
                a_method,
                a_coroutine,
                a_lambda_under_its_name,
                a_function_of_a_dict,
                a_decorated_function,
                a_dispatcher,
                a_class_made_for_each_call,
                a_function_of_another_name,
            )
        ),
    ],
)
def test_a_tool_is_a_step_whatever_its_shape(make, client, provider):
    provider.script, ran = ASKS_PRICE, Witness()
    trace = blackbox.run(lambda: converse(client, PRICE, make(ran)))
    assert (trace.output, tools_of(trace)) == ("12", [("get_tariff", {"ware": "tea"})])
    assert not trace.step(2).rebuilt
    assert blackbox.fork(trace, 2, result(99)).output == "99" and ran == ["tea"]
    assert blackbox.fork(trace, 2, Change("args", {"ware": "rye"})).output == "12" and ran == ["tea", "rye"]


def test_a_declared_tool_does_not_hide_another_function_of_its_name(client, provider):
    declared = blackbox.tool(lambda ware: 1, name="get_tariff")

    def agent(tools):
        get_tariff = declared
        return converse(client, PRICE, lambda name, arguments: tools.get(name, get_tariff)(**arguments))

    provider.script = ASKS_PRICE
    for tools, price in [({}, 1), ({"get_tariff": lambda ware: 2}, 2)]:
        step = blackbox.run(agent, tools).step(2)
        assert (step.kind, step.output, step.rebuilt) == ("tool", {"result": price}, False)


def test_a_generator_is_served_item_by_item(client, provider):
    provider.script, ran = ASKS_PRICE, Witness()

    def get_tariff(ware):
        ran.append(ware)
        yield from (5, 7)

    trace = blackbox.run(lambda: converse(client, PRICE, lambda name, arguments: sum(get_tariff(**arguments))))
    assert trace.step(2).output == {"result": [5, 7]}
    assert blackbox.replay(trace).output == "12" and ran == ["tea"]


def test_a_function_is_a_step_only_while_the_model_waits_for_it(client, provider):
    provider.script = plan(("get_tariff", {"ware": "tea"}), ("get_total", {}))

    def get_tariff(ware):
        return 12

    def get_total():
        return get_tariff("milk") + 1

    def agent():
        get_tariff("before")
        tools = {"get_tariff": get_tariff, "get_total": get_total}
        said = converse(client, offer(get_tariff="ware", get_total=""), lambda name, given: tools[name](**given))
        get_tariff("after")
        return said

    for _ in range(2):  # the second time, both are diverted from the start
        assert tools_of(blackbox.run(agent)) == [("get_tariff", {"ware": "tea"}), ("get_total", {})]


def test_tools_from_one_factory_keep_their_own_names(client, provider):
    provider.says(Say(calls=[("get_a", {"key": "x"}), ("get_b", {"key": "x"})]), "Done")

    def make(value):
        return lambda key: value

    tools = {"get_b": make("b"), "get_a": make("a")}
    trace = blackbox.run(lambda: converse(client, offer(get_a="key", get_b="key"), lambda n, a: tools[n](**a)))
    assert [(step.name, step.output["result"]) for step in trace.steps[1:3]] == [("get_a", "a"), ("get_b", "b")]


def test_a_tools_traceback_is_what_it_is_without_recording(client, provider):
    provider.script = ASKS_PRICE

    def get_tariff(ware):
        raise KeyError(ware)

    def dispatch(name, arguments):
        try:
            get_tariff(**arguments)
        except KeyError:
            return traceback.format_exc()

    bare = converse(client, PRICE, dispatch)
    trace = blackbox.run(converse, client, PRICE, dispatch)
    assert (trace.output, trace.step(2).error) == (bare, "KeyError: 'tea'")


def test_a_new_write_is_held(client, provider):
    provider.script, sent = plan(("send_note", {"text": "hi"})), Witness()

    def send_note(text):
        sent.append(text)

    trace = blackbox.run(lambda: converse(client, offer(send_note="text"), lambda name, given: send_note(**given)))
    fork = blackbox.fork(trace, 2, Change("args", {"text": "bye"}))
    assert (fork.status, sent) == ("held", ["hi"])


def test_a_tool_that_is_named_in_the_replys_text(client, provider):
    provider.says("Action: get_tariff\nAction Input: tea", "Done")
    tools = {"get_tariff": lambda ware: 12}

    def agent():
        messages = [{"role": "user", "content": f"You may use {list(tools)}."}]
        said = client.chat.completions.create(model="gpt-4o-mini", messages=messages).choices[0].message.content
        name, ware = (line.partition(": ")[2] for line in said.splitlines())
        return tools[name](ware)

    assert tools_of(blackbox.run(agent)) == [("get_tariff", {"ware": "tea"})]


def test_a_tool_that_starts_before_the_stream_has_ended(client, provider):
    provider.script = ASKS_PRICE

    def get_tariff(ware):
        return 12

    def agent():
        messages = [{"role": "user", "content": "Go."}]
        for chunk in client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=PRICE, stream=True):
            if chunk.choices[0].finish_reason:
                return get_tariff("tea")
        return None

    assert tools_of(blackbox.run(agent)) == [("get_tariff", {"ware": "tea"})]


# Calls that no function covers


def inline_agent(client, ran, name):
    messages = [{"role": "user", "content": "Go."}]
    tools = offer(**{name: "order"})
    while True:
        reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=tools).choices[0].message
        if not reply.tool_calls:
            return reply.content
        ran.append(name)
        messages += [reply.to_dict(), {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": '{"a": 1}'}]


def test_a_call_with_no_function_is_rebuilt_and_runs_again_only_if_allowed(client, provider, cli):
    provider.script, ran = plan(("close_case", {"order": "A"})), Witness()
    trace = blackbox.run(lambda: inline_agent(client, ran, "close_case"))
    step = trace.step(2)
    assert (step.name, step.input, step.output) == ("close_case", {"order": "A"}, {"result": {"a": 1}})
    assert step.rebuilt and "rebuilt from the messages" in cli("show", trace.id).out
    assert cli("doctor", trace.id).code == 1

    held = blackbox.replay(trace)
    assert (held.status, len(ran)) == ("held", 1) and "--allow close_case" in held.error
    stopped = cli("replay", trace.id)
    assert stopped.code == 1 and "did not reach the end" in stopped.out
    allowed = blackbox.replay(trace, allow=["close_case"])
    assert (allowed.status, allowed.step(2).rebuilt, len(ran)) == ("done", True, 2)
    with pytest.raises(blackbox.UsageError, match="rebuilt from the messages"):
        blackbox.fork(trace, 2, result(1))


@pytest.mark.slow
def test_no_flag_lets_a_payment_with_no_function_run_and_a_declared_read_does(client, provider, cli):
    provider.script, ran = plan(("refund_case", {"order": "A"})), Witness()
    trace = blackbox.run(lambda: inline_agent(client, ran, "refund_case"))
    assert (blackbox.replay(trace, allow=["refund_case"]).status, len(ran)) == ("held", 1)
    cli("effects", "refund_case", "read")
    assert (blackbox.replay(trace).status, len(ran), cli("doctor", trace.id).code) == ("done", 2, 0)


def test_an_answers_shape_and_a_refused_call_are_no_steps(client, provider):
    class Verdict:
        pass

    def send_note(text):
        raise AssertionError

    provider.script = plan(("send_note", {"text": "hi"}), ("Verdict", {"text": "fine"}))
    answers = {"send_note": "The user rejected this.", Verdict.__name__: "Returning structured response."}
    trace = blackbox.run(lambda: converse(client, offer(send_note="text", Verdict="text"), lambda n, _: answers[n]))
    assert tools_of(trace) == [] and blackbox.replay(trace).status == "done"


# Programs that are started with Popen


@pytest.mark.slow
def test_popen_is_a_step_however_the_agent_waits_for_it(shell, cli, project):
    shell.write(
        "agent.py",
        """
        import os, signal, subprocess
        from subprocess import PIPE, Popen

        both = Popen("echo once >> ran; echo out; echo err >&2; exit 3", shell=True, stdout=PIPE, stderr=PIPE)
        print(both.communicate(), both.returncode, both.args[:4])
        with Popen(["seq", "40000"], stdout=PIPE, text=True) as lines:
            print(sum(map(int, lines.stdout)))
        slow = Popen("echo begun; sleep 30", shell=True, stdout=PIPE, text=True, start_new_session=True)
        try:
            slow.communicate(timeout=0.3)
        except subprocess.TimeoutExpired:
            os.killpg(slow.pid, signal.SIGKILL)
            print(slow.communicate(), slow.returncode)
        """,
    )
    recorded = shell.blackbox("record", "--", "python", "agent.py")
    assert recorded.out == "(b'out\\n', b'err\\n') 3 echo\n800020000\n('begun\\n', None) -9\n".replace("\\\\", "\\")
    trace = blackbox.load("last")
    assert [step.name for step in trace.steps] == ["subprocess"] * 3
    again = blackbox.replay(trace)
    assert (again.status, executed_in(again), (project / "ran").read_text()) == ("done", [], "once\n")
    assert "changed" in blackbox.fork(trace, 1, result("changed")).output


# The trampoline


class Recorder(trampoline.Handler):
    def __init__(self):
        self.calls = 0

    def call(self, function, /, *args, **kwargs):
        self.calls += 1
        return function(*args, **kwargs)


def random_function(chance):
    """Return a closure with a random signature, that gives back all that it gets."""
    groups = [[f"{letter}{n}" for n in range(chance.randrange(3))] for letter in "pak"]
    defaults = chance.randrange(len(groups[0]) + len(groups[1]) + 1)
    positional = [f"{name}=0" if n >= defaults else name for n, name in enumerate(groups[0] + groups[1])]
    if groups[0]:
        positional.insert(len(groups[0]), "/")
    star = ["*rest"] if chance.random() < 0.5 else ["*"] * bool(groups[2])
    keywords = [chance.choice([name, f"{name}=1"]) for name in groups[2]] + ["**more"] * (chance.random() < 0.5)
    namespace = {}
    parameters = ", ".join(positional + star + keywords)
    exec(f"def make(z, y):\n def f({parameters}):\n  'Doc.'\n  return locals(), z, y\n return f", namespace)
    return namespace["make"](1, 2)


def outcome_of(function, args, kwargs):
    try:
        return function(*args, **kwargs)
    except TypeError as error:
        return str(error)


def test_a_diverted_function_takes_and_refuses_what_it_did():
    chance = random.Random(17)
    for _ in range(150):
        function, handler = random_function(chance), Recorder()
        names = ["p0", "a0", "a1", "k0", "k1", "other"]
        calls = [
            (range(chance.randrange(5)), dict.fromkeys(chance.sample(names, chance.randrange(3)), 7)) for _ in "12345"
        ]
        before = inspect.signature(function), function.__doc__, [outcome_of(function, *call) for call in calls]
        trampoline.divert(function, handler)
        assert (
            inspect.signature(function),
            function.__doc__,
            [outcome_of(function, *call) for call in calls],
        ) == before
        assert handler.calls == sum(not isinstance(outcome, str) for outcome in before[2])


def test_a_diverted_async_generator_passes_on_what_it_is_sent_and_thrown():
    seen = []

    async def talk():
        try:
            seen.append((yield 1))
            yield 2
        except KeyError:
            yield 3
        finally:
            seen.append("closed")

    async def listen():
        items = talk()
        heard = [await items.asend(None), await items.asend("hello"), await items.athrow(KeyError())]
        await items.aclose()
        return heard

    trampoline.divert(talk, Recorder())
    assert inspect.isasyncgenfunction(talk) and inspect.getsource(talk).lstrip().startswith("async def talk")
    assert (asyncio.run(listen()), seen) == ([1, 2, 3], ["hello", "closed"])


@pytest.mark.slow
def test_a_diverted_function_is_pickled_without_blackbox():
    def get_tariff(ware):
        return json.dumps(ware)

    trampoline.divert(get_tariff, Recorder())
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)('tea'), 'blackbox' in sys.modules)"
    assert (
        subprocess.check_output([sys.executable, "-c", code], input=cloudpickle.dumps(get_tariff)) == b'"tea" False\n'
    )
