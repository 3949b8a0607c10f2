"""A host that is a confined fork of the calling process. See `host.py`.

Both ends are here. The caller sends a request and serves the host's messages until `done` or `failed`. Requests are
pickled, but what the host has inherited, such as the recording and the user's functions, is only named.
"""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import io
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any, NoReturn, TypeVar

from blackbox.capture import patches, revival
from blackbox.engine.budget import Meter
from blackbox.engine.scope import current
from blackbox.runner import streams
from blackbox.runner.after_fork import Loaded
from blackbox.runner.line import ToParent
from blackbox.runner.rerun import Executor
from blackbox.runner.workers import Forked, ForksOfThisProcess, Lost, OneByOne, Work, Workers
from blackbox.sandbox import process
from blackbox.sandbox.process import ConfinedProcess, Needs
from blackbox.trace import values
from blackbox.trace.errors import BlackboxError

T = TypeVar("T")
# Finds the agent in the host, and calls the second argument with it.
Find = Callable[[ToParent, Callable[[Executor], None]], None]

# In a host: its line, and the event loop that was running when it was forked.
parent: ToParent | None = None
callers_loop: asyncio.AbstractEventLoop | None = None


class HostDied(BlackboxError):
    """The host ended, or hung, before its work was done."""


class ConfinedHost:
    shares_memory = False

    def __init__(self, needs: Needs, find: Find, inherited: Iterable[object], answers: dict[str, Any]) -> None:
        """Start the host. `inherited` is what requests may name, and `answers` serves the host's own messages."""
        self._arguments = (needs, find, list(inherited), answers)
        self._inherited = {id(one): one for one in self._arguments[2]}
        self.answers: dict[str, Callable[[Any], Any]] = dict(answers)
        self._is_idle = self._is_ready = self._is_debugging = self._is_closed = self._is_cancelled = False
        threads, loop = revival.LostThreads(), asyncio._get_running_loop()
        task = asyncio.current_task() if loop else None

        def live(connection: Connection) -> None:
            threads.release_locks()
            _settle_in(ToParent(connection), loop, task)
            threads.start()
            _HostEnd(self._inherited).run(find)

        self.process = ConfinedProcess(needs, live)

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self.process.close(is_idle=self._is_idle)

    def cancel(self) -> None:
        """End the host, from another thread than the one that waits for it. That one gets `CancelledError`."""
        self._is_cancelled = True
        process.kill(self.process.pid, is_idle=False)

    def wait_until_ready(self) -> None:
        """Wait for the agent to be found, and raise why it was not."""
        if not self._is_ready:
            self._serve(None, None)
            self._is_ready = True

    def call(self, work: Callable[[Executor], T], meter: Meter | None = None, timeout: float | None = None) -> T:
        self.wait_until_ready()
        self._request("call", work, meter is not None)
        result: T = self._serve(meter, timeout)
        return result

    def forked(self, budget: Meter, size: int) -> Workers:
        return Forked(self, budget, size)

    def one_by_one(self, budget: Meter) -> Workers:
        def in_new_host(work: Work, timeout: float) -> Any:
            with contextlib.closing(ConfinedHost(*self._arguments)) as host:
                try:
                    return host.call(work, budget, timeout)
                except HostDied as error:
                    return Lost(str(error).rstrip("."))

        return OneByOne(in_new_host)

    def fork(self, work: Work, connection: Connection, others: Iterable[Connection] = ()) -> int:
        self._request("fork", work)
        send_handle(self.process.connection, connection.fileno(), self.process.pid)
        pid = int(self._serve(None, None))
        self._is_idle = False
        return pid

    def end(self, pid: int, is_idle: bool, loaded: Loaded | None) -> None:
        with contextlib.suppress(HostDied):  # then its workers have gone with it
            self._request("end", pid, is_idle, loaded)

    def _request(self, *request: Any) -> None:
        data = io.BytesIO()
        _NamingPickler(data, self._inherited).dump(request)
        self._is_idle = False
        try:
            self.process.connection.send_bytes(data.getvalue())
        except OSError:
            raise HostDied("The re-run's process has died.") from None

    def _serve(self, meter: Meter | None, timeout: float | None) -> Any:
        """Answer the host until it has done what it was asked."""
        while True:
            kind, content = self._receive(timeout)
            if kind in ("done", "failed"):
                self._is_idle, content = content
                if kind == "failed":
                    raise content
                return content
            if kind == "admit":
                self.process.connection.send(bool(meter and meter.admit(content)))
            elif kind == "settle" and meter:
                meter.settle(content)
            elif kind == "print":
                streams.print_for_child(*content)
            elif kind == "display":
                streams.display_for_child(*content)
            elif kind == "input":
                self.process.connection.send(streams.read_for_child(content))
            elif kind == "debugging":
                self._is_debugging = True
            elif (answer := self.answers[kind](content)) is not None:
                self.process.connection.send(answer)

    def _receive(self, timeout: float | None) -> Any:
        connection = self.process.connection
        while True:
            try:
                if not connection.poll(timeout):
                    raise HostDied(f"The re-run gave no sign of life for {timeout:.0f} s.")
                break
            except KeyboardInterrupt:
                if not self._is_debugging:  # the terminal has sent it to the debugger too, which goes on
                    raise
        try:
            return connection.recv()
        except (EOFError, OSError):
            if self._is_cancelled:
                raise asyncio.CancelledError from None
            raise HostDied(f"The re-run's process {self.process.describe_end()}.") from None


