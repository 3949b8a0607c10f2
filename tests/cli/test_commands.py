import json
import sys

import pytest

import blackbox
from blackbox.engine.scope import active
from blackbox.engine.session import session_of
from blackbox.trace.compare import Difference
from blackbox.trace.reasons import UnseenKind
from blackbox_cli import main
from blackbox_cli.overview import COMMANDS
from blackbox_cli.render.differences import colour_sides
from support.agents import QUESTION, Weather
from support.provider import Say
from support.samples import result, says
from support.witness import Witness


@pytest.fixture
def weather(provider):
    return Weather(provider)


@pytest.fixture
def trace(weather):
    return blackbox.run(weather.agent, QUESTION, name="weather")


@pytest.mark.parametrize("name", [name for section in COMMANDS.values() for name in section])
def test_every_command_has_an_example_and_takes_json(cli, name):
    text = cli(name, "--help").out
    assert f"  blackbox {name}" in text.partition("Example:")[2]
    for words in [[name, line.split()[0]] for line in text.partition("Commands:\n")[2].splitlines()] or [[name]]:
        text = cli(*words, "--help").out
        assert f"blackbox {' '.join(words)}" in text.partition("Example:")[2] and "--json" in text


def test_the_main_help_is_the_same_by_every_way_and_names_every_option(cli, shell):
    text = shell.blackbox("--help").out
    assert text == shell.blackbox("-h").out == cli("--help").out == shell.blackbox().err
    assert all(flag in text for option in main.cli.params for flag in option.opts)
    assert text.index("diagnose") < text.index("replay") and max(map(len, text.splitlines())) < 80


def test_the_main_help_imports_no_command(shell):
    code = "import sys; from blackbox_cli.main import cli; cli(['--help'], standalone_mode=False); print(*sys.modules)"
    text = shell.python("-c", code).out
    assert all(f"{title}:" in text for title in COMMANDS) and "blackbox_cli.commands" not in text


def test_the_main_help_is_quiet_when_its_reader_has_gone(shell):
    with shell.start("-m", "blackbox_cli", "--help") as process:
        process.stdout.close()
        assert process.stderr.read() == ""


def test_runs(cli, trace):
    failed = blackbox.run(lambda: "Ünïcode 100%", name="other", expected="x")
    raised = blackbox.run(lambda: 1 / 0, name="other")

    def listed(*flags):
        return [run["id"] for run in cli("runs", "--json", *flags).json]

    assert (
        listed()
        == listed("--all")
        == listed("--since", "1h")
        == listed("--since", "2020-01-01")
        == [raised.id, failed.id, trace.id]
    )
    assert listed("--fail") == listed("--name", "other") == [raised.id, failed.id]
    assert (listed("-n", 1), listed("--since", "2999-01-01"), listed("--name", "' OR 1 --")) == ([raised.id], [], [])
    for text, found in (
        ("rain in pune", trace),
        ("get_weather", trace),
        ("üNÏcode 100%", failed),
        ("ZeroDivision", raised),
    ):
        assert listed("--search", text) == [found.id]
    for text in ('"* OR (', "assistant", "chat.completion"):  # what a provider wraps around the words is not searched
        assert listed("--search", text) == []
    bodies = ("steps", "notes", "proofs", "diagnosis", "missing", "export", "rests_on", "workspace")
    bodies += ("ground", "incidents", "kafka", "confinement", "written", "request", "source", "verification")
    assert cli("runs", "--json").json[-1] == {k: v for k, v in trace.to_json().items() if k not in bodies}
    assert [line.split()[0] for line in cli("runs").out.splitlines()] == ["run", raised.id, failed.id, trace.id]
    cli("runs", "--since", "lately").refused("lately", "2h")


def test_show_tells_each_thing_once(cli, trace):
    story = cli("show", trace.id[:5]).out
    assert story.count(QUESTION) == 1 and all(
        part in story for part in ('get_weather(city="Pune")', "uses 1, 2", "$0.0002")
    )
    assert QUESTION in cli("show", "last", 3).out
    shown = cli("show", "last", "--json").json
    assert [step.pop("check")["flagged"] for step in shown["steps"]] == [False] * 3 and shown == trace.to_json()
    assert cli("show", "last", 2, "--json").json["input"] == {"city": "Pune"}
    for key, value in trace.step(2).to_json().items():
        assert getattr(trace.step(2), key) == value


