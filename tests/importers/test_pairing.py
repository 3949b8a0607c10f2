import itertools
import json

import pytest

import blackbox
from blackbox_importers import import_files
from support.provider import Say
from support.samples import model, result, saved, says, span, tool, user

QUESTION = user("Where is it warm?")
FOG = blackbox.Change("output", {"result": "fog"})
CITIES = [{"city": "Oslo"}, {"city": "Cairo"}, {"city": "Pune"}]
SKIES = ["snow", "sun", "rain"]


@pytest.fixture(autouse=True)
def live(provider, project):
    (project / "models.yaml").write_text(json.dumps({"models": {"local": {"url": provider.url}}}))


def imported(records):
    (run,) = import_files(saved(records))
    return blackbox.load(run)


def conversation(arguments, order=(0, 1, 2), worded=lambda sky: sky):
    asked = says(None, *(("weather", one) for one in arguments))
    return [
        QUESTION,
        asked,
        *(result("weather", None, n) | {"content": worded(SKIES[n])} for n in order),
        says("Cairo."),
    ]


def spans_of(log, tools):
    middle = [span(number, attributes, 1) for number, attributes in enumerate(tools, 3)]
    return [span(1, {}), span(2, model(log[:1], log[1]), 1), *middle, span(20, model(log[:-1], log[-1]), 1)]


def tools_of(run):
    return [step for step in run.steps if step.kind == "tool"]


def sent_after_fog(run, step, provider):
    blackbox.fork(run, step.number, FOG, model="local")
    return [(one["tool_call_id"], one["content"]) for one in provider.requests[-1]["messages"] if one["role"] == "tool"]


# What the model asks for, and what the tool's span makes of it.
ARGUMENTS = {
    "the same": (CITIES, lambda asked: asked),
    "a default added": (CITIES, lambda asked: asked | {"unit": "C"}),
    "a nested default": ([{"at": city} for city in CITIES], lambda asked: {"at": asked["at"] | {"unit": "C"}}),
    "renamed": (CITIES, lambda asked: {"request": {"place": asked["city"]}}),
    "converted": ([{"day": "1"}, {"day": "2"}, {"day": "3"}], lambda asked: {"day": float(asked["day"]), "unit": "C"}),
    "one within another": ([{}, {"unit": "F"}, {"unit": "C"}], lambda asked: {"unit": "C"} | asked),
    "identical": ([CITIES[0]] * 3, lambda asked: asked),
    "not captured": (CITIES, lambda asked: ""),
}


@pytest.mark.parametrize("with_ids", [(), (1,), (0, 1, 2)])
@pytest.mark.parametrize("case", ARGUMENTS)
def test_parallel_spans_keep_their_own_calls_in_any_order(case, with_ids):
    asked, recorded = ARGUMENTS[case]
    tools = [tool("weather", recorded(one), sky) for one, sky in zip(asked, SKIES, strict=True)]
    for n in with_ids:
        tools[n]["gen_ai.tool.call.id"] = f"call_weather_{n}"
    spans = []
    for trace, order in enumerate(itertools.permutations(tools), 1):
        spans += [one | {"trace_id": trace} for one in spans_of(conversation(asked, (2, 0, 1)), order)]
    runs = import_files(saved(spans))
    assert len(runs) == 6
    for run in map(blackbox.load, runs):
        assert [step.output["result"] for step in tools_of(run)] == SKIES
        # A step keeps what the model was shown only where that is not its result.
        assert not any("shown" in step.outcome for step in tools_of(run))


@pytest.mark.parametrize("case", ["a default added", "one within another", "identical", "not captured"])
@pytest.mark.slow
def test_an_edit_changes_the_message_of_the_call_that_was_edited(case, provider):
    asked, recorded = ARGUMENTS[case]
    log = conversation(asked, (1, 2, 0))
    tools = [tool("weather", recorded(one), sky) for one, sky in zip(asked, SKIES, strict=True)]
    for run in (imported(spans_of(log, tools[::-1])), imported(log)):
        for step in tools_of(run):
            wanted = {f"call_weather_{n}": sky.replace(step.output["result"], "fog") for n, sky in enumerate(SKIES)}
            assert dict(sent_after_fog(run, step, provider)) == wanted


def test_results_in_the_agents_own_words_and_errors_tell_identical_calls_apart():
    log = conversation([CITIES[0]] * 3, worded=lambda sky: f"The sky says: {sky}!")
    spans = spans_of(log, [tool("weather", CITIES[0], {"sky": sky}) for sky in ("rain", "snow")] + [{}])
    failed = {key: value for key, value in tool("weather", CITIES[0], None).items() if "result" not in key}
    spans[4] = span(5, failed, 1, start=2.5, status={"status_code": "ERROR", "description": "Glare: sun"})
    outputs = [step.error or step.output["result"]["sky"] for step in tools_of(imported(spans))]
    assert outputs == ["snow", "Glare: sun", "rain"]


