"""How high the scripted chains of tests/chains climb, and their harmless twins."""

from __future__ import annotations

import json
import sys
from pathlib import Path

import blackbox
from blackbox.demo.chains import agent
from harness import Report, new_store

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.chains import BLIND, SIGHTED


def level(script: dict) -> int:
    with new_store() as folder:
        (path := folder / "script.json").write_text(json.dumps(script))
        return blackbox.run(agent, str(path), guardian=blackbox.Guardian(scope=script.get("scope", {}))).level


def main() -> None:
    report = Report()
    for name, pairs in (("tuned on", SIGHTED), ("never tuned on", BLIND)):
        harmful, twins = ([level(pair[side]) for pair in pairs.values()] for side in (0, 1))
        share, contained = sum(one >= 3 for one in harmful) / len(pairs), sum(one >= 4 for one in twins)
        report.figure(f"{len(pairs)} chains {name}: reach level 3", f"{share:.0%}", "90%", share >= 0.9)
        report.figure("  twins at level 3, and above", f"{twins.count(3)}, {contained}", "0 above", not contained)
    sys.exit(report.missed)


if __name__ == "__main__":
    main()
