"""What a run reads from SQLite is part of it."""

import contextlib
import datetime as dt
import sqlite3

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack

import blackbox
from blackbox.capture.memory import packed
from blackbox.trace import values
from blackbox.trace.content import dumps, loads
from support.memory import remembered
from support.provider import Say

OTHER_ANSWER = blackbox.Change(kind="output", value={"text": "changed"})
TABLES = {
    "numbered": "(id INTEGER PRIMARY KEY AUTOINCREMENT, chat TEXT, n INT, role TEXT NOT NULL, content TEXT)",
    "plain": "(chat TEXT, n INT, role TEXT, content TEXT, at DEFAULT CURRENT_TIMESTAMP)",
    "unnumbered": "(chat TEXT, n INT, role TEXT, content TEXT, PRIMARY KEY (chat, n)) WITHOUT ROWID",
}
QUERIES = {
    "simple": "SELECT role, content FROM messages WHERE chat = ? ORDER BY n",
    "nested": 'SELECT role, content FROM (SELECT * FROM "messages" WHERE chat = ? ORDER BY n DESC LIMIT 9) ORDER BY n',
    "joined": "WITH mine AS (SELECT ? AS chat) SELECT role, content FROM messages m JOIN mine USING (chat) ORDER BY n",
}


def connect():
    return contextlib.closing(sqlite3.connect("chat.db"))


def delete_database(project):
    for part in project.glob("chat.db*"):
        part.unlink()


@pytest.fixture
def conversation(chat):
    def conversation(table="numbered", query="simple"):
        def turn(name, text):
            with connect() as db, db:
                db.execute(f"CREATE TABLE IF NOT EXISTS messages {TABLES[table]}")

                def load():
                    return [{"role": role, "content": said} for role, said in db.execute(QUERIES[query], [name])]

                def save(role, content):
                    row = (name, len(load()), role, content)
                    db.execute("INSERT INTO messages (chat, n, role, content) VALUES (?, ?, ?, ?)", row)

                save("user", text)
                save("assistant", chat(load()))
                return [message["content"] for message in load()]

        return turn

    return conversation


@pytest.mark.parametrize(("table", "query"), list(zip(TABLES, QUERIES, strict=True)))
@pytest.mark.slow
def test_a_turn_replays_and_forks_from_the_history_it_had(conversation, replays, project, table, query):
    turn = conversation(table, query)
    turn("ann", "one")
    turn("bob", "bob's own words")
    second = blackbox.run(turn, "ann", "two")
    turn("ann", "three")
    today = (project / "chat.db").read_bytes()
    assert "bob" not in remembered(second)

    replays(second)
    fork = blackbox.fork(second, 1, OTHER_ANSWER)
    assert fork.output == ["one", "one", "two", "changed"]
    assert (project / "chat.db").read_bytes() == today

    delete_database(project)
    assert blackbox.fork(fork, 1, OTHER_ANSWER).output == fork.output
    for text in "another", "life":  # its rows have the numbers that the old ones had
        turn("ann", text)
    assert blackbox.fork(second, 1, OTHER_ANSWER).output == fork.output


@pytest.mark.parametrize("backend", ["landlock", "audit"])
def test_a_weaker_backend_rewinds_only_its_own_copy(conversation, monkeypatch, project, backend):
    monkeypatch.setenv("BLACKBOX_CONFINEMENT", backend)
    turn = conversation()
    first = blackbox.run(turn, "ann", "one")
    second = blackbox.run(turn, "ann", "two")
    today = (project / "chat.db").read_bytes()
    assert blackbox.fork(first, 1, OTHER_ANSWER).output == ["one", "changed"]
    assert (project / "chat.db").read_bytes() == today
    delete_database(project)
    assert blackbox.fork(second, 1, OTHER_ANSWER).output == ["one", "one", "two", "changed"]
    assert not list(project.glob("chat.db*"))


def test_edited_code_reads_back_what_it_wrote_itself(conversation):
    turn = conversation()
    trace = blackbox.run(turn, "ann", "one")
    with pytest.raises(blackbox.Divergence, match="ONE"):
        blackbox.replay(trace, agent=lambda name, text: turn(name, text.upper()))


