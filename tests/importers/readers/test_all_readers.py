import json
import random

import pytest

import blackbox
from blackbox_importers import BrokenImport, import_files
from support import logs
from support.samples import SHARED, needs_shared

MORE = SHARED / "traces" / "more"
each_format = pytest.mark.parametrize("form", list(map(logs.module, logs.FORMATS)), ids=logs.FORMATS)


def told(trace):
    """Return what each step says, without the times and places, which a damaged file may well change."""
    steps = []
    for step in trace.steps:
        if step.kind == "model":
            calls = [(call.name, call.arguments) for call in step.reply.tool_calls]
            steps.append((step.reply.text, calls, step.output_tokens, step.request.messages.key))
        else:
            steps.append((step.kind, step.name, step.input, step.output))
    return steps


def damage(records, chance):
    """Return the records with one deleted, repeated or moved, and which of those it was."""
    records = list(records)
    at = chance.randrange(len(records))
    how = chance.choice(["delete", "repeat", "move"])
    record = records[at] if how == "repeat" else records.pop(at)
    to = chance.choice([min(at + 1, len(records)), chance.randrange(len(records) + 1)])
    if how != "delete":
        records.insert(to, record)
    return records, (how, at, to)


@needs_shared
def test_each_public_sample_gives_its_true_counts():
    for name, expected in json.loads((MORE / "expected.json").read_text()).items():
        runs = import_files(MORE / name)
        counts = {key: sum(getattr(run, key) for run in runs) for key in ("model_calls", "tool_calls", "output_tokens")}
        for key, found in (counts | {"runs": len(runs)}).items():
            assert expected[key] in (None, found), (name, key, found)
        assert not any(run.incomplete for run in runs), name


@each_format
def test_a_log_gives_the_run_that_was_written(form, tmp_path):
    story = logs.story(1, form)
    (run,) = import_files(logs.write(form, story, tmp_path))
    trace = blackbox.load(run)
    models = [step for step in trace.steps if step.kind == "model"]
    tools = [step for step in trace.steps if step.kind == "tool"]
    assert not trace.incomplete
    assert [turn.text in step.reply.text for turn, step in zip(story.turns, models, strict=True)] == [True] * len(
        models
    )
    for call, step in zip(story.calls, tools, strict=True):
        assert call.command in str(step.input)
        assert call.result in str(step.output)
    later_turns = [turn.user for turn in story.turns[1:] if turn.user]
    assert [step.output["result"] for step in trace.steps if step.kind == "user"] == later_turns
    if not hasattr(form, "NO_TOKENS"):
        tokens = [(step.input_tokens, step.output_tokens) for step in models]
        assert tokens == [(turn.input_tokens, turn.output_tokens) for turn in story.turns]


@each_format
def test_a_log_that_has_grown_is_continued_and_the_same_one_adds_nothing(form, tmp_path):
    story = logs.story(2, form)
    (early,) = import_files(logs.write(form, logs.Story(story.id, story.turns[:2]), tmp_path))
    (whole,) = import_files(logs.write(form, story, tmp_path))
    (again,) = import_files(tmp_path / form.FILE)
    assert (whole.replaces, whole.model_calls, whole.incomplete) == ([early.id], len(story.turns), False)
    assert (again.id, again.new) == (whole.id, False)
    assert [run.id for run in blackbox.runs()] == [whole.id]


@each_format
@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 150), marks=pytest.mark.slow)], ids=["few", "many"])
def test_a_damaged_log_is_read_right_or_says_that_it_is_incomplete(form, seeds, tmp_path):
    for seed in seeds:
        story = logs.story(seed, form)
        records = form.records(story)
        damaged, what = damage(records, random.Random(seed))
        # The damaged one comes first, so that the store has no spans to fill its gaps with.
        try:
            runs = import_files(logs.write(form, story, tmp_path, damaged))
        except BrokenImport:
            continue
        found = [told(blackbox.load(run)) for run in runs]
        if any(run.incomplete for run in runs):
            assert any(run.left_out for run in runs)
            assert not any(run.incomplete for run in import_files(logs.write(form, story, tmp_path))), (seed, what)
            continue
        (whole,) = import_files(logs.write(form, story, tmp_path))
        right = told(blackbox.load(whole))
        if damaged == records[:-1]:  # it is the log as it was a moment earlier
            right = right[: len(found[0])]
        elif len(damaged) < len(records) and getattr(form, "leaves_no_sign", lambda _: False)(records[what[1]]):
            # The steps that remain are right, though later requests lack what was deleted.
            remaining = iter(step[:3] for step in right)
            assert all(step[:3] in remaining for step in found[0] if step[0] != "user"), (seed, what)
            continue
        assert found == [right], (seed, what)
