"""A step as labelled lines of text, which the terminal, the viewer and MCP all show."""

from __future__ import annotations

import json

from blackbox.trace import FileChange, Message, Step, Trace, as_table, as_text, count, signature

# A label and its text.
Line = tuple[str, str]
# The label of a line whose spaces line it up with the next.
TABLE_ROW = "│"
_MAX_LISTED = 6


def step_lines(trace: Trace, step: Step, messages: list[Message]) -> list[Line]:
    """Return a step's input, output, files, error and remarks. `messages` are those that are new at this step."""
    lines = []
    if step.kind == "model":
        lines += _message_lines(trace, step, messages)
    elif step.kind != "user":
        lines.append(("input", signature("", step.sampled_input)[1:-1] or "(none)"))
    lines += _output_lines(step)
    lines += [(change.change, f"{change.path}  {_diff_size(change)}") for change in step.files[:_MAX_LISTED]]
    if len(step.files) > _MAX_LISTED:
        lines.append(("", f"(and {count(len(step.files) - _MAX_LISTED, 'more file')})"))
    if step.error:
        lines.append(("error", step.error))
    return lines + [("note", remark) for remark in step_remarks(trace, step)]


def _message_lines(trace: Trace, step: Step, messages: list[Message]) -> list[Line]:
    # A message is left out if an earlier step already shows it as its output.
    shown_earlier = set()
    if step.number > 1 and trace.step(step.number - 1).kind == "user":
        shown_earlier = {"assistant", "tool", "user"}
    elif step.uses:
        shown_earlier = {"assistant", "tool"}
    if not trace.tool_calls:
        shown_earlier.discard("tool")
    shown = [message for message in messages if message.role not in shown_earlier]
    lines = []
    if len(shown) > _MAX_LISTED:
        lines.append(("", f"({count(len(shown) - _MAX_LISTED, 'earlier message')})"))
    return lines + [(message.role, format_message(message)) for message in shown[-_MAX_LISTED:]]


def _output_lines(step: Step) -> list[Line]:
    output = step.sampled_output or {}
    lines = []
    if step.kind == "user" and "result" in output:
        lines.append(("says", as_text(output["result"])))
    elif "result" in output:
        # A table says how many rows it has, so it is made from the whole result.
        is_foreign = isinstance(sample := step.sampled_outcome.get("result"), dict) and sample.get("$") == "foreign"
        table = as_table(step.outcome.get("result")) if is_foreign else None
        title, *rows = table or [json.dumps(output["result"], ensure_ascii=False)]
        lines += [("result", title), *((TABLE_ROW, row) for row in rows)]
    if output.get("text"):
        lines.append(("says", output["text"]))
    return lines + [("calls", signature(call["name"], call["arguments"])) for call in output.get("tool_calls", ())]


def _diff_size(change: FileChange) -> str:
    """Return the lines added and removed, as in `+3 -1`, or nothing if the file has no diff of lines."""
    marks = [line[:1] for line in change.diff()]
    if "@" not in marks:
        return ""
    return f"+{marks.count('+')} -{marks.count('-')}"


def format_message(message: Message) -> str:
    return " ".join([message.text, *(signature(call.name, call.arguments) for call in message.tool_calls)]).strip()


def step_remarks(trace: Trace, step: Step) -> list[str]:
    """Return whatever is unusual about how a step ran."""
    remarks = []
    if step.status == "started":
        remarks.append("still running" if trace.status == "running" else "started, and never finished")
    if step.undone:
        remarks.append("rolled back by the guardian")
    if step.rebuilt:
        remarks.append("rebuilt from the messages: no function of it was seen to run")
    if step.status == "paused":
        remarks.append("paused, to wait for a person's answer")
    if step.altered == "note":
        remarks.append("the guardian added a note to its messages")
    if step.status == "held":
        remarks.append("held: it was not executed")
    if step.partial:
        remarks.append("partial: the agent stopped reading before the end")
    if step.unreplayable:
        remarks.append(f"not replayable: it returned a {step.unreplayable}")
    if step.kind == "model" and step.reply.truncated:
        remarks.append("cut off by the token limit")
    if step.source == "recorded":
        if step.altered == "simulated":
            remarks.append("simulated in an earlier fork")
        elif step.altered and step.altered != "note":
            remarks.append("changed in an earlier fork")
    return remarks
