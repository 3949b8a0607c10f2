"""A file that the agent reads and writes is memory. One that it only reads is source."""

import json
import os
import shutil
from pathlib import Path

import pytest

import blackbox
from support.memory import remembered

OTHER_ANSWER = blackbox.Change(kind="output", value={"text": "changed"})


def rewrite(text):
    path = Path("data/notes.json")
    notes = [*(json.loads(path.read_text()) if path.exists() else []), text]
    path.parent.mkdir(exist_ok=True)
    path.with_suffix(".new").write_text(json.dumps(notes))
    os.replace(path.with_suffix(".new"), path)
    return notes


def append(text):
    os.makedirs("data", exist_ok=True)
    with open("data/notes.txt", "a") as file:
        print(text, file=file)
    return Path("data/notes.txt").read_text().split()


def add_a_file(text):
    os.makedirs("data", exist_ok=True)
    Path(f"data/{len(os.listdir('data'))}.txt").write_text(text)
    return [path.read_text() for path in sorted(Path("data").iterdir())]


@pytest.mark.parametrize("note", [rewrite, append, add_a_file])
@pytest.mark.slow
def test_each_turn_replays_and_forks_from_the_notes_it_had(chat, replays, note):
    def turn(text):
        return note(chat([{"role": "user", "content": one} for one in note(text)]))

    first, second, _ = (blackbox.run(turn, text) for text in ("one", "two", "three"))
    replays(first)
    fork = blackbox.fork(second, 1, OTHER_ANSWER)
    assert fork.output == ["one", "one", "two", "changed"]
    assert "three" in note("still there")
    if note is not add_a_file:
        with pytest.raises(blackbox.UsageError, match="would lose what was written since"):
            blackbox.keep(fork)
    shutil.rmtree("data")
    replays(second)


@pytest.mark.slow
def test_notes_that_a_tool_writes_are_memory_and_a_prompt_is_source(chat, replays):
    remember = blackbox.tool(append, name="remember", effect="write")
    notes, prompt = Path("data/notes.txt"), Path("prompt.txt")
    prompt.write_text("Be brief.")

    def read_notes():
        return notes.read_text() if notes.exists() else ""

    def turn(fact):
        before = read_notes()
        if fact:
            remember(fact)
        return chat([{"role": "user", "content": prompt.read_text() + before + read_notes()}])

    without_notes = blackbox.run(turn, None)
    runs = [blackbox.run(turn, fact) for fact in ("tea", None, "coffee")]
    replays(blackbox.fork(without_notes, 1, OTHER_ANSWER))
    replays(without_notes)
    replays(runs[0])
    replays(runs[1])
    assert blackbox.fork(runs[1], 1, OTHER_ANSWER).written == {}
    prompt.write_text("Be kind.")
    with pytest.raises(blackbox.Divergence, match="Be kind"):
        blackbox.replay(runs[1])


def test_the_latest_turns_fork_can_be_kept(chat):
    append("one")
    trace = blackbox.run(lambda: append(chat([{"role": "user", "content": "two"}])))
    blackbox.keep(blackbox.fork(trace, 1, OTHER_ANSWER))
    assert Path("data/notes.txt").read_text().split() == ["one", "changed"]


@pytest.mark.slow
def test_memory_is_redacted_and_travels_in_a_bundle(chat, cli, project, monkeypatch):
    secret = "sk-" + "A1b2" * 8
    append(secret)

    def turn():
        Path("helper.py").write_text(Path("helper.py").read_text())
        return [chat([{"role": "user", "content": " ".join(append("two"))}]), Path("helper.py").read_text()]

    Path("helper.py").write_text("theirs")
    trace = blackbox.run(turn)
    assert cli("export", trace.id, "-o", "run.bundle").code == 0
    assert b"A1b2" not in Path("run.bundle").read_bytes()

    shutil.rmtree("data")
    Path("helper.py").write_text("ours")
    monkeypatch.setenv("BLACKBOX_DIR", str(project / "elsewhere"))
    assert cli("import", "run.bundle").code == 0
    # The first step is found only with the notes. Code never comes from a bundle.
    assert blackbox.fork(trace.id, 1, OTHER_ANSWER, agent=turn).output == ["changed", "ours"]


@pytest.mark.slow
@pytest.mark.parametrize("by_tool", [False, True])
def test_a_fork_that_reads_what_its_run_only_added_to_sees_no_later_turn(chat, by_tool):
    def add(text):
        with open("notes.md", "a") as file:
            print(text, file=file)

    note = blackbox.tool(add, effect="write") if by_tool else add

    def turn(text):
        note(text)
        return Path("notes.md").read_text().split() if chat() == "changed" else None

    _, second, _ = (blackbox.run(turn, text) for text in ("private", "two", "three"))
    assert "private" not in remembered(second)
    assert blackbox.fork(second, len(second.steps), OTHER_ANSWER).output == ["private", "two"]


@pytest.mark.slow
def test_a_fork_names_the_file_that_an_allowed_tool_could_not_change(shell, parrot, cli):
    shell.write(
        "bot.py",
        """
        import blackbox, json, openai

        @blackbox.tool(effect="write")
        def save(notes):
            with open("notes.json", "w") as file:
                json.dump(notes, file)

        def turn():
            notes = json.load(open("notes.json"))
            asked = [{"role": "user", "content": "Hi"}]
            reply = blackbox.wrap(openai.OpenAI()).chat.completions.create(model="gpt-4o-mini", messages=asked)
            save([*notes, reply.choices[0].message.content])

        if __name__ == "__main__":
            print(*[blackbox.run(turn).id for _ in range(2)])
        """,
    )
    shell.write("notes.json", "[]")
    first, _ = shell.record("bot.py").out.split()
    assert "notes.json" in shell.blackbox("fork", first, 1, "--text", "new", "--allow", "save").out
