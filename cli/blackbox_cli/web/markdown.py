"""Markdown as a tree of tags and texts, from which the page builds elements. No HTML is ever made or parsed."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

# A text, or [tag, attributes, *children].
Node = str | list[Any]
# These rules would hide or alter what was said: `C:\\_tmp`, `&amp;`, `[1]: a source`, and the indent of pasted code.
_LOSSY_RULES = ["escape", "entity", "reference", "newline", "lheading"]
# The parser drops what is nested deeper than its limit.
_MAX_NESTING = 40


@functools.cache
def _parser() -> MarkdownIt:
    from markdown_it import MarkdownIt

    return MarkdownIt("js-default", {"maxNesting": _MAX_NESTING}).disable(_LOSSY_RULES)


def parse_markdown(text: str) -> list[Node] | None:
    """Return the text's blocks, or None if it can only be shown whole as plain text."""
    tokens = _parser().parse(text)
    if any(token.level >= _MAX_NESTING - 1 for token in tokens):
        return None
    return _nest(tokens)


def _nest(tokens: list[Token]) -> list[Node]:
    open_nodes: list[list[Any]] = [[]]
    for token in tokens:
        siblings = open_nodes[-1]
        if token.hidden:  # the paragraph of a tight list
            continue
        if token.tag in ("em", "strong") and token.markup.startswith("_"):  # far more often a name, as in __init__
            siblings.append(token.markup)
        elif token.nesting > 0:
            open_nodes.append([token.tag, token.attrs])
            siblings.append(open_nodes[-1])
        elif token.nesting < 0:
            open_nodes.pop()
        else:
            siblings += _leaf(token)
    return open_nodes[0]


def _leaf(token: Token) -> list[Node]:
    match token.type:
        case "inline":
            return _nest(token.children or [])
        case "fence" | "code_block":
            return [["pre", {"language": token.info.strip()}, token.content.removesuffix("\n")]]
        case "code_inline":
            return [["code", {}, token.content]]
        case "image":
            return [["img", {"src": token.attrs["src"], "alt": token.content}]]
        case "hr":
            return [["hr", {}]]
    return [token.content]
