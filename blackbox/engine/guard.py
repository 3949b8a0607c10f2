"""A session for code that runs for a re-run but is no part of it: a check, or a script on its way to the agent."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from blackbox.engine.call import Call, Turn
from blackbox.engine.policy import Plan
from blackbox.engine.project import Project
from blackbox.engine.scope import Scope
from blackbox.engine.session import Session
from blackbox.engine.waiting import Caller, Waits
from blackbox.runner.target import Target
from blackbox.trace.origin import stand_in
from blackbox.trace.run import Trace


class Guard(Session):
    """Lets reads execute, refuses writes and payments, and stores nothing."""

    rerun = True

    def __init__(self, project: Project, recording: Trace, plan: Plan, *, online: bool) -> None:
        super().__init__(project, stored=False)
        self.online = online
        self.refused: str | None = None
        # While a script is being run again, its calls of `run` and `fork` go here instead.
        self.on_run: Callable[[Target], Trace] | None = None
        self.on_fork: Callable[[], Trace] | None = None
        self._recording = recording
        self._plan = plan

    def begin(self, caller: Caller, call: Call) -> Waits[Turn]:
        if call.kind == "tool" and call.effect in ("write", "money"):
            self.refuse(caller.scope, f"call the {call.effect} tool `{call.name}`")
        turn = yield from super().begin(caller, call)
        if not self.admits(turn):
            self.refuse(caller.scope, "call a model beyond the budget")
        turn.online = self.online
        return turn

    def read(self, scope: Scope, source: str, site: str, real: Any) -> Any:
        return real

    def reach(self, scope: Scope, what: str, names: set[str]) -> None:
        if not self._plan.permits(names):
            self.refuse(scope, what)

    def refuse(self, scope: Scope, what: str) -> NoReturn:
        self.refused = what
        self.unwind(scope, f"Blackbox does not let this code {what} during a re-run.", gently=True)

    def stand_in(self, name: str) -> str | None:
        return stand_in(self._recording, name, self.project.dotenv)
