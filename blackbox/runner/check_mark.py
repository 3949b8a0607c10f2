"""A mark of how a run is judged, which two hosts compare to tell whether a change of the source reaches the check."""

from __future__ import annotations

import hashlib
from types import ModuleType

from blackbox.runner.rerun import Executor
from blackbox.source.outline import outline
from blackbox.trace.content import dumps


def mark_of_check(executor: Executor) -> str:
    """Return a hash of the expected value, and of all the user's code and data that the check can reach."""
    criteria = executor.target.criteria
    return hashlib.sha256(dumps(criteria.to_json()) + outline(criteria.check)).hexdigest()


def share_state(of_check: dict[str, ModuleType], of_agent: dict[str, ModuleType]) -> None:
    """Give the modules that a check was loaded from the agent's own objects, wherever the two versions are alike.

    So a check that was loaded apart still sees a list that the agent adds to, and knows the class of its output.
    """
    shared = []
    for module in of_check.keys() & of_agent.keys():
        own, agents = vars(of_check[module]), vars(of_agent[module])
        for name in own.keys() & agents.keys():
            is_candidate = not (name.startswith("__") or isinstance(own[name], ModuleType) or own[name] is agents[name])
            if is_candidate and outline(own[name]) == outline(agents[name]):
                shared.append((own, name, agents[name]))
    for own, name, value in shared:
        own[name] = value
