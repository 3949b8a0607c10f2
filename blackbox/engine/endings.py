"""How a run ended, and whether a replay ended as its recording did."""

from __future__ import annotations

import os
import re
import traceback
from typing import Any

from blackbox.engine.matching.masks import MaskedComparer
from blackbox.engine.matching.matcher import worth_showing
from blackbox.store.redaction import Redactor
from blackbox.trace import values
from blackbox.trace.compare import Difference, aligned_differences
from blackbox.trace.content import Blob
from blackbox.trace.events import Finished
from blackbox.trace.run import Trace

# Libraries print these from a clock that is not recorded.
_TIMES = re.compile(
    r"\d+(?:\.\d+)? ?(?:[mµn]?s|secs?|seconds?)\b|\b\d\d:\d\d:\d\d(?:[.,]\d+)?|\b\d{4}-\d\d-\d\d(?=[ T]\d\d:)"
)


_PACKAGE = tuple(
    os.path.join(os.path.dirname(os.path.dirname(__file__)), part) for part in ("engine", "capture", "runner", "api")
)


class KnownEnding(Exception):
    """Raised in the place of an agent whose error is known only by its text, or whose whole `ending` is known."""

    def __init__(self, text: str, ending: Finished | None = None) -> None:
        super().__init__(text)
        self.ending = ending or Finished(status="error", error=text)


def ending_of(value: Any, error: BaseException | None, redactor: Redactor) -> Finished:
    """Return the `finish` event for an agent that returned `value` or raised `error`."""
    if error is None:
        return Finished(status="done", refs={"output": Blob.of(redactor.redact(values.encode(value)))})
    if isinstance(error, SystemExit) and not error.code:
        return Finished(status="done")
    if isinstance(error, KnownEnding):
        return error.ending
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(_PACKAGE)]
    message, stack = redactor.redact([values.describe(error), "".join(traceback.format_list(frames[-20:]))])
    status = "error" if isinstance(error, Exception | SystemExit) else "stopped"
    return Finished(status=status, error=message, traceback=stack)


def as_the_guardian_ended(recording: Trace) -> Finished:
    """Return the ending that the guardian gave a run, for a replay of it."""
    assert recording.ending
    return recording.ending.replace(restart=None)


def _outcome(error: str | None, result: Blob | None) -> dict[str, Any]:
    outcome: dict[str, Any] = {"error": error} if error else {}
    if result or not error:
        outcome["output"] = result and result.value
    return outcome


def compare(recording: Trace, ending: Finished, comparer: MaskedComparer) -> tuple[set[str] | None, list[Difference]]:
    """Return the masks under which a replay ended as its recording did, or else None and how it differs."""
    old, new = _outcome(recording.error, recording.result), _outcome(ending.error, ending.refs.get("output"))
    masks = comparer.values(old, new)
    printed = "command" in (recording.header("origin") or {}) and all(
        isinstance(one.get("output"), str) for one in (old, new)
    )
    if masks is None and printed and comparer.values(old.get("error"), new.get("error")) is not None:
        masks = _as_printed(recording, str(old["output"]), str(new["output"]), comparer)
    if masks is not None:
        return masks, []
    found = worth_showing(aligned_differences(values.plain(old), values.plain(new)), comparer)
    return None, found or worth_showing(aligned_differences(old, new), comparer)


def _as_printed(recording: Trace, old: str, new: str, comparer: MaskedComparer) -> set[str] | None:
    masks = {"times and durations"} if _TIMES.findall(old) != _TIMES.findall(new) else set()
    old, new = _TIMES.sub("", old), _TIMES.sub("", new)
    if (more := comparer.texts(old, new)) is not None:
        return masks | more
    concurrent = len({step.lane for step in recording.steps if not step.parent}) > 1
    if concurrent and sorted(old) == sorted(new) and sorted(old.split()) == sorted(new.split()):
        return masks | {"the order in which threads and tasks printed"}
    lines = iter(old.splitlines())
    if "output" in recording.unseen and all(line in lines for line in new.splitlines()):
        return masks | {"lines that may have come from a subprocess of a served step"}
    return None
