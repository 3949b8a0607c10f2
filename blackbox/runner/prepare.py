"""Getting ready to re-run a recording: refusing what does not fit it, and finding what to call."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import importlib
import os
from collections.abc import Callable
from types import ModuleType
from typing import TypeVar

from blackbox.capture import patches
from blackbox.engine import effects
from blackbox.engine.coroutines import to_thread
from blackbox.engine.edits import Edit, carried_on_by
from blackbox.engine.lookups import earlier_lookups
from blackbox.engine.project import Later, Project
from blackbox.engine.rules import Mode, Permissions
from blackbox.engine.scope import trio_task
from blackbox.runner import checks, imported, old_runs
from blackbox.runner.check_mark import share_state
from blackbox.runner.confined_host import ConfinedHost
from blackbox.runner.criteria import Check, Criteria
from blackbox.runner.find_agent import AgentFinder, AgentNotFound, ScriptRuns, script_runs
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
from blackbox.source.recovery import changed_files
from blackbox.store.redaction import Redactor
from blackbox.trace.change import Change
from blackbox.trace.errors import UsageError
from blackbox.trace.origin import relocated
from blackbox.trace.run import Trace

T = TypeVar("T")


class PreparedRerun:
    """A recording and a spec that fit each other. Making one refuses bad input before anything runs."""

    def __init__(self, recording: Trace, spec: RerunSpec) -> None:
        if spec.trust:
            recording = old_runs.in_this_checkout(recording)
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
        notes = old_runs.notes_on_libraries(recording, self.project)
        if self.rests_on == "loop":
            notes += old_runs.how_to_run_shared(recording)
        self.spec = dataclasses.replace(spec, notes=tuple(notes))
        if spec.as_recorded:
            found = old_runs.recorded_source(recording, self.project, spec)
            self.spec = old_runs.on_recorded_source(recording, self.spec, found)
        if self.spec.source:
            self.require_versions()

    def with_spec(self, spec: RerunSpec) -> PreparedRerun:
        other = copy.copy(self)
        other.spec = spec
        return other

    def with_notes(self, *notes: str) -> PreparedRerun:
        return self.with_spec(dataclasses.replace(self.spec, notes=(*self.spec.notes, *notes)))

    def for_replay(self) -> PreparedRerun:
        if self.spec.as_recorded:
            return self
        return self.with_notes(*old_runs.notes_on_loaded_code(self.recording, self.project))

    def on_fitting_source(self, step: int | None = None, change: Change | None = None) -> PreparedRerun:
        """Return the re-run on the run's own source if the project has moved on, unless the user means today's.

        To name an agent is to mean today's. So is to have a step made again, if today's code gets that far.
        """
        recording, spec = self.recording, self.spec
        if spec.as_recorded is not None or spec.agent or recording.imported or not recording.source:
            return self
        if not changed_files(recording, self.source.root) or (spec.trust and old_runs.came_from_elsewhere(recording)):
            return self
        try:
            self.require_versions()
            found = old_runs.recorded_source(recording, self.project, spec)
        except (CannotStage, old_runs.NoRecordedSource) as error:
            return self.with_notes(f"This ran today's source, which has changed since the recording. {error}")
        if step and isinstance(change, Change) and change.kind == "rerun" and found.changed and self._reaches(step):
            names = old_runs.name_some(found.changed)
            return self.with_notes(f"This ran today's {names}. For the source as it was recorded: --as-recorded")
        return self.with_spec(old_runs.on_recorded_source(recording, spec, found))

    def _reaches(self, step: int) -> bool:
        """Say whether today's code follows the recording up to this step. Nothing live is called to find out."""
        spec = self.spec.with_rules(permissions=Permissions(allow_hosts=self.spec.rules.permissions.allow_hosts))
        try:
            parts_at = self.with_host(lambda host: host.call(functools.partial(_where_it_parts, self.recording, spec)))
        except AgentNotFound:
            return False
        return parts_at is None or parts_at >= step

    @property
    def source(self) -> Tree:
        """Return the project's files as its re-runs find them."""
        return Tree(root_of(self.recording, self.project.store.folder, self.spec), self.spec.source or SourcePatch())

    @property
    def loads_anew(self) -> bool:
        """Say whether its host loads the agent from the files, and takes nothing that this process has loaded."""
        if (self.spec.source and not self.spec.keeps_loaded) or self._command:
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
        source = self.source.patch
        spec = dataclasses.replace(
            self.spec,
            source=source.then(patch),
            check_source=self.spec.check_source or source,
            check_apart=check_apart or self.spec.check_apart,
            keeps_loaded=False,
        )
        return self.with_spec(spec)

    def preload_sdks(self) -> None:
        """Import the SDKs that the run used, so that each of several hosts need not. A command starts by itself."""
        packages = (self.recording.ground or {}).get("packages", ())
        # For Azure, OpenAI's module reads variables as it is imported, which the agent may set first.
        if not self._command and not any("AZURE" in name for name in relocated(self.recording).get("keys", ())):
            for name in {"openai", "anthropic"}.intersection(packages):
                with contextlib.suppress(ImportError):
                    importlib.import_module(name)

    def with_change(self, step: int, change: Change) -> RerunSpec:
        """Return the spec of the fork that makes this change."""
        edit = Edit.of(self.recording.step(step), change)
        if edit.kind == "output" and not edit.fails and (later := carried_on_by(self.recording, edit.step)):
            raise UsageError(
                f"The reply of step {step} cannot be changed: the provider keeps it, and step {later.number} refers "
                "to it there by its id. Use --rerun, --messages or --model, or change a tool's result."
            )
        self.require_model(edit)
        edits = edit.where_it_is_fetched(self.recording, Redactor(self.project.dotenv))
        return self.spec.with_rules(mode=Mode.FORK, edits=edits)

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
        # How the run is judged, if that is loaded apart, with the modules that it was loaded from.
        apart = None
        if self.spec.check_apart:
            write_files(stage.for_check)
            old.drop()
            apart = self._find_criteria(runs, old)

        def found(executor: Executor) -> T:
            target = executor.target
            if apart:
                share_state(apart[1], loaded_modules(str(root)))
                target = dataclasses.replace(target, criteria=apart[0])
            executor = dataclasses.replace(executor, target=target, stage=stage)
            return action(
                dataclasses.replace(executor, criteria_given=executor.criteria_given or self.spec.judges_anew)
            )

        write_files(stage.for_agent)
        if self.spec.keeps_loaded:
            return self._find(found, runs)
        old.drop()
        return self._find(found, runs, old, loads_check=apart is None)

    def _find_criteria(self, runs: ScriptRuns | None, old: OldModules) -> tuple[Criteria, dict[str, ModuleType]]:
        def found(executor: Executor) -> tuple[Criteria, dict[str, ModuleType]]:
            return executor.target.criteria, loaded_modules(str(self.source.root))

        if not self.spec.names_check_function:
            return self._find(found, runs, old)
        # The agent may be gone from the source that has the check, so it is not looked for.
        finder = self._finder(lambda target: None, runs)
        check = finder.beside_agent(lambda: finder.load(self.spec.check_text or "", "check"))
        patches.install_instrumentation()
        return dataclasses.replace(self.spec.criteria, check=check), loaded_modules(str(self.source.root))

    def _finder(
        self, found: Callable[[Target], T], runs: ScriptRuns | None, old: OldModules | None = None
    ) -> AgentFinder[T]:
        runs = runs or functools.partial(script_runs, self.project, self.recording)
        permissions = self.spec.rules.permissions
        return AgentFinder(self.project, self.recording, permissions, found, self._replay_earlier, runs, old)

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

        finder = self._finder(found, runs, old)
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
        given = dataclasses.replace(self.spec.criteria, check=check)
        marked = Criteria.from_json(recording.marked_criteria)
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


def _where_it_parts(recording: Trace, spec: RerunSpec, executor: Executor) -> int | None:
    divergence = rerun(recording, spec, dataclasses.replace(executor, target=executor.target.unjudged())).divergence
    return divergence.step if divergence else None
