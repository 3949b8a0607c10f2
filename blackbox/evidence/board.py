"""Everything at a glance, now or as it stood at an entry of the log."""

from __future__ import annotations

from typing import Any

from blackbox.evidence import claims, decisions, edits
from blackbox.store import Store, log
from blackbox.trace.text import brief

_SHOWN = ("claim", "amend", "retract", "recheck", "status", "report", "decision", "answer", "refusal")


def history(store: Store) -> list[dict[str, Any]]:
    with store.open() as connection:
        entries = log.read(connection, *_SHOWN)
    return [
        {key: one[key] for key in ("entry", "time", "who", "kind", "subject")} | {"text": _told(one)} for one in entries
    ]


def _told(entry: log.Entry) -> str:
    kind, subject = entry["kind"], entry["subject"]
    if kind == "status":
        return f"{subject} is {entry['status']}" + "".join(f": {one['text']}" for one in entry["changed"][:1])
    if kind == "report":
        return f"{brief(', '.join(entry['files']), 200)}: {entry['why']}"
    if kind == "recheck":
        return f"{subject} gave {'the same value' if entry['same'] else 'another value'}"
    if kind == "refusal":
        return f"{subject}: {entry['reason']}"
    said = (entry[key] for key in ("text", "question", "choice", "why") if key in entry)
    return f"{subject} {next(said, 'has more to rest on')}"


def board(store: Store, at: int | None = None) -> dict[str, Any]:
    """The edits of the past are not known, so they are None then."""
    found = claims.check(store) if at is None else []
    with store.open() as connection:
        book, asked = claims.Book(connection, at), decisions.read(connection, at)

    def chain(claim: claims.Claim) -> dict[str, Any] | None:
        ground = book.grounds.get(claim.evidence[-1]["ground"]) if claim.evidence else None
        if ground is None:
            return None
        code = {path: [unit for unit in units if unit[-1:] == ")"] for path, units in ground["code"].items()}
        return {"code": code} | {key: ground[key] for key in ("packages", "whole")} | {"files": list(ground["files"])}

    return {
        "at": at,
        "claims": [
            claim.to_json() | {"rests_on": chain(claim)} for claim in (found if at is None else book.standing())
        ],
        "decisions": [one for one in asked if not one["answer"]],
        "edits": edits.unreported(store) if at is None else None,
        "history": history(store)[-1000:],
    }