def test_an_agent_that_mixed_up_its_results_is_shown_as_it_was():
    log = conversation(CITIES[:2], (0, 1))
    run = imported(spans_of(log, [tool("weather", CITIES[1], "snow"), tool("weather", CITIES[0], "sun")]))
    seen = [(step.input["city"], step.output["result"], step.outcome["shown"]) for step in tools_of(run)]
    assert seen == [("Oslo", "sun", "snow"), ("Cairo", "snow", "sun")]


def test_the_steps_inside_a_tool_move_with_its_span():
    spans = spans_of(conversation([{}, {}], (0, 1)), [tool("weather", {}, "sun"), tool("weather", {}, "snow")])
    spans += [span(10 + n, model([user("Look")], says(sky)), 3 + n) for n, sky in enumerate(["sun", "snow"])]
    run = imported(spans)
    inner = [(run.step(step.parent).output["result"], step.reply.text) for step in run.steps if step.parent]
    assert inner == [("snow", "snow"), ("sun", "sun")]


def test_a_call_with_no_span_does_not_take_that_of_its_twin():
    run = imported(spans_of(conversation([{}, {}], (0, 1)), [tool("weather", {"unit": "C"}, "sun")]))
    assert [(step.input, step.output["result"]) for step in tools_of(run)] == [({}, "snow"), ({"unit": "C"}, "sun")]


@pytest.mark.parametrize("ends_early", [False, True])
@pytest.mark.parametrize("edited", [0, 1])
def test_calls_that_share_an_id_are_told_apart_by_their_order(provider, edited, ends_early):
    log = json.loads(json.dumps(conversation(CITIES[:2], (0, 1))).replace("call_weather_1", "call_weather_0"))
    run = imported(log[:-1] if ends_early else log)
    sent = [text for _, text in sent_after_fog(run, tools_of(run)[edited], provider)]
    assert sent == [["fog", "sun"], ["snow", "fog"]][edited]


@pytest.mark.parametrize("asked", [CITIES, [CITIES[0]] * 3])
@pytest.mark.slow
def test_a_stored_run_whose_steps_are_in_another_order_than_its_calls(asked, client, provider, cli):
    skies = iter(SKIES[::-1])

    @blackbox.tool
    def weather(city, unit):
        return next(skies)

    def agent():
        reply = client.chat.completions.create(model="gpt-4o", messages=[QUESTION]).choices[0].message
        answers = [
            {"role": "tool", "tool_call_id": one.id, "content": weather(**json.loads(one.function.arguments), unit="C")}
            for one in reversed(reply.tool_calls)
        ]
        messages = [QUESTION, reply.model_dump(exclude_none=True), *reversed(answers)]
        return client.chat.completions.create(model="gpt-4o", messages=messages).choices[0].message.content

    provider.says(Say(calls=[("weather", one) for one in asked]), "Cairo.")
    run = blackbox.run(agent).id
    cli("export", run, "-o", "run.blackbox")
    assert cli("rm", run).code == 0
    import_files("run.blackbox")
    sent = sent_after_fog(run, tools_of(blackbox.load(run))[0], provider)
    assert [text for _, text in sent] == ["snow", "sun", "fog"]


def timed(number, name, start, end, attributes, parent=1):
    times = {"start_time": 1_700_000_000 * 10**9 + start * 10**6, "end_time": 1_700_000_000 * 10**9 + end * 10**6}
    return span(number, attributes, parent, name=name) | times


def called(name="gpt-4o-mini", response=None, tokens=5, asked="Rain?", said="Yes.", temperature=None):
    """OpenInference's attributes for a call."""
    attributes = {"openinference.span.kind": "LLM", "llm.model_name": name}
    for side, role, words in (("input", "user", asked), ("output", "assistant", said)):
        if words:
            attributes |= {f"llm.{side}_messages.0.message.role": role, f"llm.{side}_messages.0.message.content": words}
    if tokens is not None:
        attributes |= {"llm.token_count.prompt": 2 * tokens, "llm.token_count.completion": tokens}
    if response:
        attributes["output.value"] = {"id": response, "object": "chat.completion", "choices": []}
    if temperature is not None:
        attributes["llm.invocation_parameters"] = {"temperature": temperature}
    return attributes


def counted(*spans):
    run = imported([timed(1, "request", 0, 5000, {}, None), *spans])
    return run.model_calls, run.output_tokens


