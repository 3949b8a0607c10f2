"""Markdown as a tree of tags and texts, from which the page builds elements. No HTML is ever made or parsed.

Much of what agents say only looks like Markdown: `2*3*4`, `__init__`, a pasted diff. A reader who is looking for a
fault must not be shown other words than were said, so whatever is doubtful stays as it was typed.
"""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

# A text, or [tag, attributes, *children].
Node = str | list[Any]
# These rules would hide or alter what was said: `C:\\_tmp`, `&amp;`, `[1]: a source`, and the indent of pasted code.
_LOSSY_RULES = ["escape", "entity", "reference", "newline", "lheading"]
_TAGGED_CODE = re.compile(r"^(<(?:code|pre)>.*?</(?:code|pre)>)", re.MULTILINE | re.DOTALL)
_EMPHASES = ("em", "strong", "s")
# What stands just outside a star that multiplies, or that is part of a path.
_OPERAND = re.compile(r"[0-9A-Za-z/\\]")
_PYTHON_PROMPT = re.compile(r"^>>>", re.MULTILINE)


@functools.cache
def _parser() -> MarkdownIt:
    from markdown_it import MarkdownIt

    return MarkdownIt("js-default").disable(_LOSSY_RULES)


def parse_markdown(text: str) -> list[Node] | None:
    """Return the text's blocks, or None if it can only be shown whole as plain text."""
    blocks: list[Node] = []
    for index, part in enumerate(_TAGGED_CODE.split(text)):
        if index % 2 == 1:
            blocks.append(["pre", {}, part])
            continue
        tokens = _parser().parse(part)
        if any(_is_pasted_code(token, part) for token in tokens):
            return None
        blocks += _nest(tokens)
    # The parser drops a table's extra cells, a link's title and what is nested too deeply.
    lost = Counter(filter(str.isalnum, text)) - Counter("".join(_shown_texts(blocks)))
    return None if lost else blocks


def _is_pasted_code(token: Token, text: str) -> bool:
    """Say whether a list is really the added lines of a diff, or a quotation really Python's prompt."""
    if token.type == "blockquote_open":
        return token.level == 2 and bool(_PYTHON_PROMPT.search(text))
    return token.type == "bullet_list_open" and token.markup == "+"


def _shown_texts(nodes: list[Node]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, str):
            yield node
        else:
            yield from node[1].values()
            yield from _shown_texts(node[2:])


def _nest(tokens: list[Token]) -> list[Node]:
    literal = _literal_emphases(tokens)
    open_nodes: list[list[Any]] = [[]]
    for index, token in enumerate(tokens):
        siblings = open_nodes[-1]
        if token.hidden:  # the paragraph of a tight list
            continue
        if index in literal:
            _add_text(siblings, token.markup)
        elif token.nesting > 0:
            open_nodes.append([token.tag, _attributes(token)])
            siblings.append(open_nodes[-1])
        elif token.nesting < 0:
            open_nodes.pop()
        elif token.type == "text":
            _add_text(siblings, token.content)
        else:
            siblings += _leaf(token)
    return open_nodes[0]


def _add_text(siblings: list[Any], text: str) -> None:
    """Join a text to the one before it, so that a search can mark what spans both."""
    if siblings and isinstance(siblings[-1], str):
        siblings[-1] += text
    elif text:
        siblings.append(text)


def _literal_emphases(tokens: list[Token]) -> set[int]:
    """Return the indexes of the marks of emphasis that are more likely part of a name, a sum or a path."""
    literal, openings = set(), []
    for index, token in enumerate(tokens):
        if token.tag not in _EMPHASES:
            continue
        if token.nesting > 0:
            openings.append(index)
            continue
        start = openings.pop()
        before, inside, after = (
            "".join(one.content for one in part)
            for part in (tokens[max(0, start - 1) : start], tokens[start:index], tokens[index + 1 : index + 2])
        )
        touches_operand = _OPERAND.search(before[-1:] + after[:1]) or "/" in inside[:1] + inside[-1:]
        if touches_operand or token.markup.startswith("_"):
            literal |= {start, index}
    return literal


def _attributes(token: Token) -> dict[str, Any]:
    if token.type == "list_item_open" and token.info:  # a browser would count on from the first number
        return {"value": token.info}
    if token.type == "link_open":
        return {"href": _parser().normalizeLinkText(str(token.attrs["href"]))}
    return {}


def _leaf(token: Token) -> list[Node]:
    match token.type:
        case "inline":
            return _nest(token.children or [])
        case "fence" | "code_block":
            return [["pre", {"language": token.info.strip()}, token.content.removesuffix("\n")]]
        case "code_inline":
            return [["code", {}, token.content]]
        case "image":
            return [["img", {"src": str(token.attrs["src"]), "alt": token.content}]]
        case "hr":
            return [["hr", {}]]
    return [token.content]
