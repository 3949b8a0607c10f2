"""Forking a process that the strongest backend which works here confines."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import sys
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from typing import NoReturn

from blackbox.sandbox import confinement
from blackbox.sandbox.confinement import Backend, Confinement
from blackbox.sandbox.gateway import Gateway
from blackbox.sandbox.layer import Layer
from blackbox.trace.errors import BlackboxError, UsageError


@dataclass(frozen=True)
class Needs:
    """What a re-run needs of its confinement."""

    store: str
    # The folders in which the agent works.
    folders: tuple[str, ...] = ()
    allowed_hosts: frozenset[str] = frozenset()
    # If it is given, even an executed call reaches no other hosts.
    only_hosts: frozenset[str] | None = None
    # A tool may write for real, which a backend that can only refuse would prevent for the tool's programs.
    allows_writes: bool = False
    # A program has to reach the re-run's own proxy.
    loopback: bool = False
    # Its agent is a Python program, whose trials may start warm.
    starts_warm: bool = False
    # It is not to run at all unless the system itself confines it. This is the message then.
    insists: str | None = None


def fork(enter: Callable[[], None], work: Callable[[], None]) -> int:
    """Return the id of a fork of this process, which calls `enter`, then `work`, and ends with no exit handlers."""
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(Exception):
            stream.flush()  # type: ignore[union-attr]
    confinement.forking.pending = (os.getpid(), enter)
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            pid = os.fork()
        if pid == 0:
            _live_as_child(work)
    finally:
        confinement.forking.pending = None
    return pid


def _live_as_child(work: Callable[[], None]) -> NoReturn:
    try:
        confinement.enter_if_pending()
        work()
    finally:
        os._exit(0)


def silence() -> None:
    """Lead the standard streams of a worker to the null device. Dozens of trials would each print the same."""
    void = open(os.open(os.devnull, os.O_RDWR), "r+", errors="replace")  # noqa: SIM115
    sys.stdin = sys.stdout = sys.stderr = void
    for descriptor in (0, 1, 2):
        os.dup2(void.fileno(), descriptor)


def has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def end_descendants() -> None:
    """Kill what this process has started and left running."""
    if has_children():
        from blackbox.sandbox.kill import kill_tree  # psutil is slow to import

        kill_tree(os.getpid(), itself=False)


def kill(pid: int, *, is_idle: bool) -> None:
    """Kill a child. One that `is_idle` has ended its own children."""
    if not is_idle:
        from blackbox.sandbox.kill import kill_tree

        kill_tree(pid, group=False)
    with contextlib.suppress(OSError):
        os.kill(pid, signal.SIGKILL)


class ConfinedProcess:
    """The parent's handle on it. The child calls `work` with its end of `connection`."""

    def __init__(self, needs: Needs, work: Callable[[Connection], None]) -> None:
        self._needs = needs
        self._is_reaped = False
        # Why each stronger backend does not work here.
        self.problems: dict[Backend, str] = {}
        for backend in confinement.backends():
            if backend is Backend.AUDIT and needs.insists:
                reasons = "; ".join(f"{name}: {why}" for name, why in self.problems.items())
                raise UsageError(needs.insists.format(why=reasons or "only the audit hook is there"))
            problem = self._start(backend, work)
            if problem is None:
                return
            self.problems[backend] = problem
            self.close(is_idle=True)
        raise BlackboxError(f"No process could be started for the re-run: {problem}.")

    def _start(self, backend: Backend, work: Callable[[Connection], None]) -> str | None:
        """Start the child, and return what went wrong if it could not enter this backend."""
        needs = self._needs
        # A socket's path has to be short.
        short = "/tmp" if len(tempfile.gettempdir()) > 50 else None
        self._scratch = os.path.realpath(tempfile.mkdtemp(prefix="blackbox-", dir=short))
        # By the clock of files, which lags behind Python's.
        self.started = os.stat(self._scratch).st_mtime_ns
        self._gateway = Gateway(self._scratch, needs.allowed_hosts, needs.only_hosts)
        self.connection, theirs = Pipe()
        _import_backends()
        ours_for_listener, theirs_for_listener = socket.socketpair()

        def enter() -> None:
            self.connection.close()
            try:
                theirs.send(_enter(backend, self._scratch, needs, theirs_for_listener, theirs.fileno()))
            except Exception as error:
                theirs.send(getattr(error, "strerror", None) or str(error))
                raise

        with ours_for_listener:
            with theirs, theirs_for_listener:
                self.pid = fork(enter, lambda: work(theirs))
            try:
                entered = self.connection.recv()
            except EOFError:
                return "it died as it started"
            except BaseException:
                self.close(is_idle=False)
                raise
            if isinstance(entered, str):
                return entered
            self.confinement: Confinement = entered
            listener = socket.recv_fds(ours_for_listener, 1, 1)[1][0] if entered.has_gate else None
        self._gateway.start(self.pid, listener, own_network=backend is Backend.NAMESPACES)
        return None

    @property
    def layer(self) -> Layer:
        return Layer(self.confinement.view(self.pid) + self.confinement.layers[-1])

    def describe_end(self) -> str:
        """Say how a process ended that has closed its connection."""
        kill(self.pid, is_idle=False)
        code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        self._is_reaped = True
        return f"died of {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"

    def close(self, *, is_idle: bool) -> None:
        """End the process and remove all that it wrote."""
        if not self._is_reaped:
            kill(self.pid, is_idle=is_idle)
            with contextlib.suppress(ChildProcessError):
                os.waitpid(self.pid, 0)
        self.connection.close()
        self._gateway.close()
        confinement.remove_folder(self._scratch)


