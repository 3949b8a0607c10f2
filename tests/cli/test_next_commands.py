"""A command that is printed as the next one can be pasted, since it repeats the flags that it needs."""

import re
import shlex
from pathlib import Path

import pytest

import blackbox

AGENT = """
import blackbox

@blackbox.tool(effect="read")
def get_policy(year):
    return "14 days"

@blackbox.tool(effect="write")
def send_mail(text):
    return "sent"

def agent():
    answer = "It's " + get_policy(2026)
    send_mail(answer)
    return answer

if __name__ == "__main__":
    blackbox.run(agent)
"""
CHECK = ("--contains", "It's 30 days")


@pytest.fixture
def run(shell):
    Path("policy.py").write_text(AGENT)
    shell.python("policy.py")
    return blackbox.load("last").id


def advised(text, name):
    """Return the words of the command `name` that the text advises, as a shell would read them."""
    return shlex.split(re.search(rf"blackbox ({name}\b.*?)(?:, blackbox |$)", text, re.M)[1])


def test_the_fork_that_a_held_fork_advises_is_judged_by_the_same_check(cli, run):
    held = cli("fork", run, "1", "--result", '"30 days"', *CHECK, "--today")
    words = advised(held.out, "fork")
    assert words[3:] == [*CHECK, "--today", "--result", "JSON"]
    assert cli(*words[:-1], '"sent"', "--json").json["passed"] is True


def test_a_pin_is_checked_in_its_folder_and_with_its_flags(cli, run):
    flags = ["--dir", "my pins", "--agent", "policy:agent"]
    words = advised(cli("ci", "pin", run, *flags).out, "ci run")
    assert "1 same" in cli(*words).out

    Path("policy.py").write_text(AGENT.replace("2026", "20270"))
    changed = cli(*words).out
    assert advised(changed, "ci run") == [*words[:3], "--live", *flags]
    assert advised(changed, "ci update") == ["ci", "update", words[2], *flags]


def test_with_no_flags_none_is_added(cli, run):
    assert advised(cli("ci", "pin", run).out, "ci run") == ["ci", "run"]


def test_an_errors_advice_repeats_the_flags(cli, run):
    cli("mark", run, "fail")
    flags = ["--allow", "send_mail", "--allow", "send sms", "--trust", "--max-cost", "0.5"]
    refused = cli("crash-test", run, *flags)
    assert refused.code == 2 and advised(refused.err, "diagnose") == ["diagnose", run, *flags]
