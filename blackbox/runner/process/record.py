"""Recording a command."""

from __future__ import annotations

import itertools
import os
import random
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from blackbox.engine.project import Project
from blackbox.engine.rules import Rules
from blackbox.engine.session import Session
from blackbox.runner import checks, origin, sessions
from blackbox.runner.call_agent import call_agent
from blackbox.runner.criteria import Criteria
from blackbox.runner.process.launch import Launch
from blackbox.runner.process.program import terminal_size
from blackbox.runner.record import workspace_at
from blackbox.runner.target import Target
from blackbox.sandbox.containers import Enclosure
from blackbox.source.collector import GroundCollector
from blackbox.source.keeper import SourceKeeper
from blackbox.store import Store
from blackbox.trace.content import Blob
from blackbox.trace.errors import UsageError, say
from blackbox.trace.run import Trace
from blackbox.workspace.rules import SkipRules

_PYTHON = re.compile(r"(?:python|pypy)[\d.]*w?(?:\.exe)?", re.IGNORECASE)
LAUNCHERS = ("uv", "poetry", "pipenv", "pdm", "hatch")


def start_recording_command(
    argv: list[str],
    *,
    name: str | None = None,
    check: str | None = None,
    workspace: str | None = None,
    proxy: bool = False,
    echo: int,
    enclosure: Enclosure | None = None,
    depends: Sequence[str] = (),
    outputs: Sequence[str] = (),
    store: Store | None = None,
    headers: dict[str, Any] | None = None,
    rules: Rules = sessions.RECORD,
    adopt_guardian: Callable[[Session, dict[str, Any]], None] | None = None,
) -> tuple[Session, Target]:
    """Return a run that has begun, and the command to call in it. Its output goes on to `echo`."""
    if enclosure:
        enclosure.require()
    foreign = bool(enclosure and enclosure.has_own_files)
    executable = argv[0] if foreign else shutil.which(argv[0])
    if executable is None:
        hint = "Check its name."
        if os.path.isfile(argv[0]):
            hint = f"Run it through its interpreter, as in: python {argv[0]}"
        raise UsageError(f"There is no command `{argv[0]}`. {hint}")
    if check is not None and not check.strip():
        raise UsageError("The check is empty. Give a shell command that exits 0 when the run has passed.")
    if not foreign:
        executable = os.path.abspath(executable)
    folder = workspace_at(workspace)
    how = "proxy" if proxy or foreign or not _takes_engine(executable, argv) else "python"
    # As random as ever, but known, so that a re-run goes through its sets in the same order.
    seed = os.environ.get("PYTHONHASHSEED", "random").replace("random", str(random.randrange(1, 2**32)))
    environment = dict(os.environ)
    if how == "python":
        environment["PYTHONHASHSEED"] = seed
    launch = Launch(
        argv, executable, os.getcwd(), how, environment, terminal_size(echo), echo, folder, enclosure=enclosure
    )
    criteria = Criteria(checks.Command(check, launch.folder) if check else None, must_not_raise=not check)
    target = Target(launch, criteria=criteria)
    project = Project.for_recording()
    project.store = store or project.store
    if folder:  # the program would find out only once it has started, too late to refuse
        SkipRules(folder, project.store.folder).check_ignore_files()
    log = sessions.new_log(project, stored=True)
    source = GroundCollector(project.store.folder, python=False)
    source.declare(depends, outputs)
    # What the command line names is all that is known of a program in another language.
    source.note_command(argv if how == "proxy" else (), os.getcwd())
    source.note_command(re.findall(r"[\w./-]+", check or ""), os.getcwd())
    command = {
        "argv": argv,
        "executable": executable,
        "how": how,
        "seed": seed,
        "terminal": launch.terminal,
        "check": check,
        "depends": list(depends),
        "outputs": list(outputs),
        "enclosure": enclosure and [enclosure.kind, enclosure.image],
    }
    where = origin.describe(Target(launch), project.store.folder)
    where.update(script=None, argv=[], command=command)
    contents = {"origin": where, "arguments": {"args": argv, "kwargs": {}}, "criteria": criteria.to_json()}
    clean = log.redactor.redact(contents | (headers or {}))
    log.open(log.redactor.redact(name or _name(argv)), {key: Blob.of(value) for key, value in clean.items()})
    shipping = sessions.Shipping(project)
    # A program with the engine inside it watches the workspace itself.
    watched = sessions.workspace_observer(log, project.store.folder, None if launch.has_engine else folder)
    observers = sessions.present(watched, SourceKeeper(source, project.settings.source), source, shipping)
    return Session(project, log, rules, observers=observers, adopt_guardian=adopt_guardian), target


def call_command(session: Session, target: Target) -> Trace:
    if isinstance(error := call_agent(session, target), OSError):
        raise UsageError(f"The command could not be started: {error.strerror}.")
    return session.trace


def _name(argv: list[str]) -> str:
    """Name a command after its script or module, if it has one."""
    named = [word for word in argv[1:] if os.path.isfile(word)]
    if "-m" in argv[:3]:
        named = argv[argv.index("-m") + 1 :]
    return os.path.basename((named or argv)[0])


def _takes_engine(executable: str, argv: list[str]) -> bool:
    """Say whether the command is a Python that Blackbox can start inside."""
    program = os.path.basename(executable)
    if program in LAUNCHERS:
        return argv[1:2] == ["run"]
    interpreter: str | None = executable
    if not _PYTHON.fullmatch(program):
        with open(executable, "rb") as file:
            first = file.readline(400).decode(errors="replace")
        words = first[2:].split() if first.startswith("#!") else []
        interpreter = next((shutil.which(word) for word in words if _PYTHON.fullmatch(os.path.basename(word))), None)
        if interpreter is None:
            return False
    elif any(re.fullmatch(r"-[a-zA-Z]*[IES][a-zA-Z]*", word) for word in _python_options(argv)):
        say("With -I, -E or -S, Python ignores PYTHONPATH, so only model calls are recorded, by proxy.")
        return False
    if interpreter is None or Path(interpreter).resolve() == Path(sys.executable).resolve():
        return True
    probe = f"import sys; sys.version_info[:2] == {tuple(sys.version_info[:2])} or __import__('blackbox.runner')"
    if subprocess.run([interpreter, "-c", probe], capture_output=True, stdin=subprocess.DEVNULL).returncode == 0:
        return True
    say(f"{interpreter} is another version of Python and lacks Blackbox, so only model calls are recorded, by proxy.")
    return False


def _python_options(argv: list[str]) -> list[str]:
    """Return the options for Python itself, which come before the script, `-c` or `-m`."""
    return list(itertools.takewhile(lambda word: word.startswith("-") and word not in ("-c", "-m"), argv[1:]))
