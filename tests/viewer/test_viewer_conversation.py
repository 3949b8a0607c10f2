import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

import blackbox
from support.processes import until
from support.provider import Say
from support.screens import check_screens

pytestmark = pytest.mark.slow
SHARED = Path(__file__).parents[3] / "shared"
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
ANSWER = """## Refund
It is **due**, see [the terms](https://example.org/terms) ![x](https://example.org/spy.png) <img src=x>

| order | days |
|---|---|
| A-7 | 19 |
"""
SCROLL_ON = """wanted => { document.querySelector(".transcript").scrollTop += 1500;
    return document.querySelector(wanted) !== null }"""
POLICY = "Since 1988 we take returns. " * 12 + "The limit is 19 days."


@pytest.fixture
def support(client, provider):
    """An agent with a photo, a sub-agent, and a limit on what it passes on. Its steps: model, tool, model, model."""

    def script(body):
        if body["messages"][0]["content"] == "You look things up.":
            return Say(POLICY)
        if body["messages"][-1]["role"] == "user":
            return Say("Let me ask.", calls=[("ask_librarian", {"topic": "returns"})])
        return Say(ANSWER)

    def chat(messages):
        reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages).choices[0].message
        return reply.model_dump(exclude_none=True)

    @blackbox.tool
    def ask_librarian(topic):
        return chat([{"role": "system", "content": "You look things up."}, {"role": "user", "content": topic}])[
            "content"
        ]

    def agent(question):
        photo = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}}
        messages = [{"role": "system", "content": "Be kind."}]
        messages.append({"role": "user", "content": [{"type": "text", "text": question}, photo]})
        messages.append(reply := chat(messages))
        result = ask_librarian("returns")[: agent.limit]
        messages.append({"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": result})
        return chat(messages[agent.forgets :])["content"]

    provider.script = script
    agent.limit, agent.forgets = None, 0
    return agent


def open_detail(page):
    if page.screen[0] == "narrow":
        page.get_by_role("button", name="Detail").click()


def test_a_conversation_is_read_searched_and_compared(support, serve, each_page, cli, project):
    page = each_page
    blackbox.run(support, "Can I return this?", check=lambda output: True)
    support.limit, support.forgets = 60, 1
    run = blackbox.run(support, "Can I return this?", check=lambda output: False)
    page.goto(f"{serve().page}#/runs/{run.id}")
    speakers = page.locator(".transcript .message > header > strong")
    expect(speakers).to_have_text(["System", "User", "Agent", "ask_librarian", "Agent"])
    expect(page.locator(".message.user img")).to_have_js_property("naturalWidth", 1)
    reply = page.locator('.step[data-step="4"]')
    expect(reply.locator("td")).to_have_text(["A-7", "19"])
    expect(reply).to_contain_text("the terms (https://example.org/terms) x, not loaded")
    expect(reply).to_contain_text("<img src=x>")
    expect(page.locator('.step[data-step="2"]')).to_contain_text("Shortened for the model")
    check_screens(page, "conversation")

    page.keyboard.press("m")
    expect(reply).to_contain_text("It is **due**")
    page.keyboard.press("/")
    page.keyboard.type("LOOK THINGS")
    expect(page.locator(".transcript mark")).to_have_text("look things")
    expect(page.locator(".transcript mark")).to_be_in_viewport()
    expect(page.get_by_role("button", name="Sub-agent: 1 step")).to_have_attribute("aria-expanded", "true")
    page.reload()
    expect(page.get_by_label("Search this run")).to_have_value("LOOK THINGS")
    expect(page.locator(".found-bar")).to_contain_text("is in 1 step")
    expect(page.locator(".step[aria-current]")).to_have_attribute("data-step", "3")
    page.keyboard.press("Escape")
    expect(page.locator("mark")).to_have_count(0)

    page.keyboard.press("j")
    expect(reply).to_be_in_viewport()
    expect(page.locator('.step-row[aria-selected="true"] .index')).to_have_text("4")
    open_detail(page)
    expect(page.locator(".detail .section").first).to_contain_text("Refund")
    page.get_by_label("Value to follow").fill("19")
    page.keyboard.press("Enter")
    expect(page.locator(".found-bar")).to_contain_text("19 is in 3 steps, first in step 2")
    expect(page.locator('.step[data-step="2"] mark')).to_have_count(1)

    page.goto(re.sub(r"\?.*", "?step=4", page.url))
    expect(page.locator(".detail h2")).to_contain_text("Step 4")
    page.keyboard.press("s")
    previous, passing = page.locator(".seen").nth(0), page.locator(".seen").nth(1)
    expect(previous.locator("h3")).to_contain_text("step 1")
    expect(previous.locator('[data-change="dropped"]')).to_contain_text("Be kind.")
    expect(previous).to_contain_text("It got only part of what ask_librarian returned")
    expect(passing.locator('[data-change="cut"] del')).to_contain_text("The limit is 19 days.")
    check_screens(page, "seen")

    assert cli("export", run.id, "--format", "html", "-o", "run.html").code == 0
    page.goto((project / "run.html").as_uri())
    page.get_by_label("Search this run").fill("a-7")
    expect(page.locator(".step[aria-current]")).to_have_attribute("data-step", "4")
    page.keyboard.press("Escape")
    page.keyboard.press("s")
    expect(page.locator('[data-change="dropped"]')).to_contain_text("Be kind.")


