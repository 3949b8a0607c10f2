"""Importing files, folders and standard input."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from blackbox.store import Store
from blackbox.trace.errors import UsageError
from blackbox.trace.text import count
from blackbox_importers.files import streams
from blackbox_importers.files.limits import Broken, Unknown
from blackbox_importers.files.records import records
from blackbox_importers.intake import ImportedRun, Intake
from blackbox_importers.reading import Reading, WrongKind
from blackbox_importers.verdicts import Verdicts

KINDS = ("otel", "langfuse", "chat")
File = str | os.PathLike[str]
# What is being done, how much of it is done, and how much there is if that is known.
Progress = Callable[[str, int, int | None], None]


class BrokenImport(UsageError):
    """Some of the input could not be read. `runs` are those that were kept."""

    def __init__(self, message: str, runs: list[ImportedRun]) -> None:
        super().__init__(message)
        self.runs = runs


@dataclass
class Report:
    runs: list[ImportedRun] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def or_raise(self) -> list[ImportedRun]:
        if self.problems:
            raise BrokenImport(" ".join(self.problems), self.runs)
        return self.runs


def read_files(
    given: Iterable[File], kind: str | None, verdicts: Verdicts, name: str | None, progress: Progress | None
) -> Report:
    if kind not in (None, *KINDS):
        raise UsageError(f"{kind!r} is no kind of export. Use one of: {', '.join(KINDS)}.")
    files = dict(_files(given))
    intake, report = Intake(Store(), verdicts), Report()
    total, done = None if "-" in files else sum(map(os.path.getsize, files)) or None, 0

    def advance(size: int) -> None:
        nonlocal done
        done += size
        if progress:
            progress("reading", done, total)

    readings: dict[str, Reading] = {}
    breaks: dict[str, Broken] = {}
    with _without_collector():
        for path, named in files.items():
            title = name or ("chat" if path == "-" else Path(path).name.partition(".")[0] or "chat")
            readings[path] = reading = Reading(intake, title.encode(errors="replace").decode(), kind)
            try:
                with _open(path) as file:
                    reading.read(records(streams.opened(file, advance)))
            except OSError as error:
                breaks[path] = Unknown(f"it cannot be read: {error.strerror}") if named else Broken(str(error.strerror))
            except Broken as broken:
                if named or not isinstance(broken, Unknown | WrongKind):
                    breaks[path] = broken
        unfinished = {trace for path in breaks for trace in readings[path].unfinished()}
        for path in readings.keys() - breaks.keys():  # another file has all of it
            unfinished -= {trace for trace, rooted in readings[path].traces.items() if rooted}
        built = intake.build(unfinished, progress and (lambda now, all: progress("building runs", now, all)))
    report.runs = list(intake.runs.values())
    for path, reading in readings.items():
        shown, made = "Standard input" if path == "-" else path, reading.runs + len(built & reading.traces.keys())
        if reading.paged and len(readings) == 1:
            report.notes.append(f"{shown} is one page of several, so its runs may lack steps. Import the others too.")
        if path in breaks:
            report.problems.append(_break(shown, breaks[path], reading, made, unfinished))
        elif not made and not (report.runs and not reading.traces and reading.known):
            refused = files[path] and not reading.known
            (report.problems if refused or not report.runs else report.notes).append(f"{shown}: {reading.contents()}.")
    if len(report.problems) > 5:
        report.problems[5:] = [f"And {count(len(report.problems) - 5, 'more file')}."]
    return conclude(report, verdicts, len({t for r in readings.values() for t in r.traces} - built - unfinished))


def conclude(report: Report, verdicts: Verdicts, empty: int) -> Report:
    if empty and report.runs:
        report.notes.append(f"{count(empty, 'trace')} held no model or tool call, and made no run.")
    if verdicts.rule and report.runs and not verdicts.decided:
        seen = f"They have: {', '.join(verdicts.seen)}." if verdicts.seen else "They have no scores or other keys."
        report.problems.append(f"`{verdicts.rule}` decides none of the runs, so they are kept unmarked. {seen}")
    elif verdicts.rule and (undecided := len(report.runs) - verdicts.decided) > 0:
        report.notes.append(f"`{verdicts.rule}` leaves {count(undecided, 'run')} unmarked.")
    return report


def _break(shown: str, broken: Broken, reading: Reading, made: int, unfinished: set[str]) -> str:
    told = f"{shown}{', ' if broken.place else ''}{broken.place}: {broken.what}."
    if isinstance(broken, Unknown | WrongKind):
        return f"{shown}: {broken.what}."
    lost = len(reading.unfinished() & unfinished) + reading.unfinished_conversations
    rest = [count(lost, "unfinished trace")] * bool(lost) + [count(broken.rest, "later line")] * bool(broken.rest)
    kept = f"Kept {count(made, 'whole trace')} from before it" if made else "Nothing whole comes before it"
    return f"{told} {kept}{'; left out ' + ' and '.join(rest) if rest else ''}."


def _files(given: Iterable[File]) -> Iterator[tuple[str, bool]]:
    """Each with whether it was named. A folder may hold files of other kinds too."""
    paths = [os.path.expanduser(os.fspath(path)) for path in given]
    if not paths:
        raise UsageError("Name a file or a folder to import, or - for standard input.")
    for path in paths:
        if os.path.isdir(path):
            inside = [one for one in sorted(Path(path).rglob("*")) if one.is_file()]
            visible = [one for one in inside if not any(part[0] == "." for part in one.relative_to(path).parts)]
            if not visible:
                raise UsageError(f"The folder {path} holds no files.")
            yield from ((str(one), False) for one in visible)
        elif path == "-" or os.path.exists(path):
            yield path, True
        else:
            raise UsageError(f"There is no file or folder {path}. Check the path.")


def _open(path: str) -> contextlib.AbstractContextManager[IO[bytes]]:
    return contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb")


@contextlib.contextmanager
def _without_collector() -> Iterator[None]:
    """Millions of small objects would have the cycle collector go over all that is held, again and again."""
    thresholds = gc.get_threshold()
    gc.set_threshold(50_000, 20, 100)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
