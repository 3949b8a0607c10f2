"""Whether a cache is full or empty does not decide whether a run replays."""

import functools
import hashlib
import json
import shutil
import urllib.request

import pytest

import blackbox
from support.site import Page, Site


@pytest.fixture(scope="module", autouse=True)
def instrumented():
    blackbox.instrument()
    yield
    blackbox.uninstall_patches()


@pytest.fixture
def site():
    with Site() as site:
        yield site


def fetch(url, data=None):
    with urllib.request.urlopen(url, data) as response:
        return response.read().decode()


@functools.cache
@blackbox.tool(effect="read")
def get_rate(url):
    return fetch(url)


@functools.cache
@blackbox.tool(effect="write")
def sign_up(url):
    return fetch(url, b"")


@pytest.mark.parametrize("kind", ["by hand", "functools"])
def test_a_lookup_that_one_run_made_and_the_next_did_not(site, kind):
    kept = functools.cache(dict)  # out of the reach of a run's memory, as a library's cache is
    site.answer = lambda heard: Page(str(len(site.heard)).encode())

    def agent():
        if kind == "functools":
            return get_rate(site.url)
        return kept().get("rate") or kept().setdefault("rate", fetch(site.url))

    first, second = blackbox.run(agent), blackbox.run(agent)
    assert first.steps and not second.steps
    again = blackbox.replay(first)
    assert again.output == "1" and "as when a cache has its answer" in again.notes[0]
    kept.cache_clear()
    get_rate.cache_clear()
    again = blackbox.replay(second)
    assert again.output == "1" and "an earlier run" in again.notes[-1] and len(site.heard) == 1


def test_a_write_that_is_left_out_is_still_a_divergence(site):
    trace = blackbox.run(lambda: sign_up(site.url))
    with pytest.raises(blackbox.Divergence, match="without calling tool `sign_up`"):
        blackbox.replay(trace)


def test_a_token_that_the_recording_had_from_before_is_fetched_for_a_live_call(site):
    site.answer = lambda heard: {"access_token": "madeup-token-41Qp"} if heard.body else Page(heard.path.encode())
    tokens = ["madeup-earlier-77Zx"]
    pick = blackbox.tool(lambda: "A", name="pick", effect="read")

    def agent():
        if not tokens:
            tokens.append(json.loads(fetch(site.url, b"grant_type=client_credentials"))["access_token"])
        return fetch(urllib.request.Request(f"{site.url}/{pick()}", headers={"authorization": f"Bearer {tokens[0]}"}))

    trace = blackbox.run(agent)
    tokens.clear()
    assert blackbox.replay(trace).output == "/A" and len(site.heard) == 1
    assert blackbox.fork(trace, 1, blackbox.Change(kind="output", value={"result": "B"})).output == "/B"
    assert site.heard[-1].headers["authorization"] == "Bearer madeup-token-41Qp"


@pytest.mark.slow
def test_a_download_from_the_hub_is_no_step_and_is_made_only_if_the_cache_lacks_it(site, project):
    import huggingface_hub

    headers = [("etag", hashlib.sha1(b"{}").hexdigest()), ("x-repo-commit", "a" * 40)]
    site.answer = lambda heard: Page(b"{}", headers=headers)

    def agent():
        path = huggingface_hub.hf_hub_download("acme/tiny", "vocab.json", cache_dir=project / "hub", endpoint=site.url)
        with open(path) as file:
            return file.read()

    trace = blackbox.run(agent)
    heard = len(site.heard)
    assert (trace.steps, trace.unseen, blackbox.replay(trace).output, len(site.heard)) == ([], {}, "{}", heard)
    shutil.rmtree(project / "hub")
    assert blackbox.replay(trace).output == "{}" and not (project / "hub").exists()
