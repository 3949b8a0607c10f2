"""A run's budgets. Room for a model call is set aside before it is sent, so calls made at once cannot overshoot.

What a call will take is learnt from the calls before it. So the first call to a model goes alone, and one that does
not fit beside those under way waits for them before it is refused.
"""

from __future__ import annotations

from dataclasses import dataclass

from blackbox.config.models import Catalog
from blackbox.guardian.findings import Finding
from blackbox.guardian.settings import Guardian
from blackbox.trace.content import Chain
from blackbox.trace.providers import Usage
from blackbox.trace.step import Step

_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_UNKNOWN_REPLY = 4096
# An image counts by its pixels rather than by its bytes.
_MEDIA = 6000


@dataclass
class _Seen:
    size: int
    input: int
    output: int


class Budgets:
    def __init__(self, guardian: Guardian, catalog: Catalog) -> None:
        self._guardian = guardian
        self._catalog = catalog
        self._metered = guardian.max_tokens is not None or guardian.max_cost is not None
        self._seen: dict[str, _Seen] = {}
        self._sizes: dict[bytes, int] = {}
        self._reserved: dict[int, tuple[int, float]] = {}
        self.steps = self.tokens = 0
        self.cost = 0.0

    def to_json(self, seconds: float) -> dict[str, list[float | None]]:
        """What is used of each, and its limit."""
        used = {"steps": self.steps, "tokens": self.tokens, "cost": round(self.cost, 8), "seconds": round(seconds, 1)}
        return {name: [amount, getattr(self._guardian, f"max_{name}")] for name, amount in used.items()}

    def check(self, step: Step, seconds: float, patient: bool) -> Finding | bool:
        """True if it fits, and False if it may once the calls under way have ended."""
        limits = self._guardian
        if limits.max_steps is not None and self.steps >= limits.max_steps:
            return self._spent("max_steps", f"it has taken the {limits.max_steps:,} steps that it may", step)
        if limits.max_seconds is not None and seconds > limits.max_seconds:
            return self._spent("max_seconds", f"it has run for more than {limits.max_seconds:g} s", step)
        if step.kind != "model" or not self._metered:
            return True
        if limits.max_cost is not None and limits.max_tokens is None and not self._catalog.priced(step.name):
            told = f"the model `{step.name}` has no price, so the budget in dollars cannot be kept. Give it one in "
            return self._spent("max_cost", f"{told}models.yaml, or set max_tokens too", step)
        alone = not self._reserved
        over = self._over(step, *self._need(step, alone=alone))
        if not alone and patient and (over or step.name not in self._seen):
            return False
        return over or True

    def admit(self, step: Step, number: int) -> None:
        self.steps += 1
        if step.kind == "model" and self._metered:
            self._reserved[number] = self._need(step, alone=False)

    def settle(self, step: Step) -> None:
        self._reserved.pop(step.number, None)
        tokens, cost = step.input_tokens + step.output_tokens, step.cost or 0.0
        if step.kind == "model" and self._metered and step.status != "error":
            size, seen = self._size(step), self._seen.get(step.name)
            # Some streams report no usage, and unknown is never free.
            usage = (
                Usage(step.input_tokens, step.output_tokens)
                if tokens
                else Usage(size // 3, len(str(step.plain_output)) // 3)
            )
            tokens = usage.input + usage.output
            cost = cost if step.cost else self._catalog.cost(step.name, usage) or 0.0
            self._seen[step.name] = _Seen(size, usage.input, max(usage.output, seen.output if seen else 0))
        self.tokens, self.cost = self.tokens + tokens, self.cost + cost

    def exceeded(self, step: Step) -> Finding | None:
        """For a loop that tells of its steps only afterwards: whether another like this one would not fit."""
        return self._over(step, step.input_tokens + step.output_tokens, step.cost or 0.0)

    def _need(self, step: Step, *, alone: bool) -> tuple[int, float]:
        """Beside other calls, a reply is taken to be as long as it may be. Alone, as the longest so far."""
        size, seen, params = self._size(step), self._seen.get(step.name), step.request.body.value["params"]
        cap = next((params[name] for name in _CAPS if isinstance(params.get(name), int)), None)
        if seen:
            # No more is taken for a byte than the provider has been counting.
            rate = min(1 / 3, seen.input / max(seen.size, 1))
            read = max(0, round(seen.input + (size - seen.size) * rate))
            written = min(cap or seen.output, seen.output) if alone else cap or seen.output
        else:
            read, written = size // 5, 0 if alone else cap or _UNKNOWN_REPLY
        return read + written, self._catalog.cost(step.name, Usage(read, written)) or 0.0

    def _over(self, step: Step, tokens: int, cost: float) -> Finding | None:
        limits, reserved = self._guardian, self._reserved.values()
        if limits.max_tokens is not None and self.tokens + sum(one[0] for one in reserved) + tokens > limits.max_tokens:
            told = (
                f"it has used {self.tokens:,} of {limits.max_tokens:,} tokens, and the next call needs about {tokens:,}"
            )
            return self._spent("max_tokens", told, step)
        if limits.max_cost is not None and self.cost + sum(one[1] for one in reserved) + cost > limits.max_cost + 1e-12:
            told = f"it has spent ${self.cost:.4g} of ${limits.max_cost:g}, and the next call needs about ${cost:.2g}"
            return self._spent("max_cost", told, step)
        return None

    def _spent(self, limit: str, text: str, step: Step) -> Finding:
        return Finding("budget", [step.number] if step.number else [], f"{text} ({limit})", subject=limit)

    def _size(self, step: Step) -> int:
        links: list[Chain] = []
        link = step.request.messages
        while link and link.key not in self._sizes:
            links.append(link)
            link = link.parent
        size = self._sizes[link.key] if link else 0
        for link in reversed(links):
            size += sum(min(len(b.data), _MEDIA) if b"base64" in b.data else len(b.data) for b in link.added)
            self._sizes[link.key] = size
        return size + len(step.request.body.data)
