import csv
import io
import json

import pytest

from support import logs
from support.logs import langsmith
from support.span_logs import counts, import_all, import_one, missing, sent, true_counts

STORY = logs.story(1)
ASKED = [{"role": "user", "content": "Hello?"}]
ANSWER = {"role": "assistant", "content": "Hi."}


def llm(inputs, outputs, **more):
    run = {"id": "r1", "trace_id": "r1", "name": "Chat", "run_type": "llm", "inputs": inputs, "outputs": outputs}
    return run | {"start_time": "2026-03-02T09:00:00", "end_time": "2026-03-02T09:00:01"} | more


def from_server(story=STORY):
    """Return the runs with the totals that the server adds."""
    runs = langsmith.runs(story)
    for run, turn in zip([run for run in runs if run["run_type"] == "llm"], story.turns, strict=True):
        run["completion_tokens"] = turn.output_tokens
    runs[0]["completion_tokens"] = true_counts(story)[2]
    return [run | {"status": "success"} for run in runs]


def with_json_cells(runs):
    return [{name: json.dumps(cell) if isinstance(cell, dict) else cell for name, cell in run.items()} for run in runs]


def as_batch(runs):
    posts, patches = zip(*map(langsmith.halves, runs), strict=True)
    return [{"patch": patches}, {"post": posts}]


def as_old_tree(runs):
    for run in runs:
        run["child_runs"] = [child for child in runs if child["parent_run_id"] == run["id"]]
    for run in runs:
        del run["trace_id"], run["dotted_order"], run["parent_run_id"]
    return runs[:1]


def as_csv(runs):
    file = io.StringIO()
    writer = csv.DictWriter(file, runs[0])
    writer.writeheader()
    writer.writerows(with_json_cells(runs))
    return file.getvalue()


def as_parquet(runs):
    file = io.BytesIO()
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(with_json_cells(runs)), file)
    return file.getvalue()


def as_pages(runs):
    return [{"runs": runs[:4], "cursors": {"next": "4"}}, {"runs": runs[4:], "cursors": {"next": None}}]


@pytest.mark.parametrize("layout", [as_batch, as_old_tree, as_csv, as_parquet, as_pages])
def test_each_layout_gives_the_same_run(layout):
    trace = import_one(layout(from_server()))
    assert (counts(trace), trace.fidelity, trace.name) == (true_counts(STORY), "replayable", "build")
    assert [step.input for step in trace.steps if step.kind == "tool"] == [call.arguments for call in STORY.calls]


def test_dotted_order_decides_where_start_times_disagree():
    runs = langsmith.runs(STORY)
    tool = next(run for run in runs if run["run_type"] == "tool")
    tool |= {"start_time": "2026-03-02T09:01:30", "end_time": "2026-03-02T09:01:31"}
    assert counts(import_one(runs)) == true_counts(STORY)


def test_traces_that_carry_on_one_thread_stay_apart():
    later = llm({"messages": [*ASKED, ANSWER, *ASKED]}, ANSWER, id="r2", trace_id="r2")
    assert len(import_all([llm({"messages": ASKED}, ANSWER), later])) == 2


@pytest.mark.parametrize(("half", "what"), [("post", "the start of a run"), ("patch", "the end of a run")])
def test_a_lost_half_is_named(half, what):
    name = langsmith.run_id(STORY, 2, "llm")
    trace = import_one([row for row in langsmith.records(STORY) if (row["id"], row["operation"]) != (name, half)])
    assert trace.incomplete
    assert what in missing(trace)


def test_a_node_whose_model_call_is_lost_is_incomplete_until_another_file_brings_it():
    runs = langsmith.runs(STORY)
    name = langsmith.run_id(STORY, 2, "llm")
    assert import_one([run for run in runs if run["id"] != name]).incomplete
    whole = import_one([run for run in runs if run["id"] == name])
    assert (whole.incomplete, counts(whole)) == (False, true_counts(STORY))


def test_the_servers_total_shows_a_call_that_is_lost_with_its_node():
    lost = (langsmith.run_id(STORY, 2), langsmith.run_id(STORY, 2, "llm"))
    trace = import_one([run for run in from_server() if run["id"] not in lost])
    assert missing(trace) == f"the model calls that wrote {STORY.turns[2].output_tokens} output tokens"


def test_a_wrapper_that_the_server_counts_again_is_one_call_and_no_loss():
    runs = from_server()
    outer = runs[2]
    runs.append(outer | {"id": "inner", "parent_run_id": outer["id"], "dotted_order": None})
    runs[0]["completion_tokens"] += outer["completion_tokens"]
    trace = import_one(runs)
    assert (counts(trace), trace.incomplete) == (true_counts(STORY), False)


