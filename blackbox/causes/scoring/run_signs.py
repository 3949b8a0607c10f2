"""Signs that need the rest of the run, or passing runs of the same agent. No model is asked."""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from blackbox.causes.diff import align
from blackbox.causes.known_facts import KnownFacts
from blackbox.causes.normalize import (
    Fact,
    facts,
    format_fact,
    is_tool_like,
    normalize_output,
    normalize_step,
    sampled_result,
)
from blackbox.causes.result_difference import first_difference, large_result
from blackbox.causes.scoring.odd_results import Result, odd_result_signs
from blackbox.causes.scoring.step_signs import CUT_SHORT
from blackbox.causes.signals import Sign, disagreements, failure_in, same_input
from blackbox.trace import values
from blackbox.trace.content import digest
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.text import brief, count

# A tool that turns a request down is working. The fault is more likely in what it was asked.
_REFUSAL = re.compile(r"not (?:found|allowed|valid)|no such|unknown|invalid|cannot be|must be|should be", re.I)
_RESULTS_PER_TOOL = 40
_NEARBY_STEPS = 60


class RunSigns:
    def __init__(self, trace: Trace, passing: Sequence[Trace]) -> None:
        self._trace = trace
        self._passing = passing
        self._tools = list(filter(is_tool_like, trace.steps))
        # By tool: its good results in this run and in the passing ones, which say what is usual.
        self._results: dict[str, list[Result]] = defaultdict(list)
        for step in itertools.chain(self._tools, *(run.steps for run in passing)):
            if step.kind == "model" or not step.response or failure_in(step):
                continue
            if len(self._results[step.name]) < _RESULTS_PER_TOOL:
                self._results[step.name].append(Result(step, sampled_result(step)))

    def signs(self) -> Iterator[Sign]:
        yield from self._errors()
        for step in self._tools:
            if step.response and not failure_in(step):
                peers = [peer for peer in self._results[step.name] if peer.step is not step]
                yield from odd_result_signs(Result(step, sampled_result(step)), peers)
                yield from self._contradictions(step)
        yield from self._repeats()
        yield from self._links_to_outcome()
        yield from self._differences_from_passing_runs()

    def _asker(self, step: Step) -> int:
        """Return the model step that asked for this call, or the call itself if the agent's code made it."""
        for used in map(self._trace.step, reversed(step.uses)):
            if used.kind == "model" and any(call.name == step.name for call in used.reply.tool_calls):
                return used.number
        return step.number

    def _errors(self) -> Iterator[Sign]:
        last_success = {step.name: step.number for step in self._trace.steps if not failure_in(step)}
        last_user_turn = max((step.number for step in self._trace.steps if step.kind == "user"), default=0)
        times_failed: Counter[str] = Counter()
        for step in self._trace.steps:
            if failure := failure_in(step):
                times_failed[step.name] += 1
                recovered = last_success.get(step.name, 0) > step.number
                # A lookup that found nothing is an ordinary answer once the user has had their say about it.
                discussed = step.number < last_user_turn and not step.writes
                weight = 1.0 if recovered or discussed else 3.0
                yield from self._blame(step, failure, weight / times_failed[step.name], recovered=recovered)
            elif step.status == "started":
                yield Sign(step.number, 2.0, "it never finished", feature="unfinished")
            elif step.status == "cancelled":
                yield Sign(step.number, 2.0, "it was cancelled", feature="unfinished")
            if step.partial:
                yield Sign(step.number, 3.0, CUT_SHORT, odd=True, feature="cut_short")
            if step.altered and step.altered not in ("simulated", "note"):
                yield Sign(step.number, 3.0, "it was changed by a fork", odd=True, feature="altered")

    def _blame(self, step: Step, failure: str, weight: float, *, recovered: bool) -> Iterator[Sign]:
        """Share the blame for a failure between the call and the model step that asked for it."""
        asker = self._asker(step)
        own_share, askers_share = 1.0, 0.7
        if asker != step.number and _REFUSAL.search(failure):
            own_share, askers_share = 0.7, 1.0
        text = f"it failed: {failure}"
        if recovered:
            text = f"it failed, though a later call worked: {failure}"
        yield Sign(step.number, weight * own_share, text, odd=not recovered, feature="failed")
        if asker != step.number:
            text = f"the call that it asked for failed at step {step.number}"
            yield Sign(asker, weight * askers_share, text, feature="asked_for_failure")

    def _contradictions(self, step: Step) -> Iterator[Sign]:
        around = self._trace.steps[max(step.number - _NEARBY_STEPS, 0) : step.number + _NEARBY_STEPS - 1]
        if disagreement := next(disagreements(step, list(filter(is_tool_like, around))), None):
            name, value, other = disagreement
            first, last = sorted((step.number, other.number))
            if not any(between.writes for between in self._trace.steps[first - 1 : last]):
                text = f"step {other.number} contradicts it: there `{name}` is {value}"
                yield Sign(step.number, 2.0, text, odd=True, feature="contradicted")

    def _repeats(self) -> Iterator[Sign]:
        equal_steps: dict[tuple[object, ...], list[Step]] = defaultdict(list)
        for step in self._trace.steps:
            if step.kind != "model" or (not step.reply.tool_calls and len(step.reply.text) > 20):
                equal_steps[_repeat_key(step)].append(step)
        for steps in equal_steps.values():
            if len(steps) < 2:
                continue
            first, second, *rest = steps
            text = f"it repeats step {first.number} to no effect"
            if rest:
                text += f", and {count(len(rest), 'more time')} after"
            yield Sign(self._asker(second), 1.0 + min(len(rest), 3) / 2, text, feature="repeats")

    def _links_to_outcome(self) -> Iterator[Sign]:
        """Follow the links that lead to the wrong output, and find the decisions that changed something."""
        trace = self._trace
        upstream = {trace.steps[-1].number}
        for step in reversed(trace.steps):
            if step.number in upstream:
                upstream.update(step.uses)
        unexplained = facts(trace.plain_output if trace.status == "done" else trace.error)
        unexplained -= facts(values.plain(trace.header("arguments")))
        for step in trace.steps:
            introduced: set[Fact] = set()
            if step.kind != "model" and unexplained:
                introduced = _introduced_by(step, unexplained)
            if introduced:
                fact = format_fact(min(introduced, key=str))
                yield Sign(
                    step.number, 1.0, f"{fact} in the final output first came from here", feature="source_of_output"
                )
                unexplained -= introduced
            elif step.number in upstream:
                yield Sign(step.number, 0.3, "its output leads to the final one", feature="leads_to_output")
            if step.writes and not failure_in(step) and (asker := self._asker(step)) != step.number:
                yield Sign(asker, 1.0, f"it decided on `{step.name}`, which changes something", feature="decides_write")
        if trace.status == "error":
            text = f"the agent raised right after it: {brief(trace.error, 100)}"
            yield Sign(trace.steps[-1].number, 1.5, text, feature="before_raise")

    def _differences_from_passing_runs(self) -> Iterator[Sign]:
        if with_same_input := [run for run in self._passing if same_input(run, self._trace)]:
            yield from self._first_differences(with_same_input)
            return
        results = {(step.name, step.request.key): step for run in self._passing for step in _not_models(run)}
        for step in self._tools:
            other = results.get((step.name, step.request.key))
            if other and (what := _describe_difference(step, other)):
                text = f"a passing run got another result from the same call: {what}"
                yield Sign(step.number, 2.0, text, odd=True, feature="other_result_passed")
        if len(self._passing) >= 2:
            yield from self._unusual_choices_of_tools()

    def _first_differences(self, runs: list[Trace]) -> Iterator[Sign]:
        found: Counter[tuple[int, str]] = Counter()
        for run in runs:
            for mine, theirs in align(self._trace.steps, run.steps):
                if mine and (what := _describe_difference(mine, theirs)):
                    found[mine.number, what] += 1
                    break
        for (number, what), times in found.most_common(3):
            text = f"it is the first difference from a passing run: {what}"
            yield Sign(number, 4.0 * times / len(runs), text, feature="first_difference")

    def _unusual_choices_of_tools(self) -> Iterator[Sign]:
        used_by_each = [{step.name for step in _not_models(run)} for run in self._passing]
        if skipped := set.intersection(*used_by_each) - {step.name for step in self._tools}:
            text = f"it ends without `{min(skipped)}`, which every passing run calls"
            yield Sign(self._trace.steps[-1].number, 1.0, text, feature="skips_tool")
        used_by_any = set.union(*used_by_each)
        for step in self._tools:
            if step.name not in used_by_any:
                yield Sign(self._asker(step), 1.5, f"no passing run calls `{step.name}`", feature="unusual_tool")


