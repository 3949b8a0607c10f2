"""The server's rules for jobs: nothing is started twice, a ranking is free, and a resumed run needs no server."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import blackbox
from blackbox.store import Store
from blackbox_cli.web import job_table
from support.desk import Desk
from support.processes import until

pytestmark = pytest.mark.slow
CHANGE = {"step": 1, "change": {"kind": "output", "value": {"result": "30 days"}}}
CRASHES_ONCE = """
    import os, signal, sys, time, blackbox

    @blackbox.tool(effect="read")
    def get_report():
        if not os.path.exists("crashed"):
            open("crashed", "w").close()
            os._exit(9)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        open("waiting", "w").close()
        while not os.path.exists("go"):
            time.sleep(0.05)
        for stream in (sys.stdout, sys.stderr):
            print("chatter " * 20_000, file=stream, flush=True)
        return "ready"

    blackbox.run(get_report)
"""


def finish(server, started):
    assert started.status_code == 202, started.text
    path = f"/api/jobs/{started.json()['id']}"
    until(lambda: server.get(path).json()["status"] != "running")
    return server.get(path).json()


def test_the_same_request_gives_the_same_job_and_another_limit_is_refused(shell, provider, serve):
    desk, server = Desk(shell, provider), serve(env=shell.keys)
    desk.gate.clear()
    path, body = f"/api/runs/{desk.run}", CHANGE | {"max_cost": 1}
    with ThreadPoolExecutor(4) as pool:
        names = [desk.run, desk.run[:6], "last", desk.run]
        answers = list(pool.map(lambda name: server.post(f"/api/runs/{name}/prove", json=body), names))
    (job,) = {answer.json()["id"] for answer in answers}
    for other in (CHANGE, body | {"max_cost": 0.5}):
        refused = server.post(f"{path}/prove", json=other)
        assert refused.status_code == 409 and "`max_cost`" in refused.json()["detail"]
    assert [one["id"] for one in server.get("/api/jobs").json()] == [job]

    # Another change is other work, and a job that is being cancelled is not handed out again.
    forks = [server.post(f"{path}/fork", json=CHANGE) for _ in range(2)]
    other = server.post(f"{path}/fork", json={"step": 2, "change": {"kind": "rerun"}})
    assert forks[0].json()["id"] == forks[1].json()["id"] != other.json()["id"]
    server.delete(f"/api/jobs/{job}")
    again = server.post(f"{path}/prove", json=CHANGE)
    assert again.json()["id"] != job
    desk.gate.set()
    assert finish(server, again)["result"]["verdict"] == "proven"
    assert [finish(server, one)["result"]["passed"] for one in (forks[0], other)] == [True, False]
    assert len(Store().runs(parent=desk.run)) == 2


class IdleJob:
    """Stands for a job that never ends."""

    status, is_interrupted = "running", False

    def __init__(self, store, kind, run, arguments):
        self.id, self.kind, self.run, self.arguments = str(id(self)), kind, run, arguments
        self.is_detached = kind in job_table.DETACHED_KINDS


@pytest.fixture
def table(monkeypatch):
    monkeypatch.setattr(job_table, "BackgroundJob", IdleJob)
    return job_table.JobTable(Store())


@pytest.mark.parametrize(
    ("kind", "run", "arguments", "other_target"),
    [
        ("diagnose", "a", {}, {"rank_only": True}),
        ("prove", "a", CHANGE, CHANGE | {"step": 2}),
        ("fleet", "a", {"rule": "Be exact."}, {"rule": "Be brief."}),
        ("recheck", None, {"name": "c1"}, {"name": "c2"}),
        *((kind, "a", {}, None) for kind in ("crash_test", "fix", "verify", "replay", "resume")),
    ],
)
def test_each_kind_of_job_starts_once_for_its_target(table, kind, run, arguments, other_target):
    first = table.start(kind, run, arguments)
    assert table.start(kind, run, dict(arguments)) is first
    assert table.start(kind, "b", arguments) is not first
    if other_target:
        assert table.start(kind, run, other_target) is not first
    first.status = "done"
    assert table.start(kind, run, arguments) is not first


def test_a_fix_does_not_repeat_a_running_diagnosis_and_a_resumed_run_takes_no_slot(table):
    for run in "abcde":
        table.start("resume", run, {})
    for run in "abcd":
        table.start("diagnose", run, {})
    table.start("resume", "f", {})
    for kind, run, status in (("fix", "a", 409), ("diagnose", "e", 429)):
        with pytest.raises(job_table.HTTPException) as refusal:
            table.start(kind, run, {})
        assert refusal.value.status_code == status


def test_a_ranking_calls_no_model_and_neither_fix_nor_verify_writes_a_file(shell, provider, serve, project):
    desk, server = Desk(shell, provider), serve(env=shell.keys)
    path, models = f"/api/runs/{desk.run}", project / "models.yaml"
    models.write_text(json.dumps({"roles": {"repair": "big"}, "models": {"big": {"url": provider.url}}}))
    ranking = finish(server, server.post(f"{path}/diagnose", json={"rank_only": True}))["result"]
    assert ranking["suspects"] and (ranking["live_model_calls"], len(provider.requests)) == (0, 1)

    models.unlink()
    before = (project / "desk.py").read_text()
    assert server.post(f"{path}/fix", json={"apply": True}).status_code == 422
    fix = finish(server, server.post(f"{path}/fix", json={"max_calls": 4}))["result"]
    assert fix["live_model_calls"] <= 4 and not fix["applied"] and (project / "desk.py").read_text() == before
    shell.write("desk.py", desk.source.replace("14 days", "30 days"))
    assert finish(server, server.post(f"{path}/verify"))["result"]["ok"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL, "cancel"], ids=str)
def test_a_resumed_run_outlives_the_server_but_can_be_cancelled(shell, serve, project, ending):
    shell.write("report.py", CRASHES_ONCE)
    shell.python("report.py")
    server = serve()
    started = server.post("/api/runs/last/resume")
    until((project / "waiting").exists)
    path = f"/api/jobs/{started.json()['id']}"
    assert server.get(path).json()["status"] == "running"
    if ending == "cancel":
        server.delete(path)
        assert finish(server, started)["status"] != "running" and blackbox.load("last").status == "stopped"
        assert not finish(server, started)["error"]
        (project / "go").touch()
        assert finish(server, server.post("/api/runs/last/resume"))["result"]["output"] == "ready"
        return
    server.process.send_signal(ending)
    server.process.wait(20)
    (project / "go").touch()
    until(lambda: blackbox.load("last").status != "running")
    assert (blackbox.load("last").status, blackbox.load("last").output) == ("done", "ready")
