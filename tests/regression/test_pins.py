import json
import random
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

import blackbox
from support.provider import Say, tool_results

BOT = """
    import json
    import os

    import blackbox
    from openai import OpenAI

    client = blackbox.wrap(OpenAI())
    PROMPT = "You quote prices."
    RATES = {"EUR": 2}


    @blackbox.tool
    def get_rate(currency):
        return {"rate": 7 if os.environ.get("STALE") else RATES[currency]}


    @blackbox.tool
    def send_quote(text):
        open("sent.txt", "a").write(text)
        return "sent"


    def quote(question):
        messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": question}]
        while True:
            reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages).choices[0].message
            if not reply.tool_calls:
                if "mail" in question:
                    send_quote("a quote")
                return reply.content
            call = reply.tool_calls[0]
            result = get_rate(**json.loads(call.function.arguments))
            messages += [reply.model_dump(exclude_none=True)]
            messages += [{"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)}]
"""
RECORD = """
    import sys

    import blackbox
    import bot

    for question in sys.argv[1:]:
        blackbox.run(bot.quote, question, expected="It is 80.")
"""


def pricing(body):
    if not (known := tool_results(body)):
        return Say(calls=[("get_rate", {"currency": "EUR"})])
    return Say(
        "No idea." if "rude" in body["messages"][0]["content"] else f"It is {40 * json.loads(known[0])['rate']}."
    )


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def statuses(ran):
    return ran.code, [result["status"] for result in ran.json]


@pytest.fixture
def bot(shell, provider, project):
    provider.script = pricing
    shell.write("bot.py", BOT)
    shell.write("record.py", RECORD)
    return project / "bot.py"


@pytest.mark.slow
def test_from_a_failure_to_a_build_that_guards_its_fix(shell, provider, bot, project, tmp_path_factory, monkeypatch):
    def git(*args):
        subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *args], check=True)

    git("init", "-q")
    shell.record("record.py", "How much?", env={"STALE": "1"})
    assert shell.blackbox("diagnose", "last", "--json", env=shell.keys).json["cause_steps"] == [2]
    shell.record("record.py", "How much?")
    (pinned,) = shell.blackbox("ci", "pin", "--json").json
    text = (project / pinned["pin"]).read_text()
    assert pinned["passed"] and "You quote prices." in text
    assert shell.keys["OPENAI_API_KEY"] not in text and str(project) not in text
    git("add", ".")
    git("commit", "-qm", "Pin")
    clone = tmp_path_factory.mktemp("elsewhere") / "a clone"
    git("clone", "-q", ".", str(clone))
    bot.unlink()
    monkeypatch.delenv("BLACKBOX_DIR")
    requests = len(provider.requests)
    assert statuses(shell.blackbox("ci", "run", "--json", cwd=clone)) == (0, ["same"])
    edit(clone / "bot.py", "quote prices", "quote costs")
    ran = shell.blackbox("ci", "run", cwd=clone)
    assert ran.code == 1 and "You quote prices." in ran.out and "You quote costs." in ran.out
    assert len(provider.requests) == requests and not (clone / ".blackbox").exists()


@pytest.mark.slow
def test_a_changed_tool_is_run_if_its_effect_allows(shell, bot, project):
    shell.record("record.py", "How much? By mail.")
    assert shell.blackbox("ci", "pin").code == 0
    (project / "sent.txt").unlink()
    edit(bot, 'return "sent"', 'return "sent"  # a comment\n    pass')
    edit(bot, "RATES[currency]", "RATES[currency.upper()]")
    (result,) = shell.blackbox("ci", "run", "--json").json
    assert (result["status"], result["checked"]) == ("same", ["get_rate"])
    assert result["unchecked"] == ["`send_quote` has changed, but is a write tool, so it was not checked"]
    edit(bot, "RATES[currency.upper()]", "RATES[currency]")
    edit(bot, '"EUR": 2', '"EUR": 3')
    ran = shell.blackbox("ci", "run", "--json")
    assert statuses(ran) == (1, ["changed"])
    assert ran.json[0]["divergence"]["differences"] == [{"field": "result.rate", "old": 2, "new": 3}]
    assert not (project / "sent.txt").exists()