def _import_backends() -> None:
    """Import in the parent what each child would have to."""
    from blackbox.sandbox import inherited, joining, landlock, linux, namespaces, syscall_filter  # noqa: F401

    linux.libc()


def _enter(backend: Backend, scratch: str, needs: Needs, to_parent: socket.socket, keep: int) -> Confinement:
    from blackbox.sandbox import inherited, joining, landlock, linux, macos, namespaces

    paths = inherited.survey()
    folders = [os.path.realpath(folder) for folder in (os.getcwd(), tempfile.gettempdir(), *needs.folders)]
    here = Confinement(backend, scratch, [os.path.join(scratch, "host")], needs.store, needs.allowed_hosts)
    here.needed = list(filter(os.path.isdir, folders))
    os.makedirs(here.layers[-1])
    if sys.platform == "linux":
        linux.stay_tied_to_parent()
    if backend in (Backend.NAMESPACES, Backend.LANDLOCK):
        linux.require_one_thread()
        linux.forbid_new_privileges()
        here.guards_network = _filter_system_calls(to_parent)
    if backend is Backend.NAMESPACES:
        here.covered = namespaces.enter(scratch, here.layers[-1], here.needed, own_network=here.guards_network)
        here.guards_files = True
        if needs.starts_warm:
            joining.keep_capable_thread()
    elif backend is Backend.LANDLOCK:
        landlock.require()
        here.guards_files = not needs.allows_writes
        if here.guards_files:
            landlock.allow_writes_only_in(scratch)
    elif backend is Backend.MACOS:
        here.guards_files, here.guards_network = not needs.allows_writes, True
        macos.enter(macos.profile(scratch, refuse_writes=here.guards_files, loopback=needs.loopback))
    if backend in (Backend.NAMESPACES, Backend.LANDLOCK):
        linux.drop_capabilities()
    here.settle_in(paths, {keep})
    return here


def _filter_system_calls(to_parent: socket.socket) -> bool:
    """Say whether the filter went in. Some sandboxes and versions of WSL have taken the only place for one."""
    from blackbox.sandbox import syscall_filter

    try:
        syscall_filter.install(to_parent)
    except OSError:
        return False
    return True


def strongest_backend(store: str) -> tuple[Backend, dict[Backend, str]]:
    """Return the backend that a re-run would get here, and why each stronger one does not work."""
    if not hasattr(os, "fork"):
        return Backend.AUDIT, {}
    process = ConfinedProcess(Needs(store), lambda connection: None)
    process.close(is_idle=True)
    return process.confinement.backend, process.problems
