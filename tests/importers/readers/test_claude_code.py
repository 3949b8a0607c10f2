import json
from pathlib import Path

import pytest

import blackbox
from blackbox_importers import import_files
from support.logs import json_lines, story
from support.logs.claude_code import Rows, records
from support.samples import saved


def only(rows, name="session.jsonl"):
    (run,) = import_files(saved(json_lines(rows), name))
    return blackbox.load(run)


def sent(step):
    return [blob.value["content"] for blob in step.request.messages.messages()]


def test_a_reply_is_its_rows_by_id_and_its_usage_is_the_last_one():
    rows = Rows()
    rows.user("Read both.")
    rows.block("m1", "Reading.")
    rows.call("m1", "a", "Read", {"path": "a"})
    rows.result("a", "A")
    usage = {"input_tokens": 5, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 95, "output_tokens": 70}
    rows.call("m1", "b", "Read", {"path": "b"}, usage=usage)
    rows.result("b", "No such file", failed=True)
    rows.block("m2", "Only a.")
    trace = only(rows)
    model, a, b, answer = trace.steps
    assert (model.input_tokens, model.cached_tokens, model.output_tokens) == (1000, 900, 70)
    assert (a.output["result"], b.error, answer.reply.text) == ("A", "No such file", "Only a.")
    assert (trace.name, trace.fidelity, trace.incomplete, trace.seconds) == ("claude-code", "partial", False, 6)
    assert "system prompt" in trace.missing[0]["what"]


def test_a_branch_keeps_the_steps_that_were_given_up_and_is_not_sent_them():
    rows = Rows()
    rows.user("Hello")
    greeting = rows.block("m1", "Hi")
    rows.user("Delete it")
    rows.block("m2", "Deleted")
    rows.add("system", parentUuid=greeting, subtype="turn_duration")
    rows.user("Keep it")
    rows.block("m3", "Kept")
    trace = only(rows)
    assert (trace.model_calls, trace.output, trace.incomplete) == (3, "Kept", False)
    assert sent(trace.steps[-1]) == ["Hello", "Hi", "Keep it"]


def test_after_a_compaction_the_model_is_sent_the_summary_which_is_no_turn_of_the_users():
    rows = Rows()
    rows.user("<local-command-caveat>Ignore this.</local-command-caveat>", isMeta=True)
    rows.user("Hello")
    rows.block("m1", "Hi")
    rows.add("system", parentUuid=None, logicalParentUuid=rows.last, subtype="compact_boundary")
    rows.user("We said hello.", isCompactSummary=True)
    rows.append(rows[2])
    rows.block("m2", "Go on")
    trace = only(rows)
    assert [step.kind for step in trace.steps] == ["model", "model"]
    assert (sent(trace.steps[1]), trace.header("arguments")["args"]) == (["We said hello."], ["Hello"])


def test_sub_agents_in_the_same_file_stand_inside_their_own_calls():
    rows = Rows()
    rows.user("Look around.")
    rows.call("m1", "a", "Task", {"subagent_type": "Explore", "prompt": "Find tests"})
    main = rows.call("m1", "b", "Task", {"subagent_type": "Plan", "prompt": "Plan it"})
    planner = rows.user("Plan it", parentUuid=None, isSidechain=True)
    explorer = rows.user("Find tests", parentUuid=None, isSidechain=True)
    rows.block("s1", "A plan", parentUuid=planner, isSidechain=True)
    rows.block("s2", "In tests/", parentUuid=explorer, isSidechain=True)
    rows.result("b", "A plan", parentUuid=main)
    rows.result("a", "In tests/")
    rows.block("m2", "Done")
    trace = only(rows)
    inner = [(step.parent, step.agent, sent(step)) for step in trace.steps if step.parent]
    assert inner == [(2, "Explore", ["Find tests"]), (4, "Plan", ["Plan it"])]
    assert (trace.model_calls, trace.output, trace.incomplete) == (4, "Done", False)


def test_a_sub_agents_own_file_is_a_run_beside_its_sessions(cli):
    main = Rows()
    main.user("Look around.")
    main.call("m1", "a", "Agent", {"prompt": "Find tests"})
    main.add("progress", data={"type": "agent_progress", "message": {"message": {"role": "assistant", "id": "s1"}}})
    main.result("a", "In tests/")
    main.block("m2", "Done")
    inner = Rows(isSidechain=True, agentId="a7")
    inner.user("Find tests")
    inner.block("s1", "In tests/")
    Path("project/5e55/subagents").mkdir(parents=True)
    saved(json_lines(main), "project/5e55.jsonl")
    saved(json_lines(inner), "project/5e55/subagents/agent-a7.jsonl")
    saved({"agentType": "Explore"}, "project/5e55/subagents/agent-a7.meta.json")
    runs = {run.name: run for run in import_files("project")}
    assert {name: run.model_calls for name, run in runs.items()} == {"claude-code": 2, "claude-code/Explore": 1}
    assert [run["id"] for run in cli("runs", "--session", "5e550000", "--json").json] == [runs["claude-code"].id]
    assert "A sub-agent of the session 5e550000" in cli("show", runs["claude-code/Explore"].id).out