@pytest.mark.slow
def test_a_script_whose_agent_is_gone_is_listed_and_pruned(shell, provider, project):
    provider.script = pricing
    shell.write(
        "bot.py", BOT + '\n    for q in "AB":\n        blackbox.run(quote, q, check=lambda t: "80" in t.output)'
    )
    shell.record("bot.py")
    assert len(shell.blackbox("ci", "pin", "--json").json) == 2
    shutil.rmtree(project / ".blackbox")
    assert statuses(shell.blackbox("ci", "run", "--json")) == (0, ["same", "same"])
    (project / "bot.py").unlink()
    assert statuses(shell.blackbox("ci", "list", "--gone", "--json")) == (0, ["gone", "gone"])
    assert shell.blackbox("ci", "run").code == 1
    assert shell.blackbox("ci", "update", "--prune").code == 0
    shell.blackbox("ci", "run").refused("no pins")


@pytest.mark.slow
def test_a_written_test_fails_until_the_cause_is_fixed(shell, bot, project, provider):
    shell.record("record.py", 'How much? """ \\ \' <b>', env={"STALE": "1"})
    shell.blackbox("ci", "test", "last").refused("no proven cause")
    shell.blackbox("diagnose", "last", env=shell.keys)
    test = shell.blackbox("ci", "test", "last", "--json").json["test"]
    shutil.rmtree(project / ".blackbox")
    requests = len(provider.requests)
    ran = shell.python("-m", "pytest", *ONLY_OURS, test, env={"STALE": "1"})
    assert ran.code == 1 and "still goes the way of the failed run, to: It is 280." in ran.out
    assert shell.python("-m", "pytest", *ONLY_OURS, test).code == 0
    assert len(provider.requests) == requests


ONLY_OURS = ("-q", "--disable-plugin-autoload")


class Quoter:
    """In this process, where the agent is given by name."""

    prompt, client = "You quote prices.", None


def quote(question):
    messages = [{"role": "system", "content": Quoter.prompt}, {"role": "user", "content": question}]
    return Quoter.client.chat.completions.create(model="gpt-4o-mini", messages=messages).choices[0].message.content


@pytest.fixture
def quoter(client, provider, monkeypatch):
    luck = random.Random(1)
    rates = {"rude": 0.0, "vague": 0.9}

    def script(body):
        rate = next((rate for word, rate in rates.items() if word in body["messages"][0]["content"]), 1.0)
        return Say("80" if luck.random() < rate else "No idea.")

    provider.script = script
    monkeypatch.setattr(Quoter, "client", client)
    monkeypatch.setattr(Quoter, "prompt", Quoter.prompt)
    return Quoter


@pytest.mark.parametrize(
    ("before", "after", "code", "status"),
    [
        ("Be kind.", "Be vague.", 0, "still_passes"),
        ("Be kind.", "Be rude.", 1, "regressed"),
        ("Be rude.", "Be kind.", 0, "fixed"),
        ("Be rude.", "Be very rude.", 0, "still_fails"),
    ],
)
@pytest.mark.slow
def test_live_carries_a_changed_pin_on_and_judges_it(quoter, cli, before, after, code, status):
    quoter.prompt = before
    cli("ci", "pin", blackbox.run(quote, "How much?", expected="80").id)
    quoter.prompt = after
    assert statuses(cli("ci", "run", "--json")) == (1, ["changed"])
    ran = cli("ci", "run", "--live", "--json")
    assert statuses(ran) == (code, [status]) and ran.json[0]["live_model_calls"] == ran.json[0]["live"]["trials"] > 1
    assert statuses(cli("ci", "run", "--live", "--max-calls", 1, "--json")) == (1, ["inconclusive"])
    assert statuses(cli("ci", "update", "--json")) == (code, ["regressed" if code else "updated"])
    assert statuses(cli("ci", "run", "--json")) == (code, ["changed" if code else "same"])