class _NamingPickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, inherited: dict[int, object]) -> None:
        super().__init__(file)
        self._inherited = inherited

    def persistent_id(self, one: object) -> int | None:
        return id(one) if id(one) in self._inherited else None


class _NamingUnpickler(pickle.Unpickler):
    def __init__(self, data: bytes, inherited: dict[int, object]) -> None:
        super().__init__(io.BytesIO(data))
        self._inherited = inherited

    def persistent_load(self, name: int) -> object:
        return self._inherited[name]


# In the host


def _settle_in(line: ToParent, loop: asyncio.AbstractEventLoop | None, task: asyncio.Task[Any] | None) -> None:
    global parent, callers_loop
    parent = line
    current.set(None)
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    asyncio._set_running_loop(None)
    if isinstance(loop, asyncio.selector_events.BaseSelectorEventLoop):
        revival.take_over_loop(loop, task)
        callers_loop = loop
    streams.pass_to_parent(line)
    patches.install_for_confinement()

    def on_event(event: str, arguments: object) -> None:
        if event == "pdb.Pdb" and line.is_ours:
            line.send("debugging")

    sys.addaudithook(on_event)


class _HostEnd:
    def __init__(self, inherited: dict[int, object]) -> None:
        assert parent
        self._parent = parent
        self._inherited = inherited
        self._forks: ForksOfThisProcess | None = None

    def run(self, find: Find) -> None:
        try:
            find(self._parent, self._serve)
        except BaseException as error:
            self._answer("failed", _portable(error))
        self._exit()

    def _serve(self, executor: Executor) -> NoReturn:
        self._answer("done", None)
        while True:
            try:
                data = self._parent.connection.recv_bytes()
            except (EOFError, OSError):
                self._exit()
            except KeyboardInterrupt:  # it is the caller's to act on
                continue
            try:
                kind, *arguments = _NamingUnpickler(data, self._inherited).load()
                if kind == "end" and self._forks:
                    self._forks.end(*arguments)
                elif kind == "fork":
                    self._answer("done", self._fork(executor, *arguments))
                else:
                    work, is_metered = arguments
                    self._answer(
                        "done", work(dataclasses.replace(executor, meter=self._parent if is_metered else None))
                    )
            except BaseException as error:
                self._answer("failed", _portable(error))

    def _fork(self, executor: Executor, work: Work) -> int:
        if self._forks is None:
            self._forks = ForksOfThisProcess(lambda meter: dataclasses.replace(executor, meter=meter))
        with Connection(recv_handle(self._parent.connection)) as connection:
            return self._forks.fork(work, connection)

    def _answer(self, kind: str, content: Any) -> None:
        if not self._parent.is_ours:  # the agent has forked, and both came back
            os._exit(0)
        streams.flush()
        self._parent.send(kind, (not process.has_children(), content))

    def _exit(self) -> NoReturn:
        process.end_descendants()
        os._exit(0)


def _portable(error: BaseException) -> BaseException:
    """Return the error in a form that the caller can load without importing the user's code."""
    if isinstance(error, BlackboxError | KeyboardInterrupt):
        return error
    text = "".join(traceback.format_exception(error))
    if type(error).__module__ in ("builtins", "asyncio.exceptions"):
        with contextlib.suppress(TypeError):  # a few take more than a message
            portable = type(error)(str(error))
            portable.add_note(f"In the re-run's process:\n{text}")
            return portable
    return BlackboxError(f"The re-run ended with {values.describe(error)}\n{text}")
