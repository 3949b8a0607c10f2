import datetime as dt
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import blackbox
from blackbox.asking.questions import read_question
from blackbox.store import Store
from blackbox.trace import Trace
from blackbox.trace.content import Blob
from blackbox.trace.events import Finished, RunStarted, StepEnded, StepStarted, Verdict
from support.provider import Say
from support.samples import saved, says, user

AGENTS = ("billing-bot", "swe-agent", "mini-swe-agent", "agent", "support_agent.run")
TODAY = dt.datetime.combine(dt.date.today(), dt.time())
YESTERDAY = {"since": (TODAY - dt.timedelta(days=1)).isoformat(), "until": TODAY.isoformat()}
FAILED = {"outcome": "failed"}
READINGS = [
    (
        "Which runs failed?|what failed|show me all failed runs|failures|Is anything failing?|list the runs that broke"
        "|Which of my runs have failed so far?|were there any unsuccessful runs?|which runs errored or failed",
        "list_runs",
        FAILED,
    ),
    ("which runs passed|successful runs|Which ones succeeded?", "list_runs", {"outcome": "passed"}),
    ("which runs didn't pass|which runs did not succeed", "list_runs", {"outcome": "not_passed"}),
    ("any failures yesterday?|Which of yesterday's runs failed?", "list_runs", FAILED | YESTERDAY),
    ("which billing-bot runs failed|did Billing Bot fail?", "list_runs", FAILED | {"agent": "billing-bot"}),
    ("failed runs of the support agent", "list_runs", FAILED | {"agent": "support"}),
    ("mini-swe-agent runs", "list_runs", {"agent": "mini-swe-agent"}),
    ("most expensive run|which run cost the most", "list_runs", {"order": "cost"}),
    ("top 3 slowest runs|the three slowest runs", "list_runs", {"order": "seconds", "limit": "3"}),
    (
        "how many runs failed|number of failures|what's the failure rate|which agent fails most",
        "totals",
        FAILED | {"measure": "runs"},
    ),
    ("how many of the last 10 runs failed", "totals", FAILED | {"latest": "10", "measure": "runs"}),
    ("How many runs are there?|how many passed and how many failed", "totals", {"measure": "runs"}),
    ("What is the total cost?|how much have I spent|cost by agent|average cost per run", "totals", {"measure": "cost"}),
    ("What did today's runs cost?", "totals", {"measure": "cost", "since": TODAY.isoformat()}),
    ("total tokens|token usage|Which agent uses the most tokens?", "totals", {"measure": "tokens"}),
    ("totals|total cost and tokens|give me a summary", "totals", {}),
    ("Which tools give errors?|which tool fails most often|how many tool errors", "failed_steps", {"kind": "tool"}),
    ("which runs had tool errors", "runs_with_calls", {"calls": "failed"}),
    ("which runs used get_rate|how often was get_rate called", "runs_with_calls", {"tool": "get_rate", "calls": "any"}),
    ("what went wrong|why do runs fail|what are the most common errors", "why_runs_failed", {}),
    ("why did the last run fail|did the latest run pass?", "read_run", {"run": "last"}),
    ("which runs contain 123456", "search", {"text": "123456"}),
    ("which runs mention cancel and failed", "search", {"text": "cancel", "outcome": "failed"}),
    ('which runs mention refund|search for "refund"|refund', "search", {"text": "refund"}),
]


def stored_run(number, name, passed, cost, days_ago=0):
    head = RunStarted(id=f"{number:012x}", name=name, started_at=time.time() - days_ago * 86400)
    request = Blob.of({"api": "chat", "params": {"model": "m"}})
    step = [StepStarted(number=1, kind="model", name="m", executed=True, at=0.1, refs={"input": request})]
    step.append(StepEnded(number=1, at=0.2, cost=cost, input_tokens=10))
    return Trace.of([head, *step, Finished(status="done", at=1), Verdict(passed=passed)])


