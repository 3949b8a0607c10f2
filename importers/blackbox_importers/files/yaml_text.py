"""YAML as plain data. A tag that names a Python object gives only the lists, objects and texts that stand under it."""

from __future__ import annotations

from typing import Any

import yaml

from blackbox.trace.content import MAX_DEPTH
from blackbox_importers.files.limits import MAX_RECORD, TOO_DEEP, BrokenInput, ExpandsTooFar

# About how much memory a value takes, apart from its text.
_VALUE_BYTES = 64


class _PlainLoader(yaml.CSafeLoader):
    def construct_plain(self, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node, deep=True)
        if isinstance(node, yaml.SequenceNode):
            return self.construct_sequence(node, deep=True)
        return node.value


_PlainLoader.add_multi_constructor("", lambda loader, _, node: loader.construct_plain(node))
for _name in ("timestamp", "set", "omap", "pairs"):  # JSON has none of these
    _PlainLoader.add_constructor(f"tag:yaml.org,2002:{_name}", _PlainLoader.construct_plain)


def read_documents(text: str) -> list[Any]:
    """Return each document. `!!binary` gives bytes, and all else is as in JSON."""
    try:
        _check_size(text)
        return list(yaml.load_all(text, _PlainLoader))
    except yaml.MarkedYAMLError as error:
        raise BrokenInput(f"it is not valid YAML: {error.problem}", _place(error.problem_mark)) from None
    except (yaml.YAMLError, ValueError, LookupError, OverflowError) as error:
        raise BrokenInput(f"it is not valid YAML: {str(error).splitlines()[0]}") from None


def _check_size(text: str) -> None:
    """Refuse what nests too deeply or what its aliases blow up, before the loader recurses into it in C."""
    size = repeated = 0
    # For each list or object that is open, its anchor and the size so far when it began.
    begun: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = _VALUE_BYTES + len(event.value)
            size += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            begun.append((event.anchor, size))
            sizes[event.anchor] = MAX_RECORD + 1  # an alias inside its own anchor never ends
            size += _VALUE_BYTES
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = begun.pop()
            sizes[anchor] = size - before
        elif isinstance(event, yaml.AliasEvent):
            size += sizes.get(event.anchor, 0)
            repeated += sizes.get(event.anchor, 0)
        if len(begun) > MAX_DEPTH:
            raise BrokenInput(TOO_DEEP, _place(event.start_mark))
        if repeated > MAX_RECORD:
            raise ExpandsTooFar(f"its aliases expand past the limit of {MAX_RECORD >> 20} MB", _place(event.start_mark))


def _place(mark: Any) -> str:
    return f"line {mark.line + 1:,}" if mark else ""
