"""The ways in which a secret can be written: escaped for a URL or for JSON, in hex, or inside base64.

A spelling is named by the steps that lead from the secret to it, joined by `+`. A placeholder holds that name, so that
`spell` can write the very same text again. These names are stored, so none may change its meaning.

    url+json            URL-encoded, and then escaped for JSON
    hex                 or `HEX`
    base64.1.2.3.0      or `base64url`: the secret's part of some longer base64. See `_Window` for the numbers.
    hex+at.60-lf0       what no name covers, by position: a line break before character 60, with no indent
    at.0-unicode        only the first character is escaped

Looking for them has to be cheap, since nearly no text holds any. Escapes and line breaks leave a spelling's runs of
letters and digits alone. So a text is cut down to its `skeleton` once, a few runs are looked for in that, and only if
they are there is the text read character by character.
"""

from __future__ import annotations

import base64
import functools
import itertools
import json
import re
import string
from collections.abc import Callable, Iterator
from typing import NamedTuple
from urllib.parse import quote, quote_plus

_Chain = tuple[str, ...]


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")


def _percent_in_lower_case(text: str) -> str:
    return re.sub("%..", lambda escape: escape[0].lower(), quote(_bytes(text), ""))


def _unicode_escapes(text: str) -> str:
    digits = text.encode("utf-16-be", "surrogatepass").hex()
    return "".join(f"\\u{digits[at : at + 4]}" for at in range(0, len(digits), 4))


# Each escapes a text one character at a time. Where two give the same, the earlier one names the spelling.
_ESCAPES: dict[str, Callable[[str], str]] = {
    "json": lambda text: json.dumps(text)[1:-1],
    "json_utf8": lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    "json_slash": lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    "repr": lambda text: repr(f'"{text}')[2:-1],
    "url": lambda text: quote(_bytes(text), ""),
    "url_plus": lambda text: quote_plus(_bytes(text)),
    "url_path": lambda text: quote(_bytes(text)),
    "url_lower": _percent_in_lower_case,
    "percent": lambda text: "".join(f"%{byte:02x}" for byte in _bytes(text)),
    "PERCENT": lambda text: "".join(f"%{byte:02X}" for byte in _bytes(text)),
    "unicode": _unicode_escapes,
    "UNICODE": lambda text: _unicode_escapes(text).upper().replace("\\U", "\\u"),
}
_CHAINS: list[_Chain] = [
    (),
    *itertools.product(_ESCAPES),
    *itertools.product(_ESCAPES, list(_ESCAPES)[:8]),
    *itertools.product(("json", "json_utf8", "json_slash", "unicode"), ["json"], ["json"]),
]
_MAX_CHAIN = 3
_BREAKS = {
    "crlf": "\r\n",
    "lf": "\n",
    "jcrlf": "\\r\\n",
    "jlf": "\\n",
    "jjcrlf": "\\\\r\\\\n",
    "jjlf": "\\\\n",
    "ucrlf": "%0D%0A",
    "ulf": "%0A",
}
_BREAK_NAMES = {text: name for name, text in _BREAKS.items()}
_BREAK = re.compile(f"({'|'.join(map(re.escape, _BREAKS.values()))})( {{0,99}})")
_NAMED_BREAK = re.compile(rf"({'|'.join(_BREAKS)})(\d\d?)")

_ALPHANUMERIC = string.ascii_uppercase + string.ascii_lowercase + string.digits
_ALPHABETS = {"base64": _ALPHANUMERIC + "+/", "base64url": _ALPHANUMERIC + "-_"}
_WINDOW = re.compile(r"(base64|base64url)\.([012])\.([012])\.(x|\d\d?)\.(x|\d\d?)")
_BASE64_RUN = re.compile(r"[A-Za-z0-9+/_-]*=*")

_LOWER_CASE = bytes(range(256)).lower()
_NOT_ALPHANUMERIC = bytes(byte for byte in range(256) if chr(byte) not in _ALPHANUMERIC)
_PERCENT_ESCAPE = re.compile(rb"%(?:25)?([0-9a-fA-F]{2})")
_UNICODE_ESCAPE = re.compile(rb"\\u00([0-9a-fA-F]{2})")
# A shorter secret is looked for only as it is and escaped: its base64 or hex would turn up in images by chance.
_SHORTEST_ENCODED = 8


