"""The members of a ZIP archive, read within the limits on size. Members in zstd need Python 3.14's `zipfile`."""

from __future__ import annotations

import os
import struct
import zipfile
import zlib
from typing import IO

import zstandard

from blackbox_importers.files.limits import MAX_EXPANSION, MAX_RECORD, BrokenInput, ExpandsTooFar, RecordTooLarge

_SIGNATURE = b"PK\x03\x04"
# What stands before a member's data. It ends with the lengths of the name and of the extra field, which follow.
_LOCAL_HEADER = struct.Struct("<26xHH")
_ZSTD = 93
# What `zipfile` and its decompressors raise for damaged or encrypted data.
_DAMAGE = (zipfile.BadZipFile, zlib.error, zstandard.ZstdError, struct.error, EOFError, OSError, RuntimeError)


def first_member(start: bytes) -> str:
    """Return the name of the first member of the archive that starts so, or an empty text if it is no archive."""
    if not start.startswith(_SIGNATURE) or len(start) < _LOCAL_HEADER.size:
        return ""
    length, _ = _LOCAL_HEADER.unpack_from(start)
    return start[_LOCAL_HEADER.size :][:length].decode(errors="replace")


class Archive:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        try:
            self._zip = zipfile.ZipFile(file)
        except (*_DAMAGE, ValueError, OverflowError) as error:
            raise BrokenInput(f"the archive is cut or damaged ({error})") from None
        self._allowance = max(MAX_RECORD, MAX_EXPANSION * file.seek(0, os.SEEK_END))
        # An archive is updated by appending, so the last member of a name is the one that counts.
        self.names = list(dict.fromkeys(self._zip.namelist()))

    def read(self, name: str) -> bytes:
        """Return a member's content. No more is decompressed than its entry declares."""
        member = self._zip.getinfo(name)
        if member.file_size > MAX_RECORD:
            raise RecordTooLarge(name)
        self._allowance -= member.file_size
        if self._allowance < 0:
            raise ExpandsTooFar(
                f"it expands past the limit of {MAX_RECORD >> 20} MB and {MAX_EXPANSION} times its size", name
            )
        # `zipfile` sets no bound on what the other methods expand to.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, _ZSTD):
            raise BrokenInput("a member is compressed with neither deflate nor zstd", name)
        try:
            data = self._decompress(member)
        except (*_DAMAGE, ValueError, OverflowError) as error:
            raise BrokenInput(f"a member is cut or damaged ({error})", name) from None
        if zlib.crc32(data) != member.CRC:
            raise BrokenInput("a member does not match its checksum", name)
        return data

    def _decompress(self, member: zipfile.ZipInfo) -> bytes:
        if member.compress_type != _ZSTD:
            with self._zip.open(member) as file:
                return file.read(member.file_size)
        self._file.seek(member.header_offset)
        self._file.seek(sum(_LOCAL_HEADER.unpack(self._file.read(_LOCAL_HEADER.size))), os.SEEK_CUR)
        packed = self._file.read(min(member.compress_size, MAX_RECORD))
        with zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True) as frames:
            return frames.read(member.file_size)
