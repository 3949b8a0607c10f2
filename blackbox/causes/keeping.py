"""Keeping findings beside a run, so that an attempt which got less far never hides one that got further.

The latest annotation of a kind is the run's finding, for every reader. A result that is not to take its place is kept
as an `attempt`, which only those who ask for it see.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from blackbox.store import Store
from blackbox.trace.run import QUOTES, Trace

_ATTEMPT = "attempt"

# The JSON of a result, or an annotation that holds one under the name of its kind.
Json = dict[str, Any]


def keep_finding(
    store: Store,
    recording: Trace,
    kind: str,
    result: Json,
    *,
    yields_to: Callable[[Json], bool],
    quotes: Json | None = None,
    **fields: Any,
) -> bool:
    """Store a result as the run's finding of this kind, and say whether it became that.

    It is only an attempt if `yields_to` holds for the annotation of the present finding. `quotes` are those of its
    fields that show source, which never leave the store.
    """
    present = store.load(recording.id).annotation(kind)
    if quotes:
        fields["quotes"] = os.urandom(8).hex()
        store.annotate(recording, QUOTES, id=fields["quotes"], fields=quotes)
    if present and yields_to(present):
        keep_attempt(store, recording, kind, result, quotes=fields.get("quotes"))
        return False
    store.annotate(recording, kind, **{kind: result}, **fields)
    return True


def keep_attempt(store: Store, recording: Trace, kind: str, result: Json, *, quotes: str | None = None) -> None:
    """Store a result that says what was tried, and leave the run's finding of this kind as it is."""
    store.annotate(recording, _ATTEMPT, of=kind, result=result, quotes=quotes)


def later_attempt(trace: Trace, kind: str) -> Json | None:
    """Return the annotation of the latest attempt since the run's finding of this kind. It has the `result`."""
    for note in reversed(trace.annotations):
        if note["kind"] == kind:
            break
        if note["kind"] == _ATTEMPT and note.get("of") == kind:
            return dict(note)
    return None


def quotes_of(trace: Trace, note: Json) -> Json:
    """Return the fields of a finding that show source. A run that came from another store has none."""
    if not note.get("quotes"):
        return {}
    for other in reversed(trace.annotations):
        if other["kind"] == QUOTES and other.get("id") == note["quotes"]:
            return dict(other["fields"])
    return {}


def standing_proofs(trace: Trace) -> list[Json]:
    """Return the annotations of the run's proofs, oldest first, without the cut-short ones that were taken up again."""
    notes: list[Json] = []
    for note in trace.annotations:
        if note["kind"] == "proof":
            notes = [earlier for earlier in notes if not _is_continued_by(earlier["proof"], note["proof"])]
            notes.append(note)
    return notes


def _is_continued_by(earlier: Json, later: Json) -> bool:
    is_same_question = earlier["changes"] == later["changes"] and earlier.get("check") == later.get("check")
    return is_same_question and not earlier["finished"]
