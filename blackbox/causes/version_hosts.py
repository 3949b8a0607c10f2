"""The hosts of one set of trials that run other versions of the source, a host for each."""

from __future__ import annotations

import contextlib
import functools
from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from blackbox.runner.confined_host import ConfinedHost, HostDied
from blackbox.runner.find_agent import AgentNotFound, NotReloadable
from blackbox.runner.host import Host
from blackbox.runner.prepare import PreparedRerun
from blackbox.runner.warming import warm_up
from blackbox.source import parsing
from blackbox.source.patch import SourcePatch

# Each holds the agent's libraries in memory. Two arms and the next candidate fit.
_MAX_IDLE_HOSTS = 3


class BrokenSource(Exception):
    """The agent cannot be loaded from this version of the source. The message says why."""


class SourceLost(BrokenSource):
    """This version could not be run, which may be no fault of its own: its process died or hung, for example."""


class SourceRefused(BrokenSource):
    """To load, this version needs something that a re-run may not do. That says nothing about whether it is right."""


class VersionHost(NamedTuple):
    prepared: PreparedRerun
    host: ConfinedHost


class VersionHosts:
    """Starts a version's host when it is first needed, and closes those that have not been used for longest."""

    def __init__(self, base: PreparedRerun, host: Host, is_busy: Callable[[ConfinedHost], bool]) -> None:
        self._base = base
        self._base_host = host
        self._is_busy = is_busy
        self._open: OrderedDict[tuple[str, bool], VersionHost] = OrderedDict()
        self._broken: dict[str, BrokenSource] = {}

    def get(self, patch: SourcePatch, *, check_apart: bool = False) -> VersionHost:
        """Return the host that has this patch on top of the base's source. Raises `BrokenSource`."""
        if not (patch.files or check_apart) and self._base.loads_anew and isinstance(self._base_host, ConfinedHost):
            return VersionHost(self._base, self._base_host)
        key = (patch.key, check_apart)
        if key not in self._open and patch.key not in self._broken:
            idle = [other for other, version in self._open.items() if not self._is_busy(version.host)]
            for other in idle[: max(len(idle) + 1 - _MAX_IDLE_HOSTS, 0)]:
                self._open.pop(other).host.close()
            try:
                self._require_syntax(patch)
                self._open[key] = self._start_or_retry(patch, check_apart)
            except BrokenSource as error:
                self._broken[patch.key] = error
        if patch.key in self._broken:
            raise self._broken[patch.key]
        self._open.move_to_end(key)
        return self._open[key]

    def _start_or_retry(self, patch: SourcePatch, check_apart: bool) -> VersionHost:
        """Start the host. A patch is to blame only if it fails to load twice, and the source without it does load."""
        with contextlib.suppress(BrokenSource):
            return self._start(patch, check_apart)
        try:
            return self._start(patch, check_apart)
        except BrokenSource as error:
            if not patch.files:
                raise SourceLost(f"even without the change, {error}") from None
            self.get(SourcePatch())
            raise

    def _start(self, patch: SourcePatch, check_apart: bool) -> VersionHost:
        self._base.preload_sdks()
        prepared = self._base.patched(patch, check_apart=check_apart)
        host = prepared.start_host(prepared.spec)
        try:
            host.call(functools.partial(warm_up, prepared.recording, prepared.spec))
        except BaseException as error:
            host.close()
            if isinstance(error, AgentNotFound) and not isinstance(error, NotReloadable):
                raise (SourceRefused if error.was_refused else BrokenSource)(error.why) from None
            if isinstance(error, HostDied):
                raise SourceLost("its process died while it was loaded") from None
            raise
        return VersionHost(prepared, host)

    def _require_syntax(self, patch: SourcePatch) -> None:
        """Refuse what is no longer Python, which takes no process to find out."""
        for path, text in patch.files.items():
            if text is not None and path.endswith(".py"):
                try:
                    parsing.parse(text)
                except (SyntaxError, ValueError) as error:
                    line = getattr(error, "lineno", None) or 1
                    raise BrokenSource(f"{path}:{line} is not valid Python ({error.args[0]})") from None

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].host.close()
