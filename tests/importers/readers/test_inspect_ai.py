import io
import json
import zipfile

import pytest

import blackbox
from blackbox_importers import BrokenImport, import_files
from blackbox_importers.files.limits import MAX_RECORD
from support import logs
from support.logs import inspect_ai as form
from support.logs.inspect_eval import archive

STORY = logs.story(1)
HEADER = form.header(STORY)
QUESTION = {"role": "user", "content": "Why?"}
at = STORY.turns[0].at


def says(words, *calls, tokens=5):
    message = {"role": "assistant", "content": words, "source": "generate"}
    if calls:
        message["tool_calls"] = [{"id": id, "function": name, "arguments": {"of": id}} for id, name in calls]
    return form.output(message, 10, tokens)


def model(second, answer, span=None, **fields):
    return form.model_event(f"model-{second}", at(second), answer, span, **{"input": [QUESTION]} | fields)


def tool(second, id, name, span=None, **fields):
    made = {"id": id, "function": name, "arguments": {"of": id}, "result": f"result of {id}"}
    return form.event("tool", f"tool-{id}", at(second), span, **made | fields)


def sample(*events, **fields):
    return {"id": 1, "epoch": 1, "messages": [], "events": list(events or [model(1, says("Because."))])} | fields


@pytest.fixture
def load(tmp_path):
    def load(*samples, **header):
        (tmp_path / "log.json").write_text(json.dumps(HEADER | header | {"samples": samples}))
        return [blackbox.load(run) for run in import_files(tmp_path / "log.json")]

    return load


@pytest.fixture
def load_archive(tmp_path):
    def load(data):
        (tmp_path / "log.eval").write_bytes(data)
        return import_files(tmp_path / "log.eval")

    return load


def test_each_epoch_of_each_log_is_a_run_with_the_tasks_name(load):
    runs = load(sample(), sample(epoch=2))
    runs += load(sample(), eval=HEADER["eval"] | {"run_id": "another"})
    assert len({run.id for run in runs}) == len(blackbox.runs()) == 3
    assert {(run.name, run.fidelity, run.steps[0].name) for run in runs} == {("builds", "replayable", logs.MODEL)}


@pytest.mark.parametrize(
    "grading",
    [
        [form.span_begin("g", "scorer", "qa", at(2), "all"), model(3, says("GRADE: C"), "g")],
        [form.event("step", None, at(2), None, action="begin", type="scorer"), model(3, says("GRADE: C"))],
        [model(3, says("GRADE: C"), origin="scorer")],
    ],
    ids=["span", "step", "origin"],
)
def test_a_graders_call_is_not_the_agents(load, grading):
    (run,) = load(sample(model(1, says("Because.")), *grading, model_usage={"m": {"output_tokens": 10}}))
    assert (run.model_calls, run.output_tokens, run.incomplete) == (1, 5, False)


@pytest.mark.parametrize(
    ("scores", "metric", "passed"),
    [
        ({"a": "C"}, "mean", True),
        ({"a": "P"}, "mean", False),
        ({"a": "C", "b": "I"}, "mean", False),
        ({"a": {"builds": "C", "style": 0.1}}, "mean", True),
        ({"a": {"resolved": False}}, "mean", False),
        ({"a": 1.0}, "accuracy", True),
        ({"a": False}, "accuracy", False),
        ({"a": 1}, "mean", None),
        ({"a": 0.4}, "accuracy", None),
    ],
)
def test_scores_that_say_right_or_wrong_decide_the_outcome(load, scores, metric, passed):
    given = {name: {"value": value} for name, value in scores.items()}
    (run,) = load(sample(scores=given), results={"scores": [{"name": "a", "metrics": {metric: {}}}]})
    assert run.passed is passed


def test_any_score_can_be_named_to_decide(load, tmp_path):
    load(sample(scores={"a": {"value": "C"}, "b": {"value": {"style": 0.2}}}))
    assert import_files(tmp_path / "log.json", passed_key="b.style>=0.5")[0].passed is False
    assert import_files(tmp_path / "log.json", passed_key="a")[0].passed is True


