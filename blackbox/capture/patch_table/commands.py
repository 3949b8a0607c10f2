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
        "warm start",
        When.RERUN_PROGRAM,
        [
            Patch("asyncio:Runner.__init__", console.open_loop),
            Patch("asyncio:BaseEventLoop.__init__", console.open_loop),
            Patch("subprocess:Popen._get_handles", console.open_program),
        ],
    ),
    PatchGroup(
        "warm start of trio", When.RERUN_PROGRAM, [Patch("trio:run", console.open_loop)], Library("trio", "trio")
    ),
    PatchGroup(
        "debugger",
        When.RERUN_PROGRAM,
        [Patch("pdb:Pdb.__init__", console.start_debugger, always=True)],
        Library("pdb", "pdb"),
    ),
)
