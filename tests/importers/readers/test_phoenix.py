import datetime as dt
import io
import json
from pathlib import Path

import pytest

from blackbox_importers import BrokenImport
from blackbox_importers.files.frames import parse_cell
from support import logs
from support.logs import phoenix
from support.span_logs import counts, import_all, import_one, missing, sent, true_counts

STORY = logs.story(1)
MESSAGES = "attributes.llm.input_messages"


def table(rows):
    """Return the rows with every column, as a data frame has them."""
    columns = dict.fromkeys(name for row in rows for name in row)
    return [columns | row for row in rows]


def with_times(rows, convert):
    return [
        row | {name: convert(dt.datetime.fromisoformat(row[name])) for name in ("start_time", "end_time")}
        for row in rows
    ]


def as_lines(rows):
    return with_times(table(rows), lambda time: int(time.timestamp() * 1000))


def as_nan(rows):
    return [{name: float("nan") if cell is None else cell for name, cell in row.items()} for row in table(rows)]


def as_columns(rows):
    rows = as_lines(rows)
    return [{name: {row["context.span_id"]: row[name] for row in rows} for name in rows[0]}]


def as_split(rows):
    rows = as_lines(rows)
    return [{"columns": list(rows[0]), "data": [list(row.values()) for row in rows]}]


def as_index(rows):
    return [{row["context.span_id"]: row for row in as_lines(rows)}]


def as_parquet(rows):
    file = io.BytesIO()
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(with_times(table(rows), lambda time: time)), file)
    return file.getvalue()


def as_numbered(rows):
    for row in rows:
        for position, message in enumerate(row.pop(MESSAGES, ())):
            row |= {f"{MESSAGES}.{position}.{key}": value for key, value in message.items()}
    return phoenix.save(rows, STORY)


def as_numpy(rows):
    """Spell the messages as pandas does once the table has been through Parquet."""

    def spell(cell):
        return f"array({cell!r},\n      dtype=object)" if isinstance(cell, list) else repr(cell)

    for row in rows:
        if MESSAGES in row:
            items = [", ".join(f"{key!r}: {spell(cell)}" for key, cell in one.items()) for one in row[MESSAGES]]
            row[MESSAGES] = "[{" + "}\n {".join(items) + "}]"
    return phoenix.save(rows, STORY)


def one_call(**attributes):
    row = {"context.trace_id": "1", "context.span_id": "2", "span_kind": "LLM", "attributes.output.value": "Hi."}
    return [row | {f"attributes.{name}": value for name, value in attributes.items()}]


@pytest.mark.parametrize(
    "layout", [as_lines, as_nan, as_columns, as_split, as_index, as_parquet, as_numbered, as_numpy]
)
def test_each_layout_gives_the_same_run(layout):
    trace = import_one(layout(phoenix.records(STORY)))
    assert (counts(trace), trace.fidelity, trace.started_at) == (
        true_counts(STORY),
        "replayable",
        logs.START.timestamp(),
    )
    assert sent(trace.steps[-1])[-1] == ("tool", STORY.calls[-1].result)


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("['a' 'b']", ["a", "b"]),
        (
            """[{'a': "it's} {'x'"}\n {'a': nan, 'b': np.float64(-1.5)}]""",
            [{"a": "it's} {'x'"}, {"a": None, "b": -1.5}],
        ),
        ("[{'a': 1} ... {'a': 2}]", "[{'a': 1} ... {'a': 2}]"),
        ("[{'a': 'cut sho", "[{'a': 'cut sho"),
    ],
)
def test_a_cell_is_parsed_whole_or_not_at_all(cell, value):
    assert parse_cell(cell) == value


def test_a_cell_is_never_run():
    assert parse_cell("[open('written', 'w')]") == [None]
    assert not Path("written").exists()


def test_a_tools_output_that_looks_like_a_list_keeps_its_spelling():
    rows = phoenix.records(STORY)
    tool = next(row for row in rows if row["span_kind"] == "TOOL")
    tool["attributes.output.value"] = "['a' 'b']"
    assert import_one(phoenix.save(rows, STORY)).steps[-2].output["result"] == "['a' 'b']"


def test_traces_that_carry_on_one_session_stay_apart():
    rows = [row | {"parent_id": None} for row in phoenix.records(STORY) if row["span_kind"] == "LLM"]
    rows = [row | {"context.trace_id": row["context.span_id"], "attributes.session.id": "s"} for row in rows]
    assert len(import_all(rows)) == len(STORY.turns)


def test_a_table_of_only_the_model_spans_is_incomplete():
    trace = import_one([row for row in phoenix.records(STORY) if row["span_kind"] == "LLM"])
    assert (counts(trace), trace.incomplete) == (true_counts(STORY), True)


@pytest.mark.parametrize(
    ("columns", "passed"),
    [
        ({"eval.Correctness.label": "incorrect"}, False),
        ({"trace_eval.correctness.score": 1.0, "trace_eval.correctness.label": "unsure"}, True),
        ({"annotation_name": "correctness", "result.score": 0.0}, False),
        ({"eval.toxicity.score": 1.0}, None),
    ],
)
def test_evaluations_are_the_outcome(columns, passed):
    rows = phoenix.records(STORY)
    rows[-1] |= columns
    assert import_one(phoenix.save(rows, STORY)).passed is passed


def test_a_failed_span_has_its_exception():
    rows = phoenix.records(STORY)
    event = {"name": "exception", "attributes": {"exception.type": "TimeoutError", "exception.message": "Too slow."}}
    rows[0] |= {"status_code": "ERROR", "events": [event]}
    assert import_one(phoenix.save(rows, STORY)).steps[-1].error == "TimeoutError: Too slow."


def test_the_clients_request_fills_in_what_the_columns_lose():
    results = [{"type": "tool_result", "tool_use_id": name, "content": name} for name in ("a", "b")]
    request = {"system": "Be brief.", "messages": [{"role": "user", "content": results}]}
    flat = [
        {"message.role": "system", "message.content": "Be brief."},
        {"message.role": "user", "message.content": "b"},
    ]
    (step,) = import_one(one_call(**{"input.value": json.dumps(request), "llm.input_messages": flat})).steps
    assert sent(step) == [("system", "Be brief."), ("tool", "a"), ("tool", "b")]


@pytest.mark.parametrize(
    ("attributes", "what"),
    [
        ({"input.value": "Human: Hello?"}, "kept in another form"),
        ({"llm.input_messages": "[{'message.role': 'user', 'message.con"}, "the messages sent"),
        (
            {
                "llm.input_messages": [{"message.role": "user", "message.content": "And then?"}],
                "llm.invocation_parameters": '{"previous_response_id": "resp_1"}',
            },
            "the earlier messages",
        ),
    ],
)
def test_a_request_that_cannot_be_rebuilt_is_not_replayable(attributes, what):
    trace = import_one(one_call(**attributes))
    assert trace.fidelity != "replayable"
    assert what in missing(trace)


def test_a_time_that_a_spreadsheet_rewrote_is_refused():
    rows = with_times(phoenix.records(STORY), lambda time: f"{time:%m/%d/%Y %H:%M}")
    with pytest.raises(BrokenImport, match=r"line 2.*not in ISO form"):
        import_all(phoenix.save(rows, STORY))


def test_a_count_may_have_a_decimal_comma_but_must_be_a_number():
    assert import_one(one_call(**{"llm.token_count.completion": "12,0"})).output_tokens == 12
    with pytest.raises(BrokenImport, match="'#REF!' is no number"):
        import_all(one_call(**{"llm.token_count.completion": "#REF!"}))
