"""The Live and Evidence pages in a browser: nothing is paid twice, and nothing untrue is shown."""

import signal
from pathlib import Path

import pytest
from playwright.sync_api import expect

import blackbox
from blackbox.demo import research
from blackbox.evidence import Gate, list_decisions
from blackbox.guardian import list_incidents
from blackbox.store import Store
from support.processes import until
from support.screens import check_screens

pytestmark = pytest.mark.slow


def point_at(page, control):
    """Move the mouse onto a control, and return that spot."""
    control.hover()
    box = control.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def boxes(page):
    return page.locator(".card").evaluate_all("cards => cards.map(card => [card.offsetTop, card.offsetHeight])")


def check_once(page, name):
    """Check the screens in only one of a test's two rounds, since each check covers them all."""
    if page.screen[0] == "wide":
        check_screens(page, name)


def forget_failed_requests(page):
    page.problems[:] = [problem for problem in page.problems if "Failed to load resource" not in problem]


def test_each_press_settles_one_payment_and_a_receipt_is_never_dropped(payments, serve, each_page, cli):
    page = each_page
    *_, eve = payments.in_doubt("ann", "bob", "cy", "dee", "eve")
    page.goto(f"{serve().page}#/live")
    cards, approve = page.locator(".card"), "It did not: make the call"
    for shown in ("pay", '"ann"', "12345678901234567891", "The end."):
        expect(cards.first.locator(".call-in-full")).to_contain_text(shown)
    expect(page.get_by_role("button", name="Resume")).to_have_count(0)
    before = boxes(page)

    # A double click, and then a slow one at the same spot, while a new question arrives.
    spot = point_at(page, cards.nth(0).get_by_role("button", name=approve))
    page.mouse.dblclick(*spot)
    Gate(Store(), "an agent").ask("Refund Fay?", ["approve", "deny"])
    expect(cards.nth(0)).to_contain_text("Approved by")
    expect(cards.last).to_contain_text("Refund Fay?")
    page.mouse.click(*spot)
    assert boxes(page)[:5] == before[:5]

    cards.nth(1).get_by_role("button", name="Do not make it").focus()
    page.keyboard.down("Enter")
    expect(cards.nth(1)).to_contain_text("Denied by")
    for _ in range(5):
        page.keyboard.down("Enter")
    page.keyboard.up("Enter")

    # It is answered elsewhere while a receipt is being typed.
    cards.nth(4).get_by_role("textbox").fill("ch_5")
    cli("guardian", "deny", eve)
    expect(cards.nth(4)).to_contain_text("What you typed was not used")
    expect(cards.nth(4).get_by_role("textbox")).to_have_value("ch_5")

    spot = point_at(page, page.get_by_role("button", name="Acknowledge").first)
    page.mouse.dblclick(*spot)
    expect(page.get_by_text("Acknowledged by")).to_be_visible()
    page.mouse.click(*spot)
    assert payments.answers == ["approve", "deny", None, None, "deny", None]

    receipt = page.locator(".decision").first.get_by_role("textbox")
    receipt.fill('{"charge": ')
    expect(page.locator(".decision").first).to_contain_text("Make the payment pay(…) again? It raised TimeoutError")
    expect(page.locator(".decision").first.locator("button:enabled")).to_have_count(0)
    receipt.fill("ch_19")
    check_once(page, "live-decisions")
    page.get_by_role("link", name="Runs").click()
    page.go_back()
    page.reload()
    expect(receipt).to_have_value("ch_19")
    expect(cards.first.get_by_role("button", name=approve)).to_be_disabled()
    cards.first.get_by_role("button", name="It did happen").click()
    page.locator(".paused", has_text=" cy").get_by_role("button", name="Resume").click()
    until(lambda: Store().runs(name="cy")[0].status == "done")
    assert (Store().runs(name="cy")[0].output, payments.paid.count("cy")) == ("ch_19", 1)
    assert len(list_incidents(Store(), everything=False)) == 4


