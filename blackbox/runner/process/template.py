"""A Python program that pauses when it has loaded, so that each trial goes on from a copy of it. See `warm.py`.

The template is the real program, started as for any trial. So its code, arguments, environment and hash seed are a
trial's, and so is whatever it sets before it imports a library. Up to its first call, every trial does the same.

It pauses before the first thing that a copy could not share: a call, a thread, an event loop, a socket, a program or a
change to a file. A library may do the last three while it is imported, and each copy is given the files. If the
process turns out to hold anything that cannot be copied, it exits, and the trials start cold.

The copies are made by the C library's `fork`, without Python's handlers for a fork. Those would reseed `random` and
reset locks and loops, and the program has to find itself exactly as it was. That is safe with only one thread.
"""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import gc
import importlib
import os
import posix
import select
import signal
import socket
import stat
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

from blackbox.capture import console
from blackbox.capture.clock_random import UnseededGenerators
from blackbox.config import list_prices
from blackbox.engine.scope import reaching_out, within
from blackbox.engine.session import Session
from blackbox.runner.process import link, warm
from blackbox.runner.process.late_imports import LateImports
from blackbox.runner.process.to_parent import ParentLine
from blackbox.sandbox import confinement, inherited, joining, linux, process
from blackbox.sandbox.python_layer import unled
from blackbox.trace.user_code import is_users

_ALWAYS = {"_thread.start_new_thread", "_thread.start_joinable_thread", "os.fork", "os.forkpty", "os.exec"}
_OUTSIDE_IMPORTS = {
    *("socket.__new__", "sqlite3.connect", "os.system", "os.posix_spawn", "tempfile.mkdtemp", "tempfile.mkstemp"),
    *("os.remove", "os.mkdir", "os.rmdir", "os.rename", "os.link", "os.symlink", "os.truncate"),
    *("os.chmod", "os.chown", "os.utime", "os.setxattr"),
}
_WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# The allocator starts this thread again by itself in a fork.
_HARMLESS_THREAD = "jemalloc_bg_thd\n"
_TIMERS = (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)


