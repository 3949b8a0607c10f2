"""What a decision quotes of claims, runs and calls, and whether that still holds.

A decision is logged once, with its evidence as lines of text. A line that quotes a claim or a run begins with its id,
by which it is checked again whenever the decision is shown.
"""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from blackbox.evidence.claims import Claim
from blackbox.evidence.decisions import Decision
from blackbox.evidence.staleness import check_claims
from blackbox.source.project import Disk, Ground
from blackbox.store import Store
from blackbox.trace.errors import UsageError
from blackbox.trace.text import brief

_QUOTED_CLAIM = re.compile(r"claim ([cp][0-9a-f]{8}) \((?:valid|stale|an assumption)\): (.*)", re.DOTALL)
_QUOTED_RUN = re.compile(r"run ([0-9a-f]{6,}) \(")


def quote_evidence(store: Store, evidence: str) -> str:
    """Replace the id of a claim or a run with what the store says of it."""
    if not re.fullmatch(r"[0-9a-fp]{6,}", evidence):
        return evidence
    for claim in check_claims(store):
        if claim.id.startswith(evidence):
            return _quote_claim(claim)
    run = store.summary(evidence)
    return f"run {run.id} ({run.name}, {run.status}): {brief(run.error or run.plain_output, 200)}"


def _quote_claim(claim: Claim) -> str:
    return f"claim {claim.id} ({'an assumption' if claim.assumption else claim.status}): {claim.text}"


def check_decisions(store: Store, asked: Sequence[Decision], claims: Sequence[Claim] | None = None) -> list[Decision]:
    """Return the decisions with their `evidence` as it stands now, whether it is `stale`, and what has `changed`.

    One that waits for leave to make a call also gets that `call` in full, since its question may have cut it short.
    `claims` are the standing ones, if the caller has checked them already.
    """
    if claims is None:
        quotes_claims = any(_QUOTED_CLAIM.match(line) for decision in asked for line in decision["evidence"])
        claims = check_claims(store) if quotes_claims else []
    by_id = {claim.id: claim for claim in claims}
    disk = Disk(store.folder)
    checked = []
    for decision in asked:
        fresh = requote_claims(decision, by_id)
        for line in decision["evidence"]:
            if quoted := _QUOTED_RUN.match(line):
                fresh["changed"] += _changes_under_run(store, disk, quoted[1])
        if decision.get("about") == "call" and not decision["answer"]:
            try:
                fresh["call"] = _read_call(store.folder, *store.stamp(decision["run"]), decision["step"])
            except UsageError:
                fresh["changed"].append(f"run {decision['run']} was removed")
        checked.append(fresh | {"stale": bool(fresh["changed"])})
    return checked


def requote_claims(decision: Decision, standing: dict[str, Claim]) -> Decision:
    """Return the decision with each claim in its evidence as `standing` has it, and what has `changed` under them."""
    evidence, changed = [], []
    for line in decision["evidence"]:
        quoted = _QUOTED_CLAIM.match(line)
        if quoted is None:
            evidence.append(line)
        elif claim := standing.get(quoted[1]):
            evidence.append(_quote_claim(claim))
            changed += [f"claim {claim.id}: {change['text']}" for change in claim.changed]
        else:
            evidence.append(f"claim {quoted[1]} (withdrawn): {quoted[2]}")
            changed.append(f"claim {quoted[1]} was withdrawn")
    return decision | {"evidence": evidence, "stale": bool(changed), "changed": changed}


def _changes_under_run(store: Store, disk: Disk, run: str) -> list[str]:
    try:
        ground = _read_ground(store.folder, *store.stamp(run))
    except UsageError:
        return [f"run {run} was removed"]
    if ground is None:
        return []
    return [f"run {run}: {change['text']}" for change in disk.changes(ground)]


# The viewer asks every second, so these two read a run again only when its stamp has changed.


@functools.lru_cache(maxsize=256)
def _read_ground(folder: Path, run: str, stamp: str) -> Ground | None:
    trace = Store(folder).load(run)
    return None if trace.imported else trace.ground


@functools.lru_cache(maxsize=1024)
def _read_call(folder: Path, run: str, stamp: str, number: int) -> dict[str, Any]:
    """Return a step's tool, effect and arguments. Each argument is JSON text, so that no reader rounds an amount."""
    step = Store(folder).opening(run, number)[1].step(number)
    arguments = [[name, json.dumps(value, ensure_ascii=False)] for name, value in step.plain_input.items()]
    return {"tool": step.name, "effect": step.effect, "arguments": arguments}
