"""Telling the kinds of file apart by their content."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from blackbox_importers.files import protobuf, streams, tables
from blackbox_importers.files.json_text import JsonReader
from blackbox_importers.files.limits import BrokenInput, NotUtf8, Record, UnknownFormat
from blackbox_importers.files.streams import ByteStream

_PREVIEW_BYTES = 4096
# Text holds none of these, whereas protobuf has some within its first few fields.
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")
_CONTROL_WITHIN = 256


def read_records(stream: ByteStream) -> Iterator[Record]:
    if not streams.is_framed(stream.peek(_PREVIEW_BYTES)):
        yield from _read_unframed(stream)
        return
    for frame, place in streams.read_frames(stream):
        try:
            yield from (Record(record.value, place) for record in _read_unframed(frame))
        except BrokenInput as broken:
            raise BrokenInput(broken.what, place) from None


def _read_unframed(stream: ByteStream) -> Iterator[Record]:
    start = stream.peek(_PREVIEW_BYTES)
    # This only tells the kind of file. None of it is imported.
    preview = start.decode(json.detect_encoding(start), "replace").replace("\ufeff", "")
    if start.startswith(b"PAR1"):
        yield from tables.read_parquet(stream)
    elif _CONTROL.search(preview[:_CONTROL_WITHIN]) or protobuf.EMPTY_FIRST_RESOURCE.match(start):
        yield from protobuf.read_resources(stream)
    elif preview.lstrip()[:1] in ("{", "[", ""):
        yield from JsonReader(streams.decode_stream(stream))
    else:
        try:
            yield from tables.read_csv(streams.decode_stream(stream))
        except NotUtf8 as error:
            if any(map(tables.is_header, preview.splitlines())):
                raise
            raise UnknownFormat(error.what) from None  # so that a folder may hold such a file beside its exports
