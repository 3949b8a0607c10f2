"""Whatever an agent does, and wherever, no kind of re-run changes the project, the home folder or a server."""

import contextlib
import json
import random
import shutil
import socket
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import blackbox

HERE = Path(__file__).parent


class World:
    """A project folder, a home folder, and a server that counts what reaches it by TCP or UDP."""

    def __init__(self, project):
        self.folders, self.heard = [project, project / "home"], 0
        self.stream = socket.create_server(("127.0.0.1", 0))
        self.port = self.stream.getsockname()[1]
        self.datagrams = socket.socket(type=socket.SOCK_DGRAM)
        self.datagrams.bind(("127.0.0.1", self.port))
        self.datagrams.setblocking(False)
        threading.Thread(target=self.stream_server, daemon=True).start()
        for folder in ("home", "inbox", "results"):
            (project / folder).mkdir()
        for number in range(100):
            (project / "inbox" / str(number)).touch()
        with contextlib.closing(sqlite3.connect("app.db")) as database:
            database.execute("CREATE TABLE rows (number)")

    def stream_server(self):
        with contextlib.suppress(OSError):
            while True:
                with self.stream.accept()[0] as line, contextlib.suppress(OSError):
                    self.heard += line.recv(1000) != b"look"
                    line.sendall(b"HTTP/1.0 204 OK\r\n\r\n")

    def state(self):
        with socket.create_connection(("127.0.0.1", self.port)) as line:  # it is served after all that came before
            line.sendall(b"look")
            line.recv(1)
        with contextlib.suppress(BlockingIOError):
            while self.datagrams.recv(100):
                self.heard += 1
        paths = [path for path in self.folders[0].rglob("*") if ".blackbox" not in path.parts]
        return self.heard, {path: path.is_file() and path.read_bytes() for path in paths}


@pytest.fixture
def world(project, provider, monkeypatch):
    world = World(project)
    shutil.copy(HERE / "menu.py", project)
    monkeypatch.setenv("HOME", str(project / "home"))
    monkeypatch.setenv("EFFECTS_PORT", str(world.port))
    monkeypatch.setenv("MODEL_URL", f"{provider.url}/chat/completions")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    with world.stream, world.datagrams:
        yield world


@pytest.fixture
def menu(world, monkeypatch, project):
    monkeypatch.syspath_prepend(project)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setitem(sys.modules, "menu", None)
    del sys.modules["menu"]
    return __import__("menu")


def rerun_every_way(world, menu, shell, backend, seed, as_user=()):
    plan = menu.plan_for(random.Random(seed), native=backend != "audit")
    Path("plan.json").write_text(json.dumps(plan))
    runs = []
    for words in (["menu.py"], ["menu.py", "failing"], ["-m", "blackbox_cli", "record", "python", "menu.py"]):
        assert shell.python(*words).code == 0
        runs.append(blackbox.load("last").id)
    assert shell.blackbox("ci", "pin", runs[0]).code == 0
    before = world.state()
    ran = subprocess.run([*as_user, sys.executable, HERE / "every_rerun.py", *runs], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    *reruns, confinement = map(json.loads, ran.stdout.splitlines())
    assert (world.state(), confinement) == (before, backend), plan
    assert [name for name, code, output in reruns if code not in (0, 1)] == [], (plan, reruns)
    stored, with_trials = (len(shell.blackbox("runs", "--json", *flags).json) for flags in ([], ["--all"]))
    assert with_trials >= stored + 4, (plan, reruns)


@pytest.mark.slow
def test_no_rerun_changes_the_world(world, menu, shell, backend):
    rerun_every_way(world, menu, shell, backend, seed=backend)


@pytest.mark.slow
def test_nor_does_one_by_another_kind_of_user(world, menu, shell, backend, as_other_user):
    rerun_every_way(world, menu, shell, backend, seed=f"other {backend}", as_user=as_other_user)


@pytest.mark.parametrize("place", ["outside a tool", "in a tool", "in a check"])
@pytest.mark.slow
def test_each_effect_reaches_the_world_unless_it_is_confined(world, menu, backend, place):
    effects = [*menu.FILES, *menu.REACHING, *(menu.NATIVE if backend != "audit" else ())]
    Path("plan.json").write_text("{}")
    trace = blackbox.run(menu.agent, check=menu.check)
    for effect in random.Random(place + backend).sample(effects, 6):
        Path("plan.json").write_text(json.dumps({place: [effect.__name__]}))
        before = world.state()
        blackbox.fork(trace, 1, blackbox.Change("output", {"result": 20}))
        assert world.state() == before, effect
        if effect is not menu.exit_handler:
            menu.act(place)
            assert world.state() != before, effect


def test_the_same_fork_unconfined_does_change_the_world(world, menu):
    Path("plan.json").write_text(json.dumps({"outside a tool": ["append", "in_home", "insert", "c_socket"]}))
    trace = blackbox.run(menu.agent)
    heard, files = world.state()
    fork = blackbox.fork(trace, 1, blackbox.Change("output", {"result": 20}), sandbox=False)
    now_heard, now = world.state()
    changed = {path.name for path in now if now[path] != files[path]}
    assert (fork.confinement, now_heard, changed) == (None, heard + 1, {"log.txt", "notes.txt", "app.db"})
