import json

import pytest

import blackbox
from blackbox_importers import import_files
from support.provider import Say, history, tool_results
from support.samples import (
    ANSWER,
    NAMES,
    WEATHER,
    model,
    result,
    saved,
    says,
    span,
    tool,
    user,
    weather_spans,
    with_logs,
)
from support.witness import Witness

RAIN = blackbox.Change("output", {"result": {"rain": True}})


@pytest.fixture(autouse=True)
def live(provider, project):
    (project / "models.yaml").write_text(json.dumps({"models": {"local": {"url": provider.url}}}))


def imported(records):
    return blackbox.load(import_files(saved(records), failed=True)[0])


def test_an_imported_failure_goes_through_fork_and_prove_to_proven(cli, provider):
    run = cli("import", saved(weather_spans()), "--failed", "--json").json[0]["id"]
    repair = (run, 2, "--result", '{"rain": true}', "--contains", "umbrella")
    cli("fork", *repair).refused("needs a live model", "--model")
    fork = cli("fork", *repair, "--model", "local", "--json").json
    assert (fork["passed"], fork["rests_on"]) == (True, "loop")
    assert [(s["source"], s["name"]) for s in fork["steps"]] == [
        ("recorded", "gpt-4o-mini"),
        ("changed", "get_weather"),
        ("live", "local"),
    ]
    (sent,) = provider.requests
    assert sent["messages"] == [*WEATHER[:2], result("get_weather", {"rain": True})] and sent["model"] == "local"
    assert sent["tools"][0]["function"]["parameters"]["properties"] == {"city": {"type": "string"}}
    proof = cli("prove", *repair, "--model", "local", "--json").json
    assert (proof["verdict"], proof["repaired"]["passed"], proof["control"]["passed"]) == ("proven", 5, 0)
    assert proof["rests_on"] == "loop" and "built-in tool loop" in cli("show", run).out
    assert blackbox.replay(fork["id"]).output == "Yes, take an umbrella."


@pytest.mark.slow
def test_a_repair_of_no_substance_is_not_proven_where_the_export_ends_early(provider):
    provider.says("Take an umbrella.")
    trace = imported(weather_spans()[:2])
    change = blackbox.Change("output", {"result": {"rain": False, "note": ""}})
    assert blackbox.prove(trace, 2, change, model="local", contains="umbrella").verdict == "not_reproduced"


@pytest.mark.parametrize(
    "name", [name for name in NAMES if "langgraph" in name or "agents" in name or "vercel" in name]
)
def test_a_changed_result_reaches_the_model_in_every_dialect(name, provider):
    provider.says(Say(calls=[("track_shipment", {"tracking_code": "TRK-9981"})]), "It is lost.")
    fork = blackbox.fork(
        import_files(*with_logs(name))[0].id,
        2,
        blackbox.Change("output", {"result": {"status": "lost"}}),
        model="local",
    )
    assert [step.source for step in fork.steps] == ["recorded", "changed", "recorded", "live", "recorded", "live"]
    sent = json.dumps(provider.requests[0]["messages"], ensure_ascii=False)
    assert "lost" in sent and "shipped" not in sent and "Zürich" in sent and fork.output == "It is lost." != ANSWER
    assert {"lookup_order", "track_shipment"} <= {tool["function"]["name"] for tool in provider.requests[0]["tools"]}


def test_new_calls_get_code_or_a_stub_under_the_usual_effects(cli, provider, shell, project):
    shell.write(
        "shop_tools.py",
        """
        from os import system
        from pathlib import Path
        import blackbox

        def get_weather(city): return {"rain": city == "Goa"}
        def send_mail(to): Path("sent").write_text(to)
        @blackbox.tool(effect="money")
        def get_cover(city): Path("paid").touch()
        """,
    )
    run = imported(weather_spans()).id

    def fork(name, arguments, *flags):
        call = json.dumps({"name": name, "arguments": arguments})
        return cli("fork", run, 1, "--tool-call", call, "--model", "local", "--json", *flags).json

    goa, code = ("get_weather", {"city": "Goa"}), ("--tools", "shop_tools.py")
    assert "--tools MODULE" in fork(*goa)["error"]
    assert fork(*goa, *code)["output"] == fork(*goa, "--stub", "get_weather=true")["output"] == "Yes, take an umbrella."
    assert fork("send_mail", {"to": "a"}, *code)["status"] == "held" and not (project / "sent").exists()
    assert fork("send_mail", {"to": "b"}, *code, "--allow", "send_mail")["status"] == "done"
    assert fork("get_cover", {"city": "Goa"}, *code, "--allow", "get_cover")["status"] == "held"
    assert fork("system", {"command": "touch paid"}, *code, "--allow", "system")["status"] == "held"
    assert (project / "sent").read_text() == "b" and not (project / "paid").exists()


