"""Running a claim's evidence again on today's code."""

from __future__ import annotations

from typing import Any

from blackbox.api import functions
from blackbox.engine.rules import Mode, Rules
from blackbox.evidence.claims import Claim
from blackbox.evidence.gate import Gate
from blackbox.runner.prepare import PreparedRerun
from blackbox.runner.spec import RerunSpec
from blackbox.trace import values
from blackbox.trace.change import Change
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace


def recheck(gate: Gate, claim: Claim, made: dict[str, Trace]) -> dict[str, Any]:
    """`made` has the new run for each old one, so claims that share a run share its recheck."""
    if not claim.evidence:
        raise UsageError(f"Claim {claim.id} cites no run, so there is nothing to run again.")
    earlier = claim.evidence[-1]
    told = {"id": claim.id, "before": earlier["value"]}
    if claim.kind == "proof":
        change, *more = earlier["changes"]
        if more or change["kind"] not in ("output", "args", "messages", "model", "rerun"):
            verdict = (proof := functions.diagnose(earlier["run"]).proof) and proof.verdict
        else:
            verdict = functions.prove(
                earlier["run"], change["step"], Change(change["kind"], values.read(change["value"]))
            ).verdict
        return told | {"same": verdict == "proven", "value": verdict, "run": earlier["run"]}
    if earlier["run"] not in made:
        made[earlier["run"]] = _again(gate.store.load(earlier["run"]))
    same, value = gate.rechecked(claim, made[earlier["run"]])
    return told | {"same": same, "value": value, "run": made[earlier["run"]].id}


def _again(trace: Trace) -> Trace:
    if "command" in (trace.header("origin") or {}) and not any(step.writes for step in trace.steps):
        # An experiment is run for real, so that it writes its result files. A write that it has gained is held.
        spec = RerunSpec(Rules(Mode.RECHECK), sandbox=False)
    else:
        # An agent that acts is forked, so that its writes are served or held.
        reads = frozenset(step.name for step in trace.steps if step.effect == "read")
        spec = RerunSpec(Rules(Mode.FORK, verify=True, stale=reads))
    return PreparedRerun(trace, spec).run(spec)
