"""An allowed tool's change that cannot be made for real on its own stops the fork, and the real file stays as it is."""

import contextlib
import os
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import blackbox
from support.agents import result

get_amount = blackbox.tool(lambda: 10, name="get_amount")
act = blackbox.tool(lambda amount: ACTIONS.pop()(), name="act", effect="write")
ACTIONS = []


def in_allowed_tool(action):
    ACTIONS.append(action)
    act(99)


def rewrites_what_the_agent_wrote():
    Path("data/count").write_text("1")
    in_allowed_tool(lambda: Path("data/count").write_text("10"))


def removes_a_folder_that_the_agent_emptied():
    os.remove("data/count")
    in_allowed_tool(lambda: os.rmdir("data"))


def leaves_its_row_for_the_agent_to_commit():
    with sqlite3.connect("app.db") as database:
        in_allowed_tool(lambda: database.execute("INSERT INTO notes VALUES (1)") and None)


def commits_the_agents_row():
    database = sqlite3.connect("app.db")
    database.execute("INSERT INTO notes VALUES (1)")
    in_allowed_tool(database.commit)


def runs_while_another_thread_writes():
    may_write, has_written = threading.Event(), threading.Event()

    def write(file):
        may_write.wait()
        print("made up", file=file, flush=True)
        has_written.set()

    with open("data/count", "a") as file:
        threading.Thread(target=write, args=(file,)).start()
        in_allowed_tool(lambda: may_write.set() or has_written.wait())


def fork_into(scenario):
    return blackbox.fork(blackbox.run(lambda: get_amount() == 99 and scenario()), 1, result(99), allow=["act"])


@pytest.fixture(autouse=True)
def files():
    os.mkdir("data")
    Path("data/count").write_text("500\n")


@pytest.mark.parametrize(
    "scenario",
    [rewrites_what_the_agent_wrote, removes_a_folder_that_the_agent_emptied, runs_while_another_thread_writes],
)
def test_a_file(backend, scenario):
    fork = fork_into(scenario)
    assert (fork.status, Path("data/count").read_text()) == ("stopped", "500\n") and "/data" in fork.error


@pytest.mark.parametrize("journal", ["delete", "wal"])
@pytest.mark.parametrize("scenario", [leaves_its_row_for_the_agent_to_commit, commits_the_agents_row])
def test_a_database(backend, scenario, journal):
    with contextlib.closing(sqlite3.connect("app.db")) as database:
        database.executescript(f"PRAGMA journal_mode = {journal}; CREATE TABLE notes (amount)")
    fork = fork_into(scenario)
    with contextlib.closing(sqlite3.connect("app.db")) as database:
        assert (fork.status, database.execute("SELECT * FROM notes").fetchall()) == ("stopped", [])
    assert "app.db" in fork.error


def test_the_thread_that_waits_for_the_tool_is_no_conflict(backend):
    def in_a_pool():
        with open("data/count", "a") as file, ThreadPoolExecutor(1) as pool:
            pool.submit(in_allowed_tool, lambda: print("real", file=file, flush=True)).result()

    assert (fork_into(in_a_pool).status, Path("data/count").read_text()) == ("done", "500\nreal\n")
