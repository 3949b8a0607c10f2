import contextlib
import gzip
import json
import random

import pytest
import zstandard

import blackbox
from blackbox_importers import BrokenImport, import_files
from support.samples import NAMES, WEATHER, lines, model, sample, saved, says, span, tool, user, weather_spans


def reordered(value):
    if isinstance(value, dict):
        return {key: reordered(value[key]) for key in reversed(value)}
    return list(map(reordered, value)) if isinstance(value, list) else value


@pytest.mark.parametrize(
    "clean",
    [
        sample("otel-genai-langgraph.jsonl").decode(),
        lines([{"messages": WEATHER, "tools": [{"name": "get", "parameters": {"b": 1, "a": 2}}]}]),
    ],
)
@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: ("\n \n" + text.replace("\n", "\r\n\r\n")).encode(),
        lambda text: json.dumps([reordered(json.loads(line)) for line in text.splitlines()], indent=1).encode(),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_run(clean, resave):
    (run,) = import_files(saved(clean))
    assert [(again.id, again.new) for again in import_files(saved(resave(clean)))] == [(run.id, False)]


THREE = lines(record for trace in (1, 2, 3) for record in weather_spans(trace))


def test_a_cut_file_keeps_its_whole_traces_and_the_rest_comes_later(cli):
    ran = cli("import", saved(THREE[:-200], "cut.jsonl"), "--json")
    assert (ran.code, len(ran.json), len(cli("runs", "--json").json)) == (2, 2, 2)
    assert "cut.jsonl, line 11" in ran.err and "Kept 2 whole traces" in ran.err and "1 unfinished trace" in ran.err
    assert [(run.new, run.replaces, run.model_calls) for run in import_files(saved(THREE))][2] == (True, [], 2)


def test_a_broken_line_is_named_and_the_rest_is_counted(cli):
    rows = THREE.splitlines(keepends=True)
    ran = cli("import", saved("".join([*rows[:5], "{oops, this is not JSON at all}\n", *rows[5:]])))
    assert ran.code == 2 and "line 6" in ran.err and "Kept 1 whole trace" in ran.err and "7 later lines" in ran.err