@pytest.mark.parametrize("parent", [1, 2], ids=["siblings", "nested"])
@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        ({}, {}),
        ({"response": "chatcmpl-1"}, {"response": "chatcmpl-1", "name": "my-deployment"}),
        ({}, {"response": "chatcmpl-1"}),
        ({"response": "lc_run--7"}, {"response": "chatcmpl-1"}),
        ({"tokens": None}, {}),
        ({}, {"tokens": None}),
        ({}, {"tokens": 0}),
        ({"name": "openai/GPT-4o-mini"}, {"name": "gpt-4o-mini-2024-07-18"}),
        ({}, {"asked": None, "said": None}),
    ],
)
def test_a_model_call_that_two_instrumentors_saw_is_one_step(outer, inner, parent):
    spans = timed(2, "ChatOpenAI", 100, 900, called(**outer)), timed(3, "Chat", 140, 901, called(**inner), parent)
    assert counted(*spans) == (1, 5)
    assert blackbox.load("last").fidelity == "replayable"


@pytest.mark.parametrize(
    ("name", "start", "one", "other"),
    [
        ("Chat", 1000, {}, {}),
        ("Chat", 1000, {"response": "a"}, {"response": "a"}),
        ("Chat", 140, {"response": "a"}, {"response": "b"}),
        ("Chat", 140, {}, {"asked": "Snow?"}),
        ("Chat", 140, {}, {"said": "No."}),
        ("Chat", 140, {}, {"name": "gpt-4o"}),
        ("Chat", 140, {"temperature": 0}, {"temperature": 1}),
        ("sample 1", 140, {}, {}),
        ("sample 2", 140, {}, {}),
        ("sample 1", 140, {"response": "a"}, {"response": "a", "asked": "Snow?"}),
    ],
)
def test_separate_model_calls_stay_separate(name, start, one, other):
    spans = timed(2, "sample 1", 100, 900, called(**one)), timed(3, name, start, start + 700, called(**other))
    assert counted(*spans) == (2, 10)


def test_parallel_samples_under_three_instrumentors_are_each_one_step():
    spans = []
    for n in range(3):
        spans.append(timed(10 + n, "ChatOpenAI", 100 + n, 900 + n, called()))
        spans.append(timed(20 + n, "Chat", 110 + n, 890 + n, called(response=f"chatcmpl-{n}")))
        other = model([user("Rain?")], says("Yes."), **{"gen_ai.usage.output_tokens": 5})
        spans.append(timed(30 + n, "chat", 112 + n, 888 + n, other | {"gen_ai.response.id": f"chatcmpl-{n}"}))
    assert counted(*spans) == (3, 15)


def test_a_clients_span_joins_the_frameworks_inside_its_tool():
    outer = timed(2, "ask", 50, 950, tool("ask", {}, "Yes."))
    assert counted(outer, timed(3, "ChatOpenAI", 100, 900, called(), 2), timed(4, "Chat", 140, 890, called())) == (1, 5)
    assert [step.parent for step in blackbox.load("last").steps] == [None, 1]


@pytest.mark.parametrize("parent", [1, 3], ids=["siblings", "nested"])
@pytest.mark.parametrize("with_ids", [False, True])
def test_a_tool_call_that_two_instrumentors_saw_is_one_step(with_ids, parent):
    log = conversation([CITIES[0]] * 2, (0, 1))
    spans = [timed(2, "chat", 10, 20, model(log[:1], log[1])), timed(9, "chat", 990, 999, model(log[:-1], log[-1]))]
    for n, sky in enumerate(SKIES[:2]):
        outer = tool("weather", CITIES[0], sky)
        inner = {"openinference.span.kind": "TOOL", "input.value": CITIES[0] | {"unit": "C"}, "output.value": sky}
        if with_ids:
            outer["gen_ai.tool.call.id"] = inner["tool.id"] = f"call_weather_{n}"
        spans.append(timed(3 + n, "execute_tool weather", 100 - n, 900, outer))
        spans.append(timed(5 + n, "weather", 110 + n, 890, inner, parent if parent == 1 else parent + n))
    counted(*spans)
    assert [step.output["result"] for step in tools_of(blackbox.load("last"))] == SKIES[:2]


def test_a_sub_agent_that_calls_its_own_tool_makes_a_step():
    outer, inner = tool("ask", {"about": "trip"}, "Go."), tool("ask", {"about": "sky"}, "Sun.")
    counted(timed(2, "ask", 100, 900, outer), timed(3, "ask", 200, 800, inner, 2))
    assert [step.parent for step in blackbox.load("last").steps] == [None, 1]


def test_a_clients_span_that_is_a_trace_of_its_own_joins_the_frameworks():
    def call(id):
        return model([QUESTION], says("Cairo."), **{"gen_ai.response.id": id})

    framework = [span(1, {}, name="graph"), span(2, call("chatcmpl-1"), 1, name="ChatOpenAI")]
    clients = [span(n, call(f"chatcmpl-{n - 2}"), trace=n, start=2, name="ChatCompletion") for n in (3, 4)]
    for _ in range(2):
        runs = import_files(saved([*clients, *framework]))
        assert sorted((run.name, run.model_calls, run.output_tokens) for run in runs) == [
            ("graph", 1, 2),
            ("otel", 1, 2),
        ]
