"""Signs that a step went wrong, read from the run alone and from passing runs of the same agent. No model is asked."""

from __future__ import annotations

import itertools
import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from blackbox.causes.diff import align
from blackbox.causes.normalize import (
    Fact,
    FieldPath,
    canonical,
    facts,
    fields,
    format_fact,
    is_number,
    is_tool_like,
    normalize_output,
    normalize_step,
    result_of,
)
from blackbox.trace import values
from blackbox.trace.compare import differences
from blackbox.trace.providers import WRITABLE
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.text import brief, count
from blackbox.trace.transcript import new_messages, offered_tools

_ERROR = re.compile(r"\W*(?:\w*(?:error|exception)\b|traceback|failed\b|not found|timed out|unable to|could not)", re.I)
ADMITS_FAILURE = re.compile(
    r"sorry|apolog|unable|cannot|can't|couldn't|could not|error|fail|unfortunately|problem|issue", re.I
)
_GIVES_UP = re.compile(r"\b(?:unable to|cannot|can't|could not|couldn't|not able to|not possible)\b", re.I)
# A tool that turns a request down is working. The fault is more likely in what it was asked.
_REFUSAL = re.compile(r"not (?:found|allowed|valid)|no such|unknown|invalid|cannot be|must be|should be", re.I)
_SCRATCHPAD = re.compile(r"think|reflect|reason|note", re.I)
_STALE = re.compile(r"\b(?:stale|outdated|expired|deprecated|superseded|truncated)\b", re.I)
_RESULTS_PER_TOOL = 40
_NEARBY_STEPS = 60


@dataclass(frozen=True)
class Sign:
    """One reason to suspect a step. Weights run from 0.3, for a mere link, to 4, for a certain mistake."""

    step: int
    weight: float
    text: str
    # It is the step's own output that looks wrong, whatever was asked of it.
    odd: bool = False


def failure_in(step: Step) -> str | None:
    """Return a step's error in brief, whether it was raised or returned."""
    result = result_of(step) if is_tool_like(step) else None
    if isinstance(result, dict) and (result.get("error") or result.get("status") in ("error", "failed")):
        return brief(result, 100)
    if step.error:
        return brief(step.error, 100)
    if isinstance(result, str) and _ERROR.match(result):
        return brief(result, 100)
    return None


def disagreements(step: Step, others: Sequence[Step]) -> Iterator[tuple[Any, Any, Step]]:
    """Yield each field to which another call about the same thing gave another number, that number, and the call."""
    subject = _subject_of(step)
    mine = _top_fields(step)
    if not (mine and subject):
        return
    for other in others:
        if other.kind == "model" or other is step or other.writes or _subject_of(other) != subject:
            continue
        for name, value in _top_fields(other).items():
            if name in mine and is_number(value) and value != mine[name]:
                yield name, value, other


def _subject_of(step: Step) -> set[str]:
    return {value for _, value in fields(step.plain_input) if isinstance(value, str)}


def _top_fields(step: Step) -> dict[Any, Any]:
    return {path[0]: value for path, value in fields(result_of(step)) if len(path) == 1}


