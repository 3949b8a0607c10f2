import json

import httpx
import openai
import pytest

import blackbox
from blackbox import Change
from support.agents import WAYS, Weather, result
from support.disk import everything
from support.provider import Say
from support.witness import Witness

KEY = "sk-proj-" + "Zq8vN2mK4pL7xR1tY6wB3cD9"
OPAQUE = "f3a9Qc71be04Zd55a0e2"


@pytest.mark.parametrize(
    ("secret", "variable"),
    [(KEY, None), (OPAQUE, "SHOP_API_KEY"), ('p@ss "w0rd"/+\\é', "DB_PASSWORD"), ("ghp_" + "a1B2" * 9, "UNTELLING")],
)
def test_a_secret_is_nowhere_and_replay_still_matches(project, provider, ask, monkeypatch, secret, variable, replays):
    if variable:
        monkeypatch.setenv(variable, secret)
    seen = Witness()

    @blackbox.tool
    def get_all(given):
        seen.append(given)
        return {"text": f"it is {given}.", "bytes": b"\xff" + given.encode(), given: json.dumps({"k": given})}

    @blackbox.tool
    def get_error():
        raise ValueError(f"bad {secret}")

    def agent(given):
        seen.append(ask(f"use {given}"))
        got = get_all(secret)
        seen.append(everything(project))  # while the log is still there
        try:
            get_error()
        except ValueError as error:
            raise RuntimeError(ask(f"{got['text']} {error}")) from error

    trace = blackbox.run(agent, secret, expected=secret)
    assert seen[:2] == [f"echo: use {secret}", secret] and secret in provider.requests[1]["messages"][0]["content"]
    stored = seen[2] + everything(project)
    assert (
        secret not in stored
        and json.dumps(secret)[1:-1] not in stored
        and secret[:6] + secret[6:8] not in stored.replace("sk-proj-", "")
    )
    assert f"<secret:{variable or ''}" in stored
    replays(trace)


def test_headers_cookies_and_urls(project, provider, ask, replays):
    cookie, query, header, password = (f"{name}9x8y7z6w5v4u3t" for name in "abcd")
    provider.script = lambda body: Say(f"{cookie} {header}", headers={"set-cookie": f"sid=new{cookie}; Path=/"})
    web = blackbox.wrap(httpx.Client(headers={"X-Auth-Token": header, "Cookie": f"sid={cookie}"}))
    keyed = blackbox.wrap(openai.OpenAI(base_url=provider.url, api_key=OPAQUE))

    def agent(given):
        web.get(f"{provider.root}/a?api_key={query}")
        said = keyed.chat.completions.create(model="m", messages=[{"role": "user", "content": given}])
        return ask(f"{said.choices[0].message.content} postgres://me:{password}@db/x {query}")

    trace = blackbox.run(agent, OPAQUE)
    assert trace.output == f"{cookie} {header}"
    assert not [one for one in (cookie, query, header, password, OPAQUE) if one in everything(project)]
    replays(trace)


@pytest.mark.parametrize("way", [way for way in WAYS if way[1] and way[2]])
def test_a_secret_split_over_stream_chunks(project, provider, way, replays):
    provider.says(Say(f"Use {KEY} now, or {KEY}.", [("get_weather", {"city": KEY})]), f"It was {KEY}")
    weather = Weather(provider, *way)
    trace = blackbox.run(weather.agent, "hi")
    assert (trace.output, weather.executed) == (f"It was {KEY}", [KEY])
    stored = everything(project)
    assert not [at for at in range(8, len(KEY) - 4) if KEY[at : at + 5] in stored]
    mask = trace.step(2).input["city"]
    assert trace.step(1).output["text"] == f"Use {mask} now, or {mask}."
    replays(trace)


def test_a_secret_known_by_its_field_stays_hidden_elsewhere(project, ask, replays):
    login = blackbox.tool(lambda user, password: {"access_token": OPAQUE}, name="get_session")
    trace = blackbox.run(lambda: ask(f"go on with {login('ann', 'letmein')['access_token']}"))
    assert OPAQUE not in everything(project) and "letmein" not in everything(project)
    replays(trace)
    with pytest.raises(blackbox.Divergence):
        blackbox.replay(trace, agent=lambda: login("ann", "another"))