def handed_off():
    return [
        form.span_begin("boss", "agent", "boss", at(0)),
        model(1, says("", ("a", "transfer")), "boss"),
        form.span_begin("over", "handoff", "clerk", at(3), "boss"),
        form.span_begin("in-a", "tool", "transfer", at(4), "over"),
        tool(2, "a", "transfer", "boss", agent="clerk"),
        form.span_begin("clerk", "agent", "clerk", at(5), "in-a"),
        model(6, says("", ("b", "bash")), "clerk"),
        form.span_begin("in-b", "tool", "bash", at(8), "clerk"),
        tool(7, "b", "bash", "in-b"),
        model(9, says("Done."), "boss"),
    ]


def test_a_sub_agent_stands_inside_its_tool(load):
    (run,) = load(sample(*handed_off()))
    assert [(step.kind, step.agent, step.parent) for step in run.steps] == [
        ("model", "boss", None),
        ("tool", "boss", None),
        ("model", "clerk", 2),
        ("tool", "clerk", 2),
        ("model", "boss", None),
    ]
    assert not run.incomplete


def test_a_sub_agent_whose_tool_is_lost_makes_the_run_incomplete(load):
    (run,) = load(sample(*(event for event in handed_off() if event["uuid"] != "tool-a")))
    assert run.incomplete


def test_an_older_log_holds_a_tools_events_inside_its_own(load):
    inner = form.event("subtask", None, at(3), None, events=[model(4, says("Inner.")) | {"uuid": None}])
    events = [model(1, says("", ("a", "ask"))), tool(2, "a", "ask", events=[inner])]
    (run,) = load({"id": 1, "epoch": 1, "messages": [], "transcript": {"events": events, "content": {}}})
    assert [(step.kind, step.parent) for step in run.steps] == [("model", None), ("tool", None), ("model", 2)]


def test_results_keep_their_calls_and_their_errors(load):
    failure = {"type": "timeout", "message": "Too slow."}
    asking = model(1, says("", ("a", "bash"), ("b", "bash")))
    (run,) = load(sample(asking, tool(2, "b", "bash"), tool(3, "a", "bash", result="", error=failure)))
    assert [(step.input, step.error) for step in run.steps[1:]] == [({"of": "a"}, "Too slow."), ({"of": "b"}, None)]
    assert run.steps[2].output == {"result": "result of b"}


def test_a_result_without_an_event_comes_from_the_messages(load):
    result = {"role": "tool", "tool_call_id": "a", "content": "clean"}
    (run,) = load(sample(model(1, says("", ("a", "bash"))), messages=[result]))
    assert (run.steps[1].output, run.incomplete) == ({"result": "clean"}, False)


@pytest.mark.parametrize("pool", ["message_pool", "events_data"])
def test_requests_are_rebuilt_from_the_pool_and_the_attachments(load, pool):
    image = {"role": "user", "content": [{"type": "image", "image": "tc://02"}], "tool_call_id": ["a"]}
    held = [{"role": "user", "content": "attachment://01"}, {"role": "user", "content": "Not sent."}, image]
    fields = {pool: held if pool == "message_pool" else {"messages": held}}
    fields["attachments"] = {"01": "A long question.", "02": "data:image/png;base64,AAAA"}
    (run,) = load(sample(model(1, says("Red."), input=[], input_refs=[[0, 1], [2, 3]]), **fields))
    assert [blob.value for blob in run.steps[0].request.messages.messages()] == [
        {"role": "user", "content": "A long question."},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]},
    ]
    assert run.fidelity == "replayable"


@pytest.mark.parametrize(
    ("request_fields", "incomplete"),
    [
        ({"input": [{"role": "user", "content": "attachment://01"}]}, True),
        ({"input": [], "input_refs": [[0, 9]]}, True),
        ({"input": []}, False),
        ({"input": [{"role": "user", "content": [{"type": "image", "image": "<base64-data-removed>"}]}]}, False),
    ],
)
def test_a_request_that_is_not_whole_is_not_replayable(load, request_fields, incomplete):
    (run,) = load(sample(model(1, says("Red."), **request_fields), message_pool=[QUESTION]))
    assert run.fidelity != "replayable"
    assert run.incomplete is incomplete


@pytest.mark.parametrize(("input_tokens", "total"), [(60, 105), (100, 105)], ids=["apart", "included"])
def test_cached_tokens_count_once(load, input_tokens, total):
    usage = {"input_tokens": input_tokens, "output_tokens": 5, "total_tokens": total, "input_tokens_cache_read": 40}
    (run,) = load(sample(model(1, says("Yes.") | {"usage": usage})))
    assert (run.steps[0].input_tokens, run.steps[0].cached_tokens) == (100, 40)


