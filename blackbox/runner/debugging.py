"""`--pdb`: a debugger where a re-run raised, diverged or was held, while its process is still there."""

from __future__ import annotations

import sys
import traceback
from types import FrameType, TracebackType

from blackbox.engine.scope import within
from blackbox.trace.user_code import is_users


def debug_after(error: BaseException) -> None:
    debug_frames(list(traceback.walk_tb(error.__traceback__)))


def debug_here() -> None:
    debug_frames(list(traceback.walk_stack(sys._getframe()))[::-1])


def debug_frames(frames: list[tuple[FrameType, int]]) -> None:
    """Open the debugger at the innermost of the user's frames, if there is one. They are given outermost first."""
    import pdb

    while frames and not is_users(frames[-1][0].f_globals):
        frames.pop()
    stack = None
    for frame, line in reversed(frames):
        stack = TracebackType(stack, frame, frame.f_lasti, line)
    if stack:
        with within(None):
            pdb.post_mortem(stack)
