"""Keeping a prompt source when it has been copied into memory, as the system message of a history is.

A process that runs today's code never had yesterday's prompt. So a run notes which variable or literal each prompt in
its variables came from, and a re-run puts in what stands there today.
"""

from __future__ import annotations

import contextlib
import difflib
import functools
import itertools
import re
import textwrap
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import CellType, CodeType, FunctionType
from typing import Any

from blackbox.capture.memory.copies import Copy, attributes_in, tree_of
from blackbox.capture.memory.roots import MODULE, is_users_module, is_users_type
from blackbox.engine.scope import within
from blackbox.store.secrets import map_text
from blackbox.trace import values

# By a name that is the same in every process: the text in a variable, or the literals of a function.
Texts = dict[str, tuple[str, ...]]

_ROLES = ("system", "developer")
_SETTING = re.compile(r"(?:^|_)(?:system|prompt|instructions?|persona|model)$", re.IGNORECASE)
_FIELD = re.compile(r"(\{\w*\}|\$\{?\w+\}?|%(?:\(\w+\))?[sd])")
_MAX_DEPTH = 4
_MAX_PARTS = 200
# A shorter text may be inside a prompt by chance.
_SHORTEST_PHRASE = 8


FILE = "file "
_MAX_FILE = 64 << 10
_MAX_FILES = 50
# The small files that runs of this process have only read, the latest last.
_files: dict[str, str] = {}


def note_source_file(name: str, content: bytes) -> None:
    """Keep in mind a file that a prompt may come from, in a later turn too."""
    if len(content) <= _MAX_FILE:
        _files.pop(name, None)
        _files[name] = content.decode(errors="replace").strip()
        for old in list(_files)[:-_MAX_FILES]:
            _files.pop(old, None)


def texts_of_files_read() -> Texts:
    return {FILE + name: (text,) for name, text in list(_files.items()) if text}


def texts_of_files(places: Iterable[str]) -> Texts:
    """Return today's text for those of the places that are files."""
    texts: Texts = {}
    for place in (place for place in places if place.startswith(FILE)):
        with contextlib.suppress(OSError), within(None):
            texts[place] = (Path(place.removeprefix(FILE)).read_bytes().decode(errors="replace").strip(),)
    return texts


class Literals(tuple[str, ...]):
    """The texts that are written out in a function."""

    __slots__ = ()


def source_texts(roots: dict[str, Any], is_memory: Callable[[Any, Any], bool]) -> Texts:
    """Return the texts of the user's code. `is_memory` is asked of each holder and key."""
    texts: Texts = {}
    pending = [(label, root, 0) for label, root in roots.items()]
    seen: set[int] = set()
    for name, value, depth in pending:
        if type(value) is str:
            texts[name] = (value,)
        elif type(value) is FunctionType:
            if is_users_module(value.__globals__):
                texts[name] = _literals_of(value.__code__)
                pending += [(f"{name} default {n}", one, depth) for n, one in enumerate(value.__defaults__ or ())]
            if depth < _MAX_DEPTH and "__wrapped__" in vars(value):
                pending.append((f"{name} wrapped", vars(value)["__wrapped__"], depth + 1))
        elif depth < _MAX_DEPTH and id(value) not in seen:
            seen.add(id(value))
            parts = _parts_of(value, is_module=depth == 0 and name.startswith(MODULE))
            pending += [(f"{name}.{key}", part, depth + 1) for key, part in parts if not is_memory(value, key)]
    return texts


def _parts_of(value: Any, *, is_module: bool) -> list[tuple[Any, Any]]:
    cls = type(value)
    if is_module or (issubclass(cls, type) and is_users_type(value)):
        members = list((value if is_module else vars(value)).items())
        return [(name, part) for name, part in members if type(part) is FunctionType or str(name)[:2] != "__"]
    if cls in (dict, list, tuple):
        return list(value.items() if cls is dict else enumerate(value)) if len(value) <= _MAX_PARTS else []
    if cls in (staticmethod, classmethod):
        return [("function", value.__func__)]
    return list(attributes_in(value).items()) if cls is CellType or not issubclass(cls, type) else []


@functools.lru_cache(maxsize=8192)
def _literals_of(code: CodeType) -> Literals:
    found: list[str] = []
    for constant in code.co_consts:
        if type(constant) is CodeType:
            found += _literals_of(constant)
        else:
            found += [one for one in (constant if type(constant) is tuple else [constant]) if type(one) is str]
    return Literals(found)