def test_recorded_text_prints_as_text(cli):
    nasty = "[bold red]x[/nope] \x1b[2J\x1b]0;t\x07 \x9b1m \u202e \ud800 :smile:"

    @blackbox.tool(name=nasty)
    def fails(text):
        raise ValueError(text)

    trace = blackbox.run(fails, nasty, name=nasty)
    child = blackbox.fork(trace, 1, blackbox.Change("output", {"result": nasty}))
    for command in (
        ["runs"],
        ["show", trace.id],
        ["show", child.id, 1],
        ["diff", trace.id, child.id],
        ["effects"],
        ["replay", "last"],
    ):
        out = cli(*command).out
        assert "[bold red]x[/nope]" in out and not set(out) & set("\x1b\x07\x9b\u202e"), command
    assert cli("show", "last", "--json").json["output"] == nasty
    assert "\x1b" not in cli("show", "\x1b[2J").err


@pytest.mark.parametrize(
    ("step", "flags", "output"),
    [
        (2, ["--result", '{"rain": true}'], "Yes, take an umbrella."),
        (2, ["--result", "null"], "No: null"),
        (2, ["--error", "down"], "No: ToolError: down"),
        (2, ["--args", '{"city": "Mumbai"}'], "Yes, take an umbrella."),
        (2, ["--rerun"], 'No: {"rain": false}'),
        (3, ["--text", "@@home"], "@home"),
        (3, ["--text", ""], ""),
        (
            1,
            ["--text", "Hm.", "--tool-call", '{"name": "get_weather", "arguments": {"city": "Mumbai"}}'],
            "Yes, take an umbrella.",
        ),
        (3, ["--messages", json.dumps([says(None, ("get_weather", {})), result("get_weather", 7)])], "No: 7"),
        (3, ["--model", "gpt-4o"], 'No: {"rain": false}'),
    ],
)
def test_fork_flags(cli, trace, step, flags, output):
    child = cli("fork", trace.id, step, *flags, "--json").json
    assert (child["output"], child["parent"], child["id"]) == (output, trace.id, blackbox.load("last").id)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_a_value_from_a_file(cli, trace, project, encoding):
    (project / "v.json").write_bytes('{\r\n"é": true\r\n}\r\n'.encode(encoding))
    assert cli("fork", "last", 2, "--result", "@v.json", "--json").json["steps"][1]["output"] == {"result": {"é": True}}


def test_fork_in_an_editor(cli, trace, project, monkeypatch):
    def editor(old, new):
        (project / "editor.py").write_text(
            f"import sys, pathlib; p = pathlib.Path(sys.argv[1]); p.write_text(p.read_text().replace({old!r}, {new!r}))"
        )
        monkeypatch.setenv("EDITOR", f'"{sys.executable}" editor.py')
        monkeypatch.delenv("VISUAL", raising=False)
        monkeypatch.setattr("tempfile.tempdir", str(project))
        return cli("fork", trace.id, 2, "--edit")

    out = editor("false", "true").out
    assert all(
        part in out for part in ("before", 'No: {"rain": false}', "after", "umbrella", "1 step reused", "1,020 tokens")
    )
    editor("x", "y").refused("left as it was")
    broken = editor("false", "flase")
    broken.refused("not valid JSON", "kept in")
    assert "flase" in (project / broken.err.split()[-1]).read_text()


def test_fork_holds_money_whatever_the_flags(cli):
    paid = Witness()
    amount, refund = (
        blackbox.tool(lambda: 1, name="get_amount"),
        blackbox.tool(lambda n: paid.append(n), name="issue_refund"),
    )
    run = blackbox.run(lambda: refund(amount())).id
    for flags in ([1, "--result", 2], [2, "--args", '{"n": 2}'], [2, "--rerun"]):
        held = cli("fork", run, *flags, "--allow", "issue_refund")
        assert held.code == 1 and "held" in held.out and "really run" not in held.out
    assert held.out.count("--allow") == 1  # only where the next command repeats this one's flags
    stubbed = cli("fork", run, 1, "--result", 2, "--stub", 'issue_refund="ok"')
    assert stubbed.code == 0 and "simulated" in stubbed.out
    assert paid == [1]


