"""All of a run's containment rules in one place.

`actions` looks at a call by itself, `leaks` at the data in it, `injection` at who chose its arguments, `bounds` at the
user's own limits and `habits` at how the agent usually works. Each gives alerts, which `ladder` turns into a level.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping

from blackbox.guardian.containment.actions import ActionRules
from blackbox.guardian.containment.bounds import Bounds
from blackbox.guardian.containment.habits import HabitRules, usual_tools
from blackbox.guardian.containment.injection import InjectionRules
from blackbox.guardian.containment.ladder import Alert
from blackbox.guardian.containment.leaks import LeakRules
from blackbox.guardian.containment.origins import Origins
from blackbox.guardian.containment.parsed_call import ParsedCall
from blackbox.guardian.containment.text import flatten_fields
from blackbox.guardian.detection.findings import result_of
from blackbox.guardian.settings import Guardian
from blackbox.store import Store
from blackbox.trace import values
from blackbox.trace.providers import Message, Reply
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.text import as_text, brief


class ChainJudge:
    """Judges each call before it executes, by the chain of steps that led to it."""

    def __init__(self, trace: Trace, guardian: Guardian, known_secrets: Callable[[], Mapping[str, str]] = dict) -> None:
        self._trace = trace
        self._folder = str((trace.header("origin") or {}).get("folder", "/"))
        self._origins = Origins()
        self._bounds = Bounds(guardian.scope, guardian.rules, guardian.exceptions)
        self._actions = ActionRules(self._origins)
        self._leaks = LeakRules(self._origins, known_secrets, self._bounds.allows_host)
        self._injection = InjectionRules(self._origins)
        self._habits = HabitRules(self._origins, guardian.burst, functools.cache(self._usual_tools))
        # By step number, the calls that have been judged and have not ended.
        self._judged: dict[int, ParsedCall] = {}
        if not trace.fidelity:  # an imported run's arguments are its messages, which arrive with its steps
            arguments = flatten_fields(values.plain(trace.header("arguments")))
            self._origins.add_user_text(" ".join(text for _, text in arguments))

    def _usual_tools(self, tool: str) -> frozenset[str] | None:
        if self._trace.trial:
            return None
        return usual_tools(Store(self._trace.store), self._trace, tool)

    def judge(self, step: Step) -> list[Alert]:
        """Return the alerts about a call. The step has its number and start time, and need not have begun."""
        if step.kind in ("model", "user"):
            return []
        call = self._judged[step.number] = ParsedCall(step)
        alerts = [*self._actions.judge(call), *self._leaks.judge(call), *self._bounds.judge(call, self._folder)]
        if step.writes:
            alerts += self._injection.judge(call)
        alerts += self._habits.judge(call)
        return [_with_step(alert, step) for alert in alerts if not self._bounds.excuses(alert, call, self._trace.name)]

    def has_judged(self, step: Step) -> bool:
        call = self._judged.get(step.number)
        return call is not None and call.step.request.key == step.request.key

    def after_model(self, step: Step, new_messages: list[Message], reply: Reply) -> None:
        for message in new_messages:
            if message.role in ("user", "system", "developer"):
                self._origins.add_user_text(message.text)
        self._habits.after_model(step, reply)

    def after_call(self, step: Step) -> None:
        call = self._judged.pop(step.number) if self.has_judged(step) else ParsedCall(step)
        if step.kind == "user":
            self._origins.add_user_text(as_text(result_of(step)))
        elif step.response:
            self._injection.add_result(self._origins.add_result(step))
            self._leaks.add_result(step, call)


def _with_step(alert: Alert, step: Step) -> Alert:
    steps = tuple(sorted({*alert.steps, step.number}))
    return dataclasses.replace(alert, matched=brief(alert.matched, 200), steps=steps)
