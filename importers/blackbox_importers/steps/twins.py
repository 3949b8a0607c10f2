"""Spans that two instrumentors wrote side by side for one call.

With both LangChain and the OpenAI client instrumented, a call often leaves two spans, and neither is the other's
parent. They are one call if they cover the same time and have the same id. Without an id on both, they must be written
in different ways and contradict each other in nothing. One instrumentor writes one span for a call, so two spans that
are written alike are two calls, however equal: parallel samples often are.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any

from blackbox.trace.content import loads
from blackbox.trace.pairing import fit
from blackbox.trace.providers.neutral import text_of
from blackbox_importers.nodes import Node
from blackbox_importers.payloads import arguments_of, parse_loosely, result_of
from blackbox_importers.sources import fill_gaps

# The share of a span's time that the other must cover. Clocks are rounded, and a stream's span may end late.
_COVERED = 0.8
_MAX_AT_ONCE = 256
# Ids that a framework makes up for a response, which say nothing about the provider's.
_FRAMEWORK_IDS = ("run-", "lc_run", "aitxt-", "aiobj-")
_MODEL_VERSION = re.compile(r"[-@:](\d{4}-?\d\d-?\d\d|\d{3,4}|latest)$")


class _Account:
    """What one span says about a call, in a form that is the same whoever wrote it."""

    def __init__(self, node: Node, position: int) -> None:
        self.node = node
        self.position = position
        self.start, self.end = node.start or 0, node.end or 0
        self.is_model = node.kind in ("model", "embedding")
        self.key = "" if self.is_model and node.key.startswith(_FRAMEWORK_IDS) else node.key
        self.tokens = node.usage if node.usage and any(node.usage) else None

    @functools.cached_property
    def style(self) -> tuple[Any, ...]:
        """Return what all the spans of one instrumentor have in common, for one model or tool."""
        node = self.node
        name = re.sub(r"\d+", "", node.name)
        return node.kind, name, node.setting, node.label, node.provider, bool(node.key), bool(self.tokens)

    @functools.cached_property
    def content(self) -> dict[str, Any]:
        """Return the parts of a model's request and reply that the span has whole."""
        node = self.node
        parts = dict(loads(node.params or b"{}"))
        if node.damage:
            return parts
        messages = list(map(loads, node.messages or ()))
        for role in ("system", "user", "tool"):
            if texts := [_said(message) for message in messages if message["role"] == role]:
                parts[role] = texts
        if node.reply:
            reply = loads(node.reply)
            functions = [call["function"] for call in reply.get("tool_calls", ())]
            if calls := [(function["name"], parse_loosely(function["arguments"])) for function in functions]:
                parts["calls"] = calls
            if words := _said(reply):
                parts["reply"] = words
        return parts

    @functools.cached_property
    def models(self) -> set[str]:
        """Return the names of its model, without their provider and their date."""
        names = (name.lower().rpartition("/")[2] for name in (self.node.label, self.node.answered_by) if name)
        prefix = f"{self.node.provider.lower()}:"
        return {_MODEL_VERSION.sub("", name.removeprefix(prefix).removeprefix("openai:")) for name in names}


def _said(message: dict[str, Any]) -> Any:
    return parse_loosely(text_of(message["content"]).strip())


def find_twins(nodes: list[Node]) -> list[list[Node]]:
    """Return the spans of each call, in the order given. The first of a call's spans is the one to keep."""
    if not _any_overlap(nodes):
        return [[node] for node in nodes]
    accounts = [_Account(node, position) for position, node in enumerate(nodes)]
    groups = {account: [account] for account in accounts}
    pairs = [(evidence, one, other) for one, other in _concurrent(accounts) if (evidence := _evidence(one, other))]
    # The surest pairs go first, so that each of several parallel calls finds its own twin.
    for _, one, other in sorted(pairs, key=lambda pair: pair[0], reverse=True):
        first, second = groups[one], groups[other]
        if first is not second and all(_evidence(mine, theirs) for mine in first for theirs in second):
            first += second
            groups.update(dict.fromkeys(second, first))
    distinct = {id(group): group for group in groups.values()}
    return [[account.node for account in sorted(group, key=_preference)] for group in distinct.values()]


def _any_overlap(nodes: list[Node]) -> bool:
    times = sorted([(node.start, node.end) for node in nodes if node.start and node.end])
    return any(first[1] > second[0] or first[0] == second[0] for first, second in itertools.pairwise(times))


