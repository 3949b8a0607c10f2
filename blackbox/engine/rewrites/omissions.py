"""Leaving one part of what a model reads out of every request."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from blackbox.engine.rewrites.base import Params, Rewrite, map_prompts
from blackbox.trace.content import parse_if_json
from blackbox.trace.copies import spellings
from blackbox.trace.step import Step

# Providers refuse a message that is blank.
_NOTHING = "-"


class LeaveOutText(Rewrite, frozen=True):
    text: str

    def request(self, api: str, params: Params, earlier: Sequence[Step]) -> Params:
        return map_prompts(params, self._remove, tools=True)

    def _remove(self, text: str) -> str:
        shorter = text
        for spelled in spellings(self.text):
            shorter = shorter.replace(f"{spelled} ", "").replace(spelled, "")
        if shorter != text and not shorter.strip():
            return _NOTHING
        return shorter


class LeaveOutEntry(Rewrite, frozen=True):
    """Leaves a field, or with no `key` an item of a list, out of each message that is JSON."""

    key: str | None
    value: Any

    def request(self, api: str, params: Params, earlier: Sequence[Step]) -> Params:
        return map_prompts(params, self._remove)

    def _remove(self, text: str) -> str:
        tree = parse_if_json(text)
        shorter = self._without(tree)
        return text if shorter == tree else json.dumps(shorter, ensure_ascii=text.isascii())

    def _without(self, tree: Any) -> Any:
        if isinstance(tree, list):
            return [self._without(item) for item in tree if (None, item) != (self.key, self.value)]
        if isinstance(tree, dict):
            return {key: self._without(item) for key, item in tree.items() if (key, item) != (self.key, self.value)}
        return tree
