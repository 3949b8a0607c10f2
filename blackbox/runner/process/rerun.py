"""Re-runs that happen in another process: of a recorded command, or of anything in the sandbox."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from blackbox.runner import checks
from blackbox.runner.criteria import Criteria
from blackbox.runner.find_agent import Lost
from blackbox.runner.origin import reference
from blackbox.runner.process import link
from blackbox.runner.process.launch import Launch
from blackbox.runner.rerun import Options, Rerunner
from blackbox.runner.target import Target
from blackbox.sandbox import bubblewrap
from blackbox.store.redaction import Redactor
from blackbox.trace.errors import UsageError
from blackbox.trace.origin import relocated, stand_in
from blackbox.trace.run import Trace

T = TypeVar("T")
_RUN_FUNCTION = "from blackbox.runner.process.child import run_function; run_function()"


class ProcessRerunner(Rerunner):
    def __init__(self, run: Trace, options: Options) -> None:
        super().__init__(run, options)
        self._origin = relocated(self.recording)
        self._command: dict[str, Any] | None = self._origin.get("command")
        unseen = bool(self._command and self._command["how"] == "proxy")
        self.sandboxed = unseen if options.sandbox is None else options.sandbox
        if self._command and options.agent:
            raise UsageError(f"Run {run.id} is a command, which is started again as it was. Leave out --agent.")
        if self.rests_on == "loop":
            raise UsageError("The built-in loop runs none of an import's code, so there is nothing to sandbox.")
        if self.sandboxed and (why := bubblewrap.problem()):
            risk = "Blackbox cannot see this program's tools, so only the sandbox keeps a re-run from acting. " * unseen
            raise UsageError(f"{risk}There is no sandbox here: {why}. To run without one: --no-sandbox")
        link.require_plain_stubs(self.plan)

    def with_agent(self, action: Callable[[Target], T]) -> T:
        if self._command is None:
            return super().with_agent(lambda target: action(Target(self._function(), criteria=target.criteria)))
        check, launch = self._command["check"], self._program(self._command)
        own = Target(launch, criteria=Criteria(checks.Command(check, launch.folder) if check else None))
        return self.with_target(lambda finder: own, action)

    def _environment(self) -> dict[str, str]:
        """What was set when recording and is not now gets its stand-in. A replay needs no key."""
        names = [*self._origin.get("endpoints", ()), *self._origin.get("keys", ())]
        lacking = {name: stand_in(self.recording, name, self.project.dotenv) for name in names}
        return {name: value for name, value in lacking.items() if value} | dict(os.environ)

    def _program(self, command: dict[str, Any]) -> Launch:
        argv, folder = Redactor(self.project.dotenv).refill(command["argv"]), self._origin["folder"]
        if not os.path.isdir(folder):
            raise Lost(f"The folder of run {self.recording.id}, {folder}, is gone.")
        names: list[str] = [os.path.join(folder, argv[0])] * (os.sep in argv[0]) + [command["executable"], argv[0]]
        executable = next((found for name in names if (found := shutil.which(name))), None)
        if executable is None:
            raise Lost(f"The command of run {self.recording.id}, `{argv[0]}`, is no longer there.")
        environment = self._environment()
        if command["how"] == "python":
            # Its own engine gives the stand-ins, once the program has had its chance to set the real ones.
            environment = (environment if self.sandboxed else dict(os.environ)) | {"PYTHONHASHSEED": command["seed"]}
        return Launch(
            argv, executable, folder, command["how"], environment, command["terminal"], sandboxed=self.sandboxed
        )

    def _function(self) -> Launch:
        agent = self.options.agent
        name = agent if isinstance(agent, str | None) else reference(agent)
        if agent and (name is None or name.startswith("__main__:")):
            raise UsageError("The sandbox is another process, so name the agent as module:function.")
        environment = self._environment() | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        argv = [sys.executable, "-c", _RUN_FUNCTION]
        return Launch(argv, sys.executable, os.getcwd(), "function", environment, echo=2, sandboxed=True, agent=name)


def rerunner_of(recording: Trace, options: Options) -> Rerunner:
    elsewhere = options.sandbox or "command" in (recording.header("origin") or {})
    return (ProcessRerunner if elsewhere else Rerunner)(recording, options)
