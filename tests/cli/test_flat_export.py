import contextlib
import datetime as dt
import json
import sqlite3
import stat

import pytest

import blackbox
from blackbox.store import Store
from blackbox_cli.commands import export


def query(path, sql):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        return connection.execute(sql).fetchall()


def greet(name):
    blackbox.label(session="c-1", user="ann", tags=["web", "'); DROP TABLE runs"])
    return blackbox.tool(lambda who: {"said": f"hello {who}"}, name="get_greeting")(name)


def test_the_tables_hold_each_run_and_step_once(shop, cli, project):
    refund, greeting = shop.run(), blackbox.run(greet, "山田", expected="other")
    assert cli("export", "--sqlite", "runs.db", "--json").json["runs"] == [refund.id, greeting.id]
    assert stat.S_IMODE((project / "runs.db").stat().st_mode) == 0o600
    first, second = query("runs.db", "SELECT started_at, cost, input_tokens, passed, session, user, output FROM runs")
    assert dt.datetime.fromisoformat(first[0]).timestamp() == pytest.approx(refund.started_at, abs=0.01)
    assert first[1:3] == (refund.cost, refund.input_tokens) and first[-1] == refund.output
    assert second[3:] == (0, "c-1", "ann", '{"said":"hello 山田"}')
    assert {tag for (tag,) in query("runs.db", "SELECT tag FROM tags")} == set(greeting.tags)
    steps = query("runs.db", f"SELECT name, kind, input FROM steps WHERE run = '{refund.id}' ORDER BY number")
    assert [name for name, _, _ in steps] == [step.name for step in refund.steps]
    roles = [message["role"] for _, kind, given in steps if kind == "model" for message in json.loads(given)]
    assert roles.count("user") == 1 and roles.count("tool") == refund.tool_calls > 0
    matching = "SELECT input ->> 'who' FROM steps WHERE rowid IN (SELECT rowid FROM steps_fts('hello'))"
    assert query("runs.db", matching) == [("山田",)]
    assert query("runs.db", "SELECT \"table\" FROM pragma_foreign_key_list('steps')") == [("runs",)]


def test_it_takes_filters_or_names_and_replaces_its_own_file(cli, monkeypatch):
    monkeypatch.setattr(export, "_PAGE", 2)
    runs = [blackbox.run(greet, name).id for name in ("ann", "bob", "bobby", "\ud800", "eve")]
    for arguments, expected in {(): runs, ("--search", "BOB", "--tag", "web"): runs[1:3], ("last",): runs[-1:]}.items():
        assert cli("export", "--sqlite", "runs.db", *arguments).code == 0
        assert [run for (run,) in query("runs.db", "SELECT id FROM runs ORDER BY rowid")] == expected


def test_a_failure_leaves_every_file_as_it_was(cli, project):
    for name in ("ann", "bob"):
        blackbox.run(greet, name)
    cli("export", "--sqlite", "runs.db")
    (project / "notes.txt").write_text("mine")
    query("other.db", "CREATE TABLE runs (id)")
    before = {path: path.is_file() and path.read_bytes() for path in project.iterdir()}
    for name in ("notes.txt", "other.db", ".blackbox/store.db", ".blackbox"):
        cli("export", "--sqlite", name).refused("not an earlier export")
    cli("export", "--sqlite", "nowhere/runs.db").refused("Cannot write")
    cli("export", "--sqlite", "-").refused("standard output")
    cli("export", "--sqlite", "runs.db", "--name", "nobody").refused("No run")
    cli("export", "--sqlite", "runs.db", "last", "--fail").refused("not both")
    cli("export", "last", "-o", "runs.db", "--fail").refused("--sqlite")
    cli("export").refused("Name the runs")
    with Store().open(write=True) as connection:
        connection.execute("DELETE FROM events WHERE run = 2 AND position = 2")
    cli("export", "--sqlite", "runs.db").refused("damaged")
    assert {path: path.is_file() and path.read_bytes() for path in project.iterdir()} == before
