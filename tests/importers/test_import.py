import gzip
import json
import re

import pytest
import zstandard

import blackbox
from blackbox_importers import import_files
from support.samples import (
    ANSWER,
    NAMES,
    QUESTION,
    SHARED,
    TOOLS,
    WEATHER,
    lines,
    model,
    needs_shared,
    result,
    sample,
    saved,
    says,
    span,
    tool,
    user,
    weather_spans,
    with_logs,
)

LACKING = {
    "otel-genai-openai-nocontent.pb": ("view_only", "CAPTURE_MESSAGE_CONTENT", []),
    "otel-openai-v2-nocontent.base64.json": ("view_only", "CAPTURE_MESSAGE_CONTENT", TOOLS),
    "otel-genai-openai-truncated.otlp.json": ("view_only", "VALUE_LENGTH_LIMIT", []),
    "openinference-openai-dropped.otlp.json": ("partial", "ATTRIBUTE_COUNT_LIMIT", TOOLS),
}


def only(*files, **options):
    (run,) = import_files(*files, **options)
    return blackbox.load(run)


def shape(trace):
    return [(step.kind, step.name) if step.kind != "model" else "model" for step in trace.steps]


@pytest.mark.parametrize("name", NAMES)
def test_each_real_export_gives_the_run_that_was_made(name, cli):
    trace = only(*with_logs(name))
    tools = [step for step in trace.steps if step.kind == "tool" and step.name != "final_answer"]
    assert (trace.model_calls, trace.input_tokens, trace.output_tokens, trace.status) == (4, 873, 120, "done")
    assert cli("show", trace.id).code == cli("diff", trace.id, trace.id).code == 0
    assert len(cli("diagnose", trace.id, "--rank-only", "--json").json["suspects"]) == len(trace.steps)
    if name in LACKING:
        fidelity, setting, names = LACKING[name]
        assert (trace.fidelity, [step.name for step in tools]) == (fidelity, names)
        assert any(setting in lack["fix"] for lack in trace.missing)
        cli("replay", trace.id).refused(fidelity, setting)
        return
    assert (trace.fidelity, trace.output, [step.name for step in tools]) == ("replayable", ANSWER, TOOLS)
    assert [step.input for step in tools[:2]] == [{"order_id": "A-1042"}, {"name": "Zoë Müller (山田)"}]
    assert tools[0].output == {"result": {"order_id": "A-1042", "status": "shipped", "tracking_code": "TRK-9981"}}
    assert "agents" in name or "timed out" in json.dumps(tools[2].output)
    assert QUESTION in trace.step(1).input["messages"][1]["content"] and 1 in tools[0].uses
    again = blackbox.replay(trace)
    assert (again.output, again.live_model_calls, shape(again)) == (ANSWER, 0, shape(trace))


def public():
    path = SHARED / "traces" / "public" / "expected.json"
    return json.loads(path.read_text())["files"] if path.exists() else {"": {}}


@needs_shared
@pytest.mark.parametrize("name", public())
@pytest.mark.slow
def test_each_public_export_gives_its_calls_and_tokens(name, cli):
    expected, ran = public()[name], cli("import", SHARED / "traces" / "public" / name, "--json")
    if not expected["model_calls"]:
        ran.refused(name, "no model or tool calls")
        return
    for key in ("model_calls", "input_tokens", "output_tokens"):
        assert sum(run[key] for run in ran.json) == expected[key]
    traces = [blackbox.load(run["id"]) for run in ran.json]
    tools = sorted(step.name for trace in traces for step in trace.steps if step.kind == "tool")
    typed = sorted(re.sub("^(execute_tool|running tool:) ", "", name) for name in expected["tool_names"])
    assert tools == (["Web-Search"] if "langgraph" in name else typed)
    for trace in traces:
        assert cli("show", trace.id).code == 0
        assert trace.fidelity != "replayable" or blackbox.replay(trace).plain_output == trace.plain_output


def test_the_same_spans_add_nothing_in_any_container(cli):
    first = only(saved(sample("pydantic-ai.pb")))
    for name in (name for name in NAMES if name.startswith("pydantic-ai.")):
        assert [(run.id, run.new) for run in import_files(saved(sample(name)))] == [(first.id, False)]
    assert len(cli("runs", "--all", "--json").json) == 1


@pytest.mark.parametrize("pack", [gzip.compress, zstandard.compress, lambda data: len(data).to_bytes(4) + data])
def test_standard_input_and_compression(cli, pack):
    ran = cli("import", "otel", "-", "--failed", "--json", input=pack(sample("langfuse-sdk-openai.pb")))
    assert [(run["model_calls"], run["passed"], run["fidelity"]) for run in ran.json] == [(4, False, "replayable")]


