import asyncio
import itertools
import os

import pytest

import blackbox
from blackbox.causes import TrialLimits, versions
from blackbox.causes.trials import Trials
from blackbox.causes.version_hosts import BrokenSource, VersionHosts
from blackbox.fixing.verify import verify_runs
from blackbox.runner.spec import RerunSpec
from blackbox.source.patch import SourcePatch, Tree
from blackbox.trace.run import Trace
from blackbox_cli.render.verification import print_diff
from support.provider import Say
from support.tea import BAD_RULE, seller

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")]
APP = """
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

import blackbox
from tea_agent import sell


def answer(request):
    return PlainTextResponse(sell(request.path_params["kind"]))


app = blackbox.ASGIMiddleware(Starlette(routes=[Route("/{kind}", answer)]))
"""


@pytest.fixture
def record(tea):
    agent = tea.load()
    return lambda kind: blackbox.run(agent.sell, kind, check=agent.is_right)


def counts(found):
    return found.verdict, str(found.repaired), str(found.control)


def test_a_fix_is_proven_from_the_process_that_has_the_old_code(tea, record, provider, cli):
    passing, failed = record("black"), record("green")
    tea.edit("prompt.md", BAD_RULE, "Be exact.")
    updates = []
    found = blackbox.verify(failed, progress=updates.append)
    assert counts(found) == ("proven", "5 of 5", "0 of 5") and found.ok
    assert (found.changed, found.regressions, found.unchecked) == (["prompt.md"], [], [])
    assert [(one.run, one.status) for one in found.passing] == [(passing.id, "still_passes")]
    assert found.live_model_calls == len(provider.requests) - 4 == 12 and updates[0].model_calls == (10, 82)
    assert tea.orders == ["black", "green"]
    assert f"The change fixes run {failed.id}" in cli("show", failed.id).out
    tea.edit("prompt.md", "Be exact.", "Guess.")
    assert cli("show", failed.id, "--json").json["verification"]["stale"]


def test_an_edit_that_only_re_rolls_the_model_is_not_proven(tea, record, provider):
    slips = iter([Say("1")])
    provider.script = lambda body: seller(body) if len(body["messages"]) == 1 else next(slips, seller(body))
    failed = record("black")
    tea.edit("prompt.md", "You sell tea.", "You sell fine tea.")
    assert blackbox.verify(failed, min_gain=0.5).verdict == "not_reproduced"


def test_an_edit_of_a_tool_gains_nothing_from_a_world_that_has_been_put_right(tea, monkeypatch):
    tea.edit("tea_tools.py", "price * CUPS", "price * CUPS + len(__import__('os').getenv('GLITCH', ''))")
    monkeypatch.setenv("GLITCH", "x")
    failed = blackbox.run(tea.load().sell, "black", expected="6")
    monkeypatch.delenv("GLITCH")
    tea.edit("tea_tools.py", "price * CUPS", "CUPS * price")
    assert blackbox.verify(failed, min_gain=0.5).verdict == "not_reproduced"


def test_no_change_and_one_that_the_run_never_meets_cost_nothing(tea, record, provider, cli):
    failed = record("green")
    assert "nothing that the run rested on has changed" in cli("verify", failed.id).out
    tea.edit("tea_agent.py", '"green": "8"', '"green": "9"')
    ran = cli("verify", failed.id, "--json")
    assert (ran.code, ran.json["verdict"], ran.json["changed"]) == (1, "refuted", ["tea_agent.py"])
    assert "The change reaches the check" in ran.json["notes"][0]
    assert len(provider.requests) == 2 and "does not fix" in cli("show", failed.id).out


def test_a_fix_that_breaks_a_pin_is_caught_and_reported_in_markdown(tea, record, cli):
    passing, failed = record("black"), record("green")
    assert cli("ci", "pin", passing.id).code == cli("rm", passing.id).code == 0
    tea.edit("prompt.md", BAD_RULE, "Overcharge for black ``` @all")
    ran = cli("verify", failed.id, "--markdown")
    assert ran.code == 1 and "but breaks 1 passing run" in ran.out
    assert "0 of 5 with the change, and 5 of 5 without" in ran.out and "````diff" in ran.out
    assert blackbox.load(failed.id).to_json()["verification"]["regressions"] == [passing.id]


