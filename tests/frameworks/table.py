"""The table of docs/reference/frameworks.md. Each newest release is installed apart, and runs an unchanged agent.

That takes minutes and gigabytes, so only `make test-frameworks` collects this file.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.provider import Say, history

ROOT = Path(__file__).parents[2]
DOC = ROOT / "docs" / "reference" / "frameworks.md"
QUIET = {
    "AGNO_TELEMETRY": "false",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "MSWEA_CONFIGURED": "1",
    "MSWEA_COST_TRACKING": "ignore_errors",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}


@dataclass
class Framework:
    title: str
    # The first is the one whose version is shown.
    packages: str
    command: str
    write: str = "append_note"


MINI = "mini -m openai/gpt-4o -t Note. -y --exit-immediately"
FRAMEWORKS = {
    "openai-agents": Framework("OpenAI Agents SDK", "openai-agents", "python on_openai_agents.py"),
    "pydantic-ai": Framework("pydantic-ai", "pydantic-ai-slim[openai]", "python on_pydantic_ai.py"),
    "langgraph": Framework("LangGraph", "langgraph langchain langchain-openai", "python on_langgraph.py"),
    "smolagents": Framework("smolagents", "smolagents", "python on_smolagents.py"),
    "adk": Framework("Google ADK", "google-adk litellm", "python on_google_adk.py"),
    "llama-index": Framework("LlamaIndex", "llama-index-core llama-index-llms-openai", "python on_llama_index.py"),
    "dspy": Framework("DSPy", "dspy", "python on_dspy.py"),
    "autogen": Framework("AutoGen", "autogen-agentchat autogen-ext[openai]", "python on_autogen.py"),
    "agno": Framework("Agno", "agno", "python on_agno.py"),
    "crewai": Framework("CrewAI", "crewai", "python on_crewai.py"),
    "mini": Framework("mini-swe-agent", "mini-swe-agent", MINI, write="subprocess"),
}


def clerk(body):
    """Look the price up, note it, and say it, in whichever way the agent's framework has."""
    offered = [tool.get("function", tool)["name"] for tool in body.get("tools") or ()]
    told = json.dumps(history(body))
    price = re.search(r"(\d+) dollars", told)
    answer = price and f"Tea costs {price[1]}."
    if "bash" in offered:
        done = f"echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; echo {answer}"
        command = done if "notes.txt" in told else price and f"echo tea: {price[1]} >> notes.txt"
        return Say(calls=[("bash", {"command": command or "cat price.txt"})])
    if not price:
        return Say(calls=[("get_price", {"item": "tea"})])
    if "note saved" not in told:
        return Say(calls=[("append_note", {"text": f"tea: {price[1]}"})])
    ending = next((name for name in ("final_answer", "submit") if name in offered), None)
    return Say(calls=[(ending, {"answer": answer})]) if ending else Say(answer)


def installed(name, framework):
    """Return the programs of an environment that has the framework's newest release, and Blackbox."""
    folder, uv = ROOT / "build" / "frameworks" / name, [sys.executable, "-m", "uv", "-q"]
    if not folder.exists():
        subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    install = ["pip", "install", "--upgrade", "--compile-bytecode", "--python", folder / "bin" / "python"]
    subprocess.run([*uv, *install, "-e", ROOT, *framework.packages.split()], check=True)
    return folder / "bin"


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_an_unchanged_agent(name, provider, project):
    framework, provider.script = FRAMEWORKS[name], clerk
    programs = installed(name, framework)
    shutil.copytree(Path(__file__).parent / "agents", project, dirs_exist_ok=True)
    (project / "price.txt").write_text("12 dollars\n")
    notes = project / "notes.txt"
    env = os.environ | QUIET | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    env |= {
        "OPENAI_API_KEY": "made-up-key-1234567890",
        "OPENAI_BASE_URL": provider.url,
        "OPENAI_API_BASE": provider.url,
    }

    def run(*command, home="home"):
        (project / home).mkdir(exist_ok=True)  # frameworks keep their caches and settings there
        options = {"env": env | {"HOME": str(project / home)}, "stdin": subprocess.DEVNULL, "text": True}
        return subprocess.run(list(map(str, command)), capture_output=True, **options)

    def rerun(*args):
        done = run("blackbox", *args, "--json")
        assert done.stdout, done.stderr
        return json.loads(done.stdout) | {"ran": re.findall(r"ran (\w+)", done.stderr)}

    bare = run(*framework.command.split(), home="another home")
    asked = len(provider.requests)
    notes.unlink()
    recorded = run("blackbox", "record", "--", *framework.command.split())
    trace = rerun("show", "last")
    tools = [step for step in trace["steps"] if step["kind"] == "tool" and not step["rebuilt"]]
    assert tools, recorded.stderr
    replay = rerun("replay", trace["id"])
    sent_by_replay = len(provider.requests) - 2 * asked
    change = ["fork", trace["id"], tools[0]["number"], "--result", '"99 dollars"']
    held = rerun(*change)
    notes_when_held = notes.read_text()
    allowed = rerun(*change, "--allow", framework.write)

    results = {
        "same answer": "Tea costs 12." in recorded.stdout and said(recorded) == said(bare),
        "calls are steps": trace["model_calls"] == asked and len(tools) == asked - (name != "mini"),
        "replay": (replay["status"], sent_by_replay, replay["ran"]) == ("done", 0, [])
        and not any(step["executed"] for step in replay["steps"]),
        "fork": "Tea costs 99." in (allowed["output"] or ""),
        "write held": (held["status"], held["steps"][-1]["name"], notes_when_held)
        == ("held", framework.write, "tea: 12\n"),
    }
    package = re.match(r"[\w-]+", framework.packages)[0]
    version = run("python", "-c", f"from importlib.metadata import version; print(version({package!r}))").stdout
    write_row(framework.title, [version.strip(), *("yes" if passed else "no" for passed in results.values())])
    assert all(results.values()), (results, recorded.stderr, replay["error"], held["error"], allowed["error"])


def said(done):
    """Return what a program printed, apart from the folder that it had as its home."""
    return re.sub(r"'[^']*home[^']*'", "", done.stdout.replace("\n", ""))


def write_row(title, cells):
    row = f"| {' | '.join([title, *cells])} |"
    text, count = re.subn(rf"^\| {re.escape(title)} \|.*$", lambda _: row, DOC.read_text(), count=1, flags=re.MULTILINE)
    assert count, f"{DOC.name} has no row for {title}"
    DOC.write_text(text)
