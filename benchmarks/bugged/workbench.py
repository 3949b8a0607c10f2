"""A case's own project, store and provider.

Importing the SDKs costs more than a run, so they are imported once, and a fork stands in for each new process. As at a
command line, the process that diagnoses a run has never loaded the project.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import multiprocessing
import os
import runpy
import shutil
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import blackbox
from bugged.cases import Agent, Case, Files, History
from bugged.provider import Provider

_BENCHMARKS = str(Path(__file__).parents[1])
_SECONDS_FOR_A_PROCESS = 900


class ProcessFailed(Exception):
    """A forked process raised, or died."""


@dataclass(frozen=True)
class Run:
    input: str
    id: str
    passed: bool | None
    steps: int
    outcome: str


class Workbench:
    """A project in a folder, whose source can be rewritten and whose runs are recorded into its own store."""

    def __init__(self, agent: Agent, folder: Path, environment: dict[str, str]) -> None:
        self.agent = agent
        self.folder = folder
        self.store = folder / ".blackbox"
        # Without cached bytecode, each start of a command would compile Blackbox again.
        self.environment = environment | {"BLACKBOX_DIR": str(self.store), "PYTHONDONTWRITEBYTECODE": ""}
        self.runs: list[Run] = []

    def write(self, files: Files) -> None:
        for name, text in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists() or path.read_text() != text:
                path.write_text(text)
        self.drop_bytecode()

    def drop_bytecode(self) -> None:
        """Keep Python from missing an edit that leaves a file's size alone, within the same second."""
        for cache in list(self.folder.rglob("__pycache__")):
            shutil.rmtree(cache)

    def record(self, inputs: Iterable[str], unchecked: bool = False) -> list[Run]:
        """Record a run of each input, as the project's user would."""
        inputs = list(inputs)
        if not inputs:
            return []
        if self.agent.command:
            for name in inputs:
                command = [sys.executable, "-m", "blackbox_cli", "record", *self.agent.command(name)]
                subprocess.run(command, cwd=self.folder, env=os.environ | self.environment, capture_output=True)
        else:
            self.call(_run_script, "evaluate.py", *["--unchecked"] * unchecked, *inputs)
        stored = self.call(_read_runs)[len(self.runs) :]
        new = [Run(name, *fields) for name, fields in zip(inputs, stored, strict=True)]
        self.runs += new
        return new

    @contextlib.contextmanager
    def trying(self, files: Files) -> Iterator[None]:
        """Put other source in place for a while. What is stored meanwhile is dropped, so that attempts stay apart."""
        before, runs = {name: (self.folder / name).read_text() for name in files}, list(self.runs)
        with tempfile.TemporaryDirectory() as spare:
            saved = shutil.copytree(self.store, Path(spare, "store"))
            self.write(files)
            try:
                yield
            finally:
                shutil.rmtree(self.store)
                shutil.move(saved, self.store)
                self.write(before)
                self.runs = runs

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call the function in a process of its own, in the project's folder. It must return plain data."""
        with tempfile.TemporaryFile() as outcome, tempfile.TemporaryFile() as printed:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # the provider's thread is idle
                child = os.fork()
            if child == 0:
                try:
                    self._become_users_process(printed.fileno())
                    outcome.write(json.dumps(function(*arguments), default=str).encode())
                    outcome.flush()
                except BaseException:
                    traceback.print_exc()
                finally:
                    sys.stderr.flush()
                    os._exit(0)
            _, status = os.waitpid(child, 0)
            outcome.seek(0)
            printed.seek(0)
            if data := outcome.read():
                return json.loads(data)
            raise ProcessFailed(printed.read().decode(errors="replace")[-3000:] or f"It ended with status {status}.")

    def _become_users_process(self, output: int) -> None:
        signal.alarm(_SECONDS_FOR_A_PROCESS)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.chdir(self.folder)
        os.environ.update(self.environment)
        sys.dont_write_bytecode = False
        multiprocessing.current_process().daemon = False
        # The scripted model and the list of bugs are no part of the user's program.
        sys.path[:] = [path for path in sys.path if path != _BENCHMARKS]
        for name, module in list(sys.modules.items()):
            if name != "__main__" and str(getattr(module, "__file__", None)).startswith(_BENCHMARKS):
                del sys.modules[name]


