"""Uploaded files, put on disk under their own names, since a name decides what an import calls its runs."""

import asyncio
import contextlib
import os
from collections import Counter
from collections.abc import AsyncIterator
from pathlib import Path

from blackbox.store import Store
from blackbox.trace import UsageError

_MAX_NAME_BYTES = 255


class Uploads:
    """Holds one request's files at a time. A name always gets the same path, so a log that has grown is continued."""

    def __init__(self, store: Store) -> None:
        self._store = store
        # The files are not redacted yet. The store's `.gitignore` covers this name.
        self._folder = store.folder / "store.db.uploads"
        self._lock = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def saved(self, body: AsyncIterator[bytes], names: list[str], sizes: list[int]) -> AsyncIterator[list[Path]]:
        """Save the files that follow each other in the body, and remove them afterwards. A lone file needs no size."""
        if len(sizes) != len(names) and (sizes or len(names) > 1):
            raise UsageError("Give one `size` for each `name`.")
        async with self._lock:
            await asyncio.to_thread(self._store.require_writable, create=True)
            paths = self._paths_for(names)
            try:
                await _split(body, paths, sizes)
                yield paths
            finally:
                for path in paths:
                    with contextlib.suppress(OSError):  # another server may have files in the same folder
                        path.unlink()
                        path.parent.rmdir()
                        self._folder.rmdir()

    def _paths_for(self, names: list[str]) -> list[Path]:
        uses: Counter[str] = Counter()
        paths = []
        for name in map(_file_name, names):
            uses[name.casefold()] += 1
            paths.append(self._folder / str(uses[name.casefold()]) / name)
        return paths


def _file_name(given: str) -> str:
    name = os.path.basename(given).replace("\0", "")
    name = name.encode(errors="replace")[:_MAX_NAME_BYTES].decode(errors="ignore")
    return "chat" if name in ("", ".", "..") else name


async def _split(body: AsyncIterator[bytes], paths: list[Path], sizes: list[int]) -> None:
    rest = b""
    for index, path in enumerate(paths):
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with path.open("wb") as file:
                while rest or (rest := await anext(body, b"")):
                    room = sizes[index] - file.tell() if sizes else len(rest)
                    if room <= 0:
                        break
                    file.write(rest[:room])
                    rest = rest[room:]
        except OSError as error:
            raise UsageError(f"{path.name} cannot be saved beside the store: {error.strerror}.") from None
    if rest or (sizes and [path.stat().st_size for path in paths] != sizes):
        raise UsageError("The body is not as long as the sizes of its files add up to.")


def without_folders(message: str, paths: list[Path]) -> str:
    """Name the files in a message as their user knows them."""
    for folder in {path.parent for path in paths}:
        message = message.replace(f"{folder}{os.sep}", "")
    return message
