"""Failures that look alike, and the repairs that were proven on them."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from difflib import SequenceMatcher
from typing import Any

from blackbox.causes.signals import failure_in
from blackbox.store import Store
from blackbox.trace.errors import BlackboxError, UsageError
from blackbox.trace.run import Trace

_RUNS_LOOKED_AT = 1000
_MIN_SIMILARITY = 0.75
_PARTICULARS = re.compile(r"(?<!\w)'[^']*'|\"[^\"]*\"(?!:)|`[^`]*`|[\w./@#$-]*[\d@/][\w./@-]*")


@dataclass(frozen=True)
class FailureFingerprint:
    """What a failure has in common with others of its kind."""

    agent: str
    # What was proven to be the cause: a line as `agent.py:18`, or a step as `tool get_rate`. None until one is.
    cause: str | None
    # The run's error, or else its first failed step's, without ids, numbers and quoted values.
    error: str | None
    tools: tuple[str, ...]

    @classmethod
    def of(cls, trace: Trace) -> FailureFingerprint:
        failed_steps = (f"{step.name}: {failure}" for step in trace.steps if (failure := failure_in(step)))
        first_line = (trace.error or next(failed_steps, "")).partition("\n")[0]
        error = _PARTICULARS.sub("…", first_line)[:160] or None
        cause = None
        if repairs := proven_repairs(trace):
            step = trace.step(repairs[0]["step"])
            cause = repairs[0].get("line") or ("model" if step.kind == "model" else f"{step.kind} {step.name}")
        names = [step.name for step in trace.steps if step.kind == "tool"]
        return cls(trace.name, cause, error, tuple(name for name, _ in itertools.groupby(names)))

    def similarity(self, other: FailureFingerprint) -> float:
        """Return a score from 0 to 1. The same cause counts for much, and another cause rules the two out."""
        both_have_causes = self.cause and other.cause
        if self.agent != other.agent or (both_have_causes and self.cause != other.cause):
            return 0.0
        score = SequenceMatcher(None, self.tools, other.tools).ratio()
        if self.error or other.error:
            errors = SequenceMatcher(None, (self.error or "").split(), (other.error or "").split()).ratio()
            score = (2 * errors**2 + score) / 3
        if both_have_causes:
            score = (1 + score) / 2
        return round(score, 3)


def proven_repairs(trace: Trace) -> list[dict[str, Any]]:
    """Return the repairs of the latest diagnosis that has a cause, or else of the latest proof."""
    findings = [{"proof": note["proof"]} for note in trace.annotations if note["kind"] == "proof"]
    findings += [note["diagnosis"] for note in trace.annotations if note["kind"] == "diagnosis"]
    found = next((one for one in reversed(findings) if one["proof"] and one["proof"]["verdict"] == "proven"), None)
    if found is None:
        return []
    about = {"run": trace.id, "trials": found["proof"]["repaired"]["runs"]}
    lines = {
        cause["step"]: {"line": f"{source['file']}:{source['line']}", "how": cause["how"]}
        for cause in found.get("causes", ())
        if (source := cause.get("source"))
    }
    return [
        change | about | {"name": trace.step(change["step"]).name} | lines.get(change["step"], {})
        for change in found["proof"]["changes"]
    ]


def failures(
    store: Store, name: str | None = None, *, noted: bool = False, limit: int = _RUNS_LOOKED_AT
) -> Iterator[Trace]:
    """Yield failed runs, newest first, without forks. With `noted`, yield only those with a proof or a diagnosis."""
    for summary in store.runs(failing=True, name=name, forks=False, noted=noted, limit=limit):
        if summary.passed is False or summary.status in ("crashed", "lost"):
            with contextlib.suppress(BlackboxError):
                yield store.load(summary.id)


@dataclass
class LookAlike:
    run: Trace
    similarity: float
    repairs: list[dict[str, Any]]


def look_alikes(trace: Trace, *, noted: bool = False, limit: int = _RUNS_LOOKED_AT) -> list[LookAlike]:
    """Return the failures that are like this one, the most similar first."""
    own = FailureFingerprint.of(trace)
    found = []
    for other in failures(Store(trace.store), trace.name, noted=noted, limit=limit):
        if other.id == trace.id:
            continue
        similarity = own.similarity(FailureFingerprint.of(other))
        if similarity >= _MIN_SIMILARITY:
            found.append(LookAlike(other, similarity, proven_repairs(other)))
    return sorted(found, key=lambda one: -one.similarity)


@dataclass
class Pattern:
    """A group of failures that look alike."""

    fingerprint: FailureFingerprint
    first_seen: float = math.inf
    last_seen: float = 0.0
    runs: list[str] = field(default_factory=list)
    repairs: list[dict[str, Any]] = field(default_factory=list)
    # It first appeared lately, in an agent that had failed before in other ways.
    new: bool = False

    @property
    def id(self) -> str:
        return hashlib.sha256(repr((self.fingerprint.agent, self.runs[-1])).encode()).hexdigest()[:8]

    def to_json(self) -> dict[str, Any]:
        rest = {key: getattr(self, key) for key in ("runs", "new", "first_seen", "last_seen", "repairs")}
        return {"id": self.id, "count": len(self.runs)} | asdict(self.fingerprint) | rest


def runs_of_pattern(store: Store, prefix: str) -> list[str]:
    """Return the failures of the pattern whose id starts so, newest first."""
    found = [pattern for pattern in group_failures(store, None, math.inf) if prefix and pattern.id.startswith(prefix)]
    if len(found) != 1:
        many = "Several patterns have" if found else "No pattern has"
        raise UsageError(f"{many} the id `{prefix}`. List them with: blackbox patterns")
    return found[0].runs


def group_failures(store: Store, name: str | None, new_since: float) -> list[Pattern]:
    """Group the store's failures into patterns, the largest first."""
    failed = [
        (FailureFingerprint.of(run), run.id, run.started_at, proven_repairs(run)) for run in failures(store, name)
    ]
    found: list[Pattern] = []
    pattern_of: dict[FailureFingerprint, Pattern] = {}
    oldest_first = dict.fromkeys(fingerprint for fingerprint, *_ in reversed(failed))
    # Those with a known cause come first, so that the others gather around them.
    for fingerprint in sorted(oldest_first, key=lambda fingerprint: not fingerprint.cause):
        nearest = max(found, key=lambda pattern: pattern.fingerprint.similarity(fingerprint), default=None)
        if nearest is None or nearest.fingerprint.similarity(fingerprint) < _MIN_SIMILARITY:
            nearest = Pattern(fingerprint)
            found.append(nearest)
        pattern_of[fingerprint] = nearest
    for fingerprint, run, started_at, repairs in failed:
        pattern = pattern_of[fingerprint]
        pattern.runs.append(run)
        pattern.first_seen = min(pattern.first_seen, started_at)
        pattern.last_seen = max(pattern.last_seen, started_at)
        pattern.repairs = pattern.repairs or repairs
    for pattern in found:
        same_agent = [other for other in found if other.fingerprint.agent == pattern.fingerprint.agent]
        failed_before = any(other.first_seen < pattern.first_seen for other in same_agent)
        pattern.new = pattern.first_seen >= new_since and failed_before
    return sorted(found, key=lambda pattern: (-len(pattern.runs), -pattern.last_seen))
