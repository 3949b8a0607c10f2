"""Running a claim's evidence again on today's code."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Any

from blackbox.api import functions
from blackbox.engine.supervision import GO, Ruling
from blackbox.evidence.claims import Claim
from blackbox.evidence.gate import Gate
from blackbox.runner.process import recording
from blackbox.store.redaction import Redactor
from blackbox.trace import values
from blackbox.trace.change import Change
from blackbox.trace.errors import UsageError
from blackbox.trace.origin import relocated
from blackbox.trace.run import Trace
from blackbox.trace.step import Step


class _NoPayments:
    """An experiment is run again for real, but no re-run pays."""

    def before(self, step: Step, patient: bool) -> Ruling:
        told = f"`{step.name}` moves money, which a recheck never does."
        return (
            Ruling(ending={"status": "held", "error": told, "halted": True}, hold=True)
            if step.effect == "money"
            else GO
        )

    def failed(self, step: Step, error: str) -> Ruling:
        return GO

    def ended(self, step: Step) -> None: ...

    def stirs(self, seconds: float) -> None: ...

    def finishing(self, value: Any, error: BaseException | None) -> None: ...

    def close(self) -> None: ...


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
    origin = relocated(trace)
    command = origin.get("command")
    if command is None or any(step.kind == "tool" and step.writes for step in trace.steps):
        # An agent that acts is forked, so that its writes are served or held.
        rerunner = functions.rerunner_for(trace)
        reads = frozenset(step.name for step in trace.steps if step.effect == "read")
        plan = dataclasses.replace(rerunner.plan, onward=True, verify=True, stale=reads)
        return rerunner.with_agent(lambda target: rerunner.run(target, plan))
    try:
        with contextlib.chdir(origin["folder"]):
            options = {key: command[key] for key in ("depends", "outputs", "check")}
            argv = Redactor().refill(command["argv"])
            session, target = recording.prepare(
                argv, name=trace.name, proxy=command["how"] == "proxy", echo=2, **options
            )
            session.supervisor = _NoPayments()
            return recording.record(session, target)
    except FileNotFoundError:
        raise UsageError(f"The folder of run {trace.id}, {origin['folder']}, is gone.") from None