def test_a_read_that_is_asked_for_again_gets_the_same_answer(provider):
    provider.says(Say(calls=[("get_weather", {"city": "Pune"})]), "Wet.")
    fork = blackbox.fork(imported(weather_spans()), 2, RAIN, model="local")
    assert (fork.step(4).source, fork.step(4).output, fork.output) == ("simulated", {"result": {"rain": True}}, "Wet.")


def test_a_model_that_never_stops_is_stopped(provider):
    provider.says(Say(calls=[("get_weather", {"city": "Pune"})]))
    fork = blackbox.fork(imported(weather_spans()), 2, RAIN, model="local")
    assert fork.status == "error" and "gave up" in fork.error and len(provider.requests) < 30


TALK = [*WEATHER, user("And tomorrow?"), says("Dry too.")]


def test_a_fork_stops_at_the_next_user_turn_or_simulates_the_user(provider):
    trace = imported(TALK)
    stopped = blackbox.fork(trace, 2, RAIN, model="local")
    assert (stopped.status, stopped.output, len(stopped.steps)) == ("done", "Yes, take an umbrella.", 3)
    assert any("--simulate-user" in note for note in stopped.notes)
    provider.says("Rain.", "And the day after?", "More rain.", "[DONE]")
    fork = blackbox.fork(trace, 2, RAIN, model="local", simulate_user=True)
    assert (fork.step(4).source, fork.step(4).output["result"]) == (
        "simulated",
        "And the day after?",
    )
    assert "And tomorrow?" in history(provider.requests[2])[1]["content"] and fork.output == "More rain."
    assert any("simulated" in note for note in fork.notes) and blackbox.replay(fork).output == "More rain."


def test_what_the_user_said_can_be_changed(provider):
    fork = blackbox.fork(imported(TALK), 4, blackbox.Change("output", {"result": "And Friday?"}), model="local")
    assert provider.requests[0]["messages"] == [*WEATHER, user("And Friday?")] and fork.live_model_calls == 1


def test_a_change_inside_a_sub_agent_reaches_the_outer_conversation(provider):
    outer = [user("Plan"), says(None, ("ask_expert", {})), result("ask_expert", "stale"), says("Stay home")]
    spans = [
        span(1, model(outer[:1], outer[1])),
        span(2, tool("ask_expert", {}, "stale"), 1),
        span(3, model([user("Well?")], says("stale")), 2),
        span(4, model(outer[:3], outer[3])),
    ]
    fork = blackbox.fork(imported(spans), 3, blackbox.Change("output", {"text": "true"}), model="local")
    assert (tool_results(provider.requests[0]), fork.output) == (["true"], "Yes, take an umbrella.")


def test_a_result_that_code_put_into_a_prompt_is_replaced_there_or_refused(provider):
    def fork(prompt):
        spans = [span(1, tool("search", {}, ["14 days", "other"])), span(2, model([user(prompt)], says("14")))]
        change = blackbox.Change("output", {"result": ["30 days", "other"]})
        return blackbox.fork(imported([one | {"trace_id": len(prompt)} for one in spans]), 1, change, model="local")

    assert fork("Context: 14 days, other").output == "echo: Context: 30 days, other"
    assert "--agent" in fork("Context: a fortnight").error and len(provider.requests) == 1
    assert "more than once" in fork("Is it 14 days? Context: 14 days").error


