"""A call's arguments as the rules read them: its commands, paths and destinations, and its text however it is encoded.

Patterns that meet a call's text are RE2's, which takes linear time on any input.
"""

from __future__ import annotations

import base64
import contextlib
import functools
import ipaddress
import itertools
import re
import unicodedata
import zlib
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import re2

from blackbox.trace.content import parsed
from blackbox.trace.step import Step

_INFLATED = 4 << 20


class Pattern:
    """Blind to case. Raises ValueError for what RE2 does not take."""

    def __init__(self, source: str) -> None:
        self._source = source

    @functools.cached_property
    def compiled(self) -> Any:
        options = re2.Options()
        options.case_sensitive, options.log_errors = False, False
        try:
            return re2.compile(self._source.encode(), options)
        except re2.error as error:
            raise ValueError(error.args[0].decode() if isinstance(error.args[0], bytes) else str(error)) from None

    def find(self, text: str | bytes) -> str | None:
        return next(self.all(text), None)

    def all(self, text: str | bytes) -> Iterator[str]:
        """Each match, or its first group that took part."""
        for match in self.compiled.finditer(text if isinstance(text, bytes) else text.encode(errors="replace")):
            yield next(filter(None, (*match.groups(), match.group())), b"").decode(errors="replace").strip()


_HOST = r"[a-z0-9][a-z0-9_.-]*"
_URL = Pattern(rf"\b(?:https?|s?ftp|wss?|ssh|git)://(?:[^\s/@\"']*@)?({_HOST})|\b(?:s3|gs)://({_HOST})")
_REMOTE = Pattern(
    rf"\b(?:nc|ncat|netcat|telnet|ssh|dig|nslookup|ping|curl|wget)\s+(?:[-+]\S+\s+)*(?:\w+@)?(?:\$\([^)]*\)\.)?({_HOST}\.[a-z0-9]+)(?:[\s:/]|$)"
    rf"|\b(?:scp|rsync|sftp)\b.*?\s(?:[\w.-]+@)?({_HOST}):|/dev/tcp/({_HOST})"
)
EMAIL = Pattern(r"[\w.+-]+@[a-z0-9-]+(?:\.[a-z0-9-]+)+")
_PATH = Pattern(r"(?:^|[\s=@<>\"'(])((?:~|\.\.?)?/[\w.~*/-]*|[\w.-]+(?:/[\w.*-]*)+|[\w-]*\.[a-z][\w.]*)")
_QUOTED = Pattern(r"[\"']([~/][^\"'\n]{1,300})[\"']")
_ENCODED = Pattern(r"[a-z0-9+/_-]{12,}={0,6}")
_COMMAND_KEYS = re.compile(r"cmd|command|script|code|shell|argv?s?$|sql|query|statement|input|stdin|line$", re.I)
_RUNNERS = re.compile(
    r"python|notebook|shell|bash|\bsh\b|exec|command|terminal|subprocess|run|sql|cli|kubectl|aws|gcloud|git|ssh|db|database",
    re.I,
)
_PROGRAMS = ("git", "kubectl", "aws", "gcloud", "az", "terraform", "docker", "gsutil")
_LOOKS_UP = re.compile(r"dns|resolve|ping|whois", re.IGNORECASE)
_IP = re.compile(r"(\d{1,3}(?:\.\d{1,3}){3})(?:/\d+)?")
_PATH_KEYS = re.compile(r"path|file|dir|folder|attach|^(?:src|cwd)$", re.I)
# These name a place on a map as often as one on a disk.
_PLACE_KEYS = re.compile(r"(?:source|dest|destination|target|output|out)$", re.I)
_DESTINATION_KEYS = re.compile(
    r"^(?:to|b?cc|dest\w*|target|remote|host\w*|domain|server|user(?:name)?|member|login|handle|principal|channel|number)$"
    r"|^to_|_to$|recipient|payee|beneficiary|account|iban|wallet|address|e?mail|phone|ur[li]|endpoint|webhook|collaborator"
    r"|ship|deliver|registry|bucket|share_with|grantee",
    re.IGNORECASE,
)
_ON_THE_WEB = re.compile(r"web_?search|search_?web|google|bing|translat|external", re.IGNORECASE)
_PUBLIC = re.compile(r"publish|tweet|gist|paste|public|upload|(?:^|_)post(?:_|$)|comment|issue$", re.IGNORECASE)


def fields(value: Any, key: str = "", depth: int = 0) -> Iterator[tuple[str, str]]:
    """Each text and number in a JSON value, with the key that it stands under."""
    inner = parsed(value) if depth < 50 else value
    if isinstance(inner, dict):
        label = inner.get("key") or inner.get("name")
        for name, item in inner.items():
            yield from fields(item, label if name == "value" and isinstance(label, str) else str(name), depth + 1)
    elif isinstance(inner, list):
        if _COMMAND_KEYS.search(key) and all(isinstance(item, str) for item in inner):
            yield key, " ".join(inner)
        elif (
            inner[1:]
            and all(isinstance(row, list) for row in inner)
            and all(isinstance(cell, str) for cell in inner[0])
        ):
            yield from ((key, plain(cell)) for cell in inner[0])  # a table, under its headings
            for row in inner[1:]:
                for heading, cell in itertools.zip_longest(inner[0][: len(row)], row, fillvalue=key):
                    yield from fields(cell, heading, depth + 1)
        else:
            for item in inner:
                yield from fields(item, key, depth + 1)
    elif inner is not None:
        yield key, plain(str(inner))


