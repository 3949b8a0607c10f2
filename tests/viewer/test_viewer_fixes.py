import json
import os
import re
import subprocess
import time
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

import blackbox
from support.provider import Say, history
from support.screens import check_screens
from support.tea import patient_seller

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")]
SCRIPT = "tea shop #1/agent.py"
AGENT = """\
import sys

from openai import OpenAI

import blackbox


@blackbox.tool(effect="read")
def get_terms(kind):
    opening = "Loose leaves, picked by hand in spring and packed in a tin. " * (2 if kind == "green" else 0)
    return f"{opening}The price is 8 euros."


def answer(kind):
    client = blackbox.wrap(OpenAI())  # a neighbour of the fault
    terms = get_terms(kind)
    content = terms[:100]
    messages = [{"role": "user", "content": f"What does it cost? {content}"}]
    return client.chat.completions.create(model="gpt-4o-mini", messages=messages).choices[0].message.content


if __name__ == "__main__":
    blackbox.run(answer, sys.argv[1], expected="It costs 8 euros.")
"""


def clerk(body):
    price = re.search(r"\d+ euros", history(body)[-1]["content"])
    return Say(f"It costs {price[0]}." if price else "I do not know.")


@pytest.fixture
def cut(shell, provider):
    """The id of a run that failed because line 17 cuts a tool's result short. A run with a shorter one has passed."""
    provider.script = clerk
    shell.write(SCRIPT, AGENT)
    shell.record(SCRIPT, "black")
    shell.record(SCRIPT, "green")
    return blackbox.load("last").id


def test_from_a_failed_run_to_a_verified_fix(cut, serve, shell, each_page, project, provider):
    page, script = each_page, project / SCRIPT
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(f"{serve(env=shell.keys).page}#/runs/{cut}?tab=findings")
    diagnosis, fix, verification = (page.locator(f".card.{name}") for name in ("diagnosis", "fix", "verification"))
    page.get_by_label("Rule").fill("Be exact.")
    page.get_by_role("button", name="Diagnose").click()

    expect(diagnosis.locator("h2")).to_contain_text(f"Proven cause {SCRIPT}:17")
    expect(diagnosis.locator(".faulty")).to_have_text("17    content = terms[:100]")
    expect(diagnosis.locator(".listing")).to_contain_text("a neighbour of the fault")
    expect(diagnosis).to_contain_text("A trial passes if the output is “It costs 8 euros.”.")
    expect(page.locator(".chart title")).to_have_text([re.compile("recorded: 0 of"), re.compile("repair: 4 of 4")])
    expect(page.get_by_label("Rule")).to_have_value("Be exact.")
    opener = diagnosis.get_by_role("link", name="Open in editor")
    expect(opener).to_have_attribute("href", f"vscode://file{quote(str(script))}:17")
    page.get_by_label("Editor").select_option("PyCharm")
    expect(opener).to_have_attribute("href", f"pycharm://open?file={quote(str(script), safe='')}&line=17")

    page.get_by_role("button", name=re.compile(r"Write a fix.*model calls")).press("Enter")
    expect(fix.locator("h2")).to_contain_text("Verified patch")
    expect(fix.locator(".taken-out code")).to_have_text("content = terms[:100]")
    expect(fix.locator(".put-in code")).to_contain_text("content = terms")
    expect(fix).to_contain_text("Passing runs: 1 the same.")
    assert script.read_text() == AGENT

    # A second diagnosis is cut short, and then the server is started again.
    assert not blackbox.diagnose(cut, max_calls=0).causes
    page.goto("about:blank")
    server = serve(env=shell.keys)
    page.goto(f"{server.page}#/runs/{cut}?tab=findings")
    expect(diagnosis.locator("> h2")).to_contain_text("Proven cause")
    expect(diagnosis.locator(".later-attempt > p")).to_contain_text("the limit of 0 model calls was reached")
    expect(page.locator(".findings")).not_to_contain_text(re.compile("--max|`"))
    page.get_by_label("Editor").select_option("Cursor")
    page.reload()
    expect(opener).to_have_attribute("href", f"cursor://file{quote(str(script))}:17")
    check_screens(page, "fix-patch")

    with page.expect_download() as download:
        fix.get_by_role("button", name="Save patch").click()
    download.value.save_as(project / "fix.patch")
    fix.get_by_role("button", name="Copy patch").click()
    assert page.evaluate("navigator.clipboard.readText()") == (project / "fix.patch").read_text()
    subprocess.run(["git", "apply", "fix.patch"], cwd=project, check=True)
    expect(fix.locator("h2")).to_contain_text("Applied")
    expect(diagnosis.locator(".listing-note")).to_contain_text("this line has been changed or removed")
    expect(verification).to_contain_text(f"Edited since this run: {SCRIPT}.")

    provider.script = lambda body: (time.sleep(0.3), clerk(body))[1]
    page.get_by_role("button", name=re.compile(r"Verify my edit.*model calls")).click()
    expect(page.locator(".under-way .arm")).to_have_text(
        [re.compile(r"Repaired[1-5] of \d passed"), re.compile(r"Control0 of \d passed")]
    )
    expect(page.locator(".under-way")).to_be_in_viewport()
    expect(verification.locator("h2")).to_have_text(re.compile(r"Fixed\s+Your edit fixes this run"))
    expect(verification.locator(".arm strong")).to_have_text(["5 of 5 passed", "0 of 5 passed"])
    expect(verification.locator(".taken-out code")).to_have_text("content = terms[:100]")

    script.write_text(f"# One more line.\n{AGENT}")
    expect(verification.locator("h2")).to_contain_text("Stale")
    expect(diagnosis.locator(".listing-note")).to_contain_text("this line has moved to line 18")
    expect(opener).to_have_attribute("href", re.compile(r"agent\.py:18$"))
    verification.locator("h2").scroll_into_view_if_needed()
    check_screens(page, "fix-verified")

    exported = server.get(f"/api/runs/{cut}/export").text
    assert "neighbour of the fault" not in exported and str(project) not in exported
    (project / "run.html").write_text(exported, "utf-8")
    page.goto(f"{(project / 'run.html').as_uri()}#/runs/{cut}?tab=findings")
    expect(diagnosis.locator(".listing-line")).to_have_text(["17content = terms[:100]"])
    expect(fix.locator(".listing-line")).to_have_count(2)
    expect(verification.locator("h2")).to_have_text("Stale An earlier edit fixes this run")
    expect(page.locator("a.site[href], .findings button:has(small)")).to_have_count(0)
    verification.get_by_role("link", name="see one").first.click()
    expect(page.locator(".ending .badge")).to_have_text(["failed", "passed"])


