"""Taking the secrets out of a file of the project, so that each of its lines keeps its number."""

from __future__ import annotations

import re

from blackbox.store import secrets
from blackbox.store.redaction import Redactor
from blackbox.trace.source import LINE_END

# Ways to give a name a value that only code has: `KEY: str = "..."`, `getenv("KEY", "...")`, `KEYS = ["...", "..."]`.
_GIVEN = re.compile(
    r"""\b(?P<name>\w{3,60})(?:["']\]?[ \t]*[,=:]|[ \t]*:[^=\n"']{1,40}=|[ \t]*[=:])\s*"""
    r"""(?:(?:SecretStr|Field)?[(\[]\s*)?(?:default=)?(?=(?P<values>(?:[rb]?(?:"[^"\n]*"|'[^'\n]*')[\s,]*){1,20}))"""
)
_QUOTED = re.compile(r"""["']([^\s"'\\{}<>]{6,})["']""")
_RANDOM = re.compile(r"(?=.*[A-Za-z])(?=(?:.*\d){3})[\w+/=.~-]{16,}")


def secrets_in(text: str) -> list[str]:
    """Return the secrets that a file gives away by itself."""
    found = list(secrets.in_text(text))
    if not secrets.hints_in(text.encode(errors="replace")):
        return found
    for match in _GIVEN.finditer(text):
        name = match["name"].removesuffix("S").removesuffix("s")
        if secrets.is_secret_name(name) or secrets.in_environment({name: "value"}):
            for value in _QUOTED.findall(match["values"]):
                if _RANDOM.fullmatch(value):
                    found.append(value)
                elif secrets.is_distinctive(value) and not re.fullmatch(r"[A-Za-z]+(?:[_.-][A-Za-z]+)+", value):
                    found += secrets.in_field(name, value)
    return found


def redact_lines(text: str, redactor: Redactor) -> str:
    """Redact a text. Where a secret ran over several lines, empty ones follow the line that has its placeholder."""
    clean: str = redactor.redact(text)
    if clean is text or len(LINE_END.findall(clean)) == len(LINE_END.findall(text)):
        return clean
    masks = list(secrets.PLACEHOLDER.finditer(clean))
    position = masks[0].start()
    pieces = [clean[:position]]
    owed = ""
    for mask, following in zip(masks, [*masks[1:], None], strict=True):
        after = clean[mask.end() : following.start() if following else None]
        resumes = text.find(after, position + 1) if following else len(text) - len(after)
        owed += "".join(LINE_END.findall(text, position, resumes))
        position = resumes + len(after)
        if end := LINE_END.search(after):
            after, owed = after[: end.start()] + owed + after[end.start() :], ""
        pieces += [mask.group(), after]
    return "".join(pieces) + owed
