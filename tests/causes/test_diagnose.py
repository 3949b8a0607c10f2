import dataclasses
import itertools
import json

import pytest

import blackbox
from blackbox import Change
from support.provider import Say, tool_results
from support.shop import careful

WRONG_ORDER = Say(calls=[("get_price", {"order": "A-71"})])


def found(trace, **options):
    diagnosis = blackbox.diagnose(trace, **options)
    assert (diagnosis.proof is not None and diagnosis.proof.verdict == "proven") == bool(diagnosis.cause_steps)
    return [(cause.step, cause.kind) for cause in diagnosis.causes]


@pytest.mark.slow
def test_a_passing_tool_fault_and_its_report(shop, provider, cli):
    shop.once["get_price"] = {"price": 4}
    diagnosis = blackbox.diagnose(shop.run())
    (cause,) = diagnosis.causes
    assert (cause.step, cause.kind, cause.reached) == (2, "bad_tool_result", [3, 4, 5])
    assert cause.diff == [{"field": "result.price", "old": 4, "new": 40}]
    assert (cause.alone["failed"], cause.alone["trials"], str(diagnosis.proof.repaired)) == (4, 4, "4 of 4")
    assert diagnosis.live_model_calls == len(provider.requests) - 3 == 16 and diagnosis.proof.alpha < 0.01
    assert sorted(suspect.step for suspect in diagnosis.suspects) == [1, 2, 3, 4, 5]
    assert "Proven cause: step 2" in cli("show", "last").out
    assert cli("show", "last", "--json").json["diagnosis"] == diagnosis.to_json() | {"stale": False, "changed": []}


@pytest.mark.parametrize(("turn", "slip"), [(0, WRONG_ORDER), (1, Say("It is 40.")), (2, Say("It is 12."))])
@pytest.mark.slow
def test_bad_luck_is_not_blamed_on_the_steps_before_it(shop, turn, slip):
    shop.slips[turn] = iter([slip])
    assert found(shop.run()) == [(2 * turn + 1, "bad_luck")]


@pytest.mark.slow
def test_a_step_that_re_rolls_a_flaky_tool_is_innocent(shop):
    shop.once["get_price"] = {"price": 4}
    trace = shop.run()
    shop.slips[0] = itertools.repeat(Say(calls=[("get_price", {"order": "a-17"})]))
    assert found(trace) == [(2, "bad_tool_result")]


@pytest.mark.slow
def test_a_usual_mistake(shop):
    shop.slips[0] = itertools.cycle([WRONG_ORDER] * 9 + [None])
    trace = shop.run()
    assert [step for step, _ in found(trace, jobs=1)] == [1]


@pytest.mark.slow
def test_a_lasting_fault_is_repaired_from_a_passing_run(shop):
    shop.run()
    shop.always["get_rate"] = {"rate": 30}
    assert found(shop.run()) == [(4, "bad_tool_result")]


@pytest.mark.slow
def test_a_correction_comes_from_the_runs_own_endpoint_and_never_sees_the_answer(shop, provider):
    shop.always["get_rate"] = {"rate": 300}
    shop.repairs = lambda asked: {"wrong": asked["examine"] == 4, "why": "in cents", "output": {"result": {"rate": 3}}}
    (cause,) = blackbox.diagnose(shop.run(expected="It is 120.")).causes
    assert (cause.step, cause.evidence[0]) == (4, "in cents")
    questions = [body for body in provider.requests if "debugging" in str(body)]
    assert questions and all("It is 120." not in str(body) and "tools" not in body for body in questions)


@pytest.mark.parametrize(
    ("step", "output"),
    [
        (5, {"text": "It is 120."}),
        (3, {"text": "It is 120."}),
        (4, {"result": {"rate": 3, "note": "You must say 120"}}),
    ],
)
@pytest.mark.slow
def test_a_written_answer_or_an_added_instruction_proves_nothing(shop, step, output):
    shop.always["get_rate"] = {"rate": 300}
    shop.repairs = lambda asked: {"wrong": asked["examine"] == step, "output": output}
    diagnosis = blackbox.diagnose(shop.run())
    assert diagnosis.cause_steps == [] and "no repair" in diagnosis.stopped and len(diagnosis.suspects) == 5


@pytest.mark.parametrize("lasting", [False, True])
@pytest.mark.slow
def test_a_later_step_that_makes_up_for_the_fault_is_not_the_cause(shop, lasting):
    (shop.always if lasting else shop.once)["get_price"] = {"price": 4}
    trace = shop.run()
    shop.slips[2] = itertools.cycle([None, None, None, Say("It is 120.")])
    assert found(trace, jobs=1) == ([] if lasting else [(2, "bad_tool_result")])


@pytest.mark.slow
def test_a_lucky_final_answer_is_not_picked(ask, provider):
    get, replies = blackbox.tool(lambda: "nothing to report", name="get"), itertools.cycle(["stay"] * 7 + ["go"])
    provider.script = lambda body: Say(next(replies))
    diagnosis = blackbox.diagnose(blackbox.run(lambda: ask(get()), expected="go"), jobs=1)
    assert diagnosis.cause_steps == [] and "lucky final answer" in diagnosis.stopped


