"""Telling how another process can get hold of a running app, and what in an app is the agent's."""

from __future__ import annotations

import ast
import contextlib
import inspect
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from blackbox.capture.memory.roots import is_users_module, module_name
from blackbox.engine.scope import within

_FACTORY = re.compile(r"(?:create|make|build|get)_?app(?:lication)?")
_SERVING_PACKAGES = ("starlette.", "fastapi.", "flask.")
_MAX_LAYERS = 50


class Middleware:
    """What the two middlewares have in common. A re-run sends its request to the `app` inside."""

    app: Any
    blackbox_criteria: Any


def _is_script(module: Any) -> bool:
    """Say whether a module is the script, which `multiprocessing` also lists under another name."""
    return module is sys.modules.get("__main__")


def _users_modules() -> list[ModuleType]:
    """Return the user's modules, with a script last, since another process can only import it."""
    modules = [module for _, module in sorted(sys.modules.copy().items(), key=lambda item: _is_script(item[1]))]
    return [
        one for one in modules if type(one) is ModuleType and "__file__" in vars(one) and is_users_module(vars(one))
    ]


def _variables() -> Iterator[tuple[str, Any]]:
    """Yield each variable of the user's modules, as `module:name` with its value."""
    for module in _users_modules():
        for name, value in list(vars(module).items()):
            yield f"{module_name(vars(module))}:{name}", value


def layers_of(app: Any) -> Iterator[Any]:
    """Yield an app and the layers of middleware in it, from the outside in."""
    for _ in range(_MAX_LAYERS):
        yield app
        own = _own_attributes(app)
        inner = [own[name] for name in ("middleware_stack", "wsgi_app", "app") if own.get(name) is not None]
        if type(app) is MethodType:  # Flask's own `wsgi_app`, which is innermost
            yield app.__self__
        if not inner:
            return
        app = inner[0]


def _own_attributes(value: Any) -> dict[str, Any]:
    try:
        attributes: dict[str, Any] = object.__getattribute__(value, "__dict__")  # it wakes no lazy proxy
    except AttributeError:
        return {}
    return attributes


def _is_app(value: Any) -> bool:
    cls = type(value)
    return callable(value) and cls is not FunctionType and not issubclass(cls, type)


def routes_of(app: Any) -> list[Any]:
    """Return the functions that answer an app's requests, as far as its framework is known."""
    found: list[Any] = []
    for layer in layers_of(app):
        own = _own_attributes(layer)
        found += own.get("view_functions", {}).values()
        found += _endpoints_in(own.get("router"), 0)
        if type(layer) is FunctionType:
            found.append(layer)
    return list({id(route): route for route in found}.values())


def parts_of(app: Any) -> dict[str, Any]:
    """Return the user's code in an app: its routes, or if its framework is unknown, all of the user's modules."""
    parts = routes_of(app) or _users_modules()
    return {f"route {index}": part for index, part in enumerate(parts)}


def framework_of(app: Any) -> Any:
    """Return the Starlette or FastAPI app among the layers, which a request knows as its `app`."""
    return next((layer for layer in layers_of(app) if "router" in _own_attributes(layer)), app)


def middleware_in(app: Any) -> Middleware | None:
    for layer in layers_of(app):
        if isinstance(layer, Middleware):
            return layer
        if _own_attributes(layer).get("middleware_stack", ...) is None:  # Starlette builds it for the first request
            layer.middleware_stack = layer.build_middleware_stack()
    return None


def _endpoints_in(router: Any, depth: int) -> Iterator[Any]:
    for route in getattr(router, "routes", ()) if depth < _MAX_LAYERS else ():
        if endpoint := getattr(route, "endpoint", None):
            yield endpoint
        else:
            yield from _endpoints_in(getattr(route, "original_router", route), depth + 1)


def find_app(part: Any) -> tuple[Any, str | None]:
    """Return the app that has this middleware or route, and `module:name` for it or for a function that makes it."""
    factory, holders = None, {}
    for name, value in _variables():
        if _is_app(value) and any(one is part for one in (*layers_of(value), *routes_of(value))):
            holders[name] = value
        if type(value) is FunctionType and _FACTORY.fullmatch(name.partition(":")[2]):
            factory = factory or name
    if not holders:
        return None, factory
    name = min(holders, key=_is_imported_there)
    return holders[name], name


def _is_imported_there(variable: str) -> bool:
    """Say whether a module only imports the app, as a script does that sends it requests when it is run."""
    module, _, name = variable.partition(":")
    namespace = next(vars(one) for one in _users_modules() if module_name(vars(one)) == module)
    with contextlib.suppress(OSError, SyntaxError, ValueError), within(None):
        tree = ast.parse(Path(namespace["__file__"]).read_bytes())
        stored = (node for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
        return not any(node.id == name for node in stored)
    return False


def is_factory(value: Any) -> bool:
    if type(value) is not FunctionType:
        return False
    parameters = inspect.signature(value).parameters.values()
    return all(one.default is not one.empty or one.kind is one.VAR_KEYWORD for one in parameters)


def is_serving() -> bool:
    """Say whether the running code was called by a web framework."""
    has_starlette = "starlette.routing" in sys.modules
    if not has_starlette and "flask" not in sys.modules:
        return False
    frame: FrameType | None = sys._getframe(1)
    while frame:
        module = str(frame.f_globals.get("__name__"))
        # Starlette has a worker thread of anyio's call a route that is not async.
        if module.startswith(_SERVING_PACKAGES) or (has_starlette and frame.f_code.co_qualname == "WorkerThread.run"):
            return True
        frame = frame.f_back
    return False
