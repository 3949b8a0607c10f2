import asyncio
import itertools
import json
import os
import queue
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import blackbox
from blackbox import Change
from support.agents import result
from support.provider import Say
from support.shop import careful
from support.witness import Witness

pytestmark = pytest.mark.slow

RIGHT = result({"price": 40})
forking = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")


@pytest.fixture
def failed(shop):
    shop.once["get_price"] = {"price": 4}
    return shop.run()


def counts(proof):
    return proof.verdict, str(proof.repaired), str(proof.control)


def test_a_clean_repair_takes_five_of_five(failed, provider, cli):
    proof = blackbox.prove(failed, 2, RIGHT)
    assert counts(proof) == ("proven", "5 of 5", "0 of 5") and 0 < proof.p_value < 0.01 and proof.interval[0] > 0.3
    # Neither arm is served a model call after the step, though the control's requests are the recorded ones.
    assert proof.live_model_calls == len(provider.requests) - 3 == 20 and proof.cost == pytest.approx(20 * 0.0000945)
    assert [len(cli("runs", "--json", *flags).json) for flags in ([], ["--all"])] == [1, 11]
    assert "Proven" in cli("show", "last").out and cli("show", "last", "--json").json["proofs"][0]["step"] == 2
    assert blackbox.replay(proof.repaired.runs[0], agent=failed.target.agent).passed and cli("fsck").code == 0


def test_a_useless_repair_is_refuted(failed):
    assert blackbox.prove(failed, 2, result({"price": 5}), min_gain=0.5).verdict == "refuted"


def test_a_failure_that_a_retry_cures_is_not_reproduced(shop):
    shop.slips[2] = iter([Say("It is 1.")])
    assert blackbox.prove(shop.run(), 4, result({"rate": 3, "note": "x"}), min_gain=0.5).verdict == "not_reproduced"


def test_rewording_a_prompt_gets_no_credit_for_re_rolling_it(shop):
    shop.slips[2] = iter([Say("It is 1.")])
    trace = shop.run()
    messages = trace.step(5).input["messages"]
    messages[0]["content"] += " "
    for change in (Change("messages", messages), Change("model", "gpt-4o")):
        assert blackbox.prove(trace, 5, change, min_gain=0.5).verdict == "not_reproduced"
    assert blackbox.prove(trace, 5, Change("rerun")).verdict == "proven"


def test_both_arms_distrust_reads_after_a_write():
    stale = [True]
    save = blackbox.tool(lambda: "saved", name="save")
    get = blackbox.tool(lambda: "old" if stale and stale.pop() else "new", name="get")
    trace = blackbox.run(lambda: [save(), get()][1], expected="new")
    assert blackbox.prove(trace, 1, result("saved."), min_gain=0.5).verdict == "not_reproduced"


def test_model_calls_inside_later_tools_are_not_served(ask, provider):
    get, research = blackbox.tool(lambda: 1, name="get"), blackbox.tool(lambda: ask("q"), name="research")
    provider.says("bad", "good")
    trace = blackbox.run(lambda: [get(), research()][1], expected="good")
    assert blackbox.prove(trace, 1, result(2), min_gain=0.5).verdict == "not_reproduced"


@pytest.mark.parametrize(("value", "verdict"), [(2, "proven"), (3, "refuted")])
def test_with_no_live_call_one_run_each_is_exact(value, verdict):
    proof = blackbox.prove(blackbox.run(blackbox.tool(lambda: 1, name="get"), expected=2), 1, result(value))
    assert (proof.verdict, proof.exact, proof.repaired.trials, proof.control.trials) == (verdict, True, 1, 1)


def test_a_random_draw_past_the_recording_is_not_exact():
    get = blackbox.tool(lambda: 0, name="get")
    trace = blackbox.run(lambda: get() and random.random() < 2, expected=True)
    assert counts(blackbox.prove(trace, 1, result(1))) == ("proven", "5 of 5", "0 of 5")


def test_a_run_that_raised_needs_no_check():
    get = blackbox.tool(lambda: 0, name="get")
    assert blackbox.prove(blackbox.run(lambda: 1 / get()), 1, result(1)).verdict == "proven"