def test_a_folder_may_hold_other_files(cli, project):
    (project / "dump" / "day").mkdir(parents=True)
    saved(lines(weather_spans()), "dump/day/spans")
    saved({"messages": WEATHER}, "dump/chat.json")
    saved("# Notes\n", "dump/README.md")
    ran = cli("import", "dump", "--json")
    assert (ran.code, sorted(run["name"] for run in ran.json)) == (0, ["chat", "forecaster"])
    assert "README.md" in ran.err


def test_log_records_join_their_spans_whenever_they_come(cli):
    spans, logs = with_logs("otel-openai-v2-events.pb")
    cli("import", logs).refused("27 log records", "Import their spans too")
    assert only(spans).output == ANSWER
    assert [run.new for run in import_files(logs)] == [False]


def test_log_records_that_are_given_twice_do_not_double_the_messages():
    spans, logs = with_logs("otel-openai-v2-events.pb")
    (run,) = import_files(spans, logs, saved(logs.read_bytes(), "again.pb.gz"))
    assert [message["role"] for message in blackbox.load(run.id).step(1).input["messages"]] == ["system", "user"]


def test_more_spans_make_a_revision_and_forks_keep_their_steps(cli, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    first = only(saved(lines(weather_spans()[:2])))
    fork = blackbox.fork(first, 2, blackbox.Change("output", {"result": {"rain": True}}))
    cli("mark", first.id, "fail", "--contains", "umbrella")
    (second,) = import_files(saved(lines(weather_spans()[2:])))
    assert (second.replaces, second.model_calls, second.passed) == ([first.id], 2, False)
    assert [run["id"] for run in cli("runs", "--json").json] == [second.id, fork.id]
    assert second.id in cli("show", first.id).out
    cli("gc")
    assert len(blackbox.load(first.id).steps) == 2 and blackbox.replay(fork.id).output == "Yes, take an umbrella."
    cli("rm", second.id, fork.id)
    assert cli("gc").code == cli("fsck").code == 0 and cli("runs", "--all", "--json").json == []
    assert only(saved(lines(weather_spans()[:2]))).id == first.id


def turns(session, trace):
    history = [user("Hi"), says("Hello!"), user("Rain?"), says("No."), user("Sure?"), says("Quite.")]
    named = {"gen_ai.conversation.id": session}
    return [span(n + 1, model(history[: 2 * n + 1], history[2 * n + 1], **named), trace=trace + n) for n in range(3)]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (0, 2, 1)])
def test_a_conversation_over_several_traces_is_one_run(cli, order):
    ours, theirs = turns("ours", 10), turns("theirs", 20)
    for index in order:
        import_files(saved([theirs[index], ours[index]]))
    traces = [blackbox.load(run["id"]) for run in cli("runs", "--json").json]
    assert [shape(trace) for trace in traces] == [["model", ("user", "user")] * 2 + ["model"]] * 2
    assert sorted(int(name, 16) // 10 for name in traces[0].to_json()["export"]["traces"]) in ([1] * 3, [2] * 3)
    assert traces[0].step(2).output == {"result": "Rain?"} and traces[0].tool_calls == 0


def test_a_sub_agent_is_inside_its_tool_and_is_counted():
    outer = [user("Plan"), says(None, ("research", {"topic": "x"})), result("research", "found"), says("Done")]
    spans = [
        span(1, model(outer[:1], outer[1])),
        span(2, tool("research", {"topic": "x"}, "found"), 1),
        span(3, model([user("x")], says("found")), 2),
        span(4, model(outer[:3], outer[3])),
    ]
    assert [(step.kind, step.parent) for step in only(saved(spans)).steps] == [
        ("model", None),
        ("tool", None),
        ("model", 2),
        ("model", None),
    ]


def test_a_failed_root_fails_the_run_and_replays_so():
    spans = weather_spans()
    spans[-1]["status"] = {"code": 2, "message": "KeyError: 'city'"}
    trace = only(saved(spans))
    assert (trace.status, trace.passed, blackbox.replay(trace).error) == ("error", False, "KeyError: 'city'")


def observation(name, kind, **fields):
    return {"id": name, "traceId": "t1", "type": kind, "startTime": "2026-01-01T10:00:00Z"} | fields


GENERATION = observation("g", "GENERATION", model="gpt-4o", input=json.dumps(WEATHER[:1]), output="Dry.")


@pytest.mark.parametrize(
    ("score", "flags", "passed"),
    [
        ({"name": "correctness", "value": 0}, [], False),
        ({"name": "toxicity", "value": 1}, [], None),
        ({"name": "toxicity", "value": 1}, ["--score", "toxicity<0.5"], False),
        ({"name": "review", "value": 0, "stringValue": "pass"}, ["--score", "review"], True),
        ({"name": "correctness", "value": 1}, ["--failed"], False),
    ],
)
def test_a_score_can_decide(cli, score, flags, passed):
    file = saved({"observations": [GENERATION], "scores": [score]})
    for _ in range(2):
        assert [run["passed"] for run in cli("import", "langfuse", file, "--json", *flags).json] == [passed]
    assert len(blackbox.load("last").annotations) == (passed is not None)


def test_blob_exports_in_parquet_and_in_csv_with_semicolons(project):
    import csv

    import pyarrow.parquet

    row = {"id": "g", "trace_id": "t1", "type": "GENERATION", "start_time": "2026-08-02 03:58:05.826000"}
    row |= {"provided_model_name": "gpt-4o", "input": json.dumps([user("Zoë; 1")]), "output": "a\nb"}
    row["usage_details"] = json.dumps({"input": "5", "input_cache_read": 2, "output": 1})
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), "rows")
    trace = only("rows")
    assert (trace.step(1).name, trace.input_tokens, trace.output) == ("gpt-4o", 7, "a\nb")
    for spell in (str, str.upper, lambda name: name.replace("_", " ").title(), lambda name: name.replace("_", "")):
        with open("rows.csv", "w", newline="", encoding="cp1252") as file:
            csv.writer(file, delimiter=";").writerows([map(spell, row), row.values()])
        assert only("rows.csv").id == trace.id


