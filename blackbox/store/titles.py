"""What an imported run is about, and whether its log says when it ran.

An import is named after its file or its program, so a hundred conversations may share one name. Its title is worked
out from what is stored, and is no part of the run.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from pathlib import Path

from blackbox.store.store import Store
from blackbox.trace.errors import BlackboxError
from blackbox.trace.links import json_leaves
from blackbox.trace.run import Summary, Trace
from blackbox.trace.transcript import conversation

_STEPS_READ = 4
_MAX_TITLE_LENGTH = 100
_MAX_MESSAGE_LENGTH = 200_000
_CACHED_TITLES = 20_000
# A tag that holds the request itself. What any other tag at the start of a message holds is context.
_REQUEST_TAG = re.compile(
    r"<((?:user[_-])?(?:query|request|message|input|prompt)|task|question|issue(?:_description)?|pr_description)>"
)
_OPENING_TAG = re.compile(r"\s*<([A-Za-z][\w -]*?)(?:\s+[\w-]+=[^<>]*)?>")
_SLASH_COMMAND = re.compile(r"<command-name>([^<]*)</command-name>.*?<command-args>([^<]+)</command-args>", re.DOTALL)
# Messages that a harness writes in the user's name.
_INJECTED = re.compile(
    r"Here is a demonstration|# AGENTS\.md|Caveat: The messages below|This is the Gemini CLI|\[Request interrupted"
    r"|This session is being continued|Warmup$"
)
# The heading under which a harness's template gives the request.
_REQUEST_HEADING = re.compile(
    r"^[#* ]*(?:(?:new |original |user |general )?(?:task|question|issue|request)(?: description)?|my request for \w+"
    r"|please solve this issue|implement the following plan)\**(?::\**|(?=\n))\s*",
    re.IGNORECASE | re.MULTILINE,
)
_TEMPLATE_START = re.compile(
    r"You are |We're currently solving|# Context from|Please solve this|Consider the following"
)
_PARAGRAPH_END = re.compile(r"\n(?:\s*\n|#|\*\*)")
_GREETING = re.compile(r"(?:hi|hello|hey|howdy|good (?:morning|afternoon|evening))(?: there)?\b[\s,.!]*", re.IGNORECASE)


def title_of(run: Summary, store: Store | None = None) -> str | None:
    """Return the opening words of an import's first request, or None if its name says enough.

    A summary has no steps, so it needs its `store`. Only the start of the run is read, once.
    """
    if not run.imported:
        return None
    if isinstance(run, Trace):
        return _title_from_steps(run)
    if store is None:
        return None
    try:
        return _stored_title(store.folder, *store.stamp(run.id))
    except BlackboxError:  # one damaged run must not hide the others from a listing
        return None


def has_start_time(run: Summary) -> bool:
    """Say whether `started_at` is when the run started. For a log with no times, it is when that was imported."""
    if not run.imported or run.parent or run.seconds:
        return True
    # A log that gives only its start gives whole seconds or milliseconds, which the importer's clock does not.
    return round(run.started_at, 3) == run.started_at


@functools.lru_cache(_CACHED_TITLES)
def _stored_title(folder: Path, run: str, stamp: str) -> str | None:
    """Read a run's title. Its `stamp` renews the cached one when the run changes, as when a secret is scrubbed."""
    return _title_from_steps(Store(folder).opening(run, _STEPS_READ)[1])


def _title_from_steps(trace: Trace) -> str | None:
    greeting = None
    for text in _user_texts(trace):
        request = _request_in(text[:_MAX_MESSAGE_LENGTH])
        if _GREETING.fullmatch(request):
            greeting = greeting or request
        elif request:
            title = _shorten(request)
            name_says_it = len(title) > 10 and title[:40].casefold() in trace.name.casefold()
            return None if name_says_it else title
    return greeting


def _user_texts(trace: Trace) -> Iterator[str]:
    """Yield what the user said in a run's first steps, and then the texts that the run was called with."""
    for step in trace.steps[:_STEPS_READ]:
        if step.kind == "model":
            yield from (message.text for message in conversation(step.request) if message.role == "user")
        elif step.kind == "user":
            yield from (leaf for leaf in json_leaves(step.plain_output) if isinstance(leaf, str))
    yield from (leaf for leaf in json_leaves(trace.header("arguments")) if isinstance(leaf, str))


def _request_in(message: str) -> str:
    """Return a message from where the user's own request starts, or "" if it is all injected context."""
    if command := _SLASH_COMMAND.search(message[:2000]):
        return " ".join(command.groups())
    text = _without_leading_context(message)
    if _INJECTED.match(text):
        return ""
    # Further down in the user's own words, a heading or a tag is only a part of the request.
    find = re.search if _TEMPLATE_START.match(text) else re.match
    if tag := find(_REQUEST_TAG, text):
        text = text[tag.end() :].partition(f"</{tag[1]}>")[0].strip()
    if heading := find(_REQUEST_HEADING, text):
        text = text[heading.end() :]
    return text.lstrip("#*> \n")


def _without_leading_context(text: str) -> str:
    """Remove the tagged blocks at the start of a message, such as `<environment_context>…</environment_context>`."""
    while (tag := _OPENING_TAG.match(text)) and not _REQUEST_TAG.match(text.lstrip()):
        _, closing, rest = text.partition(f"</{tag[1]}>")
        if not closing:
            break
        text = rest
    return text.strip()


def _shorten(request: str) -> str:
    """Return a request's first paragraph, or more if that says little, cut after a whole word."""
    opening = request[: _MAX_TITLE_LENGTH * 8]
    paragraph = _PARAGRAPH_END.split(opening)[0].strip()
    if len(paragraph.split()) >= 3 and not paragraph.endswith((":", ",")):
        opening = paragraph
    words = " ".join(opening.split())
    if len(words) <= _MAX_TITLE_LENGTH:
        return words
    cut = words[: _MAX_TITLE_LENGTH - 1]
    if " " in cut[_MAX_TITLE_LENGTH // 2 :]:
        cut = cut.rpartition(" ")[0]
    return f"{cut}…"
