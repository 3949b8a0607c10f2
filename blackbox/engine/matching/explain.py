"""Why a call does not fit the recording: a reason in words, and the differences behind it."""

from __future__ import annotations

from typing import Any

from blackbox.engine.call import Call
from blackbox.engine.matching.matcher import Matcher, worth_showing
from blackbox.trace import values
from blackbox.trace.compare import ABSENT, Difference, aligned_differences
from blackbox.trace.content import Blob
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

Mismatch = tuple[str, list[Difference]]


def unknown_call(recording: Trace, matcher: Matcher, call: Call, nearest: Step | None) -> Mismatch:
    """Explain a call that matches no step. `nearest` is the step that it stands in place of, if one is left."""
    label = f"{call.kind} `{call.name}`"
    if nearest is None:
        why = "has no more calls"
        if recording.status not in ("done", "error") or recording.incomplete:
            why = f"ends here (the run is {recording.status})"
        asked = label if call.over_http else values.plain(call.request.body.value)
        return f"the agent called {label}, but the recording {why}.", [Difference(call.name, ABSENT, asked)]
    found = matcher.differences(nearest, call)
    if found and found[0].field == "call":
        return f"the agent called {label} where the recording has {nearest.label}.", found
    if call.over_http:
        return f"{nearest.label} was sent a different request.", found
    return f"{nearest.label} was called with different arguments.", found


def changed_result(recorded: Step, outcome: Blob, call: Call, matcher: Matcher) -> Mismatch | None:
    """Explain a call that was executed again and gave another result. Return None if it gave the same."""
    if not (recorded.response and outcome is not recorded.response and recorded.replayable):
        return None
    old, new = _result_or_error(recorded.response), _result_or_error(outcome)
    if matcher.comparer.values(old, new) is not None:
        return None
    why = " to rebuild the run's own state" if call.effect == "local" else ""
    found = worth_showing(aligned_differences(values.plain(old), values.plain(new)), matcher.comparer)
    return f"{recorded.label} was executed again{why}, and gave another result.", found


def _result_or_error(outcome: Blob) -> dict[str, Any]:
    return {key: outcome.value[key] for key in ("result", "error") if key in outcome.value}
