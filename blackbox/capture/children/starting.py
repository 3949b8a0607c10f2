"""Handing work to another process with its ticket, and taking it up there."""

from __future__ import annotations

import functools
import importlib
import itertools
import json
import os
import shutil
import socket
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from typing import Any

from blackbox.capture import outside
from blackbox.capture.children import hub
from blackbox.capture.children.messages import Ticket
from blackbox.capture.children.session import ChildSession
from blackbox.capture.hooks import Original
from blackbox.engine.scope import Halt, Refused, active, current, instrumented, within
from blackbox.engine.session import session_of
from blackbox.sandbox import confinement
from blackbox.trace import origin

# Where `Popen._execute_child` has the child's environment, and whether a shell is to run the command.
_ENVIRONMENT_ARGUMENT = 6
_SHELL_ARGUMENT = 9
# This process's session in the run that last gave it work, by the process and the hub's address.
_sessions: dict[tuple[int, str], ChildSession] = {}


class InChild:
    """A function, with the ticket under which another process is to call it."""

    def __init__(self, ticket: Ticket, function: Any, *, is_whole_process: bool = False) -> None:
        self._ticket = ticket
        self._function = function
        self._is_whole_process = is_whole_process

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        session = _join(self._ticket)
        try:
            with session.working_on(self._ticket) if session else within(None):
                return self._function(*args, **kwargs)
        except Halt as halt:
            if self._is_whole_process:
                return None
            raise Refused(*halt.args) from None  # a pool hands on only an `Exception`


def _join(ticket: Ticket) -> ChildSession | None:
    """Return this process's session in the ticket's run, or None if that run is over."""
    key = (os.getpid(), ticket.address)
    if key in _sessions:
        return _sessions[key]
    try:
        session = ChildSession(ticket)
    except (OSError, EOFError):
        return None
    _sessions.clear()
    _sessions[key] = session
    confinement.current = confinement.current or session.welcome.confinement
    # The table of patches holds this module's hooks, so it cannot be imported at the top.
    importlib.import_module("blackbox.capture.patches").install_for_child(session)
    return session


def _ticket(name: str) -> Ticket | None:
    """Return the ticket of a new lane in another process, or None if its calls are not to be steps."""
    scope = active()
    if scope is None or scope.in_request or not hasattr(socket, "AF_UNIX"):
        return None
    session = session_of(scope)
    if isinstance(session, ChildSession):
        return session.ticket_here(scope, hub.lane_below(scope.path, scope.label(name)))
    is_early = session.replayer is not None and not origin.saw_all_clients(session.replayer.recording)
    if is_early or session.is_auxiliary or session.closed:
        return None
    return hub.ticket_for(scope, name)


def _in_child(function: Any) -> Any:
    ticket = _ticket("task in a process")
    return InChild(ticket, function) if ticket else function


# multiprocessing


def make_process(original: Original, process: Any, /, *args: Any, **kwargs: Any) -> None:
    original(process, *args, **kwargs)
    if ticket := _ticket("process"):
        run = functools.partial(type(process).run, process)
        vars(process)["run"] = InChild(ticket, run, is_whole_process=True)


def prepare_child(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    """See that a child which starts afresh can import Blackbox, even if this environment has only borrowed it."""
    data = original(*args, **kwargs)
    if PathFinder.find_spec("blackbox") is None:
        data["sys_path"] += _folders_of_packages()
    return data


def _folders_of_packages() -> list[str]:
    files = (sys.modules[name].__file__ or "" for name in ("blackbox", "msgspec"))
    return sorted({os.path.dirname(os.path.dirname(file)) for file in files})


def submit(original: Original, executor: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    work = _in_child(function)

    def hand_over() -> Any:
        with within(None):  # how many workers it starts depends on timing, so they have no lanes
            return original(executor, work, *args, **kwargs)

    return outside.start_process(Original(hand_over))


def apply_async(original: Original, pool: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
    return original(pool, func if _has_threads(pool) else _in_child(func), *args, **kwargs)


def generate_tasks(original: Original, pool: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Give each task of a pool's `map` a lane, so that equal calls get their own answers whichever worker has them."""
    tasks = original(pool, *args, **kwargs)
    ticket = None if _has_threads(pool) else _ticket("tasks in processes")
    if ticket is None:
        return tasks

    def with_tickets() -> Iterator[Any]:
        for number, (job, index, function, *rest) in zip(itertools.count(), tasks):
            own = ticket._replace(lane=hub.lane_below(ticket.lane, str(number)))
            yield job, index, InChild(own, function), *rest

    return with_tickets()


def _has_threads(pool: Any) -> bool:
    return isinstance(pool, sys.modules["multiprocessing.pool"].ThreadPool)


# A Python program


def start_program(original: Original, popen: Any, *args: Any) -> Any:
    """Have a program that this same Python runs join the run, as soon as it imports an HTTP client."""
    scope = instrumented()
    if scope is None:
        return original(popen, *args)
    given = os.environ if args[_ENVIRONMENT_ARGUMENT] is None else args[_ENVIRONMENT_ARGUMENT]
    environment = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
    if not _is_this_python(args[0], args[_SHELL_ARGUMENT], environment.get("PATH")):
        return original(popen, *args)
    ticket = _ticket("program")
    if ticket is None:
        return original(popen, *args)
    ticket = ticket._replace(models_only=ticket.models_only or scope.turn is not None)
    earlier = environment.get("PYTHONPATH")
    environment["BLACKBOX_TICKET"] = json.dumps(
        {"ticket": ticket, "pythonpath": earlier, "path": _folders_of_packages()}
    )
    boot = os.path.join(os.path.dirname(__file__), "boot")
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, (boot, earlier)))
    return original(popen, *args[:_ENVIRONMENT_ARGUMENT], environment, *args[_ENVIRONMENT_ARGUMENT + 1 :])


def _is_this_python(command: Any, by_shell: bool, path: str | None) -> bool:
    words = [command] if isinstance(command, str | bytes | os.PathLike) else command
    if not isinstance(words, list | tuple) or not words:
        return False
    program = os.fsdecode(words[0])
    if by_shell:
        program = program.strip().partition(" ")[0].strip("'\"")
    if not os.path.basename(program).startswith("python"):
        return False
    with within(None):
        found = shutil.which(program, path=path)
        return found is not None and os.path.realpath(found) == os.path.realpath(sys.executable)


def join_as_program(fields: list[Any]) -> None:
    """Make the running thread the lane that the ticket names, from here on."""
    ticket = Ticket(*fields)
    if session := _join(ticket):
        current.set(session.scope_for(ticket))
