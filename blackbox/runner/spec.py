"""What a re-run is to do, as one value that can go to a worker or to another process."""

from __future__ import annotations

import contextlib
import dataclasses
import socket
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from blackbox.capture.finding.candidates import name_of
from blackbox.engine.rules import Mode, Permissions, Rules
from blackbox.runner.checks import names_function
from blackbox.runner.criteria import Check, Criteria
from blackbox.source.patch import SourcePatch
from blackbox.trace import values
from blackbox.trace.compare import ABSENT
from blackbox.trace.errors import UsageError


@dataclass(frozen=True)
class RerunSpec:
    # Its mode, its edits and its permissions. In a resume, the edits say how a person settled the open steps.
    rules: Rules = field(default_factory=lambda: Rules(Mode.REPLAY))
    # How to judge it, instead of what the run was recorded or marked with.
    criteria: Criteria = field(default_factory=Criteria)
    # A check that was given as text: `module:function`, a shell command, or `judge: REQUIREMENT`.
    check_text: str | None = None
    # The function to call instead of the recorded one, or its name.
    agent: Callable[..., Any] | str | None = None
    # True insists that the system itself confines it, and False runs it in the calling process.
    sandbox: bool | None = None
    # For the built-in loop, which carries on an import: its live model, its tools, and whether it plays the user.
    model: str | None = None
    tools: Any = None
    simulate_user: bool = False
    # For a resume: the steps from this one on are undone first.
    rollback: int | None = None
    # Open a debugger where the agent raises, diverges or is held.
    pdb: bool = False
    # The files that it finds in place of the project's. With any patch, even an empty one, the agent is loaded anew.
    source: SourcePatch | None = None
    # The files that its check finds, if those are others; and whether the check's code is loaded from them too.
    check_source: SourcePatch | None = None
    check_apart: bool = False
    # The agent that this process has loaded is that of `source`, so only the files are put in place.
    keeps_loaded: bool = False
    # The project's folder, for a recording that does not say where that is.
    root: Path | None = None
    # Whether the user wants the run's own source or today's, and whether a run from elsewhere may run what it brings.
    as_recorded: bool | None = None
    trust: bool = False
    # What its reader should know about the source that it runs.
    notes: tuple[str, ...] = ()

    @classmethod
    def from_options(
        cls,
        *,
        agent: Callable[..., Any] | str | None = None,
        check: Check | str | None = None,
        expected: Any = ABSENT,
        contains: str | None = None,
        allow: Iterable[str] | None = None,
        stubs: Mapping[str, Any] | None = None,
        allow_hosts: Iterable[str] | None = None,
        sandbox: bool | None = None,
        model: str | None = None,
        tools: Any = None,
        simulate_user: bool = False,
        pdb: bool = False,
        as_recorded: bool | None = None,
        trust: bool = False,
    ) -> RerunSpec:
        """Return a replay with the options of the public functions. Bad ones are refused."""
        for name, given in (("agent", agent), ("check", check)):
            if not (callable(given) or isinstance(given, str | None)):
                raise UsageError(f"`{name}` must be a function, or its name as module:function.")
        if not isinstance(stubs, Mapping | None) or not isinstance(contains, str | None):
            raise UsageError("`stubs` must map tools' names to their results, and `contains` must be text.")
        for name, stub in (stubs or {}).items():
            if not callable(stub) and (opaque := values.snapshot(stub)[1]):
                raise UsageError(
                    f"The stub for `{name}` holds a {opaque[0]}, which cannot be recorded. Give a function."
                )
        hosts = frozenset(name for host in _names(allow_hosts) for name in _host_names(host))
        return cls(
            Rules(Mode.REPLAY, Permissions(frozenset(_names(allow)), hosts, dict(stubs or {}))),
            Criteria(check if callable(check) else None, expected, contains),
            check if isinstance(check, str) else None,
            agent,
            sandbox,
            model,
            tools,
            simulate_user,
            pdb=pdb,
            as_recorded=as_recorded,
            trust=trust,
        )

    @property
    def judges_anew(self) -> bool:
        """Say whether the user gave criteria of their own."""
        return bool(self.criteria) or self.check_text is not None

    @property
    def names_check_function(self) -> bool:
        return self.check_text is not None and names_function(self.check_text)

    def with_rules(self, **changes: Any) -> RerunSpec:
        return dataclasses.replace(self, rules=dataclasses.replace(self.rules, **changes))


def _names(given: Iterable[Any] | None) -> list[str]:
    """Return the names of tools, which may be given as functions or frameworks' objects, and one by itself."""
    items = [given] if isinstance(given, str) or callable(given) or name_of(given) else list(given or ())
    return [
        name_of(item) or getattr(item, "blackbox_name", None) or getattr(item, "__name__", None) or str(item)
        for item in items
    ]


def _host_names(given: str) -> set[str]:
    """Return a host, with or without a port, as it may appear when connecting: by name and by address."""
    try:
        parts = urlsplit(given if "//" in given else f"//{given}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or given.startswith("/"):
        return {given}
    hosts = {host}
    with contextlib.suppress(OSError, UnicodeError):
        hosts |= {str(info[4][0]) for info in socket.getaddrinfo(host, None)}
    return {f"{name}:{port}" if port else name for name in hosts}
