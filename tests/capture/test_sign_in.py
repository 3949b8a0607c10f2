"""A live call in a fork has the cookies and the token that it needs, or is held. None of them is stored."""

import asyncio
import http.cookiejar
import os
import urllib.request

import aiohttp
import httpx
import openai
import pytest
import requests

import blackbox
from support.disk import everything
from support.site import Page, Site

HTTPX = httpx.HTTPTransport()  # a client would load the certificates again


@pytest.fixture(scope="module", autouse=True)
def instrumented():
    blackbox.instrument()
    yield
    blackbox.uninstall_patches()


@pytest.fixture
def site():
    """A site at which only the latest cookie or token is good."""

    def answer(heard):
        if heard.path in ("/start", "/login", "/token"):
            site.issued.append(f"madeup{len(site.issued)}Zx81Qp")
            if heard.path == "/token":
                return {"access_token": site.issued[-1]} | site.beside_token
            return Page({}, headers=[("set-cookie", f"sid={site.issued[-1]}; Path=/"), ("set-cookie", "lang=en")])
        shown = f"{heard.headers['cookie']}; {heard.headers['authorization']};"
        if f"sid={site.issued[-1]};" not in shown and f"Bearer {site.issued[-1]};" not in shown:
            site.signed_out.append(heard.path)
            return Page({}, 401)
        return Page(heard.path.encode())

    with Site(answer) as site:
        site.issued, site.signed_out, site.beside_token = [], [], {}
        yield site
    assert site.signed_out == []


@blackbox.tool(effect="read")
def pick():
    return "A"


def with_b(trace, **options):
    step = next(step for step in trace.steps if step.name == "pick")
    return blackbox.fork(trace, step.number, blackbox.Change(kind="output", value={"result": "B"}), **options)


def with_httpx(url):
    client = httpx.Client(transport=HTTPX, trust_env=False)
    client.get(f"{url}/start")
    return client.get(f"{url}/{pick()}").text


def with_requests(url):
    with requests.Session() as client:
        client.get(f"{url}/start")
        return client.get(f"{url}/{pick()}").text


def with_urllib(url):
    opener = urllib.request.build_opener(urllib.request.HTTPCookieProcessor(http.cookiejar.CookieJar()))
    opener.open(f"{url}/start").read()
    return opener.open(f"{url}/{pick()}").read().decode()


def with_aiohttp(url):
    async def visit():
        async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as client:
            await (await client.get(f"{url}/start")).read()
            return await (await client.get(f"{url}/{pick()}")).text()

    return asyncio.run(visit())


@pytest.mark.parametrize("visit", [with_httpx, with_requests, with_urllib, with_aiohttp])
def test_a_live_request_gets_a_new_session(site, visit, project):
    trace = blackbox.run(lambda: visit(site.url))
    assert with_b(trace).output == "/B"
    assert site.paths == ["/start", "/A", "/start", "/B"]
    assert not any(cookie in everything(project) for cookie in site.issued)


@pytest.mark.parametrize("first", ["/login", "/start"])
def test_a_session_that_rests_on_a_write_is_held_until_that_may_be_sent_again(site, first):
    def agent():
        with requests.Session() as client:
            if first == "/start":
                client.get(f"{site.url}/start")
            client.post(site.url + ("/login" if first == "/login" else "/cart"))
            return client.get(f"{site.url}/{pick()}").text

    trace = blackbox.run(agent)
    write, before = next(step.name for step in trace.steps if step.writes), site.paths
    held = with_b(trace)
    assert held.status == "held" and f"--allow '{write}'" in held.error and site.paths == before
    assert with_b(trace, allow=[write]).output == "/B"
    assert site.paths == [*before, *before[:-1], "/B"]


def test_a_cookie_that_a_served_tool_got_is_missed_by_name(site):
    def agent():
        with requests.Session() as client:
            blackbox.tool(lambda: client.get(f"{site.url}/start").status_code, name="start", effect="read")()
            return client.get(f"{site.url}/{pick()}").text

    fork = with_b(blackbox.run(agent))
    assert fork.status == "held" and "GET 127.0.0.1/start" in fork.error


def token_agent(site, grant):
    def agent():
        form = {"grant_type": grant, "assertion": os.urandom(4).hex()}
        token = requests.post(f"{site.url}/token", data=form).json()["access_token"]
        return requests.get(f"{site.url}/{pick()}", headers={"authorization": f"Bearer {token}"}).text

    return agent


@pytest.mark.parametrize("grant", ["urn:ietf:params:oauth:grant-type:jwt-bearer", "refresh_token"])
def test_a_token_is_fetched_again_only_for_a_live_call(site, grant, project):
    trace = blackbox.run(token_agent(site, grant))
    assert blackbox.replay(trace).output == "/A" and len(site.issued) == 1
    assert with_b(trace).output == "/B" and len(site.issued) == 2
    assert not any(token in everything(project) for token in site.issued)


@pytest.mark.slow
def test_a_model_call_gets_a_token_that_another_client_fetched(site):
    def agent():
        form = {"grant_type": "client_credentials"}
        token = httpx.Client(transport=HTTPX).post(f"{site.url}/token", data=form).json()["access_token"]
        client = openai.OpenAI(base_url=site.url, api_key=token)
        return client.post("/chat/completions", body={"model": "gpt-4o", "messages": []}, cast_to=str)

    fork = blackbox.fork(blackbox.run(agent), 2, blackbox.Change(kind="rerun"))
    assert (fork.output, len(site.issued)) == ("/chat/completions", 2)


def test_a_resume_gets_a_new_session(site):
    def agent():
        with requests.Session() as client:
            client.get(f"{site.url}/start")
            if not resuming:
                raise KeyboardInterrupt
            return client.get(f"{site.url}/A").text

    resuming = False
    with pytest.raises(KeyboardInterrupt):
        blackbox.run(agent)
    resuming = True
    assert blackbox.resume("last").output == "/A" and site.paths == ["/start", "/start", "/A"]


def test_a_refresh_token_that_the_server_replaces_is_not_used_up(site):
    site.beside_token = {"refresh_token": "madeup-refresh-41Qp"}
    assert with_b(blackbox.run(token_agent(site, "refresh_token"))).status == "held"
    assert len(site.issued) == 1