class TestMoney:
    @pytest.fixture
    def trace(self, project):
        get = blackbox.tool(lambda: 4, name="get_price")
        pay = blackbox.tool(
            lambda amount: os.write(os.open("paid", os.O_CREAT | os.O_APPEND | os.O_WRONLY), b"x"), name="pay"
        )
        yield blackbox.run(lambda: pay(get()))
        assert (project / "paid").read_text() == "x"

    def test_a_held_call_is_judged_on_intent(self, trace):
        proof = blackbox.prove(trace, 1, result(40), allow=["pay"], check=lambda t: t.step(2).input["amount"] == 40)
        assert (proof.verdict, proof.judged_on_intent) == ("proven", True)

    @pytest.mark.parametrize(
        "judging", [{"expected": 2}, {"check": lambda t: t.output != 1}, {"check": lambda t: t.output > 1}]
    )
    def test_what_cannot_be_judged_is_counted_and_proves_nothing(self, trace, judging):
        proof = blackbox.prove(trace, 1, result(40), **judging)
        assert (proof.verdict, proof.repaired.unjudged) == ("inconclusive", 1) and "--stub pay" in proof.notes[0]

    def test_stubs_are_named(self, trace):
        assert blackbox.prove(trace, 1, result(40), expected=2, stubs={"pay": 2}).stubs == ["pay"]

    def test_neither_arm_nor_a_diagnosis_pays(self, trace):
        assert blackbox.prove(trace, 2, Change("args", {"amount": 9}), expected=2, allow=["pay"]).verdict != "proven"
        assert blackbox.diagnose(trace, expected=2, allow=["pay"]).cause_steps == []


def test_a_trial_that_the_provider_broke_is_run_again(failed, provider):
    numbers, refusal = itertools.count(), Say(status=503, headers={"x-should-retry": "false"})
    provider.script = lambda body: refusal if next(numbers) in (1, 4, 9) else careful(body)
    assert counts(blackbox.prove(failed, 2, RIGHT)) == ("proven", "5 of 5", "0 of 5")
    provider.says(Say(status=401))
    proof = blackbox.prove(failed, 2, RIGHT)
    assert proof.verdict == "inconclusive" and "401" in proof.reason


@forking
def test_a_trial_whose_worker_died_is_run_again(provider, ask):
    get = blackbox.tool(lambda: 1, name="get")
    provider.says("die", "live")

    def agent():
        if (value := get()) == 2 and ask("Now?") == "die":
            os._exit(1)
        return value

    proof = blackbox.prove(blackbox.run(agent, expected=2), 1, result(2))
    assert (proof.verdict, len(provider.requests)) == ("proven", proof.to_json()["repaired"]["trials"] + 1)


@forking
def test_trials_share_neither_state_nor_luck():
    drawn = Witness()
    seen, rng, pool = [], random.Random(1), ThreadPoolExecutor(1)
    get = blackbox.tool(lambda: 0, name="get")

    @blackbox.tool
    def get_draw(value):
        drawn.append((rng.random(), len(seen)))
        seen.append(value)
        return value

    trace = blackbox.run(lambda: pool.submit(get_draw, get()).result(), expected=1)
    assert blackbox.prove(trace, 1, result(1)).verdict == "proven"
    draws, lengths = zip(*drawn[1:], strict=True)
    assert (len(set(draws)), set(lengths), seen) == (5, {1}, [0])


def test_without_fork_trials_run_in_this_process(failed, monkeypatch, project):
    monkeypatch.delattr(os, "fork", raising=False)
    proof = blackbox.prove(failed, 2, RIGHT)
    assert counts(proof) == ("proven", "5 of 5", "0 of 5") and "one at a time" in proof.notes[0]
    later = blackbox.run(lambda: (project / "result.txt").write_text("1"))
    assert list(later.ground["wrote"]) == ["result.txt"]


def test_an_agent_that_needs_an_older_thread_still_gets_its_proof():
    jobs, answers, get = queue.Queue(), queue.Queue(), blackbox.tool(lambda: 1, name="get")

    def work():
        while job := jobs.get():
            answers.put(job())

    threading.Thread(target=work, daemon=True).start()
    trace = blackbox.run(lambda: jobs.put(get) or answers.get(), expected=2)
    assert blackbox.prove(trace, 1, result(2)).verdict == "proven"
    jobs.put(None)


@pytest.mark.parametrize(("limit", "most"), [({"max_calls": 7}, 7), ({"max_cost": 0.001}, 10), ({"max_calls": 0}, 0)])
def test_limits_are_hard_and_the_next_call_continues(failed, provider, limit, most):
    cut = blackbox.prove(failed, 2, RIGHT, jobs=8, **limit)
    assert (cut.verdict, cut.finished) == ("inconclusive", False) and "limit" in cut.reason
    assert cut.live_model_calls == len(provider.requests) - 3 <= most and cut.cost <= 0.001
    whole = blackbox.prove(failed, 2, RIGHT)
    assert whole.verdict == "proven" and whole.repaired.runs[: cut.repaired.trials] == cut.repaired.runs
    assert whole.live_model_calls <= 20 - 4 * cut.repaired.trials
    assert blackbox.prove(failed, 2, RIGHT).live_model_calls == 20


def test_an_async_agent_in_a_running_loop(aask, provider):
    async def agent():
        return await asyncio.gather(aask("a"), aask("b"))

    async def main():
        provider.says("bad", "bad", "good")
        trace = await blackbox.arun(agent, check=lambda trace: trace.step(1).output["text"] == "good")
        return (await blackbox.aprove(trace, 1, Change("rerun"))).verdict, (await blackbox.adiagnose(trace)).cause_steps

    assert asyncio.run(main()) == ("proven", [1])


