import asyncio
import json
import os
import re
import subprocess

import pytest

import blackbox
from support.provider import Say, history
from support.tea import BAD_RULE, FILES, seller

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")]
SECRET = "sk-proj-" + "a1B2c3D4e5" * 4


@pytest.fixture(autouse=True)
def model(tea, provider):
    with_repair_model(provider)


def record(tea, kind="green"):
    agent = tea.load()
    return blackbox.run(agent.sell, kind, check=agent.is_right)


def changed_lines(patch):
    return [line for line in patch.splitlines() if line[:1] in "+-" and line[:3] not in ("+++", "---")]


def with_repair_model(provider, *answers, price=None):
    """Answer each question for a patch with the next of these edits, and return the list of the questions."""
    questions = []

    def script(body):
        messages = history(body)
        if "You are debugging" not in messages[0]["content"]:
            is_usual = len(messages) == 1 or re.fullmatch(r"\w+ \d+", messages[1]["content"])
            return seller(body) if is_usual else Say("Pardon?")
        if '"edits"' not in messages[0]["content"]:
            is_wrong = price is not None and json.loads(messages[1]["content"])["examine"] == 2
            return Say(json.dumps({"wrong": is_wrong, "output": {"result": price}}))
        questions.append(messages[1]["content"])
        edits = [
            dict(zip(("file", "old", "new"), edit, strict=True)) for edit in answers[len(questions) - 1 :][:1] if edit
        ]
        return Say(json.dumps({"why": "It adds.", "edits": edits}))

    provider.script = script
    return questions


def test_a_sentence_is_deleted_only_when_asked_and_the_diagnosis_is_paid_once(tea, provider, cli):
    passing, failed = record(tea, "black"), record(tea)
    fix = blackbox.fix(failed, max_calls=3)
    assert (fix.cause, fix.finished, len(provider.requests)) == (None, False, 4 + 3)
    updates = []
    fix = asyncio.run(blackbox.afix(failed, progress=updates.append))
    assert changed_lines(fix.patch) == [f"-{BAD_RULE}"] and str(fix.cause.source) == "prompt.md:2"
    assert fix.verification.ok and [one.run for one in fix.verification.passing] == [passing.id]
    assert fix.live_model_calls == len(provider.requests) - 7
    assert sum(hasattr(update, "model_calls") for update in updates) == 1 and updates[-1].trials == fix.trials

    ran = cli("fix", failed.id, "--apply", "--max-calls", "4", "--jobs", "1")
    assert ran.code == 1 and "limit of 4 model calls" in ran.out and f"-{BAD_RULE}" in ran.out
    assert (tea.folder / "prompt.md").read_text() == FILES["prompt.md"]

    ran = cli("fix", failed.id, "--apply", "--pin", "--json")
    assert (ran.code, ran.json["applied"], ran.json["patch"]) == (0, True, fix.patch)
    assert ran.json["live_model_calls"] == fix.verification.live_model_calls - 4
    assert (tea.folder / "prompt.md").read_text() == "You sell tea.\n" and os.path.exists(ran.json["pin"])
    assert "blackbox verify" in blackbox.fix(failed).stopped
    tea.unload()
    guarded = cli("ci", "run")
    assert guarded.code == 0 and "1 same" in guarded.out and tea.orders == ["black", "green"]


def test_a_cut_is_undone_without_a_model_and_no_secret_is_shown_or_lost(tea, provider, cli):
    tea.edit("prompt.md", BAD_RULE, "")
    tea.edit("prices.json", "4", "64")
    tea.edit("tea_agent.py", "    return answer.strip()", f'    api_key = "{SECRET}"\n\n    return answer.strip()[:2]')
    failed = blackbox.run(tea.load().sell, "green", expected="128")
    fixed = tea.edited("tea_agent.py", "[:2]", "")
    ran = cli("fix", failed.id, "--diff")
    assert ran.code == 0 and "secret" not in ran.out and SECRET not in ran.out
    subprocess.run(["git", "apply", "--check"], input=ran.out, text=True, cwd=tea.folder, check=True)
    ran = cli("fix", failed.id, "--apply")
    assert "Applied to tea_agent.py" in ran.out
    to_pin = blackbox.load(re.search(r"blackbox ci pin (\w+)", ran.out)[1])
    assert (to_pin.parent, to_pin.passed) == (failed.id, True)
    assert (tea.folder / "tea_agent.py").read_text() == fixed and len(provider.requests) == 2


