"""The board: claims, waiting decisions and unreported edits, now or as they stood at an entry of the log."""

from __future__ import annotations

from typing import Any

from blackbox.evidence import decisions, edits, quotes, staleness
from blackbox.evidence.claims import Claim, ClaimBook
from blackbox.store import Store, log
from blackbox.trace.text import brief

_SHOWN_KINDS: tuple[str, ...]
_SHOWN_KINDS = ("claim", "amend", "retract", "recheck", "status", "report", "decision", "answer", "refusal")
_SHOWN_KINDS += ("erased", "salvaged")
_SHOWN_FIELDS = ("entry", "time", "who", "kind", "subject")
_MAX_HISTORY = 1000


def read_history(store: Store) -> list[dict[str, Any]]:
    """Return the entries of the log that people care about, each with a `text`."""
    with store.open() as connection:
        entries = log.read(connection, *_SHOWN_KINDS)
    return [{key: entry[key] for key in _SHOWN_FIELDS} | {"text": _describe_entry(entry)} for entry in entries]


def _describe_entry(entry: log.Entry) -> str:
    subject = entry["subject"]
    match entry["kind"]:
        case "status" if entry["changed"]:
            return f"{subject} is {entry['status']}: {entry['changed'][0]['text']}"
        case "status":
            return f"{subject} is {entry['status']}"
        case "report":
            return f"{brief(', '.join(entry['files']), 200)}: {entry['why']}"
        case "recheck":
            return f"{subject} gave {'the same value' if entry['same'] else 'another value'}"
        case "refusal":
            return f"{subject}: {entry['reason']}"
    for key in ("text", "question", "choice", "why"):
        if key in entry:
            return f"{subject} {entry[key]}"
    return f"{subject} has more to rest on"


def read_board(store: Store, at: int | None = None) -> dict[str, Any]:
    """Return the board as JSON. With `at`, it is that of the past, whose `edits` are unknown and so None."""
    with store.open() as connection:
        book = ClaimBook(connection, at)
        waiting = [decision for decision in decisions.read_decisions(connection, at) if not decision["answer"]]
    if at is None:
        claims = staleness.check_claims(store)
        unreported = edits.unreported_edits(store, versions=True)
        waiting = quotes.check_decisions(store, waiting, claims)
    else:
        claims = book.standing()
        unreported = None
        standing = {claim.id: claim for claim in claims}
        waiting = [quotes.requote_claims(decision, standing) for decision in waiting]
    history = read_history(store)
    return {
        "at": at,
        "claims": [claim.to_json() | {"rests_on": _rests_on(claim, book)} for claim in claims],
        "decisions": waiting,
        "edits": unreported,
        "history": history[-_MAX_HISTORY:],
        "history_left_out": max(0, len(history) - _MAX_HISTORY),
    }


def _rests_on(claim: Claim, book: ClaimBook) -> dict[str, Any] | None:
    """Return the functions, packages and files under the claim's latest evidence."""
    ground = book.latest_ground(claim)
    if ground is None:
        return None
    functions = {path: [unit for unit in units if unit.endswith(")")] for path, units in ground["code"].items()}
    return {"code": functions, "packages": ground["packages"], "whole": ground["whole"], "files": list(ground["files"])}
