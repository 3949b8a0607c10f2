"""`fsck --salvage` saves the runs that damage does not touch."""

import os
import sqlite3
from contextlib import closing

import pytest

import blackbox
from blackbox.store import Store

PAGE = 2048
echo = blackbox.tool(lambda text: text, name="echo")


def agent(text):
    blackbox.label(user="ann")
    return echo(text)


@pytest.fixture
def runs(cli):
    traces = [blackbox.run(agent, os.urandom(1000 * number).hex()) for number in range(14)]
    cli("mark", traces[0].id, "fail")
    cli("claim", "add", "It is assumed")
    return {trace.id: blackbox.load(trace.id).to_json() for trace in traces}


def overwrite(page):
    with (Store().folder / "store.db").open("r+b") as file:
        file.seek((page - 1) * PAGE)
        file.write(b"\xa5" * PAGE)


def root_of(table):
    with Store().open() as connection:
        return connection.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", (table,)).fetchone()[0]


def saved():
    return {run.id: blackbox.load(run.id).to_json() for run in Store().runs(user="ann")}


@pytest.mark.parametrize("table", [None, "blobs", "sqlite_autoindex_blobs_1", "runs", "facts"])
def test_a_header_an_inner_page_or_an_index_costs_no_run(runs, cli, table):
    overwrite(root_of(table) if table else 1)
    before = (Store().folder / "store.db").read_bytes()
    checked = cli("fsck")
    assert checked.code and "fsck --salvage" in checked.out + checked.err
    report = cli("fsck", "--salvage", "--json").json
    assert (report["saved"], report["lost"]) == (len(runs), []) and saved() == runs
    assert cli("fsck").code == 0 and "It is assumed" in cli("claim", "list").out
    with open(report["damaged_file"], "rb") as kept:
        assert kept.read() == before


def test_a_truncated_file_loses_its_last_runs_and_names_them(runs, cli):
    path = Store().folder / "store.db"
    os.truncate(path, path.stat().st_size * 9 // 10)
    report = cli("fsck", "--salvage", "--json").json
    assert 0 < len(report["lost"]) < len(runs) / 2
    assert saved() == {run: tree for run, tree in runs.items() if run not in report["lost"]}
    cli("rm", "last").refused("damaged", "Delete that file")


def test_a_run_goes_on_in_the_new_file(runs, cli, shell):
    def salvaging():
        echo("before")
        with closing(sqlite3.connect(Store().folder / "store.db", isolation_level=None)) as other:
            other.execute("UPDATE runs SET tool_calls = 9 WHERE key = 1")
        return echo(shell.blackbox("fsck", "--salvage").code)

    trace = blackbox.run(salvaging)
    assert [step.output["result"] for step in blackbox.load(trace.id).steps] == ["before", 0]
    assert saved() == runs and cli("fsck").code == 0 and list(Store().folder.glob("*.damaged-*"))


def test_a_sound_store_and_a_newer_one_are_left_alone(cli):
    blackbox.run(int)
    assert "Nothing was changed" in cli("fsck", "--salvage").out
    with Store().open(write=True) as connection:
        connection.execute("PRAGMA user_version = 5")
    cli("fsck", "--salvage").refused("Upgrade")
    assert not list(Store().folder.glob("*.damaged-*"))
