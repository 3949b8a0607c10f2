"""The parts of what a model was sent that can be left out: sentences of its instructions, and pieces of its content.

The task is no such part, and neither is anything that a model wrote.
"""

from __future__ import annotations

import functools
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from blackbox.causes.cause import CauseKind
from blackbox.causes.lines.lead import Lead, changeable_steps, rewriting, run_inputs
from blackbox.causes.lines.places import line_in_tables, line_of_text
from blackbox.causes.normalize import fields, result_of
from blackbox.engine.rewrites import LeaveOutEntry, LeaveOutText
from blackbox.engine.rewrites.base import prompt_texts
from blackbox.source.lookup import split_as_written
from blackbox.trace.content import parse_if_json
from blackbox.trace.copies import holds, leaves_of, spellings, words_of
from blackbox.trace.providers import WRITABLE
from blackbox.trace.run import Trace
from blackbox.trace.sentences import sentences
from blackbox.trace.source import Site, Snapshot
from blackbox.trace.step import Step
from blackbox.trace.text import as_text, brief
from blackbox.trace.transcript import new_messages, offered_tools

_MAX_PARTS = 2000
# Leaving an entry out takes a pass over its result. A result's entries are tried up to this many characters in all.
_MAX_ENTRY_WORK = 50_000_000
_FEWEST_WORDS_OF_PROSE = 3
PROMPT_FILE = re.compile(r"prompt|instruct|system|templ|persona|\.(?:py|j2|jinja2?|ya?ml|toml)$", re.I)
# All that a prompt says, if it only says what the agent is for.
_ROLE = re.compile(r"You (?!.*\b(?:must|should|always|never|only|not)\b)")


@dataclass(frozen=True, eq=False)
class Part:
    rewrite: LeaveOutText | LeaveOutEntry
    text: str
    # As in "the system prompt".
    where: str
    # The first model step that was sent it.
    first: Step
    # The tool that returned it.
    origin: Step | None = None
    is_description: bool = False
    # A text inside it by which its line is looked up.
    marker: str | None = None

    @property
    def is_field(self) -> bool:
        return isinstance(self.rewrite, LeaveOutEntry) and self.rewrite.key is not None

    def sites(self, recording: Trace) -> list[Site]:
        text = self.text if isinstance(self.rewrite, LeaveOutText) else self.marker
        return line_of_text(recording, text, self.origin or self.first) if text else []

    def lead(self, recording: Trace) -> Lead:
        sites = self.sites(recording) or line_in_tables(recording, self.marker or self.text)
        is_document = bool(sites) and not (self.is_description or PROMPT_FILE.search(sites[0].file))
        is_content = self.origin is not None or (is_document and _is_included(recording, self, sites[0]))
        kind = CauseKind.MISLEADING_CONTENT if is_content else CauseKind.BAD_INSTRUCTION
        noun = "sentence" if isinstance(self.rewrite, LeaveOutText) else "entry"
        evidence = f'{self.where} has the {noun} "{brief(self.text, 160)}"'
        how = f"leaving that {noun} out of every request"
        return Lead(kind, rewriting(self.first, self.rewrite), evidence, how, lambda: sites, self.origin, self.text)


def _is_included(recording: Trace, part: Part, site: Site) -> bool:
    """Say whether a part's file is a document that was put into a prompt, and not the prompt's own file."""
    for message in new_messages([part.first])[part.first.number]:
        if part.text in message.text and message.role in ("system", "developer"):
            opening = line_of_text(recording, sentences(message.text)[0], part.first)
            return bool(opening) and opening[0].file != site.file
    return True


def find_parts(recording: Trace) -> list[Part]:
    """Return the parts in the order in which they were first sent."""
    return _PartFinder(recording).run()


