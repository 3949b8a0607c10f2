"""Telling the kinds of file apart by their content."""

from __future__ import annotations

from collections.abc import Iterator

from blackbox_importers.files import protobuf, streams, texts
from blackbox_importers.files.limits import Broken, Record
from blackbox_importers.files.streams import Bytes


def records(stream: Bytes, *, framed: bool = True) -> Iterator[Record]:
    start = stream.peek(4096)
    if framed and streams.is_framed(start):
        for frame, place in streams.frames(stream):
            try:
                yield from (Record(record.value, place) for record in records(frame, framed=False))
            except Broken as broken:
                raise Broken(broken.what, place) from None
    elif start.startswith(b"PAR1"):
        yield from streams.parquet(stream)
    elif (encoding := streams.encoding_of(start)) is None:
        yield from protobuf.resources(stream)
    elif start.decode(encoding, "ignore").replace("\ufeff", "").lstrip()[:1] in ("{", "[", ""):
        yield from texts.Json(texts.decoded(stream, encoding))
    else:  # a spreadsheet may have saved it in the Windows code page
        yield from texts.table(texts.decoded(stream, encoding, "blackbox-cp1252" if "8" in encoding else "strict"))