def test_bad_input_changes_nothing(cli, trace, project, provider):
    for args, words in (
        (["show", "zzz"], ["no run `zzz`", "blackbox runs"]),
        (["show", ""], ["no run"]),
        (["show", "last", 9], ["no step 9", "3 steps"]),
        (["diff", "last", "%"], ["no run"]),
        (["fork", "last", 0, "--rerun"], ["no step 0"]),
        (["fork", "last", 2], ["Give one change", "--result"]),
        (["fork", "last", 2, "--result", "1", "--rerun"], ["--result and --rerun"]),
        (["fork", "last", 2, "--result", "{rain: true}"], ["not valid JSON", "column 2"]),
        (["fork", "last", 2, "--result", "[" * 100000], ["too deeply"]),
        (["fork", "last", 2, "--result", "@missing.json"], ["missing.json"]),
        (["fork", "last", 2, "--text", "hi"], ["does not fit", "--result"]),
        (["fork", "last", 1, "--tool-call", "5"], ["each tool call"]),
        (["fork", "last", 2, "--rerun", "--stub", "oops"], ["TOOL=JSON"]),
        (["fork", "last", 2, "--rerun", "--check", "no.such:thing"], ["no.such"]),
        (["demo", "--model", "unheard-of"], ["models.yaml"]),
        (["demo", "--model", "gpt-4o"], ["OPENAI_API_KEY"]),
    ):
        cli(*args).refused(*words)
    assert (len(cli("runs", "--json").json), len(provider.requests)) == (1, 2)
    ids = [blackbox.run(int).id for _ in range(17)]
    cli("show", max((run[0] for run in ids), key=[run[0] for run in ids].count)).refused("ambiguous")


@pytest.mark.parametrize(
    ("name", "content", "says"),
    [
        ("models.yaml", "models: [unclosed", "line"),
        ("models.yaml", "- a list", "mapping"),
        ("models.yaml", "models: {m: {price: {input: cheap}}}", "models.m.price"),
        ("models.yaml", "models: {m: {provider: nobody}}", "unknown provider"),
        ("blackbox.toml", "[effects", "not valid TOML"),
        ("blackbox.toml", "[effects]\nsend = 'maybe'", "effects.send"),
        ("blackbox.toml", "[efects]\nsend = 'money'", "efects"),
    ],
)
def test_a_broken_settings_file_stops_a_re_run_but_never_a_recording(
    cli, weather, project, capsys, name, content, says
):
    (project / name).write_text(content)
    assert blackbox.run(weather.agent, QUESTION).status == "done"
    assert name in capsys.readouterr().err
    cli("fork", "last", 2, "--rerun").refused(name, says)


def test_prices_come_from_models_yaml(ask, project):
    (project / "models.yaml").write_bytes("models:\r\n  mine: {price: {input: 2, output: 1e1}}\r\n".encode("utf-8-sig"))
    costs = [
        blackbox.run(ask, "hi", kwargs={"model": name}).cost for name in ("mine", "gpt-4o-2024-08-06", "gpt-4o-pro")
    ]
    assert costs == [pytest.approx(0.0022), pytest.approx((250 + 900 * 1.25 + 200) / 1e6), None]


def test_mark_sets_the_verdict_and_the_check_for_later_forks(cli, trace):
    assert cli("mark", "last", "fail", "--contains", "umbrella", "--json").json["passed"] is False
    assert [run["id"] for run in cli("runs", "--fail", "--json").json] == [trace.id]
    assert blackbox.fork(trace, 2, blackbox.Change("output", {"result": True})).passed is True
    assert cli("fork", "last", 2, "--result", "false", "--json").json["passed"] is False
    cli("mark", trace.id, "pass", "--expected", "42")
    assert blackbox.load(trace.id).passed is True
    assert [cli("fork", trace.id, 3, "--text", text, "--json").json["passed"] for text in ("42", "43")] == [True, False]


