"""How this process is confined, if it is, and its way to the parent's gateway."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gc
import json
import os
import shutil
import socket
import sys
import tempfile
import threading
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from blackbox.sandbox.addresses import Address, is_local
from blackbox.sandbox.layer import Entry, Layer
from blackbox.sandbox.python_layer import PythonLayer, unled
from blackbox.trace.errors import UsageError

VARIABLE = "BLACKBOX_CONFINEMENT"
GATEWAY = "gateway"


class Backend(StrEnum):
    NAMESPACES = "namespaces"
    LANDLOCK = "landlock"
    MACOS = "macos"
    AUDIT = "audit"


def backends() -> list[Backend]:
    """Return the backends to try, strongest first. `$BLACKBOX_CONFINEMENT` names one to start from."""
    possible = {"linux": [Backend.NAMESPACES, Backend.LANDLOCK], "darwin": [Backend.MACOS]}.get(sys.platform, [])
    possible = [*possible, Backend.AUDIT] if hasattr(os, "fork") else [Backend.AUDIT]
    chosen = os.environ.get(VARIABLE) or possible[0]
    if chosen not in possible:
        raise UsageError(f"${VARIABLE} is `{chosen}`. On this system it can be: {', '.join(possible)}.")
    return possible[possible.index(Backend(chosen)) :]


@dataclass
class Confinement:
    """It is plain data, so that a Python program which the re-run starts can be told it."""

    backend: Backend
    # The folder that is really writable, where the gateway listens. It is removed with the re-run.
    scratch: str
    # This process's part of that, after that of the process that it was forked from.
    folders: list[str]
    store: str
    allowed_hosts: frozenset[str] = frozenset()
    # The folders in which the agent must be able to write.
    needed: list[str] = field(default_factory=list)
    # Whether the system itself refuses writes outside the layer, and connections that the gateway did not make.
    guards_files: bool = False
    guards_network: bool = False
    # The folders that have an overlay.
    covered: list[str] = field(default_factory=list)
    # Where there is no `fork`, a re-run shares the caller's process, and only its own code is confined.
    whole_process: bool = True
    # The process that runs the agent, as opposed to the workers that it starts.
    process: int = 0
    # The real paths of the files of which it has been given another version.
    staged: list[str] = field(default_factory=list)

    @property
    def folder(self) -> str:
        return self.folders[-1]

    @property
    def layers(self) -> list[str]:
        """Return the layers that hold its changes, lowest first."""
        folders = self.folders if self.backend is Backend.NAMESPACES else self.folders[-1:]
        return [os.path.join(folder, "layer") for folder in folders]

    @functools.cached_property
    def python_layer(self) -> PythonLayer | None:
        if self.backend is Backend.NAMESPACES:
            return None
        with unled():
            return PythonLayer(self.layers[-1], self.scratch)

    @unled()
    def changes(self) -> dict[str, Entry]:
        """Return what this process has changed in its own layer."""
        return Layer(self.layers[-1]).entries()

    @unled()
    def uncommitted(self) -> set[str]:
        """Return the SQLite databases in which this process has changes that it has not committed."""
        from blackbox.sandbox import inherited, sqlite_merge

        # Opening a file to see what it is would cost this process its locks on it, so only their names are looked at.
        places = {place for place in inherited.survey().values() if os.path.isfile(place)}
        found = set()
        for place in places:
            if os.path.exists(f"{place}-journal") or f"{place}-wal" in places:
                path = self.python_layer.outside_name(place) if self.python_layer else place
                if (self.python_layer is None or path != place) and sqlite_merge.is_being_written(place):
                    found.add(path)
        return found

    @property
    def covers_programs(self) -> bool:
        """Say whether a program that is started here is confined as well."""
        return self.guards_files and self.guards_network

    @property
    def has_gate(self) -> bool:
        """Say whether the parent rules on the system calls of native code."""
        return self.guards_network and self.backend is not Backend.MACOS

    def is_own_server(self, address: Address) -> bool:
        if isinstance(address, str) and address.startswith(self.scratch + os.sep):
            return True
        if isinstance(address, str) and not address.startswith("\0"):
            address = os.path.abspath(address)
        return self.has_gate and is_local(address) and bool(self.ask("is_inside", address))

    def view(self, process: int) -> str:
        """Return what the parent puts before a path of the layer, which only this process has mounted."""
        return f"/proc/{process}/root" if self.backend is Backend.NAMESPACES else ""

    def ask(self, request: str, *arguments: Any) -> Any:
        """Return the gateway's answer, which is a descriptor if it is a connection. Its failure is an `OSError`."""
        with socket.socket(socket.AF_UNIX) as line:
            line.settimeout(None)
            socket.SocketType.connect(line, os.path.join(self.scratch, GATEWAY))
            os.write(line.fileno(), json.dumps([request, os.getpid(), arguments]).encode() + b"\n")
            data, descriptors, _, _ = socket.recv_fds(line, 1 << 16, 1)
            if descriptors:
                return descriptors[0]
            answer = json.loads(data + b"".join(iter(lambda: line.recv(1 << 16), b"")))
        if "error" in answer:
            raise OSError(*answer["error"])
        return answer["result"]

    @unled()
    def settle_in(self, inherited_paths: dict[int, str], keep: Collection[int]) -> None:
        """Make this the confinement of the process, which has just been forked and has entered the backend."""
        from blackbox.sandbox import inherited

        layer = self.python_layer
        if layer:  # programs cannot be led to the layer, but they can be told where temporary files go
            tempfile.tempdir = os.environ["TMPDIR"] = os.path.join(self.folder, "tmp")
            os.mkdir(tempfile.tempdir)

        def place_of(path: str) -> str:
            real = layer and layer.path_of(self._outside_name(path))
            return layer.for_writing(real) if layer and real else path

        inherited.make_private(inherited_paths, keep, self.store, place_of)
        sys.dont_write_bytecode = True
        os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
        os.environ["OTEL_SDK_DISABLED"] = "true"
        self.adopt()

    def adopt(self) -> None:
        """Make this the confinement of the process, which is inside it already."""
        global current
        self.process = os.getpid()
        current = self

    def _outside_name(self, path: str) -> str:
        """Return the real path for one in the layer of the process that this one was forked from."""
        for folder in self.folders[:-1]:
            path = path.removeprefix(os.path.join(folder, "layer", "upper"))
        return path

    @unled()
    def for_trial(self) -> Confinement:
        """Return the confinement for a fork of this process: it starts from this one's files, and shares none."""
        folder = tempfile.mkdtemp(dir=self.scratch)
        trial = dataclasses.replace(self, folders=[*self.folders, folder])
        if self.backend is Backend.NAMESPACES:
            os.mkdir(trial.layers[-1])
        else:
            shutil.copytree(self.layers[-1], trial.layers[-1], symlinks=True)
        return trial

    @unled()
    def enter_as_trial(self, keep: Collection[int], *, narrows: bool = True) -> None:
        """Confine a fork of the host. Unless it `narrows`, what it starts can still join another trial."""
        from blackbox.sandbox import inherited, landlock, linux, namespaces

        paths = inherited.survey()
        if sys.platform == "linux":
            linux.stay_tied_to_parent()
        if self.backend is Backend.NAMESPACES:
            base, layer = self.layers
            namespaces.renew(self.covered, self.scratch, layer, base, self.needed, own_network=self.guards_network)
        elif self.backend is Backend.LANDLOCK and self.guards_files and narrows:
            landlock.allow_writes_only_in(self.folder)
        self.settle_in(paths, keep)


