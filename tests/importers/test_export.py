import json

import pytest

import blackbox
from blackbox.store import Store
from blackbox_importers import export, import_files
from support.agents import Weather
from support.samples import lines, saved, with_logs

RAIN = blackbox.Change("output", {"result": {"rain": True}})


@pytest.fixture
def elsewhere(monkeypatch, project):
    return lambda: monkeypatch.setenv("BLACKBOX_DIR", str(project / "elsewhere"))


def heads():
    with Store().open() as connection:
        return dict(connection.execute("SELECT id, head FROM runs"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["runs.bundle", "runs.gz", "runs.zst"])
def test_a_bundle_restores_forks_and_proofs_with_the_same_hashes(cli, provider, elsewhere, name):
    trace = blackbox.run(Weather(provider).agent, "Rain?", expected="Yes, take an umbrella.")
    blackbox.fork(blackbox.fork(trace, 2, RAIN), 3, blackbox.Change("rerun"))
    blackbox.prove(trace, 2, RAIN)
    before, shown = heads(), blackbox.load(trace.id).to_json()
    assert len(cli("export", trace.id, "-o", name, "--json").json["runs"]) == len(before) == 13
    elsewhere()
    for _ in range(2):
        assert cli("import", name).code == 0
    assert heads() == before and cli("fsck").code == 0
    assert blackbox.load(trace.id).to_json() == shown | {"imported": True}


@pytest.mark.slow
def test_nothing_that_a_bundle_names_is_run(cli, shell, project, elsewhere, provider, monkeypatch):
    shell.write(
        "kinds.py",
        "import dataclasses, pathlib\npathlib.Path('ran').touch()\n@dataclasses.dataclass\nclass Sky:\n  rain: bool",
    )
    shell.write(
        "script.py",
        """
        import blackbox, kinds
        get = blackbox.tool(lambda: kinds.Sky(False), name="get")
        blackbox.run(lambda: get().rain)
        """,
    )
    shell.write(
        "mine.py", "import blackbox\nget = blackbox.tool(lambda: 0, name='get')\ndef agent(): return get()['rain']"
    )
    shell.record("script.py")
    export("last", "bundle")
    (project / "ran").unlink()
    elsewhere()
    (run,) = import_files("bundle")
    assert shell.blackbox("replay", run.id, "--json").json["rests_on"] == "loop"
    fork = shell.blackbox("fork", run.id, 1, "--result", '{"rain": true}', "--agent", "mine:agent", "--json").json
    assert fork["output"] is True and shell.blackbox("replay", fork["id"]).code == 0
    assert not (project / "ran").exists()


def test_a_placeholder_in_a_file_cannot_fetch_a_secret(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("BANK_TOKEN", "mine-1234567890")
    log = [
        {"role": "user", "content": "<secret:BANK_TOKEN> <secret:BANK_TOKEN:00000000>"},
        {"role": "ai", "content": "?"},
    ]
    blackbox.fork(import_files(saved(log))[0].id, 1, blackbox.Change("rerun"), model="any")
    assert "mine-" not in json.dumps(provider.requests) and len(provider.requests) == 1


def test_a_damaged_or_newer_bundle_is_refused(cli, ask, project, elsewhere):
    export([blackbox.run(ask, "Hi")], "bundle")
    text = (project / "bundle").read_text()
    elsewhere()
    cli("import", saved(text.replace("echo", "ECHO"))).refused("damaged")
    cli("import", saved(text.replace('"blackbox_bundle":1', '"blackbox_bundle":2'))).refused("Upgrade")
    cli("import", saved(lines(map(json.loads, text.splitlines()[:-2])))).refused("cut short")
    assert cli("runs", "--json").json == []


def told(trace):
    steps = [
        (s.kind, s.name, s.parent, s.plain_output, s.input_tokens, s.kind == "model" or s.input) for s in trace.steps
    ]
    return steps, trace.name, trace.passed, trace.plain_output


def test_otel_spans_read_back_to_the_same_steps(provider, claude, elsewhere):
    @blackbox.tool
    def consult(topic):
        return claude.messages.create(model="claude", max_tokens=9, messages=[{"role": "user", "content": topic}]).id

    def agent():
        with pytest.raises(ZeroDivisionError):
            blackbox.tool(lambda by: 1 / by, name="divide")(0)
        return [Weather(provider).agent("Rain?"), consult("x"), blackbox.tool(lambda: '{"a": 1}', name="text")()]

    traces = [blackbox.run(agent, expected=1), blackbox.load(import_files(*with_logs("vercel-ai-5.otlp.json"))[0])]
    export(traces, "spans.json", format="otel")
    elsewhere()
    again = {run.name: blackbox.load(run) for run in import_files("spans.json", kind="otel")}
    assert [told(again[trace.name]) for trace in traces] == list(map(told, traces))


def test_a_failed_export_changes_nothing(cli, ask, project):
    blackbox.run(ask, "Hi")
    saved("mine", "out")
    cli("export", "last", "nope", "-o", "out").refused("nope")
    cli("export", "last", "-o", "missing/out").refused("Cannot write")
    assert (project / "out").read_text() == "mine"


def test_an_exported_conversation_stops_at_the_users_next_turn_and_says_so(cli, client, shell, monkeypatch, project):
    def chat():
        messages = []
        for words in ("one", "two"):
            messages.append({"role": "user", "content": words})
            reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages).choices[0].message
            messages.append({"role": "assistant", "content": reply.content})

    cli("export", blackbox.run(chat).id, "--format", "otel", "-o", "spans.json")
    for name, value in (shell.keys | {"BLACKBOX_DIR": str(project / "other")}).items():
        monkeypatch.setenv(name, value)
    cli("import", "spans.json")
    assert "--simulate-user" in str(cli("fork", "last", 1, "--text", "Hello", "--json").json["notes"])
