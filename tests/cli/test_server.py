import contextlib
import re
import time
from pathlib import Path

import httpx
import psutil
import pytest
from fastapi.testclient import TestClient

import blackbox
from blackbox.store import Store
from blackbox_cli.web.app import create
from support.processes import until

AGENT = """
    import os, time, blackbox

    @blackbox.tool
    def get_plan():
        return "answer"

    def agent():
        print("chatter", flush=True)
        plan = get_plan()
        if plan == "write":
            try:
                open("written", "w").close()
            except OSError:
                return "refused"
        if plan == "die":
            os._exit(9)
        while plan == "hang":
            hanging = open("hanging", "w")
            try:
                time.sleep(100)
            except BaseException:
                pass
        return plan

    blackbox.run(agent, expected="other")
"""


def ended(server, started):
    assert started.status_code == 202, started.text
    while (job := server.get(f"/api/jobs/{started.json()['id']}").json())["status"] == "running":
        time.sleep(0.05)
    return job


def change(result):
    return {"step": 1, "change": {"kind": "output", "value": {"result": result}}}


@pytest.mark.slow
def test_only_this_machines_own_page_with_the_token_may_act(failed, serve, cli):
    server = serve()
    stranger, mark = httpx.Client(base_url=server.root), (f"/api/runs/{failed}/mark", {"passed": True})
    assert server.get(f"/api/runs/{failed[:5]}").json() == cli("show", failed, "--json").json
    assert stranger.post(mark[0], json=mark[1]).status_code == 401
    assert stranger.post(mark[0], json=mark[1], headers={"authorization": b"Bearer \xe9"}).status_code == 401
    for headers in ({"host": "rebound.example"}, {"origin": "http://other.example"}, {"origin": "null"}):
        assert server.get("/api/runs", headers=headers).status_code == 403
        assert server.post(mark[0], json=mark[1], headers=headers).status_code == 403
    assert blackbox.load(failed).passed is False
    assert server.post(mark[0], json=mark[1], headers={"origin": server.root}).json()["passed"] is True
    policy = stranger.get("/").headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy and "frame-ancestors 'none'" in policy
    cli("ui", "--port", server.base_url.port).refused("Cannot listen", "--port")


@pytest.mark.parametrize("host", ["127.0.0.1", "build-box"])
@pytest.mark.slow
def test_every_route_needs_the_token(failed, host):
    app = create(Store(), "secret", local=host == "127.0.0.1")
    client = TestClient(app, base_url=f"http://{host}:8000")
    routes = [(method, path) for path, methods in app.openapi()["paths"].items() for method in methods]
    assert {("get", "/api/live"), ("get", "/api/runs"), ("post", "/api/imports")} <= set(routes)
    routes += [("get", "/api/openapi.json"), ("head", "/"), ("options", "/api/runs"), ("get", "/nowhere")]

    assert client.get("/").status_code == 401
    assert client.get("/?token=secret").status_code == 200
    # The cookie that came with the page opens the page again, and nothing else.
    assert client.get("/").status_code == 200
    (cookie,) = client.cookies.values()
    for method, path in routes:
        for headers in ({}, {"authorization": "Bearer wrong"}, {"authorization": f"Bearer {cookie}"}):
            assert client.request(method, re.sub(r"\{\w+\}", "last", path), headers=headers).status_code == 401, path
    assert client.get("/api/runs?token=secret").json()[0]["id"] == failed


def test_a_bad_request_gets_a_message(failed, serve):
    server = serve()
    for answer, status, words in [
        (server.get("/api/runs/zzz"), 404, "no run `zzz`"),
        (server.get("/api/runs/last/details/99"), 404, "no step 99"),
        (server.get("/api/runs?since=soon"), 400, "not a time"),
        (server.post("/api/runs/last/fork", json=change(1)), 400, "does not fit step 1"),
        (server.post("/api/runs/last/fork", json={"step": 1}), 422, "change"),
        (
            server.post("/api/runs/last/fork", content="[" * 99999, headers={"content-type": "application/json"}),
            400,
            "",
        ),
        (server.post("/api/imports?name=notes.txt", content=b"hello"), 400, "notes.txt"),
    ]:
        assert answer.status_code == status and words in answer.json()["detail"], answer.text


@pytest.mark.slow
def test_the_recheck_of_a_proof_keeps_to_its_limit(failed, serve):
    blackbox.prove(failed, 4, blackbox.Change("output", {"result": {"return_days": 30}}))
    server = serve()
    (claim,) = server.get("/api/board").json()["claims"]
    path = f"/api/claims/{claim['id'][:5]}/recheck"
    assert "no verdict within the limits" in ended(server, server.post(path, json={"max_calls": 0}))["error"]
    assert ended(server, server.post(path))["result"]["same"]


def hanging_process(server):
    for process in psutil.Process(server.process.pid).children(recursive=True):
        with contextlib.suppress(psutil.Error, OSError):
            descriptors = Path(f"/proc/{process.pid}/fd").iterdir()
            if any(descriptor.readlink().name == "hanging" for descriptor in descriptors):
                return process
    return None


@pytest.mark.slow
def test_an_agent_that_dies_or_hangs_leaves_the_server_up(shell, serve, project):
    shell.write("bot.py", AGENT)
    shell.record("bot.py")
    server, run = serve(), blackbox.load("last").id
    died = ended(server, server.post(f"/api/runs/{run}/fork", json=change("die")))
    assert died["result"]["status"] == "crashed" and "9" in died["result"]["error"]
    for kind in ("fork", "prove"):
        started = server.post(f"/api/runs/{run}/{kind}", json=change("hang"))
        process = until(lambda: hanging_process(server))
        server.delete(f"/api/jobs/{started.json()['id']}")
        assert ended(server, started)["status"] == "cancelled"
        until(lambda: not process.is_running() or process.status() == psutil.STATUS_ZOMBIE)  # noqa: B023
    proof = ended(server, server.post(f"/api/runs/{run}/prove", json=change("other")))
    assert proof["result"]["verdict"] == "proven" and proof["estimate"]["trials"] == [10, 80]


@pytest.mark.slow
def test_a_fork_is_confined_unless_told_otherwise(shell, serve, project):
    shell.write("bot.py", AGENT)
    shell.record("bot.py")
    server, path = serve(), f"/api/runs/{blackbox.load('last').id}/fork"
    inside = ended(server, server.post(path, json=change("write")))
    assert (inside["error"], inside["result"]["output"]) == (None, "write") and not (project / "written").exists()
    outside = ended(server, server.post(path, json=change("write") | {"sandbox": False}))
    assert outside["result"]["output"] == "write" and (project / "written").exists()


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(serve, shop, shell, project):
    """The run's agent lives only in this process, so no job can get as far as a generated check."""
    server, run = serve(), shop.run()
    config = f'[dictionaries.runs]\nvalues = ["{run.id}"]\n[parameters]\n'
    config += "".join(f'"path.{name}" = {{ dictionary = "runs", probability = 0.8 }}\n' for name in ("run", "other"))
    (project / "schemathesis.toml").write_text(config)
    header = f"Authorization: {server.headers['authorization']}"
    flags = ("--checks", "not_a_server_error", "--phases", "coverage,fuzzing", "-n", 15, "--seed", 1, "-H", header)
    ran = shell.python("-m", "schemathesis.cli", "run", f"{server.root}/api/openapi.json", *flags)
    assert (
        ran.code == 0
        and f"Tested: {sum(map(len, server.get('/api/openapi.json').json()['paths'].values()))}" in ran.out
    ), ran.out[-4000:] + ran.err
