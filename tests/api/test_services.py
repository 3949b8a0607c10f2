"""Each request to a web service is a run."""

import asyncio
import contextlib
import gc
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import flask
import httpx
import pytest
from fastapi import Cookie, FastAPI, Request
from fastapi.responses import StreamingResponse

import blackbox
from support.memory import remembered, repeat_the_user
from support.processes import free_port, listens, until
from support.provider import Say

TOKEN, COOKIE = "tok-4f9a8b7c6d5e", "signed9c8b7a6f5e4d"

FASTAPI = """
    import contextlib, os, sys
    import blackbox, uvicorn
    from fastapi import Depends, FastAPI, Header, HTTPException, Request
    from fastapi.responses import StreamingResponse
    from openai import AsyncOpenAI
    from pydantic import BaseModel

    class Turn(BaseModel):
        chat: str
        text: str

    @contextlib.asynccontextmanager
    async def lifespan(app):
        app.state.client, app.state.chats = AsyncOpenAI(), {}
        yield

    app = FastAPI(lifespan=lifespan)
    app.add_middleware(blackbox.ASGIMiddleware, session="chat", tags=["web"], only="/chat")

    def signed_in(authorization: str = Header()):
        if authorization != "Bearer tok-4f9a8b7c6d5e":
            raise HTTPException(401)
        blackbox.label(user="customer", tags="signed in")

    @app.post("/chat", dependencies=[Depends(signed_in)])
    async def chat(turn: Turn, request: Request):
        history = request.app.state.chats.setdefault(turn.chat, [])
        history.append({"role": "user", "content": turn.text})

        async def pieces():
            create = request.app.state.client.chat.completions.create
            async for chunk in await create(model="gpt-4o-mini", messages=history, stream=True):
                yield chunk.choices and chunk.choices[0].delta.content or ""
            yield f" ({len(history)})"

        return StreamingResponse(pieces(), media_type="text/plain")

    if __name__ == "__main__":
        uvicorn.run(app, port=int(sys.argv[1]), log_level="error")
"""
FLASK = """
    import logging, sqlite3, sys
    import blackbox, flask
    from openai import OpenAI

    def create_app():
        app, client = flask.Flask(__name__), OpenAI()
        app.wsgi_app = blackbox.WSGIMiddleware(app.wsgi_app, session="chat", tags=["web"], only="/chat")
        sqlite3.connect("chat.db").execute("CREATE TABLE IF NOT EXISTS said (chat, text)")

        @app.post("/chat")
        def chat():
            if flask.request.headers["authorization"] != "Bearer tok-4f9a8b7c6d5e":
                flask.abort(401)
            blackbox.label(user="customer", tags="signed in")
            turn, db = flask.request.json, sqlite3.connect("chat.db")
            with db:
                db.execute("INSERT INTO said VALUES (:chat, :text)", turn)
            said = db.execute("SELECT text FROM said WHERE chat = :chat", turn)
            history = [{"role": "user", "content": text} for (text,) in said]

            def pieces():
                for chunk in client.chat.completions.create(model="gpt-4o-mini", messages=history, stream=True):
                    yield chunk.choices and chunk.choices[0].delta.content or ""
                yield f" ({len(history)})"

            return flask.Response(pieces(), mimetype="text/plain")

        return app

    if __name__ == "__main__":
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        create_app().run(port=int(sys.argv[1]))
"""


@pytest.fixture(autouse=True)
def without_instruments_afterwards():
    yield
    blackbox.uninstall_patches()


