"""Retention, and `gc` beside recording."""

import os
import sqlite3
import time
from contextlib import closing

import pytest

import blackbox
from blackbox.store import Store, collect_garbage, job_lock, verify_store
from blackbox.store.maintenance import pacing, retention, sweeping
from blackbox.store.maintenance.deleting import delete_run
from blackbox_importers import import_files

EVERYTHING = ("gc", "--json", "--max-age", "0s", "--keep-passes", "0")
echo = blackbox.tool(lambda text: text, name="echo")


def agent(text):
    return echo(text)


def record(text="hello", *, passes=True):
    return blackbox.run(agent, text, check=lambda _: passes)


def stored():
    return {run.id for run in Store().runs(trials=True)}


def leave_garbage(*traces):
    with Store().open(write=True) as connection:
        for trace in traces:
            delete_run(connection, *Store().find(connection, trace.id))


def during_pauses(monkeypatch, action):
    """Call `action` between any two steps of a job, each of which does one thing."""

    class Clock:
        monotonic = staticmethod(time.monotonic)
        sleep = staticmethod(lambda _: action())

    monkeypatch.setattr(pacing, "_STEP_SECONDS", 0)
    monkeypatch.setattr(pacing, "time", Clock)


def test_nothing_goes_unless_a_limit_says_so(cli):
    runs = {record().id, record(passes=False).id}
    assert cli("gc", "--json").json["removed"] == cli("gc", "--json", "--max-age", "1h").json["removed"] == {}
    assert len(cli(*EVERYTHING, "--dry-run").json["removed"]) == 1 and stored() == runs


def test_failures_stay_until_their_own_age(cli):
    passed, failed, raised = record(), record(passes=False), blackbox.run(lambda: 1 / 0)
    report = cli(*EVERYTHING).json
    assert report["removed"] == {passed.id: "older than max_age"}
    assert report["kept"] == {failed.id: "failure", raised.id: "failure"}
    assert "2  failure" in cli("gc", "--max-age", "0s").out
    assert len(cli(*EVERYTHING, "--max-failure-age", "0s").json["removed"]) == 2 and stored() == set()


def test_a_run_whose_check_gave_no_verdict_is_no_pass(cli):
    blackbox.run(agent, "hello", check=lambda _: 1 / 0)
    with Store().open(write=True) as connection:
        connection.execute("UPDATE runs SET owner = 'elsewhere 1 1'")
    assert list(cli(*EVERYTHING).json["kept"].values()) == ["failure"]


def test_the_share_of_passes_is_not_eroded(cli):
    for _ in range(40):
        record()
    cli("gc", "--max-age", "0s", "--keep-passes", "50%")
    left = stored()
    assert 4 < len(left) < 36
    assert cli("gc", "--json", "--max-age", "0s", "--keep-passes", "0.5").json["kept"].keys() == left == stored()


def test_a_size_limit_takes_the_oldest_passes_and_says_when_that_is_not_enough(cli, project):
    failed = record(os.urandom(20_000).hex(), passes=False)
    passes = [record(os.urandom(20_000).hex()).id for _ in range(12)]
    limit = (project / ".blackbox" / "store.db").stat().st_size * 6 // 10
    report = cli("gc", "--json", "--max-size", f"{limit}B", "--keep-passes", "0").json
    assert limit * 0.75 < report["bytes_after"] <= limit and not report["over_max_size"]
    assert stored() == {failed.id, *passes[len(report["removed"]) :]}
    assert "still over max_size" in cli("gc", "--max-size", "1KB", "--keep-passes", "0").out and stored() == {failed.id}


def test_what_something_rests_on_stays(cli, project, monkeypatch):
    pinned, cited, asked, forked, proven, named, free = (record(f"text {number}") for number in range(7))
    assert cli("ci", "pin", pinned.id).code == 0
    (project / "pins").rename(project / "elsewhere")
    assert cli("claim", "add", "It echoes", "--run", cited.id, "--cite", "output").code == 0
    assert cli("decide", "ask", "Go on?", "--no-wait", "--evidence", asked.id).code == 0
    fork = blackbox.fork(forked, 1, blackbox.Change("output", {"result": "other"}))
    Store().annotate(proven, "verification", verification={"regressions": [named.id]})
    report = cli(*EVERYTHING, "--max-failure-age", "0s").json
    assert list(report["removed"]) == [free.id]
    assert report["kept"] == {
        pinned.id: "pinned",
        cited.id: "claim or decision",
        asked.id: "claim or decision",
        forked.id: "fork",
        fork.id: "fork",
        proven.id: "finding",
        named.id: "finding",
    }


def test_a_run_stays_while_it_runs_or_is_judged(cli):
    def collect(_=None):
        return cli(*EVERYTHING, "--max-failure-age", "0s").json["kept"]

    trace = blackbox.run(collect, check=lambda _: list(collect().values()) == ["running"])
    assert trace.output == {trace.id: "running"} and blackbox.load(trace.id).passed


def test_a_run_stays_until_it_is_shipped(cli, monkeypatch):
    trace = record()
    monkeypatch.setenv("BLACKBOX_KAFKA", "127.0.0.1:1")  # `gc` only looks at whether it is set
    assert cli(*EVERYTHING).json["kept"] == {trace.id: "not shipped"}


def test_the_run_that_filled_a_cache_stays_with_the_run_that_read_it(cli, shell):
    shell.write(
        "agent.py",
        """
        import functools, blackbox

        load = blackbox.tool(lambda: "rules", name="load", effect="read")

        @functools.cache
        def rules():
            return load()

        def agent():
            return rules()

        for passes in (True, True, False):
            print(blackbox.run(agent, check=lambda _: passes).id)
        """,
    )
    filler, _, failed = shell.record("agent.py").out.split()
    assert cli(*EVERYTHING).json["kept"] == {failed: "failure", filler: "needed by a kept run"}


