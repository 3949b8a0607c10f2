"""A private layer for where the system has no overlay. Python's file functions are led here by `capture/redirect.py`.

It works as an overlay does: a file is copied into the layer before it is changed, a deletion leaves a marker, and a
listing merges the layer with the real folder.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import threading
from collections.abc import Callable, Iterator

from blackbox.sandbox.layer import Layer

_NEVER_LED = ("/dev/", "/proc/", "/sys/")
_LARGE = 1 << 20

_thread = threading.local()


def is_unled() -> bool:
    return getattr(_thread, "unled", False)


@contextlib.contextmanager
def unled() -> Iterator[None]:
    """Give this thread the real file functions within the block, as work on a layer itself needs."""
    before, _thread.unled = is_unled(), True
    try:
        yield
    finally:
        _thread.unled = before


class PythonLayer(Layer):
    """Its methods have to be called `unled`."""

    def __init__(self, folder: str, scratch: str) -> None:
        super().__init__(folder)
        self._scratch = scratch + os.sep
        # It is called before the layer changes.
        self.before_change: Callable[[], None] = _do_nothing
        os.makedirs(self.upper, exist_ok=True)
        os.makedirs(self.markers, exist_ok=True)

    def path_of(self, given: str, *, follow: bool = True) -> str | None:
        """Return the real path that is meant, or None for one that needs no layer, such as a device."""
        path = os.path.abspath(given)
        if path.startswith(_NEVER_LED) and not path.startswith("/dev/shm/"):
            return None
        folder, name = os.path.split(self.outside_name(path))
        path = os.path.join(os.path.realpath(folder), name)
        for _ in range(40):
            if not (follow and os.path.islink(link := self.for_reading(path))):
                break
            folder, name = os.path.split(os.path.normpath(os.path.join(os.path.dirname(path), os.readlink(link))))
            path = os.path.join(os.path.realpath(folder), name)
        if f"{path}{os.sep}".startswith(self._scratch) or _is_special(path):
            return None
        return path

    def is_empty(self) -> bool:
        return not (os.listdir(self.upper) or os.listdir(self.markers))

    def is_private(self, path: str) -> bool:
        """Say whether a write to this very path changes no real file."""
        folder, name = os.path.split(os.path.abspath(path))
        whole = os.path.join(os.path.realpath(folder), name)
        return whole.startswith((self._scratch, "/dev/")) or _is_special(whole)

    def outside_name(self, place: str) -> str:
        """Return the real path that a place in the layer stands for."""
        if f"{place}{os.sep}".startswith(self.upper + os.sep):
            return place.removeprefix(self.upper) or os.sep
        return place

    def for_reading(self, path: str) -> str:
        place = self.place_of(path)
        if self._is_hidden(path) or _is_below_a_file(place):
            return place
        if os.path.lexists(place) and not (os.path.isdir(place) and os.path.isdir(path)):
            return place
        return path

    def for_writing(self, path: str) -> str:
        """Return the path's place in the layer, where what it holds now has been copied."""
        self.before_change()
        place = self.place_of(path)
        if os.path.lexists(place):
            return place
        os.stat(os.path.join(self.for_reading(os.path.dirname(path)), ""))  # it raises unless that is a folder
        os.makedirs(os.path.dirname(place), exist_ok=True)
        if self._is_hidden(path) or not os.path.lexists(path):
            return place
        if os.path.isdir(path) and not os.path.islink(path):
            os.mkdir(place)
        else:
            shutil.copy2(path, place, follow_symlinks=False)
        return place

    def for_moving(self, path: str) -> str:
        """Return the path's place in the layer, where all below it has been copied too."""
        place = self.for_writing(path)
        if os.path.isdir(place) and not os.path.islink(place):
            for name in self.listing(path):
                self.for_moving(os.path.join(path, name))
        return place

    def for_removing(self, path: str) -> str:
        """Return a place whose removal fails or succeeds as that of the path would. Call `hide` if it succeeds."""
        self.before_change()
        seen, place = self.for_reading(path), self.place_of(path)
        is_folder = os.path.isdir(seen) and not os.path.islink(seen)
        if is_folder and (names := self.listing(path)):
            self.for_writing(os.path.join(path, min(names)))  # so that it is not empty there either
        if is_folder or not os.path.isfile(seen) or os.path.lexists(place):
            return self.for_writing(path)
        os.makedirs(os.path.dirname(place), exist_ok=True)
        with open(place, "w"):  # its content is not needed
            return place

    def hide(self, path: str) -> None:
        if os.path.lexists(path):
            with open(self.marker_of(path), "wb") as marker:
                marker.write(os.fsencode(path))

    def listing(self, path: str) -> dict[str, os.DirEntry[str]]:
        place = self.place_of(path)
        with os.scandir(self.for_reading(path)) as entries:
            found = {entry.name: entry for entry in entries if not os.path.exists(self.marker_of(entry.path))}
        if os.path.isdir(place):
            with os.scandir(place) as entries:
                for entry in entries:
                    if self.for_reading(os.path.join(path, entry.name)) == entry.path:
                        found[entry.name] = entry
        return found

    def show(self, folder: str, view: str) -> str:
        """Return a folder in which a program finds the files as this layer has them: `view`, or the real one.

        Only the folders on the way to a change are made. The others, and large files that are unchanged, are links.
        """
        changed = [path for path in self.entries() if path.startswith(folder + os.sep)]
        if not changed:
            return folder
        self._show(folder, view, changed)
        return view

    def _show(self, folder: str, view: str, changed: list[str]) -> None:
        os.mkdir(view)
        for name, entry in self.listing(folder).items():
            path, shown = os.path.join(folder, name), os.path.join(view, name)
            below = [one for one in changed if f"{one}{os.sep}".startswith(path + os.sep)]
            if below and entry.is_dir(follow_symlinks=False):
                self._show(path, shown, below)
            elif entry.is_file(follow_symlinks=False) and (below or entry.stat().st_size < _LARGE):
                shutil.copy2(entry.path, shown)
            else:
                os.symlink(entry.path, shown)

    def _is_hidden(self, path: str) -> bool:
        if not os.listdir(self.markers):
            return False
        while path != (folder := os.path.dirname(path)):
            if os.path.exists(self.marker_of(path)):
                return True
            path = folder
        return False


def _do_nothing() -> None:
    pass


def _is_below_a_file(place: str) -> bool:
    try:
        os.lstat(place)
    except OSError as error:
        return isinstance(error, NotADirectoryError)
    return False


def _is_special(path: str) -> bool:
    """Say whether it is a device, a pipe or a socket, which cannot be copied."""
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path) or os.path.islink(path))
