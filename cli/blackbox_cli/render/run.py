"""A run as a story: what was new at each step, and what came of it."""

from __future__ import annotations

import json
from typing import Any

from blackbox.runner.savings import savings
from blackbox.trace.compare import Difference
from blackbox.trace.providers import WRITABLE, Message, body_of, read_messages, thinking_in
from blackbox.trace.run import Summary, Trace
from blackbox.trace.step import Step
from blackbox.trace.text import as_text, brief, count, signature
from blackbox.trace.transcript import new_messages
from blackbox_cli import output
from blackbox_cli.output import Part, ago, dollars, duration, hint, line, outcome
from blackbox_cli.render import step as telling

_SOURCES = {"recorded": "dim", "changed": "bold magenta", "simulated": "bold yellow", "held": "bold yellow"}


def tell(trace: Trace) -> None:
    _heading(trace)
    fresh = new_messages(trace.steps)
    for step in trace.steps:
        line()
        _step(trace, step, fresh.get(step.number, []))
    line()
    ending(trace)
    missing(trace.missing)


def fidelity(run: Summary) -> Part:
    return run.fidelity or "recorded", {"partial": "yellow", "view_only": "yellow"}.get(run.fidelity or "", "green")


def missing(lacks: list[dict[str, str]]) -> None:
    for lack in lacks:
        line(("Missing: ", "yellow"), lack["what"], (f". Fix: {lack['fix']}.", "dim"))


def _heading(trace: Trace) -> None:
    line(("Run ", "bold"), (trace.id, "bold cyan"), "  ", (brief(trace.name, 60), "bold"), "  ", outcome(trace))
    facts = [count(trace.model_calls, "model call"), count(trace.tool_calls, "tool call")]
    facts += [count(trace.input_tokens + trace.output_tokens, "token"), dollars(trace.cost)]
    facts += [*([duration(trace.seconds)] if trace.seconds is not None else []), ago(trace.started_at)]
    line((" · ".join(facts + [f"level {trace.level}"] * bool(trace.level)), "dim"))
    if change := trace.header("change"):
        line((f"Forked from {trace.parent} at step {trace.forked_at} ({change['kind']})", "magenta"))
    elif trace.fidelity:
        line(("Imported: ", "dim"), fidelity(trace))
    if trace.kafka:
        line(
            (
                "Kafka: topic {topic}, partition {partition}, offsets {offset} to {last_offset}".format(**trace.kafka),
                "dim",
            )
        )
    if trace.superseded_by:
        line((f"More of this trace has arrived since. The latest revision is {trace.superseded_by}.", "yellow"))


def _room(indent: int) -> int:
    return max(40, 2 * (output.width() - indent) - 1)


