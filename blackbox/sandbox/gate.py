"""The parent's ruling on each paused system call: native code's way to the network, and to other processes.

A call goes through if it stays inside the re-run, if the user has allowed its host, or while the gate is open for a
tool that got "execute". Anything else fails as not permitted, and is kept for the re-run to report.
"""

from __future__ import annotations

import contextlib
import errno
import ipaddress
import os
import socket
import struct
import threading
from collections import Counter
from typing import NamedTuple

from blackbox.sandbox import linux
from blackbox.sandbox.addresses import Address, is_local, names_of
from blackbox.sandbox.syscall_filter import Listener, PausedCall

_DNS_PORT = 53
_OTLP_PORTS = (4317, 4318)
# The C library asks these by itself, and does without them.
_SYSTEM_SOCKETS = ("/run/nscd/", "/var/run/nscd/", "/run/systemd/", "/run/dbus/", "/var/lib/sss/", "/dev/log")
_LISTENING = "0A"
_MAX_ATTEMPTS = 100


class Attempt(NamedTuple):
    # What was tried, to follow the word "to".
    what: str
    # The names under which the user could allow it.
    names: list[str]


class Gate:
    def __init__(self, root: int, scratch: str, allowed: frozenset[str], *, own_network: bool) -> None:
        """Rule for the process `root` and its descendants. With `own_network`, their own sockets lead nowhere."""
        self._root = root
        self._scratch = scratch
        self._allowed = allowed
        self._own_network = own_network
        self._lock = threading.Lock()
        # By process, how many of its calls the gate is open for.
        self._open: Counter[int] = Counter()
        # The inodes of the sockets that the re-run has bound, and of those that it got while the gate was open.
        self._bound: set[int] = set()
        self._opened_for_a_call: dict[int, Address] = {}
        self._led_out: set[int] = set()
        self._attempts: list[tuple[list[int], Attempt]] = []
        # By a process that a trial has not started itself, that trial.
        self._adopted: dict[int, int] = {}

    def adopt(self, trial: int, process: int) -> None:
        """Count the process and its descendants as the trial's own."""
        self._adopted[process] = trial

    def _lineage(self, thread: int) -> list[int]:
        ancestors = linux.lineage(thread)
        return ancestors + [self._adopted[process] for process in ancestors if process in self._adopted]

    def set_open(self, process: int, is_open: bool) -> None:
        with self._lock:
            self._open[process] += 1 if is_open else -1

    def take_attempts(self, process: int) -> list[Attempt]:
        """Return what the process and its descendants were refused since this was last asked."""
        with self._lock:
            taken = [attempt for lineage, attempt in self._attempts if process in lineage]
            self._attempts = [entry for entry in self._attempts if process not in entry[0]]
        return taken

    def is_inside(self, thread: int, address: Address) -> bool:
        """Say whether the address is that of a server which the re-run itself has started."""
        if isinstance(address, str) and address.startswith(self._scratch + os.sep):
            return True
        return bool(self._bound) and not self._bound.isdisjoint(_servers_at(thread, address))

    def rule(self, listener: Listener, call: PausedCall) -> None:
        try:
            error = self._error_for(listener, call)
        except (OSError, struct.error) as failure:
            error = getattr(failure, "errno", None) or errno.EINVAL
        with contextlib.suppress(OSError):  # the caller may have died meanwhile
            if error is None:
                listener.proceed(call)
            else:
                listener.answer(call, error)

    def _error_for(self, listener: Listener, call: PausedCall) -> int | None:
        """Return the call's error number, 0 if it has been made for the caller, or None to let it go ahead."""
        if call.name == "kill":
            return self._rule_on_signal(call)
        inode = os.stat(_descriptor_of(call)).st_ino
        if call.name == "bind":
            self._bound.add(inode)
            return None
        address = _destination(call)
        if address is None:
            earlier = self._opened_for_a_call.get(inode)
            if earlier and not self._is_open(call.thread):  # a pool has kept the connection
                return self._refuse(call, earlier)
            return None
        if self.is_inside(call.thread, address):
            return None
        is_lookup = isinstance(address, tuple) and address[1] == _DNS_PORT
        if is_lookup or not self._allowed.isdisjoint(names_of(address)):
            return self._lead_out(listener, call, address)
        if not self._is_open(call.thread) or _is_telemetry(address):
            return self._refuse(call, address)
        error = self._lead_out(listener, call, address)
        self._opened_for_a_call[os.stat(_descriptor_of(call)).st_ino] = address
        return error

    def _is_open(self, thread: int) -> bool:
        return any(self._open[process] > 0 for process in self._lineage(thread))

    def _rule_on_signal(self, call: PausedCall) -> int | None:
        target, number = (struct.unpack("i", struct.pack("I", value & 0xFFFFFFFF))[0] for value in call.arguments[:2])
        if target in (0, -1):
            is_outside = target == -1 or self._root not in linux.lineage(os.getpgid(call.thread))
        else:
            lineage = linux.lineage(abs(target))
            is_outside = bool(lineage) and self._root not in lineage
        if number == 0 or not is_outside or self._is_open(call.thread):
            return None
        self._keep(call, Attempt(f"send a signal to process {abs(target)}", []))
        return errno.EPERM

    def _refuse(self, call: PausedCall, address: Address) -> int:
        # Connecting a datagram socket sends nothing, and is how the C library sorts addresses.
        sends_nothing = call.name == "connect" and _protocol_of(call).startswith("UDP")
        if sends_nothing or _is_telemetry(address) or str(address).startswith(_SYSTEM_SOCKETS):
            return errno.EACCES
        if call.name == "connect" and is_local(address) and not _may_have_server(address):
            return errno.ECONNREFUSED  # as while waiting for a server of its own to start
        names = names_of(address)
        self._keep(call, Attempt(f"connect to {names[0]}", names))
        return errno.EACCES

    def _keep(self, call: PausedCall, attempt: Attempt) -> None:
        with self._lock:
            self._attempts = [*self._attempts[-_MAX_ATTEMPTS:], (self._lineage(call.thread), attempt)]

    def _lead_out(self, listener: Listener, call: PausedCall, address: Address) -> int | None:
        """Swap the caller's socket for one of this process, if its own could not reach the address."""
        if not self._own_network or os.stat(_descriptor_of(call)).st_ino in self._led_out:
            return None
        with _socket_like(call) as ours:
            if isinstance(address, str):  # a socket's file cannot be reached through an overlay
                ours.connect(address)
            ours.setblocking(not _flags_of(call) & os.O_NONBLOCK)
            listener.replace_descriptor(call, call.arguments[0], ours.fileno())
            self._led_out.add(os.fstat(ours.fileno()).st_ino)
        return 0 if isinstance(address, str) and call.name == "connect" else None


