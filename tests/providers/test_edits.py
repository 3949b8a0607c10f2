"""An edited reply is the recorded one, but for what the edit names."""

import json
import random

import pytest

from blackbox.trace.providers import WRITABLE, Reply, ToolCall, body_of, read_reply, write_reply
from providers.replies import MAKERS, Maker

SEEDS = range(60)
STOP_REASONS = ("finish_reason", "stop_reason", "stopReason")
every_format = pytest.mark.parametrize("apis", MAKERS, ids=lambda apis: apis[0])


def cases(apis):
    """Yield a maker, a body, what it says, and a function that edits it, by turns as a whole reply and as a stream."""
    for seed in SEEDS:
        make, streamed = Maker(random.Random(seed)), bool(seed % 2)
        api, body = apis[streamed], MAKERS[apis](make)
        recorded = {"status": 200, "body": json.dumps(body)}
        if streamed:
            recorded |= {"stream": True, "body": WRITABLE[api].stream(body, {})}

        def edit(text, calls, api=api, recorded=recorded, streamed=streamed):
            reply = Reply(text, [ToolCall(name, arguments) for name, arguments in calls])
            written = write_reply(api, reply, {"stream": streamed}, recorded)
            assert bool(written.get("stream")) == streamed
            assert read_reply(api, written).to_json() == reply.to_json()
            return body_of(api, written)

        said = read_reply(api, recorded)
        yield make, body, said.text, [(call.name, call.arguments) for call in said.tool_calls], edit


def leaves(value, path=()):
    if isinstance(value, dict | list):
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        return {place: leaf for key, item in pairs for place, leaf in leaves(item, (*path, key)).items()}
    return {path: value}


def changed_places(before, after):
    old, new = leaves(before), leaves(after)
    return [place for place in old | new if old.get(place, "absent") != new.get(place, "absent")]


def test_every_format_has_its_replies():
    assert {api for apis in MAKERS for api in apis} == WRITABLE.keys() - {"api/generate"}


@every_format
def test_an_edit_that_changes_nothing_gives_the_same_reply(apis):
    for _, body, text, calls, edit in cases(apis):
        assert edit(text, calls) == body


@every_format
def test_an_edit_of_an_argument_changes_one_field(apis):
    for make, body, text, calls, edit in cases(apis):
        if calls:
            index = make.rng.randrange(len(calls))
            calls[index] = (calls[index][0], calls[index][1] | {"query": "mugs"})
            (place,) = changed_places(body, edit(text, calls))
            assert place[-1] in ("query", "arguments", "input")


@every_format
def test_an_edit_of_the_last_word_changes_one_field(apis):
    for _, body, text, calls, edit in cases(apis):
        if text:
            (place,) = changed_places(body, edit(text[:-1] + "!", calls))
            assert place[-1] in ("text", "content")


@every_format
def test_any_edit_keeps_the_reasoning_the_calls_that_it_leaves_and_the_rest(apis):
    for make, body, text, calls, edit in cases(apis):
        kept = make.rng.sample(calls, make.rng.randint(0, len(calls)))
        added = [("another_tool", {"n": n}) for n in range(make.rng.randint(0, 2))]
        after = edit(make.rng.choice([text, "", "New words."]), kept + added)
        values = list(leaves(after).values())
        for call in calls_in(body):
            if any(str(arguments["limit"]) in limits_in(call) for _, arguments in kept):
                # The id of a Responses item stays behind the reasoning that led to it.
                own = [leaf for leaf in leaves(call).values() if not str(leaf).startswith("item_")]
                assert all(leaf in values for leaf in own)
        lists = ("choices", "output", "content", "candidates", "message", *STOP_REASONS)
        assert all(after[name] == body[name] for name in body if name not in lists)
        reasoning = [
            leaf for leaf in leaves(body).values() if str(leaf).startswith(("thought_", "data_", "ws_", "srv"))
        ]
        if apis[0] != "chat" or kept or added:  # there, the signature is on a call
            reasoning += [leaf for leaf in leaves(body).values() if str(leaf).startswith("signature_")]
        assert all(leaf in values for leaf in reasoning)


def calls_in(value):
    """Yield the objects that are a whole call."""
    if isinstance(value, dict):
        if value.keys() & {"function", "call_id", "functionCall", "toolUse"} or value.get("type") == "tool_use":
            yield value
            return
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from calls_in(item)


def limits_in(call):
    texts = [leaf for leaf in leaves(call).values() if str(leaf).startswith("{")]
    return {str(leaf) for place, leaf in leaves([call, *map(json.loads, texts)]).items() if place[-1] == "limit"}


def test_a_reasoning_item_stays_before_the_id_that_followed_it_or_goes_with_the_last_item_of_that_kind():
    outcomes = set()
    for make, body, text, calls, edit in cases(("responses", "responses")):
        _, reasoning, follower, *_ = body["output"]
        kept = make.rng.sample(calls, make.rng.randint(0, len(calls)))
        items = edit(make.rng.choice([text, "", "New words."]), kept)["output"]
        outcomes.add(reasoning in items)
        if reasoning in items:
            assert items[items.index(reasoning) + 1]["id"] == follower["id"]
        else:
            assert follower["type"] not in [item["type"] for item in items]
    assert outcomes == {True, False}


@pytest.mark.parametrize("api", WRITABLE)
@pytest.mark.parametrize("broken", ["", "null", "[1]", '{"choices": 7, "output": 7, "content": 7, "message": 7}'])
def test_a_reply_can_be_written_over_one_that_is_malformed(api, broken):
    written = write_reply(api, Reply("said"), {"model": "m"}, {"status": 200, "body": broken})
    assert read_reply(api, written).text == "said"
