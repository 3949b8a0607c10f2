"""How often the ranking finds the root cause that AgentRx's authors labelled, with no model and no passing run.

Usage: python benchmarks/real_failures.py [FOLDER]    (by default ../shared/data/agentrx)
"""

from __future__ import annotations

import json
import statistics
import sys
from collections import Counter
from pathlib import Path

import blackbox
from blackbox_importers import import_files
from harness import Report, new_store


def main() -> None:
    folder = Path(sys.argv[1] if sys.argv[1:] else Path(__file__).parents[2] / "shared" / "data" / "agentrx")
    if not folder.is_dir():
        print(f"Skipped: {folder} is not here.")
        return
    causes = {
        truth["trajectory_id"]: failure["step_number"]
        for truth in json.loads((folder / "tau_ground_truth.json").read_text())
        for failure in truth["failures"]
        if failure["failure_id"] == int(truth["root_cause"]["failure_id"])
    }
    logs, cases = json.loads((folder / "tau_dataset_failed.json").read_text()), []
    with new_store():
        for log, run in zip(logs, import_files(folder / "tau_dataset_failed.json", failed=True), strict=True):
            trace = blackbox.load(run)
            ranked = [trace.step(suspect.step).place for suspect in blackbox.diagnose(trace, rank_only=True).suspects]
            cases.append((causes[log["task_id"]], [int(place.split()[1]) for place in ranked], len(log["traj"])))
    report = Report()

    def both(name: str, share) -> None:
        report.figure(f"{name}: top 1, top 3", ", ".join(f"{share(top):.1%}" for top in (1, 3)))

    def constant(places: list[int]):
        """The best guess in hindsight, which flatters it."""
        return lambda top: sum(times for _, times in Counter(places).most_common(top)) / len(places)

    report.figure("failures", str(len(cases)))
    both("the ranking", lambda top: statistics.fmean(cause in ranked[:top] for cause, ranked, _ in cases))
    both("best constant from the start", constant([cause for cause, _, _ in cases]))
    both("best constant from the end", constant([length - cause for cause, _, length in cases]))
    both("at random", lambda top: statistics.fmean(top / len(ranked) for _, ranked, _ in cases))


if __name__ == "__main__":
    main()
