import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import blackbox
from support.agents import QUESTION, Weather, result

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX resource limits")


@pytest.fixture
def database(project):
    def execute(statement, *parameters):
        with closing(sqlite3.connect(project / ".blackbox" / "store.db")) as connection, connection:
            return connection.execute(statement, parameters).fetchall()

    return execute


@pytest.fixture
def trace(provider):
    return blackbox.run(Weather(provider).agent, QUESTION)


def test_a_killed_run_keeps_every_finished_step(shell, cli):
    shell.write(
        "agent.py",
        """
        import sys, blackbox

        @blackbox.tool
        def get(n):
            if n == 3:
                print("in flight", flush=True)
                return sys.stdin.readline() or "again"
            return n

        blackbox.run(lambda: [get(n) for n in range(5)])
        """,
    )
    with shell.start("agent.py") as process:
        assert process.stdout.readline() == "in flight\n"
        assert blackbox.load("last").status == "running"
        cli("rm", "last").refused("still running")
        process.kill()
        process.stdout.read()
    trace = blackbox.load("last")
    assert (trace.status, [step.status for step in trace.steps]) == ("crashed", ["done"] * 3 + ["started"])
    assert [run["status"] for run in cli("runs", "--fail", "--json").json] == ["crashed"]
    assert "never finished" in cli("show", "last").out and cli("fsck").code == 0
    replayed = shell.blackbox("replay", "last")
    assert replayed.code == 1 and "step 4" in replayed.out and "crashed" in replayed.out
    assert shell.blackbox("fork", "last", 4, "--rerun", "--json").json["output"] == [0, 1, 2, "again", 4]


@pytest.mark.slow
def test_eight_processes_record_into_a_new_store_while_another_reads(shell, cli):
    shell.write(
        "agent.py",
        """
        import sys, blackbox
        get = blackbox.tool(lambda n: "shared " * 20 + str(n), name="get")
        run = blackbox.run
        print(flush=True)
        sys.stdin.readline()
        for _ in range(5):
            run(lambda: [get(n) for n in range(20)])
        """,
    )
    processes = [shell.start("agent.py") for _ in range(8)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write("\n")
        process.stdin.flush()
    while any(process.poll() is None for process in processes):
        for run in cli("runs", "--json", "-n", 2).json:
            assert len(blackbox.load(run["id"]).steps) >= run["tool_calls"]
    assert [(process.communicate()[1], process.returncode) for process in processes] == [("", 0)] * 8
    runs = cli("runs", "--json").json
    assert [(run["status"], run["tool_calls"], run["incomplete"]) for run in runs] == [("done", 20, False)] * 40
    assert cli("fsck").code == 0


@posix
@pytest.mark.parametrize("recovers", [False, True])
def test_a_full_disk_never_breaks_the_agent(shell, cli, recovers):
    shell.write(
        "agent.py",
        f"""
        import os, resource, blackbox
        get = blackbox.tool(lambda n: os.urandom(20000).hex(), name="get")

        def agent():
            get(0)
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))
            total = sum(len(get(n)) for n in range(1, 20))
            if {recovers}:
                resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
            return total

        trace = blackbox.run(agent)
        print(trace.output, trace.incomplete)
        """,
    )
    ran = shell.record("agent.py")
    assert (ran.out, len(ran.err.splitlines())) == (f"760000 {not recovers}\n", 1) and "incomplete" in ran.err
    stored = blackbox.load("last")
    assert (stored.incomplete, len(stored.steps)) == (not recovers, 20 if recovers else 1)
    assert cli("fsck").code == 0


@posix
def test_a_read_only_disk_never_breaks_the_agent_and_still_reads(shell):
    shell.write(
        "agent.py",
        """
        import ctypes, os, shutil, tempfile, blackbox
        folder = os.environ["BLACKBOX_DIR"] = tempfile.mkdtemp()
        get = blackbox.tool(lambda n: n + 1, name="get")
        first = blackbox.run(get, 1)
        blackbox.replay(first.id)
        os.chmod(f"{folder}/store.db", 0o444)
        os.chmod(folder, 0o555)
        if os.getuid() == 0:  # root gives up CAP_DAC_OVERRIDE; another user might not be able to read the checkout
            libc, header, sets = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
            assert libc.capget(header, sets) == 0
            sets[0] = sets[1] = sets[1] & ~2
            assert libc.capset(header, sets) == 0
        second = blackbox.run(get, 2)
        print(second.output, second.incomplete, blackbox.load("last").output)
        os.chmod(folder, 0o700)
        shutil.rmtree(folder)
        """,
    )
    ran = shell.record("agent.py")
    assert (ran.out, len(ran.err.splitlines())) == ("3 True 2\n", 1) and "incomplete" in ran.err


@pytest.mark.parametrize("broken", ["a file in the way", "garbage", "newer"])
def test_a_store_that_cannot_be_used(project, provider, cli, capsys, database, broken):
    if broken == "a file in the way":
        (project / ".blackbox").write_text("mine")
    else:
        blackbox.run(int)
        database("PRAGMA user_version = 99")
        if broken == "garbage":
            (project / ".blackbox" / "store.db").write_bytes(b"garbage" * 1000)
    before = {path: path.read_bytes() for path in project.rglob("*") if path.is_file()}
    trace = blackbox.run(Weather(provider).agent, QUESTION)
    assert (trace.status, trace.incomplete, len(capsys.readouterr().err.splitlines())) == ("done", True, 1)
    assert blackbox.replay(trace).output == trace.output
    for command in (["runs"], ["show", "last"], ["gc"], ["fsck"], ["rm", "last"], ["demo"], ["effects"]):
        cli(*command).refused({"garbage": "damaged", "newer": "Upgrade"}.get(broken, "not a folder"))
    assert before == {path: path.read_bytes() for path in project.rglob("*") if path.is_file()}


def test_content_is_kept_once(provider, trace, database):
    (before,) = database("SELECT count(*) FROM blobs")
    blackbox.fork(trace, 3, blackbox.Change("output", trace.step(3).output))
    # The change itself, the fork's criteria, and the code that it reached.
    assert database("SELECT count(*) FROM blobs") == [(before[0] + 3,)]


def test_a_fork_survives_its_parents_removal(trace, cli, project, replays):
    private = os.urandom(300).hex()
    doomed = blackbox.fork(trace, 2, result({"rain": private}))
    child = blackbox.fork(doomed, 2, result({"rain": private[:500]}))
    cli("rm", trace.id, "nothing").refused("nothing")
    assert cli("rm", trace.id, doomed.id[:8], "--json").json == {"removed": [trace.id, doomed.id]}
    assert cli("gc", "--json").json["blobs_removed"] == 0
    assert (cli("fsck").code, cli("runs", "--search", private[500:], "--json").json) == (0, [])
    assert blackbox.load(child.id).to_json() == child.to_json()
    replays(child)
    assert blackbox.fork(child.id, 2, result(True)).output == "Yes, take an umbrella."


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE blobs SET data = (SELECT data FROM blobs WHERE key = 1) WHERE key = 4",
        "UPDATE blobs SET data = x'00' WHERE key = 5",
        "DELETE FROM blobs WHERE key = 3",
        "UPDATE events SET data = (SELECT data FROM events WHERE position = 2) WHERE position = 4",
        "DELETE FROM events WHERE position = 3",
        "DELETE FROM events WHERE position = (SELECT max(position) FROM events)",
        "UPDATE annotations SET data = replace(data, 'false', 'true')",
    ],
)
def test_damage_is_found_and_never_served(trace, cli, database, damage):
    cli("mark", "last", "fail")
    assert cli("fsck", "--json").json["ok"]
    database(damage)
    checked = cli("fsck", "--json")
    assert checked.code == 1 and trace.id in [problem["run"] for problem in checked.json["problems"]]
    for command in ("show", "replay"):
        cli(command, "last").refused("damaged", "fsck")
    assert (cli("runs").code, cli("rm", "last").code, cli("gc").code, cli("fsck").code) == (0, 0, 0, 0)


