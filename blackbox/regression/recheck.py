"""Running a claim's evidence again on today's code."""

from __future__ import annotations

from typing import Any

from blackbox.causes.diagnosis import diagnose_run
from blackbox.causes.estimate import TrialLimits
from blackbox.causes.prove import prove_change
from blackbox.engine.rules import Mode, Rules
from blackbox.evidence.claims import Claim
from blackbox.evidence.gate import Gate
from blackbox.runner.prepare import PreparedRerun
from blackbox.runner.spec import RerunSpec
from blackbox.trace import values
from blackbox.trace.change import Change
from blackbox.trace.errors import UsageError
from blackbox.trace.reasons import UnseenKind
from blackbox.trace.run import Trace


def recheck_claim(gate: Gate, claim: Claim, made: dict[str, Trace], limits: TrialLimits) -> dict[str, Any]:
    """Run the claim's latest evidence again, and return its value before and now.

    `made` has the new run for each old one, so that claims which share a run share its recheck. `limits` bound the
    trials of a proof.
    """
    if not claim.evidence:
        raise UsageError(f"Claim {claim.id} cites no run, so there is nothing to run again.")
    evidence = claim.evidence[-1]
    run = evidence["run"]
    if claim.kind == "proof":
        value = _prove_again(gate.store.load(run), evidence["changes"], limits)
        if value in (None, "inconclusive") and (limits.max_cost, limits.max_calls) != (None, None):
            raise UsageError("It reached no verdict within the limits. Raise them, and recheck it again.")
        same = value == "proven"
    else:
        if run not in made:
            made[run] = _run_again(gate.store.load(run))
        _refuse_served_code(made[run])
        same, value = gate.log_recheck(claim, made[run])
        run = made[run].id
    return {"id": claim.id, "before": evidence["value"], "same": same, "value": value, "run": run}


def _refuse_served_code(rerun: Trace) -> None:
    """Refuse a re-run that shows nothing about today's code, because a tool that has changed was served."""
    changed = rerun.unseen.get(UnseenKind.CHANGED, ())
    for step in rerun.steps:
        if step.writes and step.name in changed and not step.executed:
            raise UsageError(
                f"The code of `{step.name}` has changed, and a recheck does not execute a {step.effect} tool. Record "
                "the run again, and give it to the claim with: blackbox claim amend"
            )


def _prove_again(trace: Trace, changes: list[dict[str, Any]], limits: TrialLimits) -> str | None:
    """Return today's verdict on a proof. One that `prove` cannot express is searched for again."""
    prepared = PreparedRerun(trace, RerunSpec.from_options())
    change = changes[0]
    if len(changes) == 1 and change["kind"] in ("output", "args", "messages", "model", "rerun"):
        repair = Change(change["kind"], values.read(change["value"]))
        return prove_change(prepared, change["step"], repair, limits).verdict
    proof = diagnose_run(prepared, limits, rank_only=False, repair_model=None).proof
    return proof.verdict if proof else None


def _run_again(trace: Trace) -> Trace:
    if "command" in (trace.header("origin") or {}) and not any(step.writes for step in trace.steps):
        # An experiment is run for real, so that it writes its result files. A write that it has gained is held.
        spec = RerunSpec(Rules(Mode.RECHECK), sandbox=False)
    else:
        # An agent that acts is forked, so that its writes are served or held.
        reads = frozenset(step.name for step in trace.steps if step.effect == "read")
        spec = RerunSpec(Rules(Mode.FORK, verify=True, stale=reads))
    return PreparedRerun(trace, spec).run(spec)
