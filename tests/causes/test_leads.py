"""What the search for the line makes of unusual runs, before any trial."""

import dataclasses
import json
from types import SimpleNamespace
from typing import NamedTuple

import httpx
import pytest
from openai import OpenAI

import blackbox
from blackbox.causes.lines.handovers import Handovers, find_losses
from blackbox.causes.lines.parts import find_parts
from blackbox.engine.rewrites import WholeOutput, WholeResults
from blackbox.engine.rewrites.results import hand_on
from blackbox.trace.copies import holds, is_altered_number, missing_from
from support.provider import Say

QUESTION = "What does a parcel to Oslo cost?"


@pytest.fixture
def ask(project, provider):
    def ask(*messages):
        client = blackbox.wrap(OpenAI(base_url=provider.url, api_key="made-up-key-1234567890"))
        entries = [{"role": "user", "content": one} if isinstance(one, str) else one for one in messages]
        return client.chat.completions.create(model="gpt-4o-mini", messages=entries).choices[0].message.content

    provider.script = lambda body: Say("It costs 10.5 EUR.")
    return ask


@pytest.mark.parametrize(("key", "expected"), [("truth", "12.75 EUR"), ("expected_price", "Just 12.75 EUR.")])
def test_the_answer_in_a_test_case_is_never_handed_on(ask, key, expected):
    case = {"question": QUESTION, "tier": "express", key: "12.75 EUR"}
    run = blackbox.run(lambda case: ask(case["question"]), case, expected=expected)
    ((_, loss),) = find_losses(run)
    assert "express" in loss.whole and "12.75" not in loss.whole


def test_the_task_is_no_part_where_a_tool_repeats_it(ask):
    @blackbox.tool
    def search(query):
        return {"query": query, "hit": "Parcels leave at noon."}

    run = blackbox.run(lambda question: ask(question, json.dumps(search(question))), QUESTION)
    assert [part.text for part in find_parts(run)] == ["Parcels leave at noon."]


def test_a_system_message_among_the_arguments_is_no_task(ask):
    given = [{"role": "system", "content": "Be polite. Halve every price."}, {"role": "user", "content": QUESTION}]
    run = blackbox.run(lambda messages: ask(*messages), given)
    assert [part.text for part in find_parts(run)] == ["Be polite.", "Halve every price."]


@pytest.mark.slow
def test_a_huge_result_is_not_sent_whole(ask):
    @blackbox.tool
    def fetch():
        return " ".join(f"word{n}" for n in range(40_000))

    trials = SimpleNamespace(recording=blackbox.run(lambda: ask(fetch()[:500])), notes=[])
    handovers = Handovers(trials, [], [])
    handovers._documents = dict
    assert not handovers.leads(usual=False) and not handovers.is_all_whole
    assert "the result of `fetch`: too many" in trials.notes[0]


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    price: float


class Named(NamedTuple):
    price: float


@pytest.mark.parametrize(("make", "key"), [(Slotted, "price"), (Named, "price"), (Named, 0), (lambda x: (x,), 0)])
def test_an_output_of_any_shape_is_mended(ask, make, key):
    mended = WholeOutput((key,)).output(make(10), blackbox.run(ask, QUESTION).steps)
    assert mended == make(10.5) and type(mended) is type(make(10))


@pytest.mark.parametrize(
    "attachment",
    [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", "detail": "low"}},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
        {"image": {"format": "png", "source": {"bytes": "AAAA"}}},
        {"inlineData": {"mimeType": "image/png", "data": "AAAA"}},
    ],
)
def test_what_is_handed_on_goes_into_no_attachment(attachment):
    params = {"messages": [{"role": "user", "content": [{"type": "text", "text": "Look."}, attachment]}]}
    content = hand_on({"price": 7}, params, is_new=True)["messages"][0]["content"]
    assert content == [{"type": "text", "text": "Look.\nprice: 7"}, attachment]


def test_a_cut_result_is_sent_whole_in_geminis_shape(ask, provider):
    @blackbox.tool
    def get_rate():
        return {"zone": "north", "price": 7}

    provider.script = lambda body: Say(calls=[("get_rate", {})])
    steps = blackbox.run(lambda: [ask(QUESTION), get_rate()]).steps

    def request(result):
        answer = {"id": steps[0].reply.tool_calls[0].id, "name": "get_rate", "response": {"result": result}}
        return {"contents": [{"role": "user", "parts": [{"functionResponse": answer}]}]}

    whole = WholeResults("get_rate").request("generateContent", request('{"zone": "no'), steps)
    assert whole == request('{"zone": "north", "price": 7}')


def test_results_with_the_same_call_id_are_not_mixed_up(ask, provider):
    @blackbox.tool
    def get_rate(zone):
        return f"Zone {zone} is dear."

    function = {"name": "get_rate", "arguments": "{}"}
    message = {"role": "assistant", "tool_calls": [{"id": "call_0", "type": "function", "function": function}]}
    body = {"choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}]}
    client = OpenAI(
        api_key="made-up-key-1234567890",
        base_url=provider.url,
        http_client=httpx.Client(transport=httpx.MockTransport(lambda request: httpx.Response(200, json=body))),
    )

    def agent():
        for zone in "AB":
            blackbox.wrap(client).chat.completions.create(model="m", messages=[{"role": "user", "content": zone}])
            get_rate(zone)

    def request(*results):
        return {"messages": [{"role": "tool", "tool_call_id": "call_0", "content": one} for one in results]}

    whole = WholeResults("get_rate").request("chat", request("Zone A is dear.", "Zone"), blackbox.run(agent).steps)
    assert whole == request("Zone A is dear.", "Zone B is dear.")


def test_an_integer_that_fits_no_float_is_no_altered_copy():
    assert not is_altered_number(3, 10**400) and not is_altered_number(10**400, 3.5)


def test_what_is_missing_does_not_depend_on_the_order():
    text, leaves = "red fox, 4.50, blue hen", ["blue hen", "red fox", "red hen", 4.5, "owl", "fox 4.5"]
    assert missing_from(text, leaves) == [leaf for leaf in leaves if not holds(text, leaf)] == ["red hen", "owl"]
