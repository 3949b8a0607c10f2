"""Finding the images in a message, a reply or a tool's result, however its provider spells them."""

from __future__ import annotations

import re
from typing import Any

from blackbox.trace.providers import read_messages
from blackbox.trace.providers.neutral import Json, Message

_INLINE = re.compile(r"data:image/[\w.+-]+;base64,([A-Za-z0-9+/]+={0,2})")
_MARK = "[image]"
_CALL_IDS = ("tool_use_id", "toolUseId", "tool_call_id", "call_id")


def _is_inline_image(address: str) -> bool:
    """Say whether this is a `data:` address that holds an image, undamaged."""
    found = _INLINE.fullmatch(address)
    return bool(found and len(found[1]) % 4 == 0)


def read_with_images(raw: Any) -> list[Message]:
    """Read one entry of a conversation as `read_messages` does, with each image's address in its message."""
    found: list[tuple[str, str]] = []
    rest = _take_out(raw, found, "")
    if not found:
        return read_messages(raw)
    messages = read_messages(rest) or [Message("user")]
    for call_id, address in found:
        owner = next((message for message in messages if message.call_id == call_id), messages[-1])
        owner.images += (address,)
    return messages


def split_images(value: Any) -> tuple[Any, list[str]]:
    """Return a JSON value without its images, and their addresses."""
    found: list[tuple[str, str]] = []
    rest = _take_out(value, found, "")
    return rest, [address for _, address in found]


def _take_out(value: Any, found: list[tuple[str, str]], call_id: str) -> Any:
    """Return a copy without images. Add each to `found`, with the id of the call whose result holds it."""
    if address := _address_of(value):
        found.append((call_id, address))
        return _MARK
    if isinstance(value, list):
        return _take_out_of_parts(value, found, call_id)
    if not isinstance(value, dict):
        return value
    call_id = next((value[key] for key in _CALL_IDS if isinstance(value.get(key), str)), call_id)
    if "role" in value and isinstance(value.get("images"), list):  # Ollama's are bare base64
        value = value | {"images": [_inline(None, image) or image for image in value["images"]]}
    return {key: _take_out(item, found, call_id) for key, item in value.items()}


def _take_out_of_parts(parts: list[Any], found: list[tuple[str, str]], call_id: str) -> list[Any]:
    """Return parts without their images. One that stood between two texts leaves a mark of its place."""
    kept: list[Any] = []
    marks = []
    for part in parts:
        copy = _take_out(part, found, call_id)
        if isinstance(part, dict) and copy == _MARK:
            marks.append(_MARK)
            continue
        if marks and kept and isinstance(copy, dict) and isinstance(copy.get("text"), str):
            copy["text"] = "\n".join([*marks, copy["text"]])
        marks = []
        kept.append(copy)
    return kept


def _address_of(part: Any) -> str | None:
    """Return the address of the image that this value is, or None if it is something else."""
    if isinstance(part, str):
        return part if _is_inline_image(part) else None
    if not isinstance(part, dict):
        return None
    kind = part.get("type")
    if kind in ("image_url", "input_image", "computer_screenshot"):
        image = part.get("image_url")
        return _checked(image.get("url") if isinstance(image, dict) else image)
    if kind == "image":  # Anthropic's has a `source`, and MCP's does not
        source = _object_at(part, "source") or part
        return _checked(source.get("url")) or _inline(_media_type(source), source.get("data"))
    if kind == "image_generation_call":
        return _inline(None, part.get("result"))
    if inline := _object_at(part, "inlineData") or _object_at(part, "inline_data"):
        # Google's SDK writes the alphabet for addresses.
        return _inline(_media_type(inline), str(inline.get("data")).replace("-", "+").replace("_", "/"))
    if source := _object_at(_object_at(part, "image"), "source"):  # Bedrock's Converse
        return _inline(None, source.get("bytes"))
    return _inline(None, part.get("b64_json"))


def _object_at(part: Json, key: str) -> Json:
    inner = part.get(key)
    return inner if isinstance(inner, dict) else {}


def _media_type(part: Json) -> Any:
    return part.get("media_type") or part.get("mimeType") or part.get("mime_type")


def _inline(media_type: Any, data: Any) -> str | None:
    """Return a `data:` address. Where no type is given any will do, since a browser goes by an image's first bytes."""
    if not isinstance(data, str):
        return None
    return _checked(f"data:{media_type or 'image/png'};base64,{data}")


def _checked(address: Any) -> str | None:
    if isinstance(address, str) and (address.startswith(("http://", "https://")) or _is_inline_image(address)):
        return address
    return None
