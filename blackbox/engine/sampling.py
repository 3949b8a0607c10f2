"""The sampling settings of a request. Requests with one seed get one reply, so trials that kept it would be copies."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

_SEED_NAMES = ("seed", "random_seed", "randomSeed")
# Where Gemini, Ollama, Bedrock and Hugging Face keep their settings.
_GROUPS = ("generationConfig", "generation_config", "options", "additionalModelRequestFields", "parameters")


def with_fresh_seed(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return what to lay over a request's parameters to draw its seed anew. That is nothing if it has none."""
    override: dict[str, Any] = {}
    for name in _SEED_NAMES:
        if params.get(name) is not None:
            override[name] = int.from_bytes(os.urandom(4)) >> 1  # some providers take only a signed 32-bit number
    for name in _GROUPS:
        if isinstance(group := params.get(name), dict) and (inner := with_fresh_seed(group)):
            override[name] = group | inner
    return override


def setting_in(params: Mapping[str, Any], name: str) -> Any:
    """Return a sampling setting of the request, wherever its provider keeps it."""
    groups = [params, *(params.get(group) for group in (*_GROUPS, "inferenceConfig"))]
    return next((group[name] for group in groups if isinstance(group, Mapping) and name in group), None)