def test_errors_and_limits_end_a_run_but_a_retried_call_does_not(load):
    limit = {"type": "message", "limit": 5}
    runs = load(
        sample(error={"message": "RuntimeError('boom')"}),
        sample(id=2, limit=limit, scores={"a": {"value": "I"}}),
        sample(id=3, limit=limit, scores={"a": {"value": "C"}}),
        sample(model(1, says(""), error="Overloaded"), model(2, says("Yes.")), id=4),
    )
    assert {(run.error, run.passed, run.steps[0].error) for run in runs} == {
        ("RuntimeError('boom')", False, None),
        ("The sample reached its message limit of 5.", False, None),
        (None, True, None),
        (None, None, "Overloaded"),
    }


@pytest.mark.parametrize(("written", "incomplete"), [(5, False), (12, True)])
def test_a_reply_without_an_event_is_lost_only_if_tokens_are_too(load, written, incomplete):
    messages = [{"role": "assistant", "content": "Something else.", "source": "generate"}]
    (run,) = load(sample(messages=messages, model_usage={"m": {"output_tokens": written}}))
    assert run.incomplete is incomplete


def test_an_unknown_event_makes_the_run_incomplete_only_if_it_may_hold_a_call(load):
    (harmless,) = load(sample(model(1, says("Yes.")), {"event": "weather"}))
    (doubtful,) = load(sample(model(1, says("Yes.")), {"event": "remote", "tool_call_id": "a"}, id=2))
    assert (harmless.incomplete, doubtful.incomplete) == (False, True)


def test_a_log_without_events_is_read_from_its_messages(load):
    messages, _ = form.conversation(STORY)
    (run,) = load({"id": 1, "epoch": 1, "messages": messages, "score": {"value": "I"}})
    assert (run.name, run.model_calls, run.tool_calls) == ("builds", len(STORY.turns), len(STORY.calls))
    assert (run.passed, run.fidelity, run.incomplete) == (False, "partial", False)


def test_a_running_eval_is_read_from_its_journal_and_a_repeated_member_counts_as_last_written(load_archive):
    attempts = [("samples/1_epoch_1.json", sample(model(1, says("Yes.", tokens=tokens)))) for tokens in (3, 8)]
    (run,) = load_archive(archive([("_journal/start.json", HEADER), *attempts]))
    assert (run.name, run.output_tokens) == ("builds", 8)


def test_a_damaged_member_costs_only_its_own_sample(load_archive):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("samples/1_epoch_1.json", '{"id": 1, "ev')
        file.writestr("samples/2_epoch_1.json", json.dumps(sample(id=2)))
        file.writestr("header.json", json.dumps(HEADER))
    with pytest.raises(BrokenImport, match=r"1_epoch_1\.json: a member is not valid JSON") as broken:
        load_archive(data.getvalue())
    assert [run.model_calls for run in broken.value.runs] == [1]


@pytest.mark.parametrize(("size", "problem"), [(MAX_RECORD + 1, "larger than the limit"), (20, "checksum")])
def test_a_member_expands_no_further_than_it_declares_or_the_limit(load_archive, size, problem):
    with pytest.raises(BrokenImport, match=problem):
        load_archive(archive([("header.json", HEADER)], declared_size=size))


def test_a_cut_archive_is_refused(load_archive):
    with pytest.raises(BrokenImport, match="cut or damaged"):
        load_archive(archive([("header.json", HEADER)])[:-30])


def test_references_may_not_expand_without_end(load):
    event = model(1, says("Yes."), input=[], input_refs=[[0, 1]] * 3000)
    with pytest.raises(BrokenImport, match="expand past the limit"):
        load(sample(event, message_pool=[{"role": "user", "content": "x" * 100_000}]))


def test_other_archives_in_a_folder_are_passed_over(tmp_path):
    logs.write(form, STORY, tmp_path)
    (tmp_path / "photos.zip").write_bytes(archive([("list.json", [])]))
    (tmp_path / "theme.zip").write_bytes(archive([("header.json", {"colour": "red"})]))
    assert len(import_files(tmp_path)) == 1


def test_a_submitted_answer_is_the_output(load):
    submits = says("That settles it.", ("42", "submit"))
    (trace,) = load(sample(model(1, submits), tool(2, "42", "submit"), output={"completion": "42"}))
    assert trace.output == "42"
