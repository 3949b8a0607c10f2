"""Loops, cycles and repeated errors: calls that teach the agent nothing new.

A round of the same calls with the same results may have an excuse. An agent that waits between rounds is polling, and
one whose model meets new input each round is working through a list. Neither is ever stopped, only told of, and late.
"""

from __future__ import annotations

import re
from collections import deque
from dataclasses import dataclass, field

from blackbox.guardian.feed import Exchange, Recent
from blackbox.guardian.findings import Finding, error_rule, failure_of, is_passing, result_of
from blackbox.trace.content import digest, dumps
from blackbox.trace.providers import Reply
from blackbox.trace.step import Step
from blackbox.trace.text import brief, signature

_LONGEST_CYCLE = 12
_PATIENT = 10
_THROTTLED = 25
_EXCUSED = 100
_IDLE = 0.5
# As many new results in a row make up for an earlier problem.
_RECOVERED = 10
_WAITS = re.compile(r"(?:^|[\W_])(?:sleep|wait|pause|delay|heartbeat|keep_?alive)(?:$|[\W_])", re.IGNORECASE)
_SLEEPS = re.compile(rb'[\s";&]sleep \d')
_POLLS = re.compile(r"poll|clock|(?:^|_)(?:time|now|next|pop|roll|random|step|tick|press|move|scroll)(?:$|_)", re.I)
_PENDING = re.compile(rb"pending|running|queued|in.progress|processing|not.(?:ready|yet)|waiting|starting", re.I)
_AWAITS = re.compile(
    r"status|state|check|poll|job|task|progress|ready|done|result|health|queue|inbox|watch|monitor", re.I
)
_NOT_YET = re.compile(
    rb"false|null|working|busy|still|yet|later|building|creating|provision|deploying|scheduled|202", re.I
)
_VOLATILE = re.compile(
    rb"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d\.\d+|in \d+\.\d+ ?s\b"
    rb'|(?:(?:request|trace|call)_?[iI]d|timestamp|(?:took|latency|duration)(?:_ms)?)\\?": ?\\?"?[\w.:+-]+'
)
_ABSENT = re.compile(r"not ?found|no such|does not exist|\b404\b|KeyError", re.IGNORECASE)


@dataclass
class _Act:
    step: Step
    key: bytes
    shown: str = ""
    # What happened since the act before.
    waited: bool = False
    fresh_input: bool = False
    _outcome: bytes | None = None

    def repeats(self, other: _Act) -> bool:
        return self.key == other.key and (self.step.response is other.step.response or self.outcome == other.outcome)

    @property
    def outcome(self) -> bytes:
        """Worked out only for a call that was made before."""
        if self._outcome is None:
            step = self.step
            data = (
                b"" if step.kind == "model" else dumps([step.outcome.get(key) for key in ("result", "body", "error")])
            )
            self._outcome = digest(
                (_VOLATILE.sub(b"", data) if len(data) < 1 << 16 else data) + str(step.tree).encode()
            )
        return self._outcome

    def __str__(self) -> str:
        step = self.step
        return brief(self.shown or (step.name if step.api else signature(step.name, step.plain_input)), 80)


@dataclass
class _Track:
    """The calls of one agent at one depth."""

    acts: deque[_Act] = field(default_factory=lambda: deque(maxlen=2 * _LONGEST_CYCLE))
    # For each period, how many acts in a row have equalled the one that many before.
    matches: list[int] = field(default_factory=lambda: [0] * (_LONGEST_CYCLE + 1))
    failures: dict[str, list[tuple[Step, str]]] = field(default_factory=dict)
    waited: bool = False
    fresh_input: bool = False
    after_model: bool = False
    consulted: bool = False
    has_model: bool = False
    flagged: bool = False
    prompt: str = ""
    ended: float = 0.0
    last_new: int = 0
    stale: int = 0


