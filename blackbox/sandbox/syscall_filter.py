"""Pausing a confined process at each system call that could reach outside, until its parent has ruled on it.

The filter is a seccomp program. It passes to every thread and program that the process starts, so native code is
covered like Python. The parent gets each paused call through a `Listener`.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import socket
import struct
from typing import NamedTuple

from blackbox.sandbox import linux


class _Machine(NamedTuple):
    audit_code: int
    seccomp: int
    watched: dict[int, str]


_MACHINES = {
    "x86_64": _Machine(
        0xC000003E, 317, {42: "connect", 44: "sendto", 46: "sendmsg", 307: "sendmmsg", 49: "bind", 62: "kill"}
    ),
    "aarch64": _Machine(
        0xC00000B7, 277, {203: "connect", 206: "sendto", 211: "sendmsg", 269: "sendmmsg", 200: "bind", 129: "kill"}
    ),
}
# It could connect with no system call. Libraries fall back when it is missing.
_IO_URING_SETUP = 425
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_NUMBER_AT, _MACHINE_AT, _THIRD_ARGUMENT_AT = 0, 4, 32
_SET_FILTER, _NEW_LISTENER = 1, 8
_RECEIVE, _SEND, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
_CONTINUE = _SET_NUMBER = 1
# The flags of the one message that is not paused: it takes the listener to the parent, who cannot rule before that.
_HANDING_OVER = 0x4 | 0x80 | 0x4000


def install(to_parent: socket.socket) -> None:
    """Put the filter on this process, and send its listener to the parent."""
    machine = _MACHINES.get(os.uname().machine)
    if machine is None or struct.calcsize("P") != 8:
        raise OSError("the filter is written only for x86-64 and 64-bit Arm")
    code = _program(machine)
    buffer = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
    listener = linux.call("syscall", machine.seccomp, _SET_FILTER, _NEW_LISTENER, program)
    to_parent.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener))], _HANDING_OVER)
    os.close(listener)


def _program(machine: _Machine) -> bytes:
    def return_if(value: int, action: int) -> list[tuple[int, int, int, int]]:
        return [(_JUMP_IF_EQUAL, 0, 1, value), (_RETURN, 0, 0, action)]

    numbers = {name: number for number, name in machine.watched.items()}
    steps = [(_LOAD, 0, 0, _MACHINE_AT), (_JUMP_IF_EQUAL, 1, 0, machine.audit_code)]
    steps += [(_RETURN, 0, 0, _FAIL | errno.ENOSYS), (_LOAD, 0, 0, _NUMBER_AT)]
    steps += return_if(_IO_URING_SETUP, _FAIL | errno.ENOSYS)
    sendmsg = numbers.pop("sendmsg")
    for number in numbers.values():
        steps += return_if(number, _NOTIFY)
    steps += [(_JUMP_IF_EQUAL, 1, 0, sendmsg), (_RETURN, 0, 0, _ALLOW), (_LOAD, 0, 0, _THIRD_ARGUMENT_AT)]
    steps += [*return_if(_HANDING_OVER, _ALLOW), (_RETURN, 0, 0, _NOTIFY)]
    return b"".join(struct.pack("HBBI", *step) for step in steps)


class PausedCall(NamedTuple):
    id: int
    thread: int
    name: str
    arguments: tuple[int, ...]

    def read(self, address: int, size: int) -> bytes:
        """Return bytes from the caller's memory."""
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, address)
        finally:
            os.close(memory)


class Listener:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def receive(self) -> PausedCall:
        data = bytearray(80)
        fcntl.ioctl(self.descriptor, _RECEIVE, data)
        call_id, thread, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", data)
        return PausedCall(call_id, thread, _MACHINES[os.uname().machine].watched[number], tuple(arguments))

    def proceed(self, call: PausedCall) -> None:
        fcntl.ioctl(self.descriptor, _SEND, struct.pack("QqiI", call.id, 0, 0, _CONTINUE))

    def answer(self, call: PausedCall, error: int) -> None:
        """End the call without making it: with this error number, or as a success if that is 0."""
        fcntl.ioctl(self.descriptor, _SEND, struct.pack("QqiI", call.id, 0, -error, 0))

    def replace_descriptor(self, call: PausedCall, number: int, ours: int) -> None:
        request = struct.pack("QIIII", call.id, _SET_NUMBER, ours, number, os.O_CLOEXEC)
        fcntl.ioctl(self.descriptor, _ADD_DESCRIPTOR, request)
