"""Hard limits on live model calls. Each call is admitted before it is sent, however many run at once."""

from __future__ import annotations

from typing import Protocol

from blackbox.config.catalog import Catalog
from blackbox.trace.errors import UsageError
from blackbox.trace.providers import Usage
from blackbox.trace.run import Trace


class Meter(Protocol):
    def admit(self, model: str) -> bool:
        """Say whether one more call of this model may be sent, and count it if so."""

    def settle(self, cost: float | None) -> None:
        """Count the cost of an admitted call that has ended."""


class Budget:
    """A call's price is known only afterwards, so room is set aside for twice the largest call seen so far."""

    def __init__(self, catalog: Catalog, recording: Trace, max_calls: int | None, max_cost: float | None) -> None:
        self.max_calls = max_calls
        self.max_cost = max_cost
        self.calls = 0
        # Why it has refused a call.
        self.exhausted: str | None = None
        self._catalog = catalog
        self._spent = self._dearest = 0.0
        self._unpriced = False
        self._reserved: list[float] = []
        models = [step for step in recording.steps if step.kind == "model"]
        most_input = max((step.input_tokens for step in models), default=0)
        most_output = max((step.output_tokens for step in models), default=0)
        self._largest = Usage(most_input, most_output)
        # By model, where the recording called it, and the most that a call of it was billed.
        self._urls = {step.name: step.outcome.get("url") for step in {one.name: one for one in models}.values()}
        self._billed: dict[str, float] = {}
        for step in models:
            if cost := step.cost if step.executed else step.recorded_cost:
                self._billed[step.name] = max(cost, self._billed.get(step.name, 0.0))
        for model in self._urls:  # this also loads the prices, once for all the trials that are forked from here
            self._estimate(model)
        if not recording.imported:  # an import may be carried on by another model
            for step in models:
                self.require_price(step.name)

    @property
    def cost(self) -> float | None:
        return None if self._unpriced else round(self._spent, 10)

    def require_price(self, model: str) -> None:
        if self.max_cost is not None and self._estimate(model) is None:
            raise UsageError(
                f"--max-cost cannot be kept: the model `{model}` has no price. Give it one in models.yaml, or use "
                "--max-calls."
            )

    def _estimate(self, model: str) -> float | None:
        """Return what a large call would cost. A gateway may have told that of a model that has no price."""
        # A model that the recording did not call is asked where the recorded ones were, unless its name tells more.
        urls = [self._urls[model]] if model in self._urls else [None, *self._urls.values()]
        estimates = (self._catalog.estimate(model, self._largest, url) for url in urls)
        listed = next((estimate for estimate in estimates if estimate is not None), None)
        if listed is None:
            return self._billed.get(model)
        return max(listed, self._billed.get(model, 0.0))

    def admit(self, model: str) -> bool:
        if self.max_calls is not None and self.calls >= self.max_calls:
            self.exhausted = f"the limit of {self.max_calls:,} model calls was reached (--max-calls)"
        elif self.max_cost is not None and not self.exhausted:
            price = self._estimate(model)
            room = 2 * max(price or 0.0, self._dearest)
            if price is None or self._unpriced:
                self.exhausted = "the cost of a call is unknown, so --max-cost cannot be kept"
            elif self._spent + sum(self._reserved) + room > self.max_cost:
                self.exhausted = f"the limit of ${self.max_cost:g} was reached (--max-cost)"
            else:
                self._reserved.append(room)
        if self.exhausted:
            return False
        self.calls += 1
        return True

    def settle(self, cost: float | None) -> None:
        if self._reserved:
            self._reserved.pop(0)
        self._unpriced |= cost is None
        self._spent += cost or 0.0
        self._dearest = max(self._dearest, cost or 0.0)


class Allowance:
    """One run's share of a budget."""

    def __init__(self, budget: Meter, calls: int | None) -> None:
        self.calls = 0
        # The budget itself refused, as opposed to the share being used up.
        self.over_budget = False
        self._budget = budget
        self._limit = calls

    def admit(self, model: str) -> bool:
        if self.calls == self._limit:
            return False
        if self.over_budget or not self._budget.admit(model):
            self.over_budget = True
            return False
        self.calls += 1
        return True

    def settle(self, cost: float | None) -> None:
        self._budget.settle(cost)
