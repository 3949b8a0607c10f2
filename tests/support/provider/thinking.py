"""Claude's signed thinking, which Anthropic's own API and Bedrock share.

A signature always covers its block's text. The newer models also bind it to its prefix: the system prompt, the tools
and all that was said before it. Cache markers may move. Thinking blocks may be left out from the oldest on, but one
that is left out from the middle makes all the later ones stale.
"""

import base64
import hashlib
import json
import re
from dataclasses import dataclass

from support.provider.exchange import require

BINDING_BETA = "thinking-binding-controls-2026-08-01"
_BINDING_MODELS = re.compile(r"claude-(fable-5-[12]|mythos-5-2|(opus|sonnet)-5-[56]|haiku-5-5)")


@dataclass(frozen=True)
class Thought:
    text: str
    signature: str


@dataclass(frozen=True)
class Origin:
    """What a signature was given for. `previous` is the last thought that the model could read at the time."""

    text: str
    prefix: str
    previous: Thought | None


@dataclass
class Conversation:
    """A request as the signatures see it. `blocks` has the system prompt, the tools and each block, in that order."""

    blocks: list
    settings: dict
    betas: list


def thinks(request, conversation):
    """Tell whether the reply starts with a thinking block."""
    if kind := conversation.settings.get("type"):
        return kind != "disabled"
    return _BINDING_MODELS.search(request.model) is not None


def check(request, conversation):
    """Refuse a forged or edited thinking block, and a stale one unless the request asks to have it dropped."""
    binding = conversation.settings.get("block_binding")
    if binding is not None:
        require(BINDING_BETA in conversation.betas, f"thinking.block_binding needs the beta {BINDING_BETA}.")
        require(conversation.settings.get("type") == "adaptive", "thinking.block_binding needs adaptive thinking.")
    thoughts = [block for block in conversation.blocks if isinstance(block, Thought)]
    for thought in thoughts:
        origin = request.issued.get(thought.signature)
        require(origin and origin.text == thought.text, "Invalid `signature` in `thinking` block.")
    if (binding or {}).get("prefix_mismatch_behavior") != "drop_block":
        require(
            _readable(request, conversation) == thoughts,
            "Invalid `signature` in `thinking` block. The block is bound to a different conversation.",
        )


def sign(text, request, conversation, signature=None):
    """Return a signature for the thinking of this request's reply, and remember what it was given for."""
    if signature is None:
        signature = base64.b64encode(hashlib.sha384(f"{request.number} {text}".encode()).digest()).decode()
    previous = [None, *_readable(request, conversation)][-1]
    request.issued[signature] = Origin(text, _digest(conversation.blocks), previous)
    return signature


def _readable(request, conversation):
    """Return the thoughts up to the first stale one."""
    found = []
    for at, block in enumerate(conversation.blocks):
        if not isinstance(block, Thought):
            continue
        if _BINDING_MODELS.search(request.model):
            origin = request.issued.get(block.signature)
            if origin is None or origin.prefix != _digest(conversation.blocks[:at]):
                break
            if found and origin.previous != found[-1]:
                break
        found.append(block)
    return found


def _digest(blocks):
    said = [block for block in blocks if not isinstance(block, Thought)]
    return hashlib.sha256(json.dumps(said, sort_keys=True).encode()).hexdigest()
