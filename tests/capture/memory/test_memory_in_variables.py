"""What an agent keeps in its process between runs is part of each."""

import asyncio
import collections
import dataclasses
import json
import re
import types
from pathlib import Path

import pytest

import blackbox
from support.memory import remembered

OTHER_ANSWER = blackbox.Change(kind="output", value={"text": "changed"})


def user(text):
    return {"role": "user", "content": text}


def test_an_objects_state_is_rewound_and_its_settings_are_todays(chat, replays):
    @dataclasses.dataclass
    class Todo:
        done: bool = False

    class Bot:
        def __init__(self):
            self.prompt, self.turns, self.facts = "Be brief.", 0, {}
            self.history, self.todos = collections.deque(maxlen=3), [Todo(), Todo(), Todo()]

        def turn(self, text):
            self.history.append(user(text))
            self.todos[self.turns].done = True
            self.turns += 1
            if text == "three":
                self.facts["likes"] = "tea"
            return chat([user(f"{self.prompt} {self.turns} {self.facts} {self.todos}"), *self.history])

    bot = Bot()
    runs = [blackbox.run(bot.turn, text) for text in ("one", "two", "three")]
    replays(runs[0])
    replays(runs[1])
    assert blackbox.replay(runs[2], sandbox=False).output == runs[2].output
    assert (bot.turns, len(bot.history), bot.facts) == (3, 3, {"likes": "tea"})
    bot.prompt = "Be kind."
    with pytest.raises(blackbox.Divergence, match="Be kind"):
        blackbox.replay(runs[1])


@pytest.mark.parametrize("others", [3, 500])
@pytest.mark.parametrize("key_of", [str, lambda name: f"chat:{name}", lambda name: ("shop", name)])
def test_a_run_keeps_only_its_own_conversation(aclient, parrot, others, key_of):
    tables = {"chats": {key_of(f"other {n}"): [user("private")] for n in range(others)}}
    log = ["private"]

    async def turn(name, text):
        log.append(text)
        history = tables["chats"].setdefault(key_of(name), [])
        history.append(user(text))
        await aclient.chat.completions.create(model="gpt-4o-mini", messages=history)
        return [message["content"] for message in history]

    async def main():
        await blackbox.arun(turn, "ann", "one")
        both = await asyncio.gather(blackbox.arun(turn, "other 1", "private"), blackbox.arun(turn, "ann", "two"))
        await blackbox.arun(turn, "ann", "three")
        return both[1]

    second = asyncio.run(main())
    assert "one" in remembered(second) and "private" not in remembered(second)
    assert blackbox.fork(second, 1, OTHER_ANSWER).output == ["one", "two"]


def test_a_token_that_the_agent_keeps_is_not_stored_and_a_fork_still_has_it(chat):
    kept = {"access_token": None}

    def turn():
        kept["access_token"] = kept["access_token"] or "a1b2c3d4e5f6a7b8"
        Path("token.json").write_text(json.dumps(kept))
        return chat(), len(kept["access_token"])

    blackbox.run(turn)
    second = blackbox.run(turn)
    assert "<secret" in remembered(second) and "a1b2" not in remembered(second)
    assert blackbox.fork(second, 1, OTHER_ANSWER).output == ("changed", 16)


def test_a_large_table_of_facts_is_rewound(chat, replays):
    facts = {f"fact {n}": n for n in range(100)}

    def turn():
        facts["fact 0"] += 1
        facts[f"fact {len(facts)}"] = 0
        return chat([user(str(facts))])

    for trace in [blackbox.run(turn) for _ in range(3)]:
        replays(trace)


