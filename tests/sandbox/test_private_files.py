"""A re-run's files are its own, unless a tool is allowed or a person keeps them."""

import contextlib
import importlib
import logging
import os
import random
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

import blackbox
from support.agents import result
from support.provider import Say


@blackbox.tool(effect="read")
def get_amount():
    return 10


def rows(path="app.db", table="notes"):
    with contextlib.closing(sqlite3.connect(path)) as database:
        return database.execute(f"SELECT * FROM {table}").fetchall()


def tree(top):
    return {
        os.path.join(folder, name): Path(folder, name).read_text()
        for folder, _, names in os.walk(top)
        for name in names
    }


def shuffle_files(seed):
    """Make random changes under `files`, and return what each did and what is there in the end."""
    rng, outcomes = random.Random(seed), []

    def path():
        return os.path.join("files", *rng.choices("ab", k=rng.randint(1, 3)))

    def append():
        with open(path(), "a") as file:
            return file.write("more")

    changes = [
        append,
        lambda: Path(path()).write_text("new"),
        lambda: os.remove(path()),
        lambda: os.mkdir(path()),
        lambda: os.rmdir(path()),
        lambda: shutil.rmtree(path()),
        lambda: os.replace(path(), os.path.join("files", f"moved{len(outcomes)}")),
        lambda: sorted(os.listdir(path())),
        lambda: Path(path()).read_text(),
    ]
    for _ in range(40):
        try:
            outcomes.append(rng.choice(changes)())
        except OSError as error:
            outcomes.append(type(error).__name__)
    return outcomes, tree("files")


def lay_out_files():
    shutil.rmtree("files", ignore_errors=True)
    for path in ("a/a/a", "a/a/b", "a/b", "b/a/a"):
        Path("files", path).parent.mkdir(parents=True, exist_ok=True)
        Path("files", path).write_text(path)


def test_private_files_behave_as_real_ones(backend):
    for seed in range(5):
        lay_out_files()
        trace = blackbox.run(shuffle_files, seed)
        lay_out_files()
        before = tree("files")
        assert (blackbox.replay(trace).confinement, tree("files")) == (backend, before)


@pytest.mark.parametrize("journal", ["delete", "wal"])
@pytest.mark.slow
def test_what_was_open_before_the_rerun_is_private_too(backend, journal):
    with contextlib.closing(sqlite3.connect("app.db")) as database, open("log.txt", "a") as log:
        database.executescript(f"PRAGMA journal_mode = {journal}; CREATE TABLE notes (amount)")

        def agent():
            print(get_amount(), file=log, flush=True)
            with database:
                database.execute("INSERT INTO notes VALUES (?)", (get_amount(),))
            return Path("log.txt").read_text().split(), database.execute("SELECT * FROM notes").fetchall()

        trace = blackbox.run(agent)
        fork = blackbox.fork(trace, 2, result(99))
        assert fork.output == (["10", "10"], [(99,)]), fork.error
        assert blackbox.prove(trace, 2, result(99), check=lambda run: run.output[1] == [(99,)]).verdict == "proven"
        assert database.execute("SELECT * FROM notes").fetchall() == rows() == [(10,)]
    assert Path("log.txt").read_text() == "10\n"


def test_each_trial_starts_from_the_same_files(backend):
    def agent():
        amount, cache = get_amount(), Path("cache.txt")
        if not cache.exists():
            cache.write_text(str(amount))
        return cache.read_text()

    trace = blackbox.run(agent, expected="20")
    os.remove("cache.txt")
    assert (blackbox.prove(trace, 1, result(20)).verdict, os.path.exists("cache.txt")) == ("proven", False)