def _is_instruction(tree: Any) -> bool:
    """Say whether tagged JSON is a system message."""
    if not isinstance(tree, dict):
        return False
    inner = tree.get("value") if "$" in tree else tree
    if isinstance(inner, list):
        return tree["$"] == "tuple" and len(inner) == 2 and inner[0] in _ROLES
    is_named = str(tree.get("class")).endswith("SystemMessage")
    return is_named or (isinstance(inner, dict) and (inner.get("role") in _ROLES or inner.get("type") in _ROLES))


def opening_of(messages: list[Any]) -> list[Any]:
    """Return the system messages that a list begins with, as tagged JSON. Its items may be copies."""
    return list(itertools.takewhile(_is_instruction, map(_tree_of_message, messages)))


def _tree_of_message(message: Any) -> Any:
    return tree_of(message) if type(message) is Copy else values.encode(message)


def map_prompts(tree: Any, change: Callable[[str], str], name: str = "") -> Any:
    """Return tagged JSON with `change` applied to its system messages, and to fields such as `prompt`."""
    if isinstance(tree, str):
        return change(tree) if _SETTING.search(name) else tree
    if _is_instruction(tree):
        return map_text(tree, change)
    if isinstance(tree, list):
        return [map_prompts(item, change) for item in tree]
    if isinstance(tree, dict):
        return {key: map_prompts(item, change, key) for key, item in tree.items()}
    return tree


def prompts_in(tree: Any) -> set[str]:
    found: set[str] = set()

    def take(text: str) -> str:
        found.add(text)
        return text

    map_prompts(tree, take)
    # The words of a message's own structure, and of its tags, are nobody's prompt.
    return found - {*_ROLES, "", "role", "content", "type", "text", "name", "id", "$", "value", "class"}


def origins_of(prompts: set[str], texts: Texts) -> Iterator[dict[str, Any]]:
    """Yield each text of the source that went into a prompt, with marks by which an edited one is found again."""
    for name, literals in texts.items():
        for index, text in enumerate(literals):
            if any(_went_into(form, prompt) for form in forms_of(text) for prompt in prompts):
                yield {"at": name, "text": text, "index": index, "marks": _marks_of(literals)}


def forms_of(text: str) -> tuple[str, ...]:
    """Return a text as it is written, and as programs tidy one before they use it."""
    return (text, textwrap.dedent(text).strip(), text.strip()) if "\n" in text else (text,)


def _went_into(text: str, prompt: str) -> bool:
    if text == prompt:
        return True
    if len(text) < _SHORTEST_PHRASE or " " not in text.strip():
        return False
    return text in prompt or _fields_in(text, prompt) is not None


def _fields_in(template: str, prompt: str) -> tuple[int, int, dict[str, str]] | None:
    """Return where a template stands in a prompt, and what its fields were filled with."""
    first, *rest = _FIELD.split(template)
    start = prompt.find(first)
    if start < 0 or not rest or len(first) + sum(map(len, rest[1::2])) < _SHORTEST_PHRASE:
        return None
    filled, position = {}, start + len(first)
    for field, after in zip(rest[::2], rest[1::2], strict=True):
        end = prompt.find(after, position) if after else len(prompt)
        if end < 0:
            return None
        filled[field], position = prompt[position:end], end + len(after)
    return start, position, filled


def _marks_of(literals: tuple[str, ...]) -> list[int]:
    """Return a number for each text, too small to give it away."""
    return [zlib.crc32(text.encode(errors="replace")) % 1024 for text in literals]


def todays_text(origin: dict[str, Any], texts: Texts) -> str | None:
    """Return what has taken the place of a text of the source, or None if that cannot be told."""
    literals = texts.get(origin["at"], ())
    if origin["text"] in literals:
        return str(origin["text"])
    matcher = difflib.SequenceMatcher(None, origin["marks"], _marks_of(literals), autojunk=False)
    for _, start, end, new_start, new_end in matcher.get_opcodes():
        if start <= origin["index"] < end and end - start == new_end - new_start:
            return literals[new_start + int(origin["index"]) - start] or None
        if start <= origin["index"] < end and new_end > new_start:
            return max(literals[new_start:new_end], key=len) or None
    return None


def edited(prompt: str, edits: dict[str, str]) -> str:
    """Return a prompt as it is built after these edits of the source, each from an old text to a new one."""
    if prompt in edits:
        return edits[prompt]
    original = prompt
    for old in sorted(edits, key=len, reverse=True):
        if not _went_into(old, original):
            continue
        if old in prompt:
            prompt = prompt.replace(old, edits[old])
        elif found := _fields_in(old, prompt):
            start, end, filled = found
            prompt = prompt[:start] + "".join(filled.get(one, one) for one in _FIELD.split(edits[old])) + prompt[end:]
    return prompt
