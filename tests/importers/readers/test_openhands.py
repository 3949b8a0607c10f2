import json

import pytest

import blackbox
from blackbox_importers import BrokenImport, import_files
from support.logs import Call, Turn, json_lines
from support.logs.openhands import action, metadata, observation
from support.samples import saved

TASK = action(1, "message", {"content": "Mend it"}, "user")


def called(id, name="execute_bash", kind="run", args=None, result="ok", extras=None):
    """Return an action with its own response, and its observation."""
    call = Call(f"call_{id}", f"command {id}", result, name)
    about = metadata(Turn(id, None, f"Reply {id}", 100, 10, [call]), call)
    return [action(id, kind, args or {}, **about), observation(id + 1, kind, result, extras, cause=id, **about)]


def answer(id, words="Mended."):
    return action(id, "message", {"content": words})


def read(data):
    (run,) = import_files(saved(data))
    return blackbox.load(run)


def sent(step):
    return [blob.value["content"] for blob in step.request.messages.messages()]


def test_arguments_are_what_the_model_wrote_and_finish_needs_no_result():
    run = called(2, args={"command": "translated"}, result="no such file", extras={"metadata": {"exit_code": 2}})
    finish = called(5, "finish", "finish", {"final_thought": "Gave up."})[0]
    trace = read(json_lines([TASK, *run, finish]))
    assert (trace.steps[1].input, trace.steps[1].error) == ({"command": "command 2"}, "no such file")
    assert (trace.model_calls, trace.tool_calls, trace.plain_output, trace.incomplete) == (2, 1, "Gave up.", False)


def test_an_action_that_was_logged_again_once_confirmed_is_one_call():
    asked, result = called(2)
    trace = read([TASK, asked, asked | {"id": 4}, result | {"id": 5, "cause": 4}])
    assert (trace.model_calls, trace.tool_calls, trace.incomplete) == (1, 1, False)


def test_a_condensation_is_a_call_of_its_own_and_replaces_what_it_forgets():
    forgets = {"forgotten_events_start_id": 2, "forgotten_events_end_id": 3, "summary": "So far", "summary_offset": 2}
    system = action(0, "system", {"content": "Be careful."})
    trace = read([system, TASK, *called(2), *called(4), action(6, "condensation", forgets), answer(7)])
    assert (trace.steps[4].agent, trace.steps[4].reply.text) == ("condenser", "So far")
    assert sent(trace.steps[5]) == ["Be careful.", "Mend it", "So far", "Reply 4", "ok"]
    assert not trace.incomplete


def test_a_delegate_stands_inside_the_call_that_started_it():
    start, end = called(2, "delegate_to_browsing_agent", "delegate", {"agent": "BrowsingAgent"}, "It is 3.")
    inner = [
        action(3, "message", {"content": "TASK: look"}, "user"),
        action(4, "browse_interactive", {"browser_actions": "goto('a')", "thought": "Go."}),
        observation(5, "browse", "A page", cause=4),
        action(6, "finish", {"outputs": {"content": "3"}}),
    ]
    trace = read([TASK, start, *inner, end | {"id": 7, "cause": None}, answer(8)])
    assert [(step.kind, step.agent, step.parent) for step in trace.steps[1:5]] == [
        ("tool", "openhands", None),
        ("model", "BrowsingAgent", 2),
        ("tool", "BrowsingAgent", 2),
        ("model", "BrowsingAgent", 2),
    ]
    assert (sent(trace.steps[5]), trace.incomplete) == (["Mend it", "Reply 2", "It is 3."], False)


def test_the_users_commands_and_the_runtimes_complaints_are_no_tool_calls():
    typed = [action(3, "run", {"command": "ls"}, "user"), observation(4, "run", "a.py", source="user", cause=3)]
    stopped = observation(7, "agent_state_changed", "", {"agent_state": "error", "reason": "Stuck"}, "environment")
    trace = read([TASK, answer(2), *typed, observation(5, "error", "No such tool"), answer(6), stopped])
    assert [step.kind for step in trace.steps] == ["model", "user", "model"]
    assert (sent(trace.steps[2])[-2:], trace.error, trace.incomplete) == (["a.py", "No such tool"], "Stuck", False)


