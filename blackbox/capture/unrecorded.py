"""Noticing, while recording, what an agent does that no step covers. `blackbox doctor` reports it."""

from __future__ import annotations

import os
import subprocess
from typing import Any

from blackbox.capture.frames import is_system_probe
from blackbox.capture.hooks import Original
from blackbox.capture.subprocesses import program_of
from blackbox.engine.scope import active
from blackbox.engine.session import session_of
from blackbox.trace.reasons import UnseenKind

# Where `Popen._execute_child` has the descriptor for the child's output. It is -1 if the child shares ours.
_OUTPUT_ARGUMENT = 13


def start_process(original: Original, popen: Any, *args: Any) -> Any:
    scope = active()
    if scope and scope.online and not is_system_probe():
        name = program_of(args[0])
        if scope.turn is None:
            session_of(scope).unseen(UnseenKind.SUBPROCESS, name)
        elif args[_OUTPUT_ARGUMENT] == -1:
            session_of(scope).unseen(UnseenKind.OUTPUT, name)
    return original(popen, *args)


def system(original: Original, command: Any) -> Any:
    scope = active()
    if scope is None:
        return original(command)
    if session_of(scope).rerun:  # through `Popen` it is led to the private files
        exit_code = subprocess.Popen(command, shell=True).wait()
        return exit_code if os.name == "nt" else exit_code << 8
    kind = UnseenKind.OUTPUT if scope.turn else UnseenKind.SUBPROCESS
    session_of(scope).unseen(kind, program_of(command))
    return original(command)
