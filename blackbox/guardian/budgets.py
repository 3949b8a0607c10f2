"""The budgets of one run, and the quotas of an agent across its runs.

Room for a model call is reserved before it is sent, so calls that are made at once cannot overshoot together. What a
call will take is estimated from the calls before it. So the first call to a model goes alone, and one that does not fit
beside those under way waits for them before it is refused.
"""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Mapping
from typing import NamedTuple

from blackbox.config.catalog import Catalog
from blackbox.engine.sampling import setting_in
from blackbox.engine.scope import reaching_out
from blackbox.guardian.detection.findings import Finding
from blackbox.guardian.settings import Guardian
from blackbox.trace.content import Blob, Chain
from blackbox.trace.providers import Usage
from blackbox.trace.step import Step

_REPLY_LIMIT_PARAMS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "maxTokens")
_UNKNOWN_REPLY_TOKENS = 4096
# Few bytes a token give a high estimate, and many a low one.
_FEW_BYTES_PER_TOKEN = 3
_MANY_BYTES_PER_TOKEN = 5
# An image counts by its pixels rather than by its bytes.
_MAX_MEDIA_BYTES = 6000
_DAY = 86_400.0


class _Charge(NamedTuple):
    tokens: int
    cost: float


class _ModelUsage(NamedTuple):
    """The size of a model's latest request, and the longest reply that it has given."""

    request_bytes: int
    input_tokens: int
    longest_reply: int


