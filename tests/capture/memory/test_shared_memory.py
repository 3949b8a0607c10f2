"""A run keeps nothing of another customer's, however they share a variable or a file."""

import dataclasses
import json
from pathlib import Path

import pytest

import blackbox
from support.memory import remembered

pytestmark = pytest.mark.slow
OTHER_ANSWER = blackbox.Change(kind="output", value={"text": "changed"})


@dataclasses.dataclass
class Said:
    customer_id: str
    content: str


def by_tuple(table, tenant, name):
    return table.setdefault((tenant, name), [])


def by_text(table, tenant, name):
    return table.setdefault(f"{tenant}:{name}", [])


def nested(table, tenant, name):
    return table.setdefault(tenant, {}).setdefault(name, [])


def in_table(history_in):
    table = {}

    def note(tenant, name, text):
        history_in(table, tenant, name).append(text)
        return history_in(table, tenant, name)

    return note, table.clear


def in_list(make, read):
    records = []

    def note(tenant, name, text):
        records.append(make(name, text))
        return [said for owner, said in map(read, records) if owner == name]

    return note, records.clear


def in_json(history_in):
    path = Path("chats.json")

    def note(tenant, name, text):
        table = json.loads(path.read_text()) if path.exists() else {}
        history_in(table, tenant, name).append(text)
        path.write_text(json.dumps(table, indent=2))
        return history_in(table, tenant, name)

    return note, path.unlink


def in_lines():
    path = Path("chats.jsonl")

    def note(tenant, name, text):
        with path.open("a") as file:
            print(json.dumps({"user": name, "text": text}), file=file)
        return [one["text"] for one in map(json.loads, path.read_text().splitlines()) if one["user"] == name]

    return note, path.unlink


PLACES = {
    "tuple": lambda: in_table(by_tuple),
    "text": lambda: in_table(by_text),
    "nested": lambda: in_table(nested),
    "dicts": lambda: in_list(lambda name, text: {"who": name, "text": text}, dict.values),
    "objects": lambda: in_list(Said, dataclasses.astuple),
    "pairs": lambda: in_list(lambda *pair: pair, tuple),
    "json": lambda: in_json(by_text),
    "nested json": lambda: in_json(nested),
    "lines": in_lines,
}


@pytest.mark.parametrize("place", PLACES)
def test_each_turn_keeps_and_gets_back_only_its_own(chat, replays, place):
    note, forget = PLACES[place]()

    def turn(tenant, name, text):
        answer = chat([{"role": "user", "content": said} for said in note(tenant, name, text)])
        return [*note(tenant, name, answer)]

    blackbox.run(turn, "acme", "bob", "private")
    first, second, _ = (blackbox.run(turn, "acme", "ann", text) for text in ("one", "two", "three"))
    assert "one" in remembered(second) and "private" not in remembered(first) + remembered(second)
    replays(first)
    assert blackbox.fork(second, 1, OTHER_ANSWER).output == ["one", "one", "two", "changed"]
    forget()
    replays(second)


def test_a_kept_fork_loses_nothing_of_the_others(chat):
    note, _ = in_json(nested)
    blackbox.run(note, "acme", "bob", "private")
    trace = blackbox.run(lambda tenant, name: note(tenant, name, chat()), "acme", "ann")
    assert "private" not in remembered(trace)
    blackbox.keep(blackbox.fork(trace, 1, OTHER_ANSWER))
    assert json.loads(Path("chats.json").read_text()) == {"acme": {"bob": ["private"], "ann": ["changed"]}}


@pytest.mark.parametrize("is_sent", [True, False])
def test_what_a_run_sends_or_returns_of_others_is_kept(chat, replays, is_sent):
    room = []

    def turn(name, text):
        room.append({"user": name, "text": text})
        said = [one["text"] for one in room]
        return chat([{"role": "user", "content": str(said)}]) if is_sent else said

    blackbox.run(turn, "bob", "hello all")
    trace = blackbox.run(turn, "ann", "hello Bob")
    room.clear()
    replays(trace)


def test_a_rerun_has_the_others_records_that_its_process_still_has(chat):
    records = [{"user": "bob", "text": "private"}]

    def turn(name):
        records.append({"user": name, "text": chat()})
        return records if records[-1]["text"] == "changed" else None

    trace = blackbox.run(turn, "ann")
    assert "private" not in remembered(trace)
    assert [one["text"] for one in blackbox.fork(trace, 1, OTHER_ANSWER).output] == ["private", "changed"]
