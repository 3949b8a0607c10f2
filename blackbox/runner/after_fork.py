"""What a forked worker has to put right, and what the next one can be spared."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import queue
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from blackbox.trace.user_code import find_class, is_library_file

Gained = tuple[list[str], list[str]]


class AfterFork:
    def __init__(self) -> None:
        kinds: tuple[type, ...] = (random.Random, ThreadPoolExecutor)
        if numpy := sys.modules.get("numpy.random"):
            kinds += (numpy.RandomState, numpy.Generator)
        self._inherited = [one for one in gc.get_objects() if issubclass(type(one), kinds)]
        self._modules: set[str] = set()
        self._lessons = 0

    def wake(self) -> None:
        """In a new worker. Copies of one random generator would make every trial the same trial."""
        gc.freeze()
        self._modules = set(sys.modules) if self._lessons < 3 else set()
        for one in self._inherited:
            with contextlib.suppress(Exception):
                _renew(one)

    def gained(self) -> Gained | None:
        """The libraries that this worker had to import, and the SDK's types that it had to build."""
        if not self._modules:
            return None
        new = {name: getattr(module, "__file__", None) for name, module in sys.modules.copy().items()}
        modules = [name for name, path in new.items() if name not in self._modules and path and is_library_file(path)]
        pending, built = [getattr(sys.modules.get("pydantic.main"), "BaseModel", None)], []
        while pending and (cls := pending.pop()):
            pending += cls.__subclasses__()
            if vars(cls).get("__pydantic_complete__"):
                built.append(f"{cls.__module__}:{cls.__qualname__}")
        return modules, built

    def take_in(self, gained: Gained | None) -> None:
        if gained is None:
            return
        self._lessons += 1
        for name in gained[0]:
            # Only more of what is loaded already: a library that is new here may do anything on import.
            if name.partition(".")[0] in sys.modules.keys() | sys.stdlib_module_names:
                with contextlib.suppress(Exception):
                    importlib.import_module(name)
        for name in gained[1]:
            with contextlib.suppress(Exception):
                find_class(name, load=False).model_rebuild(raise_errors=False)  # type: ignore[union-attr]


def _renew(one: Any) -> None:
    if isinstance(one, ThreadPoolExecutor):  # its threads were left behind
        vars(one).update(_threads=set(), _idle_semaphore=threading.Semaphore(0), _work_queue=queue.SimpleQueue())
    elif hasattr(one, "bit_generator"):
        one.bit_generator.state = type(one.bit_generator)().state
    else:
        one.seed(int.from_bytes(os.urandom(4)))
