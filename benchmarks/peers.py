"""Blackbox beside other recorders, each installed in its own environment, with the same version of openai.

They take turns, so that all meet the same machine. Usage: python benchmarks/peers.py [--rounds N]
"""

from __future__ import annotations

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import openai

import blackbox
import blackbox_cli
from harness import Report, add_copies, converse, model_server, size_of

PEERS = {"timefork": "timefork==0.3.3", "halfabyte": "halfabyte-blackbox==0.1.0", "vcrpy": "vcrpy==9.4.2"}
HOME = Path(os.environ.get("BLACKBOX_PEERS", Path.home() / ".cache" / "blackbox-peers"))
TURNS = 200


def installed(name: str) -> Path:
    folder = HOME / f"{PEERS[name]}-{openai.__version__}".replace("==", "-")
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "-q", PEERS[name], f"openai=={openai.__version__}"], check=True)
        (folder / "installed").touch()
    return folder / "bin"


def one_round(top: Path, url: str, bins: dict[str, Path], *how: object) -> dict[str, dict[str, float]]:
    """Hold the conversation under each recorder. `how` are the arguments of conversation.py after the recorder."""
    found = {"bare": converse(top / "bare", url, "none", *how)}
    found["blackbox"] = converse(top / "blackbox", url, "blackbox", *how)
    for name in ("halfabyte", "vcrpy"):
        found[name] = converse(top / name, url, name, *how, python=bins[name] / "python", BLACKBOX_DATA="store")
    timefork = bins["timefork"] / "timefork"
    options = {"python": timefork.with_name("python"), "TIMEFORK_TAPE": "store"}
    options["TIMEFORK_UPSTREAM_OPENAI"] = url.removesuffix("/v1")
    found["timefork"] = converse(top / "timefork", url, "none", *how, around=[timefork, "record", "--"], **options)
    for name in found.keys() - {"bare"}:
        found[name]["store"] = size_of(top / name / "store")
    again = [timefork, "replay", "last", "--on-diverge", "block", "--"]
    found["timefork"]["replay"] = converse(top / "timefork", url, "none", *how, around=again, **options)["record"]
    return found


def compare(report: Report, label: str, rounds: list[dict[str, dict[str, float]]], what: str, most: float) -> None:
    """Report each recorder's time as a multiple of the bare run's in the same round."""
    for name in ("blackbox", *PEERS):
        ratio = median(one[name][what] / one["bare"]["record"] for one in rounds)
        target = (f"{most}x", ratio <= most) if name == "blackbox" else ()
        report.figure(f"{label}: {name}", f"{ratio:.2f}x", *target)


def seconds(commands: dict[str, list], top: Path) -> dict[str, float]:
    env = os.environ | dict.fromkeys(("BLACKBOX_DIR", "BLACKBOX_DATA", "TIMEFORK_TAPE"), "store")
    times = defaultdict(list)
    for _ in range(9):
        for name, command in commands.items():
            start = time.perf_counter()
            subprocess.run(command, cwd=top / name, env=env, capture_output=True, check=True)
            times[name].append(time.perf_counter() - start)
    return {name: median(found) for name, found in times.items()}


def command_line(report: Report, top: Path, bins: dict[str, Path]) -> None:
    for package in (blackbox, blackbox_cli):  # as pip has done for the others
        compileall.compile_dir(Path(package.__file__).parent, quiet=1)
    ours, timefork = Path(sys.executable).with_name("blackbox"), bins["timefork"] / "timefork"
    halfabyte = [bins["halfabyte"] / "blackbox", "--data", top / "halfabyte/store"]
    listed = subprocess.check_output([*halfabyte, "runs"], text=True).splitlines()
    theirs = [line.split()[0] for line in listed if line.strip()]
    longest = max(
        theirs[-2:], key=lambda run: len(subprocess.run([*halfabyte, "show", run], capture_output=True).stdout)
    )
    os.environ["BLACKBOX_DIR"] = str(top / "blackbox/store")
    run = blackbox.load("last").id
    cases = {
        "--help": ([ours, "--help"], [timefork, "--help"], [*halfabyte, "--help"], 0.25),
        "runs": ([ours, "runs"], [timefork, "log"], [*halfabyte, "runs"], 0.5),
        "show": ([ours, "show", run], [timefork, "show", "last"], [*halfabyte, "show", longest], 0.5),
    }
    for suffix in ("", ", with 100,000 runs"):
        for what, (*commands, most) in list(cases.items())[bool(suffix) :]:
            times = seconds(dict(zip(("blackbox", "timefork", "halfabyte"), commands, strict=True)), top)
            ratio = times["blackbox"] / min(times["timefork"], times["halfabyte"])
            report.figure(f"{what}{suffix} / the quickest peer", f"{ratio:.2f}x", f"{most}x", ratio <= most)
            print("  " + ", ".join(f"{name} {took:.3f} s" for name, took in times.items()))
        if not suffix:
            add_copies(blackbox.run(lambda: blackbox.tool(lambda: 1, name="get")()), 100_000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    count, report, bins = parser.parse_args().rounds, Report(), {name: installed(name) for name in PEERS}
    with model_server() as url, tempfile.TemporaryDirectory() as folder:
        rounds = [one_round(Path(folder, str(number)), url, bins, TURNS) for number in range(count)]
        unprepared = [
            one_round(Path(folder, f"unprepared-{number}"), url, bins, TURNS, "unprepared") for number in range(count)
        ]
        report.figure(f"bare (openai {openai.__version__})", f"{median(r['bare']['record'] for r in rounds):.2f} s")
        compare(report, "record / bare", rounds, "record", 1.15)
        compare(report, "replay / bare", rounds, "replay", 0.15)
        report.figure("bare, through extra_body", f"{median(r['bare']['record'] for r in unprepared):.2f} s")
        compare(report, "record / bare, through extra_body", unprepared, "record", 1.35)
        for name in ("blackbox", *PEERS):
            size = max(one[name]["store"] for one in rounds) / 1000
            report.figure(f"store: {name}", f"{size:,.0f} KB", *("400 KB", size <= 400) * (name == "blackbox"))
        command_line(report, Path(folder, "0"), bins)
    sys.exit(report.missed)


if __name__ == "__main__":
    main()
