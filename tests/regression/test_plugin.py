import os

import pytest

from blackbox_pytest import hooks, plugin

TESTS = """
    import asyncio
    import os

    import blackbox
    import pytest
    from openai import AsyncOpenAI, OpenAI

    client = OpenAI()


    @blackbox.tool
    def send_note(path):
        open("notes.txt", "a").write("x")
        return f"sent {path}"


    @pytest.mark.blackbox
    @pytest.mark.parametrize("word", ["a/b", "A:b"])
    def test_sync(word, tmp_path):
        asked = [{"role": "user", "content": word + os.environ.get("EDIT", "") + send_note(str(tmp_path))}]
        try:
            said = client.chat.completions.create(model="m", messages=asked).choices[0].message.content
        except Exception:
            return
        assert said == f"echo: {word}sent {tmp_path}"


    @pytest.mark.blackbox
    @pytest.mark.asyncio
    async def test_async():
        create = AsyncOpenAI().chat.completions.create
        both = [create(model="m", messages=[{"role": "user", "content": word}], stream=True) for word in "xy"]
        for word, stream in zip("xy", await asyncio.gather(*both)):
            pieces = [chunk.choices[0].delta.content or "" async for chunk in stream if chunk.choices]
            assert "".join(pieces) == f"echo: {word}"
"""
PYTEST = ("-m", "pytest", "-q", "--disable-plugin-autoload", "-p", "blackbox", "-p", "asyncio", "-p", "xdist")


@pytest.mark.slow
def test_a_marked_test_is_recorded_once_and_replayed_after(shell, provider, project):
    shell.write("test_bot.py", TESTS)
    ran = shell.python(*PYTEST, env=shell.keys | {"CI": "true"})
    assert "3 failed" in ran.out and "has no recording" in ran.out and not provider.requests
    ran = shell.python(*PYTEST, env=shell.keys | {"CI": ""})
    assert "3 passed" in ran.out, ran.out
    assert len(list(project.glob("recordings/test_bot/*.json"))) == 3 and not (project / ".blackbox").exists()
    ran = shell.python(*PYTEST, "-n", "2", env={"CI": "true"})
    assert "3 passed" in ran.out, ran.out
    ran = shell.python(*PYTEST, env={"CI": "true", "EDIT": "!"})
    assert "2 failed, 1 passed" in ran.out and "a/b!" in ran.out and "--blackbox=record" in ran.out
    assert (len(provider.requests), (project / "notes.txt").read_text()) == (4, "xx")


def test_a_project_with_no_marked_test_loads_only_the_hooks(shell):
    shell.write(
        "test_other.py",
        """
        import sys

        def test_it():
            loaded = [name for name in sys.modules if name.startswith("blackbox")]
            assert sorted(loaded) == ["blackbox_pytest", "blackbox_pytest.choice", "blackbox_pytest.plugin"]
        """,
    )
    assert "1 passed" in shell.python(*PYTEST).out


@pytest.mark.slow
def test_a_project_may_have_its_own_folder_of_tests_named_blackbox(shell):
    shell.write("tests/blackbox/__init__.py", "")
    shell.write("tests/blackbox/test_outside.py", "def test_it(): assert __name__ == 'blackbox.test_outside'")
    assert "1 passed" in shell.python(*PYTEST).out


CONFTEST = """
    import functools, os, subprocess, uuid
    import httpx, pytest

    def ask(text):
        body = {"model": "m", "messages": [{"role": "user", "content": text}]}
        reply = httpx.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body)
        return reply.json()["choices"][0]["message"]["content"]

    @functools.cache
    def policy():
        return ask("the policy")

    @pytest.fixture(scope="session", params=["en", "fr"])
    def customer(request):
        yield ask(f"customer {request.param} {uuid.uuid4()}")
        ask("goodbye")

    @pytest.fixture
    def order(request, customer, tmp_path):
        subprocess.run(["touch", tmp_path / "order"])
        request.addfinalizer(lambda: ask("clean up"))
        return ask(f"order of {customer} in {tmp_path}" + os.environ.get("EDIT", ""))
"""
WITH_FIXTURES = """
    import datetime, unittest
    import pytest, pytest_asyncio
    from conftest import ask, policy

    pytestmark = pytest.mark.blackbox
    SYSTEM = f"Today is {datetime.date.today()}."

    @pytest_asyncio.fixture
    async def greeting():
        yield ask("hello")
        ask("bye")

    def test_first(order, tmp_path):
        assert ask(f"{SYSTEM} {order} {policy()}") and (tmp_path / "order").exists()

    class TestCase(unittest.TestCase):
        @classmethod
        def setUpClass(cls):
            cls.shop = ask("shop")

        def setUp(self):
            self.cart = ask("cart")

        def test_third(self):
            assert ask(self.shop + self.cart)

    class TestMore:
        def setup_method(self):
            ask("method")

        @pytest.fixture(scope="module")
        @classmethod
        def topic(cls):
            return ask("topic")

        @pytest.mark.asyncio
        async def test_second(self, customer, greeting, topic):
            assert ask(customer + greeting + topic + policy())
"""