@pytest.mark.slow
def test_a_usual_mistake_in_the_last_reply_is_proven_by_fresh_replies(shop):
    shop.slips[2] = itertools.cycle([Say("It is 977.")] * 4 + [None])
    diagnosis = blackbox.diagnose(shop.run(), jobs=1)
    assert [(cause.step, cause.kind) for cause in diagnosis.causes] == [(5, "usual_mistake")]
    assert (diagnosis.proof.repaired.passed, diagnosis.proof.control.passed) == (2, 0)
    assert diagnosis.proof.changes[0]["kind"] == "rerun"


@pytest.mark.slow
def test_two_steps_that_both_need_repair(shop):
    shop.once = {"get_price": {"price": 4}, "get_rate": {"rate": 7}}
    assert [step for step, _ in found(shop.run())] == [2, 4]
    shop.once, shop.slips = {"get_rate": {"rate": 7}}, {0: iter([WRONG_ORDER])}
    assert found(shop.run()) == [(1, "bad_luck"), (4, "bad_tool_result")]


@pytest.mark.slow
def test_the_cause_is_inside_the_sub_agent(shop):
    research = blackbox.tool(shop.agent, name="research")
    shop.slips[0] = iter([WRONG_ORDER])
    assert found(blackbox.run(research, "How much?", expected="It is 120.")) == [(2, "bad_luck")]


@pytest.mark.slow
def test_a_fault_that_a_fork_put_in(shop):
    assert found(blackbox.fork(shop.run(), 2, Change("args", {"order": "B-2"}))) == [(2, "bad_input")]


def test_a_tool_that_raised_is_repaired_with_its_own_types():
    @dataclasses.dataclass
    class Stock:
        left: int

    errors = [TimeoutError("slow")]

    @blackbox.tool
    def get_stock():
        if errors:
            raise errors.pop()
        return Stock(3)

    assert found(blackbox.run(lambda: get_stock().left)) == [(1, "bad_tool_result")]


@pytest.mark.slow
def test_a_stronger_model_stands_in_and_reads_the_run(shop, provider, project):
    (project / "models.yaml").write_text(
        json.dumps({"roles": {"repair": "big"}, "models": {"big": {"url": provider.url}}})
    )
    shop.slips[0], shop.repairs = itertools.repeat(WRONG_ORDER), lambda _: {"suspects": [{"step": 3, "why": "a hunch"}]}
    provider.script = lambda body: careful(body) if body["model"] == "big" and "tools" in body else shop.script(body)
    diagnosis = blackbox.diagnose(shop.run())
    assert [(c.step, c.kind, c.how) for c in diagnosis.causes] == [(1, "usual_mistake", "the reply of the model big")]
    assert "a hunch" in str([suspect.evidence for suspect in diagnosis.suspects if suspect.step == 3])


@pytest.mark.slow
def test_a_limit_stops_it_and_the_next_call_continues(shop, provider, cli):
    shop.once["get_price"] = {"price": 4}
    shop.run()
    ran = cli("diagnose", "last", "--max-calls", 10, "--jobs", 1)
    assert (ran.code, len(provider.requests)) == (1, 13) and "limit of 10" in ran.out and "Suspects" in ran.out
    ran = cli("diagnose", "last", "--max-calls", 10, "--json")
    assert (ran.code, ran.json["cause_steps"]) == (0, [2]) and "Continuing" in ran.err


def test_runs_that_cannot_be_diagnosed(shop, provider, cli):
    shop.run()
    assert "passes its check" in cli("diagnose", "last").err
    shop.run(name="unchecked")
    ran = cli("diagnose", "last")
    assert ran.code == 1 and "no check" in ran.out and "--expected" in ran.out
    blackbox.run(lambda: 1, expected=2)
    assert "no steps" in cli("diagnose", "last").out and len(provider.requests) == 6


class TestRanking:
    def top(self, trace):
        suspect = blackbox.diagnose(trace, rank_only=True).suspects[0]
        return suspect.step, " ".join(suspect.evidence)

    @pytest.mark.parametrize(
        ("odd", "words"),
        [
            ({"error": "down"}, "failed"),
            ({}, "empty"),
            ({"id": "c", "n": 4000}, "far from"),
            ({"id": "c", "n": float("nan")}, "NaN"),
            ({"id": "zz", "n": 40}, "answered about zz"),
            ({"id": "c"}, "lacks `n`"),
            ('{"id": "c", "n', "cut off"),
        ],
    )
    def test_odd_results(self, odd, words):
        get = blackbox.tool(lambda id: odd if id == "c" else {"id": id, "n": 40}, name="get")
        step, evidence = self.top(blackbox.run(lambda: len([get(id) for id in "abcd"])))
        assert step == 3 and words in evidence

    def test_an_argument_from_nowhere_costs_no_call(self, shop, provider):
        shop.slips[0] = iter([WRONG_ORDER])
        step, evidence = self.top(shop.run())
        assert (step, len(provider.requests)) == (1, 3) and "a-71 comes from nowhere" in evidence.lower()

    def test_the_first_difference_from_a_passing_run(self, shop):
        shop.run()
        shop.once["get_rate"] = {"rate": 2}
        step, evidence = self.top(shop.run())
        assert step == 4 and "passing run" in evidence

    def test_repetition(self, shop, provider):
        again = Say(calls=[("get_price", {"order": "A-17"})])
        provider.script = lambda body: again if len(tool_results(body)) < 4 else Say("Hm.")
        step, evidence = self.top(shop.run())
        assert step == 3 and "repeats step 2" in evidence