def test_a_part_of_a_trace_says_that_it_is_one():
    trace = import_one(from_server()[1:3])
    assert trace.incomplete
    assert langsmith.run_id(STORY) in missing(trace)


def test_nodes_name_the_agents():
    runs = langsmith.runs(STORY)
    names = ["scout"] * 3 + ["writer"] * 3
    for node, name in zip([run for run in runs if run["name"] == "model"], names, strict=True):
        node |= {"name": name, "extra": {"metadata": {"langgraph_node": name}}}
    assert [step.agent for step in import_one(runs).steps if step.kind == "model"] == names


def test_arguments_that_are_no_literal_come_from_the_models_call():
    runs = langsmith.runs(STORY)
    for run in runs:
        if run["run_type"] == "tool":
            run["inputs"] = {"input": "{'command': 'x', 'store': <Store at 0x1>}"}
    tools = [step for step in import_one(runs).steps if step.kind == "tool"]
    assert [step.input for step in tools] == [call.arguments for call in STORY.calls]


def test_feedback_is_the_outcome_and_the_latest_counts():
    run = llm({"messages": ASKED}, ANSWER)
    assert import_one([run | {"feedback_stats": {"correctness": {"n": 1, "avg": 0.0}}}]).passed is False
    feedback = {"id": "f1", "run_id": "r1", "key": "correctness", "score": 1, "created_at": "2026-03-03T00:00:00"}
    assert import_one([feedback, run]).passed is True


def test_an_error_loses_its_traceback():
    error = "ValueError('No.')Traceback (most recent call last):\n  File"
    assert import_one([llm({"messages": ASKED}, None, error=error)]).steps[0].error == "ValueError('No.')"


@pytest.mark.parametrize(
    "outputs",
    [
        {"usage_metadata": {"input_tokens": 10, "output_tokens": 2, "input_token_details": {"cache_read": 4}}},
        {"usage": {"prompt_tokens": 10, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 4}}},
        {
            "usage": {
                "input_tokens": 5,
                "output_tokens": 2,
                "cache_read_input_tokens": 4,
                "cache_creation_input_tokens": 1,
            }
        },
        {"usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 2, "cachedContentTokenCount": 4}},
    ],
    ids=["langchain", "openai", "anthropic", "gemini"],
)
def test_input_includes_cached_tokens_once(outputs):
    (step,) = import_one([llm({"messages": ASKED}, ANSWER | outputs)]).steps
    assert (step.input_tokens, step.output_tokens, step.cached_tokens) == (10, 2, 4)


@pytest.mark.parametrize(
    "inputs",
    [
        {"input": "Hello?", "instructions": "Be brief.", "previous_response_id": "NOT_GIVEN"},
        {"messages": ASKED, "system": "Be brief."},
        {"args": [{"messages": [{"role": "system", "content": "Be brief."}, *ASKED]}, {"timeout": 5}]},
        {"messages": [["system", "Be brief."], ["human", "Hello?"]]},
    ],
    ids=["responses", "anthropic", "javascript", "pairs"],
)
def test_a_clients_request_is_rebuilt(inputs):
    trace = import_one([llm(inputs, {"output": {"choices": [{"message": ANSWER}]}})])
    assert sent(trace.steps[0]) == [("system", "Be brief."), ("user", "Hello?")]
    assert (trace.fidelity, trace.output) == ("replayable", "Hi.")


@pytest.mark.parametrize(
    ("inputs", "what"),
    [
        ({"input": "And then?", "previous_response_id": "resp_1"}, "the earlier messages"),
        ({"input": "Hello?", "tools": [{"type": "web_search"}]}, "tools that the provider defines"),
        ({"prompts": ["System: Be brief.\nHuman: Hello?"]}, "kept in another form"),
        ({"question": "Hello?"}, "kept in another form"),
        ({}, "the messages sent"),
    ],
)
def test_a_request_that_cannot_be_rebuilt_is_not_replayable(inputs, what):
    trace = import_one([llm(inputs, {"generations": [[{"text": "Hi."}]]})])
    assert (trace.fidelity != "replayable", trace.incomplete, trace.output) == (True, False, "Hi.")
    assert what in missing(trace)


def test_a_row_of_another_kind_is_reported(cli):
    import_all([llm({"messages": ASKED}, ANSWER), {"kind": "new", "tool_calls": [1]}])
    assert "may be calls" in cli("import", "export").err


def test_a_coding_agent_that_was_traced_from_outside_is_not_replayable():
    extra = {"metadata": {"ls_integration": "claude-agent-sdk"}}
    assert import_one([llm({"messages": ASKED}, ANSWER, extra=extra)]).fidelity == "partial"


def test_ids_may_hold_anything():
    assert import_one([llm({"messages": ASKED}, ANSWER, id="\ud800", trace_id="\ud800")]).output == "Hi."
