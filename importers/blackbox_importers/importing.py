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
from blackbox.trace.text import count, replace_surrogates
from blackbox_importers.files import streams
from blackbox_importers.files.limits import NOT_JSON, BrokenInput, UnknownFormat
from blackbox_importers.intake import ImportedRun, TraceIntake
from blackbox_importers.readers import load_readers
from blackbox_importers.readers.interface import LogFile, Reader
from blackbox_importers.reading import RecordReader, WrongKind
from blackbox_importers.recognising import Opening
from blackbox_importers.verdicts import Verdicts

FILE_KINDS = ("otel", "langfuse", "chat")
File = str | os.PathLike[str]
# What is being done, how much of it is done, and how much there is if that is known.
Progress = Callable[[str, int, int | None], None]
_PROBLEMS_SHOWN = 5
_BYTES_WORTH_SHARING = 2 << 20


class BrokenImport(UsageError):
    """Some of the input could not be read. `runs` are those that were kept."""

    def __init__(self, message: str, runs: list[ImportedRun]) -> None:
        super().__init__(message)
        self.runs = runs


@dataclass
class Report:
    """What an import made, and what its user should be told."""

    runs: list[ImportedRun] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def or_raise(self) -> list[ImportedRun]:
        """Return the runs, or raise `BrokenImport` if there were problems."""
        if self.problems:
            raise BrokenImport(" ".join(self.problems), self.runs)
        return self.runs


@dataclass
class _InputFile:
    """One file of an import, and how reading it went."""

    path: str
    # False for a file that was found in a folder, which may hold files of other kinds too.
    named: bool
    reader: RecordReader
    broken: BrokenInput | None = None

    @property
    def label(self) -> str:
        return "Standard input" if self.path == "-" else self.path

    @property
    def is_foreign(self) -> bool:
        """Whether it only lies in the folder, and is no log of the kind that was asked for."""
        return not self.named and isinstance(self.broken, UnknownFormat | WrongKind)

    def read(self, readers: list[Reader], name: str | None, advance: Callable[[int], None]) -> None:
        try:
            with _open(self.path) as file:
                self._read_stream(streams.open_stream(file, advance), readers, name)
        except OSError as error:
            if self.named:
                self.broken = UnknownFormat(f"it cannot be read: {error.strerror}")
            else:
                self.broken = BrokenInput(str(error.strerror))
        except BrokenInput as broken:
            self.broken = broken

    def _read_stream(self, stream: streams.ByteStream, readers: list[Reader], name: str | None) -> None:
        opening = Opening(stream)
        if reader := opening.find_reader(readers):
            path = None if self.path == "-" else Path(self.path)
            self.reader.read_log(reader, LogFile(path, stream, opening.records()), name)
            return
        try:
            self.reader.read(opening.records())
        except UnknownFormat as unknown:
            raise UnknownFormat(f"{unknown.what}. {opening.describe_nearest(readers)}") from None
        except BrokenInput as broken:
            # Settings with comments, or text that starts with a bracket, lie in many a folder.
            is_syntax = broken.what.startswith(NOT_JSON)
            if is_syntax and not (self.named or self.reader.known or opening.is_near_to_any(readers)):
                raise UnknownFormat(broken.what) from None
            raise
        if not self.reader.known:
            raise UnknownFormat(f"{opening.describe_unknown()}. {opening.describe_nearest(readers)}")


def file_kinds() -> list[str]:
    """Return the words that may stand before the files, to say what they are."""
    readers, _ = load_readers()
    return _kinds_with(readers)


def _kinds_with(readers: list[Reader]) -> list[str]:
    return [*FILE_KINDS, *(reader.name for reader in readers)]


def read_files(
    given: Iterable[File],
    kind: str | None,
    verdicts: Verdicts,
    name: str | None,
    progress: Progress | None,
    *,
    may_fork: bool = False,
) -> Report:
    """Import files and folders. What is wrong inside a file goes in the report, and what was whole is kept.

    With `may_fork`, a large import is shared with other processes. That is for a caller whose process is its own.
    """
    readers, load_notes = load_readers()
    if kind and kind not in (kinds := _kinds_with(readers)):
        raise UsageError(f"{kind!r} is no kind of export. Use one of: {', '.join(kinds)}.")
    files = dict(_list_files(given))
    intake = TraceIntake(Store(), verdicts)
    inputs = []
    for path, named in files.items():
        origin = "" if path == "-" else os.path.realpath(path)
        reader = RecordReader(intake, _chat_name(path, name), kind, origin)
        inputs.append(_InputFile(path, named, reader))
    total_bytes = None
    if "-" not in files:
        total_bytes = sum(map(os.path.getsize, files)) or None
    bytes_read = 0

    def advance_reading(size: int) -> None:
        nonlocal bytes_read
        bytes_read += size
        if progress:
            progress("reading", bytes_read, total_bytes)

    def advance_building(done: int, total: int) -> None:
        if progress:
            progress("building runs", done, total)

    is_shared = may_fork and (total_bytes or 0) >= _BYTES_WORTH_SHARING
    with _rare_garbage_collection(), intake.workers.forked() if is_shared else contextlib.nullcontext():
        for file in inputs:
            file.read(readers, name, advance_reading)
        unfinished = _unfinished_traces(inputs)
        built = intake.build(unfinished, advance_building)
    report = Report(runs=list(intake.runs.values()), notes=load_notes)
    _report_foreign([file for file in inputs if file.is_foreign], report)
    for file in inputs:
        if file.is_foreign:
            continue
        if file.reader.paged and len(inputs) == 1:
            report.notes.append(
                f"{file.label} is one page of several, so its runs may lack steps. Import the others too."
            )
        for run in filter(None, map(intake.older_copies.get, file.reader.runs)):
            report.notes.append(f"{file.label} adds nothing: run {run} has all of its steps, from another copy.")
        _report_on(file, report, built, unfinished)
    if len(report.problems) > _PROBLEMS_SHOWN:
        report.problems[_PROBLEMS_SHOWN:] = [f"And {count(len(report.problems) - _PROBLEMS_SHOWN, 'more file')}."]
    traces = {trace for file in inputs for trace in file.reader.traces}
    return add_final_notes(report, verdicts, len(traces - built - unfinished))


