"""Confinement by Landlock, which any process may ask for, even in a container. It can only refuse a write."""

from __future__ import annotations

import contextlib
import os
import struct

from blackbox.sandbox import linux

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_WRITE_FILE, _TRUNCATE = 1 << 1, 1 << 14
# Writing, removing, making each kind of entry, moving between folders, and truncating.
_CHANGES = _WRITE_FILE | 0b11_1111_1111 << 4 | _TRUNCATE
# Before this version, Landlock lets a file be truncated.
_LEAST_VERSION = 3
_HARMLESS_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/pts")
_STREAMS = ("/dev/stdout", "/dev/stderr")
# The locks of a process pool are files here.
_SHARED_MEMORY = "/dev/shm"


def require() -> None:
    if linux.call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION) < _LEAST_VERSION:
        raise OSError("it needs Linux 6.2")


def allow_writes_only_in(folder: str) -> None:
    ruleset = linux.call("syscall", _CREATE_RULESET, struct.pack("Q", _CHANGES), 8, 0)
    try:
        _allow(ruleset, folder, _CHANGES)
        with contextlib.suppress(OSError):
            _allow(ruleset, _SHARED_MEMORY, _CHANGES)
        for device in (*_HARMLESS_DEVICES, *_STREAMS):
            with contextlib.suppress(OSError):
                _allow(ruleset, device, _WRITE_FILE | _TRUNCATE)
        linux.call("syscall", _RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def _allow(ruleset: int, path: str, access: int) -> None:
    descriptor = os.open(path, os.O_PATH)
    try:
        linux.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", access, descriptor), 0)
    finally:
        os.close(descriptor)
