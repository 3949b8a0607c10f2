"""A command, called like an agent inside a session."""

from __future__ import annotations

import contextlib
import itertools
import os
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from blackbox.engine.endings import KnownEnding
from blackbox.engine.scope import active, reaching_out
from blackbox.engine.session import Session, session_of
from blackbox.runner.process import link, proxy, warm
from blackbox.runner.process.parent import Parent
from blackbox.runner.process.program import Program
from blackbox.sandbox import confinement
from blackbox.sandbox.containers import VARIABLE, Enclosure
from blackbox.store import owners
from blackbox.trace.content import Blob
from blackbox.trace.events import Finished
from blackbox.trace.run import Trace
from blackbox.workspace.observer import private_copy

_ASKED_TO_END = ("SIGINT", "SIGTERM", "SIGHUP", "SIGPIPE")
# Python itself would read the real script. This runs it as Python does, but through `open`, which leads to the layer.
_RUN_THROUGH_OPEN = """
import os, sys
del sys.argv[0]
__file__ = os.path.abspath(sys.argv[0])
sys.path[0] = os.path.dirname(os.path.realpath(__file__))
del os, sys
exec(compile(__import__("pathlib").Path(__file__).read_bytes(), __file__, "exec"))
"""


def script_in(argv: list[str]) -> int | None:
    """Return the place of the script in a command such as `uv run python -u agent.py`."""
    words = [(index, word) for index, word in enumerate(argv) if word in ("-c", "-m") or not word.startswith("-")]
    for (_, program), (index, word) in itertools.pairwise(words):
        if os.path.basename(program).startswith("python"):
            return index if word.endswith(".py") else None
    return None


