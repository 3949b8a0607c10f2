"""The trained step checker as a detector."""

from __future__ import annotations

from collections.abc import Sequence

from blackbox.causes.scoring.checker import StepReader, check_step, has_clear_sign
from blackbox.causes.scoring.weights import weights_or_shipped
from blackbox.guardian.detection.findings import Finding
from blackbox.trace.providers import Message
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

SUSPECT_STEP = "suspect_step"


class SuspectStepDetector:
    """Finds the steps that the checker flags. Its evidence is never firm, so it cannot stop a run or roll one back."""

    def __init__(self, trace: Trace, *, only_record: bool) -> None:
        self._reader = StepReader(trace)
        self._weights = weights_or_shipped(trace.store)
        self._only_record = only_record

    def after_step(self, step: Step, messages: Sequence[Message]) -> Finding | None:
        evidence = self._reader.read(step, messages)
        if not has_clear_sign(evidence):
            return None
        check = check_step(evidence, self._weights)
        if not check.flagged:
            return None
        text = f"the step checker gives step {step.number} a score of {check.score:.2f}: {check.evidence[0]}"
        return Finding(SUSPECT_STEP, [step.number], text, firm=False, passive=self._only_record, subject=step.name)
