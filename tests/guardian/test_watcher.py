import json
import os
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path

import psutil
import pytest
from aiosmtpd.controller import Controller
from playwright.sync_api import expect

import blackbox
from blackbox import Guardian
from blackbox.sandbox import kill
from blackbox.store import Store, owners
from support.processes import HANGS, free_port, until
from support.provider import Say

pytestmark = pytest.mark.slow


def sleepers():
    return [one for one in psutil.process_iter(["cmdline"]) if f"{os.getcwd()}/sleeper" in (one.info["cmdline"] or ())]


def rules(run="last"):
    return [one["rule"] for one in blackbox.load(run).incidents]


@pytest.fixture
def watch(shell):
    started = []

    def watch(*flags):
        started.append(shell.start("-m", "blackbox_cli", "guardian", "watch", *flags))
        return started[-1]

    yield watch
    for process in started:
        process.kill()
        assert "Traceback" not in process.communicate()[1]


@pytest.mark.parametrize("way", ["function", "frozen", "command", "runc", "sandbox"])
def test_a_stalled_run_is_cancelled_once_and_resumed(shell, watch, way, request):
    if way == "runc" and not shutil.which("runc"):
        pytest.skip("runc is not installed")
    if way == "sandbox":
        request.getfixturevalue("bubblewrap")
    shell.write("hangs.py", HANGS)
    inside = {"runc": ["--runtime", "runc"], "sandbox": ["--sandbox"]}.get(way, [])
    command = ("-m", "blackbox_cli", "record", "--stall-seconds", 2, *inside, "--", "python", "hangs.py")
    agent = shell.start(*(("hangs.py", "own") if way in ("function", "frozen") else command))
    until(lambda: sleepers() or (agent.poll() is not None and pytest.fail(agent.stderr.read())))
    if way in ("frozen", "runc"):
        agent.send_signal(signal.SIGSTOP)
    first = watch()
    until(rules)
    first.kill()
    watch("--resume"), watch("--resume")
    until(lambda: blackbox.load("last").status == "done")
    assert (rules(), Path("sent.txt").read_text(), sleepers()) == (["stall", "restart"], "x", [])
    assert agent.wait(10) != 0 and shell.blackbox("replay", "last").code == 0


def test_a_slow_call_within_its_timeout_is_no_stall_and_a_neighbour_is_untouched(watch, ask, provider):
    provider.says(Say("late", delay=4))
    guardian = Guardian(stall_seconds=0.5, timeouts={"get_slowly": 30})
    slowly = blackbox.tool(lambda: time.sleep(4), name="get_slowly")
    hang, after = blackbox.tool(lambda: os.read(pipe[0], 1), name="get_never"), blackbox.tool(pytest.fail, name="after")
    pipe = os.pipe()
    agents = {
        "model": lambda: ask("hi"),
        "tool": slowly,
        "hung": lambda: (hang(), after()),
    }
    watch()
    threads = [
        threading.Thread(target=blackbox.run, args=(agent,), kwargs={"name": name, "guardian": guardian})
        for name, agent in agents.items()
    ]
    for thread in threads:
        thread.start()
    expected = {"model": "done", "tool": "done", "hung": "stopped"}
    until(lambda: len(runs := Store().runs()) == 3 and all(run.status != "running" for run in runs))
    os.write(pipe[1], b"x")
    for thread in threads:
        thread.join()
    assert {run.name: run.status for run in Store().runs()} == expected and len(Store().runs(name="hung")) == 1


def test_a_pid_alone_ends_nothing(project):
    with subprocess.Popen(["sleep", "30"], env=os.environ | {"BLACKBOX_INSTANCE": "mine"}) as process:
        until(lambda: "BLACKBOX_INSTANCE" in psutil.Process(process.pid).environ())
        real = owners.of(process.pid)
        assert not kill.end_body({"process": real + "0", "instance": "mine"})
        assert not kill.end_body({"process": real, "instance": "another"})
        assert not kill.end_holder(real, project / "mine.live") and process.poll() is None
        assert kill.end_body({"process": real, "instance": "mine"}) and process.wait() == -9


def test_alerts_reach_mail_and_a_webhook_once_and_wait_for_a_dead_channel(provider, cli, project, watch, monkeypatch):
    class Inbox(list):
        async def handle_DATA(self, server, session, envelope):
            self.append(envelope.content.decode())
            return "250 OK"

    port = free_port()
    monkeypatch.setenv("SHOP_API_KEY", "made-up-key-1234567890")
    monkeypatch.setenv("MAIL", f"mailto://127.0.0.1:{port}?from=box@example.com&to=oncall@example.com")
    hook = f"json://127.0.0.1:{provider.port}/hook-token-123"
    (project / "blackbox.toml").write_text(f'[guardian]\nrecoveries = 4\nalerts = ["{hook}"]\npages = ["$MAIL"]\n')
    get = blackbox.tool(lambda key: None, name="get")
    trace = blackbox.run(lambda: [get("made-up-key-1234567890") for _ in range(50)], name="shop\nBcc: x@example.com")
    until(lambda: len(provider.requests) == 2 and cli("guardian", "channels", "--json").json[1]["problem"])
    assert len(trace.incidents) == 5 and trace.id in provider.requests[0]["message"]
    assert cli("guardian", "test").code == 1
    server = Controller(inbox := Inbox(), hostname="127.0.0.1", port=port)
    server.start()
    try:
        watch()
        until(lambda: inbox)
        assert cli("guardian", "test").code == 0 and len(inbox) == 2 and "\nBcc" not in inbox[0]
    finally:
        server.stop()
    kept = b"".join(path.read_bytes() for path in (project / ".blackbox").iterdir())
    assert "made-up-key" not in json.dumps(provider.requests) and b"hook-token" not in kept


def test_the_live_page_stops_resumes_and_asks(shell, serve, page):
    shell.write("hangs.py", HANGS.replace("stall_seconds=1", "max_steps=9").replace("get_report", "file_report"))
    agent = shell.start("hangs.py", "own")
    page.goto(f"{serve().page}#/live")
    expect(page.locator(".running")).to_contain_text("2 of 9")
    page.get_by_role("button", name="Stop").click()
    page.get_by_role("button", name="Resume").click()
    expect(page.locator(".decision")).to_contain_text("file_report() again?")
    page.get_by_role("button", name="make the call").click()
    expect(page.locator(".decision")).to_have_count(0)
    page.get_by_role("button", name="Resume").click()
    until(lambda: blackbox.load("last").output == "ready")
    page.get_by_role("button", name="Acknowledge").first.click()
    expect(page.locator(".incident")).to_have_count(1)
    page.locator(".incident .toolbar a").click()
    expect(page.locator(".incident").last).to_contain_text("answered approve; the run finished")
    assert agent.wait() == -9 and not sleepers()
