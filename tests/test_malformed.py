"""What fuzzing has found (benchmarks/fuzz.py)."""

import json

import httpx
import pytest

import blackbox
from blackbox.trace import values
from samples import result, saved, says, user


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("responses", {"output": ["x"]}),
        ("responses", {"output": 1.5}),
        ("responses", {"output": [{"call_id": {"a": 1}}]}),
        ("messages", {"content": ["x"]}),
        ("models/m:generateContent", {"candidates": 1}),
        ("models/m:generateContent", {"candidates": [{"content": {"parts": [1.5]}}]}),
    ],
)
def test_a_malformed_reply_can_be_replaced(path, body):
    client = blackbox.wrap(httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, json=body))))
    trace = blackbox.run(lambda: client.post(f"http://127.0.0.1/v1/{path}", json={"model": "m", "input": "x"}).text)
    assert "repaired" in blackbox.fork(trace, 1, blackbox.Change("output", {"text": "repaired"})).output


@pytest.mark.parametrize(
    ("tree", "shown"),
    [
        ({"$": "dict"}, None),
        ({"$": "dict", "value": 1}, 1),
        ({"$": "dict", "value": [[1]]}, [[1]]),
        ({"$": "object", "value": [1]}, [1]),
        ({"$": "object", "class": {}, "value": {"b": 1}}, {"b": 1}),
        ({"$": "exception", "classes": 1}, None),
        ({"$": "exception", "classes": [[]], "value": "x"}, "x"),
    ],
)
def test_a_malformed_value_reads_as_its_plain_part(tree, shown):
    assert values.plain(tree) == values.read(tree) == shown
    assert str(values.rebuild_warily(tree)) == str(shown)
    assert (values.stray_field({"a": 1}, tree) is None) != isinstance(shown, dict)


def test_a_number_too_large_for_a_float_is_ranked(cli):
    chat = [user("How many?"), says(None, ("count", {"n": 10**400})), result("count", 10**400), says(str(10**400))]
    assert cli("import", saved(json.dumps(chat)), "--failed").code == 0
    assert len(cli("diagnose", "last", "--rank-only", "--json").json["suspects"]) == 3


def test_a_bundle_whose_content_is_not_json_is_refused(cli):
    cli("import", saved('{"blackbox_bundle": 1}\n{"content": "x"}\n{"runs": 0}\n')).refused("not JSON")
