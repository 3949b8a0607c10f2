"""The tools at which the trials of an import were held, and what the user has to give for them to go on."""

from __future__ import annotations

import shlex

from blackbox.causes.jobs import Outcome
from blackbox.runner.rerun import Executor
from blackbox.runner.tool_loop.loop import ToolLoop
from blackbox.trace.run import Trace

_MAX_NAMED = 12


def tools_with_code(executor: Executor) -> list[str]:
    loop = executor.target.agent
    if not isinstance(loop, ToolLoop):
        return []
    return [name for name, tool in loop.tools.items() if not tool.lacks]


class Holds:
    def __init__(self, recording: Trace, with_code: list[str]) -> None:
        self._recording = recording
        self._with_code = with_code
        self.tools: list[str] = []

    def note(self, outcome: Outcome) -> None:
        if outcome.held and outcome.is_held_unjudged and outcome.held not in self.tools:
            self.tools.append(outcome.held)

    def advice(self) -> str:
        """Return what held the trials and how to go on, as the end of a sentence."""
        stub = f"--stub {shlex.quote(self.tools[0])}=JSON"
        lacking = [name for name in self.tools if name not in self._with_code]
        if not lacking:
            return (
                f"trials are held at {_listed(self.tools)}, which may not run unasked. Stub it ({stub}), or if it is "
                f"a write, let it really run (--allow {shlex.quote(self.tools[0])})"
            )
        recorded = dict.fromkeys(step.name for step in self._recording.steps if step.kind == "tool")
        others = [name for name in recorded if name not in (*lacking, *self._with_code)]
        also = f" The run also calls {_listed(others)}." if others else ""
        return (
            f"trials are held at new calls of {_listed(lacking)}, for which the import has no code.{also} Give it "
            f"its tools (--tools MODULE), or stub them ({stub})"
        )


def _listed(names: list[str]) -> str:
    listed = ", ".join(f"`{name}`" for name in names[:_MAX_NAMED])
    if len(names) > _MAX_NAMED:
        return f"{listed} and {len(names) - _MAX_NAMED} more"
    return listed