@pytest.mark.slow
@pytest.mark.parametrize("source", [FASTAPI, FLASK], ids=["fastapi", "flask"])
def test_concurrent_conversations_are_kept_apart_and_any_turn_reruns(shell, provider, cli, source):
    names, port = ["ann", "bob", "cyd"], free_port()
    all_asking = threading.Barrier(len(names), timeout=30)
    provider.script = lambda body: (all_asking.wait(), repeat_the_user(body))[1]
    shell.write("shop.py", source)
    server = shell.start("shop.py", port, env=shell.keys)

    def converse(name):
        headers = {"authorization": f"Bearer {TOKEN}", "cookie": f"sid={COOKIE}; lang=de"}
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=30) as web:
            assert web.get("/health").status_code == 404
            return [web.post("/chat", json={"chat": name, "text": f"{name} {n}"}).text for n in (1, 2, 3)]

    try:
        until(lambda: listens(port) or server.poll())
        with ThreadPoolExecutor(len(names)) as pool:
            answers = dict(zip(names, pool.map(converse, names), strict=True))
        until(lambda: [run.status for run in blackbox.runs()] == ["done"] * 9, 10)
    finally:
        server.terminate()
        assert "Traceback" not in server.communicate()[1]

    assert answers["bob"] == ["bob 1 (1)", "bob 1|bob 2 (2)", "bob 1|bob 2|bob 3 (3)"]
    for name in names:
        turns = blackbox.runs(session=name)
        assert [(turn.output["body"], turn.model_calls) for turn in turns] == [(text, 1) for text in answers[name]]
        assert [other for other in names if f"{other} 1" in remembered(turns[2])] == [name]
    listed = cli("runs", "--session", "bob", "--user", "customer", "--tag", "web", "--tag", "signed in", "--json").json
    assert [run["output"]["body"] for run in listed] == answers["bob"]
    second = listed[1]["id"]
    shown = cli("show", "--session", "bob").out
    assert shown.index("bob 1 (1)") < shown.index("bob 2 (2)") and "Turn 2 of 3" in cli("show", second).out
    exported = bundle_of(cli, second)
    assert "lang=de" in exported and TOKEN not in exported and COOKIE not in exported

    assert cli("doctor", second).code == 0
    replay = shell.blackbox("replay", second)
    assert replay.code == 0, replay
    fork = shell.blackbox("fork", second, 1, "--text", "changed", "--json")
    assert fork.json["output"] == {"status": 200, "body": "changed (2)"}
    assert len(provider.requests) == 9 and len(blackbox.runs(session="bob")) == 3


def bundle_of(cli, *runs):
    assert cli("export", *runs, "-o", "runs.bundle").code == 0
    return Path("runs.bundle").read_text()


def send(app, *args, **kwargs):
    async def main():
        transport = httpx.ASGITransport(app, raise_app_exceptions=False)
        async with httpx.AsyncClient(transport=transport, base_url="http://shop.test") as web:
            return await web.post(*args, **kwargs)

    return asyncio.run(main())


def test_credentials_are_not_stored_wherever_the_request_has_them(ask, cli, replays):
    app, chats = FastAPI(), {}
    app.add_middleware(blackbox.ASGIMiddleware, session="sid", user=lambda request: request.query["missing"])

    @app.post("/login")
    async def login(request: Request):
        chats.setdefault(request.cookies["sid"], []).append(len(await request.body()) > 0)
        return ask(f"turn {len(chats[request.cookies['sid']])}")

    headers = {"cookie": f"sid={COOKIE}; pin=7731", "x-api-key": "short", "authorization": f"Basic {TOKEN}"}
    for _ in range(2):
        assert send(app, "/login?access_token=swordfish", headers=headers, data={"password": "hunter"}).is_success
    first, second = blackbox.runs()
    exported = bundle_of(cli, first.id, second.id)
    assert not [one for one in (COOKIE, TOKEN, "pin=7731", "short", "swordfish", "hunter") if one in exported]
    assert second.session == first.session and second.session.startswith("<secret:")
    replays(second)


@pytest.mark.slow
def test_a_checkpointers_thread_is_found_when_the_request_does_not_name_it(ask, provider, replays):
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph

    def answer(state):
        return {"messages": [("ai", ask(" ".join(message.content for message in state["messages"])))]}

    graph = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile(InMemorySaver())
    app = FastAPI()
    app.add_middleware(blackbox.ASGIMiddleware)

    @app.post("/chat")
    def chat(text: str):
        return graph.invoke({"messages": [text]}, {"configurable": {"thread_id": text[:3]}})["messages"][-1].content

    for text in "bob's secret", "ann one", "ann two", "ann three":
        send(app, "/chat", params={"text": text})
    second = blackbox.runs()[2]
    assert "ann one" in remembered(second) and "bob" not in remembered(second)
    replays(second)


def test_a_failed_request_is_a_failed_run_and_the_client_gets_the_same(ask, replays):
    app = flask.Flask("shop")
    app.logger.disabled = True
    app.add_url_rule("/", "divide", lambda: str(len(ask("hi")) / 0))
    plain = app.test_client().get("/")
    app.wsgi_app = blackbox.WSGIMiddleware(app.wsgi_app)
    recorded = app.test_client().get("/", headers={"x-session-id": "c-17", "x-user-id": "ann"})
    assert (recorded.status, recorded.headers, recorded.data) == (plain.status, plain.headers, plain.data)
    (run,) = blackbox.runs(user="ann")
    assert (run.name, run.status, run.error, run.session) == ("GET /", "error", "HTTP 500", "c-17")
    replays(run)


