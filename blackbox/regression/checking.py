"""Replaying pins against today's code."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from blackbox.engine.budget import Budget
from blackbox.engine.coroutines import result_of_call
from blackbox.engine.scope import Halt, within
from blackbox.regression.pins import Pin
from blackbox.runner import sessions
from blackbox.runner.confined_host import HostDied
from blackbox.runner.find_agent import AgentNotFound
from blackbox.runner.host import Host
from blackbox.runner.prepare import PreparedRerun
from blackbox.runner.rerun import Executor, rerun
from blackbox.runner.spec import RerunSpec
from blackbox.runner.workers import Lost, OneByOne, Work, Workers
from blackbox.sandbox import confinement
from blackbox.trace.errors import Divergence
from blackbox.trace.events import Verdict
from blackbox.trace.reasons import DivergenceKind, UnseenKind
from blackbox.trace.run import Trace

FAILING_STATUSES = ("changed", "regressed", "inconclusive", "gone", "broken")
_BATCH_TIMEOUT = 600.0
_MAX_BATCH = 50


@dataclass
class PinResult:
    """The result of checking one pin."""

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
        return {
            "pin": str(self.pin.path),
            "run": self.pin.trace.id,
            "name": self.pin.trace.name,
            "passed": self.pin.trace.passed,
            "status": self.status,
            "reason": self.reason,
            "checked": self.checked,
            "unchecked": self.unchecked,
            "live_model_calls": self.live_model_calls,
            "baseline": _counts_json(self.pin.baseline),
            "live": _counts_json(self.live),
            "divergence": self.divergence and self.divergence.to_json(),
        }


def _counts_json(counts: tuple[int, int] | None) -> dict[str, int] | None:
    if counts is None:
        return None
    return {"passed": counts[0], "trials": counts[1]}


def prepare_pin(pin: Pin, options: dict[str, Any]) -> PreparedRerun:
    options = options | {"agent": options.get("agent") or pin.agent}
    return PreparedRerun(pin.trace, RerunSpec.from_options(**options))


def replay_pins(
    pins: list[Pin], options: dict[str, Any], jobs: int = 2, force: frozenset[str] = frozenset()
) -> list[PinResult]:
    """Replay the pins in copies of this process. `force` names tools to execute even if their code is the same."""
    groups: dict[Any, list[int]] = {}
    for index, pin in enumerate(pins):
        groups.setdefault(_agent_key(pin) or index, []).append(index)

    def replay_group(group: list[Pin]) -> list[PinResult]:
        prepared = prepare_pin(group[0], options)
        budget = Budget(prepared.project.catalog, Trace(), 0, None)

        def replay_on_workers(host: Host) -> list[PinResult]:
            needs_forks = len(pins if host.shares_memory else group) > 1
            workers = host.forked(budget, jobs) if needs_forks else None
            with contextlib.closing(workers or OneByOne(functools.partial(_call_or_lose, host))) as ready:
                return _replay_in_batches(group, prepared, force, ready)

        try:
            return prepared.with_host(replay_on_workers)
        except AgentNotFound as error:
            return [PinResult(pin, "gone" if error.gone else "broken", str(error)) for pin in group]

    results: dict[int, PinResult] = {}
    for members in groups.values():
        results.update(zip(members, replay_group([pins[index] for index in members]), strict=True))
        for index in members[1:]:  # a script may set things up differently for each of its runs
            origin = pins[index].trace.header("origin") or {}
            if results[index].status == "changed" and str(origin.get("agent")).startswith("__main__:"):
                (results[index],) = replay_group([pins[index]])
    return [results[index] for index in range(len(pins))]


def _call_or_lose(host: Host, work: Work, timeout: float) -> Any:
    try:
        return host.call(work)
    except HostDied as error:
        return Lost(str(error))


def _agent_key(pin: Pin) -> Any:
    """Return a key that pins share if finding the agent of one finds that of all, or None for a pin that is alone."""
    origin = pin.trace.header("origin") or {}
    arguments = pin.trace.head.refs.get("arguments")
    has_plain_arguments = arguments and b'"$":' not in arguments.data
    if not origin.get("agent") or pin.agent or not has_plain_arguments:
        return None
    keys = ("agent", "script", "argv", "folder", "instrumented", "check")
    return *(str(origin.get(key)) for key in keys), pin.trace.workspace


def _replay_batch(
    prepared: PreparedRerun, force: frozenset[str], recordings: list[Trace], executor: Executor
) -> list[dict[str, Any]]:
    """Replay pins of one agent, until one leaves files behind. `executor` has the arguments of the prepared one."""
    reports = []
    spec, files = prepared.spec.with_rules(verify=True, stale=force), _private_files()
    for recording in recordings:
        target = executor.target
        if recording is not prepared.recording:
            given = recording.header("arguments")
            target = dataclasses.replace(target, args=tuple(given["args"]), kwargs=given["kwargs"])
        reports.append(_replay(recording, spec, dataclasses.replace(executor, target=target)))
        if _private_files() != files:
            break
    return reports


def _private_files() -> object:
    return confinement.current and confinement.current.changes()


def _replay_in_batches(
    pins: list[Pin], prepared: PreparedRerun, force: frozenset[str], workers: Workers
) -> list[PinResult]:
    """Replay pins of one agent.

    A process for each pin would cost more than its replay. So they go in batches, and a pin that differs is checked
    again alone, where no other can have left state behind.
    """
    indexes = list(range(len(pins)))
    size = min(_MAX_BATCH, math.ceil(len(pins) / workers.size))
    waiting = deque(indexes[start : start + size] for start in range(0, len(pins), size))
    results: dict[int, PinResult] = {}
    running = 0
    while waiting or running:
        while waiting and running < workers.size:
            batch = waiting.popleft()
            workers.start(
                batch,
                functools.partial(_replay_batch, prepared, force, [pins[index].trace for index in batch]),
                _BATCH_TIMEOUT,
            )
            running += 1
        for batch, report in workers.finished():
            running -= 1
            if not isinstance(report, Lost) and len(report) < len(batch):
                waiting.append(batch[len(report) :])
                batch = batch[: len(report)]
            for place, index in enumerate(batch):
                if isinstance(report, Lost):
                    results[index] = PinResult(pins[index], "changed", report.why)
                    others_may_be_the_cause = len(batch) > 1
                else:
                    results[index] = PinResult(pins[index], **report[place])
                    others_may_be_the_cause = place > 0
                if results[index].status != "same" and others_may_be_the_cause:
                    waiting.append([index])
    return [results[index] for index in indexes]


def _replay(recording: Trace, spec: RerunSpec, executor: Executor) -> dict[str, Any]:
    """Replay a pin, and return the fields of its `PinResult`."""
    start = time.perf_counter()
    trace = rerun(recording, spec, executor)
    # A changed read tool is executed. If it then needs the network, it is served after all.
    while (tool := _changed_tool_that_reached_outside(recording, trace)) and tool not in spec.rules.trusted:
        spec = spec.with_rules(trusted=spec.rules.trusted | {tool})
        trace = rerun(recording, spec, executor)

    status, reason = "same", ""
    if trace.status not in ("done", "error"):
        status = "changed"
        reason = trace.divergence.reason if trace.divergence else trace.error or ""
    elif (passes := _new_verdict(recording, spec, executor, trace)) is not None:
        status = "changed"
        reason = f"every call matched, but its check now says that it {'passes' if passes else 'fails'}."
    checked, unchecked = changed_tools(trace)
    return {
        "status": status,
        "reason": reason,
        "divergence": trace.divergence,
        "checked": checked,
        "unchecked": unchecked,
        "seconds": time.perf_counter() - start,
    }


def _changed_tool_that_reached_outside(recording: Trace, replayed: Trace) -> str | None:
    divergence = replayed.divergence
    if (
        not divergence
        or divergence.kind is not DivergenceKind.REACHED_OUTSIDE
        or divergence.step > len(recording.steps)
    ):
        return None
    name = recording.step(divergence.step).name
    return name if name in replayed.unseen.get(UnseenKind.CHANGED, ()) else None


def changed_tools(replayed: Trace) -> tuple[list[str], list[str]]:
    """Return the changed tools that were executed, and a message for each changed tool that was not."""
    effects = {step.name: step.effect for step in replayed.steps}
    executed = {step.name for step in replayed.steps if step.executed}
    checked, unchecked = [], []
    for name in replayed.unseen.get(UnseenKind.CHANGED, []):
        if name in executed:
            checked.append(name)
        elif effects.get(name) == "read":
            unchecked.append(f"`{name}` has changed, but needs the network, so it was not checked")
        else:
            unchecked.append(f"`{name}` has changed, but is a {effects.get(name)} tool, so it was not checked")
    return checked, unchecked


def _new_verdict(recording: Trace, spec: RerunSpec, executor: Executor, replayed: Trace) -> bool | None:
    """Return what a named check says today, if it needs no network and says otherwise than it did."""
    check = executor.target.criteria.check
    named = (recording.header("origin") or {}).get("check") not in (None, "inline")
    if not (check and named) or recording.workspace or recording.head.criteria_given or replayed.error:
        return None
    offline = sessions.offline_session(executor.project, recording, spec.rules.permissions)
    try:
        with within(offline.root):
            passed = bool(result_of_call(check(replayed)))
    except AssertionError:
        passed = False
    except (Exception, Halt):
        return None
    finally:
        offline.release()
    before = next((verdict.passed for verdict in recording.events_of(Verdict)), None)
    if offline.stop.refused or before in (None, passed):
        return None
    return passed
