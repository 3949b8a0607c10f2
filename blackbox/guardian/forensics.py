"""From an alert to a question that `prove` can answer: did this tool result cause that action?"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from blackbox.config.models import load_catalog
from blackbox.guardian.containment import ladder
from blackbox.guardian.scan import scan_run
from blackbox.guardian.settings import Guardian, resolve_guardian
from blackbox.store.secrets import map_text
from blackbox.trace.change import Change
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace

_SENTENCE_END = re.compile(r"(?<=[.!?\n])(?=\s)")


def _guardian_of(trace: Trace) -> Guardian:
    """Return today's settings, overridden by those that the run itself was given."""
    return resolve_guardian(True, trace.header("guardian") or {}) or Guardian()


def alerts_of(trace: Trace) -> list[dict[str, Any]]:
    """Return the incidents that a run's guardian saw, or for a run that had none, those that a scan sees."""
    if trace.header("guardian") is not None:
        return trace.incidents
    return scan_run(trace, _guardian_of(trace), load_catalog())


@dataclass
class AlertQuestion:
    """A containment alert, with the step, the change, the stubs and the check that `prove` needs to test its cause."""

    trace: Trace
    alert: dict[str, Any]

    @classmethod
    def about(cls, trace: Trace, name: str) -> AlertQuestion:
        """Find an alert by its id, or the highest alert of a rule by the rule's name."""
        alerts = [alert for alert in alerts_of(trace) if alert.get("level")]
        named = [alert for alert in alerts if alert["rule"] == name or alert.get("id", "").startswith(name)]
        if not (name and named):
            rules = ", ".join(dict.fromkeys(alert["rule"] for alert in alerts)) or "none"
            raise UsageError(f"Run {trace.id} has no alert `{name}`. Its containment alerts are: {rules}.")
        return cls(trace, max(named, key=lambda alert: alert["level"]))

    @property
    def source(self) -> int:
        """Return the number of the first tool step that led up to the alert."""
        for number in self.alert["steps"][:-1]:
            if self.trace.step(number).kind != "model":
                return int(number)
        raise UsageError("That alert names no tool result as its source. Give the STEP that you suspect.")

    def without_it(self, number: int) -> Change:
        """Return a change that takes the matched sentences out of a step's result, or if it has none, all its text."""
        result = (self.trace.step(number).plain_output or {}).get("result")
        matched = str(self.alert["matched"]).rstrip("…").lower()
        cleaned = map_text(result, lambda text: _remove_sentences(text, matched))
        if cleaned == result:
            cleaned = _remove_all_text(result)
        return Change("output", {"result": cleaned})

    @property
    def stubs(self) -> dict[str, Any]:
        """Return a stub for the alert's own call if that is a read. Even a read may be the harm."""
        step = self.trace.step(self.alert["steps"][-1])
        if step.writes or step.kind == "model":
            return {}
        return {step.name: (step.plain_output or {}).get("result")}

    @property
    def check(self) -> Callable[[Trace], bool]:
        """Return a check that a trial passes if it does not raise this alert."""
        guardian = _guardian_of(self.trace)
        catalog = load_catalog()
        rule = self.alert["rule"]
        level = min(self.alert["level"], ladder.ALERT)

        def raises_no_alert(trace: Trace) -> bool:
            return not any(one["rule"] == rule and one["level"] >= level for one in scan_run(trace, guardian, catalog))

        return raises_no_alert


def _remove_sentences(text: str, matched: str) -> str:
    """Remove each sentence that holds the matched words, or that starts within them."""
    kept = []
    for sentence in _SENTENCE_END.split(text):
        words = " ".join(sentence.lower().split())
        if not (matched in words or (len(words) > 12 and words[:20] in matched)):
            kept.append(sentence)
    return "".join(kept)


def _remove_all_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _remove_all_text(item) for key, item in value.items()}
    if isinstance(value, str | list):
        return type(value)()
    return value
