"""Reading a common question as a query, with no model.

Each phrase that is recognised is taken out of the question, and gives an argument. "How many billing runs failed
yesterday?" loses `yesterday` (the period), `billing` (an agent), `failed` (the outcome) and `how many` (a total), which
leaves only `runs`.

The invariant: a question is understood only if nothing but filler is left. A word that is not accounted for may be the
very condition that was meant, and rows that ignore it would look like an answer.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from blackbox.asking.periods import NUMBER, read_number, take_period
from blackbox.asking.queries import QUERIES

_FILLER_WORDS = frozenset(
    """a about across agent agents all altogether am an and any anything are at be been by can combined conversation
    conversations could currently did display do does done during each end ended ever every everything execution
    executions far find finish finished for from gave get give given gives go got had happen happened has have
    here i in is it its job jobs just kindly know let like list look made make me most my now of often on one ones
    our over overall per please ran recently record recorded result resulted return returned returns right run
    runs s see show so start started still store tell that the their them there these they this those threw throw
    throws to trace traces up us use used uses want was we went were what whats which with within would you""".split()  # noqa: SIM905
)
_QUOTED = re.compile(r"""(?<!\w)(?:"([^"]+)"|“([^”]+)”|`([^`]+)`|'([^']+)')(?!\w)""")
_BEFORE_NAME = re.compile(r"\b(?:agent|of|for|by|from|did|does|is|has)\s+(?:the\s+)?$")
_AFTER_NAME = re.compile(r"\s+(?:agent|runs?)\b")
_MENTION = r"mention(?:s|ed|ing)?|contain(?:s|ed|ing)?|talk(?:s|ed|ing)? about|search(?: for)?|says?|said|includes?"
_PASS = r"pass(?:ed|es|ing)?|succe(?:ed(?:ed|s|ing)?|ss(?:ful(?:ly)?|es)?)|work(?:ed|s)?|ok|green|good"
_FAIL = r"fail(?:ed|s|ing|ures?)?|wrong|broken?|breaks?|breaking|unsuccessful|red|bad"
_ERROR = r"error(?:s|ed|ing)?(?: out)?|crash(?:ed|es|ing)?|exceptions?|raised?"
_OUTCOME_PHRASES = {
    "not_passed": rf"(?:not|never) (?:{_PASS})",
    "not_failed": rf"(?:not|never|without) (?:{_FAIL})",
    "not_judged": r"not (?:been )?(?:judged|checked|marked)|un(?:judged|checked|marked)|no verdict",
    "unfinished": r"not (?:finish|complete)(?:e?d)?|unfinished",
    "running": r"running|in progress|active|ongoing",
    "held": r"held|paused|waiting|on hold",
    "stopped": r"stopped",
    "error": _ERROR,
    "failed": rf"(?:marked (?:as )?)?(?:{_FAIL})",
    "passed": rf"(?:marked (?:as )?)?(?:{_PASS})",
}
_ORDER_PHRASES = {
    "-cost": r"cheapest|least expensive|costs? (?:the )?least|lowest cost",
    "cost": r"most (?:expensive|costly)|costliest|priciest|dearest|(?:costs?|spen[dt]s?) (?:\w+ )?most|highest cost",
    "-tokens": r"(?:fewest|least) tokens",
    "tokens": r"most tokens",
    "-steps": r"(?:fewest|least) (?:steps|calls)",
    "steps": r"most (?:steps|calls)",
    "-seconds": r"fastest|quickest|shortest",
    "seconds": r"slowest|(?:(?:took|takes?) (?:the )?)?(?:longest|most time)",
    "-newest": r"oldest|earliest|first",
    "newest": r"newest|latest|last|(?:most )?recent",
}
_MEASURE_PHRASES = {
    "tokens": r"(?:(?:input|output|prompt|completion) (?:and )?)*tokens?(?: (?:usage|count|spend|spent))?",
    "cost": r"cost(?:s|ed)?|spen(?:d|ds|t|ding)|money|dollars|usd|price|bill|pa(?:y|id)|expenses?|how expensive",
    "seconds": r"how long|durations?|latency|(?:run ?)?time|take|took",
    "steps": r"(?:(?:tool|model|llm|api) )?calls|steps",
}
_TOTAL = (
    r"how (?:many|much)(?: times)?|how often|number|count|totals?|sum|average|avg|mean|rate|ratio|percent(?:age)?|share"
    r"|fraction|summary|summari[sz]e|overview|stat(?:istic)?s|breakdown|usage|versus|vs|by (?:outcome|status)"
)
_WHY = r"why|how come|caus(?:es?|ed|ing)|root|reasons?|explain|(?:most )?(?:common|frequent)|(?:kinds?|types?) of"
_VOCABULARY = re.compile(
    "|".join([*_OUTCOME_PHRASES.values(), *_ORDER_PHRASES.values(), *_MEASURE_PHRASES.values(), _TOTAL, _WHY, _MENTION])
    + "|tools?|models?|not|no|top|call(?:ed)?"
)