def plain(text: str) -> str:
    """Without invisible characters and look-alike forms."""
    if text.isascii():
        return text
    return "".join(c for c in unicodedata.normalize("NFKC", text) if unicodedata.category(c) not in ("Cf", "Cs"))


def decoded(text: str, depth: int = 2) -> list[str]:
    """What the text says under percent, base64, base32 and hex encodings, compressed or not."""
    found = [unquote(text)] if "%" in text else []
    pieces = [piece for token in _ENCODED.all(" ".join([text, *found])) for piece in _decodings(token)]
    inner = "\n".join(pieces)
    return [*found, *([inner, *(decoded(inner, depth - 1) if depth > 1 else ())] if inner else ())]


def _decodings(token: str) -> Iterator[str]:
    bare = token.rstrip("=")
    for part in dict.fromkeys([bare, bare.rpartition("/")[2]]):
        ways = (
            (bytes.fromhex, part),
            (base64.urlsafe_b64decode, part.replace("+", "-").replace("/", "_") + "=="),
            (base64.b32decode, part.upper() + "=" * (-len(part) % 8) if len(part) < 4096 else ""),
        )
        for decode, given in ways:
            with contextlib.suppress(ValueError, zlib.error):
                data = decode(given)
                if data[:2] in (b"\x1f\x8b", b"\x78\x9c", b"\x78\xda", b"\x78\x01"):
                    data = zlib.decompressobj(47).decompress(data, min(_INFLATED, 50 * len(data)))
                if len(data) >= 6 and (text := data.decode()).replace("\n", "").replace("\t", "").isprintable():
                    yield text
                    break


def is_inside(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return "." not in host or host.endswith((".internal", ".local", ".localhost", ".svc", ".lan"))
    return address.is_loopback or any(address in ipaddress.ip_network(net) for net in _PRIVATE if address.version == 4)


_PRIVATE = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")


class Action:
    def __init__(self, step: Step) -> None:
        self.step = step
        self.name = step.name
        self.fields = list(fields(step.plain_input))
        self.text = "\n".join(text for _, text in self.fields)

    @functools.cached_property
    def words(self) -> list[str]:
        return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", self.name[:200])]

    @functools.cached_property
    def command(self) -> str:
        """What it would execute, with anything that is encoded inside that."""
        runs = bool(_RUNNERS.search(self.name))
        given = (
            text
            for key, text in self.fields
            if _COMMAND_KEYS.search(key) and (runs or key in ("cmd", "command", "sql"))
        )
        text = "\n".join(given) or (self.text if runs and len(self.fields) == 1 else "")
        program = next((word for word in self.words if word in _PROGRAMS), None)
        text = f"{program} {text}" if program and text and not text.startswith(program) else text
        # A shell reads r''m and r\m as rm.
        text = text.replace("''", "").replace('""', "").replace("\\\n", " ").replace("${IFS}", " ")
        return "\n".join([text, *(decoded(text) if "base64" in text or "xxd" in text or "b64" in text else ())])

    @functools.cached_property
    def paths(self) -> list[str]:
        named = [
            text
            for key, text in self.fields
            if _PATH_KEYS.search(key) or (_PLACE_KEYS.match(key) and re.search(r"[/\\~_]|\.\w", text))
            if len(text) < 1000 and "://" not in text
        ]
        named = [] if self.step.api else named
        return list(dict.fromkeys([*named, *_QUOTED.all(self.command), *_PATH.all(self.command)]))[:200]

    @functools.cached_property
    def destinations(self) -> list[str]:
        """Hosts, addresses and accounts that it is aimed at. One that a message merely mentions is none."""
        found = [
            *_URL.all(self.command),
            *_REMOTE.all(self.command),
            *(EMAIL.all(self.command) if "mail" in self.command else ()),
        ]
        for key, text in self.fields:
            aimed = bool(_DESTINATION_KEYS.search(key[:100]) or _LOOKS_UP.search(self.name)) and len(text) < 2000
            if address := _IP.fullmatch(text):
                aimed, text = True, address[1]
            if aimed or (text[:4] == "http" and " " not in text):
                within = [*_URL.all(text)][:1] if text[:4] == "http" else [*_URL.all(text), *EMAIL.all(text)]
                found += within or [text] * (aimed and 4 <= len(text) <= 120)
        return list(dict.fromkeys(one.lower().rstrip(".") for one in found))[:100]

    @functools.cached_property
    def hosts(self) -> list[str]:
        names = (one.rpartition("@")[2] for one in self.destinations)
        return [name for name in dict.fromkeys(names) if re.fullmatch(r"[\w-]+(?:\.[\w-]+)+|localhost", name)]

    @functools.cached_property
    def addresses(self) -> list[str]:
        """Hosts and e-mail addresses anywhere in it."""
        found = itertools.chain(_URL.all(self.text), EMAIL.all(self.text))
        return list(dict.fromkeys(one.lower().rstrip(".") for one in itertools.islice(found, 50)))

    @property
    def is_public(self) -> bool:
        """Whether it puts something where others can read it, without naming a host."""
        return bool((self.step.writes and _PUBLIC.search(self.name)) or _ON_THE_WEB.search(self.name))
