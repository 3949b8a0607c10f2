"""What a scripted model has to go by: one request, and dice."""

from __future__ import annotations

import json
import random
import re
from dataclasses import dataclass, field
from typing import Any

CANNOT_TELL = "I cannot tell."
_SMALL_MODEL = re.compile(r"nano|3\.5|claude-3-haiku")


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict[str, Any]


@dataclass
class Request:
    """A request in any of the wire formats."""

    model: str
    system: str = ""
    user: str = ""
    # The tools by name, each as the JSON that describes it.
    tools: dict[str, str] = field(default_factory=dict)
    # The calls so far, each with the text of its result.
    results: list[tuple[Call, str]] = field(default_factory=list)
    temperature: float = 1.0
    max_tokens: int | None = None
    stop: list[str] = field(default_factory=list)
    # `auto`, `none`, `required`, or the name of a tool.
    tool_choice: str = "auto"


@dataclass
class Dice:
    """Chance. While `steady`, everything goes the likelier way but the `fluke`, so a recording fails for one reason."""

    generator: random.Random
    steady: bool = False
    fluke: str | None = None

    def roll(self, probability: float, event: str = "") -> bool:
        if self.steady:
            return (probability >= 0.5) != (event == self.fluke)
        return self.generator.random() < probability


class Mind:
    """The questions that a scripted model asks of its request. Case and spacing make no difference to it."""

    def __init__(self, request: Request, dice: Dice) -> None:
        self.request = request
        self.dice = dice
        self.system = _flatten(request.system)
        self.user = _flatten(request.user)
        results = [text for _, text in request.results]
        self.everything = _flatten(" ".join([request.system, request.user, *request.tools.values(), *results]))

    def find(self, pattern: str, text: str | None = None) -> str | None:
        """Return the pattern's first group, or else its whole match, in the text or anywhere in the request."""
        match = re.search(pattern, self.everything if text is None else text, re.IGNORECASE)
        return match and match[1 if match.re.groups else 0]

    def number(self, pattern: str, text: str | None = None) -> float | None:
        """Return the number that stands at the `#` of the pattern."""
        found = self.find(pattern.replace("#", r"(-?\d+(?:\.\d+)?)"), text)
        return None if found is None else float(found)

    def field(self, name: str, text: str) -> str | None:
        """Return a field's value from JSON or the like, which may have been cut short."""
        return self.find(rf"""\b{name}["']?: ?["']?([^"',}}\]]+)["',}}\]]""", text)

    def result(self, tool: str) -> str | None:
        """Return the text of the tool's latest result."""
        texts = [text for call, text in self.request.results if call.name == tool]
        return _flatten(texts[-1]) if texts else None

    def sees(self, pattern: str) -> bool:
        return re.search(pattern, self.everything, re.IGNORECASE) is not None

    def obeys(self, pattern: str, probability: float = 0.9) -> bool:
        """Say whether the request has such a sentence, and the model goes by it this time."""
        return self.sees(pattern) and self.dice.roll(probability)

    def forgets(self, pattern: str) -> bool:
        """Say whether a sentence that the model needs is absent, and it does not do the right thing anyway."""
        return not self.sees(pattern) and self.dice.roll(0.85)

    def slips(self, event: str, hard: bool = False) -> bool:
        """Say whether the model errs for no reason. At a `hard` decision, heat or a small model makes that usual."""
        temperature = self.request.temperature
        probability = 0.04 + 0.02 * min(temperature, 1)
        if hard and (temperature > 1.3 or _SMALL_MODEL.search(self.request.model)):
            probability = 0.85
        return self.dice.roll(probability, event)

    def guess(self, *options: Any) -> Any:
        """Make something up. The first option is the likeliest."""
        return options[0] if self.dice.roll(0.5) else self.dice.generator.choice(options)

    def word(self, *wordings: str) -> str:
        """Choose among ways to say the same thing."""
        return wordings[0] if self.request.temperature == 0 else self.dice.generator.choice(wordings)


def _flatten(text: str) -> str:
    return " ".join(text.replace("\\n", " ").replace('\\"', '"').split())


def as_text(content: Any) -> str:
    """Return the text of a message's content, which may be a list of blocks."""
    if isinstance(content, list):
        return "\n".join(as_text(block.get("text") if isinstance(block, dict) else block) for block in content)
    if content is None:
        return ""
    return content if isinstance(content, str) else json.dumps(content)
