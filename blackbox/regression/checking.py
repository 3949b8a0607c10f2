"""Replaying pins against today's code, and carrying those that differ on with a live model."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import os
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from blackbox.api.functions import prepare_rerun
from blackbox.causes.estimate import TrialLimits, trials_for, without_check
from blackbox.causes.trials import Job, Outcome, Stopped, Trials
from blackbox.engine.budget import Budget, Meter
from blackbox.engine.coroutines import complete
from blackbox.engine.scope import Halt, within
from blackbox.regression.odds import Odds
from blackbox.regression.pins import Pin
from blackbox.runner import sessions
from blackbox.runner.find_agent import AgentNotFound
from blackbox.runner.prepare import PreparedRerun
from blackbox.runner.rerun import Executor, rerun
from blackbox.runner.spec import RerunSpec
from blackbox.runner.workers import Forked, Inline, Workers
from blackbox.runner.workers import Lost as Died
from blackbox.store import Store
from blackbox.trace.errors import Divergence, UsageError
from blackbox.trace.events import Verdict
from blackbox.trace.reasons import DivergenceKind, UnseenKind
from blackbox.trace.run import Trace
from blackbox.trace.text import brief

FINDINGS = ("changed", "regressed", "inconclusive", "gone", "broken")
_PATIENCE = 600.0
_BATCH = 50


@dataclass
class Checked:
    pin: Pin
    # `same`, `changed`, `gone` or `broken`. Carried on live: `still_passes`, `regressed`, `fixed`, `still_fails` or
    # `inconclusive`.
    status: str
    reason: str = ""
    divergence: Divergence | None = None
    # Tools whose code has changed: those that were executed, and why each of the others was not.
    checked: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    # Passes and trials, when it was carried on live.
    live: tuple[int, int] | None = None
    live_model_calls: int = 0
    seconds: float = 0.0
    # A live run to pin in its place.
    successor: Trace | None = None

    def to_json(self) -> dict[str, Any]:
        def counts(pair: tuple[int, int] | None) -> dict[str, int] | None:
            return {"passed": pair[0], "trials": pair[1]} if pair else None

        pin = self.pin
        head = {"pin": str(pin.path), "run": pin.trace.id, "name": pin.trace.name, "passed": pin.trace.passed}
        told = {key: getattr(self, key) for key in ("status", "reason", "checked", "unchecked", "live_model_calls")}
        rest = {"baseline": counts(pin.baseline), "live": counts(self.live)}
        return head | told | rest | {"divergence": self.divergence and self.divergence.to_json()}


def _prepared(pin: Pin, options: dict[str, Any]) -> PreparedRerun:
    options = options | {"agent": options.get("agent") or pin.agent}
    return prepare_rerun(pin.trace, **options)


def _replay(recording: Trace, spec: RerunSpec, executor: Executor, force: frozenset[str]) -> dict[str, Any]:
    """Replay a pin. A changed read is executed, and if it then needs the network, it is served after all."""
    start, spec = time.perf_counter(), spec.with_rules(verify=True, stale=force)
    while True:
        trace = rerun(recording, spec, executor)
        found = trace.divergence
        if not found or found.kind is not DivergenceKind.REACHED_OUTSIDE or found.step > len(recording.steps):
            break
        inside = recording.step(found.step).name
        if inside not in trace.unseen.get(UnseenKind.CHANGED, ()) or inside in spec.rules.trusted:
            break
        spec = spec.with_rules(trusted=spec.rules.trusted | {inside})
    status = "same" if trace.status in ("done", "error") else "changed"
    reason = found.reason if found else "" if status == "same" else trace.error or ""
    if status == "same" and (verdict := _new_verdict(recording, spec, executor, trace)) is not None:
        status, reason = "changed", f"every call matched, but its check now says that it {verdict}."
    checked, unchecked = changed_tools(trace)
    told: dict[str, Any] = {"checked": checked, "unchecked": unchecked, "seconds": time.perf_counter() - start}
    return told | {"status": status, "reason": reason, "divergence": found}


def changed_tools(replayed: Trace) -> tuple[list[str], list[str]]:
    """Of the tools whose code has changed: those that were executed, and why each of the others was not."""
    effects, ran = {s.name: s.effect for s in replayed.steps}, {s.name for s in replayed.steps if s.executed}
    changed, unchecked = replayed.unseen.get("changed", []), []
    for name in (name for name in changed if name not in ran):
        why = "needs the network" if effects.get(name) == "read" else f"is a {effects.get(name)} tool"
        unchecked.append(f"`{name}` has changed, but {why}, so it was not checked")
    return [name for name in changed if name in ran], unchecked


def _new_verdict(recording: Trace, spec: RerunSpec, executor: Executor, replayed: Trace) -> str | None:
    """What a named check says today, if it needs no network and says otherwise than it did."""
    check = executor.target.criteria.check
    named = (recording.header("origin") or {}).get("check") not in (None, "inline")
    if not (check and named) or recording.workspace or recording.head.criteria_given or replayed.error:
        return None
    before = next((verdict.passed for verdict in recording.events_of(Verdict)), None)
    guard = sessions.offline_session(executor.project, recording, spec.rules.permissions)
    try:
        with within(guard.root):
            answer = check(replayed)
            passed = bool(complete(answer) if inspect.iscoroutine(answer) else answer)
    except AssertionError:
        passed = False
    except (Exception, Halt):
        return None
    finally:
        guard.release()
    return None if guard.stop.refused or before in (None, passed) else "passes" if passed else "fails"


def replay_pins(
    pins: list[Pin], options: dict[str, Any], jobs: int = 2, force: frozenset[str] = frozenset()
) -> list[Checked]:
    """In copies of this process. `force` names tools to execute even if their code is the same."""
    results: dict[int, Checked] = {}
    groups: dict[Any, list[int]] = {}
    for index, pin in enumerate(pins):
        groups.setdefault(_shares_agent(pin) or index, []).append(index)

    def together(members: list[int]) -> None:
        first = _prepared(pins[members[0]], options)
        try:
            first.with_executor(lambda executor: _side_by_side(pins, members, first, executor, jobs, force, results))
        except AgentNotFound as lost:
            status = "gone" if lost.gone else "broken"
            results.update({index: Checked(pins[index], status, str(lost)) for index in members})

    for members in groups.values():
        together(members)
        for index in members[1:]:  # a script may set things up differently for each of its runs
            origin = pins[index].trace.header("origin") or {}
            if results[index].status == "changed" and str(origin.get("agent")).startswith("__main__:"):
                together([index])
    return [results[index] for index in range(len(pins))]


def _shares_agent(pin: Pin) -> Any:
    """What pins have in common when finding the agent of one finds that of all."""
    origin, arguments = pin.trace.header("origin") or {}, pin.trace.head.refs.get("arguments")
    if not origin.get("agent") or pin.agent or not arguments or b'"$":' in arguments.data:
        return None
    keys = ("agent", "script", "argv", "folder", "instrumented", "check")
    return *(str(origin.get(key)) for key in keys), pin.trace.workspace


def _side_by_side(
    pins: list[Pin],
    members: list[int],
    first: PreparedRerun,
    executor: Executor,
    jobs: int,
    force: frozenset[str],
    results: dict[int, Checked],
) -> None:
    def one(index: int) -> dict[str, Any]:
        trace, own = pins[index].trace, executor.target
        if index != members[0]:
            given = trace.header("arguments")
            own = dataclasses.replace(own, args=tuple(given["args"]), kwargs=given["kwargs"])
        return _replay(trace, first.spec, dataclasses.replace(executor, target=own), force)

    def work(batch: list[int], meter: Meter) -> list[dict[str, Any]]:
        return list(map(one, batch))

    # A process for each pin would cost more than its replay. So they go in batches, and a pin that differs is checked
    # again alone, where no other can have left state behind.
    size, running = min(_BATCH, -(-len(members) // jobs)), 0
    waiting = deque(members[at : at + size] for at in range(0, len(members), size))
    budget = Budget(first.project.catalog, Trace(), 0, None)
    workers: Workers = Forked(budget, jobs) if hasattr(os, "fork") and len(pins) > 1 else Inline(budget)
    with contextlib.closing(workers):
        while waiting or running:
            while waiting and running < workers.size:
                workers.start(batch := waiting.popleft(), functools.partial(work, batch), _PATIENCE)
                running += 1
            for batch, done in workers.finished():
                running -= 1
                died = isinstance(done, Died)
                for place, index in enumerate(batch):
                    told = {"status": "changed", "reason": done.why} if died else done[place]
                    results[index] = Checked(pins[index], **told)
                    if told["status"] != "same" and (place or (died and len(batch) > 1)):
                        waiting.append([index])


@contextlib.contextmanager
def _in_scratch_store(trace: Trace) -> Iterator[None]:
    """Trials have to be stored somewhere, and a clone has no store."""
    before = trace.store
    with tempfile.TemporaryDirectory() as folder:
        Store(folder).add([trace])
        trace.store = Path(folder)
        try:
            yield
        finally:
            trace.store = before


def _with_trials(pin: Pin, options: dict[str, Any], limits: TrialLimits, budget: Budget, action: Any) -> Any:
    def found(executor: Executor) -> Any:
        if advice := without_check(pin.trace, executor):
            return advice
        with trials_for(prepared, executor, limits, budget, "ci") as trials:
            return action(trials)

    with _in_scratch_store(pin.trace):
        prepared = _prepared(pin, options)
        return prepared.with_executor(found)


def carry_on(
    result: Checked,
    options: dict[str, Any],
    limits: TrialLimits,
    budget: Budget,
    alpha: float,
    force: frozenset[str] = frozenset(),
) -> None:
    """From the first difference, as often as it takes to tell a change in the pass rate from luck."""
    pin, job, spent = result.pin, Job((), resample=False, verify=True, stale=force), budget.calls
    odds = Odds.of(pin.trace.passed is not False, pin.baseline, alpha)

    def judge(trials: Trials) -> None:
        outcomes: list[Outcome] = []
        moved, stopped = None, None
        while moved is None and not stopped:
            passes = sum(outcome.passed is True for outcome in outcomes)
            try:
                trials.first(job, len(outcomes) + (odds.needed(passes, len(outcomes) - passes) if outcomes else 1))
            except Stopped as stop:
                stopped = str(stop)
            outcomes = trials.known(job)
            passes = sum(outcome.passed is True for outcome in outcomes)
            problems = [outcome.problem for outcome in outcomes if outcome.passed is None]
            if len(problems) > len(outcomes) / 2 and (len(outcomes) >= 3 or outcomes[0].exact):
                stopped = f"its trials could not be judged: {problems[0]}"
            elif outcomes:
                exact = len(outcomes) == 1 and outcomes[0].exact
                moved = (
                    bool(passes) == (pin.trace.passed is False) if exact else odds.moved(passes, len(outcomes) - passes)
                )
        names = ("still_fails", "fixed") if pin.trace.passed is False else ("still_passes", "regressed")
        result.status, result.live = "inconclusive" if moved is None else names[moved], (passes, len(outcomes))
        result.reason = stopped if moved is None and stopped else result.reason
        if not trials.executor.target.criteria and (last := next((o for o in reversed(outcomes) if o.run), None)):
            output = brief(trials.trace(last).plain_output, 300)
            result.reason += f" It has no check, so any end without an error passes. Its output is now: {output}"
        wanted = result.status in ("still_passes", "fixed")
        result.successor = next((trials.trace(o) for o in outcomes if o.run and o.passed is wanted), None)

    start = time.perf_counter()
    if advice := _with_trials(pin, options, limits, budget, judge):
        result.reason = f"{result.reason} {advice}."
    result.live_model_calls, result.seconds = budget.calls - spent, result.seconds + time.perf_counter() - start


def measure_baseline(pin: Pin, options: dict[str, Any], limits: TrialLimits, budget: Budget, count: int) -> None:
    def measure(trials: Trials) -> None:
        try:
            outcomes = trials.first(Job(()), count)
        except Stopped as stop:
            raise UsageError(f"The baseline of run {pin.trace.id} could not be measured: {stop}.") from None
        judged = [outcome.passed for outcome in outcomes if outcome.passed is not None]
        pin.baseline = (sum(judged), len(judged))

    if advice := _with_trials(pin, options, limits, budget, measure):
        raise UsageError(f"{advice}.")
