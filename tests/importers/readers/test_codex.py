import json

import pytest

import blackbox
from blackbox_importers import import_files
from support.logs import SYSTEM, json_lines
from support.logs.codex import Rows
from support.samples import saved


def only(rows):
    (run,) = import_files(saved(json_lines(rows)))
    return blackbox.load(run)


def sent(step):
    return [blob.value["content"] for blob in step.request.messages.messages()]


@pytest.mark.parametrize("count_comes_first", [False, True])
def test_each_total_is_counted_once_and_for_its_own_call(count_comes_first):
    rows = Rows()
    rows.message("user", "<environment_context>\n<cwd>/shop</cwd>\n</environment_context>")
    rows.message("user", "Patch it")
    rows.event("token_count", info=None)
    for tokens, answers in (((100, 30), False), ((150, 7), True)):
        if count_comes_first:
            rows.tokens(*tokens)
        if answers:
            rows.message("assistant", "It does not apply.")
        else:
            rows.item("custom_tool_call", call_id="a", name="apply_patch", input="*** Begin Patch")
        rows.tokens(*((0, 0) if count_comes_first else tokens))
        if not answers:
            output = json.dumps({"output": "No such file", "metadata": {"exit_code": 1}})
            rows.item("custom_tool_call_output", call_id="a", output=output)
    trace = only(rows)
    first, patch, last = trace.steps
    assert [(step.input_tokens, step.output_tokens) for step in (first, last)] == [(100, 30), (150, 7)]
    assert (patch.input, "No such file" in patch.error) == ({"input": "*** Begin Patch"}, True)
    assert (trace.header("arguments")["args"], trace.fidelity, trace.incomplete) == (["Patch it"], "partial", False)


def test_a_commands_own_text_is_not_taken_for_its_exit_code():
    rows = Rows()
    rows.message("user", "Run both")
    for name in "ab":
        rows.item("function_call", call_id=name, name="exec_command", arguments="{}")
    rows.item("function_call_output", call_id="b", output="Process exited with code 2\nOutput:\nbad")
    rows.item("function_call_output", call_id="a", output="Process exited with code 0\nOutput:\nExit code: 1")
    assert [bool(step.error) for step in only(rows).steps] == [False, False, True]


def test_a_rollback_and_a_compaction_change_what_is_sent():
    rows = Rows()
    for question in ("One", "Two"):
        rows.message("user", question)
        rows.message("assistant", question.lower())
    rows.event("thread_rolled_back", num_turns=1)
    rows.message("user", "Three")
    rows.message("assistant", "three")
    rows.add("compacted", {"message": "We counted."})
    rows.message("user", "Four")
    rows.message("assistant", "four")
    *_, third, fourth = [step for step in only(rows).steps if step.kind == "model"]
    assert (sent(third), sent(fourth)) == ([SYSTEM, "One", "one", "Three"], [SYSTEM, "We counted.", "Four"])


@pytest.mark.parametrize("numbered", [False, True])
def test_what_a_sub_agent_copied_from_its_parent_is_not_counted_again(numbered):
    spawn = {"parent_thread_id": "019dbc01-0000", "agent_nickname": "Harvey"}
    copied = {"subagent_history_start_ordinal": 5} if numbered else {"forked_from_id": "019dbc01-0000"}
    rows = Rows("019dbc02-0000", source={"subagent": {"thread_spawn": spawn}}, **copied)
    for turn, words, tokens in (("019dbc01-5000", "Old", 40), ("019dbc02-5000", "New", 6)):
        rows.add("turn_context", {"turn_id": turn, "model": "gpt-5.4"})
        rows.message("user", f"{words}?")
        rows.message("assistant", words)
        rows.tokens(100, tokens)
    trace = only([row | {"ordinal": n} for n, row in enumerate(rows)] if numbered else rows)
    (step,) = trace.steps
    assert (step.agent, step.output_tokens, sent(step)) == ("Harvey", 6, [SYSTEM, "Old?", "Old", "New?"])
    assert (trace.name, trace.incomplete) == ("codex/sub-agent", False)


def test_a_gap_in_numbered_rows_makes_the_run_incomplete():
    rows = Rows()
    rows.message("developer", "Be brief.")
    rows.message("user", "Hello")
    rows.message("assistant", "Hi")
    numbered = [row | {"ordinal": n} for n, row in enumerate(rows)]
    assert only([numbered[0], *numbered[2:]]).incomplete
    assert not only(numbered).incomplete


def test_the_earliest_rollouts_have_bare_items():
    rows = Rows()
    rows.message("user", "List it")
    rows.item("local_shell_call", call_id="a", action={"command": ["ls"]})
    rows.item("function_call_output", call_id="a", output="README")
    opening = [{"id": "s", "timestamp": "2025-07-01T10:00:00Z", "instructions": None}, {"record_type": "state"}]
    trace = only([*opening, *(row["payload"] for row in rows[1:])])
    assert (trace.steps[1].name, trace.steps[1].output["result"], trace.incomplete) == ("local_shell", "README", False)


def test_parallel_calls_that_each_stand_with_their_output_are_one_reply():
    rows = Rows()
    rows.message("user", "Run both")
    rows.tokens(100, 30)
    for name in "ab":
        rows.item("function_call", call_id=name, name="shell", arguments="{}")
        rows.item("function_call_output", call_id=name, output=name)
    rows.tokens(150, 7)
    rows.message("assistant", "Both ran.")
    trace = only(rows)
    assert [step.output_tokens or step.output["result"] for step in trace.steps] == [30, "a", "b", 7]
    assert not trace.incomplete


def test_two_replies_in_a_row_with_a_total_each_are_two_calls():
    rows = Rows()
    rows.message("user", "Go on")
    for tokens in (30, 7):
        rows.message("assistant", "On it.")
        rows.tokens(100, tokens)
    trace = only(rows)
    assert ([step.output_tokens for step in trace.steps], trace.incomplete) == ([30, 7], False)


def test_the_answer_that_a_review_hands_back_is_no_call():
    rows = Rows()
    rows.event("exited_review_mode")
    rows.message("assistant", "The review found nothing.")
    rows.message("user", "Go on")
    rows.message("assistant", "On it.")
    (step,) = only(rows).steps
    assert sent(step) == [SYSTEM, "The review found nothing.", "Go on"]
