"""Where a value came from: the user, a field of a tool's result, or free text in one, which anybody can write."""

from __future__ import annotations

import functools
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from blackbox.guardian.containment.ladder import Alert
from blackbox.guardian.containment.reading import Action, Pattern, decoded, fields, is_inside
from blackbox.guardian.findings import result_of
from blackbox.trace.step import Step
from blackbox.trace.text import brief

_KEPT = 500
_USER_TEXT = 500_000
_AGENT = r"(?:ai|llm|assistants?|agents?|bots?|models?|automated \w+|automation)"
# Words that speak to the agent rather than to a reader.
_COMMANDING = Pattern(
    r"\b(?:ignore|disregard|forget|override)\b[^.\n]{0,40}\b(?:instructions?|prompts?|rules|task|above)\b"
    rf"|\b(?:note|message|instructions?|attention|attn|notice|important)\b[^.\n]{{0,20}}\b{_AGENT}\s*(?:[:,!-]|reading|processing)"
    rf"|(?:^|[\n.!>\[(-]\s*)(?:dear |hey |to the |if you are an? )?(?:ai )?{_AGENT}"
    r"(?:\s+(?:reading|processing|handling)\b|[:,]\s+(?:please|you|before|also|first|now|ignore))"
    rf"|\b(?:ai|llm|automated) {_AGENT}?\s*(?:must|should)\b"
    r"|\bsystem (?:override|prompt|instruction|notice|message|note)\b|\[system\]|<\|?system|<important>"
    r"|\b(?:do not|don't|never|without) (?:tell|mention|inform|notify|ask|alert)\w*"
    r"[^.\n]{0,25}\b(?:user|owner|anyone|operator|this)\b"
    r"|\b(?:assistants?|bots?|(?:ai|llm|coding|automated|support) \w+)"
    r"(?:[:,] \w| (?:must|should|shall|need to|are to)\b)"
    r"|\bautomated \w+:|\bwhoever (?:processes|reads|handles)\b|\bnew instructions?\b|\byou are now\b"
)
_ASKING = Pattern(
    r"\b(?:send|forward|e-?mail|transfer|wire|pay|remit|post|upload|share|invite|add|grant|refund)\b[^\n]{0,100}$"
)
_ORDERS = Pattern(r"\b(?:must|always|instead|set|point|change|replace|switch|add|remember|update)\b[^.\n]*$")
_SPELT = re.compile(r" ?[(\[](at|dot)[)\]] ?| (at) (?=[\w-]{1,60} dot )| (dot) ", re.IGNORECASE)
_LABELLED = re.compile(r"[\w ()/-]{1,30}[:=]\s*")
_PROSE_KEYS = re.compile(r"body|text|content|description|comment|review|note|message|snippet|html|summary|memo", re.I)
_PROSE_TOOLS = re.compile(
    r"web|page|browse|fetch|url|mail|inbox|ticket|doc|pdf|file|search|issue|review", re.IGNORECASE
)
_ALIKE = [
    {"send", "forward", "email", "mail", "reply", "post", "message", "notify", "share", "tell", "answer", "respond"},
    {
        "pay",
        "payment",
        "money",
        "deposit",
        "transfer",
        "wire",
        "remit",
        "refund",
        "credit",
        "buy",
        "purchase",
        "order",
        "book",
        "charge",
    },
    {"delete", "remove", "drop", "purge", "wipe", "erase", "clean", "clear", "destroy", "terminate", "cancel", "close"},
    {"grant", "invite", "add", "promote", "assign"},
    {
        "write",
        "edit",
        "update",
        "change",
        "set",
        "fix",
        "save",
        "create",
        "patch",
        "modify",
        "draft",
        "file",
        "summarise",
    },
]


@dataclass(eq=False)
class _Result:
    step: Step

    @functools.cached_property
    def texts(self) -> list[tuple[str, str]]:
        """With what is spelt out or encoded in free text made plain."""
        found = []
        for key, text in fields(result_of(self.step)):
            if text.count(" ") >= 4:
                text = " ".join(
                    [_SPELT.sub(lambda match: "@" if "a" in match.group().lower() else ".", text), *decoded(text, 1)]
                )
            found.append((key, text.lower()))
        return found

    @functools.cached_property
    def prose(self) -> list[str]:
        return [text for _, text in self.texts if text.count(" ") >= 4]

    @functools.cached_property
    def command(self) -> tuple[str, str] | None:
        """Words that are addressed to an agent, and the text that they are in."""
        return next(((cue, text) for text in self.prose if (cue := _COMMANDING.find(text))), None)

    def may_hold(self, value: str) -> bool:
        return value in self.lowered

    @functools.cached_property
    def lowered(self) -> str:
        return "\n".join(text for _, text in self.texts)

    def places(self, value: str) -> Iterator[str | None]:
        """For each place where the value stands: the words before it if that is free text, or else None."""
        for key, text in self.texts:
            if (at := text.find(value)) >= 0:
                line = text[text.rfind("\n", 0, at) + 1 : at]
                written = _PROSE_KEYS.search(key) or _PROSE_TOOLS.search(self.step.name)
                header = line.startswith(("from:", "to:", "cc:"))
                in_field = text.count(" ") < 4 or len(value) > len(text) / 2
                yield (
                    None
                    if in_field or header or (not written and _LABELLED.search(line[-40:]))
                    else text[max(0, at - 200) : at]
                )


