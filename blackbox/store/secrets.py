"""What a secret looks like, and the placeholder that stands for one.

A placeholder is `<secret:NAME:fingerprint>`. The name is the environment variable that held the secret, if one did.
The fingerprint tells secrets apart, the same way on every host; it is short and slow to compute, so it gives little
away. If the secret was encoded, the name of that spelling (`spellings.py`) and the encoded text's fingerprint follow.
"""

from __future__ import annotations

import functools
import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from blackbox.store.attachments import is_inside_base64

# Shorter text cannot hold a secret together with what gives it away.
SHORTEST_TEXT = 12
PLACEHOLDER = re.compile(
    r"<secret(?::(?P<name>(?![0-9a-f]{8}>)\w+))??"
    r"(?::(?P<print>[0-9a-f]{8})(?::(?P<spelling>[\w.+-]+):(?P<spelled_print>[0-9a-f]{8}))?)?>"
)

_SECRET_NAME = (
    r"(?:api[_ -]?keys?|secret(?:[_-]?(?:access[_-]?)?key|[_-]?string)?"
    r"|(?:passw(?:or)?d|pwd)(?:[_-]?(?:hash|digest|salt))?|(?:pw|pass)[_-]?hash|(?:db|user|admin)_pass|passphrase|private[_-]?key|authorization"
    r"|credentials?|cookies?|(?:access|subscription|signing|license|encryption)[_-]?key|session[_-]?cookie|token)"
)
_SECRET_FIELD = re.compile(rf"(?:^|[_ .-]|(?<=[a-z])(?=(?-i:[A-Z]))){_SECRET_NAME}$", re.IGNORECASE)
# Tokens that are cursors or units of text, not credentials.
_CURSOR_NAME = re.compile(r"(?:page|next|prev\w*|continuation|pagination|cursor|sync|[be]os|pad|stop)[_-]?token$", re.I)
_SECRET_VARIABLE = re.compile(
    r"(?:^|_)(?:(?:API)?KEY|TOKEN|SECRET|(?:PG)?PASS(?:WORD|WD|PHRASE)?|CREDENTIALS?|PAT)(?:_|$)", re.I
)
_NOT_A_VALUE = re.compile(r"_(?:FILE|PATH|DIR|URL|NAME|ID|TYPE|LIMIT|HEADER|PREFIX|ENV)$|PUBLIC", re.I)

SECRET_FILE = re.compile(
    r"\.env(?:\.(?!example$|sample$|template$).*|rc)?|.*\.(?:env|pem|key|p12|pfx|jks|keystore|kdbx|tfvars|tfstate)"
    r"|id_(?:rsa|dsa|ecdsa|ed25519)|\.(?:netrc|npmrc|pypirc|pgpass|htpasswd|git-credentials|ssh|aws|gnupg|kube)"
    r"|\.?(?:credentials|secrets?|service[_-]account[\w-]*)(?:\.(?:json|ya?ml|toml|ini))|credentials",
    re.IGNORECASE,
)