def test_a_run_keeps_nothing_that_another_changes_meanwhile(aask):
    chats, questions = {"bob": [user("private")]}, ["private"]
    both_begun = asyncio.Barrier(2)

    async def turn(name):
        await both_begun.wait()
        chats[name].append(user("more"))
        questions.append(name)

    async def unrelated():
        await both_begun.wait()
        return await aask("hi"), len(vars(shelf))

    async def main():
        return await asyncio.gather(blackbox.arun(turn, "bob"), blackbox.arun(unrelated))

    shelf = types.SimpleNamespace(chats=chats, questions=questions)
    own, other = asyncio.run(main())
    assert "private" in remembered(own) and "private" not in remembered(other)


def test_a_conversation_whose_key_the_run_is_not_given_is_found_by_its_use(chat, replays):
    chats, names = {}, iter(["bob", "ann", "ann"])
    current = ["ann"]

    def turn(text):
        chats.setdefault(current[0], []).append(user(text))
        return chat(chats[current[0]])

    for text in "private", "one", "two":
        current[0] = next(names)
        trace = blackbox.run(turn, text)
    assert "private" not in remembered(trace)
    chats.clear()
    replays(trace)


AGENTS = """
    import asyncio, sqlite3, sys, threading
    import blackbox
    from agents import Agent, Runner, SQLiteSession, set_default_openai_api, set_tracing_disabled
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.store.memory import InMemoryStore
    from langgraph.store.sqlite import SqliteStore
    from openai import OpenAI

    blackbox.instrument()
    set_tracing_disabled(True)
    set_default_openai_api("chat_completions")
    model = ChatOpenAI(model="gpt-4o-mini")


    def answer(state, config, store):
        name = config["configurable"]["thread_id"]
        notes = sorted(item.value["text"] for item in store.search(("notes", name)))
        store.put(("notes", name), str(len(notes)), {"text": state["messages"][-1].content})
        return {"messages": [model.invoke([("system", str(notes)), *state["messages"]])]}


    builder = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer")
    graph = builder.compile(InMemorySaver(), store=InMemoryStore())
    on_disk = builder.compile(
        SqliteSaver(sqlite3.connect("graph.db", check_same_thread=False)),
        store=SqliteStore(sqlite3.connect("store.db", check_same_thread=False, isolation_level=None)),
    )
    sessions, bots = {}, {}


    def said(state):
        return [message.content for message in state.values["messages"]]


    def through(graph, name, text):
        graph.invoke({"messages": [text]}, config := {"configurable": {"thread_id": name}})
        return said(graph.get_state(config))


    def graph_in_memory(name, text):
        return through(graph, name, text)


    def graph_on_disk(name, text):
        return through(on_disk, name, text)


    async def async_graph(name, text):
        async with AsyncSqliteSaver.from_conn_string("async.db") as saver:
            own = builder.compile(saver, store=InMemoryStore())
            await own.ainvoke({"messages": [text]}, config := {"configurable": {"thread_id": name}})
            return said(await own.aget_state(config))


    async def with_session(session, text):
        await Runner.run(Agent(name="bot", model="gpt-4o-mini"), text, session=session)
        items = [item["content"] for item in await session.get_items()]
        return [item if isinstance(item, str) else item[0]["text"] for item in items]


    async def session_in_memory(name, text):
        return await with_session(sessions.setdefault(name, SQLiteSession(name)), text)


    async def session_on_disk(name, text):
        return await with_session(SQLiteSession(name, "sessions.db"), text)


    class Bot:
        def __init__(self):
            self.client, self.lock, self.history = OpenAI(), threading.Lock(), []

        def say(self, text):
            with self.lock:
                self.history.append({"role": "user", "content": text})
                reply = self.client.chat.completions.create(model="gpt-4o-mini", messages=self.history)
                self.history.append({"role": "assistant", "content": reply.choices[0].message.content})
                return [message["content"] for message in self.history]


    def own_objects(name, text):
        if name not in bots:
            bots[name] = Bot()
        return bots[name].say(text)


    ALL = [graph_in_memory, graph_on_disk, async_graph, session_in_memory, session_on_disk, own_objects]
"""
RECORDS = """
    import blackbox, bots
    for agent in bots.ALL:
        for name, text in ("ann", "one"), ("bob", "private"), ("ann", "two"), ("ann", "three"):
            trace = blackbox.run(agent, name, text)
            assert trace.status == "done" and not trace.unseen.get("memory"), (trace.error, trace.unseen)
            if text == "two":
                print(trace.id)
"""
RERUNS = """
    import json, sys, blackbox, bots
    for run in sys.argv[1:]:
        change = blackbox.Change(kind="output", value={"text": "changed"})
        print(json.dumps([blackbox.replay(run).output, blackbox.fork(run, 1, change).output]))
"""


