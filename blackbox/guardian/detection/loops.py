"""Detecting loops, cycles and repeated errors: calls that teach the agent nothing new.

An action is a call together with its result. Two actions are equal if both parts are, timestamps and request ids
aside. A cycle with period p is a stretch in which every action equals the one p places before it. So for each period
from 1 to 12 there is a counter, `streaks[p]`, which a new action raises by one or resets to zero:

    action       A  B  A  B  A  B
    streaks[1]   0  0  0  0  0  0
    streaks[2]   0  0  1  2  3  4

The invariant: `streaks[p]` is how many of the latest actions each equalled the one p before. The last p actions have
therefore come `streaks[p] // p + 1` times. Above that is 3 times at the last B, which by default is a finding. A step
costs twelve comparisons, however long the run is. An agent that repeats a few calls in no fixed order builds no long
streak, so `stale` also counts the actions since the last one that equalled none of the twelve before it.

Repetition may have an excuse. An agent that waits between rounds and asks for a status is polling, and one whose model
meets new input each round is working through a list. Neither is ever stopped. They are only reported, and late.
"""

from __future__ import annotations

import re
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from blackbox.guardian.detection.feed import NewInput, RecentKeys
from blackbox.guardian.detection.findings import Finding, failure_of, is_transient, result_of, rule_for_error
from blackbox.trace.content import digest, dumps
from blackbox.trace.providers import Reply
from blackbox.trace.step import Step
from blackbox.trace.text import brief, signature

_LONGEST_CYCLE = 12
# Up to this many different calls in no fixed order count as a cycle.
_MAX_UNORDERED_CALLS = 4
# How many rounds are let pass when the repetition may be harmless.
_ROUNDS_IF_DOUBTFUL = 10
_ROUNDS_IF_PAUSING = 25
_ROUNDS_IF_POLLING = 100
# A gap between two steps that is longer than this is a pause.
_PAUSE_SECONDS = 0.5
# This many new results in a row make up for an earlier problem.
_NEW_RESULTS_TO_RECOVER = 10
# In a longer result, volatile values are not searched for.
_MAX_SEARCHED_BYTES = 1 << 16

_WAIT_TOOL = re.compile(r"(?:^|[\W_])(?:sleep|wait|pause|delay|heartbeat|keep_?alive)(?:$|[\W_])", re.IGNORECASE)
_SLEEP_COMMAND = re.compile(rb'[\s";&]sleep \d')
_REPEATABLE_TOOL = re.compile(
    r"poll|clock|(?:^|_)(?:time|now|next|pop|roll|random|step|tick|press|move|scroll)(?:$|_)", re.IGNORECASE
)
_PENDING = re.compile(rb"pending|running|queued|in.progress|processing|not.(?:ready|yet)|waiting|starting", re.I)
_STATUS_TOOL = re.compile(
    r"status|state|check|poll|job|task|progress|ready|done|result|health|queue|inbox|watch|monitor", re.IGNORECASE
)
_NOT_YET = re.compile(
    rb"false|null|working|busy|still|yet|later|building|creating|provision|deploying|scheduled|202", re.IGNORECASE
)
_VOLATILE = re.compile(
    rb"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d\.\d+|in \d+\.\d+ ?s\b"
    rb'|(?:(?:request|trace|call)_?[iI]d|timestamp|(?:took|latency|duration)(?:_ms)?)\\?": ?\\?"?[\w.:+-]+'
)
_NOT_FOUND = re.compile(r"not ?found|no such|does not exist|\b404\b|KeyError", re.IGNORECASE)


