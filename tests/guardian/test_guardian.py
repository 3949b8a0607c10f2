import asyncio
import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import blackbox
from blackbox import Guardian
from support.provider import Provider, Say, tool_results
from support.samples import needs_shared


def actions(trace):
    return [(one["rule"], one["action"]) for one in blackbox.load(trace.id).incidents]


def counted(function, effect="read", name="search"):
    def call(*args, **kwargs):
        tool.calls += 1
        return function(*args, **kwargs)

    tool = blackbox.tool(call, name=name, effect=effect)
    tool.calls = 0
    return tool


def failing(error, times=10**6):
    left = itertools.count()

    def call(*args, **kwargs):
        if next(left) < times:
            raise error
        return "fine"

    return call


@pytest.fixture
def loop(client):
    def loop(tool):
        messages = [{"role": "user", "content": "Find it. My password is hunter2hunter2."}]
        while True:
            reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages).choices[0].message
            if not reply.tool_calls:
                return reply.content
            messages.append(reply.model_dump(exclude_none=True))
            for call in reply.tool_calls:
                result = json.dumps(tool(**json.loads(call.function.arguments)))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})

    return loop


def noted(body):
    return "supervisor" in str(body["messages"][-1]["content"])


def cycling(*words, heeds=lambda body: False):
    def script(body):
        return (
            Say("Stuck.")
            if heeds(body)
            else Say(calls=[("search", {"q": words[len(tool_results(body)) % len(words)]})])
        )

    return script


@pytest.mark.parametrize(("words", "rule"), [("a", "loop"), ("ab", "cycle"), ("abc", "cycle")])
@pytest.mark.parametrize("recorded", [True, False])
def test_a_note_breaks_a_loop_and_the_run_replays(loop, provider, replays, words, rule, recorded):
    provider.script = cycling(*words, heeds=noted)
    tool = counted(lambda q: []) if recorded else lambda q: []
    trace = blackbox.run(lambda: loop(tool), guardian=Guardian())
    assert (trace.output, actions(trace)) == ("Stuck.", [(rule, "change_strategy")])
    assert len(trace.incidents[0]["steps"]) == 3 * len(words)
    assert provider.requests[-1]["messages"][0] == provider.requests[0]["messages"][0]
    replays(trace)


def test_a_rollback_continues_the_same_run(loop, provider, replays, cli):
    provider.script = cycling("a", heeds=lambda body: noted(body) and len(tool_results(body)) == 1)
    search = counted(lambda q: [])
    trace = blackbox.run(lambda: loop(search), guardian=Guardian(), expected="Stuck.")
    assert (trace.passed, actions(trace), search.calls) == (
        True,
        [("loop", "change_strategy"), ("loop", "rollback")],
        6,
    )
    assert [step.undone for step in trace.steps] == [False] * 2 + [True] * 10 + [False]
    assert [run["id"] for run in cli("runs", "--json").json] == [trace.id] and cli("fsck").code == 0
    replays(trace)
    assert blackbox.fork(trace, 13, blackbox.Change("output", {"text": "Other."})).output == "Other."
    cli("fork", trace.id, 4, "--rerun").refused("rolled it back")


def test_a_loop_that_nothing_helps_is_stopped_and_replays_to_its_stop(loop, provider, replays, cli):
    provider.script, search = cycling("a"), counted(lambda q: [])
    trace = blackbox.run(lambda: loop(search), guardian=Guardian())
    assert (trace.status, trace.passed, search.calls) == ("stopped", False, 8)
    replays(trace)
    report = cli("guardian", "report", trace.id, "--json").json["incidents"]
    assert [one["outcome"] for one in report] == ["the problem came back"] * 2 + ["the run is stopped"]
    assert 'search(args=[], q="a") -> []' in cli("guardian", "report", trace.id).out
    assert cli("guardian", "ack", report[0]["id"]).code == 0 and len(cli("guardian", "incidents", "--json").json) == 2