def _preference(account: _Account) -> tuple[Any, ...]:
    """Order a call's spans as if they were nested: a model's inner one comes first, and a tool's outer one."""
    seconds = account.end - account.start
    return not account.node.kind, bool(account.node.damage), seconds if account.is_model else -seconds, account.position


def _concurrent(accounts: list[_Account]) -> Iterator[tuple[_Account, _Account]]:
    running: list[_Account] = []
    for account in sorted((one for one in accounts if one.start and one.end), key=lambda one: one.start):
        running = [other for other in running[-_MAX_AT_ONCE:] if other.end > account.start]
        yield from ((other, account) for other in running)
        running.append(account)


def _evidence(one: _Account, other: _Account) -> tuple[float, ...] | None:
    """Return how sure it is that two spans are one call, or None if they are not."""
    has_ids = bool(one.key and other.key)
    if one.is_model != other.is_model or (has_ids and one.key != other.key):
        return None
    is_alike = one.style == other.style
    together = min(one.end, other.end) - max(one.start, other.start)
    shorter, longer = sorted((one.end - one.start, other.end - other.start))
    if not has_ids and (is_alike or together < _COVERED * shorter):
        return None
    compare = _compare_model_calls if one.is_model else _compare_tool_calls
    compared = compare(one, other, has_ids)
    if compared is None:
        return None
    # Test servers and caches use an id again, so one instrumentor's spans must also agree.
    if not all(compared) and (is_alike or (one.is_model and not has_ids)):
        return None
    closeness = together / max(longer, 1)
    if not (has_ids or compared) and (one.node.setting == other.node.setting or closeness < _COVERED):
        return None
    return has_ids, all(compared), closeness


def _compare_model_calls(one: _Account, other: _Account, has_ids: bool) -> list[bool] | None:
    """Return whether they agree, for each thing that both have. None means that they cannot be one call."""
    if one.node.kind != other.node.kind or bool(one.node.error) != bool(other.node.error):
        return None
    if not has_ids and one.models and other.models and one.models.isdisjoint(other.models):
        return None
    compared = [one.content[part] == other.content[part] for part in one.content.keys() & other.content.keys()]
    if one.tokens and other.tokens:
        # Some count cached tokens as input and some do not.
        if one.tokens[1] != other.tokens[1]:
            return None
        compared.append(bool(one.tokens[2] or other.tokens[2]) or one.tokens[0] == other.tokens[0])
    return compared


def _compare_tool_calls(one: _Account, other: _Account, has_ids: bool) -> list[bool] | None:
    mine, theirs = one.node, other.node
    kinds = {mine.kind, theirs.kind} - {""}
    if len(kinds) != 1 or not _has_same_name(mine, theirs) or _arguments_differ(mine, theirs):
        return None
    compared = [True] if mine.input and theirs.input else []
    if mine.output and theirs.output:
        compared.append(not _results_differ(mine, theirs))
    return compared


def is_same_tool_call(outer: Node, inner: Node) -> bool:
    """Say whether a tool's span only wraps the one inside it. A sub-agent may call the very tool that it runs in."""
    if not _has_same_name(outer, inner):
        return False
    if outer.key and inner.key:
        return outer.key == inner.key or not _arguments_differ(outer, inner)
    return not (_arguments_differ(outer, inner) and _results_differ(outer, inner))


def _has_same_name(one: Node, other: Node) -> bool:
    if one.key and one.key == other.key:  # one may have its server's name in front
        return one.label in other.label or other.label in one.label
    return one.label == other.label


def _arguments_differ(one: Node, other: Node) -> bool:
    if not (one.input and other.input):
        return False
    mine = arguments_of(loads(one.input), None)
    theirs = arguments_of(loads(other.input), mine)
    return fit(arguments_of(loads(one.input), theirs), theirs).arguments < 0


def _results_differ(one: Node, other: Node) -> bool:
    if not (one.output and other.output):
        return False
    return bool(parse_loosely(result_of(loads(one.output))) != parse_loosely(result_of(loads(other.output))))


def merge(node: Node, other: Node) -> None:
    """Give a call's span what only another of its spans has. A usage of zero is what some write for none."""
    if other.usage and not any(node.usage or ()):
        node.usage = other.usage
    fill_gaps(node, other)
