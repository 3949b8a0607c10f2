"""Calls made during a re-run by a thread that got its work in a way that cannot be followed."""

from __future__ import annotations

import threading
import time

from blackbox.config.settings import Settings
from blackbox.engine.decision import would_hold
from blackbox.engine.effects import effect_of
from blackbox.engine.rules import Mode, Rules
from blackbox.engine.scope import Refused, Scope, is_reaching_out
from blackbox.engine.session import running_reruns
from blackbox.sandbox import confinement

_GRACE_SECONDS = 0.05


def adopt_untracked_thread(tool: str | None = None, declared: str | None = None) -> Scope | None:
    """Attach a call from an untracked thread to the current re-run, and return its scope there.

    The call is taken for the re-run's own if it writes, or if the re-run is waiting for another thread.
    """
    running = list(running_reruns)
    if not running or is_reaching_out() or threading.current_thread() is threading.main_thread():
        return None
    session = running[-1]
    # Permissions play no part here: an allowed write is the re-run's own too, and has to be its step.
    writes = tool and would_hold(tool, effect_of(tool, declared, session.project.settings)[0], Rules(Mode.FORK))
    deadline = time.monotonic() + _GRACE_SECONDS  # it may have handed the work over and not yet begun to wait
    while not (writes or session.waiting):
        if session.closed or time.monotonic() > deadline:
            return None
        time.sleep(0.002)
    scope = session.root.spawn("unknown thread")
    scope.queue, scope.foreign = session, True
    return scope


def refuse_stray_write(tool: str, declared: str | None) -> None:
    """Refuse a write that a confined process makes outside any run, as from a worker that outlives the agent."""
    if confinement.covers_process() and would_hold(tool, effect_of(tool, declared, Settings())[0], Rules(Mode.FORK)):
        raise Refused(f"During a re-run, Blackbox does not let this code call `{tool}`.")
