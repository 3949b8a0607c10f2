"""Letting a program that the host has started join the confinement of a trial, of which it is no descendant.

To enter another process's namespaces takes capabilities, which a confined process passes on to no program. But Linux
keeps them by thread. So one thread of the host stays as it was, and the one program that needs them descends from it.
That program sets them aside before any of the user's code runs, and gives them up once it has joined a trial.
"""

from __future__ import annotations

import _thread
import contextlib
import os
import queue
import shutil
import stat
import tempfile
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from blackbox.sandbox import inherited, landlock, linux
from blackbox.sandbox.confinement import Backend, Confinement
from blackbox.sandbox.layer import is_opaque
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


class OwnFiles:
    """What this process has in its private layer, kept where a fork of it can take that along into a trial's."""

    @unled()
    def __init__(self, here: Confinement) -> None:
        """Raise `OSError` if the layer holds what cannot be copied, such as a pipe."""
        self.layer = here.layers[-1]
        # By path, the folders and the deletions of an overlay, and a copy of each file or link.
        self._folders: dict[str, int] = {}
        self._gone: list[str] = []
        self._copies: dict[str, str] = {}
        if here.backend is Backend.NAMESPACES:
            self._save(os.path.join(self.layer, "upper"), os.sep, tempfile.mkdtemp(dir=here.folder))

    def _save(self, place: str, path: str, folder: str) -> None:
        for name in os.listdir(place):
            inner_place, inner_path = os.path.join(place, name), os.path.join(path, name)
            mode = os.lstat(inner_place).st_mode
            if stat.S_ISCHR(mode):
                self._gone.append(inner_path)
            elif stat.S_ISDIR(mode):
                if is_opaque(inner_place):
                    self._gone.append(inner_path)
                self._folders[inner_path] = stat.S_IMODE(mode)
                self._save(inner_place, inner_path, folder)
            else:
                self._copies[inner_path] = os.path.join(folder, str(len(self._copies)))
                shutil.copy2(inner_place, self._copies[inner_path], follow_symlinks=False)

    def put_into(self, trial: Confinement) -> None:
        """Make them again, from inside the trial's confinement."""
        if trial.backend is not Backend.NAMESPACES:
            shutil.rmtree(trial.layers[-1])
            shutil.copytree(self.layer, trial.layers[-1], symlinks=True)
        for path in (*self._gone, *self._copies):
            if os.path.isdir(path) and not os.path.islink(path):
                shutil.rmtree(path)
            elif path in self._gone or os.path.islink(path) or os.path.islink(self._copies[path]):
                with contextlib.suppress(FileNotFoundError):
                    os.remove(path)
        for path, mode in self._folders.items():
            if not os.path.isdir(path):
                os.mkdir(path, mode)
        for path, copy in self._copies.items():
            shutil.copy2(copy, path, follow_symlinks=False)


@unled()
def join(trial: Confinement, namespaces: list[int], files: OwnFiles, keep: set[int]) -> None:
    """Confine this process as if the trial had started it. Its descriptors, but those to `keep`, become its own."""
    paths = {descriptor: path for descriptor, path in inherited.survey().items() if descriptor not in namespaces}
    here = os.getcwd()
    if trial.backend is Backend.NAMESPACES:
        with linux.capabilities_back():
            for descriptor in namespaces if trial.guards_network else namespaces[:-1]:
                linux.call("setns", descriptor, 0)
        for descriptor in namespaces:
            os.close(descriptor)
        linux.give_up_capabilities()
    elif trial.backend is Backend.LANDLOCK and trial.guards_files:
        landlock.allow_writes_only_in(trial.folder)
    files.put_into(trial)
    os.chdir(here.replace(files.layer, trial.layers[-1], 1))
    layer = trial.python_layer
    inherited.make_private(paths, keep, trial.store, layer.for_writing if layer else str)
    trial.adopt()
