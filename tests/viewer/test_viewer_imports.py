import gzip
import json

import pytest
from playwright.sync_api import expect

from support.samples import WEATHER, lines, sample, saved, says, user

pytestmark = pytest.mark.slow
FIELDS = ("id", "name", "passed", "status", "fidelity", "incomplete", "model_calls", "tool_calls", "output_tokens")
CUT_SHORT = [WEATHER[0], says(None, ("get_weather", {}), ("get_time", {})), *WEATHER[2:]]


def chat(topic, **keys):
    return {"messages": [user(f"About {topic}?"), says("Yes.")]} | keys


def write_logs():
    """Write logs of every shape, and return their names."""
    rewarded = [chat(n, reward=reward) for n, reward in enumerate([1, 0, 0.7])]
    session = [
        {"type": role, "uuid": role, "parentUuid": parent, "sessionId": "s", "cwd": "/shop", "message": message}
        for role, parent, message in [("user", None, user("Hi")), ("assistant", "user", says("Hi.") | {"id": "m"})]
    ]
    return [
        saved(chat("one")["messages"], "one.json"),
        saved(rewarded, "many.v2.json"),
        saved(lines([chat("a", reward=0), chat("b")]), "Zoë's #1 & 50%.jsonl"),
        saved(lines(chat("lines")["messages"]), "no-ending"),
        saved(gzip.compress(json.dumps(chat("packed", reward=1)).encode()), ".hidden.json.gz"),
        saved(lines([chat("whole", reward=1)]) + '{"messages": [{"ro', "broken.jsonl"),
        saved(CUT_SHORT, "cut.json"),
        saved(lines(session), "0b1e.jsonl"),
        saved(sample("otel-openai-v2-events.logs.jsonl"), "logs.jsonl"),
        saved(sample("otel-openai-v2-events.jsonl"), "spans.jsonl"),
    ]


def facts(runs):
    return sorted([run[field] for field in FIELDS] for run in runs)


@pytest.mark.parametrize(
    ("choice", "flags"), [("", ()), ("failed", ("--failed",)), ("key", ("--passed-key", "reward>=0.8"))]
)
def test_the_viewer_imports_what_the_command_does(choice, flags, serve, page, cli, project, monkeypatch):
    names, server = write_logs(), serve()
    page.goto(server.page)
    page.get_by_label("How imported runs ended").select_option(choice)
    if choice == "key":
        page.get_by_label("The key or score").fill(flags[1])
    page.locator("input[type=file]").set_input_files([project / name for name in names])
    expect(page.locator(".toast.good")).to_contain_text("12 new runs from 10 files")
    notes = page.locator(".toast.warn").inner_text()
    assert "broken.jsonl, line 2" in notes and "is incomplete" in notes and "uploads" not in notes
    expect(page.locator(".row", has_text="incomplete")).to_contain_text("cut")
    page.locator(".row", has_text="incomplete").click()
    expect(page.locator("h1")).to_contain_text("incomplete")
    expect(page.locator(".note").first).to_contain_text("whose result is not in the log")
    assert "while recording" not in page.locator("body").inner_text()
    in_viewer = server.get("/api/runs").json()
    monkeypatch.setenv("BLACKBOX_DIR", str(project / "other"))
    by_command = cli("import", *names, *flags, "--json").json
    assert all(run["new"] for run in by_command) and facts(in_viewer) == facts(by_command)


def test_a_log_that_has_grown_is_continued_and_no_upload_stays(serve, project):
    server, talk = serve(), chat("rain")["messages"]
    (first,) = server.post("/api/imports?name=talk.jsonl", content=lines(talk)).json()["runs"]
    grown = lines([*talk, user("Sure?"), says("Quite.")])
    (second,) = server.post("/api/imports?name=talk.jsonl", content=grown).json()["runs"]
    assert second["replaces"] == [first["id"]] and not list(project.rglob("*uploads"))


def test_names_stay_in_the_folder_and_sizes_must_fit(serve, project):
    server, one, other = serve(), json.dumps(chat("one")), json.dumps(chat("other"))
    saved("kept", "kept.json")
    query = {"name": [str(project / "kept.json"), "../../../kept.json"], "size": [len(one), len(other)]}
    runs = server.post("/api/imports", params=query, content=one + other).json()["runs"]
    assert [run["name"] for run in runs] == ["kept", "kept"] and (project / "kept.json").read_text() == "kept"
    assert server.post("/api/imports", content=one).json()["runs"][0]["id"] == runs[0]["id"]
    for body, sizes in [(one, query["size"]), (one + other + " ", query["size"]), (one, []), (one, [-1, len(one)])]:
        answer = server.post("/api/imports", params=query | {"size": sizes}, content=body)
        assert answer.status_code == 400 and "size" in answer.json()["detail"]


def test_the_viewer_gives_an_import_its_tools(serve, page, provider, project, cli):
    (project / "models.yaml").write_text(json.dumps({"models": {"local": {"url": provider.url}}}))
    (project / "sky_tools.py").write_text("def get_weather(city): return {'rain': True}")
    run = cli("import", saved(WEATHER), "--failed", "--json").json[0]["id"]
    page.goto(f"{serve().page}#/runs/{run}")
    page.get_by_role("button", name="Options").click()
    for label, text in [("Passes if", "umbrella"), ("Model that carries", "local"), ("Its tools", "sky_tools")]:
        page.get_by_label(label).fill(text)
    page.get_by_role("button", name="Diagnose").click()
    expect(page.locator(".card h2").first).to_contain_text("Proven cause step 2")