class Progress:
    def __init__(self, repeats: int) -> None:
        self._repeats = repeats
        self._tracks: dict[tuple[int | None, str | None], _Track] = {}
        self._keys = Recent()
        self._new_in_a_row = 0
        # Problems up to this step have been made up for.
        self.recovered_at = 0

    def _track(self, step: Step) -> _Track:
        if (key := (step.parent, step.agent)) not in self._tracks:
            self._tracks[key] = _Track()
        track = self._tracks[key]
        track.waited |= step.waited or 0 < track.ended < step.started - _IDLE
        track.ended = max(track.ended, step.started + (step.seconds or 0.0))
        return track

    def model(self, step: Step, exchange: Exchange, reply: Reply) -> Finding | None:
        track, said = self._track(step), [m.text for m in exchange.messages if m.role == "user"]
        if finding := self._errors(track, step):
            return finding
        if step.error:
            return None
        spoken_to, track.after_model, track.consulted = track.after_model, not reply.tool_calls, True
        named = bool(track.acts) and track.acts[-1].step.kind != "model" and track.acts[-1].step.name in reply.text
        if said and exchange.continues and spoken_to:
            self._forget(track)  # somebody has answered the model with something new
        # Some agents keep their history in one prompt, which only grows.
        before, track.prompt, track.has_model = track.prompt, said[-1] if said else track.prompt, True
        grown = len(track.prompt) > len(before) + 10 > 10 and track.prompt.startswith(before[:-200] or before)
        track.fresh_input |= bool(said) and not (named or grown) and not (exchange.continues and reply.tool_calls)
        if reply.tool_calls or not spoken_to or said:
            return None
        # The same request again and again is sampling, which is no loop.
        track.fresh_input |= not exchange.continues
        key = digest(reply.text.encode(errors="replace"))
        return self._add(track, _Act(step, key, f"the model's reply {brief(reply.text, 50)!r}"))

    def call(self, step: Step) -> Finding | None:
        self._tracks.pop((step.number, step.agent), None)
        track = self._track(step)
        track.after_model = False
        if step.kind == "user":
            self._forget(track)
            return None
        if step.status == "cancelled" and not step.timeout and (step.seconds or 0.0) < _IDLE:
            return None
        act = _Act(step, step.name.encode(errors="replace") + step.request.key)
        looped = self._add(track, act)
        erred = self._errors(track, step)
        error = failure_of(step) if looped else None
        if error and is_passing(error):
            return erred
        if looped and not looped.passive:
            track.failures.pop(step.name, None)
            return looped
        return erred or looped

    def _forget(self, track: _Track) -> None:
        track.acts.clear()
        track.matches, track.stale = [0] * len(track.matches), 0

    def _add(self, track: _Track, act: _Act) -> Finding | None:
        step, acts, matches = act.step, track.acts, track.matches
        act.waited, act.fresh_input, track.waited, track.fresh_input = track.waited, track.fresh_input, False, False
        if acts and act.key == acts[-1].key:  # workers may each need the same thing
            before = acts[-1].step
            together = step.started < before.started + (before.seconds or 0.0) - 1e-5
            act.fresh_input |= together or (step.lane != before.lane and not track.consulted)
        track.consulted = False
        if self._keys.add(act.key):
            matches[:] = [0] * len(matches)
        else:
            for period in range(1, len(matches)):
                matches[period] = matches[period] + 1 if period <= len(acts) and act.repeats(acts[-period]) else 0
        acts.append(act)
        if not any(matches):
            track.last_new, track.stale, self._new_in_a_row = step.number, 0, self._new_in_a_row + 1
            self.recovered_at = step.number if self._new_in_a_row >= _RECOVERED else self.recovered_at
            return None
        track.stale, self._new_in_a_row = track.stale + 1, 0
        for period in range(1, len(matches)):
            if matches[period] >= period * (self._repeats - 1):
                return self._judge(track, period, matches[period] // period + 1)
        if track.stale >= max(_LONGEST_CYCLE, 4 * self._repeats):  # the same few calls, in no fixed order
            distinct = len({one.key for one in list(acts)[-_LONGEST_CYCLE:]})
            return self._judge(track, _LONGEST_CYCLE, track.stale // distinct, distinct) if distinct <= 4 else None
        return None

    def _judge(self, track: _Track, period: int, rounds: int, distinct: int = 0) -> Finding | None:
        acts = list(track.acts)
        last = acts[-period:]
        waits = any(act.waited or _is_wait(act.step) for act in acts[-2 * period :])
        # A pause alone may be a rate limiter. Polling also asks after something, or hears "not yet".
        polls = waits and any(
            _awaits(act.step) or _may_move(act.step) for act in last if not _is_wait(act.step) or period == 1
        )
        excused = polls or any(act.fresh_input for act in acts[-2 * period :])
        # Plain code may look the same thing up a few times, and there is no model to send a note to.
        by_code = track.flagged and not track.has_model and all(_finds(act.step) for act in last)
        patient = excused or by_code or any(_may_move(act.step) for act in last)
        needed = _EXCUSED if polls else _THROTTLED if waits else _PATIENT if patient else 0
        if rounds < needed:
            return None
        steps = sorted({act.step.number for act in acts[-max(period, min(rounds * period, len(acts))) :]})
        calls = list(dict.fromkeys(map(str, last)))
        rule = "loop" if len(calls) == 1 else "cycle"
        text = f"{' → '.join(calls)} came {rounds} times with the same {'result' if rule == 'loop' else 'results'}"
        subject = ", ".join(sorted({act.step.name for act in last}))
        finding = Finding(rule, steps, text, not excused, excused, subject, track.last_new + 1)
        track.flagged = True
        # Those that are handled count no more: it takes as many rounds again.
        track.matches, track.stale = [-size for size in range(len(track.matches))], 0
        return finding

    def _errors(self, track: _Track, step: Step) -> Finding | None:
        error = failure_of(step)
        if error is None:
            if track.failures and step.kind == "model":
                track.failures.pop(step.name, None)
            elif track.failures:
                track.failures.clear()
            return None
        failures = track.failures.setdefault(step.name, [])
        if failures and step.started < failures[-1][0].started + (failures[-1][0].seconds or 0.0) - 1e-5:
            return None  # calls that were under way together are one try
        failures[:] = [*(one for one in failures if one[0] is not step), (step, error)]
        errors = [text for _, text in failures[-self._repeats :]]
        passing = all(map(is_passing, errors))
        # A result that only reads like an error may be the very data that was asked for.
        real = bool(step.error) or len({one.request.key for one, _ in failures[-self._repeats :]}) == 1
        alike = real and (passing or (len(set(errors)) == 1 and not _ABSENT.search(error)))
        # An agent that pauses between its tries is backing off by itself.
        needed = self._repeats if alike and not step.waited else max(_PATIENT if step.waited else 0, 2 * self._repeats)
        if len(failures) < needed:
            return None
        steps = [one.number for one, _ in track.failures.pop(step.name)]
        text = f"`{step.name}` failed {len(steps)} times in a row: {brief(error, 120)}"
        return Finding(error_rule(error), steps, text, alike, not alike, step.name, steps[0] + 1)


def _is_wait(step: Step) -> bool:
    return bool(_WAITS.search(step.name) or (not step.api and _SLEEPS.search(step.request.body.data[:2000])))


def _may_move(step: Step) -> bool:
    """Whether the same call and result may still be headway: a job that is pending, a key that is pressed."""
    data = step.response.data if step.response and step.kind != "model" else b""
    return bool(_POLLS.search(step.name) or (len(data) < 200 and _PENDING.search(data)))


def _awaits(step: Step) -> bool:
    data = step.response.data if step.response and step.kind != "model" else b""
    return bool(_AWAITS.search(step.name) or _is_wait(step) or step.api or (len(data) < 500 and _NOT_YET.search(data)))


def _finds(step: Step) -> bool:
    result = result_of(step)
    return step.effect == "read" and bool(result) and not isinstance(result, str) and not failure_of(step)