@pytest.mark.slow
def test_fixtures_are_recorded_and_each_test_replays_alone_on_another_day(shell, provider):
    shell.write("conftest.py", CONFTEST)
    shell.write("test_bot.py", WITH_FIXTURES)
    ran = shell.python(*PYTEST, env=shell.keys | {"CI": "", "TZ": "WEST+12"})
    assert "5 passed" in ran.out and "error" not in ran.out, ran.out
    recorded = len(provider.requests)
    for chosen, count in (("test_", 5), ("second and fr", 1), ("fr", 2)):
        ran = shell.python(*PYTEST, "-k", chosen, env={"CI": "true", "TZ": "EAST-14"})
        assert (ran.code, f"{count} passed" in ran.out) == (0, True), ran.out
    ran = shell.python(*PYTEST, "-k", "first", env={"CI": "true", "EDIT": "!"})
    assert "2 errors" in ran.out and "set-up of the fixture `order` no longer makes" in ran.out, ran.out
    assert len(provider.requests) == recorded


WITH_FILES = """
    import sqlite3
    from pathlib import Path

    import blackbox
    import pytest


    @blackbox.tool(effect="write")
    def save(folder, text):
        Path(folder, "out").mkdir(exist_ok=True)
        Path(folder, "out", "report.txt").write_text(text)
        with sqlite3.connect(Path(folder, "shop.db")) as db:
            db.execute("CREATE TABLE IF NOT EXISTS said (text)").execute("INSERT INTO said VALUES (?)", [text])


    @pytest.mark.blackbox
    def test_temporary(tmp_path):
        db = sqlite3.connect(tmp_path / "shop.db")
        db.execute("PRAGMA journal_mode = WAL")
        for text in "one", "two":
            save(str(tmp_path), text)
            assert (tmp_path / "out" / "report.txt").read_text() == text
        assert db.execute("SELECT * FROM said").fetchall() == [("one",), ("two",)]


    @pytest.mark.blackbox
    def test_tool_elsewhere():
        save(".", "recorded")
        assert Path("out/report.txt").read_text() == "recorded"


    @pytest.mark.blackbox
    def test_own_database():
        with sqlite3.connect("chat.db") as db:
            db.execute("CREATE TABLE IF NOT EXISTS said (text)").execute("INSERT INTO said VALUES ('hi')")
        assert len(db.execute("SELECT * FROM said").fetchall()) == 1
"""


@pytest.mark.slow
def test_a_replay_has_its_tools_temporary_files_and_names_the_real_ones(shell, project):
    shell.write("test_files.py", WITH_FILES)
    ran = shell.python(*PYTEST, env={"CI": ""})
    assert "3 passed" in ran.out, ran.out
    (project / "out/report.txt").write_text("mine")
    ran = shell.python(*PYTEST, env={"CI": "true"})
    assert "2 failed, 1 passed" in ran.out and "test_temporary" not in ran.out, ran.out
    assert "A tool wrote out/report.txt" in ran.out and "The test reads and writes chat.db" in ran.out
    assert (project / "out/report.txt").read_text() == "mine"


MARKED_AND_PLAIN = """
    import blackbox
    import pytest

    @blackbox.tool
    def send_note():
        with open("calls.txt", "a") as file:
            return file.write("x")

    @pytest.fixture(scope="module")
    def sent():
        return send_note()

    @pytest.mark.blackbox
    def test_marked(sent, tmp_path):
        assert sent == send_note()

    def test_plain():
        pass
"""
OWN_FLAG = """
    def pytest_addoption(parser):
        parser.addoption("--blackbox", action="store_true")
"""
OWN_MARKER = """
    import pytest

    @pytest.mark.blackbox
    def test_from_outside(request):
        assert request.config.getoption("blackbox") is True
"""


@pytest.mark.slow
def test_a_project_keeps_its_own_flag_marker_and_recordings(shell, project):
    shell.write("conftest.py", OWN_FLAG)
    shell.write("pytest.ini", "[pytest]\nmarkers = blackbox: tests the service from outside")
    shell.write("test_own.py", OWN_MARKER)
    shell.write("recordings/test_own/reply.json", "[1]")
    shell.write("blackbox.toml", "[broken")
    strictly = ["-W", "error", "--strict-markers", "-p", "no:cacheprovider", "--blackbox"]
    program = f"import blackbox, pytest; raise SystemExit(pytest.main({[*PYTEST[2:6], *strictly]}))"
    ran = shell.python("-c", program, env={"CI": "true"})
    assert ran.code == 0 and "1 passed" in ran.out, ran
    (project / "blackbox.toml").unlink()
    ran = shell.python(*PYTEST[:6], *strictly, "--blackbox-mode", "record")
    assert ran.code == 0 and (project / "recordings/test_own/test_from_outside.json").exists(), ran


def test_the_hooks_use_only_what_pluggy_1_0_has():
    for module in (plugin, hooks):
        options = [
            getattr(hook, "pytest_impl", {}) for name, hook in vars(module).items() if name.startswith("pytest_")
        ]
        assert any(one.get("hookwrapper") for one in options) and not any(one.get("wrapper") for one in options)


@pytest.mark.slow
def test_an_old_pytest_runs_other_tests_and_replays_from_version_7(shell, project):
    """$OLD_PYTEST may name a folder into which an old pytest and pluggy have been installed."""
    folder = os.environ.get("OLD_PYTEST") or pytest.skip("$OLD_PYTEST is not set")
    env = {"PYTHONPATH": folder, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    shell.write("test_old.py", MARKED_AND_PLAIN)
    for mode in ("record", "replay"):
        ran = shell.python("-m", "pytest", "-p", "blackbox", f"--blackbox={mode}", env=env)
        if "pytest-6." in ran.out:
            assert "1 passed, 1 error" in ran.out and "needs pytest 7" in ran.out, ran
        else:
            assert "2 passed" in ran.out and (project / "calls.txt").read_text() == "xx", ran