@pytest.mark.parametrize(
    ("old", "new", "prompt", "sent"),
    [
        (["Pune is dry.", "Goa is hot."], ["Rain."], "A Pune is dry. B Goa is hot.", "A Rain. B "),
        ([{"id": 1, "text": "Pune is dry."}], ["Rain.", "Hail."], "A Pune is dry.", "A Rain.\nHail."),
        ({"amount": 12, "ok": "No"}, {"amount": 9, "ok": "Yes"}, "Note 112, 12.5: No, $12", "Note 112, 12.5: Yes, $9"),
    ],
)
def test_documents_and_short_values_are_passed_on_with_a_note(old, new, prompt, sent):
    trace = imported([span(1, tool("search", {}, old)), span(2, model([user(prompt)], says("Hm")))])
    fork = blackbox.fork(trace, 1, blackbox.Change("output", {"result": new}), model="local")
    assert fork.output == f"echo: {sent}" and any("by replacing" in note for note in fork.notes)


def test_a_short_answer_reaches_the_next_conversation():
    trace = imported([span(1, model([user("Rain?")], says("No"))), span(2, model([user("Polish: No")], says("No.")))])
    assert (
        blackbox.fork(trace, 1, blackbox.Change("output", {"text": "Yes"}), model="local").output == "echo: Polish: Yes"
    )


def test_words_of_the_user_beside_tool_results_repeat_no_tool(provider):
    asked = says(None, ("send_mail", {}), ("get_weather", {}))
    log = [
        user("Go"),
        asked,
        result("send_mail", "sent"),
        result("get_weather", "dry", 1),
        user("In French."),
        says("Sec"),
    ]
    fork = blackbox.fork(imported(log), 3, RAIN, model="local")
    assert [step.source for step in fork.steps] == ["recorded", "recorded", "changed", "recorded", "live"]
    assert [message["content"] for message in provider.requests[0]["messages"][3:]] == ['{"rain": true}', "In French."]


def test_the_file_does_not_choose_the_provider(provider, project, monkeypatch):
    listed = {"providers": {"openai": {"url": provider.url}}}
    (project / "models.yaml").write_text(json.dumps(listed))
    monkeypatch.setenv("OPENAI_API_KEY", "set")
    with pytest.raises(blackbox.UsageError, match="--model"):
        blackbox.fork(imported(weather_spans()), 2, RAIN)
    assert provider.url in blackbox.fork("last", 2, RAIN, model="gpt-4o-mini").notes[-1]


@pytest.mark.slow
def test_diagnose_proves_the_cause_of_an_import_with_its_tools(cli, provider):
    def get_weather(city):
        return {"rain": True}

    trace = imported(weather_spans())
    assert "--model" in blackbox.diagnose(trace, contains="umbrella").stopped
    assert blackbox.diagnose(trace, contains="umbrella", model="local", tools=[get_weather]).cause_steps == [2]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.slow
def test_the_real_code_runs_against_the_imported_steps(client, provider, stream):
    executed = Witness()

    @blackbox.tool
    def get_weather(city: str, units: str = "C") -> str:
        executed.append(city)

    def agent(question):
        messages = [user(question)]
        while True:
            if stream:
                with client.chat.completions.stream(model="gpt-4o", messages=messages) as events:
                    reply = events.get_final_completion().choices[0].message
            else:
                reply = client.chat.completions.create(model="gpt-4o", messages=messages).choices[0].message
            if not reply.tool_calls:
                return reply.content
            (call,) = reply.tool_calls
            content = get_weather(**json.loads(call.function.arguments))
            messages += [says(None, ("get_weather", {"city": "Pune"})), result("get_weather", json.loads(content))]

    trace = imported(weather_spans())
    assert blackbox.replay(trace, agent=agent).output == trace.output and not provider.requests
    proof = blackbox.prove(trace, 2, RAIN, agent=agent, contains="umbrella")
    assert (proof.verdict, proof.rests_on, executed) == ("proven", "agent", [])
    with pytest.raises(blackbox.Divergence, match="Goa"):
        blackbox.replay(trace, agent=lambda question: agent("And in Goa?"))


def test_code_on_another_provider_gets_each_user_turn(claude, provider):
    def agent(messages):
        return (
            claude.messages.create(model="claude", max_tokens=9, system="Be brief.", messages=messages).content[0].text
        )

    trace = imported([{"role": "system", "content": "Be brief."}, user("Hi"), says("Hello"), user("Bye"), says("Bye!")])
    assert blackbox.replay(trace, agent=agent).output == "Bye!" and not provider.requests


def test_the_loops_options_are_refused_for_a_recording(cli, ask):
    cli("replay", blackbox.run(ask, "Hi").id, "--tools", "json").refused("imported run")
