"""Writing a verified patch into the user's files: all of them, or none."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from blackbox.source.patch import SourcePatch, Tree, saved_like, text_of
from blackbox.store.secrets import PLACEHOLDER


class NotApplied(Exception):
    """The patch was not written, and every file is as it was. The message says why."""


def apply_patch(root: Path, patch: SourcePatch, verified: Mapping[str, bytes | None]) -> None:
    """Write the patch, if each of its files still has the bytes that it was `verified` against. Raises `NotApplied`."""
    old: dict[Path, bytes] = {}
    new: dict[Path, bytes] = {}
    for path, text in patch.files.items():
        place, data = Path(os.path.realpath(root / path)), verified[path]
        if text is None or data is None:
            raise NotApplied(f"it would create or remove {path}")
        if not place.is_relative_to(os.path.realpath(root)):
            raise NotApplied(f"{path} is a link to a file outside the project")
        if saved_like(text_of(data), data) != data:
            raise NotApplied(f"{path} is not valid in its own encoding, so saving it would change other lines")
        if len(PLACEHOLDER.findall(text)) > len(PLACEHOLDER.findall(text_of(data))):
            raise NotApplied(f"it would write a placeholder over a secret in {path}")
        if place.exists() and not os.access(place, os.W_OK):
            raise NotApplied(f"{path} is read-only")
        old[place], new[place] = data, saved_like(text, data)
    _require_unchanged(root, verified)
    try:
        with contextlib.ExitStack() as cleanup:
            # The old bytes are written out as well, so that taking a file back needs no room on the disk.
            written = {place: _write_beside(place, data, cleanup) for place, data in new.items()}
            backups = {place: _write_beside(place, data, cleanup) for place, data in old.items()}
            _require_unchanged(root, verified)
            _replace_all(written, backups)
    except OSError as error:
        raise NotApplied(f"a file could not be written: {error.strerror}") from None


def _require_unchanged(root: Path, verified: Mapping[str, bytes | None]) -> None:
    for path, data in verified.items():
        if Tree(root).data(path) != data:
            raise NotApplied(f"{path} has changed since the patch was verified")


def _write_beside(place: Path, data: bytes, cleanup: contextlib.ExitStack) -> Path:
    """Write a temporary file that can take the other's place: in its folder, and with its mode and owner."""
    descriptor, name = tempfile.mkstemp(prefix=f".{place.name[:100]}.", dir=place.parent)
    cleanup.callback(Path(name).unlink, missing_ok=True)
    with open(descriptor, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(descriptor)
    if hasattr(os, "chown"):
        with contextlib.suppress(PermissionError):
            os.chown(name, place.stat().st_uid, place.stat().st_gid)
    shutil.copymode(place, name)
    return Path(name)


def _replace_all(written: dict[Path, Path], backups: dict[Path, Path]) -> None:
    try:
        for place, temporary in written.items():
            os.replace(temporary, place)
    except BaseException:
        for place, temporary in written.items():
            if not temporary.exists():
                os.replace(backups[place], place)
        raise
