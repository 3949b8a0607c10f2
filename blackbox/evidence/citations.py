"""What a citation names, and whether the run really wrote it.

`FILE#FIELD` is a field of a file that the run wrote. `step:3#result.total` is one of a step's output, and
`output#total` one of the run's.
"""

from __future__ import annotations

import csv
import io
import operator
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from blackbox.config.files import decode
from blackbox.source.project import Disk
from blackbox.trace.content import dumps, loads, parsed
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace
from blackbox.trace.text import brief

_PAIR = re.compile(r"(\w[\w./-]*(?: \w+)*?) *[:=] *([^\s,;]+)")
_NUMBER = re.compile(r"(?<![\w.])(-?\d[\d,]*\.\d+|-?\d+(?= ?%))( ?%)?(?!\.?\w)")
_BOUNDS = (
    (r">=?|≥|\b(?:above|over|exceeds?|at least|(?:more|greater|higher) than)", operator.ge),
    (r"<=?|≤|\b(?:below|under|at most|(?:less|fewer|lower) than)", operator.le),
)
_LOOSELY = re.compile(r"(?:~|\b(?:than|within|about|around|roughly|nearly|beats?|by|from)) *[$€£]?$", re.I)


def resolve(trace: Trace, cite: str, disk: Disk) -> dict[str, Any]:
    """The `cite` as it is stored, its `value`, and for a file its path in the project and its `hash`."""
    source, _, field = cite.rpartition("#") if "#" in cite else (cite, "", "")
    step = re.fullmatch(r"(?:step[: ]?)?(\d+)", source)
    if step or source in ("output", ""):
        whole = trace.step(int(step[1])).plain_output if step else trace.plain_output
        if step and trace.step(int(step[1])).altered in ("output", "simulated"):
            raise UsageError(f"The output of step {step[1]} was put there by a change or a stub, so it is no evidence.")
        if (
            isinstance(whole, dict)
            and step
            and "result" in whole
            and field.partition(".")[0].partition("[")[0] != "result"
        ):
            whole = whole["result"]
        return {
            "cite": cite,
            "value": _field(
                _document(whole, "") if isinstance(whole, str) and field else whole, field, source or "output"
            ),
        }
    ground = trace.ground or {"wrote": {}}
    root = disk.root(ground) if trace.ground else "."
    names = (
        Path(os.path.relpath(os.path.realpath(source), os.path.realpath(root))).as_posix(),
        Path(source).as_posix(),
    )
    path = next((name for name in names if name in ground["wrote"]), None)
    if path is None:
        wrote = ", ".join(list(ground["wrote"])[:8]) or "no file that Blackbox saw; name one with `record --output`"
        raise UsageError(f"Run {trace.id} did not write {source}. It wrote {wrote}.")
    written: dict[str, Any] = ground["wrote"][path]
    place = f"{root}/{path}"
    if disk.hash(place) != written["hash"]:
        raise UsageError(
            f"{path} {'has been edited' if disk.hash(place) else 'is gone'} since run {trace.id} wrote it."
        )
    value = read(place, field, written["after"])
    return {"cite": f"{path}#{field}".removesuffix("#"), "value": value, "file": path, "field": field} | written


def read(path: str, field: str, after: int = 0) -> Any:
    """Of a file that the run added to, only its own part counts, under the file's headings."""
    data, suffix = Path(path).read_bytes(), Path(path).suffix.lower()
    headings = data.partition(b"\n")[0] + b"\n" if after and suffix in (".csv", ".tsv") else b""
    text = decode(headings + data[after:], os.path.basename(path))
    return _field(_document(text, suffix), field, os.path.basename(path)) if field else brief(text, 2000)


def _document(text: str, suffix: str) -> Any:
    import yaml

    try:
        if suffix in (".csv", ".tsv"):
            return _rows(text)
        if suffix in (".toml", ".yaml", ".yml"):
            return loads(dumps(tomllib.loads(text) if suffix == ".toml" else yaml.safe_load(text)))
    except (ValueError, TypeError, csv.Error, yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"The cited file is not valid {suffix[1:].upper()}: {brief(str(error), 120)}") from None
    if (whole := parsed(text)) is not text:
        return whole
    objects = [one for one in map(parsed, text.splitlines()) if isinstance(one, dict)]
    pairs = [pair for line in text.splitlines() for pair in _PAIR.findall(line[:1000])]
    return objects or {name: _scalar(value) for key, value in pairs for name in (key.split()[-1], key)}


def _rows(text: str) -> list[dict[str, Any]]:
    text = re.sub(r"\A(?:(?:# .*|sep=.|\s*)\n)+", "", text)
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    rows = csv.DictReader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)

    def cell(typed: str) -> Any:
        return _scalar(typed.replace(",", ".") if delimiter == ";" and re.fullmatch(r"-?\d+,\d+", typed) else typed)

    filled = (row for row in rows if any(row.values()))
    return [{str(key).strip(): cell(typed or "") for key, typed in row.items() if key} for row in filled]


def _scalar(text: str) -> Any:
    try:
        return loads(text.strip().rstrip(".")) if re.match(r" *(?:-?\d|true|false)", text) else text.strip()
    except ValueError:
        return text.strip()


def _field(value: Any, field: str, source: str) -> Any:
    """In a list, a name means the last row that has it."""
    if isinstance(value, dict) and field in value:
        return value[field]
    for part in filter(None, field.split("/") if field.startswith("/") else re.split(r"[.\[\]]", field)):
        value = parsed(value)
        if isinstance(value, list) and re.fullmatch(r"-?\d{1,9}", part) and -len(value) <= int(part) < len(value):
            value = value[int(part)]
            continue
        rows = [row for row in (reversed(value) if isinstance(value, list) else [value]) if isinstance(row, dict)]
        if not any(part in row for row in rows):
            part = next((key for row in rows for key in row if key.lower() == part.lower()), part)
        if (row := next((row for row in rows if part in row), None)) is None:
            has = f" There it has: {brief(', '.join(map(str, rows[0])), 200)}." if rows and rows[0] else ""
            raise UsageError(f"{source} has no field `{field}`.{has}")
        value = row[part]
    return value


def contradiction(text: str, value: Any) -> str | None:
    """A figure in the text, if the cited number fits none of them: rounded, in percent, or as a bound."""
    stated = list(_NUMBER.finditer(text))
    if type(value) not in (int, float) or not stated or re.search(rf"(?<![\d.]){re.escape(str(value))}(?!\.?\d)", text):
        return None
    for found in stated:
        figure, percent, before = *found.groups(), text[: found.start()]
        number, half = float(figure.replace(",", "")), 0.5000001 * 10.0 ** -len(figure.partition(".")[2])
        scaled = [value * scale for scale in ((1, 100) if percent and abs(value) <= 1 else (1,))]
        bound = next((holds for words, holds in _BOUNDS if re.search(f"(?:{words}) *[$€£]?$", before, re.I)), None)
        if bound and not re.search(r"\b(?:not?|never|by)\b|n't", before, re.I):
            if bound(scaled[-1], number):
                return None
        elif bound or _LOOSELY.search(before) or any(abs(one - number) <= half for one in scaled):
            return None
    return stated[0][0]
