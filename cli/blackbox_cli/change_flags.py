"""Telling which of a command's flags change a step."""

from typing import Any

_CHANGE_FLAGS = ("result", "error", "text", "tool_call", "args", "messages", "model", "rerun", "edit")


def given_change_flags(flags: dict[str, Any]) -> list[str]:
    if "result" not in flags:  # the command takes no change, though it may have a --model of its own
        return []
    return [name for name in _CHANGE_FLAGS if flags.get(name) not in (None, False, ())]
