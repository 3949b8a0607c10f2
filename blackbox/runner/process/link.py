"""The line between a Python program that is a run and the process that started it. Messages are data, never pickle."""

from __future__ import annotations

from multiprocessing.connection import Connection
from typing import Any

import msgspec

from blackbox.engine.edits import Edit
from blackbox.engine.policy import Plan
from blackbox.store.transfer import Recipient, Sender
from blackbox.trace import values
from blackbox.trace.content import Blob, dumps, loads
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace

_SETS = ("allow", "allow_hosts", "stale", "trusted")
_PLAIN = ("trial", "onward", "fix", "verify")


def send(line: Connection, *message: Any) -> None:
    line.send_bytes(msgspec.msgpack.encode(message))


def receive(line: Connection) -> Any:
    return msgspec.msgpack.decode(line.recv_bytes())


def require_plain_stubs(plan: Plan) -> None:
    if functions := [name for name, stub in plan.stubs.items() if callable(stub)]:
        raise UsageError(
            f"The stub for `{functions[0]}` is a function, which another process cannot call. Give a value."
        )


def pack_rerun(recording: Trace, plan: Plan) -> dict[str, Any]:
    sender = Sender()
    edits = [[e.step.number, e.kind, e.tree, e.verbatim and e.verbatim.data.decode()] for e in plan.edits]
    sets = {name: sorted(getattr(plan, name)) for name in _SETS}
    rest = [edits, values.encode(dict(plan.stubs)), sets, {name: getattr(plan, name) for name in _PLAIN}]
    state = [recording.status, recording.incomplete, recording.imported]
    return {"events": [sender.pack(event) for event in recording.events], "state": state, "plan": dumps(rest)}


def unpack_rerun(packed: dict[str, Any], recording: Trace | None = None) -> tuple[Trace, Plan]:
    """`recording` is the run, if it came by itself."""
    if recording is None:
        recipient = Recipient()
        recording = Trace.of(recipient.unpack(*event) for event in packed["events"])
        recording.status, recording.incomplete, recording.imported = packed["state"]
    listed, stubs, sets, plain = loads(packed["plan"])
    edits = tuple(Edit(recording.step(n), kind, tree, data and Blob(data.encode())) for n, kind, tree, data in listed)
    return recording, Plan(edits, stubs=values.read(stubs), **{name: frozenset(sets[name]) for name in _SETS} | plain)
