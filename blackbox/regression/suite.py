"""A project's folder of pins: choosing what to pin, checking all of it, and bringing it up to date."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from blackbox.causes.estimate import TrialLimits
from blackbox.causes.similar import failures, proven_repairs
from blackbox.config.files import find_nearest
from blackbox.config.models import load_catalog
from blackbox.engine.budget import Budget
from blackbox.regression.checking import PinResult, replay_pins
from blackbox.regression.live import carry_on, measure_baseline
from blackbox.regression.pins import Pin, note_pin
from blackbox.store import Store
from blackbox.trace.errors import BlackboxError, UsageError
from blackbox.trace.run import Trace

FOLDER = "pins"
_LOOKED_AT = 300


def project_root(start: Path | None = None) -> Path:
    if repository := find_nearest(".git", start):
        return repository.parent.resolve()
    return (start or Path.cwd()).resolve()


def _input_key(trace: Trace) -> tuple[str, bytes]:
    arguments = trace.head.refs.get("arguments")
    return trace.name, arguments.hash if arguments else b""


class PinSuite:
    def __init__(self, folder: str | None, options: dict[str, Any], limits: TrialLimits) -> None:
        """Use `folder`, or else `pins` here, or else `pins` at the top of the repository."""
        if folder or Path(FOLDER).is_dir():
            self.folder = Path(folder or FOLDER).resolve()
        else:
            self.folder = (project_root() / FOLDER).resolve()
        self.notes: list[str] = []
        self._options = options
        self._limits = limits
        self._store = Store()
        self._budget = Budget(load_catalog(), Trace(), limits.max_calls, limits.max_cost)
        self._recent: list[Trace] | None = None

    def pins(self, names: Iterable[str] = (), *, required: bool = True) -> list[Pin]:
        """Read all pins, or those named by a file, a folder, or part of a file's name."""
        every = sorted(self.folder.glob("**/*.json"))
        names = list(names)
        paths: list[Path] = [] if names else every
        for name in names:
            given = Path(name)
            found = [given] if given.is_file() else sorted(given.glob("**/*.json"))
            found = found or [path for path in every if name in path.name]
            if not found:
                raise UsageError(f"There is no pin `{name}`. List them with: blackbox ci list")
            paths += [path.resolve() for path in found]
        if not paths and required:
            raise UsageError(
                f"There are no pins in {self.folder}, so there is nothing to check. Make some: blackbox ci pin"
            )
        return list(map(Pin.read, dict.fromkeys(paths)))

    def replay(self, pins: list[Pin]) -> list[PinResult]:
        return replay_pins(pins, self._options, self._limits.jobs or min(os.cpu_count() or 1, 8))

    def run(self, names: Iterable[str], *, live: bool) -> list[PinResult]:
        results = self.replay(self.pins(names))
        if live:
            changed = [result for result in results if result.status == "changed"]
            for result in changed:
                self._carry_on(result, len(changed))
        return results

    def _carry_on(self, result: PinResult, among: int) -> None:
        # Half of the error rate is shared among the pins. The rest is for baselines that were lucky.
        carry_on(result, self._options, self._limits, self._budget, self._limits.rule.alpha / 2 / among)

    # Pinning

    def _recent_runs(self) -> list[Trace]:
        """Return the store's latest runs that have a verdict, newest first."""
        if self._recent is None:
            self._recent = []
            for summary in self._store.runs(forks=False, limit=_LOOKED_AT):
                if summary.passed is not None:
                    with contextlib.suppress(BlackboxError):
                        self._recent.append(self._store.load(summary.id))
        return self._recent

    def _runs_with_input_of(self, trace: Trace) -> list[Trace]:
        return [run for run in self._recent_runs() if _input_key(run) == _input_key(trace)]

    def _make_pin(self, trace: Trace, path: Path | None = None) -> Pin:
        name = re.sub(r"[^\w-]+", "_", trace.name, flags=re.ASCII).strip("_-")[:40] or "run"
        path = path or self.folder / f"{name}-{trace.id[:8]}.json"
        # The oldest runs with another outcome are left out: a fix or a break lies between those and this one.
        verdicts = [run.passed for run in self._runs_with_input_of(trace) if not proven_repairs(run)]
        while verdicts and verdicts[-1] is not trace.passed:
            verdicts.pop()
        verdicts = verdicts or [trace.passed]
        return Pin(path, trace, project_root(), (verdicts.count(True), len(verdicts)), self._options.get("agent"))

    def _default_runs(self) -> Iterator[list[Trace]]:
        """Yield, for each input, the runs that could stand for it, the best first."""
        latest = {_input_key(run): run for run in reversed(self._recent_runs()) if run.passed and not run.imported}
        for failed in failures(self._store, noted=True, limit=_LOOKED_AT):
            repairs = proven_repairs(failed)
            passing = latest.get(_input_key(failed))
            passed_since = passing and passing.started_at > failed.started_at
            if repairs and not failed.imported and not passed_since:
                repaired = (run for run in map(self._store.load, repairs[0]["trials"]) if run.passed)
                yield [failed, *itertools.islice(repaired, 1)]
        for run in latest.values():
            yield [run]

    def pin(self, runs: Iterable[str], baseline: int) -> list[tuple[Pin, bool]]:
        """Pin the runs, or a choice of runs if none is named. Return each pin with whether its file changed."""
        known = self.pins(required=False)
        named = {trace.id: trace for trace in map(self._store.load, runs)}
        for trace in named.values():
            self._require_pinnable(trace)
        chosen = list(map(self._make_pin, named.values()))
        for result in self.replay(chosen):
            if result.status != "same":
                self.notes.append(f"Run {result.pin.trace.id} is pinned, but does not replay today: {result.reason}")
        chosen = chosen or self._choose_pins(known)
        known_by_run = {pin.trace.id: pin for pin in known}
        for pin in chosen:
            if earlier := known_by_run.get(pin.trace.id):
                pin.path = earlier.path
                pin.baseline = earlier.baseline
            if baseline:
                measure_baseline(pin, self._options, self._limits, self._budget, baseline)
        return [(pin, pin.write()) for pin in chosen]

    def _require_pinnable(self, trace: Trace) -> None:
        if not trace.steps:
            raise UsageError(f"Run {trace.id} is empty, so it cannot be replayed whole.")
        if trace.status not in ("done", "error"):
            raise UsageError(f"Run {trace.id} is {trace.status}, so it cannot be replayed whole.")
        if trace.incomplete:
            raise UsageError(f"Run {trace.id} is incomplete, so it cannot be replayed whole.")
        if trace.imported and not self._options.get("agent"):
            raise UsageError(
                f"Run {trace.id} is an import, which names no code to check. Give --agent module:function."
            )

    def _choose_pins(self, known: list[Pin]) -> list[Pin]:
        """Return, for each input, a pin of the best run that replays today."""
        paths = {(_input_key(pin.trace), pin.trace.passed): pin.path for pin in known}
        candidates = []
        for runs in self._default_runs():
            pins = [self._make_pin(run, paths.pop((_input_key(run), run.passed), None)) for run in runs if run.steps]
            if pins:
                candidates.append(pins)
        results = iter(self.replay([pin for pins in candidates for pin in pins]))
        chosen = []
        for pins in candidates:
            tried = [next(results) for _ in pins]
            if same := [result.pin for result in tried if result.status == "same"]:
                chosen.append(same[0])
            else:
                self.notes.append(
                    f"Run {pins[0].trace.id} was left out, since it does not replay today: {tried[0].reason}"
                )
        if not chosen:
            why = self.notes[0] if self.notes else "No run has passed or been diagnosed."
            raise UsageError(f"There is nothing to pin. {why} Record one, or name it: blackbox ci pin RUN")
        return chosen

    # Updating

    def update(self, names: Iterable[str], *, prune: bool, accept: bool) -> list[PinResult]:
        """Give each changed pin a newer stored run of its input if that replays, and otherwise a live one."""
        results = self.replay(self.pins(names))
        changed = [result for result in results if result.status == "changed"]
        for result in changed:
            result.successor = self._newer_run_that_replays(result.pin)
            if result.successor is None:
                self._carry_on(result, len(changed))
            if result.successor and (accept or result.status not in ("regressed", "inconclusive")):
                _write_successor(result, result.successor)
        for result in results:
            if prune and result.status == "gone":
                result.pin.path.unlink()
                note_pin(self._store, result.pin.path, None)
                result.status = "removed"
        return results

    def _newer_run_that_replays(self, pin: Pin) -> Trace | None:
        newer = [run for run in self._runs_with_input_of(pin.trace) if run.passed or not pin.trace.passed]
        if newer and self.replay([self._make_pin(newer[0], pin.path)])[0].status == "same":
            return newer[0]
        return None


def _write_successor(result: PinResult, successor: Trace) -> None:
    pin = result.pin
    # The baseline stays unless the outcome has turned, which keeps many small drops from adding up unseen.
    baseline = pin.baseline
    if successor.passed != pin.trace.passed:
        baseline = result.live or (int(bool(successor.passed)), 1)
    Pin(pin.path, successor, pin.project, baseline, pin.agent).write()
    result.status = "updated"