def _descriptor_of(call: PausedCall) -> str:
    return f"/proc/{call.thread}/fd/{call.arguments[0]}"


def _protocol_of(call: PausedCall) -> str:
    return os.getxattr(_descriptor_of(call), "system.sockprotoname").rstrip(b"\0").decode()


def _flags_of(call: PausedCall) -> int:
    with open(f"/proc/{call.thread}/fdinfo/{call.arguments[0]}") as file:
        return next(int(line.split()[1], 8) for line in file if line.startswith("flags:"))


def _socket_like(call: PausedCall) -> socket.socket:
    protocol = _protocol_of(call)
    family = socket.AF_INET6 if protocol.endswith("v6") else socket.AF_INET
    if protocol.startswith("UNIX"):
        return socket.socket(socket.AF_UNIX, socket.SOCK_STREAM if protocol == "UNIX-STREAM" else socket.SOCK_DGRAM)
    if protocol.startswith("UDP"):
        return socket.socket(family, socket.SOCK_DGRAM)
    if not protocol.startswith("TCP"):
        raise OSError(errno.EPROTONOSUPPORT, protocol)
    stream = socket.socket(family)
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return stream


def _destination(call: PausedCall) -> Address | None:
    """Return the address that the call names, or None if it names none or only the kernel."""
    if call.name == "connect":
        pointer, size = call.arguments[1:3]
    elif call.name == "sendto":
        pointer, size = call.arguments[4:6]
    else:
        pointer, size = struct.unpack("PI", call.read(call.arguments[1], 12))
    if not pointer or not size & 0xFFFFFFFF:
        return None
    raw = call.read(pointer, min(size & 0xFFFFFFFF, 128))
    (family,) = struct.unpack_from("H", raw)
    if family in (socket.AF_UNSPEC, socket.AF_NETLINK):
        return None
    if family == socket.AF_UNIX:
        if raw[2] == 0:  # an abstract name
            return os.fsdecode(raw[2:])
        return os.path.join(os.readlink(f"/proc/{call.thread}/cwd"), os.fsdecode(raw[2:].partition(b"\0")[0]))
    port = int.from_bytes(raw[2:4])
    if family == socket.AF_INET:
        return socket.inet_ntoa(raw[4:8]), port
    if family == socket.AF_INET6:
        host = ipaddress.IPv6Address(raw[8:24])
        return str(host.ipv4_mapped or host), port
    raise OSError(errno.EAFNOSUPPORT, "the socket is of an unusual family")


def _is_telemetry(address: Address) -> bool:
    return isinstance(address, tuple) and address[1] in _OTLP_PORTS


def _may_have_server(address: Address) -> bool:
    if isinstance(address, str):
        return address.startswith("\0") or os.path.exists(address)
    return bool(_servers_at(os.getpid(), address))


def _servers_at(thread: int, address: Address) -> set[int]:
    """Return the inodes of the sockets at a local address, in the network that this thread is in."""
    if not is_local(address):
        return set()
    if isinstance(address, str):
        here = os.readlink(f"/proc/{thread}/cwd")
        rows = [row for row in _table(thread, "unix", 7) if len(row) == 8]
        names = (address, address.replace("\0", "@"))
        return {int(row[6]) for row in rows if row[7] in names or os.path.join(here, row[7]) in names}
    rows = [row for table in ("tcp", "tcp6") for row in _table(thread, table) if row[3] == _LISTENING]
    rows += [row for table in ("udp", "udp6") for row in _table(thread, table)]
    return {int(row[9]) for row in rows if row[1].endswith(f":{address[1]:04X}")}


def _table(thread: int, name: str, splits: int = -1) -> list[list[str]]:
    try:
        with open(f"/proc/{thread}/net/{name}", errors="surrogateescape") as file:
            return [line.split(None, splits) for line in file.read().splitlines()[1:]]
    except FileNotFoundError:  # there is no IPv6
        return []