def test_the_command(failed, cli):
    ran = cli("prove", "last", 2, "--result", '{"price": 40}')
    assert ran.code == 0 and "Estimate: 10 to 80 trials, 20 to 160 model calls" in ran.err
    assert all(words in ran.out for words in ("Proven", "5 of 5", "0 of 5", "interval", "20 live model calls"))
    ran = cli("prove", "last", 2, "--rerun", "--max-calls", 2, "--json")
    assert (ran.code, ran.json["verdict"]) == (1, "inconclusive")


def test_a_shell_command_as_the_check(failed, cli):
    for command in ("grep -q 120", 'test "$BLACKBOX_OUTPUT" = "It is 120."', 'grep -q "It is 120" "$BLACKBOX_TRACE"'):
        assert cli("prove", "last", 2, "--result", '{"price": 40}', "--check", command).code == 0
    cli("prove", "last", 2, "--result", '{"price": 40}', "--check", "no-such-program").refused("could not run")
    assert "missing.txt" in cli("prove", "last", 2, "--result", '{"price": 40}', "--check", "grep 1 missing.txt").out


def test_writing_the_final_answer_by_hand_proves_nothing(failed):
    proof = blackbox.prove(failed, len(failed.steps), blackbox.Change("output", {"text": "It is 120."}))
    assert (proof.verdict, proof.repaired.passed) == ("inconclusive", 1)


def test_a_judge_as_the_check(failed, cli, provider, project):
    cli("prove", "last", 2, "--rerun", "--judge", "It is right").refused("roles")
    (project / "models.yaml").write_text(json.dumps({"roles": {"judge": "j"}, "models": {"j": {"url": provider.url}}}))
    provider.script = lambda body: (
        Say(f"```json\n{json.dumps({'passed': '120' in str(body)})}\n```") if body["model"] == "j" else careful(body)
    )
    ran = cli("prove", "last", 2, "--rerun", "--judge", "It is right")
    assert ran.code == 0 and "judge model j" in ran.out and "30 live model calls" in ran.out


def test_bad_input(shop, cli, provider):
    shop.run(name="unchecked")
    cli("prove", "last", 2, "--rerun").refused("no check", "--expected", "--check")
    for flags in (["--alpha", 2], ["--jobs", 0], ["--max-calls", -1], ["--max-cost", "nan"]):
        cli("prove", "last", 2, "--rerun", "--contains", "x", *flags).refused("must be")
    cli("prove", "last", 1, "--model", "mystery", "--contains", "x", "--max-cost", 1).refused("no price")
    cli("prove", "last", 9, "--rerun").refused("no step 9")
    with pytest.raises(blackbox.Divergence):
        blackbox.prove("last", 4, Change("rerun"), contains="x", agent=lambda _: shop.agent("Another question"))
    assert len(provider.requests) == 3 and len(cli("runs", "--all", "--json").json) == 1


@forking
def test_ctrl_c_keeps_the_trials(shell, provider):
    shell.write(
        "agent.py",
        """
        import blackbox, openai
        client, get = blackbox.wrap(openai.OpenAI()), blackbox.tool(lambda: "bad", name="get")

        def agent():
            print("noise")
            reply = client.chat.completions.create(model="m", messages=[{"role": "user", "content": get()}])
            return reply.choices[0].message.content

        blackbox.run(agent, check=lambda trace: "good" in trace.output)
        """,
    )
    shell.record("agent.py")
    provider.script = lambda body: Say(str(body), delay=30 * (len(provider.requests) == 8))
    command = ("-m", "blackbox_cli", "prove", "last", 1, "--result", '"good"', "--jobs", 1, "--json")
    process = shell.start(*command)
    while len(provider.requests) < 8 and process.poll() is None:
        time.sleep(0.02)
    process.send_signal(signal.SIGINT)
    assert "kept" in process.communicate()[1] and process.returncode == 130
    proof = shell.python(*command).json
    assert (proof["verdict"], proof["live_model_calls"]) == ("proven", 4)


def test_a_trial_sets_off_no_lazy_import(shell, project):
    shell.write("lazy.py", "def __getattr__(name): return open('asked', 'a').write(name + ' ')")
    shell.write(
        "agent.py",
        """
        import lazy, blackbox

        get_rate = blackbox.tool(lambda: 7, name="get_rate")
        trace = blackbox.run(lambda: get_rate(), expected=3)
        open("asked", "w").close()
        print(blackbox.prove(trace, 1, blackbox.Change("output", {"result": 3})).verdict)
        """,
    )
    assert shell.record("agent.py").out == "proven\n"
    assert [name for name in (project / "asked").read_text().split() if not name.startswith("__")] == []
