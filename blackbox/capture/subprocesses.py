"""A program that the agent runs outside any tool is a step of the tool `subprocess`, which writes."""

from __future__ import annotations

import os
import subprocess
import sys
from typing import Any

from blackbox.capture import clock_random, tools
from blackbox.capture.outside import is_inquiry
from blackbox.capture.patching import around
from blackbox.capture.tool_use import Tool
from blackbox.engine.scope import instrumented
from blackbox.engine.session import session_of

NAME = "subprocess"


def _is_step() -> bool:
    scope = instrumented()
    return bool(scope and scope.turn is None and not session_of(scope).is_auxiliary and not is_inquiry())


def _step(function: Any, command: Any, options: dict[str, Any]) -> Any:
    listed = [os.fsdecode(word) for word in command] if isinstance(command, list | tuple) else os.fsdecode(command)
    given = {"cwd": options.get("cwd") and os.fsdecode(options["cwd"]), "input": options.get("input")}
    arguments = {"command": listed} | {name: value for name, value in given.items() if value is not None}
    return tools.plain(Tool(function, NAME, None, None, hint="write"))(**arguments)


def _run(original: Any, *args: Any, **options: Any) -> Any:
    streams = (options.get("stdout"), options.get("stderr"))
    to_files = any(stream is not None and stream not in (sys.stdout, sys.stderr, -1, -2, -3) for stream in streams)
    if len(args) + ("args" in options) != 1 or to_files or not _is_step():
        return original(*args, **options)
    given, check = args[0] if args else options.pop("args"), options.pop("check", False)

    def run(command: Any, **changed: Any) -> dict[str, Any]:
        done = original(command, **options | changed)
        return {"returncode": done.returncode, "stdout": done.stdout, "stderr": done.stderr}

    result = _step(run, given, options)
    result = result if isinstance(result, dict) else {"stdout": result}
    done = subprocess.CompletedProcess(given, result.get("returncode", 0), result.get("stdout"), result.get("stderr"))
    if check:
        done.check_returncode()
    return done


def _call(original: Any, *args: Any, **options: Any) -> Any:
    return subprocess.run(*args, **options).returncode if _is_step() else original(*args, **options)


def _system(original: Any, command: Any) -> Any:
    return _step(lambda command: original(command), command, {}) if _is_step() else original(command)


def install() -> None:
    for owner, name, hook in ((subprocess, "run", _run), (subprocess, "call", _call), (os, "system", _system)):
        before = getattr(owner, name)
        around(owner, name, hook)
        clock_random.replaced(before, getattr(owner, name))
    clock_random.catch_up()
