"""Re-running a run whose project has moved on, or that someone else recorded."""

import os
import shutil

import pytest

import blackbox
from blackbox import Change
from support.tea import BAD_RULE, FILES

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")]
PRICE = Change("output", {"result": 7})


@pytest.fixture
def old(tea, shell):
    """A failed run that another process has recorded."""
    shell.python("tea_agent.py", "green")
    return blackbox.load("last")


def test_a_replay_runs_todays_source_unless_told_otherwise(tea, old):
    tea.edit("prompt.md", BAD_RULE, "Be exact.")
    (tea.folder / "tea_tools.py").unlink()
    with pytest.raises(blackbox.UsageError, match="tea_tools"):
        blackbox.replay(old)
    again = blackbox.replay(old, as_recorded=True)
    assert again.output == "9" and "not today's prompt.md, tea_tools.py" in again.notes[0]
    assert not (tea.folder / "tea_tools.py").exists()


def test_a_replay_names_a_served_tool_whose_helper_has_changed(tea, old, cli):
    tea.edit("tea_tools.py", "price * CUPS", "1 / 0")
    ran = cli("replay", old.id)
    assert ran.code == 0 and "The code of `get_price` has changed" in ran.out and "exactly" not in ran.out


def test_a_replay_names_a_library_that_has_changed(old):
    old.ground["packages"]["openai"] = "0.1"
    assert "the package openai went from 0.1 to" in blackbox.replay(old).notes[0]


def test_a_fork_runs_the_recorded_source_and_keeps_none_of_it(tea, old):
    tea.edit("prompt.md", BAD_RULE, "Be exact.")
    fork = blackbox.fork(old, 2, PRICE)
    assert (fork.output, fork.written) == ("8", {}) and "as it was recorded" in fork.notes[0]
    assert blackbox.fork(old, 2, PRICE, as_recorded=False).output == "7"
    assert blackbox.fork(old, 2, PRICE, agent="tea_agent:sell").output == "7"


def test_a_step_that_is_made_again_runs_todays_code_if_that_gets_there(tea, old):
    tea.edit("prompt.md", BAD_RULE, "Be exact.")
    assert blackbox.fork(old, 4, Change("rerun")).output == "8"
    tea.edit("tea_agent.py", '"content": kind}', '"content": kind.upper()}')
    assert blackbox.fork(old, 4, Change("rerun")).output == "9"


def test_a_new_check_is_todays_and_sees_the_recorded_agents_state(tea, shell):
    tea.edit("tea_tools.py", "CUPS = 2", "CUPS = 2\nSOLD = []")
    tea.edit(
        "tea_agent.py", "    write_order(kind)", "    write_order(kind)\n    __import__('tea_tools').SOLD.append(kind)"
    )
    shell.python("tea_agent.py", "green")
    tea.edit("prompt.md", BAD_RULE, "Be exact.")
    tea.edit("tea_tools.py", "def scaled", "def sold(trace):\n    return SOLD and trace.output == '8'\n\n\ndef scaled")
    proof = blackbox.prove("last", 2, PRICE, check="tea_tools:sold")
    assert proof.verdict == "proven" and "as it was recorded" in proof.notes[0]


@pytest.mark.parametrize("backend", ["namespaces", "landlock", "audit"])
def test_a_command_is_replayed_as_recorded_on_every_backend(tea, shell, monkeypatch, backend):
    shell.blackbox("record", "--", "python", "tea_agent.py", "print")
    tea.edit("tea_agent.py", "answer.strip()", "'nothing'")
    monkeypatch.setenv("BLACKBOX_CONFINEMENT", backend)
    assert blackbox.replay("last", as_recorded=True).output == "9\n"


def test_a_secret_in_the_source_is_put_back_or_asked_for(tea, monkeypatch):
    key = "sk-proj-Zx81kQm2Lp09Wv7Tn45Ya3Bc"
    tea.edit("tea_agent.py", "OpenAI()", f'OpenAI(api_key="{key}")')
    trace = blackbox.run(tea.load().sell, "green")
    tea.edit("tea_agent.py", "answer.strip()", "'nothing'")
    assert key not in trace.source.text("tea_agent.py") and blackbox.replay(trace.id, as_recorded=True).output == "9"
    tea.edit("tea_agent.py", f'api_key="{key}"', "")
    with pytest.raises(blackbox.UsageError, match="it held a secret"):
        blackbox.replay(trace, as_recorded=True)


def test_a_colleague_runs_a_shared_run_only_on_their_word(tea, shell, cli, project, tmp_path_factory, monkeypatch):
    shell.python("tea_agent.py", "green")
    theirs = tmp_path_factory.mktemp("theirs")
    assert cli("export", "last", "--source", "-o", theirs / "run.bundle").code == 0
    for name in FILES:
        shutil.move(project / name, theirs / name)
    monkeypatch.chdir(theirs)
    monkeypatch.setenv("BLACKBOX_DIR", str(theirs / ".blackbox"))
    tea.folder = theirs
    tea.edit("prompt.md", BAD_RULE, "Be exact.")
    cli("import", "run.bundle")
    assert "`python tea_agent.py green`" in cli("replay", "last").out
    cli("replay", "last", "--as-recorded").refused("--trust")
    cli("verify", "last").refused("--trust")
    assert "Be exact." in cli("replay", "last", "--trust").out
    assert cli("replay", "last", "--trust", "--as-recorded").code == 0
    assert cli("verify", "last", "--trust").code == 0
