"""The one way in for claims, reports and questions: from the command line, MCP or the viewer. A refusal is logged."""

from __future__ import annotations

import contextlib
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from blackbox.engine.project import project_root
from blackbox.evidence import edits
from blackbox.evidence.citations import resolve_citation
from blackbox.evidence.claims import Claim, ClaimBook, ground_name
from blackbox.evidence.decisions import Decision, add_decision
from blackbox.evidence.figures import contradicting_figure
from blackbox.evidence.quotes import quote_evidence
from blackbox.evidence.staleness import check_claims
from blackbox.source.project import Disk
from blackbox.store import Store, log
from blackbox.store.redaction import Redactor
from blackbox.trace.compare import ABSENT
from blackbox.trace.content import dumps
from blackbox.trace.errors import StoreError, UsageError
from blackbox.trace.run import Trace
from blackbox.trace.text import as_text, brief

_MAX_TEXT = 4000
_MAX_CITED_BYTES = 20_000


class _Cited(NamedTuple):
    """A resolved citation, and the run that it is from."""

    evidence: dict[str, Any]
    trace: Trace


class Gate:
    """Checks what `who` wants to put into the store's log, and logs it or the reason for refusing it."""

    def __init__(self, store: Store, who: str) -> None:
        self.store = store
        self.who = brief(who, 100)

    @contextlib.contextmanager
    def logging_refusals(self, act: str, about: str) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            with contextlib.suppress(StoreError), self.store.open(write=True, create=True) as connection:
                self._log(connection, "refusal", act, about=brief(about, 300), reason=str(error))
            raise

    def claim(
        self, text: str, run: str | None = None, cite: str | None = None, on: Sequence[str] = (), value: Any = ABSENT
    ) -> Claim:
        """Add a claim. With neither a citation nor a claim to build on, it is an assumption."""
        with self.logging_refusals("claim", text):
            text = _required_text(text, "A claim")
            name = f"c{os.urandom(4).hex()}"
            cited = self._check_citation(text, run, cite, value)
            with self.store.open(write=True, create=True) as connection:
                bases = _find_bases(connection, name, on)
                edits.take_baseline(connection, self.store, self.who)
                evidence = self._keep_evidence(connection, cited)
                self._log(connection, "claim", name, text=text, on=bases, evidence=evidence)
        return self._with_status(name)

    def amend(
        self, name: str, run: str | None = None, cite: str | None = None, on: Sequence[str] = (), value: Any = ABSENT
    ) -> Claim:
        """Give a claim more evidence, or more claims to build on."""
        with self.logging_refusals("amend", name):
            with self.store.open() as connection:
                claim = _find_standing(ClaimBook(connection), name)
            if claim.kind == "proof":
                raise UsageError("A proof is renewed by `claim recheck`.")
            if not (cite or on):
                raise UsageError("Give --cite, --on or both.")
            cited = self._check_citation(claim.text, run, cite, value)
            if cited and claim.evidence and cited.evidence["value"] != claim.evidence[0]["value"]:
                first = claim.evidence[0]
                raise UsageError(
                    f"Claim {claim.id} rests on {first['cite']} being {brief(first['value'], 80)}, and this is "
                    f"{brief(cited.evidence['value'], 80)}. Make a new claim, and retract that one if it no longer "
                    "holds."
                )
            with self.store.open(write=True) as connection:
                bases = _find_bases(connection, claim.id, on)
                self._log(connection, "amend", claim.id, on=bases, evidence=self._keep_evidence(connection, cited))
        return self._with_status(claim.id)

    def log_recheck(self, claim: Claim, trace: Trace) -> tuple[bool, Any]:
        """Compare a new run with what the claim cites. Return whether it gave the same value, and what it gave."""
        with self.logging_refusals("recheck", claim.id):
            earlier = claim.evidence[-1]
            cite = earlier["cite"]
            if "file" in earlier and trace.ground:
                cite = f"{Disk(self.store.folder).root(trace.ground)}/{cite}"
            cited = self._check_citation("", trace.id, cite, ABSENT)
            with self.store.open(write=True) as connection:
                (evidence,) = Redactor().redact(self._keep_evidence(connection, cited))
                same = evidence["value"] == earlier["value"]
                self._log(connection, "recheck", claim.id, same=same, evidence=[evidence])
        return same, evidence["value"]

    def retract(self, name: str, why: str) -> Claim:
        """Withdraw a claim, unless it has been withdrawn already."""
        with self.logging_refusals("retract", name), self.store.open(write=True) as connection:
            claim = ClaimBook(connection).find(name)
            if not claim.retracted:
                self._log(connection, "retract", claim.id, why=_required_text(why, "The reason"))
        claim.retracted = True
        return claim

    def report(self, paths: Sequence[str], why: str) -> list[dict[str, Any]]:
        """Account for edits. That leaves a stale claim stale. A folder stands for all the edits in it."""
        with self.logging_refusals("report", " ".join(paths)):
            why = _required_text(why, "The reason")
            root = project_root(self.store.folder).resolve()
            unreported = edits.unreported_edits(self.store)
            chosen: dict[str, dict[str, Any]] = {}
            for path in paths or [""]:
                named = [edit for edit in unreported if _names(path, root / edit["file"], root)]
                if not named:
                    raise UsageError(f"`{path}` has no unreported edit. List them with: blackbox edits")
                chosen |= {edit["file"]: edit for edit in named}
            with self.store.open(write=True, create=True) as connection:
                self._log_report(connection, why, chosen, {path: edits.file_state(root / path) for path in chosen})
        return list(chosen.values())

    def report_versions(self, versions: Mapping[str, str], why: str) -> list[dict[str, Any]]:
        """Account for these files only as they were seen: each by its path from the project's root, with its version.

        A file that has changed again is refused. The same report a second time changes nothing.
        """
        with self.logging_refusals("report", " ".join(versions)):
            why = _required_text(why, "The reason")
            root = project_root(self.store.folder)
            unreported = {edit["file"]: edit for edit in edits.unreported_edits(self.store)}
            states = {path: edits.file_state(root / path) for path in versions if path in unreported}
            with self.store.open(write=True, create=True) as connection:
                reports = edits.latest_reports(connection)
                for path, version in versions.items():
                    if path in reports and edits.version_of(reports[path]["files"][path]) == version:
                        _require_same_reason(path, reports[path], why)
                        states.pop(path, None)
                    elif path not in states:
                        raise UsageError(f"`{path}` has no unreported edit now.")
                    elif edits.version_of(states[path]) != version:
                        raise UsageError(f"`{path}` has changed again since you saw it, so nothing was reported.")
                chosen = {path: unreported[path] for path in states}
                if chosen:
                    self._log_report(connection, why, chosen, states)
        return list(chosen.values())

    def _log_report(
        self,
        connection: sqlite3.Connection,
        why: str,
        chosen: dict[str, dict[str, Any]],
        states: dict[str, edits.FileState],
    ) -> None:
        fields = Redactor().redact({"why": why, "edits": list(chosen.values())})
        log.append(connection, self.who, "report", "edits", fields | {"files": states})

    def ask(self, question: str, options: Sequence[str], evidence: Sequence[str] = (), **fields: Any) -> Decision:
        """Leave a decision to a person. A piece of evidence is a claim's id, a run's id, or words."""
        with self.logging_refusals("decide", question):
            options = list(dict.fromkeys(_required_text(option, "An option") for option in options))
            if not 2 <= len(options) <= 12:
                raise UsageError("A decision needs from 2 to 12 different options.")
            quoted = [quote_evidence(self.store, _required_text(piece, "Evidence")) for piece in evidence[:50]]
            question = _required_text(question, "The question")
            with self.store.open(write=True, create=True) as connection:
                return add_decision(connection, self.who, question, options, evidence=quoted, **fields)

    def _log(self, connection: sqlite3.Connection, kind: str, subject: str, **fields: Any) -> None:
        log.append(connection, self.who, kind, subject, Redactor().redact(fields))

    def _with_status(self, name: str) -> Claim:
        return next(claim for claim in check_claims(self.store) if claim.id == name)

    def _check_citation(self, text: str, run: str | None, cite: str | None, value: Any) -> _Cited | None:
        """Look a citation up, and refuse it unless it agrees with `value`, or else with the figures in `text`."""
        if not cite:
            if run or value is not ABSENT:
                raise UsageError("Say what the run shows, with --cite FILE#FIELD, step:N#FIELD or output.")
            return None
        if not run:
            raise UsageError("Say which run wrote it, with --run.")
        trace = self.store.load(run)
        if trace.status != "done":
            refusal = f"Run {trace.id} is {trace.status}, and only a run that finished is evidence."
            why = (trace.error or "").partition("\n")[0]
            raise UsageError(f"{refusal} {why}".strip())
        evidence = resolve_citation(trace, cite, Disk(self.store.folder))
        actual = evidence["value"]
        if len(dumps(actual)) > _MAX_CITED_BYTES:
            raise UsageError(f"{cite} is a large value. Cite one field of it.")
        but = f"but run {trace.id} wrote {brief(actual, 80)} to {cite}."
        if value is ABSENT:
            if figure := contradicting_figure(text, actual):
                hint = "If that figure is about something else, give the cited one with --value."
                raise UsageError(f"The claim says {brief(figure, 80)}, {but} {hint}")
        elif value not in (actual, as_text(actual)):
            raise UsageError(f"The claim says {brief(as_text(value), 80)}, {but}")
        return _Cited(evidence, trace)

    def _keep_evidence(self, connection: sqlite3.Connection, cited: _Cited | None) -> list[dict[str, Any]]:
        """Return the evidence as it is logged. Its ground goes into the log too, so that a claim outlives its run."""
        if cited is None:
            return []
        name = None
        if ground := cited.trace.ground:
            name = ground_name(ground)
            if not connection.execute("SELECT 1 FROM log WHERE subject = ?", (name,)).fetchone():
                log.append(connection, self.who, "ground", name, {"ground": ground})
        return [cited.evidence | {"run": cited.trace.id, "ground": name}]


