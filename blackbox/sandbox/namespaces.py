"""Confinement by Linux namespaces: every folder gets an overlay, and the network is empty.

All mounts are first made read-only, so whatever gets no overlay refuses a write. The root cannot have a single overlay,
because the kernel allows none on a folder with other mounts below it. So each top folder gets its own, and one that has
mounts below it is split into its subfolders:

    /home   overlay, with its upper folder at <layer>/upper/home
    /var    read-only, because /var/data is a mount
    /var/data, /var/tmp, ...   an overlay each
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import socket
import stat
import struct
from collections.abc import Iterator

from blackbox.sandbox import linux

_NEW_MOUNTS, _NEW_IPC, _NEW_USER, _NEW_NETWORK = 0x20000, 0x8000000, 0x10000000, 0x40000000
_BIND, _RECURSIVE, _PRIVATE = 4096, 16384, 1 << 18
_DETACH = 2
_MOUNT_SETATTR, _AT_CWD, _AT_RECURSIVE = 442, -100, 0x8000
_SET_INTERFACE_FLAGS, _INTERFACE_UP = 0x8914, 0x41
# No agent keeps files here, and each overlay takes time.
_ALWAYS_READ_ONLY = ("/proc", "/sys", "/dev", "/run", "/boot", "/lost+found", "/etc", "/usr", "/media")
# A split folder that is deeper or fuller than this is followed only towards the folders that are needed.
_MAX_SPLIT_DEPTH = 2
_MAX_SPLIT_FOLDERS = 32


def enter(scratch: str, layer: str, needed: list[str], *, own_network: bool) -> list[str]:
    """Confine this process, and return the folders that have an overlay. Only `scratch` stays really writable.

    Raises `OSError` if namespaces are forbidden, or if one of the `needed` folders can have no overlay.
    """
    here = os.getcwd()
    kinds = _NEW_MOUNTS | _NEW_IPC | (_NEW_NETWORK if own_network else 0)
    try:
        linux.call("unshare", kinds)
    except PermissionError:
        _enter_as_user(kinds)
    linux.call("mount", None, "/", None, _RECURSIVE | _PRIVATE, None)
    linux.call("mount", scratch, scratch, None, _BIND, None)
    _set_read_only("/", True)
    _set_read_only(scratch, False)
    mounts = [point for point in _mount_points() if point != scratch]
    wanted = [folder for top in _subfolders("/") for folder in _coverable(top, mounts, needed)]
    covered = _cover([*wanted, "/dev/shm"], scratch, layer, None, needed)
    for folder in needed:
        if not any(_is_inside(folder, top) for top in covered):
            raise OSError(f"{folder} can have no overlay")
    if own_network:
        _start_loopback()
    os.chdir(here)
    return covered


def renew(covered: list[str], scratch: str, layer: str, base: str, needed: list[str], *, own_network: bool) -> None:
    """Give a fork of a confined process a layer of its own, on top of its parent's layer `base`."""
    here = os.getcwd()
    with linux.capabilities_back():
        linux.call("unshare", _NEW_MOUNTS | _NEW_IPC | (_NEW_NETWORK if own_network else 0))
        for folder in covered:  # the kernel stacks only two overlays, and a container may have used one
            linux.call("umount2", folder, _DETACH)
        if _cover(covered, scratch, layer, base, needed) != covered:
            raise OSError("a folder could not be given an overlay again")
        if own_network:
            _start_loopback()
    os.chdir(here)


def bind(source: str, target: str) -> None:
    """Show the folder `source` at `target` too."""
    with linux.capabilities_back():
        linux.call("mount", source, target, None, _BIND | _RECURSIVE, None)


def unbind(target: str) -> None:
    with linux.capabilities_back():
        linux.call("umount2", target, _DETACH)


def _enter_as_user(kinds: int) -> None:
    user, group = os.geteuid(), os.getegid()
    linux.call("unshare", _NEW_USER | kinds)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)


def _set_read_only(path: str, on: bool) -> None:
    attributes = struct.pack("4Q", on, not on, 0, 0)
    linux.call("syscall", _MOUNT_SETATTR, _AT_CWD, path, _AT_RECURSIVE, attributes, len(attributes))


