"""How a run was started, written down so that another process can find its agent."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
import threading
import time
import weakref
from collections import Counter
from pathlib import Path
from typing import Any

from blackbox.capture.memory.roots import module_name
from blackbox.capture.web import requests
from blackbox.engine import load_time, zones
from blackbox.engine.process_wide import process_wide
from blackbox.engine.scope import trio_task
from blackbox.runner import web_routes
from blackbox.runner.target import Service, Target
from blackbox.store import owners
from blackbox.store.environment import current_environment
from blackbox.store.redaction import Redactor
from blackbox.trace import values
from blackbox.trace.content import Blob
from blackbox.trace.user_code import attribute, is_library_file

# Where the SDKs send their calls. A re-run that lacks one gets the run's own, and so never another provider.
_ENDPOINTS: tuple[str, ...]
_ENDPOINTS = ("OPENAI_BASE_URL", "OPENAI_API_BASE", "ANTHROPIC_BASE_URL", "AZURE_OPENAI_ENDPOINT", "OPENAI_API_VERSION")
_ENDPOINTS += ("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME")
_parameters: weakref.WeakKeyDictionary[Any, list[str]] = weakref.WeakKeyDictionary()


def reference(function: Any) -> str | None:
    """Return `module:name`, if looking that up gives this function or a decorator's wrapper around it."""
    module, name = getattr(function, "__module__", None), getattr(function, "__qualname__", None)
    if not isinstance(module, str) or not isinstance(name, str) or module not in sys.modules:
        return None
    found = attribute(sys.modules[module], name)
    same = found == function or getattr(found, "__wrapped__", None) is function
    return f"{module}:{name}" if same else None


def _reference_by_variable(agent: Any) -> str | None:
    """Return `module:variable.method` for a method whose object is a variable of its own module, or of the script."""
    if not inspect.ismethod(agent):
        return None
    for module in (type(agent.__self__).__module__, "__main__"):
        for name, value in list(getattr(sys.modules.get(module), "__dict__", {}).items()):
            if value is agent.__self__:
                return f"{module}:{name}.{agent.__name__}"
    return None


def describe(target: Target, store: Path) -> dict[str, Any]:
    """Return the origin of a run of this target, not yet redacted."""
    main = sys.modules.get("__main__")
    script = getattr(main, "__file__", None)
    spec = getattr(main, "__spec__", None)
    if not isinstance(script, str) or is_library_file(os.path.abspath(script)) or not os.path.isfile(script):
        script = None  # a notebook, a prompt, or a runner such as pytest
    environment = current_environment()
    try:
        folder = os.getcwd()
    except OSError:
        folder = str(store.parent)
    origin = {
        "agent": reference(target.agent),
        "instance": _reference_by_variable(target.agent),
        "function": target.name,
        "check": _where_check_is(target),
        "script": script and os.path.abspath(script),
        "module": spec.name if script and spec else None,
        "argv": sys.argv[1:] if script else [],
        "folder": folder,
        "store": str(store),
        "path": _users_path(tuple(sys.path), folder),
        "python": sys.executable,
        "process": owners.this_process(),
        "endpoints": {name: environment.variables[name] for name in _ENDPOINTS if name in environment.variables},
        "instrumented": process_wide.instrumented,
        "loaded": load_time.of_this_process(),
        "zone": zones.of_this_process(time.time()),
        "runs_apps": True,
        "trio": trio_task() is not None,
        "all_clients": True,
        "keys": environment.secret_names,
    }
    if target.service:
        origin |= _of_service(target.service, origin, module_name(vars(main)) if script else None)
    return origin


@functools.lru_cache(maxsize=4)
def _users_path(entries: tuple[str, ...], folder: str) -> list[str]:
    """Return the entries of `sys.path` that are no library's, as they are from this working folder."""
    paths = [os.path.normpath(os.path.join(folder, entry)) for entry in entries]
    return [path for path in paths if not is_library_file(path + os.sep)]


def _of_service(service: Service, origin: dict[str, Any], main: str | None) -> dict[str, Any]:
    """Return what differs for a request. Its script would start a server, so a re-run imports that as a module."""
    changes: dict[str, Any] = {"script": None, "module": None, "argv": [], "app": service.name, "main": main}
    for role in ("agent", "check"):
        if main and (origin[role] or "").startswith("__main__:"):
            changes[role] = main + origin[role].removeprefix("__main__")
    if service.is_whole_app:
        changes |= {"agent": service.name, "check": origin["check"] and "decorator"}
    return changes


def _where_check_is(target: Target) -> str | None:
    check = target.criteria.check
    if check is None:
        return None
    if check is decorators_check(target.agent):
        return "decorator"
    return reference(check) or "inline"


def decorators_check(agent: Any) -> Any:
    """Return the check that `@agent` gave the function, if any."""
    return getattr(getattr(agent, "blackbox_criteria", None), "check", None)


def encode_arguments(target: Target, redactor: Redactor) -> tuple[Blob, bool]:
    """Return the agent's arguments as they are stored, and whether they can be rebuilt from that."""
    args, kwargs, service = list(target.args), target.kwargs, {}
    if target.service:
        request = target.service.request
        service = {
            "whole_app": target.service.is_whole_app,
            "request": request and requests.to_stored(request, redactor),
        }
        args, kwargs = web_routes.stored_arguments(target, redactor)
    tree, opaque = values.snapshot({"args": args, "kwargs": kwargs})
    if service:
        tree["service"] = service
    with contextlib.suppress(TypeError, ValueError):
        for name, value in zip(_parameter_names(target.agent), target.args, strict=False):
            redactor.learn_field(name, value)
    clean = redactor.redact(tree)
    blob = Blob.of(clean)
    return blob, not opaque and clean is tree and not (service and b"<secret" in blob.data)


def _parameter_names(agent: Any) -> list[str]:
    if not inspect.isfunction(agent):
        return list(inspect.signature(agent).parameters)
    if agent not in _parameters:
        _parameters[agent] = list(inspect.signature(agent).parameters)
    return _parameters[agent]


class CallCounter:
    """Counts a process's calls of `run`, by which the same call is known when its script runs again."""

    def __init__(self) -> None:
        self._counts: Counter[Any] = Counter()
        self._lock = threading.Lock()

    def count(self, function: str, arguments: Blob) -> dict[str, int]:
        keys = {"overall": None, "of_agent": function, "with_arguments": (function, arguments.hash)}
        with self._lock:
            counts = {name: self._counts[key] for name, key in keys.items()}
            self._counts.update(key for key in keys.values() if key in self._counts or len(self._counts) < 10_000)
        return counts | {"main_thread": threading.current_thread() is threading.main_thread()}