@dataclass
class _AgentAction:
    """A call with its result, or a model's reply that called no tool."""

    step: Step
    # What was asked: the tool with its arguments, or the text of the reply.
    key: bytes
    label: str = ""
    # Since the action before, the agent has paused, or has been given something new to work on.
    after_pause: bool = False
    after_new_input: bool = False
    _result_hash: bytes | None = None

    def equals(self, other: _AgentAction) -> bool:
        if self.key != other.key:
            return False
        return self.step.response is other.step.response or self.result_hash() == other.result_hash()

    def result_hash(self) -> bytes:
        """Hash the result and the workspace's files. This is lazy, since most calls are never made again."""
        if self._result_hash is None:
            data = b""
            if self.step.kind != "model":
                data = dumps([self.step.outcome.get(key) for key in ("result", "body", "error")])
            if len(data) < _MAX_SEARCHED_BYTES:
                data = _VOLATILE.sub(b"", data)
            self._result_hash = digest(data + str(self.step.tree).encode())
        return self._result_hash

    def describe(self) -> str:
        if self.label or self.step.api:
            return brief(self.label or self.step.name, 80)
        return brief(signature(self.step.name, self.step.plain_input), 80)


class _FailedCall(NamedTuple):
    step: Step
    error: str


@dataclass
class _ActionHistory:
    """The latest actions of one agent at one depth of nesting."""

    actions: deque[_AgentAction] = field(default_factory=lambda: deque(maxlen=2 * _LONGEST_CYCLE))
    # By period, how many actions in a row have equalled the one that many places before. Index 0 is not used.
    streaks: list[int] = field(default_factory=lambda: [0] * (_LONGEST_CYCLE + 1))
    # The number of the last step that was no repetition, and how many actions have come since.
    last_new_step: int = 0
    stale: int = 0
    # By name, the calls that have failed since the last success.
    failures: dict[str, list[_FailedCall]] = field(default_factory=dict)

    # What has happened since the last action.
    paused: bool = False
    new_input: bool = False
    asked_model: bool = False

    # The latest step was a model's reply that called no tool.
    after_text_reply: bool = False
    has_model: bool = False
    has_finding: bool = False
    last_prompt: str = ""
    last_ended_at: float = 0.0

    def forget_actions(self) -> None:
        self.actions.clear()
        self.streaks = [0] * len(self.streaks)
        self.stale = 0


