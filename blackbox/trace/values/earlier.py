"""Comparing a value with one that was stored with less detail, as by a release that knew fewer types."""

from __future__ import annotations

from typing import Any

from blackbox.trace.values.decoding import rebuild_loaded
from blackbox.trace.values.encoding import describe_opaque
from blackbox.trace.values.frames import EXACT
from blackbox.trace.values.scalars import TAG


def as_stored_earlier(tree: Any, like: Any) -> Any:
    """Return the tree without the exact types that `like` lacks, and with a description where `like` has only that."""
    if isinstance(tree, list) and isinstance(like, list) and len(tree) == len(like):
        return list(map(as_stored_earlier, tree, like))
    if not (isinstance(tree, dict) and isinstance(like, dict)):
        return tree
    if like.get(TAG) == "opaque" and tree.get(TAG) in ("foreign", "subclass", "datetime", "date"):
        return like | {"value": describe_opaque(rebuild_loaded(tree))}
    left_out = {EXACT} - like.keys() if tree.get(TAG) == "foreign" else set()
    return {key: as_stored_earlier(item, like.get(key)) for key, item in tree.items() if key not in left_out}
