"""Bringing the user's code up to date with the patches, where it picked a function up before they were in place.

Patching `time.time` does nothing for a module that has run `from time import time`, nor for a field whose
`default_factory` is `datetime.now`, nor for such a column of SQLAlchemy's.
The same holds the other way round when the patches are undone.
"""

from __future__ import annotations

import contextlib
import gc
import sys
import types
from collections.abc import Iterable
from typing import Any

from blackbox.trace.times import CALENDAR
from blackbox.trace.user_code import is_users


def rebind_users_code(changes: Iterable[tuple[Any, Any]]) -> None:
    """Give the user's modules the new function of each pair wherever they hold the old one."""
    rebinder = _Rebinder(changes)
    for module in list(sys.modules.values()):
        if isinstance(module, types.ModuleType) and is_users(vars(module)):
            rebinder.rebind_module(vars(module))
    if default := getattr(sys.modules.get("sqlalchemy.sql.schema"), "CallableColumnDefault", None):
        for one in gc.get_referrers(default):
            if type(one) is default and type(one.arg) is types.FunctionType:
                rebinder.rebind_cells(one.arg)


class _Rebinder:
    def __init__(self, changes: Iterable[tuple[Any, Any]]) -> None:
        # By id, since the user's values cannot all be hashed or safely compared.
        self._changes = {id(old): new for old, new in changes if callable(old) and old is not new}

    def rebind_module(self, namespace: dict[str, Any]) -> None:
        classes = []
        for name, value in list(namespace.items()):
            if (latest := self._latest(value)) is not value:
                namespace[name] = latest
            elif type(value) is types.FunctionType:
                self._rebind_function(value)
            elif issubclass(type(value), type) and value.__module__ == namespace.get("__name__"):
                classes.append(value)
        for cls in classes:
            for member in vars(cls).values():
                if type(member) is types.FunctionType:
                    self._rebind_function(member)
        self._rebind_pydantic_models([cls for cls in classes if vars(cls).get("__pydantic_fields__")])

    def _latest(self, value: Any) -> Any:
        while id(value) in self._changes:  # one function may have several patches
            value = self._changes[id(value)]
        # A method such as `datetime.now` is bound afresh each time, so it cannot be known by its id.
        is_method = type(value) is types.BuiltinMethodType and value.__name__ in ("now", "utcnow", "today")
        if is_method and value.__self__ in CALENDAR:
            return getattr(value.__self__, value.__name__)
        return value

    def _rebind_function(self, function: types.FunctionType) -> None:
        if function.__defaults__:
            function.__defaults__ = tuple(map(self._latest, function.__defaults__))
        if function.__name__ == "__init__":  # that of a dataclass keeps the default factories in its closure
            self.rebind_cells(function)

    def rebind_cells(self, function: types.FunctionType) -> None:
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # the cell is empty
                cell.cell_contents = self._latest(cell.cell_contents)

    def _rebind_pydantic_models(self, models: list[Any]) -> None:
        changed = False
        for model in models:
            for field in model.__pydantic_fields__.values():
                if (latest := self._latest(field.default_factory)) is not field.default_factory:
                    field.default_factory = latest
                    changed = True
        if changed:  # all of them, since one model has the schemas of others compiled into its own
            for model in models:
                with contextlib.suppress(Exception):
                    model.model_rebuild(force=True)
