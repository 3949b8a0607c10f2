"""Running a command inside bubblewrap."""

from __future__ import annotations

import contextvars
import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from typing import Protocol

_ISOLATED = ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
_ISOLATED_OPTIONS = ("--unshare-all", "--new-session", "--cap-drop", "ALL")
# They hold other programs' sockets, which a read-only mount leaves open.
_HIDDEN = ("/tmp", "/run", "/var/tmp")


class MountedCopy(Protocol):
    """A `folder` that is to be seen at the path `original`, apart from the `borrowed` paths in that."""

    folder: str
    original: str
    borrowed: list[str]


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


def command_prefix(folder: str, copy: MountedCopy | None, needs: Iterable[str], *, isolated: bool = True) -> list[str]:
    """Return what to put before a command, so that it finds the copy at the workspace's own path.

    If `isolated`, nothing else can be written or reached. `needs` are words that may name paths which it has to read.
    """
    command = [shutil.which("bwrap") or "bwrap"]
    if isolated:
        paths = [part for word in (folder, sys.prefix, __file__, *needs) for part in word.split(os.pathsep)]
        command += [*_ISOLATED, *_ISOLATED_OPTIONS, *_hide_shared_folders(paths)]
    else:
        command += ["--dev-bind", "/", "/"]
    if copy:
        command += ["--bind", copy.folder, copy.folder, "--bind", copy.folder, copy.original]
        for path in copy.borrowed:
            link = os.path.join(copy.folder, path)
            if os.path.islink(link):  # it would now lead to itself
                os.unlink(link)
            real = os.path.join(copy.original, path)
            command += ["--ro-bind", real, real]
    return [*command, "--die-with-parent", "--chdir", folder, "--"]


def _hide_shared_folders(needed: list[str]) -> list[str]:
    """Return the options that empty each shared folder, apart from its entries that hold a needed path."""
    options = []
    for hidden in _HIDDEN:
        if not os.path.isdir(hidden) or os.path.islink(hidden):
            continue
        options += ["--tmpfs", hidden]
        if hidden == "/run":
            continue
        inside = [path.removeprefix(f"{hidden}/") for path in needed if path.startswith(f"{hidden}/")]
        for name in sorted({path.partition("/")[0] for path in inside} - {""}):
            entry = os.path.join(hidden, name)
            if os.path.isdir(entry) or os.path.isfile(entry):
                options += ["--ro-bind", entry, entry]
    return options
