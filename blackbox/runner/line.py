"""The line between a forked process and the one that wants its work. Each message is a kind and its content."""

from __future__ import annotations

import os
import threading
from multiprocessing.connection import Connection
from typing import Any


class ToParent:
    """The child's end. It is also the budget, as the child reaches it."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._lock = threading.RLock()
        self._process = os.getpid()

    @property
    def is_ours(self) -> bool:
        """Say whether this is the process that the line belongs to, and no fork of it."""
        return self._process == os.getpid()

    def send(self, kind: str, content: Any = None) -> None:
        with self._lock:
            try:
                self.connection.send((kind, content))
            except OSError:  # nobody is waiting for this work any more
                os._exit(1)

    def ask(self, kind: str, content: Any = None) -> Any:
        with self._lock:
            self.send(kind, content)
            try:
                return self.connection.recv()
            except (EOFError, OSError):
                os._exit(1)

    def admit(self, model: str) -> bool:
        return self.is_ours and bool(self.ask("admit", model))

    def settle(self, cost: float | None) -> None:
        self.send("settle", cost)
