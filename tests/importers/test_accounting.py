"""Nothing in a file goes unread without a word, and a folder of all sorts imports as it lies."""

import json
import sys
import textwrap
from pathlib import Path

import pytest

import blackbox
from blackbox_importers import BrokenImport, import_files
from support import logs
from support.logs import json_lines
from support.logs.claude_code import Rows
from support.samples import model, sample, saved, span, tool, user

CALL = {"id": "a", "type": "function", "function": {"name": "find", "arguments": "{}"}}
ASKS = {"role": "assistant", "content": None, "tool_calls": [CALL]}
RESULT = {"role": "tool", "tool_call_id": "a", "content": "Found"}
ANSWER = {"role": "assistant", "content": "Here."}


@pytest.mark.parametrize(
    ("middle", "left_out"),
    [
        ([RESULT], "a tool result whose call is not in the log (message 2)"),
        ([ASKS, user("Well?")], "a tool call whose result is not in the log (message 2)"),
        ([ASKS, RESULT, RESULT], "a tool result whose call is not in the log (message 4)"),
        ([ANSWER | {"action": {"run": "ls"}}], "a tool call or result in a form that is not known (message 2)"),
        (
            [{"role": "assistant", "parts": [{"type": "tool-find", "toolCallId": "a", "input": {}, "output": 1}]}],
            "a tool call or result in a form that is not known (message 2)",
        ),
        (
            [{"source": "finder", "type": "ToolCallRequestEvent", "content": [{"name": "find", "arguments": "{}"}]}],
            "a tool call or result in a form that is not known (message 2)",
        ),
    ],
)
def test_a_chat_log_with_what_cannot_be_placed_is_incomplete_and_not_replayable(cli, middle, left_out):
    ran = cli("import", saved([user("Find it"), *middle, ANSWER]))
    (run,) = blackbox.runs()
    assert (ran.code, run.incomplete, run.fidelity != "replayable") == (0, True, True)
    assert f"Run {run.id} is incomplete. Left out: {left_out}" in " ".join(ran.err.split())
    assert left_out in " ".join(cli("show", run.id).out.split())
    cli("replay", run.id).refused("cannot be re-run")


@pytest.mark.parametrize(
    "middle",
    [
        [
            {
                "author": "finder",
                "content": {"role": "model", "parts": [{"functionCall": {"name": "find", "args": {}}}]},
            },
            {"author": "finder", "content": {"parts": [{"functionResponse": {"name": "find", "response": "Found"}}]}},
        ],
        [
            {"role": "assistant", "content": [{"type": "toolCall", "id": "a", "name": "find", "arguments": {}}]},
            {"role": "toolResult", "toolCallId": "a", "content": "Found"},
        ],
    ],
)
def test_calls_in_a_message_within_a_message_or_in_camel_case_are_read(middle):
    (run,) = import_files(saved([user("Find it"), *middle, ANSWER]))
    assert (run.model_calls, run.tool_calls, run.incomplete) == (2, 1, False)


@pytest.mark.parametrize(
    "last",
    [
        {"type": "mcp_call", "name": "find", "output": "Found"},
        {"role": "assistant", "parts": [{"type": "dynamic-tool", "toolName": "find", "input": {}, "output": "Found"}]},
    ],
)
def test_a_call_that_holds_its_own_result_is_not_dropped_quietly(last):
    (run,) = import_files(saved([user("Find it"), ANSWER, user("Again"), last]))
    assert run.incomplete


def test_a_chat_log_with_a_hosted_tool_is_whole_but_not_replayable():
    searches = ANSWER | {"content": [{"type": "server_tool_use", "id": "a"}, {"type": "text", "text": "Here."}]}
    (run,) = import_files(saved([user("Find it"), searches]))
    assert (run.incomplete, run.fidelity == "replayable") == (False, False)


@pytest.mark.parametrize("lost", [None, 2])
def test_an_export_as_spans_does_not_make_a_run_more_than_it_was(cli, lost):
    form = logs.module("claude_code")
    rows = [row for number, row in enumerate(form.records(logs.story(1))) if number != lost]
    (run,) = import_files(saved(json_lines(rows)))
    cli("export", run.id, "--format", "otel", "-o", "spans.json")
    (again,) = import_files("spans.json")
    assert (again.fidelity, again.incomplete, again.left_out) == ("partial", lost is not None, run.left_out)


def test_a_chat_log_may_end_on_a_call():
    (run,) = import_files(saved([user("Find it"), ASKS]))
    assert (run.incomplete, run.fidelity) == (False, "replayable")


