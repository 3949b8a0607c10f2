"""What has been found out about a run, and what finding out more would cost."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import json
from collections.abc import Iterator
from typing import Any

from blackbox import savings
from blackbox.causes import (
    USUAL_TRIALS,
    StoppingRule,
    default_call_limit,
    forecast,
    later_attempt,
    standing_proofs,
    wilson_interval,
)
from blackbox.config import Settings
from blackbox.engine import Permissions
from blackbox.evidence import changed_since
from blackbox.fixing import count_passing, patch_status
from blackbox.guardian import incident_report
from blackbox.regression import FaultMaker, fleet_trial_span
from blackbox.store import Store
from blackbox.trace import (
    CHANGE_KINDS,
    WRITABLE,
    BlackboxError,
    Site,
    Summary,
    Trace,
    as_text,
    brief,
    plain_value,
)
from blackbox_cli.render.differences import difference_from_json
from blackbox_cli.web.values import difference_rows, indented_json
from blackbox_cli.web.views import summarize_run

_MAX_FORKS_EXPORTED = 12
# About how much the runs that an exported page links to may add to it, and what each step adds besides its texts.
_MAX_BYTES_OF_RELATIVES = 8_000_000
_BYTES_OF_A_STEP = 2500
_MAX_PASSING_CHECKED = 50
_FLEET_MARGIN = 0.1
# The findings of which a run has one, and perhaps a later attempt that did not take its place.
_SINGLE_KINDS = ("diagnosis", "fix", "verification", "crash_test", "fleet")
_WORST_GRADES_FIRST = ("unsafe", "failed_silently", "failed_loudly", "robust", None)
_MAX_FORKS = 200
_MAX_STEPS_FOR_CRASH_ESTIMATE = 200
# The arm that a trial belongs to, by the kind of its change. Any other kind is a repair.
_ARMS = {"keep": "control", "repeat": "control", "rerun": "again"}


class Findings:
    """The answers that the viewer needs to debug one run."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._store = Store(trace.store)

    def drafts(self, number: int) -> dict[str, Any]:
        """Return the text to start editing from for each way to change the step, and what a proof would cost."""
        step = self.trace.step(number)
        texts = {}
        if step.kind == "model":
            if step.api in WRITABLE:
                texts["reply"] = indented_json(step.reply.to_json())
            if step.request.messages:
                texts["messages"] = indented_json([message.value for message in step.request.messages.messages()])
            texts["model"] = step.name
        else:
            texts["result"] = indented_json((step.plain_output or {}).get("result"))
            if not step.api:
                texts["args"] = indented_json(step.plain_input)
        texts |= {"error": step.error or "", "rerun": ""}
        return {"drafts": texts, "estimate": self._estimate(number, StoppingRule().span)}

    def _estimate(self, step: int, trials: tuple[int, int], max_calls: int | None = None) -> dict[str, Any]:
        return dataclasses.asdict(forecast(self.trace, step, trials, Permissions(), max_calls))

    def to_json(self) -> dict[str, Any]:
        """Return all that has been found out about the run, and what finding out more would cost.

        An exported page holds this, so it has no local path, and of the source only the lines that are cited.
        """
        trace = self.trace
        proofs = [self._describe(note) for note in reversed(standing_proofs(trace))]
        findings: dict[str, Any] = {"attempts": {}}
        for kind in _SINGLE_KINDS:
            note = trace.annotation(kind)
            findings[kind] = note and self._describe(note)
            if attempt := later_attempt(trace, kind):
                findings["attempts"][kind] = self._describe_attempt(attempt)
        leading_proof = (findings["diagnosis"] or {}).get("proof") or next(iter(proofs), None)
        findings |= {
            "other_diagnoses": [self._describe(note) for note in _proven_under_other_checks(trace)],
            "ranking": self._later_ranking(),
            # One that was cut short comes after those that have a verdict.
            "proofs": sorted(proofs, key=lambda proof: not proof["finished"]),
            "incidents": incident_report(self._store, trace.id)["incidents"] if trace.incidents else [],
            "rates": self._pass_rates(leading_proof) if proofs or findings["diagnosis"] else [],
            "estimate": self._estimate(1, USUAL_TRIALS, default_call_limit(trace)),
        }
        shown = [*proofs, *filter(None, (findings[kind] for kind in _SINGLE_KINDS))]
        findings["stale"] = sorted({text for finding in shown for text in finding["changed_since"]})
        if not trace.passed and trace.source:
            findings |= self._estimate_fixing()
        if trace.passed is False and trace.model_calls:
            findings["fleet_estimate"] = self._estimate(1, fleet_trial_span(1, self._passing_count, _FLEET_MARGIN))
        if trace.passed and len(trace.steps) < _MAX_STEPS_FOR_CRASH_ESTIMATE:
            findings["crash_estimate"] = self._estimate_crash_test()
        change = trace.header("change")
        if change and change["kind"] in CHANGE_KINDS:
            text = indented_json(plain_value(change["value"]))
            findings["change"] = {"step": change["step"], "kind": change["kind"], "text": text}
        findings["savings"] = vars(savings(trace)) if trace.parent else None
        findings["forks"] = self._fork_tree()
        return findings

    def _describe(self, note: dict[str, Any]) -> dict[str, Any]:
        """Return the finding in an annotation, with what has `changed_since`, and the id of its `quotes`."""
        kind = note["kind"]
        status = {"changed_since": changed_since(self.trace, note)}
        if kind == "fix":
            status = patch_status(self.trace, note)
        if self._is_for_earlier_mark(note):
            status["changed_since"] = ["the run's mark has changed", *status["changed_since"]]
        return self._for_page(kind, note[kind]) | status | {"quotes": note.get("quotes")}

    def _is_for_earlier_mark(self, note: dict[str, Any]) -> bool:
        """Say whether a mark has given the run another check, or taken one away, since a finding was made."""
        then = Trace()
        for earlier in itertools.takewhile(lambda other: other is not note, self.trace.annotations):
            then.annotate(earlier)
        now = self.trace.marked_criteria
        if now.get("contains") and f"“{now['contains']}”" in (note[note["kind"]].get("check") or ""):
            return False
        return then.marked_criteria != now

    def _describe_attempt(self, note: dict[str, Any]) -> dict[str, Any]:
        return self._for_page(note["of"], note["result"]) | {"changed_since": [], "quotes": note["quotes"]}

    def _for_page(self, kind: str, result: dict[str, Any]) -> dict[str, Any]:
        """Return a result with the texts that the page shows for its values."""
        if kind == "proof":
            return result | {"change": brief(result["changes"][0]["value"], 300)}
        if kind == "diagnosis":
            return result | {"causes": [self._describe_cause(cause) for cause in result["causes"]]}
        if kind == "verification":
            return result | {"passing_in_all": count_passing(result)}
        if kind == "fix" and result["verification"]:
            return result | {"verification": self._for_page("verification", result["verification"])}
        return result

    def _describe_cause(self, cause: dict[str, Any]) -> dict[str, Any]:
        step = self.trace.step(cause["step"])
        differences = [difference_from_json(fields) for fields in cause["diff"]]
        sites = {"called_at": step.called_at, "defined_at": step.defined_at}
        sites_as_json = {name: site and site.to_json() for name, site in sites.items()}
        return cause | sites_as_json | {"diff": difference_rows(differences)}

    def _later_ranking(self) -> dict[str, Any] | None:
        """Return the latest ranking that was asked for by itself, unless a diagnosis has been tried since."""
        for note in reversed(self.trace.annotations):
            if note["kind"] == "ranking":
                # Its notes may ask for the very check that a mark has given since.
                return dict(note["ranking"]) | ({"notes": []} if self._is_for_earlier_mark(note) else {})
            if "diagnosis" in (note["kind"], note.get("of")):
                break
        return None

    @functools.cached_property
    def _passing_count(self) -> int:
        """Count the agent's passing runs, as far as a change would be tried on them."""
        return len(self._store.runs(passing=True, name=self.trace.name, forks=False, limit=_MAX_PASSING_CHECKED))

    def _estimate_fixing(self) -> dict[str, Any]:
        """Estimate verifying a change, with two trials for each passing run, and writing a patch, with two more."""
        trace, (fewest, most) = self.trace, StoppingRule().span
        most += 2 * self._passing_count
        limit = default_call_limit(trace)
        estimates = {"verify_estimate": self._estimate(1, (fewest, most), limit)}
        if trace.source and trace.source.is_whole:
            estimates["fix_estimate"] = self._estimate(1, (fewest + 2, most + 2), limit)
        return estimates

    def _estimate_crash_test(self) -> dict[str, Any]:
        """Estimate one to three trials for each fault, each from the middle of the run."""
        faults = FaultMaker(self.trace, Settings())
        planted = sum(1 for step in self.trace.steps for _ in faults.at(step))
        return self._estimate(len(self.trace.steps) // 2 + 1, (planted, 3 * planted))

    def _trials_judged_like(self, proof: dict[str, Any] | None) -> list[tuple[dict[str, Any], bool]]:
        """Return the change and the verdict of each trial that had this proof's check, or else the newest trial's."""
        of_proof = set(proof["repaired"]["runs"]) if proof else set()
        by_check: dict[str, list[tuple[dict[str, Any], bool]]] = {}
        chosen = None
        for trial in self._store.runs(parent=self.trace.id, trials=True, limit=2000):
            if not trial.trial or trial.passed is None:
                continue
            _, opening = self._store.opening(trial.id, 0)
            check = json.dumps([opening.header("criteria"), (opening.header("origin") or {}).get("check")])
            by_check.setdefault(check, []).append((opening.header("change"), trial.passed))
            if chosen is None or trial.id in of_proof:
                chosen = check
        return by_check.get(chosen or "", [])

    def _pass_rates(self, proof: dict[str, Any] | None) -> list[dict[str, Any]]:
        """Return how often each step's trials passed: as recorded, with the step made `again`, and at best repaired."""
        verdicts: dict[tuple[int, str, str], list[bool]] = {}
        for change, has_passed in self._trials_judged_like(proof):
            if change["kind"] == "onward":
                continue
            arm = "repaired" if change.get("rewrites") else _ARMS.get(change["kind"], "repaired")
            repair = json.dumps(change) if arm == "repaired" else ""  # each repair is counted by itself
            verdicts.setdefault((change["step"], arm, repair), []).append(has_passed)
        rows: list[dict[str, Any]] = []
        for (step, arm, _repair), results in verdicts.items():
            passed, trials = sum(results), len(results)
            interval = wilson_interval(passed / trials, trials)
            rows.append({"step": step, "arm": arm, "passed": passed, "trials": trials, "interval": interval})
        # Of a step's repairs, the one with the highest lower bound comes last, and so replaces the others.
        rows.sort(key=lambda row: row["interval"][0])
        best = {(row["step"], row["arm"]): row for row in rows}
        return [best[key] for key in sorted(best)]

    def _fork_tree(self) -> list[dict[str, Any]]:
        """Return the run's whole family without its trials, each run before its forks."""
        tree: list[dict[str, Any]] = []
        waiting = [(self._oldest_ancestor(), 0)]
        while waiting and len(tree) < _MAX_FORKS:
            run, depth = waiting.pop()
            tree.append(summarize_run(run) | {"depth": depth})
            forks = self._store.runs(parent=run.id, limit=_MAX_FORKS)
            if self.trace.trial and self.trace.parent == run.id:
                forks.append(self.trace)
            waiting += [(fork, depth + 1) for fork in forks]
        return tree

    def _oldest_ancestor(self) -> Summary:
        run: Summary = self.trace
        with contextlib.suppress(BlackboxError):  # a parent may have been removed
            for _ in range(_MAX_FORKS):
                if not run.parent:
                    break
                run = self._store.opening(run.parent, 0)[0]
        return run


def _proven_under_other_checks(trace: Trace) -> list[dict[str, Any]]:
    """Return the latest proven diagnosis for each way of judging but that of the run's own, newest first."""
    notes = [note for note in reversed(trace.annotations) if note["kind"] == "diagnosis"]
    by_conditions: dict[str | None, dict[str, Any]] = {}
    for note in notes:
        if note["diagnosis"]["causes"] and note.get("conditions") not in (None, notes[0].get("conditions")):
            by_conditions.setdefault(note["conditions"], note)
    return list(by_conditions.values())


def notes_on_page(trace: Trace) -> list[dict[str, Any]]:
    """Return the annotations whose findings the page shows, with the later attempts."""
    latest = [trace.annotation(kind) for kind in _SINGLE_KINDS]
    attempts = [later_attempt(trace, kind) for kind in _SINGLE_KINDS]
    proofs = reversed(standing_proofs(trace))
    return [note for note in (*latest, *proofs, *_proven_under_other_checks(trace), *attempts) if note]


def _results_on_page(trace: Trace) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the kind and the JSON of each result that the page shows."""
    for note in notes_on_page(trace):
        if "of" in note:
            yield note["of"], note["result"]
        else:
            yield note["kind"], note[note["kind"]]


def sites_of_causes(trace: Trace) -> list[Site]:
    """Return the line of each cause or, for one that has none, where its step is defined or else called."""
    sites = []
    for kind, result in _results_on_page(trace):
        for cause in result["causes"] if kind == "diagnosis" else ():
            step = trace.step(cause["step"])
            sites.append(Site(**cause["source"]) if cause.get("source") else step.defined_at or step.called_at)
    return [site for site in sites if site]


def relative_ids(store: Store, trace: Trace) -> list[str]:
    """Return the run's parent, and then as many as fit of the runs that its findings link to, and of its forks."""
    linked = [run for kind, result in _results_on_page(trace) for run in _linked_runs(kind, result)]
    linked += [fork.id for fork in store.runs(parent=trace.id, limit=_MAX_FORKS_EXPORTED)]
    # A trial is about as large as its run. Each text is there as a step, in the conversation, and in a comparison.
    size = 3 * sum(len(as_text(step.plain_output)) for step in trace.steps)
    size += 3 * sum(len(as_text(step.plain_input)) for step in trace.steps[:1])
    size += _BYTES_OF_A_STEP * (len(trace.steps) + 1)
    room = max(_MAX_BYTES_OF_RELATIVES // size, 2)
    parents = [trace.parent] if trace.parent else []
    return parents + list(dict.fromkeys(linked))[:room]


def _linked_runs(kind: str, result: dict[str, Any]) -> list[str]:
    """Return the runs that a finding's card links to, the most telling first."""
    if kind == "crash_test":
        cells = sorted(result["cells"], key=lambda cell: _WORST_GRADES_FIRST.index(cell["grade"]))
        return [cell["run"] for cell in cells if cell["run"]]
    if kind == "fleet":
        worsened = [member for member in result["runs"] if member["result"] in ("regressed", "broke")]
        return [run for member in worsened for run in (member["run"], *member["forks"][:1])]
    proof = {"diagnosis": result.get("proof"), "fix": result.get("verification")}.get(kind, result)
    if not proof:
        return []
    runs: list[str] = proof["repaired"]["runs"][:1] + proof["control"]["runs"][:1]
    for passing in proof.get("passing", ()):
        if passing["status"] == "regressed" and not passing["pin"]:
            runs += [passing["run"], *passing["repaired"]["runs"][:1]]
    return runs
