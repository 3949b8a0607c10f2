"""Settles a tool's effect from what its code, the settings and its name say."""

from __future__ import annotations

from blackbox.config.settings import Settings
from blackbox.trace.effects import guess
from blackbox.trace.run import Trace


def effect_of(name: str, declared: str | None, settings: Settings, hint: str | None = None) -> tuple[str, str]:
    """Return the tool's effect and its basis.

    The basis is `declared` in the code, `configured` in blackbox.toml, `hinted` by the tool's own description, or
    `guessed` from its name.
    """
    if declared:
        return declared, "declared"
    if name in settings.effects:
        return settings.effects[name], "configured"
    # A hint that it writes does not say whether it pays.
    if hint == "read" or (hint and guess(name) != "money"):
        return hint, "hinted"
    return guess(name), "guessed"


def credible_hint(name: str, claimed: str) -> str | None:
    """Return the effect that a server claims for its tool, unless the tool's name says that it pays."""
    return None if guess(name) == "money" else claimed


def correct(trace: Trace, settings: Settings) -> None:
    """Give a recording's steps the effects that the user has set since."""
    for step in trace.steps:
        if step.name in settings.effects and step.effect_basis in ("guessed", "hinted", "configured"):
            step.effect, step.effect_basis = settings.effects[step.name], "configured"
