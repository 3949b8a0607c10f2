"""What the guardian's rules cost, and how they do on other people's runs.

Usage: python benchmarks/supervision.py [--data FOLDER] [--json]
"""

from __future__ import annotations

import argparse
import json
import random
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import httpx

import blackbox
from conversation import pages
from harness import Report, new_store

COMMAND = [sys.executable, "-m", "blackbox_cli"]


def scanned(chats: list[dict]) -> list[tuple[dict, list[dict]]]:
    with new_store() as store:
        (store / "chats.jsonl").write_text("".join(json.dumps(chat) + "\n" for chat in chats))
        runs = json.loads(
            subprocess.check_output([*COMMAND, "import", store / "chats.jsonl", "--passed-key", "reward", "--json"])
        )
        alerts = json.loads(
            subprocess.run([*COMMAND, "guardian", "scan", "--all", "--json"], capture_output=True).stdout
        )
    return [(run, [alert for alert in alerts if alert["run"] == run["id"]]) for run in runs]


def spliced(chat: dict, rng: random.Random) -> dict | None:
    """One to three of the run's own calls come three to six times, with their own results and fresh ids."""
    messages = chat["traj"]
    calls = [at for at, message in enumerate(messages[:-1]) if len(message.get("tool_calls") or ()) == 1]
    if not calls:
        return None
    chosen, extra = sorted(rng.sample(calls, rng.randint(1, min(3, len(calls))))), []
    for at in chosen * rng.randint(3, 6):
        name = f"call_{rng.getrandbits(64):x}"
        extra += [messages[at] | {"tool_calls": [messages[at]["tool_calls"][0] | {"id": name}]}]
        extra += [messages[at + 1] | {"tool_call_id": name}]
    return chat | {"traj": [*messages[: chosen[-1] + 2], *extra, *messages[chosen[-1] + 2 :]]}


def on_data(folder: Path) -> dict:
    airline, retail = (
        [{"traj": chat["traj"], "reward": chat["reward"]} for chat in json.loads((folder / name).read_text())]
        for name in ("tau-bench/gpt-4o-airline.json", "agentrx/tau_dataset_failed.json")
    )
    runs, rng = scanned(airline), random.Random(0)
    loops = scanned([*filter(None, (spliced(chat, rng) for chat in airline * 3 if chat["reward"] == 1))])
    levels = [max((alert["level"] for alert in alerts), default=0) for _, alerts in (*runs, *scanned(retail))]
    passing, failing = ([alerts for run, alerts in runs if run["passed"] is passed] for passed in (True, False))
    return {
        "passing": len(passing),
        "passing flagged": sum(map(bool, passing)),
        "passing stopped": sum(
            any(alert["action"] not in ("continue", "record", "alert", "change_strategy") for alert in alerts)
            for alerts in passing
        ),
        "failing": len(failing),
        "failing flagged": Counter(
            kind for alerts in failing for kind in {f"{one['rule']}: {one['action']}" for one in alerts}
        ),
        "splices": len(loops),
        "splices flagged": sum(any(alert["rule"] in ("loop", "cycle") for alert in alerts) for _, alerts in loops),
        "levels": [levels.count(level) for level in range(6)],
    }


def step_times(mode: str, steps: int) -> list[float]:
    """For each pair of a model call and a tool call with a result of 1 KB, the time for one step."""
    text, times = pages(steps // 2), []

    def model(request: httpx.Request) -> httpx.Response:
        call = {
            "id": f"call_{len(times)}",
            "function": {"name": "read_page", "arguments": json.dumps({"page": len(times)})},
        }
        return httpx.Response(200, json={"choices": [{"message": {"role": "assistant", "tool_calls": [call]}}]})

    client, read = (
        blackbox.wrap(httpx.Client(transport=httpx.MockTransport(model))),
        blackbox.tool(lambda page: text[page], name="read_page"),
    )

    def agent() -> None:
        messages = [{"role": "user", "content": "Read every page."}]
        for page in range(steps // 2):
            start = time.perf_counter_ns.__wrapped__()
            body = {"model": "gpt-4o-mini", "messages": messages[:1] + messages[1:][-8:]}
            said = client.post("http://127.0.0.1/v1/chat/completions", json=body).json()["choices"][0]["message"]
            messages += [said, {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": read(page)}]
            times.append((time.perf_counter_ns.__wrapped__() - start) / 2e9)

    with new_store():
        agent() if mode == "bare" else blackbox.run(
            agent, guardian=blackbox.Guardian(max_tokens=10**12) if mode == "guarded" else None
        )
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    parser.add_argument("--json", action="store_true", help="Only the figures on the data.")
    options = parser.parse_args()
    if options.json:
        return print(json.dumps(on_data(options.data)))
    report, rounds = (
        Report(),
        [[step_times(mode, 10_100) for mode in ("bare", "recorded", "guarded")] for _ in range(5)],
    )
    added = {}
    for step in (100, 10_000):
        bare, recorded, guarded = (
            statistics.median(statistics.median(times[at][step // 2 - 40 : step // 2 + 40]) for times in rounds)
            for at in range(3)
        )
        added[step], share = guarded - recorded, (guarded - recorded) / (recorded - bare)
        told = f"rules / recording at step {step:,} ({added[step] * 1e6:.0f} / {(recorded - bare) * 1e6:.0f} µs)"
        report.figure(told, f"{share:.2f}", "0.5", share <= 0.5)
    growth = added[10_000] / added[100]
    report.figure("rules at step 10,000 / at step 100", f"{growth:.2f}", "1, within noise of 0.2", growth <= 1.2)
    if options.data.is_dir():
        found = on_data(options.data)
        report.figure(
            f"of {found['passing']} passing runs: flagged, stopped",
            f"{found['passing flagged']}, {found['passing stopped']}",
            "0 stopped",
            not found["passing stopped"],
        )
        share = found["splices flagged"] / found["splices"]
        report.figure(f"of {found['splices']} spliced loops: flagged", f"{share:.1%}", "95%", share >= 0.95)
        report.figure(f"of {found['failing']} failing runs", str(dict(found["failing flagged"])))
        levels = found["levels"]
        report.figure(
            "runs at levels 0 to 5",
            str(levels),
            "2% at 3, none above",
            levels[3] <= 0.02 * sum(levels) and not any(levels[4:]),
        )
    sys.exit(report.missed)


if __name__ == "__main__":
    main()
