"""Claims, and whether their ground still holds. A status comes from hashes, never from anybody's word."""

from __future__ import annotations

import contextlib
import functools
import graphlib
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from blackbox.evidence import citations
from blackbox.source.project import Disk, Ground
from blackbox.store import Store, log
from blackbox.trace.content import digest, dumps, loads
from blackbox.trace.errors import StoreError, UsageError
from blackbox.trace.run import Trace
from blackbox.trace.text import brief

_KINDS = ("claim", "amend", "retract", "recheck", "status", "ground")


@dataclass
class Claim:
    id: str
    text: str
    who: str
    time: float
    # `claim` or `proof`.
    kind: str = "claim"
    # Each has a `run`, a `cite` with its `value`, and the name of its `ground`. Any one that holds is enough.
    evidence: list[dict[str, Any]] = field(default_factory=list)
    # Rechecks that gave another value.
    against: list[dict[str, Any]] = field(default_factory=list)
    on: list[str] = field(default_factory=list)
    status: str = "valid"
    # Why it is stale: each has a `text`, and the `file`, `function` or `claim`.
    changed: list[dict[str, Any]] = field(default_factory=list)
    # The assumptions that it builds on, at any depth.
    assumes: list[str] = field(default_factory=list)
    retracted: bool = False

    @property
    def assumption(self) -> bool:
        return not (self.evidence or self.on)

    def to_json(self) -> dict[str, Any]:
        latest = {key: self.evidence[-1].get(key) if self.evidence else None for key in ("run", "cite", "value")}
        return vars(self) | latest | {"assumption": self.assumption}


def name_of(ground: Ground) -> str:
    return digest(dumps(ground)).hex()[:16]


def proof_id(run: str, proof: dict[str, Any]) -> str:
    """Proving the same change again renews the same claim."""
    return f"p{digest(dumps([run, proof['changes']])).hex()[:8]}"


def proof_in(note: dict[str, Any]) -> dict[str, Any] | None:
    proof: dict[str, Any] | None = note.get("proof") or note.get("diagnosis", {}).get("proof")
    return proof if proof and "ground" in note else None


class Book:
    """The claims as the log has them, up to the entry `until`. Their statuses are the last that were logged."""

    def __init__(self, connection: sqlite3.Connection, until: int | None = None) -> None:
        self.claims: dict[str, Claim] = {}
        self.grounds: dict[str, Ground] = {}
        entries = [one for one in log.read(connection, *_KINDS) if until is None or one["entry"] <= until]
        self._proofs(connection, None if until is None else log.time_of(connection, until))
        for entry in entries:
            kind, claim = entry["kind"], self.claims.get(entry["subject"])
            if kind == "claim":
                self.claims[entry["subject"]] = Claim(
                    entry["subject"],
                    entry["text"],
                    entry["who"],
                    entry["time"],
                    "claim",
                    entry["evidence"],
                    [],
                    entry["on"],
                )
            elif kind == "ground":
                self.grounds[entry["subject"]] = entry["ground"]
            elif claim and kind == "status":
                claim.status, claim.changed = entry["status"], entry["changed"]
            elif claim and kind == "retract":
                claim.retracted = entry["time"] > claim.time
            elif claim:
                (claim.evidence if entry.get("same", True) else claim.against).extend(entry["evidence"])
                claim.on = list(dict.fromkeys([*claim.on, *entry.get("on", ())]))

    def _proofs(self, connection: sqlite3.Connection, until: float | None) -> None:
        rows = "SELECT id, name, data FROM annotations JOIN runs ON run = runs.key "
        rows += "WHERE kind IN ('proof', 'diagnosis') AND NOT imported ORDER BY annotations.key"
        for run, name, data in connection.execute(rows):
            note = loads(data)
            if (proof := proof_in(note)) is None or (until is not None and note["time"] > until):
                continue
            key, proven = proof_id(run, proof), proof["verdict"] == "proven"
            ground = name_of(note["ground"]) if note["ground"] else None
            self.grounds |= {ground: note["ground"]} if ground else {}
            if proven:
                text = f"A repair of step {proof['step']} makes run {run} ({brief(name, 40)}) pass."
                self.claims.setdefault(key, Claim(key, text, "prove", 0.0, "proof")).time = note["time"]
            if key in self.claims and proof["verdict"] != "inconclusive":
                found = {
                    "run": run,
                    "cite": f"step:{proof['step']}",
                    "value": proof["verdict"],
                    "ground": ground,
                    "changes": proof["changes"],
                }
                (self.claims[key].evidence if proven else self.claims[key].against).append(found)

    def find(self, name: str) -> Claim:
        found = [claim for key, claim in self.claims.items() if name and key.startswith(name.strip().lower())]
        if len(found) != 1:
            raise UsageError(
                f"`{name}` {'is ambiguous' if found else 'is no claim'}. List them with: blackbox claim list"
            )
        return found[0]

    def in_order(self) -> Iterator[Claim]:
        """Each after those that it builds on."""
        built = {key: claim.on for key, claim in self.claims.items() if claim.on}
        yield from (claim for claim in self.claims.values() if not claim.on)
        yield from (self.claims[key] for key in graphlib.TopologicalSorter(built).static_order() if key in built)

    def standing(self) -> list[Claim]:
        for claim in (claim for claim in self.in_order() if claim.on):
            bases = [self.claims[key] for key in claim.on if key in self.claims]
            claim.assumes = sorted({key for base in bases for key in (*base.assumes, *[base.id] * base.assumption)})
        return [claim for claim in self.claims.values() if not claim.retracted]


