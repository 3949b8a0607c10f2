"""Starting and watching jobs in a browser: the header, the options, the editor and marking."""

import json
import re

import pytest
from playwright.sync_api import expect

import blackbox
from blackbox.store import Store
from support.desk import Desk
from support.screens import check_screens

pytestmark = pytest.mark.slow


def header_button(page, name):
    """Return one of the header's buttons, opening the menu if a narrow screen keeps it there."""
    expect(page.locator(".options-button")).to_be_visible()
    found = page.locator(".head").get_by_role("button", name=re.compile(f"^{name}"))
    if not found.is_visible():
        page.get_by_role("button", name="More actions").click()
    return found


def places(page):
    return [one.bounding_box() for one in page.locator(".head-actions > button:visible, .tabs").all()]


def check_once(page, name):
    """Check every screen, which one of a test's two runs is enough for."""
    if page.screen[0] == "wide":
        check_screens(page, name)


def test_a_limit_is_kept_and_a_double_click_starts_one_job(shell, provider, serve, each_page):
    page, desk, server = each_page, Desk(shell, provider), serve(env=shell.keys)
    page.goto(f"{server.page}#/runs/{desk.run}")
    diagnose, options = header_button(page, "Diagnose"), header_button(page, "Options")
    expect(diagnose).to_contain_text("calls, ")
    assert page.locator(".head").bounding_box()["height"] < 110
    before = places(page)

    options.click()
    limit = page.get_by_label("Spend at most")
    limit.fill("1,50")
    diagnose.click()
    expect(page.locator(".job.bad")).to_contain_text("Nothing was started")
    expect(limit).to_be_focused()
    assert server.get("/api/jobs").json() == []
    limit.fill("0.50")
    page.get_by_label("Write tools that may really run").fill("send_email")
    check_once(page, "options")
    page.reload()
    expect(limit).to_have_value("0.50")
    limit.press("Escape")
    expect(options).to_be_focused()
    page.get_by_role("link", name="Patterns").click()
    page.go_back()
    expect(limit).to_be_hidden()
    expect(page.locator(".options-warning")).to_contain_text("send_email may really run")
    page.get_by_role("button", name="Turn off").click()
    expect(options).to_contain_text("limit $0.50")

    desk.gate.clear()
    diagnose.dblclick()
    diagnose.press("Enter")
    card = page.locator(".job:has(progress)")
    expect(card).to_contain_text("limit $0.50")
    expect(card).to_be_in_viewport(ratio=1)
    assert places(page) == before
    check_once(page, "job")
    other_tab = page.context.new_page()
    other_tab.goto(page.url.replace("/#", f"/?{server.page.partition('?')[2]}#"))
    expect(header_button(other_tab, "Options")).to_contain_text("limit $0.50")
    expect(header_button(other_tab, "Diagnose")).to_be_disabled()
    other_tab.close()

    page.context.set_offline(True)
    expect(card).to_contain_text("may still be running")
    page.context.set_offline(False)
    desk.gate.set()
    expect(page).to_have_url(re.compile("tab=findings"))
    expect(diagnose).to_be_enabled()
    assert [(job["status"], job["max_cost"]) for job in server.get("/api/jobs").json()] == [("done", 0.5)]
    page.problems[:] = [text for text in page.problems if "ERR_INTERNET_DISCONNECTED" not in text]


def test_a_mark_gives_the_check_and_a_draft_survives_until_it_is_forked_once(shell, provider, serve, each_page):
    page, desk, server = each_page, Desk(shell, provider, checked=False), serve(env=shell.keys)
    page.goto(f"{server.page}#/runs/{desk.run}")
    header_button(page, "Rank").click()
    expect(page.locator(".body")).to_contain_text("get_policy")
    expect(page).to_have_url(re.compile("tab=findings"))
    assert len(provider.requests) == 1

    contains, outcome = page.get_by_label("What would a passing output contain?"), page.locator("h1 .badge")
    header_button(page, "Mark").press("Enter")
    contains.fill("14 days")
    contains.press("Enter")
    expect(page.locator(".job.warn")).to_contain_text("this very run would pass")
    header_button(page, "Mark").click()
    expect(contains).to_have_value("14 days")
    check_once(page, "mark")
    contains.fill("30 days")
    page.get_by_role("button", name="Save").dblclick()
    expect(page.locator(".job.ended")).to_have_text(re.compile("A pass contains 30 days"))
    expect(outcome).to_have_text("failed")

    page.goto(f"{server.page}#/runs/{desk.run}?step=1&pane=edit")
    change = page.get_by_label("The change")
    change.fill('"30 days"')
    page.get_by_role("button", name="Error", exact=True).click()
    change.fill("timed out")
    page.reload()
    expect(change).to_have_value("timed out")
    page.get_by_role("button", name="Result", exact=True).click()
    expect(change).to_have_value('"30 days"')
    for _ in range(3):
        change.press("Control+Enter")
    expect(page.locator(".job:has(progress)")).to_be_in_viewport(ratio=1)
    expect(outcome).to_have_text("passed")
    assert len(Store().runs(parent=desk.run)) == 1
    page.go_back()
    expect(change).to_have_value('"30 days"')

    header_button(page, "Mark").click()
    page.get_by_role("button", name="Undo the mark").click()
    expect(outcome).to_have_text("done")
    with page.expect_response("**/prove"):
        page.get_by_role("button", name="Prove").click()
    error = page.locator(".job.bad")
    expect(error).to_contain_text("has no check, so there can be no verdict. Say what a pass would contain with Mark")
    expect(error).to_be_in_viewport(ratio=1)
    error.get_by_role("link", name="Passes if the output contains").click()
    expect(page.get_by_role("textbox", name="Passes if the output contains")).to_be_focused()
    check_once(page, "job-error")


def test_a_divergence_links_to_its_step_and_the_header_says_only_what_is_known(shell, provider, serve, page, project):
    desk, server = Desk(shell, provider), serve()
    shell.write("desk.py", desk.source.replace('"returns"', "9007199254740993"))
    page.goto(f"{server.page}#/runs/{desk.run}")
    header_button(page, "Replay").click()
    message = page.locator(".job.warn")
    expect(message.locator(".side code")).to_have_text(['"returns"', "9007199254740993"])
    assert not re.search("`|--", message.inner_text())
    check_screens(page, "divergence")
    message.get_by_role("link", name="step 1").first.click()
    expect(page).to_have_url(re.compile("step=1"))

    chat = [{"role": "user", "content": "Where is my parcel? " * 9}, {"role": "assistant", "content": "In Pune."}]
    (project / "parcels.json").write_text(json.dumps({"messages": chat}))
    shell.blackbox("import", "parcels.json")
    imported = blackbox.load("last").id
    page.goto(f"{server.page}#/runs/{imported}")
    expect(page.locator("h1")).to_have_text(re.compile("^Where is my parcel.* parcels "))
    expect(page.locator(".head-facts")).to_have_text(f"{imported} · imported, replayable · 1 model call · 0 tool calls")
    expect(header_button(page, "Diagnose")).to_contain_text("price unknown")
    check_screens(page, "imported-header")

    labelled = blackbox.run(lambda: blackbox.label(session="chat-7", user="asha", tags=["beta"]))
    page.goto(f"{server.page}#/runs/{labelled.id}")
    expect(page.locator(".head-facts")).to_contain_text("session chat-7 · user asha · beta")