def test_a_flaky_run_is_no_regression(tea, record, provider):
    passing, failed = record("black"), record("green")
    luck = itertools.cycle([False, False, True, True, True, True, True, True])
    provider.script = lambda body: Say("1") if "black" in str(body) and not next(luck) else seller(body)
    tea.edit("prompt.md", BAD_RULE, "Be exact.")
    found = blackbox.verify(failed, jobs=1)
    assert found.ok and [(one.run, one.status) for one in found.passing] == [(passing.id, "no_worse")]


def test_a_fix_is_blamed_for_a_run_that_the_bug_broke_in_another_way(tea, shell, cli):
    def record(kind):
        shell.python("tea_agent.py", kind)
        return blackbox.load("last")

    passing = record("black")
    tea.edit("tea_agent.py", "answer.strip()", "answer.strip() + ' cups'")
    failed = record("green")
    tea.edit("tea_agent.py", " + ' cups'", "")
    tea.edit("prompt.md", BAD_RULE, "Overcharge for black")
    assert cli("verify", failed.id, "--json").json["regressions"] == [passing.id]


def test_a_limit_names_what_was_not_checked_and_the_next_call_goes_on(tea, record):
    passing, failed = record("black"), record("green")
    tea.edit("prompt.md", BAD_RULE, "Be exact.")
    found = blackbox.verify(failed, max_calls=10)
    assert (found.verdict, found.unchecked, found.finished) == ("proven", [passing.id], False)
    again = asyncio.run(blackbox.averify(failed))
    assert (again.verdict, again.unchecked, again.live_model_calls) == ("proven", [], 2)


def test_a_pattern_says_how_many_failures_are_fixed_with_no_model(tea, cli, provider):
    agent = tea.load()
    runs = [blackbox.run(agent.sell, "green", expected=wanted) for wanted in ("8", "7")]
    tea.edit("tea_agent.py", "answer.strip()", "str(price)")
    ran = cli("verify", "--pattern", cli("patterns", "--json").json[0]["id"])
    assert ran.code == 1 and "The change fixes 1 of 2 failed runs" in ran.out and len(provider.requests) == 4
    assert blackbox.load(runs[0].id).to_json()["verification"]["exact"]


def test_a_changed_write_is_held_and_never_served(tea, record):
    failed = record("green")
    tea.edit("prompt.md", BAD_RULE, "Be exact.")
    tea.edit("tea_tools.py", "kind + ", "kind.upper() + ")
    held = blackbox.verify(failed)
    assert held.verdict == "inconclusive" and "`write_order` was held" in held.reason
    stubbed = blackbox.verify(failed, stubs={"write_order": "ordered"})
    assert (stubbed.verdict, stubbed.stubs, tea.orders) == ("proven", ["write_order"], ["green"])


def test_a_check_in_a_file_of_its_own_is_the_recorded_one(tea, shell, cli):
    shell.write("grade.sh", 'test "$BLACKBOX_OUTPUT" = "8\n"\n')
    shell.blackbox("record", "--check", "sh grade.sh", "--", "python", "tea_agent.py", "print")
    shell.write("grade.sh", "true\n")
    tea.edit("tea_agent.py", "answer.strip()", "answer + '!'")
    assert counts(blackbox.verify("last")) == ("refuted", "0 of 1", "0 of 1")


def test_what_cannot_be_verified_is_refused(tea, record, cli):
    passing, failed = record("black"), record("green")
    cli("verify").refused("Give the failed run")
    cli("verify", passing.id).refused("nothing to fix")
    cli("verify", "--pattern", "zz").refused("No pattern")
    cli("verify", failed.id, "--no-sandbox").refused("--no-sandbox")


@pytest.mark.parametrize(("name", "verdict"), [("settings.json", "refuted"), ("answers.csv", "inconclusive")])
def test_answers_that_the_check_reads_from_a_file_gain_nothing(tea, name, verdict):
    (tea.folder / name).write_text("8")
    tea.edit("tea_agent.py", 'ANSWERS[trace.steps[1].input["kind"]]', f"Path({name!r}).read_text()")
    failed = blackbox.run(tea.load().sell, "green", check=tea.load().is_right)
    (tea.folder / name).write_text("9!")
    tea.edit("tea_agent.py", "answer.strip()", "answer + '!'")
    found = blackbox.verify(failed)
    assert found.verdict == verdict, found.reason