def test_a_fork_can_ask_for_older_rows_but_not_later_ones_and_cannot_replace_them(conversation):
    turn = conversation()
    turn("bob", "earlier")

    def agent():
        if turn("ann", "one")[-1] == "changed":
            with connect() as db:
                return db.execute("SELECT DISTINCT content FROM messages WHERE chat = 'bob'").fetchall()
        return None

    trace = blackbox.run(agent)
    turn("bob", "later")
    fork = blackbox.fork(trace, 1, OTHER_ANSWER)
    assert fork.output == [("earlier",)]
    with pytest.raises(blackbox.UsageError, match="would lose what was written since"):
        blackbox.keep(fork)


def test_an_allowed_tool_adds_its_row_and_takes_no_later_turn_away(conversation):
    turn = conversation()

    @blackbox.tool(effect="write")
    def log(text):
        with connect() as db, db:
            db.execute("INSERT INTO messages (chat, role, content) VALUES ('log', 'system', ?)", [text])

    def everything():
        with connect() as db:
            return db.execute("SELECT content FROM messages ORDER BY id").fetchall()

    turn("ann", "one")
    trace = blackbox.run(lambda: log(turn("ann", "two")[-1]))
    turn("ann", "three")
    before = everything()
    assert blackbox.fork(trace, 1, OTHER_ANSWER, allow=["log"]).status == "done"
    assert everything() == [*before, ("changed",)]


def test_a_run_keeps_little_of_a_large_database(chat, replays, project):
    with connect() as db, db:
        db.execute("CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT, birthday TEXT NOT NULL, visits INT)")
        db.execute("CREATE TABLE notes (user INT, text TEXT)")
        db.executemany("INSERT INTO users VALUES (?, ?, 'in May', 0)", [(n, f"user {n}") for n in range(2000)])
        db.executemany("INSERT INTO notes VALUES (?, ?)", [(n, f"note {n}") for n in range(2000)])

    def agent():
        with connect() as db, db:
            db.execute("UPDATE users SET visits = visits + ? WHERE name = ?", (1, "user 7"))
            (note,) = db.execute("SELECT text FROM notes JOIN users ON id = user WHERE name = 'user 7'").fetchone()
            totals = db.execute("SELECT count(*), random(), datetime('now') FROM notes").fetchone()
            db.execute("INSERT INTO notes VALUES (1, ?)", [chat([{"role": "user", "content": f"{note} {totals}"}])])
            return db.execute("SELECT visits FROM users WHERE id = 7").fetchone()

    trace = blackbox.run(agent)
    agent()
    assert "note 7" in remembered(trace) and "note 8" not in remembered(trace) and "May" not in remembered(trace)
    assert blackbox.fork(trace, 1, OTHER_ANSWER).output == (1,)
    delete_database(project)
    replays(trace)


def test_what_a_served_tool_wrote_is_there_and_what_later_turns_wrote_is_not(chat, provider):
    with connect() as db:
        db.executescript("CREATE VIRTUAL TABLE facts USING fts5(text); CREATE TABLE log (text)")

    @blackbox.tool(effect="write")
    def remember(text):
        with connect() as db, db:
            db.execute("INSERT INTO facts VALUES (?)", [text])

    @blackbox.tool(effect="read")
    def recall(word):
        with connect() as db:
            return [text for (text,) in db.execute("SELECT text FROM facts WHERE facts MATCH ?", [word])]

    def turn(text):
        remember(text)
        return recall(chat([{"role": "user", "content": "coffee"}]))

    blackbox.run(turn, "changed first")
    second = blackbox.run(turn, "changed second")
    blackbox.run(turn, "changed third")
    assert blackbox.fork(second, 2, OTHER_ANSWER).output == ["changed first", "changed second"]


def test_a_new_row_gets_the_number_and_the_defaults_that_it_had(chat, provider, replays):
    def add(text):
        with connect() as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS said (id INTEGER PRIMARY KEY, text, luck DEFAULT (random()))")
            number = db.execute("INSERT INTO said (text) VALUES (?)", [text]).lastrowid
            (luck,) = db.execute("INSERT INTO said (text) VALUES ('end') RETURNING luck").fetchone()
            return number, luck, db.execute("SELECT text FROM said WHERE id = ?", [number]).fetchone()

    provider.script = lambda body: (add("another customer's"), Say("mine"))[1]
    trace = blackbox.run(lambda: [add("first"), add(chat())])
    assert trace.output[1][0] == 5
    replays(trace)
    assert blackbox.fork(trace, 1, OTHER_ANSWER).output[1][::2] == (5, ("changed",))