class _Window(NamedTuple):
    """The characters of a longer base64 text that a secret has a part in.

    A character holds six bits, so the first and the last may be shared with the bytes around the secret. `lead` and
    `tail` are those other bytes' bits. Where one is None, the shared character is not part of the window.
    """

    alphabet: str
    # Where the secret begins and ends within a group of three bytes.
    start: int
    end: int
    lead: int | None = None
    tail: int | None = None

    @classmethod
    def named(cls, step: str) -> _Window | None:
        match = _WINDOW.fullmatch(step)
        if match is None:
            return None
        lead, tail = (None if bits == "x" else int(bits) for bits in match.group(4, 5))
        return cls(match[1], int(match[2]), int(match[3]), lead, tail)

    @property
    def name(self) -> str:
        return ".".join("x" if part is None else str(part) for part in self)

    @property
    def lead_bits(self) -> int:
        return 8 * self.start % 6

    @property
    def tail_bits(self) -> int:
        return -8 * self.end % 6

    def encode(self, data: bytes) -> str:
        before = (self.lead or 0).to_bytes(2)[2 - self.start :]
        after = bytes([((self.tail or 0) << (8 - self.tail_bits)) & 0xFF])
        text = base64.b64encode(before + data + after, _ALPHABETS[self.alphabet][62:].encode()).decode()
        first, last = 8 * self.start // 6, 8 * (self.start + len(data)) // 6
        if self.lead_bits and self.lead is None:
            first += 1
        if self.tail_bits and self.tail is not None:
            last += 1
        return text[first:last]

    def widen(self, data: bytes, before: str, after: str) -> _Window:
        """Take in the characters that stand before and after the window, if the secret has a part in them."""
        window, alphabet = self, _ALPHABETS[self.alphabet]
        if self.lead_bits and before and before in alphabet:
            wider = window._replace(lead=alphabet.index(before) >> (6 - self.lead_bits))
            if wider.encode(data).startswith(before):
                window = wider
        if self.tail_bits and after and after in alphabet:
            wider = window._replace(tail=alphabet.index(after) % (1 << self.tail_bits))
            if wider.encode(data).endswith(after):
                window = wider
        return window


class _Form(NamedTuple):
    """A secret as it is, in hex or in base64, before any escapes."""

    step: str
    text: str


class Found(NamedTuple):
    start: int
    end: int
    spelling: str


def skeleton(data: bytes) -> str:
    """Return a text's letters and digits in lower case, and if it has escapes, also those that they stand for."""
    readings = [data]
    if b"%" in data or b"\\u00" in data:
        unescaped = _PERCENT_ESCAPE.sub(_unescape, _UNICODE_ESCAPE.sub(_unescape, data))
        if b"\\u00" in unescaped:
            unescaped = _UNICODE_ESCAPE.sub(_unescape, unescaped)
        if unescaped != data:
            readings.append(unescaped)
    joined = b"".join(readings)
    if b"\\" in joined:
        joined = joined.replace(b"\\n", b"").replace(b"\\r", b"")
    return joined.translate(_LOWER_CASE, _NOT_ALPHANUMERIC).decode()


def _unescape(escape: re.Match[bytes]) -> bytes:
    return bytes([int(escape[1], 16)])


def may_hold(bones: str, secret: str) -> bool:
    """Return whether a text with this skeleton could hold the secret in any spelling."""
    for longest, others, _ in _clues(secret):  # noqa: SIM110 (this runs for every call, and a generator is slower)
        if longest in bones and all(run in bones for run in others):
            return True
    return False


@functools.lru_cache(maxsize=4096)
def _clues(secret: str) -> list[tuple[str, list[str], list[_Form]]]:
    """Return the secret's forms in groups, each after the runs that a skeleton has if it holds one of them."""
    groups = [[_Form("", secret)]]
    data = _bytes(secret)
    if len(data) >= _SHORTEST_ENCODED:
        groups.append([_Form("hex", data.hex()), _Form("HEX", data.hex().upper())])
        for start in range(3):
            windows = [_Window(alphabet, start, (start + len(data)) % 3) for alphabet in _ALPHABETS]
            groups.append([_Form(window.name, window.encode(data)) for window in windows])
    clues = []
    for forms in groups:
        # After a backslash, a skeleton takes `n` and `r` for a line break.
        runs = [run.lower().lstrip("nr") for run in re.split("[^A-Za-z0-9]+", forms[0].text)]
        longest, *others = sorted(runs, key=len, reverse=True)
        clues.append((longest, others[:8], forms))
    return clues


def find(text: str, secret: str) -> list[Found]:
    """Return each place where the text holds the secret in some spelling, in order and without overlaps."""
    bones = skeleton(_bytes(text))
    found: list[Found] = []
    for longest, others, forms in _clues(secret):
        if longest in bones and all(run in bones for run in others):
            for form in forms:
                found += _find_form(text, secret, form)
    apart: list[Found] = []
    for one in sorted(found, key=lambda one: (one.start, -one.end)):
        if not apart or one.start >= apart[-1].end:
            apart.append(one)
    return apart


def _find_form(text: str, secret: str, form: _Form) -> Iterator[Found]:
    end = 0
    for first in re.finditer(rf"[%\\+{re.escape(form.text[0])}]", text):
        if first.start() >= end and (reading := _read(text, first.start(), form)):
            start, (end, edits) = first.start(), reading
            step, plain, shift = form.step, form.text, 0
            if window := _Window.named(step):
                window = window.widen(_bytes(secret), text[start - 1 : start], text[end : end + 1])
                step, plain, shift = window.name, window.encode(_bytes(secret)), window.lead is not None
                start, end = start - shift, end + (window.tail is not None)
            steps = [step, *_name_edits(plain, text[start:end], [(at + shift, edit) for at, edit in edits])]
            yield Found(start, end, "+".join(filter(None, steps)))