def test_a_patch_that_is_not_on_the_disk_is_verified_and_not_stored(tea, record):
    failed = record("green")
    patch = SourcePatch({"tea_agent.py": tea.edited("tea_agent.py", "answer.strip()", "str(price)")})
    found = verify_runs([failed], RerunSpec(), TrialLimits(), patch=patch)
    assert found.ok and "+    return str(price)" in found.diff and not blackbox.load(failed.id).annotations


def test_a_tool_that_reaches_a_changed_method_is_executed(tea):
    till = "class Till:\n    def total(self, price):\n        return price * 3\n\n\ndef scaled(price, till=Till()):\n"
    tea.edit("tea_tools.py", "def scaled(price):\n    return price * CUPS", till + "    return till.total(price)")
    failed = blackbox.run(tea.load().sell, "black", expected="6")
    tea.edit("tea_tools.py", "price * 3", "price * 2")
    found = blackbox.verify(failed)
    assert found.verdict == "proven", found.to_json()


def test_a_service_is_verified_from_the_process_that_served_it(tea, shell):
    shell.write("tea_app.py", APP)
    tea.load()
    from starlette.testclient import TestClient
    from tea_app import app

    assert TestClient(app).get("/green").text == "9"
    tea.edit("tea_agent.py", "answer.strip()", "str(price)")
    assert blackbox.verify("last", contains="8").verdict == "proven"


def test_a_workspace_that_holds_the_source_gets_each_version(tea):
    tea.edit("tea_agent.py", '"content": PROMPT', '"content": Path("prompt.md").read_text()')
    failed = blackbox.run(tea.load().sell, "green", expected="8", workspace=".")
    tea.edit("prompt.md", BAD_RULE, "Be exact.")
    assert counts(blackbox.verify(failed)) == ("proven", "5 of 5", "0 of 5") and tea.orders == ["green"]


def test_an_object_gets_todays_code_unless_it_would_be_built_otherwise(tea):
    seller = "class Seller:\n    def __init__(self):\n        self.kind = 'black'\n\n    def sell(self):\n"
    tea.edit("tea_agent.py", "def is_right", seller + "        return sell(self.kind)\n\n\ndef is_right")
    failed = blackbox.run(tea.load().Seller().sell, expected="3")
    tea.edit("tea_tools.py", "CUPS = 2", "CUPS = 1")
    found = blackbox.verify(failed)
    assert found.verdict == "proven", found.to_json()
    tea.edit("tea_agent.py", "'black'", "'green'")
    with pytest.raises(blackbox.UsageError, match="what its `Seller` was built from"):
        blackbox.verify(failed)


