import json
from pathlib import Path

import pytest

import blackbox
from blackbox_importers import import_files
from support.logs.atif import numbered, trajectory
from support.samples import saved

TASK = {"source": "user", "message": "Mend the build"}
DONE = {"source": "agent", "message": "Mended."}


def step(names, results, **more):
    calls = [{"tool_call_id": id, "function_name": name, "arguments": {"of": id}} for id, name in names.items()]
    return {"source": "agent", "message": "Look.", "tool_calls": calls, "observation": {"results": results}} | more


def read(*steps, **more):
    (run,) = import_files(saved(trajectory(numbered(steps)) | more))
    return blackbox.load(run)


def tools(trace):
    return [(step.name, step.input, step.output) for step in trace.steps if step.kind == "tool"]


def sent(step):
    return [blob.value["content"] for blob in step.request.messages.messages()]


def test_results_without_an_id_take_the_calls_that_the_others_leave():
    failure = {"source_call_id": "a", "content": "gone", "extra": {"is_error": True}}
    trace = read(TASK, step({"a": "open", "b": "grep"}, [{"content": "found"}, failure]), DONE)
    assert tools(trace) == [("open", {"of": "a"}, {"error": "gone"}), ("grep", {"of": "b"}, {"result": "found"})]
    assert (trace.name, trace.incomplete, trace.fidelity) == ("builder", False, "partial")


def test_one_screen_answers_a_whole_batch_of_keystrokes():
    batch = {"a": "bash_command", "b": "bash_command", "c": "mark_task_complete"}
    trace = read(TASK, step(batch, [{"content": "screen"}]), DONE)
    assert (trace.model_calls, trace.tool_calls, trace.incomplete) == (2, 1, False)
    assert read(TASK, step(batch, []), DONE).incomplete


@pytest.mark.parametrize(
    "results",
    [
        [],
        [{"source_call_id": "a", "content": "x"}] * 2,
        [{"source_call_id": "a", "content": "x"}, {"source_call_id": "z", "content": "y"}],
    ],
    ids=["missing", "repeated", "stray"],
)
def test_results_that_do_not_fit_the_calls_make_the_run_incomplete(results):
    assert read(TASK, step({"a": "open"}, results), DONE).incomplete


def test_harbor_writes_no_result_where_claude_codes_tool_printed_nothing():
    trace = read(TASK, step({"a": "Bash"}, []), DONE, agent={"name": "claude-code"})
    assert (trace.tool_calls, trace.incomplete) == (0, False)
    assert any("printed nothing" in item["what"] for item in trace.missing)


def test_a_total_of_steps_shows_a_lost_end_unless_the_notes_explain_it():
    assert read(TASK, DONE, final_metrics={"total_steps": 3}).incomplete
    assert not read(TASK, DONE, final_metrics={"total_steps": 3}, notes="Setup is counted.").incomplete


def test_copied_steps_are_context_and_no_calls():
    copied = step({"a": "open"}, [{"content": "old"}], is_copied_context=True, metrics={"completion_tokens": 50})
    metrics = {"prompt_tokens": 90, "completion_tokens": 7, "cached_tokens": 60}
    trace = read(TASK | {"is_copied_context": True}, copied, DONE | {"metrics": metrics})
    (only,) = trace.steps
    assert (sent(only), only.input_tokens, only.output_tokens) == (["Mend the build", "Look.", "old"], 90, 7)


def test_a_step_without_a_model_call_has_only_its_tools():
    trace = read(TASK, step({"a": "lint"}, [{"source_call_id": "a", "content": "ok"}], llm_call_count=0), DONE)
    assert [(step.kind, step.name) for step in trace.steps] == [("tool", "lint"), ("model", "gpt-5.4-mini")]
    assert not trace.incomplete


def test_a_compaction_replaces_the_history_and_its_files_are_no_tool_call():
    reference = {"session_id": "s", "trajectory_path": "trajectory.summarization-1-summary.json"}
    compaction = {
        "source": "system",
        "message": "Summarised.",
        "observation": {"results": [{"subagent_trajectory_ref": [reference]}]},
        "extra": {"context_management": {"type": "compaction", "boundary": "replace"}},
    }
    trace = read(TASK, DONE, compaction, {"source": "user", "message": "So far: mended"}, DONE)
    assert (sent(trace.steps[-1]), trace.tool_calls, trace.incomplete) == (["So far: mended"], 0, False)


def test_an_embedded_sub_agent_stands_inside_its_call():
    result = {"source_call_id": "a", "content": "ok", "subagent_trajectory_ref": [{"trajectory_id": "child"}]}
    child = trajectory(numbered([TASK, DONE]), name="searcher") | {"trajectory_id": "child"}
    steps = (TASK, step({"a": "task"}, [result]), DONE)
    assert read(*steps).incomplete
    trace = read(*steps, subagent_trajectories=[child])
    assert [(step.agent, step.parent) for step in trace.steps] == [
        ("builder", None),
        ("builder", None),
        ("searcher", 2),
        ("builder", None),
    ]
    assert not trace.incomplete


def test_a_side_chain_stays_out_of_the_main_requests():
    side = {"extra": {"is_sidechain": True}}
    trace = read(TASK, DONE, {"source": "user", "message": "Search"} | side, DONE | side, DONE)
    assert [sent(step) for step in trace.steps] == [["Mend the build"], ["Search"], ["Mend the build", "Mended."]]


def test_content_parts_keep_their_text_and_say_that_media_is_missing():
    parts = [{"type": "text", "text": "What is this?"}, {"type": "image", "source": {"path": "images/1.png"}}]
    trace = read({"source": "user", "message": parts}, DONE)
    assert sent(trace.steps[0])[0].startswith("What is this?")
    assert any("images or files" in item["what"] for item in trace.missing)


@pytest.mark.parametrize(
    ("name", "content", "passed"),
    [
        ("verifier/reward.txt", "1\n", True),
        ("verifier/reward.txt", "0.0", False),
        ("verifier/reward.txt", "", None),
        ("verifier/reward.json", '{"reward": 0}', False),
        ("result.json", '{"verifier_result": {"rewards": {"reward": 1.0}}}', True),
        ("result.json", '{"exception_info": {"exception_type": "AgentTimeoutError"}}', False),
        ("result.json", '{"exception_info": {"x": 1}, "verifier_result": {"rewards": {"reward": 1}}}', True),
    ],
)
def test_the_trial_beside_a_trajectory_gives_its_outcome(name, content, passed):
    for folder in ("trial/agent", "trial/verifier"):
        Path(folder).mkdir(parents=True)
    Path("trial", name).write_text(content)
    for file, expected in (("trajectory.json", passed), ("trajectory.summarization-1-summary.json", None)):
        path = Path("trial/agent", file)
        path.write_text(json.dumps(trajectory(numbered([TASK, DONE]), session=file)))
        assert [run.passed for run in import_files(path)] == [expected]