@pytest.mark.parametrize(
    "cut",
    [
        json.dumps({"spans": [json.loads(line) for line in THREE.splitlines()]})[:-200],
        json.dumps([{"messages": WEATHER}] * 3)[:-40],
        THREE.replace('"parent_id": null', '"parent_id": 77')[:-200],
        gzip.compress(THREE[:-200].encode()) + gzip.compress(THREE[-200:].encode())[:14],
    ],
)
def test_other_ways_of_being_cut(cut):
    with pytest.raises(BrokenImport, match="Kept 2 whole traces") as raised:
        import_files(saved(cut))
    assert [run.model_calls for run in raised.value.runs] == [2, 2]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "no records of a known format"),
        (b"{}", "no records of a known format"),
        (b"\x89PNG\r\n\x1a\n\0\0\0", "neither"),
        (b"just some words", "neither"),
        (sample("pydantic-ai.pb")[:-9], "byte"),
        ([span(1, {"http.method": "GET"})], "1 span, but no model or tool calls"),
        ([user("Anyone there?")], "no model or tool calls"),
        (b"[" * 100_000, "nested deeper"),
        ({"messages": [user(json.loads("[" * 300 + "]" * 300)), says("Hm")]}, "nested deeper"),
        (b"\x0a\xff\xff\xff\xff\x07", "larger than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_with_nothing_to_import_says_why(cli, content, words):
    cli("import", saved(content, "file.json"), "--json").refused("file.json", words)
    assert cli("runs", "--json").json == []


def test_a_file_that_expands_without_end_is_refused(cli):
    cli("import", saved(zstandard.compress(b" " * (1 << 20)) * 400)).refused("expands past the limit")


def test_misuse_is_refused(cli):
    cli("import", "nowhere.json").refused("nowhere.json")
    cli("import", "otel", saved(WEATHER)).refused("blackbox import chat")
    cli("import", "chat", saved(WEATHER), "--failed", "--passed-key", "x").refused("not both")


def test_cycles_duplicates_and_missing_times(cli):
    spans = weather_spans()
    spans[-1]["parent_id"] = 4
    spans += [dict(spans[0]), span(7, tool("a", {}, 1), 8), span(8, tool("b", {}, 2), 7), span(9, {}, 9)]
    spans += [span(n, tool(f"t{n}", {}, n), n - 1) for n in range(100, 2100)]
    for one in spans:
        del one["start_time"], one["end_time"]
    (run,) = import_files(saved(spans))
    assert (run.model_calls, run.tool_calls) == (2, 2003) and cli("show", run.id).code == 0


def test_recorded_text_stays_data(cli):
    tagged = {"$": "object", "class": "this:Nothing", "value": {}}
    spans = [
        span(1, model([user("\x1b[2J\ud83d")], says("ok")), name="\x1b]0;x\x07"),
        span(2, tool("get", tagged, tagged)),
    ]
    ran = cli("import", saved(spans))
    assert ran.code == 0 and "\x1b" not in ran.out + cli("show", "last").out
    assert blackbox.replay("last").step(2).output == {"result": tagged}


JUNK = [None, True, -1, 1e308, 10**30, "", "x", "\ud800", "{", "[{}]", '{"role": 1}', [], [None], [[]], {}, {"a": []}]
LANGFUSE = {
    "trace": {"id": "t", "name": "n", "observations": [], "input": "{}"},
    "scores": [{"name": "correct", "value": 1}],
    "observations": [
        {"id": "a", "traceId": "t", "type": "GENERATION", "input": WEATHER[:1], "output": WEATHER[1], "metadata": {}},
        {"id": "b", "traceId": "t", "type": "TOOL", "name": "get_weather", "input": {}, "parentObservationId": "a"},
    ],
}


def mutated(value, luck):
    """One value somewhere inside is replaced, looking into strings that hold JSON."""
    if isinstance(value, str) and value[:1] in ("{", "[") and luck.random() < 0.9:
        with contextlib.suppress(ValueError):
            return json.dumps(mutated(json.loads(value), luck))
    if not (value and isinstance(value, dict | list)) or luck.random() < 0.04:
        return luck.choice(JUNK)
    keys = list(value) if isinstance(value, dict) else range(len(value))
    (key,) = luck.choices(keys, [len(str(value[key])) ** 0.7 + 1 for key in keys])
    value = value.copy()
    if luck.random() < 0.05:
        del value[key]
    else:
        value[key] = mutated(value[key], luck)
    return value


@pytest.mark.parametrize("seed", range(4))
def test_mutated_exports_never_give_a_traceback(cli, seed, monkeypatch, project):
    luck = random.Random(seed)
    import_files(saved(weather_spans()))
    cli("export", "last", "-o", "bundle")
    cli("export", "last", "-o", "otel", "--format", "otel")
    own = [json.dumps(one).encode() for one in (LANGFUSE, {"messages": WEATHER, "tools": [{"name": "x"}]})]
    own += [(project / name).read_bytes() for name in ("bundle", "otel")]
    valid = [data for data in map(sample, NAMES) if len(data) < 50_000] + own * 3
    for number in range(60):
        monkeypatch.setenv("BLACKBOX_DIR", str(project / f"store{number}"))
        data = luck.choice(valid)
        try:
            records = [json.loads(line) for line in data.splitlines()]
            for _ in range(luck.choice([1, 5, 40])):
                records = mutated(records, luck) or records
            data = lines(records).encode()
        except (ValueError, TypeError):
            at = luck.randrange(len(data))
            data = data[:at] + luck.choice([b"", luck.randbytes(1) + data[at + 1 :], data[at + 7 :]])
        ran = cli("import", saved(data), "--json")
        assert ran.code in (0, 2)
        for run in ran.json if ran.out else ():
            for command in (["show"], ["diagnose", "--rank-only"], ["export", "--format", "otel", "-o", "out"]):
                assert cli(command[0], run["id"], *command[1:]).code == 0
            replayed = cli("replay", run["id"], "--no-sandbox")  # no code of the user's runs, and it is quicker
            assert replayed.code == (0 if run["fidelity"] == "replayable" else 2), replayed