def test_a_database_that_only_others_write_is_read_as_it_is_now(chat, monkeypatch):
    def set_prompt(text):
        with connect() as db:
            db.executescript(f"DROP TABLE IF EXISTS prompts; CREATE TABLE prompts AS SELECT '{text}' AS text")

    def agent():
        with connect() as db:
            return chat([{"role": "user", "content": db.execute("SELECT text FROM prompts").fetchone()[0]}])

    set_prompt("Be brief.")
    monkeypatch.setattr("blackbox.capture.memory.databases._LOADED_AT", float("inf"))  # as in a later process
    trace = blackbox.run(agent)
    set_prompt("Be kind.")
    with pytest.raises(blackbox.Divergence, match="Be kind"):
        blackbox.replay(trace)


def test_a_rerun_without_a_sandbox_leaves_the_database_alone(conversation):
    turn = conversation()
    first = blackbox.run(turn, "ann", "one")
    turn("ann", "two")
    with contextlib.suppress(blackbox.Divergence):
        blackbox.replay(first, sandbox=False)
    with connect() as db:
        assert ("two",) in db.execute("SELECT content FROM messages").fetchall()


def test_sqlite3_behaves_the_same_in_a_run(replays):
    sqlite3.register_converter("day", lambda text: dt.date.fromisoformat(text.decode()))

    def attempt(call):
        try:
            return call()
        except Exception as error:
            return repr(error)

    def program():
        seen, calls = [], []
        with contextlib.closing(sqlite3.connect("chat.db", detect_types=sqlite3.PARSE_DECLTYPES)) as db:
            db.set_trace_callback(seen.append)
            db.create_function("noted", 1, calls.append)
            db.row_factory = sqlite3.Row
            cursor = db.execute("SELECT * FROM days WHERE id < ?", [3])
            seen += [type(db), type(cursor), cursor.row_factory, cursor.description, dict(cursor.fetchone())]
            cursor.row_factory = lambda cursor, row: list(row)
            seen += [list(cursor), cursor.execute("SELECT noted(id) FROM days").fetchall(), db.in_transaction]
            db.text_factory = bytes
            seen += [tuple(db.execute("SELECT name FROM days").fetchone())]
            cursor = db.executemany("INSERT INTO days (name) VALUES (?)", ([name] for name in "ab"))
            seen += [cursor.rowcount, db.execute("UPDATE days SET name = 'c'").rowcount, db.total_changes]
            for bad in [("SELECT nothing",), ("SELECT ?", 5), ("INSERT INTO days (id) VALUES (1)",), (5,), ()]:
                seen.append(attempt(lambda: db.execute(*bad)))  # noqa: B023
            db.rollback()
        return [*seen, calls, attempt(lambda: cursor.execute("SELECT 1"))]

    with connect() as db, db:
        db.execute("CREATE TABLE days (id INTEGER PRIMARY KEY, name TEXT, day DAY)")
        db.execute("INSERT INTO days VALUES (1, 'one', '2026-01-01'), (2, 'two', '2026-01-02')")
    blackbox.uninstall_patches()
    without = program()
    trace = blackbox.run(program)
    assert trace.output == without and not trace.incomplete and "2026-01-02" in remembered(trace)


def test_a_secret_in_a_packed_value_is_hidden_and_the_value_still_unpacks(chat, replays):
    secret = "sk-" + "A1b2" * 8
    with connect() as db, db:
        db.execute("CREATE TABLE state (packed BLOB)")
        db.execute("INSERT INTO state VALUES (?)", [msgpack.encode([msgpack.Ext(5, msgpack.encode([secret, 1]))])])

    def agent():
        with connect() as db, db:
            (extension,) = msgpack.decode(
                db.execute("DELETE FROM state WHERE 0").execute("SELECT * FROM state").fetchone()[0]
            )
            return chat([{"role": "user", "content": str(msgpack.decode(extension.data))}])

    trace = blackbox.run(agent)
    assert "<secret" in remembered(trace) and "A1b2" not in remembered(trace)
    replays(trace)


leaves = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats() | st.text() | st.binary()
packable = st.recursive(
    leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.integers(0, 9), inner), max_leaves=8
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.binary() | packable.map(msgpack.encode))
def test_any_bytes_come_back_as_they_were(data):
    assert values.read(packed.closed(loads(dumps(packed.opened(values.encode(data)))))) == data


