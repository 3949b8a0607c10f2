"""The one way in for whatever is said: from the command line, MCP or the viewer. A refusal is logged."""

from __future__ import annotations

import contextlib
import os
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from blackbox.evidence import citations, claims, decisions, edits
from blackbox.evidence.claims import Book, Claim
from blackbox.source.project import Disk, project_root
from blackbox.store import Store, log
from blackbox.store.redaction import Redactor
from blackbox.trace.compare import ABSENT
from blackbox.trace.content import dumps
from blackbox.trace.errors import StoreError, UsageError
from blackbox.trace.run import Trace
from blackbox.trace.text import as_text, brief

_LONGEST = 4000


def _words(text: str | None, what: str) -> str:
    if not (text or "").strip() or len(text or "") > _LONGEST:
        raise UsageError(f"{what} must be text of at most {_LONGEST:,} characters, and not empty.")
    return (text or "").strip()


class Gate:
    def __init__(self, store: Store, who: str) -> None:
        self.store, self.who = store, brief(who, 100)

    @contextlib.contextmanager
    def judging(self, act: str, about: str) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            with contextlib.suppress(StoreError), self.store.open(write=True, create=True) as connection:
                self._log(connection, "refusal", act, about=brief(about, 300), reason=str(error))
            raise

    def _log(self, connection: sqlite3.Connection, kind: str, subject: str, **fields: Any) -> None:
        log.append(connection, self.who, kind, subject, Redactor().redact(fields))

    def _current(self, name: str) -> Claim:
        return next(claim for claim in claims.check(self.store) if claim.id == name)

    def claim(
        self, text: str, run: str | None = None, cite: str | None = None, on: Sequence[str] = (), value: Any = ABSENT
    ) -> Claim:
        """With neither a citation nor a claim to build on, it is an assumption."""
        with self.judging("claim", text):
            text, name = _words(text, "A claim"), f"c{os.urandom(4).hex()}"
            found = self._evidence(text, run, cite, value)
            with self.store.open(write=True, create=True) as connection:
                bases = self._bases(Book(connection), name, on) if on else []
                edits.begin(connection, self.store, self.who)
                self._log(connection, "claim", name, text=text, on=bases, evidence=self._kept(connection, found))
        return self._current(name)

    def amend(
        self, name: str, run: str | None = None, cite: str | None = None, on: Sequence[str] = (), value: Any = ABSENT
    ) -> Claim:
        """More evidence for a claim, or more to build it on."""
        with self.judging("amend", name):
            with self.store.open() as connection:
                claim = self._live(Book(connection), name)
            if claim.kind == "proof" or not (cite or on):
                raise UsageError(
                    "A proof is renewed by `claim recheck`." if claim.kind == "proof" else "Give --cite, --on or both."
                )
            found = self._evidence(claim.text, run, cite, value)
            if found and claim.evidence and found[0]["value"] != (first := claim.evidence[0])["value"]:
                raise UsageError(
                    f"Claim {claim.id} rests on {first['cite']} being {brief(first['value'], 80)}, and this is "
                    f"{brief(found[0]['value'], 80)}. Make a new claim, and retract that one if it no longer holds."
                )
            with self.store.open(write=True) as connection:
                bases = self._bases(Book(connection), claim.id, on)
                self._log(connection, "amend", claim.id, on=bases, evidence=self._kept(connection, found))
        return self._current(claim.id)

    def rechecked(self, claim: Claim, trace: Trace) -> tuple[bool, Any]:
        """Whether a new run gave the value that the claim cites, and what it gave."""
        with self.judging("recheck", claim.id):
            earlier = claim.evidence[-1]
            cite = (
                f"{Disk(self.store.folder).root(trace.ground)}/{earlier['cite']}"
                if "file" in earlier and trace.ground
                else earlier["cite"]
            )
            found = self._evidence("", trace.id, cite, ABSENT)
            with self.store.open(write=True) as connection:
                (kept,) = Redactor().redact(self._kept(connection, found))
                self._log(
                    connection, "recheck", claim.id, same=(same := kept["value"] == earlier["value"]), evidence=[kept]
                )
        return same, kept["value"]

    def retract(self, name: str, why: str) -> Claim:
        with self.judging("retract", name), self.store.open(write=True) as connection:
            claim = self._live(Book(connection), name)
            self._log(connection, "retract", claim.id, why=_words(why, "The reason"))
        claim.retracted = True
        return claim

    def _live(self, book: Book, name: str) -> Claim:
        if (claim := book.find(name)).retracted:
            raise UsageError(f"Claim {claim.id} was withdrawn.")
        return claim

    def _bases(self, book: Book, name: str, on: Sequence[str]) -> list[str]:
        bases = list(dict.fromkeys(self._live(book, one).id for one in on))
        below = list(bases)
        for key in below:
            below += [one for one in (book.claims[key].on if key in book.claims else ()) if one not in below]
        if name in below:
            raise UsageError(f"That would be a cycle: claim {name} would rest on itself.")
        return bases

    def _evidence(
        self, text: str, run: str | None, cite: str | None, value: Any
    ) -> tuple[dict[str, Any], Trace] | None:
        if not cite:
            if run or value is not ABSENT:
                raise UsageError("Say what the run shows, with --cite FILE#FIELD, step:N#FIELD or output.")
            return None
        if not run:
            raise UsageError("Say which run wrote it, with --run.")
        trace = self.store.load(run)
        if trace.status != "done":
            raise UsageError(f"Run {trace.id} is {trace.status}, and only a run that finished is evidence.")
        found = citations.resolve(trace, cite, Disk(self.store.folder))
        if len(dumps(found["value"])) > 20_000:
            raise UsageError(f"{cite} is a large value. Cite one field of it.")
        said = citations.contradiction(text, found["value"])
        if value is not ABSENT:
            said = None if found["value"] == value or as_text(found["value"]) == value else as_text(value)
        if said:
            raise UsageError(
                f"The claim says {brief(said, 80)}, but run {trace.id} wrote {brief(found['value'], 80)} to {cite}."
                + " If that figure is about something else, give the cited one with --value." * (value is ABSENT)
            )
        return found, trace

    def _kept(self, connection: sqlite3.Connection, found: tuple[dict[str, Any], Trace] | None) -> list[dict[str, Any]]:
        """The ground goes into the log too, so that a claim outlives its run."""
        if found is None:
            return []
        evidence, trace = found
        name = claims.name_of(trace.ground) if trace.ground else None
        if name and not connection.execute("SELECT 1 FROM log WHERE subject = ?", (name,)).fetchone():
            log.append(connection, self.who, "ground", name, {"ground": trace.ground})
        return [evidence | {"run": trace.id, "ground": name}]

    def report(self, paths: Sequence[str], why: str) -> list[dict[str, Any]]:
        """Account for edits. That leaves a stale claim stale. A folder stands for all the edits in it."""
        with self.judging("report", " ".join(paths)):
            why, root, open_ = _words(why, "The reason"), project_root(self.store.folder), edits.unreported(self.store)
            chosen: dict[str, dict[str, Any]] = {}
            for path in paths or [""]:
                places = (Path(os.path.realpath(path)), root.resolve() / path) if path else ()
                named = [
                    one
                    for one in open_
                    if any((root.resolve() / one["file"]).is_relative_to(place) for place in places)
                ]
                if not named:
                    raise UsageError(f"`{path}` has no unreported edit. List them with: blackbox edits")
                chosen |= {one["file"]: one for one in named}
            with self.store.open(write=True, create=True) as connection:
                states = {path: edits.state(root / path) for path in chosen}
                told = Redactor().redact({"why": why, "edits": list(chosen.values())})
                log.append(connection, self.who, "report", "edits", told | {"files": states})
        return list(chosen.values())

    def ask(
        self, question: str, options: Sequence[str], evidence: Sequence[str] = (), **fields: Any
    ) -> decisions.Decision:
        """A piece of evidence is a claim's id, a run's id, or words. The first two are quoted from the store."""
        with self.judging("decide", question):
            options = list(dict.fromkeys(_words(option, "An option") for option in options))
            if not 2 <= len(options) <= 12:
                raise UsageError("A decision needs from 2 to 12 different options.")
            quoted = [self._quoted(_words(one, "Evidence")) for one in evidence[:50]]
            with self.store.open(write=True, create=True) as connection:
                return decisions.put(
                    connection, self.who, _words(question, "The question"), options, evidence=quoted, **fields
                )

    def _quoted(self, evidence: str) -> str:
        if " " in evidence or not all(c in "0123456789abcdefp" for c in evidence) or len(evidence) < 6:
            return evidence
        for claim in (claim for claim in claims.check(self.store) if claim.id.startswith(evidence)):
            return f"claim {claim.id} ({'an assumption' if claim.assumption else claim.status}): {claim.text}"
        run = self.store.summary(evidence)
        return f"run {run.id} ({run.name}, {run.status}): {brief(run.error or run.plain_output, 200)}"