@dataclass
class Launch:
    argv: list[str]
    executable: str
    folder: str
    # `python` with the engine inside it, or `proxy`.
    how: str
    environment: dict[str, str]
    terminal: list[int] | None = None
    # The descriptor that its output is passed on to.
    echo: int | None = None
    workspace: str | None = None
    pdb: bool = False
    enclosure: Enclosure | None = None
    # Where its trials get a warm copy of it; and, if it is to be that template, the descriptor to listen at.
    template: warm.TemplateAddress | None = None
    listener: int | None = None
    exit_code: int = field(default=0, init=False)
    # What a live one runs in, as far as that is known yet. The guardian's heartbeat reports it.
    body: dict[str, Any] = field(default_factory=dict, init=False)
    _kill: Callable[[], None] | None = field(default=None, init=False)

    @property
    def has_engine(self) -> bool:
        return self.how != "proxy"

    def __call__(self) -> Any:
        scope = active()
        assert scope
        session = session_of(scope)
        with reaching_out(), contextlib.ExitStack() as cleanup:
            if self.has_engine:
                output, own_ending = self._run_with_engine(session, cleanup)
            else:
                output, own_ending = self._run_behind_proxy(session, cleanup), None
            return self._output_or_raise(session, output, own_ending)

    def resume(self, trace: Trace) -> None:
        """Make this a live command again, as it was recorded."""
        self.workspace, self.echo = trace.workspace, self.echo or 2
        if enclosed := trace.header("origin")["command"].get("enclosure"):
            self.enclosure = Enclosure(*enclosed)
            self.enclosure.require()

    def _start(self, session: Session, cleanup: contextlib.ExitStack, variables: dict[str, str]) -> Program:
        argv, folder, copy = [self.executable, *self.argv[1:]], self.folder, private_copy(session.root)
        environment = self.environment | variables
        if copy:
            environment["PYTHONDONTWRITEBYTECODE"] = "1"
            copy.bring_in([os.path.join(folder, word) for word in argv])
        here, script = confinement.current, script_in(self.argv)
        if (
            here
            and here.python_layer
            and script
            and os.path.realpath(os.path.join(folder, argv[script])) in here.staged
        ):
            argv[script:script] = ["-c", _RUN_THROUGH_OPEN]
        if copy and not (self.has_engine or copy.is_mounted):
            argv = list(map(copy.rewrite_paths, argv))
            folder = copy.path_in_copy(folder, writing=False) or folder
        options: dict[str, Any] = {"terminal": self.terminal, "echo": self.echo, "cwd": folder, "env": environment}
        if self.listener is not None:
            options["pass_fds"] = [self.listener]
        if session.rerun:
            return Program(argv, live=False, **options)
        return self._start_live(session, cleanup, argv, options)

    def _start_live(
        self, session: Session, cleanup: contextlib.ExitStack, argv: list[str], options: dict[str, Any]
    ) -> Program:
        runtime, environment = self.enclosure and self.enclosure.runtime, options["env"]
        self.body.update(instance=os.urandom(8).hex(), since=time.time(), runtime=runtime, process=None)
        if session.supervisor or self.enclosure:
            environment[VARIABLE] = self.body["instance"]
        if self.enclosure:
            writable = [options["cwd"], *filter(None, [self.workspace])]
            store = session.project.store.folder
            argv = cleanup.enter_context(self.enclosure.around(argv, environment, writable, store, self.body))
        program = Program(argv, live=True, **options)
        self.body["process"] = owners.of(program.pid)

        def kill_all() -> None:
            if runtime:
                from blackbox.sandbox import kill  # psutil is slow to import

                kill.end_body(self.body)
            program.kill()

        def clean_up() -> None:
            if runtime or session.halted:
                kill_all()

        self._kill = kill_all
        session.stop.ends_process(kill_all)
        cleanup.callback(clean_up)
        return program

    def _run_behind_proxy(self, session: Session, cleanup: contextlib.ExitStack) -> str:
        with contextlib.ExitStack() as stack:
            server = stack.enter_context(contextlib.closing(proxy.Proxy(session, self.environment)))
            bypassed = self.environment.get("no_proxy") or self.environment.get("NO_PROXY")
            bypass = f"{bypassed},127.0.0.1" if bypassed else "127.0.0.1"
            variables = server.environment() | {"NO_PROXY": bypass, "no_proxy": bypass}
            program = self._start(session, cleanup, variables)
            server.start()
            server.halt = program.kill
            if session.halted:
                program.kill()
            self.exit_code, output = program.wait()
        return output

    def _run_with_engine(self, session: Session, cleanup: contextlib.ExitStack) -> tuple[str, Finished | None]:
        """Return the program's output, and how its own session says that it ended."""
        copy = self._warm_copy(session)
        with contextlib.closing(Parent(session, self._assignment(session, is_warm=bool(copy)))) as parent:
            if copy:
                program = Program((copy, parent.order_for_copy()), live=False, terminal=self.terminal, echo=self.echo)
            else:
                program = self._start(session, cleanup, parent.environment(self.environment))
            parent.program.set_result(program)
            self.exit_code, output = program.wait()
        if not parent.attached:
            session.note("Blackbox could not start inside the program. Install it in that Python, or use --proxy.")
        if parent.ending:
            session.child_finished(left_to_chance=parent.left_to_chance)
            if parent.ending.guardian and self._kill:
                self._kill()
        return output, parent.ending

    def _warm_copy(self, session: Session) -> warm.WarmCopy | None:
        template, recording, rules = self.template, session.recording, session.rules
        # A watched value is followed from the program's first line.
        if not (template and recording and rules.forks and session.meter) or rules.watch:
            return None
        is_alike = (recording.id, rules.permissions.allow) == (template.run, template.allow)
        return template.ask_for_copy() if is_alike else None

    def _assignment(self, session: Session, *, is_warm: bool) -> link.Assignment:
        recording = session.trace if session.resuming else session.recording
        copy = private_copy(session.root)
        return link.Assignment(
            run=session.trace.id,
            store=str(session.project.store.folder),
            rules=link.PackedRules.of(session.rules),
            recording=link.PackedRun.of(recording) if recording and not is_warm else None,
            supervised=session.supervisor is not None,
            metered=session.meter is not None,
            confinement=confinement.current,
            terminal=bool(self.terminal),
            copy=copy.folder if copy else None,
            workspace=self.workspace,
            pdb=self.pdb,
            later=session.project.later,
            listener=self.listener,
        )

    def _output_or_raise(self, session: Session, output: str, own: Finished | None) -> str:
        """Return the output of a program that ended well. Otherwise raise how it ended."""
        if own and (own.status in ("held", "diverged") or own.halted):
            raise KnownEnding(own.error or "", own)
        if self.exit_code == 0:
            return output
        killed_by = next((one.name for one in signal.Signals if one == -self.exit_code), None)
        if killed_by is None:
            status, error = "error", f"exit code {self.exit_code}"
        elif killed_by in _ASKED_TO_END:
            status, error = "stopped", f"signal {killed_by}"
        else:
            status, error = "crashed", f"signal {killed_by}"
        ending = Finished(status=status, error=error, refs={"output": Blob.of(session.redactor.redact(output))})
        if own:
            ending = ending.replace(error=own.error or error, traceback=own.traceback)
        raise KnownEnding(ending.error or "", ending)
