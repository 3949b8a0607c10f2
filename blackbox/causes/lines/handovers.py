"""Leads that cost nothing to find: what one step gave is not what the next one received.

Each rewrite that hands a value on whole is laid over the recorded calls. One that changes no call has nothing to mend.
One that does is a lead, and what it puts back is what was lost. See `source/tracing` for how that leads to a line.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from blackbox.causes.cause import CauseKind
from blackbox.causes.jobs import Job
from blackbox.causes.lines.judging import expected_answers, is_answer, without_answers
from blackbox.causes.lines.lead import Lead, changeable_steps, describe_rewrite, rewriting, run_inputs
from blackbox.causes.lines.losses import Loss, loss_in_arguments, loss_in_output, loss_in_request
from blackbox.causes.lines.places import line_that_lost
from blackbox.causes.normalize import fields
from blackbox.causes.proof import Experiment
from blackbox.causes.trials import Trials
from blackbox.engine.edits import Edit
from blackbox.engine.rewrites import (
    AnyRewrite,
    AskedArguments,
    PipedArguments,
    WholeHistory,
    WholeOutput,
    WholeResults,
    WholeValue,
)
from blackbox.engine.rewrites.base import prompt_texts
from blackbox.engine.rewrites.results import last_answer
from blackbox.source.patch import text_of
from blackbox.source.selection import is_document
from blackbox.store.redaction import Redactor
from blackbox.trace.asked import pair_calls
from blackbox.trace.copies import cut_copy, holds, leaves_of, missing_from
from blackbox.trace.run import Trace
from blackbox.trace.text import as_text, brief

_MAX_REPLIES = 20
_MAX_OUTPUT_FIELDS = 30
# More would cost more than probes do. Those to the output cost nothing, and are not counted.
_MAX_LEADS = 8
# A file that a prompt has less of than this is not taken to have been cut.
_SHORTEST_FILE_PART = 40
# To send more characters than this beyond what the run sent would make each trial dear, or overflow the model's window.
_MAX_ADDED = 200_000


@dataclass(frozen=True)
class Handover:
    """A way in which a value travels, and the rewrite that keeps it whole."""

    rewrite: AnyRewrite
    # What travels, as in "the result of `search`". It is the same for the same hand-over in another run.
    name: str


class Handovers:
    def __init__(self, trials: Trials, passing: Sequence[Trace], answers: list[Any]) -> None:
        self._trials = trials
        self._answers = answers
        self._recording = trials.recording
        self._passing = passing[:3]

    @functools.cached_property
    def _losses(self) -> list[tuple[Handover, Loss]]:
        found = find_losses(self._recording, self._documents(), self._answers)
        return sorted(found, key=lambda pair: (not pair[1].is_damage, pair[1].number))

    @property
    def is_all_whole(self) -> bool:
        return not self._losses

    def _is_affordable(self, handover: Handover, loss: Loss) -> bool:
        """Say whether the value may be sent whole, and make a note if not."""
        added = len(loss.whole) - len(loss.arrived)
        if not (loss.step and loss.step.kind == "model" and added > _MAX_ADDED):
            return True
        note = f"Step {loss.step.number} lacked {added:,} characters of {handover.name}: too many to try sending them."
        if note not in self._trials.notes:
            self._trials.notes.append(note)
        return False

    def _documents(self) -> dict[str, str]:
        """Return the documents that the run read. It has kept only what it used of each, so they come from the disk."""
        source, found = self._recording.source, {}
        for path in source.paths if source and not self._recording.imported else ():
            data = self._trials.source.data(path)
            if source and data and source.matches(path, data) and is_document(path, text := text_of(data)):
                found[path] = Redactor(self._trials.project.dotenv).redact(text)
        return found

    @functools.cached_property
    def _usual(self) -> set[str]:
        """Return the hand-overs that lose something in every passing run too, and so likely by design."""
        found = [{handover.name for handover, _ in find_losses(run)} for run in self._passing]
        return set.intersection(*found) if found else set()

    def leads(self, *, usual: bool) -> list[Lead]:
        chosen = [
            (one, loss)
            for one, loss in self._losses
            if (one.name in self._usual and not loss.is_damage) == usual and self._is_affordable(one, loss)
        ]
        return [
            self._lead(one, loss) for index, (one, loss) in enumerate(chosen) if index < _MAX_LEADS or not loss.step
        ]

    def _lead(self, handover: Handover, loss: Loss) -> Lead:
        rewrite, steps = handover.rewrite, self._recording.steps
        if loss.step:
            step, experiment = loss.step, rewriting(loss.step, rewrite)
            arrival = f"step {step.number} ({step.label})"
        else:
            step = max(steps, key=lambda one: (not one.parent, one.number))
            served = (Edit(step, "keep"),)
            experiment = Experiment(Job(served, rewrites=(rewrite,)), Job(served), (describe_rewrite(step, rewrite),))
            arrival = "the output"
        is_sent_to_model = loss.step is not None and loss.step.kind == "model"
        if is_sent_to_model and not loss.is_altered:
            kind, how = CauseKind.LOST_CONTEXT, f"sending {handover.name} whole"
            evidence = f"{arrival} was sent only a part of {handover.name}. It lacked: {brief(loss.lost_text, 120)}"
        else:
            kind, how = CauseKind.BAD_CODE, f"handing on {handover.name} unchanged"
            evidence = f"{handover.name} was {brief(loss.whole, 80)}, but {arrival} had {brief(loss.arrived, 80)}"
        locate = functools.partial(line_that_lost, self._trials, loss)
        return Lead(kind, experiment, evidence, how, locate, step, is_weak=not loss.is_damage)


def find_losses(
    run: Trace, documents: Mapping[str, str] | None = None, answers: list[Any] | None = None
) -> Iterator[tuple[Handover, Loss]]:
    """Yield each hand-over that loses something in the run, with the first place where it does."""
    # An agent that was handed the answer is right to keep it back. Handing it on would make any run pass.
    answers = answers or expected_answers(run)
    inputs = [without_answers(value, answers) for value in run_inputs(run) if not is_answer(value, answers)]
    for handover in _to_models(run, inputs, documents or {}):
        if loss := loss_in_request(run, handover.rewrite):
            yield handover, loss
    for handover in _to_tools(run, inputs):
        if loss := loss_in_arguments(run, handover.rewrite):
            yield handover, loss
    for handover in _to_output(run):
        if loss := loss_in_output(run, handover.rewrite):
            yield handover, loss


def _to_models(run: Trace, inputs: list[Any], documents: Mapping[str, str]) -> Iterator[Handover]:
    conversations = [value for value in inputs if _is_conversation(value)]
    yield Handover(WholeHistory(tuple(conversations[0]) if conversations else ()), "the conversation")
    for name in dict.fromkeys(step.name for step in run.steps if step.kind in ("tool", "http")):
        yield Handover(WholeResults(name), f"the result of `{name}`")
    for value in inputs:
        if not _is_conversation(value):
            yield Handover(WholeValue(value), "the agent's input")
    replies = [step for step in run.steps if step.kind == "model" and step.reply.text and not step.reply.tool_calls]
    for step in replies[:_MAX_REPLIES]:
        yield Handover(WholeValue(step.reply.text.strip(), step.number), f"the reply of step {step.number}")
    for path, text in _cut_files(run, documents):
        yield Handover(WholeValue(text), f"the file {path}")


def _is_conversation(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(one, dict) and "role" in one for one in value)


def _cut_files(run: Trace, documents: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield the project's documents of which a prompt has the start or the end, and not the other."""
    sent = {text for step in changeable_steps(run, "model") for text in prompt_texts(step.request.params())}
    everything = "\n".join(sent)
    for path, saved in documents.items():
        text = saved.replace("\r\n", "\n").strip()
        if len(text) < _SHORTEST_FILE_PART:
            continue
        # A template has holes, so it is never there whole. But both its ends are.
        start, end = text[:_SHORTEST_FILE_PART].rpartition(" ")[0], text[-_SHORTEST_FILE_PART:].partition(" ")[2]
        is_template = "{" in start + end or "}" in start + end
        if not is_template and holds(everything, start) != holds(everything, end) and cut_copy(everything, text):
            yield path, text