@pytest.mark.parametrize("time", ["02/08/2026 03:58", "2026/08/02 03:58:05", "2-Aug-26", "Aug 2, 2026 3:58", "58:05.8"])
def test_a_time_that_a_spreadsheet_rewrote_is_refused(project, cli, time):
    (project / "rows.csv").write_text(f'id,traceId,type,startTime,input,output\ng,t,GENERATION,"{time}",Hi,Hello\n')
    ran = cli("import", "rows.csv")
    assert ran.code == 2 and "line 2" in ran.err and f"{time!r} is not in ISO form" in ran.err


def test_secrets_never_reach_the_disk(project, monkeypatch):
    key, token = "sk-proj-" + "a1B2" * 10, "plain-looking-9f8e7d6c5b"
    monkeypatch.setenv("SHOP_TOKEN", own := "from-the-environment-123")
    history = [user(f"use {key} and {own}"), says(None, ("login", {})), result("login", {"access_token": token})]
    spans = [span(1, model(history[:1], history[1])), span(2, model(history, says(f"got {token}")), name=key)]
    import_files(saved(spans), saved({"messages": [*history, says(f"got {token}")]}, "chat"))
    from blackbox.store import Store
    from blackbox.store.imports import Sources

    with Store().open() as connection:
        kept = Sources(connection).read(f"{1:032x}").decode(errors="replace")
    kept += json.dumps([blackbox.load(run).to_json() for run in Store().runs()])
    assert "<secret:SHOP_TOKEN:" in kept and not [secret for secret in (key, token, own) if secret in kept]


# Chat logs

ANTHROPIC = [
    user("Will it rain in Pune?"),
    {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": "t", "name": "get_weather", "input": {"city": "Pune"}}],
    },
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": '{"rain": false}'}]},
    {"role": "assistant", "content": [{"type": "text", "text": 'No: {"rain": false}'}]},
]
RESPONSES = [
    user("Will it rain in Pune?"),
    {"type": "reasoning", "summary": []},
    {"type": "function_call", "id": "fc", "call_id": "c", "name": "get_weather", "arguments": '{"city": "Pune"}'},
    {"type": "function_call_output", "call_id": "c", "output": '{"rain": false}'},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": 'No: {"rain": false}'}]},
]
LEGACY = [
    WEATHER[0],
    {"role": "assistant", "content": None, "function_call": {"name": "get_weather", "arguments": '{"city": "Pune"}'}},
    {"role": "function", "name": "get_weather", "content": '{"rain": false}'},
    WEATHER[3],
]
REQUESTS = [{"request": {"messages": WEATHER[:n]}, "response": {"choices": [{"message": WEATHER[n]}]}} for n in (1, 3)]


@pytest.mark.parametrize(
    "log",
    [
        WEATHER,
        [WEATHER],
        {"history": WEATHER},
        {"runs": [{"traj": WEATHER}]},
        {"system": "Be brief.", "messages": ANTHROPIC},
        lines(WEATHER),
        lines({"type": message["role"], "message": message} for message in ANTHROPIC),
        lines([WEATHER]),
        lines(REQUESTS),
        lines(one | {"response": {"status_code": 200, "body": one["response"]}} for one in REQUESTS),
        {"messages": WEATHER[:3], "response": WEATHER[3]["content"]},
        RESPONSES,
        LEGACY,
    ],
)
def test_chat_logs_as_people_write_them(log):
    trace = only(saved(log), kind="chat")
    assert shape(trace) == ["model", ("tool", "get_weather"), "model"] and trace.fidelity == "replayable"
    assert (trace.step(2).input, trace.step(2).output) == ({"city": "Pune"}, {"result": {"rain": False}})
    assert blackbox.replay(trace).output == 'No: {"rain": false}'


