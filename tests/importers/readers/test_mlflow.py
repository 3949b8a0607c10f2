import base64
import csv
import io
import json

import pytest

from support import logs
from support.logs import mlflow
from support.span_logs import counts, import_all, import_one, missing, sent, true_counts

STORY = logs.story(1)
TIMES = STORY.turns[0].at(1), STORY.turns[0].at(9)


def whole(story=STORY):
    return mlflow.document(mlflow.records(story), story)


def one_call(inputs, outputs, **more):
    span = mlflow.span(1, "call", "LLM", *TIMES, inputs, outputs, parent=None, more=more)
    return [{"info": {"trace_id": "tr-1", "trace_metadata": {}}, "data": {"spans": [span]}}]


def version_2():
    """Return the trace with hex ids, numbered names, and usage only in the provider's responses."""
    spans = []
    for number, span in enumerate(mlflow.records(STORY), 1):
        attributes = span["attributes"]
        if usage := attributes.pop("mlflow.chat.tokenUsage", None):
            response = json.loads(attributes["mlflow.spanOutputs"]) | {"usage": json.loads(usage)}
            attributes["mlflow.spanOutputs"] = json.dumps(response)
        own, parent = (
            name and "0x" + base64.b64decode(name).hex() for name in (span["span_id"], span["parent_span_id"])
        )
        old = {"name": f"{span['name']}_{number}", "context": {"span_id": own, "trace_id": "0x1"}, "parent_id": parent}
        times = {"start_time": span["start_time_unix_nano"], "end_time": span["end_time_unix_nano"]}
        spans.append(old | times | {"status_code": "OK", "attributes": attributes})
    return {"info": {"request_id": "a1", "request_metadata": {}}, "data": {"spans": spans}}


def as_csv(row):
    file = io.StringIO()
    csv.writer(file).writerows([["", *row], [0, *row.values()]])
    return file.getvalue()


def table_of_version_2():
    trace = version_2()
    return as_csv(trace["info"] | {"trace": "Trace(request_id=a1)", "spans": trace["data"]["spans"]})