current: Confinement | None = None
# While a thread forks, `pending` has the id of its process, and what the child is to enter its confinement with.
forking = threading.local()


def covers_process() -> bool:
    return current is not None and current.whole_process


def enter_if_pending() -> None:
    """Confine a process that has just been forked for a re-run, unless that has been done. If it cannot be, exit."""
    parent, enter = getattr(forking, "pending", None) or (os.getpid(), None)
    if enter and parent != os.getpid():
        forking.pending = None
        # Collecting garbage would close descriptors that are being replaced, or write through those still shared.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            enter()
        except BaseException:
            os._exit(1)
        if was_collecting:
            gc.enable()


@contextlib.contextmanager
def in_this_process(store: str) -> Iterator[None]:
    """Give the re-run in the block a private layer, on a system that cannot fork."""
    global current
    before = current
    with unled():
        scratch = os.path.realpath(tempfile.mkdtemp(prefix="blackbox-"))
        here = Confinement(Backend.AUDIT, scratch, [scratch], store, whole_process=False)
        if before:
            shutil.copytree(before.layers[-1], here.layers[-1], symlinks=True)
        else:
            os.mkdir(here.layers[-1])
    current = here
    try:
        yield
    finally:
        current = before
        remove_folder(scratch)


@unled()
def remove_folder(top: str) -> None:
    """Remove a private folder, in which the agent or an overlay may have made folders read-only."""
    for folder, names, _ in os.walk(top):
        for place in (os.path.join(folder, name) for name in names):
            with contextlib.suppress(OSError):
                if not os.path.islink(place):
                    os.chmod(place, 0o700)
    shutil.rmtree(top, ignore_errors=True)
