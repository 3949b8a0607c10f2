"""Runs whose causes are known, as examples for the ranker and the checker: public logs, and planted faults."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import blackbox
from blackbox.causes import passing_runs
from blackbox.causes.scoring.training import Example
from blackbox_importers import import_files
from harness import new_store
from planted import agents, cases, held_out

GENERATED = "Who&When, generated"
HAND_CRAFTED = "Who&When, hand-crafted"
AGENTRX = "AgentRx"
PLANTED = "planted faults"
PASSING = "tau-bench, passing"
HEALTHY = "planted agents, passing"
_PLANTED_AGENTS = (agents.support, agents.analysis, agents.retrieval, agents.team, held_out.operations)
_PLANTED_CASES = 225
# Planted faults are many, alike and made up, so one counts for less than a real failure.
_PLANTED_WEIGHT = 0.5


@dataclass
class Labelled:
    source: str
    example: Example
    # For guessing a constant place: the first cause's place among the messages or steps, from 1, and their number.
    place: int = 0
    length: int = 0


def labelled_runs(data: Path) -> list[Labelled]:
    return [*public_runs(data), *planted_faults()]


def public_runs(data: Path) -> Iterator[Labelled]:
    for source, name in ((GENERATED, "generated-teams.jsonl"), (HAND_CRAFTED, "magentic-one.jsonl")):
        for log in map(json.loads, (data / "who-and-when" / name).read_bytes().splitlines()):
            # The two sets share questions, so the question is the task.
            yield _failure(source, log["question"].strip(), log["history"], int(log["mistake_step"]) + 1)
    causes = {
        truth["trajectory_id"]: failure["step_number"]
        for truth in json.loads((data / "agentrx/tau_ground_truth.json").read_bytes())
        for failure in truth["failures"]
        if failure["failure_id"] == int(truth["root_cause"]["failure_id"])
    }
    for log in json.loads((data / "agentrx/tau_dataset_failed.json").read_bytes()):
        yield _failure(AGENTRX, f"retail {log['task_id']}", log["traj"], causes[log["task_id"]])
    for log in json.loads((data / "tau-bench/gpt-4o-airline.json").read_bytes()):
        if log["reward"] == 1:
            yield Labelled(PASSING, Example.of_pass(_imported(log["traj"]), f"airline {log['task_id']}"))


def _imported(messages: list[dict]) -> blackbox.Trace:
    """Import the messages and nothing else of their record, so that no feature can read a label."""
    with new_store() as folder:
        (folder / "log.json").write_text(json.dumps(messages))
        (run,) = import_files(folder / "log.json")
        return blackbox.load(run)


def _failure(source: str, task: str, messages: list[dict], cause: int) -> Labelled:
    trace = _imported(messages)
    # A message that is no step cannot be found, and counts as a miss.
    steps = [step.number for step in trace.steps if step.place == f"message {cause}"] or [0]
    return Labelled(source, Example.of_failure(trace, task, steps), cause, len(messages))


def planted_faults() -> Iterator[Labelled]:
    """Yield the cases of planted_faults.py, undiagnosed. All of one agent's count as one task."""
    home = Path.cwd()
    for n in range(_PLANTED_CASES):
        agent = _PLANTED_AGENTS[n // len(cases.KINDS) % len(_PLANTED_AGENTS)]
        with new_store() as folder:
            os.chdir(folder)
            case = cases.make(agent, cases.KINDS[n % len(cases.KINDS)], 1000 + n, (n + n // 36) % 2 == 0)
            found = planted(case.trace, agent.__name__, case.steps)
            os.chdir(home)
        yield from found


def planted(trace: blackbox.Trace, agent: str, causes: list[int]) -> list[Labelled]:
    """Return the failure, and one of the passing runs that its store holds."""
    passing = passing_runs(trace)
    failure, healthy = Example.of_failure(trace, agent, causes, passing), Example.of_pass(passing[-1], agent)
    failure.weight = healthy.weight = _PLANTED_WEIGHT
    return [Labelled(PLANTED, failure, min(causes), len(trace.steps)), Labelled(HEALTHY, healthy)]