def _to_tools(run: Trace, inputs: list[Any]) -> Iterator[Handover]:
    answered = pair_calls(run.steps).answered
    found: dict[tuple[str, str, bool], Handover] = {}
    for step in changeable_steps(run, "tool"):
        asked = answered[step].arguments if step in answered else None
        for name in asked if isinstance(asked, dict) else ():
            handover = Handover(AskedArguments(step.name, name), f"the model's `{name}` for `{step.name}`")
            found[step.name, name, True] = handover
        for name in step.plain_input if step not in answered else ():
            rewrite = PipedArguments(step.name, name, inputs)
            found[step.name, name, False] = Handover(rewrite, f"the value for `{name}` of `{step.name}`")
    yield from found.values()


def _to_output(run: Trace) -> Iterator[Handover]:
    answer, output = last_answer(run.steps), run.plain_output
    if run.status != "done" or output == answer or as_text(output).strip() == as_text(answer):
        return
    for path, _ in itertools.islice(fields(output), _MAX_OUTPUT_FIELDS):
        yield Handover(WholeOutput(path), f"the value for `{path[-1]}`" if path else "the last step's answer")
    if answer is None:
        return
    # An output that is one of the answer's fields was picked on purpose, and the rest could pass a loose check.
    is_picked = len(leaves_of(answer)) > 1 and not missing_from(as_text(answer), output)
    if not is_picked and not (holds(as_text(output), answer) and as_text(answer) in as_text(output)):
        yield Handover(WholeOutput(instead=True), "the last step's whole answer")