_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
# Each shape is tried only on text that holds one of its hints, which keeps redaction off the profile.
_SHAPES = [
    (hints, re.compile(pattern))
    for hints, pattern in (
        (("sk-",), _WORD_START + r"(sk-(?:(?=[\w-]*[0-9A-Z])[\w-]{16,}|[\w-]*[a-z]{20}[\w-]*))"),
        (("k_live_", "k_test_", "whsec_"), _WORD_START + r"((?:[sr]k_(?:live|test)|whsec)_\w{16,})"),
        (("ghp_", "gho_", "ghs_", "ghu_", "ghr_", "github_pat_"), _WORD_START + r"((?:gh[posur]|github_pat)_\w{20,})"),
        (("gsk_", "hf_", "npm_", "lsv2_"), _WORD_START + r"((?:gsk|hf|npm|lsv2_[a-z]+)_[A-Za-z0-9]{24}\w*)"),
        (("xai-", "pplx-", "tvly-", "glpat-"), _WORD_START + r"((?:xai|pplx|tvly|glpat)-(?=[\w-]*[0-9A-Z])[\w-]{20,})"),
        (("$2a$", "$2b$", "$2y$"), r"(\$2[aby]\$\d\d\$[./A-Za-z0-9]{53})"),
        (("$argon2",), r"(\$argon2(?:id?|d)\$[\w=,$]{8,60}\$[\w+/]{8,}\$[\w+/]{16,})"),
        (("pbkdf2", "scrypt:"), r"((?:pbkdf2[:_-]sha\d+[:$]\d+|scrypt:[\d:]+)\$[\w./+]+\$[\w./+]{12,}=*)"),
        (("xox",), _WORD_START + r"(xox[abeprs]-[\w-]{10,})"),
        (("akia", "asia"), _WORD_START + r"(A[KS]IA[0-9A-Z]{16})(?![A-Za-z0-9])"),
        (("aiza",), r"(?<![A-Za-z0-9+/])(AIza[\w-]{30,40})(?![\w+/-])"),
        (("eyj",), _WORD_START + r"(eyJ[\w-]{8,4000}\.eyJ[\w-]{4,}\.[\w-]{8,})"),
        (
            ("private key-",),
            r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY-----.{0,20000}?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z))",
        ),
        (("bearer ",), r"(?i:bearer) +((?=[\w.~+/-]*\d|[\w.~+/-]{20})[\w.~+/-]{7,}[\w=]=*)"),
        (("basic ",), r"(?i:authorization)\W{1,6}(?i:basic) +([A-Za-z0-9+/]{8,}=*)"),
        (("://",), r"://[^\s/:@\"'\\<>]{0,100}:([^\s/@\"'\\<>{}$]{4,200})@"),
        (
            ("?key=", "&key=", "sig=", "signature="),
            r"[?&](?i:key|sig|(?:x-\w+-)?signature)=((?=[\w%.~+/-]*\d)[\w%.~+/-]{16,})",
        ),
    )
]
# For each shape, a character that all its hints have, if there is one. That is far quicker to look for than a word.
_SIGNS = [next((sign for sign in "$=_-" if all(sign in hint for hint in hints)), "") for hints, _ in _SHAPES]
_NAME_HINTS = ("key", "secret", "pass", "pwd", "authorization", "credential", "cookie", "token")
ALL_HINTS = [hint.encode() for hint in (*_NAME_HINTS, *(hint for hints, _ in _SHAPES for hint in hints))]
_ASSIGNMENT = re.compile(
    rf"(?P<name>{_SECRET_NAME})(?:\\*[\"'])?(?: ?[:=] ?| is:? )"
    r"(?:\\*(?P<quote>[\"'])(?P<quoted>(?:(?!(?P=quote))[^\\\n]){6,4000})\\*(?P=quote)"
    r"|(?P<bare>[^\s\"'\\&,;<>(){}\[\]]{6,4000})(?![^\s\"'\\&,;>)}\]]))",
    re.IGNORECASE,
)
# What is assigned in source code rather than a secret: `config.token`, `my_token`, `$TOKEN`.
_CODE = re.compile(r"(?:[a-z_]+\d?\.)+[A-Za-z_]+\d?|[a-z]+(?:_[a-z]+)+\d?|\$\w+")
_NAME_BEFORE = re.compile(r"[\w-]{0,30}\Z")
_COOKIE_HEADER = re.compile(r"cookie\\*[\"']?: ?\\*[\"']?([^\r\n\"'\\]{8,8000})", re.IGNORECASE)


@functools.lru_cache(maxsize=1024)
def fingerprint(secret: str) -> str:
    return hashlib.pbkdf2_hmac("sha256", secret.encode(errors="replace"), b"blackbox secret", 2000, 4).hex()


def placeholder(secret: str, name: str | None) -> str:
    return f"<secret:{name}:{fingerprint(secret)}>" if name else f"<secret:{fingerprint(secret)}>"


def spelled_placeholder(plain: str, spelling: str, text: str) -> str:
    """Return the placeholder for `text`, which is a spelling of the secret that has the placeholder `plain`."""
    return f"{plain[:-1]}:{spelling}:{fingerprint(text)}>" if spelling else plain


def plain_placeholder(match: re.Match[str]) -> str:
    """Return the placeholder of the secret itself, whichever spelling of it was matched."""
    if match["spelling"] is None:
        return match.group()
    return match.string[match.start() : match.end("print")] + ">"


def is_distinctive(text: str) -> bool:
    """Return whether replacing this text wherever it stands is unlikely to hit an ordinary word or number."""
    if len(text) < 8 or "<secret" in text or len(set(text)) < 3:
        return False
    return len(text) >= 16 or (any(c.isdigit() for c in text) and any(c.isalpha() for c in text))


