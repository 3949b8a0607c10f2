"""The step checker, which scores a step from what is known when it is recorded: itself and the steps before it."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from blackbox.causes.normalize import is_tool_like, sampled_result
from blackbox.causes.scoring.evidence import SIGNS, Evidence, shape_of, weigh
from blackbox.causes.scoring.fitting import logistic
from blackbox.causes.scoring.odd_results import Result, odd_result_signs
from blackbox.causes.scoring.step_signs import StepSigns
from blackbox.causes.scoring.turns import TurnReader
from blackbox.causes.scoring.weights import Weights, weights_or_shipped
from blackbox.causes.signals import Sign, failure_in
from blackbox.trace.providers import Message
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.transcript import new_messages

_RESULTS_PER_TOOL = 5
# A step is flagged only over a sign this strong, so that a flag always names something that is wrong.
_CLEAR_SIGN = 2.0
# A number may have been worked out, and a search may rightly find nothing. Only how the run ends can tell.
_OFTEN_HARMLESS = ("invented_number", "empty_result")


@dataclass
class StepCheck:
    """The checker's opinion of one step."""

    # From 0 to 1: how likely the step is to make its run fail.
    score: float
    flagged: bool
    evidence: list[str]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


class StepReader:
    """Gathers the evidence against a run's steps as they end. The work for one does not grow with the run."""

    def __init__(self, trace: Trace) -> None:
        self._signs = StepSigns(trace)
        self._turns = TurnReader()
        self._results: dict[str, deque[Result]] = defaultdict(lambda: deque(maxlen=_RESULTS_PER_TOOL))
        self._failures: Counter[str] = Counter()
        self._steps = 0
        self._calls = 0
        self._has_user = False

    def read(self, step: Step, messages: Sequence[Message]) -> Evidence:
        """Return the evidence against the next step. `messages` are those that are new in a model's request."""
        self._steps += 1
        self._calls += is_tool_like(step)
        self._has_user |= step.kind == "user"
        evidence = Evidence([*self._signs.read(step, messages), *self._read_outcome(step)])
        self._turns.read(step, evidence)
        evidence.shape = shape_of(self._steps, self._calls + ("asks_for_call" in evidence.traits), self._has_user)
        return evidence

    def _read_outcome(self, step: Step) -> Iterator[Sign]:
        if failure := failure_in(step):
            self._failures[step.name] += 1
            yield Sign(step.number, 2.0 / self._failures[step.name], f"it failed: {failure}", feature="failed")
        elif is_tool_like(step) and step.response:
            result, earlier = Result(step, sampled_result(step)), self._results[step.name]
            yield from odd_result_signs(result, earlier)
            earlier.append(result)


def has_clear_sign(evidence: Evidence) -> bool:
    return any(sign.weight >= _CLEAR_SIGN and sign.feature not in _OFTEN_HARMLESS for sign in evidence.signs)


def check_step(evidence: Evidence, weights: Weights) -> StepCheck:
    score = logistic(weigh(checker_features(evidence), weights.checker))
    flagged = score > weights.threshold and has_clear_sign(evidence)
    return StepCheck(round(score, 3), flagged, evidence.reasons(weights.checker))


def checker_features(evidence: Evidence) -> dict[str, float]:
    """Return a step's features, with two that are always 1. Their weights say how rare a cause is."""
    features = evidence.features() | {"any": 1.0, f"{evidence.shape}/any": 1.0}
    # Otherwise the harmless signs that are common in one shape of run would excuse the rare and grave ones too.
    features.pop(f"{evidence.shape}/{SIGNS}", None)
    return features


def read_steps(trace: Trace) -> dict[int, Evidence]:
    """Return, by step number, the evidence that there was against each step when it had been recorded."""
    reader = StepReader(trace)
    messages = new_messages(trace.steps)
    ended = [step for step in trace.steps if step.status not in ("started", "held", "paused")]
    return {step.number: reader.read(step, messages.get(step.number, ())) for step in ended}


def check_steps(trace: Trace) -> dict[int, StepCheck]:
    """Return, by step number, the check of each step that has ended."""
    weights = weights_or_shipped(trace.store)
    return {number: check_step(evidence, weights) for number, evidence in read_steps(trace).items()}
