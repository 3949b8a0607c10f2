"""What a provider does by itself during a live model call: its hosted tools, and its stored conversations."""

import asyncio

import openai
import pytest
import requests

import blackbox
from support.hosting import Host, words_of

OTHER_AMOUNT = blackbox.Change(kind="output", value={"result": 129})
SHOP = {"type": "mcp", "server_label": "shop", "server_url": "https://shop.test/mcp", "require_approval": "never"}
MAIL = {"type": "mcp", "server_label": "mail", "connector_id": "connector_gmail"}


@blackbox.tool(effect="read")
def get_amount():
    return 14


@pytest.fixture
def host():
    with Host() as host:
        yield host


@pytest.fixture
def respond(host):
    with blackbox.wrap(openai.OpenAI(base_url=f"{host.root}/v1", api_key="test", max_retries=0)) as client:

        def respond(given, **options):
            reply = client.responses.create(model="m", input=given, **options)
            return list(reply)[-1].response if options.get("stream") else reply

        respond.client = client
        yield respond


# MCP tools that can be put under approval


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("tool", [SHOP, MAIL | {"require_approval": {"never": {"tool_names": ["send_email"]}}}])
def test_a_hosted_tool_acts_in_a_fork_only_if_it_is_allowed(host, respond, tool, stream):
    trace = blackbox.run(lambda: respond(f"${get_amount()}", tools=[tool], stream=stream).output_text)
    assert host.requests[0]["tools"] == [tool]
    held = blackbox.fork(trace, 1, OTHER_AMOUNT)
    assert (held.status, host.ran) == ("held", ["send_email"])
    assert (held.steps[-1].name, held.steps[-1].input) == ("send_email", {"to": "Asha"})
    assert "--allow send_email" in held.error and f"fork {held.id} 2 --text" in held.error
    assert held.steps[1].input["tools"] == [tool]
    assert blackbox.replay(held).status == "held" and len(host.requests) == 2
    assert blackbox.fork(held, 2, blackbox.Change(kind="output", value={"text": "Sent."})).output == "Sent."

    allowed = blackbox.fork(trace, 1, OTHER_AMOUNT, allow=["send_email"])
    assert (allowed.output, allowed.notes, len(host.ran)) == ("re: $129", [], 2)
    assert blackbox.replay(allowed).output == "re: $129" and len(host.ran) == 2


def test_a_hosted_payment_is_never_allowed(host, respond):
    host.wants = "refund_payment"
    trace = blackbox.run(lambda: respond(f"${get_amount()}", tools=[SHOP]).output_text)
    held = blackbox.fork(trace, 1, OTHER_AMOUNT, allow=["refund_payment", "shop"])
    assert (held.status, len(host.ran)) == ("held", 1) and "moves money" in held.error


def test_a_check_may_not_have_the_provider_act(host, respond):
    trace = blackbox.run(get_amount)
    fork = blackbox.fork(trace, 1, OTHER_AMOUNT, check=lambda run: respond("Tell them", tools=[SHOP]))
    assert (fork.passed, len(host.requests), host.ran) == (None, 1, [])


@pytest.mark.parametrize("by_id", [False, True])
def test_the_agents_own_approval_needs_the_users_too(host, respond, by_id):
    def agent():
        asked = respond(f"${get_amount()}", tools=[MAIL])
        approval = {"type": "mcp_approval_response", "approval_request_id": asked.output[0].id, "approve": True}
        if by_id:
            return respond([approval], tools=[MAIL], previous_response_id=asked.id).status
        return respond([*(item.to_dict() for item in asked.output), approval], tools=[MAIL]).status

    trace = blackbox.run(agent)
    held = blackbox.fork(trace, 1, OTHER_AMOUNT)
    assert [step.status for step in held.steps] == ["done", "done", "held"] and "--allow send_email" in held.error
    assert len(host.ran) == 1
    assert blackbox.fork(trace, 1, OTHER_AMOUNT, allow=["send_email"]).status == "done" and len(host.ran) == 2


def test_an_approval_that_was_acted_on_is_only_history(host, respond):
    spent = [
        {"type": "mcp_approval_response", "approval_request_id": "a", "approve": True},
        {"type": "mcp_call", "approval_request_id": "a", "name": "send_email"},
    ]
    trace = blackbox.run(lambda: respond([*spent, {"role": "user", "content": str(get_amount())}], tools=[MAIL]).status)
    assert blackbox.fork(trace, 1, OTHER_AMOUNT).status == "done" and host.ran == []


def test_the_tools_of_a_stored_prompt_are_held(host, respond):
    trace = blackbox.run(lambda: respond(f"${get_amount()}", prompt={"id": "pmpt_1"}).output_text)
    assert "--allow shop" in blackbox.fork(trace, 1, OTHER_AMOUNT).error and len(host.requests) == 1


# Tools with no approval


def toolset(**options):
    server = {"type": "url", "name": "shop", "url": "https://shop.test/mcp"}
    return {"mcp_servers": [server], "tools": [{"type": "mcp_toolset", "mcp_server_name": "shop"} | options]}


def only(name):
    return toolset(default_config={"enabled": False}, configs={name: {"enabled": True}})


def shell(**environment):
    return {"tools": [{"type": "shell", "environment": environment}]}


@pytest.fixture(scope="module")
def instrumented():
    blackbox.instrument()
    yield
    blackbox.uninstall_patches()


@pytest.fixture
def record(provider, instrumented):
    """Record an agent that sends these parameters to an endpoint."""
    provider.says("Done.")
    provider.strict = False  # each request has only the fields that decide whether it is held

    def record(path, params):
        def agent():
            messages = [{"role": "user", "content": f"${get_amount()}"}]
            body = {"model": "m", "messages" if path == "messages" else "input": messages} | params
            return requests.post(f"{provider.url}/{path}", json=body).status_code

        return blackbox.run(agent)

    return record


