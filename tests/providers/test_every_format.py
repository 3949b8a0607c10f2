"""Replay, each kind of fork, diagnose and the guardian in every wire format, and the provider refuses nothing."""

import json
import re

import pytest

import blackbox
from blackbox import Change
from support.provider import Say, history, tool_results
from support.provider_agents import AGENTS, Messages, Responses

QUESTION, THANKS, HALVE = "How much is order A-17?", "Thank you.", "Halve every price."
QUICK = [(Messages, True), (Responses, False)]


def clerk(body):
    """Look up the order's price and then the rate, and multiply them."""
    sent, results = json.dumps(body), " ".join(tool_results(body))
    order = re.search(r"order ([A-Z]-\d+)", sent)
    if "tools" not in body and "toolConfig" not in body:  # a question of Blackbox's own
        return Say("I cannot tell.")
    if THANKS in sent:
        return Say("Goodbye.")
    prices, rates = re.findall(r'"price": (\d+)', results), re.findall(r'"rate": (\d+)', results)
    if not prices:
        return Say(calls=[("get_price", {"order": order[1]})]) if order else Say("Which order?")
    if not rates:
        return Say(calls=[("get_rate", {"currency": "EUR"})])
    total = sum(map(int, prices)) * int(rates[0])
    return Say(f"It is {total // 2 if HALVE in sent else total}.")


def ways():
    for kind in AGENTS:
        for stream in (False, True):
            marks = [] if (kind, stream) in QUICK else [pytest.mark.slow]
            yield pytest.param((kind, stream), id=f"{kind.__name__}-{'stream' if stream else 'whole'}", marks=marks)


@pytest.fixture(params=list(ways()))
def agent(request, provider, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    provider.script = clerk
    kind, stream = request.param
    blackbox.instrument()
    yield kind(provider, stream)
    blackbox.uninstall_patches()


def price_of(order):
    return {"name": "get_price", "arguments": {"order": order}}


def reply(text, *orders):
    return Change("output", {"text": text, "tool_calls": [price_of(order) for order in orders]})


# The step, its change, the answer that follows, and the orders that are really looked up.
EDITS = {
    "new text": (5, reply("It is 9 €."), "It is 9 €.", []),
    "a call with other arguments": (1, reply("", "B-2"), "It is 21.", ["B-2"]),
    "text becomes a call": (5, reply("", "B-2"), "It is 141.", ["B-2"]),
    "a call becomes text": (3, reply("It is 40."), "It is 40.", []),
    "an added call": (1, reply("Both.", "A-17", "B-2"), "It is 141.", ["B-2"]),
    "a tool's result": (2, Change("output", {"result": {"price": 10}}), "It is 30.", []),
    "a tool's arguments": (2, Change("args", {"order": "B-2"}), "It is 21.", ["B-2"]),
}


def test_replay_and_each_kind_of_fork(agent, provider, replays, subtests):
    # The thanks make the agent send its final answer back too.
    trace, model = blackbox.run(agent.talk, QUESTION, THANKS), agent.model
    assert (provider.refused, trace.error, trace.output) == ([], None, "It is 120. Goodbye.")
    assert [step.name for step in trace.steps] == [model, "get_price", model, "get_rate", model, model]
    recorded, recorded_path = list(provider.requests), provider.sent[0][1]

    def fork(step, change, answer):
        del agent.executed.seen()[2:]  # The tools read this list, so it must be as the recorded run left it.
        for seen in (provider.requests, provider.sent, provider.models, provider.refused):
            seen.clear()
        child = blackbox.fork(trace, step, change)
        assert (provider.refused, child.error, child.output) == ([], None, f"{answer} Goodbye.")
        return child

    with subtests.test("reading"):
        assert (trace.step(1).output["text"], trace.step(1).output["tool_calls"]) == ("", [price_of("A-17")])
        assert (trace.step(5).output["text"], trace.input_tokens, trace.output_tokens) == ("It is 120.", 4000, 80)

    with subtests.test("replay"):
        replays(trace)
        assert agent.executed == ["A-17", "EUR"]

    for name, (step, change, answer, executed) in EDITS.items():
        with subtests.test(name):
            fork(step, change, answer)
            assert agent.executed[2:] == executed

    with subtests.test("messages in plain form"):
        messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "And order B-2?"}]
        fork(1, Change("messages", messages), "It is 21.")
        assert agent.system_of(provider.requests[0]) == "Be brief."

    with subtests.test("messages in the provider's form"):
        messages = json.loads(json.dumps(history(recorded[2])).replace(QUESTION, f"{QUESTION} {HALVE}"))
        replays(fork(5, Change("messages", messages), "It is 60."))

    with subtests.test("another model"):
        child = fork(3, Change("model", agent.other_model), "It is 120.")
        assert provider.models[0] == child.step(3).name == agent.other_model

    with subtests.test("rerun"):
        fork(3, Change("rerun"), "It is 120.")
        assert (provider.requests[0], provider.sent[0][1]) == (recorded[1], recorded_path)


def proven_cause(agent, provider):
    trace = blackbox.run(agent.talk, QUESTION, expected="It is 120.")
    diagnosis = blackbox.diagnose(trace, alpha=0.05)  # fewer trials than a proof takes by default
    assert provider.refused == []
    assert len(diagnosis.causes) == 1 and diagnosis.proof.verdict == "proven", diagnosis.stopped
    return diagnosis.causes[0]


@pytest.mark.slow
def test_diagnose_finds_a_bad_result(agent, provider):
    agent.wrong_prices.append(4)
    cause = proven_cause(agent, provider)
    assert (cause.kind, cause.step) == ("bad_tool_result", 2)


@pytest.mark.slow
def test_diagnose_finds_a_bad_sentence(agent, provider):
    agent.system += f" {HALVE}"
    cause = proven_cause(agent, provider)
    assert (cause.kind, cause.text) == ("bad_instruction", HALVE)


def test_the_guardians_note_ends_a_loop(agent, provider, replays):
    def stuck_until_told(body):
        if "supervisor" in json.dumps(body) or '"price": 40' in " ".join(tool_results(body)):
            return clerk(body)
        return Say(calls=[("get_price", {"order": "A-71"})])

    provider.script = stuck_until_told
    trace = blackbox.run(agent.talk, QUESTION, THANKS, guardian=blackbox.Guardian(model=False, checker="off"))
    assert (provider.refused, trace.error, trace.output) == ([], None, "It is 120. Goodbye.")
    assert [(incident["rule"], incident["action"]) for incident in trace.incidents] == [("loop", "change_strategy")]
    assert agent.executed == ["A-71"] * 3 + ["A-17", "EUR"]
    replays(trace)
