"""Whether two requests that are not the same bytes still ask the same thing.

Key order never matters, and a secret matches its placeholder. Masking is the last resort, for what no recording can
make the same again, and each mask that was needed is reported.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

from blackbox.engine import aliases
from blackbox.store import spellings
from blackbox.store.redaction import Redactor, hide_spellings
from blackbox.store.secrets import PLACEHOLDER, fingerprint, is_distinctive, plain_placeholder
from blackbox.trace.compare import ABSENT, differences, same
from blackbox.trace.content import Blob, Request
from blackbox.trace.values import as_stored_earlier
from blackbox.trace.values.encoding import ADDRESS

IDS = "ids that the agent made up"
_MASKS = {
    # A served exception is raised from other frames than the real one was. Also inside a JSON string.
    "the frames of a traceback": re.compile(
        r'(?:[ |]*File "[^\n]*", line \d+[^\n]*\n(?:[ |]{4}(?!File ")[^\n]*\n)*(?: *\[Previous line[^\n]*\n)?)+'
        r'|(?: *File \\"(?:(?!\\n).)*\\n(?: {4}(?:(?!\\n).)*\\n)*)+'
    ),
    "the heading of a traceback": re.compile(r"Traceback \(most recent call last\):(?:\n|\\n)"),
    "memory addresses": ADDRESS,
}
_ID_FIELDS = ("id", "tool_call_id", "tool_use_id", "call_id")
_ID_PLACE = re.compile(rf"(?:(?:tool_calls|content)\[\d+\]\.)?(?:{'|'.join(_ID_FIELDS)})")
_MAX_SECRET = 20_000
_MAX_ADJOINING_SECRET = 200


class MaskedComparer:
    """Each comparison returns the masks under which its two sides are alike, or None if they are not alike."""

    def __init__(
        self, was_issued: Callable[[str], bool], redactor: Redactor, dates: dict[str, str] | None = None
    ) -> None:
        # Whether a provider issued this id, in which case the agent did not make it up.
        self._was_issued = was_issued
        self._redactor = redactor
        self._aliases = {aliases.TEMPORARY_NAMES: aliases.temporary_paths, aliases.LOAD_DATE: dates or {}}
        self._drawn = self._aliases[aliases.DRAWN_ON_IMPORT] = {}
        self._pairs: dict[tuple[bytes, bytes], set[str] | None] = {}
        self._ids: dict[bytes, dict[str, str]] = {}

    def requests(self, recorded: Request, now: Request) -> set[str] | None:
        masks = self._blobs(recorded.body, now.body, message=False)
        if masks is None or not (recorded.messages and now.messages):
            return masks
        if recorded.messages.length != now.messages.length:
            return None
        pairs = list(zip(recorded.messages.messages(), now.messages.messages(), strict=True))
        for old, new in reversed(pairs):
            if (more := self._blobs(old, new, message=True)) is None:
                return None
            masks = masks | more
        if IDS in masks and not self._renamed_consistently(pairs):
            return None
        return masks

    def values(self, old: Any, new: Any, *, message: bool = False) -> set[str] | None:
        masks: set[str] = set()
        for difference in differences(old, new):
            may_be_earlier = difference.field.endswith(".exact") or difference.old == "opaque"
            if may_be_earlier and not same(coarse := as_stored_earlier(new, old), new):
                return self.values(old, coarse, message=message)
            if difference.new is ABSENT and "<secret" in difference.field:
                renamed = self._with_keys_of(old, new)
                return None if renamed == new else self.values(old, renamed, message=message)
            if not (isinstance(difference.old, str) and isinstance(difference.new, str)):
                return None
            if message and _ID_PLACE.fullmatch(difference.field) and old.get("type") != "item_reference":
                masks.add(IDS)
            elif (more := self.texts(difference.old, difference.new)) is not None:
                masks |= more
            else:
                return None
        return masks

    def _with_keys_of(self, old: Any, new: Any) -> Any:
        """Return `new` with the keys of `old` in place of those that are the same but for secrets."""
        if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
            return list(map(self._with_keys_of, old, new))
        if not (isinstance(old, dict) and isinstance(new, dict)):
            return new
        hidden = [key for key in old if key not in new and "<secret" in key]
        renamed = {}
        for key, item in new.items():
            if key not in old:
                key = next((one for one in hidden if one not in renamed and self._same_but_for_secrets(one, key)), key)
            renamed[key] = self._with_keys_of(old.get(key), item)
        return renamed

    def texts(self, old: str, new: str) -> set[str] | None:
        masks: set[str] = set()
        if self._same_but_for_secrets(old, new):
            return masks
        for name, known in self._aliases.items():
            if known is self._drawn:
                aliases.find_drawn(old, new, known)
            if needed := {now: then for now, then in list(known.items()) if new.count(now) > old.count(now)}:
                old, new = aliases.as_recorded(old, needed), aliases.as_recorded(new, needed)
                masks.add(name)
                if self._same_but_for_secrets(old, new):
                    return masks
        for name, pattern in _MASKS.items():
            if pattern.findall(old) != pattern.findall(new):
                old, new = pattern.sub("", old), pattern.sub("", new)
                masks.add(name)
                if self._same_but_for_secrets(old, new):
                    return masks
        return None

    def _blobs(self, old: Blob, new: Blob, *, message: bool) -> set[str] | None:
        if old.hash == new.hash:
            return set()
        if (old.hash, new.hash) not in self._pairs:
            self._pairs[old.hash, new.hash] = self.values(old.value, new.value, message=message)
        return self._pairs[old.hash, new.hash]

    def _renamed_consistently(self, pairs: list[tuple[Blob, Blob]]) -> bool:
        """Say whether each old id became one new id of its own, and none of those that changed is a provider's."""
        forward: dict[str, str] = {}
        backward: dict[str, str] = {}
        for old_message, new_message in pairs:
            renamed = self._ids_in(new_message)
            for place, old in self._ids_in(old_message).items():
                new = renamed[place]
                if forward.setdefault(old, new) != new or backward.setdefault(new, old) != old:
                    return False
                if old != new and self._was_issued(old):
                    return False
        return True

    def _ids_in(self, message: Blob) -> dict[str, str]:
        if message.hash not in self._ids:
            self._ids[message.hash] = dict(_ids(message.value, ""))
        return self._ids[message.hash]

    def _same_but_for_secrets(self, old: str, new: str) -> bool:
        """Say whether two texts are equal once each placeholder is taken for the secret that it stands for."""
        if old == new:
            return True
        if "<secret" not in old and "<secret" not in new:
            return False
        if self._same_piece_by_piece(old, _with_placeholders_decoded(new, old)):
            return True
        # A recording may have one placeholder for a whole encoded text, such as that of a `Basic` header.
        revealed = self._redactor.reveal_spellings(new)
        return revealed != new and self._same_piece_by_piece(old, revealed)

    def _same_piece_by_piece(self, old: str, new: str) -> bool:
        """Compare two texts from one placeholder to the next.

        One side may know a secret by another name than the other does, or not know it for a secret at all. So each
        round swaps the side with the earliest placeholder into `old`, checks that the text before it is equal, and cuts
        it off together with its counterpart: another placeholder, or a text with the same fingerprint.
        """
        while old != new:
            left, right = PLACEHOLDER.search(old), PLACEHOLDER.search(new)
            if left is None or (right and right.start() < left.start()):
                old, new, left, right = new, old, right, left
            if left is None or old[: left.start()] != new[: left.start()]:
                return False
            old, new = old[left.end() :], new[left.start() :]
            if right and right.start() == left.start():
                if not any(left[part] and left[part] == right[part] for part in ("name", "print")):
                    return False
                if spellings.encoding_of(left["spelling"]) != spellings.encoding_of(right["spelling"]):
                    return False
                new = new[len(right.group()) :]
                old, new = spellings.realign(left["spelling"], old), spellings.realign(right["spelling"], new)
                continue
            secret = _secret_at_start(new, left["spelled_print"] or left["print"], old)
            if secret is None:
                return False
            if is_distinctive(secret) and left["spelling"]:  # the secret itself is still unknown
                self._redactor.adopt({secret: left.group()})
            elif is_distinctive(secret):
                self._redactor.learn(secret)
            new = new[len(secret) :]
        return True


