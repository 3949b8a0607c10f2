"""Failures that look alike, and the repairs that were proven on them."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from difflib import SequenceMatcher
from typing import Any

from blackbox.causes.signals import failure_in
from blackbox.store import Store
from blackbox.trace.errors import BlackboxError
from blackbox.trace.run import Trace

LOOKED_AT = 1000
_ALIKE = 0.75
_PARTICULARS = re.compile(r"(?<!\w)'[^']*'|\"[^\"]*\"(?!:)|`[^`]*`|[\w./@#$-]*[\d@/][\w./@-]*")


@dataclass(frozen=True)
class Fingerprint:
    agent: str
    # The step that was proven to be the cause, as `tool get_rate`. None until one is.
    cause: str | None
    # The run's error, or else its first failed step's, without ids, numbers and quoted values.
    error: str | None
    tools: tuple[str, ...]

    @classmethod
    def of(cls, trace: Trace) -> Fingerprint:
        failed = (f"{step.name}: {failure}" for step in trace.steps if (failure := failure_in(step)))
        error = (trace.error or next(failed, "")).partition("\n")[0]
        names = [step.name for step in trace.steps if step.kind == "tool"]
        causes = [trace.step(repair["step"]) for repair in proven_repairs(trace)][:1]
        cause = next((step.kind if step.kind == "model" else f"{step.kind} {step.name}" for step in causes), None)
        return cls(
            trace.name, cause, _PARTICULARS.sub("…", error)[:160] or None, tuple(n for n, _ in itertools.groupby(names))
        )

    def likeness(self, other: Fingerprint) -> float:
        """From 0 to 1. The same cause counts for much, and another cause rules the two out."""
        if self.agent != other.agent or (self.cause and other.cause and self.cause != other.cause):
            return 0.0
        errors = SequenceMatcher(None, (self.error or "").split(), (other.error or "").split()).ratio()
        tools = SequenceMatcher(None, self.tools, other.tools).ratio()
        seen = (2 * errors**2 + tools) / 3 if self.error or other.error else tools
        return round((1 + seen) / 2 if self.cause and other.cause else seen, 3)


def proven_repairs(trace: Trace) -> list[dict[str, Any]]:
    """Those of the latest diagnosis that has a cause, or else of the latest proof."""
    proofs = [note["proof"] for note in trace.annotations if note["kind"] == "proof"]
    proofs += [note["diagnosis"]["proof"] for note in trace.annotations if note["kind"] == "diagnosis"]
    proof = next((proof for proof in reversed(proofs) if proof and proof["verdict"] == "proven"), None)
    if proof is None:
        return []
    about = {"run": trace.id, "trials": proof["repaired"]["runs"]}
    return [change | about | {"name": trace.step(change["step"]).name} for change in proof["changes"]]


def failures(store: Store, name: str | None = None, *, noted: bool = False, limit: int = LOOKED_AT) -> Iterator[Trace]:
    """Newest first, without forks. With `noted`, only those that have been put to a proof or diagnosed."""
    for summary in store.runs(failing=True, name=name, forks=False, noted=noted, limit=limit):
        if summary.passed is False or summary.status == "crashed":
            with contextlib.suppress(BlackboxError):
                yield store.load(summary.id)


@dataclass
class LookAlike:
    run: Trace
    similarity: float
    repairs: list[dict[str, Any]]


def look_alikes(trace: Trace, *, noted: bool = False, limit: int = LOOKED_AT) -> list[LookAlike]:
    """The most alike first."""
    own, found = Fingerprint.of(trace), []
    for other in failures(Store(trace.store), trace.name, noted=noted, limit=limit):
        if other.id != trace.id and (similarity := own.likeness(Fingerprint.of(other))) >= _ALIKE:
            found.append(LookAlike(other, similarity, proven_repairs(other)))
    return sorted(found, key=lambda one: -one.similarity)


@dataclass
class Pattern:
    fingerprint: Fingerprint
    first_seen: float
    last_seen: float = 0.0
    runs: list[str] = field(default_factory=list)
    repairs: list[dict[str, Any]] = field(default_factory=list)
    # It first appeared lately, in an agent that had failed before in other ways.
    new: bool = False

    def to_json(self) -> dict[str, Any]:
        facts = asdict(self.fingerprint)
        name = hashlib.sha256(repr((facts["agent"], self.runs[-1])).encode()).hexdigest()[:8]
        rest = {key: getattr(self, key) for key in ("runs", "new", "first_seen", "last_seen", "repairs")}
        return {"id": name, "count": len(self.runs)} | facts | rest


def patterns(store: Store, name: str | None, new_since: float) -> list[Pattern]:
    """The largest first."""
    seen = [(Fingerprint.of(run), run.id, run.started_at, proven_repairs(run)) for run in failures(store, name)]
    found: list[Pattern] = []
    homes: dict[Fingerprint, Pattern] = {}
    # Those with a known cause come first, so that the others gather around them.
    oldest_first = dict.fromkeys(entry[0] for entry in reversed(seen))
    for mark in sorted(oldest_first, key=lambda mark: not mark.cause):
        nearest = max(found, key=lambda pattern: pattern.fingerprint.likeness(mark), default=None)
        if nearest is None or nearest.fingerprint.likeness(mark) < _ALIKE:
            found.append(nearest := Pattern(mark, float("inf")))
        homes[mark] = nearest
    for mark, run, started, repairs in seen:
        home = homes[mark]
        home.runs.append(run)
        home.first_seen, home.last_seen = min(home.first_seen, started), max(home.last_seen, started)
        home.repairs = home.repairs or repairs
    for pattern in found:
        earlier = (other for other in found if other.fingerprint.agent == pattern.fingerprint.agent)
        pattern.new = pattern.first_seen >= new_since and any(
            other.first_seen < pattern.first_seen for other in earlier
        )
    return sorted(found, key=lambda pattern: (-len(pattern.runs), -pattern.last_seen))