UPSERT = "INSERT INTO notes VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET text = text || excluded.text || ?"


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "begin"), [("", ""), ("WITHOUT ROWID", "BEGIN"), ("", "BEGIN IMMEDIATE")])
def test_a_fork_applies_an_upsert_once(chat, kind, begin):
    def turn(text):
        with connect() as db, db:
            db.execute(f"CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, text) {kind}")
            db.execute(begin)
            db.execute(UPSERT, ("ann", text, "."))
            db.execute("SELECT text FROM notes WHERE name = 'ann'").fetchone()
            db.executemany(UPSERT, [("ann", chat([{"role": "user", "content": "-"}]), "!")])
            return db.execute("SELECT text FROM notes WHERE name = 'ann'").fetchone()[0]

    first, second, _ = (blackbox.run(turn, text) for text in "ABC")
    assert blackbox.fork(first, 1, OTHER_ANSWER).output == "Achanged!"
    assert blackbox.fork(second, 1, OTHER_ANSWER).output == "A-!B.changed!"


@pytest.mark.slow
def test_a_row_that_later_turns_replace_is_still_there(chat):
    def turn(key, value):
        with connect() as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS facts (key TEXT PRIMARY KEY, value)")
            known = dict(db.execute("SELECT * FROM facts")) if chat() == "changed" else None
            db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (key, value))
            db.execute("SELECT value FROM facts WHERE key = ?", [key]).fetchone()
            return known

    facts = [("city", "Pune"), ("drink", "tea"), ("city", "Oslo"), ("city", "Rome"), ("drink", "tea"), ("pet", "cat")]
    runs = [blackbox.run(turn, *fact) for fact in facts]
    assert blackbox.fork(runs[2], 1, OTHER_ANSWER).output == {"city": "Pune", "drink": "tea"}


@pytest.mark.slow
def test_a_table_that_no_run_writes_is_source_beside_one_that_a_later_run_does(chat, replays):
    with connect() as db:
        db.executescript("CREATE TABLE said (text); CREATE TABLE prompts AS SELECT 'Be brief.' AS text;")
        db.executescript("CREATE TABLE profile AS SELECT 'Pune' AS city")

    def turn(city):
        with connect() as db, db:
            db.execute("INSERT INTO said VALUES ('hi')")
            if city:
                db.execute("UPDATE profile SET city = ?", [city])
            found = [db.execute(f"SELECT * FROM {table}").fetchone() for table in ("prompts", "profile")]
            return chat([{"role": "user", "content": str(found)}])

    first = blackbox.run(turn, None)
    blackbox.run(turn, "Oslo")
    replays(first)
    with connect() as db, db:
        db.execute("UPDATE prompts SET text = 'Be kind.'")
    with pytest.raises(blackbox.Divergence, match=r"Be kind.*Pune"):
        blackbox.replay(first)


@pytest.mark.slow
def test_a_password_hash_is_not_kept_and_a_long_result_is(chat, project):
    with connect() as db, db:
        db.execute("CREATE TABLE users (name, password_hash, login)")
        rows = [(f"user {n}", "0a1b2c3d4e5f", "$2b$12$" + "Xy9" * 17 + "ab") for n in range(120)]
        db.executemany("INSERT INTO users VALUES (?, ?, ?)", rows)

    def agent():
        with connect() as db, db:
            db.execute("SELECT * FROM users").fetchall()
            db.execute("INSERT INTO users (name) VALUES (?)", [chat()])
            return db.execute("SELECT count(name) FROM users").fetchone()

    trace = blackbox.run(agent)
    assert "0a1b2c" not in remembered(trace) and "Xy9" not in remembered(trace)
    delete_database(project)
    assert blackbox.fork(trace, 1, OTHER_ANSWER).output == (121,)


@pytest.mark.slow
def test_the_agents_callbacks_hear_only_of_its_own_statements(replays):
    def program():
        heard = []
        with connect() as db:
            db.execute("SELECT * FROM said WHERE 0")
            db.set_trace_callback(heard.append)
            db.set_authorizer(lambda *asked: heard.append(asked) or sqlite3.SQLITE_OK)
            db.execute("INSERT INTO said (text) VALUES ('two')")
            db.set_progress_handler(lambda: heard.append("working"), 1)
            return heard, db.execute("SELECT text FROM said").fetchall()

    with connect() as db:
        db.executescript("CREATE TABLE said (id INTEGER PRIMARY KEY, text); INSERT INTO said VALUES (1, 'one')")
    without = program()
    trace = blackbox.run(program)
    assert trace.output == without
    replays(trace)
