"""Changing a call's request before it is decided: by the rules, by an edit, or as an earlier fork changed it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from blackbox.engine.call import Call
from blackbox.engine.edits import Edit, overridden, with_instructions
from blackbox.engine.rewrites.withheld import without_private_values
from blackbox.engine.rules import Rules
from blackbox.engine.scope import Turn
from blackbox.store.redaction import Redactor
from blackbox.trace import values
from blackbox.trace.content import Blob
from blackbox.trace.providers import WRITABLE
from blackbox.trace.step import Step


def change_request(turn: Turn, rules: Rules, redactor: Redactor) -> None:
    recorded = turn.recorded
    edit = rules.edit_at(recorded)
    if recorded and recorded.override:  # an earlier fork may have chosen another model
        _rename(turn, recorded.name)
    if override := override_for_fix(turn.call, rules.fix):
        _lay_over(turn, override, redactor)
        _rename(turn, override.get("model", turn.call.name))
        turn.is_rewritten = True
    elif edit and edit.kind not in ("keep", "output"):
        _apply_edit(turn, edit, redactor)
    elif recorded:
        keep_earlier_change(turn, recorded)


def rewrite_request(turn: Turn, rules: Rules, redactor: Redactor, earlier: Sequence[Step]) -> None:
    """Apply the rules' rewrites, on top of whatever has changed the request already."""
    call, request = turn.call, turn.changed_request or turn.call.request
    if call.kind == "model":
        before = after = request.params() | request.model_in_address
        for rewrite in rules.rewrites:
            after = rewrite.request(request.body.value["api"], after, earlier)
        if after != before:
            asked = [(step.asked or step.request).params() for step in earlier if step.kind == "model"]
            after = without_private_values(after, [*asked, before])
    elif call.kind == "tool":
        before = after = values.plain(request.body.value)
        for rewrite in rules.rewrites:
            after = rewrite.arguments(call.name, after, earlier)
    else:
        return
    override = {name: after.get(name) for name in before | after if after.get(name) != before.get(name)}
    if not override:
        return
    if call.kind == "tool":
        override = values.conform(override, request.body.value)
    _lay_over(turn, (turn.given_override or {}) | override, redactor)
    turn.is_rewritten = True
    turn.source, turn.altered = "changed", "messages" if call.kind == "model" else "args"
    if call.kind == "model" and override.get("model"):
        _rename(turn, str(override["model"]))


def keep_earlier_change(turn: Turn, recorded: Step) -> None:
    turn.override = recorded.override
    if recorded.asked:
        turn.changed_request, turn.altered = recorded.request, recorded.altered


def override_for_fix(call: Call, fix: Mapping[str, str]) -> dict[str, Any]:
    """Return what a fix for every model call lays over this call, if it applies."""
    if not fix or call.kind != "model" or call.request.body.value["api"] not in WRITABLE:
        return {}
    if "model" in fix:
        return {"model": fix["model"]}
    return with_instructions(call.request, lambda text: f"{text}\n\n{fix['rule']}".lstrip())


def _apply_edit(turn: Turn, edit: Edit, redactor: Redactor) -> None:
    turn.fresh = edit.kind == "rerun"
    if override := edit.override():
        _lay_over(turn, override, redactor)
    if edit.kind not in ("rerun", "repeat"):
        turn.source, turn.altered = "changed", edit.kind
    elif edit.step.override:
        turn.altered = edit.step.altered
    if edit.kind == "model":
        _rename(turn, edit.tree)


def _lay_over(turn: Turn, override: dict[str, Any], redactor: Redactor) -> None:
    turn.real_override, turn.override = override, Blob.of(redactor.redact(override))
    turn.changed_request = overridden(turn.call.kind, turn.call.request, turn.override.value)


def _rename(turn: Turn, name: str) -> None:
    turn.call = dataclasses.replace(turn.call, name=name)