def test_each_row_of_an_evaluation_is_a_run_with_its_verdict():
    nothing = {"observation": "null", "content": "", "extras": {}}
    pairs = [
        [{"action": "message", "args": {"content": "Mend it"}, "source": "user"}, nothing],
        [{"action": "run", "args": {"command": "ls", "thought": "Look."}}, nothing | {"observation": "error"}],
        [{"action": "finish", "args": {}}, nothing],
    ]
    rows = [
        {"instance_id": "a-0", "history": None, "error": "The runtime did not start"},
        {"instance_id": "a-1", "history": [TASK, *called(2), answer(4)], "report": {"resolved": True}},
        {"instance_id": "a-2", "history": pairs, "test_result": {"report": {"resolved": False}}},
    ]
    runs = {run.head.export["session"]: run for run in map(blackbox.load, import_files(saved(json_lines(rows))))}
    found = {name: (run.model_calls, run.tool_calls, run.passed, run.incomplete) for name, run in runs.items()}
    assert found == {"a-1": (2, 1, True, False), "a-2": (2, 1, False, False)}
    assert (runs["a-2"].steps[1].input, runs["a-2"].steps[1].error) == ({"command": "ls"}, "Error")


def test_a_single_event_is_refused_with_the_way_to_join_them():
    with pytest.raises(BrokenImport, match=r"cat events/\*\.json"):
        import_files(saved(called(2)[0]))


def sdk_events():
    def call(id, **more):
        tool_call = {"id": id, "name": "terminal", "arguments": json.dumps({"command": id}), "origin": "completion"}
        return {"kind": "ActionEvent", "tool_call_id": id, "tool_call": tool_call, "llm_response_id": "r1"} | more

    def parts(words):
        return [{"type": "text", "text": words}]

    events = [
        {"kind": "SystemPromptEvent", "system_prompt": parts("Be careful.")[0], "tools": []},
        {"kind": "MessageEvent", "source": "user", "llm_message": {"role": "user", "content": parts("Mend it")}},
        {
            "kind": "ConversationStateUpdateEvent",
            "source": "environment",
            "key": "execution_status",
            "value": "running",
        },
        call("a", thought=parts("Two things.")),
        call("b", thought=[]),
        {"kind": "AgentErrorEvent", "tool_call_id": "b", "error": "Bad arguments"},
        {"kind": "ObservationEvent", "tool_call_id": "a", "observation": {"content": parts("a.py")}},
        {"kind": "MessageEvent", "llm_message": {"role": "assistant", "content": parts("Mended.")}},
    ]
    return [
        {"id": f"e{n}", "parent_id": f"e{n - 1}" if n else None, "source": "agent"} | event
        for n, event in enumerate(events)
    ]


def test_the_events_of_the_sdk_are_joined_by_their_response():
    trace = read(sdk_events())
    assert [(step.input, step.output) for step in trace.steps[1:3]] == [
        ({"command": "a"}, {"result": "a.py"}),
        ({"command": "b"}, {"error": "Bad arguments"}),
    ]
    assert sent(trace.steps[3])[:3] == ["Be careful.", "Mend it", "Two things."]
    assert (trace.model_calls, trace.incomplete) == (2, False)


@pytest.mark.parametrize("at", [0, 1, 3, 4, 5, 6])
def test_an_event_that_the_sdks_log_has_lost_is_noticed(at):
    events = sdk_events()
    del events[at]
    assert read(events).incomplete


def test_the_sdks_results_may_swap_but_not_follow_a_later_reply():
    events = [event | {"timestamp": f"2026-03-02T09:00:0{n}"} for n, event in enumerate(sdk_events())]
    assert not read([*events[:5], events[6], events[5], events[7]]).incomplete
    assert read([*events[:6], events[7], events[6]]).incomplete