LAYOUTS = {
    "version 2": lambda: [version_2()],
    "table of version 2": table_of_version_2,
    "table": lambda: as_csv({"trace_id": "tr-1", "trace": json.dumps(whole()), "trace_metadata": {}}),
    "columns": lambda: [{"trace": {"0": json.dumps(whole())}, "trace_metadata": {"0": {}}}],
    "search": lambda: [{"traces": [whole()], "next_page_token": None}],
    "artifact": lambda: [whole()["data"]],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_run(layout):
    trace = import_one(LAYOUTS[layout]())
    assert (counts(trace), trace.fidelity) == (true_counts(STORY), "replayable")
    assert {step.name for step in trace.steps if step.kind == "tool"} == {"bash"}


def test_a_search_gives_a_run_for_each_trace():
    runs = import_all(json.dumps([whole(), whole(logs.story(2))]))
    assert sorted(map(counts, runs)) == sorted([true_counts(STORY), true_counts(logs.story(2))])


def test_wrappers_that_repeat_usage_count_once_and_are_no_loss():
    trace = whole()
    spans = trace["data"]["spans"]
    spans.append(spans[1] | {"span_id": mlflow.span_id(99), "parent_span_id": spans[1]["span_id"]})
    total = true_counts(STORY)[2] + STORY.turns[0].output_tokens
    trace["info"]["trace_metadata"] = {"mlflow.trace.tokenUsage": json.dumps({"output_tokens": total})}
    run = import_one([trace])
    assert (counts(run), run.incomplete) == (true_counts(STORY), False)


def test_the_total_of_tokens_shows_a_lost_call_where_spans_are_not_counted():
    trace = whole()
    del trace["info"]["trace_metadata"]["mlflow.trace.sizeStats"], trace["data"]["spans"][-1]
    assert missing(import_one([trace])) == f"the model calls that wrote {STORY.turns[-1].output_tokens} output tokens"


def test_feedback_is_the_outcome_unless_it_was_overridden():
    trace = whole()
    trace["info"]["assessments"] = [
        {"assessment_name": "correctness", "feedback": {"value": "no"}},
        {"assessment_name": "correctness", "feedback": {"value": "yes"}, "valid": False},
        {"assessment_name": "correctness", "feedback": {"value": "yes"}, "span_id": "0002"},
        {"assessment_name": "correctness", "expectation": {"value": "yes"}},
    ]
    assert import_one([trace]).passed is False


def test_a_trace_without_its_spans_is_reported(cli):
    import_all([whole(), {"info": whole(logs.story(2))["info"], "data": {"spans": []}}])
    assert "exported without its spans" in cli("import", "export").err


def test_a_failed_tool_has_its_exception():
    trace = whole()
    event = {"name": "exception", "attributes": {"exception.type": "OSError", "exception.message": "No such log."}}
    trace["data"]["spans"][2] |= {"status": {"code": "STATUS_CODE_ERROR"}, "events": [event]}
    assert import_one([trace]).steps[1].error == "OSError: No such log."


def test_preparing_a_request_is_no_model_call():
    trace = whole()
    trace["data"]["spans"].append(mlflow.span(99, "OpenAI._prepare_chat_with_tools", "LLM", *TIMES, {}, {}))
    assert counts(import_one([trace])) == true_counts(STORY)


CITY = {"city": "Oslo"}
BEDROCK_CALL = {"role": "assistant", "content": [{"toolUse": {"toolUseId": "c1", "name": "weather", "input": CITY}}]}
LLAMA_CALL = {
    "role": "assistant",
    "blocks": [{"block_type": "tool_call", "tool_call_id": "c1", "tool_name": "weather", "tool_kwargs": CITY}],
}
PYDANTIC_CALL = {"parts": [{"part_kind": "tool-call", "tool_name": "weather", "tool_call_id": "c1", "args": CITY}]}
GEMINI_CALL = {"role": "model", "parts": [{"text": None, "function_call": {"name": "weather", "args": CITY}}]}
FLAVOURS = {
    "bedrock": (
        {"role": "user", "content": [{"text": "Hello?"}]},
        BEDROCK_CALL,
        {"role": "user", "content": [{"toolResult": {"toolUseId": "c1", "content": [{"text": "Sunny."}]}}]},
        {"output": {"message": BEDROCK_CALL}, "stopReason": "tool_use"},
    ),
    "llama_index": (
        {"role": "user", "blocks": [{"block_type": "text", "text": "Hello?"}]},
        LLAMA_CALL,
        {
            "role": "tool",
            "additional_kwargs": {"tool_call_id": "c1"},
            "blocks": [{"block_type": "text", "text": "Sunny."}],
        },
        {"message": LLAMA_CALL, "raw": {}},
    ),
    "pydantic_ai": (
        {"parts": [{"part_kind": "user-prompt", "content": "Hello?"}]},
        PYDANTIC_CALL,
        {"parts": [{"part_kind": "tool-return", "tool_name": "weather", "tool_call_id": "c1", "content": "Sunny."}]},
        PYDANTIC_CALL,
    ),
    "gemini": (
        {"role": "user", "parts": [{"text": "Hello?", "function_call": None}]},
        GEMINI_CALL,
        {"role": "user", "parts": [{"function_response": {"name": "weather", "response": "Sunny."}}]},
        {"candidates": [{"content": GEMINI_CALL}]},
    ),
}


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_each_librarys_messages_are_read(flavour):
    *messages, response = FLAVOURS[flavour]
    trace = import_one(one_call({"messages": messages}, response))
    (step,) = trace.steps
    assert sent(step) == [("user", "Hello?"), ("assistant", None), ("tool", "Sunny.")]
    assert [(call.name, call.arguments) for call in step.reply.tool_calls] == [("weather", CITY)]
    assert trace.fidelity == "replayable"


def test_the_providers_usage_tells_what_was_cached():
    usage = {"input_tokens": 5, "output_tokens": 2, "cache_read_input_tokens": 4}
    summary = {"mlflow.chat.tokenUsage": {"input_tokens": 5, "output_tokens": 2}}
    response = {"role": "assistant", "content": "Hi.", "usage": usage}
    (step,) = import_one(one_call({"input": "Hello?"}, response, **summary)).steps
    assert (step.input_tokens, step.output_tokens, step.cached_tokens) == (9, 2, 4)


def test_a_chat_log_with_metadata_of_its_own_is_no_trace():
    chat = [{"role": "user", "content": "Hello?"}, {"role": "assistant", "content": "Hi."}]
    assert import_one([{"request_id": "1", "request_metadata": {"user": "a"}, "messages": chat}]).output == "Hi."
