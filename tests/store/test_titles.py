import pytest

import blackbox
from blackbox.store import Store, has_start_time, title_of
from support.samples import sample, saved, says, user

ASKED = "Rename the old config file"


@pytest.mark.parametrize(
    ("messages", "title"),
    [
        ([ASKED], ASKED),
        (["<environment_context>\n<cwd>/a</cwd>\n</environment_context>", ASKED], ASKED),
        ([f"<system-reminder>Be brief.</system-reminder>\n{ASKED}\n\nIt is in src."], ASKED),
        (["# AGENTS.md instructions for /a\nBe brief.", f"<user_query>\n{ASKED}\n</user_query>"], ASKED),
        ([f"You are an assistant.\n\nTask Description:\n{ASKED}\n\nThe terminal:"], ASKED),
        ([f"You are given a task.\n\n# General Task\n{ASKED}\n\n# Advice"], ASKED),
        ([f"{ASKED}\n\nTask: and tell me"], ASKED),
        (["Hello!", ASKED], ASKED),
        (["Hello!"], "Hello!"),
        (["<b> is not closed here"], "<b> is not closed here"),
        (["word " * 100], "word " * 18 + "word…"),
        (["字" * 200], "字" * 99 + "…"),
    ],
)
def test_an_import_is_titled_by_its_first_real_request(cli, messages, title):
    cli("import", saved([*map(user, messages), says("Done.")]))
    store = Store()
    (run,) = store.runs()
    assert title_of(run, store) == title_of(store.load(run.id)) == title


def test_a_name_that_says_enough_needs_no_title(cli):
    cli("import", saved([user(ASKED), says("Done.")], f"{ASKED}.json"))
    assert title_of(blackbox.load("last")) is None
    assert title_of(blackbox.run(lambda text: text, ASKED)) is None


def test_only_a_log_with_times_has_a_start_time(cli):
    cli("import", saved([user(ASKED), says("Done.")]))
    assert not has_start_time(blackbox.load("last"))
    cli("import", saved(sample("otel-openai-v2-events.jsonl"), "spans.jsonl"))
    assert has_start_time(blackbox.load("last")) and has_start_time(blackbox.run(lambda: 1))
