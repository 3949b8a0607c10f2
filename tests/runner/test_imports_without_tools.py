import itertools
import json

import pytest

import blackbox
from blackbox_importers import import_files
from support.provider import Say, tool_results
from support.samples import model, result, saved, says, span, user

pytestmark = pytest.mark.slow
LOG = [
    user("What did my last order cost?"),
    says(None, ("find_order", {"number": 7})),
    result("find_order", {"item": "lamp"}),
    says(None, ("find_price", {"item": "lamp"})),
    result("find_price", {"price": 19}),
    says("It cost $19."),
]
RECORDED = [Say(calls=[("find_order", {"number": 7})]), Say(calls=[("find_price", {"item": "lamp"})]), Say("$19.")]
OPTIONS = {"model": "local", "contains": "$129"}
NEW = None


@pytest.fixture(autouse=True)
def live(provider, project):
    (project / "models.yaml").write_text(json.dumps({"models": {"local": {"url": provider.url}}}))


def imported(records=LOG):
    return import_files(saved(records), failed=True)[0].id


def answering(provider, replies):
    """Give a reply for each number of results in the request, where `NEW` is a call that the recording lacks."""
    numbers = itertools.count(100)

    def script(body):
        reply = replies[min(len(tool_results(body)), 2)]
        return reply or Say(calls=[("find_tax", {"number": next(numbers)})])

    provider.script = script


@pytest.mark.parametrize("replies", [[NEW, NEW, NEW], [*RECORDED[:2], NEW]])
def test_diagnose_stops_after_three_calls_and_names_the_tools(provider, replies):
    answering(provider, replies)
    found = blackbox.diagnose(imported(), **OPTIONS)
    assert len(provider.requests) == found.live_model_calls == 3
    assert all(words in found.stopped for words in ("--tools", "`find_tax`", "`find_order`", "`find_price`"))
    assert "again" not in found.stopped


def test_a_cause_that_needs_no_tool_is_still_proven(provider):
    answering(provider, [NEW, NEW, Say("It cost $129.")])
    assert blackbox.diagnose(imported(), **OPTIONS).cause_steps == [5]
    assert sum(len(tool_results(request)) < 2 for request in provider.requests) <= 4


def test_a_turn_that_ends_without_tools_keeps_the_search_going(provider):
    provider.script = lambda body: Say("$129.") if len(body["messages"]) == 1 else Say(calls=[("find_tax", {})])
    log = [user("Cost?"), says("$19."), user("Sure?"), says("Yes.")]
    blackbox.diagnose(imported(log), **OPTIONS)
    assert sum(len(request["messages"]) == 1 for request in provider.requests) > 1


def test_a_check_that_judges_the_attempted_call_needs_no_tool(provider):
    answering(provider, [*RECORDED[:2], NEW])

    def asks_for_tax(trace):
        return any(step.name == "find_tax" for step in trace.steps)

    assert blackbox.diagnose(imported(), model="local", check=asks_for_tax).cause_steps == [5]


def test_a_write_whose_code_was_given_is_not_said_to_lack_it(provider):
    provider.says(Say(calls=[("send_bill", {})]))
    stopped = blackbox.diagnose(imported(), tools={"send_bill": print}, **OPTIONS).stopped
    assert "--allow send_bill" in stopped and "--tools" not in stopped


@pytest.mark.parametrize(
    ("step", "output", "calls"),
    [(1, {"tool_calls": [{"name": "find_tax", "arguments": {}}]}, 0), (2, {"result": {"item": "desk"}}, 3)],
)
def test_prove_pays_for_no_control_while_the_repair_is_held(provider, step, output, calls):
    answering(provider, [NEW, NEW, NEW])
    proof = blackbox.prove(imported(), step, blackbox.Change("output", output), **OPTIONS)
    assert (proof.verdict, len(provider.requests)) == ("inconclusive", calls)
    assert "--tools" in proof.reason and "`find_tax`" in proof.reason


@pytest.mark.parametrize("fidelity", ["partial", "view_only"])
def test_an_import_that_lacks_content_costs_nothing_and_says_what_it_needs(provider, project, cli, fidelity):
    models = {"models": {"local": {"url": provider.url}}, "roles": {"repair": "local"}}
    (project / "models.yaml").write_text(json.dumps(models))
    whole = model(LOG[:1], says("Hm."))
    bare = {key: value for key, value in whole.items() if "messages" not in key}
    run = imported([span(1, whole if fidelity == "partial" else bare), span(2, bare)])
    shown = " ".join(cli("diagnose", run, "--contains", "$129", "--model", "local").out.split())
    assert fidelity in shown and "--agent" in shown and "CAPTURE_MESSAGE_CONTENT" in shown
    assert not provider.requests
