"""Storing a JSON file that all customers share without the others' entries, and filling those in from today's file."""

from __future__ import annotations

import contextlib
import json
import re
from typing import Any

from blackbox.capture.memory.copies import parts_of_key
from blackbox.capture.memory.customers import Customers, blanked, mark_of

# With a fingerprint after it, it is the key of what stands for an entry that was left out.
_OTHER = "<another's:"
_INDENT = re.compile(r"\s*[\[{]\n([ \t]+)")


def looks_like_json(content: bytes | None) -> bool:
    return content is not None and content[:100].lstrip().startswith((b"{", b"["))


def _parse(content: bytes | None) -> tuple[Any, bool]:
    """Return a file's value, and whether it has a record on each line."""
    if content and looks_like_json(content):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(content), False
        with contextlib.suppress(ValueError, RecursionError):
            return [json.loads(line) for line in content.splitlines() if line.strip()], True
    return None, False


def _written_like(original: bytes, value: Any, has_lines: bool) -> bytes:
    text = original.decode(errors="replace")
    if has_lines:
        return "".join(json.dumps(one, ensure_ascii=text.isascii()) + "\n" for one in value).encode(errors="replace")
    indent = _INDENT.match(text)
    written = json.dumps(value, indent=indent[1] if indent else None, ensure_ascii=text.isascii())
    return (written + text[len(text.rstrip()) :]).encode(errors="replace")


def _mark_of(value: Any) -> str:
    return f"{_OTHER}{mark_of(json.dumps(value))}>"


def without_others(content: bytes, later: bytes | None, customers: Customers) -> tuple[bytes, bool] | None:
    """Return the content less what is another's, and whether it is in lines. Return None if all of it is kept."""
    (value, has_lines), (after, has_lines_later) = _parse(content), _parse(later)
    if has_lines_later and not has_lines and isinstance(value, dict):  # it had one line so far
        value, has_lines = [value], True
    if value is None or customers.usage.has_all([content.decode(errors="replace").strip()]):
        return None
    own = _own_part(value, after, customers)
    return None if own == value else (_written_like(content, own, has_lines), has_lines)


def _own_part(value: Any, later: Any, customers: Customers) -> Any:
    if isinstance(value, list):
        others = customers.others_among(value, later if isinstance(later, list) else [])
        return [{_mark_of(item): blanked(item)} if index in others else item for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    after = later if isinstance(later, dict) else value
    is_keyed = any(customers.is_given(part) for key in (*value, *after) for part in (key, *parts_of_key(key)))
    own = {}
    for key, entry in value.items():
        may_be_anothers = is_keyed or any(map(customers.was_given_to_another, (key, *parts_of_key(key))))
        # What the run took away could not be had from today's file.
        if may_be_anothers and key in after and customers.names_a_stranger(key) and not customers.usage.has_sent(entry):
            if _leads_to_own(entry, customers):
                own[key] = _own_part(entry, after[key], customers)
            else:
                own[_mark_of(key)] = None
        else:
            own[key] = _own_part(entry, after.get(key), customers)
    return own


def _leads_to_own(entry: Any, customers: Customers) -> bool:
    return isinstance(entry, dict) and any(map(customers.is_given, entry))


def with_others(stored: bytes, today: bytes | None, *, has_lines: bool) -> bytes:
    """Return stored content with the entries that were left out, as far as today's file has them."""
    (value, were_lines), (now, are_lines) = _parse(stored), _parse(today)
    if has_lines:
        value, now = value if were_lines else [value], now if are_lines else [now]
    return _written_like(stored, _filled(value, now), has_lines)


def _filled(value: Any, today: Any) -> Any:
    if isinstance(value, list):
        records = {_mark_of(item): item for item in today} if isinstance(today, list) else {}
        marks = [next(iter(item), "") if isinstance(item, dict) else "" for item in value]
        return [
            records.get(mark, item[mark]) if mark.startswith(_OTHER) else item
            for mark, item in zip(marks, value, strict=True)
        ]
    if not isinstance(value, dict):
        return value
    entries = today if isinstance(today, dict) else {}
    keys = {_mark_of(key): key for key in entries}
    filled = {}
    for key, entry in value.items():
        if key in keys:
            filled[keys[key]] = entries[keys[key]]
        elif not key.startswith(_OTHER):
            filled[key] = _filled(entry, entries.get(key))
    return filled
