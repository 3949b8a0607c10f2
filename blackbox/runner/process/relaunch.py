"""Starting a recorded command again."""

from __future__ import annotations

import os
import shutil

from blackbox.engine.project import Project
from blackbox.runner import checks
from blackbox.runner.criteria import Criteria
from blackbox.runner.find_agent import AgentNotFound
from blackbox.runner.process import link
from blackbox.runner.process.launch import Launch
from blackbox.runner.spec import RerunSpec
from blackbox.runner.target import Target
from blackbox.store.redaction import Redactor
from blackbox.trace.errors import UsageError
from blackbox.trace.origin import relocated, stand_in
from blackbox.trace.run import Trace


def require_fit(recording: Trace, spec: RerunSpec) -> None:
    """Refuse a spec that another process cannot follow."""
    if spec.agent:
        raise UsageError(f"Run {recording.id} is a command, which is started again as it was. Leave out --agent.")
    link.require_plain_stubs(spec.rules)


def of_command(recording: Trace, project: Project, *, pdb: bool) -> Target:
    """Return the recorded command, to be started again, with the check that it was recorded with."""
    origin = relocated(recording)
    command, folder = origin["command"], origin["folder"]
    argv = Redactor(project.dotenv).refill(command["argv"])
    if not os.path.isdir(folder):
        raise AgentNotFound(f"The folder of run {recording.id}, {folder}, is gone.")
    names = [command["executable"], argv[0]]
    if os.sep in argv[0]:
        names.insert(0, os.path.join(folder, argv[0]))
    executable = next(filter(None, map(shutil.which, names)), None)
    if executable is None:
        raise AgentNotFound(f"The command of run {recording.id}, `{argv[0]}`, is no longer there.")
    environment = _environment(recording, project)
    if command["how"] == "python":
        # Its own engine gives the stand-ins, once the program has had its chance to set the real ones.
        environment = dict(os.environ) | {"PYTHONHASHSEED": command["seed"]}
    launch = Launch(argv, executable, folder, command["how"], environment, command["terminal"], pdb=pdb)
    return Target(launch, criteria=Criteria(checks.Command(command["check"], folder) if command["check"] else None))


def _environment(recording: Trace, project: Project) -> dict[str, str]:
    """Return today's environment, with a stand-in for each key or address that it lacks. A replay needs no key."""
    origin = recording.header("origin") or {}
    names = [*origin.get("endpoints", ()), *origin.get("keys", ())]
    stand_ins = {name: stand_in(recording, name, project.dotenv) for name in names}
    return {name: value for name, value in stand_ins.items() if value} | dict(os.environ)