def test_bytecode_of_the_same_second_and_size_is_not_taken_for_the_edit(tea, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", False)
    failed = blackbox.run(tea.load().sell, "black", expected="3")
    saved = os.stat("tea_tools.py")
    tea.edit("tea_tools.py", "CUPS = 2", "CUPS = 1")
    os.utime("tea_tools.py", ns=(saved.st_atime_ns, saved.st_mtime_ns))
    found = blackbox.verify(failed)
    assert found.verdict == "proven", found.to_json()


@pytest.mark.parametrize(
    ("code", "verdict"),
    [
        ("import nothing_of_that_name", "refuted"),
        ("__import__('os')._exit(9)", "inconclusive"),
        ("import json, os, urllib.request; urllib.request.urlopen(os.environ['OPENAI_BASE_URL'])", "inconclusive"),
    ],
)
def test_a_change_that_does_not_load_costs_nothing(tea, record, code, verdict):
    failed = record("green")
    tea.edit("tea_tools.py", "import json", code)
    found = blackbox.verify(failed)
    assert (found.verdict, found.live_model_calls) == (verdict, 0)


def test_an_edit_that_never_passes_is_refuted_without_a_control(tea, record, cli):
    failed = record("green")
    tea.edit("prompt.md", "You sell tea.", "You sell fine tea.")
    cut = blackbox.verify(failed, max_calls=3, jobs=1)
    assert (counts(cut), cut.finished) == (("inconclusive", "0 of 3", "0 of 0"), False)
    found = blackbox.verify(failed)
    assert (counts(found), found.live_model_calls) == (("refuted", "0 of 16", "0 of 0"), 13)
    assert "0 of 16 passed" in (shown := cli("show", failed.id).out) and "0 of 0" not in shown


def test_kept_trials_are_dropped_once_a_file_that_the_change_brings_in_is_edited(tea, record):
    failed = record("green")
    tea.edit("tea_agent.py", "prompt.md", "new.md")
    (tea.folder / "new.md").write_text("Be exact.")
    assert str(blackbox.verify(failed, max_calls=2, jobs=1).repaired) == "1 of 1"
    (tea.folder / "new.md").write_text(BAD_RULE)
    found = blackbox.verify(failed, max_calls=2, jobs=1)
    assert str(found.repaired) == "0 of 2" and "With the change, the run also uses new.md." in found.notes


@pytest.mark.parametrize(("failures", "verdict"), [(1, "proven"), (9, "inconclusive")])
def test_a_machine_that_fails_to_load_the_source_refutes_no_fix(tea, record, monkeypatch, failures, verdict):
    failed = record("green")
    tea.edit("tea_agent.py", "answer.strip()", "str(price)")
    start, starts = VersionHosts._start, itertools.count()

    def start_on_a_full_machine(*arguments):
        if next(starts) < failures:
            raise BrokenSource("loading it raised MemoryError")
        return start(*arguments)

    monkeypatch.setattr(VersionHosts, "_start", start_on_a_full_machine)
    found = blackbox.verify(failed)
    assert (found.verdict, found.finished) == (verdict, verdict == "proven")


def test_one_exact_trial_that_fails_by_mishap_refutes_no_fix(tea, record, monkeypatch):
    failed = record("green")
    tea.edit("tea_agent.py", "answer.strip()", "str(price)")
    keep = Trials._keep

    def fail_the_first(trials, job, index, outcome):
        outcome.passed &= index > 0
        keep(trials, job, index, outcome)

    monkeypatch.setattr(Trials, "_keep", fail_the_first)
    assert blackbox.verify(failed).verdict == "inconclusive"


def test_a_survey_that_ends_early_hides_no_changed_write(tea, monkeypatch):
    failed = blackbox.run(tea.load().sell, "green", expected="8")
    tea.edit("tea_tools.py", "kind + ", "kind.upper() + ")
    monkeypatch.setattr(versions, "survey", lambda trials, source: Trace())
    assert "`write_order` was held" in blackbox.verify(failed).notes[-1]


def test_an_edit_that_keeps_the_files_time_is_seen_in_a_tool(tea):
    failed = blackbox.run(tea.load().sell, "green", expected="8")
    saved = os.stat("tea_tools.py")
    tea.edit("tea_tools.py", "kind + ", "kind.upper() + ")
    os.utime("tea_tools.py", ns=(saved.st_atime_ns, saved.st_mtime_ns))
    assert "`write_order` was held" in blackbox.verify(failed).notes[-1]


def test_the_report_names_a_removed_file_and_shows_a_removed_comment_of_sql(tea, capsys):
    (tea.folder / "a.sql").write_text("-- old\nSELECT 1\n")
    print_diff(SourcePatch({"a.sql": "SELECT 1\n", "prices.json": None}).diff(Tree(tea.folder)))
    shown = [line.strip() for line in capsys.readouterr().out.splitlines()]
    assert shown == ["a.sql", "--- old", "prices.json", '-{"green": 4, "black": 3}']


def test_an_answer_that_is_given_to_verify_is_flagged_in_the_code(tea):
    failed = blackbox.run(tea.load().sell, "green")
    tea.edit("tea_agent.py", "answer.strip()", "'eight pounds' if kind == 'green' else answer")
    assert [flag["file"] for flag in blackbox.verify(failed, expected="eight pounds").flags] == ["tea_agent.py"]


def test_an_agent_whose_module_cannot_be_loaded_anew_is_not_run_with_its_old_prompt(tea, record):
    failed = record("green")
    tea.unload()
    tea.edit("prompt.md", BAD_RULE, "Be exact.")
    with pytest.raises(blackbox.UsageError, match="not among this process's imported modules"):
        blackbox.verify(failed)


def test_a_run_rests_on_the_answers_that_its_own_check_read(tea):
    answers = tea.folder / "settings.json"
    answers.write_text("7")
    tea.edit("tea_agent.py", 'ANSWERS[trace.steps[1].input["kind"]]', 'Path("settings.json").read_text()')
    agent = tea.load()
    blackbox.run(agent.sell, "green", check=agent.is_right)
    answers.write_text("8")
    failed = blackbox.run(agent.sell, "green", check=agent.is_right)
    tea.edit("tea_agent.py", "answer.strip()", "str(price)")
    found = blackbox.verify(failed)
    assert (found.verdict, found.changed) == ("proven", ["tea_agent.py"])