def test_named_speakers_are_agents():
    said = [("assistant", "Boss", "Sum 2 and 3"), ("user", "Coder", "print(2+3)"), ("user", "Terminal", "5")]
    trace = only(saved({"history": [{"role": r, "name": name, "content": text} for r, name, text in said]}))
    assert [(step.kind, step.agent, step.place) for step in trace.steps] == [
        ("user", "Boss", "message 1"),
        ("model", "Coder", "message 2"),
        ("model", "Terminal", "message 3"),
    ]
    ana, bot = {"name": "ana"}, {"name": "bot"}
    assert shape(only(saved([user("Hi") | ana, says("Hello") | bot, user("Bye") | ana]))) == ["model", ("user", "user")]
    assert shape(only(saved([says("Welcome") | bot, user("Hi")]))) == ["model", ("user", "user")]


TEAM = [("Boss", "Sum 2 and 3"), ("Coder", "print(2+3)"), ("Terminal", "5"), ("Boss", "It is 5.")]


@pytest.mark.parametrize(
    "log",
    [
        [{"role": "assistant", "name": name, "content": text} for name, text in TEAM],
        [{"role": "user", "name": name, "content": text} for name, text in TEAM],
        [{"role": name, "content": text} for name, text in TEAM],
        [{"role": "human", "content": "Sum 2 and 3"}, *({"role": name, "content": text} for name, text in TEAM[1:])],
    ],
)
def test_every_turn_of_a_team_is_a_step_that_can_be_suspected(log):
    trace = only(saved(log))
    assert [step.place for step in trace.steps] == ["message 1", "message 2", "message 3", "message 4"]
    assert trace.step(1).output == {"result": "Sum 2 and 3"}
    assert {suspect.step for suspect in blackbox.diagnose(trace, rank_only=True).suspects} == {1, 2, 3, 4}


@pytest.mark.slow
def test_a_team_replays_with_its_opening_turn():
    trace = only(saved([{"role": name, "content": text} for name, text in TEAM]))
    again = blackbox.replay(trace)
    assert (again.output, shape(again)) == ("It is 5.", shape(trace))
    changed = blackbox.fork(trace, 4, blackbox.Change("output", {"text": "Five."}))
    assert (changed.output, shape(changed)) == ("Five.", shape(trace))


def test_interleaved_conversations_and_a_failed_request():
    said = [("a", user("I am Ana")), ("b", user("I am Bo")), ("b", says("Hi Bo")), ("a", says("Hi Ana"))]
    runs = map(blackbox.load, import_files(saved(lines(message | {"conversation_id": key} for key, message in said))))
    assert [(run.step(1).input["messages"], run.output) for run in runs] == [
        ([user("I am Ana")], "Hi Ana"),
        ([user("I am Bo")], "Hi Bo"),
    ]
    failed = only(saved({"messages": WEATHER[:1], "response": {"error": {"message": "too long"}}}))
    assert (failed.status, failed.step(1).error) == ("error", "too long")


def test_the_latest_score_on_the_whole_trace_decides():
    rows = [(0, "02", None), (1, "01", None), (1, "03", "g")]
    scores = [
        {"traceId": "t1", "name": "correct", "value": v, "timestamp": f"2026-01-{day}", "observationId": part}
        for v, day, part in rows
    ]
    assert only(saved([GENERATION, *scores])).passed is False


def test_a_key_gives_the_outcome_and_equal_trials_stay_apart(cli):
    file = saved(lines({"messages": WEATHER, "info": {"reward": reward}} for reward in (1.0, 0, 0)))
    ran = cli("import", "chat", file, "--passed-key", "reward")
    assert ran.code == 2 and "decides none" in ran.err and "info" in ran.err
    runs = cli("import", "chat", file, "--passed-key", "info.reward", "--json").json
    assert [(run["passed"], run["new"]) for run in runs] == [(True, False), (False, False), (False, False)]


@needs_shared
@pytest.mark.slow
def test_real_chat_logs_import_and_replay():
    path = SHARED / "data" / "tau-bench" / "gpt-4o-airline.json"
    logs, runs = json.loads(path.read_text()), import_files(path, passed_key="reward")
    for log, run in zip(logs, runs, strict=True):
        roles = [message["role"] for message in log["traj"]]
        assert (run.model_calls, run.tool_calls) == (roles.count("assistant"), roles.count("tool"))
        assert (run.passed, run.fidelity) == (log["reward"] == 1, "replayable")
    assert all(blackbox.replay(run.id).live_model_calls == 0 for run in runs[::10])
