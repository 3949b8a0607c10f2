"""Does `diagnose` prove the step that was planted? Every case has its own process, store and models.yaml.

Usage: python benchmarks/planted_faults.py [--cases N] [--agents NAME...] [--seed S] [--baseline-every K]
           [--processes P] [--verbose]
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import blackbox
from harness import Report, new_store
from planted import agents, cases, held_out

AGENTS = {
    agent.__name__: agent
    for agent in (agents.support, agents.analysis, agents.retrieval, agents.team, held_out.operations)
}
# The most model calls that a diagnosis may take on average, by the steps of the failed run.
CALL_TARGETS = {range(13, 21): 80, range(31, 40): 120}


def serve(stage) -> str:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            data = json.dumps(stage.answer(json.loads(self.rfile.read(int(self.headers["content-length"]))))).encode()
            self.wfile.write(b"HTTP/1.0 200 OK\r\ncontent-type: application/json\r\n\r\n" + data)

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/v1"


def one(spec: dict) -> dict:
    with new_store() as folder:
        os.chdir(folder)
        case = cases.make(AGENTS[spec["agent"]], spec["kind"], spec["seed"], spec["twin"])
        if spec["repair_model"]:
            models = {"roles": {"repair": "stronger"}, "models": {"stronger": {"url": serve(case.stage)}}}
            (folder / "models.yaml").write_text(json.dumps(models))
        trace, steps = case.trace, case.trace.steps
        found = blackbox.diagnose(trace, jobs=1)
        errors = [step.number for step in steps if "error" in json.dumps(step.output)]
        result = spec | {
            "steps": len(steps),
            "planted": case.steps,
            "proven": found.cause_steps,
            "calls": found.live_model_calls,
            "ranked": [suspect.step for suspect in found.suspects[:3]],
            "first_error": (errors or [len(steps)])[0],
            "stopped": found.stopped,
        }
        if spec["baseline"]:
            proofs = [blackbox.prove(trace, step.number, blackbox.Change("rerun"), jobs=1) for step in steps]
            result["in_turn"] = sum(proof.live_model_calls for proof in proofs)
        return result


def is_right(result: dict) -> bool:
    return result["proven"] == sorted(result["planted"])


def is_wrong(result: dict) -> bool:
    return bool(set(result["proven"]) - set(result["planted"]))


def share(results: list[dict], test) -> float:
    return statistics.fmean(map(test, results))


def breakdown(results: list[dict], title: str, key) -> None:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    print(f"\n{title:<24}{'cases':>6}{'right':>7}{'wrong':>7}{'calls':>8}{'in turn':>9}")
    for name, group in sorted(groups.items()):
        turns = [result["in_turn"] for result in group if "in_turn" in result]
        counts = f"{len(group):>6}{sum(map(is_right, group)):>7}{sum(map(is_wrong, group)):>7}"
        in_turn = f"{statistics.fmean(turns):.0f}" if turns else ""
        print(f"{name:<24}{counts}{share(group, lambda r: r['calls']):>8.0f}{in_turn:>9}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=225)
    parser.add_argument("--agents", nargs="+", default=list(AGENTS), choices=list(AGENTS))
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument(
        "--baseline-every", type=int, default=11, help="prove every step in turn in one case of this many"
    )
    parser.add_argument("--processes", type=int, help="cases at once: one for each core, unless given")
    parser.add_argument("--verbose", action="store_true", help="print each case as it ends")
    options = parser.parse_args()
    specs = [
        {
            "kind": cases.KINDS[n % len(cases.KINDS)],
            "agent": options.agents[n // len(cases.KINDS) % len(options.agents)],
            "seed": options.seed + n,
            "twin": (n + n // 36) % 2 == 0,
            "repair_model": (n // 2 + n // 72) % 2 == 0,
            "baseline": options.baseline_every and n % options.baseline_every == 0,
        }
        for n in range(options.cases)
    ]
    results = []
    with multiprocessing.get_context("spawn").Pool(options.processes, maxtasksperchild=1) as pool:
        for result in pool.imap_unordered(one, specs):
            results.append(result)
            if options.verbose:
                print(result, flush=True)
    report, right, wrong = Report(), share(results, is_right), share(results, is_wrong)
    lengths = [result["steps"] for result in results]
    report.figure("failures, and their steps", f"{len(results)}, {min(lengths)} to {max(lengths)}")
    report.figure("the right step proven", f"{right:.1%}", "90%", right >= 0.9)
    report.figure("a wrong step proven", f"{wrong:.1%}", "1%", wrong <= 0.01)
    for steps, most in CALL_TARGETS.items():
        if band := [result["calls"] for result in results if result["steps"] in steps]:
            mean, name = statistics.fmean(band), f"mean model calls at {steps[0]} to {steps[-1]} steps"
            report.figure(f"{name}, {len(band)} cases", f"{mean:.0f}", str(most), mean <= most)
    if both := [result for result in results if "in_turn" in result]:
        ratio = sum(result["calls"] for result in both) / sum(result["in_turn"] for result in both)
        report.figure(f"model calls / proving every step, {len(both)} cases", f"{ratio:.3f}", "1/3", ratio <= 1 / 3)
    for name, test in {
        "the ranking's first": lambda r: r["ranked"][0] in r["planted"],
        "the ranking's first three": lambda r: bool({*r["ranked"]} & {*r["planted"]}),
        "guessing the last step": lambda r: r["steps"] in r["planted"],
        "guessing the first error, else the last step": lambda r: r["first_error"] in r["planted"],
        "guessing at random": lambda r: len(r["planted"]) / r["steps"],
    }.items():
        report.figure(name, f"{share(results, test):.1%}")
    breakdown(results, "steps", lambda r: next(f"up to {most}" for most in (12, 20, 30, 40, 99) if r["steps"] <= most))
    breakdown(results, "fault", lambda r: r["kind"])
    breakdown(results, "agent", lambda r: r["agent"])
    breakdown(results, "passing run, same input", lambda r: "yes" if r["twin"] else "no")
    sys.exit(report.missed)


if __name__ == "__main__":
    main()
