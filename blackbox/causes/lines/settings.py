"""Leads in the settings of a request: a token limit, a stop sequence, the temperature, a forced tool, the model."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from blackbox.causes.cause import CauseKind
from blackbox.causes.diff import aligned_with
from blackbox.causes.lines.lead import Lead, changeable_steps, rewriting
from blackbox.causes.lines.places import line_of_setting
from blackbox.engine.rewrites import SetParameter
from blackbox.trace.copies import is_number
from blackbox.trace.providers import WRITABLE
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.text import as_text, brief

# Where providers nest their settings.
_GROUPS = ("generationConfig", "inferenceConfig", "options", "reasoning", "toolConfig", "output_config")
# Names are compared in lower case and without underscores, since each provider spells them in its own way.
_TOKEN_LIMITS = ("maxtokens", "maxcompletiontokens", "maxoutputtokens", "numpredict")
_STOPS = ("stop", "stopsequences")
_TOOL_CHOICES = ("toolchoice", "functioncall", "functioncallingconfig")
_EFFORTS = ("reasoningeffort", "effort")
_SAMPLING = ("topp", "topk", "frequencypenalty", "presencepenalty", "logitbias", "paralleltoolcalls")
_NAMES = (*_TOKEN_LIMITS, *_STOPS, *_TOOL_CHOICES, *_EFFORTS, *_SAMPLING, "temperature", "model")
_AMPLE_TOKENS = 4096
# Above the first, a temperature is worth a trial. Above the second, it is suspect.
_WARM, _HOT = 0.8, 1.0


class _Alternative(NamedTuple):
    value: Any
    # Why the recorded value is suspect. Without a reason, it is only worth a try.
    reason: str | None = None


def setting_leads(recording: Trace, passing: Sequence[Trace], *, suspect: bool) -> Iterator[Lead]:
    """Yield the leads for which there is evidence, or else the others."""
    seen = set()
    steps = [step for step in changeable_steps(recording, "model") if step.api in WRITABLE]
    for step in steps:
        for path, value in _settings_of(step).items():
            if (path, as_text(value)) in seen:
                continue
            seen.add((path, as_text(value)))
            alike = [other for other in steps if _settings_of(other).get(path) == value]
            found = [
                *_from_passing_runs(recording, step, path, passing),
                *_usual_alternatives(path, value, alike, steps),
            ]
            distinct = {as_text(one.value): one for one in reversed(found)}
            for alternative in reversed(distinct.values()):
                if bool(alternative.reason) == suspect:
                    yield _lead(recording, step, SetParameter(path, value, alternative.value), alternative.reason)


def _settings_of(step: Step) -> dict[tuple[str, ...], Any]:
    params = step.request.body.value["params"] | step.request.model_in_address
    found: dict[tuple[str, ...], Any] = {(name,): value for name, value in params.items()}
    for group in _GROUPS:
        if isinstance(params.get(group), dict):
            found |= {(group, name): value for name, value in params[group].items()}
    return {path: value for path, value in found.items() if _plain_name(path) in _NAMES and value is not None}


def settings_differ(one: Step, other: Step) -> bool:
    return _settings_of(one) != _settings_of(other)


def _plain_name(path: tuple[str, ...]) -> str:
    return path[-1].lower().replace("_", "")


def _from_passing_runs(
    recording: Trace, step: Step, path: tuple[str, ...], passing: Sequence[Trace]
) -> Iterator[_Alternative]:
    value = _settings_of(step)[path]
    for run in passing[:3]:
        other = aligned_with(step, recording.steps, run.steps)
        if other is None or other.kind != "model" or other.api != step.api:
            continue
        has_it_too = any(_settings_of(one).get(path) == value for one in run.steps if one.kind == "model" and one.api)
        if not has_it_too:
            theirs = _settings_of(other).get(path)
            yield _Alternative(
                theirs, f"the passing run {run.id} had {'none' if theirs is None else brief(theirs, 40)}"
            )


def _usual_alternatives(
    path: tuple[str, ...], value: Any, alike: list[Step], steps: list[Step]
) -> Iterator[_Alternative]:
    name = _plain_name(path)
    if name in _TOKEN_LIMITS and is_number(value):
        if cut := next((step for step in alike if step.reply.truncated), None):
            yield _Alternative(max(_AMPLE_TOKENS, 2 * int(value)), f"the reply of step {cut.number} was cut off by it")
    elif name == "temperature" and is_number(value):
        if value > _WARM:
            yield _Alternative(0, "that is high enough to garble a reply" if value > _HOT else None)
    elif name in _TOOL_CHOICES:
        if value not in ("auto", {"type": "auto"}, {"auto": {}}, {"mode": "AUTO"}):
            yield _Alternative(None)
    elif name in _EFFORTS:
        if value in ("none", "minimal", "low"):
            yield _Alternative("high")
    elif name == "model":
        # Any stronger model might pass. That would hide a mistake of this one, and name no fault of the user's.
        others = (_settings_of(step).get(path) for step in steps if step.api == alike[0].api)
        yield from (_Alternative(other) for other in dict.fromkeys(others) if other and other != value)
    elif name in _STOPS or (name in _SAMPLING and value not in (0, 1, {})):
        yield _Alternative(None)


def _lead(recording: Trace, start: Step, rewrite: SetParameter, reason: str | None) -> Lead:
    name = rewrite.path[-1]
    text = f"{name} = {brief(as_text([rewrite.old])[1:-1], 60)}"
    how = f"leaving `{name}` unset" if rewrite.new is None else f"setting `{name}` to {brief(rewrite.new, 60)}"
    evidence = f"step {start.number} ({start.label}) was called with {text}"
    locate = functools.partial(line_of_setting, recording, name, rewrite.old, start)
    if reason:
        evidence += f", and {reason}"
    return Lead(CauseKind.BAD_SETTING, rewriting(start, rewrite), evidence, how, locate, text=text, is_weak=not reason)
