"""A call's arguments by name: those that make its step, and those that its framework has added."""

from __future__ import annotations

import inspect
import json
from typing import Any

from blackbox.capture.finding.asked import AskedCall
from blackbox.trace.content import parse_if_json
from blackbox.trace.user_code import is_users_class

_SCALARS = (str, int, float, bool, type(None))
_PLUMBING = {"config", "callbacks", "run_manager"}


class Arguments:
    def __init__(self, signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._signature = signature
        self._args = args
        self._kwargs = kwargs
        parameters = list(signature.parameters.values())
        self._keywords = next((one.name for one in parameters if one.kind is one.VAR_KEYWORD), "")
        self._receiver = receiver_of(signature)
        self._bound: inspect.BoundArguments | None = None
        # The step's arguments. They are all of them, until `keep_to` says which the model has given.
        self.named = self._bind()
        # The rest, with `self`, by the function's names for them.
        self.hidden: dict[str, Any] = {}
        if self._receiver in self.named:
            self.hidden[self._receiver] = self.named.pop(self._receiver)
        # By a parameter, its value. `named` may have another name for it, or what is inside it.
        self.visible = dict(self.named)
        self._renamed: dict[str, str] = {}
        self._packed_in = ""
        # The object was made from the model's arguments, and its method is called with none.
        self._is_in_receiver = False
        self._leaves_out: set[str] = set()

    @property
    def is_open(self) -> bool:
        """Say whether a change may name arguments that this call does not have."""
        return bool(self._keywords or self._packed_in or self._leaves_out or not self._bound)

    def _bind(self) -> dict[str, Any]:
        try:
            self._bound = self._signature.bind(*self._args, **self._kwargs)
        except TypeError:
            # A model asked for arguments that the tool does not have. That is a step too, and fails as it would have.
            names = [*self._signature.parameters, *map(str, range(len(self._args)))]
            return dict(zip(names, self._args, strict=False)) | self._kwargs
        self._bound.apply_defaults()
        named = dict(self._bound.arguments)
        named |= named.pop(self._keywords, {})
        return named

    def keep_to(self, asked: AskedCall) -> None:
        """Keep as the step's arguments only those that stand for what the model gives."""
        given = asked.arguments if isinstance(asked.arguments, dict) else {}
        offered = {*(asked.parameters or ()), *given}
        own = [name for name in self.named if name in offered]
        receiver = self.hidden.get(self._receiver)
        if not own and given and given.keys() <= getattr(receiver, "__dict__", {}).keys():
            self._is_in_receiver = True
            self.visible = {self._receiver: self.hidden.pop(self._receiver)}
            self.hidden |= self.named
            self.named = {name: value for name, value in vars(receiver).items() if name in offered}
            return
        if not own and (name := self._packed_parameter(asked, offered)):
            self._packed_in, own = name, [name]
        elif not own and (offered or asked.parameters is None):
            own = [name for name, value in self.named.items() if name not in _PLUMBING and _is_plain(value)]
            names = asked.parameters or offered
            if len(own) == len(names) == 1 and type(self.named[own[0]]) in _SCALARS:
                self._renamed = dict.fromkeys(names, own[0])
        elif not asked.is_announced:  # what a loop of the user's adds, such as the customer, is worth seeing
            own = [name for name, value in self.named.items() if name in own or _is_added_by_hand(value, asked)]
        if not asked.has_defaults:
            self._leaves_out = {name for name in own if name not in given} - self.without_defaults().keys()
            own = [name for name in own if name not in self._leaves_out]
        self.visible = {name: self.named[name] for name in own}
        self.hidden |= {name: value for name, value in self.named.items() if name not in own}
        if self._packed_in:
            self.named = dict(parse_if_json(self.visible[self._packed_in] or {}))
        elif self._renamed:
            self.named = {shown: self.visible[name] for shown, name in self._renamed.items()}
        else:
            self.named = dict(self.visible)

    def _packed_parameter(self, asked: AskedCall, offered: set[str]) -> str | None:
        """Return the parameter that has all the model's arguments, as a dict or as JSON text."""
        for name, value in self.named.items():
            inside = parse_if_json(value)
            if type(inside) is not dict or name in _PLUMBING:
                continue
            if isinstance(asked.arguments, dict):
                fits = inside.keys() == asked.arguments.keys()
            else:
                fits = inside.keys() <= offered or (asked.parameters is None and type(value) is str)
            # An empty dict may as well be a framework's state.
            if fits and (inside or type(value) is str or not asked.is_announced):
                return name
        return None

    def with_defaults(self) -> dict[str, Any]:
        return self.named | {name: self.hidden[name] for name in self._leaves_out}

    def without_defaults(self) -> dict[str, Any]:
        defaults = {name: parameter.default for name, parameter in self._signature.parameters.items()}
        return {
            name: value for name, value in self.named.items() if name not in defaults or value is not defaults[name]
        }

    def as_given(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return self._args, self._kwargs

    def changed(self, override: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Lay other values over the step's arguments, and return all in the form that the function takes."""
        self.named |= override
        if self._is_in_receiver:
            vars(self.visible[self._receiver]).update(override)
            return self.as_given()
        values = {self._renamed.get(name, name): value for name, value in self.named.items()}
        if self._packed_in:
            is_text = type(self.visible[self._packed_in]) is str
            values = {self._packed_in: json.dumps(self.named) if is_text else dict(self.named)}
        bound = self._bound
        if bound is None:
            fitting = {name: value for name, value in values.items() if name in self._signature.parameters}
            return (self._args[:1] if self._receiver else ()), fitting
        for name, value in values.items():
            if name in bound.arguments:
                bound.arguments[name] = value
            else:
                bound.arguments[self._keywords][name] = value
        # What was given by keyword stays so, since a decorator may look for it there.
        later = list(self._signature.parameters.values())[len(self._args) :]
        by_keyword = [one.name for one in later if one.kind is one.POSITIONAL_OR_KEYWORD]
        kwargs = {name: bound.arguments[name] for name in by_keyword} | bound.kwargs
        return bound.args[: len(bound.args) - len(by_keyword)], kwargs


def receiver_of(signature: inspect.Signature) -> str:
    """Return the name of a method's `self` or `cls`. For a function it is empty."""
    first = next(iter(signature.parameters), "")
    return first if first in ("self", "cls") else ""


def _is_plain(value: Any) -> bool:
    return type(value) in (*_SCALARS, list, dict, tuple) or is_users_class(type(value))


def _is_added_by_hand(value: Any, asked: AskedCall) -> bool:
    return type(value) in _SCALARS and value is not None and value != asked.id
