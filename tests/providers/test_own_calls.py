"""Blackbox's own calls, in the form that each model takes."""

import json

import pytest

import blackbox
from blackbox.config import load_catalog
from blackbox.runner import ModelError, consult
from support.provider import Say
from support.site import Page, Site

QUESTION = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Rain?"}]
TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": {"type": "object"}}}]
SCHEMA = {"type": "json_schema", "json_schema": {"name": "verdict", "schema": {"type": "object"}}}


def ask(project, url, name, **params):
    (project / "models.yaml").write_text(f"providers: {{mine: {{url: '{url}'}}}}")
    catalog = load_catalog()
    return consult(catalog, catalog.find(f"mine/{name}"), QUESTION, None, **params)


@pytest.mark.parametrize(
    ("name", "tools", "path", "limit"),
    [
        ("gpt-5.5-pro", None, "/v1/responses", "max_output_tokens"),
        ("gpt-6.2-sol", TOOLS, "/v1/responses", "max_output_tokens"),
        ("gpt-6.2-sol", None, "/v1/chat/completions", "max_completion_tokens"),
        ("mistral-large", TOOLS, "/v1/chat/completions", "max_tokens"),
    ],
)
def test_a_model_is_asked_in_the_way_that_it_takes(project, provider, name, tools, path, limit):
    provider.says(Say("Yes.", calls=[("get_weather", {})]))
    params = {"max_tokens": 500, "temperature": 0, "response_format": SCHEMA} | ({"tools": tools} if tools else {})
    reply = ask(project, provider.url, name, **params)
    assert (reply.text, reply.tool_calls[0].name, reply.usage.output) == ("Yes.", "get_weather", 20)
    assert [sent[1] for sent in provider.sent] == [path] and provider.requests[0][limit] == 500
    assert provider.requests[0].get("store") is (False if "responses" in path else None)


def refusal(message, status=400):
    return Page({"error": {"message": message}}, status)


def test_a_deployment_whose_name_tells_nothing_is_asked_as_its_refusals_say(project):
    def azure(heard):
        body = json.loads(heard.body)
        if "max_tokens" in body:
            return refusal("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        if "temperature" in body:
            return refusal("Unsupported value: 'temperature' does not support 0 with this model.")
        if heard.path.endswith("/chat/completions"):
            return refusal("To use function tools, use /v1/responses.")
        return {"output": [{"type": "message", "content": [{"type": "output_text", "text": "Yes."}]}]}

    with Site(azure) as site:
        assert ask(project, site.url, "production", max_tokens=99, temperature=0, tools=TOOLS).text == "Yes."
    assert json.loads(site.heard[-1].body)["max_output_tokens"] == 99


def test_a_gateway_without_responses_is_asked_through_chat_and_a_refusal_is_not_repeated_for_ever(project):
    def gateway(heard):
        return (
            refusal("Not found", 404) if "responses" in heard.path else {"choices": [{"message": {"content": "No."}}]}
        )

    with Site(gateway) as site:
        assert ask(project, site.url, "gpt-6-luna", tools=TOOLS).text == "No."
        assert json.loads(site.heard[-1].body)["reasoning_effort"] == "none"
        site.answer = lambda heard: refusal("No responses, max_tokens or temperature here.")
        with pytest.raises(ModelError, match="No responses"):
            ask(project, site.url, "production", max_tokens=99, temperature=0)
    assert len(site.heard) <= 2 + 4


@pytest.mark.parametrize("name", ["gpt-6.2-sol", "gemini-3-flash-preview", "deepseek-v4-pro"])
def test_the_loop_carries_an_import_on_with_a_reasoning_model(project, provider, cli, name):
    (project / "models.yaml").write_text(f"providers: {{mine: {{url: '{provider.url}'}}}}")
    call = {"id": "call_1", "type": "function", "function": {"name": "get_weather", "arguments": "{}"}}
    asked = {"role": "assistant", "tool_calls": [call]}
    rest = [{"role": "tool", "tool_call_id": "call_1", "content": "dry"}, {"role": "assistant", "content": "No."}]
    log = {
        "model": "gpt-4o",
        "temperature": 0,
        "max_tokens": 300,
        "tools": TOOLS,
        "messages": [*QUESTION, asked, *rest],
    }
    (project / "chat.json").write_text(json.dumps(log))
    cli("import", "chat", "chat.json", "--failed")
    fork = blackbox.fork("last", 2, blackbox.Change("output", {"result": {"rain": True}}), model=f"mine/{name}")
    assert (fork.output, provider.refused) == ("Yes, take an umbrella.", [])


def test_a_model_that_a_provider_lists_needs_no_entry():
    find = load_catalog().find
    names = ("gpt-5.5-pro", "claude-sonnet-4-6", "gemini-2.5-pro", "llama-3.3-70b-versatile")
    assert [find(name).provider for name in names] == ["openai", "anthropic", "gemini", "groq"]


def test_an_error_inside_a_reply_is_a_failure(project):
    with Site(lambda heard: {"error": {"message": "No credit."}}) as site, pytest.raises(ModelError, match="No credit"):
        ask(project, site.url, "any")
