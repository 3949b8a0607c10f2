"""The messages between a Python program that is a run and the process that started it. They are data, never pickle.

The child sends a request and waits for its reply, so the parent never has to interrupt it.
"""

from __future__ import annotations

from multiprocessing.connection import Connection
from typing import Any

import msgspec
from msgspec import Struct

from blackbox.engine.edits import Edit
from blackbox.engine.project import Later
from blackbox.engine.rewrites import AnyRewrite
from blackbox.engine.rules import Mode, Permissions, Rules
from blackbox.engine.value_watch import ValueWatch
from blackbox.sandbox.confinement import Confinement
from blackbox.store.transfer import Recipient, Sender
from blackbox.trace import values
from blackbox.trace.content import Blob, dumps, loads
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace
from blackbox.trace.source import without_known

# An event's bytes, with the content that has not been sent before it.
PackedEvent = tuple[bytes, list[bytes]]


class PackedRun(Struct):
    events: list[PackedEvent]
    status: str
    incomplete: bool
    imported: bool

    @classmethod
    def of(cls, trace: Trace) -> PackedRun:
        """Pack a run without the text of its source, which is put back into the events that come of it."""
        events = [without_known(event, trace.source) for event in trace.events]
        return cls(list(map(Sender().pack, events)), trace.status, trace.incomplete, trace.imported)

    def unpack(self) -> Trace:
        recipient = Recipient()
        trace = Trace.of(recipient.unpack(*event) for event in self.events)
        trace.status, trace.incomplete, trace.imported = self.status, self.incomplete, self.imported
        return trace


class PackedRules(Struct):
    mode: Mode
    allow: frozenset[str]
    allow_hosts: frozenset[str]
    # These two and `rewrites` are JSON, which can carry any text that a user gave.
    stubs: bytes
    edits: bytes
    trial: bool
    fix: dict[str, str]
    verify: bool
    stale: frozenset[str]
    trusted: frozenset[str]
    rewrites: bytes
    watch: ValueWatch | None
    shared_steps: int | None
    fresh_seed: bool

    @classmethod
    def of(cls, rules: Rules) -> PackedRules:
        permissions = rules.permissions
        edits = [edit.to_json() | {"verbatim": edit.verbatim and edit.verbatim.data.decode()} for edit in rules.edits]
        return cls(
            rules.mode,
            permissions.allow,
            permissions.allow_hosts,
            dumps(values.encode(dict(permissions.stubs))),
            dumps(edits),
            rules.trial,
            dict(rules.fix),
            rules.verify,
            rules.stale,
            rules.trusted,
            dumps([rewrite.to_json() for rewrite in rules.rewrites]),
            rules.watch,
            rules.shared_steps,
            rules.fresh_seed,
        )

    def unpack(self, recording: Trace) -> Rules:
        """Return the rules, with edits of this recording's steps."""
        edits = tuple(
            Edit(
                recording.step(one["step"]),
                one["kind"],
                one["value"],
                one["verbatim"] and Blob(one["verbatim"].encode()),
            )
            for one in loads(self.edits)
        )
        permissions = Permissions(self.allow, self.allow_hosts, values.read(loads(self.stubs)))
        rewrites = msgspec.convert(loads(self.rewrites), tuple[AnyRewrite, ...])
        return Rules(
            self.mode,
            permissions,
            edits,
            trial=self.trial,
            fresh_seed=self.fresh_seed,
            fix=self.fix,
            verify=self.verify,
            stale=self.stale,
            trusted=self.trusted,
            rewrites=rewrites,
            watch=self.watch,
            shared_steps=self.shared_steps,
        )


class Assignment(Struct, kw_only=True):
    """What the child is to do. It is the reply to `Attach`."""

    run: str
    store: str
    rules: PackedRules
    # The run to follow, if there is one.
    recording: PackedRun | None
    # How long the run has been going.
    seconds: float = 0.0
    supervised: bool
    metered: bool
    confinement: Confinement | None
    terminal: bool
    # The folder whose changes it keeps: the private copy in a re-run, else the workspace.
    copy: str | None
    workspace: str | None
    pdb: bool
    later: Later = Later()
    # For a template: the descriptor at which trials ask for a copy of it.
    listener: int | None = None


class PackedRuling(Struct):
    """The reply to `BeforeStep` and `ToolFailed`."""

    wait: float = 0.0
    ending: bytes | None = None
    hold: bool = False
    note: str | None = None
    retry: float | None = None


class _ChildRequest(Struct, tag=True):
    pass


class Attach(_ChildRequest):
    pass


class KeepEvent(_ChildRequest):
    event: PackedEvent
    durable: bool


class LearnSecrets(_ChildRequest):
    """Tells the parent the secrets that the child knows, as JSON, so that it redacts them from the output."""

    known: bytes


class Done(_ChildRequest):
    left_to_chance: bool


class Mute(_ChildRequest):
    """What the program prints meanwhile is not part of its output."""

    on: bool


class Printed(_ChildRequest):
    """The child has printed this mark. The reply is all that it printed before."""

    mark: bytes


class Admit(_ChildRequest):
    model: str


class Settle(_ChildRequest):
    cost: float | None


class AdoptGuardian(_ChildRequest):
    """The program has a guardian of its own, with these settings as JSON. The reply says whether the parent took it."""

    settings: bytes


class BeforeStep(_ChildRequest):
    start: PackedEvent
    timeout: float | None
    address: str | None
    can_wait: bool


class ToolFailed(_ChildRequest):
    number: int
    error: str


class Heartbeat(_ChildRequest):
    idle_seconds: float


class ReadLine(_ChildRequest):
    """The reply is what the user types to a debugger."""


Request = (
    Attach
    | KeepEvent
    | LearnSecrets
    | Done
    | Mute
    | Printed
    | Admit
    | Settle
    | AdoptGuardian
    | BeforeStep
    | ToolFailed
    | Heartbeat
    | ReadLine
)


def send(line: Connection, message: object) -> None:
    line.send_bytes(msgspec.msgpack.encode(message))


def receive(line: Connection, kind: Any) -> Any:
    return msgspec.msgpack.decode(line.recv_bytes(), type=kind)


def require_plain_stubs(rules: Rules) -> None:
    for name, stub in rules.permissions.stubs.items():
        if callable(stub):
            raise UsageError(f"The stub for `{name}` is a function, which another process cannot call. Give a value.")
