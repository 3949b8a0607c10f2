import json
import re
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from playwright.sync_api import expect

import blackbox
from support.provider import Say
from support.screens import check_screens

pytestmark = pytest.mark.slow
NASTY = "</script><img src=x onerror=document.title='owned'><script>document.title='owned'</script> [a](javascript:1)"


def test_from_the_demos_failure_through_a_fork_to_a_proof(failed, serve, page, project):
    page.goto(serve().page)
    expect(page.locator(".row")).to_contain_text("failed")
    assert "token" not in page.url
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.locator(".step")).to_have_count(7)
    for _ in range(5):
        page.keyboard.press("j")
    expect(page).to_have_url(re.compile(f"{failed}\\?step=6$"))
    page.reload()
    page.locator(".chip", has_text="14").click()
    expect(page.locator(".step", has_text="first appears here")).to_have_attribute("data-step", "4")
    expect(page.locator(".links .near")).to_have_count(3)
    expect(page.locator(".detail h2")).to_have_text("Step 4 get_refund_policy")
    page.keyboard.press("e")
    area = page.get_by_label("The change")
    area.fill(area.input_value() + ",")
    page.get_by_role("button", name="Fork from here").click()
    expect(page.locator(".editor .error")).to_contain_text("not valid JSON")
    area.fill('{"return_days": 30, "id": 9007199254740993}')
    page.keyboard.press("Control+Enter")
    expect(page.locator(".savings")).to_contain_text("3steps reused")
    expect(page.locator(".ending .badge")).to_have_text(["failed", "passed"])
    expect(page.locator(".step.reused")).to_have_count(3)
    check_screens(page, "compare")
    assert blackbox.load("last").step(4).output["result"]["id"] == 9007199254740993
    page.get_by_role("button", name=re.compile(r"Prove this change.*model calls, \$0")).click()
    expect(page.locator(".card h2").first).to_contain_text("Proven A change of the output at step 4")
    expect(page.locator(".arm strong")).to_have_text(["5 of 5 passed", "0 of 5 passed"])
    page.get_by_role("button", name="Diagnose").click()
    expect(page.locator(".card h2").first).to_contain_text("Proven cause step 4")
    expect(page.locator(".chart text.cause").first).to_have_text("4")
    page.keyboard.press("3")
    expect(page.locator(".tree li")).to_have_count(2)
    check_screens(page, "forks")
    with page.expect_download() as download:
        page.get_by_role("button", name="Export").click()
    download.value.save_as(project / "run.html")
    page.goto((project / "run.html").as_uri())
    expect(page.locator(".step", has_text="proven cause")).to_contain_text("get_refund_policy")
    page.keyboard.press("2")
    page.get_by_role("link", name="see one").first.click()
    expect(page.locator(".ending .badge")).to_have_text(["failed", "passed"])
    expect(page.get_by_role("button", name="Replay")).to_have_count(0)