@pytest.mark.slow
def test_each_frameworks_memory_replays_and_forks_in_another_process(shell, parrot, project):
    shell.write("bots.py", AGENTS)
    shell.write("records.py", RECORDS)
    shell.write("reruns.py", RERUNS)
    runs = shell.record("records.py").out.split()
    assert len(runs) == 6
    for run in map(blackbox.load, runs):
        assert "one" in remembered(run) and not re.search(r'"private\\?"[^:]', remembered(run)), run.name

    asked, expected = len(parrot.requests), '[["one", "one", "two", "one|two"], ["one", "one", "two", "changed"]]'
    assert shell.record("reruns.py", *runs).out.splitlines() == [expected] * 6
    for database in project.glob("*.db*"):
        database.unlink()
    assert shell.record("reruns.py", *runs).out.splitlines() == [expected] * 6
    assert len(parrot.requests) == asked


@pytest.mark.slow
def test_a_turn_of_a_conversation_at_the_keyboard_replays_by_itself(shell, parrot):
    shell.write(
        "bot.py",
        """
        import blackbox, openai

        class Bot:
            def __init__(self):
                self.client, self.history = blackbox.wrap(openai.OpenAI()), []

            def turn(self, text):
                self.history.append({"role": "user", "content": text})
                reply = self.client.chat.completions.create(model="gpt-4o-mini", messages=self.history)
                return reply.choices[0].message.content

        bot = Bot()
        while text := input():
            blackbox.run(bot.turn, text)
        """,
    )
    shell.record("bot.py", stdin="one\ntwo\n\n")
    assert shell.blackbox("replay", "last", "--json").json["output"] == "one|two"


@pytest.mark.slow
def test_a_commands_memory_travels_in_its_pin(shell, parrot, project, cli):
    shell.write(
        "bot.py",
        """
        import json, os, sqlite3, sys, openai
        is_new = not os.path.exists("chat.db")
        db = sqlite3.connect("chat.db")
        if is_new:
            db.executescript("CREATE TABLE said (text); INSERT INTO said VALUES ('hello')")
        count = json.load(open("count.json")) if os.path.exists("count.json") else 0
        with db:
            db.execute("INSERT INTO said VALUES (?)", [f"{sys.argv[1]} {count}"])
        messages = [{"role": "user", "content": text} for (text,) in db.execute("SELECT text FROM said")]
        reply = openai.OpenAI().chat.completions.create(model="gpt-4o-mini", messages=messages)
        print(reply.choices[0].message.content)
        with open("count.json", "w") as file:
            json.dump(count + 1, file)
        """,
    )
    for text in "one", "two":
        assert shell.blackbox("record", "--name", text, "--", "python", "bot.py", text, env=shell.keys).code == 0
        assert cli("ci", "pin", "last").code == 0
    # Each trial is a copy of one loaded program, and has to start from the same memory.
    shell.blackbox("prove", "last", 1, "--text", "right", "--contains", "right")
    trials = [run["output"] for run in cli("runs", "--all", "--json").json if run["trial"]]
    assert sorted(trials) == ["hello|one 0|two 1\n", "right\n"]
    for name in "chat.db", "count.json":
        (project / name).unlink()
    assert [pin["status"] for pin in shell.blackbox("ci", "run", "--json").json] == ["same", "same"]
    assert len(parrot.requests) == 2 and not (project / "chat.db").exists()


