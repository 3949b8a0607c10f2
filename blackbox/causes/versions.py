"""Two versions of the source as the arms of one experiment.

Finding where they part asks no model, and takes two looks at each version:

1. A survey. The agent is given the recorded replies, whatever it asks, so that it comes to every recorded tool. A tool
   whose code, variables or files are not the same in both versions is `stale`.
2. A replay, in which the stale reads are executed. Where it diverges, or comes to a stale write, the versions part.

Say a prompt that is first sent at step 3 is edited, and so is `get_price`, which is step 4. Both arms are served steps
1 and 2. From step 3 on, both ask the model afresh, and both execute `get_price`.

The invariant: the arms are treated alike, and differ in nothing but the source. So an edit gains nothing by merely
having a model asked again, or a tool called in a world that has since been put right.
"""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable
from dataclasses import dataclass

from blackbox.causes.jobs import Job
from blackbox.causes.proof import Experiment
from blackbox.causes.trials import Trials
from blackbox.causes.version_hosts import BrokenSource
from blackbox.engine.edits import Edit
from blackbox.engine.project import Project
from blackbox.source.patch import SourcePatch, Tree
from blackbox.source.tool_reach import tools_reached
from blackbox.store.redaction import Redactor
from blackbox.store.secrets import is_distinctive
from blackbox.store.source_text import secrets_in
from blackbox.trace.errors import Divergence
from blackbox.trace.origin import relocated
from blackbox.trace.reasons import DivergenceKind, UnseenKind
from blackbox.trace.run import Trace

_UNCHANGED = SourcePatch()


@dataclass(frozen=True)
class Parting:
    """Where a patched source first does something else than the recording. It may be one past the last step."""

    step: int
    reason: str
    # The tools that are not the same in both versions.
    stale: frozenset[str]


def experiment_for(trials: Trials, patch: SourcePatch) -> Experiment | None:
    """Return the patch and its control as an experiment, or None if the patch does not load or changes nothing."""
    try:
        parting = find_parting(trials, patch)
    except BrokenSource:
        return None
    return experiment_from(trials, patch, parting) if parting else None


def find_parting(trials: Trials, patch: SourcePatch, also_stale: frozenset[str] = frozenset()) -> Parting | None:
    """Return where the patched source parts from the recording, or None if it never does. Raises `BrokenSource`."""
    stale = _stale_tools(trials, patch) | also_stale
    replayed = _replay(trials, patch, stale)
    partings = [
        Parting(step.number, f"{step.label} has changed", stale)
        for step in replayed.steps
        if step.name in stale and (step.status == "held" or not step.executed)
    ]
    if divergence := replayed.divergence:
        partings.append(Parting(divergence.step, divergence.reason.rstrip("."), stale))
    return min(partings, key=lambda parting: parting.step, default=None)


def divergence_of_control(trials: Trials) -> Divergence | None:
    """Return where even the source without a patch leaves the recording, if it does."""
    divergence = _replay(trials, _UNCHANGED).divergence
    return None if divergence and divergence.kind is DivergenceKind.RECORDING_ENDS else divergence


def experiment_from(trials: Trials, patch: SourcePatch, parting: Parting) -> Experiment:
    check_apart = trials.reaches_check(patch)
    repaired = Job((), source=patch, check_apart=check_apart, shared_steps=parting.step - 1, stale=parting.stale)
    step = min(parting.step, len(trials.recording.steps))  # the output comes after the last one
    # A proof is stored and exported, so it quotes no line but those that change.
    change = {"step": step, "kind": "source", "value": diff_to_show(trials.source, patch, trials.project, context=0)}
    return Experiment(repaired, dataclasses.replace(repaired, source=_UNCHANGED), (change,))


def diff_to_show(before: Tree, patch: SourcePatch, project: Project, context: int = 3) -> str:
    """Return the patch as a unified diff, without the secrets that its lines or their neighbours hold."""
    redactor = Redactor(project.dotenv)
    for path, text in patch.files.items():
        for secret in filter(is_distinctive, secrets_in(before.text(path) or "") + secrets_in(text or "")):
            redactor.learn(secret)
    return str(redactor.redact(patch.diff(before, context)))


def _stale_tools(trials: Trials, patch: SourcePatch) -> frozenset[str]:
    recording = trials.recording
    if not recording.tool_calls:
        return frozenset()
    stale = tools_that_read(trials, patch.files)
    stale |= tools_reached(recording, trials.source, trials.source.patched(patch), sorted(patch.files))
    surveys = [survey(trials, source) for source in (patch, _UNCHANGED)]
    stale |= _differing_tools(*surveys)
    # A survey that has ended early says nothing about the later tools, and a replay may still come to them.
    if any(_tools_of(recording) - _tools_of(run) for run in surveys):
        after, before = (_replay(trials, source) for source in (patch, _UNCHANGED))
        stale |= _differing_tools(after, before)
        stale |= set(after.unseen.get(UnseenKind.CHANGED, ())) - set(before.unseen.get(UnseenKind.CHANGED, ()))
    # A tool that only changes the agent's own state is executed in any case.
    return frozenset(step.name for step in recording.steps if step.name in stale and step.effect != "local")


def survey(trials: Trials, source: SourcePatch) -> Trace:
    """Return what the patched agent does when it is given the recorded replies, whatever it asks."""
    steps = trials.recording.steps
    replies = [step for step in steps if step.kind == "model" and step.response and not step.parent]
    edits = tuple(Edit(step, "output", step.plain_output, step.response) for step in replies)
    return trials.look(Job(edits, probe=0, resample=False, source=source, shared_steps=len(steps)))


def _replay(trials: Trials, source: SourcePatch, stale: frozenset[str] = frozenset()) -> Trace:
    return trials.look(Job((), source=source, stale=stale, probe=0, replays=True))


def _tools_of(run: Trace) -> set[str]:
    return {step.name for step in run.steps if step.kind == "tool" and not step.parent}


def _differing_tools(one: Trace, other: Trace) -> set[str]:
    """Return the tools that both runs came to, and whose code or variables were not the same."""
    names = {name for name in one.code.keys() & other.code.keys() if one.code[name] != other.code[name]}
    contexts = [_contexts_of(run) for run in (one, other)]
    return names | {
        call[0] for call in contexts[0].keys() & contexts[1].keys() if contexts[0][call] != contexts[1][call]
    }


def _contexts_of(run: Trace) -> dict[tuple[str, object], object]:
    """Return, by tool and arguments, what the first such call found in the variables that it reads."""
    tools = [step for step in reversed(run.steps) if step.kind == "tool"]
    return {(step.name, step.request.key): step.context and step.context.hash for step in tools}


def tools_that_read(trials: Trials, files: Iterable[str]) -> set[str]:
    recording = trials.recording
    paths = {os.path.realpath(trials.source.root / path) for path in files}
    folder = relocated(recording).get("folder", "")
    return {
        step.name
        for step in recording.steps
        if step.kind == "tool"
        and any(os.path.realpath(os.path.join(folder, name)) in paths for name in step.outcome.get("opened", ()))
    }