class Budgets:
    """Counts the steps, tokens and dollars of one run against its limits."""

    def __init__(self, guardian: Guardian, catalog: Catalog) -> None:
        self.steps = 0
        self.tokens = 0
        self.cost = 0.0
        self._limits = guardian
        self._catalog = catalog
        self._metered = guardian.max_tokens is not None or guardian.max_cost is not None
        self._usage_by_model: dict[str, _ModelUsage] = {}
        self._bytes_by_conversation: dict[bytes, int] = {}
        # By step number, for the model calls under way.
        self._reserved: dict[int, _Charge] = {}
        self._settled: dict[int, _Charge] = {}

    def to_json(self, seconds: float) -> dict[str, list[float | None]]:
        """Return how much of each budget is used, and its limit."""
        used = {"steps": self.steps, "tokens": self.tokens, "cost": round(self.cost, 8), "seconds": round(seconds, 1)}
        return {name: [amount, getattr(self._limits, f"max_{name}")] for name, amount in used.items()}

    def check_limits(self, step: Step, seconds: float) -> Finding | None:
        """Return a finding if the step may not start, whatever its size."""
        limits = self._limits
        if limits.max_steps is not None and self.steps >= limits.max_steps:
            return _over_budget("max_steps", f"it has taken the {limits.max_steps:,} steps that it may", step)
        if limits.max_seconds is not None and seconds > limits.max_seconds:
            return _over_budget("max_seconds", f"it has run for more than {limits.max_seconds:g} s", step)
        only_dollars = limits.max_cost is not None and limits.max_tokens is None
        if step.kind == "model" and only_dollars and self._list_cost(step, Usage()) is None:
            text = (
                f"the model `{step.name}` has no price, so the budget in dollars cannot be kept. "
                "Give it one in models.yaml, or set max_tokens too"
            )
            return _over_budget("max_cost", text, step)
        return None

    def check_room(self, step: Step) -> Finding | None:
        """Return a finding if a model call is not expected to fit beside those under way."""
        if not self._is_metered(step):
            return None
        return self._check_charge(step, self._estimate(step, alone=not self._reserved))

    def check(self, step: Step, seconds: float) -> Finding | None:
        """Return a finding if the step may not start now."""
        return self.check_limits(step, seconds) or self.check_room(step)

    def should_wait(self, step: Step) -> bool:
        """Say whether the calls under way should end first, because they will show whether this one fits."""
        if not (self._reserved and self._is_metered(step)):
            return False
        return step.name not in self._usage_by_model or self.check_room(step) is not None

    def check_repeat(self, step: Step) -> Finding | None:
        """Return a finding if another step like this would not fit. It is for loops that report steps afterwards."""
        return self._check_charge(step, _Charge(step.input_tokens + step.output_tokens, step.cost or 0.0))

    def reserve(self, step: Step, number: int) -> None:
        """Count a step that is starting, and set room aside for it."""
        self.steps += 1
        if self._is_metered(step):
            self._reserved[number] = self._estimate(step, alone=False)

    def settle(self, step: Step) -> None:
        """Replace a step's reservation with what it really took."""
        self._reserved.pop(step.number, None)
        if step.fetches:  # it has brought the reply of a call in the background, which was only estimated
            step = step.fetches
            estimate = self._settled.pop(step.number, _Charge(0, 0.0))
            self.tokens -= estimate.tokens
            self.cost -= estimate.cost
        usage = Usage(step.input_tokens, step.output_tokens)
        cost = step.cost
        if self._is_metered(step) and step.status != "error":
            size = self._request_bytes(step)
            if not (usage.input or usage.output):  # some streams report no usage, and unknown is never free
                usage = Usage(size // _FEW_BYTES_PER_TOKEN, len(str(step.plain_output)) // _FEW_BYTES_PER_TOKEN)
            cost = cost or self._list_cost(step, usage)
            longest = usage.output
            if earlier := self._usage_by_model.get(step.name):
                longest = max(longest, earlier.longest_reply)
            self._usage_by_model[step.name] = _ModelUsage(size, usage.input, longest)
        self.tokens += usage.input + usage.output
        self.cost += cost or 0.0
        if step.kind == "model" and not step.fetched_by:
            self._settled[step.number] = _Charge(usage.input + usage.output, cost or 0.0)

    def _list_cost(self, step: Step, usage: Usage) -> float | None:
        with reaching_out():  # loading the prices is no part of the agent's work
            return self._catalog.estimate(step.name, usage, step.address or step.outcome.get("url"))

    def _is_metered(self, step: Step) -> bool:
        return self._metered and step.kind == "model"

    def _estimate(self, step: Step, *, alone: bool) -> _Charge:
        """Estimate a model call. Beside other calls its reply is as long as it may be, and alone as long as any yet."""
        size = self._request_bytes(step)
        params = step.request.body.value["params"]
        limits = (setting_in(params, name) for name in _REPLY_LIMIT_PARAMS)
        reply_limit = next((limit for limit in limits if isinstance(limit, int) and limit > 0), None)
        if known := self._usage_by_model.get(step.name):
            # A byte counts for no more than the provider has been counting.
            rate = min(1 / _FEW_BYTES_PER_TOKEN, known.input_tokens / max(known.request_bytes, 1))
            input_tokens = max(0, round(known.input_tokens + (size - known.request_bytes) * rate))
            output_tokens = reply_limit or known.longest_reply
            if alone:
                output_tokens = min(output_tokens, known.longest_reply)
        else:
            input_tokens = size // _MANY_BYTES_PER_TOKEN
            output_tokens = 0 if alone else reply_limit or _UNKNOWN_REPLY_TOKENS
        cost = self._list_cost(step, Usage(input_tokens, output_tokens))
        return _Charge(input_tokens + output_tokens, cost or 0.0)

    def _check_charge(self, step: Step, charge: _Charge) -> Finding | None:
        max_tokens, max_cost = self._limits.max_tokens, self._limits.max_cost
        tokens = self.tokens + sum(one.tokens for one in self._reserved.values()) + charge.tokens
        if max_tokens is not None and tokens > max_tokens:
            text = f"it has used {self.tokens:,} of {max_tokens:,} tokens"
            return _over_budget("max_tokens", f"{text}, and the next call needs about {charge.tokens:,}", step)
        cost = self.cost + sum(one.cost for one in self._reserved.values()) + charge.cost
        if max_cost is not None and cost > max_cost + 1e-12:
            text = f"it has spent ${self.cost:.4g} of ${max_cost:g}"
            return _over_budget("max_cost", f"{text}, and the next call needs about ${charge.cost:.2g}", step)
        return None

    def _request_bytes(self, step: Step) -> int:
        """Measure a request. Only the messages that no earlier request had are read."""
        new_links: list[Chain] = []
        link = step.request.messages
        while link and link.key not in self._bytes_by_conversation:
            new_links.append(link)
            link = link.parent
        size = self._bytes_by_conversation[link.key] if link else 0
        for link in reversed(new_links):
            size += sum(map(_message_bytes, link.added))
            self._bytes_by_conversation[link.key] = size
        return size + len(step.request.body.data)


def _message_bytes(message: Blob) -> int:
    if b"base64" in message.data:
        return min(len(message.data), _MAX_MEDIA_BYTES)
    return len(message.data)


def _over_budget(limit: str, text: str, step: Step) -> Finding:
    steps = [step.number] if step.number else []
    return Finding("budget", steps, f"{text} ({limit})", subject=limit)


# Quotas: an agent's budgets across its runs in one store, over a sliding time. A ledger's store has every host's runs.


class QuotaUsage(NamedTuple):
    """What some runs have used. `unpriced` counts those whose cost is not known."""

    steps: float
    tokens: float
    cost: float
    unpriced: float

    def plus(self, other: QuotaUsage) -> QuotaUsage:
        return QuotaUsage(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))


def read_quota_usage(connection: sqlite3.Connection, guardian: Guardian, agent: str, without: str = "") -> QuotaUsage:
    """Add up the agent's recent runs, apart from the run `without`. Forks and trials have budgets of their own."""
    since = time.time() - guardian.agents[agent].get("per_seconds", _DAY)
    row = connection.execute(
        "SELECT total(model_calls + tool_calls), total(input_tokens + output_tokens), total(cost), total(cost IS NULL) "
        "FROM runs WHERE name = ? AND started_at >= ? AND parent IS NULL AND NOT imported AND id != ?",
        (agent, since, without),
    ).fetchone()
    return QuotaUsage(*row)


def why_over_quota(guardian: Guardian, agent: str, usage: QuotaUsage) -> str | None:
    """Return a message if the agent may do no more."""
    limits = guardian.agents[agent]
    if "max_cost" in limits and "max_tokens" not in limits and usage.unpriced:
        return f"`{agent}` has used a model with no price, so its budget in dollars cannot be kept"
    used: Mapping[str, float] = {"max_steps": usage.steps, "max_tokens": usage.tokens, "max_cost": usage.cost}
    for name, limit in limits.items():
        if name in used and used[name] >= limit:
            return f"the runs of `{agent}` have together used {used[name]:,g} of their {limit:,g} ({name})"
    return None