def test_the_turns_of_a_session_stand_together(serve, page, client, provider):
    provider.script = lambda body: Say(f"Answer {len(body['messages']) // 2 + 1}.")
    messages = []

    def turn(question):
        blackbox.label(session="c-17")
        messages.append({"role": "user", "content": question})
        answer = client.chat.completions.create(model="gpt-4o-mini", messages=messages).choices[0].message.content
        messages.append({"role": "assistant", "content": answer})
        return {"reply": answer}

    runs = [blackbox.run(turn, f"Question {number}?") for number in (1, 2, 3)]
    page.goto(f"{serve().page}#/runs/{runs[1].id}")
    said = page.locator(".transcript .markdown").locator("visible=true")
    expect(said).to_have_text([text for number in (1, 2, 3) for text in (f"Question {number}?", f"Answer {number}.")])
    expect(page.locator(".fold summary")).to_contain_text("2 messages from earlier turns")
    check_screens(page, "session")
    page.keyboard.press("s")
    expect(page.locator(".seen").first).to_contain_text("step 1 of the turn before2 addedNo message was dropped")
    page.get_by_role("link", name="Open its steps").last.click()
    expect(page.locator(".turn-title.here")).to_contain_text("Turn 3 of 3")


def test_a_long_run_is_shown_a_part_at_a_time(serve, each_page):
    page = each_page
    get = blackbox.tool(lambda number: f"page {number}" + "." * 150_000 * (number == 599) + " end", name="get")
    run = blackbox.run(lambda: len([get(number) for number in range(600)]))
    page.goto(f"{serve().page}#/runs/{run.id}")
    expect(page.locator("canvas")).to_have_attribute("aria-label", re.compile("600 steps"))
    until(lambda: page.evaluate(SCROLL_ON, '.step[data-step="250"]'))
    numbers = page.locator(".step").evaluate_all("steps => steps.map(step => Number(step.dataset.step))")
    assert numbers == list(range(numbers[0], numbers[-1] + 1)) and len(numbers) < 200
    assert page.locator(".step-row").count() < 60
    page.locator('.step[data-step="240"]').evaluate("step => step.scrollIntoView()")
    until(lambda: page.evaluate("history.state?.place.step") in (239, 240))
    page.reload()
    expect(page.locator('.step[data-step="241"]')).to_be_in_viewport()
    page.get_by_label("Search this run").fill("page 599")
    last = page.locator('.step[data-step="600"][aria-current]')
    expect(last).to_be_in_viewport()
    expect(last).to_contain_text("50,012 more characters")
    page.get_by_label("Search this run").fill(". end")
    expect(last.locator("mark")).to_be_in_viewport()
    page.get_by_role("region", name="Conversation").press("Home")
    expect(page.locator('.step[data-step="1"]')).to_be_in_viewport()
    page.keyboard.press("End")
    expect(page.locator(".ending")).to_be_in_viewport()


def test_history_that_the_provider_keeps_is_not_dropped_and_a_side_call_is_passed_over(serve, client, provider):
    provider.script = lambda body: Say(f"Reply {len(provider.requests)}.")
    system, question = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}

    def agent():
        for messages in ([question], [{"role": "user", "content": "A title?"}], [question, question]):
            client.chat.completions.create(model="gpt-4o-mini", messages=[system, *messages])
        first = client.responses.create(model="gpt-4o-mini", input="Hello")
        client.responses.create(model="gpt-4o-mini", input="More", previous_response_id=first.id)

    run, server = blackbox.run(agent), serve()
    for number, before in ((3, 1), (5, 4)):
        seen = server.get(f"/api/runs/{run.id}/seen/{number}/previous").json()
        assert (seen["step"], [message["change"] for message in seen["messages"]]) == (before, ["added"])


def test_a_running_run_grows_without_disturbing_its_reader(serve, page):
    get = blackbox.tool(lambda number: f"line {number}\n" * 40, name="get")
    server = serve()

    def agent():
        get(1)
        page.goto(f"{server.page}#/runs/last")
        page.get_by_text("Show all 40 lines").click()
        page.get_by_label("Value to follow").fill("half typed")
        get(2)

    assert blackbox.run(agent).error is None
    expect(page.locator(".ending .badge")).to_have_text("done")
    expect(page.locator(".step")).to_have_count(2)
    expect(page.get_by_text("Show less").first).to_be_visible()
    expect(page.get_by_label("Value to follow")).to_have_value("half typed")
    expect(page.get_by_label("Value to follow")).to_be_focused()


def test_a_real_conversation_has_each_message_once_and_whole(serve, page, cli, project):
    source = SHARED / "data" / "tau-bench" / "gpt-4o-airline.json"
    if not source.exists():
        pytest.skip("../shared is not here")
    chat = max((record["traj"] for record in json.loads(source.read_text())), key=len)
    (project / "airline.json").write_text(json.dumps({"messages": chat}))
    assert cli("import", "airline.json").code == 0
    page.goto(f"{serve().page}#/runs/last")
    page.get_by_role("button", name="Markdown").click()
    until(lambda: page.evaluate(SCROLL_ON, ".ending"))
    said = page.locator(".message:is(.system, .user, .agent) :is(.message > *, .clamp > *).recorded > pre")
    spoken = [message["content"] for message in chat if message["role"] != "tool" and message["content"]]
    assert [text.strip() for text in said.all_text_contents()] == [text.strip() for text in spoken]
    expect(page.locator(".step.tool .returned")).to_have_count(sum(message["role"] == "tool" for message in chat))
    expect(page.locator("main")).not_to_contain_text(re.compile(r"(?<!price )unknown|<1 ms|\b0 tokens|\$\?"))
    page.get_by_role("button", name="Markdown").click()
    check_screens(page, "imported")
