"""Finding where a parameter of a request gets its value."""

from __future__ import annotations

import ast
import re
from typing import Any

from blackbox.source.lookup.bindings import Binding, Bindings, Origin, Search, bindings_in, calls_at, plain_name
from blackbox.source.lookup.index import index_of, only_best
from blackbox.source.lookup.modules import Program, is_test_file
from blackbox.source.lookup.passage import Passage
from blackbox.trace.source import Site, Snapshot
from blackbox.trace.step import Step

# The plain names that providers and frameworks have for one setting.
_SYNONYMS = (
    {"maxtokens", "maxcompletiontokens", "maxoutputtokens", "maxtokenstosample", "maxnewtokens", "numpredict"},
    {"stop", "stopsequences", "stopwords"},
    {"model", "modelname", "modelid", "llm", "deploymentname", "azuredeployment"},
    {"toolchoice", "functionchoice"},
    {"reasoningeffort", "effort"},
    {"budgettokens", "thinkingbudget"},
    {"seed", "randomseed"},
)


def find_setting(snapshot: Snapshot, name: str, value: Any, near: Step | None = None) -> Passage | None:
    """Return where a request's parameter gets this value, or None if that is unknown. `near` is a step that had it."""
    index = index_of(snapshot)
    name = plain_name(name.rpartition(".")[2])
    names = next((group for group in _SYNONYMS if name in group), {name})
    stack = near.stack if near else []
    search = Search(index.bindings, stack)
    # What the call itself passes decides. A framework has its settings from elsewhere.
    given = _given_at(index.program, stack[0], names) if stack else []
    for binding in given or _first_arguments(index.bindings, names):
        search.follow_binding(binding)
    for one in () if given else sorted(names):
        search.follow_name(one)

    places: dict[Passage, Origin] = {}
    for origin in sorted(search.origins, key=lambda origin: (not origin.is_default, origin.shared_names)):
        if _is_same(origin.value, value, names):
            places[Passage.at(snapshot, origin.file, origin.span.start, [origin.span], None)] = origin

    def merit(passage: Passage) -> tuple[int, ...]:
        distance = index.program.distance(stack, passage.file, passage.site.line)
        # A file of settings is in the snapshot because it was read.
        is_reached = distance is not None or not stack or passage.file not in index.program.modules
        origin = places[passage]
        nearness = -len(stack) if distance is None else -distance
        return not is_test_file(passage.file), is_reached, not origin.is_default, origin.shared_names, nearness

    return only_best(list(places), merit)


def _given_at(program: Program, site: Site, names: set[str]) -> list[Binding]:
    module = program.modules.get(site.file)
    if module is None:
        return []
    return [one for call in calls_at(module, site.line) for name, one in bindings_in(module, call) if name in names]


def _first_arguments(bindings: Bindings, names: set[str]) -> list[Binding]:
    """Return what may name a model without a keyword, as in `Agent("openai:gpt-4o")`."""
    if "model" not in names:
        return []
    makers = [
        calls for name, calls in bindings.calls.items() if re.search(r"(?i)agent|model|chat|llm|^lm$", name or "")
    ]
    arguments = [(module, call.args[0]) for calls in makers for module, call in calls if call.args]
    return [Binding(module, argument) for module, argument in arguments if not isinstance(argument, ast.Starred)]


def _is_same(written: Any, sent: Any, names: set[str]) -> bool:
    """Say whether a value in the source is the one that was sent, as SDKs and frameworks pass it on."""
    if isinstance(written, tuple):
        written = list(written)
    if written == sent:
        return isinstance(written, bool) == isinstance(sent, bool)
    if not isinstance(written, str):
        return False
    if isinstance(sent, int | float):  # from a variable's default or an INI file
        return re.fullmatch(r"-?\d*\.?\d+", written) is not None and float(written) == sent
    if "model" in names:
        return isinstance(sent, str) and written.endswith((f":{sent}", f"/{sent}"))
    if "toolchoice" in names:
        if isinstance(sent, dict):
            function = sent.get("function")
            sent = (function if isinstance(function, dict) else sent).get("name") or sent.get("type")
        return written == sent or (written in ("any", "required") and sent in ("any", "required"))
    return bool(sent == [written])
