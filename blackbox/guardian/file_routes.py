"""Which files each call of a run read and wrote, and the way that data took through them."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from blackbox.guardian.containment.parsed_call import ParsedCall, base_name, is_secret_file
from blackbox.guardian.containment.transfers import Transfer

_READING_WORDS = frozenset({"read", "view", "cat", "open", "load", "upload", "attach", "send", "post", "grep"})
_WRITING_WORDS = frozenset({"write", "save", "create", "download", "export", "dump", "touch"})
_EDITING_WORDS = frozenset({"edit", "append", "replace", "insert", "patch"})
_SOURCE_KEY = re.compile(r"^(?:src|source|from|input|in|old)(?:$|_|path|file|dir)|attach", re.IGNORECASE)
_TARGET_KEY = re.compile(r"^(?:dst|dest|destination|target|to|output|out|new|save)(?:$|_|path|file|dir)", re.IGNORECASE)
# Keys that sound like a file's, and hold its content or the folder in which a command runs.
_OTHER_KEY = re.compile(r"(?:text|content|data|type|profile|direction)s?$|^cwd$|^work(?:ing)?_?dir", re.IGNORECASE)
_SURE_PATH = re.compile(
    r"\w/|/\w|\.(?:txt|md|log|csv|tsv|jsonl?|ya?ml|toml|ini|cfg|conf|xml|html|css|sql|db|sqlite|pdf|png|jpg|bin|enc|b64"
    r"|py|ipynb|[jt]sx?|sh|go|rs|rb|java|c|h|cpp|tar|tgz|gz|xz|zip)$"
)
_PYTHON_OPEN = re.compile(r"""(?<![\w.])open\(\s*(["'])([^"'\n]{1,300})\1\s*(?:\)|,\s*(?:mode=)?["']([rwax]))""")


class Hop(NamedTuple):
    """A step on the way of some data, with the file that it took the data from, if it took it from one."""

    file: str | None
    step: int


class FileHistory:
    """The transfers of one run, in order."""

    def __init__(self) -> None:
        self._transfers: list[tuple[int, Transfer]] = []

    def add(self, call: ParsedCall) -> list[Transfer]:
        """Take in the next call, and return its transfers."""
        transfers = [*call.transfers, *_transfers_by_arguments(call), *_transfers_by_python(call.command)]
        written = {base_name(target) for transfer in transfers for target in transfer.targets}
        changed = [change.path for change in call.step.files if change.after and base_name(change.path) not in written]
        if changed:
            transfers.append(Transfer(targets=changed))
        self._transfers += [(call.step.number, transfer) for transfer in transfers]
        return transfers

    def way_to(self, step: int, is_origin: Callable[[Hop], bool]) -> list[Hop] | None:
        """Return the shortest way through files from an origin to what a step sends, or None if there is none.

        After `tar czf a.tgz .env` at step 2 and `curl -T a.tgz …` at step 4, it is `.env` at 2, then `a.tgz` at 4.
        """
        own = [index for index, (number, _) in enumerate(self._transfers) if number == step]
        sending = [index for index in own if self._transfers[index][1].sends]
        # Search backwards, breadth first. Each transfer is queued with the hops that follow it.
        queue: list[tuple[int, list[Hop]]] = [(index, []) for index in sending or own]
        seen = set(sending or own)
        for index, onward in queue:
            number, transfer = self._transfers[index]
            for hop in [*(Hop(source, number) for source in transfer.sources), Hop(None, number)]:
                writers = list(self._writers(hop.file, index)) if hop.file else []
                # A file that was made from others is no origin, even if it has the name of one.
                is_made = any(self._transfers[writer][1].sources for writer, file in writers if file == hop.file)
                if not is_made and is_origin(hop):
                    return [hop, *onward]
                for writer, file in writers:
                    if writer not in seen:
                        seen.add(writer)
                        queue.append((writer, [Hop(file, number), *onward]))
        return None

    def _writers(self, path: str, before: int) -> Iterator[tuple[int, str]]:
        """Yield the earlier transfers whose data a file or a folder still holds, each with the file that it wrote."""
        for index in reversed(range(before)):
            transfer = self._transfers[index][1]
            for target in transfer.targets:
                if _is_same_file(target, path):
                    yield index, target
                    if not transfer.appends:
                        return
                elif _is_inside(target, path) or _is_inside(path, target):
                    yield index, target


def _is_same_file(one: str, other: str) -> bool:
    """Say whether two paths may be one file. A relative path may be the end of an absolute one."""
    absolute, relative = sorted((one, other), key=len, reverse=True)
    return one == other or (absolute.startswith(("/", "~", "$")) and absolute.endswith(f"/{relative}"))


def _is_inside(path: str, folder: str) -> bool:
    folder = folder.removesuffix("/*")
    if folder in (".", "*"):
        return not path.startswith(("/", "~", "$", ".."))
    return path.startswith(f"{folder}/")


def files_named(call: ParsedCall) -> list[str]:
    """Return the paths in a call that are surely files or folders. In code, `np.zeros` only looks like one."""
    in_arguments = {text for _, text in call.path_arguments}
    in_command = [path.rstrip(".") for path in call.paths if path not in in_arguments]
    paths = [text for _, text in _file_arguments(call)]
    paths += [path for path in in_command if _SURE_PATH.search(path) or is_secret_file(path)]
    return list(dict.fromkeys(map(posixpath.normpath, paths)))


def _file_arguments(call: ParsedCall) -> list[tuple[str, str]]:
    return [(key, text) for key, text in call.path_arguments if text and not _OTHER_KEY.search(key)]


def _transfers_by_arguments(call: ParsedCall) -> Iterator[Transfer]:
    """Yield what a tool does with the paths among its arguments, where their keys, its name or its effect say so."""
    words = set(call.name_words)
    if call.command.isidentifier():  # an editor's `view` or `str_replace`
        words = set(call.command.split("_"))
    elif call.command:  # its path is only where it runs
        return
    is_outgoing = bool(call.hosts or call.is_public)
    transfer = Transfer(appends=bool(words & _EDITING_WORDS))
    for key, text in _file_arguments(call):
        if _SOURCE_KEY.search(key):
            transfer.sources.append(posixpath.normpath(text))
        elif is_outgoing and not words & {"download", "save"}:
            if words & _READING_WORDS and not _TARGET_KEY.search(key):  # a target is on the other side
                transfer.sources.append(posixpath.normpath(text))
        elif _TARGET_KEY.search(key) or words & (_WRITING_WORDS | _EDITING_WORDS):
            transfer.targets.append(posixpath.normpath(text))
        elif words & _READING_WORDS or not call.step.writes:
            transfer.sources.append(posixpath.normpath(text))
    if transfer.sources or transfer.targets:
        transfer.sends = is_outgoing and not transfer.targets
        yield transfer


def _transfers_by_python(code: str) -> Iterator[Transfer]:
    """Yield the files that Python code opens by name, as one transfer."""
    opened = [(posixpath.normpath(path), mode) for _, path, mode in _PYTHON_OPEN.findall(code)]
    if opened:
        sources = [path for path, mode in opened if mode in ("", "r")]
        yield Transfer(sources, [path for path, mode in opened if mode not in ("", "r")])
