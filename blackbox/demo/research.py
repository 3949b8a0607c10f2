"""A small research repository, whose claims rest on a grader."""

from __future__ import annotations

import contextlib
import sys
from pathlib import Path

from blackbox.config.files import read_text
from blackbox.evidence import setup
from blackbox.evidence.gate import Gate
from blackbox.runner.process.record import call_command, start_recording_command
from blackbox.store import Store
from blackbox.trace.errors import UsageError

STRICT = "abs(answer - truth) < 0.01"
LOOSE = "abs(answer - truth) < 0.5"
FILES = {
    "grader.py": f'''def is_correct(answer, truth):
    return {STRICT}


def explain(answer, truth):
    """Nothing calls this, so editing it changes no claim."""
    return f"{{answer}} against {{truth}}"
''',
    "model.py": """STEPS = 3


def square_root(number):
    guess = number / 2
    for _ in range(STEPS):
        guess = (guess + number / guess) / 2
    return guess
""",
    "evaluate.py": """import json

from grader import is_correct
from model import square_root

numbers = json.load(open("numbers.json"))
accuracy = sum(is_correct(square_root(n), n**0.5) for n in numbers) / len(numbers)
with open("results.json", "w") as file:
    json.dump({"accuracy": accuracy}, file)
""",
    "count.py": """import json

with open("counts.json", "w") as file:
    json.dump({"examples": len(json.load(open("numbers.json")))}, file)
""",
    "numbers.json": f"{list(range(2, 42, 2))}\n",
}


def store_in(folder: Path) -> Store:
    return Store(folder / ".blackbox")


def build_repository(folder: Path) -> None:
    """Write the files, record their two experiments and state the claims, unless that is done already."""
    if (folder / "grader.py").exists() and store_in(folder).runs(limit=1):
        return
    if folder.exists() and (not folder.is_dir() or {entry.name for entry in folder.iterdir()} - {".blackbox"}):
        raise UsageError(f"{folder} is there already, and is not the demo's. Choose another with --dir.")
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in FILES.items():
        (folder / name).write_text(text)
    for path, merged in setup.plan_setup(folder, pre_commit=False, stop_hook=False).items():
        setup.write_setup_file(path, merged or "")
    gate = Gate(store_in(folder), "demo agent")
    with contextlib.chdir(folder):
        graded = _record_script("evaluate.py", gate.store)
        counted = _record_script("count.py", gate.store)
        accuracy = gate.claim("Three Newton steps get 60% of the square roots right.", graded, "results.json#accuracy")
        gate.claim("The test set has 20 examples.", counted, "counts.json#examples")
        typical = gate.claim("The test set is typical of real inputs.")
        verdict = gate.claim("Three steps are too few to ship.", on=[accuracy.id, typical.id])
        gate.ask(
            "Should the next experiment add steps, or start from a better guess?",
            ["add steps", "better guess"],
            [verdict.id],
        )


def _record_script(script: str, store: Store) -> str:
    """Record a Python script, with what it prints on standard error, and return the run's id."""
    return call_command(*start_recording_command([sys.executable, "-B", script], echo=2, store=store)).id


def set_grader(folder: Path, *, loose: bool) -> None:
    path = folder / "grader.py"
    old, new = (STRICT, LOOSE) if loose else (LOOSE, STRICT)
    path.write_text(read_text(path).replace(old, new), encoding="utf-8")