def _read(text: str, at: int, form: _Form) -> tuple[int, list[tuple[int, str]]] | None:
    """Return where the form ends if the text has it at this place, and how the text departs from it by position.

    A backslash or a `%` may be itself or begin an escape, so the readings that were not taken wait on a stack.
    """
    wanted = form.text
    untried: list[tuple[int, int, list[tuple[int, str]]]] = [(0, at, [])]
    tried = set()
    while untried:
        index, at, edits = untried.pop()
        while index < len(wanted) and text[at : at + 1] == wanted[index] and wanted[index] not in "%\\":
            index, at = index + 1, at + 1
        if index == len(wanted):
            return at, edits
        if text[at : at + 1] not in "%\\+\r\n" or (index, at) in tried:
            continue
        tried.add((index, at))
        if form.step and index and (line_break := _BREAK.match(text, at)):
            edit = f"{_BREAK_NAMES[line_break[1]]}{len(line_break[2])}"
            untried.append((index, line_break.end(), [*edits, (index, edit)]))
        for escaped, chain in _escapes_of(wanted[index]).items():
            if text.startswith(escaped, at):
                untried.append((index + 1, at + len(escaped), [*edits, (index, "-".join(chain))]))
    return None


@functools.lru_cache(maxsize=1024)
def _escapes_of(character: str) -> dict[str, _Chain]:
    """Return each way to write the character, shortest first, with the first chain of escapes that gives it."""
    ways: dict[str, _Chain] = {}
    for chain in _CHAINS:
        ways.setdefault(_escape(character, chain), chain)
    return dict(sorted(ways.items(), key=lambda way: len(way[0])))


def _escape(text: str, chain: _Chain) -> str:
    for name in chain:
        text = _ESCAPES[name](text)
    return text


def _name_edits(plain: str, written: str, edits: list[tuple[int, str]]) -> _Chain:
    """Return the steps from one text to the other. Whole escapes are preferred, since they also fit a new secret."""
    if not any(_NAMED_BREAK.fullmatch(edit) for _, edit in edits):
        for chain in _CHAINS:
            if _escape(plain, chain) == written:
                return chain
    return (".".join(["at", *(f"{at}-{edit}" for at, edit in edits if edit)]),)


def spell(secret: str, spelling: str) -> str | None:
    """Return the secret in this spelling, or None if that is no spelling or does not fit a secret of this length."""
    text, steps = secret, spelling.split("+")
    if window := _Window.named(steps[0]):
        if (window.start + len(_bytes(secret))) % 3 != window.end:
            return None
        text = window.encode(_bytes(secret))
        del steps[0]
    elif steps[0] in ("hex", "HEX"):
        text = _bytes(secret).hex()
        if steps.pop(0) == "HEX":
            text = text.upper()
    if len(steps) == 1 and steps[0].startswith("at."):
        return _apply_edits(text, steps[0].split(".")[1:])
    return _escape(text, tuple(steps)) if _is_chain(steps) else None


def _is_chain(names: list[str]) -> bool:
    return len(names) <= _MAX_CHAIN and all(name in _ESCAPES for name in names)


def _apply_edits(text: str, edits: list[str]) -> str | None:
    characters, breaks = list(text), [""] * len(text)
    for edit in edits:
        position, *names = edit.split("-")
        if not (position.isdecimal() and len(position) < 9 and int(position) < len(text) and names):
            return None
        at = int(position)
        if line_break := _NAMED_BREAK.fullmatch(names[0]):
            breaks[at] += _BREAKS[line_break[1]] + " " * int(line_break[2])
        elif _is_chain(names):
            characters[at] = _escape(text[at], tuple(names))
        else:
            return None
    return "".join(itertools.chain.from_iterable(zip(breaks, characters, strict=True)))


def encoding_of(spelling: str | None) -> str:
    """Return `base64`, `hex` or `text`: what a spelling is, apart from its escapes and its layout."""
    return next((name for name in ("base64", "hex") if (spelling or "").lower().startswith(name)), "text")


def realign(spelling: str | None, following: str) -> str:
    """Return the text that follows a spelled secret, in a form that does not depend on the secret's length.

    Only base64 does depend on it, so the rest of its run is given in hex.
    """
    window = _Window.named((spelling or "").partition("+")[0])
    if window is None or not (run := _BASE64_RUN.match(following)):
        return following
    # The secret's last bytes are in the same group as the first that follow. Zeros stand in for them.
    stand_in = window._replace(start=0, lead=None).encode(bytes(window.end))
    digits = (stand_in + run[0].rstrip("=")).replace("-", "+").replace("_", "/")
    if len(digits) % 4 == 1:
        return following
    return base64.b64decode(digits + "==")[window.end :].hex() + following[run.end() :]
