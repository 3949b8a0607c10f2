"""Finding a run's agent again, in this process or from another.

In order: the function that the user names, the very object if this process recorded it, a module's function, and
last the script that made the run, which is run again up to its call of `run` and no further. Modules and scripts
load under a guard: no network, and no tool that writes. Except for a resume, all this happens in a confined host.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from blackbox.capture.web import apps, requests
from blackbox.engine.observers import Observer
from blackbox.engine.project import Project
from blackbox.engine.rules import Permissions
from blackbox.engine.scope import Halt, active, within
from blackbox.engine.session import Session, session_of
from blackbox.runner import origin as origins
from blackbox.runner import sessions
from blackbox.runner.criteria import Criteria
from blackbox.runner.loading import execute_script, import_by_name, in_recorded_folder, pass_for_script, quietly
from blackbox.runner.nesting import ScriptCalls
from blackbox.runner.record import remembered
from blackbox.runner.reloading import NotRenewable, OldModules
from blackbox.runner.target import Service, Target
from blackbox.source.audit import ReadsWhileLoading
from blackbox.store.redaction import Redactor, missing_secret
from blackbox.trace import values
from blackbox.trace.content import Blob
from blackbox.trace.errors import UsageError
from blackbox.trace.origin import relocated
from blackbox.trace.run import Trace
from blackbox.trace.user_code import attribute

T = TypeVar("T")
Loaded = TypeVar("Loaded")
_IN_SCRIPT = "__main__:"
_REFUSED = "which is refused on the way to an agent"
# Whether a script was stopped part-way, and may have left threads or exit handlers behind.
scripts_run: list[str] = []


class AgentNotFound(UsageError):
    """The agent, or its check, cannot be found."""

    # It is no longer there, as opposed to being there and failing to load.
    gone = False
    why = ""

    @property
    def was_refused(self) -> bool:
        """Say whether it failed to load only because the guard stopped it."""
        return self.why.endswith(_REFUSED)


class NotReloadable(AgentNotFound):
    """Only this process has the agent, so it cannot be loaded from another version of the source."""


# Answers as `script_runs` does, from the process that has the store.
ScriptRuns = Callable[[str], Any]


def script_runs(project: Project, recording: Trace, question: str) -> int | list[Trace]:
    """Return the `earlier` runs of the process that made the recording, or else the count of those with its name."""
    store, process = project.store, (recording.header("origin") or {}).get("process", "")
    if question == "count":
        return sum(run.parent is None for run in store.runs(owner=process, name=recording.name))
    return [store.load(run.id) for run in reversed(store.runs(owner=process)) if run.started_at <= recording.started_at]


class AgentFinder(Generic[T]):
    """Calls `action` with the run's agent, at the point where that agent exists."""

    def __init__(
        self,
        project: Project,
        recording: Trace,
        permissions: Permissions,
        action: Callable[[Target], T],
        replay: Callable[[Trace, Target], Trace],
        runs: ScriptRuns,
        old: OldModules | None = None,
    ) -> None:
        """With `old`, the agent is loaded anew even if this process has it."""
        self._old = old
        self._project = project
        self._recording = recording
        self._permissions = permissions
        self._action = action
        self._replay = replay
        self._runs = runs
        self._origin: dict[str, Any] = relocated(recording)
        self._redactor = Redactor(project.dotenv)
        self._redactor.checks_fingerprints = recording.imported
        self._calls = origins.CallCounter()
        self._outcome: list[tuple[Any, BaseException | None]] = []
        self._streams = (sys.stdout, sys.stderr, sys.stdin)
        self._target_in_same_place: Target | None = None
        self._siblings: list[Trace] | None = None
        self._loaded_app: Any = None

    def find(self, agent: Callable[..., Any] | str | None) -> T:
        known = remembered(self._recording)
        if callable(agent):
            known = dataclasses.replace(known, agent=agent) if known else self._target(agent)
        if known and self._old:
            known = self._loaded_anew(known, self._old, may_search=agent is None)
        if known and not isinstance(agent, str):
            return self._action(known)
        assert not callable(agent)
        if (scope := active()) and session_of(scope).observer(ScriptCalls):
            raise self._not_found("the script that made it is already being run again")
        origin = self._origin
        if agent and agent.rpartition(":")[0].endswith(".py"):
            agent = os.path.abspath(agent)  # before the folder changes
        with in_recorded_folder(origin):
            if agent:
                function = self.load(agent)
                if self._is_whole_app:
                    function = self._loaded_app = self._as_app(function)
                return self._action(dataclasses.replace(known, agent=function) if known else self._target(function))
            if "app" in origin:
                return self._action(self._target(self._load_served()))
            agent_name = origin.get("agent") or _IN_SCRIPT
            check_name = origin.get("check") or ""
            needs_script = (
                agent_name.startswith(_IN_SCRIPT) or check_name.startswith(_IN_SCRIPT) or check_name == "inline"
            )
            if origin.get("script") and (needs_script or not self._has_plain_arguments()):
                return self._through_script()
            agent_name = origin.get("agent") or origin.get("instance") or _IN_SCRIPT
            if agent_name.startswith(_IN_SCRIPT):
                raise self._not_found(
                    f"`{origin.get('function')}` was defined in a notebook, at a prompt or inside a function"
                )
            return self._action(self._target(self.load(agent_name)))

    def _loaded_anew(self, known: Target, old: OldModules, *, may_search: bool) -> Target | None:
        """Return the target as the files have it now, or None if it is to be found as another process would."""
        has_script = may_search and bool(self._origin.get("script"))
        if (may_search and known.service) or (has_script and getattr(known.agent, "__module__", None) == "__main__"):
            return None
        guard = self._guard(self._earlier_run)
        try:
            with in_recorded_folder(self._origin), quietly(guard, self._recording):
                return old.renew(known)
        except NotRenewable as error:
            if has_script:
                return None
            raise NotReloadable(
                f"The agent of run {self._recording.id} cannot be loaded from another version of the source: {error}. "
                "Record a function at the top of a module, and let it build what it needs from plain arguments."
            ) from None
        except (Exception, SystemExit, Halt) as error:
            raise self._not_found(f"loading it {self._describe_failure(guard, error)}") from None
        finally:
            guard.release()

    def here(self, action: Callable[[], T]) -> T:
        """Call `action` with modules looked for in the current folder, for a run with no origin."""
        with in_recorded_folder({}):
            return action()

    def beside_agent(self, action: Callable[[], Loaded]) -> Loaded:
        """Call `action` with modules looked for where the agent's are."""
        with in_recorded_folder(self._origin):
            return action()

    def load(self, name: str, role: str = "agent") -> Callable[..., Any]:
        """Import a function that is named as `module:function` or `file.py:function`."""
        module_name, _, path = name.rpartition(":")
        if not module_name or not path:
            raise UsageError(f"`{name}` does not name a function. Write it as module:function, or file.py:function.")
        function: Callable[..., Any] = attribute(self.module(module_name, role), path)
        if not callable(function):
            raise self._not_found(f"`{module_name}` has no function `{path}`", role, gone=True)
        return function

    def module(self, name: str, role: str) -> Any:
        guard = self._guard(self._earlier_run)
        try:
            with quietly(guard, self._recording):
                module = import_by_name(name)
            if module.__name__ == self._origin.get("main"):
                pass_for_script(module)
            return module
        except (Exception, SystemExit, Halt) as error:
            gone = isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}.")
            raise self._not_found(
                f"importing `{name}` {self._describe_failure(guard, error)}", role, gone=gone
            ) from None
        finally:
            guard.release()

    def _target(self, agent: Callable[..., Any], namespace: dict[str, Any] | None = None) -> Target:
        rebuild = values.rebuild_untrusted if self._recording.imported else values.rebuild
        stored = self._redactor.refill(self._recording.header("arguments") or {})
        try:
            arguments = rebuild(stored)
        except values.Unrebuildable as error:
            raise UsageError(
                f"The arguments of run {self._recording.id} cannot be given to its agent here: {error}. Re-run "
                "it in the process that recorded it, or record an agent that takes plain data."
            ) from None
        criteria = Criteria(self._find_check(agent, namespace or {}))
        target = Target(agent, tuple(arguments.get("args", ())), arguments.get("kwargs", {}), criteria)
        if service := stored.get("service"):
            request = service["request"] and requests.from_stored(service["request"])
            target.service = Service(self._app(), None, request, is_whole_app=self._is_whole_app)
        return target

    # A web service

    @property
    def _is_whole_app(self) -> bool:
        return bool((self._recording.header("arguments") or {}).get("service", {}).get("whole_app"))

    def _app(self) -> Any:
        if self._loaded_app is None and self._origin.get("app"):
            self._loaded_app = self._as_app(self.load(self._origin["app"]))
        return self._loaded_app

    def _as_app(self, found: Any) -> Any:
        """Return the app, which a function such as `create_app` has yet to make."""
        if not apps.is_factory(found):
            return found
        guard = self._guard(self._earlier_run)
        try:
            with quietly(guard, self._recording):
                return found()
        except (Exception, SystemExit, Halt) as error:
            raise self._not_found(f"`{found.__name__}` {self._describe_failure(guard, error)}") from None
        finally:
            guard.release()

    def _load_served(self) -> Any:
        """Return the app or the route that answered the run's request."""
        if self._origin["agent"] and not self._is_whole_app:
            return self.load(self._origin["agent"])
        app = self._app()
        if app is None:
            raise self._not_found("no variable of a module holds its app")
        if self._is_whole_app:
            return app
        for route in apps.routes_of(app):  # it was defined inside the function that makes the app
            if getattr(route, "__name__", None) == self._origin["function"]:
                return route
        raise self._not_found(f"its app has no route `{self._origin['function']}`", gone=True)

    def _find_check(self, agent: Callable[..., Any], script_namespace: dict[str, Any]) -> Any:
        name = self._origin.get("check") or ""
        if name == "decorator":
            return origins.decorators_check(apps.middleware_in(agent) if self._is_whole_app else agent)
        if name.startswith(_IN_SCRIPT):
            return script_namespace.get(name.removeprefix(_IN_SCRIPT))
        if ":" in name:
            with contextlib.suppress(UsageError):
                return self.load(name)
        return None

    def _has_plain_arguments(self) -> bool:
        data = self._recording.head.refs["arguments"].data
        return b'"$":"opaque"' not in data and b'"__main__:' not in data and b"<locals>" not in data

    # The script

    def _through_script(self) -> T:
        origin = self._origin
        script = origin["script"]
        if not os.path.isfile(script):
            raise self._not_found(f"its script {script} is gone", gone=True)
        guard = self._guard(self._on_run)
        scripts_run.append(script)
        argv, main = sys.argv, sys.modules.get("__main__")
        sys.argv = [script, *self._redactor.refill(origin["argv"])]
        module = sys.modules["__main__"] = type(sys)("__main__")
        try:
            failure = passed_by = "ended without reaching the call that made this run"
            try:
                with quietly(guard, self._recording):
                    execute_script(script, origin["module"], vars(module))
            except (Exception, SystemExit, Halt) as error:
                failure = self._describe_failure(guard, error)
            if self._outcome:
                result, raised = self._outcome[0]
                if raised:
                    raise raised
                return result  # type: ignore[no-any-return]
            if self._target_in_same_place:
                return self._action(self._as_recorded(self._recording, self._target_in_same_place))
            # It may have got far enough to define the agent, and stopped only for want of a person or the network.
            module_name, _, path = (origin["agent"] or origin.get("instance") or ":").partition(":")
            agent = attribute(sys.modules.get(module_name), path) if path else None
            if not callable(agent) or b'"$":"opaque"' in self._recording.head.refs["arguments"].data:
                raise self._not_found(f"running {os.path.basename(script)} again {failure}", gone=failure is passed_by)
            return self._action(self._target(agent, vars(module)))
        finally:
            sys.argv = argv
            if main:
                sys.modules["__main__"] = main

    def _is_the_recorded_call(self, live: Target, arguments: Blob, counts: dict[str, int]) -> bool:
        if live.name != self._origin["function"]:
            return False
        recorded_counts = self._recording.head.call or {}
        same_arguments = arguments.hash == self._recording.head.refs["arguments"].hash
        if same_arguments and counts["with_arguments"] == recorded_counts.get("with_arguments"):
            return True
        if not recorded_counts.get("main_thread") or counts["of_agent"] != recorded_counts["of_agent"]:
            return False
        # Other arguments at the same place came from a clock or a person, or the script's list of cases has changed.
        self._target_in_same_place = live.unjudged()
        return same_arguments or int(self._runs("count")) <= 1

    def _on_run(self, live: Target) -> Trace:
        """Answer one of the script's calls of `run`. At the recorded one, do the action and stop the script."""
        if self._outcome:
            raise Halt
        arguments, _ = origins.encode_arguments(live, self._redactor)
        counts = self._calls.count(live.name, arguments)
        if not self._is_the_recorded_call(live, arguments, counts):
            return self._earlier_run(live, counts["overall"])
        self._outcome.append((None, None))
        quiet = (sys.stdout, sys.stderr, sys.stdin)
        sys.stdout, sys.stderr, sys.stdin = self._streams
        try:
            with within(None):
                self._outcome[0] = (self._action(self._as_recorded(self._recording, live)), None)
        except BaseException as error:
            self._outcome[0] = (None, error)
        finally:
            sys.stdout, sys.stderr, sys.stdin = quiet
        raise Halt

    def _as_recorded(self, recording: Trace, live: Target) -> Target:
        """Keep the script's own objects, but put back the recorded data, which may be from a clock or a person."""
        stored = self._redactor.refill(recording.header("arguments"))

        def choose(value: Any, tree: Any) -> Any:
            with contextlib.suppress(values.Unrebuildable):
                if not missing_secret(tree) and not (isinstance(tree, dict) and tree.get("$") == "object"):
                    return values.rebuild(tree)
            return value

        args = tuple(map(choose, live.args, stored["args"])) + live.args[len(stored["args"]) :]
        kwargs = dict(live.kwargs)
        for name in kwargs.keys() & stored["kwargs"].keys():
            kwargs[name] = choose(kwargs[name], stored["kwargs"][name])
        return Target(live.agent, args, kwargs, live.criteria, live.guardian).frozen()

    def _earlier_run(self, live: Target, overall: int | None = None) -> Trace:
        """Replay a run that the script made before ours, since the script may go on from its state."""
        if overall is None:
            overall = self._calls.count(live.name, origins.encode_arguments(live, self._redactor)[0])["overall"]
        for sibling in self._made_by_script():
            if sibling.parent is None and (sibling.head.call or {}).get("overall") == overall:
                with within(None):
                    replayed = self._replay(sibling, live)
                if replayed.status != "diverged":
                    sibling.returned, sibling.raised = replayed.returned, replayed.raised
                sibling.target = live
                return sibling
        return Trace(name=live.name, status="done")

    def _earlier_fork(self) -> Trace:
        fork = next((sibling for sibling in self._made_by_script() if sibling.parent), None)
        if fork is None:
            raise UsageError("it forks a run, and that fork is no longer in the store")
        self._made_by_script().remove(fork)
        return fork

    def _made_by_script(self) -> list[Trace]:
        if self._siblings is None:
            self._siblings = self._runs("earlier")
        return self._siblings

    # Shared by both ways

    def _guard(self, on_run: Callable[[Target], Trace]) -> Session:
        observers: list[Observer] = [ScriptCalls(on_run, self._earlier_fork)]
        if self._old:  # another version may read other files than the recording knows of
            observers.append(ReadsWhileLoading())
        return sessions.offline_session(self._project, self._recording, self._permissions, *observers)

    def _describe_failure(self, guard: Session, error: BaseException) -> str:
        if guard.stop.refused:
            return f"tried to {guard.stop.refused}, {_REFUSED}"
        hint = " (a re-run answers no prompt)" if isinstance(error, EOFError) else ""
        if isinstance(error, ImportError) and self._origin.get("python") not in (None, sys.executable):
            hint = f" (it was recorded with {self._origin['python']})"
        return f"raised {self._redactor.redact(values.describe(error))}{hint}"

    def _not_found(self, why: str, role: str = "agent", *, gone: bool = False) -> UsageError:
        form = "MODULE" if role == "tools" else "module:function"
        lost = AgentNotFound(
            f"The {role} of run {self._recording.id} cannot be found: {why}. Name it with --{role} {form}."
        )
        lost.gone, lost.why = gone and role == "agent", why
        return lost