def test_an_edit_that_is_refuted_or_breaks_a_passing_run_says_so(tea, serve, page):
    agent = tea.load()
    passing, failed = (blackbox.run(agent.sell, kind, check=agent.is_right) for kind in ("black", "green"))
    page.goto(f"{serve().page}#/runs/{failed.id}?tab=findings")
    card = page.locator(".card.verification")
    page.get_by_role("button", name="Verify my edit").click()
    expect(card).to_contain_text("At the last attempt, nothing that the run rested on has changed since.")
    tea.edit("tea_agent.py", "answer.strip()", "answer.strip().lower()")
    blackbox.verify(failed)
    expect(card.locator("h2")).to_have_text(re.compile(r"Refuted\s+Your edit does not fix this run"))
    tea.edit("prompt.md", "Always add one for luck.", "Overcharge for black.")
    blackbox.verify(failed)
    expect(card.locator("h2")).to_contain_text("Your edit fixes this run, but breaks 1 passing run")
    expect(card.locator(".passing-run")).to_contain_text(f"Regressed {passing.id}")
    expect(card).to_contain_text("A trial passes if the function is_right accepts the run.")
    check_screens(page, "fix-regressed")


def test_a_ranking_reads_as_one_and_a_cause_without_a_line_leads_to_its_tool(tea, serve, page, provider):
    provider.script = patient_seller
    tea.edit("prompt.md", "Always add one for luck.", "")
    tea.edit("tea_tools.py", "price * CUPS", 'price * CUPS + int(os.environ.get("DRIFT", 0))')
    tea.edit("tea_tools.py", "import json", "import json, os")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DRIFT", "5")
        failed = blackbox.run(tea.load().sell, "green", expected="8")
    blackbox.diagnose(failed, rank_only=True)
    page.goto(f"{serve().page}#/runs/{failed.id}?tab=findings")
    card = page.locator(".card.diagnosis")
    expect(card.locator("h2")).to_have_text("Ranking Suspects, likeliest first")
    expect(card.locator(".badge.warn, .badge.bad, .error")).to_have_count(0)
    check_screens(page, "fix-ranking")
    blackbox.diagnose(failed)
    expect(card.locator("h2")).to_have_text("Proven cause step 2 (get_price)")
    expect(card.locator(".cited")).to_contain_text("def get_price(kind):")
    expect(card.get_by_role("link", name="tea_agent.py:21")).to_have_attribute("href", re.compile("^vscode://"))
    check_screens(page, "fix-no-line")
    card.get_by_role("link", name="step 2 (get_price)").first.click()
    expect(page.locator(".cause-summary")).to_contain_text("A bad tool result.")


def test_the_cells_of_an_exported_crash_test_open_their_runs(cli, each_page, project):
    get_rate = blackbox.tool(lambda day: {"day": day, "rate": 3}, name="get_rate")
    page, passing = each_page, blackbox.run(lambda: get_rate("Mon")["rate"] + get_rate("Tue")["rate"], expected=6)
    report = blackbox.crash_test(passing)
    assert cli("export", passing.id, "--format", "html", "-o", "run.html").code == 0
    assert (project / "run.html").stat().st_size < 2_000_000
    assert __file__ not in (project / "run.html").read_text("utf-8")
    page.goto(f"{(project / 'run.html').as_uri()}#/runs/{passing.id}?tab=findings")
    expect(page.locator(".faults a")).to_have_count(len(report.cells))
    assert len(report.cells) > 12
    check_screens(page, "crash-test-exported")
    page.locator(".faults a", has_text="silent").last.click()
    expect(page.locator(".ending .badge")).to_have_text(["passed", "failed"])


def test_an_imported_run_names_no_path_and_its_bundle_holds_no_diff(cut, serve, shell, cli, project, monkeypatch):
    for name, value in shell.keys.items():
        monkeypatch.setenv(name, value)
    assert "a neighbour of the fault" in blackbox.fix(cut).patch
    assert cli("export", cut, "-o", "run.bundle").code == 0
    monkeypatch.setenv("BLACKBOX_DIR", str(project / "elsewhere"))
    assert cli("import", "run.bundle").code == 0
    assert "neighbour" not in json.dumps(blackbox.load(cut).annotations)
    server = serve()
    answer = server.get(f"/api/runs/{cut}/project").json()
    assert answer["root"] is None and answer["excerpts"] == {f"{SCRIPT}:17": []}
    assert "-    content = terms[:100]\n" in server.get(f"/api/runs/{cut}/findings").json()["fix"]["patch"]