def _start_loopback() -> None:
    with socket.socket(type=socket.SOCK_DGRAM) as control:
        fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _INTERFACE_UP))


def _mount_points() -> list[str]:
    with open("/proc/self/mountinfo", "rb") as file:
        points = [line.split()[4] for line in file]
    return [os.fsdecode(re.sub(rb"\\(\d{3})", lambda octal: bytes([int(octal[1], 8)]), point)) for point in points]


def _is_inside(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _subfolders(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
    except OSError:
        return []


def _coverable(folder: str, mounts: list[str], needed: list[str]) -> Iterator[str]:
    """Yield the folder if it can have an overlay, or else those below it that can."""
    is_needed = any(_is_inside(path, folder) for path in needed)
    if folder in _ALWAYS_READ_ONLY and not is_needed:
        return
    if not any(point.startswith(f"{folder}/") for point in mounts):
        yield folder
        return
    below = _subfolders(folder)
    if folder.count("/") > _MAX_SPLIT_DEPTH or len(below) > _MAX_SPLIT_FOLDERS or folder in _ALWAYS_READ_ONLY:
        below = [one for one in below if any(_is_inside(path, one) for path in needed)]
    for one in below:
        yield from _coverable(one, mounts, needed)


def _cover(folders: list[str], scratch: str, layer: str, base: str | None, needed: list[str]) -> list[str]:
    """Mount the overlays, and return the folders that got one."""
    _mount_layer(layer)
    covered = []
    # One of the overlays hides the scratch folder, so that is held by a descriptor and put back afterwards.
    with _held(scratch) as held_scratch:
        layer = layer.replace(scratch, held_scratch, 1)
        base = base and base.replace(scratch, held_scratch, 1)
        for folder in (*needed, os.path.expanduser("~"), "/var/tmp"):
            _copy_folders(folder, layer)
        for number, folder in enumerate(folders):
            with contextlib.suppress(OSError):
                _mount_overlay(folder, layer, base, f"{layer}/work{number}")
                covered.append(folder)
        linux.call("mount", held_scratch, scratch, None, _BIND | _RECURSIVE, None)
    return covered


def _mount_layer(layer: str) -> None:
    """Put the layer in memory, unless that cannot hold an overlay's attributes, as before Linux 6.6."""
    linux.call("mount", "tmpfs", layer, "tmpfs", 0, "mode=700")
    try:
        os.setxattr(layer, "user.probe", b"")
    except OSError:
        linux.call("umount2", layer, _DETACH)
    os.mkdir(f"{layer}/upper")


def _copy_folders(path: str, layer: str) -> None:
    """Make the folders on the way to `path` in the layer. In a user's namespace the kernel cannot copy root's."""
    if path == "/" or os.path.lexists(f"{layer}/upper{path}") or os.path.islink(path) or not os.path.isdir(path):
        return
    _copy_folders(os.path.dirname(path), layer)
    with contextlib.suppress(OSError):
        os.mkdir(f"{layer}/upper{path}")
        os.chmod(f"{layer}/upper{path}", stat.S_IMODE(os.stat(path).st_mode) | stat.S_IRWXU)


def _mount_overlay(folder: str, layer: str, base: str | None, work: str) -> None:
    _copy_folders(folder, layer)
    os.mkdir(work)
    with contextlib.ExitStack() as stack:
        lower = [f"{base}/upper{folder}", folder] if base else [folder]
        # Descriptors stand for the folders, whose names may hold commas and colons.
        lower = [stack.enter_context(_held(path)) for path in lower]
        upper = stack.enter_context(_held(f"{layer}/upper{folder}"))
        options = f"lowerdir={':'.join(lower)},upperdir={upper},workdir={work},userxattr,index=off,volatile"
        linux.call("mount", "overlay", folder, "overlay", 0, options)


@contextlib.contextmanager
def _held(folder: str) -> Iterator[str]:
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}"
    finally:
        os.close(descriptor)
