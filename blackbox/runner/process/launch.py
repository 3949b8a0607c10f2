"""A command, called like an agent inside a session."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import sys
import time
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from blackbox.engine.endings import Told
from blackbox.engine.policy import Plan
from blackbox.engine.rerun import Rerun
from blackbox.engine.scope import active, within
from blackbox.engine.session import Session
from blackbox.runner.process import link, proxy
from blackbox.runner.process.parent import Parent
from blackbox.runner.process.program import Program
from blackbox.sandbox import bubblewrap
from blackbox.sandbox.containers import VARIABLE, Enclosure
from blackbox.store import owners
from blackbox.trace.content import Blob
from blackbox.trace.run import Event, Trace

_ASKED_TO_END = ("SIGINT", "SIGTERM", "SIGHUP", "SIGPIPE")
_PROXIES = ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy")


@dataclass
class Launch:
    argv: list[str]
    executable: str
    folder: str
    # `python` with the engine inside it, `proxy`, or `function` for a recorded function in a process of its own.
    how: str
    environment: dict[str, str]
    terminal: list[int] | None = None
    # Where its output goes on to.
    echo: int | None = None
    workspace: str | None = None
    sandboxed: bool = False
    agent: str | None = None
    enclosure: Enclosure | None = None
    code: int = field(default=0, init=False)
    # What a live one runs in, as far as that is known yet.
    body: dict[str, Any] = field(default_factory=dict, init=False)

    @property
    def has_engine(self) -> bool:
        return self.how != "proxy"

    def __call__(self) -> Any:
        scope = active()
        assert scope
        with within(None), contextlib.ExitStack() as stack:
            if self.how == "proxy":
                return self._ended(scope.session, self._behind_proxy(scope.session, stack), None)
            return self._ended(scope.session, *self._with_engine(scope.session, stack))

    def resume(self, trace: Trace) -> None:
        """Make this a live command again, as it was recorded."""
        enclosed = trace.header("origin")["command"].get("enclosure")
        self.enclosure, self.workspace = Enclosure(*enclosed) if enclosed else None, trace.workspace
        self.echo = self.echo or 2
        if self.enclosure:
            self.enclosure.require()

    def _start(
        self,
        session: Session,
        stack: contextlib.ExitStack,
        more: dict[str, str],
        inside: list[str],
        needs: list[str],
        **options: Any,
    ) -> Program:
        argv, folder, copy = [self.executable, *self.argv[1:]], self.folder, session.private
        environment = self.environment | more | ({"PYTHONDONTWRITEBYTECODE": "1"} if copy else {})
        if copy:
            copy.bring_in([os.path.join(folder, word) for word in argv])
        if self.sandboxed:
            argv = [*bubblewrap.prefix(folder, copy, [*argv, *needs, *environment.values()]), *inside, *argv]
        elif copy and self.how == "proxy":
            argv = list(map(copy.reworded, argv))
            folder = copy.place(folder, writing=False) or folder
        shown: Any = {"terminal": self.terminal, "echo": self.echo, "cwd": folder, "env": environment} | options
        if session.rerun:
            return Program(argv, live=False, **shown)
        runtime = self.enclosure and self.enclosure.runtime
        self.body.update(instance=os.urandom(8).hex(), since=time.time(), runtime=runtime, process=None)
        if session.supervisor or self.enclosure:
            environment[VARIABLE] = self.body["instance"]
        if self.enclosure:
            writable = [folder, *filter(None, [self.workspace])]
            argv = stack.enter_context(
                self.enclosure.around(argv, environment, writable, session.project.store.folder, self.body)
            )
        program = Program(argv, live=True, **shown)
        self.body["process"] = owners.of(program.pid)

        def end() -> None:
            if runtime:
                from blackbox.sandbox import kill

                kill.end(self.body)
            program.kill()

        session.end_process = end
        stack.callback(lambda: end() if runtime or session.halted else None)
        return program

    def _behind_proxy(self, session: Session, outer: contextlib.ExitStack) -> str:
        if self.workspace:
            session.watch(self.workspace)
        with contextlib.ExitStack() as stack:
            server = stack.enter_context(contextlib.closing(proxy.Proxy(session, self.environment)))
            bypass = ",".join(
                filter(None, (self.environment.get("no_proxy") or self.environment.get("NO_PROXY"), "127.0.0.1"))
            )
            more = server.environment() | {"NO_PROXY": bypass, "no_proxy": bypass}
            if self.sandboxed:
                ours, theirs = map(stack.enter_context, socket.socketpair())
                opener = [sys.executable, "-I", "-S", "-c", proxy.OPENER, str(theirs.fileno()), str(server.port)]
                program = self._start(session, outer, more, opener, [], pass_fds=[theirs.fileno()])
                theirs.close()
                with contextlib.suppress(ValueError):  # the sandbox did not start, and its exit code says so
                    server.start(ours)
            else:
                program = self._start(session, outer, more, [], [])
                server.start()
            server.halt = program.kill
            if session.halted:
                program.kill()
            self.code, output = program.wait()
        return output

    def _with_engine(self, session: Session, stack: contextlib.ExitStack) -> tuple[str, Event | None]:
        job: dict[str, Any] = {"store": str(session.project.store.folder), "resuming": session.resuming}
        job |= {"supervised": bool(session.supervisor)} | (
            link.pack_rerun(session.trace, Plan()) if session.resuming else {}
        )
        job |= link.pack_rerun(session.recording, session.plan) if isinstance(session, Rerun) else {}
        facts = {"isolated": self.sandboxed, "metered": bool(session.meter), "terminal": bool(self.terminal)}
        places = {"copy": session.private and session.private.folder, "workspace": self.workspace}
        which = {"function": self.how == "function", "agent": self.agent}
        with contextlib.closing(
            Parent(session, {**job, **facts, **places, **which}, self._reachable(session))
        ) as parent:
            origin = (session.recording.header("origin") or {}) if isinstance(session, Rerun) else {}
            needs = [
                parent.folder,
                str(session.project.store.folder),
                origin.get("script") or "",
                *origin.get("path", ()),
            ]
            program = self._start(session, stack, parent.environment(self.environment), [], needs)
            parent.mute = lambda on: setattr(program, "muted", on)
            self.code, output = program.wait()
        if not parent.attached:
            session.note("Blackbox could not start inside the program. Install it in that Python, or use --proxy.")
        session.mirrored = parent.ending is not None
        if parent.ending and parent.ending.get("guardian") and session.end_process:
            session.end_process()
        return output, parent.ending

    def _reachable(self, session: Session) -> set[tuple[str, int | None]]:
        """The providers that the recording used or that are set now, and the hosts that the user allows."""
        if not isinstance(session, Rerun):
            return set()
        urls = [str(step.outcome.get("url", "")) for step in session.recording.steps if step.kind == "model"]
        urls += [self.environment.get(name, "") for name in (*proxy.PROVIDERS, *_PROXIES)]
        found: set[tuple[str, int | None]] = set()
        for url in (*urls, *(f"//{host}" for host in session.plan.allow_hosts)):
            with contextlib.suppress(ValueError):
                parts = urlsplit(url)
                found.add((parts.hostname or "", parts.port or {"http": 80, "https": 443}.get(parts.scheme)))
        return found

    def _ended(self, session: Session, output: str, inner: Event | None) -> Any:
        told = {key: value for key, value in (inner or {}).items() if key not in ("type", "at")}
        if told.get("status") in ("held", "diverged") or told.get("halted") or (inner and self.how == "function"):
            raise Told(told.get("error") or "", told)
        if self.code == 0 and self.how != "function":
            return output
        name = next((one.name for one in signal.Signals if one == -self.code), None)
        status = "error" if name is None else "stopped" if name in _ASKED_TO_END else "crashed"
        error = told.get("error") or (f"signal {name}" if name else f"exit code {self.code}")
        refs = {"output": Blob.of(session.redactor.redact(output))}
        raise Told(error, {"status": status, "error": error, "traceback": told.get("traceback"), "refs": refs})