@pytest.fixture
def many_runs():
    """Of 60 runs of `billing` today 20 failed, and `lookup` has an old failure and an unpriced pass."""
    runs = [stored_run(number, "billing", number % 3 > 0, 0.01) for number in range(60)]
    Store().add([*runs, stored_run(60, "lookup", False, 1.0, days_ago=5), stored_run(61, "lookup", True, None)])


@pytest.mark.parametrize(("questions", "query", "arguments"), READINGS)
def test_each_phrasing_is_read_as_its_query(questions, query, arguments):
    for question in questions.split("|"):
        reading = read_question(question, AGENTS, lambda: ["get_rate"])
        assert (reading.query, reading.arguments) == (query, arguments), question


@pytest.mark.parametrize(
    "question",
    [
        "which runs cost more than $1",
        "which runs failed except billing-bot",
        "which payroll runs failed",
        "how many runs of billing-bot and swe-agent",
        "which runs took 5 minutes",
        "which runs failed on 2026-13-45",
        "which tools did failed runs use",
        "which runs were not expensive",
        "why is it so expensive",
        "delete all failed runs",
        "What is the weather in Paris?",
    ],
)
def test_a_condition_that_is_not_understood_is_not_dropped(question):
    assert read_question(question, AGENTS, list).query is None


@given(st.lists(st.sampled_from("|".join(questions for questions, *_ in READINGS).replace("|", " ").split())))
def test_any_words_can_be_read(words):
    reading = read_question(" ".join(words), AGENTS, lambda: ["get_rate"])
    assert reading.query is None or reading.unknown_words == []


def test_rows_match_and_totals_cover_every_run(many_runs):
    failed = blackbox.ask("Which runs failed?")
    assert failed.answer == "21 of the 62 runs failed. The rest: 41 passed."
    assert {row.run for row in failed.citations} == {f"{number:012x}" for number in range(0, 61, 3)}
    assert blackbox.ask("how many runs failed in the last 2 days").answer.startswith("20 of the 61 runs since")
    cost = blackbox.ask("What is the total cost?").answer
    assert cost.startswith("$1.6000 in total for 61 of the 62 runs") and "cost unknown for 1 run" in cost
    assert "The most by one agent: lookup" in cost
    assert blackbox.ask("tokens of billing").answer.startswith("600 tokens in total (600 in, 0 out) for the 60 runs of")
    assert blackbox.ask("list all runs").notes == ["Only 50 of the 62 runs are listed."]
    unclear = blackbox.ask("Which runs failed on staging?")
    assert "not understood" in unclear.answer and "staging" in unclear.answer and not unclear.citations


def test_a_log_with_no_times_is_in_no_period(cli):
    cli("import", saved([user("Hi?"), says("Yes.")]), "--failed")
    today = blackbox.ask("which runs failed today")
    assert not today.citations and "1 run imported from logs with no times" in today.notes[0]
    (row,) = blackbox.ask("which runs failed").citations
    assert "“Hi?” (failed, 1 call)" in row.text


def test_tool_errors_are_counted_by_call_and_by_run(shop):
    shop.run()
    shop.always = {"get_rate": {"error": "down", "rate": 0}}
    broken = shop.run()
    tools = blackbox.ask("Which tools give errors?")
    assert tools.answer == "1 of the 4 tool calls in the 2 runs gave an error. By name: tool `get_rate` (1)."
    assert [row.run for row in blackbox.ask("in which runs did get_rate fail").citations] == [broken.id]


def test_a_models_words_stand_beside_the_true_count(many_runs, provider, project):
    (project / "models.yaml").write_text(f"models:\n  helper: {{url: '{provider.url}'}}\nroles:\n  ask: helper\n")
    assert blackbox.ask("how many runs failed").answer.startswith("21 of") and provider.requests == []
    provider.says(Say(calls=[("totals", {"outcome": "failed", "measure": "runs"})]), "About three [1].")
    found = blackbox.ask("Any duds lately?")
    assert found.notes[-1].startswith("Counted: 21 of the 62 runs failed.")
    assert "Counted: 21 of" in provider.requests[-1]["messages"][-1]["content"]
