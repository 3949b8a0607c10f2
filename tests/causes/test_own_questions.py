"""What Blackbox itself sends to a provider when it asks about a run."""

import json

import pytest

import blackbox
from support.provider import Provider, Say

SHOP = {"type": "mcp", "server_label": "shop", "server_url": "https://shop.test/mcp", "require_approval": "never"}


@blackbox.tool(effect="read")
def get_chart():
    return {"condition": "asthma", "dose": None}


@pytest.fixture
def failed(client, provider):
    provider.says("No dose is on file.")

    def agent():
        return client.responses.create(model="m", store=False, input=f"Dose? {get_chart()}", tools=[SHOP]).output_text

    trace = blackbox.run(agent, check=lambda run: "mg" in run.output)
    provider.requests.clear()
    return trace


def choose(project, role, url):
    (project / "models.yaml").write_text(json.dumps({"roles": {role: "helper"}, "models": {"helper": {"url": url}}}))


@pytest.mark.slow
def test_a_question_through_the_agents_client_keeps_store_false_and_drops_its_tools(failed, provider):
    blackbox.diagnose(failed, max_calls=30, jobs=1)
    questions = [request for request in provider.requests if "debugging" in json.dumps(request)]
    assert questions and all(request.keys() == {"model", "store", "input"} for request in questions)
    assert all(request["store"] is False for request in provider.requests)


def test_a_chosen_model_at_the_same_provider_is_told_not_to_store(failed, provider, project):
    choose(project, "repair", provider.url)
    blackbox.diagnose(failed, max_calls=3, jobs=1)
    assert {request["store"] for request in provider.requests if request["model"] == "helper"} == {False}


def test_a_judge_is_told_not_to_store(failed, provider, project, cli):
    choose(project, "judge", provider.url)
    provider.says('{"passed": true}')
    cli("replay", failed.id, "--judge", "It names a dose")
    assert [request["store"] for request in provider.requests] == [False]


@pytest.mark.parametrize("is_the_agents", [True, False])
def test_only_the_agents_provider_gets_the_parameter(failed, provider, project, is_the_agents):
    other = Provider()
    asked = provider if is_the_agents else other
    asked.says(Say(calls=[("read_run", {"run": "last"})]), "No dose [1].")
    choose(project, "ask", asked.url)
    blackbox.ask("What went wrong?")
    other.close()
    assert "asthma" in json.dumps(asked.requests[-1])
    assert ("store" in asked.requests[-1]) is is_the_agents
