import json

import pytest

import blackbox
from blackbox_importers import import_files
from support.logs.swe_agent import item, message, run
from support.samples import saved

OPENING = [message("system", "Be careful.", "system_prompt"), message("user", "Mend it", "observation")]


def exchange(command, output):
    """Return a step without function calling: its item, its reply and the message with its output."""
    words = f"Next.\n```\n{command}\n```"
    reply = message("assistant", words, "action", thought="Next.", action=command)
    return [item(words, command, output), reply, message("user", f"{output}\nbash-$", "observation")]


def read(data):
    (imported,) = import_files(saved(data))
    return blackbox.load(imported)


def ended(data, status):
    return data | {"info": data["info"] | {"exit_status": status, "submission": "the patch"}}


def sent(step):
    return [blob.value["content"] for blob in step.request.messages.messages()]


def test_an_output_is_a_tools_result_and_a_demonstration_is_only_context():
    demonstration = [record | {"is_demo": True} for record in exchange("pwd", "/demo")[1:]]
    records = [OPENING[0], *demonstration, OPENING[1], *exchange("ls", "a.py"), *exchange("submit", "diff")[:2]]
    trace = read(ended(run(records, 2), "submitted"))
    assert [(step.kind, step.name) for step in trace.steps] == [("model", "gpt-5.4-mini"), ("tool", "bash")] * 2
    assert (trace.steps[1].input, trace.steps[1].output) == ({"command": "ls"}, {"result": "a.py"})
    assert sent(trace.steps[2])[2:] == ["/demo\nbash-$", "Mend it", "Next.\n```\nls\n```", "a.py\nbash-$"]
    assert (trace.plain_output, trace.error, trace.incomplete, trace.fidelity) == ("the patch", None, False, "partial")


def test_a_demonstration_may_have_only_its_history():
    trace = read({"history": [*OPENING, *exchange("ls", "a.py")[1:], exchange("submit", "")[1]]})
    assert (trace.head.export["format"], trace.model_calls, trace.tool_calls, trace.incomplete) == (
        "swe-agent",
        2,
        1,
        False,
    )


def test_the_step_that_ends_a_run_may_be_missing_from_history():
    data = run([*OPENING, *exchange("ls", "a.py"), exchange("submit", "diff")[0]], 2)
    trace = read(ended(data, "submitted"))
    assert (trace.model_calls, trace.tool_calls, trace.incomplete) == (2, 2, False)
    assert read(data).incomplete


def test_a_reply_that_was_asked_for_again_is_a_call_that_later_requests_forget():
    again = exchange("ls", "a.py")
    again[0]["query"] = [*OPENING, message("assistant", "Hm.", "assistant"), message("user", "No command.", "user")]
    trace = read(run([*OPENING, item("Hm.", "", ""), *again, *exchange("cat a.py", "x")], 3))
    assert [sent(step)[2:] for step in trace.steps if step.kind == "model"] == [
        [],
        ["Hm.", "No command."],
        ["Next.\n```\nls\n```", "a.py\nbash-$"],
    ]
    assert (trace.tool_calls, trace.incomplete) == (2, False)


@pytest.mark.parametrize(("action", "tool_calls"), [("", 1), ("exit_cost", 2)], ids=["1.x", "0.x"])
def test_a_forced_submission_is_an_error_and_no_reply_of_the_model(action, tool_calls):
    words = "Exit due to cost limit"
    forced = [item(words, action, "Exited (autosubmitted)"), message("assistant", words, "action", action=action)]
    trace = read(ended(run([*OPENING, *exchange("ls", "a.py"), *forced], 2), "submitted (exit_cost)"))
    assert (trace.steps[2].error, trace.tool_calls, trace.incomplete) == (words, tool_calls, False)
    assert "submitted (exit_cost)" in trace.error


def test_each_attempt_is_a_run_and_the_copy_of_the_best_is_none():
    attempts = [run([*OPENING, *exchange(command, "a.py")], 1) for command in ("ls", "find")]
    runs = import_files(saved({"attempts": attempts} | attempts[1]))
    assert sorted(blackbox.load(one).steps[1].input["command"] for one in runs) == ["find", "ls"]


def test_a_step_that_both_copies_lost_is_shown_by_the_total():
    assert read(run([*OPENING, *exchange("ls", "a.py")], 2)).incomplete


def test_a_row_of_a_data_set_has_its_verdict():
    trace = read({"messages": json.dumps([*OPENING, *exchange("ls", "a.py")[1:]]), "resolved": False})
    assert (trace.tool_calls, trace.passed) == (1, False)


@pytest.mark.parametrize("key", ["history", "traj", "trajectory"])
def test_a_chat_under_the_same_keys_stays_a_chat(key):
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "```\nls\n```", "agent": "coder"}]
    assert read({key: chat, "info": {"task": 1}}).head.export["format"] == "chat"