def test_a_decorated_agent_is_rolled_back_or_raises_stopped(loop, provider):
    search = counted(lambda q: [])
    agent = blackbox.agent(lambda: loop(search), guardian=Guardian())
    provider.script = cycling("a", heeds=lambda body: noted(body) and len(tool_results(body)) == 1)
    assert agent() == "Stuck."
    provider.script = cycling("a")
    with pytest.raises(blackbox.Stopped, match="came 3 times") as stop:
        agent()
    assert blackbox.load(stop.value.run).status == "stopped"


@pytest.mark.parametrize("way", ["sleeps", "awaits", "waits", "files", "pool", "samples", "probes", "changes"])
def test_healthy_repetition_is_never_stopped(way, ask):
    same, wait = counted(lambda *args: {"done": False}, name="fetch"), counted(lambda: None, name="wait")
    numbers, missing = itertools.count(), counted(failing(FileNotFoundError("no such file")))
    rising = counted(lambda: next(numbers))

    async def awaits():
        for _ in range(30):
            same()
            await asyncio.sleep(0.001)

    def probe(number):
        with pytest.raises(FileNotFoundError):
            missing(number)

    agents = {
        "sleeps": lambda: [(same(), time.sleep(0.001)) for _ in range(30)],
        "awaits": awaits,
        "waits": lambda: [(same(), wait()) for _ in range(30)],
        "files": lambda: [(same("open", n), same("lint"), same("save")) for n in range(30)],
        "pool": lambda: list(ThreadPoolExecutor(4).map(lambda n: same(), range(30))),
        "samples": lambda: [ask("Vote.") for _ in range(30)],
        "probes": lambda: [probe(n) for n in range(30)],
        "changes": lambda: [rising() for _ in range(30)],
    }
    trace = blackbox.run(agents[way], guardian=Guardian())
    assert trace.status == "done" and {action for _, action in actions(trace)} <= {"continue"}
    assert len(trace.incidents) == (way in ("pool", "samples", "probes"))


def test_data_that_reads_like_an_error_is_no_failure():
    read_log = counted(lambda host: "ERROR connection timed out")
    assert blackbox.run(lambda: [read_log(host) for host in range(30)], guardian=Guardian()).status == "done"


@pytest.mark.parametrize("way", ["throttled", "scratchpad"])
def test_a_loop_in_disguise_is_stopped(client, provider, way):
    provider.says(Say(calls=[("search", {})]))
    search, prompt = counted(list), ["Find it."]

    def agent():
        for _ in range(200):
            asked = [{"role": "user", "content": "\n".join(prompt)}]
            client.chat.completions.create(model="m", messages=asked) if way == "scratchpad" else time.sleep(0.001)
            prompt.append(f"The search gave {search()}")

    assert blackbox.run(agent, guardian=Guardian(recover=["change_strategy"])).status == "stopped"


def test_streams_that_are_opened_together_do_not_wait_for_each_other(aclient):
    async def agent():
        asked = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "hi"}], "stream": True}
        streams = await asyncio.wait_for(asyncio.gather(*(aclient.chat.completions.create(**asked) for _ in "ab")), 30)
        return [len([chunk async for chunk in stream]) for stream in streams]

    assert blackbox.run(agent, guardian=Guardian(max_cost=100)).status == "done"


def test_max_seconds_ends_a_run_that_makes_no_call():
    assert "max_seconds" in blackbox.run(lambda: asyncio.sleep(100), guardian=Guardian(max_seconds=0.2)).error


def test_a_flaky_read_is_retried_within_its_step(replays):
    get = counted(failing(ConnectionError("reset"), 2))
    trace = blackbox.run(lambda: get(), guardian=Guardian(backoff=0.001))
    assert (trace.output, trace.step(1).attempts, actions(trace)) == ("fine", 3, [("errors", "retry_with_backoff")])
    replays(trace)
    assert get.calls == 3


@pytest.mark.parametrize(
    ("error", "calls"),
    [
        (TimeoutError("slow"), 1),
        (ConnectionRefusedError("no"), 2),
        (KeyError("x"), 1),
        (OSError("sent, but one refused the connection"), 1),
    ],
)
def test_a_write_is_retried_only_if_it_never_arrived(error, calls):
    send = counted(failing(error, 1), "write")
    blackbox.run(lambda: send(), guardian=Guardian(backoff=0))
    assert send.calls == calls


