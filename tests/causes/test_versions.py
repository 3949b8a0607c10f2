"""Trials that run a patch which is not on the disk."""

import os

import pytest

import blackbox
from blackbox.api.options import prepare_trials
from blackbox.causes.estimate import open_trials
from blackbox.causes.jobs import Job
from blackbox.causes.proof import PairedTest
from blackbox.causes.versions import experiment_for, find_parting
from blackbox.engine.budget import Budget
from blackbox.source.patch import SourcePatch
from support.tea import BAD_RULE, FILES

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")]


def with_trials(run, action, **options):
    prepared, limits = prepare_trials(run, options)
    budget = Budget(prepared.project.catalog, prepared.recording, None, None)

    def in_host(host):
        with open_trials(prepared, host, limits, budget, "test") as trials:
            return action(trials, limits.rule)

    return prepared.with_host(in_host)


def prove(run, files, **options):
    def action(trials, rule):
        return PairedTest(trials, experiment_for(trials, SourcePatch(files)), rule).run()

    return with_trials(run, action, **options)


@pytest.fixture
def failed(tea):
    agent = tea.load()
    return blackbox.run(agent.sell, "green", check=agent.is_right)


@pytest.mark.parametrize("how", ["here", "here by landlock", "script", "command"])
def test_a_patch_is_proven_without_touching_the_project(how, tea, shell, provider, monkeypatch):
    options = {}
    if how == "script":
        shell.python("tea_agent.py", "green")
    elif how == "command":
        shell.blackbox("record", "--", "python", "tea_agent.py", "print")
        options = {"contains": "8"}
    else:
        blackbox.run(tea.load().sell, "green", check=tea.load().is_right)
    if "landlock" in how:
        monkeypatch.setenv("BLACKBOX_CONFINEMENT", "landlock")
    proof = prove("last", {"prompt.md": tea.edited("prompt.md", BAD_RULE, "Be exact.")}, **options)
    assert (proof.verdict, str(proof.repaired), str(proof.control)) == ("proven", "5 of 5", "0 of 5")
    # Step 1 is served in both arms, and step 4 is asked afresh in both.
    assert proof.step == 4 and proof.live_model_calls == len(provider.requests) - 2 == 10
    assert f"-{BAD_RULE}\n+Be exact." in proof.changes[0]["value"]
    assert tea.orders == ["green"] and (tea.folder / "prompt.md").read_text() == FILES["prompt.md"]


def test_where_each_kind_of_edit_parts_from_the_recording(tea, failed, provider):
    edits = [
        ("tea_tools.py", "CUPS = 2", "CUPS = 3", (2, {"get_price"})),
        ("tea_tools.py", "price * CUPS", "price + CUPS", (2, {"get_price"})),
        ("prices.json", "4", "5", (2, {"get_price"})),
        ("tea_tools.py", '"ordered"', '"done"', (3, {"write_order"})),
        ("tea_agent.py", "answer.strip()", "answer + '!'", (5, set())),
        ("tea_tools.py", "price * CUPS", "CUPS * price", None),
        ("tea_agent.py", "def ask", "# A comment.\ndef ask", None),
    ]

    def action(trials, rule):
        return [find_parting(trials, SourcePatch({edit[0]: tea.edited(*edit[:3])})) for edit in edits]

    assert [found and (found.step, found.stale) for found in with_trials(failed, action)] == [e[3] for e in edits]
    assert len(provider.requests) == 2 and tea.orders == ["green"]


def test_a_patch_after_the_last_call_is_proven_exactly(tea, failed):
    proof = prove(failed, {"tea_agent.py": tea.edited("tea_agent.py", "answer.strip()", "str(price)")})
    assert (proof.verdict, proof.exact, proof.live_model_calls) == ("proven", True, 0)


def test_an_edit_of_the_expected_value_gains_nothing(tea, failed):
    text = tea.edited("tea_agent.py", '"green": "8"', '"green": "9."').replace("answer.strip()", "answer + '.'")
    assert prove(failed, {"tea_agent.py": text}).verdict == "refuted"


@pytest.mark.parametrize("text", ["def broken(:\n", "import nothing_of_that_name\n"])
def test_a_patch_that_does_not_load_costs_nothing(failed, provider, text):
    patch = SourcePatch({"tea_tools.py": text})

    def action(trials, rule):
        return experiment_for(trials, patch), trials.outcomes(Job((), source=patch), 3)

    experiment, outcomes = with_trials(failed, action)
    assert experiment is None and len(provider.requests) == 2
    assert all("does not load" in outcome.problem for outcome in outcomes)


def test_an_allowed_write_does_not_publish_the_patch(tea, failed):
    text = tea.edited("tea_tools.py", '"ordered"', '"done"')

    def action(trials, rule):
        trials.outcomes(experiment_for(trials, SourcePatch({"tea_tools.py": text})).repaired, 1)

    with_trials(failed, action, allow=["write_order"])
    assert tea.orders == ["green"] * 2 and (tea.folder / "tea_tools.py").read_text() == FILES["tea_tools.py"]


def test_without_a_sandbox_a_patch_is_refused(failed):
    with pytest.raises(blackbox.UsageError, match="--no-sandbox"):
        prove(failed, {"prompt.md": ""}, sandbox=False)
