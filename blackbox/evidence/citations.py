"""What a citation names, and whether the run really wrote it.

`FILE#FIELD` is a field of a file that the run wrote. `step:3#result.total` is one of a step's output, and
`output#total` one of the run's.
"""

from __future__ import annotations

import csv
import io
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from blackbox.config.files import decode_text
from blackbox.source.project import Disk
from blackbox.trace.content import dumps, loads, parse_if_json
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.text import brief

# A value in a line of a log, as in `val loss: 0.31` or `accuracy=0.9`.
_KEY_AND_VALUE = re.compile(r"(\w[\w./-]*(?: \w+)*?) *[:=] *([^\s,;]+)")
_TABLES = (".csv", ".tsv")


def resolve_citation(trace: Trace, cite: str, disk: Disk) -> dict[str, Any]:
    """Return the `cite` as it is stored and its `value`. For a file, add its path in the project and its `hash`."""
    source, field = cite, ""
    if "#" in cite:
        source, _, field = cite.rpartition("#")
    if number := re.fullmatch(r"(?:step[: ]?)?(\d+)", source):
        output = _output_of(trace.step(int(number[1])), field)
    elif source in ("output", ""):
        output = trace.plain_output
    else:
        return _resolve_file(trace, source, field, disk)
    if field and isinstance(output, str):
        output = _parse_document(output, "")
    return {"cite": cite, "value": _find_field(output, field, source or "output")}


def _output_of(step: Step, field: str) -> Any:
    """Return what a field of the step is looked up in. The field may leave out a leading `result`."""
    if step.altered in ("output", "simulated"):
        raise UsageError(f"The output of step {step.number} was put there by a change or a stub, so it is no evidence.")
    output = step.plain_output
    if isinstance(output, dict) and "result" in output and re.split(r"[.\[]", field)[0] != "result":
        return output["result"]
    return output


def _resolve_file(trace: Trace, source: str, field: str, disk: Disk) -> dict[str, Any]:
    root = "."
    wrote: dict[str, dict[str, Any]] = {}
    if trace.ground:
        root, wrote = disk.root(trace.ground), trace.ground["wrote"]
    # The citation may start from the working folder or from the project's root.
    path = Path(os.path.relpath(os.path.realpath(source), os.path.realpath(root))).as_posix()
    if path not in wrote:
        path = Path(source).as_posix()
    if path not in wrote:
        names = ", ".join(list(wrote)[:8]) or "no file that Blackbox saw; name one with `record --output`"
        raise UsageError(f"Run {trace.id} did not write {source}. It wrote {names}.")
    written = wrote[path]
    current_hash = disk.hash(f"{root}/{path}")
    if current_hash != written["hash"]:
        raise UsageError(f"{path} {'has been edited' if current_hash else 'is gone'} since run {trace.id} wrote it.")
    value = read_field(f"{root}/{path}", field, written["after"])
    return {"cite": f"{path}#{field}".removesuffix("#"), "value": value, "file": path, "field": field} | written


def read_field(path: str, field: str, after: int = 0) -> Any:
    """Read a field of a file. Only the part `after` so many bytes counts, under the headings of a table."""
    file = Path(path)
    suffix = file.suffix.lower()
    data = file.read_bytes()
    headings = b""
    if after and suffix in _TABLES:
        headings = data.partition(b"\n")[0] + b"\n"
    text = decode_text(headings + data[after:], file.name)
    if not field:
        return brief(text, 2000)
    return _find_field(_parse_document(text, suffix), field, file.name)


def _parse_document(text: str, suffix: str) -> Any:
    """Parse text by its file's suffix, or else as JSON, JSON lines or a log of keys and values."""
    import yaml

    try:
        if suffix in _TABLES:
            return _parse_table(text)
        if suffix == ".toml":
            return loads(dumps(tomllib.loads(text)))
        if suffix in (".yaml", ".yml"):
            return loads(dumps(yaml.safe_load(text)))
    except (ValueError, TypeError, csv.Error, yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"The cited file is not valid {suffix[1:].upper()}: {brief(str(error), 120)}") from None
    if (whole := parse_if_json(text)) is not text:
        return whole
    if objects := [line for line in map(parse_if_json, text.splitlines()) if isinstance(line, dict)]:
        return objects
    values = {}
    for line in text.splitlines():
        for key, value in _KEY_AND_VALUE.findall(line[:1000]):
            values[key.split()[-1]] = values[key] = _parse_scalar(value)
    return values


def _parse_table(text: str) -> list[dict[str, Any]]:
    # Comments, blank lines and Excel's `sep=` line may come before the headings.
    text = re.sub(r"\A(?:(?:# .*|sep=.|\s*)\n)+", "", text)
    delimiter = max(",;\t", key=text.partition("\n")[0].count)

    def parse_cell(cell: str) -> Any:
        if delimiter == ";" and re.fullmatch(r"-?\d+,\d+", cell):
            cell = cell.replace(",", ".")
        return _parse_scalar(cell)

    return [
        {str(key).strip(): parse_cell(cell or "") for key, cell in row.items() if key}
        for row in csv.DictReader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        if any(row.values())
    ]


def _parse_scalar(text: str) -> Any:
    if re.match(r" *(?:-?\d|true|false)", text):
        try:
            return loads(text.strip().rstrip("."))
        except ValueError:
            pass
    return text.strip()


def _find_field(value: Any, field: str, source: str) -> Any:
    """Follow a field such as `runs[0].loss` or `/runs/0/loss`. In a list, a name means the last row that has it."""
    if isinstance(value, dict) and field in value:
        return value[field]
    parts = field.split("/") if field.startswith("/") else re.split(r"[.\[\]]", field)
    for part in filter(None, parts):
        value = parse_if_json(value)
        if isinstance(value, list) and re.fullmatch(r"-?\d{1,9}", part) and -len(value) <= int(part) < len(value):
            value = value[int(part)]
            continue
        candidates = reversed(value) if isinstance(value, list) else [value]
        rows = [row for row in candidates if isinstance(row, dict)]
        matches = [row[part] for row in rows if part in row]
        if not matches:
            matches = [row[key] for row in rows for key in row if key.lower() == part.lower()]
        if not matches:
            message = f"{source} has no field `{field}`."
            if rows and rows[0]:
                message += f" There it has: {brief(', '.join(map(str, rows[0])), 200)}."
            raise UsageError(message)
        value = matches[0]
    return value
