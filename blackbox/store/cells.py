"""The cells of a stored frame, series or array, each with the names that it goes by, which are stored apart from it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from blackbox.store.secrets import is_secret_name

_LABELS = ("columns", "column_names", "index_names")


def is_table(tree: dict[str, Any]) -> bool:
    return tree.get("$") == "foreign" and str(tree.get("form")).startswith(("pandas.", "numpy."))


def under_secret_names(tree: dict[str, Any], name: str) -> Iterator[tuple[str, str]]:
    """Yield each text that has a secret's name for a label, with that label. The table itself stands under `name`."""
    for labels, cells in _labelled(tree, name):
        for label in filter(is_secret_name, _texts(labels)):
            for text in _texts(cells):
                yield label, text


def _labelled(tree: dict[str, Any], name: str) -> Iterator[tuple[Any, Any]]:
    value = tree.get("value")
    if tree["form"] == "pandas.DataFrame":
        yield from _of_frame(tree)
    elif tree["form"] == "pandas.Series":
        yield [name, tree.get("name")], [_at(value, "value", "data"), _at(value, "exact", "dtypes", 0, "categories")]
    elif tree["form"] == "pandas.Index":
        yield from _of_index(_list(tree.get("names")), _list(value))
    else:
        yield from _of_fields(name, value)


def _of_frame(tree: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
    rows, index = _list(_at(tree, "value", "data")), _list(_at(tree, "value", "index"))
    for place, label in enumerate(_list(_at(tree, "value", "columns"))):
        if any(map(is_secret_name, _texts(label))):
            yield label, [*(_at(row, place) for row in rows), _at(tree, "exact", "dtypes", place, "categories")]
    yield from zip(index, rows, strict=False)
    yield from _of_index(_list(_at(tree, "value", "index_names")), index)


def _of_index(names: list[Any], labels: list[Any]) -> Iterator[tuple[Any, Any]]:
    if len(names) == 1:
        yield names, labels
        return
    for level, name in enumerate(names):
        yield name, [_at(label, "value", level) for label in labels]


def _of_fields(name: str, items: Any) -> Iterator[tuple[Any, Any]]:
    yield name, items
    if isinstance(items, dict) and "$" not in items:
        for field, inner in items.items():
            yield from _of_fields(field, inner)


def _at(tree: Any, *path: str | int) -> Any:
    """Follow a path. Return None where it is missing, since a fork or an import may give a table any shape."""
    try:
        for key in path:
            tree = tree[key]
    except (LookupError, TypeError):
        return None
    return tree


def _list(tree: Any) -> list[Any]:
    return tree if isinstance(tree, list) else []


def _texts(tree: Any) -> Iterator[str]:
    if isinstance(tree, str):
        yield tree
    elif isinstance(tree, list):
        for item in tree:
            yield from _texts(item)
    elif isinstance(tree, dict) and "$" in tree:
        yield from _texts(tree.get("value"))


def replaced(tree: Any, hidden: Mapping[str, str], *, is_cell: bool = False) -> Any:
    """Return the table with these texts replaced in its cells and categories, but not in what names or types those."""
    if isinstance(tree, str):
        return hidden.get(tree, tree) if is_cell else tree
    if isinstance(tree, list):
        return [replaced(item, hidden, is_cell=is_cell) for item in tree]
    if not isinstance(tree, dict):
        return tree
    clean = dict(tree)
    for key, item in tree.items():
        if key == "index":
            no_labels = {text: mask for text, mask in hidden.items() if not is_secret_name(text)}
            clean[key] = replaced(item, no_labels, is_cell=is_cell)
        elif key not in _LABELS:
            clean[key] = replaced(item, hidden, is_cell=key == "value" if "$" in tree else is_cell)
    return clean
