"""What has been found out about a run, and what finding out more would cost."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from typing import Any

from blackbox import savings
from blackbox.causes import (
    USUAL_TRIALS,
    StoppingRule,
    default_call_limit,
    forecast,
    wilson_interval,
)
from blackbox.config import Settings
from blackbox.engine import Permissions
from blackbox.evidence import changed_since
from blackbox.guardian import incident_report
from blackbox.regression import FaultMaker
from blackbox.store import Store
from blackbox.trace import (
    CHANGE_KINDS,
    WRITABLE,
    BlackboxError,
    Summary,
    Trace,
    brief,
    plain_value,
)
from blackbox_cli.render.differences import difference_from_json
from blackbox_cli.web.views import difference_rows, indented_json, summarize_run

_MAX_RELATIVES = 12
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
        """Return all that has been found out about the run, and what finding out more would cost."""
        trace = self.trace
        proofs = [annotation["proof"] for annotation in reversed(trace.annotations) if annotation["kind"] == "proof"]
        diagnosis = self._latest_diagnosis()
        findings = {
            "diagnosis": diagnosis,
            "crash_test": self._latest("crash_test"),
            "fleet": self._latest("fleet"),
            "proofs": [proof | {"change": brief(proof["changes"][0]["value"], 300)} for proof in proofs],
            "incidents": incident_report(self._store, trace.id)["incidents"] if trace.incidents else [],
            "stale": sorted({text for annotation in trace.annotations for text in changed_since(trace, annotation)}),
            "rates": self._pass_rates() if proofs or diagnosis else [],
            "estimate": self._estimate(1, USUAL_TRIALS, default_call_limit(trace)),
        }
        if trace.passed and len(trace.steps) < _MAX_STEPS_FOR_CRASH_ESTIMATE:
            findings["crash_estimate"] = self._estimate_crash_test()
        change = trace.header("change")
        if change and change["kind"] in CHANGE_KINDS:
            text = indented_json(plain_value(change["value"]))
            findings["change"] = {"step": change["step"], "kind": change["kind"], "text": text}
        findings["savings"] = vars(savings(trace)) if trace.parent else None
        findings["forks"] = self._fork_tree()
        return findings

    def _latest(self, kind: str) -> Any:
        return (self.trace.annotation(kind) or {}).get(kind)

    def _latest_diagnosis(self) -> Any:
        diagnosis = self._latest("diagnosis")
        if not diagnosis:
            return diagnosis
        causes = []
        for cause in diagnosis["causes"]:
            differences = [difference_from_json(fields) for fields in cause["diff"]]
            causes.append(cause | {"diff": difference_rows(differences)})
        return diagnosis | {"causes": causes}

    def _estimate_crash_test(self) -> dict[str, Any]:
        """Estimate one to three trials for each fault, each from the middle of the run."""
        faults = FaultMaker(self.trace, Settings())
        planted = sum(1 for step in self.trace.steps for _ in faults.at(step))
        return self._estimate(len(self.trace.steps) // 2 + 1, (planted, 3 * planted))

    def _pass_rates(self) -> list[dict[str, Any]]:
        """Return how often each step's trials passed: as recorded, with the step made `again`, and at best repaired."""
        verdicts: dict[tuple[int, str, str], list[bool]] = {}
        for trial in self._store.runs(parent=self.trace.id, trials=True, limit=2000):
            if not trial.trial or trial.passed is None:
                continue
            _, opening = self._store.opening(trial.id, 0)
            change = opening.header("change")
            if change["kind"] == "onward":
                continue
            arm = _ARMS.get(change["kind"], "repaired")
            repair = json.dumps(change) if arm == "repaired" else ""  # each repair is counted by itself
            verdicts.setdefault((change["step"], arm, repair), []).append(trial.passed)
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


def relative_ids(store: Store, trace: Trace) -> list[str]:
    """Return the run's parent, a trial from each arm of its proofs, and its forks."""
    relatives = []
    if trace.parent:
        relatives.append(trace.parent)
    for annotation in reversed(trace.annotations):
        if proof := annotation.get("proof") or annotation.get("diagnosis", {}).get("proof"):
            relatives += proof["repaired"]["runs"][:1] + proof["control"]["runs"][:1]
    relatives += [fork.id for fork in store.runs(parent=trace.id, limit=_MAX_RELATIVES)]
    return relatives[:_MAX_RELATIVES]
