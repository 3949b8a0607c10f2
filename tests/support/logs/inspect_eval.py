"""An Inspect log as an `.eval` archive, whose members are in zstd."""

import json
import struct
import zlib

import zstandard

from support.logs import inspect_ai

FILE = "2026-03-02T09-00-00_builds.eval"
ZSTD = 93
records = inspect_ai.records


def archive(members, declared_size=None):
    """Return a ZIP of these names and JSON values. Python's own `zipfile` cannot write zstd before 3.14."""
    body = directory = b""
    for name, value in members:
        data = json.dumps(value).encode()
        half = len(data) // 2  # Inspect writes a large member in several frames
        packed = zstandard.compress(data[:half]) + zstandard.compress(data[half:])
        sizes = (len(packed), declared_size or len(data))
        entry = struct.pack("<HHHHHIIIHH", 20, 0, ZSTD, 0, 33, zlib.crc32(data), *sizes, len(name), 0)
        directory += b"PK\1\2\x14\0" + entry + struct.pack("<HHHII", 0, 0, 0, 0, len(body)) + name.encode()
        body += b"PK\3\4" + entry + name.encode() + packed
    end = struct.pack("<HHHHIIH", 0, 0, len(members), len(members), len(directory), len(body), 0)
    return body + directory + b"PK\5\6" + end


def save(records, story):
    header = inspect_ai.header(story)
    return archive(
        [
            ("_journal/start.json", {key: header[key] for key in ("version", "eval", "plan")}),
            ("samples/1_epoch_1.json", inspect_ai.sample(records, story)),
            ("summaries.json", [{"id": 1, "epoch": 1}]),
            ("header.json", header),
        ]
    )
