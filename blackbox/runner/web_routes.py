"""`@agent` on a route of FastAPI, Starlette or Flask: the request that it answers, and what else it is given."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import sys
from typing import Any

from blackbox.capture.web import apps, requests
from blackbox.capture.web.requests import WebRequest
from blackbox.runner.target import Service, Target
from blackbox.store.redaction import Redactor

# By the tag that stands for it in a run's arguments, a class that the framework makes for each request.
_GIVEN = {
    "request": ("starlette.requests", "Request"),
    "response": ("starlette.responses", "Response"),
    "background": ("starlette.background", "BackgroundTasks"),
}
MARK = "<blackbox:web>"


def _tag_of(value: Any) -> str | None:
    for tag, (module, name) in _GIVEN.items():
        if module in sys.modules and isinstance(value, getattr(sys.modules[module], name)):
            return tag
    return None


def _starlette_request(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return next((value for value in (*args, *kwargs.values()) if _tag_of(value) == "request"), None)


async def read_body(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Have the route's Request read its body, which it keeps for the route, so that the run can begin with it."""
    request = _starlette_request(args, kwargs)
    if request is not None and requests.is_worth_waiting_for(requests.from_scope(request.scope, None)):
        with contextlib.suppress(Exception):  # it has been read as a form, or the route will meet the same error
            await request.body()


def service_of(route: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Service | None:
    """Return the app and the request that a function is being called for, if a web framework is calling it."""
    given = _starlette_request(args, kwargs)
    if given is None and not apps.is_serving():
        return None
    app, name = _app_of(route)
    if given is not None:
        return Service(app or given.scope.get("app"), name, _from_starlette(given))
    flask = sys.modules.get("flask")
    if flask and flask.has_request_context():
        request = requests.from_environ(flask.request.environ, None)
        if requests.is_worth_waiting_for(request):
            with contextlib.suppress(Exception):  # the route will meet the same error
                request = requests.with_body(request, flask.request.get_data())
        return Service(flask.current_app._get_current_object(), name, request)
    return Service(app, name, None)


_app_of = functools.lru_cache(maxsize=256)(apps.find_app)


def _from_starlette(given: Any) -> WebRequest:
    # A body that nobody has read yet cannot be read by a route that is not async.
    request = requests.from_scope(given.scope, vars(given).get("_body", b""))
    if "_body" not in vars(given) and not requests.is_worth_waiting_for(request):
        request = requests.with_body(request, None)
    state = {
        name: value for name, value in given.scope.get("state", {}).items() if isinstance(value, str | int | float)
    }
    parameters = {
        name: value if isinstance(value, int | float) else str(value) for name, value in given.path_params.items()
    }
    return dataclasses.replace(request, server=request.server | {"state": state, "path_params": parameters})


def stored_arguments(target: Target, redactor: Redactor) -> tuple[list[Any], dict[str, Any]]:
    """Return a route's arguments without their credentials. One that is made for each request is only named."""
    kwargs = {name: _with_marks(value) for name, value in target.kwargs.items()}
    for name in _credentials_of(target.agent) if kwargs else ():
        if isinstance(value := kwargs.get(name), str):
            kwargs[name] = requests.hide_in_header(name, value, redactor)
    return [_with_marks(value) for value in target.args], kwargs


def _with_marks(value: Any) -> Any:
    tag = _tag_of(value)
    return {MARK: tag} if tag else value


def without_marks(value: Any, scope: dict[str, Any], receive: Any) -> Any:
    tag = _tag_of(value)
    if isinstance(value, dict) and value.keys() == {MARK}:
        tag = value[MARK]
    if tag not in _GIVEN:
        return value
    module, name = _GIVEN[tag]
    cls = getattr(sys.modules[module], name)
    return cls(scope, receive) if tag == "request" else cls()


def _credentials_of(route: Any) -> list[str]:
    """Return the names of the parameters that FastAPI fills from a cookie, or from a header that is a credential."""
    names = []
    for name, parameter in inspect.signature(route).parameters.items():
        sources = {
            type(one).__name__ for one in (parameter.default, *getattr(parameter.annotation, "__metadata__", ()))
        }
        if "Cookie" in sources or ("Header" in sources and requests.is_credential(name)):
            names.append(name)
    return names
