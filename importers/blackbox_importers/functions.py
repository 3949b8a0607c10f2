"""The public functions that import runs."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterable

from blackbox.trace.errors import say
from blackbox_importers.importing import File, Report, read_files
from blackbox_importers.intake import ImportedRun
from blackbox_importers.verdicts import Verdicts


def import_files(
    *files: File, kind: str | None = None, failed: bool = False, passed_key: str | None = None, name: str | None = None
) -> list[ImportedRun]:
    """Import files and folders. Without a `kind`, such as `otel`, `chat` or `codex`, the content decides.

    `passed_key` names the score, or the key of a chat log, that says whether a run passed. `name` is for the runs of
    chat logs and sessions. Raises `BrokenImport` after keeping whatever was whole.
    """
    return _print_notes_and_return(read_files(files, kind, Verdicts(failed, passed_key), name, None))


def pull_langfuse(
    *,
    trace_ids: Iterable[str] = (),
    since: dt.datetime | None = None,
    host: str | None = None,
    failed: bool = False,
    passed_key: str | None = None,
) -> list[ImportedRun]:
    """Import from a Langfuse server, with the address and keys in the same variables that its SDK reads."""
    from blackbox_importers.pulling import pull

    wanted = [trace_ids] if isinstance(trace_ids, str) else list(trace_ids)
    start = since.timestamp() if since else None
    return _print_notes_and_return(pull(wanted, start, host, Verdicts(failed, passed_key), None))


def _print_notes_and_return(report: Report) -> list[ImportedRun]:
    for note in report.notes:
        say(note)
    return report.or_raise()
