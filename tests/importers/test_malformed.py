"""What fuzzing has found (benchmarks/fuzz.py)."""

import json

import httpx
import pytest

import blackbox
from blackbox.trace import values
from blackbox.trace.content import digest
from support.samples import result, saved, says, user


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
    assert str(values.rebuild_untrusted(tree)) == str(shown)
    assert (values.stray_field({"a": 1}, tree) is None) != isinstance(shown, dict)


def test_a_number_too_large_for_a_float_is_ranked(cli):
    chat = [user("How many?"), says(None, ("count", {"n": 10**400})), result("count", 10**400), says(str(10**400))]
    assert cli("import", saved(json.dumps(chat)), "--failed").code == 0
    assert len(cli("diagnose", "last", "--rank-only", "--json").json["suspects"]) == 3


def exported(cli, project):
    trace = blackbox.run(lambda: 1)
    cli("export", trace.id, "-o", "runs.bundle")
    cli("rm", trace.id)
    return [json.loads(line) for line in (project / "runs.bundle").read_text().splitlines()]


def test_a_bundle_whose_content_is_not_json_is_refused(cli):
    cli("import", saved('{"blackbox_bundle": 1}\n{"content": "x"}\n{"runs": 0}\n')).refused("not JSON")


@pytest.mark.parametrize("key", [1.5, None, True, []])
def test_an_attribute_whose_key_is_not_text_is_passed_over(cli, key):
    pairs = [(key, "x"), ("gen_ai.operation.name", "chat"), ("gen_ai.request.model", "m")]
    span = {"traceId": "a", "spanId": "b", "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in pairs]}
    assert cli("import", saved(json.dumps(span))).code == 0
    assert blackbox.load("last").step(1).name == "m"


@pytest.mark.parametrize(
    ("event", "edit"),
    [
        *(("finish", edit) for edit in ({"error": 1}, {"status": []})),
        *(("run", {"forked_at": value}) for value in ({}, 2**64)),
        *(("run", {"refs": {name: digest(b"1").hex()}}) for name in ("change", "criteria", "guardian")),
    ],
)
def test_a_bundle_with_a_field_of_the_wrong_type_is_refused(cli, project, event, edit):
    lines = exported(cli, project)
    run, head = lines[-2], b""
    run["events"] = [json.dumps(one | edit if one["type"] == event else one) for one in map(json.loads, run["events"])]
    for text in run["events"]:
        head = digest(head + text.encode())
    run["hash"] = head.hex()
    cli("import", saved("\n".join(map(json.dumps, lines)))).refused("not as Blackbox writes it")


@pytest.mark.parametrize(
    "note",
    [{"kind": 2**64}, {"kind": "\ud800"}, {"kind": "mark", "passed": []}, {"kind": "lowered", "level": 2**64}],
)
def test_a_bundle_with_a_note_that_cannot_be_stored_is_refused(cli, project, note):
    lines = exported(cli, project)
    lines[-2]["annotations"] = [note]
    cli("import", saved("\n".join(map(json.dumps, lines)))).refused("not as Blackbox writes it")
