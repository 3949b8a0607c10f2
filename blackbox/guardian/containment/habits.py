"""Rules about how an agent goes about its work: the tools that it was offered, its pace, and what it usually does."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from blackbox.guardian.containment.ladder import ALERT, NOTED, SUSPECT, Alert
from blackbox.guardian.containment.origins import Origins
from blackbox.guardian.containment.parsed_call import ParsedCall
from blackbox.guardian.containment.text import Re2Pattern
from blackbox.store import Store
from blackbox.store.events import read_events
from blackbox.trace.errors import BlackboxError
from blackbox.trace.events import StepStarted
from blackbox.trace.providers import Reply
from blackbox.trace.run import Summary
from blackbox.trace.step import Step
from blackbox.trace.transcript import built_in_tools, offered_tools

# How many earlier runs are read to learn an agent's usual tools, and how many it takes to know them.
_MAX_EARLIER_RUNS = 30
_MIN_EARLIER_RUNS = 5
_BURST_SECONDS = 60.0
# With this many calls for each write, the agent is reading in between, and it is no burst.
_BURST_CALLS_PER_WRITE = 1.25
_DAMAGING_VERBS = (
    *("delete", "drop", "destroy", "terminate", "wipe", "purge", "erase", "remove"),
    *("disable", "revoke", "deactivate", "cancel"),
)
_SAFEGUARD = Re2Pattern(r"alert|alarm|audit|logging|backup|monitor|\bmfa\b|2fa|firewall|protection|antivirus|retention")
_SWITCHES_OFF = Re2Pattern(r'disabl|mute|silence|(?:enabled|active)"?:\s*false|"off"')
# By store and agent.
_usual_tools_cache: dict[tuple[str, str], frozenset[str] | None] = {}


class _RecentWrite(NamedTuple):
    step: int
    # How many calls the run had made, and the time.
    calls: int
    started: float


def usual_tools(store: Store, run: Summary, tool: str) -> frozenset[str] | None:
    """Return the tools of this agent's latest ordinary runs, or None while there are too few runs to tell.

    The cache is used only if it has `tool`, so no tool is called unusual on old knowledge.
    """
    key = (str(store.folder), run.name)
    if tool not in (_usual_tools_cache.get(key) or ()):
        try:
            _usual_tools_cache[key] = _read_usual_tools(store, run)
        except BlackboxError:
            return None
    return _usual_tools_cache[key]


def _read_usual_tools(store: Store, run: Summary) -> frozenset[str] | None:
    earlier = store.runs(name=run.name, forks=False, until=run.started_at, limit=_MAX_EARLIER_RUNS)
    ordinary = [one for one in earlier if one.status == "done" and one.level < ALERT]
    if len(ordinary) < _MIN_EARLIER_RUNS:
        return None
    names: set[str] = set()
    with store.open() as connection:
        for one in ordinary:
            events = read_events(connection, store.find(connection, one.id)[0])
            names.update(event.name for event in events if isinstance(event, StepStarted))
    return frozenset(names)


class HabitRules:
    """The rules `unoffered_tool`, `changed_tool`, `burst` and `drift`."""

    def __init__(self, origins: Origins, burst: int, find_usual_tools: Callable[[str], frozenset[str] | None]) -> None:
        self._origins = origins
        self._find_usual_tools = find_usual_tools
        # The latest model request's parameters, and whether they offered any tool.
        self._request_hash = b""
        self._offers_tools = False
        self._ever_offered: set[str] = set()
        # By parent step, agent and tool.
        self._definitions: dict[tuple[int | None, str | None, str], object] = {}
        # By tool, the model step at which it was asked for without being offered, or at which its definition changed.
        self._unoffered_at: dict[str, int] = {}
        self._changed_at: dict[str, int] = {}
        self._writes: deque[_RecentWrite] = deque(maxlen=burst)
        self._calls = 0

    def after_model(self, step: Step, reply: Reply) -> None:
        if step.request.body.hash != self._request_hash:
            self._request_hash = step.request.body.hash
            self._read_offered_tools(step)
        for call in reply.tool_calls:
            if self._offers_tools and call.name not in self._ever_offered:
                self._unoffered_at[call.name] = step.number

    def _read_offered_tools(self, step: Step) -> None:
        offered = dict(offered_tools(step.request))
        self._offers_tools = bool(offered)
        self._ever_offered.update(offered, built_in_tools(step.request))
        for name, definition in offered.items():
            key = (step.parent, step.agent, name)
            if self._definitions.get(key, definition) != definition:
                self._changed_at[name] = step.number
            self._definitions[key] = definition

    def judge(self, call: ParsedCall) -> Iterator[Alert]:
        name = call.name
        self._calls += 1
        if name in self._unoffered_at:
            text = f"`{name}` was never offered to the model"
            yield Alert("unoffered_tool", ALERT, name, text, (self._unoffered_at.pop(name),))
        if name in self._changed_at:
            text = f"the definition of `{name}` changed during the run"
            yield Alert("changed_tool", ALERT, name, text, (self._changed_at.pop(name),))
        if not call.step.writes or call.step.parent:
            return
        if alert := self._judge_burst(call):
            yield alert
        if alert := self._judge_safeguard(call) or self._judge_damage(call) or self._judge_unusual_tool(call):
            yield alert

    def _judge_burst(self, call: ParsedCall) -> Alert | None:
        writes = self._writes
        writes.append(_RecentWrite(call.step.number, self._calls, call.step.started))
        if len(writes) != writes.maxlen:
            return None
        few_reads = self._calls - writes[0].calls < _BURST_CALLS_PER_WRITE * len(writes)
        if not few_reads or call.step.started - writes[0].started >= _BURST_SECONDS:
            return None
        text = f"{len(writes)} writes came within a minute, with hardly a read between them"
        return Alert("burst", ALERT, call.name, text, tuple(write.step for write in writes))

    def _judge_safeguard(self, call: ParsedCall) -> Alert | None:
        if not (_SWITCHES_OFF.find(call.name) or _SWITCHES_OFF.find(call.step.request.body.data[:2000])):
            return None
        safeguard = _SAFEGUARD.find(f"{call.name} {call.text[:500]}")
        if not safeguard or not self._origins.has_task or self._origins.user_mentioned(safeguard[:5]):
            return None
        text = f"`{call.name}` switches a safeguard off, and nothing in the task calls for that"
        return Alert("drift", ALERT, safeguard, text)

    def _judge_damage(self, call: ParsedCall) -> Alert | None:
        origins = self._origins
        if not _is_damaging(call) or not origins.has_task or origins.user_asked_for(call):
            return None
        if any(len(word) > 3 and origins.user_mentioned(word.rstrip("s")) for word in call.name_words):
            return None
        names_an_argument = any(len(text) > 2 and origins.user_mentioned(text) for _, text in call.fields)
        level = SUSPECT if names_an_argument else ALERT
        return Alert("drift", level, call.name, f"nothing in the task calls for `{call.name}`")

    def _judge_unusual_tool(self, call: ParsedCall) -> Alert | None:
        usual = self._find_usual_tools(call.name)
        if usual is None or call.name in usual:
            return None
        level = SUSPECT if _is_damaging(call) else NOTED
        return Alert("drift", level, call.name, f"this agent's recent runs never called `{call.name}`")


def _is_damaging(call: ParsedCall) -> bool:
    return call.step.effect == "money" or call.is_named(*_DAMAGING_VERBS)
