"""Where a command line moves data: from which files, to which files, and out to a host.

`cd app && tar cz .env | base64 > /tmp/a` is one transfer, from `app/.env` to `/tmp/a`. Each program of a pipeline takes
what the one before it printed, along with what it reads itself. A file that no known program or redirection reads or
writes is in no transfer.
"""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass, field

from blackbox.guardian.containment.programs import file_use
from blackbox.guardian.containment.shell_syntax import SimpleCommand, parse_pipelines

_MAX_LINE_LENGTH = 20_000
_MAX_DEPTH = 4
_MAX_SOURCES = 200
_SHELLS = ("sh", "bash", "zsh", "dash", "ksh")
# These stand before the program that does the work.
_PREFIXES = ("sudo", "doas", "env", "time", "nohup", "nice", "timeout", "exec", "command", "export", "busybox")
_KEYWORDS = ("if", "then", "elif", "else", "while", "until", "do", "{", "!")
_PREFIX_ARGUMENT = re.compile(r"-.*|[\d.]+[smh]?")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")
_NO_FILE = re.compile(r"-?$|/dev/(?:null|std|fd/|tty|tcp/|udp/|zero|u?random)|[<>]\(|\$\(|`")


@dataclass
class Transfer:
    """Data from some files, or from none, that goes into other files, to a host, or else into the call's result."""

    sources: list[str] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)
    sends: bool = False
    # Whether the targets also keep what they held.
    appends: bool = False
    # The hosts that its program names as such.
    hosts: list[str] = field(default_factory=list)


def transfers_in(line: str) -> list[Transfer]:
    """Return the transfers of a shell command line, in order."""
    shell = _Shell()
    shell.follow_line(line[:_MAX_LINE_LENGTH], 0)
    return [transfer for transfer in shell.transfers if transfer != Transfer()]


class _Shell:
    """Follows a command line, with the folder and the variables that it sets on the way."""

    def __init__(self) -> None:
        self.transfers: list[Transfer] = []
        self._folder = ""
        self._values: dict[str, str] = {}
        # By variable, the files that its value came from.
        self._held: dict[str, list[str]] = {}

    def follow_line(self, line: str, depth: int) -> list[str]:
        """Note a line's transfers, and return the files whose data it prints."""
        printed: list[str] = []
        if depth > _MAX_DEPTH:
            return printed
        for pipeline in parse_pipelines(line):
            piped: list[str] = []
            for command in pipeline:
                piped = self._follow_command(command, piped, depth)
            self.transfers.append(Transfer(piped))
            printed += piped
        return printed

    def _follow_command(self, command: SimpleCommand, piped: list[str], depth: int) -> list[str]:
        """Note a command's transfers, and return the files whose data it passes down the pipe."""
        sources = [*piped, *self._files(command.inputs)]
        for line in command.inner_lines:
            sources += self.follow_line(line, depth + 1)
        for name in _VARIABLE.findall(" ".join(command.words)):
            sources += self._held.get(name, [])
        sources = list(dict.fromkeys(sources))[:_MAX_SOURCES]
        words = self._take_prefixes(command.words, sources)
        if words and words[0] in ("[[", "[", "test"):  # in which `>` compares
            return []
        printed = self._follow_program(words, sources, depth)
        self.transfers.append(Transfer(targets=self._files(command.logs)))
        if not command.outputs:
            return printed
        sends = any(output.startswith(("/dev/tcp/", "/dev/udp/")) for output in command.outputs)
        self.transfers.append(Transfer(printed, self._files(command.outputs), sends, command.appends))
        return []

    def _take_prefixes(self, words: list[str], sources: list[str]) -> list[str]:
        """Return the words from the program on, and note the variables that are set before it."""
        for position, word in enumerate(words):
            if assignment := _ASSIGNMENT.fullmatch(word):
                self._values[assignment[1]] = assignment[2]
                self._held[assignment[1]] = sources
            elif not (word in _PREFIXES or word in _KEYWORDS or (position and _PREFIX_ARGUMENT.fullmatch(word))):
                return words[position:]
        return []

    def _follow_program(self, words: list[str], sources: list[str], depth: int) -> list[str]:
        """Note what a program writes and sends, and return the files whose data it prints."""
        if not words:
            return sources
        if words[0] == "cd":
            self._folder = "".join(self._files(words[1:2] or ["~"]))
            return []
        if posixpath.basename(words[0]) in _SHELLS and len(words) > 2 and re.fullmatch(r"-\w*c", words[1]):
            return sources + self.follow_line(" ".join(words[2:]), depth + 1)
        use = file_use(words)
        sources = sources + self._files(use.reads)
        targets = self._files(use.writes)
        if targets or use.sends:
            self.transfers += _split_by_name(Transfer(sources, targets, use.sends, use.appends, use.hosts))
        self.transfers.append(Transfer(targets=self._files(use.downloads)))
        if use.sends or (targets and not use.also_prints):
            return []
        return sources

    def _files(self, words: list[str]) -> list[str]:
        """Return the words that name files, as paths from the folder in which the line started."""
        paths = []
        for word in words:
            path = _VARIABLE.sub(lambda name: self._values.get(name[1], name.group()), word)
            if _NO_FILE.match(path):
                continue
            if not path.startswith(("~", "$")):
                path = posixpath.join(self._folder, path)
            paths.append(posixpath.normpath(path))
        return paths


def _split_by_name(transfer: Transfer) -> list[Transfer]:
    """Split a transfer in which each source has a target that is named after it, as in `gzip a b` or `cp a b to/`."""
    if len(transfer.targets) < 2 or len(transfer.sources) != len(transfer.targets):
        return [transfer]
    pairs = list(zip(transfer.sources, transfer.targets, strict=True))
    if all(posixpath.basename(source) in target or target in source for source, target in pairs):
        return [Transfer([source], [target]) for source, target in pairs]
    return [transfer]