def test_the_list_starts_empty_and_follows_the_store(serve, page, shop):
    page.goto(serve().page)
    expect(page.locator(".empty")).to_contain_text("blackbox demo")
    page.keyboard.press("?")
    check_screens(page, "empty-with-keys")
    page.keyboard.press("Escape")
    passing = shop.run()
    expect(page.locator(".row")).to_have_count(1)
    chat = [{"role": "user", "content": "Where is my parcel?"}, {"role": "assistant", "content": "In Pune."}]
    page.evaluate(
        """text => { const dataTransfer = new DataTransfer(); dataTransfer.items.add(new File([text], "parcels.json"));
        dispatchEvent(new DragEvent("drop", {dataTransfer})) }""",
        json.dumps({"messages": chat}),
    )
    expect(page.locator(".row strong")).to_have_text(["parcels", "agent"])
    page.get_by_label("Search").fill("pune")
    expect(page.locator(".row strong")).to_have_text(["parcels"])
    page.reload()
    expect(page.locator(".row strong")).to_have_text(["parcels"])
    shop.always = {"get_rate": {"rate": 7}}
    failure = shop.run()
    page.get_by_role("link", name="Patterns").click()
    expect(page.locator(".card")).to_contain_text("get_price → get_rate")
    page.get_by_role("link", name="Ask").click()
    page.get_by_role("button", name="Why did last night").click()
    page.locator(".citations a").click()
    expect(page.locator(".head")).to_contain_text(failure.id)
    shop.always = {}
    blackbox.fleet(failure, rule="Be exact.", max_calls=6)
    blackbox.crash_test(passing, steps=[4], faults=["wrong_value", "hidden_instruction"])
    page.get_by_role("link", name="Findings").click()
    expect(page.locator(".card h2").first).to_have_text("One fix for many Inconclusive")
    page.goto(page.url.replace(failure.id, passing.id))
    expect(page.locator(".faults .badge")).to_have_text(["silent", "ok"])
    page.get_by_role("link", name="API").click()
    expect(page.locator(".route", has_text="/fork")).to_contain_text("stubs")


def test_recorded_text_stays_text_and_concurrency_shows(serve, page, ask, provider, cli, project):
    together = Barrier(3)
    provider.script = lambda body: (together.wait(10), Say(NASTY))[1]
    (project / "files").mkdir()
    write = blackbox.tool(lambda text: (project / "files" / "a.html").write_text(text), name="write_file")

    def agent():
        with ThreadPoolExecutor(3) as pool:
            write(*{*pool.map(ask, [NASTY, "b", "c"])})
        raise ValueError(NASTY + "\ud800\u202e")

    run = blackbox.run(agent, name=NASTY, workspace="files")
    assert cli("export", run.id, "--format", "html", "-o", "run.html").code == 0
    for address in (f"{serve().page}#/runs/{run.id}", (project / "run.html").as_uri()):
        page.goto(address)
        expect(page.locator("h1")).to_contain_text(NASTY)
        expect(page.locator(".ending")).to_contain_text("\\u202e")
        expect(page.locator("canvas")).to_have_attribute("aria-label", "Timeline of 4 steps, at most 3 at once")
        page.locator('[data-step="4"]').click()
        expect(page.locator(".section.file .added")).to_have_text(f"+{NASTY}")
        assert page.locator("main img, main script, main a[href^=java]").count() == 0 and page.title() != "owned"
        with pytest.raises(Exception, match="Trusted"):
            page.evaluate("document.body.innerHTML = '<b>'")
    page.problems[:] = [text for text in page.problems if "Trusted" not in text]


def test_escape_empties_the_search_box_and_drops_its_filter(serve, page):
    for name in ("apples", "pears"):
        blackbox.run(lambda fruit: fruit, name, name=name)
    page.goto(serve().page)
    search = page.get_by_label("Search")
    search.fill("apples")
    expect(page.locator(".row strong")).to_have_text(["apples"])
    search.press("Escape")
    expect(search).to_have_value("")
    expect(search).not_to_be_focused()
    expect(page.locator(".row strong")).to_have_text(["pears", "apples"])
    assert "search" not in page.url


def test_a_failed_job_opens_the_options_which_can_choose_the_sandbox(serve, page):
    run = blackbox.run(lambda: "no other process can find this agent")
    page.goto(f"{serve().page}#/runs/{run.id}")
    sandbox, replay = page.get_by_label("Sandbox"), page.get_by_role("button", name="Replay")
    expect(replay).to_be_visible()
    expect(sandbox).to_be_hidden()
    for choice, options in (("", {}), ("yes", {"sandbox": True}), ("no", {"sandbox": False})):
        if choice:
            sandbox.select_option(choice)
        with page.expect_response("**/replay") as response:
            replay.click()
        assert (response.value.status, response.value.request.post_data_json) == (202, options)
        expect(page.locator(".job.ended.bad")).to_be_visible()
        expect(sandbox).to_be_visible()
