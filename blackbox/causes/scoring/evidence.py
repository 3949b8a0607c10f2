"""What is known against one step, as numbers for the weights and as words for the user."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from blackbox.causes.signals import Sign

# By feature, a value that is usually from 0 to 1.
Features = dict[str, float]
# The feature that holds all of a step's signs at their own strengths. A sign that training never met counts by this.
SIGNS = "signs"
# The strength of a sign that has the value 1 as a feature.
_FULL_STRENGTH = 2.0
# Where agents only talk, nearly every turn has these signs, so they count only as far as training says.
_ORDINARY_IN_TALK = ("invented_statement", "leads_to_output", "gives_up", "repeats")
_WORTH_SAYING = 0.1


@dataclass
class Evidence:
    signs: list[Sign] = field(default_factory=list)
    # What describes the step without being a fault, such as its place in the run or that it holds code.
    traits: Features = field(default_factory=dict)
    # How to say a trait, for those that can be a reason.
    words: dict[str, str] = field(default_factory=dict)
    # The shape of the run that the step is in.
    shape: str = "tools"

    def add(self, trait: str, value: float = 1.0, words: str | None = None) -> None:
        if value:
            self.traits[trait] = float(value)
            if words:
                self.words[trait] = words

    def distinct_signs(self) -> list[Sign]:
        """Return the signs, the strongest first, without those that say the same."""
        by_text: dict[str, Sign] = {}
        for sign in sorted(self.signs, key=lambda sign: -sign.weight):
            by_text.setdefault(sign.text, sign)
        return list(by_text.values())

    def _has_strength(self, sign: Sign) -> bool:
        return self.shape not in ("talk", "led") or sign.feature not in _ORDINARY_IN_TALK

    def features(self) -> Features:
        """Return each feature twice: by its name, for all runs, and as `shape/name`, for runs of this shape."""
        found = dict(self.traits)
        signs = self.distinct_signs()
        for sign in signs:
            found.setdefault(sign.feature, sign.weight / _FULL_STRENGTH)
        for place, sign in enumerate(filter(self._has_strength, signs), 1):
            # Several signs are often one fault seen from several sides.
            found[SIGNS] = found.get(SIGNS, 0.0) + sign.weight / place / _FULL_STRENGTH
        return found | {f"{self.shape}/{name}": value for name, value in found.items()}

    def reasons(self, weights: Mapping[str, float]) -> list[str]:
        """Return the signs, and the traits that count against the step, with what counts most first."""

        def weight_of(feature: str) -> float:
            return weights.get(feature, 0.0) + weights.get(f"{self.shape}/{feature}", 0.0)

        effects = {}
        for sign in self.distinct_signs():
            effect = weight_of(sign.feature) * sign.weight / _FULL_STRENGTH
            if self._has_strength(sign):
                effects[sign.text] = effect + weight_of(SIGNS) * sign.weight / _FULL_STRENGTH
            elif effect >= _WORTH_SAYING:
                effects[sign.text] = effect
        for trait, text in self.words.items():
            effect = weight_of(trait) * self.traits[trait]
            if effect >= _WORTH_SAYING:
                effects[text] = effect
        return sorted(effects, key=lambda text: -effects[text])


def shape_of(steps: int, calls: int, has_user: bool, *, has_lead: bool = False) -> str:
    """Return a run's shape, since the same evidence means more in one sort of run than in another.

    With next to no calls it is `talk`, or `led` if one agent hands out the work. With calls it is `service` if a user
    takes turns in it, and otherwise `tools`.
    """
    if calls <= steps / 10:
        return "led" if has_lead else "talk"
    return "service" if has_user else "tools"


def weigh(features: Features, weights: Mapping[str, float]) -> float:
    return sum(weights.get(name, 0.0) * value for name, value in features.items())
