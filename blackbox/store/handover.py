"""Having a new process write a run, for a forked one that inherited a connection and cannot. See `forks.py`."""

from __future__ import annotations

import contextvars
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import msgspec

from blackbox.store.transfer import Sender
from blackbox.trace.errors import StoreError
from blackbox.trace.events import Event

_WRITE = "from blackbox.store.store import add_handed_over; add_handed_over()"


def hand_over(folder: Path, events: Iterable[Event]) -> None:
    """Have the run with these events stored, and wait until it is. Those that are stored already change nothing."""
    packed = msgspec.msgpack.encode(list(map(Sender().pack, events)))
    command = [sys.executable, "-P", "-c", _WRITE, str(folder)]
    # In an empty context, so that no run takes the process for its agent's.
    done = contextvars.Context().run(lambda: subprocess.run(command, input=packed, capture_output=True, check=False))
    if done.returncode:
        raise StoreError(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
