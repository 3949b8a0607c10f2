"""Traits of a step: what sort of turn it is, what it adds to the run, and how the run goes on from it.

Where agents only talk, no call fails and no result can be compared, so these are most of the evidence. The lists of
words are English. Everything else holds in any language.
"""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from blackbox.causes.normalize import Fact, facts, format_fact, is_tool_like
from blackbox.causes.scoring.evidence import Evidence
from blackbox.causes.signals import Sign
from blackbox.trace.step import Step
from blackbox.trace.text import as_text

_MAX_TEXT = 8000
_WORD = re.compile(r"\w{3,}")
_CODE = re.compile(r"^\s*```(?!json|text|plaintext|markdown)\w+", re.M)
_PROGRAM_OUTPUT = re.compile(r"exit ?(?:code|status)|return ?code|stdout|stderr|traceback", re.I)
_PROGRAM_FAILED = re.compile(r"(?:exit|return) ?(?:code|status)\W{1,4}(?:was )?[1-9]|Traceback|\wError:", re.I)
_TRACEBACK = "Traceback (most recent call last)"
_ASSUMES = re.compile(
    r"\b(?:assum(?:e|ed|ing|ption)|hypothetical\w*|simulated|placeholder|suppose|guess|made.up|dummy|mock)\b", re.I
)
_TROUBLE = re.compile(
    r"\b(?:errors?|fail\w*|unable|cannot|could not|did not|does not|no results?|not found|denied|incorrect\w*|wrong"
    r"|irrelevant|unrelated|instead|unsuccessful\w*|stuck|apolog\w+|sorry|mistake)\b",
    re.I,
)
_REQUEST = re.compile(r"^\W*(?:please|could you|can you)\b|\?\s*$", re.I)
# A name may be followed by a remark, as in `Planner (to Coder)`.
_REMARK = re.compile(r"\s*[(\[].*")
# A turn with fewer different words than this only passes the word on, or ends the talk.
_FEW_WORDS = 6
_ALIKE = 0.6
# Training has seen no longer runs, so all steps after this one count as equally deep.
_DEEPEST = 130


@dataclass
class Turn:
    """What a model or a person said in one step."""

    number: int
    speaker: str
    words: frozenset[str]
    # The numbers and identifiers that it was the first turn to state.
    new_facts: set[Fact]
    facts: set[Fact]
    novelty: float
    has_code: bool
    is_program_output: bool
    program_failed: bool
    # From 0 to 1, how much of it is about something having gone wrong.
    trouble: float

    def likeness(self, other: Turn) -> float:
        return len(self.words & other.words) / max(len(self.words | other.words), 1)


class TurnReader:
    """Reads a run's steps in order, and gives each the traits that are known once it is recorded."""

    def __init__(self) -> None:
        self._words: set[str] = set()
        self._facts: set[Fact] = set()
        self._turns_by: Counter[str] = Counter()
        self._programs: set[str] = set()
        self._code_turns = 0
        self._previous: Turn | None = None
        self._previous_step: Step | None = None

    def read(self, step: Step, evidence: Evidence) -> Turn | None:
        """Add the step's traits to its evidence. Return its turn, or None if it is a call or asks for one."""
        before, self._previous_step = self._previous_step, step
        evidence.add("depth", _depth(step))
        if is_tool_like(step):
            evidence.add("tool")
            return None
        if step.kind == "user":
            text = as_text((step.sampled_output or {}).get("result") or "")
            evidence.add("user" if before else "sets_task")
        else:
            reply = step.reply
            if reply.tool_calls:
                evidence.add("asks_for_call")
                return None
            text = reply.text
            if before and is_tool_like(before):
                evidence.add("reports_result", words=f"it puts the result of step {before.number} into words")
        turn = self._take_turn(step, text[:_MAX_TEXT])
        if step.kind == "model" and _TRACEBACK in text and not turn.is_program_output:
            evidence.signs.append(Sign(step.number, 1.5, "it holds a traceback", feature="traceback"))
        self._add_traits(turn, text[:_MAX_TEXT], evidence)
        self._words |= turn.words
        self._facts |= turn.facts
        self._turns_by[turn.speaker] += 1
        self._code_turns += turn.has_code
        self._previous = turn
        return turn

    def _take_turn(self, step: Step, text: str) -> Turn:
        speaker = _REMARK.sub("", step.agent or step.kind)
        words, stated = frozenset(_WORD.findall(text.lower())), facts(text)
        has_code = bool(_CODE.search(text))
        ran = not has_code and bool(_PROGRAM_OUTPUT.search(text[:100]))
        if ran and step.agent:
            self._programs.add(speaker)
        return Turn(
            step.number,
            speaker,
            words,
            new_facts=stated - self._facts,
            facts=stated,
            novelty=len(words - self._words) / max(len(words), 1),
            has_code=has_code,
            is_program_output=ran or speaker in self._programs,
            program_failed=ran and bool(_PROGRAM_FAILED.search(text)),
            trouble=min(len(_TROUBLE.findall(text[:2000])), 3) / 3,
        )

    def _add_traits(self, turn: Turn, text: str, evidence: Evidence) -> None:
        if turn.is_program_output:
            evidence.add("program_output")
            return
        if len(turn.words) < _FEW_WORDS:
            evidence.add("few_words")
            return
        evidence.add("length", math.log(len(turn.words) / _FEW_WORDS) / 4)
        evidence.add("trouble", turn.trouble, "it speaks of something that went wrong")
        evidence.add("request", bool(_REQUEST.search(text)))
        if turn.has_code:
            evidence.add("code", words="it writes code")
            evidence.add("first_code", not self._code_turns, "it writes the run's first code")
        previous = self._previous
        if previous is None:
            return
        evidence.add("novelty", turn.novelty, "much of what it says is new to the run" if turn.novelty > 0.4 else None)
        if turn.new_facts:
            example = format_fact(max(turn.new_facts, key=lambda fact: (len(str(fact)), str(fact))))
            amount = min(math.log1p(len(turn.new_facts)) / 2, 1)
            evidence.add("new_facts", amount, f"it is the first turn to state {example}")
        if assumption := _ASSUMES.search(text):
            evidence.add("assumes", words=f'it rests on something that was not checked: it says "{assumption[0]}"')
        evidence.add("first_of_speaker", not self._turns_by[turn.speaker], "it is this speaker's first turn")
        evidence.add("turns_of_speaker", math.log1p(self._turns_by[turn.speaker]) / 2)
        evidence.add("same_speaker", previous.speaker == turn.speaker)
        if previous.program_failed:
            evidence.add("after_failed_program", words=f"it follows the failure at step {previous.number}")


