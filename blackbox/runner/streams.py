"""Keeping a confined process's prints and prompts where the caller has them, as in a notebook or under a test runner.

The real standard streams are simply shared. A stream that is only an object in the caller's memory is written for the
child by the caller.
"""

from __future__ import annotations

import builtins
import contextlib
import io
import os
import sys
from typing import Any

from blackbox.runner.line import ToParent

_OUTPUTS = {"stdout": 1, "stderr": 2}


def pass_to_parent(parent: ToParent) -> None:
    for name, descriptor in _OUTPUTS.items():
        stream = getattr(sys, name)
        if stream is not None and stream not in (sys.__stdout__, sys.__stderr__):
            _pass_output(parent, name, descriptor, stream)
    if shell := _notebook():

        def display(*args: Any, **kwargs: Any) -> None:
            if parent.is_ours:
                parent.send("display", (args, kwargs))

        shell.display_pub.publish = display
    has_own_prompt = getattr(builtins.input, "__module__", None) != "builtins"
    if sys.stdin is not sys.__stdin__ or has_own_prompt:
        sys.stdin = ParentsInput(lambda: parent.ask("input", ""))

        def prompt(text: object = "") -> str:
            line: str = parent.ask("input", str(text))
            if not line:
                raise EOFError
            return line.removesuffix("\n")

        vars(builtins)["input"] = prompt


def _notebook() -> Any:
    """Return IPython's shell, if this process runs one."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def _pass_output(parent: ToParent, name: str, descriptor: int, stream: Any) -> None:
    def write(text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        if parent.is_ours:
            parent.send("print", (name, str(text)))
        else:
            os.write(descriptor, text.encode(errors="replace"))
        return len(text)

    # On the very object, which a logger may hold.
    with contextlib.suppress(AttributeError):
        stream.write, stream.flush = write, lambda: None


class ParentsInput(io.TextIOBase):
    def __init__(self, read_line: Any) -> None:
        self._read_line = read_line

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        return str(self._read_line())

    def read(self, size: int | None = -1, /) -> str:
        return "".join(iter(self.readline, ""))


def flush() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(Exception):
            stream.flush()  # type: ignore[union-attr]


def print_for_child(name: str, text: str) -> None:
    with contextlib.suppress(Exception):
        stream = getattr(sys, name)
        stream.write(text)
        stream.flush()


def display_for_child(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    _notebook().display_pub.publish(*args, **kwargs)


def read_for_child(prompt: str) -> str:
    """Return a line that the user has typed, or nothing at the end of the input."""
    try:
        return input(prompt) + "\n"
    except Exception:
        return ""
