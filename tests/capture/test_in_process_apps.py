"""An app that is called within the process is code under test. Only the calls inside it are steps."""

import asyncio

import fastapi
import flask
import httpx
import pytest
from fastapi.testclient import TestClient

import blackbox


def through_asgi(app):
    async def get():
        async with blackbox.wrap(httpx.AsyncClient(transport=httpx.ASGITransport(app))) as client:
            return (await client.get("http://app.test/ask")).text

    return asyncio.run(get())


def through_wsgi(app):
    return blackbox.wrap(httpx.Client(transport=httpx.WSGITransport(app))).get("http://app.test/ask").text


@pytest.mark.parametrize(
    ("make_app", "call"),
    [
        (fastapi.FastAPI, lambda app: blackbox.wrap(TestClient(app)).get("/ask").text),
        (fastapi.FastAPI, through_asgi),
        (lambda: flask.Flask("app"), through_wsgi),
        (lambda: flask.Flask("app"), lambda app: app.test_client().get("/ask").text),
    ],
)
def test_the_app_runs_again_and_its_model_call_is_served(make_app, call, ask, replays):
    app, signature = make_app(), ["yours"]
    app.get("/ask")(lambda: f"{ask('total')}, {signature[0]}")
    trace = blackbox.run(lambda: call(app))
    assert [step.kind for step in replays(trace).steps] == ["model"]
    signature[0] = "broken"
    with pytest.raises(blackbox.Divergence, match="broken"):
        blackbox.replay(trace)
