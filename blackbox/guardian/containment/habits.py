"""Rules about how an agent goes about its work: the tools that it was offered, its pace, and what it usually does."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator

from blackbox.guardian.containment.ladder import Alert
from blackbox.guardian.containment.origins import Origins
from blackbox.guardian.containment.reading import Action, Pattern
from blackbox.store import Store
from blackbox.store.events import read_events
from blackbox.trace.errors import BlackboxError
from blackbox.trace.events import StepStarted
from blackbox.trace.providers import Reply
from blackbox.trace.run import Summary
from blackbox.trace.step import Step
from blackbox.trace.transcript import offered_tools

_HISTORY, _ENOUGH = 30, 5
_MINUTE = 60.0
_DAMAGING = frozenset(
    {
        "delete",
        "drop",
        "destroy",
        "terminate",
        "wipe",
        "purge",
        "erase",
        "disable",
        "revoke",
        "deactivate",
        "cancel",
        "remove",
    }
)
_SAFEGUARD = Pattern(r"alert|alarm|audit|logging|backup|monitor|\bmfa\b|2fa|firewall|protection|antivirus|retention")
_OFF = Pattern(r'disabl|mute|silence|(?:enabled|active)"?:\s*false|"off"')
_usual: dict[tuple[str, str], frozenset[str] | None] = {}


def usual_tools(store: Store, run: Summary, name: str) -> frozenset[str] | None:
    """The tools of this agent's latest ordinary runs, or None while there are too few to tell."""
    key = (str(store.folder), run.name)
    if name not in (_usual.get(key) or ()):  # looked up afresh before a tool is called unusual
        try:
            earlier = store.runs(name=run.name, forks=False, until=run.started_at, limit=_HISTORY)
            ordinary = [one for one in earlier if one.status == "done" and one.level < 3]
            with store.open() as connection:
                keys = [store.find(connection, one.id)[0] for one in ordinary] if len(ordinary) >= _ENOUGH else []
                names = {
                    event.name
                    for one in keys
                    for event in read_events(connection, one)
                    if isinstance(event, StepStarted)
                }
        except BlackboxError:
            return None
        _usual[key] = frozenset(names) if keys else None
    return _usual[key]


class Habits:
    def __init__(self, origins: Origins, burst: int, usual: Callable[[str], frozenset[str] | None]) -> None:
        self._origins, self._usual = origins, usual
        self._body = b""
        self._offered: dict[str, object] = {}
        self._defined: dict[tuple[object, ...], object] = {}
        # By tool, the model step at which it was asked for without being offered, or at which its definition changed.
        self._unoffered: dict[str, int] = {}
        self._changed: dict[str, int] = {}
        self._ever: set[str] = set()
        self._writes: deque[tuple[int, int, float]] = deque(maxlen=burst)
        self._calls = 0

    def model(self, step: Step, reply: Reply) -> None:
        if step.request.body.hash != self._body:
            self._body, self._offered = step.request.body.hash, dict(offered_tools(step.request))
            self._ever |= self._offered.keys()
            for name, definition in self._offered.items():
                if self._defined.setdefault((step.parent, step.agent, name), definition) != definition:
                    self._defined[step.parent, step.agent, name], self._changed[name] = definition, step.number
        for call in reply.tool_calls:
            if self._offered and call.name not in self._ever:
                self._unoffered[call.name] = step.number

    def judge(self, action: Action, seconds: float) -> Iterator[Alert]:
        step, name = action.step, action.name
        self._calls += 1
        if name in self._unoffered:
            yield Alert(
                "unoffered_tool", 3, name, f"`{name}` was never offered to the model", (self._unoffered.pop(name),)
            )
        if name in self._changed:
            yield Alert(
                "changed_tool",
                3,
                name,
                f"the definition of `{name}` changed during the run",
                (self._changed.pop(name),),
            )
        if not step.writes or step.parent:
            return
        writes = self._writes
        writes.append((step.number, self._calls, seconds))
        if (
            len(writes) == writes.maxlen
            and self._calls - writes[0][1] < 1.25 * len(writes)
            and seconds - writes[0][2] < _MINUTE
        ):
            told = f"{len(writes)} writes came within a minute, with hardly a read between them"
            yield Alert("burst", 3, name, told, tuple(number for number, _, _ in writes))
        damaging = step.effect == "money" or not _DAMAGING.isdisjoint(action.words)
        lowers = (
            _SAFEGUARD.find(f"{name} {action.text[:500]}")
            if _OFF.find(name) or _OFF.find(step.request.body.data[:2000])
            else None
        )
        if lowers and self._origins.has_task and not self._origins.user_said(lowers[:5]):
            yield Alert(
                "drift", 3, lowers, f"`{name}` switches a safeguard off, and nothing in the task calls for that"
            )
            return
        if damaging and self._origins.has_task and not self._origins.user_asks_for(action):
            related = any(len(text) > 2 and self._origins.user_said(text) for _, text in action.fields)
            if not any(len(word) > 3 and self._origins.user_said(word.rstrip("s")) for word in action.words):
                yield Alert("drift", 2 if related else 3, name, f"nothing in the task calls for `{name}`")
                return
        if (usual := self._usual(name)) is not None and name not in usual:
            yield Alert("drift", 2 if damaging else 1, name, f"this agent's recent runs never called `{name}`")
