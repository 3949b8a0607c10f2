"""What there is to say about a step, as labelled lines. The terminal, the viewer and MCP all tell it this way."""

from __future__ import annotations

import json

from blackbox.trace.files import FileChange
from blackbox.trace.providers import Message
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.text import as_text, count, signature

_MOST = 6


def lines(trace: Trace, step: Step, messages: list[Message]) -> list[tuple[str, str]]:
    """`messages` are those that are new at this step."""
    found: list[tuple[str, str]] = []
    if step.kind == "model":
        # What an earlier step said or returned stands there already.
        told = {"assistant", "tool"} if step.uses else set()
        if step.number > 1 and trace.step(step.number - 1).kind == "user":
            told = {"assistant", "tool", "user"}
        shown = [one for one in messages if one.role not in told or (one.role == "tool" and not trace.tool_calls)]
        if len(shown) > _MOST:
            found.append(("", f"({count(len(shown) - _MOST, 'earlier message')})"))
        found += [(message.role, said(message)) for message in shown[-_MOST:]]
    elif step.kind != "user":
        found.append(("input", signature("", step.plain_input)[1:-1] or "(none)"))
    output = step.plain_output or {}
    if step.kind == "user" and "result" in output:
        found.append(("says", as_text(output["result"])))
    elif "result" in output:
        found.append(("result", json.dumps(output["result"], ensure_ascii=False)))
    if output.get("text"):
        found.append(("says", output["text"]))
    found += [("calls", signature(call["name"], call["arguments"])) for call in output.get("tool_calls", ())]
    found += [(change.change, f"{change.path}  {_size(change)}") for change in step.files[:_MOST]]
    if len(step.files) > _MOST:
        found.append(("", f"(and {count(len(step.files) - _MOST, 'more file')})"))
    if step.error:
        found.append(("error", step.error))
    return found + [("note", remark) for remark in remarks(trace, step)]


def _size(change: FileChange) -> str:
    marks = [text[:1] for text in change.diff()]
    return f"+{marks.count('+')} -{marks.count('-')}" if "@" in marks else ""


def said(message: Message) -> str:
    return " ".join([message.text, *(signature(call.name, call.arguments) for call in message.tool_calls)]).strip()


def remarks(trace: Trace, step: Step) -> list[str]:
    found = {
        "still running" if trace.status == "running" else "started, and never finished": step.status == "started",
        "rolled back by the guardian": step.undone,
        "the guardian added a note to its messages": step.altered == "note",
        "held: it was not executed": step.status == "held",
        "partial: the agent stopped reading before the end": step.partial,
        f"not replayable: it returned a {step.unreplayable}": step.unreplayable,
        "cut off by the token limit": step.kind == "model" and step.reply.truncated,
        f"{'simulated' if step.altered == 'simulated' else 'changed'} in an earlier fork": step.altered
        and step.altered != "note"
        and step.source == "recorded",
    }
    return [remark for remark, applies in found.items() if applies]
