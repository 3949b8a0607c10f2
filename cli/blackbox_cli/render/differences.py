"""Two values side by side in a terminal, the old in red and the new in green."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from blackbox.trace import ABSENT, Difference, printable
from blackbox_cli.output import print_line, terminal_width

_SIDE_STYLES = ("red", "green")


def difference_from_json(fields: dict[str, Any]) -> Difference:
    return Difference(fields["field"], fields.get("old", ABSENT), fields.get("new", ABSENT))


def print_differences(differences: Sequence[Difference], labels: tuple[str, str], indent: int = 2) -> None:
    label_width = max(map(len, labels))
    for difference in (place for whole in differences for place in whole.places()):
        print_line(" " * indent, (difference.field, "bold"))
        sides = difference.excerpts(max(40, terminal_width() - indent - label_width - 8))
        for label, side, style in zip(labels, sides, _SIDE_STYLES, strict=True):
            print_line(" " * (indent + 2), (f"{label:<{label_width}}  ", "dim"), (side, style))


def colour_sides(lines: Sequence[str], differences: Sequence[Difference]) -> list[tuple[str, str]]:
    """Pair each line of a message with a style. The two lines under a difference's field are its old and new side."""
    fields = {printable(place.field).strip() for difference in differences for place in difference.places()}
    styled = []
    next_styles: list[str] = []
    for line in lines:
        if next_styles:
            styled.append((line, next_styles.pop(0)))
            continue
        styled.append((line, ""))
        if line.strip() in fields:
            next_styles = list(_SIDE_STYLES)
    return styled
