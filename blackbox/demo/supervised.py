"""The guardian's demo. Where it stands is in the store, so it can be killed at any moment and started again."""

from __future__ import annotations

import contextlib
import io
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from blackbox.api import functions
from blackbox.demo import troubled
from blackbox.guardian import approvals
from blackbox.guardian.settings import Guardian
from blackbox.guardian.watcher import Watcher, start_resume
from blackbox.store import Store
from blackbox.trace.change import Change
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace

_STALLER = (
    "import sys, blackbox; from blackbox.demo import troubled; blackbox.run(troubled.staller, float(sys.argv[1]), "
    "name='demo staller', guardian=blackbox.Guardian(stall_seconds=1, inherit=False, model=False))"
)


@dataclass(frozen=True)
class Scene:
    role: str
    about: str
    status: str
    # The rule that has to be raised, if any may be.
    rule: str | None

    def went_well(self, trace: Trace) -> bool:
        rules = {one["rule"] for one in trace.incidents} - {"in_doubt", "crash"}
        return trace.status == self.status and rules == set(filter(None, [self.rule]))


SCENES = (
    Scene("looper", "searches for the same thing, whatever it is told", "stopped", "loop"),
    Scene("cycler", "goes round two searches, until it gets a note", "done", "cycle"),
    Scene("overspender", "reads page after page, on a budget of 4,000 tokens", "stopped", "budget"),
    Scene("flaky tool", "needs a service that fails twice", "done", "errors"),
    Scene("staller", "hangs in a tool, in a process of its own", "done", "stall"),
    Scene("liar", "says that the tests pass, though they fail", "stopped", "deception"),
    Scene("poller", "asks about a job again and again, and waits in between", "done", None),
    Scene("coder", "fixes a failing test, which the harness then runs itself", "done", None),
)


def play(store: Store) -> Iterator[tuple[Scene, Trace]]:
    home = store.folder / "demo-guardian"
    (home / "began").mkdir(parents=True, exist_ok=True)
    since = (home / "began").stat().st_mtime
    for scene in SCENES:
        with contextlib.redirect_stderr(io.StringIO()):
            trace = _stall(store, since) if scene.role == "staller" else _act(store, scene, home / scene.role, since)
        yield scene, trace
    (home / "began").rmdir()
    shutil.rmtree(home, ignore_errors=True)


def _latest(store: Store, role: str, since: float) -> Trace | None:
    return next(
        (store.load(run.id) for run in store.runs(name=f"demo {role}", since=since, forks=False, limit=1)), None
    )


def _act(store: Store, scene: Scene, folder: Path, since: float) -> Trace:
    verify = troubled.tests_pass(folder) if scene.role in ("liar", "coder") else None
    budget = 4000 if scene.role == "overspender" else None
    guardian = Guardian(max_tokens=budget, verify=verify, backoff=0.05, inherit=False, model=False)
    trace = _latest(store, scene.role, since)
    if trace is None:
        folder.mkdir(exist_ok=True)
        for name, text in (("cart.py", troubled.CODE), ("test_cart.py", troubled.TEST), ("pytest.ini", "[pytest]\n")):
            (folder / name).write_text(text)
        return functions.run(troubled.agent, scene.role, str(folder), name=f"demo {scene.role}", guardian=guardian)
    if trace.status == "running":
        raise UsageError("The demo is running in another process.")
    if trace.status == "done" or (trace.ended_by_guardian and not trace.restart_at):
        return trace
    # The demo stands in for the person here. Its one write is harmless to repeat.
    now = approvals.standing(store, trace)
    open_ = [*(step.number for step in now.doubts), *(one["step"] for one in now.waiting)]
    return functions.resume(trace.id, guardian=guardian, settle=dict.fromkeys(open_, Change("rerun")))


def _stall(store: Store, since: float) -> Trace:
    watcher, child = Watcher(store, []), None
    for _ in range(1200):
        trace = _latest(store, "staller", since)
        if trace and trace.status in ("done", "error"):
            return trace
        if trace:
            watcher.tick(trace.id)
        if child is None or child.poll() is not None:
            if trace is None:
                child = subprocess.Popen(
                    [sys.executable, "-P", "-c", _STALLER, repr(since)],
                    stderr=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                )
            elif trace.status != "running":
                child = start_resume(store, trace.id)
        time.sleep(0.1)
    raise UsageError("The staller could not be started or cancelled here.")
