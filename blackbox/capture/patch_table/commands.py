"""The patches for a program that runs under `blackbox record`."""

from __future__ import annotations

from blackbox.capture import (
    console,
)
from blackbox.capture.patch_table.groups import Library, PatchGroup, When
from blackbox.capture.patching import Patch

GROUPS = (
    PatchGroup(
        "console",
        When.PROGRAM,
        [
            Patch("builtins:input", console.read_input),
            Patch("getpass:getpass", console.read_password),
            Patch("sys:stdin", replace=console.recorded_stdin),
            Patch("sys:stdout.write", console.write, optional=True),
            Patch("os:_exit", console.exit_now, always=True),
        ],
    ),
    PatchGroup(
        "debugger",
        When.RERUN_PROGRAM,
        [Patch("pdb:Pdb.__init__", console.start_debugger, always=True)],
        Library("pdb", "pdb"),
    ),
)
