"""Reading a private layer: what a confined process has changed, by its real path.

A layer is a folder. `upper/` mirrors the root, and holds each file that was written. A deletion is an overlay's
whiteout there, or else a marker in `gone/`, which hides the real entry and all below it.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterator
from typing import Literal, NamedTuple


class Entry(NamedTuple):
    kind: Literal["file", "link", "folder", "gone"]
    # Where its content is.
    place: str = ""
    # It changes whenever the content does.
    stamp: tuple[int, ...] = ()


GONE = Entry("gone")


class Layer:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.upper = os.path.join(folder, "upper")
        self.markers = os.path.join(folder, "gone")

    def place_of(self, path: str) -> str:
        drive, rest = os.path.splitdrive(path)
        return os.path.join(self.upper, drive.rstrip(":").lstrip(os.sep), rest.lstrip(os.sep)).rstrip(os.sep)

    def marker_of(self, path: str) -> str:
        return os.path.join(self.markers, hashlib.sha256(os.fsencode(path)).hexdigest())

    def entries(self) -> dict[str, Entry]:
        """Return each path that differs from the real one, or may. A folder that is gone stands for all it held."""
        marked = set()
        with contextlib.suppress(FileNotFoundError):
            for name in os.listdir(self.markers):
                with open(os.path.join(self.markers, name), "rb") as marker:
                    marked.add(os.fsdecode(marker.read()))
        return dict.fromkeys(marked, GONE) | dict(self._walk(self.upper, os.sep, marked, hides=False))

    def _walk(self, place: str, path: str, marked: set[str], *, hides: bool) -> Iterator[tuple[str, Entry]]:
        """Yield the entries below a folder. It `hides` the real one if that was removed before it was made."""
        names = _listing(place)
        if hides:
            yield from ((os.path.join(path, name), GONE) for name in _listing(path) - names)
        for name in sorted(names):
            inner_place, inner_path = os.path.join(place, name), os.path.join(path, name)
            try:
                info = os.lstat(inner_place)
            except FileNotFoundError:
                continue
            stamp = (info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns)
            if stat.S_ISDIR(info.st_mode):
                if inner_path in marked or not os.path.isdir(inner_path):
                    yield inner_path, Entry("folder", inner_place)
                inner_hides = hides or inner_path in marked or is_opaque(inner_place)
                yield from self._walk(inner_place, inner_path, marked, hides=inner_hides)
            elif stat.S_ISCHR(info.st_mode):
                yield inner_path, GONE
            elif stat.S_ISLNK(info.st_mode):
                yield inner_path, Entry("link", inner_place, stamp)
            elif stat.S_ISREG(info.st_mode):
                yield inner_path, Entry("file", inner_place, stamp)


def _listing(folder: str) -> set[str]:
    try:
        return set(os.listdir(folder))
    except OSError:
        return set()


def is_opaque(folder: str) -> bool:
    with contextlib.suppress(OSError, AttributeError):
        return os.getxattr(folder, "user.overlay.opaque") == b"y"
    return False
