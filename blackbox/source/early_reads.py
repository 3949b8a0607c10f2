"""Guessing which files were read before anybody was listening, from the names in the code that had been loaded."""

from __future__ import annotations

import contextlib
import functools
import os
import re

from blackbox.source import executed

_READS = re.compile(rb"open\b|read_text|read_bytes|[lL]oad|from_file|\.read\(")
_NAME = re.compile(rb"""["']((?:\{[^{}"'\n]*\}|[\w./*-]){2,120})["']""")
_MAX_NAMES = 300
_MAX_FOLDERS = 20
_MAX_IN_FOLDER = 50


@functools.cache
def files_read_early(root: str) -> list[str]:
    """Return the files that such code names, and those in the folders that it names, unless they have changed since."""
    found: dict[str, None] = {}
    for module in sorted(executed.loaded_early):
        code = executed.sources.get(module, b"")
        if module.startswith(root) and _READS.search(code):
            names = list(dict.fromkeys(name.decode() for name in _NAME.findall(code)))[:_MAX_NAMES]
            folder = os.path.dirname(module)
            found |= dict.fromkeys(_files_named(names, [folder, os.path.dirname(folder), root]))
    return list(filter(_is_unchanged, found))


def _files_named(names: list[str], starts: list[str]) -> list[str]:
    # Of `prompts/{name}.md` and `prompts/*.md` the folder counts, and of `{HERE}/system.md` the file.
    names = [re.sub(r"/[^/]*[{*].*", "", re.sub(r"^\{[^{}]*\}/", "", name)) for name in names]
    names = [name for name in names if name.strip("./")]
    starts = list(dict.fromkeys(starts))
    folders = list(starts)
    files = []
    for folder in folders:  # it grows, for a path that is joined from several names
        for path in (os.path.normpath(os.path.join(folder, name)) for name in names if not os.path.isabs(name)):
            if os.path.isfile(path):
                files.append(path)
            elif len(folders) < _MAX_FOLDERS and path not in folders and os.path.isdir(path):
                folders.append(path)
    for folder in folders[len(starts) :]:
        with contextlib.suppress(OSError):
            files += [os.path.join(folder, name) for name in sorted(os.listdir(folder))[:_MAX_IN_FOLDER]]
    return [path for path in files if not path.endswith(".py")]


def _is_unchanged(path: str) -> bool:
    try:
        return os.stat(path).st_mtime <= executed.watching_since
    except OSError:
        return False
