"""A result that got less far never hides one that got further, and each says what passing meant."""

import os

import pytest

import blackbox
from blackbox.causes import later_attempt, proven_repairs, standing_proofs
from blackbox.source import ProjectToday
from blackbox.trace import Site
from blackbox_cli.web.findings import Findings
from support.provider import Say, history
from support.tea import BAD_RULE, patient_seller, seller

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")


def findings_of(run):
    return Findings(blackbox.load(run.id)).to_json()


def record_tea(tea):
    agent = tea.load()
    return blackbox.run(agent.sell, "green", check=agent.is_right)


@pytest.fixture
def wrong_rate(shop):
    """A run that failed because a tool once gave a wrong rate."""
    shop.always = {"get_rate": {"rate": 7}}
    failed = shop.run()
    shop.always = {}
    return failed


@pytest.mark.slow
def test_a_cut_short_diagnosis_and_a_ranking_leave_the_proven_one(wrong_rate, cli):
    proven = blackbox.diagnose(wrong_rate)
    again = blackbox.diagnose(wrong_rate, max_calls=1)
    assert proven.finished and proven.cause_steps == [4] and not (again.finished or again.causes)
    blackbox.diagnose(wrong_rate, rank_only=True)
    assert cli("show", wrong_rate.id, "--json").json["diagnosis"]["cause_steps"] == [4]
    shown = " ".join(cli("show", wrong_rate.id).out.split())
    assert "Proven cause" in shown and "A later attempt did not take its place: the limit of 1 model" in shown
    assert f"passes if {proven.check}" in shown
    assert [repair["step"] for repair in proven_repairs(blackbox.load(wrong_rate.id))] == [4]
    findings = findings_of(wrong_rate)
    assert findings["attempts"]["diagnosis"]["stopped"] == again.stopped and findings["ranking"]["suspects"]
    blackbox.diagnose(wrong_rate)
    findings = findings_of(wrong_rate)
    assert (findings["attempts"], findings["ranking"], findings["other_diagnoses"]) == ({}, None, [])


@pytest.mark.slow
def test_diagnoses_under_different_checks_are_told_apart(wrong_rate):
    first = blackbox.diagnose(wrong_rate)
    rates = findings_of(wrong_rate)["rates"]
    blackbox.diagnose(wrong_rate, contains="never said")
    findings = findings_of(wrong_rate)
    assert findings["diagnosis"]["check"] == findings["diagnosis"]["proof"]["check"] == first.check
    assert findings["attempts"]["diagnosis"]["check"] == "the output contains “never said”"
    assert findings["rates"] == rates
    blackbox.diagnose(wrong_rate, contains="120")
    findings = findings_of(wrong_rate)
    assert findings["diagnosis"]["proof"]["check"] == "the output contains “120”"
    assert [other["check"] for other in findings["other_diagnoses"]] == [first.check]


@pytest.mark.slow
def test_a_cut_short_proof_comes_after_the_verdict_and_goes_once_it_is_continued(wrong_rate):
    updates = []
    change = blackbox.Change("rerun")
    proof = blackbox.prove(wrong_rate, 4, change, progress=updates.append)
    trials = proof.repaired.trials
    counts = {"repaired": {"passed": trials, "trials": trials}, "control": {"passed": 0, "trials": trials}}
    assert updates[-1].arms == counts
    for _ in range(2):
        blackbox.prove(wrong_rate, 4, change, max_calls=1)
    assert [one["verdict"] for one in findings_of(wrong_rate)["proofs"]] == ["proven", "inconclusive"]
    blackbox.prove(wrong_rate, 4, change)
    assert [note["proof"]["verdict"] for note in standing_proofs(blackbox.load(wrong_rate.id))] == ["proven"] * 2


@pytest.mark.slow
def test_a_cut_short_crash_test_or_fleet_test_leaves_the_one_that_ended(shop, wrong_rate):
    fleet = blackbox.fleet(wrong_rate, rule="Be exact.", contains="120")
    assert fleet.finished and not blackbox.fleet(wrong_rate, rule="Be kind.", max_calls=1).finished
    findings = findings_of(wrong_rate)
    assert (findings["fleet"]["fix"], findings["fleet"]["check"]) == (fleet.fix, "the output contains “120”")
    assert findings["attempts"]["fleet"]["fix"] == {"rule": "Be kind."}
    passing, options = shop.run(), {"steps": [4], "faults": ["wrong_value"]}
    report = blackbox.crash_test(passing, **options)
    assert report.grade and report.check and blackbox.crash_test(passing, max_calls=0, **options).stopped
    assert findings_of(passing)["crash_test"]["grade"] == report.grade
    assert later_attempt(blackbox.load(passing.id), "crash_test")["result"]["stopped"]


@needs_fork
@pytest.mark.slow
def test_a_cut_short_fix_or_verification_leaves_the_one_that_ended(tea, provider, cli):
    provider.script = patient_seller
    failed = record_tea(tea)
    assert blackbox.fix(failed).patch and not blackbox.fix(failed, max_calls=1).patch
    findings = findings_of(failed)
    assert f"-{BAD_RULE}\n" in findings["fix"]["patch"] and "You sell tea" not in findings["fix"]["patch"]
    assert not findings["fix"]["applied"] and not findings["attempts"]["fix"]["finished"]
    tea.edit("prompt.md", f"{BAD_RULE}\n", "")
    assert blackbox.verify(failed).ok and not blackbox.verify(failed, max_calls=1).finished
    findings = findings_of(failed)
    assert findings["verification"]["ok"] and findings["attempts"]["verification"]["verdict"] == "inconclusive"
    assert findings["verification"]["check"] == "the function is_right accepts the run"
    shown = cli("show", failed.id).out
    assert "Proven patch" in shown and "Applied to prompt.md" in shown and "The change fixes run" in shown


@needs_fork
@pytest.mark.slow
def test_a_patch_that_no_longer_holds_is_withdrawn(tea, provider):
    provider.script = patient_seller
    failed = record_tea(tea)
    assert blackbox.fix(failed).patch
    provider.script = lambda body: seller(body) if len(history(body)) == 1 else Say("99")
    assert not blackbox.fix(failed).patch
    assert findings_of(failed)["fix"]["verification"] is None


def test_a_proof_is_stale_once_its_mark_has_changed(cli):
    get_rate = blackbox.tool(lambda: 3, name="get_rate")
    run = blackbox.run(lambda: f"rate {get_rate()}")
    cli("mark", run.id, "fail", "--contains", "rate 4")
    assert blackbox.prove(run, 1, blackbox.Change("output", {"result": 4})).verdict == "proven"
    assert findings_of(run)["stale"] == []
    cli("mark", run.id, "undo")
    assert findings_of(run)["stale"] == ["the run's mark has changed"]


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (f"You sell tea.\n{BAD_RULE}\n", None),
        (f"You sell good tea.\n{BAD_RULE}\n", ("kept", 2)),
        (f"Hello.\r\nYou sell tea.\r\n{BAD_RULE}\r\n", ("moved", 3)),
        (f"{BAD_RULE}\nHello.\nHello again.\nYou sell tea.\n", ("moved", 1)),
        ("You sell tea.\nBe exact.\n", ("edited", 2)),
        ("", ("edited", 1)),
        (None, ("gone", 2)),
    ],
)
def test_a_cited_line_is_found_in_todays_file(tea, project, text, found):
    failed = record_tea(tea)
    (project / "prompt.md").unlink()
    if text is not None:
        (project / "prompt.md").write_bytes(text.encode())
    assert ProjectToday(failed, project.resolve()).find(Site("prompt.md", 2, BAD_RULE)) == found
