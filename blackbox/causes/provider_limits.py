"""How a provider limits what trials can show: by refusing them, or by answering them all alike."""

from __future__ import annotations

import re

from blackbox.engine.sampling import setting_in, with_fresh_seed
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.text import brief

# Statuses that turn a request down for what it holds, so that sending it again is no use.
REFUSALS = (400, 413, 422)
# Anthropic and Google answer 400 for an account without credit or a bad key, and OpenAI 429, so the words count too.
_ACCOUNT_STATUSES = (401, 402)
_ABOUT_ACCOUNT = re.compile(
    r"credit balance|insufficient[ _](?:quota|credits?|funds|balance)|current quota|usage limits|api[ _]key", re.I
)


def account_refusal(trial: Trace) -> str | None:
    """Return the provider's message, if it turned a live call down for a reason that would meet any other."""
    for step in trial.steps:
        if step.kind == "model" and step.executed and step.status == "error":
            status = step.outcome.get("status") or 0
            if status in _ACCOUNT_STATUSES or (400 <= status < 500 and _ABOUT_ACCOUNT.search(step.error or "")):
                return brief(step.error, 160).rstrip(".")
    return None


def new_refusal(trial: Trace, recording: Trace) -> str | None:
    """Return the provider's refusal of a live call. One that the recording met too is the failure itself."""
    for step in filter(_is_refused, trial.steps):
        recorded = {_without_figures(other) for other in recording.steps if _is_refused(other)}
        if step.executed and _without_figures(step) not in recorded:
            return brief(step.error, 160).rstrip(".")
    return None


def _is_refused(step: Step) -> bool:
    return step.kind == "model" and step.status == "error" and step.outcome.get("status") in REFUSALS


def _without_figures(step: Step) -> str:
    """Return the step's error without the token counts and request ids that differ every time."""
    return re.sub(r"[\w-]*\d[\w-]*", "", step.error or "")


def sampling_notes(recording: Trace) -> list[str]:
    """Return what the reader of a proof has to know about the run's seed and temperature."""
    requests = [step.request.body.value["params"] for step in recording.steps if step.kind == "model"]
    notes = []
    if any(map(with_fresh_seed, requests)):
        notes.append("The agent fixes its `seed`, which would make trials copies. Each live call got a fresh one.")
    if requests and all(setting_in(params, "temperature") == 0 for params in requests):
        notes.append(
            "At temperature 0, the trials of an arm may be copies of each other. They show that the change decides "
            "this input, but any change of wording can tip a close call, so try it on other inputs too."
        )
    return notes