def _required_text(text: str | None, what: str) -> str:
    if not text or not text.strip() or len(text) > _MAX_TEXT:
        raise UsageError(f"{what} must be text of at most {_MAX_TEXT:,} characters, and not empty.")
    return text.strip()


def _require_same_reason(path: str, report: log.Entry, why: str) -> None:
    if report["why"] != Redactor().redact(why):
        raise UsageError(f"The edit of `{path}` was reported already, by {report['who']}: {brief(report['why'], 200)}")


def _names(path: str, file: Path, root: Path) -> bool:
    """Say whether a path, from the working folder or from the project's root, is the file or a folder above it."""
    return bool(path) and (file.is_relative_to(os.path.realpath(path)) or file.is_relative_to(root / path))


def _find_standing(book: ClaimBook, name: str) -> Claim:
    claim = book.find(name)
    if claim.retracted:
        raise UsageError(f"Claim {claim.id} was withdrawn.")
    return claim


def _find_bases(connection: sqlite3.Connection, name: str, on: Sequence[str]) -> list[str]:
    """Return the ids of the claims that the claim `name` is to build on."""
    if not on:
        return []
    book = ClaimBook(connection)
    bases = list(dict.fromkeys(_find_standing(book, base).id for base in on))
    below = list(bases)
    for base in below:  # the list grows as it is walked
        if base in book.claims:
            below += [deeper for deeper in book.claims[base].on if deeper not in below]
    if name in below:
        raise UsageError(f"That would be a cycle: claim {name} would rest on itself.")
    return bases
