"""Between tagged JSON and the plain JSON that people read and type."""

from __future__ import annotations

from typing import Any

from blackbox.trace.text import as_text
from blackbox.trace.values import scalars
from blackbox.trace.values.scalars import TAG


def _has_pairs(tree: dict[str, Any]) -> bool:
    """Return whether this is a tagged `dict`, which lists its items because its keys are not text."""
    pairs = tree.get("value")
    if tree[TAG] != "dict" or not isinstance(pairs, list):
        return False
    return all(isinstance(pair, list) and len(pair) == 2 for pair in pairs)


def _is_record(tree: dict[str, Any]) -> bool:
    return tree.get(TAG) in ("object", "namedtuple") and isinstance(tree.get("value"), dict)


def plain(tree: Any) -> Any:
    """Return the value without its tags: a tuple as a list, a date as text, an object as its fields."""
    if isinstance(tree, list):
        return [plain(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    if TAG not in tree:
        return {key: plain(item) for key, item in tree.items()}
    if _has_pairs(tree):
        return {as_text(plain(key)): plain(item) for key, item in tree["value"]}
    return plain(tree.get("value"))


def conform(tree: Any, like: Any) -> Any:
    """Give plain JSON the types of the recorded value `like` where it fits, so a typed tool can be changed as JSON."""
    if isinstance(tree, dict) and TAG in tree:
        return tree
    if not isinstance(like, dict) or TAG not in like:
        if isinstance(tree, dict) and isinstance(like, dict):
            return {key: conform(item, like.get(key)) for key, item in tree.items()}
        if isinstance(tree, list) and isinstance(like, list) and like:
            return [conform(item, like[min(index, len(like) - 1)]) for index, item in enumerate(tree)]
        return tree
    tag, inner = like[TAG], like.get("value")
    if tag in ("opaque", "exception") or tree is None:
        return tree
    if tree == plain(like):
        return like
    if _is_record(like) and isinstance(tree, dict):
        return like | {"value": like["value"] | conform(tree, inner)}
    if _has_pairs(like) and isinstance(tree, dict):
        pairs = {as_text(plain(key)): (key, item) for key, item in like["value"]}
        items = []
        for name, item in tree.items():
            key, recorded = pairs.get(name, (name, None))
            items.append([key, conform(item, recorded)])
        return like | {"value": items}
    if str(tag) in scalars.TAGS:
        return _conform_scalar(tree, like)
    if type(tree) is type(inner):
        return like | {"value": conform(tree, inner)}
    return tree


def _conform_scalar(tree: Any, like: dict[str, Any]) -> Any:
    if like[TAG] in ("float", "int"):
        return tree
    candidate = like | {"value": tree}
    if isinstance(tree, int | float):
        candidate["value"] = str(tree)
    try:
        scalars.read(candidate)
    except Exception:
        return tree
    return candidate


def stray_field(tree: Any, like: Any) -> str | None:
    """Return a message if plain JSON names a field that the class of the recorded value `like` lacks."""
    if not (isinstance(tree, dict) and isinstance(like, dict)) or TAG in tree:
        return None
    if _is_record(like):
        if (unknown := tree.keys() - like["value"].keys()) and like.get("extra") is None:
            name = str(like.get("class")).rpartition(":")[2]
            return f"a {name} has no field `{min(unknown)}`. Its fields are: {', '.join(like['value'])}"
        like = like["value"]
    for key, item in tree.items():
        if problem := stray_field(item, like.get(key)):
            return problem
    return None
