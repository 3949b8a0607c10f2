"""Letting a program that the host has started join the confinement of a trial, of which it is no descendant.

To enter another process's namespaces takes capabilities, which a confined process passes on to no program. But Linux
keeps them by thread. So one thread of the host stays as it was, and the one program that needs them descends from it.
That program sets them aside before any of the user's code runs, and gives them up once it has joined a trial.
"""

from __future__ import annotations

import _thread
import os
import queue
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from blackbox.sandbox import inherited, landlock, linux
from blackbox.sandbox.confinement import Backend, Confinement
from blackbox.sandbox.python_layer import unled

T = TypeVar("T")
_NAMESPACES = ("mnt", "ipc", "net")
_requests: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] | None = None


def keep_capable_thread() -> None:
    """Start the thread that keeps its capabilities. Call this just before the process drops them."""
    global _requests
    requests = _requests = queue.SimpleQueue()

    def serve() -> None:
        while True:
            work, result = requests.get()
            try:
                result.set_result(work())
            except BaseException as error:
                result.set_exception(error)

    _thread.start_new_thread(serve, ())


def on_capable_thread(work: Callable[[], T]) -> T:
    """Do the work on that thread, or on this one if the backend has no need of it."""
    if _requests is None:
        return work()
    result: Future[T] = Future()
    _requests.put((work, result))
    return result.result()


def open_namespaces(trial: Confinement) -> list[int]:
    """Return the descriptors by which another process can `join` this one."""
    if trial.backend is not Backend.NAMESPACES:
        return []
    return [os.open(f"/proc/self/ns/{name}", os.O_RDONLY) for name in _NAMESPACES]


@unled()
def join(trial: Confinement, namespaces: list[int], keep: set[int]) -> None:
    """Confine this process as if the trial had started it. Its descriptors, but those to `keep`, become its own."""
    paths = {descriptor: path for descriptor, path in inherited.survey().items() if descriptor not in namespaces}
    if trial.backend is Backend.NAMESPACES:
        here = os.getcwd()
        with linux.capabilities_back():
            for descriptor in namespaces if trial.guards_network else namespaces[:-1]:
                linux.call("setns", descriptor, 0)
        for descriptor in namespaces:
            os.close(descriptor)
        linux.give_up_capabilities()
        os.chdir(here)
    elif trial.backend is Backend.LANDLOCK and trial.guards_files:
        landlock.allow_writes_only_in(trial.folder)
    layer = trial.python_layer
    inherited.make_private(paths, keep, trial.store, layer.for_writing if layer else str)
    trial.adopt()