def _field(indent: int, label: str, value: str, style: str = "") -> None:
    """At most two lines, wrapped under themselves."""
    width = max(20, output.width() - indent - 11)
    shown = brief(value, 2 * width - 8)
    cut = len(shown) if len(shown) <= width else (shown.rfind(" ", width // 2, width) + 1 or width)
    line(" " * indent, (f"{label[:10]:<10} ", "bold red" if label == "error" else "dim"), (shown[:cut].rstrip(), style))
    if shown[cut:]:
        line(" " * (indent + 11), (brief(shown[cut:], width), style))


def _depth(trace: Trace, step: Step) -> int:
    return 1 + _depth(trace, trace.step(step.parent)) if step.parent else 0


def _title(step: Step, indent: int, imported: bool) -> None:
    quiet = step.source == "recorded"
    parts: list[Part] = [" " * indent, (f"{step.number:>3}  ", "bold red" if step.error else "bold")]
    parts += [
        ("" if step.kind == step.name else f"{step.kind} ", "dim"),
        (brief(step.name, 80), "dim" if quiet else "bold blue" if step.kind == "model" else "bold green"),
    ]
    if step.source != "live":
        parts += ["  ", (step.source, _SOURCES.get(step.source, ""))]
    facts = [f"{step.effect}{' (guessed)' if step.effect_basis == 'guessed' else ''}"] if step.effect_basis else []
    facts += [f"by {brief(step.agent, 40)}"] if step.agent and step.agent != step.name else []
    if step.executed and step.seconds is not None and (step.seconds or not imported):
        facts.append(duration(step.seconds))
    if step.input_tokens or step.output_tokens:
        facts.append(f"{step.input_tokens:,} → {step.output_tokens:,} tokens")
    if step.kind == "model" and step.executed and (step.cost is not None or not imported):
        facts.append(dollars(step.cost))
    facts += [f"{step.attempts} attempts"] * (step.attempts > 1) + [f"inside {step.parent}"] * bool(step.parent)
    if step.uses:
        facts.append(f"uses {', '.join(map(str, step.uses))}")
    line(*parts, "  ", (" · ".join(facts), "dim"))


def _step(trace: Trace, step: Step, messages: list[Message]) -> None:
    indent = 4 * min(_depth(trace, step), 6)
    _title(step, indent, trace.imported)
    indent += 5
    style = "dim" if step.source == "recorded" else ""
    for label, text in telling.lines(trace, step, messages):
        _field(indent, label, text, {"error": "bold red", "note": "yellow", "": "dim"}.get(label, style))


def ending(trace: Trace) -> None:
    if trace.status == "done" or trace.plain_output:
        _field(0, "Output", as_text(trace.plain_output), "bold")
    if trace.error:
        if trace.ending and trace.ending.traceback:
            line((trace.ending.traceback.rstrip(), "dim"))
        line((trace.error[:4000], "yellow" if trace.status == "held" else "bold red"))
    elif trace.status == "crashed":
        line(("The process died before the run ended. Every step that finished is above.", "bold red"))
        if not (trace.parent or trace.imported or trace.kafka):
            hint("Carry it on", f"blackbox resume {trace.id}")
    notes(trace)


def notes(trace: Trace) -> None:
    for note in [*trace.notes, *["The store failed while recording, so steps may be missing."] * trace.incomplete]:
        line(("Note: ", "yellow"), note)


def detail(trace: Trace, step: Step) -> None:
    """All of one step."""
    _title(step, 0, trace.imported)
    if step.place:
        line((f"     in the export: {step.place}", "dim"))
    given = step.plain_input
    if step.request.messages:
        del given[step.request.body.value["field"]]
    _section("Input", given)
    for raw in step.request.messages.messages() if step.request.messages else ():
        for message in read_messages(raw.value):
            line()
            line((message.role, "bold blue"), (f"  {message.call_id}", "dim"))
            for part in filter(
                None, [message.text, *(signature(call.name, call.arguments) for call in message.tool_calls)]
            ):
                line(part)
    for thought in thinking_in(body_of(step.api, step.outcome)) if step.kind == "model" else ():
        line()
        line(("Thinking", "bold"))
        line((thought, "dim"))
    if step.kind == "model" and step.api not in WRITABLE and (body := body_of(step.api, step.outcome)):
        _section("Output", body)
    elif step.plain_output is not None:
        _section("Output", step.plain_output)
    for change in step.files:
        line()
        line((f"{change.path} ({change.change})", "bold"))
        for text in change.diff():
            line((text, {"+": "green", "-": "red", "@": "dim"}.get(text[:1], "")))
    if step.error:
        line(("Error  ", "bold red"), (step.error, "red"))
    for remark in telling.remarks(trace, step):
        line(("Note: ", "yellow"), remark)
    if users := [str(other.number) for other in trace.steps if step.number in other.uses]:
        line()
        line((f"Used by step {', '.join(users)}", "dim"))


def _section(title: str, value: Any) -> None:
    line()
    line((title, "bold"))
    line(json.dumps(value, indent=2, ensure_ascii=False))


def contrast(found: list[Difference], labels: tuple[str, str], indent: int = 2) -> None:
    width = max(map(len, labels))
    for difference in found:
        line(" " * indent, (difference.field, "bold"))
        sides = difference.excerpts(max(40, output.width() - indent - width - 8))
        for label, side, style in zip(labels, sides, ("red", "green"), strict=True):
            line(" " * (indent + 2), (f"{label:<{width}}  ", "dim"), (side, style))


def before_and_after(parent: Trace, child: Trace) -> None:
    width = max(len(outcome(trace)[0]) for trace in (parent, child))
    for label, trace in (("before", parent), ("after", child)):
        word, style = outcome(trace)
        result = as_text(trace.plain_output) if trace.status == "done" else (trace.error or "").partition("\n")[0]
        shown = "" if trace is child and trace.status in ("held", "diverged") else brief(result, _room(width + 10))
        line((f"  {label:<7}", "dim"), (f"{word:<{width}}  ", style), shown)
    if child.status in ("held", "diverged"):
        line()
        ending(child)
        return
    saved = savings(child)
    money = "" if saved.cost_saved is None else f", {dollars(saved.cost_saved)}"
    line(
        ("  saved  ", "dim"),
        f"{count(saved.steps_reused, 'step')} reused, {saved.steps_executed} executed: ",
        f"{count(saved.tokens_saved, 'token')}{money} and {duration(saved.seconds_saved)} not spent again",
    )
    if simulated := sorted({step.name for step in child.steps if step.altered == "simulated"} - {"user"}):
        line(("Note: ", "yellow"), f"this outcome rests on simulated results of {', '.join(simulated)}.")
    notes(child)