def _repeat_key(step: Step) -> tuple[object, ...]:
    """Return a key that is equal for steps which did the same. A large result counts by its text."""
    if (result := large_result(step)) is None:
        return normalize_step(step)
    return step.kind, step.name, step.request.key, digest(bytes(result))


def _introduced_by(step: Step, wanted: set[Fact]) -> set[Fact]:
    """Return those of the facts that a call's output has and its input does not."""
    given, returned = KnownFacts(), KnownFacts()
    given.add_input(step)
    returned.add_output(step)
    found = returned.among(wanted)
    return found - given.among(found)


def _not_models(run: Trace) -> list[Step]:
    return [step for step in run.steps if step.kind != "model"]


def _describe_difference(mine: Step, theirs: Step | None) -> str | None:
    """Return what the other run has in this step's place, if that is something else."""
    if theirs is None:
        return "there it is not made"
    if mine.kind == "model":
        old, new = mine.plain_output or {}, theirs.plain_output or {}
        # Two replies are hardly ever worded alike.
        only_reworded = not (old.get("tool_calls") or new.get("tool_calls")) and facts(old) == facts(new)
        if only_reworded or normalize_output(old) == normalize_output(new):
            return None
        return f"there the reply is {brief(normalize_output(new), 80)}"
    difference = first_difference(mine, theirs)
    if difference is None:
        return None
    what = f"`{difference.field}`" if difference.field else "it"
    return f"there {what} is {difference.excerpts(60)[1]}"