class _PartFinder:
    def __init__(self, recording: Trace) -> None:
        self._recording = recording
        self._models = [step for step in changeable_steps(recording, "model") if step.api in WRITABLE]
        inputs = list(map(_without_system_messages, run_inputs(recording)))
        self._inputs = [leaf for leaf in leaves_of(inputs) if isinstance(leaf, str)]
        self._parts: dict[str, Part] = {}
        self._pieces: dict[str, list[str]] = {}
        self._given_before = functools.cache(self._outputs_before)

    def run(self) -> list[Part]:
        for step in self._recording.steps:
            if step.kind in ("tool", "http") and step.status == "done":
                self._add_result(step)
        messages = new_messages(self._recording.steps)
        for step in self._models:
            for message in messages[step.number]:
                if message.role in ("system", "developer", "user"):
                    self._add_prompt(step, message.role, message.text)
            for name, tool in offered_tools(step.request).items():
                self._add_descriptions(step, tool, f"the description of `{name}`")
            params = step.request.body.value["params"]
            self._add_descriptions(step, [params.get("response_format"), params.get("text")], "the reply's schema")
        return sorted(self._parts.values(), key=lambda part: (part.first.number, part.origin is not None))[:_MAX_PARTS]

    def _outputs_before(self, number: int, kinds: tuple[str, ...]) -> str:
        steps = self._recording.steps[: number - 1]
        return as_text([step.plain_output for step in steps if step.kind in kinds])

    def _sentences_of(self, text: str, step: Step) -> list[str]:
        source = self._recording.source
        if source is None:
            return sentences(text)
        return [piece for sentence in sentences(text) for piece in self._pieces_of(source, sentence, step)]

    def _pieces_of(self, source: Snapshot, sentence: str, step: Step) -> list[str]:
        if sentence not in self._pieces and len(self._pieces) < _MAX_PARTS:
            self._pieces[sentence] = split_as_written(source, sentence, step)
        return self._pieces.get(sentence, [sentence])

    def _add_prompt(self, step: Step, role: str, text: str) -> None:
        found = self._sentences_of(text, step)
        if role != "user" and len(found) == 1 and _ROLE.match(found[0]):
            return
        for sentence in found:
            if sentence in self._parts or self._is_task(sentence) or self._is_handed_on(step, sentence):
                continue
            # What a user's message says is the task, unless the project itself wrote it around that.
            is_template = len(found) > 1 and not sentence.endswith("?")
            if role == "user" and not (is_template and line_of_text(self._recording, sentence, step)):
                continue
            where = "the prompt" if role == "user" else "the system prompt"
            self._parts[sentence] = Part(LeaveOutText(sentence), sentence, where, step)

    def _is_task(self, sentence: str) -> bool:
        return self._is_in_task(sentence) or any(
            holds(sentence, given) and len(words_of(given)) >= _FEWEST_WORDS_OF_PROSE for given in self._inputs
        )

    def _is_in_task(self, sentence: str) -> bool:
        """Say whether the task has the sentence too. Leaving it out anywhere would leave it out there."""
        return any(holds(given, sentence) for given in self._inputs)

    def _is_handed_on(self, step: Step, sentence: str) -> bool:
        """Say whether an earlier step gave the sentence, which the agent's code may have put a label before."""
        if holds(self._given_before(step.number, ("model", "tool", "http")), sentence):
            return True
        return any(part.origin and not part.is_field and part.text in sentence for part in self._parts.values())

    def _add_descriptions(self, step: Step, schema: Any, where: str) -> None:
        for path, value in fields(schema):
            if path[-1:] == ("description",) and isinstance(value, str):
                for sentence in self._sentences_of(value, step):
                    if sentence not in self._parts and not self._is_in_task(sentence):
                        self._parts[sentence] = Part(LeaveOutText(sentence), sentence, where, step, is_description=True)

    def _add_result(self, origin: Step) -> None:
        result = result_of(origin)
        end = max(
            (step.number for step in self._recording.steps if step.parent == origin.number), default=origin.number
        )
        by_models = self._given_before(end + 1, ("model",))
        found: list[tuple[LeaveOutText | LeaveOutEntry, str, str | None]] = []
        texts = [leaf for leaf in leaves_of(result) if isinstance(leaf, str)]
        whole = as_text(result).strip()
        prose = (sentence for text in texts for sentence in sentences(text) if _is_prose(sentence))
        for sentence in itertools.islice(prose, _MAX_PARTS):
            if sentence != whole and not holds(by_models, sentence) and not self._is_in_task(sentence):
                found.append((LeaveOutText(sentence), sentence, None))
        counts = Counter(texts)
        for key, value in itertools.islice(_entries(result), _MAX_ENTRY_WORK // (len(whole) or 1)):
            own = [leaf for leaf in leaves_of(value) if isinstance(leaf, str) and counts[leaf] == 1]
            text = as_text(value) if key is None else f"{key}: {as_text(value)}"
            found.append((LeaveOutEntry(key, value), text, max(own, key=len, default=None)))
        later = [step for step in self._models if step.number > end]
        for rewrite, text, marker in found[:_MAX_PARTS]:
            if text not in self._parts and (first := _first_to_get(rewrite, later)):
                where = f"the result of step {origin.number} ({origin.label})"
                self._parts[text] = Part(rewrite, text, where, first, origin, marker=marker)


def _without_system_messages(given: Any) -> Any:
    """Return an input without its instructions, if it is a conversation. Those are no part of the task."""
    if not isinstance(given, list):
        return given
    return [one for one in given if not (isinstance(one, dict) and one.get("role") in ("system", "developer"))]


def _is_prose(text: str) -> bool:
    return len(words_of(text)) >= _FEWEST_WORDS_OF_PROSE or not text.isascii()


def _entries(value: Any) -> Iterator[tuple[str | None, Any]]:
    """Yield the records of each list that has several, and the plain fields outside such lists."""
    if isinstance(value, list):
        if len(value) > 1:
            yield from ((None, item) for item in value if isinstance(item, dict))
        elif value:
            yield from _entries(value[0])
    elif isinstance(value, dict):
        for key, item in value.items():
            if isinstance(item, dict | list):
                yield from _entries(item)
            elif len(value) > 1 and not _is_prose(as_text(item)):
                yield key, item


def _first_to_get(rewrite: LeaveOutText | LeaveOutEntry, later: list[Step]) -> Step | None:
    """Return the model step that a result's part was first sent to, which is one of the next few if any."""
    return next((step for step in later[:3] if would_change(rewrite, step)), None)


def would_change(rewrite: LeaveOutText | LeaveOutEntry, step: Step) -> bool:
    """Say whether a model step was sent what the rewrite leaves out."""
    if isinstance(rewrite, LeaveOutEntry):
        return (rewrite.key, _key_of(rewrite.value)) in _entries_sent_to(step)
    sent = _text_sent_to(step)
    return any(spelled in sent for spelled in spellings(rewrite.text))


def _key_of(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


@functools.lru_cache(maxsize=8)
def _text_sent_to(step: Step) -> str:
    return "\0".join(prompt_texts(step.request.params(), tools=True))


@functools.lru_cache(maxsize=8)
def _entries_sent_to(step: Step) -> set[tuple[str | None, str]]:
    found: set[tuple[str | None, str]] = set()
    waiting = list(map(parse_if_json, prompt_texts(step.request.params())))
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            found.update((key, _key_of(item)) for key, item in value.items() if not isinstance(item, dict | list))
            waiting += value.values()
        elif isinstance(value, list):
            found.update((None, _key_of(item)) for item in value if isinstance(item, dict))
            waiting += value
    return found