def test_a_record_of_an_unknown_kind_is_named_and_counts_against_the_run_if_it_may_hold_a_call(cli):
    rows = Rows()
    rows.user("Hello")
    rows.add("theme", colour="dark")
    rows.block("m1", "Hi")
    ran = cli("import", saved(json_lines(rows)), "--json")
    assert "skipped a record of the unknown kind `theme` (line 2)" in ran.err
    assert not ran.json[0]["incomplete"]
    (run,) = import_files(saved(json_lines([*rows, {"type": "remote", "parentUuid": rows.last, "tool_use_id": "a"}])))
    assert run.left_out == ["a record of the unknown kind `remote` (line 4)"]


@pytest.mark.parametrize(
    ("content", "nearest"),
    [
        ([{"uuid": "a", "parentUuid": None, "gitBranch": "main"}], "The nearest is a Claude Code transcript: it has"),
        ([{"type": "thread.started", "thread_id": "t"}, {"item": {"exit_code": 0}}], "The nearest is a Codex rollout"),
        ([{"colour": "red"}], "These are read: otel, langfuse, chat, bundle, claude-code"),
        ([{"id": "b", "trace_id": "t", "parent_id": "a", "inputs": {"messages": [user("Hi"), ANSWER]}}], "nearest"),
    ],
)
def test_a_file_in_no_known_format_is_refused_with_the_nearest(cli, content, nearest):
    cli("import", saved(json_lines(content), "odd.jsonl")).refused("odd.jsonl", "no known format", nearest)
    assert blackbox.runs() == []


def test_a_folder_of_mixed_logs_imports_at_once_and_again_adds_only_what_is_new(cli):
    folder = Path("logs")
    forms = list(map(logs.module, logs.FORMATS))
    for seed, form in enumerate(forms):
        (folder / str(seed)).mkdir(parents=True)
        logs.write(form, logs.story(seed, form), folder / str(seed))
    saved(sample("pydantic-ai.pb"), "logs/spans.pb")
    saved("# Notes", "logs/README.md")
    saved('{"theme": "dark", // a comment\n"font": "mono"}', "logs/settings.json")
    first = cli("import", "logs", "--json")
    assert (first.code, [run["new"] for run in first.json]) == (0, [True] * (len(forms) + 1))
    assert "Skipped 2 files" in first.err
    saved([user("Hi"), ANSWER], "logs/chat.json")
    assert [run["name"] for run in cli("import", "logs", "--json").json if run["new"]] == ["chat"]
    assert len(cli("runs", "--json").json) == len(forms) + 2


def test_a_formats_name_may_stand_before_the_files_and_may_be_a_folders_too(cli):
    form = logs.module("codex")
    path = logs.write(form, logs.story(1), Path())
    assert cli("import", "codex", path).code == 0
    cli("import", "langsmith", path).refused("it is a Codex rollout")
    Path("codex").mkdir()
    path.rename("codex/rollout.jsonl")
    assert [run["new"] for run in cli("import", "codex", "--json").json] == [False]


def test_a_chat_log_that_has_grown_keeps_its_mark_and_one_that_was_written_over_is_another_run():
    opening = [user("Find it"), ASKS, RESULT, ANSWER]
    (early,) = import_files(saved(json_lines(opening)), failed=True)
    (grown,) = import_files(saved(json_lines([*opening, user("Again"), ANSWER])))
    assert (grown.replaces, grown.passed) == ([early.id], False)
    (other,) = import_files(saved(json_lines([*opening, user("Again"), ANSWER | {"content": "No."}])))
    assert {run.id for run in blackbox.runs()} == {grown.id, other.id}


def test_a_trial_that_stopped_early_is_not_taken_for_the_start_of_another():
    short, long = [user("Find it"), ASKS, RESULT], [user("Find it"), ASKS, RESULT, ANSWER]
    import_files(saved(short, "a.json"))
    import_files(saved(long, "b.json"), saved([{"messages": short}, {"messages": long}], "both.json"))
    assert sorted(run.model_calls for run in blackbox.runs()) == [1, 1, 2, 2]


def test_a_run_that_was_removed_can_be_imported_again(cli):
    form = logs.module("claude_code")
    story = logs.story(1)
    (whole,) = import_files(logs.write(form, story, Path()))
    assert cli("rm", whole.id).code == 0
    (early,) = import_files(logs.write(form, logs.Story(story.id, story.turns[:3]), Path()))
    assert (early.new, early.model_calls) == (True, 3)