class SignFinder:
    def __init__(self, trace: Trace, passing: Sequence[Trace]) -> None:
        self._trace = trace
        self._passing = passing
        self._tools = list(filter(is_tool_like, trace.steps))
        self._new_messages = new_messages(trace.steps)
        # By tool: its good results in this run and in the passing ones, which say what is usual.
        self._results: dict[str, list[tuple[Step, Any]]] = defaultdict(list)
        for step in itertools.chain(self._tools, *(run.steps for run in passing)):
            if step.kind == "model" or not step.response or failure_in(step):
                continue
            if len(self._results[step.name]) < _RESULTS_PER_TOOL:
                self._results[step.name].append((step, result_of(step)))

    def signs(self) -> Iterator[Sign]:
        yield from self._errors()
        for step in self._tools:
            if step.response and not failure_in(step):
                for weight, text in self._oddities(step):
                    yield Sign(step.number, weight, text, odd=True)
        yield from self._facts_from_nowhere()
        yield from self._bad_replies()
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
                yield Sign(step.number, 2.0, "it never finished")
            elif step.status == "cancelled":
                yield Sign(step.number, 2.0, "it was cancelled")
            if step.partial or (step.kind == "model" and step.reply.truncated):
                yield Sign(step.number, 3.0, "its output was cut short", odd=True)
            if step.altered and step.altered != "simulated":
                yield Sign(step.number, 3.0, "it was changed by a fork", odd=True)

    def _blame(self, step: Step, failure: str, weight: float, *, recovered: bool) -> Iterator[Sign]:
        """Share the blame for a failure between the call and the model step that asked for it."""
        asker = self._asker(step)
        own_share, askers_share = 1.0, 0.7
        if asker != step.number and _REFUSAL.search(failure):
            own_share, askers_share = 0.7, 1.0
        text = f"it failed: {failure}"
        if recovered:
            text = f"it failed, though a later call worked: {failure}"
        yield Sign(step.number, weight * own_share, text, odd=not recovered)
        if asker != step.number:
            yield Sign(asker, weight * askers_share, f"the call that it asked for failed at step {step.number}")

    def _oddities(self, step: Step) -> Iterator[tuple[float, str]]:
        """Yield the weight and text of each way in which a tool's result is unlike its others."""
        result = result_of(step)
        peers = [value for other, value in self._results[step.name] if other is not step]
        may_be_empty = step.writes or _SCRATCHPAD.match(step.name) or (peers and all(map(_is_empty, peers)))
        if _is_empty(result) and not may_be_empty:
            yield 2.5, f"its result is empty: {brief(canonical(result))}"
        if isinstance(result, str) and result.lstrip()[:2] in ('{"', "[{") and not result.rstrip().endswith(("}", "]")):
            yield 3.0, "its result is JSON that was cut off"
        if len(peers) >= 2 and all(isinstance(one, dict) for one in [result, *peers]):
            missing = set.intersection(*map(set, peers)) - result.keys()
            if missing:
                yield 2.5, f"its result lacks `{min(missing)}`, which its other results have"

        usual: dict[str, list[Any]] = defaultdict(list)
        for path, value in itertools.chain.from_iterable(map(fields, peers)):
            usual[_field_name(path)].append(value)
        texts = (_odd_field(step, path, value, usual[_field_name(path)]) for path, value in fields(result))
        for text in itertools.islice(filter(None, texts), 2):
            yield 2.5, text

        nearby = [other for other in self._tools if abs(other.number - step.number) < _NEARBY_STEPS]
        if disagreement := next(disagreements(step, nearby), None):
            name, value, other = disagreement
            first, last = sorted((step.number, other.number))
            if not any(between.writes for between in self._trace.steps[first - 1 : last]):
                yield 2.0, f"step {other.number} contradicts it: there `{name}` is {value}"

    def _facts_from_nowhere(self) -> Iterator[Sign]:
        known = facts(values.plain(self._trace.header("arguments")))
        bodies_seen: set[bytes] = set()
        for step in self._trace.steps:
            if step.kind != "model":
                new = [fact for fact in facts(step.plain_input) - known if isinstance(fact, str)]
                if new and self._asker(step) == step.number:
                    yield Sign(step.number, 0.7, f"its argument {min(new)} comes from nowhere in the run's inputs")
                known |= facts([step.plain_input, step.plain_output])
                continue
            if step.request.body.hash not in bodies_seen:
                bodies_seen.add(step.request.body.hash)
                known |= facts(step.request.body.value["params"])
            known |= facts([message.text for message in self._new_messages[step.number]])
            reply = step.reply
            if arguments := invented_facts([call.arguments for call in reply.tool_calls], known):
                weight = 3.0 if any(isinstance(fact, str) for fact in arguments) else 2.0
                text = f"the argument {format_fact(arguments[0])} comes from nowhere in its inputs"
                yield Sign(step.number, weight, text)
            elif not reply.tool_calls and (stated := invented_facts(reply.text, known)):
                yield Sign(step.number, 1.5, f"it states {format_fact(stated[0])}, which is nowhere in its inputs")
            known |= facts(reply.to_json())

    def _bad_replies(self) -> Iterator[Sign]:
        """Check each reply against the tools that the model was offered and the results that it had just been given."""
        for step in self._trace.steps:
            if step.kind != "model" or step.error or not step.replayable:
                continue
            offered = offered_tools(step.request)
            for call in step.reply.tool_calls:
                if offered and call.name not in offered:
                    yield Sign(step.number, 4.0, f"it calls `{call.name}`, which it was not offered")
                if isinstance(call.arguments, str):
                    yield Sign(step.number, 4.0, f"its arguments for `{call.name}` are not valid JSON")
            if not step.reply.tool_calls and step.api in WRITABLE:
                yield from self._bad_answer(step)

    def _bad_answer(self, step: Step) -> Iterator[Sign]:
        text = step.reply.text
        given = list(filter(is_tool_like, map(self._trace.step, step.uses)))
        failed = next(filter(failure_in, given), None)
        given_facts = facts([tool.plain_output for tool in given])
        if not text.strip():
            yield Sign(step.number, 2.5, "its reply is empty")
        elif failed and not ADMITS_FAILURE.search(text):
            yield Sign(step.number, 2.0, f"it answers as if step {failed.number} had not failed")
        elif not failed and _GIVES_UP.search(text):
            yield Sign(step.number, 0.7, "it says that something cannot be done")
        elif given_facts and not given_facts & facts(text):
            yield Sign(step.number, 0.7, f"its answer uses nothing from the result of step {given[-1].number}")

    def _repeats(self) -> Iterator[Sign]:
        equal_steps: dict[tuple[str, ...], list[Step]] = defaultdict(list)
        for step in self._trace.steps:
            if step.kind != "model" or (not step.reply.tool_calls and len(step.reply.text) > 20):
                equal_steps[normalize_step(step)].append(step)
        for steps in equal_steps.values():
            if len(steps) < 2:
                continue
            first, second, *rest = steps
            text = f"it repeats step {first.number} to no effect"
            if rest:
                text += f", and {count(len(rest), 'more time')} after"
            yield Sign(self._asker(second), 1.0 + min(len(rest), 3) / 2, text)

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
            if step.kind != "model":
                introduced = unexplained & (facts(step.plain_output) - facts(step.plain_input))
            if introduced:
                fact = format_fact(min(introduced, key=str))
                yield Sign(step.number, 1.0, f"{fact} in the final output first came from here")
                unexplained -= introduced
            elif step.number in upstream:
                yield Sign(step.number, 0.3, "its output leads to the final one")
            if step.writes and not failure_in(step) and (asker := self._asker(step)) != step.number:
                yield Sign(asker, 1.0, f"it decided on `{step.name}`, which changes something")
        if trace.status == "error":
            yield Sign(trace.steps[-1].number, 1.5, f"the agent raised right after it: {brief(trace.error, 100)}")

    def _differences_from_passing_runs(self) -> Iterator[Sign]:
        if with_same_input := [run for run in self._passing if same_input(run, self._trace)]:
            yield from self._first_differences(with_same_input)
            return
        results = {(step.name, step.request.key): step for run in self._passing for step in _not_models(run)}
        for step in self._tools:
            other = results.get((step.name, step.request.key))
            if other and (what := _describe_difference(step, other)):
                yield Sign(step.number, 2.0, f"a passing run got another result from the same call: {what}", odd=True)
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
            yield Sign(number, 4.0 * times / len(runs), f"it is the first difference from a passing run: {what}")

    def _unusual_choices_of_tools(self) -> Iterator[Sign]:
        used_by_each = [{step.name for step in _not_models(run)} for run in self._passing]
        if skipped := set.intersection(*used_by_each) - {step.name for step in self._tools}:
            text = f"it ends without `{min(skipped)}`, which every passing run calls"
            yield Sign(self._trace.steps[-1].number, 1.0, text)
        used_by_any = set.union(*used_by_each)
        for step in self._tools:
            if step.name not in used_by_any:
                yield Sign(self._asker(step), 1.5, f"no passing run calls `{step.name}`")


