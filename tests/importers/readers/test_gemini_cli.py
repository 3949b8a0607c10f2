import blackbox
from blackbox_importers import import_files
from support.logs import json_lines
from support.logs.gemini_cli import call_record
from support.samples import saved

ABOUT = {"sessionId": "s", "projectHash": "7e89"}
TOKENS = {"input": 100, "output": 5, "thoughts": 20, "cached": 60}


def only(content):
    (run,) = import_files(saved(content))
    return blackbox.load(run)


def test_calls_that_follow_a_notice_belong_to_the_reply_before_it():
    failed = call_record("a", "read_file", {"path": "x"}, {"error": "No such file"}, "error")
    messages = [
        {"id": "1", "type": "user", "content": [{"text": "Read x"}]},
        {"id": "2", "type": "gemini", "content": "Reading.", "tokens": TOKENS},
        {"id": "3", "type": "info", "content": "An update is available."},
        {"id": "4", "type": "gemini", "content": "", "tokens": dict.fromkeys(TOKENS, 0), "toolCalls": [failed]},
    ]
    trace = only(ABOUT | {"messages": messages})
    model, tool = trace.steps
    assert (model.reply.text, model.input_tokens, model.cached_tokens, model.output_tokens) == ("Reading.", 100, 60, 25)
    assert (tool.name, tool.error, trace.incomplete) == ("read_file", "No such file", False)


def test_a_session_of_lines_has_each_message_once_and_follows_a_rewind():
    call = call_record("a", "glob", {"pattern": "*"}, {"output": "README"})
    reply = {"id": "2", "type": "gemini", "content": "", "tokens": None}
    lines = [
        ABOUT,
        {"id": "1", "type": "user", "content": "List"},
        {"$set": {"lastUpdated": "2026-03-02T09:00:00Z"}},
        reply,
        reply | {"tokens": TOKENS},
        reply | {"tokens": TOKENS, "toolCalls": [call]},
        {"id": "3", "type": "user", "content": call["result"]},
        {"id": "4", "type": "gemini", "content": "One file."},
        {"id": "5", "type": "user", "content": "Delete it"},
        {"id": "6", "type": "gemini", "content": "No."},
        {"$rewindTo": "5"},
        {"id": "7", "type": "user", "content": "Thanks"},
        {"id": "8", "type": "gemini", "content": "Welcome."},
    ]
    trace = only(json_lines(lines))
    assert (trace.model_calls, trace.tool_calls, trace.output_tokens, trace.incomplete) == (4, 1, 25, False)
    last_request = [blob.value["content"] for blob in trace.steps[-1].request.messages.messages()]
    assert last_request == ["List", None, "README", "One file.", "Thanks"]


def test_a_call_without_a_result_is_no_step_and_is_reported():
    waiting = {"id": "a", "name": "run_shell_command", "args": {}, "status": "executing"}
    messages = [{"type": "user", "content": "Build"}, {"type": "gemini", "content": "", "toolCalls": [waiting]}]
    (run,) = import_files(saved(ABOUT | {"messages": messages}))
    assert (run.tool_calls, run.left_out) == (0, ["a tool call whose result is not in the log (message 2)"])


def test_a_session_that_was_interrupted_and_resumed_has_only_the_steps_that_happened():
    (response,) = call_record("a", "read_file", {}, {"output": "Interrupted.", "error": "Cancelled"})["result"]
    waiting = {"id": "a", "name": "read_file", "args": {}, "status": "scheduled"}
    reply = {"type": "gemini", "model": "gemini-2.5-pro", "tokens": TOKENS}
    messages = [
        {"type": "user", "content": "Look"},
        reply | {"content": "", "toolCalls": [waiting]},
        {"type": "user", "content": [response, {"inlineData": {"data": "iVBO", "mimeType": "image/png"}}]},
        {"type": "gemini", "content": "[The previous response was interrupted.]", "tokens": None},
        {"type": "user", "content": "Go on"},
        reply | {"content": "Done."},
    ]
    trace = only(ABOUT | {"messages": messages})
    assert [step.kind for step in trace.steps] == ["model", "tool", "user", "model"]
    assert (trace.steps[1].error, trace.incomplete) == ("Interrupted.", False)