def test_a_patch_for_a_file_that_has_moved_on_fits_today_and_is_not_applied(tea, cli):
    failed = record(tea)
    tea.edit("prompt.md", "You sell tea.", "Be polite.\nYou sell tea.")
    today = (tea.folder / "prompt.md").read_text()
    ran = cli("fix", failed.id, "--apply", "--markdown")
    assert ran.code == 1 and "prompt.md has changed since the run" in ran.err
    assert f" Be polite.\n You sell tea.\n-{BAD_RULE}\n" in ran.out
    assert (tea.folder / "prompt.md").read_text() == today


def test_a_models_patch_takes_a_wrong_result_on_to_its_line_without_seeing_the_check(tea, provider):
    tea.edit("prompt.md", BAD_RULE, "")
    tea.edit("tea_tools.py", "price * CUPS", "price + CUPS")
    failed = record(tea)
    questions = with_repair_model(provider, None, ("tea_tools.py", "price + CUPS", "price * CUPS"), price=8)
    fix = blackbox.fix(failed)
    assert (fix.cause.kind, fix.cause.source.text) == ("bad_code", "return price + CUPS")
    assert changed_lines(fix.patch) == ["-    return price + CUPS", "+    return price * CUPS"]
    assert ["should_give" in question for question in questions] == [False, True]
    assert all("CUPS = 2" in one and "ANSWERS" not in one and "is_right" not in one for one in questions)


def test_a_model_gets_more_tries_but_no_patch_that_cheats_or_breaks_a_run(tea, provider, cli):
    tea.edit("prompt.md", BAD_RULE, "")
    tea.edit("prices.json", "4", "640")
    tea.edit(
        "tea_agent.py", "return answer.strip()", "return {1: answer}.get(len(answer), 'A lot: ' + answer[0:1] * 2)"
    )
    record(tea, "black")
    failed = blackbox.run(tea.load().sell, "green", expected="1280")
    old = "{1: answer}.get(len(answer), 'A lot: ' + answer[0:1] * 2)"
    news = ["'1280' if kind == 'green' else answer", "answer.ljust(2, '0')", "answer"]
    questions = with_repair_model(provider, *[("tea_agent.py", old, new) for new in news])
    fix = blackbox.fix(failed)
    assert changed_lines(fix.patch)[1] == "+    return answer" and len(questions) == 3
    why_not = " ".join(one.why_not for one in fix.tried)
    assert "makes a check easier" in why_not and "it breaks" in why_not
    assert fix.verification.alpha == 0.001


def test_a_run_without_source_is_refused_before_anything_is_spent(tea, provider, cli):
    (tea.folder / "blackbox.toml").write_text("[source]\nstore = false\n")
    ran = cli("fix", record(tea).id)
    assert ran.code == 2 and "has no source to patch" in ran.err and len(provider.requests) == 2


CRASHING = """\
import blackbox
from openai import OpenAI


def order(kind):
    reply = OpenAI().chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": kind}])
    return reply.choices[0].message.tool_calls[1].function.name


blackbox.instrument()
blackbox.run(order, "green")
"""


def test_a_crash_of_a_script_is_patched_by_the_command_and_the_file_stays_as_it_was_saved(tea, provider, shell):
    script = tea.folder / "order.py"
    script.write_bytes(CRASHING.replace("\n", "\r\n").encode("utf-8-sig"))
    expected = script.read_bytes().replace(b"calls[1]", b"calls[0]")
    with_repair_model(provider, ("order.py", "calls[1]", "calls[0]"))
    shell.python("order.py")
    ran = shell.blackbox("fix", "last", "--apply")
    assert ran.code == 0 and "Proven cause: order.py:7" in ran.out, ran.out + ran.err
    assert script.read_bytes() == expected
