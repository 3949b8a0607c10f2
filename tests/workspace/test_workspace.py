import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import blackbox
from support.provider import Say, tool_results
from support.witness import Witness

GOOD, BROKEN = "def add(a, b):\n    return a + b  # sum\n", "def add(a, b):\n    return a - b  # sum\n"


@pytest.fixture
def repo(project):
    repo = project / "repo"
    repo.mkdir()
    (repo / "calc.py").write_text("def add(a, b):\n    return a + b\n")
    (repo / "test_calc.py").write_text("from calc import add\n\ndef test_add():\n    assert add(2, 3) == 5\n")
    return repo


def state(folder):
    return {
        str(p): p.read_bytes() for p in folder.rglob("*") if p.is_file() and "cache" not in str(p.relative_to(folder))
    }


def changed(trace):
    return [[(change.path, change.change) for change in step.files] for step in trace.steps]


def text(value):
    return blackbox.Change("output", {"text": value})


CODER = """
import json, os, pathlib, subprocess, sys, httpx, blackbox
REPO = pathlib.Path(sys.argv[1])
client = blackbox.wrap(httpx.Client())

@blackbox.tool
def write_file(path, content):
    return (REPO / path).write_text(content)

@blackbox.tool
def run_tests():
    return subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=REPO, capture_output=True).returncode

def coder():
    messages = [{"role": "user", "content": "Tidy up."}]
    while True:
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        said = client.post(url, json={"model": "m", "messages": messages})
        messages.append(said := said.json()["choices"][0]["message"])
        for call in said.get("tool_calls", ()):
            result = globals()[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": str(result)})
        if not said.get("tool_calls"):
            return said["content"]

if __name__ == "__main__":
    blackbox.run(coder, workspace=REPO, check=lambda trace: trace.steps[-2].output["result"] == 0)
"""


def coding(slips):
    def script(body):
        turn = len(tool_results(body))
        content = BROKEN if turn == 1 and slips and slips.pop() else GOOD
        calls = [
            ("write_file", {"path": "NOTES.md", "content": "Tidied."}),
            ("write_file", {"path": "calc.py", "content": content}),
        ]
        return Say(calls=[[*calls, ("run_tests", {})][turn]]) if turn < 3 else Say("Done")

    return script


