import csv
import json
import os
from urllib.request import urlopen

from langchain_core.tools import tool

from triage.resources import ROOT


@tool
def get_metrics(service: str) -> dict:
    """Get a service's error rate and the health of its dependency. The window is the last five minutes."""
    with urlopen(f"{os.environ['SERVICE_URL']}/metrics/{service}") as response:
        counts = json.load(response)
    with open(ROOT / "data" / "dependencies.csv", newline="") as file:
        row = next(row for row in csv.DictReader(file) if row["service"] == service)
    error_percent = 100 * counts["errors"] / counts["requests"]
    return {
        "error_percent": round(error_percent, 1),
        "dependency": row["dependency"],
        "dependency_team": row["team"],
        "dependency_healthy": counts["dependency_errors"] == 0,
    }


@tool
def read_runbook(service: str) -> str:
    """Read a service's runbook. Each team keeps its own up to date."""
    return (ROOT / "runbooks" / f"{service}.md").read_text()


TOOLS = [get_metrics, read_runbook]