def test_a_body_still_streams_and_a_client_that_leaves_ends_the_run(client, provider):
    provider.says(Say("It ships today.", gate=(gate := threading.Event())))

    def app(environ, start_response):
        start_response("200 OK", [])
        asked = [{"role": "user", "content": "When?"}]
        for chunk in client.chat.completions.create(model="gpt-4o-mini", messages=asked, stream=True):
            if text := chunk.choices[0].delta.content:
                yield text.encode()

    body = blackbox.WSGIMiddleware(app)({"REQUEST_METHOD": "GET", "PATH_INFO": "/"}, lambda *args: None)
    assert next(iter(body)) == b"It sh" and blackbox.load("last").status == "running"
    body.close()
    gate.set()
    assert blackbox.load("last").output == {"status": 200, "body": "It sh"}


def test_a_decorated_route_is_given_its_request_again(aask, replays, cli):
    app = FastAPI()

    @app.post("/chat/{shop}")
    @blackbox.agent
    async def chat(request: Request, sid: str = Cookie()):
        blackbox.label(session=request.path_params["shop"])
        question = f"{request.headers['x-tenant']} {(await request.json())['text']}"

        async def pieces():
            yield await aask(question)

        return StreamingResponse(pieces())

    answer = send(app, "/chat/7", json={"text": "hi"}, headers={"x-tenant": "acme", "cookie": "sid=abcdef"})
    (run,) = blackbox.runs(session=7)
    assert answer.text == run.output["body"] == "echo: acme hi" and "abcdef" not in bundle_of(cli, run.id)
    replays(run)


def test_a_decorated_flask_route_is_given_its_request_again(ask, replays):
    app = flask.Flask("shop")

    @app.post("/chat")
    @blackbox.agent
    def chat():
        question = flask.request.form["text"]
        return flask.Response(ask(text) for text in [question])

    assert app.test_client().post("/chat", data={"text": "hi"}).text == "echo: hi"
    assert replays(blackbox.load("last")).output == {"status": 200, "body": "echo: hi"}


def test_a_streamed_response_that_is_never_sent_does_not_stay_running():
    blackbox.agent(lambda: StreamingResponse(iter(["unread"])))()
    gc.collect()
    assert blackbox.load("last").status == "stopped"


@pytest.mark.slow
def test_doctor_and_replay_agree_about_arguments_that_cannot_be_given_back(shell, cli):
    shell.write(
        "shop.py",
        """
        import sqlite3, blackbox, openai
        from fastapi import Depends, FastAPI
        app, client = FastAPI(), blackbox.wrap(openai.OpenAI())

        @app.post("/chat")
        @blackbox.agent
        def chat(db=Depends(lambda: sqlite3.connect(":memory:"))):
            return client.chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": "hi"}]).id
        """,
    )
    shell.record("-c", "import shop, fastapi.testclient as t; t.TestClient(shop.app).post('/chat')")
    doctor = cli("doctor", "last")
    assert doctor.code == 1 and "Connection" in doctor.out and "Middleware" in doctor.out
    shell.blackbox("replay", "last").refused("Connection")


@pytest.mark.slow
def test_labels_go_with_their_run(cli):
    for user in "ann", "bob":
        blackbox.run(lambda user: blackbox.label(session="it's 1", user=user, tags=[user, "eu"]), user)
    blackbox.label(session="outside any run")
    assert [run.user for run in blackbox.runs(session="it's 1", tags="eu")] == ["ann", "bob"]
    assert blackbox.runs(tags=["ann", "bob"]) == [] and [run.user for run in blackbox.runs(limit=1)] == ["bob"]
    assert cli("rm", "last").code == 0 and cli("fsck").code == 0
    with contextlib.closing(sqlite3.connect(".blackbox/store.db")) as store:
        assert "bob" not in str(store.execute("SELECT * FROM facts").fetchall())
    cli("show", "--session", "other").refused("No run has the session")
    cli("show").refused("either a RUN")
    with pytest.raises(blackbox.UsageError, match="wraps an app"):
        blackbox.ASGIMiddleware("app")


@pytest.mark.slow
def test_an_app_is_found_where_it_is_made_and_a_divergence_names_the_missing_cookie(shell, cli):
    shell.write(
        "shop.py",
        """
        import blackbox, flask
        app = flask.Flask("shop")
        app.secret_key = "only for this test"
        app.wsgi_app = blackbox.WSGIMiddleware(app.wsgi_app)

        @app.post("/chat")
        def chat():
            flask.session["turns"] = flask.session.get("turns", 0) + 1
            return str(flask.session["turns"])
        """,
    )
    shell.write(
        "smoke.py",
        """
        import multiprocessing, os
        from shop import app
        os.mkdir("only once")
        client = app.test_client()
        for _ in range(2):
            client.post("/chat", buffered=True)
        """,
    )
    shell.record("smoke.py")
    second, first = (run["id"] for run in cli("runs", "--json").json)
    assert shell.blackbox("replay", first).code == 0
    diverged = shell.blackbox("replay", second, "--agent", "shop:app")
    assert diverged.code == 1 and "`cookie` header was not stored" in diverged.out
