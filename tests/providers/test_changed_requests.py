"""What is sent after a change: the user's messages in each format, and only the mending that the change calls for."""

import json

import httpx
import pytest

import blackbox
from blackbox import Change
from support.provider import Say
from support.site import Site

PICTURE = "iVBORw0KGgo="
PARTS = [
    {"type": "text", "text": "What?"},
    {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PICTURE}"}},
]
HELLO = [{"role": "user", "content": "Hi"}]
REQUESTS = {
    "/v1/responses": {"model": "gpt-5.5", "input": "Hi"},
    "/v1/messages": {"model": "claude-haiku-5-5", "max_tokens": 9, "messages": HELLO},
    "/v1beta/models/gemini-3-flash:generateContent": {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]},
    "/model/nova/converse": {"messages": [{"role": "user", "content": [{"text": "Hi"}]}]},
    "/api/chat": {"model": "qwen3:8b", "stream": False, "messages": HELLO},
}


def record(root, path, body):
    blackbox.instrument()
    return blackbox.run(lambda: httpx.post(root + path, json=body, verify=False).status_code)


@pytest.mark.parametrize("path", REQUESTS)
def test_a_picture_in_the_form_of_a_chat_reaches_every_provider(provider, path):
    provider.says("A dot.")
    trace = record(provider.root, path, REQUESTS[path])
    fork = blackbox.fork(trace, 1, Change("messages", [{"role": "user", "content": PARTS}]))
    assert (fork.output, provider.refused) == (200, [])
    assert PICTURE in json.dumps(provider.requests[-1]) and "What?" in json.dumps(provider.requests[-1])


@pytest.mark.parametrize(
    ("path", "changed"),
    [
        ("/v1/tunedModels/mine:generateContent", "/v1/models/other:generateContent"),
        (
            "/v1/locations/eu/endpoints/7:generateContent",
            "/v1/locations/eu/publishers/google/models/other:generateContent",
        ),
    ],
)
def test_a_tuned_gemini_takes_another_model_and_keeps_its_spelling_of_the_system_prompt(path, changed):
    with Site() as site:
        trace = record(site.url, path, {"system_instruction": {"parts": [{"text": "Old."}]}, "contents": []})
        fork = blackbox.fork(trace, 1, Change("model", "other"))
        blackbox.fork(fork, 1, Change("messages", [{"role": "system", "content": "New."}, *HELLO]))
    contents = [{"role": "user", "parts": [{"text": "Hi"}]}]
    assert site.paths[-1] == changed
    assert json.loads(site.heard[-1].body) == {
        "system_instruction": {"parts": [{"text": "New."}]},
        "contents": contents,
    }


def test_reasoning_stays_where_the_client_sends_the_message_after_it_without_its_id(provider, client):
    provider.strict = False
    provider.says(Say("Let me look.", [("look", {"at": 1})]), "Done.")

    def agent():
        reasoning, _, call = client.responses.create(model="gpt-5.5", input="Hi").output
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "-"}
        client.responses.create(model="gpt-5.5", input=[reasoning, {"role": "assistant", "content": "-"}, call, result])

    edit = {"text": "Let me look.", "tool_calls": [{"name": "look", "arguments": {"at": 2}}]}
    blackbox.fork(blackbox.run(agent), 1, Change("output", edit))
    recorded, forked = (request["input"] for request in provider.requests[1:])
    assert (forked[0], forked[2]["id"], forked[2]["arguments"]) == (recorded[0], recorded[2]["id"], '{"at":2}')
