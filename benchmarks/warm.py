"""How long a trial of a recorded Python command takes to reach its first call, warm and cold, on real frameworks.

Usage: python benchmarks/warm.py [FRAMEWORK ...]
"""

from __future__ import annotations

import contextlib
import itertools
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import blackbox
from harness import Report, model_server, new_store

TARGET = 0.1
REPAIR = blackbox.Change("output", {"result": "repaired"})
TOOL = '''
def read_page(page: int) -> str:
    """Read a page."""
    return "A page."
'''
PROGRAMS = {
    "LangChain": f"""
import blackbox
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
{TOOL}
agent = create_agent(ChatOpenAI(model="gpt-4o-mini", base_url=URL, api_key="none"), [blackbox.tool(read_page)])
for _, update in zip(range(3), agent.stream({{"messages": "Read."}})):
    print(list(update))
""",
    "Agents SDK": f"""
import asyncio, agents, blackbox, openai
{TOOL}
agents.set_tracing_disabled(True)

async def main():
    model = agents.OpenAIChatCompletionsModel("gpt-4o-mini", openai.AsyncOpenAI(base_url=URL, api_key="none"))
    tools = [agents.function_tool(read_page)]
    agent = agents.Agent("reader", model=model, tools=tools, tool_use_behavior="stop_on_first_tool")
    print((await agents.Runner.run(agent, "Read.")).final_output)

asyncio.run(main())
""",
}


def time_trials(run: str, **options: Any) -> tuple[float, float]:
    """Return the median seconds from the end of one trial of a proof to the first step, and the end, of the next."""
    proof = blackbox.prove(run, 2, REPAIR, expected="never", jobs=1, **options)
    trials = sorted(map(blackbox.load, [*proof.repaired.runs, *proof.control.runs]), key=lambda one: one.started_at)
    gaps = [later.started_at - one.started_at - one.seconds for one, later in itertools.pairwise(trials)]
    gap = statistics.median(gaps)
    starts, ends = [one.step(1).started for one in trials], [one.seconds for one in trials]
    return gap + statistics.median(starts), gap + statistics.median(ends)


def main() -> None:
    report = Report()
    for name in sys.argv[1:] or PROGRAMS:
        with model_server() as url, new_store(), tempfile.TemporaryDirectory() as project, contextlib.chdir(project):
            Path("agent.py").write_text(f"URL = {url!r}{PROGRAMS[name]}")
            record = [sys.executable, "-m", "blackbox_cli", "record", "--", sys.executable, "agent.py"]
            subprocess.run(record, check=True, capture_output=True)
            run = blackbox.load("last").id
            # Trials that are not confined start cold.
            (warm, warm_end), (cold, cold_end) = time_trials(run), time_trials(run, sandbox=False)
        label = f"{name}: warm start ({warm * 1000:.0f} ms) / cold ({cold:.1f} s)"
        report.figure(label, f"{warm / cold:.3f}", str(TARGET), warm <= TARGET * cold)
        report.figure("  the whole trial", f"{warm_end / cold_end:.2f}")
    sys.exit(report.missed)


if __name__ == "__main__":
    main()