@pytest.mark.slow
def test_a_baseline_is_measured_and_a_pin_is_stable(quoter, cli, project):
    run = blackbox.run(quote, "How much?", expected="80")
    (first,) = cli("ci", "pin", "--baseline", 6, "--json").json
    assert first["baseline"] == {"passed": 6, "trials": 6}
    assert cli("ci", "pin", run.id, "--json").json == [first | {"changed": False}]
    assert len(cli("runs", "--all", "--json").json) == 1


def test_recorded_text_stays_text_in_reports(quoter, cli, project):
    nasty = "]]></failure><b>&\x1b[31m\x00\ud800 ``` | [x](http://x) @all"
    quoter.prompt = "A" + nasty.replace("\ud800", "")
    cli("ci", "pin", blackbox.run(quote, "How much?", name=nasty, expected="80").id)
    quoter.prompt = "B"
    assert cli("ci", "run", "--junit", "out.xml", "--markdown", "out.md").code == 1
    (case,) = ElementTree.parse(project / "out.xml").iter("testcase")
    assert "]]></failure><b>&" in case.get("classname") and "]]></failure><b>&" in case.find("failure").text
    before, inside, after = (project / "out.md").read_text().split("````")
    assert "<b>" in inside and not any(mark in before + after for mark in ("<b>", "](", "@all", "\x1b"))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda text: text[:200], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: text.replace("How much", "How many"), "checksum"),
        (lambda text: text.replace('"blackbox_pin": 1', '"blackbox_pin": 2'), "newer"),
        (lambda text: "[]", "not a pin"),
    ],
)
def test_a_bad_pin_is_refused(quoter, cli, project, spoil, words):
    cli("ci", "run").refused("no pins")
    cli("ci", "pin").refused("nothing to pin")
    cli("ci", "pin", blackbox.run(quote, "How much?", expected="80").id)
    (path,) = (project / "pins").iterdir()
    text = path.read_text()
    path.write_bytes(b"\xef\xbb\xbf" + json.dumps(json.loads(text), indent=4).replace("\n", "\r\n").encode())
    assert cli("ci", "run").code == 0
    cli("ci", "run", "other").refused("no pin `other`")
    path.write_text(spoil(text))
    cli("ci", "run").refused(path.name, words)


seen = []


def counting(question):
    seen.append(question)
    return quote(f"{question} {len(seen)}")


@pytest.mark.slow
def test_one_pins_state_never_fails_another(quoter, cli):
    for question in "abcd":
        seen.clear()
        blackbox.run(counting, question, expected="80")
    seen.clear()
    assert len(cli("ci", "pin", "--json").json) == 4
    assert statuses(cli("ci", "run", "--jobs", 1, "--json")) == (0, ["same"] * 4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setup", "value"),
    [
        ("class Rates:\n    EUR = 2", "Rates.EUR"),
        ("class Rates:\n    def __init__(self):\n        self.eur = 2", "Rates().eur"),
        ("RATES = {}\nRATES.update(EUR = 2)", "RATES[currency]"),
        ("try:\n    EUR = 2\nexcept OSError:\n    pass", "EUR"),
        ("def late():\n    import rates\n    return rates.EUR", "late()"),
    ],
)
def test_an_edit_behind_a_tool_is_noticed(shell, bot, project, setup, value):
    shell.write("rates.py", "EUR = 2")
    edit(bot, "RATES[currency]", value)
    edit(bot, 'RATES = {"EUR": 2}', setup)
    shell.record("record.py", "How much?")
    shell.blackbox("ci", "pin")
    edit(project / "rates.py" if "late" in setup else bot, "= 2", "= 3")
    assert statuses(shell.blackbox("ci", "run", "--json")) == (1, ["changed"])


@pytest.mark.slow
def test_an_agent_that_fails_to_load_keeps_its_pin(shell, bot, project):
    shell.record("record.py", "How much?")
    (pinned,) = shell.blackbox("ci", "pin", "--json").json
    edit(bot, "import json", "import no_such_library")
    assert statuses(shell.blackbox("ci", "run", "--json")) == (1, ["broken"])
    shell.blackbox("ci", "update", "--prune")
    assert (project / pinned["pin"]).exists()
