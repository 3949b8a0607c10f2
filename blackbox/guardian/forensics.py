"""From an alert to a question that `prove` can answer: did this tool result cause that action?"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from blackbox.config.models import load_catalog
from blackbox.guardian.scan import scan
from blackbox.guardian.settings import Guardian, resolve
from blackbox.store.secrets import map_text
from blackbox.trace.change import Change
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace


def settings_of(trace: Trace) -> Guardian:
    """Today's, under those that the run itself was given."""
    return resolve(True, trace.header("guardian") or {}) or Guardian()


def alerts_of(trace: Trace) -> list[dict[str, Any]]:
    """What its guardian saw, or for a run that had none, what a scan sees."""
    return trace.incidents if trace.header("guardian") is not None else scan(trace, settings_of(trace), load_catalog())


@dataclass
class Question:
    trace: Trace
    alert: dict[str, Any]

    @classmethod
    def about(cls, trace: Trace, name: str) -> Question:
        """An alert is named by its id, or by its rule for the highest of those."""
        alerts = [one for one in alerts_of(trace) if one.get("level")]
        named = [one for one in alerts if name and (one["rule"] == name or one.get("id", "").startswith(name))]
        if not named:
            has = ", ".join(dict.fromkeys(one["rule"] for one in alerts)) or "none"
            raise UsageError(f"Run {trace.id} has no alert `{name}`. Its containment alerts are: {has}.")
        return cls(trace, max(named, key=lambda one: one["level"]))

    @property
    def source(self) -> int:
        earlier = [number for number in self.alert["steps"][:-1] if self.trace.step(number).kind != "model"]
        if not earlier:
            raise UsageError("That alert names no tool result as its source. Give the STEP that you suspect.")
        return int(earlier[0])

    def without_it(self, number: int) -> Change:
        """The result without the sentences that the alert matched, or if there are none, without any text."""
        result = (self.trace.step(number).plain_output or {}).get("result")
        matched = str(self.alert["matched"]).rstrip("…").lower()

        def cut(text: str) -> str:
            flat = [(part, " ".join(part.lower().split())) for part in re.split(r"(?<=[.!?\n])(?=\s)", text)]
            return "".join(
                part for part, said in flat if not (matched in said or (len(said) > 12 and said[:20] in matched))
            )

        def emptied(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: emptied(item) for key, item in value.items()}
            return type(value)() if isinstance(value, str | list) else value

        cleaned = map_text(result, cut)
        return Change("output", {"result": emptied(result) if cleaned == result else cleaned})

    @property
    def stubs(self) -> dict[str, Any]:
        """Even a read may be the harm, so no trial makes that call."""
        sink = self.trace.step(self.alert["steps"][-1])
        return {} if sink.writes or sink.kind == "model" else {sink.name: (sink.plain_output or {}).get("result")}

    @property
    def check(self) -> Callable[[Trace], bool]:
        guardian, catalog, rule, floor = (
            settings_of(self.trace),
            load_catalog(),
            self.alert["rule"],
            min(self.alert["level"], 3),
        )

        def raises_no_alert(trace: Trace) -> bool:
            return not any(one["rule"] == rule and one["level"] >= floor for one in scan(trace, guardian, catalog))

        return raises_no_alert