PROMPTS = """
    import blackbox, openai
    from langchain_core.messages import HumanMessage, SystemMessage
    from langchain_openai import ChatOpenAI

    blackbox.instrument()
    TEMPLATE = "Be kind to {name}, please."
    chats, bots = {}, {}


    def answer(messages, text):
        messages.append({"role": "user", "content": text})
        reply = openai.OpenAI().chat.completions.create(model="gpt-4o-mini", messages=messages)
        return reply.choices[0].message.content


    class Bot:
        def __init__(self, prompt):
            self.messages = [{"role": "system", "content": prompt}]


    class Lazy:
        def __init__(self):
            self.prompt, self.said = "Be kind and slow.", []


    bot = Bot("Be kind.")


    def built_at_import(name, text):
        return answer(bot.messages, text)


    def from_a_template(name, text):
        return answer(chats.setdefault(name, [{"role": "system", "content": TEMPLATE.format(name=name)}]), text)


    def from_a_literal(name, text):
        messages = chats.setdefault(name, [SystemMessage(f"Be kind when you answer {name}")])
        messages.append(HumanMessage(text))
        return ChatOpenAI(model="gpt-4o-mini").invoke(messages).content


    def from_a_field(name, text):
        own = bots.setdefault(name, Lazy())
        own.said.append(text)
        return answer([{"role": "system", "content": own.prompt}], " ".join(own.said))
"""
TWO_TURNS_OF_EACH = """
    import blackbox, bots
    for n, agent in enumerate([bots.built_at_import, bots.from_a_template, bots.from_a_literal, bots.from_a_field]):
        print(*[blackbox.run(agent, f"customer{n}", text).id for text in ("one", "two")])
"""
REPLAYS = """
    import sys, blackbox, bots
    for run in sys.argv[1:]:
        try:
            print(blackbox.replay(run).status)
        except blackbox.Divergence as divergence:
            print([one.excerpts()[1] for one in divergence.differences])
"""


@pytest.mark.slow
def test_a_prompt_inside_a_history_is_todays(shell, parrot):
    shell.write("bots.py", PROMPTS)
    shell.write("records.py", TWO_TURNS_OF_EACH)
    shell.write("replays.py", REPLAYS)
    runs = shell.record("records.py").out.split()
    assert shell.record("replays.py", *runs).out.split() == ["done"] * 8
    shell.write("bots.py", PROMPTS.replace("Be kind", "Be very rude"))
    edited = ["rude.", "rude to customer1, please.", "rude when you answer customer2", "rude and slow."]
    lines = shell.record("replays.py", *runs).out.splitlines()
    assert len(lines) == 8 and all(edited[n // 2] in line for n, line in enumerate(lines)), lines


@pytest.mark.slow
def test_a_prompt_that_the_first_turn_read_from_a_file_is_todays_in_the_second(chat, replays):
    chats, prompt = {}, Path("prompt.txt")

    def turn(name, text):
        if name not in chats:
            chats[name] = [{"role": "system", "content": prompt.read_text()}]
        chats[name].append(user(text))
        return chat(chats[name])

    prompt.write_text("Answer in verse.\n")
    _, second = (blackbox.run(turn, "ann", text) for text in ("one", "two"))
    replays(second)
    prompt.write_text("Answer in prose.\n")
    with pytest.raises(blackbox.Divergence, match="in prose"):
        blackbox.replay(second)


def test_a_system_message_that_runs_rewrite_is_memory(chat, replays):
    messages = [{"role": "system", "content": "Nothing so far."}]

    def turn(text):
        answer = chat([*messages, user(messages[0]["content"])])
        messages[0] = {"role": "system", "content": f"They said {text}."}
        return answer

    for trace in [blackbox.run(turn, text) for text in ("one", "two", "three")][:2]:
        replays(trace)