@pytest.mark.slow
def test_a_coding_agent_is_diagnosed_to_the_edit_that_broke_its_tests(repo, shell, provider, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    provider.script = coding([True])
    shell.write("coder.py", CODER)
    shell.record("coder.py", repo)
    trace, before = blackbox.load("last"), state(repo)
    assert not trace.passed and changed(trace)[:4] == [[], [("NOTES.md", "added")], [], [("calc.py", "modified")]]
    assert "calc.py +1 -1" in shell.blackbox("show", trace.id).out
    assert "+    return a - b" in shell.blackbox("show", trace.id, 4).out
    found = shell.blackbox("diagnose", trace.id, "--json").json
    assert found["cause_steps"] == [3] and state(repo) == before
    assert "files.calc.py" in json.dumps(
        shell.blackbox("diff", trace.id, found["proof"]["repaired"]["runs"][0], "--json").json
    )


@pytest.mark.slow
@pytest.mark.parametrize("machine", ["overlay", "audit_only"])
def test_a_recorded_command_edits_and_is_checked_in_the_copy(repo, shell, provider, cli, request, machine):
    request.getfixturevalue(machine)
    shell.write(
        "repo/agent.py",
        f"""
        import httpx, subprocess, sys
        asked = [{{"role": "user", "content": "Write it."}}]
        said = httpx.post("{provider.url}/chat/completions", json={{"model": "m", "messages": asked}}).json()
        with open("calc.py", "w") as file:
            file.write(said["choices"][0]["message"]["content"])
        print(subprocess.run([sys.executable, "-m", "unittest"], capture_output=True).returncode in (0, 5))
        """,
    )
    provider.says(BROKEN)
    check = f"{sys.executable} -c 'import test_calc; test_calc.test_add()'"
    shell.blackbox("record", "--workspace", ".", "--check", check, "--", "python", "agent.py", cwd=repo)
    trace, before = blackbox.load("last"), state(repo)
    assert (trace.passed, changed(trace)) == (False, [[("calc.py", "modified")], []])
    for flags in ([], ["--sandbox"])[: 2 if machine == "overlay" else 1]:
        fork = cli("fork", trace.id, 1, "--text", GOOD, "--json", *flags).json
        assert (fork["passed"], fork["steps"][1]["source"], state(repo)) == (True, "live", before), fork["error"]
    assert cli("replay", trace.id).code == 0


def test_a_rerun_sees_the_files_as_they_were_at_each_step(repo, ask):
    @blackbox.tool
    def rework(name):
        shutil.rmtree(repo / "old")
        (repo / "new" / "deep").mkdir(parents=True)
        (repo / "new" / "deep" / "data").write_bytes(b"\xff\x00" + name.encode())
        (repo / "calc.py").rename(repo / "new" / "run.sh")
        os.chmod(repo / "new" / "run.sh", 0o755)

    def agent():
        first = sorted(os.listdir(repo))
        rework(ask("x"))
        names = sorted(str(path) for path in repo.rglob("*"))
        return first, names, (repo / "new/deep/data").read_bytes(), os.access(repo / "new/run.sh", os.X_OK)

    (repo / "old" / "empty").mkdir(parents=True)
    (repo / "old" / "file").write_text("\r\nkept\r\n")
    trace = blackbox.run(agent, workspace=repo)
    (repo / "later").write_text("not part of the run")
    before = state(repo)
    assert blackbox.replay(trace).output == trace.output
    fork = blackbox.fork(trace, 1, text("y"))
    assert fork.output == (*trace.output[:2], b"\xff\x00y", True) and state(repo) == before
    assert blackbox.replay(fork).output == fork.output


def test_ignored_and_secret_files_stay_out_but_can_be_read(repo, project, cli):
    key = "sk-proj-" + "a1B2" * 10
    (repo / ".gitignore").write_text("\ufeffbuild/\r\n*.log\r\n!keep.log\r\n")
    for name in ("build/out", "a.log", "keep.log", ".env", "sub/server.pem", "sub/own.txt", "config.py"):
        (repo / name).parent.mkdir(exist_ok=True)
        (repo / name).write_text(f"{name} {key}")
    (repo / "sub" / ".gitignore").write_text("/own.txt")

    def agent():
        with open(repo / "a.log", "a") as log:
            log.write("!")
        return [len((repo / name).read_text()) for name in (".env", "config.py", "build/out")]

    trace = blackbox.run(agent, workspace=repo)
    cli("export", trace.id, "-o", "bundle")
    kept = (project / "bundle").read_text()
    assert key not in kept and [
        name for name in ("build/out", "a.log", "keep.log", ".env", ".pem", "own.txt") if f"{name} <" in kept
    ] == ["keep.log"]
    assert blackbox.replay(trace).output == trace.output and (repo / "a.log").read_text().count("!") == 1


def test_links_cannot_lead_a_restore_or_a_tool_outside(repo, project, ask):
    outside = project / "outside"
    outside.mkdir()
    (repo / "link").symlink_to(outside)
    (repo / "inner").symlink_to(repo / "calc.py")

    @blackbox.tool
    def write_file(path):
        if path == "link/swapped":
            (repo / "link").unlink()
            (repo / "link").mkdir()
        (repo / path).write_text("new")

    def agent():
        write_file(ask("link/swapped").removeprefix("echo: "))

    trace = blackbox.run(agent, workspace=repo)
    before = state(repo)
    assert blackbox.replay(trace).status == "done"
    assert changed(blackbox.fork(trace, 1, text("inner")))[1] == [("calc.py", "modified")]
    for path in ("link/escaped", "../outside/escaped"):
        fork = blackbox.fork(trace, 1, text(path))
        assert fork.written[str(outside / "escaped")] == "added"
    assert list(outside.iterdir()) == [] and state(repo) == before


@pytest.mark.slow
def test_a_tool_that_does_more_than_edit_files_is_still_held(repo, ask, provider, audit_only):
    import socket

    done = Witness()
    tools = {
        "send_email": lambda: done.append("sent"),
        "refund_from_file": lambda: done.append("paid"),
        "save_file": lambda: socket.create_connection(("127.0.0.1", provider.port)).close(),
        "bash": lambda: subprocess.run("touch done", shell=True),
    }

    def agent():
        if (name := ask("x")) in tools:
            blackbox.tool(tools[name], name=name)()

    trace = blackbox.run(agent, workspace=repo)
    assert [blackbox.fork(trace, 1, text(name)).status for name in tools] == ["held"] * 4
    assert not done and not Path("done").exists()


def test_a_shell_tool_runs_in_the_sandbox(repo, ask, project, overlay):
    bash = blackbox.tool(lambda line: subprocess.run(line, shell=True, cwd=repo).returncode, name="bash")
    trace = blackbox.run(lambda: bash(ask("x")[:4]), workspace=repo)
    fork = blackbox.fork(trace, 2, blackbox.Change("args", {"line": f"touch {repo}/made; touch {project}/escaped"}))
    assert (fork.output, changed(fork)[1]) == (0, [("made", "added")])
    assert not (repo / "made").exists() and not (project / "escaped").exists()


def test_edits_within_one_tick_are_seen_without_the_kernels_help(repo, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    edit = blackbox.tool(lambda digit: (repo / "n").write_text(str(digit)), name="edit")
    trace = blackbox.run(lambda: [edit(digit) for digit in (1, 2, 2, 3)], workspace=repo)
    assert changed(trace) == [[("n", "added")], [("n", "modified")], [], [("n", "modified")]]


def test_a_subprocess_finds_what_git_ignores_and_an_sdk_may_ask_about_the_system(repo, shell, cli):
    (repo / ".gitignore").write_text("gen/\n")
    (repo / "gen").mkdir()
    (repo / "gen" / "version").write_text("1")
    (repo / "gen" / ".env").write_text("KEY=1")
    shell.write("look.py", "import platform\nprint(input(), bool(platform.platform()), platform.processor())")
    check = "cd repo; cat gen/version && echo more >> gen/version"
    ran = shell.blackbox("record", "--workspace", repo, "--check", check, "--", "python", "look.py", stdin="a\n")
    assert ran.code == 0, ran.err
    before = state(repo)
    assert cli("fork", "last", 1, "--result", '"b"', "--json").json["passed"] is True
    assert state(repo) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    "way", [("-m", "blackbox_cli", "record", "--workspace", "ws", "python", "bot.py"), ("bot.py", "own")]
)
def test_the_workspace_of_a_project_that_has_moved_is_spared_too(shell, project, monkeypatch, way):
    monkeypatch.delenv("BLACKBOX_DIR")
    shell.write("a/ws/in.txt", "x")
    shell.write(
        "a/bot.py",
        """
        import pathlib, sys, blackbox

        ws = pathlib.Path(__file__).resolve().parent / "ws"


        def agent():
            (ws / "out.txt").write_text(blackbox.tool(lambda: "no", name="get")())
            (ws / "in.txt").unlink()
            return print((ws / "out.txt").read_text())


        blackbox.run(agent, workspace=ws) if sys.argv[1:] else agent()
        """,
    )
    shell.record(*way, cwd=project / "a")
    moved = (project / "a").rename(project / "b")
    (moved / "ws/in.txt").write_text("mine")
    fork = shell.blackbox(
        "fork", "last", 1, "--result", '"yes"', "--check", "grep -q yes ws/out.txt", "--json", cwd=moved
    )
    assert fork.json["passed"], fork
    assert [(moved / "ws" / name).read_text() for name in ("in.txt", "out.txt")] == ["mine", "no"]
    assert shell.blackbox("replay", "last", cwd=moved).code == 0 and not (project / "a" / "ws" / "out.txt").exists()


def test_a_gitignore_in_another_encoding_is_refused_before_the_agent_runs(repo):
    (repo / ".gitignore").write_bytes("секреты/\n".encode("cp1251"))
    called = []
    with pytest.raises(blackbox.UsageError, match=r"\.gitignore.*UTF-8"):
        blackbox.run(lambda: called.append(True), workspace=repo)
    assert not called


def test_record_refuses_such_a_gitignore_before_the_command_starts(repo, cli, project):
    (repo / "docs").mkdir()
    (repo / "docs" / ".gitignore").write_bytes("# café\n".encode("cp1252"))
    cli("record", "--workspace", repo, "--", "python", "-c", "open('ran', 'w')").refused(".gitignore", "UTF-8")
    assert not (project / "ran").exists() and cli("runs", "--json").json == []
