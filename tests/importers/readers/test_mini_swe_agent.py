import json

import pytest

import blackbox
from blackbox_importers import import_files
from support import logs
from support.logs.mini_swe_agent import SUBMIT, ending, records, reply, run
from support.samples import saved, user

OPENING = [{"role": "system", "content": "Use bash."}, user("Mend it")]


def says(command):
    return {"role": "assistant", "content": f"THOUGHT: next.\n\n```bash\n{command}\n```"}


def output(words, code=0):
    return user(f"<returncode>{code}</returncode>\n<output>\n{words}</output>")


def read(data):
    (imported,) = import_files(saved(data))
    return blackbox.load(imported)


def tools(trace):
    return [(step.input["command"], step.output) for step in trace.steps if step.kind == "tool"]


def sent(step):
    return [blob.value["content"] for blob in step.request.messages.messages()]


BARE = [*OPENING, says("ls"), output("a.py"), says("cat b.py"), output("No b.py", 1), says(SUBMIT), user("the patch")]


def test_a_bare_list_gives_commands_and_no_turns_of_the_user():
    trace = read(BARE)
    assert tools(trace) == [
        ("ls", {"result": "a.py"}),
        ("cat b.py", {"error": "No b.py"}),
        (SUBMIT, {"result": "the patch"}),
    ]
    assert (len(trace.steps), trace.plain_output, trace.incomplete, trace.fidelity) == (
        6,
        "the patch",
        False,
        "partial",
    )
    assert sent(trace.steps[2])[-1] == output("a.py")["content"]


@pytest.mark.parametrize("at", range(len(BARE)))
def test_a_bare_list_that_lost_or_repeats_a_message_is_incomplete(at):
    assert read([*BARE[:at], *BARE[at + 1 :]]).incomplete
    assert read([*BARE[: at + 1], *BARE[at:]]).incomplete


def test_a_chat_with_fenced_code_stays_a_chat():
    chat = [*OPENING, says("ls"), user(f"What does `{SUBMIT}` do?"), says("man echo")]
    assert read(chat).head.export["format"] == read({"messages": chat}).head.export["format"] == "chat"


def test_version_1_complains_of_a_reply_without_a_command_and_ends_on_an_empty_message_at_a_limit():
    complaint = [{"role": "assistant", "content": "Hm."}, user("Please always provide EXACTLY ONE action")]
    trace = read(run([*OPENING, *complaint, says("ls"), output("a.py"), user("")], 2, "LimitsExceeded"))
    assert [step.kind for step in trace.steps] == ["model", "model", "tool"]
    assert (trace.error, trace.incomplete) == ("LimitsExceeded", False)


def test_a_new_task_is_a_turn_of_the_user():
    trace = read([*OPENING, says(SUBMIT), user("The user added a new task: test it"), says("ls"), output("a.py")])
    assert [step.kind for step in trace.steps] == ["model", "tool", "user", "model", "tool"]


def test_a_reply_that_version_2_kept_only_in_its_complaint_is_a_call_with_its_tokens():
    story = logs.story(1)
    response = {"choices": [{"message": {"role": "assistant", "content": "Hm."}}], "usage": {"completion_tokens": 9}}
    complaint = user("Call a tool.") | {"extra": {"interrupt_type": "FormatError", "response": response}}
    trace = read(run([*OPENING, complaint, reply(story.turns[2]), ending("Submitted", "the patch")], 2))
    assert (trace.steps[0].reply.text, trace.steps[0].output_tokens) == ("Hm.", 9)
    assert sent(trace.steps[1]) == ["Use bash.", "Mend it", "Call a tool."]
    assert (trace.plain_output, trace.incomplete) == ("the patch", False)


def test_items_of_the_responses_api_are_paired_by_id():
    calls = [
        {"type": "function_call", "call_id": id, "name": "bash", "arguments": json.dumps({"command": id})}
        for id in "ab"
    ]
    usage = {"input_tokens": 90, "output_tokens": 7, "input_tokens_details": {"cached_tokens": 60}}
    response = {"object": "response", "model": "gpt-5.5", "output": [{"type": "reasoning"}, *calls], "usage": usage}
    results = [{"type": "function_call_output", "call_id": id, "output": f"of {id}"} for id in "ba"]
    trace = read(run([*OPENING, response, *results], 1))
    assert tools(trace) == [("a", {"result": "of a"}), ("b", {"result": "of b"})]
    assert (trace.steps[0].name, trace.input_tokens, trace.output_tokens, trace.incomplete) == ("gpt-5.5", 90, 7, False)


@pytest.mark.parametrize(("status", "incomplete"), [("APIError", False), ("LimitsExceeded", True)])
def test_the_total_may_count_one_more_call_only_if_that_one_failed(status, incomplete):
    story = logs.story(1)
    trace = read(run([*records(logs.Story(story.id, story.turns[:2])), ending(status)], 3))
    assert (trace.error, trace.incomplete) == (status, incomplete)


def test_a_complaint_that_has_lost_its_role_is_missed_by_the_total():
    assert read(run([*OPENING, {"extra": {"interrupt_type": "FormatError"}}, says("ls"), output("a.py")], 2)).incomplete