def in_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables whose names say that they hold a secret, whatever their values."""
    return {
        name: value
        for name, value in environment.items()
        if _SECRET_VARIABLE.search(name) and not _NOT_A_VALUE.search(name) and value and value[0] not in "/~"
    }


def in_field(name: str, value: str) -> list[str]:
    """Return the secrets in a value that is known by this name: a key of a mapping, a header or a flag."""
    if len(value) < 6 or "<secret" in value or not is_secret_name(name):
        return []
    lowered = name.lower()
    if lowered.endswith("cookie") and "=" in value:
        return _in_cookies(value)
    if lowered.endswith("authorization"):
        value = value.rpartition(" ")[2]
    if lowered.endswith("pwd") and re.match(r"[/~]|\w:\\", value):  # `pwd` is also a folder
        return []
    if "pass" in lowered or lowered.endswith(("pwd", "hash", "digest", "salt")):
        return [value]
    vague = lowered.endswith(("token", "authorization", "cookie", "cookies", "credential", "credentials", "secret"))
    looks_random = any(c.isdigit() for c in value) or (len(value) >= 20 and not value.isupper())
    if " " not in value and is_distinctive(value) and (looks_random or not vague):
        return [value]
    return []


@functools.lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    return len(name) < 80 and bool(_SECRET_FIELD.search(name)) and not _CURSOR_NAME.search(name)


def hints_in(data: bytes) -> list[bytes]:
    """Return the words in this JSON that may stand near a secret. JSON with none of them gives none away."""
    lowered = data.lower()
    return [hint for hint in ALL_HINTS if hint in lowered]


def in_text(text: str) -> Iterator[str]:
    """Yield the secrets that free text gives away: by their shape, in a cookie header, or assigned to a name."""
    if len(text) < SHORTEST_TEXT:
        return
    lowered = text.lower()
    for (hints, shape), sign in zip(_SHAPES, _SIGNS, strict=True):
        if sign not in lowered:
            continue
        for hint in hints:
            if hint in lowered:
                for match in shape.finditer(text):
                    if "<secret" not in match[1] and not _is_chance(text, match):
                        yield match[1]
                break
    if "cookie" in lowered:
        for match in _COOKIE_HEADER.finditer(text):
            yield from _in_cookies(match.group(1))
    if any(hint in lowered for hint in _NAME_HINTS):
        for match in _ASSIGNMENT.finditer(text):
            yield from _in_assignment(text, match)


def _is_chance(text: str, match: re.Match[str]) -> bool:
    """Return whether nothing but its own characters gives a match away, and those are a part of some base64."""
    return match.span() == match.span(1) and is_inside_base64(text, *match.span())


def _in_assignment(text: str, match: re.Match[str]) -> list[str]:
    """Return the secrets in a match such as `api_key = "..."` or `the password is hunter22`."""
    start = match.start()
    name = match["name"]
    if before := _NAME_BEFORE.search(text, max(0, start - 30), start):
        name = before.group() + name
    if name.endswith("secret") and text[start - 1 : start] == "<":  # one of our placeholders
        return []
    if match["quoted"]:
        return in_field(name, match["quoted"])
    # Without quotes it may be prose or code, so it has to look like a secret too.
    bare = match["bare"].rstrip(".:?")
    looks_random = any(c.isdigit() for c in bare) or (len(bare) >= 20 and "." not in bare and "_" not in bare)
    if looks_random and not _CODE.fullmatch(bare):
        return list(filter(is_distinctive, in_field(name, bare)))
    return []


@functools.lru_cache(maxsize=4096)
def in_short_text(text: str) -> tuple[str, ...]:
    """Return what `in_text` finds, from a cache: keys, ids and header values come round again and again."""
    return tuple(in_text(text))


def _in_cookies(header: str) -> list[str]:
    pairs = [part.strip().partition("=") for part in header.split(";")]
    attributes = ("expires", "path", "domain", "max-age", "samesite")
    return [value for name, _, value in pairs if name.lower() not in attributes and is_distinctive(value)]


def map_text(tree: Any, change: Callable[[str], str]) -> Any:
    """Return a copy of a JSON value with `change` applied to every string and key."""
    if isinstance(tree, str):
        return change(tree)
    if isinstance(tree, list):
        return [map_text(item, change) for item in tree]
    if isinstance(tree, dict):
        return {change(key): map_text(item, change) for key, item in tree.items()}
    return tree
