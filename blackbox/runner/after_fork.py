"""Making a forked worker fit to run a trial, and sparing the next worker what this one had to load."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from blackbox.capture import numpy_random
from blackbox.capture.revival import reset_thread_pool
from blackbox.trace.user_code import find_class, is_library_file

# After this many workers, there is little left to load.
_WORKERS_TO_LEARN_FROM = 3


class Loaded(NamedTuple):
    """The libraries that a worker had to import, and the SDK's types that it had to build."""

    modules: list[str]
    classes: list[str]


class AfterFork:
    """Is made in the parent, and inherited by each worker."""

    def __init__(self) -> None:
        kinds: tuple[type, ...] = (random.Random, ThreadPoolExecutor)
        if numpy := sys.modules.get("numpy.random"):
            kinds += (numpy.RandomState, numpy.Generator)
        self._inherited = [one for one in gc.get_objects() if issubclass(type(one), kinds)]
        self._modules_at_start: set[str] = set()
        self._learned_from = 0

    def reset(self) -> None:
        """Reseed random generators and reset thread pools in a forked worker, or every trial would be the same."""
        gc.freeze()  # a collection would touch, and so copy, every page of the parent's
        if self._learned_from < _WORKERS_TO_LEARN_FROM:
            self._modules_at_start = set(sys.modules)
        for one in self._inherited:
            with contextlib.suppress(Exception):
                _reset(one)

    def loaded(self) -> Loaded | None:
        """Return what this worker has loaded since it started, if the parent still wants to know."""
        if not self._modules_at_start:
            return None
        modules = []
        for name, module in sys.modules.copy().items():
            path = getattr(module, "__file__", None)
            if name not in self._modules_at_start and path and is_library_file(path):
                modules.append(name)
        return Loaded(modules, _built_pydantic_models())

    def preload(self, loaded: Loaded | None) -> None:
        """Load in the parent what a worker had to load, so that later workers inherit it."""
        if loaded is None:
            return
        self._learned_from += 1
        for name in loaded.modules:
            # Only more of what is loaded already: a library that is new here may do anything on import.
            if name.partition(".")[0] in sys.modules.keys() | sys.stdlib_module_names:
                with contextlib.suppress(Exception):
                    importlib.import_module(name)
        for name in loaded.classes:
            with contextlib.suppress(Exception):
                find_class(name, load=False).model_rebuild(raise_errors=False)  # type: ignore[union-attr]


def _built_pydantic_models() -> list[str]:
    pending = [getattr(sys.modules.get("pydantic.main"), "BaseModel", None)]
    built = []
    while pending and (cls := pending.pop()):
        pending += cls.__subclasses__()
        if vars(cls).get("__pydantic_complete__"):
            built.append(f"{cls.__module__}:{cls.__qualname__}")
    return built


def _reset(one: Any) -> None:
    if isinstance(one, ThreadPoolExecutor):  # its threads were left behind
        reset_thread_pool(one)
    elif not isinstance(one, random.Random):
        numpy_random.reseed(one)
    elif type(one) is random.Random:  # past the hook, which would take this for a seed of the program's
        one.setstate(random.Random().getstate())
    else:
        one.seed(int.from_bytes(os.urandom(4)))
