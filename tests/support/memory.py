"""Helpers for tests of conversations."""

import blackbox
from blackbox.trace.events import Remembered
from support.provider import Say, history


def repeat_the_user(body):
    """Answer with everything that the user has said, so that an answer shows the history that it was given."""

    def text_of(message):
        content = message["content"]
        return content if isinstance(content, str) else "".join(part["text"] for part in content)

    return Say("|".join(text_of(one) for one in history(body) if one.get("role") == "user"))


def remembered(trace):
    """Return all that the store has of a run's memory, as one text."""
    events = blackbox.load(trace.id).events_of(Remembered)
    pieces = [piece for event in events if "messages" in event.refs for piece in event.refs["messages"].messages()]
    return b"".join(blob.data for blob in [*pieces, *(event.refs["about"] for event in events)]).decode()