def _depth(step: Step) -> float:
    return math.log(min(step.number, _DEEPEST)) / 2


def find_lead(turns: Sequence[Turn]) -> str | None:
    """Return the agent that leads a team, if one does: it has most turns, and the others speak only after it."""
    speakers = [turn.speaker for turn in turns]
    if len(set(speakers)) < 3:
        return None
    ((lead, count),) = Counter(speakers).most_common(1)
    hands_out_turns = all(lead in pair or pair[0] == pair[1] for pair in itertools.pairwise(speakers))
    does_the_work = sum(turn.has_code for turn in turns if turn.speaker == lead) > count / 4
    if count > len(turns) / 2 and hands_out_turns and not does_the_work:
        return lead
    return None


def add_hindsight(steps: Sequence[Step], turns: Sequence[Turn], evidence: Sequence[Evidence]) -> None:
    """Give each step the traits that depend on what came after it."""
    for step, found in zip(steps, evidence, strict=True):
        found.add("lateness", step.number / len(steps))
        # With `depth`, this makes a parabola, so that suspicion can rise over a run's opening and then fall.
        found.add("depth_squared", (_depth(step) - 1) ** 2)
    evidence[-1].add("last", words="it is the run's last step")
    _add_writes(steps, evidence)
    programs = {turn.speaker for turn in turns if turn.is_program_output} - {"model", "user"}
    spoken = []
    for turn in turns:
        if turn.is_program_output or turn.speaker in programs:
            evidence[turn.number - 1].add("program_speaks")
        elif len(turn.words) >= _FEW_WORDS:
            spoken.append(turn)
    _add_reactions(turns, evidence)
    _add_roles(spoken, find_lead(turns), evidence)
    _add_influence(spoken, evidence)


def _add_writes(steps: Sequence[Step], evidence: Sequence[Evidence]) -> None:
    """Mark the turn of a person that led to each write, and the reply that decided on the run's last one."""
    request = decision = last_decision = None
    for step in steps:
        if step.kind == "user":
            request = step
        elif step.kind == "model":
            decision = step
        elif step.writes:
            last_decision = decision
            if request:
                evidence[request.number - 1].add("before_write", words=f"it led to the write at step {step.number}")
                request = None
    if last_decision:
        evidence[last_decision.number - 1].add("last_write", words="it decided on the run's last write")


def _add_reactions(turns: Sequence[Turn], evidence: Sequence[Evidence]) -> None:
    """Mark the turns that the next one finds fault with."""
    failures = complaints = 0
    for turn, reaction in itertools.pairwise(turns):
        found = evidence[turn.number - 1]
        if turn.is_program_output or reaction.number != turn.number + 1:
            continue
        if turn.has_code and reaction.program_failed:
            failures += 1
            found.add("code_failed", 1 / failures, f"its code failed at step {reaction.number}")
        elif reaction.trouble and reaction.speaker != turn.speaker and not reaction.is_program_output:
            complaints += 1
            found.add("complaint", reaction.trouble, f"step {reaction.number} answers that something went wrong")
            found.add("first_complaint", complaints == 1, "it is the first turn that meets a complaint")


def _add_roles(spoken: Sequence[Turn], lead: str | None, evidence: Sequence[Evidence]) -> None:
    """Tell whoever leads a team from those who do its work, and mark the work that had to be asked for again."""
    contributions = 0
    for at, turn in enumerate(spoken):
        found = evidence[turn.number - 1]
        if turn.speaker == lead:
            found.add("leads_team")
        elif turn.number > 1:
            contributions += 1
            found.add("early_work", 1 / contributions, "all later work builds on it" if contributions <= 2 else None)
            found.add("delegated", lead is not None, "it carries out work that it was given")
        if at == 0 or spoken[at - 1].speaker == turn.speaker:
            continue
        request = spoken[at - 1]
        for later in spoken[at + 1 : at + 4]:
            if later.speaker == request.speaker and later.likeness(request) > _ALIKE:
                found.add("asked_again", words=f"step {later.number} has to say again what step {request.number} said")
                break


def _add_influence(spoken: Sequence[Turn], evidence: Sequence[Evidence]) -> None:
    """Mark the turns that first stated what the run ends with."""
    closing = next((turn for turn in reversed(spoken) if turn.facts), None)
    if closing is None:
        return
    sources = [(turn, turn.new_facts & closing.facts) for turn in spoken if turn.number > 1]
    total = sum(len(kept) for _, kept in sources)
    for turn, kept in sources:
        if kept and turn is not closing:
            text = f"it is where {format_fact(max(kept, key=str))} in step {closing.number} comes from"
            evidence[turn.number - 1].add("source_of_conclusion", len(kept) / total, text)