def test_every_paused_run_is_reached_and_a_resume_outlives_the_viewer(payments, serve, each_page):
    page = each_page
    oldest, *_, newest = payments.stopped(*(f"order-{number}" for number in range(52)))
    server, shop = serve(), Path("shop.py").read_text()
    page.goto(f"{server.page}#/live")
    expect(page.locator(".card-bar")).to_contain_text("52 paused")
    card = page.locator(".paused", has_text=newest[:8])

    Path("shop.py").write_text(shop + "raise RuntimeError('no database')\n")
    card.get_by_role("button", name="Resume").click()
    expect(card).to_contain_text("no database")
    Path("shop.py").write_text(shop.replace('"EUR"', '"POUND"'))
    card.get_by_role("button", name="Resume").click()
    expect(card).to_contain_text("It diverged")
    expect(card.get_by_role("button", name="Resume")).to_have_count(0)
    Path("shop.py").write_text(shop)
    card.get_by_role("button", name="Try again").click()

    # A press that lasts through several updates still counts, and the next one reaches nothing.
    spot = point_at(page, page.get_by_role("button", name="Stop"))
    page.mouse.down()
    budgets = page.locator(".running .budgets")
    expect(budgets).not_to_have_text(budgets.text_content())
    page.mouse.up()
    expect(page.get_by_text("You stopped it")).to_be_visible()
    page.mouse.click(*spot)

    page.get_by_role("button", name="Show 2 more").click()
    page.locator(".paused", has_text=oldest[:8]).get_by_role("button", name="Resume").dblclick()
    expect(page.locator(".running")).to_contain_text("order-0")
    assert blackbox.load(newest).status == "stopped"

    server.process.kill()
    expect(page.locator(".running .badge")).to_have_text("disconnected")
    expect(page.locator(".card button:enabled")).to_have_count(0)
    assert "running" not in page.locator("main").inner_text().lower()
    page.goto("about:blank")
    Path("go").touch()
    until(lambda: blackbox.load(oldest).status == "done")
    assert payments.paid == ["order-0"]
    forget_failed_requests(page)


def test_live_comes_back_after_a_hang_and_with_a_server_that_is_started_again(payments, serve, page):
    running, _ = payments.stopped("invoice-run", "refund-run")
    server = serve()
    server.post(f"/api/runs/{running}/resume")
    until(lambda: any(run["budgets"] for run in server.get("/api/live").json()["runs"]))
    page.goto(f"{server.page}#/live")
    expect(page.get_by_role("button", name="Stop")).to_be_enabled()
    server.process.send_signal(signal.SIGSTOP)
    try:
        check_screens(page, "live")
        expect(page.locator(".running .badge")).to_have_text("disconnected")
        check_screens(page, "live-disconnected")
    finally:
        server.process.send_signal(signal.SIGCONT)
    expect(page.get_by_role("button", name="Stop")).to_be_enabled()
    server.process.terminate()
    server.process.wait()
    expect(page.locator(".running .badge")).to_have_text("disconnected")
    page.context.new_page().goto(serve("--port", server.root.rpartition(":")[2]).page)
    page.bring_to_front()
    expect(page.locator(".running .badge")).to_have_text("running")
    forget_failed_requests(page)


def test_a_decision_is_marked_once_its_evidence_is_stale(cli, project, monkeypatch, serve, each_page):
    page = each_page
    monkeypatch.delenv("BLACKBOX_DIR")
    cli("demo", "evidence")
    monkeypatch.chdir(folder := project / "evidence-demo")
    page.goto(f"{serve().page}#/live")
    decision, choice = page.locator(".decision"), page.get_by_role("button", name="add steps")
    expect(decision).to_contain_text("(valid)")
    spot = point_at(page, choice)
    research.set_grader(folder, loose=True)
    expect(decision.locator(".badge")).to_have_text("stale")
    expect(decision).not_to_contain_text("(valid)")
    assert point_at(page, choice) == pytest.approx(spot, abs=1)

    page.get_by_role("link", name="Evidence").click()
    page.get_by_label("Why grader.py was edited").fill("Rounding.")
    page.reload()
    expect(decision.locator(".badge")).to_have_text("stale")
    check_once(page, "evidence")
    page.get_by_label("Why grader.py was edited").press("Enter")
    expect(page.get_by_text("Reported by you")).to_be_visible()
    choice.click()
    expect(page.get_by_text("Answered “add steps” by")).to_be_visible()
    page.get_by_role("button", name="Tidy up").click()
    expect(page.locator(".settled")).to_have_count(0)
    assert list_decisions(Store(), waiting=True) == []
