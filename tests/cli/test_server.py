import time

import httpx
import psutil
import pytest

import blackbox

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
            open("hanging", "w").write(str(os.getpid()))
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


def test_only_this_machines_own_page_with_the_token_may_act(failed, serve, cli):
    server = serve()
    stranger, mark = httpx.Client(base_url=server.root), (f"/api/runs/{failed}/mark", {"passed": True})
    assert stranger.get(f"/api/runs/{failed[:5]}").json() == cli("show", failed, "--json").json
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


def test_off_loopback_even_reading_needs_the_token(failed):
    from fastapi.testclient import TestClient

    from blackbox.store import Store
    from blackbox_cli.web.app import create

    client = TestClient(create(Store(), "secret", local=False), base_url="http://build-box:8000")
    for path in ("/", "/api/runs", "/api/openapi.json"):
        assert (client.get(path).status_code, client.get(f"{path}?token=secret").status_code) == (401, 200)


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
def test_an_agent_that_dies_or_hangs_leaves_the_server_up(shell, serve, project):
    shell.write("bot.py", AGENT)
    shell.record("bot.py")
    server, run = serve(), blackbox.load("last").id
    died = ended(server, server.post(f"/api/runs/{run}/fork", json=change("die")))
    assert died["status"] == "failed" and "exit code 9" in died["error"]
    for kind in ("fork", "prove"):
        started, sign = server.post(f"/api/runs/{run}/{kind}", json=change("hang")), project / "hanging"
        while not (sign.exists() and sign.read_text()):
            time.sleep(0.05)
        process = psutil.Process(int(sign.read_text()))
        server.delete(f"/api/jobs/{started.json()['id']}")
        assert ended(server, started)["status"] == "cancelled" and not process.is_running()
        sign.unlink()
    proof = ended(server, server.post(f"/api/runs/{run}/prove", json=change("other")))
    assert proof["result"]["verdict"] == "proven" and proof["estimate"]["trials"] == [10, 80]


@pytest.mark.slow
def test_a_fork_runs_in_the_sandbox_if_asked(bubblewrap, shell, serve, project):
    shell.write("bot.py", AGENT)
    shell.record("bot.py")
    server, path = serve(), f"/api/runs/{blackbox.load('last').id}/fork"
    inside = ended(server, server.post(path, json=change("write") | {"sandbox": True}))
    assert (inside["error"], inside["result"]["output"]) == (None, "refused") and not (project / "written").exists()
    outside = ended(server, server.post(path, json=change("write")))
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
