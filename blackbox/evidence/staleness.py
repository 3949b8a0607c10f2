"""Whether what a claim or a proof rests on still holds. A status comes from hashes, never from anybody's word."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

from blackbox.evidence import citations
from blackbox.evidence.claims import Claim, ClaimBook, proof_in
from blackbox.source.project import Disk
from blackbox.store import Store, log
from blackbox.trace.errors import StoreError, UsageError
from blackbox.trace.run import Trace
from blackbox.trace.text import brief

# Why a claim is stale: a `text`, with the `file` and `function` if there are any.
Reason = dict[str, Any]


def check_claims(store: Store) -> list[Claim]:
    """Return every claim with its status as of now. A status that has changed goes into the log, for the history."""
    with store.open() as connection:
        book = ClaimBook(connection)
    checker = _ClaimChecker(store, book)
    updated = []
    for claim in book.in_order():
        reasons = checker.why_stale(claim)
        if reasons != claim.changed and not claim.retracted:
            updated.append(claim)
        claim.changed = reasons
        claim.status = "stale" if reasons else "valid"
    if updated:
        with contextlib.suppress(StoreError), store.open(write=True) as connection:  # it may be read-only
            for claim in updated:
                log.append(connection, "check", "status", claim.id, {"status": claim.status, "changed": claim.changed})
    return book.standing()


class _ClaimChecker:
    """Compares claims with the disk, reading each file and each ground once."""

    def __init__(self, store: Store, book: ClaimBook) -> None:
        self._store = store
        self._book = book
        self._disk = Disk(store.folder)
        self._changes: dict[str, list[Reason]] = {}

    def why_stale(self, claim: Claim) -> list[Reason]:
        """Return why a claim no longer holds. The claims that it builds on must have been checked."""
        reasons = []
        by_evidence = [self._problems_of(evidence) for evidence in claim.evidence]
        if by_evidence and all(by_evidence):
            reasons += by_evidence[-1]
        if claim.against and not self._changes_under(claim.against[-1]["ground"]):
            given, cited = brief(claim.against[-1]["value"], 80), brief(claim.evidence[-1]["value"], 80)
            reasons.append({"file": None, "function": None, "text": f"run again, it gave {given} instead of {cited}"})
        for name in claim.on:
            base = self._book.claims.get(name)
            if base is None or base.retracted:
                reasons.append(_builds_on(name, "was withdrawn"))
            elif base.changed:
                reasons.append(_builds_on(name, "is stale"))
        return reasons

    def _problems_of(self, evidence: dict[str, Any]) -> list[Reason]:
        if changes := self._changes_under(evidence["ground"]):
            return changes
        if "file" in evidence and self._was_tampered_with(evidence):
            text = f"{evidence['cite']} was changed, and not by a recorded run"
            return [{"file": evidence["file"], "function": None, "text": text}]
        return []

    def _changes_under(self, ground: str | None) -> list[Reason]:
        if ground is None:
            return []
        if ground not in self._changes:
            self._changes[ground] = list(self._disk.changes(self._book.grounds[ground]))
        return self._changes[ground]

    def _was_tampered_with(self, evidence: dict[str, Any]) -> bool:
        """Say whether the cited value was changed by anything but a recorded run, which may write the file again."""
        path = f"{self._disk.root(self._book.grounds[evidence['ground']])}/{evidence['file']}"
        current_hash = self._disk.hash(path)
        if current_hash in (evidence["hash"], None) or current_hash in self._hashes_of_outputs:
            return False
        try:
            return bool(citations.read_field(path, evidence["field"], evidence["after"]) != evidence["value"])
        except (UsageError, OSError):
            return True

    @functools.cached_property
    def _hashes_of_outputs(self) -> set[str]:
        return {file["hash"] for _, ground in self._store.grounds() for file in ground["wrote"].values()}


def _builds_on(claim: str, problem: str) -> Reason:
    return {"file": None, "function": None, "claim": claim, "text": f"it builds on {claim}, which {problem}"}


def changed_since(trace: Trace, note: dict[str, Any]) -> list[str]:
    """Describe what has changed under a proof or a diagnosis that is kept beside a run."""
    is_proof = proof_in(note) or note["kind"] == "verification"
    if trace.imported or not trace.store or not is_proof or not note["ground"]:
        return []
    return [change["text"] for change in Disk(trace.store).changes(note["ground"])]


def with_staleness(trace: Trace) -> dict[str, Any]:
    """Return the run as JSON, where each proof and the diagnosis say whether they are `stale`, and what `changed`."""

    def marked(note: dict[str, Any]) -> dict[str, Any]:
        changed = changed_since(trace, note)
        return dict(note[note["kind"]]) | {"stale": bool(changed), "changed": changed}

    diagnosis = trace.annotation("diagnosis")
    verification = trace.annotation("verification")
    proofs = [marked(note) for note in trace.annotations if note["kind"] == "proof"]
    findings = {"diagnosis": diagnosis and marked(diagnosis), "verification": verification and marked(verification)}
    return trace.to_json() | {"proofs": proofs} | findings