@pytest.mark.parametrize("name", logs.FORMATS)
def test_a_secret_in_a_log_is_not_stored(name, project):
    key = "sk-proj-" + "Zq7x" * 12
    form = logs.module(name)
    story = logs.story(1, form)
    story.turns[0].user += f" My key is {key}"
    story.calls[0].result += f" OPENAI_API_KEY={key}"
    story.calls[0].command += f" --key {key}"
    (run,) = import_files(logs.write(form, story, Path()))
    shown = json.dumps(blackbox.load(run).to_json())
    assert "My key is" in shown
    assert key not in shown


@pytest.fixture
def plugin(project, monkeypatch):
    """Install a package with a reader of its own, and with an entry point that leads nowhere."""
    site = project / "site"
    (site / "diary-1.0.dist-info").mkdir(parents=True)
    (site / "diary-1.0.dist-info/METADATA").write_text("Name: diary\nVersion: 1.0\n")
    entry_points = "[blackbox.readers]\ndiary = diary_reader:Diary\ngone = no_such_module:Reader\n"
    (site / "diary-1.0.dist-info/entry_points.txt").write_text(entry_points)
    source = """
        from blackbox_importers import Reader, Transcript

        class Diary(Reader):
            name = "diary"
            title = "a diary"

            def recognises_start(self, start):
                return start.startswith(b"Q: ")

            def read(self, log):
                transcript = Transcript(session=len(log.path.name), scores={"passed": False})
                with log.open() as file:
                    question, answer = file.read().decode().splitlines()
                transcript.add_user(question[3:], "line 1")
                transcript.add_reply(answer[3:], [], "line 2", model="gpt-5.5")
                yield transcript
    """
    (site / "diary_reader.py").write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(site)
    yield
    sys.modules.pop("diary_reader", None)


def test_another_package_adds_a_format_by_an_entry_point(plugin, capsys):
    (run,) = import_files(saved("Q: Rain?\nA: Snow.", "monday.txt"))
    assert (run.name, run.output, run.passed, run.fidelity) == ("monday", "Snow.", False, "partial")
    assert "no_such_module:Reader could not be loaded" in capsys.readouterr().err


def test_a_reader_that_fails_costs_only_its_own_file(plugin):
    with pytest.raises(BrokenImport, match=r"short\.txt: the reader for diary failed on it") as raised:
        import_files(saved("Q: Rain?", "short.txt"), saved([user("Hi"), ANSWER]))
    assert len(raised.value.runs) == 1


def weather_spans_without(*numbers):
    """Return two rounds of a tool whose spans have no ids, and the answer."""
    log = [user("Rain?")]
    spans = [span(1, {})]
    for number, city in ((2, "Oslo"), (4, "Pune")):
        call = CALL | {"id": f"call_{city}", "function": {"name": "weather", "arguments": json.dumps({"city": city})}}
        asks = ASKS | {"tool_calls": [call]}
        spans += [span(number, model(log, asks), 1), span(number + 1, tool("weather", {"city": city}, "dry"), 1)]
        log = [*log, asks, RESULT | {"tool_call_id": call["id"], "content": "dry"}]
    spans.append(span(6, model(log, ANSWER), 1))
    return [one for one in spans if one["span_id"] not in numbers]


@pytest.mark.parametrize("lost", [2, 4])
def test_a_trace_that_has_lost_a_models_span_is_incomplete_until_it_arrives(lost):
    (run,) = import_files(saved(weather_spans_without(lost)))
    assert run.left_out == [f"the model call that asked for a tool ({lost + 1:016x})"]
    (whole,) = import_files(saved(weather_spans_without()))
    assert (whole.incomplete, whole.fidelity, whole.replaces) == (False, "replayable", [run.id])


def test_a_tools_span_that_starts_after_its_result_was_sent_is_still_one_step():
    late = span(9, tool("find", {}, "Found") | {"gen_ai.tool.call.id": "a"}, 1)
    log = [user("Find it"), ASKS, RESULT]
    (run,) = import_files(saved([span(1, {}), span(2, model(log[:1], ASKS), 1), span(3, model(log, ANSWER), 1), late]))
    assert (run.tool_calls, run.incomplete) == (1, False)


@pytest.mark.parametrize(
    ("params", "lack"),
    [
        ({"previous_response_id": "resp_1"}, "the provider kept"),
        ({"tools": [{"type": "web_search"}]}, "provider defines"),
    ],
)
def test_a_request_that_rests_on_the_provider_is_not_replayable(params, lack):
    attributes = {"openinference.span.kind": "LLM", "llm.invocation_parameters": params | {"model": "gpt-5.5"}}
    (run,) = import_files(saved([span(1, attributes | {"input.value": [user("And?")], "output.value": ANSWER})]))
    assert run.fidelity != "replayable"
    assert lack in run.missing[0]["what"]
