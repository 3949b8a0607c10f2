"""Guessing which files were read before anybody was listening, from the names in the code that had been loaded."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable
from typing import NamedTuple

from blackbox.source import executed

_READS = re.compile(rb"open\b|read_text|read_bytes|[lL]oad|from_file|\.read\(")
_NAME = re.compile(rb"""["']((?:\{[^{}"'\n]*\}|[\w./*-]){2,120})["']""")
_MAX_NAMES = 300
_MAX_FOLDERS = 20
_MAX_IN_FOLDER = 50


class Guesses(NamedTuple):
    # The files that the code names, and those that are only in a folder that it names.
    named: list[str]
    beside: list[str]


@functools.cache
def files_read_early(root: str) -> Guesses:
    """Return the files that such code may have read, unless they have changed since."""
    entries = functools.cache(_entries_of)
    named: list[str] = []
    beside: list[str] = []
    for module in sorted(executed.loaded_early):
        code = executed.sources.get(module, b"")
        if module.startswith(root) and _READS.search(code):
            names = list(dict.fromkeys(name.decode() for name in _NAME.findall(code)))[:_MAX_NAMES]
            home = os.path.dirname(module)
            files, folders = _paths_named(names, [home, os.path.dirname(home), root], entries)
            named += files
            beside += [os.path.join(one, name) for one in folders for name in sorted(entries(one))[:_MAX_IN_FOLDER]]
    kept = [path for path in dict.fromkeys([*named, *beside]) if not path.endswith(".py") and _is_unchanged(path)]
    return Guesses([path for path in kept if path in named], [path for path in kept if path not in named])


def _entries_of(folder: str) -> set[str]:
    try:
        return {"..", ".", *os.listdir(folder)}
    except OSError:
        return set()


def _paths_named(
    names: list[str], starts: list[str], entries: Callable[[str], set[str]]
) -> tuple[list[str], list[str]]:
    """Return the files and the folders that these names lead to from any of the starts."""
    # Of `prompts/{name}.md` and `prompts/*.md` the folder counts, and of `{HERE}/system.md` the file.
    names = [re.sub(r"/[^/]*[{*].*", "", re.sub(r"^\{[^{}]*\}/", "", name)) for name in names]
    names = [name for name in names if name.strip("./")]
    starts = list(dict.fromkeys(starts))
    folders = list(starts)
    files = []
    for folder in folders:  # it grows, for a path that is joined from several names
        there = [name for name in names if name.partition("/")[0] in entries(folder)]
        for path in (os.path.normpath(os.path.join(folder, name)) for name in there):
            if os.path.isfile(path):
                files.append(path)
            elif len(folders) < _MAX_FOLDERS and path not in folders and os.path.isdir(path):
                folders.append(path)
    return files, folders[len(starts) :]


def _is_unchanged(path: str) -> bool:
    try:
        return os.path.isfile(path) and os.stat(path).st_mtime <= executed.watching_since
    except OSError:
        return False