def _chat_name(path: str, name: str | None) -> str:
    """Return the name for the runs of a chat log: the one given, or else the file's."""
    if not name and path != "-":
        name = Path(path).name.partition(".")[0]
    return replace_surrogates(name or "chat")


def _unfinished_traces(inputs: list[_InputFile]) -> set[str]:
    """Return the traces that a broken file may have lost spans of, unless another file has all of them."""
    unfinished: set[str] = set()
    complete: set[str] = set()
    for file in inputs:
        if file.broken:
            unfinished |= file.reader.unfinished()
        else:
            complete.update(trace for trace, has_root in file.reader.traces.items() if has_root)
    return unfinished - complete


def _report_on(file: _InputFile, report: Report, built: set[str], unfinished: set[str]) -> None:
    """Say why a file was broken or gave no run."""
    reader = file.reader
    made = len(reader.runs) + len(built & reader.traces.keys())
    # Log records and scores make no run, but add to those of other files.
    adds_to_others = report.runs and reader.known and not reader.traces
    if file.broken:
        report.problems.append(_describe_break(file, file.broken, made, unfinished))
    elif not made and not adds_to_others:
        message = f"{file.label}: {reader.describe_contents()}."
        if report.runs:
            report.notes.append(message)
        else:
            report.problems.append(message)
    if reader.known and reader.lost:
        report.notes.append(
            f"{file.label}: these may be calls, and are in no run: {'; '.join(reader.lost.describe())}."
        )
    if reader.known and reader.skipped:
        report.notes.append(f"{file.label}: skipped {'; '.join(reader.skipped.describe())}.")


def _report_foreign(files: list[_InputFile], report: Report) -> None:
    """Name the files of a folder that are no logs, or say of each why not if the folder gave nothing."""
    if not report.runs:
        report.problems += [f"{file.label}: {file.broken.what}." for file in files if file.broken]
    elif files:
        names = ", ".join(file.label for file in files[:_PROBLEMS_SHOWN])
        if len(files) > _PROBLEMS_SHOWN:
            names += ", …"
        report.notes.append(f"Skipped {count(len(files), 'file')} of no known format, or of another kind: {names}")


def add_final_notes(report: Report, verdicts: Verdicts, empty: int) -> Report:
    """Note which runs are incomplete, how many traces were `empty`, and how many runs were left unmarked."""
    report.notes[:0] = [
        f"Run {run.id} is incomplete. Left out: {'; '.join(run.left_out)}." for run in report.runs if run.left_out
    ]
    if empty and report.runs:
        report.notes.append(f"{count(empty, 'trace')} held no model or tool call, and made no run.")
    if verdicts.rule and report.runs and not verdicts.decided:
        seen = "They have no scores or other keys."
        if verdicts.seen:
            seen = f"They have: {', '.join(verdicts.seen)}."
        report.problems.append(f"`{verdicts.rule}` decides none of the runs, so they are kept unmarked. {seen}")
    elif verdicts.rule and (undecided := len(report.runs) - verdicts.decided) > 0:
        report.notes.append(f"`{verdicts.rule}` leaves {count(undecided, 'run')} unmarked.")
    elif not verdicts.rule and verdicts.seen and not verdicts.decided and report.runs:
        report.notes.append(f"To say which score decides the outcome, give --score: {', '.join(verdicts.seen)}.")
    return report


def _describe_break(file: _InputFile, broken: BrokenInput, made: int, unfinished: set[str]) -> str:
    if isinstance(broken, UnknownFormat | WrongKind):
        return f"{file.label}: {broken.what}."
    where = file.label
    if broken.place:
        where += f", {broken.place}"
    outcome = "Nothing whole comes before it"
    if made:
        outcome = f"Kept {count(made, 'whole trace')} from before it"
    if made and file.reader.found["broken off"]:
        outcome = f"Kept {count(made, 'run')} as far as that"
    left_out = []
    if lost := len(file.reader.unfinished() & unfinished) + file.reader.unfinished_conversations:
        left_out.append(count(lost, "unfinished trace"))
    if broken.lines_after:
        left_out.append(count(broken.lines_after, "later line"))
    if left_out:
        outcome += f"; left out {' and '.join(left_out)}"
    return f"{where}: {broken.what}. {outcome}."


def _list_files(given: Iterable[File]) -> Iterator[tuple[str, bool]]:
    """Yield each file, with whether it was named rather than found in a folder."""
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
    if path == "-":
        return contextlib.nullcontext(sys.stdin.buffer)
    return open(path, "rb")


@contextlib.contextmanager
def _rare_garbage_collection() -> Iterator[None]:
    """Run the cycle collector seldom: millions of small objects would have it go over all that is held, again and
    again.
    """
    thresholds = gc.get_threshold()
    gc.set_threshold(50_000, 20, 100)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
