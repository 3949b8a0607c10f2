"""A project's folder of pins: choosing what to pin, checking all of it, and bringing it up to date."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from blackbox.causes.estimate import TrialLimits
from blackbox.causes.similar import failures, proven_repairs
from blackbox.config.files import nearest
from blackbox.config.models import load_catalog
from blackbox.engine.budget import Budget
from blackbox.regression.checking import Checked, carry_on, measure_baseline, replay_pins
from blackbox.regression.pins import Pin
from blackbox.store import Store
from blackbox.trace.errors import BlackboxError, UsageError
from blackbox.trace.run import Trace

FOLDER = "pins"
_LOOKED_AT = 300


def project_root(start: Path | None = None) -> Path:
    repository = nearest(".git", start)
    return (repository.parent if repository else start or Path.cwd()).resolve()


def _input(trace: Trace) -> tuple[str, bytes]:
    arguments = trace.head.refs.get("arguments")
    return trace.name, arguments.hash if arguments else b""


class Suite:
    def __init__(self, folder: str | None, options: dict[str, Any], limits: TrialLimits) -> None:
        """The folder is `pins` here, or at the top of the repository."""
        here = Path(folder or FOLDER)
        self.folder = (here if folder or here.is_dir() else project_root() / FOLDER).resolve()
        self.notes: list[str] = []
        self._options, self._limits = options, limits
        self._store = Store()
        self._budget = Budget(load_catalog(), Trace(), limits.max_calls, limits.max_cost)
        self._recent: list[Trace] | None = None

    def pins(self, names: Iterable[str] = (), *, required: bool = True) -> list[Pin]:
        """All of them, or those named by a file, a folder, or part of a file's name."""
        every = sorted(self.folder.glob("**/*.json"))
        paths: list[Path] = [] if (names := list(names)) else every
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

    def replay(self, pins: list[Pin]) -> list[Checked]:
        return replay_pins(pins, self._options, self._limits.jobs or min(os.cpu_count() or 1, 8))

    def run(self, names: Iterable[str], *, live: bool) -> list[Checked]:
        results = self.replay(self.pins(names))
        changed = [result for result in results if result.status == "changed"]
        for result in changed if live else ():
            self._carry_on(result, len(changed))
        return results

    def _carry_on(self, result: Checked, among: int) -> None:
        """Half of the error rate is shared among the pins. The rest is for baselines that were lucky."""
        carry_on(result, self._options, self._limits, self._budget, self._limits.rule.alpha / 2 / among)

    # Pinning

    def _runs(self) -> list[Trace]:
        if self._recent is None:
            self._recent = []
            for summary in self._store.runs(forks=False, limit=_LOOKED_AT):
                with contextlib.suppress(BlackboxError):
                    self._recent += [self._store.load(summary.id)] if summary.passed is not None else []
        return self._recent

    def _pin(self, trace: Trace, path: Path | None = None) -> Pin:
        name = re.sub(r"[^\w-]+", "_", trace.name, flags=re.ASCII).strip("_-")[:40] or "run"
        # Only since the outcome last turned for good: a fix or a break lies between the earlier ones and this.
        twins = [run.passed for run in self._runs() if _input(run) == _input(trace) and not proven_repairs(run)]
        while twins and twins[-1] is not trace.passed:
            twins.pop()
        baseline = (twins.count(True), len(twins)) if twins else (int(bool(trace.passed)), 1)
        path = path or self.folder / f"{name}-{trace.id[:8]}.json"
        return Pin(path, trace, project_root(), baseline, self._options.get("agent"))

    def _defaults(self) -> Iterator[list[Trace]]:
        """For each input, the runs that could stand for it, the best first."""
        latest = {_input(run): run for run in reversed(self._runs()) if run.passed and not run.imported}
        for failed in failures(self._store, noted=True, limit=_LOOKED_AT):
            repairs, passing = proven_repairs(failed), latest.get(_input(failed))
            if repairs and not failed.imported and not (passing and passing.started_at > failed.started_at):
                repaired = (run for run in map(self._store.load, repairs[0]["trials"]) if run.passed)
                yield [failed, *[run for run in [next(repaired, None)] if run]]
        yield from ([run] for run in latest.values())

    def pin(self, runs: Iterable[str], baseline: int) -> list[tuple[Pin, bool]]:
        """Each pin with whether its file changed."""
        known, chosen = self.pins(required=False), []
        by_run = {pin.trace.id: pin for pin in known}
        for trace in {trace.id: trace for trace in map(self._store.load, runs)}.values():
            if trace.status not in ("done", "error") or trace.incomplete or not trace.steps:
                raise UsageError(
                    f"Run {trace.id} is {trace.status if trace.steps else 'empty'}, so it cannot be replayed whole."
                )
            if trace.imported and not self._options.get("agent"):
                raise UsageError(
                    f"Run {trace.id} is an import, which names no code to check. Give --agent module:function."
                )
            chosen.append(self._pin(trace))
        for result in self.replay(chosen):
            if result.status != "same":
                self.notes.append(f"Run {result.pin.trace.id} is pinned, but does not replay today: {result.reason}")
        chosen = chosen or self._choose(known)
        for pin in chosen:
            if earlier := by_run.get(pin.trace.id):
                pin.path, pin.baseline = earlier.path, earlier.baseline
            if baseline:
                measure_baseline(pin, self._options, self._limits, self._budget, baseline)
        return [(pin, pin.write()) for pin in chosen]

    def _choose(self, known: list[Pin]) -> list[Pin]:
        chosen: list[Pin] = []
        paths = {(_input(pin.trace), pin.trace.passed): pin.path for pin in known}
        candidates = [
            [self._pin(run, paths.pop((_input(run), run.passed), None)) for run in runs if run.steps]
            for runs in self._defaults()
        ]
        results = iter(self.replay([pin for pins in candidates for pin in pins]))
        for pins in filter(None, candidates):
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

    def update(self, names: Iterable[str], *, prune: bool, accept: bool) -> list[Checked]:
        """A changed pin takes a newer stored run of its input if that replays, and otherwise a live one."""
        results = self.replay(self.pins(names))
        changed = [result for result in results if result.status == "changed"]
        for result in changed:
            pin = result.pin
            newer = [
                run for run in self._runs() if _input(run) == _input(pin.trace) and (run.passed or not pin.trace.passed)
            ]
            if newer and self.replay([fresh := self._pin(newer[0], pin.path)])[0].status == "same":
                result.successor, result.live = fresh.trace, None
            else:
                self._carry_on(result, len(changed))
            if result.successor and (accept or result.status not in ("regressed", "inconclusive")):
                moved = result.successor.passed != pin.trace.passed
                # An unchanged baseline keeps many small drops from adding up unseen.
                baseline = result.live or (int(bool(result.successor.passed)), 1) if moved else pin.baseline
                Pin(pin.path, result.successor, pin.project, baseline, pin.agent).write()
                result.status = "updated"
        for result in results:
            if prune and result.status == "gone":
                result.pin.path.unlink()
                result.status = "removed"
        return results
