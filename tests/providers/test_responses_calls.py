"""The calls of the Responses API that are no plain function calls: custom, built in, and in the background."""

import json

import openai
import pytest

import blackbox
from blackbox import Change
from support.site import Site

USAGE = {"input_tokens": 9000, "output_tokens": 4000, "total_tokens": 13_000}


def response(*items, **more):
    return {"id": "resp_1", "object": "response", "status": "completed", "model": "gpt-5.5", "output": items} | more


def message(text):
    part = {"type": "output_text", "text": text, "annotations": []}
    return {"type": "message", "id": "msg_1", "role": "assistant", "content": [part]}


@pytest.fixture
def site():
    with Site() as site:
        site.client = blackbox.wrap(openai.OpenAI(base_url=f"{site.url}/v1", api_key="test"))
        yield site


def test_built_in_calls_are_shown_and_each_kind_is_edited_as_itself(site):
    shell = {"type": "shell_call", "id": "sh_1", "call_id": "call_1", "action": {"commands": ["make clean"]}}
    hosted = [shell | {"call_id": "call_2"}, {"type": "shell_call_output", "call_id": "call_2", "output": []}]
    site.answer = lambda heard: response(shell, *hosted)
    inner = [{"type": "function", "name": "refund"}]
    tools = [{"type": "shell"}, {"type": "apply_patch"}, {"type": "custom", "name": "sql"}]
    tools.append({"type": "namespace", "name": "billing", "description": "", "tools": inner})

    def agent():
        reply = site.client.responses.create(model="gpt-5.5", input="Tidy up.", tools=tools)
        return [item.to_dict() for item in reply.output if item.call_id != "call_2"]

    trace = blackbox.run(agent)
    assert trace.steps[0].output["tool_calls"] == [{"name": "shell", "arguments": {"commands": ["make clean"]}}]
    patch = {"type": "delete_file", "path": "notes.md"}
    calls = {"shell": {"commands": ["ls"]}, "apply_patch": patch, "sql": "SELECT 30", "refund": {}}
    change = Change("output", {"tool_calls": [{"name": name, "arguments": given} for name, given in calls.items()]})
    items = blackbox.fork(trace, 1, change, allow=["sql"]).steps[0].outcome["body"]
    first, second, third, fourth = (item for item in json.loads(items)["output"] if item["call_id"] != "call_2")
    assert first == shell | {"action": {"commands": ["ls"]}}
    assert (second["type"], second["operation"]) == ("apply_patch_call", patch)
    assert (third["type"], third["input"]) == ("custom_tool_call", "SELECT 30")
    assert (fourth["type"], fourth["namespace"]) == ("function_call", "billing")


@pytest.fixture
def in_background(site):
    """Return a function that asks a model which is done at the second poll, and says what `site.says` holds."""
    polls = []

    def answer(heard):
        if heard.method == "POST":
            polls.append(0)
            return response(id=f"resp_{len(polls) - 1}", status="queued")
        number = int(heard.path.rpartition("_")[2])
        polls[number] += 1
        if polls[number] == 1:
            return response(id=f"resp_{number}", status="in_progress")
        return response(*site.says, id=f"resp_{number}", usage=USAGE)

    def ask(**options):
        """Poll until the response is done, and then fetch it once more."""
        reply = site.client.responses.create(model="gpt-5.5", input="Write.", background=True, **options)
        while reply.status != "completed":
            reply = site.client.responses.retrieve(reply.id)
        return site.client.responses.retrieve(reply.id)

    site.answer, site.says = answer, [message("14 days")]
    return ask


def test_a_background_call_has_the_reply_that_is_fetched_and_counts_it_once(in_background):
    trace = blackbox.run(lambda: in_background().output_text)
    for run in (trace, blackbox.load(trace.id)):
        assert (run.model_calls, run.input_tokens, run.output_tokens) == (1, 9000, 4000)
        assert run.cost == run.steps[0].cost == pytest.approx(0.165)
        assert run.steps[0].output["text"] == "14 days"
    again = blackbox.replay(trace)
    assert (again.output, again.cost, again.input_tokens) == ("14 days", 0, 9000)


def test_a_background_call_is_edited_where_it_is_fetched(in_background):
    trace = blackbox.run(lambda: in_background().output_text)
    fork = blackbox.fork(trace, 1, Change("output", {"text": "30 days"}))
    assert (fork.output, fork.steps[0].output["text"], fork.live_model_calls) == ("30 days", "30 days", 0)


def test_a_background_call_that_is_made_again_gets_its_own_reply_within_the_budget(site, in_background):
    trace = blackbox.run(lambda: in_background().output_text, expected="30 days")
    site.says = [message("30 days")]
    proof = blackbox.prove(trace, 1, Change("rerun"), max_cost=0.9, jobs=1)
    assert proof.repaired.passed > 0
    assert 0.165 <= proof.cost <= 0.9


def get_order(order):
    return f"{order} is late"


def test_a_tool_that_a_background_call_asks_for_is_a_step(site, in_background):
    site.says = [{"type": "function_call", "call_id": "call_1", "name": "get_order", "arguments": '{"order": "A-1"}'}]
    tool = {"type": "function", "name": "get_order", "parameters": {"properties": {"order": {"type": "string"}}}}
    blackbox.instrument()
    trace = blackbox.run(lambda: get_order(**json.loads(in_background(tools=[tool]).output[0].arguments)))
    assert (trace.steps[-1].label, blackbox.replay(trace).output) == ("tool `get_order`", "A-1 is late")
