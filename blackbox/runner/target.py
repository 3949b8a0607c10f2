"""An agent with its arguments, ready to be called again as it was the first time."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from blackbox.capture.memory.roots import roots_of
from blackbox.capture.web import apps
from blackbox.capture.web.requests import WebRequest, mentioned_by
from blackbox.runner.criteria import Criteria
from blackbox.trace.values.encoding import fields_of, is_record


@dataclass
class Service:
    """The web service that a run is a request to."""

    app: Any
    # How another process finds it, as `module:name`.
    name: str | None
    request: WebRequest | None
    # The agent is the app itself, and not one of its routes.
    is_whole_app: bool = False
    # Returns the route that has answered the request.
    find_route: Callable[[], Any] = lambda: None
    # What an ASGI app's start-up has made for its requests.
    state: dict[str, Any] = field(default_factory=dict)


@dataclass
class Target:
    agent: Callable[..., Any]
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    criteria: Criteria = field(default_factory=Criteria)
    # As it was given: a `Guardian`, True, False or None.
    guardian: Any = None
    # A re-run gets copies of the arguments, unless they are made for it alone, as a test's fixtures are.
    copies_arguments: bool = field(default=True, kw_only=True)
    service: Service | None = field(default=None, kw_only=True)

    @property
    def name(self) -> str:
        agent = self.agent.func if isinstance(self.agent, functools.partial) else self.agent
        return str(getattr(agent, "__name__", type(agent).__name__))

    @property
    def app(self) -> Any:
        if self.service is None:
            return None
        return self.agent if self.service.is_whole_app else self.service.app

    def unjudged(self) -> Target:
        return dataclasses.replace(self, criteria=Criteria())

    def frozen(self) -> Target:
        """Return a copy that the agent's edits to its arguments do not reach. Data is copied, the rest is shared."""
        if not self.copies_arguments:
            return self
        args, kwargs = _copy((self.args, self.kwargs), {})
        return dataclasses.replace(self, args=args, kwargs=kwargs)

    def roots(self) -> dict[str, Any]:
        """Return the objects and modules in which the agent may keep something between runs."""
        service = self.service
        if service is None:
            return roots_of({"self": self.agent}, self.args, self.kwargs)
        agents = apps.parts_of(self.app) if service.is_whole_app else {"self": self.agent}
        return roots_of(agents | {"app": apps.framework_of(self.app), "state": service.state}, self.args, self.kwargs)

    def mentioned(self) -> list[Any]:
        """Return what the run is given, among which may be the key of its conversation."""
        request = self.service and self.service.request
        return [*self.args, *self.kwargs.values(), *(mentioned_by(request) if request else ())]

    def function(self) -> Any:
        """Return the user's function that the run went through."""
        return self.service.find_route() if self.service and self.service.is_whole_app else self.agent


def _copy(value: Any, copies: dict[int, Any]) -> Any:
    cls = type(value)
    if id(value) in copies:
        return copies[id(value)]
    if cls is tuple:
        return tuple(_copy(item, copies) for item in value)
    if not (cls in (list, dict, set, bytearray) or cls.__module__ == "collections" or is_record(cls)):
        return value
    try:
        twin = copies[id(value)] = copy.copy(value)
        if cls is list:
            twin[:] = [_copy(item, copies) for item in twin]
        elif isinstance(twin, dict):
            for key, item in list(twin.items()):
                twin[key] = _copy(item, copies)
        elif is_record(cls):
            for name, item in fields_of(twin).items():
                object.__setattr__(twin, name, _copy(item, copies))
    except Exception:
        return value
    return twin
