import asyncio
import importlib
import json
import os
import random
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest

import blackbox
from blackbox.cluster.intake import MessageIntake
from blackbox.cluster.shipper import Shipper
from blackbox.source import executed
from blackbox.source.git import commit_of
from blackbox.store import Store
from blackbox.store.blobs import BlobReader
from blackbox.store.maintenance import collect_garbage, remove_runs, verify_store
from blackbox.store.redaction import Redactor
from blackbox.store.source_text import redact_lines
from blackbox.trace import Snapshot, Trace
from blackbox_importers import BrokenImport, bundles, export, import_files

AGENT = """\
import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import blackbox

NEVER_CITED = "the recipe"


@blackbox.tool(
    effect="read",
)
def say(text):
    return text


def reads(name, pick=None):
    text = Path(name).read_bytes().decode("utf-8-sig", "ignore")
    return say(json.loads(text)[pick] if pick else text)


def first_line(name):
    return say(Path(name).read_text().splitlines()[0])


def in_thread():
    with ThreadPoolExecutor() as pool:
        return pool.submit(say, "a").result()


async def in_task():
    return await asyncio.create_task(asyncio.to_thread(say, "a"))


def remembers():
    text = Path("prompt_notes.txt").read_text()
    Path("prompt_notes.txt").write_text(text + "More.")
    return say(text)
"""
KEY = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0B\nBKcwggSjAgEAAoIBAQC7VJTU\n-----END PRIVATE KEY-----"
RESULT = blackbox.Change(kind="output", value={"result": "b"})


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(os.getcwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    blackbox.tool(len)  # from here on, imports are heard

    def load(extra=""):
        Path("kept_agent.py").write_text(AGENT + extra)
        sys.modules.pop("kept_agent", None)
        importlib.invalidate_caches()
        return importlib.import_module("kept_agent")

    yield load
    sys.modules.pop("kept_agent", None)
    executed.sources.pop(os.path.abspath("kept_agent.py"), None)


def line_of(text):
    return AGENT[: AGENT.index(text)].count("\n") + 1


def stored_content():
    with Store().open() as connection:
        reader = BlobReader(connection)
        return b"".join(reader.by_key(key).data for (key,) in connection.execute("SELECT key FROM blobs").fetchall())


def git(*words):
    command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def test_a_module_is_kept_as_it_was_loaded_and_only_once(load):
    agent = load()
    Path("kept_agent.py").write_text("edited")
    first, second = (blackbox.load(blackbox.run(agent.say, text).id) for text in "ab")
    assert first.source.original("kept_agent.py") == second.source.original("kept_agent.py") == AGENT.encode()
    assert not first.source.matches("kept_agent.py", b"edited")
    assert stored_content().count(b"the recipe") == 1
    assert Store().runs(search="the recipe") == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_prompt_keeps_its_line_endings_and_its_encoding(load, encoding):
    data = "Be kind.\r\n\r\nSé brief.\r\n".encode(encoding)
    Path("prompt.md").write_bytes(data)
    source = blackbox.run(load().reads, "prompt.md").source
    assert source.text("prompt.md") == "Be kind.\r\n\r\nSé brief.\r\n"
    assert source.site("prompt.md", 3).text == "Sé brief."
    assert source.original("prompt.md") == data


@pytest.mark.parametrize("name", ["people.json", "config.json", "orders.yaml"])
def test_other_customers_records_are_not_kept(load, name):
    records = {"ann": {"email": "ann@example.com", "note": "Likes green tea."}}
    records["bob"] = {"email": "bob@example.com", "note": "Owes 4711 since May.", "alias": "$bobby"}
    Path(name).write_text(json.dumps(records, indent=1))
    source = blackbox.run(load().reads, name, "ann").source
    assert source.site(name, 4).text == '"note": "Likes green tea."'
    assert not source.is_exact(name)
    assert not any(word in stored_content() for word in (b"bob", b"Owes"))


def test_a_prompt_is_kept_after_the_process_has_read_much_in_another_project(load, project, monkeypatch):
    agent = load()
    for number in range(1001):
        Path(f"{number}.txt").write_text("x")
        Path(f"{number}.txt").read_text()
    (project / "other").mkdir()
    monkeypatch.setenv("BLACKBOX_DIR", str(project / "other" / ".blackbox"))
    monkeypatch.chdir("other")
    Path("prompt.md").write_text("Be kind.")
    assert blackbox.run(agent.say, Path("prompt.md").read_text()).source.paths == ["prompt.md"]


def test_the_settings_of_several_stages_are_kept_whole(load):
    Path("stages.yaml").write_text("plan:\n  model: a\n  temperature: 1\nwrite:\n  model: b\n  temperature: 0\n")
    assert blackbox.run(load().first_line, "stages.yaml").source.is_exact("stages.yaml")


def test_of_a_document_the_sentences_that_the_run_used_are_kept_in_place(load):
    Path("notes.txt").write_text("Ann likes green tea.\nBob owes us money.\n")
    source = blackbox.run(load().first_line, "notes.txt").source
    assert source.text("notes.txt") == "Ann likes green tea.\n                 .\n"
    assert blackbox.run(load().reads, "notes.txt").source.is_exact("notes.txt")


@pytest.mark.parametrize(
    ("name", "data"),
    [
        (".env", b"A=b c d"),
        ("secrets.yaml", b"a: b c d"),
        ("api_keys.txt", b"a b c d"),
        ("rows.csv", b"a,b,c"),
        ("prompt.txt", b"a b c\0"),
        ("prompt.md", b"a b c " * 50_000),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_secret_files_tables_and_binary_or_big_files_are_not_kept(load, name, data):
    Path(name).write_bytes(data)
    assert blackbox.run(load().reads, name).source.paths == ["kept_agent.py"]


def test_a_file_of_texts_that_were_all_used_is_kept_with_its_keys(load):
    text = "# For billing. Ask first.\ngreeting: Thank you for writing.\n"
    Path("words.yaml").write_text(text)
    agent = load("def greets():\n    return say(Path('words.yaml').read_text().split(': ')[1])")
    assert blackbox.run(agent.greets).source.text("words.yaml") == text


def test_memory_is_not_source(load):
    Path("prompt_notes.txt").write_text("Ann likes green tea.")
    agent = load()
    assert blackbox.run(agent.remembers).source.paths == ["kept_agent.py"]
    assert blackbox.run(agent.reads, "prompt_notes.txt").source.paths == ["kept_agent.py"]


@pytest.mark.parametrize(
    "code",
    [
        'api_key = "q8Zr2mX9vLw4"',
        'DB_PASSWORD: str = "q8Zr2mX9vLw4"',
        'import os; X = os.getenv("SHOP_TOKEN", "q8Zr2mX9vLw4")',
        'SHOP_KEYS = ["a7Hd93kLm20sPq81", "q8Zr2mX9vLw4t5Yu"]',
        'X = "postgres://app:q8Zr2mX9vLw4@db/shop"',
    ],
)
def test_a_secret_in_the_code_is_not_stored(load, code):
    source = blackbox.run(load(code).say, "a").source
    assert b"q8Zr2mX9vLw4" not in stored_content()
    assert not source.is_exact("kept_agent.py")
    assert source.matches("kept_agent.py", Path("kept_agent.py").read_bytes())


def test_a_secret_over_several_lines_moves_no_line(load):
    text = blackbox.run(load(f'PEM = """{KEY}"""\nLAST = 1\n').say, "a").source.text("kept_agent.py")
    assert "MIIE" not in text
    assert text.splitlines().index("LAST = 1") == AGENT.count("\n") + 4
    compile(text, "kept_agent.py", "exec")


@pytest.mark.parametrize("seed", range(10))
def test_redacting_keeps_every_other_line_in_place(seed):
    chance = random.Random(seed)
    ending = chance.choice(["\n", "\r\n"])
    parts = [chance.choice([f"line {n}", f"key {KEY} end", "token = 'abc123def456'", ""]) for n in range(12)]
    text = "\n".join(parts).replace("\n", ending)
    pairs = zip(text.split(ending), redact_lines(text, Redactor()).split(ending), strict=True)
    assert all(after == before for before, after in pairs if before.startswith("line"))


def test_a_secret_that_is_learnt_later_leaves_the_source(load):
    agent = load('X = """open\nsesame 123"""\nLAST = 1\ndef late():\n    return blackbox.engine.scope.current.get()\n')
    sessions = []
    trace = blackbox.run(lambda: sessions.append(agent.late().session))
    sessions[0].redactor.learn(agent.X)
    assert b"sesame" not in stored_content()
    for source in (trace.source, blackbox.load(trace.id).source):
        assert source.site("kept_agent.py", AGENT.count("\n") + 3).text == "LAST = 1"


def test_settings_say_what_is_kept(load):
    Path("notes.txt").write_text("Ann likes green tea.\nBob owes us money.\n")
    Path("blackbox.toml").write_text('[source]\ninclude = ["*.txt"]\nexclude = ["kept_*"]\n')
    source = blackbox.run(load().first_line, "notes.txt").source
    assert source.paths == ["notes.txt"]
    assert source.is_exact("notes.txt")


@pytest.mark.parametrize("settings", ["[source]\nstore = false\n", "[source]\nstore = no\n"])
def test_source_can_be_turned_off_even_by_a_broken_file(load, settings):
    Path("blackbox.toml").write_text(settings)
    trace = blackbox.run(load().in_thread)
    assert trace.step(1).defined_at.to_json() == {"file": "kept_agent.py", "line": line_of("def say"), "text": ""}
    assert b"the recipe" not in stored_content()


def test_a_step_knows_its_lines_across_threads_and_tasks(load):
    agent = load()
    step = blackbox.run(agent.in_thread).step(1)
    assert (step.called_at.line, step.defined_at.text) == (line_of("pool.submit"), "def say(text):")
    assert step.to_json()["called_at"]["text"] == 'return pool.submit(say, "a").result()'
    assert asyncio.run(blackbox.arun(agent.in_task)).step(1).called_at.line == line_of("create_task")


def test_a_bundle_has_only_the_cited_lines_unless_asked(load, monkeypatch):
    trace = blackbox.run(load().in_thread)
    cause = {"source": trace.source.site("kept_agent.py", 2).to_json()}
    Store().annotate(trace, "diagnosis", diagnosis={"causes": [cause]})
    Store().annotate(trace, "ledger", key="k", entries={"patch": {"edits": [{"old": "the recipe"}]}})
    export(trace, "cited.bundle")
    export(trace, "whole.bundle", source=True)
    assert "the recipe" not in Path("cited.bundle").read_text()
    import_files("cited.bundle")  # the store has this run already
    assert blackbox.load(trace.id).source.is_whole

    monkeypatch.setenv("BLACKBOX_DIR", os.path.abspath("one"))
    import_files("cited.bundle")
    cited = blackbox.load(trace.id)
    assert not cited.source.is_whole
    kept = [line.strip() for line in cited.source.lines("kept_agent.py") if line]
    assert kept == ["import json", "def say(text):", trace.step(1).called_at.text]
    assert cited.step(1).called_at == trace.step(1).called_at

    monkeypatch.setenv("BLACKBOX_DIR", os.path.abspath("two"))
    import_files("whole.bundle")
    assert blackbox.load(trace.id).source.original("kept_agent.py") == AGENT.encode()


@pytest.mark.parametrize("path", ["../a.py", "/etc/a.py", "a/../../b.py", "C:/a.py", "a\\..\\b.py", ".git/config"])
def test_a_bundle_whose_source_leads_out_of_the_project_is_refused(load, path, monkeypatch):
    trace = blackbox.run(load().say, "a")
    edited = Trace.of([*trace.events, Snapshot.of_texts({path: "x"}).event])
    Path("a.bundle").write_bytes(b"\n".join(bundles.write_lines([edited], source=True)))
    monkeypatch.setenv("BLACKBOX_DIR", os.path.abspath("other"))
    with pytest.raises(BrokenImport, match="leads out of the project"):
        import_files("a.bundle")


def test_the_commit_is_read_from_a_branch_packed_refs_a_worktree_and_a_detached_head():
    git("init")
    assert commit_of(os.getcwd()) is None
    git("commit", "--allow-empty", "-m", "one")
    first = git("rev-parse", "HEAD")
    assert commit_of(os.getcwd()) == first
    git("worktree", "add", "-b", "other", "tree")
    git("commit", "--allow-empty", "-m", "two")
    git("pack-refs", "--all")
    assert (commit_of(os.getcwd()), commit_of(os.path.abspath("tree"))) == (git("rev-parse", "HEAD"), first)
    git("checkout", "--detach", first)
    assert commit_of(os.getcwd()) == first


@pytest.mark.slow
def test_a_fork_has_the_source_that_it_ran_with(load):
    Path("prompt.md").write_text("Be kind.\n")
    trace = blackbox.run(load().first_line, "prompt.md")
    Path("prompt.md").write_text("Be kind.\nBe brief.\n")
    source = blackbox.load(blackbox.fork(trace, 1, RESULT, as_recorded=False).id).source
    assert (source.text("kept_agent.py"), source.text("prompt.md")) == (AGENT, "Be kind.\nBe brief.\n")
    assert blackbox.load(blackbox.fork(trace, 1, RESULT).id).source.text("prompt.md") == "Be kind.\n"


PROGRAM = textwrap.dedent("""\
    from pathlib import Path
    PROMPT = (Path(__file__).parent / "texts" / "billing.md").read_text()
    import blackbox, kept_agent
    def main():
        return kept_agent.say(PROMPT)
    """)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "command"),
    [
        ("blackbox.run(main)", []),
        ("blackbox.agent(main)()", []),
        ("main()", [sys.executable, "-m", "blackbox_cli", "record", "--"]),
    ],
)
def test_a_program_keeps_what_it_read_before_blackbox_was_imported(ending, command):
    Path("texts").mkdir()
    files = {"kept_agent.py": AGENT, "main.py": PROGRAM + ending, "texts/billing.md": "Quote in euros only.\n"}
    for name, text in files.items():
        Path(name).write_text(text)
    Path("texts/unread.md").write_text("Bob owes us money.\n")
    Path("texts/config.toml").write_text("unread = true\n")
    subprocess.run([*command, sys.executable, "main.py"], check=True, capture_output=True)
    trace = blackbox.load("last")
    assert {path: trace.source.text(path) for path in trace.source.paths} == files
    assert str(trace.step(1).called_at) == "main.py:5"
    if command:
        fork = blackbox.load(blackbox.fork(trace, 1, RESULT).id)
        assert {path: fork.source.text(path) for path in fork.source.paths} == files


@pytest.mark.parametrize("whole", [False, True])
def test_kafka_gets_only_the_cited_lines_unless_asked(load, whole):
    messages = []
    producer = SimpleNamespace(produce=lambda topic, data, key, on_delivery: messages.append(data), flush=lambda _: 0)
    broker = SimpleNamespace(events="events", source=whole, producer=lambda: producer, ensure_topics=lambda *_: None)
    trace = blackbox.run(load().in_thread)
    Store().annotate(trace, "ledger", key="k", entries={"patch": {"edits": [{"old": "the recipe"}]}})
    Shipper(Store(), broker, 1).drain()
    ledger = Store("ledger")
    for store in (ledger, Store()):
        with store.open(write=True, create=True) as connection:
            intake = MessageIntake(store, connection, [])
            assert {intake.take(data, {"offset": 0}) for data in messages * 2} == {None}
    shipped = ledger.load(trace.id)
    assert shipped.step(1).called_at == trace.step(1).called_at and not shipped.annotations
    assert shipped.source.is_whole == ("the recipe" in shipped.source.text("kept_agent.py")) == whole
    assert verify_store(ledger).problems == []


def test_source_goes_when_the_last_run_that_has_it_is_removed(load):
    agent = load()
    first, second = (blackbox.run(agent.say, text) for text in "ab")
    remove_runs(Store(), [first.id])
    collect_garbage(Store())
    assert blackbox.load(second.id).source.is_exact("kept_agent.py")
    assert verify_store(Store()).problems == []
    remove_runs(Store(), [second.id])
    collect_garbage(Store())
    assert b"the recipe" not in stored_content()


@pytest.mark.slow
def test_a_trial_has_its_source(load):
    trace = blackbox.run(load().in_thread, expected="b")
    proof = blackbox.prove(trace, 1, RESULT)
    trial = blackbox.load(proof.to_json()["repaired"]["runs"][0])
    assert trial.source.original("kept_agent.py") == AGENT.encode()
    assert trial.step(1).called_at == trace.step(1).called_at


@pytest.mark.slow
def test_a_service_under_pytest_keeps_its_source():
    test = """\
        import httpx, blackbox, kept_agent

        def app(environ, start):
            start("200 OK", [])
            return [kept_agent.say("a").encode()]

        def test_it():
            transport = httpx.WSGITransport(blackbox.WSGIMiddleware(app))
            assert httpx.Client(transport=transport).post("http://localhost/ask").text == "a"
        """
    Path("kept_agent.py").write_text(AGENT)
    Path("test_app.py").write_text(textwrap.dedent(test))
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    subprocess.run([sys.executable, "-m", "pytest", "test_app.py"], check=True, capture_output=True, env=environment)
    trace = blackbox.load("last")
    assert trace.source.paths == ["kept_agent.py", "test_app.py"]
    assert trace.step(1).called_at.text == 'return [kept_agent.say("a").encode()]'
