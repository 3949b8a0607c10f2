"""A store that is locked, deleted or damaged keeps no agent waiting, and recording recovers when the store does."""

import asyncio
import contextlib
import contextvars
import gc
import os
import random
import re
import shutil
import signal
import sqlite3
import sys
import threading
import weakref

import pytest

import blackbox
from blackbox.engine.scope import active
from blackbox.guardian.incidents import list_incidents
from blackbox.store import Store, verify_store
from support.disk import everything, raw_files

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals, and deleting files that are open")

TOKEN = "q7Lm2Zx9Rt4Vb8Nc1Kd5Hs3W"
get = blackbox.tool(lambda n: n, name="get")
give_away = blackbox.tool(lambda access_token: "fine", name="get_orders")


@pytest.fixture
def folder(project):
    blackbox.run(int, name="first")
    return project / ".blackbox"


@contextlib.contextmanager
def locked(folder):
    """An agent that waited for this lock would never get it, since its own test holds it."""
    with contextlib.closing(sqlite3.connect(folder / "store.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


def assert_sound(folder):
    assert verify_store(Store()).problems == []
    assert not list(folder.glob("*.spool"))


def test_runs_that_end_under_a_lock_appear_whole_and_in_order(folder, ask, replays):
    with locked(folder):
        traces = [blackbox.run(lambda n=n: [ask(f"Question {n}"), get(n)], check=bool) for n in range(5)]
    assert [run.id for run in Store().runs()][:5] == [trace.id for trace in reversed(traces)]
    for trace in traces:
        assert not trace.incomplete and blackbox.load(trace.id).to_json() == trace.to_json()
    replays(traces[0])
    assert_sound(folder)


@pytest.mark.parametrize("seed", range(4))
def test_a_lock_that_comes_and_goes_among_readers_loses_nothing(folder, client, seed, monkeypatch):
    monkeypatch.setattr("blackbox.store.kept_connection.WAIT_SECONDS", 0.001)
    rng, lock = random.Random(seed), contextlib.ExitStack()

    def agent():
        messages = []
        for turn in range(12):
            lock.close()
            if rng.random() < 0.4:
                Store().runs()
            if rng.random() < 0.6:
                lock.enter_context(locked(folder))
            messages.append({"role": "user", "content": f"turn {get(turn)}"})
            client.chat.completions.create(model="m", messages=messages)

    trace = blackbox.run(agent)
    lock.close()
    assert blackbox.load(trace.id).to_json()["steps"] == trace.to_json()["steps"] and len(trace.steps) == 24
    assert_sound(folder)


AGENT = """
    import os, signal, sys, blackbox
    get = blackbox.tool(lambda n: os.kill(os.getpid(), signal.SIGKILL) if str(n) in sys.argv else n, name="get")
    for _ in range(3):
        print(blackbox.run(lambda: sum(map(get, range(5)))).output)
"""


@pytest.mark.slow
def test_a_kill_under_a_lock_loses_no_finished_step(folder, shell):
    shell.write("agent.py", AGENT)
    with locked(folder):
        assert shell.python("agent.py", "3").code == -signal.SIGKILL
    trace = blackbox.load("last")
    assert (trace.status, [step.status for step in trace.steps]) == ("crashed", ["done"] * 3 + ["started"])
    assert_sound(folder)


PAYER = """
    import os, resource, signal, blackbox

    @blackbox.tool(effect="write")
    def send(n):
        if n == 2 and os.environ.get("TROUBLE") == "full":
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))
        print("sent", n, flush=True)

    def agent():
        for n in (1, 2, 3, 4):
            if n == 4 and os.environ.get("TROUBLE") == "locked":
                os.kill(os.getpid(), signal.SIGKILL)
            send(n)
            if n == 1 and os.environ.get("TROUBLE") == "locked":
                print(flush=True), input()
            if n == 3 and os.environ.get("TROUBLE") == "full":
                os.kill(os.getpid(), signal.SIGKILL)

    if __name__ == "__main__":
        blackbox.run(agent)
"""


@pytest.mark.slow
def test_a_resume_that_starts_under_a_lock_repeats_no_write(folder, shell, monkeypatch, cli):
    shell.write("agent.py", PAYER)
    monkeypatch.setenv("TROUBLE", "locked")
    monkeypatch.setattr("blackbox.store.spool._READER_WAIT_SECONDS", 0.01)
    other = sqlite3.connect(folder / "store.db", isolation_level=None, check_same_thread=False)
    with shell.start("agent.py") as process:
        assert [process.stdout.readline(), process.stdout.readline()] == ["sent 1\n", "\n"]
        other.execute("BEGIN IMMEDIATE")
        assert process.communicate("\n")[0] == "sent 2\nsent 3\n"
    monkeypatch.delenv("TROUBLE")
    assert "not in it yet" in cli("show", "last").err
    threading.Timer(0.3, other.close).start()
    ran = cli("resume", "last")
    assert re.findall(r"sent \d", ran.out + ran.err) == ["sent 4"]


@pytest.mark.slow
def test_a_run_that_was_killed_while_the_disk_was_full_is_not_resumed_unasked(folder, shell, cli):
    shell.write("agent.py", PAYER)
    assert shell.python("agent.py", env={"TROUBLE": "full"}).code == -signal.SIGKILL
    assert [(run.status, run.incomplete) for run in Store().runs(limit=1)] == [("crashed", True)]
    cli("resume", "last").refused("may repeat", "--force")


@pytest.mark.slow
def test_a_secret_that_a_full_disk_kept_in_the_store_goes_once_there_is_room(project, shell):
    shell.write(
        "agent.py",
        """
        import resource, sys, blackbox
        get = blackbox.tool(lambda: sys.stdin.read(), name="get")
        give_away = blackbox.tool(lambda access_token: "fine", name="get_orders")

        def agent():
            token = get()
            resource.setrlimit(resource.RLIMIT_FSIZE, (10, resource.RLIM_INFINITY))
            give_away(token)

        blackbox.run(agent)
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        blackbox.run(int)
        """,
    )
    assert "blackbox rm" in shell.python("agent.py", stdin=TOKEN).err
    assert TOKEN not in everything(project)
    assert [(run.status, run.tool_calls) for run in Store().runs()] == [("done", 0), ("done", 2)]


def test_supervised_runs_that_end_under_a_lock_leave_memory(folder):
    seen = []
    answer = blackbox.agent(lambda: seen.append(weakref.ref(active().session)), guardian=blackbox.Guardian())
    with locked(folder):
        for _ in range(3):
            answer()
        gc.collect()
        assert [session() for session in seen[:-1]] == [None, None]


@pytest.mark.slow
def test_a_program_that_ends_under_a_lock_warns_once(folder, shell):
    shell.write("agent.py", AGENT)
    with locked(folder):
        ran = shell.python("agent.py")
    assert (ran.out.split(), ran.err.count("\n")) == (["10"] * 3, 1) and "locked" in ran.err
    assert {path.stat().st_mode & 0o777 for path in folder.glob("*.spool")} == {0o600}
    # Half an entry, as a full disk leaves it, costs only that entry.
    cut = max(folder.glob("*.spool"))
    cut.write_bytes(cut.read_bytes()[:-5])
    assert [(run.status, run.tool_calls) for run in Store().runs()[:3]] == [("crashed", 5), ("done", 5), ("done", 5)]
    assert_sound(folder)


@pytest.mark.parametrize("ends_locked", [False, True])
def test_a_secret_that_is_learned_under_a_lock_does_not_stay(project, folder, ends_locked):
    lock = contextlib.ExitStack()

    def agent():
        get(f"stored {TOKEN}")
        lock.enter_context(locked(folder))
        get(f"spooled {TOKEN}")
        give_away(TOKEN)
        assert TOKEN.encode() not in b"".join(path.read_bytes() for path in folder.glob("*.spool"))
        if not ends_locked:
            lock.close()

    trace = blackbox.run(agent)
    lock.close()
    assert trace.status == "done" and len(blackbox.load(trace.id).steps) == 3
    blackbox.run(int)
    assert TOKEN not in everything(project) and TOKEN.encode() not in raw_files(project)
    assert_sound(folder)


def test_a_supervised_run_does_not_wait_and_keeps_its_incident(folder):
    with locked(folder):
        trace = blackbox.run(lambda: [get(n) for n in range(9)], guardian=blackbox.Guardian(max_steps=3))
    assert trace.status == "stopped"
    while not list_incidents(Store()):
        threading.Event().wait(0.01)
    assert [incident["run"] for incident in list_incidents(Store())] == [trace.id]


@pytest.mark.parametrize("how", ["folder deleted", "file deleted", "older copy moved over it"])
def test_a_run_is_stored_whole_in_the_store_that_takes_the_place_of_its_own(folder, project, how, capsys):
    shutil.copy(folder / "store.db", project / "copy.db")

    def agent():
        contextvars.Context().run(blackbox.run, int, name="second")
        get(1)
        if how == "folder deleted":
            shutil.rmtree(folder)
        elif how == "file deleted":
            (folder / "store.db").unlink()
        else:
            (project / "copy.db").rename(folder / "store.db")
        return get(2)

    trace = blackbox.run(agent)
    assert [step.output for step in blackbox.load(trace.id).steps] == [{"result": 1}, {"result": 2}]
    assert "second" not in [run.name for run in Store().runs()]
    assert not trace.incomplete and capsys.readouterr().err == ""
    assert_sound(folder)


def test_a_service_warns_once_of_a_damaged_store_and_records_again_after_it(folder, capsys):
    answer = blackbox.agent(lambda n: get(n), name="answer")
    assert list(map(answer, range(40))) == list(range(40))
    for path in folder.glob("store.db*"):
        path.unlink()
    (folder / "store.db").write_bytes(b"garbage" * 1000)
    assert list(map(answer, range(40))) == list(range(40))
    assert len(capsys.readouterr().err.splitlines()) == 1
    (folder / "store.db").unlink()
    answer(99)
    assert [run.output for run in Store().runs()] == [99]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("guardian", [False, blackbox.Guardian()], ids=["plain", "supervised"])
def test_open_runs_take_no_descriptor_and_no_thread_each(guardian):
    def in_use():
        return len(os.listdir("/proc/self/fd")) + len(os.listdir("/proc/self/task"))

    @blackbox.agent(guardian=guardian)
    async def answer(all_in):
        get(1)
        await all_in.wait()

    async def serve():
        all_in, before = asyncio.Barrier(61), in_use()
        requests = asyncio.gather(*(answer(all_in) for _ in range(60)))
        while all_in.n_waiting < 60:
            await asyncio.sleep(0)
        added = in_use() - before
        await all_in.wait()
        await requests
        return added

    assert asyncio.run(serve()) < 15
    assert [run.status for run in Store().runs()] == ["done"] * 60


@pytest.mark.slow
def test_a_run_in_another_container_is_running_until_that_dies_and_then_lost(shell, cli):
    shell.write(
        "agent.py",
        """
        import os, sys
        real = os.uname()
        os.uname = lambda: os.uname_result((real[0], "another-container", *real[2:]))
        import blackbox
        get = blackbox.tool(lambda n: n, name="get")
        blackbox.run(lambda: (get(1), print(flush=True), sys.stdin.readline()))
        """,
    )
    with shell.start("agent.py") as process:
        process.stdout.readline()
        assert blackbox.load("last").status == "running"
        cli("rm", "last").refused("still running")
        process.kill()
    assert [(run["status"], run["tool_calls"]) for run in cli("runs", "--fail", "--json").json] == [("lost", 1)]
    assert "host has died" in cli("show", "last").out
    cli("resume", "last").refused("another-container")


@pytest.mark.parametrize(("age", "status"), [(60, "running"), (3600, "lost")])
def test_a_run_in_a_copy_of_another_machines_store_is_lost_once_it_has_long_been_silent(folder, age, status):
    with Store().open(write=True) as connection:
        change = "UPDATE runs SET status = 'running', owner = 'far-away 7 7', started_at = started_at - ?"
        connection.execute(change, (age,))
    assert Store().summary("last").status == status