@pytest.mark.slow
def test_a_script_is_imported_in_private_and_its_trials_see_what_it_set_up(backend, shell, cli):
    shell.write(
        "evaluate.py",
        """
        import os, pathlib, shutil, blackbox

        get_amount = blackbox.tool(lambda: 10, name="get_amount")
        shutil.rmtree("results", ignore_errors=True)
        os.mkdir("results")
        pathlib.Path("results/setup").touch()
        blackbox.run(lambda: [get_amount(), os.listdir("results")], expected=[20, ["setup"]])
        pathlib.Path("results/score").touch()
        """,
    )
    shell.record("evaluate.py")
    assert cli("prove", "last", 1, "--result", 20, "--json").json["verdict"] == "proven"
    assert sorted(os.listdir("results")) == ["score", "setup"]


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_only_the_allowed_tools_changes_are_made_for_real(backend, journal):
    with contextlib.closing(sqlite3.connect("app.db")) as database:
        database.executescript(f"PRAGMA journal_mode = {journal}; CREATE TABLE notes (id INTEGER PRIMARY KEY, text)")

        def note(text):
            with open("log.txt", "a") as log, database:
                print(text, file=log)
                database.execute("INSERT INTO notes (text) VALUES (?)", (text,))

        @blackbox.tool(effect="write")
        def send(amount):
            note(f"sent {amount}")
            Path("sent.txt").write_text(Path("draft.txt").read_text())
            os.remove(f"{amount}.job")

        def agent():
            amount = get_amount()
            Path("draft.txt").write_text(f"draft {amount}")
            note(f"before {amount}")
            send(amount)
            note(f"after {amount}")

        Path("10.job").touch()
        Path("99.job").touch()
        trace = blackbox.run(agent)
        fork = blackbox.fork(trace, 1, result(99), allow=["send"])
        assert fork.status == "done", fork.error
        expected = ["before 10", "sent 10", "after 10", "sent 99"]
        assert [text for _, text in database.execute("SELECT * FROM notes")] == expected
    assert Path("log.txt").read_text().splitlines() == expected
    assert [Path(name).read_text() for name in ("draft.txt", "sent.txt")] == ["draft 10", "draft 99"]
    assert not os.path.exists("99.job")


def test_an_allowed_tools_program_writes_for_real(backend):
    save = blackbox.tool(lambda amount: subprocess.call(f"echo {amount} >> saved", shell=True), name="save")
    blackbox.fork(blackbox.run(lambda: save(get_amount())), 1, result(99), allow=["save"])
    assert Path("saved").read_text() == "10\n99\n"


def test_an_allowed_change_that_rests_on_private_rows_stops_the_fork():
    def run_sql(statement):
        with contextlib.closing(sqlite3.connect("app.db")) as database:
            database.executescript(statement)

    run_sql("CREATE TABLE notes (id INTEGER PRIMARY KEY, text); INSERT INTO notes VALUES (1, 'real')")
    approve = blackbox.tool(lambda n: run_sql(f"UPDATE notes SET text = 'done' WHERE id IN (1, {n})"), name="approve")

    def agent():
        run_sql(f"INSERT INTO notes VALUES ({(amount := get_amount())}, 'draft')")
        approve(amount)

    trace = blackbox.run(agent)
    run_sql("UPDATE notes SET text = 'real'")
    fork = blackbox.fork(trace, 1, result(99), allow=["approve"])
    assert fork.status == "stopped" and "app.db: a row of `notes`" in fork.error
    assert rows() == [(1, "real"), (10, "real")]


def writes_a_report():
    amount = get_amount()
    Path("report.md").write_text(f"It is {amount}.")
    Path(f"{amount}.bin").write_bytes(b"\xff\x00")
    Path(f"{amount}.job").unlink()
    with contextlib.closing(sqlite3.connect("app.db")) as database:
        database.executescript(f"CREATE TABLE IF NOT EXISTS notes (amount); INSERT INTO notes VALUES ({amount})")
    with open("untouched.txt", "a"):
        logging.debug("It is only opened.")


@pytest.fixture
def fork_that_wrote():
    Path("10.job").touch()
    Path("99.job").touch()
    return lambda: blackbox.fork(blackbox.run(writes_a_report), 1, result(99))


def test_what_a_fork_wrote_is_listed_and_can_be_kept(backend, fork_that_wrote, cli, project):
    fork = fork_that_wrote()
    expected = {"99.bin": "added", "99.job": "deleted", "app.db": "modified", "report.md": "modified"}
    written = cli("files", fork.id, "--json").json["written"]
    # The file that the test run's own output goes to may be among them.
    in_project = {path: how for path, how in written.items() if Path(path).is_relative_to(project)}
    assert in_project == {str(project / name): how for name, how in expected.items()}
    assert "modified  report.md" in cli("files", fork.id).out
    assert blackbox.keep(fork, "report.md", to="aside") == [str(project / "aside" / "report.md")]
    assert [Path(name).read_text() for name in ("report.md", "aside/report.md")] == ["It is 10.", "It is 99."]
    assert cli("files", fork.id, "--keep").code == 0
    assert (Path("report.md").read_text(), Path("99.bin").read_bytes()) == ("It is 99.", b"\xff\x00")
    assert (rows(), os.path.exists("99.job")) == ([(10,), (99,)], False)
    assert cli("gc").code == cli("fsck").code == 0


def test_keeping_never_overwrites_newer_work(fork_that_wrote, cli):
    fork = fork_that_wrote()
    Path("report.md").write_text("Edited by hand.")
    cli("files", fork.id, "--keep").refused("report.md has changed since", "--to")
    cli("files", fork.id, "other.md", "--keep").refused("did not write")
    cli("files", fork.parent, "--keep").refused("no files to keep")
    assert (Path("report.md").read_text(), os.path.exists("99.job"), rows()) == ("Edited by hand.", True, [(10,)])


