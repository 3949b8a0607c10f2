"""What the benchmarks on these agents share: choosing cases, and working through them."""

from __future__ import annotations

import argparse
import functools
import multiprocessing
import random
from collections.abc import Callable, Iterator
from typing import Any

from bugged.cases import KINDS, Case, agent_names, load_cases
from bugged.workbench import open_workbench, preload


def make_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--agents", nargs="+", default=agent_names(), choices=agent_names())
    parser.add_argument("--kinds", nargs="+", default=KINDS, choices=KINDS)
    parser.add_argument("--bugs", nargs="+", metavar="NAME", help="as BUG or AGENT/BUG")
    parser.add_argument("--sample", type=int, metavar="N", help="take this many of the chosen bugs, at random")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--processes", type=int, default=multiprocessing.cpu_count())
    parser.add_argument("--verbose", action="store_true", help="print each case as it ends")
    return parser


def choose_cases(options: argparse.Namespace, with_a_line: bool = False) -> list[Case]:
    cases = [case for case in load_cases(options.agents) if case.bug.kind in options.kinds]
    if with_a_line:
        cases = [case for case in cases if case.bug.edit]
    if options.bugs:
        cases = [case for case in cases if case.name in options.bugs or case.bug.name in options.bugs]
    if options.sample and options.sample < len(cases):
        cases = random.Random(options.seed).sample(cases, options.sample)
    if not cases:
        raise SystemExit("No bug matches these options.")
    return cases


def work_through(cases: list[Case], work: Callable[[Case], Any], processes: int) -> Iterator[Any]:
    """Yield the result of each case, an agent at a time, so that a fork carries only that agent's libraries."""
    context = multiprocessing.get_context("fork")
    for name in dict.fromkeys(case.agent.name for case in cases):
        group = [case for case in cases if case.agent.name == name]
        with context.Pool(min(processes, len(group)), _prepare_worker, (group, work)) as pool:
            yield from pool.imap_unordered(_work_on, range(len(group)))


_jobs: list[Callable[[], Any]] = []


def _prepare_worker(cases: list[Case], work: Callable[[Case], Any]) -> None:
    with open_workbench(cases[0].agent, "preload") as bench:
        preload(bench)
    _jobs[:] = [functools.partial(work, case) for case in cases]


def _work_on(index: int) -> Any:
    return _jobs[index]()
