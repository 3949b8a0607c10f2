"""Claims, as the store's log and its proofs have them."""

from __future__ import annotations

import graphlib
import math
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from blackbox.source.project import Ground
from blackbox.store import log
from blackbox.trace.content import digest, dumps, loads
from blackbox.trace.errors import UsageError
from blackbox.trace.text import brief

_LOG_KINDS = ("claim", "amend", "retract", "recheck", "status", "ground")
_PROOFS = """
    SELECT id, name, data FROM annotations JOIN runs ON run = runs.key
    WHERE kind IN ('proof', 'diagnosis') AND NOT imported ORDER BY annotations.key
"""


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
    # The ids of the claims that it builds on.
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
        latest = self.evidence[-1] if self.evidence else {}
        return vars(self) | {key: latest.get(key) for key in ("run", "cite", "value")} | {"assumption": self.assumption}


def ground_name(ground: Ground) -> str:
    return digest(dumps(ground)).hex()[:16]


def proof_id(run: str, proof: dict[str, Any]) -> str:
    """Return the id of a proof's claim. Proving the same change again renews the same claim."""
    return f"p{digest(dumps([run, proof['changes']])).hex()[:8]}"


def proof_in(note: dict[str, Any]) -> dict[str, Any] | None:
    """Return the proof in a run's annotation, if it has one that says what it rested on."""
    if "ground" not in note:
        return None
    proof: dict[str, Any] | None = note.get("proof") or note.get("diagnosis", {}).get("proof")
    return proof or None


class ClaimBook:
    """The claims as the log has them, up to the entry `until`. Their statuses are the last that were logged."""

    def __init__(self, connection: sqlite3.Connection, until: int | None = None) -> None:
        self.claims: dict[str, Claim] = {}
        self.grounds: dict[str, Ground] = {}
        entries = log.read(connection, *_LOG_KINDS)
        latest_time = math.inf
        if until is not None:
            entries = [entry for entry in entries if entry["entry"] <= until]
            latest_time = log.time_of(connection, until)
        for run, name, data in connection.execute(_PROOFS):
            note = loads(data)
            if (proof := proof_in(note)) and note["time"] <= latest_time:
                self._add_proof(run, name, proof, note)
        for entry in entries:
            self._apply(entry)

    def _add_proof(self, run: str, run_name: str, proof: dict[str, Any], note: dict[str, Any]) -> None:
        """Make a claim of a proof that succeeded. One that fails later counts against that claim."""
        claim_id = proof_id(run, proof)
        ground = None
        if note["ground"]:
            ground = ground_name(note["ground"])
            self.grounds[ground] = note["ground"]
        evidence = {
            "run": run,
            "cite": f"step:{proof['step']}",
            "value": proof["verdict"],
            "ground": ground,
            "changes": proof["changes"],
        }
        if proof["verdict"] == "proven":
            text = f"A repair of step {proof['step']} makes run {run} ({brief(run_name, 40)}) pass."
            claim = self.claims.setdefault(claim_id, Claim(claim_id, text, "prove", 0.0, "proof"))
            claim.time = note["time"]
            claim.evidence.append(evidence)
        elif proof["verdict"] != "inconclusive" and claim_id in self.claims:
            self.claims[claim_id].against.append(evidence)

    def _apply(self, entry: log.Entry) -> None:
        kind, subject = entry["kind"], entry["subject"]
        if kind == "claim":
            self.claims[subject] = Claim(
                subject, entry["text"], entry["who"], entry["time"], evidence=entry["evidence"], on=entry["on"]
            )
        elif kind == "ground":
            self.grounds[subject] = entry["ground"]
        elif (claim := self.claims.get(subject)) is None:
            return  # a proof whose run has been removed
        elif kind == "status":
            claim.status, claim.changed = entry["status"], entry["changed"]
        elif kind == "retract":
            claim.retracted = entry["time"] > claim.time  # a proof that was renewed since stands again
        elif kind == "recheck" and not entry["same"]:
            claim.against += entry["evidence"]
        else:
            claim.evidence += entry["evidence"]
            claim.on = list(dict.fromkeys([*claim.on, *entry.get("on", ())]))

    def find(self, name: str) -> Claim:
        """Return the claim whose id starts with `name`."""
        found = [claim for claim in self.claims.values() if name and claim.id.startswith(name.strip().lower())]
        if len(found) != 1:
            problem = "is ambiguous" if found else "is no claim"
            raise UsageError(f"`{name}` {problem}. List them with: blackbox claim list")
        return found[0]

    def latest_ground(self, claim: Claim) -> Ground | None:
        if not claim.evidence:
            return None
        return self.grounds.get(claim.evidence[-1]["ground"])

    def in_order(self) -> Iterator[Claim]:
        """Yield each claim after those that it builds on."""
        bases = {claim.id: claim.on for claim in self.claims.values() if claim.on}
        yield from (claim for claim in self.claims.values() if not claim.on)
        yield from (self.claims[name] for name in graphlib.TopologicalSorter(bases).static_order() if name in bases)

    def standing(self) -> list[Claim]:
        """Return the claims that are not retracted, each with the assumptions under it."""
        for claim in self.in_order():
            assumed = set()
            for base in (self.claims[name] for name in claim.on if name in self.claims):
                assumed.update(base.assumes)
                if base.assumption:
                    assumed.add(base.id)
            claim.assumes = sorted(assumed)
        return [claim for claim in self.claims.values() if not claim.retracted]
