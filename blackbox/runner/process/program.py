"""Starting a program, and keeping what it prints while passing that on."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from blackbox.runner.process import warm

_MOST_OUTPUT = 16 << 20
_CONTROLS = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))")
_PASSED_ON = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_POSIX = hasattr(os, "killpg")


def terminal_size(descriptor: int) -> list[int] | None:
    """Return a terminal's columns and lines and whether input is a terminal too, or None if it is no terminal."""
    if _POSIX:
        with contextlib.suppress(OSError):
            return [*os.get_terminal_size(descriptor), os.isatty(0)]
    return None


def _in_foreground() -> bool:
    try:
        with open("/dev/tty") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _pseudo_terminal(size: list[int]) -> tuple[int, int]:
    import termios

    ours, theirs = os.openpty()
    settings = termios.tcgetattr(theirs)
    settings[1] &= ~termios.OPOST  # the real terminal will see to line endings
    termios.tcsetattr(theirs, termios.TCSANOW, settings)
    termios.tcsetwinsize(ours, (size[1], size[0]))
    return ours, theirs


class Program:
    """A `live` one shares this process's input, terminal and signals. Any other takes its children with it."""

    def __init__(
        self,
        command: list[str] | tuple[warm.WarmCopy, warm.Start],
        *,
        live: bool,
        terminal: list[int] | None,
        echo: int | None,
        **options: Any,
    ) -> None:
        """Start a command line, or a copy of a template."""
        self._muted = False
        self._live = live
        self._terminal = terminal if _POSIX else None
        self._echo = echo
        self._output = bytearray()
        self._busy_until = 0.0
        self._ours, theirs = _pseudo_terminal(self._terminal) if self._terminal else os.pipe()
        # In a group of its own, a signal for this whole group reaches it once. But only one group has the terminal.
        self._own_group = _POSIX and not (live and _in_foreground())
        if live and _POSIX and sys.platform == "linux":
            prctl = ctypes.CDLL(None).prctl
            options["preexec_fn"] = lambda: prctl(1, int(signal.SIGKILL))  # a kill -9 of this process is meant for it
        if not live:
            options["stdin"] = subprocess.DEVNULL
            if self._terminal and self._terminal[2]:
                options["stdin"] = theirs
                os.write(self._ours, b"\x04")  # the end of input, for a read that is not served
        if self._own_group:
            options["process_group"] = 0
        try:
            if isinstance(command, list):
                self._process: Any = subprocess.Popen(command, stdout=theirs, close_fds=not live, **options)
            else:
                self._process, order = command
                self._process.start(order, theirs if options["stdin"] == theirs else None, theirs)
        except BaseException:
            os.close(self._ours)
            raise
        finally:
            os.close(theirs)
        self.pid = self._process.pid
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        with contextlib.suppress(OSError):  # if nobody reads ours any more, closing tells the program the same
            while data := os.read(self._ours, 1 << 16):
                self._busy_until = float("inf")
                if not self._muted:
                    self._output += data
                    del self._output[:-_MOST_OUTPUT]
                while data and self._echo is not None:
                    data = data[os.write(self._echo, data) :]
                self._busy_until = time.monotonic() + 0.2
        os.close(self._ours)

    def mute(self, on: bool) -> None:
        """Leave what it prints meanwhile out of its output. It is still passed on."""
        self._muted = on

    def printed_before(self, mark: bytes) -> bytes:
        """Wait for the mark, which it has printed, and return its output up to there."""
        while mark not in self._output and self._reader.is_alive():
            self._reader.join(0.002)
        return bytes(self._output).partition(mark)[0]

    def kill(self) -> None:
        if self._live and self._process.poll() is None:
            from blackbox.sandbox.kill import kill_tree

            kill_tree(self._process.pid)
        with contextlib.suppress(OSError):
            if self._own_group and isinstance(self._process, subprocess.Popen):
                os.killpg(self._process.pid, signal.SIGKILL)
            else:
                self._process.kill()

    def wait(self) -> tuple[int, str]:
        """Wait for the program, and return its exit code, negative for a signal, and its output."""
        try:
            with self._passing_signals() if self._live else contextlib.nullcontext():
                code = self._process.wait()
        finally:
            if not self._live:
                self.kill()
                self._process.wait()
        # A child that it left running may hold its output open.
        given_up = time.monotonic() + 0.3
        while self._reader.is_alive() and (time.monotonic() < given_up or self._busy_until == float("inf")):
            self._reader.join(0.05)
        text = bytes(self._output).decode(errors="replace")
        return code, _CONTROLS.sub("", text) if self._terminal else text

    @contextlib.contextmanager
    def _passing_signals(self) -> Iterator[None]:
        def pass_on(number: int, frame: object) -> None:
            if self._own_group:
                with contextlib.suppress(OSError):
                    os.killpg(self._process.pid, number)
            elif signal.Signals(number).name not in ("SIGINT", "SIGQUIT"):  # the terminal has sent it those
                self._process.send_signal(number)

        def resize(number: int, frame: object) -> None:
            import termios

            with contextlib.suppress(OSError, termios.error):
                termios.tcsetwinsize(self._ours, termios.tcgetwinsize(self._echo or 1))

        handlers: dict[str, Callable[[int, object], None]] = dict.fromkeys(_PASSED_ON, pass_on)
        if self._terminal:
            handlers["SIGWINCH"] = resize
        numbers = {getattr(signal, name): handler for name, handler in handlers.items() if hasattr(signal, name)}
        main = threading.current_thread() is threading.main_thread()
        before = {number: signal.signal(number, handler) for number, handler in numbers.items() if main}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