def test_a_scripts_earlier_turns_stay_with_the_turn_that_failed(cli, shell):
    shell.write(
        "chat.py",
        """
        import blackbox

        def turn(session):
            blackbox.label(session=session)

        for number, session in enumerate("aabaa"):
            print(blackbox.run(turn, session, check=lambda _: number != 3).id)
        """,
    )
    first, second, other, _, later = shell.record("chat.py").out.split()
    report = cli(*EVERYTHING).json
    assert report["removed"].keys() == {other, later} and {first, second} < report["kept"].keys()


def test_a_file_that_a_removed_run_created_is_still_known(cli, project):
    def note(name):
        (project / name).write_text("a note")

    failed = blackbox.run(note, "first.txt", check=lambda _: False)
    blackbox.run(note, "second.txt")
    assert len(cli(*EVERYTHING).json["removed"]) == 1 and Store().created_later(failed) == ["second.txt"]
    (project / "second.txt").unlink()
    assert cli("gc").code == 0 and Store().created_later(failed) == []


def test_an_import_is_as_old_as_its_arrival(cli, monkeypatch):
    with monkeypatch.context() as past:
        past.setattr(time, "time", lambda: 1e9)
        trace = record()
    assert list(cli("gc", "--json", "--dry-run", "--max-age", "1d", "--keep-passes", "0").json["removed"]) == [trace.id]
    cli("export", trace.id, "-o", "run.blackbox")
    cli("rm", trace.id)
    import_files("run.blackbox")
    assert cli("gc", "--json", "--max-age", "1d", "--keep-passes", "0").json["removed"] == {}
    assert list(cli(*EVERYTHING).json["removed"]) == [trace.id]


def test_a_run_that_is_forked_or_marked_during_gc_stays(cli, monkeypatch):
    _, forked, marked = record("a"), record("b"), record("c")
    carry_out = retention.Plan.carry_out

    def after_changes(plan):
        blackbox.fork(forked, 1, blackbox.Change("output", {"result": "other"}))
        Store().annotate(marked, "mark", passed=False)
        carry_out(plan)

    monkeypatch.setattr(retention.Plan, "carry_out", after_changes)
    assert len(cli(*EVERYTHING).json["removed"]) == 1 and {forked.id, marked.id} < stored()


@pytest.mark.parametrize("pause", range(0, 12, 2))
def test_a_new_run_may_use_what_was_garbage(monkeypatch, ask, pause):
    text = os.urandom(200).hex()

    def chat(ending):
        return ask(echo(text)), echo(text + ending)

    leave_garbage(blackbox.run(chat, "old"))
    pauses, written = iter(range(1000)), []
    mark = sweeping._Sweeper.mark

    def record_once():
        if next(pauses) == pause:
            written.append(blackbox.run(chat, "new"))
        assert verify_store(Store()).problems == []  # as if it were killed here

    def mark_then_interfere(sweeper):
        mark(sweeper)
        record_once()
        during_pauses(monkeypatch, record_once)

    monkeypatch.setattr(sweeping._Sweeper, "mark", mark_then_interfere)
    assert collect_garbage(Store()).blobs_removed > 0
    assert blackbox.load(written[0].id).step(3).output == {"result": text + "new"}


def test_the_bytes_are_freed_while_a_connection_stays_open_and_in_an_older_store(cli, project):
    path = project / ".blackbox" / "store.db"
    record()
    with closing(sqlite3.connect(path, isolation_level=None)) as service:
        assert service.execute("PRAGMA auto_vacuum").fetchall() == [(2,)]
        service.executescript("PRAGMA auto_vacuum = NONE; VACUUM")
        for _ in range(2):
            record(os.urandom(300_000).hex())
            cli(*EVERYTHING)
            assert sum(file.stat().st_size for file in path.parent.iterdir()) < 120_000
            service.execute("SELECT count(*) FROM runs").fetchall()
            assert service.execute("PRAGMA auto_vacuum").fetchall() == [(2,)]


def test_one_job_at_a_time():
    record()
    with job_lock(Store().folder, "gc"), pytest.raises(blackbox.StoreError, match="Another `gc`"):
        collect_garbage(Store(), patience=0)


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("max_age = 30", "unit"),
        ('max_age = "6m"', "90min"),
        ('max_age = "-1d"', "max_age"),
        ('max_size = "0GB"', "above zero"),
        ('max_agee = "1d"', "not a setting"),
        ('max_age = "0s"\nkeep_passes = 5', "from 0 to 1"),
        ('max_age = "2d"\nmax_failure_age = "1d"', "before passes"),
        ("keep_passes = 0.1", "no limit"),
    ],
)
def test_a_bad_table_deletes_nothing_and_stops_no_agent(cli, project, capsys, line, word):
    (project / "blackbox.toml").write_text(f"[retention]\n{line}\n")
    runs = {record().id, record().id}
    assert capsys.readouterr().err.count(word) >= 1
    cli("gc").refused(word)
    assert stored() == runs


def test_recording_starts_retention(project):
    old = record()
    (project / "blackbox.toml").write_text('[retention]\nmax_age = "0s"\nkeep_passes = 0\n')
    failed = record(passes=False)
    while old.id in stored():
        time.sleep(0.05)
    collect_garbage(Store())  # waits for it to end
    assert stored() == {failed.id}