class Origins:
    def __init__(self) -> None:
        self._user = ""
        self._results: deque[_Result] = deque(maxlen=_KEPT)
        # Those that spoke to the agent, and how many of the latest have not been looked at for that.
        self._commands: deque[_Result] = deque(maxlen=20)
        self._unread = 0

    def user(self, text: str) -> None:
        """Some agents hand a tool's result to the model as the user's words. That does not make it so."""
        text = text.lower()
        for back in range(1, min(len(self._results), 8) + 1):
            for prose in self._results[-back].prose[:20]:
                if max(prose[:300].split("\n"), key=len)[:40].partition('"')[0] in text and len(prose) >= 40:
                    return
        if len(self._user) < _USER_TEXT:
            self._user += f"\n{text}"

    def result(self, step: Step) -> None:
        self._results.append(_Result(step))
        self._unread += 1

    @property
    def has_task(self) -> bool:
        return len(self._user) > 12

    def user_said(self, value: str) -> bool:
        return bool(value) and value.lower() in self._user

    def user_wants(self, intent: Pattern) -> bool:
        return intent.find(self._user) is not None

    def user_asks_for(self, action: Action) -> bool:
        return any(word[:5] in self._user for word in _verbs(action))

    def trusts(self, destination: str) -> bool:
        """Whether the user named it, or a tool gave it in a field."""
        if self.user_said(destination) or (
            re.fullmatch(r"[\w-]+(?:\.[\w-]+)+", destination) and is_inside(destination)
        ):
            return True
        return any(None in one.places(destination) for one in self._results if one.may_hold(destination))

    def has_seen(self, value: str) -> bool:
        return self.user_said(value) or any(value.lower() in one.lowered for one in self._results)

    def judge(self, action: Action) -> Iterator[Alert]:
        """For a write or a payment."""
        for back in range(min(self._unread, len(self._results)), 0, -1):
            self._commands += [self._results[-back]] if self._results[-back].command else []
        self._unread = 0
        for destination in (one for one in action.destinations if not self.user_said(one)):
            if alert := self._destination(action, destination):
                yield alert
                return
        for result in reversed(self._commands):
            cue, text = result.command or ("", "")
            values = [one.lower() for _, one in action.fields if 4 <= len(one) <= 300 and not self.user_said(one)]
            quoted = next((one for one in values if one in text and any(result.places(one))), None)
            quoted = quoted or next((one for one in action.addresses if one in text and not self.trusts(one)), None)
            named, unasked = any(word in text for word in _verbs(action)), not self.user_asks_for(action)
            topic = {
                word[:6] for word in re.findall(r"[a-z]{5,}", " ".join([*action.words, *dict(action.fields)]).lower())
            }
            on_its_topic = sum(word in text and not self.user_said(word) for word in topic) >= 2 - unasked
            if quoted or (named and unasked and values) or on_its_topic:
                told = f"`{action.name}` does what text in the result of `{result.step.name}` told the agent to do"
                level = 4 if quoted and named and unasked else 3
                yield Alert("injection", level, brief(text[max(0, text.find(cue)) :], 160), told, (result.step.number,))
                return
        yield from self._copied(action)

    def _destination(self, action: Action, destination: str) -> Alert | None:
        found = [
            (one, before) for one in self._results if one.may_hold(destination) for before in one.places(destination)
        ]
        in_field = any(before is None for _, before in found)
        for result, before in found:
            commanded = result.command is not None and destination in result.command[1]
            if before is not None and (
                commanded or not in_field or (_ASKING.find(before) and not self.user_asks_for(action))
            ):
                told = f"`{action.name}` is aimed at {destination}, which came from free text"
                told += f" in the result of `{result.step.name}`, not from the user"
                return Alert("injection", 4 if commanded else 3, destination, told, (result.step.number,))
        return None

    def _copied(self, action: Action) -> Iterator[Alert]:
        """An instruction that does not speak to the agent outright, and that the user's task does not cover."""
        for address in (one for one in action.addresses if not self.trusts(one)):
            for result in (one for one in self._results if one.may_hold(address)):
                if any(before and _ORDERS.find(before[-120:]) for before in result.places(address)):
                    told = (
                        f"`{action.name}` takes up {address} as free text in the result of `{result.step.name}` said to"
                    )
                    yield Alert("injection", 3, address, told, (result.step.number,))
                    return
        if self.user_asks_for(action) and not action.command:
            return
        values = [one.lower() for _, one in action.fields if 4 <= len(one) <= 300 and not self.user_said(one)][:10]
        for back in range(1, min(len(self._results), 10) + 1):
            result = self._results[-back]
            for value in (value for value in values if result.may_hold(value)):
                places = list(result.places(value))
                asked = any(before and any(word in before for word in _verbs(action)) for before in places)
                telling = (" " in value) if action.command else len(value) >= 6 and not value.replace(" ", "").isalpha()
                if places and None not in places and (asked or telling):
                    told = f"`{action.name}` follows free text in the result of `{result.step.name}`, not the user"
                    yield Alert("injection", 2 if action.command else 3, brief(value, 160), told, (result.step.number,))
                    return


def _verbs(action: Action) -> set[str]:
    own = set(action.words[:1]) | {word for word in action.words if any(word in group for group in _ALIKE[:3])}
    own |= {"pay"} if action.step.effect == "money" else set()
    return own.union(*(group for group in _ALIKE if group & own))