class LoopDetector:
    """Finds loops, cycles and repeated errors in one run. `repeats` is the number of rounds that make a loop."""

    def __init__(self, repeats: int) -> None:
        self._repeats = repeats
        # By parent step and agent.
        self._histories: dict[tuple[int | None, str | None], _ActionHistory] = {}
        self._seen_keys = RecentKeys()
        self._new_in_a_row = 0
        # Problems up to this step have been made up for by new results.
        self.recovered_at = 0

    def after_model(self, step: Step, new: NewInput, reply: Reply) -> Finding | None:
        history = self._history_for(step)
        if finding := self._check_errors(history, step):
            return finding
        if step.error:
            return None
        follows_text_reply = history.after_text_reply
        history.after_text_reply = not reply.tool_calls
        history.asked_model = history.has_model = True

        if prompts := [message.text for message in new.messages if message.role == "user"]:
            if _is_new_work(history, prompts[-1], new, reply):
                history.new_input = True
            history.last_prompt = prompts[-1]
            if new.continues and follows_text_reply:
                history.forget_actions()  # somebody has answered the model with something new
            return None
        if reply.tool_calls or not follows_text_reply:
            return None

        # The model talks on with nobody answering, so its reply is the action.
        if not new.continues:
            history.new_input = True  # the same request again and again is sampling, which is no loop
        key = digest(reply.text.encode(errors="replace"))
        return self._add(history, _AgentAction(step, key, f"the model's reply {brief(reply.text, 50)!r}"))

    def after_call(self, step: Step) -> Finding | None:
        self._histories.pop((step.number, step.agent), None)  # the steps inside it are over
        history = self._history_for(step)
        history.after_text_reply = False
        if step.kind == "user":
            history.forget_actions()
            return None
        if step.status == "cancelled" and not step.timeout and (step.seconds or 0.0) < _PAUSE_SECONDS:
            return None
        loop = self._add(history, _AgentAction(step, step.name.encode(errors="replace") + step.request.key))
        errors = self._check_errors(history, step)
        if loop is None:
            return errors
        error = failure_of(step)
        if error and is_transient(error):
            return errors  # making such a call again is right
        if loop.passive:
            return errors or loop
        history.failures.pop(step.name, None)
        return loop

    def _history_for(self, step: Step) -> _ActionHistory:
        """Return the history that the step belongs to, having noted any pause before the step."""
        key = (step.parent, step.agent)
        if key not in self._histories:
            self._histories[key] = _ActionHistory()
        history = self._histories[key]
        if step.waited or 0 < history.last_ended_at < step.started - _PAUSE_SECONDS:
            history.paused = True
        history.last_ended_at = max(history.last_ended_at, step.started + (step.seconds or 0.0))
        return history

    # Loops and cycles

    def _add(self, history: _ActionHistory, action: _AgentAction) -> Finding | None:
        action.after_pause = history.paused
        action.after_new_input = history.new_input or _is_by_another_worker(history, action)
        history.paused = history.new_input = history.asked_model = False
        self._update_streaks(history, action)
        history.actions.append(action)

        if any(history.streaks):
            history.stale += 1
            self._new_in_a_row = 0
            return self._find_cycle(history)
        history.last_new_step = action.step.number
        history.stale = 0
        self._new_in_a_row += 1
        if self._new_in_a_row >= _NEW_RESULTS_TO_RECOVER:
            self.recovered_at = action.step.number
        return None

    def _update_streaks(self, history: _ActionHistory, action: _AgentAction) -> None:
        streaks, earlier = history.streaks, history.actions
        if self._seen_keys.add(action.key):  # a call that was never made equals no other
            streaks[:] = [0] * len(streaks)
            return
        for period in range(1, len(streaks)):
            if period <= len(earlier) and action.equals(earlier[-period]):
                streaks[period] += 1
            else:
                streaks[period] = 0

    def _find_cycle(self, history: _ActionHistory) -> Finding | None:
        for period in range(1, len(history.streaks)):
            rounds = history.streaks[period] // period + 1
            if rounds >= self._repeats:
                return _report_unless_excused(history, period, rounds)
        if history.stale >= max(_LONGEST_CYCLE, _MAX_UNORDERED_CALLS * self._repeats):
            distinct = len({action.key for action in list(history.actions)[-_LONGEST_CYCLE:]})
            if distinct <= _MAX_UNORDERED_CALLS:
                return _report_unless_excused(history, _LONGEST_CYCLE, history.stale // distinct)
        return None

    # Repeated errors

    def _check_errors(self, history: _ActionHistory, step: Step) -> Finding | None:
        error = failure_of(step)
        if error is None:
            if step.kind == "model":  # a model that answers says nothing about the tools that fail
                history.failures.pop(step.name, None)
            else:
                history.failures.clear()
            return None
        failures = history.failures.setdefault(step.name, [])
        if failures and _overlaps(failures[-1].step, step):
            return None  # calls that were under way together are one try
        failures[:] = [failure for failure in failures if failure.step is not step]
        failures.append(_FailedCall(step, error))

        same_fault = _is_one_fault(failures[-self._repeats :])
        if step.waited:  # an agent that pauses between its tries is backing off by itself
            needed = max(_ROUNDS_IF_DOUBTFUL, 2 * self._repeats)
        elif same_fault:
            needed = self._repeats
        else:
            needed = 2 * self._repeats
        if len(failures) < needed:
            return None
        steps = [failure.step.number for failure in history.failures.pop(step.name)]
        return Finding(
            rule_for_error(error),
            steps,
            f"`{step.name}` failed {len(steps)} times in a row: {brief(error, 120)}",
            firm=same_fault,
            passive=not same_fault,
            subject=step.name,
            since=steps[0] + 1,
            transient=is_transient(f": {error}"),  # with the colon, a bare status such as 503 counts
        )


def _report_unless_excused(history: _ActionHistory, period: int, rounds: int) -> Finding | None:
    """Return the finding for the last `period` actions, unless they deserve more rounds than they have had."""
    actions = list(history.actions)
    last_round, last_two_rounds = actions[-period:], actions[-2 * period :]
    pauses = any(action.after_pause or _is_wait(action.step) for action in last_two_rounds)
    # A pause alone may be a rate limiter. Polling also asks after something, or hears "not yet".
    asking = [action.step for action in last_round if period == 1 or not _is_wait(action.step)]
    polls = pauses and any(_asks_for_status(step) or _may_be_progress(step) for step in asking)
    excused = polls or any(action.after_new_input for action in last_two_rounds)
    # Plain code may look the same thing up a few times, and there is no model to send a note to.
    plain_lookups = history.has_finding and not history.has_model and all(_is_lookup(one.step) for one in last_round)

    if polls:
        needed = _ROUNDS_IF_POLLING
    elif pauses:
        needed = _ROUNDS_IF_PAUSING
    elif excused or plain_lookups or any(_may_be_progress(action.step) for action in last_round):
        needed = _ROUNDS_IF_DOUBTFUL
    else:
        needed = 0
    if rounds < needed:
        return None

    # Each streak starts one round behind, so that a second finding takes as many rounds as the first.
    history.streaks = [-length for length in range(len(history.streaks))]
    history.stale = 0
    history.has_finding = True

    calls = list(dict.fromkeys(action.describe() for action in last_round))
    rule, results = ("loop", "result") if len(calls) == 1 else ("cycle", "results")
    return Finding(
        rule,
        sorted({action.step.number for action in actions[-rounds * period :]}),
        f"{' → '.join(calls)} came {rounds} times with the same {results}",
        firm=not excused,
        passive=excused,
        subject=", ".join(sorted({action.step.name for action in last_round})),
        since=history.last_new_step + 1,
    )


def _is_new_work(history: _ActionHistory, prompt: str, new: NewInput, reply: Reply) -> bool:
    """Say whether a new user message gives the model something else to do, rather than carrying on the same task."""
    if new.continues and reply.tool_calls:
        return False
    # An agent that parses its calls out of text is asking for the same tool again.
    if history.actions:
        last_step = history.actions[-1].step
        if last_step.kind != "model" and last_step.name in reply.text:
            return False
    # Some agents keep their history in one prompt, which only grows. Its end may be a fixed instruction.
    before = history.last_prompt
    has_grown = bool(before) and len(prompt) > len(before) + 10 and prompt.startswith(before[:-200] or before)
    return not has_grown


def _is_by_another_worker(history: _ActionHistory, action: _AgentAction) -> bool:
    """Say whether the action repeats the last one only because several workers each need the same thing."""
    if not history.actions or history.actions[-1].key != action.key:
        return False
    earlier = history.actions[-1].step
    return _overlaps(earlier, action.step) or (action.step.lane != earlier.lane and not history.asked_model)


def _overlaps(earlier: Step, later: Step) -> bool:
    return later.started < earlier.started + (earlier.seconds or 0.0) - 1e-5


def _is_one_fault(failures: list[_FailedCall]) -> bool:
    """Say whether these failures of one tool are surely the same fault again and again."""
    latest = failures[-1]
    # A result that only reads like an error may be the very data that was asked for.
    if not latest.step.error and len({failure.step.request.key for failure in failures}) > 1:
        return False
    if all(is_transient(failure.error) for failure in failures):
        return True
    return len({failure.error for failure in failures}) == 1 and not _NOT_FOUND.search(latest.error)


def _result_bytes(step: Step) -> bytes:
    if step.response and step.kind != "model":
        return step.response.data
    return b""


def _is_wait(step: Step) -> bool:
    if _WAIT_TOOL.search(step.name):
        return True
    return not step.api and bool(_SLEEP_COMMAND.search(step.request.body.data[:2000]))


def _may_be_progress(step: Step) -> bool:
    """Say whether the same call and result may still be progress: a job that is pending, a key that is pressed."""
    data = _result_bytes(step)
    return bool(_REPEATABLE_TOOL.search(step.name) or (len(data) < 200 and _PENDING.search(data)))


def _asks_for_status(step: Step) -> bool:
    if _STATUS_TOOL.search(step.name) or _is_wait(step) or step.api:
        return True
    data = _result_bytes(step)
    return len(data) < 500 and bool(_NOT_YET.search(data))


def _is_lookup(step: Step) -> bool:
    """Say whether the step is a read that found some structured data."""
    result = result_of(step)
    return step.effect == "read" and bool(result) and not isinstance(result, str) and not failure_of(step)
