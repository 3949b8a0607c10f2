"""What a call did to a pandas frame that keeps its rows, cell by cell, so that the other rows are not stored."""

from __future__ import annotations

from typing import Any


def is_frame(value: Any) -> bool:
    return type(value).__name__ == "DataFrame" and type(value).__module__.startswith("pandas")


def changed_cells(before: Any, after: Any) -> list[tuple[Any, list[int] | None, Any]] | None:
    """Return each changed column's name, with the rows that differ and their cells, or None for another shape.

    A column that is new or has another type comes whole, with None for its rows.
    """
    keeps_columns = list(after.columns[: len(before.columns)]) == list(before.columns) and after.columns.is_unique
    if not (keeps_columns and before.index.equals(after.index)):
        return None
    changed: list[tuple[Any, list[int] | None, Any]] = []
    for name in after.columns:
        new = after[name]
        if name not in before.columns or before[name].dtype != new.dtype:
            changed.append((name, None, new.array))
            continue
        is_same = (before[name] == new).fillna(False) | (before[name].isna() & new.isna())
        if rows := (~is_same).to_numpy(dtype=bool).nonzero()[0].tolist():
            changed.append((name, rows, new.array[rows]))
    return changed


def set_cells(frame: Any, name: Any, rows: list[int] | None, cells: Any) -> None:
    if rows is None:
        frame[name] = cells
    else:
        frame.iloc[rows, frame.columns.get_loc(name)] = cells
