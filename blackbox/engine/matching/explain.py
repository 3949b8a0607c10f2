"""Why a call does not fit the recording: a reason in words, and the differences behind it."""

from __future__ import annotations

from blackbox.engine.call import Call
from blackbox.engine.matching.matcher import Matcher, telling
from blackbox.trace import values
from blackbox.trace.compare import ABSENT, Difference, differences
from blackbox.trace.content import Blob
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

Mismatch = tuple[str, list[Difference]]


def unknown(recording: Trace, matcher: Matcher, call: Call, nearest: Step | None) -> Mismatch:
    label = f"{call.kind} `{call.name}`"
    if nearest is None:
        ended = recording.status not in ("done", "error") or recording.incomplete
        why = f"ends here (the run is {recording.status})" if ended else "has no more calls"
        asked = label if call.over_http else values.plain(call.request.body.value)
        return f"the agent called {label}, but the recording {why}.", [Difference(call.name, ABSENT, asked)]
    found = matcher.contrast(nearest, call)
    if found and found[0].field == "call":
        return f"the agent called {label} where the recording has {nearest.label}.", found
    how = "sent a different request" if call.over_http else "called with different arguments"
    return f"{nearest.label} was {how}.", found


def repeated(recorded: Step, outcome: Blob, call: Call, matcher: Matcher) -> Mismatch | None:
    """For a call that was executed again, if it gave something else."""
    if not (recorded.response and outcome is not recorded.response and recorded.replayable):
        return None
    old, new = ({k: b.value[k] for k in ("result", "error") if k in b.value} for b in (recorded.response, outcome))
    if matcher.likeness.values(old, new) is not None:
        return None
    why = " to rebuild the run's own state" if call.effect == "local" else ""
    found = telling(differences(values.plain(old), values.plain(new)), matcher.likeness)
    return f"{recorded.label} was executed again{why}, and gave another result.", found
