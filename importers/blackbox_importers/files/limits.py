"""How much a file may hold, and what is raised when it is too much or is broken."""

from __future__ import annotations

from typing import Any, NamedTuple

from blackbox.trace.content import MAX_DEPTH

MAX_RECORD = 256 << 20
# A compressed file may expand to `MAX_RECORD`, or to this many times its size if that is more.
MAX_EXPANSION = 500
CUT_SHORT = "it ends in the middle of a record"
NOT_JSON = "it is not valid JSON"
TOO_DEEP = f"a value is nested deeper than the limit of {MAX_DEPTH} levels"
# A key that marks each object which a cut left unfinished.
CUT = "\0cut"


class BrokenInput(Exception):
    """What is wrong with the input, and where."""

    def __init__(self, what: str, place: str = "") -> None:
        super().__init__(what)
        self.what = what
        self.place = place
        # How many lines come after it.
        self.lines_after = 0


class UnknownFormat(BrokenInput):
    """The file is of no kind that is read here."""


class NotUtf8(BrokenInput):
    def __init__(self) -> None:
        super().__init__("it is not UTF-8 text. Save it as UTF-8")


class RecordTooLarge(BrokenInput):
    def __init__(self, place: str = "") -> None:
        super().__init__(f"a record is larger than the limit of {MAX_RECORD >> 20} MB", place)


class ExpandsTooFar(BrokenInput):
    """Compressed data grows past its limit."""


class Record(NamedTuple):
    value: Any
    place: str
    # Which top-level array it is an item of. 0 if it stands by itself.
    array: int = 0
