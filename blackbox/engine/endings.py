"""How a run ended, and whether a replay ended as its recording did."""

from __future__ import annotations

import os
import re
import traceback
from typing import Any

from blackbox.engine.matching.masks import Likeness
from blackbox.engine.matching.matcher import telling
from blackbox.store.redaction import Redactor
from blackbox.trace import values
from blackbox.trace.compare import Difference, differences
from blackbox.trace.content import Blob
from blackbox.trace.run import Trace

# Libraries print these from a clock that is not recorded.
_TIMES = re.compile(
    r"\d+(?:\.\d+)? ?(?:[mµn]?s|secs?|seconds?)\b|\b\d\d:\d\d:\d\d(?:[.,]\d+)?|\b\d{4}-\d\d-\d\d(?=[ T]\d\d:)"
)


_PACKAGE = tuple(
    os.path.join(os.path.dirname(os.path.dirname(__file__)), part) for part in ("engine", "capture", "runner", "api")
)


class Told(Exception):
    """An error that is known only by its text, or with all the fields of a run's `ending`."""

    def __init__(self, text: str, ending: dict[str, Any] | None = None) -> None:
        super().__init__(text)
        self.ending = ending or {"status": "error", "error": text}


def of(value: Any, error: BaseException | None, redactor: Redactor) -> dict[str, Any]:
    if error is None:
        return {"status": "done", "refs": {"output": Blob.of(redactor.redact(values.encode(value)))}}
    if isinstance(error, SystemExit) and not error.code:
        return {"status": "done"}
    if isinstance(error, Told):
        return dict(error.ending)
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(_PACKAGE)]
    told = redactor.redact([values.describe(error), "".join(traceback.format_list(frames[-20:]))])
    status = "error" if isinstance(error, Exception | SystemExit) else "stopped"
    return {"status": status, "error": told[0], "traceback": told[1]}


def as_ordered(recording: Trace) -> dict[str, Any]:
    """The ending that the guardian gave a run."""
    return {"refs": None} | {
        key: told for key, told in recording.ending.items() if key not in ("type", "at", "restart")
    }


def compare(recording: Trace, ending: dict[str, Any], likeness: Likeness) -> tuple[set[str] | None, list[Difference]]:
    """The masks under which it did, or else None and how it differs."""
    old, new = (
        ({"error": error} if error else {}) | ({"output": result and result.value} if result or not error else {})
        for error, result in (
            (recording.error, recording.result),
            (ending.get("error"), ending.get("refs", {}).get("output")),
        )
    )
    masks = likeness.values(old, new)
    printed = "command" in (recording.header("origin") or {}) and all(
        isinstance(one.get("output"), str) for one in (old, new)
    )
    if masks is None and printed and likeness.values(old.get("error"), new.get("error")) is not None:
        masks = _as_printed(recording, str(old["output"]), str(new["output"]), likeness)
    if masks is not None:
        return masks, []
    found = telling(differences(values.plain(old), values.plain(new)), likeness)
    return None, found or telling(differences(old, new), likeness)


def _as_printed(recording: Trace, old: str, new: str, likeness: Likeness) -> set[str] | None:
    masks = {"times and durations"} if _TIMES.findall(old) != _TIMES.findall(new) else set()
    old, new = _TIMES.sub("", old), _TIMES.sub("", new)
    if (more := likeness.texts(old, new)) is not None:
        return masks | more
    concurrent = len({step.lane for step in recording.steps if not step.parent}) > 1
    if concurrent and sorted(old) == sorted(new) and sorted(old.split()) == sorted(new.split()):
        return masks | {"the order in which threads and tasks printed"}
    lines = iter(old.splitlines())
    if "output" in recording.unseen and all(line in lines for line in new.splitlines()):
        return masks | {"lines that may have come from a subprocess of a served step"}
    return None