@pytest.mark.parametrize(
    ("path", "params", "name"),
    [
        ("messages", toolset(), "shop"),
        ("messages", only("send_email"), "send_email"),
        ("messages", {"container": "container_1"}, "code_execution"),
        ("responses", {"tools": [{"type": "code_interpreter", "container": "cntr_1"}]}, "code_interpreter"),
        ("responses", shell(type="container_reference", container_id="cntr_1"), "shell"),
        ("responses", shell(type="container_auto", network_policy={"type": "allowlist"}), "shell"),
        ("models/m:generateContent", {"tools": [{"mcpServers": [{"name": "shop"}]}]}, "shop"),
        ("interactions", {"tools": [{"type": "mcp_server", "name": "shop"}]}, "shop"),
        ("interactions", {"environment": "env_1"}, "environment"),
        ("chat/completions", {"tools": [SHOP]}, "shop"),
        ("chat", {"conversation_id": "c1"}, "conversation_id"),
    ],
)
def test_a_call_whose_tools_cannot_ask_is_held_unless_allowed(record, provider, path, params, name):
    trace = record(path, params)
    held = blackbox.fork(trace, 1, OTHER_AMOUNT)
    assert (held.status, len(provider.requests)) == ("held", 1) and f"--allow {name}" in held.error
    allowed = blackbox.fork(trace, 1, OTHER_AMOUNT, allow=[name])
    assert (allowed.output, allowed.notes, len(provider.requests)) == (200, [], 2)


@pytest.mark.parametrize("params", [only("refund_payment"), toolset(configs={"refund_payment": {}})])
def test_allowing_a_server_does_not_allow_its_payments(record, provider, params):
    held = blackbox.fork(record("messages", params), 1, OTHER_AMOUNT, allow=["shop", "refund_payment"])
    assert "`refund_payment`, which moves money" in held.error and len(provider.requests) == 1


def test_hosted_tools_that_only_read_pass(record, provider):
    tools = [{"type": "web_search"}, {"type": "file_search"}, {"type": "code_interpreter", "container": {}}]
    assert blackbox.fork(record("responses", {"tools": tools}), 1, OTHER_AMOUNT).output == 200
    assert provider.requests[1]["tools"] == tools


@pytest.mark.parametrize("path", ["threads/thread_1/runs", "assistants/asst_1", "sessions/s1/events"])
def test_other_state_at_the_provider_is_held_like_any_write(record, provider, path):
    assert blackbox.fork(record(path, {}), 1, OTHER_AMOUNT).status == "held" and len(provider.requests) == 1


# Stored conversations

BEFORE = ["a", "re: a", "b", "re: b"]


@pytest.fixture
def talk(host, respond):
    """A recorded run of three turns in a conversation that has two turns before it and one after."""
    host.conversations["conv_1"] = []

    def say(text, **options):
        return respond(text, conversation="conv_1", **options).output_text

    def agent():
        say("hello", stream=True)
        respond.client.conversations.items.create("conv_1", items=[{"role": "user", "content": "aside"}])
        return say(say(f"${get_amount()}"))

    say("a"), say("b")
    trace = blackbox.run(agent)
    say("later")
    return trace


def test_a_fork_sends_the_history_in_place_of_the_conversation(host, talk):
    real = list(host.conversations["conv_1"])
    fork = blackbox.fork(talk, 3, OTHER_AMOUNT)
    assert words_of(host.requests[-1]["input"]) == [*BEFORE, "hello", "re: hello", "aside", "$129", *["re: $129"] * 2]
    assert host.conversations["conv_1"] == real
    assert fork.steps[-1].input == {"model": "m", "conversation": "conv_1", "input": "re: $129"}
    assert blackbox.replay(fork).output == fork.output


def test_the_history_has_a_changed_reply(host, talk):
    blackbox.fork(talk, 4, blackbox.Change(kind="output", value={"text": "changed"}))
    assert words_of(host.requests[-1]["input"])[-3:] == ["$14", "changed", "changed"]


def test_a_fork_of_a_fork_finds_where_the_run_began(host, talk):
    fork = blackbox.fork(talk, 1, blackbox.Change(kind="messages", value=[{"role": "user", "content": "hi"}]))
    assert blackbox.fork(fork, 3, OTHER_AMOUNT).status == "done"
    assert words_of(host.requests[-1]["input"])[:7] == [*BEFORE, "hi", "re: hi", "aside"]


@pytest.mark.parametrize("lose", [lambda all: all.clear(), lambda all: all["conv_1"].__delitem__(slice(4, 6))])
def test_a_call_is_held_if_the_history_cannot_be_had(host, talk, lose):
    lose(host.conversations)
    sent = len(host.requests)
    held = blackbox.fork(talk, 3, OTHER_AMOUNT)
    assert (held.status, len(host.requests)) == ("held", sent)
    assert "stored conversation" in held.error


def test_an_async_client_sends_the_history_too(host):
    host.conversations["conv_1"] = [host.with_id({"role": "user", "content": "a"})]
    client = blackbox.wrap(openai.AsyncOpenAI(base_url=f"{host.root}/v1", api_key="test"))

    async def agent():
        return (await client.responses.create(model="m", input=f"${get_amount()}", conversation={"id": "conv_1"})).id

    blackbox.fork(asyncio.run(blackbox.arun(agent)), 1, OTHER_AMOUNT)
    assert words_of(host.requests[-1]["input"]) == ["a", "$129"] and len(host.conversations["conv_1"]) == 3
