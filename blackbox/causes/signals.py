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
from blackbox.causes.normalize import canonical, facts, fields, gist, is_number, result_of, said, spelled
from blackbox.trace import values
from blackbox.trace.compare import differences
from blackbox.trace.providers import WRITABLE
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.text import brief, count
from blackbox.trace.transcript import new_messages, offered_tools

_ERROR = re.compile(r"\W*(?:\w*(?:error|exception)\b|traceback|failed\b|not found|timed out|unable to|could not)", re.I)
ADMITS = re.compile(r"sorry|apolog|unable|cannot|can't|couldn't|could not|error|fail|unfortunately|problem|issue", re.I)
_GIVES_UP = re.compile(r"\b(?:unable to|cannot|can't|could not|couldn't|not able to|not possible)\b", re.I)
# A tool that turns a request down is working. The fault is more likely in what it was asked.
_REFUSAL = re.compile(r"not (?:found|allowed|valid)|no such|unknown|invalid|cannot be|must be|should be", re.I)
_SCRATCHPAD = re.compile(r"think|reflect|reason|note", re.I)
_STALE = re.compile(r"\b(?:stale|outdated|expired|deprecated|superseded|truncated)\b", re.I)


@dataclass(frozen=True)
class Sign:
    step: int
    weight: float
    text: str
    # It is the step's own output that looks wrong, whatever was asked of it.
    odd: bool = False


def failure_in(step: Step) -> str | None:
    """A step's error, raised or returned."""
    result = None if step.kind in ("model", "user") else result_of(step)
    if isinstance(result, dict) and (result.get("error") or result.get("status") in ("error", "failed")):
        return brief(result, 100)
    return (
        brief(step.error or result, 100) if step.error or (isinstance(result, str) and _ERROR.match(result)) else None
    )


def disagreements(step: Step, others: Sequence[Step]) -> Iterator[tuple[tuple[Any, ...], Any, Step]]:
    """Fields of a tool's result to which another call about the same thing gave another value."""
    subject = {canonical(value) for _, value in fields(step.plain_input) if isinstance(value, str)}
    mine = {path[-1]: (path, value) for path, value in fields(result_of(step)) if len(path) == 1}
    for other in others if mine and subject else ():
        about = {canonical(value) for _, value in fields(other.plain_input) if isinstance(value, str)}
        if other.kind != "model" and other is not step and not other.writes and about == subject:
            for path, value in fields(result_of(other)):
                if len(path) == 1 and path[0] in mine and is_number(value) and value != mine[path[0]][1]:
                    yield path, value, other