class Template:
    def __init__(
        self, listener: int, session: Session, parent: ParentLine, go_on: Callable[[warm.Start, float], None]
    ) -> None:
        """Watch for the moment to pause. `go_on` is called in each copy, with the seconds that the pause took."""
        assert confinement.current
        self._here = confinement.current
        self._listener = socket.socket(fileno=listener)
        self._listener.set_inheritable(False)
        self._address = self._listener.getsockname()
        self._session = session
        self._parent = parent
        self._go_on = go_on
        self._streams = _standard_streams()
        self._is_loading = True
        self._is_preloading = False
        self._has_preloaded = False
        session.before_call = console.program_events.opening_loop = self._pause
        console.program_events.opening_program = self._pause_outside_imports
        if self._here.python_layer:
            self._here.python_layer.before_change = self._pause_outside_imports
        sys.addaudithook(self._on_event)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _ALWAYS:
            self._pause()
        elif not self._is_loading or (event == "os.mkdir" and os.path.isdir(arguments[0])):
            return
        elif event in _OUTSIDE_IMPORTS or (event == "open" and _opens_to_write(*arguments)):
            self._pause_outside_imports()

    def _pause_outside_imports(self) -> None:
        if self._is_loading and not _is_importing_library():
            self._pause()

    def _pause(self) -> None:
        """Serve the trials. This returns only in a copy."""
        if self._is_preloading:  # a module does more on import than the copy that named it has seen
            posix._exit(0)
        if not self._is_loading:
            return
        self._is_loading = False
        signals = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # the handlers are the program's
        try:
            with reaching_out():
                self._serve()
        except BaseException:  # the program must never go on from here, unless it is a whole copy
            posix._exit(1)
        signal.pthread_sigmask(signal.SIG_SETMASK, signals)

    def _serve(self) -> None:
        paused_at = time.monotonic()
        self._exit_unless_fit()
        mark = os.urandom(16).hex().encode()
        os.write(1, mark)
        printed: bytes = self._parent.ask(link.Printed(mark), bytes)
        generators, files = UnseededGenerators(), joining.OwnFiles(self._here)
        while True:
            line, _ = self._listener.accept()
            line.settimeout(None)
            with line, contextlib.suppress(ConnectionError):
                request, descriptors = warm.receive(line, warm.Join | warm.Preload)
                if isinstance(request, warm.Preload):
                    line.close()
                    if not self._has_preloaded:
                        self._preload(request.modules)
                        generators, files = UnseededGenerators(), joining.OwnFiles(self._here)
                elif _fork() == 0:
                    order = self._keep_copy(line, request, descriptors, files)
                    break
                for descriptor in descriptors:
                    os.close(descriptor)
            while _reap():
                pass
        with open(1, "wb", closefd=False) as output:
            output.write(printed)
        generators.reseed()
        self._session.before_call = None if self._has_preloaded else LateImports(self._report).end
        self._go_on(order, time.monotonic() - paused_at)

    @unled()
    def _exit_unless_fit(self) -> None:
        """Exit if a copy would not be all that this process is, or if the program has been refused anything."""
        if (child := _fork()) == 0:  # a library such as OpenBLAS ends its threads when it sees a fork
            posix._exit(0)
        os.waitpid(child, 0)
        threads = [(task / "comm").read_text() for task in Path("/proc/self/task").iterdir()]
        own = {0, 1, 2, self._listener.fileno(), self._parent.fileno()}
        is_fit = (
            len(threads) - threads.count(_HARMLESS_THREAD) == 1
            and (self._has_preloaded or not process.has_children())  # after that, the keepers are its children
            and not any(signal.getitimer(timer)[0] for timer in _TIMERS)
            and all(map(_is_only_read, inherited.survey().keys() - own))
            and _standard_streams() == self._streams
            and not (self._here.has_gate and self._here.ask("take_attempts"))
            and not self._session.halted
        )
        if not is_fit:
            posix._exit(0)

    def _preload(self, modules: list[str]) -> None:
        """Import what every copy would import before its first call."""
        if _is_importing_library():
            return
        self._has_preloaded = self._is_preloading = True
        with within(self._session.root):
            for name in modules:
                with contextlib.suppress(ImportError):
                    importlib.import_module(name)
        with reaching_out():
            list_prices.table()
        self._is_preloading = False
        self._exit_unless_fit()
        gc.collect()  # or each copy would soon make this collection itself

    def _report(self, modules: list[str]) -> None:
        self._session.before_call = None
        with reaching_out(), contextlib.suppress(OSError), warm.new_line() as line:
            line.connect(self._address)
            warm.send(line, warm.Preload(modules))

    def _keep_copy(
        self, line: socket.socket, request: warm.Join, namespaces: list[int], files: joining.OwnFiles
    ) -> warm.Start:
        """Join the trial, and stand in for it as the parent of a copy. This returns only in that copy."""
        try:
            self._listener.close()
            self._parent.close_line()
            linux.stay_tied_to_parent()
            joining.join(request.trial, namespaces, files, {line.fileno()})
            if layer := self._here.python_layer:  # the pause may have come in the middle of one of its methods
                vars(layer).update(vars(request.trial.python_layer))
            warm.send(line, os.getpid())
            order, streams = warm.receive(line, warm.Start)
            copy = _fork()
            os.setpgid(copy, 0)
            for number, descriptor in enumerate(streams):
                if copy == 0:
                    os.dup2(descriptor, number)
                os.close(descriptor)
            if copy:
                _wait_for(copy, line)
        except BaseException:
            posix._exit(1)
        assert isinstance(order, warm.Start)
        return order


def _wait_for(copy: int, line: socket.socket) -> NoReturn:
    """Tell the trial how the copy has ended. End it first if the trial has gone or asks for that."""
    warm.send(line, copy)
    waiting = select.poll()
    waiting.register(line, select.POLLIN)
    waiting.register(os.pidfd_open(copy), select.POLLIN)
    waiting.poll()
    os.killpg(copy, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(copy, 0)[1])
    process.end_descendants()
    warm.send(line, code)
    posix._exit(0)


def _fork() -> int:
    child: int = ctypes.PyDLL(None).fork()
    if child < 0:
        raise OSError("no process could be forked")
    return child


def _reap() -> bool:
    with contextlib.suppress(ChildProcessError):
        return os.waitpid(-1, os.WNOHANG)[0] != 0
    return False


def _opens_to_write(path: Any, mode: Any, flags: int) -> bool:
    return bool(flags & _WRITING_FLAGS) and not isinstance(path, int) and path != os.devnull


def _is_importing_library() -> bool:
    frame: FrameType | None = sys._getframe(1)
    while frame and not is_users(frame.f_globals):
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__":
            return True
        frame = frame.f_back
    return False


def _standard_streams() -> list[int]:
    return [os.fstat(descriptor).st_ino for descriptor in (0, 1, 2)]


def _is_only_read(descriptor: int) -> bool:
    """Say whether a copy can have this descriptor anew: it is a file that is being read, or the null device."""
    status = os.fstat(descriptor)
    if os.path.samestat(status, os.stat(os.devnull)):
        return True
    is_file = stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFCHR)
    return is_file and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
