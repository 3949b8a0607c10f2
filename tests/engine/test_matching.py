"""Matching a call to a recorded step, without running an agent."""

import random

import pytest

from blackbox.engine.call import Call
from blackbox.engine.matching.masks import IDS, MaskedComparer
from blackbox.engine.matching.matcher import Matcher
from blackbox.store import Redactor
from blackbox.trace.content import Blob, Request
from blackbox.trace.run import Trace
from blackbox.trace.step import Step


def tool(number, arguments, lane="", parent=None):
    return Step(number, "tool", "look", Request(Blob.of(arguments)), lane=lane, parent=parent, status="done")


def matcher_of(*steps):
    return Matcher(Trace(steps=list(steps)), Redactor())


def take(matcher, arguments, lane="", parent=None, anywhere=False):
    """Match a call and use its step up. Return the step's number and the masks."""
    step, masks = matcher.match(Call("tool", "look", Request(Blob.of(arguments))), lane, parent, anywhere=anywhere)
    if step is None:
        return None
    matcher.use(step)
    return step.number, masks


def test_equal_calls_are_served_in_order_and_each_step_only_once():
    matcher = matcher_of(tool(1, {"item": "A"}), tool(2, {"item": "B"}), tool(3, {"item": "A"}))
    assert [take(matcher, {"item": "A"}) for _ in range(3)] == [(1, set()), (3, set()), None]


def test_a_call_takes_the_step_of_its_own_lane_first():
    matcher = matcher_of(tool(1, {}, lane="left"), tool(2, {}, lane="right"))
    assert [take(matcher, {}, lane="right") for _ in range(2)] == [(2, set()), (1, set())]


def test_a_step_inside_another_matches_only_there_unless_anywhere_will_do():
    matcher = matcher_of(tool(1, {"outer": True}), tool(2, {}, parent=1))
    assert take(matcher, {}) is None
    assert take(matcher, {}, anywhere=True) == (2, set())


@pytest.mark.parametrize("seed", range(20))
def test_calls_in_any_order_each_get_a_step_with_their_own_content(seed):
    chance = random.Random(seed)
    recorded = [{"item": chance.choice("ABC"), "count": chance.randrange(3)} for _ in range(40)]
    matcher = matcher_of(*(tool(number, arguments) for number, arguments in enumerate(recorded, 1)))
    numbers = []
    for arguments in chance.sample(recorded, len(recorded)):
        number, masks = take(matcher, dict(reversed(arguments.items())))
        assert (recorded[number - 1], masks) == (arguments, set())
        numbers.append(number)
    assert sorted(numbers) == list(range(1, 41)) and not matcher.unused


@pytest.mark.parametrize(
    ("recorded", "now", "masks"),
    [
        ("<Cart object at 0x7f3a2c1d9e50>", "<Cart object at 0x7f99aa00bb10>", {"memory addresses"}),
        ("<Cart object at 0x7f3a2c1d9e50>", "<Cask object at 0x7f99aa00bb10>", None),
        ("order A-17", "order A-71", None),
        ("17", 17, None),
    ],
)
def test_only_what_no_replay_can_repeat_is_masked(recorded, now, masks):
    assert take(matcher_of(tool(1, {"text": recorded})), {"text": now}) == (masks and (1, masks))


def chat(*answered):
    """A conversation with two tool calls, whose results name these ids."""
    calls = [{"id": call_id, "type": "function"} for call_id in sorted(set(answered))]
    results = [
        {"role": "tool", "tool_call_id": call_id, "content": f"result {n}"} for n, call_id in enumerate(answered)
    ]
    return Request.of("chat", {"model": "m", "messages": [{"role": "assistant", "tool_calls": calls}, *results]})


def test_made_up_ids_may_change_but_not_change_places():
    comparer = MaskedComparer(lambda call_id: False, Redactor())
    assert comparer.requests(chat("a", "b"), chat("x", "y")) == {IDS}
    assert comparer.requests(chat("a", "b"), chat("y", "x")) is None


def test_an_id_that_the_provider_issued_may_not_change():
    comparer = MaskedComparer(lambda call_id: call_id == "a", Redactor())
    assert comparer.requests(chat("a", "b"), chat("a", "c")) == {IDS}
    assert comparer.requests(chat("a", "b"), chat("aa", "b")) is None
