"""What a fork does differently at one step."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from blackbox.trace.content import parse_if_json
from blackbox.trace.errors import UsageError
from blackbox.trace.providers import WRITABLE
from blackbox.trace.step import Step

CHANGE_KINDS = ("output", "args", "messages", "model", "rerun")


@dataclass(frozen=True)
class Change:
    """A change to one step, of one of five kinds:

    - `output`: a tool's `{"result": ...}` or `{"error": "..."}`, or a model's `{"text": ..., "tool_calls": [...]}`
    - `args`: a tool's arguments by name; those left out stay as they were
    - `messages`: the whole conversation that a model is sent
    - `model`: the name of another model
    - `rerun`: the same call, made again for real
    """

    kind: str
    value: Any = None

    def __post_init__(self) -> None:
        if self.kind not in CHANGE_KINDS:
            raise UsageError(f"{self.kind!r} is no kind of change. Use one of: {', '.join(CHANGE_KINDS)}.")

    def check(self, step: Step) -> None:
        """Refuse a change that does not fit the step."""
        if problem := self._find_problem(step):
            raise UsageError(f"That change does not fit step {step.number} ({step.label}): {problem}.")

    def _find_problem(self, step: Step) -> str | None:
        if step.undone:
            return "the guardian rolled it back"
        if step.rebuilt:
            return "it is rebuilt from the messages, so change those of the next model step, or move it into a function"
        match self.kind:
            case "output":
                return self._output_problem(step)
            case "args":
                return self._args_problem(step)
            case "messages":
                return self._messages_problem(step)
            case "model":
                return self._model_problem(step)
            case "rerun" if self.value:
                return "`rerun` takes no value"
        return None

    def _output_problem(self, step: Step) -> str | None:
        value = self.value
        if isinstance(value, dict) and value.keys() == {"error"}:
            if isinstance(value["error"], str):
                return None
            return "an error must be text"
        if step.kind != "model":
            if isinstance(value, dict) and value.keys() == {"result"}:
                return None
            return 'its output is {"result": ...} or {"error": "..."} (--result or --error)'
        if step.api not in WRITABLE:
            return "only the text and tool calls of a chat model can be written. Try --model or --rerun"
        if not isinstance(value, dict) or not value or value.keys() - {"text", "tool_calls"}:
            return 'a model\'s output is {"text": ..., "tool_calls": [...]} (--text or --tool-call)'
        if not isinstance(value.get("text"), str | None):
            return "`text` must be a string"
        calls = value.get("tool_calls")
        if calls is not None and not (isinstance(calls, list) and all(map(_is_tool_call, calls))):
            return 'each tool call is {"name": "...", "arguments": {...}}'
        are_objects = all(isinstance(parse_if_json(call.get("arguments") or {}), dict) for call in calls or ())
        if not (are_objects or WRITABLE[step.api].has_text_arguments):
            return "this provider sends a call's arguments only as an object"
        return None

    def _args_problem(self, step: Step) -> str | None:
        if step.api:
            return "only a tool has arguments. For a model, use --messages or --model"
        if not isinstance(self.value, dict) or not all(isinstance(name, str) for name in self.value):
            return 'arguments are given by name, as in {"city": "Pune"}'
        known = list(step.plain_input)
        unknown = [name for name in self.value if name not in known]
        if unknown and not step.open_arguments:
            return f"it has no argument `{unknown[0]}`. Its arguments are: {', '.join(known) or 'none'}"
        return None

    def _messages_problem(self, step: Step) -> str | None:
        if not step.api:
            return "only a chat model is sent messages. Use --args"
        if step.kind != "model" or (step.api not in WRITABLE and not step.request.messages):
            return "only a chat model is sent messages"
        if not isinstance(self.value, list) or not self.value or not all(map(_is_message, self.value)):
            return 'messages are a list, as in [{"role": "user", "content": "..."}]'
        return None

    def _model_problem(self, step: Step) -> str | None:
        asked = step.asked or step.request
        if step.kind != "model" or not (asked.model_in_address or "model" in asked.body.value["params"]):
            return "it names no model in a JSON request or in its address"
        if not isinstance(self.value, str) or not self.value.strip():
            return "give the model's name"
        return None


def _is_tool_call(call: Any) -> bool:
    return (
        isinstance(call, dict)
        and not call.keys() - {"name", "arguments", "id"}
        and isinstance(call.get("name"), str)
        and bool(call["name"])
        and isinstance(call.get("arguments", {}), dict | str)
    )


def _is_message(message: Any) -> bool:
    return isinstance(message, dict) and isinstance(message.get("role", message.get("type")), str)
