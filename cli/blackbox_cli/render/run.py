"""Runs in a terminal: what was new at each step and what came of it, and how a replay or a fork went."""

from __future__ import annotations

import json
from typing import Any

from blackbox import savings
from blackbox.trace import (
    WRITABLE,
    Divergence,
    Message,
    Step,
    Summary,
    Trace,
    UnseenKind,
    as_text,
    body_of,
    brief,
    count,
    new_messages,
    read_messages,
    signature,
    thinking_in,
)
from blackbox_cli.hints import with_flags
from blackbox_cli.output import (
    Part,
    format_age,
    format_dollars,
    format_duration,
    format_numbers,
    outcome_label,
    print_hint,
    print_line,
    print_note,
    terminal_width,
)
from blackbox_cli.render.conversation import describe_labels
from blackbox_cli.render.differences import colour_sides
from blackbox_cli.render.step import TABLE_ROW, step_lines, step_remarks

INCOMPLETE_NOTE = "Steps may be missing: while recording, the store failed or a hook did not fit its library."
# The statuses of a fork that did not get to its end.
CONFINED_BY = {
    "namespaces": "Linux namespaces",
    "landlock": "Landlock",
    "macos": "the macOS sandbox",
    "audit": "an audit hook, which does not see native code",
}
CUT_SHORT = ("held", "diverged")

_SOURCE_STYLES = {"recorded": "dim", "changed": "bold magenta", "simulated": "bold yellow", "held": "bold yellow"}
_FIDELITY_STYLES = {"partial": "yellow", "view_only": "yellow"}
_LINE_STYLES = {"error": "bold red", "note": "yellow", "": "dim"}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}
_LABEL_WIDTH = 10
_MAX_DEPTH = 6


def print_run(trace: Trace) -> None:
    _print_heading(trace)
    messages = new_messages(trace.steps)
    for step in trace.steps:
        print_line()
        _print_step(trace, step, messages.get(step.number, []))
    print_line()
    print_ending(trace)
    print_missing(trace.missing)


def fidelity_label(run: Summary) -> Part:
    fidelity = run.fidelity or "recorded"
    return fidelity, _FIDELITY_STYLES.get(fidelity, "green")


def print_missing(missing: list[dict[str, str]]) -> None:
    """Print what an import lacks, each with its fix."""
    for item in missing:
        print_line(("Missing: ", "yellow"), item["what"], (f". Fix: {item['fix']}.", "dim"))


def _print_heading(trace: Trace) -> None:
    name = brief(trace.name, 60)
    print_line(("Run ", "bold"), (trace.id, "bold cyan"), "  ", (name, "bold"), "  ", outcome_label(trace))
    facts = [
        count(trace.model_calls, "model call"),
        count(trace.tool_calls, "tool call"),
        count(trace.input_tokens + trace.output_tokens, "token"),
        format_dollars(trace.cost),
    ]
    if trace.seconds is not None:
        facts.append(format_duration(trace.seconds))
    facts.append(format_age(trace.started_at))
    if trace.source and trace.source.commit:
        facts.append(f"commit {trace.source.commit[:10]}")
    if trace.level:
        facts.append(f"level {trace.level}")
    print_line((" · ".join(facts), "dim"))
    if trace.labels:
        print_line((describe_labels(trace), "dim"))
    if change := trace.header("change"):
        print_line((f"Forked from {trace.parent} at step {trace.forked_at} ({change['kind']})", "magenta"))
        if trace.confinement:
            _print_confinement(trace)
    elif trace.fidelity:
        print_line(("Imported: ", "dim"), fidelity_label(trace), (", incomplete" if trace.incomplete else "", "yellow"))
    if started_by := (trace.head.export or {}).get("started_by"):
        print_line((f"A sub-agent of the session {brief(started_by, 60)}", "dim"))
    if trace.kafka:
        place = "Kafka: topic {topic}, partition {partition}, offsets {offset} to {last_offset}".format(**trace.kafka)
        print_line((place, "dim"))
    if trace.superseded_by:
        print_line((f"More of this trace has arrived since. The latest revision is {trace.superseded_by}.", "yellow"))


def _print_step(trace: Trace, step: Step, messages: list[Message]) -> None:
    indent = 4 * min(_nesting_depth(trace, step), _MAX_DEPTH)
    _print_step_title(step, indent, trace.imported)
    style = "dim" if step.source == "recorded" else ""
    for label, text in step_lines(trace, step, messages):
        _print_field(indent + 5, label, text, _LINE_STYLES.get(label, style))


