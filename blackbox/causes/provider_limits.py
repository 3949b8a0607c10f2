"""How a provider limits what trials can show: by refusing them, or by answering them all alike."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from blackbox.engine.sampling import setting_in, with_fresh_seed
from blackbox.runner.llm import ModelError
from blackbox.trace.providers import addresses
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.text import brief

# Statuses that turn a request down for what it holds, so that sending it again is no use.
REFUSALS = (400, 413, 422)
# Anthropic and Google answer 400 for an account without credit or a bad key, and OpenAI 429, so the words count too.
_ACCOUNT_STATUSES = (401, 402)
_ABOUT_ACCOUNT = re.compile(
    r"credit balance|insufficient[ _](?:quota|credits?|funds|balance)|current quota|usage limits|api[ _]key"
    r"|security token|(?:organization|account) (?:has been|is) (?:disabled|suspended|deactivated)",
    re.IGNORECASE,
)
_ABOUT_SIZE = re.compile(r"HTTP 413|context[ _](?:length|window)|too (?:long|large)|maximum.* tokens", re.IGNORECASE)


class Failure(NamedTuple):
    """A call that the provider did not answer. Its status is 200 if the error came inside a reply."""

    step: Step
    status: int | None
    message: str


def failures_in(run: Trace) -> Iterator[Failure]:
    """Yield the failed calls of a model, and those that count its tokens or fetch its reply."""
    for step in run.steps:
        error = step.error if step.status == "error" else None
        if step.fetches:
            error = step.fetches.reply.error
        is_for_model = step.fetches or "/responses/resp_" in step.name or addresses.COUNTING.search(step.name)
        if error and (step.kind == "model" or (step.kind == "http" and is_for_model)):
            yield Failure(step, step.outcome.get("status"), brief(error, 160).rstrip("."))


def is_about_account(status: int | None, message: str) -> bool:
    return status in _ACCOUNT_STATUSES or bool(_ABOUT_ACCOUNT.search(message))


def is_about_size(message: str) -> bool:
    return bool(_ABOUT_SIZE.search(message))


def account_refusal(trial: Trace) -> str | None:
    """Return the provider's message, if it turned a live call down for a reason that would meet any other."""
    for step, status, message in failures_in(trial):
        if step.executed and is_about_account(status, message):
            return message
    error = trial.check_error
    if isinstance(error, ModelError) and is_about_account(error.status, str(error)):
        return f"the judge {error}"
    return None


def new_refusal(trial: Trace, recording: Trace) -> str | None:
    """Return the provider's refusal of a live call. One that the recording met too is the failure itself."""
    for step, status, message in failures_in(trial):
        if step.executed and status in REFUSALS:
            recorded = {_without_figures(other.message) for other in failures_in(recording)}
            if _without_figures(message) not in recorded:
                return message
    return None


def _without_figures(message: str) -> str:
    """Return the start of a message without the token counts and request ids that differ every time."""
    return re.sub(r"[\w-]*\d[\w-]*", "", message)[:100]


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