def test_diff_aligns_and_starts_with_the_first_difference(cli, trace):
    calls = [{"name": "get_weather", "arguments": {"city": city}} for city in ("Goa", "Pune")]
    child = cli("fork", "last", 1, "--tool-call", json.dumps(calls), "--json").json["id"]
    found = cli("diff", trace.id, child, "--json").json
    assert [(pair["state"], pair["left"], pair["right"]) for pair in found["steps"]] == [
        ("changed", 1, 1), ("added", None, 2), ("same", 2, 3), ("changed", 3, 4)
    ]  # fmt: skip
    assert found["first_difference"]["differences"][0] == {
        "field": "output.tool_calls[0]",
        "new": {"name": "get_weather", "arguments": {"city": "Goa"}},
    }
    assert cli("diff", trace.id, child).out.startswith("First difference: step 1")
    assert cli("diff", trace.id, trace.id, "--json").json["same"] is True


@pytest.mark.slow
def test_the_demo_leaves_runs_that_can_be_explored(shell):
    ran = shell.blackbox("demo")
    assert (ran.code, ran.err) == (0, "") and "scripted" in ran.out and "0 live model calls" in ran.out
    failed = shell.blackbox("runs", "--fail", "--json").json[-1]["id"]
    assert shell.blackbox("fork", failed, 4, "--result", '{"return_days": 25}', "--json").json["passed"] is True


def test_the_demo_with_another_model(cli, provider, project):
    (project / "models.yaml").write_text(f"models: {{mine: {{url: '{provider.url}'}}}}")
    provider.says("You get $129 back.")
    shown = cli("demo", "--model", "mine", "--json").json
    assert (shown["scripted"], shown["run"]["output"], provider.requests[0]["model"]) == (
        False,
        "You get $129 back.",
        "mine",
    )


@pytest.mark.slow
def test_a_shell_completes_commands_runs_and_steps(shell, trace):
    def offered(line):
        asked = {"_BLACKBOX_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return [row.partition(",")[2] for row in shell.blackbox(env=asked).out.split()]

    assert offered("blackbox di") == ["diagnose", "diff"] and "--rank-only" in offered("blackbox diagnose --r")
    assert offered("blackbox show ") == offered("blackbox guardian report ") == ["last", trace.id]
    assert offered(f"blackbox claim add x --run {trace.id[:3]}") == [trace.id] and offered("blackbox rm zz") == []
    assert offered("blackbox fork last ") == ["1", "2", "3"] and offered("blackbox effects ") == ["get_weather"]
    assert "complete -o" in shell.blackbox(env={"_BLACKBOX_COMPLETE": "bash_source"}).out


def test_a_typo_gets_a_suggestion_and_a_step_shows_its_thinking(cli, claude, provider):
    assert "Did you mean 'diagnose'" in cli("diagnos").err
    provider.says(Say("Yes.", thinking={"type": "thinking", "thinking": "Clouds are low.", "signature": "s"}))
    asked = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Rain?"}], "stream": True}
    blackbox.run(lambda: len(list(claude.messages.create(**asked))))
    assert "Clouds are low." in cli("show", "last", 1).out


def test_a_run_whose_hook_did_not_fit_is_not_blamed_on_the_store_alone(cli):
    from blackbox_cli.web.views import RunView

    run = blackbox.run(lambda: session_of(active()).log.unseen(UnseenKind.HOOK, "a hook"))
    (note,) = [note for note in RunView(blackbox.load(run.id)).outline()["notes"] if "may be missing" in note]
    assert run.incomplete and "the store failed or a hook did not fit" in note and note in cli("show", run.id).out


def test_the_sides_of_a_difference_are_coloured_by_their_place():
    lines = ["now: a reason", "  input.city", "    before: 1", "    after:  2", "recorded: advice"]
    assert colour_sides(lines, [Difference("input.city", 1, 2)]) == list(
        zip(lines, ["", "", "red", "green", ""], strict=True)
    )