def test_a_made_up_reply_is_no_model_call_and_an_error_at_the_end_is_the_runs():
    rows = Rows()
    rows.user("Hello")
    rows.block("x1", "API Error: 529", model="<synthetic>", isApiErrorMessage=True)
    rows.user("Hello again")
    rows.block("m1", "Hi")
    assert (only(rows).model_calls, only(rows).status) == (1, "done")
    rows.user("More")
    rows.block("x2", "Prompt is too long", model="<synthetic>", isApiErrorMessage=True)
    assert (only(rows).error, only(rows).passed) == ("Prompt is too long", False)


def test_an_older_copy_adds_nothing_wherever_it_was_cut_and_a_forked_session_is_a_run_of_its_own():
    rows = records(story(1))
    whole = only(rows)
    for length in range(len(rows) - 8, len(rows)):
        assert only(rows[:length], "older.jsonl").id == whole.id
    forked = only([row | {"sessionId": "other"} for row in rows])
    assert {run.id for run in blackbox.runs()} == {whole.id, forked.id}


def test_a_forked_sub_agent_does_not_count_the_call_that_it_copied():
    rows = Rows(isSidechain=True, agentId="a7")
    rows.call("m1", "a", "Agent", {"subagent_type": "fork", "prompt": "Look"})
    rows.result("a", "Fork started")
    rows.block("s1", "Looked")
    (step,) = only([{"type": "fork-context-ref", "agentId": "a7"}, *rows]).steps
    assert (step.reply.text, sent(step)) == ("Looked", [None, "Fork started"])


def test_rows_outside_the_tree_may_repeat_calls_and_a_limit_of_turns_is_an_error():
    rows = Rows()
    rows.user("Hello")
    rows.block("m1", "Hi")
    rows.add("attachment", attachment={"type": "max_turns_reached"})
    trace = only([*rows, {"type": "request-copy", "message": {"role": "assistant", "content": "Hi"}}])
    assert (trace.incomplete, trace.error) == (False, "It reached its limit of turns.")


def test_a_reply_that_is_lost_before_a_compaction_is_noticed():
    rows = Rows()
    rows.user("Hello")
    rows.block("m1", "Hi")
    rows.add("system", parentUuid=None, logicalParentUuid=rows.last, subtype="compact_boundary")
    rows.block("m2", "Go on")
    assert only([rows[0], *rows[2:]]).incomplete


@pytest.mark.parametrize("has_events", [False, True])
def test_a_streams_placeholders_give_way_to_its_true_counts(has_events):
    rows = []
    for name, tokens in (("m1", 30), ("m2", 50)):
        message = {"id": name, "content": name, "usage": {"input_tokens": 9, "output_tokens": 1}}
        rows.append({"type": "assistant", "parent_tool_use_id": None, "message": message})
        if has_events:
            delta = {"type": "message_delta", "usage": {"output_tokens": tokens}}
            rows.append({"type": "stream_event", "api_message_id": name, "event": delta})
    trace = only([*rows, {"type": "result", "modelUsage": {"claude-sonnet-4-5": {"outputTokens": 80}}}])
    assert [step.output_tokens for step in trace.steps] == ([30, 50] if has_events else [1, 79])
    assert ("each call's share" in trace.missing[0]["what"]) != has_events


def test_what_it_prints_as_a_stream_is_read_too():
    def row(kind, parent=None, **message):
        return {"type": kind, "session_id": "s", "parent_tool_use_id": parent, "message": {"role": kind} | message}

    task = {"type": "tool_use", "id": "a", "name": "Task", "input": {"subagent_type": "Explore", "prompt": "Find"}}
    trace = only(
        [
            {"type": "system", "subtype": "init", "session_id": "s", "permissionMode": "default"},
            row("assistant", id="m1", content=[task]),
            row("assistant", "a", id="s1", content=[{"type": "text", "text": "Found"}]),
            row("user", content=[{"type": "tool_result", "tool_use_id": "a", "content": "Found"}]),
            {"type": "result", "subtype": "error_max_turns", "session_id": "s"},
        ]
    )
    assert [(step.kind, step.agent) for step in trace.steps] == [("model", None), ("tool", None), ("model", "Explore")]
    assert trace.error == "error_max_turns"


def test_a_session_that_is_being_written_is_kept_as_incomplete(cli):
    rows = Rows()
    rows.user("Hello")
    rows.block("m1", "Hi")
    rows.user("More")
    ran = cli("import", saved(json_lines(rows)[:-30]), "--json")
    assert (ran.code, json.loads(ran.out)[0]["incomplete"]) == (2, True)
    assert "line 3: it ends in the middle of a record" in ran.err


def test_a_copy_that_was_edited_gives_what_it_says_and_not_what_was_stored():
    def session(first, last):
        rows = Rows()
        rows.user("Hello")
        rows.block("m1", first)
        rows.user("More")
        rows.block("m2", last)
        return rows

    for last in ("A long answer", "Short", "A long answer"):
        assert [only(session("Hi", last)).output] == [run.output for run in blackbox.runs()] == [last]
    assert only(session("Hey", "A long answer")).steps[0].reply.text == "Hey"
