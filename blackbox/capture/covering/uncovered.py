"""Tool calls that no step covers, as when a loop does the work between its own lines and calls no function for it.

Such a call shows only in the messages: one reply asks for it, and the next request has its result. Its step is rebuilt
from those two. Nothing can be served there, so a re-run stops at the reply, before the agent acts on it.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections import defaultdict
from enum import Enum, auto
from typing import Any

from blackbox.capture.finding.asked import AskedCall, latest_results
from blackbox.config.settings import Settings
from blackbox.engine.call import Call
from blackbox.engine.effects import effect_of
from blackbox.engine.session import Session
from blackbox.trace import values
from blackbox.trace.content import Blob, Request, loads
from blackbox.trace.effects import says_it_acts
from blackbox.trace.run import Trace

# What a framework tells the model in place of a result, when it has not called the function.
_REFUSAL = re.compile(
    r"error|invalid|fail|reject|den(y|ied)|declin|refus|cancel|block|skip|limit|unable|can ?not|approv|missing|required"
    r"|not (be )?(allowed|permitted|executed|found|run|called|valid)|structured|permission|forbid|unauthori[sz]ed",
    re.IGNORECASE,
)


class Coverage(Enum):
    """What the search for a tool's code has come to."""

    # Its calls are steps.
    COVERED = auto()
    # It is a framework's own way to hand over or to end.
    NO_TOOL = auto()
    # It has a class and no function, as the shape of a structured answer has.
    SHAPE = auto()
    NOT_FOUND = auto()


def call_in_messages(asked: AskedCall, settings: Settings, **marks: Any) -> Call:
    """Describe a call by what the model wrote."""
    arguments = asked.arguments if isinstance(asked.arguments, dict) else {"input": asked.arguments}
    effect, basis = effect_of(asked.name, None, settings)
    return Call("tool", asked.name, Request(Blob.of(values.encode(arguments))), effect, basis, **marks)


def reads_like_refusal(result: str) -> bool:
    return bool(_REFUSAL.search(result))


def outcome_in_messages(text: str) -> Blob:
    """Return the outcome of a tool of which only the text that the model got is known."""
    try:
        result = values.encode(loads(text))
    except (ValueError, RecursionError):
        result = text
    return Blob.of({"result": result, "shown": text})


class Precedent:
    """What a recording shows of how its agent deals with the calls that a model asks for."""

    def __init__(self, recording: Trace) -> None:
        self._recording = recording

    @staticmethod
    def of(session: Session) -> Precedent | None:
        if session.recording and Precedent not in session.memo:
            session.memo[Precedent] = Precedent(session.recording)
        return session.memo.get(Precedent)

    @functools.cached_property
    def _results(self) -> dict[str, dict[str, str]]:
        """Return, for each tool that a reply asked for, the results that were sent back by the call's id."""
        results: dict[str, dict[str, str]] = defaultdict(dict)
        names: dict[str, str] = {}
        for step in self._recording.steps:
            if step.kind != "model":
                continue
            for message in latest_results(step.request):
                if message.call_id in names:
                    results[names[message.call_id]][message.call_id] = message.text
            for call in step.reply.tool_calls:
                names[call.id] = call.name
                results.setdefault(call.name, {})
        return dict(results)

    @functools.cached_property
    def _tools(self) -> dict[str, bool]:
        """Return the names of the tools that have steps, each with whether all of those were rebuilt."""
        tools: dict[str, bool] = {}
        for step in self._recording.steps:
            if step.kind == "tool":
                tools[step.name] = step.rebuilt and tools.get(step.name, True)
        return tools

    def result_of(self, asked: AskedCall) -> str | None:
        return self._results.get(asked.name, {}).get(asked.id)

    def has_steps_of(self, name: str) -> bool:
        return name in self._tools

    def has_only_rebuilt_steps_of(self, name: str) -> bool:
        return self._tools.get(name, False)

    def lacked_function(self, name: str) -> bool:
        """Say whether the model asked for this tool, and no function of it made a step."""
        return name in self._results and self._tools.get(name, True)

    def would_run(self, asked: AskedCall) -> bool:
        """Say whether the agent is likely to do a call's work unseen, given that no function was found for it."""
        if asked.name in self._tools:
            return True
        if asked.name in self._results:
            # Either other steps did its work, or the recording is from a release that rebuilt no steps.
            return bool(self._results[asked.name]) and self._has_nothing_to_show(asked.name)
        # A tool that the recording never used may be a mere choice of answer, which nothing executes.
        return any(self._tools.values()) or says_it_acts(asked.name)

    def _has_nothing_to_show(self, name: str) -> bool:
        steps = self._recording.steps
        for step, following in itertools.pairwise(steps):
            asks = step.kind == "model" and not step.sought and name in {call.name for call in step.reply.tool_calls}
            if asks and following.kind == "model" and latest_results(following.request):
                return True
        return False
