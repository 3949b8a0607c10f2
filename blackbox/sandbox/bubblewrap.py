"""Finding out whether bubblewrap works here. `record --sandbox` starts a live command inside it."""

from __future__ import annotations

import contextvars
import functools
import shutil
import subprocess
import sys

_ISOLATED = ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
_ISOLATED_OPTIONS = ("--unshare-all", "--new-session", "--cap-drop", "ALL")


def why_no_sandbox() -> str | None:
    """Return why there is no sandbox on this machine, or None if there is one."""
    if sys.platform != "linux":
        return "bubblewrap exists only on Linux"
    program = shutil.which("bwrap")
    if program is None:
        return "bubblewrap is not installed"
    return contextvars.Context().run(_try_out, program)  # in an empty context, it is part of no run


@functools.cache
def _try_out(program: str) -> str | None:
    command = [program, *_ISOLATED, *_ISOLATED_OPTIONS, "true"]
    result = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    return f"bubblewrap does not work here ({result.stderr.strip()})" if result.returncode else None
