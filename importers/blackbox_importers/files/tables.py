"""Exports as tables: CSV and Parquet."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterator

from blackbox_importers.files.limits import MAX_RECORD, BrokenInput, Record, RecordTooLarge, UnknownFormat
from blackbox_importers.files.streams import CHUNK_BYTES, ByteStream

_HEADER = re.compile(r"^[^{]*?(?:(?:trace|project)[_ ]?id|request_metadata|run_type)", re.IGNORECASE)
# A title or notes may stand above the header.
_HEADER_WITHIN_LINES = 20
_SEPARATORS = ",;\t|"
_COLUMNS = """id name type input output metadata level model value usage timestamp bookmarked traceId traceName
    projectId sessionId observationId parentObservationId startTime endTime statusMessage stringValue providedModelName
    modelParameters usageDetails promptTokens completionTokens inputUsage outputUsage"""
_SPELLINGS = {name.lower(): name for name in _COLUMNS.split()}
_AFTER_LINE_FEED = re.compile(r"(?<=\n)")
_AFTER_ANY_ENDING = re.compile(r"(?<=\n)|(?<=\r)(?=[^\n])")


def is_header(line: str) -> bool:
    return _HEADER.search(line) is not None


def read_csv(chunks: Iterator[str]) -> Iterator[Record]:
    """Yield the rows under the header that names a trace id, with whichever separator that header uses."""
    lines = _split_lines(chunks)
    skipped, header = _find_header(lines)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))
    separator = max(_SEPARATORS, key=header.count)
    rows = csv.reader(itertools.chain([header], lines), delimiter=separator, strict=True, skipinitialspace=True)
    try:
        headings = [name.strip() for name in next(rows)]
        names = list(map(_exported_name, headings))
        needed = max(index for index, name in enumerate(names, 1) if name)
        for row in rows:
            place = f"line {rows.line_num + skipped:,}"
            cells = [cell.strip() for cell in row]
            if not any(cells) or cells == headings:
                continue
            if len(row) < needed or any(row[len(names) :]):
                raise BrokenInput(f"a row has {len(row)} cells where the header has {len(names)}", place)
            yield Record(dict(zip(names, row, strict=False)), place, array=1)
    except csv.Error as error:
        raise BrokenInput(f"it is not valid CSV: {error}", f"line {rows.line_num + skipped:,}") from None
    except BrokenInput as broken:
        broken.place = broken.place or f"line {rows.line_num + skipped + 1:,}"
        raise


def _find_header(lines: Iterator[str]) -> tuple[int, str]:
    """Read up to the header, and return how many lines came before it, and the header."""
    for skipped, line in enumerate(itertools.islice(lines, _HEADER_WITHIN_LINES)):
        if is_header(line):
            return skipped, line
    raise UnknownFormat("it is neither JSON, protobuf, nor a CSV export with a traceId column", "line 1")


def _split_lines(chunks: Iterator[str]) -> Iterator[str]:
    pending: list[str] = []
    for chunk in chunks:
        boundary = _AFTER_ANY_ENDING if "\r" in chunk else _AFTER_LINE_FEED
        *complete, rest = boundary.split(chunk)
        for line in complete:
            yield "".join([*pending, line])
            pending = []
        pending.append(rest)
        if len(pending) * CHUNK_BYTES > 2 * MAX_RECORD:
            raise RecordTooLarge
    yield "".join(pending)


def _exported_name(heading: str) -> str:
    """Return a column's name as it was exported, after someone has changed its case or spaced it out."""
    if "_" in heading and heading.islower():
        return heading
    return _SPELLINGS.get(re.sub("[_ ]", "", heading).lower(), heading)


def read_parquet(stream: ByteStream) -> Iterator[Record]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise BrokenInput("reading Parquet needs: pip install 'blackbox-debugger[parquet]'") from None
    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(b"".join(stream.chunks())))
        rows = (row for batch in file.iter_batches(256) for row in batch.to_pylist(maps_as_pydicts="lossy"))
        yield from (Record(row, f"row {number:,}", array=1) for number, row in enumerate(rows, 1))
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise BrokenInput(f"it is not valid Parquet ({error})") from None