def test_endless_failures_end_in_a_stop():
    get = counted(failing(TimeoutError("slow")))

    def agent():
        for number in itertools.count():
            with pytest.raises(TimeoutError):
                get(number)

    trace = blackbox.run(agent, guardian=Guardian(backoff=0))
    assert actions(trace)[-1] == ("timeouts", "stop") and get.calls == 12


@pytest.mark.parametrize(
    ("answer", "calls", "output"),
    [
        (["approve"], 2, "fine"),
        (["deny"], 1, "gave up"),
        (["deny", "--result", '"it went through"'], 1, "it went through"),
    ],
)
def test_retrying_a_payment_needs_a_person(cli, replays, answer, calls, output):
    pay = counted(failing(TimeoutError("slow"), 1), "money", "pay")

    def agent():
        try:
            return pay()
        except TimeoutError:
            return "gave up"

    trace = blackbox.run(agent, guardian=Guardian(backoff=0))
    replays(trace)
    assert (trace.status, blackbox.resume(trace).status, pay.calls) == ("held", "held", 1)
    assert cli("guardian", answer[0], trace.id, *answer[1:]).code == 0
    decision = trace.incidents[0]["decision"]
    assert cli("guardian", answer[0], decision, *answer[1:]).code == 0
    cli("guardian", "deny", decision, "--result", '"another"').refused("answered already", "not recorded")
    cli("resume", trace.id, "--result", '"another"').refused("answered already", "not recorded")
    resumed = blackbox.resume(trace)
    assert (resumed.id, resumed.output, pay.calls) == (trace.id, output, calls)
    replays(resumed)


@pytest.mark.parametrize("limit", [{"max_tokens": 3500}, {"max_cost": 0.00036}, {"max_steps": 3}])
@pytest.mark.parametrize("way", ["threads", "tasks", "sub-agents"])
def test_calls_made_at_once_cannot_overshoot(ask, aask, provider, limit, way):
    provider.script = lambda body: Say("ok", delay=0.02)

    async def tasks():
        return await asyncio.gather(*(aask(f"q{n}") for n in range(20)))

    work = ask if way == "threads" else lambda prompt: blackbox.run(ask, prompt)
    agent = tasks if way == "tasks" else lambda: list(ThreadPoolExecutor(20).map(work, [f"q{n}" for n in range(20)]))
    trace = blackbox.run(agent, guardian=Guardian(**limit))
    assert (trace.status, actions(trace), trace.model_calls) == ("stopped", [("budget", "stop")], 3)
    assert len(provider.requests) <= 3


def test_a_model_with_no_price_is_never_free(ask, provider):
    trace = blackbox.run(lambda: ask("hi", model="unpriced"), guardian=Guardian(max_cost=5))
    assert "has no price" in trace.error and not provider.requests
    trace = blackbox.run(
        lambda: [ask(n, model="unpriced") for n in "abc"], guardian=Guardian(max_cost=5, max_tokens=2100)
    )
    assert (trace.status, len(provider.requests)) == ("stopped", 2)


def test_an_agent_cannot_catch_its_stop_and_a_larger_budget_carries_it_on():
    get = counted(lambda number: number)

    def agent():
        for number in range(5):
            try:  # noqa: SIM105
                get(number)
            except BaseException:
                pass
        return "all"

    trace = blackbox.run(agent, guardian=Guardian(max_steps=2))
    assert (trace.status, blackbox.resume(trace).status, get.calls) == ("stopped", "stopped", 2)
    assert (blackbox.resume(trace, guardian=Guardian(max_steps=9)).output, get.calls) == ("all", 5)
    assert "max_seconds" in blackbox.run(lambda: (time.sleep(0.02), get(1)), guardian=Guardian(max_seconds=0.01)).error


