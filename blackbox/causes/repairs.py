"""Where repairs come from. Each replaces one step's output with another that the same input could have had."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from blackbox.causes.adviser import Adviser
from blackbox.causes.diff import align
from blackbox.causes.normalize import canonical, facts, fields, gist, result_of, said
from blackbox.causes.signals import disagreements, failure_in, same_input
from blackbox.causes.similar import look_alikes
from blackbox.causes.trials import Job, Trials
from blackbox.engine.edits import Edit, continued_by
from blackbox.trace import values
from blackbox.trace.change import Change
from blackbox.trace.compare import differences
from blackbox.trace.content import parsed
from blackbox.trace.errors import UsageError
from blackbox.trace.providers import WRITABLE
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.text import as_text
from blackbox.trace.transcript import offered_tools

AGAIN = "calling the tool again"
RESAMPLED = "asking the model again"
SAMPLED = "another of the model's own replies"
_BATCH = 4
_INSTRUCTION = re.compile(
    r"\b(?:you (?:must|should)|make sure|be sure|answer|reply|respond|tell the|ignore|do not)\b", re.I
)


@dataclass(frozen=True)
class Repair:
    edit: Edit
    how: str
    # What a model said was wrong.
    why: str | None = None
    # It was written by a model that saw the whole run, so it may not be the final answer.
    written: bool = False

    @property
    def step(self) -> Step:
        return self.edit.step


def resampled(step: Step) -> Repair:
    return Repair(Edit(step, "rerun"), RESAMPLED)


class Repairs:
    def __init__(self, trials: Trials, passing: Sequence[Trace], adviser: Adviser) -> None:
        self._trials = trials
        self._recording = trials.recording
        self._passing = passing
        self._adviser = adviser
        self._parents = {step.parent for step in self._recording.steps}
        self._elsewhere: dict[tuple[str, bytes], list[Step]] = {}
        for step in (step for run in passing for step in run.steps if step.kind != "model" and step.replayable):
            self._elsewhere.setdefault((step.name, step.request.key), []).append(step)

    def has_children(self, step: Step) -> bool:
        return step.number in self._parents

    # Those that cost no model call

    @functools.cached_property
    def firm(self) -> list[Repair]:
        """Tools whose true answer to the same call is seen to be another, and inputs that a fork had changed."""
        again, found = self._called_again(2), []
        for step in self._recording.steps:
            if step.asked and step.override:
                asked = step.asked.params() if step.api else step.asked.body.value
                undone = {name: asked.get(name) for name in step.override.value}
                found.append(Repair(Edit(step, "ask" if step.api else "args", undone), "undoing a fork's change"))
            seen = [(AGAIN, again.get(step.number, [])), ("a passing run's result", self._passed_with(step))]
            found += _distinct(
                step,
                (Repair(Edit.like(step, o), how) for how, others in seen for o in _steadily_other(step, others)),
                2,
            )
        return found

    @functools.cached_property
    def borrowed(self) -> list[Repair]:
        """What was proven on failures like this one, where a step here gave the same wrong values."""
        found: list[Repair] = []
        for other in look_alikes(self._recording, noted=True, limit=20)[:3]:
            for proven in (one for one in other.repairs if one["kind"] == "output"):
                theirs, how = (
                    other.run.step(proven["step"]),
                    f"the repair that was proven on the similar run {other.run.id}",
                )
                for step in filter(self._can_reach, self._recording.steps):
                    if (output := _likewise(step, theirs, proven["value"])) and _is_minimal(step, output):
                        found += [Repair(one.edit, how, written=True) for one in self._changed(step, output, how)]
        return list({canonical(repair.edit.to_json()): repair for repair in reversed(found)}.values())[:4]

    def _passed_with(self, step: Step) -> list[Step]:
        return (
            []
            if self.has_children(step) or step.kind == "user"
            else self._elsewhere.get((step.name, step.request.key), [])
        )

    def _called_again(self, rounds: int) -> dict[int, list[Step]]:
        """One fork calls every read again. It gets as far as the first that differs, and the next goes on."""
        found: dict[int, list[Step]] = {}
        reads = [
            s for s in self._recording.steps if s.effect == "read" and not self.has_children(s) and self._can_reach(s)
        ]
        self._trials.doing = "calling the read tools again"
        for index in range(rounds):
            left = reads
            while left:
                outcome = self._trials.first(
                    Job(tuple(Edit(s, "rerun") for s in left), probe=0, purpose=str(index)), 1
                )[0]
                live = (
                    [s for s in self._trials.trace(outcome).steps if s.executed and s.response] if outcome.run else []
                )
                reached = left[0].number
                for step in left:
                    twin = next((s for s in live if (s.name, s.request.key) == (step.name, step.request.key)), None)
                    if twin is None:
                        break
                    live.remove(twin)
                    found.setdefault(step.number, []).append(twin)
                    reached = step.number
                    if gist(twin) != gist(step):
                        break
                left = [step for step in left if step.number > reached]
        return found

    def _can_reach(self, step: Step) -> bool:
        parent = self._recording.step(step.parent) if step.parent else None
        # What a person said is the run's input, and no step to repair.
        return step.kind != "user" and (parent is None or (not parent.writes and self._can_reach(parent)))

    def resampleable(self) -> list[Step]:
        return [step for step in self._recording.steps if step.kind == "model" and self._can_reach(step)]

    # The rest, made only when they are asked for

    def further(self, step: Step, lucky: Sequence[Trace], samples: int = 0) -> Iterator[Repair]:
        """`lucky` are trials that passed. A model is asked again at most `samples` times."""
        if not self._can_reach(step) or (step.kind == "model" and step.api not in WRITABLE):
            return iter(())
        if step.kind == "model" and continued_by(self._recording, step):
            return iter(())
        tried = [repair for repair in self.firm if repair.step is step]
        found = self._for_model(step, lucky, samples) if step.kind == "model" else self._for_tool(step, lucky)
        return _distinct(step, found, 5, tried)

    def _for_tool(self, step: Step, lucky: Sequence[Trace]) -> Iterator[Repair]:
        others = [other for run in (self._recording, *lucky) for other in run.steps]
        for path, value, other in disagreements(step, others):
            yield from self._changed(
                step, _with(step, result_of(step) | {path[0]: value}), f"the value that `{other.name}` gives"
            )
        yield from self._corrected(step)
        if step.effect == "read" and not self.has_children(step):
            # It may be wrong only some of the time, or in a field that always varies.
            yield from (
                Repair(Edit.like(step, o), AGAIN)
                for o in self._called_again(5).get(step.number, [])[::-2]
                if o.replayable
            )
        elif step.effect == "read":
            yield Repair(Edit(step, "rerun"), AGAIN)
        yield from (Repair(Edit.like(step, other), "a passing run's result") for other in self._passed_with(step)[:1])

    def _for_model(self, step: Step, lucky: Sequence[Trace], samples: int) -> Iterator[Repair]:
        twins = [run for run in self._passing if same_input(run, self._recording)]
        for how, runs in (("a passing run's reply", twins), (SAMPLED, lucky)):
            for run in runs:
                if other := _first_departure(self._recording, run, step):
                    yield Repair(Edit.like(step, other), how)
        if reply := self._adviser.stand_in(step):
            yield from self._changed(step, reply, f"the reply of the model {self._adviser.name}")
        yield from self._corrected(step)
        # Asking again costs one call here, where a trial would cost the rest of the run.
        for count in range(_BATCH, samples + 1, _BATCH):
            for outcome in self._trials.first(Job((Edit(step, "rerun"),), probe=1), count)[-_BATCH:]:
                for sample in self._trials.trace(outcome).steps if outcome.run else ():
                    if sample.kind == "model" and sample.executed and sample.status == "done":
                        yield Repair(Edit.like(step, sample), SAMPLED)

    def _corrected(self, step: Step) -> Iterator[Repair]:
        if answer := self._adviser.correct(step):
            output, why = answer
            if step.kind != "model" and "result" in output:
                output = _with(step, parsed(output["result"]))
            if _is_minimal(step, output):
                for repair in self._changed(step, output, f"a correction by the model {self._adviser.name}"):
                    yield Repair(repair.edit, repair.how, why, written=True)

    def _changed(self, step: Step, output: dict[str, Any], how: str) -> Iterator[Repair]:
        try:
            yield Repair(Edit.of(step, Change("output", output)), how)
        except UsageError:
            return


def _likewise(step: Step, theirs: Step, repaired: dict[str, Any]) -> dict[str, Any] | None:
    if gist(step) == gist(theirs):
        return repaired
    mine, old, new = result_of(step), result_of(theirs), parsed(repaired.get("result"))
    if step.kind == "model" or step.name != theirs.name or not all(isinstance(one, dict) for one in (mine, old, new)):
        return None
    fixes = {key: value for key, value in new.items() if key in old and old[key] != value}
    return _with(step, mine | fixes) if fixes and all(mine.get(key) == old[key] for key in fixes) else None


def _with(step: Step, result: Any) -> dict[str, Any]:
    """As text, if the tool returns its JSON as text."""
    recorded = (step.plain_output or {}).get("result")
    return {"result": json.dumps(result) if isinstance(recorded, str) and not isinstance(result, str) else result}


def _distinct(step: Step, repairs: Iterable[Repair], most: int, tried: Sequence[Repair] = ()) -> Iterator[Repair]:
    seen = {said(step.plain_output), *(said(values.plain(r.edit.tree)) for r in tried if r.edit.kind == "output")}
    for repair in repairs:
        says = said(values.plain(repair.edit.tree))
        if says not in seen:
            seen.add(says)
            yield repair
            if not (most := most - 1):
                return


def _steadily_other(step: Step, others: list[Step]) -> list[Step]:
    """The results that differ from the recorded one in more than a field that differs every time, such as a clock."""

    def changed(one: Step, other: Step) -> set[str]:
        return {difference.field for difference in differences(result_of(one), result_of(other))}

    usable = [other for other in others if other.replayable and not failure_in(other)]
    differing = [other for other in usable if gist(other) != gist(step)]
    volatile = changed(*differing[:2]) if len(differing) > 1 and not failure_in(step) else set()
    return [other for other in differing if failure_in(step) or changed(step, other) - volatile]


def _first_departure(recording: Trace, run: Trace, step: Step) -> Step | None:
    """The other run's step in this one's place, if the two did the same until there."""
    for mine, theirs in align(recording.steps[: step.number], run.steps[: step.number]):
        if mine is step:
            return theirs if theirs and theirs.status == "done" else None
        if mine is None or theirs is None:
            return None
        worded = (
            mine.kind == "model"
            and not mine.reply.tool_calls
            and facts(mine.plain_output) == facts(theirs.plain_output)
        )
        if gist(mine) != gist(theirs) and not worded:
            return None
    return None


def _is_minimal(step: Step, output: dict[str, Any]) -> bool:
    """Whether a correction only replaces what was there. One that adds instructions can make up for any fault."""
    old = step.plain_output or {}
    if len(_INSTRUCTION.findall(as_text(output))) > len(_INSTRUCTION.findall(as_text(old))):
        return False
    if step.kind == "model":
        calls, offered = output.get("tool_calls") or [], offered_tools(step.request)
        if not isinstance(calls, list) or any(
            isinstance(c, dict) and offered and str(c.get("name")) not in offered for c in calls
        ):
            return False
        return len(as_text(output.get("text") or "")) <= 1.5 * len(old.get("text") or "") + 80
    before, after = result_of(step), parsed(output.get("result"))
    if "result" not in output or failure_in(step) or not any(value for _, value in fields(before)):
        return "result" in output
    if isinstance(before, dict) and not (isinstance(after, dict) and after.keys() <= before.keys()):
        return False
    return len(as_text(after)) <= 1.5 * len(as_text(before)) + 40
