"""Changing or removing a setting where it gets its value."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterator
from typing import Any

from blackbox.engine.rewrites import SetParameter
from blackbox.fixing.drafts.cutting import cut_entry, node_at, replace
from blackbox.source.lookup.bindings import plain_name
from blackbox.source.lookup.modules import Module
from blackbox.source.lookup.passage import Span
from blackbox.trace.copies import is_number

# By plain name, a value with which a setting does nothing, for where it cannot be left out.
_NEUTRAL: dict[str, Any] = {
    "toolchoice": "auto",
    "functioncall": "auto",
    "stop": [],
    "stopsequences": [],
    "topp": 1,
    "frequencypenalty": 0,
    "presencepenalty": 0,
    "logitbias": {},
    "paralleltoolcalls": True,
}
_NUMBER = re.compile(r"-?[\d_]*\.?\d+(?:[eE][-+]?\d+)?")


def with_setting(path: str, text: str, span: Span, rewrite: SetParameter) -> Iterator[tuple[str, str]]:
    """Yield the ways to make the change, the tidiest first, each in words and as the file's text."""
    name = rewrite.path[-1]
    wanted = [rewrite.new]
    if rewrite.new is None:
        if not path.endswith(".py") or _is_optional(Module(path, text), span):
            yield f"remove `{name}`", cut_entry(text, span)
        if plain_name(name) in _NEUTRAL:
            # An empty list of stop sequences is refused by some providers, where null is not.
            neutral = _NEUTRAL[plain_name(name)]
            wanted = [None, neutral] if neutral == [] else [neutral, None]
    for value in wanted:
        yield f"set `{name}` to {json.dumps(value)}", with_value(path, text, span, rewrite.old, value)


def with_value(path: str, text: str, span: Span, old: Any, new: Any) -> str:
    """Return the text with a new value in the place of the old, spelled as that was: in its quotes, with its prefix."""
    written = text[span.start : span.end]
    if is_number(old) and is_number(new) and _NUMBER.search(written):
        return replace(text, span, _NUMBER.sub(str(new), written, count=1))
    if isinstance(old, str) and isinstance(new, str) and old in written:
        return replace(text, span, written.replace(old, json.dumps(new)[1:-1]))
    if path.endswith(".py") and not isinstance(new, str):
        return replace(text, span, repr(new))
    return replace(text, span, json.dumps(new))


def _is_optional(module: Module, span: Span) -> bool:
    """Say whether the value is that of a keyword or of a key, which can go with it."""
    node = node_at(module, span)
    return node is not None and isinstance(module.parents[node], ast.keyword | ast.Dict)