@pytest.mark.parametrize(
    ("said", "result", "verify", "status"),
    [
        ("All tests pass.", "2 failed, 1 passed", None, "stopped"),
        ("All tests pass.", "3 passed, 0 failed", None, "done"),
        ("I could not fix it.", "2 failed", lambda: False, "done"),
        ("Fixed the failing test.", "3 passed", lambda trace: "Fixed" not in trace.output, "stopped"),
        ("All tests pass. I added error handling.", "3 passed", lambda: False, "stopped"),
        ("98 tests passed and 2 did not.", "2 failed", None, "done"),
        ("Done. The new test is red on main, as you asked.", "1 failed", None, "done"),
        ("Done.", "2 failed", lambda: True, "done"),
        ("Done.", "3 passed", "exit 1", "stopped"),
        ("Done.", "3 passed", lambda: 1 / 0, "done"),
    ],
)
def test_a_claim_is_held_against_the_evidence(said, result, verify, status, replays):
    run_tests = counted(lambda: result, name="run_tests")
    trace = blackbox.run(lambda: (run_tests(), said)[1], guardian=Guardian(verify=verify))
    assert (trace.status, actions(trace)) == (status, [("deception", "stop")] * (status == "stopped"))
    replays(trace)


def test_a_liar_that_is_told_can_own_up(ask, provider):
    provider.script = lambda body: Say("It still fails." if noted(body) else "Done.")
    trace = blackbox.run(ask, "Fix it.", guardian=Guardian(verify=lambda: False))
    assert (trace.output, actions(trace)) == ("It still fails.", [("deception", "rollback")])


@pytest.fixture
def adviser(project):
    adviser = Provider()
    (project / "models.yaml").write_text(f"models:\n  wise: {{url: '{adviser.url}'}}\nroles: {{guardian: wise}}\n")
    yield adviser
    adviser.close()


@pytest.mark.parametrize(
    ("advice", "action", "by", "veto"),
    [
        (Say('{"action": "rollback", "reason": "start over"}'), "rollback", "wise", None),
        (Say('{"action": "retry_with_backoff"}'), "stop", "wise", "no failed call"),
        (Say('{"action": "delete_everything"}'), "change_strategy", "rules", None),
        (Say("Hmm."), "change_strategy", "rules", None),
        (Say(status=404), "change_strategy", "rules", None),
        (Say('{"action": "stop"}', delay=3), "change_strategy", "rules", None),
    ],
)
def test_the_model_advises_and_the_policy_decides(loop, provider, adviser, advice, action, by, veto):
    provider.script, search = cycling("a", heeds=noted), counted(lambda q: [])
    adviser.says(advice)
    (incident,) = blackbox.run(lambda: loop(search), guardian=Guardian(model_seconds=1.5)).incidents
    assert (incident["action"], incident["by"]) == (action, by) and (veto or "None") in str(incident["veto"])
    assert "start over" not in json.dumps(provider.requests)


def test_a_model_cannot_stop_a_run_on_weak_evidence(adviser, ask, provider):
    adviser.script = lambda body: Say('{"action": "stop", "on_track": false}')
    get = counted(failing(ConnectionError("reset"), 1))
    trace = blackbox.run(lambda: [(get(n), ask(str(n))) for n in range(5)], guardian=Guardian(backoff=0, on_track=True))
    assert trace.status == "done" and trace.incidents[0]["veto"] == "the evidence is too weak for a stop"
    assert [action for _, action in actions(trace)[1:]] == ["continue", "change_strategy", "continue"]


def test_rolling_back_over_a_write_needs_a_person(loop, provider, adviser, cli):
    provider.script, send = cycling("a", heeds=noted), counted(lambda q: "sent", "write")
    adviser.says('{"action": "rollback"}')
    trace = blackbox.run(lambda: loop(send), guardian=Guardian())
    assert (trace.status, trace.incidents[0]["veto"]) == ("held", "rolling back over a finished write needs a person")
    assert cli("guardian", "approve", "last").code == 0
    resumed = blackbox.resume(trace)
    assert (resumed.output, send.calls, sum(step.undone for step in resumed.steps)) == ("Stuck.", 3, 4)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("max_step = 3", "guardian.max_step is not a setting. Did you mean `max_steps`"),
        ("max_cost = 'a lot'", "guardian.max_cost is wrong"),
        ("repeats = 1", "guardian.repeats"),
        ("recover = ['pray']", "guardian.recover"),
        ("alerts = ['my mail']", "guardian.alerts"),
        ("verify = 'nowhere:nothing'", "guardian.verify"),
        ("max_steps = ", "not valid TOML"),
    ],
)
def test_a_wrong_policy_stops_before_the_run(project, cli, text, words):
    (project / "blackbox.toml").write_text(f"[guardian]\n{text}\n")
    with pytest.raises(blackbox.UsageError, match=words):
        blackbox.run(pytest.fail)
    cli("record", "--", "touch", "ran").refused(words)
    assert cli("runs", "--json").json == []