class ScriptedWorkbench(Workbench):
    """A workbench with a scripted provider, which can be steadied while a failure is recorded."""

    def __init__(self, agent: Agent, folder: Path, provider: Provider) -> None:
        super().__init__(agent, folder, provider.environment)
        self.provider = provider

    def record_failure(self, case: Case) -> Run:
        """Fill the store with the case's history, and then its failed run. The bugged source is left in the folder."""
        bug = case.bug
        with self.provider.steady(bug.fluke if bug.kind == "usual_mistake" else None):
            if bug.history in (History.EARLIER, History.EARLIER_AND_EDITS):
                self.write(self.agent.read_files())
                self.record(self.agent.inputs)
            self.write(case.bugged_files())
            if bug.history is History.OTHER_INPUTS:
                self.record(name for name in self.agent.inputs if name != bug.input)
            elif bug.history is History.SAME_INPUT:
                self.record([bug.input])
        if bug.history is not History.NOTHING and not any(run.passed for run in self.runs):
            raise ProcessFailed(f"No run in the history of {case.name} passes: {self.runs}")
        with self.provider.steady(None if bug.kind == "usual_mistake" else bug.fluke):
            [run] = self.record([bug.input], unchecked=bool(self.agent.contains))
        if run.passed or (self.agent.contains and self.agent.contains[bug.input] in run.outcome):
            raise ProcessFailed(f"{case.name} does not make its run fail.")
        if not run.steps:
            raise ProcessFailed(f"The run of {case.name} has no steps: {run.outcome}")
        return run

    def options(self, run: Run) -> dict[str, Any]:
        """Return the options for the trials of a failed run."""
        if self.agent.contains:
            return {"jobs": 1, "contains": self.agent.contains[run.input]}
        return {"jobs": 1}

    def _become_users_process(self, output: int) -> None:
        self.provider.socket.close()
        super()._become_users_process(output)


def _run_script(script: str, *arguments: str) -> None:
    sys.argv = [script, *arguments]
    sys.orig_argv = [sys.executable, *sys.argv]
    sys.path.insert(0, os.getcwd())
    runpy.run_path(os.path.abspath(script), run_name="__main__")


def _read_runs() -> list[tuple]:
    return [(run.id, run.passed, len(run.steps), str(run.error or run.plain_output)) for run in blackbox.runs()]


@contextlib.contextmanager
def open_workbench(agent: Agent, seed: str, keep: Path | None = None) -> Iterator[ScriptedWorkbench]:
    """Give a workbench in a temporary folder, or in `keep`, which is left behind."""
    with tempfile.TemporaryDirectory() as temporary, Provider(agent, seed).serving() as provider:
        folder = (keep or Path(temporary, agent.name)).resolve()
        folder.mkdir(parents=True)
        yield ScriptedWorkbench(agent, folder, provider)


def preload(bench: Workbench) -> None:
    """Import the libraries that a run of the agent needs, which every fork would otherwise import for itself."""
    for name in blackbox.__all__:
        getattr(blackbox, name)
    if not bench.agent.command:
        bench.write(bench.agent.read_files())
        for name in bench.call(_list_libraries, bench.agent.inputs[0]):
            with contextlib.suppress(ImportError):  # some are only another name for a module
                importlib.import_module(name)
    gc.freeze()


def _list_libraries(name: str) -> list[str]:
    _run_script("evaluate.py", name)
    files = {name: getattr(module, "__file__", None) for name, module in list(sys.modules.items())}
    return [name for name, file in files.items() if isinstance(file, str) and not file.startswith(os.getcwd())]