def test_nor_work_that_was_done_while_the_fork_ran(backend, provider, ask):
    def another_request(body):
        with contextlib.closing(sqlite3.connect("app.db")) as other, other:
            other.execute("INSERT INTO notes VALUES (1)")
        Path("report.md").write_text("A customer's.")
        return Say("Done")

    def agent():
        Path("report.md").write_text(str(amount := get_amount()))
        return ask(str(amount))

    with contextlib.closing(sqlite3.connect("app.db")) as database:
        database.executescript("PRAGMA journal_mode = wal; CREATE TABLE notes (amount)")
        trace = blackbox.run(agent)
        provider.script = another_request
        fork = blackbox.fork(trace, 1, result(99))
        assert list(fork.written) == [os.path.abspath("report.md")]
        with pytest.raises(blackbox.UsageError, match="changed since the fork began"):
            blackbox.keep(fork)
    assert (rows(), Path("report.md").read_text()) == ([(1,)], "A customer's.")


def test_a_kept_file_is_as_private_as_the_fork_made_it(cli):
    def agent():
        Path(f"{get_amount()}.txt").touch(0o600)
        Path("key.pem").write_text(os.urandom(4).hex())

    fork = blackbox.fork(blackbox.run(agent), 1, result(99))
    cli("files", fork.id, "--keep").refused("key.pem", "named like a secret")
    blackbox.keep(fork, "99.txt")
    assert os.stat("99.txt").st_mode & 0o777 == 0o600 and "confined by" in cli("show", fork.id).out


def test_a_shell_check_sees_what_the_fork_wrote_and_changes_nothing(backend):
    def agent():
        Path("out/report.md").write_text(f"It is {get_amount()}.")

    os.mkdir("out")
    Path("check.sh").write_text("rm old.txt; cat out/*.md | grep -q 99")
    Path("old.txt").touch()
    trace = blackbox.run(agent)
    if backend == "audit":
        assert "--allow subprocess" in str(blackbox.fork(trace, 1, result(99), check="sh check.sh").check_error)
    options = {"check": "sh check.sh", "allow": ["subprocess"] if backend == "audit" else []}
    assert [blackbox.fork(trace, 1, result(amount), **options).passed for amount in (99, 50)] == [True, False]
    assert os.path.exists("old.txt")


def test_archives_are_private_and_sqlite_attaches_no_real_file(backend):
    def agent():
        shutil.unpack_archive(shutil.make_archive(f"backup{(amount := get_amount())}", "gztar", "data"), "restored")
        with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(":memory:")) as database:
            database.execute(f"VACUUM INTO '{amount}.db'")
        return os.listdir("restored")

    os.mkdir("data")
    Path("data/page").touch()
    trace = blackbox.run(agent)
    shutil.rmtree("restored")
    before = sorted(os.listdir())
    assert (blackbox.fork(trace, 1, result(99)).output, sorted(os.listdir())) == (["page"], before)


def test_a_check_imports_the_code_that_the_fork_wrote(backend, project):
    write_file = blackbox.tool(lambda text: Path("repo/made_by_agent.py").write_text(text), name="write_file")

    def check(trace):
        if trace.parent is None:  # this process is not to import it
            return False
        sys.path.insert(0, "repo")
        return importlib.import_module("made_by_agent").AMOUNT == 99

    os.mkdir("repo")
    trace = blackbox.run(lambda: write_file(f"AMOUNT = {get_amount()}"), workspace="repo", check=check)
    fork = blackbox.fork(trace, 1, result(99))
    assert (fork.passed, fork.written) == (True, {str(project / "repo" / "made_by_agent.py"): "modified"}), fork.notes
    assert Path("repo/made_by_agent.py").read_text() == "AMOUNT = 10"


@pytest.mark.slow
def test_a_fork_leaves_an_agents_sdk_session_alone(shell):
    shell.write(
        "chat.py",
        """
        import blackbox
        from agents import Agent, Runner, SQLiteSession, set_default_openai_api, set_tracing_disabled

        set_default_openai_api("chat_completions")
        set_tracing_disabled(True)
        blackbox.instrument()
        session = SQLiteSession("customer", "chat.db")

        async def turn():
            await session.clear_session()
            return (await Runner.run(Agent("desk"), "Hello", session=session)).final_output

        print(blackbox.fork(blackbox.run(turn), 1, blackbox.Change("output", {"text": "Made up"})).output)
        """,
    )
    assert shell.record("chat.py").out == "Made up\n"
    kept = rows("chat.db", "agent_messages")
    assert len(kept) == 2 and "echo: Hello" in str(kept) and "Made up" not in str(kept)
