"""Getting ready to re-run a recording: refusing what does not fit it, and finding what to call."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import os
from collections.abc import Callable
from typing import TypeVar

from blackbox.capture import patches
from blackbox.engine import effects
from blackbox.engine.coroutines import to_thread
from blackbox.engine.edits import Edit, continued_by
from blackbox.engine.lookups import earlier_lookups
from blackbox.engine.project import Later, Project
from blackbox.engine.rules import Mode
from blackbox.engine.scope import trio_task
from blackbox.runner import checks, imported
from blackbox.runner.confined_host import ConfinedHost
from blackbox.runner.criteria import Check, Criteria
from blackbox.runner.find_agent import AgentFinder, ScriptRuns, script_runs
from blackbox.runner.host import Host, ThisProcess, private_files
from blackbox.runner.in_host import arerun_in, rerun_in
from blackbox.runner.line import ToParent
from blackbox.runner.needs import needs_of
from blackbox.runner.process import relaunch
from blackbox.runner.record import remembered
from blackbox.runner.reloading import OldModules, loaded_modules
from blackbox.runner.rerun import Executor, arerun, rerun
from blackbox.runner.spec import RerunSpec
from blackbox.runner.staging import CannotStage, Stage, root_of, write_files
from blackbox.runner.target import Target
from blackbox.sandbox import confinement
from blackbox.source.patch import SourcePatch, Tree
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
        self.project.earlier_lookups = earlier_lookups(self.project.store, recording)
        self.project.later = Later(self.project.store.created_later(recording), self.project.store.written_tables())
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
        if self._command:
            relaunch.require_fit(recording, spec)
        if spec.source:
            self.require_versions()

    @property
    def source(self) -> Tree:
        """Return the project's files as its re-runs find them."""
        return Tree(root_of(self.recording, self.project.store.folder), self.spec.source or SourcePatch())

    @property
    def loads_anew(self) -> bool:
        """Say whether its host loads the agent from the files, and takes nothing that this process has loaded."""
        if self.spec.source or self._command:
            return True
        inherits = loaded_modules(str(self.source.root)).keys() - {"__main__", "__mp_main__"}
        return not (inherits or callable(self.spec.agent) or remembered(self.recording))

    def require_versions(self) -> None:
        """Refuse if its re-runs have no private files to hold another version of the source."""
        if not self._gets_own_process:
            why = "Leave out --no-sandbox" if self.spec.sandbox is False else "This process cannot fork one"
            raise CannotStage(f"Another version of the source runs only in a confined process of its own. {why}.")

    def patched(self, patch: SourcePatch, *, check_apart: bool = False) -> PreparedRerun:
        """Return the same re-run with the patch on top of its source. Its check keeps the files that it had."""
        self.require_versions()
        patched, source = copy.copy(self), self.source.patch
        patched.spec = dataclasses.replace(
            self.spec,
            source=source.then(patch),
            check_source=self.spec.check_source or source,
            check_apart=check_apart or self.spec.check_apart,
        )
        return patched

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
        if not self._gets_own_process:
            return self.with_host(lambda host: host.call(functools.partial(rerun, self.recording, spec)))
        with contextlib.closing(self.start_host(spec)) as host:
            return rerun_in(host, self.project, self.recording, spec)

    async def arun(self, spec: RerunSpec) -> Trace:
        if trio_task():  # a fork cannot take over its loop, and starts one of its own
            return await to_thread(self.run, spec)
        # Loading an agent changes the folder and may start a loop of its own.
        at_hand = bool(not isinstance(spec.agent, str) and (spec.agent or remembered(self.recording)))
        if self._gets_own_process:
            # It is forked from this thread, so that the agent finds this loop and this thread's connections.
            with contextlib.closing(self.start_host(spec)) as host:
                return await arerun_in(host, self.project, self.recording, spec, on_loop=at_hand)
        if not at_hand:
            return await to_thread(self.run, spec)
        with self._private_files():
            return await arerun(self.recording, spec, self.with_executor(lambda executor: executor))

    def with_host(self, action: Callable[[Host], T]) -> T:
        """Find the agent in a host, and call `action` while that is there."""
        if not self._gets_own_process:
            with self._private_files():
                return self.with_executor(lambda executor: action(ThisProcess(executor)))
        with contextlib.closing(self.start_host(self.spec)) as host:
            host.wait_until_ready()
            return action(host)

    @property
    def _is_confined(self) -> bool:
        return self.spec.sandbox is not False and not confinement.covers_process()

    @property
    def _gets_own_process(self) -> bool:
        return self._is_confined and hasattr(os, "fork")

    def _private_files(self) -> contextlib.AbstractContextManager[object]:
        if not self._is_confined:
            return contextlib.nullcontext()
        if insists := needs_of(self.recording, self.project, self.spec).insists:
            raise UsageError(insists.format(why="this system has no fork"))
        return private_files(str(self.project.store.folder))

    def start_host(self, spec: RerunSpec) -> ConfinedHost:
        def find(parent: ToParent, serve: Callable[[Executor], None]) -> None:
            self.with_executor(serve, functools.partial(parent.ask, "script runs"))

        inherited = [
            self,
            self.recording,
            *self.recording.steps,
            self.spec,
            spec,
            *spec.rules.permissions.stubs.values(),
        ]
        answers = {"script runs": functools.partial(script_runs, self.project, self.recording)}
        return ConfinedHost(needs_of(self.recording, self.project, spec), find, inherited, answers)

    def with_executor(self, action: Callable[[Executor], T], runs: ScriptRuns | None = None) -> T:
        """Find the agent in this process, and call `action` where it exists, which may be in mid-script."""
        if self.spec.source is None:
            return self._find(action, runs)
        root = self.source.root
        stage, old = Stage(root, self.spec, self.recording), OldModules(str(root))
        criteria = None
        if self.spec.check_apart:
            write_files(stage.for_check)
            old.drop()
            criteria = self._find(lambda executor: executor.target.criteria, runs, old)

        def found(executor: Executor) -> T:
            target = dataclasses.replace(executor.target, criteria=criteria or executor.target.criteria)
            return action(dataclasses.replace(executor, target=target, stage=stage))

        write_files(stage.for_agent)
        old.drop()
        return self._find(found, runs, old, loads_check=criteria is None)

    def _find(
        self,
        action: Callable[[Executor], T],
        runs: ScriptRuns | None,
        old: OldModules | None = None,
        *,
        loads_check: bool = True,
    ) -> T:
        def found(target: Target) -> T:
            check = old.renew_check(self._check) if old and loads_check else self._check
            if check is None and self.spec.check_text and loads_check:
                check = finder.load(self.spec.check_text, "check")
            if self.rests_on == "agent" and self.recording.fidelity:
                target = imported.with_own_code(self.recording, target)
            return action(self._executor(target, check))

        runs = runs or functools.partial(script_runs, self.project, self.recording)
        finder: AgentFinder[T] = AgentFinder(
            self.project, self.recording, self.spec.rules.permissions, found, self._replay_earlier, runs, old
        )
        if self._command:
            command = relaunch.of_command(self.recording, self.project, pdb=self.spec.pdb)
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
