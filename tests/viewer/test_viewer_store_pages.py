import json
import re

import pytest
from playwright.sync_api import expect

import blackbox
from support.provider import Say
from support.samples import lines, saved, says, user
from support.screens import check_screens

pytestmark = pytest.mark.slow
SCROLL_TOP = "document.querySelector('main').scrollTop"


def record(name, passed=None):
    check = None if passed is None else lambda run: passed
    return blackbox.run(lambda word: word, name, name=name, check=check)


def import_chats(cli, number, *flags):
    chats = [{"messages": [user(f"Where is parcel {n} now?"), says("In Pune.")]} for n in range(number)]
    return cli("import", saved(lines(chats), "support.jsonl"), *flags, "--json").json


def only_once(page):
    """Say whether to check the screens, which covers both widths and both themes by itself."""
    return page.screen[0] == "wide"


def test_the_list_finds_a_run_and_shows_every_filter(serve, each_page, cli):
    page, server = each_page, serve()
    import_chats(cli, 2)
    failure = record("billing", passed=False)
    record("billing", passed=True)
    page.goto(server.page)
    rows, chips = page.locator(".row"), page.locator(".filter-chip")
    expect(rows).to_have_count(4)
    imported = page.locator(".row", has_text="Where is parcel 1 now?")
    expect(imported.locator(".number")).to_have_text(["1", "", "", "", "imported just now"])

    search = page.get_by_label("Search")
    search.fill(f" {failure.id[:7].upper()}")
    expect(rows).to_have_count(1)
    search.press("Enter")
    expect(page).to_have_url(re.compile(f"runs/{failure.id}"))
    page.go_back()
    expect(search).to_have_value(failure.id[:7].upper())
    search.press("Escape")
    expect(rows).to_have_count(4)

    page.goto(f"{server.root}/#/runs?name=billing&since=2h&session=s1&user=zoe&tag=beta&outcome=failed")
    page.reload()
    expect(chips).to_have_count(6)
    expect(page.get_by_label("Started")).to_have_value("2h")
    expect(page.locator(".empty")).to_contain_text("No run matches")
    page.get_by_label("Session").press("Escape")
    page.get_by_role("button", name="User: zoe").press("Enter")
    page.get_by_role("button", name="Tag: beta").click()
    expect(rows).to_have_count(1)
    page.get_by_label("Agent's exact name").press("Escape")
    expect(chips).to_have_text(["Outcome: Failed✕", "Started: 2h✕"])
    page.get_by_label("How imported runs ended").select_option("key")
    page.get_by_label("The key or score").fill("reward")
    page.reload()
    expect(chips).to_have_count(2)
    expect(page.get_by_label("The key or score")).to_have_value("reward")
    if only_once(page):
        check_screens(page, "runs-filtered")

    # The answer for the first text comes only after that for the second.
    page.get_by_role("button", name="Outcome: Failed").click()
    late = []
    page.route("**/api/runs?search=pune*", lambda route: late.append(route))
    with page.expect_request("**/api/runs?search=pune*"):
        search.fill("pune")
    expect(rows.first).to_be_hidden()
    search.fill("billing")
    expect(page.locator(".row strong:visible")).to_have_text(["billing", "billing"])
    with page.expect_response("**/api/runs?search=pune*") as response:
        late[0].continue_()
    response.value.finished()
    assert page.locator(".row strong").all_inner_texts() == ["billing", "billing"]


def test_the_list_holds_still_and_keeps_its_place(serve, each_page, cli):
    page = each_page
    import_chats(cli, 110)
    page.goto(serve().page)
    rows = page.locator(".row")
    first = page.locator(f'.row[data-id="{rows.first.get_attribute("data-id")}"]')
    first.hover()
    box = first.bounding_box()
    page.mouse.down()
    for name in ("a", "b", "c"):
        record(name)
    assert cli("mark", first.get_attribute("data-id"), "pass").code == 0
    expect(first).to_contain_text("passed")
    offer = page.get_by_role("button", name="3 new runs")
    expect(offer).to_be_visible()
    assert first.bounding_box() == box
    page.mouse.up()
    expect(page).to_have_url(re.compile(r"runs/\w+"))
    page.go_back()
    expect(rows.first.locator("strong")).to_have_text("c")

    record("d")
    page.get_by_role("button", name="1 new run").press("Enter")
    expect(rows.first.locator("strong")).to_have_text("d")
    page.get_by_role("button", name="Older runs").dblclick()
    expect(rows).to_have_count(100)
    for key in "jjj":
        page.keyboard.press(key)
    link = page.locator(f'a[href="{rows.nth(53).locator("a").get_attribute("href")}"]')
    expect(link).to_be_focused()
    box = link.bounding_box()
    page.keyboard.press("Enter")
    expect(rows).to_have_count(0)
    record("e")
    for come_back in (page.go_back, page.reload):
        come_back()
        expect(rows).to_have_count(100)
        expect(link).to_be_focused()
        assert link.bounding_box()["y"] == pytest.approx(box["y"], abs=2) and page.evaluate(SCROLL_TOP) > 0