def _nesting_depth(trace: Trace, step: Step) -> int:
    depth = 0
    while step.parent:
        step = trace.step(step.parent)
        depth += 1
    return depth


def _print_field(indent: int, label: str, value: str, style: str = "") -> None:
    """Print a label and at most two lines of its value, the second under the first."""
    value_column = indent + _LABEL_WIDTH + 1
    width = max(20, terminal_width() - value_column)
    shown = value[:width] if label == TABLE_ROW else brief(value, 2 * width - 8)
    cut = len(shown)
    if cut > width:  # after the last space in the second half of the line, if there is one
        cut = shown.rfind(" ", width // 2, width) + 1 or width
    label_style = "bold red" if label == "error" else "dim"
    print_line(" " * indent, (f"{label[:_LABEL_WIDTH]:<{_LABEL_WIDTH}} ", label_style), (shown[:cut].rstrip(), style))
    if shown[cut:]:
        print_line(" " * value_column, (brief(shown[cut:], width), style))


def _print_step_title(step: Step, indent: int, imported: bool) -> None:
    parts: list[Part] = [" " * indent, (f"{step.number:>3}  ", "bold red" if step.error else "bold")]
    if step.kind != step.name:
        parts.append((f"{step.kind} ", "dim"))
    parts.append((brief(step.name, 80), _name_style(step)))
    if step.source != "live":
        parts += ["  ", (step.source, _SOURCE_STYLES.get(step.source, ""))]
    print_line(*parts, "  ", (" · ".join(_step_facts(step, imported)), "dim"))


def _name_style(step: Step) -> str:
    if step.source == "recorded":
        return "dim"
    if step.kind == "model":
        return "bold blue"
    return "bold green"


def _step_facts(step: Step, imported: bool) -> list[str]:
    facts = []
    if step.effect_basis == "guessed":
        facts.append(f"{step.effect} (guessed)")
    elif step.effect_basis:
        facts.append(f"{step.effect}")
    if step.agent and step.agent != step.name:
        facts.append(f"by {brief(step.agent, 40)}")
    if step.executed and step.seconds is not None and (step.seconds or not imported):
        facts.append(format_duration(step.seconds))
    if step.input_tokens or step.output_tokens:
        facts.append(f"{step.input_tokens:,} → {step.output_tokens:,} tokens")
    if step.kind == "model" and step.executed and (step.cost is not None or not imported):
        facts.append(format_dollars(step.cost))
    if step.attempts > 1:
        facts.append(f"{step.attempts} attempts")
    if step.parent:
        facts.append(f"inside {step.parent}")
    if step.uses:
        facts.append(f"uses {format_numbers(step.uses)}")
    if site := step.defined_at or step.called_at:
        facts.append(str(site))
    return facts


def print_ending(trace: Trace) -> None:
    """Print a run's output or error, and its notes."""
    if trace.status == "done" or trace.plain_output:
        _print_field(0, "Output", as_text(trace.plain_output), "bold")
    if trace.error:
        if trace.ending and trace.ending.traceback:
            print_line((trace.ending.traceback.rstrip(), "dim"))
        error = trace.error[:4000]
        if trace.status in CUT_SHORT:  # the error is ours, and says how to go on
            error = with_flags(error)
        print_line((error, "yellow" if trace.status == "held" else "bold red"))
    elif trace.status == "crashed":
        print_line(("The process died before the run ended. Every step that finished is above.", "bold red"))
        if not (trace.parent or trace.imported or trace.kafka):
            print_hint("Carry it on", f"blackbox resume {trace.id}")
    elif trace.status == "lost":
        print_line(("Its host has died or gone silent. Every step that reached this store is above.", "bold red"))
    _print_notes(trace)


def _print_notes(trace: Trace) -> None:
    for note in trace.notes:
        print_note(note)
    if trace.incomplete and not trace.fidelity:  # an import says what it is missing
        print_note(INCOMPLETE_NOTE)


def print_whole_step(trace: Trace, step: Step) -> None:
    _print_step_title(step, 0, trace.imported)
    if step.place:
        print_line((f"     in the export: {step.place}", "dim"))
    for label, site in (("called at", step.called_at), ("defined at", step.defined_at)):
        if site:
            print_line((f"     {label} {site}  ", "dim"), brief(site.text, 200))
    _print_whole_input(step)
    _print_whole_output(step)
    for change in step.files:
        print_line()
        print_line((f"{change.path} ({change.change})", "bold"))
        for text in change.diff():
            print_line((text, _DIFF_STYLES.get(text[:1], "")))
    if step.error:
        print_line(("Error  ", "bold red"), (step.error, "red"))
    for remark in step_remarks(trace, step):
        print_note(remark)
    users = [other.number for other in trace.steps if step.number in other.uses]
    if users:
        print_line()
        print_line((f"Used by step {format_numbers(users)}", "dim"))


def _print_whole_input(step: Step) -> None:
    given = step.plain_input
    if not step.request.messages:
        _print_section("Input", given)
        return
    del given[step.request.body.value["field"]]  # the messages, which follow as text
    _print_section("Input", given)
    for raw in step.request.messages.messages():
        for message in read_messages(raw.value):
            print_line()
            print_line((message.role, "bold blue"), (f"  {message.call_id}", "dim"))
            if message.text:
                print_line(message.text)
            for call in message.tool_calls:
                print_line(signature(call.name, call.arguments))


def _print_whole_output(step: Step) -> None:
    if step.kind == "model":
        body = body_of(step.api, step.outcome)
        for thought in thinking_in(body):
            print_line()
            print_line(("Thinking", "bold"))
            print_line((thought, "dim"))
        if body and step.api not in WRITABLE:
            _print_section("Output", body)
            return
    if step.plain_output is not None:
        _print_section("Output", step.plain_output)


def _print_section(title: str, value: Any) -> None:
    print_line()
    print_line((title, "bold"))
    print_line(json.dumps(value, indent=2, ensure_ascii=False))


def print_replay(recording: Trace, replayed: Trace) -> None:
    served = sum(step.source == "recorded" for step in replayed.steps)
    facts = [f"{count(served, 'step')} served"]
    if served < len(replayed.steps):
        facts.append(f"{len(replayed.steps) - served} executed to rebuild state")
    facts.append(count(replayed.live_model_calls, "live model call"))
    if replayed.unseen.get(UnseenKind.CHANGED):
        print_line(
            ("Replayed ", "bold yellow"), (recording.id, "cyan"), f", but tools have changed: {', '.join(facts)}."
        )
    else:
        print_line(("Replayed ", "bold green"), (recording.id, "cyan"), f" exactly: {', '.join(facts)}.")
    _print_confinement(replayed)
    print_ending(replayed)
    if not recording.steps:
        print_hint("It recorded no calls, so only its output was compared", f"blackbox doctor {recording.id}")


def _print_confinement(rerun: Trace) -> None:
    print_line((f"  confined by {CONFINED_BY[rerun.confinement]}" if rerun.confinement else "  not confined", "dim"))


def print_divergence(divergence: Divergence) -> None:
    first, *rest = with_flags(str(divergence)).split("\n")
    print_line((first, "bold red"))
    for line in colour_sides(rest, divergence.differences):
        print_line(line)


def print_fork(parent: Trace, child: Trace) -> None:
    """Print where a fork was made, the outcome before and after it, and what it saved."""
    step = parent.step(child.forked_at or 0)
    where = f" at step {step.number} ({step.label}) into "
    print_line(("Forked ", "bold"), (parent.id, "cyan"), where, (child.id, "bold cyan"))
    width = max(len(outcome_label(trace)[0]) for trace in (parent, child))
    _print_outcome("before", parent, width, _result_text(parent))
    if child.status in CUT_SHORT or (child.status == "stopped" and "\n" in (child.error or "")):
        _print_outcome("after", child, width, "")
        print_line()
        print_ending(child)
        return
    _print_outcome("after", child, width, _result_text(child))
    _print_savings(child)
    _print_confinement(child)
    simulated = {step.name for step in child.steps if step.altered == "simulated"} - {"user"}
    if simulated:
        print_note(f"this outcome rests on simulated results of {', '.join(sorted(simulated))}.")
    _print_notes(child)


def _result_text(trace: Trace) -> str:
    if trace.status == "done":
        return as_text(trace.plain_output)
    return (trace.error or "").partition("\n")[0]


def _print_outcome(label: str, trace: Trace, width: int, result: str) -> None:
    word, style = outcome_label(trace)
    two_lines = max(40, 2 * (terminal_width() - width - _LABEL_WIDTH) - 1)
    print_line((f"  {label:<7}", "dim"), (f"{word:<{width}}  ", style), brief(result, two_lines))


def _print_savings(child: Trace) -> None:
    saved = savings(child)
    amounts = count(saved.tokens_saved, "token")
    if saved.cost_saved is not None:
        amounts += f", {format_dollars(saved.cost_saved)}"
    print_line(
        ("  saved  ", "dim"),
        f"{count(saved.steps_reused, 'step')} reused, {saved.steps_executed} executed: ",
        f"{amounts} and {format_duration(saved.seconds_saved)} not spent again",
    )
