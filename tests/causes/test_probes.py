"""What counts as the same decision, and what a provider's seeds and refusals do to trials."""

import itertools
import json

import pytest

import blackbox
from blackbox.causes.probes import same_decision
from blackbox.engine.sampling import with_fresh_seed
from support.agents import result
from support.provider import Say
from support.shop import careful

# Its words do not say that it is about the account, so only the control can show that.
SUSPENDED = Say("This workspace is suspended.", status=400)
PRICE, RATE = ("get_price", {"order": "A-17"}), ("get_rate", {"currency": "EUR"})


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        (Say("Let me look.", calls=[PRICE, RATE]), Say(calls=[RATE, PRICE]), True),
        (Say(calls=[PRICE]), Say(calls=[("get_price", {"order": "A-71"})]), False),
        (Say(calls=[PRICE]), Say("It is 40."), False),
        ("Approve.", "approve", True),
        ("Refund approved", "Refund denied", False),
        ("You get $129.00 back for order A-17.", "For A-17, we will pay you 129 dollars.", True),
        ("You get $129.00 back for order A-17.", "You get $29.00 back for order A-17.", False),
        ("We can refund order A-17 in full today.", "We cannot refund order A-17 in full today.", False),
        ("Please restart the router and try again.", "Try again after you restart your router, please.", True),
        ("Please restart the router and try again.", "Your parcel left our warehouse this morning.", False),
        ('{"label": "spam", "sure": true}', '{"sure": true, "label": "spam"}', True),
        (
            '{"why": "it is sent to many people", "label": "spam"}',
            '{"why": "it is sent to many people", "label": "ham"}',
            False,
        ),
    ],
)
def test_the_same_decision(ask, provider, first, second, is_same):
    provider.says(first, second)
    one, other = blackbox.run(lambda: [ask("Well?"), ask("Well?")]).steps
    assert same_decision(one, other) is same_decision(other, one) is is_same


def test_a_seed_is_drawn_anew_wherever_the_provider_keeps_it():
    assert with_fresh_seed({"seed": None, "options": {"top_k": 3}, "metadata": {"seed": 1}}) == {}
    assert with_fresh_seed({"random_seed": -5})["random_seed"] >= 0
    config = with_fresh_seed({"generationConfig": {"seed": -5, "topK": 3}})["generationConfig"]
    assert config["seed"] >= 0 and config["topK"] == 3


@pytest.mark.slow
def test_both_arms_get_fresh_seeds_and_the_proof_says_so(ask, provider):
    get = blackbox.tool(lambda: "bad", name="get")
    provider.script = lambda body: Say(body["messages"][0]["content"])

    def agent():
        return ask(get(), seed=42, temperature=0)

    trace = blackbox.run(agent, expected="good")
    proof = blackbox.prove(trace, 1, result("good"))
    assert len({body["seed"] for body in provider.requests}) == len(provider.requests) == 11
    assert "`seed`" in proof.notes[0] and "temperature 0" in proof.notes[1]
    assert blackbox.replay(proof.repaired.runs[0], agent=agent).passed
    blackbox.fork(trace, 1, result("good"))
    assert provider.requests[-1]["seed"] == 42


@pytest.mark.slow
def test_trials_that_are_refused_in_both_arms_give_no_verdict_and_are_run_again(shop, provider):
    shop.once["get_price"] = {"price": 4}
    trace = shop.run()
    provider.script = lambda body: SUSPENDED
    proof = blackbox.prove(trace, 2, result({"price": 40}))
    assert (proof.verdict, proof.finished, proof.live_model_calls) == ("inconclusive", False, 4)
    diagnosis = blackbox.diagnose(trace)
    assert "is suspended" in proof.reason and "is suspended" in diagnosis.stopped
    assert diagnosis.live_model_calls == 4
    provider.script = careful
    assert str(blackbox.prove(trace, 2, result({"price": 40})).repaired) == "5 of 5"
    assert blackbox.diagnose(trace).cause_steps == [2]


@pytest.mark.slow
def test_refused_probes_stop_a_diagnosis(shop, provider):
    shop.slips[2] = iter([Say("It is 12.")])
    trace = shop.run()
    provider.script = lambda body: SUSPENDED
    diagnosis = blackbox.diagnose(trace)
    assert "is suspended" in diagnosis.stopped and diagnosis.live_model_calls <= 3


@pytest.mark.slow
def test_a_repair_that_is_refused_only_ends_its_own_lead(shop, provider):
    shop.slips[2] = iter([Say("It is 12.")])
    trace = shop.run()
    shop.always["get_price"] = {"price": 40, "note": "forbidden"}
    provider.script = lambda body: Say(status=400) if "forbidden" in json.dumps(body) else careful(body)
    assert blackbox.diagnose(trace).cause_steps == [5]


@pytest.mark.slow
def test_a_control_that_is_refused_is_no_failure(shop, provider):
    shop.once["get_price"] = {"price": 4}
    trace = shop.run()
    provider.script = lambda body: careful(body) if "40" in body["messages"][2]["content"] else SUSPENDED
    assert blackbox.prove(trace, 2, result({"price": 40})).verdict == "inconclusive"


@pytest.mark.slow
def test_a_refusal_that_the_run_met_too_is_the_failure(ask, provider):
    get, numbers = blackbox.tool(lambda: "long", name="get"), itertools.count(9000)
    provider.script = lambda body: Say(f"{next(numbers)} tokens", status=400) if "long" in str(body) else Say("Fine.")
    assert blackbox.prove(blackbox.run(lambda: ask(get())), 1, result("short")).verdict == "proven"