def test_a_listing_that_was_tampered_with(trace, cli, database):
    database("UPDATE runs SET model_calls = 7")
    assert "model_calls" in cli("fsck").out


def test_where_the_store_is(project, monkeypatch, cli):
    monkeypatch.delenv("BLACKBOX_DIR")
    assert cli("runs", "--json").json == [] and not (project / ".blackbox").exists()
    first = blackbox.run(int)
    (project / "a" / "b").mkdir(parents=True)
    monkeypatch.chdir(project / "a" / "b")
    second = blackbox.run(int)
    assert [run["id"] for run in cli("runs", "--json").json] == [second.id, first.id]
    subprocess.run(["git", "init", "-q", project], check=True)
    assert subprocess.run(["git", "status", "--porcelain"], capture_output=True, cwd=project).stdout == b""


def test_reading_a_trace_imports_nothing(shell, project):
    shell.write(
        "shapes.py", "import dataclasses\nopen('imported', 'w').close()\n@dataclasses.dataclass\nclass Box:\n    n: int"
    )
    shell.record("-c", "import blackbox, shapes; blackbox.run(blackbox.tool(lambda: shapes.Box(1), name='get'))")
    (project / "imported").unlink()
    ran = shell.python("-c", "import blackbox; t = blackbox.load('last'); print(t.output, t.step(1).output)")
    assert ran.out == "{'n': 1} {'result': {'n': 1}}\n" and not (project / "imported").exists()


@posix
def test_a_forked_child_process_does_not_damage_the_recording(shell, cli):
    shell.write(
        "agent.py",
        """
        import multiprocessing, blackbox

        @blackbox.tool
        def get(n):
            return n

        def agent():
            with multiprocessing.get_context("fork").Pool(2) as pool:
                return get(0), pool.map(get, [1, 2]), get(3)

        print(blackbox.run(agent).output)
        """,
    )
    assert shell.record("agent.py").out == "(0, [1, 2], 3)\n"
    assert (blackbox.load("last").tool_calls, cli("fsck").code) == (4, 0)
