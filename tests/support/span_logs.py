"""Importing records that a test has shaped, and looking at the run that they give."""

from pathlib import Path

import blackbox
from blackbox_importers import import_files
from support.logs import json_lines


def import_all(content):
    """Import these records, or this text or these bytes, and return the runs."""
    if isinstance(content, list):
        content = json_lines(content)
    path = Path("export")
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return import_files(path)


def import_one(content):
    (run,) = import_all(content)
    return blackbox.load(run)


def counts(trace):
    return trace.model_calls, trace.tool_calls, trace.output_tokens


def true_counts(story):
    return len(story.turns), len(story.calls), sum(turn.output_tokens for turn in story.turns)


def sent(step):
    """Return the role and the content of each message of a model's request."""
    return [(blob.value["role"], blob.value["content"]) for blob in step.request.messages.messages()]


def missing(trace):
    return "; ".join(item["what"] for item in trace.missing)