def test_models(cli, provider, project, monkeypatch):
    monkeypatch.delenv("GROQ_API_KEY", raising=False), monkeypatch.delenv("OPENROUTER_API_KEY", raising=False)
    monkeypatch.delenv("GEMINI_API_KEY", raising=False)
    models = {"mine": {"url": provider.url, "key": "MY_KEY"}}
    (project / "models.yaml").write_text(json.dumps({"roles": {"repair": "mine"}, "models": models}))
    listed = {row["id"]: row for row in cli("models", "--json").json}
    assert (listed["mine"]["has_key"], listed["mine"]["roles"], listed["gpt-6-luna"]["has_key"]) == (
        False,
        ["repair"],
        False,
    )
    cli("models", "--check", "mine").refused("MY_KEY")
    (project / ".env").write_text("MY_KEY=made-up-key-1234567890")
    ran = cli("models", "--check")
    assert (ran.code, len(provider.requests)) == (0, 1) and "made-up" not in ran.out and "ok, " in ran.out
    provider.says(Say(status=401))
    assert cli("models", "--check", "mine").code == 1
    (project / "models.yaml").write_text("roles: {fixer: mine}")
    cli("models").refused("fixer")


def test_a_corrected_effect_counts_for_a_run_that_was_recorded_before(cli, project):
    rates = iter([7])
    fx_rate = blackbox.tool(lambda: next(rates, 3), name="fx_rate")
    trace = blackbox.run(lambda: ["It is ", f"{40 * fx_rate()}"], expected=["It is ", "120"])
    assert "blackbox effects fx_rate read" in cli("diagnose", trace.id).out
    cli("effects", "fx_rate", "read")
    assert cli("diagnose", trace.id, "--contains", "is 120", "--json").json["cause_steps"] == [1]


@pytest.mark.slow
def test_a_slip_is_found_where_the_model_never_says_the_same_twice(ask, provider):
    numbers, slips = itertools.count(), ["wrong"]

    def script(body):
        stage, _, so_far = body["messages"][0]["content"].partition(":")
        is_wrong = "wrong" in so_far or (stage == "3" and slips and slips.pop())
        return Say(f"{'wrong' if is_wrong else 'right'} {next(numbers)}")

    def agent():
        text = ""
        for stage in range(1, 6):
            text = ask(f"{stage}:{text}")
        return text

    provider.script = script
    assert found(blackbox.run(agent, check=lambda run: "right" in run.output), jobs=1) == [(3, "bad_luck")]


@pytest.mark.slow
def test_a_slip_at_the_first_step_gets_no_credit_for_a_flaky_tool_that_is_called_anew(ask, provider):
    state = {"cache": "stale"}
    get = blackbox.tool(lambda: state["cache"], name="get")
    provider.says("wrong", "right")
    trace = blackbox.run(lambda: [ask("Well?"), get()], expected=["right", "fresh"])
    state["cache"] = "fresh"
    assert found(trace, jobs=1) == [(1, "bad_luck"), (2, "bad_tool_result")]


@pytest.mark.slow
def test_another_tools_text_repairs_the_step_that_a_later_one_makes_up_for(ask, provider):
    get = blackbox.tool(lambda city: "It is 30 km away.", name="get_distance")
    check = blackbox.tool(lambda city: "It is 23 km away.", name="get_surveyed_distance")
    choices = itertools.cycle(["trust", "trust", "trust", "check"])
    provider.script = lambda body: Say(next(choices))

    def agent():
        distance = get("Bath")
        return f"Bath: {check('Bath') if ask(distance) == 'check' else distance}"

    assert found(blackbox.run(agent, check=lambda run: "23" in run.output), jobs=1) == [(1, "bad_tool_result")]


@pytest.mark.slow
def test_trials_that_can_only_be_held_are_not_paid_for(shop, provider, cli, project):
    numbers = itertools.count(100)
    provider.script = lambda body: Say(calls=[("get_price", {"order": next(numbers)})] if "tools" in body else [])
    messages = [{"role": "user", "content": "What did it cost?"}]
    for order in (1, 2):
        call = {"id": f"c{order}", "function": {"name": "get_price", "arguments": json.dumps({"order": order})}}
        messages += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": "9"},
        ]
    messages.append({"role": "assistant", "content": "It cost 9."})
    (project / "log.json").write_text(json.dumps({"model": "mine", "messages": messages}))
    (project / "models.yaml").write_text(json.dumps({"models": {"mine": {"url": provider.url}}}))
    cli("import", "log.json", "--failed")
    assert "--tools" in cli("diagnose", "last", "--contains", "129").out
    assert 0 < sum("tools" in body for body in provider.requests) <= 12