def test_what_is_no_secret_is_untouched(ask, monkeypatch):
    monkeypatch.setenv("MAX_TOKENS", "123456789")
    monkeypatch.setenv("OLLAMA_API_KEY", "ollama")
    plain = {
        "commit": "9fceb02d0ae598e95dc970b74767f19372d61af8",
        "max_tokens": 500,
        "next_page_token": "CiAKGjBpNDd2Nmp2Zml2",
        "token": "hello",
        "id": "0b9a6f64-5f0f-4c53-9d2b-111111111111",
        "columns": ["password", "created_at"],
        "text": "ollama 123456789 task-management-system-v2, the key: results2024, password: required, Bearer of news",
        "code": 'api_key = os.environ["OPENAI_API_KEY"]; password = get_password2(user); token=self.token_v2',
    }
    get = blackbox.tool(lambda: plain, name="get")
    trace = blackbox.load(blackbox.run(lambda: ask(json.dumps(get()), max_tokens=500)).id)
    assert trace.step(1).output == {"result": plain}
    assert (trace.step(2).input["max_tokens"], trace.input_tokens) == (500, 1000)
    assert json.loads(trace.step(2).input["messages"][0]["content"]) == plain


def test_a_live_call_is_refilled_from_the_environment_or_held(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", OPAQUE)
    used = Witness()
    get_token = blackbox.tool(lambda: OPAQUE, name="get_token")
    get_page = blackbox.tool(lambda auth, page: used.append((auth, page)), name="get_page")
    trace = blackbox.run(lambda: get_page(get_token(), 1))
    assert blackbox.fork(trace, 2, Change("args", {"page": 2})).status == "done"
    monkeypatch.delenv("SHOP_TOKEN")
    held = blackbox.fork(trace, 2, Change("args", {"page": 3}))
    assert held.status == "held" and "SHOP_TOKEN" in held.error
    assert used == [(OPAQUE, 1), (OPAQUE, 2)]


def test_a_secret_in_a_change_or_a_mark(project, cli):
    used = Witness()
    get = blackbox.tool(lambda auth: used.append(auth), name="get")
    trace = blackbox.run(get, "old")
    blackbox.fork(trace, 1, Change("args", {"auth": KEY}))
    blackbox.fork(trace, 1, result(KEY))
    cli("mark", trace.id, "fail", "--contains", KEY)
    assert used == ["old", KEY] and KEY not in everything(project)


SCRIPT = """
    import os, sys, blackbox, openai
    client = blackbox.wrap(openai.OpenAI())
    TOKEN = os.environ["SHOP_TOKEN"]

    def agent():
        prompt = f"{TOKEN} and {sys.argv[2]} and LITERAL"
        reply = client.chat.completions.create(model="m", messages=[{"role": "user", "content": prompt}])
        return reply.choices[0].message.content

    blackbox.run(agent)
"""


@pytest.mark.slow
def test_a_command_line_and_a_replay_with_no_keys_or_with_new_ones(shell, project):
    literal = "written1in2the3code"
    shell.write("agent.py", SCRIPT.replace("LITERAL", literal))
    shell.record("agent.py", "--api-key", "cli0123456789x", env={"SHOP_TOKEN": OPAQUE, "OTHER_SECRET": literal})
    stored = everything(project)
    assert not [one for one in ("cli0123456789x", OPAQUE, literal, shell.keys["OPENAI_API_KEY"]) if one in stored]
    for env in ({}, {"SHOP_TOKEN": "rotated0123456789"}):
        assert shell.blackbox("replay", "last", "--json", env=env).json["status"] == "done"


@pytest.mark.parametrize(
    "value",
    [
        {"password": "LEAK horse battery staple"},
        {"api_keys": ["LEAK0123456789"]},
        {"cookies": {"session": "LEAK0123456789"}},
        {"credentials": {"key": "LEAK0123456789", "user": "someone01"}},
        *({name: "LEAK0123456789"} for name in ("pwd", "db_pass", "encryption_key", "SecretString")),
        "LEAK0123456789",
    ],
)
def test_secrets_under_telling_names(value):
    trace = blackbox.run(blackbox.tool(lambda: value, name="get_api_key"))
    assert trace.output == value and "LEAK" not in str(blackbox.load(trace.id).to_json())
