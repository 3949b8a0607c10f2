"""Loading the user's modules and scripts again: in the folder where they ran, muted, and under a guard."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import io
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from blackbox.engine import zones
from blackbox.engine.scope import within
from blackbox.engine.session import Session
from blackbox.sandbox import confinement
from blackbox.trace.run import Trace

# The folder, `sys.path`, `sys.argv` and `__main__` belong to the whole process.
_process_lock = threading.RLock()


@contextlib.contextmanager
def in_recorded_folder(origin: dict[str, Any]) -> Iterator[None]:
    """Run the block with the folder and the `sys.path` that the run had. Other threads wait for their turn."""
    with _process_lock:
        here, path = os.getcwd(), list(sys.path)
        sys.path[:0] = [entry for entry in dict.fromkeys([*origin.get("path", ()), here]) if entry not in path]
        if os.path.isdir(origin.get("folder", "")):
            os.chdir(origin["folder"])
        try:
            yield
        finally:
            os.chdir(here)
            sys.path[:] = path


@contextlib.contextmanager
def quietly(guard: Session, recording: Trace) -> Iterator[None]:
    """Run the block under the guard, muted and with no input: what it prints was printed the first time."""
    streams = (sys.stdout, sys.stderr, sys.stdin)
    sys.stdout, sys.stdin = _MutedStream(sys.stdout), io.TextIOWrapper(io.BytesIO())
    muted = sys.stdout
    zones.enter(guard, recording)
    try:
        with within(guard.root):
            yield
    finally:
        zones.leave(guard)
        muted.muted = False
        sys.stdout, sys.stderr, sys.stdin = streams


class _MutedStream:
    """Stands in for standard output. A logger that keeps hold of it is heard again once it is no longer muted."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.muted = True

    def write(self, text: str) -> int:
        return len(text) if self.muted else int(self._stream.write(text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def import_by_name(name: str) -> Any:
    if name.endswith(".py") or os.sep in name:
        path = Path(name).absolute()
        if not path.is_file():
            raise FileNotFoundError(f"there is no file {path}")
        sys.path.insert(0, str(path.parent))
        name = path.stem
    importlib.invalidate_caches()
    return importlib.import_module(name)


def pass_for_script(module: Any) -> None:
    """Let a script that has been imported go by `__main__`, as its classes do in the recording."""
    for value in vars(module).values():
        if isinstance(value, type) and value.__module__ == module.__name__:
            value.__module__ = "__main__"
    if confinement.covers_process():
        sys.modules["__main__"] = module


def execute_script(script: str, module: str | None, namespace: dict[str, Any]) -> None:
    """Run a script as `python` would. `runpy` would clear the namespace, which is still needed."""
    spec = importlib.util.find_spec(module) if module and module != "__main__" else None
    namespace |= {"__file__": script, "__spec__": spec, "__package__": spec.parent if spec else None}
    exec(compile(Path(script).read_bytes(), script, "exec", dont_inherit=True), namespace)