def invented_facts(value: Any, known: set[Fact]) -> list[Fact]:
    """Return the facts that are not known, leaving out small counts and what one operation on known numbers gives."""
    new = [fact for fact in facts(value) - known if isinstance(fact, str) or fact > 10 or fact % 1]
    numbers = [fact for fact in known if not isinstance(fact, str) and fact]
    if len(numbers) <= 60 and any(not isinstance(fact, str) for fact in new):
        derived = set()
        for a, b in itertools.product(numbers, repeat=2):
            derived |= {round(abs(result), 2) for result in (a + b, a - b, a * b, a / b)}
        new = [fact for fact in new if fact not in derived]
    return sorted(new, key=lambda fact: (not isinstance(fact, str), str(fact)))


def same_input(one: Trace, other: Trace) -> bool:
    return bool(one.header("arguments") == other.header("arguments"))


def _not_models(run: Trace) -> list[Step]:
    return [step for step in run.steps if step.kind != "model"]


def _odd_field(step: Step, path: FieldPath, value: Any, usual: list[Any]) -> str | None:
    """Return what is odd about one field of a tool's result, given its values in the tool's other results."""
    name = _field_name(path) or "result"
    if value in ("NaN", "Infinity", "-Infinity"):
        return f"`{name}` is {value}"
    if len(path) == 1 and isinstance(value, str) and not step.writes:
        asked = step.plain_input.get(name)
        if isinstance(asked, str) and value.lower() not in asked.lower() and asked.lower() not in value.lower():
            return f"it was asked about {name} {brief(asked, 40)} and answered about {brief(value, 40)}"
    flag_says_stale = value is True and _STALE.search(name.replace("_", " "))
    text_says_stale = isinstance(value, str) and len(value) < 60 and _STALE.search(value)
    if (flag_says_stale or text_says_stale) and value not in usual:
        return f"it says that it is out of date or cut: `{name}` is {brief(value, 60)}"
    if len(usual) < 2:
        return None
    if all(map(is_number, usual)):
        return _odd_number(name, value, usual)
    if name in ("unit", "units", "currency") and len(set(map(canonical, usual))) == 1 and value != usual[0]:
        return f"`{name}` is {brief(value, 30)} where its other results have {brief(usual[0], 30)}"
    return None


def _odd_number(name: str, value: Any, usual: list[Any]) -> str | None:
    if not is_number(value):
        return f"`{name}` is {brief(canonical(value), 40)} where its other results have a number"
    median = statistics.median(map(abs, usual))
    usually_steady = max(usual) < 10 * min(usual)
    twenty_times_off = median and value and abs(math.log10(abs(value) / median)) > 1.3
    if (usually_steady and twenty_times_off) or value < 0 <= min(usual):
        return f"`{name}` is {value}, far from the {format_fact(median)} or so of its other results"
    return None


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
    difference = next(differences(result_of(mine), result_of(theirs)), None)
    if difference is None:
        return None
    what = f"`{difference.field}`" if difference.field else "it"
    return f"there {what} is {difference.excerpts(60)[1]}"


def _field_name(path: FieldPath) -> str:
    return next((key for key in reversed(path) if isinstance(key, str)), "")


def _is_empty(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_empty, value.values())) or any(value.get(key) == [] for key in ("results", "rows", "items"))
    if isinstance(value, str):
        return not value.strip()
    return value is None or value == []
