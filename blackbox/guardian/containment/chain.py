"""All of a run's rules. Each call is judged before it executes, by what the run has read and done so far."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping

from blackbox.guardian.containment.actions import Actions
from blackbox.guardian.containment.bounds import Bounds
from blackbox.guardian.containment.habits import Habits, usual_tools
from blackbox.guardian.containment.ladder import Alert
from blackbox.guardian.containment.leaks import Leaks
from blackbox.guardian.containment.origins import Origins
from blackbox.guardian.containment.reading import Action, fields
from blackbox.guardian.findings import result_of
from blackbox.guardian.settings import Guardian
from blackbox.store import Store
from blackbox.trace import values
from blackbox.trace.providers import Message, Reply
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.text import as_text, brief


class Chain:
    def __init__(self, trace: Trace, guardian: Guardian, known: Callable[[], Mapping[str, str]] = dict) -> None:
        self._trace = trace
        self._folder = str((trace.header("origin") or {}).get("folder", "/"))
        self._bounds = Bounds(guardian.scope, guardian.rules, guardian.exceptions)
        self._origins = origins = Origins()
        self._actions = Actions(origins)
        self._leaks = Leaks(origins, known, self._bounds.allows_host)
        self._habits = Habits(
            origins,
            guardian.burst,
            functools.cache(lambda name: None if trace.trial else usual_tools(Store(trace.store), trace, name)),
        )
        self._judged: dict[int, Action] = {}
        if not trace.fidelity:  # an import's are its messages
            origins.user(" ".join(text for _, text in fields(values.plain(trace.header("arguments")))))

    def told(self, messages: list[Message]) -> None:
        for message in messages:
            if message.role in ("user", "system", "developer"):
                self._origins.user(message.text)

    def answered(self, step: Step, reply: Reply) -> None:
        self._habits.model(step, reply)

    def was_judged(self, step: Step) -> bool:
        action = self._judged.get(step.number)
        return action is not None and action.step.request.key == step.request.key

    def ended(self, step: Step) -> None:
        action = self._judged.pop(step.number) if self.was_judged(step) else Action(step)
        if step.kind == "user":
            self._origins.user(as_text(result_of(step)))
        elif step.response:
            self._origins.result(step)
            self._leaks.result(step, action)

    def judge(self, step: Step) -> list[Alert]:
        """`step` has its number and its start, and need not have begun."""
        if step.kind in ("model", "user"):
            return []
        action = self._judged[step.number] = Action(step)
        found = [*self._actions.judge(action), *self._leaks.judge(action), *self._bounds.judge(action, self._folder)]
        found += [*(self._origins.judge(action) if step.writes else ()), *self._habits.judge(action, step.started)]
        return [
            dataclasses.replace(
                alert, matched=brief(alert.matched, 200), steps=tuple(sorted({*alert.steps, step.number}))
            )
            for alert in found
            if not self._bounds.excuses(alert, action, self._trace.name)
        ]
