"""The main journeys without what Windows lacks: fork, process groups, terminals and most signals."""

import pytest

from support.processes import HANGS, until

pytestmark = pytest.mark.slow
STRIPPED = """
    import builtins, os, signal, subprocess, types
    import psutil

    # These two have other code for Windows.
    subprocess.signal = psutil.signal = types.SimpleNamespace(**vars(signal))
    for name in "fork forkpty register_at_fork killpg getpgid getpgrp setsid openpty tcgetpgrp O_NOFOLLOW".split():
        delattr(os, name)
    for name in "SIGKILL SIGHUP SIGQUIT SIGUSR1 SIGUSR2 SIGWINCH SIGALRM SIGPIPE SIGSTOP pthread_kill alarm".split():
        delattr(signal, name)


    def refusing(name, namespace=None, *rest, real=builtins.__import__, **options):
        ours = (namespace or {}).get("__name__", "").startswith("blackbox")
        if ours and name in ("fcntl", "termios", "pty", "resource"):
            raise ImportError(name)
        return real(name, namespace, *rest, **options)


    builtins.__import__ = refusing
"""
COMMAND = """
    import os, openai

    assert not hasattr(os, "fork")
    reply = openai.OpenAI().chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": "x"}])
    open("said.txt", "w").write(reply.choices[0].message.content)
    print(reply.choices[0].message.content)
"""


@pytest.fixture(autouse=True)
def stripped(shell, project, monkeypatch):
    shell.write("system/sitecustomize.py", STRIPPED)
    monkeypatch.setenv("PYTHONPATH", str(project / "system"))


def test_the_demo_proves_its_cause(shell):
    ran = shell.blackbox("demo")
    assert ran.code == 0 and "Proven cause: blackbox_demo/agent.py:18" in ran.out and "no fork" in ran.out, ran


def test_a_command_is_recorded_replayed_and_proven(shell):
    shell.write("work/agent.py", COMMAND)
    assert shell.blackbox("record", "--workspace", ".", "python", "agent.py", env=shell.keys, cwd="work").code == 0
    assert (ran := shell.blackbox("replay", "last")).code == 0, ran
    proof = shell.blackbox("prove", "last", 1, "--text", "y", "--contains", "y", "--json", env=shell.keys)
    assert proof.json["verdict"] == "proven"


def test_a_stalled_run_is_cancelled_and_resumed(shell, cli):
    shell.write("hangs.py", HANGS)
    agent, watch = shell.start("hangs.py", "own"), shell.start("-m", "blackbox_cli", "guardian", "watch", "--resume")
    try:
        until(lambda: [run["status"] for run in cli("runs", "--json").json] == ["done"])
    finally:
        agent.kill(), watch.kill()
    assert "Traceback" not in watch.communicate()[1] + agent.communicate()[1]