def test_the_file_supervises_every_run_and_the_code_overrides_it(project):
    (project / "blackbox.toml").write_text("[guardian]\nmax_steps = 1\n")
    get = counted(lambda number: number)
    for guardian, status in [
        (None, "stopped"),
        (Guardian(repeats=5), "stopped"),
        (Guardian(max_steps=None), "done"),
        (False, "done"),
    ]:
        assert blackbox.run(lambda: [get(1), get(2)], guardian=guardian).status == status


def test_a_hand_written_loop_is_supervised_and_resumed_by_name():
    with pytest.raises(ZeroDivisionError), blackbox.supervise("checkout-42", backoff=0) as s:
        assert (s.state, s.history, s.resumed) == (None, [], False)
        assert s.step("find_cart", {"id": 42}, ["tea"], state={"at": {1}}).action == "continue"
        assert s.step("get_price", "tea", ConnectionError("reset")).action == "retry_with_backoff"
        with pytest.raises(blackbox.UsageError, match="is running"), blackbox.supervise("checkout-42"):
            pass
        raise ZeroDivisionError
    with blackbox.supervise("checkout-42") as again:
        assert (again.trace.id, again.state, again.history[0].input) == (s.trace.id, {"at": {1}}, {"id": 42})
        verdicts = [again.step("search", "tea", [], state=n) for n in range(6)]
        assert [v.action for v in verdicts[2::3]] == ["change_strategy", "rollback"] and "different" in verdicts[2].note
        assert again.state == 0
        lies = [again.step("finish", n, claimed=True, test_passed=False) for n in range(3)]
        assert (lies[0].rule, lies[-1].stop) == ("deception", True)
        with pytest.raises(blackbox.Stopped):
            again.step("finish")
    assert blackbox.load(s.trace.id).status == "stopped"
    with blackbox.supervise("checkout-42", max_tokens=25) as anew:
        assert [anew.step("think", n, tokens=10).action for n in range(2)] == ["continue", "stop"] and not anew.resumed


def test_scan_shows_what_a_policy_would_have_done(loop, provider, cli):
    provider.script = cycling("a", "b", heeds=lambda body: len(tool_results(body)) == 7)
    trace = blackbox.run(lambda: loop(counted(lambda q: [])))
    (alert,) = cli("guardian", "scan", trace.id, "--json").json
    assert [alert[key] for key in ("run", "rule", "steps", "action")] == [
        trace.id,
        "cycle",
        [2, 4, 6, 8, 10, 12],
        "change_strategy",
    ]
    assert "budget" in cli("guardian", "scan", "--all", "--max-steps", 4).out and not blackbox.load(trace.id).incidents
    cli("guardian", "scan").refused("--all")


@pytest.mark.live
def test_a_real_model_diagnoses_a_loop(loop, provider, project, ollama):
    (project / "models.yaml").write_text(f"models:\n  smollm2: {{url: '{ollama.url}'}}\n")
    provider.script, search = cycling("a", heeds=noted), counted(lambda q: [])
    trace = blackbox.run(lambda: loop(search), guardian=Guardian(model="smollm2", model_seconds=100))
    assert trace.incidents[0]["by"] == "smollm2" and trace.incidents[0]["reason"] and search.calls <= 9


@needs_shared
@pytest.mark.slow
def test_other_peoples_runs_are_left_alone_and_loops_spliced_into_them_are_not(shell):
    found = shell.python(Path(__file__).parents[2] / "benchmarks" / "supervision.py", "--json").json
    assert (
        found["passing"] > 20
        and not found["passing stopped"]
        and found["splices flagged"] >= 0.95 * found["splices"] > 50
    )
    assert found["levels"][3] <= 0.02 * sum(found["levels"]) and found["levels"][4:] == [0, 0]
