"""The programs that a re-run starts: a recorded command, or a recorded function in the sandbox."""

from __future__ import annotations

import os
import shutil
import sys

from blackbox.engine.project import Project
from blackbox.runner import checks, imported
from blackbox.runner.criteria import Criteria
from blackbox.runner.find_agent import AgentNotFound
from blackbox.runner.origin import reference
from blackbox.runner.process import link
from blackbox.runner.process.launch import Launch
from blackbox.runner.spec import RerunSpec
from blackbox.runner.target import Target
from blackbox.sandbox import bubblewrap
from blackbox.store.redaction import Redactor
from blackbox.trace.errors import UsageError
from blackbox.trace.origin import relocated, stand_in
from blackbox.trace.run import Trace

_RUN_FUNCTION = "from blackbox.runner.sandboxed_function import main; main()"


def needs_sandbox(recording: Trace, spec: RerunSpec) -> bool:
    """Say whether the re-run happens in the sandbox. A spec that another process cannot follow is refused."""
    command = (recording.header("origin") or {}).get("command")
    if not (command or spec.sandbox):
        return False
    tools_unseen = bool(command and command["how"] == "proxy")
    sandboxed = tools_unseen if spec.sandbox is None else spec.sandbox
    if command and spec.agent:
        raise UsageError(f"Run {recording.id} is a command, which is started again as it was. Leave out --agent.")
    if imported.rests_on(recording, spec.agent) == "loop":
        raise UsageError("The built-in loop runs none of an import's code, so there is nothing to sandbox.")
    if sandboxed and (why := bubblewrap.why_no_sandbox()):
        message = f"There is no sandbox here: {why}. To run without one: --no-sandbox"
        if tools_unseen:
            message = (
                f"Blackbox cannot see this program's tools, so only the sandbox keeps a re-run from acting. {message}"
            )
        raise UsageError(message)
    link.require_plain_stubs(spec.rules)
    return sandboxed


def of_command(recording: Trace, project: Project, *, sandboxed: bool) -> Target:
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
        environment = (environment if sandboxed else dict(os.environ)) | {"PYTHONHASHSEED": command["seed"]}
    launch = Launch(argv, executable, folder, command["how"], environment, command["terminal"], sandboxed=sandboxed)
    return Target(launch, criteria=Criteria(checks.Command(command["check"], folder) if command["check"] else None))


def of_function(recording: Trace, project: Project, spec: RerunSpec) -> Launch:
    """Return a sandboxed Python that finds the run's agent by itself, and calls it."""
    name = spec.agent if isinstance(spec.agent, str | None) else reference(spec.agent)
    if spec.agent and (name is None or name.startswith("__main__:")):
        raise UsageError("The sandbox is another process, so name the agent as module:function.")
    environment = _environment(recording, project) | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    argv = [sys.executable, "-c", _RUN_FUNCTION]
    return Launch(argv, sys.executable, os.getcwd(), "function", environment, echo=2, sandboxed=True, agent=name)


def _environment(recording: Trace, project: Project) -> dict[str, str]:
    """Return today's environment, with a stand-in for each key or address that it lacks. A replay needs no key."""
    origin = recording.header("origin") or {}
    names = [*origin.get("endpoints", ()), *origin.get("keys", ())]
    stand_ins = {name: stand_in(recording, name, project.dotenv) for name in names}
    return {name: value for name, value in stand_ins.items() if value} | dict(os.environ)
