"""Storing MessagePack, as in a LangGraph checkpoint, by its content.

A placeholder is not as long as its secret, so hiding one among the raw bytes would break the lengths around it. Bytes
are opened only if closing them again gives the very same bytes.
"""

from __future__ import annotations

from typing import Any

from msgspec import MsgspecError, msgpack

from blackbox.trace import values

_SCALARS = (str, int, float, bool, type(None))


def opened(tree: Any) -> Any:
    """Return tagged JSON with each binary value that is MessagePack written out."""
    if isinstance(tree, list):
        return [opened(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    if tree.get("$") == "bytes" and tree.get("binary"):
        return _open(values.read(tree))
    return {key: opened(item) for key, item in tree.items()}


def closed(tree: Any) -> Any:
    """Undo `opened`."""
    if isinstance(tree, list):
        return [closed(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    if tree.get("$") == "msgpack":
        return values.encode(_from_tree(tree))
    return {key: closed(item) for key, item in tree.items()}


def _open(data: bytes) -> Any:
    try:
        tree = {"$": "msgpack", "value": _to_tree(msgpack.decode(data))}
        if _from_tree(tree) == data:
            return tree
    except (MsgspecError, ValueError, TypeError, RecursionError):
        pass
    return values.encode(data)


def _to_tree(value: Any) -> Any:
    if isinstance(value, list):
        return [_to_tree(item) for item in value]
    if isinstance(value, dict):
        if all(isinstance(key, str) and key != "$" for key in value):
            return {key: _to_tree(item) for key, item in value.items()}
        return {"$": "dict", "value": [[_to_tree(key), _to_tree(item)] for key, item in value.items()]}
    if isinstance(value, msgpack.Ext):
        return {"$": "extension", "code": value.code, "value": _open(bytes(value.data))}
    if isinstance(value, bytes):
        return _open(value)
    return values.encode(value)


def _from_tree(tree: Any) -> Any:
    if isinstance(tree, _SCALARS):
        return tree
    if isinstance(tree, list):
        return [_from_tree(item) for item in tree]
    match tree.get("$"):
        case None:
            return {key: _from_tree(item) for key, item in tree.items()}
        case "dict":
            return {_from_tree(key): _from_tree(item) for key, item in tree["value"]}
        case "extension":
            return msgpack.Ext(tree["code"], _from_tree(tree["value"]))
        case "msgpack":
            return msgpack.encode(_from_tree(tree["value"]))
    return values.read(tree)
