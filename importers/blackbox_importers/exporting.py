"""Writing runs to a file: a bundle, or OpenTelemetry GenAI spans."""

from __future__ import annotations

import contextlib
import gzip
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import zstandard

from blackbox.store import Store, load
from blackbox.trace.content import dumps
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Summary, Trace
from blackbox_importers import bundles
from blackbox_importers.otel_export.spans import resource_spans

EXPORT_FORMATS = ("bundle", "otel")


def export(
    runs: Iterable[Summary | str], path: str | os.PathLike[str], *, format: str = "bundle", source: bool = False
) -> list[str]:
    """Write the runs to a file, or with `-` to standard output. Returns the ids of all that it holds.

    A bundle holds their forks and proofs too. Of their source it holds the cited lines, or with `source` all.
    A name that ends in `.gz` or `.zst` is compressed.
    """
    if format not in EXPORT_FORMATS:
        raise UsageError(f"{format!r} is no format. Use one of: {', '.join(EXPORT_FORMATS)}.")
    if source and format != "bundle":
        raise UsageError("Only a bundle can hold the source.")
    if isinstance(runs, Summary | str):
        runs = [runs]
    traces = list({trace.id: trace for trace in map(load, runs)}.values())
    if not traces:
        raise UsageError("Name the runs to export.")
    written: list[str] = []

    def note_ids(found: Iterable[Trace]) -> Iterator[Trace]:
        for trace in found:
            written.append(trace.id)
            yield trace

    if format == "bundle":
        found = note_ids(bundles.with_descendants(Store(traces[0].store), traces))
        lines: Iterable[bytes] = bundles.write_lines(found, source=source)
    else:
        lines = [dumps({"resourceSpans": list(map(resource_spans, note_ids(traces)))})]
    with replace_when_whole(path) as file:
        for line in lines:
            file.write(line + b"\n")
    return written


@contextlib.contextmanager
def replace_when_whole(given: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of an earlier one only once it is whole."""
    if os.fspath(given) == "-":
        yield sys.stdout.buffer
        return
    path = Path(given).expanduser()
    special = path.exists() and not path.is_file()  # a pipe or a device, which is written in place
    draft = path
    if not special:
        draft = path.with_name(f".{path.name[:100]}.{os.getpid()}")
    opener: Any = {".gz": gzip.open, ".zst": zstandard.open}.get(path.suffix, open)
    try:
        with opener(draft, "wb") as file:
            yield file
        if not special:
            draft.replace(path)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Nothing was changed.") from None
    finally:
        with contextlib.suppress(OSError):
            if not special:
                draft.unlink()