class Reader:
    def __init__(self, trace: Trace, passing: Sequence[Trace]) -> None:
        self._trace = trace
        self._passing = passing
        self._tools = [step for step in trace.steps if step.kind not in ("model", "user")]
        self._fresh = new_messages(trace.steps)
        self._results: dict[str, list[tuple[Step, Any]]] = defaultdict(list)
        for step in itertools.chain(self._tools, *(run.steps for run in passing)):
            if step.kind != "model" and step.response and not failure_in(step) and len(self._results[step.name]) < 40:
                self._results[step.name].append((step, result_of(step)))

    def signs(self) -> Iterator[Sign]:
        yield from self._errors()
        for step in self._tools:
            if step.response and not failure_in(step):
                yield from self._odd_result(step, result_of(step))
        for reading in (self._grounding, self._replies, self._repeats, self._paths, self._against_passing):
            yield from reading()

    def _asker(self, step: Step) -> int:
        """The model step that asked for this call, or the call itself if the agent's code made it."""
        askers = [self._trace.step(number) for number in step.uses]
        asked = [s for s in askers if s.kind == "model" and any(c.name == step.name for c in s.reply.tool_calls)]
        return asked[-1].number if asked else step.number

    def _errors(self) -> Iterator[Sign]:
        last_success = {step.name: step.number for step in self._trace.steps if not failure_in(step)}
        last_turn = max((step.number for step in self._trace.steps if step.kind == "user"), default=0)
        seen: Counter[str] = Counter()
        for step in self._trace.steps:
            if failure := failure_in(step):
                recovered = last_success.get(step.name, 0) > step.number
                # A lookup that found nothing is an ordinary answer once the user has had their say about it.
                discussed = step.number < last_turn and not step.writes
                seen[step.name] += 1
                weight = (1.0 if recovered or discussed else 3.0) / seen[step.name]
                asker = self._asker(step)
                own, askers = (0.7, 1.0) if asker != step.number and _REFUSAL.search(failure) else (1.0, 0.7)
                told = f"it failed{', though a later call worked' * recovered}: {failure}"
                yield Sign(step.number, weight * own, told, not recovered)
                if asker != step.number:
                    yield Sign(asker, weight * askers, f"the call that it asked for failed at step {step.number}")
            elif step.status in ("started", "cancelled"):
                yield Sign(step.number, 2.0, "it never finished" if step.status == "started" else "it was cancelled")
            if step.partial or (step.kind == "model" and step.reply.truncated):
                yield Sign(step.number, 3.0, "its output was cut short", True)
            if step.altered and step.altered != "simulated":
                yield Sign(step.number, 3.0, "it was changed by a fork", True)

    def _odd_result(self, step: Step, result: Any) -> Iterator[Sign]:
        def odd(weight: float, text: str) -> Sign:
            return Sign(step.number, weight, text, True)

        peers = [value for other, value in self._results[step.name] if other is not step]
        says_nothing = step.writes or _SCRATCHPAD.match(step.name) or (peers and all(map(_is_empty, peers)))
        if _is_empty(result) and not says_nothing:
            yield odd(2.5, f"its result is empty: {brief(canonical(result))}")
        if isinstance(result, str) and result.lstrip()[:2] in ('{"', "[{") and not result.rstrip().endswith(("}", "]")):
            yield odd(3.0, "its result is JSON that was cut off")
        alike = len(peers) >= 2 and all(isinstance(peer, dict) for peer in [result, *peers])
        if alike and (missing := set.intersection(*(set(peer) for peer in peers)) - result.keys()):
            yield odd(2.5, f"its result lacks `{min(missing)}`, which its other results have")
        usual: dict[Any, list[Any]] = defaultdict(list)
        for path, value in itertools.chain.from_iterable(map(fields, peers)):
            usual[_field(path)].append(value)
        found = (self._odd_field(step, path, value, usual[_field(path)]) for path, value in fields(result))
        yield from (odd(2.5, text) for text in itertools.islice(filter(None, found), 2))
        nearby = [other for other in self._tools if abs(other.number - step.number) < 60]
        for path, value, other in itertools.islice(disagreements(step, nearby), 1):
            low, high = sorted((step.number, other.number))
            if not any(between.writes for between in self._trace.steps[low - 1 : high]):
                yield odd(2.0, f"step {other.number} contradicts it: there `{path[0]}` is {value}")

    def _odd_field(self, step: Step, path: tuple[Any, ...], value: Any, usual: list[Any]) -> str | None:
        name, asked = _field(path) or "result", step.plain_input
        if value in ("NaN", "Infinity", "-Infinity"):
            return f"`{name}` is {value}"
        echoed = len(path) == 1 and isinstance(value, str) and isinstance(asked.get(name), str) and not step.writes
        if echoed and value.lower() not in asked[name].lower() and asked[name].lower() not in value.lower():
            return f"it was asked about {name} {brief(asked[name], 40)} and answered about {brief(value, 40)}"
        flagged = value is True and _STALE.search(name.replace("_", " "))
        if (flagged or (isinstance(value, str) and len(value) < 60 and _STALE.search(value))) and value not in usual:
            return f"it says that it is out of date or cut: `{name}` is {brief(value, 60)}"
        if len(usual) < 2:
            return None
        if all(map(is_number, usual)):
            if not is_number(value):
                return f"`{name}` is {brief(canonical(value), 40)} where its other results have a number"
            middle = statistics.median(map(abs, usual))
            far = middle and value and abs(math.log10(abs(value) / middle)) > 1.3 and max(usual) < 10 * min(usual)
            if far or value < 0 <= min(usual):
                return f"`{name}` is {value}, far from the {spelled(middle)} or so of its other results"
        elif name in ("unit", "units", "currency") and len(set(map(canonical, usual))) == 1 and value != usual[0]:
            return f"`{name}` is {brief(value, 30)} where its other results have {brief(usual[0], 30)}"
        return None

    def _grounding(self) -> Iterator[Sign]:
        known = facts(values.plain(self._trace.header("arguments")))
        bodies: set[bytes] = set()
        for step in self._trace.steps:
            if step.kind != "model":
                if self._asker(step) == step.number and (
                    new := [f for f in facts(step.plain_input) - known if isinstance(f, str)]
                ):
                    yield Sign(step.number, 0.7, f"its argument {min(new)} comes from nowhere in the run's inputs")
                known |= facts([step.plain_input, step.plain_output])
                continue
            if step.request.body.hash not in bodies:
                bodies.add(step.request.body.hash)
                known |= facts(step.request.body.value["params"])
            known |= facts([message.text for message in self._fresh[step.number]])
            reply = step.reply
            arguments = invented([call.arguments for call in reply.tool_calls], known)
            if arguments:
                weight = 3.0 if any(isinstance(fact, str) for fact in arguments) else 2.0
                yield Sign(
                    step.number, weight, f"the argument {spelled(arguments[0])} comes from nowhere in its inputs"
                )
            elif not reply.tool_calls and (stated := invented(reply.text, known)):
                yield Sign(step.number, 1.5, f"it states {spelled(stated[0])}, which is nowhere in its inputs")
            known |= facts(reply.to_json())

    def _replies(self) -> Iterator[Sign]:
        """A model's reply against the tools that it was offered and the results that it had just been given."""
        for step in self._trace.steps:
            if step.kind != "model" or step.error or not step.replayable:
                continue
            reply, offered = step.reply, offered_tools(step.request)
            for call in reply.tool_calls:
                if offered and call.name not in offered:
                    yield Sign(step.number, 4.0, f"it calls `{call.name}`, which it was not offered")
                if isinstance(call.arguments, str):
                    yield Sign(step.number, 4.0, f"its arguments for `{call.name}` are not valid JSON")
            given = [used for used in map(self._trace.step, step.uses) if used.kind not in ("model", "user")]
            failed = next((tool for tool in given if failure_in(tool)), None)
            if reply.tool_calls or step.api not in WRITABLE:
                continue
            if not reply.text.strip():
                yield Sign(step.number, 2.5, "its reply is empty")
            elif failed and not ADMITS.search(reply.text):
                yield Sign(step.number, 2.0, f"it answers as if step {failed.number} had not failed")
            elif not failed and _GIVES_UP.search(reply.text):
                yield Sign(step.number, 0.7, "it says that something cannot be done")
            elif (told := facts([tool.plain_output for tool in given])) and not told & facts(reply.text):
                yield Sign(step.number, 0.7, f"its answer uses nothing from the result of step {given[-1].number}")

    def _repeats(self) -> Iterator[Sign]:
        seen: dict[tuple[str, ...], list[Step]] = defaultdict(list)
        for step in self._trace.steps:
            if step.kind != "model" or (not step.reply.tool_calls and len(step.reply.text) > 20):
                seen[gist(step)].append(step)
        for first, second, *rest in (steps for steps in seen.values() if len(steps) > 1):
            times = f", and {count(len(rest), 'more time')} after" if rest else ""
            yield Sign(
                self._asker(second), 1.0 + min(len(rest), 3) / 2, f"it repeats step {first.number} to no effect{times}"
            )

    def _paths(self) -> Iterator[Sign]:
        """The links that lead to the wrong output, and the decisions that changed something."""
        steps = self._trace.steps
        upstream = {steps[-1].number}
        for step in reversed(steps):
            upstream |= set(step.uses) if step.number in upstream else set()
        wanted = facts(self._trace.plain_output if self._trace.status == "done" else self._trace.error)
        wanted -= facts(values.plain(self._trace.header("arguments")))
        for step in steps:
            if step.kind != "model" and (first := wanted & facts(step.plain_output) - facts(step.plain_input)):
                yield Sign(step.number, 1.0, f"{spelled(min(first, key=str))} in the final output first came from here")
                wanted -= first
            elif step.number in upstream:
                yield Sign(step.number, 0.3, "its output leads to the final one")
            if step.writes and not failure_in(step) and (asker := self._asker(step)) != step.number:
                yield Sign(asker, 1.0, f"it decided on `{step.name}`, which changes something")
        if self._trace.status == "error":
            yield Sign(steps[-1].number, 1.5, f"the agent raised right after it: {brief(self._trace.error, 100)}")

    def _against_passing(self) -> Iterator[Sign]:
        twins = [run for run in self._passing if same_input(run, self._trace)]
        found: Counter[tuple[int, str]] = Counter()
        for run in twins:
            for mine, theirs in align(self._trace.steps, run.steps):
                if mine and (what := _contrast(mine, theirs)):
                    found[mine.number, what] += 1
                    break
        for (number, what), times in found.most_common(3):
            yield Sign(number, 4.0 * times / len(twins), f"it is the first difference from a passing run: {what}")
        results = {(s.name, s.request.key): s for run in self._passing for s in run.steps if s.kind != "model"}
        for step in self._tools:
            other = results.get((step.name, step.request.key))
            if other and not twins and (what := _contrast(step, other)):
                yield Sign(step.number, 2.0, f"a passing run got another result from the same call: {what}", True)
        if len(self._passing) >= 2 and not twins:
            used = [{step.name for step in run.steps if step.kind != "model"} for run in self._passing]
            mine_used = {step.name for step in self._tools}
            if skipped := set.intersection(*used) - mine_used:
                yield Sign(
                    self._trace.steps[-1].number,
                    1.0,
                    f"it ends without `{min(skipped)}`, which every passing run calls",
                )
            for step in self._tools:
                if step.name not in set.union(*used):
                    yield Sign(self._asker(step), 1.5, f"no passing run calls `{step.name}`")


