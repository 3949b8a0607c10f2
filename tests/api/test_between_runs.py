"""What a process keeps from one run to the next never outlasts a change, and a broken file stops only what it must."""

import asyncio
import gc
import weakref

import pytest

import blackbox
from blackbox.engine.scope import active

BROKEN = {
    "syntax": b"[source\n",
    "a commented table": b"# [guardian]\nwhat = \n",
    "an unknown table": b"[colours]\n",
    "a wrong effect": b'[effects]\nlook = "peek"\n',
    "a tool called guardian": b'[effects]\nguardian = "read"\n[source]\nstore = 3\n',
    "a guardian that is off": b"[guardian]\nenabled = false\n[evidence]\ntweaks = -1\n",
    "an encoding": b"# caf\xe9\n",
}


@blackbox.tool
def look(number):
    return number


@blackbox.agent
def looks_twice():
    return [look(1), look(2)]


@pytest.mark.parametrize("content", BROKEN.values(), ids=BROKEN)
def test_a_broken_file_costs_an_agent_one_warning(project, capfd, content):
    (project / "blackbox.toml").write_bytes(content)
    assert looks_twice() == looks_twice() == [1, 2]
    assert capfd.readouterr().err.count("blackbox.toml") == 1


def test_limits_and_effects_hold_although_another_table_is_wrong(project):
    (project / "blackbox.toml").write_text('[guardian]\nmax_steps = 1\n[effects]\nlook = "money"\n[source]\nx = 1\n')
    with pytest.raises(blackbox.Stopped):
        looks_twice()
    assert blackbox.load("last").steps[0].effect == "money"


@pytest.mark.parametrize("fault", [b"max_cost = ", b"max_cost = 'much'", b"# caf\xe9", b"[efects]"])
def test_an_agent_does_not_start_without_its_guardians_limits(project, fault):
    (project / "blackbox.toml").write_bytes(b"[guardian]\nmax_steps = 1\n" + fault)
    with pytest.raises(blackbox.UsageError, match=r"not started.*guardian's limits cannot be read.*blackbox\.toml"):
        looks_twice()


def test_an_edit_to_the_settings_counts_from_the_next_run(project):
    effects = ["write", "money", "local"]
    found = []
    for effect in effects:
        (project / "blackbox.toml").write_text(f'[effects]\nlook = "{effect}"\n')
        found.append(blackbox.run(look, 1).steps[0].effect)
    assert found == effects


def test_a_secret_that_appears_between_runs_is_hidden(project, monkeypatch):
    def hidden(text):
        return text not in blackbox.run(look, text).steps[0].input["number"]

    assert not hidden("plum-4711-tree")
    monkeypatch.setenv("SHOP_TOKEN", "plum-4711-tree")
    assert hidden("plum-4711-tree")
    (project / ".env").write_text("MAIL_TOKEN=${FRUIT}-0815-tree\n")
    for fruit in ("pear", "lime"):
        monkeypatch.setenv("FRUIT", fruit)
        assert hidden(f"{fruit}-0815-tree")


def test_what_one_run_learns_is_not_known_to_the_next():
    blackbox.run(look, {"password": "fig-2024-tree"})
    assert blackbox.run(look, "fig-2024-tree").steps[0].input == {"number": "fig-2024-tree"}


def test_a_finished_run_is_freed_without_a_collection(aask):
    parts = []

    @blackbox.agent
    async def agent():
        session = active().session
        parts.extend(map(weakref.ref, (session, session.trace)))
        return look(await aask("Hello"))

    async def serve():
        await agent()  # the first run loads much, and its connection is kept
        parts.clear()
        await agent()
        await asyncio.sleep(0.01)

    gc.disable()
    try:
        asyncio.run(serve())
        assert [part() for part in parts] == [None, None]
    finally:
        gc.enable()


def test_a_change_to_a_large_table_that_a_tool_reads_is_seen():
    pages = [{"text": "word " * 20, "stock": 1} for _ in range(100)]
    read = blackbox.tool(lambda: pages[0]["text"] + str(len(pages)), name="read")

    def agent():
        for stock in (1, 1, 1, True, 1):
            pages[50]["stock"] = stock
            read()

    first, second, third, changed, last = (step.context.data for step in blackbox.run(agent).steps)
    assert first == second == third == last != changed