def test_ask_gives_true_rows_and_totals_and_pays_once(serve, each_page, provider, project, cli):
    page = each_page
    (project / "models.yaml").write_text(f"models:\n  helper: {{url: '{provider.url}'}}\nroles:\n  ask: helper\n")
    failure = record("billing", passed=False)
    record("billing", passed=True)
    import_chats(cli, 1)
    page.goto(f"{serve().page}#/ask")
    question, answer = page.get_by_label("Question"), page.locator(".answer")
    page.get_by_role("button", name="Which runs failed?").click()
    expect(answer).to_contain_text("1 of the 3 runs failed.")
    expect(page.locator(".citations li")).to_have_text([re.compile(failure.id)])
    page.get_by_role("button", name="What is the total cost?").click()
    expect(answer).to_contain_text("cost unknown for 1 run")
    if only_once(page):
        check_screens(page, "ask")
    assert provider.requests == []

    provider.says(Say(calls=[("why_runs_failed", {})]), "It gave a wrong word [1].")
    question.fill("Is billing healthy?")
    # The page is reloaded before it has seen the answer.
    page.route("**/api/ask", lambda route: route.fetch(), times=1)
    page.get_by_role("button", name="Ask", exact=True).dblclick()
    question.press("Enter")
    expect(page.locator(".card")).to_contain_text("Looking…")
    while len(provider.requests) < 2:
        page.wait_for_timeout(50)
    page.reload()
    expect(answer).to_have_text("It gave a wrong word [1].")
    question.press("Enter")
    question.fill("And the oth")
    answer.get_by_role("link").click()
    expect(page).to_have_url(re.compile(failure.id))
    for come_back in (page.go_back, page.reload):
        come_back()
        expect(answer).to_have_text("It gave a wrong word [1].")
        expect(question).to_have_value("And the oth")
    assert len(provider.requests) == 2


def test_a_dropped_folder_and_the_other_pages(serve, page, project):
    (project / "logs" / "day").mkdir(parents=True)
    saved({"messages": [user("Where is my parcel?"), says("In Pune.")]}, "logs/day/parcels.json")
    saved(json.dumps({"messages": [user("Hidden?"), says("Yes.")]}), "logs/.hidden.json")
    saved("Not a log.", "logs/README.md")
    page.goto(serve().page)
    page.get_by_label("How imported runs ended").select_option("failed")
    browser = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(project / "logs")], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        browser.send("Input.dispatchDragEvent", {"type": kind, "x": 300, "y": 400, "data": data})
    expect(page.locator(".toast.good")).to_contain_text("1 new run from 2 files: 1 failed")
    expect(page.locator(".toast.warn")).to_contain_text("README.md")
    check_screens(page, "imported")
    page.locator(".toast.warn button").click()
    page.get_by_role("link", name="Patterns").click()
    expect(page.locator(".card")).to_contain_text("Where is my parcel?")
    expect(page.locator("main dt")).to_have_text(["Imported", "Runs"])
    check_screens(page, "patterns")
    page.get_by_role("link", name="API").click()
    expect(page.locator(".route").first).to_contain_text("/api/runs")
    assert "`" not in page.locator("main").inner_text()
    check_screens(page, "api")


def test_the_list_route_filters_and_finds_by_id(serve, shop):
    server = serve()

    def listed(**query):
        return [run["id"] for run in server.get("/api/runs", params=query).json()]

    shop.always = {"get_rate": {"rate": 7}}
    failure = shop.run()
    proof = blackbox.prove(failure, 4, blackbox.Change("output", {"result": {"rate": 3}}))
    trial = proof.to_json()["repaired"]["runs"][0]
    assert trial not in listed() and listed(search=trial[:8], outcome="failed") == listed(search=trial) == [trial]

    def still_running():
        blackbox.label(session="s1", user="zoe", tags=["a", "b"])
        assert len(listed()) == 2
        return listed(outcome="failed", limit=1)

    labelled = blackbox.run(still_running)
    assert labelled.output == [failure.id]
    assert listed(session="s1") == listed(user="zoe") == listed(tag=["a", "b"]) == [labelled.id]
    assert listed(session="s2") == listed(tag=["a", "c"]) == []
