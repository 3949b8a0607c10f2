"""Where two JSON values differ, field by field."""

from __future__ import annotations

import json
import os.path
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any


class _Absent:
    def __repr__(self) -> str:
        return "(absent)"

    def __reduce__(self) -> str:
        """Unpickle as the one `ABSENT` when a worker sends it back."""
        return "ABSENT"


ABSENT: Any = _Absent()


@dataclass(frozen=True)
class Difference:
    field: str
    old: Any
    new: Any

    def excerpts(self, width: int = 110) -> tuple[str, str]:
        """Return both sides as text, cut to the place where they part."""
        old, new = _spell(self.old), _spell(self.new)
        start = 0
        if max(len(old), len(new)) > width:
            start = max(0, len(os.path.commonprefix([old, new])) - width // 3)
        return _excerpt(old, start, width), _excerpt(new, start, width)

    def to_json(self) -> dict[str, Any]:
        sides = {"old": self.old, "new": self.new}
        return {"field": self.field} | {name: side for name, side in sides.items() if side is not ABSENT}


def _spell(side: Any) -> str:
    if side is ABSENT:
        return repr(side)
    return json.dumps(side, ensure_ascii=False)


def _excerpt(text: str, start: int, width: int) -> str:
    excerpt = text[start : start + width]
    if start:
        excerpt = "…" + excerpt
    if len(text) > start + width:
        excerpt += "…"
    return excerpt


def differences(old: Any, new: Any, field: str = "") -> Iterator[Difference]:
    """Yield each field that differs. Key order is no difference; `1`, `1.0` and `true` are all different."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            path = f"{field}.{key}" if field else key
            yield from differences(old.get(key, ABSENT), new.get(key, ABSENT), path)
    elif isinstance(old, list) and isinstance(new, list):
        for index, (left, right) in enumerate(zip_longest(old, new, fillvalue=ABSENT)):
            if left is not right:
                yield from differences(left, right, f"{field}[{index}]")
    elif type(old) is not type(new) or old != new:
        yield Difference(field, old, new)


def same(old: Any, new: Any) -> bool:
    return next(differences(old, new), None) is None