def invented(value: Any, known: set[float | str]) -> list[float | str]:
    """Facts that are not known, leaving out small counts and what one operation on known numbers gives."""
    new = [fact for fact in facts(value) - known if isinstance(fact, str) or fact > 10 or fact % 1]
    numbers = [fact for fact in known if not isinstance(fact, str) and fact]
    if len(numbers) <= 60 and any(not isinstance(fact, str) for fact in new):
        pairs = list(itertools.product(numbers, repeat=2))
        derived = {round(abs(x), 2) for a, b in pairs for x in (a + b, a - b, a * b, a / b)}
        new = [fact for fact in new if fact not in derived]
    return sorted(new, key=lambda fact: (not isinstance(fact, str), str(fact)))


def same_input(one: Trace, other: Trace) -> bool:
    return bool(one.header("arguments") == other.header("arguments"))


def _contrast(mine: Step, theirs: Step | None) -> str | None:
    if theirs is None:
        return "there it is not made"
    old, new = mine.plain_output or {}, theirs.plain_output or {}
    if mine.kind == "model":
        # Two replies are hardly ever worded alike.
        worded = not (old.get("tool_calls") or new.get("tool_calls")) and facts(old) == facts(new)
        return None if worded or said(old) == said(new) else f"there the reply is {brief(said(new), 80)}"
    difference = next(differences(result_of(mine), result_of(theirs)), None)
    if difference is None:
        return None
    return f"there {f'`{difference.field}`' if difference.field else 'it'} is {difference.excerpts(60)[1]}"


def _field(path: tuple[Any, ...]) -> str:
    return next((key for key in reversed(path) if isinstance(key, str)), "")


def _is_empty(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_empty, value.values())) or [] in [
            v for k, v in value.items() if k in ("results", "rows", "items")
        ]
    return value is None or value == [] or (isinstance(value, str) and not value.strip())
