"""How often the ranker and the step checker find a known cause, on tasks that they were not trained on.

Usage: python benchmarks/ranking.py [--data FOLDER] [--write]

With --write it also trains on everything, and writes the weights that the package ships.
"""

from __future__ import annotations

import argparse
import sys
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean

from blackbox.causes.scoring.training import UNTRAINED, Example, assign_folds, cross_validate, train
from blackbox.causes.scoring.weights import SHIPPED_FILE, Weights
from harness import Report
from labelled import AGENTRX, GENERATED, HAND_CRAFTED, HEALTHY, PASSING, PLANTED, Labelled, labelled_runs

# The least share of causes in first place, and among the first three.
TARGETS = {GENERATED: (0.35, 0), HAND_CRAFTED: (0.24, 0), AGENTRX: (8 / 29, 11 / 29), PLANTED: (0.64, 0.82)}
HeldOut = list[tuple[Labelled, Weights]]


def held_out(runs: list[Labelled]) -> dict[str, HeldOut]:
    """Return, by source, each run with the weights that were trained without its fold."""
    folds: dict[str, int] = {}
    for source in (*TARGETS, PASSING):
        folds |= assign_folds({run.example.task for run in runs if run.source == source} - folds.keys())
    weights = cross_validate([run.example for run in runs], UNTRAINED, folds)
    by_source = defaultdict(list)
    for run, trained in zip(runs, weights, strict=True):
        by_source[run.source].append((run, trained))
    return by_source


def shares(places: list[float]) -> tuple[float, float]:
    return fmean(place == 1 for place in places), fmean(place <= 3 for place in places)


def best_constant(runs: list[Labelled]) -> tuple[float, float]:
    """Guess fixed places, counted from the start or from the end. They are chosen in hindsight, which flatters them."""
    counts = [Counter(run.place for run in runs), Counter(run.length - run.place for run in runs)]
    first, three = (max(sum(n for _, n in one.most_common(top)) for one in counts) / len(runs) for top in (1, 3))
    return first, three


def shown(pair: tuple[float, float]) -> str:
    return f"{pair[0]:.1%}, {pair[1]:.1%}"


def report_failures(report: Report, source: str, results: HeldOut) -> None:
    runs = [run for run, _ in results]
    examples: list[tuple[Example, Weights]] = [(run.example, weights) for run, weights in results]
    print(f"\n{source}: {len(runs)} failures. In first place, and among the first three:")
    measured, target = shares([one.place_of_cause(weights) for one, weights in examples]), TARGETS[source]
    wanted = ", ".join(f"{share:.0%}" for share in target if share)
    report.figure("  the ranker", shown(measured), wanted, measured[0] >= target[0] and measured[1] >= target[1])
    report.figure("  the signs alone, untrained", shown(shares([one.place_of_cause(UNTRAINED) for one, _ in examples])))
    report.figure("  the best constant", shown(best_constant(runs)))
    report.figure("  the checker", shown(shares([one.place_by_checker(weights) for one, weights in examples])))
    caught = sum(bool(set(one.flagged_steps(weights)) & set(one.causes)) for one, weights in examples)
    report.figure("  runs whose cause the checker flags", str(caught))


def measure(runs: list[Labelled]) -> bool:
    """Print the figures, and return whether a target was missed."""
    report, results = Report(), held_out(runs)
    for source in TARGETS:
        report_failures(report, source, results[source])
    for source in (PASSING, HEALTHY):
        flagged = [run.example.flagged_steps(weights) for run, weights in results[source]]
        steps = sum(len(run.example.at_the_time) for run, _ in results[source])
        print(f"\n{source}: {len(flagged)} runs of {steps} steps")
        report.figure("  runs and steps that the checker flags", f"{sum(map(bool, flagged))}, {sum(map(len, flagged))}")
    return report.missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    parser.add_argument("--write", action="store_true", help="write the shipped weights")
    options = parser.parse_args()
    if not options.data.is_dir():
        print(f"Skipped: {options.data} is not here.")
        sys.exit(options.write)
    runs = labelled_runs(options.data)
    missed = measure(runs)
    if options.write:
        SHIPPED_FILE.write_bytes(train([run.example for run in runs], UNTRAINED).to_bytes())
        print(f"\nWrote {SHIPPED_FILE}")
    else:
        sys.exit(missed)


if __name__ == "__main__":
    main()
