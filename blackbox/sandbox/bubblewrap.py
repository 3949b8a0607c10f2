"""Running a command inside bubblewrap."""

from __future__ import annotations

import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from blackbox.engine.scope import within

if TYPE_CHECKING:
    from blackbox.workspace.copy import PrivateCopy

_ISOLATED = "--ro-bind / / --dev /dev --proc /proc --unshare-all --new-session --cap-drop ALL"
# They hold other programs' sockets, which a read-only mount leaves open.
_HIDDEN = ("/tmp", "/run", "/var/tmp")


def problem() -> str | None:
    """Why there is no sandbox on this machine."""
    program = shutil.which("bwrap")
    if program is None:
        return "bubblewrap is not installed" if sys.platform == "linux" else "bubblewrap exists only on Linux"
    return _refusal(program)


@functools.cache
def _refusal(program: str) -> str | None:
    with within(None):
        tried = subprocess.run(
            [program, *_ISOLATED.split(), "true"], capture_output=True, text=True, stdin=subprocess.DEVNULL
        )
    return f"bubblewrap does not work here ({tried.stderr.strip()})" if tried.returncode else None


def prefix(folder: str, copy: PrivateCopy | None, needs: Iterable[str], *, isolated: bool = True) -> list[str]:
    """What to put before a command, so that it finds the copy at the workspace's own path.

    If `isolated`, nothing else can be written or reached. `needs` are words that may name paths which it has to read.
    """
    line = [shutil.which("bwrap") or "bwrap", *(_ISOLATED if isolated else "--dev-bind / /").split()]
    named = [part for word in (folder, sys.prefix, __file__, *needs) for part in word.split(os.pathsep)]
    for hidden in _HIDDEN if isolated else ():
        if os.path.isdir(hidden) and not os.path.islink(hidden):
            line += ["--tmpfs", hidden]
            tops = {part[len(hidden) + 1 :].partition("/")[0] for part in named if part.startswith(f"{hidden}/")}
            for top in (os.path.join(hidden, name) for name in sorted(tops) if name):
                line += (
                    ["--ro-bind", top, top] if hidden != "/run" and (os.path.isdir(top) or os.path.isfile(top)) else []
                )
    if copy:
        line += ["--bind", copy.folder, copy.folder, "--bind", copy.folder, copy.original]
        for path in copy.borrowed:
            real, place = (os.path.join(root, path) for root in (copy.original, copy.folder))
            if os.path.islink(place):  # it would now lead to itself
                os.unlink(place)
            line += ["--ro-bind", real, real]
    return [*line, "--die-with-parent", "--chdir", folder, "--"]
