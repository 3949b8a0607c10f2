"""Keeping from the provider what the agent's code may have left out on purpose."""

from __future__ import annotations

import re

from blackbox.engine.rewrites.base import Params, map_prompts, prompt_texts
from blackbox.store.secrets import PLACEHOLDER

_ADDRESS = r"\b[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+"
# As long as the number of a telephone, a card or an account. A date or an amount has fewer digits.
_LONG_NUMBER = r"(?<![\w.])(?!\d{4}-\d\d-\d\d\b)(?:[A-Z]{2}|\+)?\d(?:[ -]?\d){8,}(?!\w|\.\d)"
_PRIVATE = re.compile(f"{PLACEHOLDER.pattern}|{_ADDRESS}|{_LONG_NUMBER}")


def without_private_values(rewritten: Params, sent: list[Params]) -> Params:
    """Mask each secret, e-mail address and long number in a rewritten request that the agent has not itself sent."""
    known = "\n".join({text for params in sent for text in prompt_texts(params)})

    def mask(match: re.Match[str]) -> str:
        return match[0] if match[0] in known else "[withheld]"

    return map_prompts(rewritten, lambda text: text if text in known else _PRIVATE.sub(mask, text))
