"""A large result is read through a sample, and what lies outside the sample still counts."""

import json

import pytest

import blackbox
from blackbox.causes import check_steps, rank_suspects
from blackbox_importers import import_files

DEEP = 4321
SHAPES = {
    "records": lambda rows: rows,
    "by id": lambda rows: {"orders": {row["id"]: row for row in rows}},
    "JSON text": json.dumps,
    "text": lambda rows: "\n".join(f"{row['id']}\t{row['owner']} owes {row['total']:,} in all" for row in rows),
}


def orders(total=8765.5):
    rows = [{"id": f"ORD-{n}x", "owner": "Somebody or other", "total": n % 50} for n in range(9000)]
    rows[DEEP] |= {"owner": "Zoë Marsh", "total": total}
    return rows


def record(result, total=8765.5):
    @blackbox.tool
    def list_orders():
        return result

    @blackbox.tool
    def look_up(key):
        return "found"

    def agent():
        list_orders()
        for key in (f"ORD-{DEEP}x", "Zoë Marsh", "ORD-99999x"):
            look_up(key)
        return f"She owes {total}."

    return blackbox.load(blackbox.run(agent).id)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_value_from_deep_inside_is_linked_and_traced_to_its_step(project, shape):
    trace = record(SHAPES[shape](orders()))
    assert "Marsh" not in json.dumps(trace.step(1).sampled_output)
    assert [step.uses for step in trace.steps] == [[], [1], [1], []]
    signs = {suspect.step: " ".join(suspect.signs) for suspect in rank_suspects(trace, [])}
    assert "8765.5 in the final output first came from here" in signs[1]
    assert "cut off" not in signs[1]
    assert [number for number in sorted(signs) if "from nowhere" in signs[number]] == [4]


@pytest.mark.parametrize("shape", SHAPES)
def test_the_one_field_that_differs_from_a_passing_run_is_found(project, shape):
    failed, passed = record(SHAPES[shape](orders())), record(SHAPES[shape](orders(12.25)), 12.25)
    first = rank_suspects(failed, [passed])[0]
    (sign,) = [sign for sign in first.signs if "first difference" in sign]
    assert first.step == 1 and "12.25" in sign
    assert shape == "text" or f"{DEEP}" in sign
    assert not any("first difference" in sign for one in rank_suspects(failed, [failed]) for sign in one.signs)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("order", "is_invented"), [(f"ord-{DEEP}X", False), ("ORD-43210x", True)])
def test_a_model_is_accused_only_of_an_id_that_is_nowhere_in_the_result(project, shape, order, is_invented):
    def asks(name, **arguments):
        call = {"id": name, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        return {"role": "assistant", "tool_calls": [call]}

    result = SHAPES[shape](orders())
    text = result if isinstance(result, str) else json.dumps(result)
    log = [
        {"role": "user", "content": "Refund Zoë."},
        asks("list_orders"),
        {"role": "tool", "tool_call_id": "list_orders", "content": text},
        asks("refund", order=order, amount=8765.5),
        {"role": "tool", "tool_call_id": "refund", "content": "done"},
    ]
    (project / "log.json").write_text(json.dumps({"messages": log}))
    (run,) = import_files(project / "log.json")
    evidence = check_steps(blackbox.load(run.id))[3].evidence
    assert any("from nowhere" in text for text in evidence) == is_invented


def test_a_large_result_still_shows_that_it_failed_or_was_cut_off(project):
    failed = record(
        {f"ORD-{n}": "x" * 40 for n in range(3000)} | {"error": "timeout"} | dict.fromkeys(map(str, range(30_000)))
    )
    assert any("it failed" in text for text in check_steps(failed)[1].evidence)
    cut = record(json.dumps(orders())[:-20])
    assert "its result is JSON that was cut off" in check_steps(cut)[1].evidence
