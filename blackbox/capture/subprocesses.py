"""A program that the agent runs outside any tool is a step of the tool `subprocess`, which writes."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from blackbox.capture import tools
from blackbox.capture.frames import is_system_probe
from blackbox.capture.hooks import Original
from blackbox.capture.tool_use import Tool
from blackbox.engine.decision import SUBPROCESS
from blackbox.engine.scope import instrumented
from blackbox.engine.session import session_of

_MAX_NAME = 200


def makes_steps() -> bool:
    scope = instrumented()
    if scope is None or scope.turn or scope.trusted:
        return False
    return not session_of(scope).is_auxiliary and not is_system_probe()


def arguments_of(command: Any, options: dict[str, Any]) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    if isinstance(command, list | tuple):
        arguments["command"] = [os.fsdecode(word) for word in command]
    else:
        arguments["command"] = os.fsdecode(command)
    if options.get("cwd") is not None:
        arguments["cwd"] = os.fsdecode(options["cwd"])
    if options.get("input") is not None:
        arguments["input"] = options["input"]
    return arguments


def as_tool(function: Callable[..., Any]) -> Tool:
    tool = Tool(function, SUBPROCESS, hint="write")
    tool.source = None
    return tool


def _run_as_step(function: Callable[..., Any], command: Any, options: dict[str, Any]) -> Any:
    return tools.wrap_function(as_tool(function))(**arguments_of(command, options))


def program_of(command: Any) -> str:
    """Return the name under which a program that was no step is put on record."""
    program = command if isinstance(command, str | bytes | os.PathLike) else next(iter(command), "")
    return os.fsdecode(program)[:_MAX_NAME]


def writes_to_files(options: dict[str, Any]) -> bool:
    """Say whether the output goes to a file of the agent's, which a served step could not fill."""
    others = (None, sys.stdout, sys.stderr, subprocess.PIPE, subprocess.STDOUT, subprocess.DEVNULL)
    return options.get("stdout") not in others or options.get("stderr") not in others


def run(original: Original, /, *args: Any, **options: Any) -> Any:
    has_only_a_command = len(args) + ("args" in options) == 1
    if not has_only_a_command or writes_to_files(options) or not makes_steps():
        return original(*args, **options)
    given = args[0] if args else options.pop("args")
    check = options.pop("check", False)

    def execute(command: Any, **changed: Any) -> dict[str, Any]:
        done = original(command, **options | changed)
        return {"returncode": done.returncode, "stdout": done.stdout, "stderr": done.stderr}

    result = _run_as_step(execute, given, options)
    if not isinstance(result, dict):  # a fork or a stub may give just the text
        result = {"stdout": result}
    done = subprocess.CompletedProcess(given, result.get("returncode", 0), result.get("stdout"), result.get("stderr"))
    if check:
        done.check_returncode()
    return done


def call(original: Original, /, *args: Any, **options: Any) -> Any:
    if not makes_steps():
        return original(*args, **options)
    return subprocess.run(*args, **options).returncode


def system(original: Original, command: Any) -> Any:
    if not makes_steps():
        return original(command)
    return _run_as_step(lambda command: original(command), command, {})
