"""How much a file may hold, and what is raised when it is too much or is broken."""

from __future__ import annotations

from typing import Any, NamedTuple

from blackbox.trace.content import MAX_DEPTH

MAX_RECORD = 256 << 20
# A compressed file may expand to `MAX_RECORD`, or to this many times its size if that is more.
MAX_EXPANSION = 500
TOO_LARGE = f"a record is larger than the limit of {MAX_RECORD >> 20} MB"
TOO_DEEP = f"a value is nested deeper than the limit of {MAX_DEPTH} levels"
# A key that marks each object which a cut left unfinished.
CUT = "\0cut"


class Broken(Exception):
    """What is wrong, and where."""

    def __init__(self, what: str, place: str = "") -> None:
        super().__init__(what)
        self.what = what
        self.place = place
        # How many lines come after it.
        self.rest = 0


class Unknown(Broken):
    """The file is of no kind that is read here."""


class Record(NamedTuple):
    value: Any
    place: str
    # Which top-level array it is an item of. 0 if it stands by itself.
    array: int = 0