def _with_placeholders_decoded(new: str, old: str) -> str:
    """Return `new` with the placeholders of `old` in plain sight, where the agent encoded one that it was served."""
    for plain in {plain_placeholder(match) for match in PLACEHOLDER.finditer(old) if match["print"]}:
        new = hide_spellings(new, plain, plain)
    return new


def _secret_at_start(text: str, wanted: str | None, rest: str) -> str | None:
    """Return the start of `text` that has the `wanted` fingerprint. On the other side, `rest` follows the secret."""
    following = PLACEHOLDER.search(rest)
    followed_by = rest[: following.start() if following else None][:24]
    ends: list[int] = []
    if following is None:
        ends = [len(text) - len(rest)]
    if followed_by:
        ends += [match.start() for match in re.finditer(f"(?={re.escape(followed_by)})", text[:_MAX_SECRET])][:40]
    elif following:  # nothing shows where one secret ends and the next begins
        ends += range(min(len(text), _MAX_ADJOINING_SECRET))
    for end in ends:
        if 4 <= end <= _MAX_SECRET and fingerprint(text[:end]) == wanted:
            return text[:end]
    return None


def _ids(message: Any, place: str) -> Iterator[tuple[str, str]]:
    """Yield the ids of a message and of its parts, each with its place."""
    if not isinstance(message, dict):
        return
    for field in _ID_FIELDS:
        if isinstance(message.get(field), str):
            yield place + field, message[field]
    if place:
        return
    for field in ("tool_calls", "content"):
        if isinstance(message.get(field), list):
            for index, part in enumerate(message[field]):
                yield from _ids(part, f"{field}[{index}].")