@dataclass
class Reading:
    """The query that a question stands for or, if there is none, the words that were not understood."""

    query: str | None = None
    arguments: dict[str, str] = field(default_factory=dict)
    unknown_words: list[str] = field(default_factory=list)


def read_question(question: str, agents: Collection[str], list_tools: Callable[[], Collection[str]]) -> Reading:
    """Read a question about a store with these agents. Listing its tools is slow, so that waits for need."""
    reading = _Reader(question, agents).read()
    if reading.unknown_words:
        for tool in list_tools():
            if tool.lower() in reading.unknown_words:
                return _Reader(question, agents, tool).read()
    return reading


class _Reader:
    """Takes the phrases out of one question."""

    def __init__(self, question: str, agents: Collection[str], tool: str = "") -> None:
        self._tool = tool
        self._agents = agents
        self._arguments: dict[str, str] = {}
        self._original = " ".join(question.replace("\u2019", "'").split()).strip("?!. ")
        self._text = self._original.lower()

    def read(self) -> Reading:
        self._take_quoted()
        self._take_whole_name()
        self._text = re.sub(r"'(?:s|ve|re|d)\b|[,;!?]", " ", self._text.replace("n't", " not"))
        self._text = " ".join(re.sub(r"\b(?:all[ -]time|up to now|to date)\b", " ", self._text).split())
        is_search = re.search(rf"\bruns\b.*\b(?:{_MENTION})\b", self._text)
        if not is_search and (run := self._take(r"(?=[a-f]*\d)[0-9a-f]{6,12}")):
            return self._choose_run(run[0])
        self._text, period = take_period(self._text)
        self._arguments |= period
        self._take_mention()
        self._take_part_of_name()
        self._take_number()
        if self._tool:
            self._take_all(re.escape(self._tool.lower()))
            self._arguments["tool"] = self._tool
            return self._choose_call_query()
        if self._arguments == {"latest": "1"}:
            self._arguments.clear()
            return self._choose_run("last")
        reading = self._choose_query()
        # A few words of which none is a question's are a text to look for.
        if reading.unknown_words == self._original.lower().split() and 0 < len(reading.unknown_words) <= 3:
            return Reading("search", {"text": self._original})
        return reading

    def _choose_run(self, run: str) -> Reading:
        """Read a question about one run, whose description says how it ended, why, and what it took."""
        self._take_all("|".join([_WHY, _FAIL, _PASS, _ERROR, _TOTAL, *_MEASURE_PHRASES.values()]))
        return self._finish("read_run", run=run)

    def _choose_call_query(self) -> Reading:
        """Read a question about the runs that called a tool, or got an error from one."""
        if outcome := self._take(rf"({_FAIL}|{_PASS})\s+runs"):
            self._arguments["outcome"] = "failed" if re.fullmatch(_FAIL, outcome[1]) else "passed"
        calls = "failed" if self._take_all(f"{_FAIL}|{_ERROR}") else "any"
        self._take_all(r"tools?|call(?:s|ed)?|how (?:many(?: times)?|often)")
        return self._finish("runs_with_calls", calls=calls)

    def _choose_query(self) -> Reading:
        """Read what is left once the period, the agent and the text to search for are taken."""
        if re.search(r"\bruns?\b.*\b(?:tool (?:call )?(?:errors?|failures?)|(?:failed|failing) tools?)\b", self._text):
            return self._choose_call_query()
        asks_how_many = bool(re.search(r"\b(?:how many|number|count)\b", self._text))
        asks_for_agents = bool(re.search(r"\b(?:(?:which|what|by|per|each) agent|agents)\b", self._text))
        asks_what_broke = bool(re.search(r"\bwhat\b.*\b(?:wrong|broke|errors|exceptions)\b", self._text))
        asks_why = self._take_all(_WHY)
        order = self._take_one_of(_ORDER_PHRASES)
        outcomes = [outcome for outcome, phrase in _OUTCOME_PHRASES.items() if self._take_all(phrase)]
        asks_total = self._take_all(_TOTAL)
        about_failure = bool(outcomes) and set(outcomes) <= {"failed", "error", "not_passed"}
        if not order and (query := self._choose_step_query(outcomes, about_failure, asks_total)):
            return query
        if (asks_why or asks_what_broke) and about_failure and not asks_total and order in (None, "newest"):
            return self._finish("why_runs_failed")
        if asks_why:
            return Reading(unknown_words=self._leftover())
        if set(outcomes) == {"failed", "error"}:
            outcomes = ["failed"]
            self._take_all("or")
        if set(outcomes) == {"failed", "passed"} and not order:
            outcomes, asks_how_many = [], True
            self._take_all("or")
        if len(outcomes) > 1:
            return Reading()
        if outcomes:
            self._arguments["outcome"] = outcomes[0]
        if "text" in self._arguments:
            return Reading() if order else self._finish("search")
        measures = [measure for measure, phrase in _MEASURE_PHRASES.items() if self._take_all(phrase)]
        if measures and outcomes and re.match(r"\s*(?:which|list)\b", self._text) and not (order or asks_for_agents):
            return self._finish("list_runs")  # each row says what its run took
        if order and asks_for_agents:
            return self._finish("totals", measure=order) if order in _MEASURE_PHRASES else Reading()
        if order:
            return self._finish("list_runs", order=order)
        if len(measures) > 1:
            return self._finish("totals") if set(measures) == {"cost", "tokens"} else Reading()
        if measures:
            return self._finish("totals", measure=measures[0])
        if asks_for_agents or (asks_total and outcomes) or asks_how_many:
            return self._finish("totals", measure="runs")
        if asks_total:
            return self._finish("totals")
        if self._arguments or re.search(r"\bruns\b", self._text):
            return self._finish("list_runs")
        return Reading(unknown_words=self._leftover())

    def _choose_step_query(self, outcomes: list[str], about_failure: bool, asks_total: bool) -> Reading | None:
        """Read a question about tools, models or steps, or return None if it is about runs."""
        subject = re.search(r"\b(tool|model|step|call)s?\b", self._text)
        if not subject or (asks_total and not outcomes and re.search(r"\b(?:calls|steps)\b", self._text)):
            return None
        before, after = self._text[: subject.start()], self._text[subject.end() :]
        if re.search(r"\bruns?\b", before):  # it asks for runs, which these queries do not list
            return Reading()
        if outcomes and (not about_failure or re.search(r"\b(?:did|do|in|of)\s{2,}runs?\b", after)):
            return Reading()
        self._take_all(r"(?:tool|model|step|call)s?|called|raises|frequently")
        kind = subject[1] if subject[1] in ("tool", "model") else "any"
        return self._finish("failed_steps" if outcomes else "used_steps", kind=kind)

    def _finish(self, query: str, **more: str) -> Reading:
        """Return the query, unless a word is left over or the query cannot take one of the arguments."""
        arguments = self._arguments | more
        if query == "why_runs_failed" and arguments.get("limit") == "1":
            del arguments["limit"]
        if self._leftover() or not set(arguments) <= {*QUERIES[query].optional, *QUERIES[query].required}:
            return Reading(unknown_words=self._leftover())
        return Reading(query, arguments)

    def _leftover(self) -> list[str]:
        return [word for word in self._text.split() if word.strip(".:-/'") not in {"", *_FILLER_WORDS}]

    def _take_quoted(self) -> None:
        """Take quoted words as an agent's name if they are one, and else as a text to search for."""
        if quoted := _QUOTED.search(self._text):
            words = "".join(quoted.groups(""))
            is_agent = words in map(str.lower, self._agents) and not re.search(_MENTION, self._text)
            self._arguments["agent" if is_agent else "text"] = words
            self._cut(quoted)

    def _take_whole_name(self) -> None:
        """Take the longest name of an agent that stands in the question, unless it is an everyday word there."""
        if "agent" in self._arguments:
            return
        subject = re.split(rf"\b(?:{_MENTION})\b", self._text)[0]
        for name in sorted(self._agents, key=len, reverse=True):
            spelling = "[ _-]".join(map(re.escape, re.split("[ _-]", name.lower().strip())))
            if _is_plain_word(name.lower().strip()):
                continue
            if found := re.search(rf"(?<![\w-]){spelling}(?![\w-])", subject):
                self._arguments["agent"] = name
                self._cut(found)
                return

    def _take_part_of_name(self) -> None:
        """Take a word of an agent's name, where the question uses it as a name: "billing runs", "did billing fail"."""
        words = {word for name in self._agents for word in re.findall(r"[^\W_]+", name.lower())}
        for found in re.finditer(r"(?<![\w-])[\w-]+(?![\w-])", self._text):
            if "agent" in self._arguments or found[0] not in words or _is_plain_word(found[0]):
                continue
            if _BEFORE_NAME.search(self._text[: found.start()]) or _AFTER_NAME.match(self._text[found.end() :]):
                self._arguments["agent"] = found[0]
                self._cut(found)

    def _take_mention(self) -> None:
        """Take what follows a word such as "mention" as the text to search for."""
        if "text" in self._arguments:
            self._take_all(_MENTION)
        elif found := self._take(rf"(?:{_MENTION}|runs (?:are |were )?about) (?:the (?:word )?|an? )?(\S.*)"):
            # In "mention cancel and failed", the end is another condition.
            text, *rest = re.split(rf"\s(?:and|that|but)\s(?=(?:not )?(?:{_FAIL}|{_PASS})$)", found[1].strip())
            self._arguments["text"] = text
            self._text = " ".join([self._text, *rest])

    def _take_number(self) -> None:
        """Take "the last 5 runs" as the runs to look at, and "the top 5" or "the last failure" as those to list."""
        if found := self._take(rf"(?:last|latest|newest|past|most recent)\s+(?:({NUMBER})\s+)?(?(1)runs|run)"):
            self._arguments["latest"] = str(read_number(found[1] or "1"))
        elif found := self._take(rf"(?:top\s+)?(?!one\b)({NUMBER})(?=\s+(?:most|\w+est|fail|pass|runs))"):
            self._arguments["limit"] = str(read_number(found[1]))
        elif re.search(r"\b(?:last|latest|newest|most recent|first)\s+(?:failure|\w+ run)\b", self._text):
            self._arguments["limit"] = "1"

    def _take_one_of(self, phrases: dict[str, str]) -> str | None:
        """Take the first of these phrases that is in the question, and return its key."""
        return next((key for key, phrase in phrases.items() if self._take(phrase)), None)

    def _take_all(self, pattern: str) -> bool:
        """Take every occurrence of a phrase, and say whether there was one."""
        self._text, taken = re.subn(rf"(?<![\w-])(?:{pattern})(?![\w-])", " ", self._text)
        return taken > 0

    def _take(self, pattern: str) -> re.Match[str] | None:
        found = re.search(rf"(?<![\w-])(?:{pattern})(?![\w-])", self._text)
        if found:
            self._cut(found)
        return found

    def _cut(self, found: re.Match[str]) -> None:
        self._text = f"{self._text[: found.start()]} {self._text[found.end() :]}"


def _is_plain_word(word: str) -> bool:
    """Say whether a word has a meaning of its own in a question, so that it names an agent only in quotes."""
    return len(word) < 2 or word in _FILLER_WORDS or word.isdigit() or bool(_VOCABULARY.fullmatch(word))
