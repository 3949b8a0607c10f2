"""A trial that the provider refused is no evidence, and a request that is refused for the agent's own bug stays so."""

import httpx
import pytest

import blackbox
from blackbox import Change
from support.provider import Say
from support.site import Page, Site

REFUSALS = {
    400: "Your credit balance is too low.",
    401: "Incorrect API key provided.",
    403: "Your key has been disabled.",
    429: "You exceeded your current quota.",
    503: "The server is overloaded.",
}


@pytest.fixture
def failed(provider, client):
    """Return a failed run of an agent that hides the provider's errors, as many do."""
    get_days = blackbox.tool(name="get_days", effect="read")(lambda: 14)

    def agent():
        messages = [{"role": "user", "content": f"{get_days()} days"}]
        try:
            reply = client.with_options(max_retries=0).chat.completions.create(model="gpt-4o-mini", messages=messages)
        except Exception:
            return "Sorry."
        return reply.choices[0].message.content

    return blackbox.run(agent, check=lambda trace: "30" in trace.output)


@pytest.mark.parametrize("status", [400, 401, 429, *(pytest.param(one, marks=pytest.mark.slow) for one in (403, 503))])
def test_a_proof_stops_early_with_the_providers_words_and_no_verdict(provider, failed, status):
    provider.says(Say(REFUSALS[status], status=status))
    proof = blackbox.prove(failed, 1, Change("output", {"result": 30}), jobs=1)
    assert proof.verdict == "inconclusive" and REFUSALS[status][:-1] in proof.reason
    assert len(provider.requests) <= 10


@pytest.mark.slow
@pytest.mark.parametrize("status", [400, 401])
@pytest.mark.parametrize("command", ["diagnose", "fleet", "crash_test"])
def test_no_other_command_takes_a_refusal_for_a_result(provider, failed, client, command, status):
    passing = blackbox.fork(failed, 1, Change("output", {"result": 30}))
    provider.says(Say(REFUSALS[status], status=status))
    provider.requests.clear()
    if command == "diagnose":
        report = blackbox.diagnose(failed, jobs=1)
        assert report.causes == []
    elif command == "fleet":
        report = blackbox.fleet(failed, rule="Say 30.", jobs=1)
    else:
        report = blackbox.crash_test(passing, jobs=1)
    assert REFUSALS[status][:-1] in (report.reason if command == "fleet" else report.stopped)
    assert len(provider.requests) <= 3


def test_a_repair_that_alone_is_refused_is_not_refuted(provider, failed):
    provider.script = lambda body: Say("That is malformed.", status=400) if "30" in str(body) else Say("14")
    proof = blackbox.prove(failed, 1, Change("output", {"result": 30}), jobs=1)
    assert (proof.verdict, proof.live_model_calls) == ("inconclusive", 4) and "That is malformed" in proof.reason


@pytest.mark.slow
def test_a_fleet_and_a_crash_test_take_no_rejected_request_for_a_failure(provider, failed):
    passing = blackbox.fork(failed, 1, Change("output", {"result": 30}))
    provider.script = lambda body: Say("That is malformed.", status=400)
    fleet = blackbox.fleet(failed, rule="Say 30.", jobs=1)
    assert fleet.verdict == "inconclusive" and "That is malformed" in fleet.reason
    crashed = blackbox.crash_test(passing, jobs=1)
    assert crashed.grade is None and "That is malformed" in crashed.stopped


@pytest.mark.slow
def test_a_setting_that_the_provider_refuses_to_change_is_not_ruled_out(provider, ask):
    provider.script = lambda body: Say("14") if body.get("temperature", 1) else Say("Only 1 is supported.", status=400)
    report = blackbox.diagnose(blackbox.run(lambda: ask("How long?", temperature=1), expected="30"), jobs=1)
    assert "temperature" not in str(report.ruled_out) and "Only 1 is supported" in str(report.notes)


NO_CREDIT = {"message": "Insufficient credits."}


@pytest.mark.slow
@pytest.mark.parametrize("where", ["in a choice", "in the background", "at the count"])
def test_a_refusal_is_noticed_wherever_it_comes(where):
    get_days = blackbox.tool(name="get_days", effect="read")(lambda: 14)
    blackbox.instrument()

    def answer(heard):
        is_trial = len(site.heard) > recorded
        if "input_tokens" in heard.path:
            return Page({"error": NO_CREDIT}, 429) if is_trial and where == "at the count" else {}
        if "chat" in heard.path:
            return {"choices": [{"error": NO_CREDIT} if is_trial and where == "in a choice" else {}]}
        if heard.method == "POST":
            return {"id": f"resp_{len(site.heard)}", "status": "queued"}
        error = NO_CREDIT if is_trial and where == "in the background" else None
        return {"id": heard.path.rpartition("/")[2], "status": "failed" if error else "completed", "error": error}

    def agent():
        request = {"model": "gpt-5.5", "input": f"{get_days()} days", "background": True}
        with httpx.Client(base_url=site.url) as http:
            http.post("/responses/input_tokens", json=request), http.post("/chat/completions", json=request)
            http.get(f"/responses/{http.post('/responses', json=request).json()['id']}")

    with Site(answer) as site:
        recorded = 4
        proof = blackbox.prove(blackbox.run(agent, expected="30"), 1, Change("output", {"result": 30}), jobs=1)
    assert proof.verdict == "inconclusive" and "Insufficient credits" in proof.reason


def test_thinking_that_the_agent_itself_has_moved_is_still_refused_in_a_fork(provider, claude):
    get_days = blackbox.tool(name="get_days", effect="read")(lambda: 14)

    def agent():
        messages = [{"role": "user", "content": "How long?"}]
        options = {"model": "claude-sonnet-5-6", "max_tokens": 99, "messages": messages}
        messages.append({"role": "assistant", "content": claude.messages.create(system="Turn 1", **options).content})
        messages.append({"role": "user", "content": f"{get_days()} days"})
        return claude.messages.create(system="Turn 2", **options).content[-1].text

    trace = blackbox.run(agent)
    fork = blackbox.fork(trace, 2, Change("output", {"result": 30}))
    assert (trace.status, fork.status, len(provider.refused)) == ("error", "error", 2)
