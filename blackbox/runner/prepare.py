"""Getting ready to re-run a recording: refusing what does not fit it, and finding what to call."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Callable
from typing import TypeVar

from blackbox.capture import patches
from blackbox.engine import effects
from blackbox.engine.edits import Edit, continued_by
from blackbox.engine.project import Project
from blackbox.engine.rules import Mode
from blackbox.runner import checks, imported
from blackbox.runner.criteria import Check, Criteria
from blackbox.runner.find_agent import AgentFinder
from blackbox.runner.process import relaunch
from blackbox.runner.record import remembered
from blackbox.runner.rerun import Executor, arerun, rerun
from blackbox.runner.spec import RerunSpec
from blackbox.runner.target import Target
from blackbox.trace.change import Change
from blackbox.trace.errors import UsageError
from blackbox.trace.origin import relocated
from blackbox.trace.run import Trace

T = TypeVar("T")


class PreparedRerun:
    """A recording and a spec that fit each other. Making one refuses bad input before anything runs."""

    def __init__(self, recording: Trace, spec: RerunSpec) -> None:
        patches.install_for_rerun(recording)
        self.recording = recording
        self.spec = spec
        self.project = Project.for_rerun(recording)
        effects.correct(recording, self.project.settings)
        self.rests_on = imported.rests_on(recording, spec.agent)
        if self.rests_on != "loop" and (spec.model or spec.tools or spec.simulate_user):
            raise UsageError(
                "A model beside another change, --tools and --simulate-user are for the built-in loop, which carries "
                "on an imported run that is given no --agent."
            )
        self._check = spec.criteria.check
        if spec.check_text is not None:
            self._check = checks.from_text(spec.check_text, self.project.catalog)
        self._command = relocated(recording).get("command")
        self._sandboxed = relaunch.needs_sandbox(recording, spec)

    def with_change(self, step: int, change: Change) -> RerunSpec:
        """Return the spec of the fork that makes this change."""
        edit = Edit.of(self.recording.step(step), change)
        if edit.kind == "output" and not edit.fails and (later := continued_by(self.recording, edit.step)):
            raise UsageError(
                f"The reply of step {step} cannot be changed: the provider keeps it, and step {later.number} refers "
                "to it there by its id. Use --rerun, --messages or --model, or change a tool's result."
            )
        self.require_model(edit)
        return self.spec.with_rules(mode=Mode.FORK, edits=(edit,))

    def require_model(self, edit: Edit | None) -> None:
        """Refuse now if the built-in loop will need a live model after this edit, and has none."""
        if self.rests_on == "loop" and self.recording.fidelity in (None, "replayable"):
            imported.require_model(self.recording, self.project, self.spec.model, edit)

    def run(self, spec: RerunSpec) -> Trace:
        """Find the agent and re-run it once."""
        return self.with_executor(lambda executor: rerun(self.recording, spec, executor))

    async def arun(self, spec: RerunSpec) -> Trace:
        at_hand = not isinstance(spec.agent, str) and (spec.agent or remembered(self.recording))
        if not at_hand or self._sandboxed:
            # Loading an agent changes the folder and may start a loop of its own.
            return await asyncio.to_thread(self.run, spec)
        return await arerun(self.recording, spec, self.with_executor(lambda executor: executor))

    def with_executor(self, action: Callable[[Executor], T]) -> T:
        """Find the agent, and call `action` at the point where it exists, which may be in the middle of its script."""

        def found(target: Target) -> T:
            check = self._check
            if check is None and self.spec.check_text:
                check = finder.load(self.spec.check_text, "check")
            if self.rests_on == "agent" and self.recording.fidelity:
                target = imported.with_own_code(self.recording, target)
            if self._sandboxed and self._command is None:
                target = Target(relaunch.of_function(self.recording, self.project, self.spec), criteria=target.criteria)
            return action(self._executor(target, check))

        finder: AgentFinder[T] = AgentFinder(
            self.project, self.recording, self.spec.rules.permissions, found, self._replay_earlier
        )
        if self._command:
            command = relaunch.of_command(self.recording, self.project, sandboxed=self._sandboxed)
            return finder.here(lambda: found(command))
        if self.rests_on == "loop":
            return finder.here(lambda: found(self._loop(finder)))
        return finder.find(self.spec.agent)

    def _loop(self, finder: AgentFinder[T]) -> Target:
        spec = self.spec
        tools = finder.module(spec.tools, "tools") if isinstance(spec.tools, str) else spec.tools
        return imported.loop_for(self.recording, self.project, spec.model, tools, spec.simulate_user)

    def _executor(self, target: Target, check: Check | None) -> Executor:
        """Settle how the re-run is judged: by the spec, else by the run's latest mark, else as it was recorded."""
        recording = self.recording
        stored = Criteria.from_json(recording.header("criteria") or {})
        marks = [note for note in recording.annotations if note["kind"] == "mark" and note.get("criteria")]
        given = dataclasses.replace(self.spec.criteria, check=check)
        marked = Criteria.from_json(marks[-1]["criteria"]) if marks else Criteria()
        inherited = stored if recording.head.criteria_given else Criteria()
        other = given or marked or inherited
        criteria = other or target.criteria or stored
        # The loop raises none of the agent's errors, so that it no longer does proves nothing.
        raised = (stored.must_not_raise or recording.status == "error") and self.rests_on != "loop"
        criteria = dataclasses.replace(criteria, must_not_raise=raised and not criteria)
        if criteria.check and not isinstance(criteria.check, checks.Command | checks.Judge):
            patches.install_instrumentation()  # so that the requests of the user's check are decided like any other
        return Executor(
            self.project,
            dataclasses.replace(target, criteria=criteria),
            criteria_given=bool(other),
            check_lost=not criteria and bool((recording.header("origin") or {}).get("check")),
        )

    def _replay_earlier(self, earlier: Trace, target: Target) -> Trace:
        """Replay a run that the script made before the one that is wanted."""
        spec = RerunSpec().with_rules(permissions=self.spec.rules.permissions)
        return rerun(earlier, spec, Executor(self.project, target))
