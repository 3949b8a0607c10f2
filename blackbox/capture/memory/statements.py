"""The little that has to be known of an SQL statement: whether it reads or writes, and the names in it."""

from __future__ import annotations

import functools
import hashlib
import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from blackbox.trace import values
from blackbox.trace.content import dumps

_TOKEN = re.compile(
    r"""(?P<comment>--[^\n]*|/\*.*?\*/)|'(?:[^']|'')*'"""
    r"""|(?P<name>"(?:[^"]|"")*"|`[^`]*`|\[[^\]]*\]|[^\W\d][\w$]*)|[:@$]\w+|\?\d*|\S""",
    re.DOTALL,
)
_BOOKKEEPING = re.compile(r"\w*migrations|(?:alembic|schema|db)_versions?", re.IGNORECASE)
_INSERT = re.compile(r"\s*INSERT\s+INTO\s+[\"`]?(?P<table>\w+)[\"`]?\s*\((?P<columns>[^()]*)\)\s*VALUES\s*\(", re.I)
_SEVERAL_ROWS = re.compile(r"\)\s*,\s*\(|\bCONFLICT\b", re.IGNORECASE)
_MAY_OVERWRITE = re.compile(
    r"\s*(?:INSERT(?:\s+OR\s+\w+)?|REPLACE)\s+INTO\s+(?:main\.)?[\"`\[]?(?P<table>\w+)[\"`\]]?(?:\s+AS\s+\w+)?\s*"
    r"(?:\((?P<columns>[^()]*)\))?\s*(?P<rows>(?:VALUES|SELECT)\b.*?)(?:\bON\s+CONFLICT\b.*|\bRETURNING\b.*|;\s*)?",
    re.IGNORECASE | re.DOTALL,
)
_WRITES = {"insert", "replace", "update", "delete"}


@dataclass(frozen=True)
class Statement:
    sql: str
    # In lower case: `select`, `insert`, `create` and so on. That of a WITH is the verb that follows its tables.
    verb: str
    # Every name and keyword in it, in lower case.
    words: frozenset[str]
    # Those that a bracket follows.
    functions: frozenset[str]
    has_star: bool
    # Where the list of tables of a WITH begins.
    tables_start: int | None
    # Where its own WHERE clause begins and ends.
    condition: tuple[int, int] | None
    # The number of `?` before that clause.
    marks_before_condition: int

    @property
    def reads(self) -> bool:
        return self.verb == "select"

    @property
    def writes(self) -> bool:
        return self.verb in _WRITES

    @property
    def is_about_schema(self) -> bool:
        """Say whether it asks which tables there are, or keeps count of migrations. A re-run has today's schema."""
        return any(word.startswith(("sqlite_", "pragma_")) or is_bookkeeping(word) for word in self.words)

    @property
    def single_insert(self) -> re.Match[str] | None:
        """Return the parts of an INSERT that names its columns and adds one row, if this is one."""
        return None if _SEVERAL_ROWS.search(self.sql) else _INSERT.match(self.sql)

    @property
    def replaces(self) -> bool:
        return self.verb == "replace" or (self.verb == "insert" and "replace" in self.words - self.functions)

    @property
    def overwriting_insert(self) -> re.Match[str] | None:
        """Return the parts of an INSERT that may update or replace a row which is there, if this is one."""
        return _MAY_OVERWRITE.fullmatch(self.sql) if self.replaces or {"conflict", "update"} <= self.words else None

    def names(self, column: str) -> bool:
        return self.has_star or column.lower() in self.words


@functools.lru_cache(maxsize=512)
def parse(sql: str) -> Statement:
    tokens = [token for token in _TOKEN.finditer(sql) if not token["comment"]]
    texts = [token.group().lower() for token in tokens]
    # By keyword, where it first stands outside all brackets.
    outermost: dict[str, int] = {}
    depth = 0
    for index, text in enumerate(texts):
        depth += (text == "(") - (text == ")")
        if depth == 0:
            outermost.setdefault(text, index)

    verb, tables_start = next(iter(texts), ""), None
    if verb == "with" and len(texts) > 1:
        verb = next((word for word in outermost if word == "select" or word in _WRITES), "")
        tables_start = tokens[texts[1] == "recursive"].end()
    condition, marks = None, 0
    if "where" in outermost:
        end = tokens[outermost["returning"]].start() if "returning" in outermost else len(sql)
        condition = (tokens[outermost["where"]].start(), end)
        marks = texts[: outermost["where"]].count("?")
    pairs = list(itertools.pairwise(texts))
    return Statement(
        sql,
        verb,
        frozenset(_unquoted(token["name"]).lower() for token in tokens if token["name"]),
        frozenset(before for before, after in pairs if after == "("),
        any(after == "*" and before in ("select", "distinct", "all", ",", ".") for before, after in pairs),
        tables_start,
        condition,
        marks,
    )


def names_in(columns: str) -> list[str]:
    return [_unquoted(token["name"]).lower() for token in _TOKEN.finditer(columns) if token["name"]]


def count_marks(sql: str) -> int:
    return sum(token.group() == "?" for token in _TOKEN.finditer(sql))


def is_bookkeeping(table: str) -> bool:
    return _BOOKKEEPING.fullmatch(table) is not None


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if name[0] in '"`[' else name


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def encode_parameters(parameters: Any) -> Any:
    if isinstance(parameters, Mapping):
        return {str(name): _encode(value) for name, value in parameters.items()}
    return [_encode(value) for value in parameters]


def _encode(value: Any) -> Any:
    return values.encode(bytes(value) if isinstance(value, memoryview) else value)


class Writes:
    """A fingerprint of the writes that a run has made to a database so far, in whatever order."""

    def __init__(self) -> None:
        self._sum = 0

    def add(self, sql: str, parameters: Any) -> None:
        """Count in a statement, with its encoded parameters."""
        self._sum += int.from_bytes(hashlib.blake2b(dumps([sql, parameters]), digest_size=4).digest())

    @property
    def fingerprint(self) -> int:
        return self._sum