def check(store: Store) -> list[Claim]:
    """Every claim, with its status as of now. A status that has changed goes into the log, for the history."""
    with store.open() as connection:
        book = Book(connection)
    disk, moved = Disk(store.folder), []
    changes = functools.cache(lambda name: list(disk.changes(book.grounds[name])) if name else [])
    outputs = functools.cache(
        lambda: {one["hash"] for _, ground in store.grounds() for one in ground["wrote"].values()}
    )

    def problems(evidence: dict[str, Any]) -> list[dict[str, Any]]:
        found = changes(evidence["ground"])
        if found or "file" not in evidence:
            return found
        # A later run may write the file again. Anybody else who changes the value has tampered with the evidence.
        place = f"{disk.root(book.grounds[evidence['ground']])}/{evidence['file']}"
        if disk.hash(place) in (evidence["hash"], None) or disk.hash(place) in outputs():
            return []
        with contextlib.suppress(UsageError, OSError):
            if citations.read(place, evidence["field"], evidence["after"]) == evidence["value"]:
                return []
        return [
            {
                "file": evidence["file"],
                "function": None,
                "text": f"{evidence['cite']} was changed, and not by a recorded run",
            }
        ]

    for claim in book.in_order():
        found = [problems(one) for one in claim.evidence]
        changed = list(found[-1]) if found and all(found) else []
        for other in (other for other in claim.against[-1:] if not changes(other["ground"])):
            told = f"run again, it gave {brief(other['value'], 80)} instead of {brief(claim.evidence[-1]['value'], 80)}"
            changed.append({"file": None, "function": None, "text": told})
        for key in claim.on:
            base = book.claims.get(key)
            if base is None or base.retracted or base.changed:
                why = "is stale" if base and not base.retracted else "was withdrawn"
                changed.append(
                    {"file": None, "function": None, "claim": key, "text": f"it builds on {key}, which {why}"}
                )
        moved += [claim] if changed != claim.changed and not claim.retracted else []
        claim.status, claim.changed = "stale" if changed else "valid", changed
    if moved:
        with contextlib.suppress(StoreError), store.open(write=True) as connection:
            for claim in moved:
                log.append(connection, "check", "status", claim.id, {"status": claim.status, "changed": claim.changed})
    return book.standing()


def moved_since(trace: Trace, note: dict[str, Any]) -> list[str]:
    """What has changed under a proof or a diagnosis that is kept beside a run."""
    ground = note.get("ground") if proof_in(note) and trace.store and not trace.imported else None
    return [one["text"] for one in Disk(trace.store or Path()).changes(ground)] if ground else []


def with_staleness(trace: Trace) -> dict[str, Any]:
    """The run as JSON, where each proof and the diagnosis say whether they are `stale`, and what `changed`."""

    def marked(note: dict[str, Any]) -> dict[str, Any]:
        changed = moved_since(trace, note)
        return dict(note[note["kind"]]) | {"stale": bool(changed), "changed": changed}

    latest = trace.annotation("diagnosis")
    proofs = [marked(note) for note in trace.annotations if note["kind"] == "proof"]
    return trace.to_json() | {"proofs": proofs, "diagnosis": latest and marked(latest)}
