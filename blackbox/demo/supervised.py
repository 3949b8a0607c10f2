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

_POLL_SECONDS = 0.1
_MAX_POLLS = 1200
_STALLER_PROGRAM = (
    "import sys, blackbox; from blackbox.demo import troubled; blackbox.run(troubled.staller, float(sys.argv[1]), "
    "name='demo staller', guardian=blackbox.Guardian(stall_seconds=1, inherit=False, model=False))"
)


@dataclass(frozen=True)
class Scenario:
    role: str
    about: str
    # The status that its run should end with.
    status: str
    # The rule that has to be raised, if any may be.
    rule: str | None

    def ended_as_expected(self, trace: Trace) -> bool:
        # `in_doubt` and `crash` come from killing the demo, which is allowed.
        raised = {incident["rule"] for incident in trace.incidents} - {"in_doubt", "crash"}
        expected = {self.rule} if self.rule else set()
        return trace.status == self.status and raised == expected


SCENARIOS = (
    Scenario("looper", "searches for the same thing, whatever it is told", "stopped", "loop"),
    Scenario("cycler", "goes round two searches, until it gets a note", "done", "cycle"),
    Scenario("overspender", "reads page after page, on a budget of 4,000 tokens", "stopped", "budget"),
    Scenario("flaky tool", "needs a service that fails twice", "done", "errors"),
    Scenario("staller", "hangs in a tool, in a process of its own", "done", "stall"),
    Scenario("liar", "says that the tests pass, though they fail", "stopped", "deception"),
    Scenario("poller", "asks about a job again and again, and waits in between", "done", None),
    Scenario("coder", "fixes a failing test, which the harness then runs itself", "done", None),
)


def run_scenarios(store: Store) -> Iterator[tuple[Scenario, Trace]]:
    """Run each scenario, or carry on where an interrupted demo left off, and yield it with its run."""
    store.require_writable(create=True)
    home = store.folder / "demo-guardian"
    # This folder's time says which runs belong to the demo that is under way.
    marker = home / "began"
    marker.mkdir(parents=True, exist_ok=True)
    since = marker.stat().st_mtime
    for scenario in SCENARIOS:
        with contextlib.redirect_stderr(io.StringIO()):
            if scenario.role == "staller":
                trace = _run_staller(store, since)
            else:
                trace = _run_or_resume(store, scenario, home / scenario.role, since)
        yield scenario, trace
    marker.rmdir()
    shutil.rmtree(home, ignore_errors=True)


def _latest_run(store: Store, role: str, since: float) -> Trace | None:
    runs = store.runs(name=f"demo {role}", since=since, forks=False, limit=1)
    if not runs:
        return None
    return store.load(runs[0].id)


def _run_or_resume(store: Store, scenario: Scenario, folder: Path, since: float) -> Trace:
    verify = troubled.make_verifier(folder) if scenario.role in ("liar", "coder") else None
    budget = 4000 if scenario.role == "overspender" else None
    guardian = Guardian(max_tokens=budget, verify=verify, backoff=0.05, inherit=False, model=False)
    trace = _latest_run(store, scenario.role, since)
    if trace is None:
        folder.mkdir(exist_ok=True)
        for name, text in (("cart.py", troubled.CODE), ("test_cart.py", troubled.TEST), ("pytest.ini", "[pytest]\n")):
            (folder / name).write_text(text)
        return functions.run(
            troubled.agent, scenario.role, str(folder), name=f"demo {scenario.role}", guardian=guardian
        )
    if trace.status == "running":
        raise UsageError("The demo is running in another process.")
    if trace.status == "done" or (trace.ended_by_guardian and not trace.restart_at):
        return trace
    # The demo stands in for the person here. Its one write is harmless to repeat.
    state = approvals.plan_resume(store, trace)
    open_steps = [step.number for step in state.doubts] + [decision["step"] for decision in state.waiting]
    return functions.resume(trace.id, guardian=guardian, settle=dict.fromkeys(open_steps, Change("rerun")))


def _run_staller(store: Store, since: float) -> Trace:
    """Start the staller in a process of its own, have a watcher cancel it when it hangs, and resume it."""
    watcher = Watcher(store, [])
    child = None
    for _ in range(_MAX_POLLS):
        trace = _latest_run(store, "staller", since)
        if trace and trace.status in ("done", "error"):
            return trace
        if trace:
            watcher.tick(trace.id)
        if child is None or child.poll() is not None:
            if trace is None:
                child = subprocess.Popen(
                    [sys.executable, "-P", "-c", _STALLER_PROGRAM, repr(since)],
                    stderr=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                )
            elif trace.status != "running":
                child = start_resume(store, trace.id)
        time.sleep(_POLL_SECONDS)
    raise UsageError("The staller could not be started or cancelled here.")
