"""Looking up the stack, to learn whose call a hook has caught."""

from __future__ import annotations

import sys
from types import FrameType

from blackbox.trace.user_code import is_users

# The modules whose frames lie between a hook and the code that made the call.
_PLUMBING = frozenset({"blackbox.capture.hooks", "blackbox.capture.patching", "blackbox.capture.bulk_draws"})
# Its lambdas call a column's `default` or `onupdate`, perhaps on a stack with none of the user's code.
_COLUMN_DEFAULTS = "sqlalchemy.sql.schema"
# They ask the system about itself, some of them on an SDK's behalf.
_SYSTEM_PROBES = {"platform", "uuid", "ctypes", "distro"}


def users_frame(frame: FrameType | None, through: frozenset[str]) -> FrameType | None:
    """Return the user's frame behind a call, looking from `frame` through the packages in `through` and no others."""
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if module == _COLUMN_DEFAULTS and frame.f_code.co_name == "<lambda>":
            return frame
        if module not in _PLUMBING and module.partition(".")[0] not in through:
            return frame if is_users(frame.f_globals) else None
        if module == "asyncio.events":  # the bottom of a task that the user made straight from a library's coroutine
            return frame
        frame = frame.f_back
    return None


def called_from(names: set[str], depth: int) -> bool:
    """Say whether a function or a package of one of these names is among the nearest callers outside this package."""
    frame: FrameType | None = sys._getframe(1)
    while frame and depth:
        module = str(frame.f_globals.get("__name__"))
        if not module.startswith("blackbox.capture."):
            if module.partition(".")[0] in names or frame.f_code.co_name in names:
                return True
            depth -= 1
        frame = frame.f_back
    return False


def is_system_probe() -> bool:
    return called_from(_SYSTEM_PROBES, 12)


def is_socket_pair() -> bool:
    """Say whether a connection is only being made because this system has no other way to make a pair of sockets."""
    return called_from({"socketpair", "_fallback_socketpair"}, 3)
