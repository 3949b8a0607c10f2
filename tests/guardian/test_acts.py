"""A person's acts name their target: the same act again is harmless, and one on something newer is refused."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import blackbox
from blackbox.demo import research
from blackbox.evidence import Gate, read_board, read_history
from blackbox.guardian import answer_decision, list_paused_runs
from blackbox.store import Store, heartbeats
from blackbox.trace import UsageError
from support.processes import until

pytestmark = pytest.mark.slow


def at_once(times, request):
    with ThreadPoolExecutor(times) as pool:
        return list(pool.map(lambda _: request(), range(times)))


def test_an_answer_is_recorded_once_and_a_result_never_comes_with_an_approval(payments, serve, cli):
    first, _ = payments.in_doubt("ann", "bob")
    server, route = serve(), f"/api/decisions/{first}"
    refusal = server.post(route, json={"choice": "approve", "result": "ch_1"})
    assert refusal.status_code == 400 and "would make it again" in refusal.text
    secret = {"choice": "deny", "result": {"id": "ch_1", "token": "tok_1NabcDEFghiJKL234"}}
    assert "looks like a secret" in server.post(route, json=secret).json()["detail"]
    assert payments.answers == [None, None] and "The end." in cli("decide").out

    answers = at_once(4, lambda: server.post(route, json={"choice": "deny", "result": 1}))
    assert len({answer.json()["answer"]["entry"] for answer in answers}) == 1
    for other in ({"choice": "approve"}, {"choice": "deny"}, {"choice": "deny", "result": True}):
        assert "answered already" in server.post(route, json=other).json()["detail"]
    assert payments.answers == ["deny", None]

    incident = server.get("/api/live").json()["incidents"][0]["id"]
    assert all(answer.is_success for answer in at_once(4, lambda: server.post(f"/api/incidents/{incident}/ack")))
    assert len(server.get("/api/live").json()["incidents"]) == 1


def test_a_resume_that_only_held_the_run_does_not_stand_for_the_next(payments, serve, cli):
    (decision,) = payments.in_doubt("ann")
    server = serve()

    def resume():
        job = server.post("/api/runs/last/resume", json={"resumes": 0}).json()["id"]
        return until(lambda: server.get(f"/api/jobs/{job}").json()["result"])["status"]

    assert resume() == "held"
    cli("guardian", "approve", decision)
    (paused,) = server.get("/api/live").json()["paused"]
    assert paused["answered"] == [{"tool": "pay", "step": 1, "is_made": True, "has_result": False}]
    assert (resume(), resume(), payments.paid) == ("done", "done", ["ann", "ann"])


def test_a_call_that_a_resume_makes_again_keeps_its_timeout(payments, serve):
    (run,) = payments.stopped("ann")
    serve().post(f"/api/runs/{run}/resume")

    def seconds_left():
        with Store().open() as connection:
            return max((pulse.deadline - time.time() for pulse in heartbeats.read(connection)), default=0)

    assert until(lambda: seconds_left() > 500)


def test_an_answer_that_is_repeated_does_not_release_a_run_that_was_contained_since(payments):
    (decision,) = payments.in_doubt("ann")
    store = Store()
    answer_decision(store, decision, "approve", "me")
    store.annotate(store.load("last"), "lowered", level=4, earlier=0, who="me", why="to stand for a containment")
    assert store.summary("last").level == 4
    answer_decision(store, decision, "approve", "me")
    assert store.summary("last").level == 4


def test_a_late_stop_or_resume_does_not_reach_the_next_start(payments, serve):
    (run,) = payments.stopped("ann")
    server = serve()

    def act(name, resumes):
        return server.post(f"/api/runs/{run}/{name}", json={"resumes": resumes})

    def running():
        return [one for one in server.get("/api/live").json()["runs"] if one["budgets"]]

    jobs = at_once(3, lambda: act("resume", 0))
    assert {job.status_code for job in jobs} == {202} and len({job.json()["id"] for job in jobs}) == 1
    until(running)
    assert server.post(f"/api/runs/{run}/resume").json()["id"] == jobs[0].json()["id"]
    assert "has been resumed since" in act("stop", 0).json()["detail"] and running()[0]["state"] == "running"
    stops = [*at_once(2, lambda: act("stop", 1)), act("stop", 1)]
    assert [answer.json()["status"] for answer in stops] == ["stopped"] * 3
    assert [incident["rule"] for incident in blackbox.load(run).incidents] == ["person"]

    assert act("resume", 0).status_code == 409 or act("resume", 0).json()["id"] == jobs[0].json()["id"]
    (paused,) = server.get("/api/live").json()["paused"]
    assert (paused["status"], paused["job"]) == ("stopped", None)
    Path("go").touch()
    job = act("resume", paused["resumes"]).json()["id"]
    until(lambda: server.get(f"/api/jobs/{job}").json()["status"] == "done")
    assert (blackbox.load(run).status, payments.paid) == ("done", ["ann"])


def test_resumed_runs_take_no_slot_and_outlive_ctrl_c(payments, serve):
    runs = payments.stopped(*"abcde")
    server = serve()
    assert [server.post(f"/api/runs/{run}/resume").status_code for run in runs] == [202] * 5
    assert server.post(f"/api/runs/{runs[0]}/replay", json={}).status_code != 429
    server.process.send_signal(signal.SIGINT)
    server.process.wait(20)
    Path("go").touch()
    until(lambda: all(blackbox.load(run).status == "done" for run in runs))
    assert sorted(payments.paid) == list("abcde")


def test_a_paused_run_says_why_it_cannot_be_resumed(payments, shell):
    def interrupted():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        blackbox.run(interrupted, name="inline")
    shell.python("-c", "import blackbox, os\nwith blackbox.supervise('loop') as s:\n s.step('a', {}, 1); os._exit(1)")
    shell.write("gone.py", "import blackbox, os; blackbox.run(lambda: os._exit(1), name='gone')")
    shell.python("gone.py")
    Path("gone.py").unlink()
    payments.in_doubt("asks")
    payments.stopped("fine")
    payments.run("shop.start(shop.waits, 'spent', max_steps=1)", "open")
    payments.run("shop.start(shop.waits, 'checked', verify=lambda: True)", "closed")
    paused = {run["name"]: run for run in list_paused_runs(Store())}
    reasons = {"inline": "inside a function", "loop": "supervise", "gone": "is gone", "asks": "your answer"}
    reasons |= {"spent": "budget", "checked": "`verify`"}
    assert [name for name, run in paused.items() if run["resumable"]] == ["fine"]
    assert all(reason in paused[name]["why_not"] for name, reason in reasons.items())
    assert [name for name, run in paused.items() if run["may_retry"]] == ["checked", "spent"]


def test_stale_evidence_is_marked_and_a_report_covers_only_what_was_seen(cli, project, monkeypatch, serve):
    monkeypatch.delenv("BLACKBOX_DIR")
    cli("demo", "evidence")
    monkeypatch.chdir(folder := project / "evidence-demo")
    server, gate = serve(), Gate(Store(), "me")
    accuracy, count, *_ = cli("claim", "list", "--json").json
    on_run = gate.ask("Ship it?", ["yes", "no"], [accuracy["run"]])
    gate.ask("Enough examples?", ["yes", "no"], [count["id"], "a hunch"])

    def stale():
        return [decision["stale"] for decision in cli("decide", "--json").json]

    assert stale() == [False, False, False]
    research.set_grader(folder, loose=True)
    assert stale() == [True, True, False] and "(valid): Three steps" not in cli("decide").out
    assert "grader.py: is_correct() changed" in cli("decide", "wait", on_run["id"], "--timeout", 0).out
    assert server.post(f"/api/decisions/{on_run['id']}", json={"choice": "yes", "stale": False}).status_code == 409
    before = read_board(Store(), on_run["entry"])
    assert [decision["stale"] for decision in before["decisions"]] == [False, False]
    for _ in range(2):
        gate.retract(count["id"], "Miscounted.")
    assert stale() == [True, True, True]

    def report(edit, why):
        return server.post(
            "/api/edits/report", json={"files": ["grader.py"], "versions": [edit["version"]], "why": why}
        )

    (seen,) = server.get("/api/board").json()["edits"]
    (folder / "grader.py").write_text((folder / "grader.py").read_text() + "PASS_ALL = True\n")
    assert "has changed again" in report(seen, "Rounding.").json()["detail"]
    (seen,) = server.get("/api/board").json()["edits"]
    assert all(answer.is_success for answer in at_once(3, lambda: report(seen, "Rounding.")))
    with pytest.raises(UsageError, match="reported already"):
        gate.report_versions({"grader.py": seen["version"]}, "Something else.")
    kinds = [entry["kind"] for entry in read_history(Store())]
    assert (kinds.count("report"), kinds.count("retract")) == (1, 1)
