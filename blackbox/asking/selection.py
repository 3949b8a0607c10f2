"""The runs that a question is about, and the words that say which those are."""

from __future__ import annotations

import datetime as dt
from collections import Counter
from collections.abc import Callable

from blackbox.store import has_start_time
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Summary
from blackbox.trace.text import brief, count
from blackbox.trace.times import parse_time

_AGENTS_NAMED = 4


def outcome_of(run: Summary) -> str:
    """Return `passed`, `failed`, `not judged`, or for a run that has not ended, `running` or `held`."""
    if run.status in ("running", "held"):
        return run.status
    if run.passed:
        return "passed"
    if run.passed is False or run.status != "done":
        return "failed"
    return "not judged"


# For each `outcome`, what is said of the runs that have it, and which those are.
OUTCOMES: dict[str, tuple[str, Callable[[Summary], bool]]] = {
    "any": ("", lambda run: True),
    "failed": ("failed", lambda run: outcome_of(run) == "failed"),
    "passed": ("passed", lambda run: outcome_of(run) == "passed"),
    "not_failed": ("did not fail", lambda run: outcome_of(run) != "failed"),
    "not_passed": ("did not pass", lambda run: outcome_of(run) != "passed"),
    "not_judged": ("ended with no verdict", lambda run: outcome_of(run) == "not judged"),
    "error": ("ended in an error or a crash", lambda run: run.status in ("error", "crashed", "lost")),
    "stopped": ("were stopped", lambda run: run.status == "stopped"),
    "unfinished": ("did not finish", lambda run: run.status != "done"),
    "running": ("are still running", lambda run: run.status == "running"),
    "held": ("are held for a decision", lambda run: run.status == "held"),
}


class Selection:
    """The runs of an agent and a period (`among`), and those of them that have an outcome (`runs`), newest first."""

    def __init__(
        self,
        runs: list[Summary],
        since: str = "",
        until: str = "",
        agent: str = "",
        outcome: str = "any",
        latest: str = "",
    ) -> None:
        if outcome not in OUTCOMES:
            raise UsageError(f"`outcome` is one of {', '.join(OUTCOMES)}.")
        self.outcome = outcome
        # What was left out, and why.
        self.notes: list[str] = []
        # The words that follow "runs" to say which, as in " of billing since 2026-12-24 18:00".
        self.scope = ""
        listed = self._of_agent(runs, agent)
        originals = sorted((run for run in listed if not run.parent), key=lambda run: -run.started_at)
        if len(originals) < len(listed):
            self.notes.append("Forks and the trials of a diagnosis are not counted.")
        if outcome == "error":
            self.notes.append("A run that went on after a tool's error, or only failed its check, is not counted.")
        self.among = self._in_period(originals, since, until)
        if latest:
            self.among = self.among[: whole_number("latest", latest)]
        self._is_latest = bool(latest)
        self.runs = list(filter(OUTCOMES[outcome][1], self.among))

    def describe(self) -> str:
        """Return the selected runs as a noun phrase, as in "the 3 runs of billing that failed"."""
        if self.outcome == "any":
            return self._describe_among()
        if self._is_latest:
            return f"the {len(self.runs):,} of {self._describe_among()} that {OUTCOMES[self.outcome][0]}"
        return f"the {count(len(self.runs), 'run')}{self.scope} that {OUTCOMES[self.outcome][0]}"

    def count_sentences(self) -> str:
        """Say how many runs were selected, and how the others ended."""
        if not self.among:
            return f"There are no runs{self.scope}."
        if self.outcome == "any" or len(self.among) == 1:
            latest = "The latest " if self._is_latest else ""
            return f"{latest}{count(len(self.among), 'run')}{self.scope}: {describe_outcomes(self.among)}."
        number = f"{len(self.runs):,}" if self.runs else "None"
        text = f"{number} of {self._describe_among()} {OUTCOMES[self.outcome][0]}."
        selected = set(self.runs)
        if others := [run for run in self.among if run not in selected]:
            text += f" The rest: {describe_outcomes(others)}."
        return text

    def _describe_among(self) -> str:
        latest = "latest " if self._is_latest else ""
        return f"the {latest}{count(len(self.among), 'run')}{self.scope}"

    def _of_agent(self, runs: list[Summary], agent: str) -> list[Summary]:
        """Keep the runs of the agent with this name or, if there is none, of those whose names hold it."""
        if not agent:
            return runs
        names = sorted({run.name for run in runs})
        wanted = normalize_name(agent)
        chosen = [name for name in names if name == agent]
        chosen = chosen or [name for name in names if wanted and wanted == normalize_name(name)]
        chosen = chosen or [name for name in names if wanted and wanted in normalize_name(name)]
        shown = [brief(name, 60) for name in chosen[:_AGENTS_NAMED]]
        if len(chosen) > _AGENTS_NAMED:
            shown.append(count(len(chosen) - _AGENTS_NAMED, "more agent"))
        self.scope = f" of {' and '.join(shown)}" if chosen else f" of an agent named like {brief(agent, 60)}"
        return [run for run in runs if run.name in chosen]

    def _in_period(self, runs: list[Summary], since: str, until: str) -> list[Summary]:
        if not (since or until):
            return runs
        kept = list(filter(has_start_time, runs))
        if untimed := len(runs) - len(kept):
            self.notes.append(f"Not counted: {count(untimed, 'run')} imported from logs with no times.")
        if since:
            start = parse_time(since)
            kept = [run for run in kept if run.started_at >= start]
            self.scope += f" {'from' if until else 'since'} {format_moment(start)}"
        if until:
            end = parse_time(until)
            kept = [run for run in kept if run.started_at < end]
            self.scope += f" {'to' if since else 'before'} {format_moment(end)}"
        if runs and not kept:
            self.notes.append(f"Over all time: {count(len(runs), 'run')}, {describe_outcomes(runs)}.")
        return kept


def describe_outcomes(runs: list[Summary]) -> str:
    """Count runs by how they ended, as in "2 passed, 1 failed"."""
    counts = Counter(map(outcome_of, runs))
    outcomes = ("passed", "failed", "not judged", "running", "held")
    return ", ".join(f"{counts[outcome]:,} {outcome}" for outcome in outcomes if counts[outcome])


def format_moment(moment: float) -> str:
    """Write a moment in local time, to the minute."""
    try:
        return dt.datetime.fromtimestamp(moment).isoformat(" ", "minutes")
    except (ValueError, OverflowError, OSError):
        raise UsageError("That time is too far off.") from None


def normalize_name(name: str) -> str:
    """Return a name's letters and digits, in one case."""
    return "".join(filter(str.isalnum, name.casefold()))


def whole_number(name: str, given: str) -> int:
    """Read an argument that counts runs."""
    if not (given.isdecimal() and len(given) < 10 and int(given)):
        raise UsageError(f"`{name}` is a whole number above 0.")
    return int(given)
