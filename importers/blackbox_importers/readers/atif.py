"""ATIF, the Agent Trajectory Interchange Format, as in Harbor's `trajectory.json`. Versions 1.0 to 1.8.

One object holds `agent` and numbered `steps`. A step whose source is `agent` is a model call, and the results of its
tools are inside it. Steps marked `is_copied_context` come from an earlier file and are no calls. A sub-agent's
trajectory is either embedded, and then part of the run, or in a file of its own, which gives a run of its own.
Harbor keeps the reward outside the trajectory, in the trial's folder.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from blackbox.trace.content import loads
from blackbox.trace.providers import Usage
from blackbox_importers.files.limits import MAX_RECORD
from blackbox_importers.readers.interface import LogFile, Reader
from blackbox_importers.spans import as_count, first, items_of, mapping, objects, text
from blackbox_importers.transcripts import Conversation, Transcript

_LACKS = "the requests as they were sent"
_ENDING_TOOLS = {"finish", "mark_task_complete", "submit", "task_done"}
# Terminus types all of a reply's commands into one terminal, and has one result for them together.
_BATCHED_TOOL = "bash_command"
# For these agents, Harbor writes no result for a call that printed nothing.
_DROP_EMPTY_RESULTS = ("claude-code", "swe-agent")
_FAILURE_FLAGS = ("is_error", "tool_result_is_error")
# The files that a trial's reward is about. Those of its sub-agents have other names.
_MAIN_FILE = re.compile(r"trajectory(\.cont-\d+)?\.json")


class Atif(Reader):
    name = "atif"
    title = "an ATIF trajectory"
    keys = frozenset(
        ("schema_version", "agent", "steps", "step_id", "source", "observation", "function_name", "final_metrics")
    )

    def recognises(self, opening: list[dict[str, Any]]) -> bool:
        return any(map(_is_trajectory, opening))

    def read(self, log: LogFile) -> Iterator[Transcript]:
        for record in log.records():
            trajectory = mapping(record.value)
            if not _is_trajectory(trajectory):
                log.report_unknown(record.value, record.place)
                continue
            agent = mapping(trajectory.get("agent"))
            transcript = Transcript(
                name=text(agent.get("name")),
                session=text(first(trajectory, "session_id", "trajectory_id")),
                started_by=text(mapping(agent.get("extra")).get("parent_session_id")),
                model=text(agent.get("model_name")),
                tools=agent.get("tool_definitions"),
                lacks=_LACKS,
                silent_tools=_ENDING_TOOLS | {_BATCHED_TOOL},
                may_end_on_calls=True,
            )
            if trajectory.get("subagent_trajectories"):
                transcript.agent = transcript.name
            _Steps(trajectory, transcript, log).tell(transcript)
            if log.path:
                _add_trial_result(transcript, log.path.absolute())
            yield transcript


def _is_trajectory(record: dict[str, Any]) -> bool:
    return text(record.get("schema_version")).startswith("ATIF-")


class _Steps:
    """Reads the steps of one trajectory, which may be a sub-agent's."""

    def __init__(self, trajectory: dict[str, Any], transcript: Transcript, log: LogFile, within: str = "") -> None:
        self._trajectory = trajectory
        self._transcript = transcript
        self._log = log
        self._within = within
        self._model = mapping(trajectory.get("agent")).get("model_name")
        self._embedded = objects(trajectory.get("subagent_trajectories"))
        # The positions of the embedded trajectories that have their place in the run.
        self._placed: set[int] = set()

    def tell(self, conversation: Conversation) -> None:
        steps = items_of(self._trajectory.get("steps"))
        self._check_numbers(steps)
        side_chains: dict[str, Conversation] = {}
        for number, given in enumerate(steps, 1):
            step, place = mapping(given), f"{self._within}step {number}"
            extra = mapping(step.get("extra"))
            speaker = conversation
            if extra.get("is_sidechain") is True:  # Claude Code's sub-agents, whose steps stand among its own
                name = text(extra.get("agent_id"))
                if name not in side_chains:
                    side_chains[name] = conversation.delegate("", name or "sub-agent")
                speaker = side_chains[name]
            else:
                side_chains.pop("", None)
            if step.get("source") not in ("agent", "user", "system"):
                self._log.report_unknown(given, place, step.get("source"))
                self._transcript.left_out.add("a step that is not the agent's, the user's or the system's", place)
            elif step.get("is_copied_context"):
                _add_copied_step(speaker, step)
            elif step["source"] == "agent":
                self._add_agent_step(speaker, step, place)
            else:
                self._add_other_step(speaker, step, place)
        for position in range(len(self._embedded)):
            self._add_sub_agent(conversation, position, "")

    def _check_numbers(self, steps: list[Any]) -> None:
        left_out = self._transcript.left_out
        numbers = [as_count(mapping(step).get("step_id")) for step in steps]
        expected = 0 if numbers[:1] == [0] else 1
        for position, number in enumerate(numbers, 1):
            if number is None:
                number = expected
            if number != expected:
                left_out.add("steps that are missing, repeated or out of order", f"{self._within}step {position}")
            expected = number + 1
        # The total may take in other files and sub-agents, and the notes may give another reason for it to differ.
        total = as_count(mapping(self._trajectory.get("final_metrics")).get("total_steps")) or 0
        if total > len(steps) and not first(self._trajectory, "notes", "subagent_trajectories"):
            results = [result for step in objects(steps) for result in _results_of(step)]
            copied = any(step.get("is_copied_context") for step in objects(steps))
            if not (copied or any(result.get("subagent_trajectory_ref") for result in results)):
                left_out.add(f"{total - len(steps):,} of the {total:,} steps that `final_metrics` counts")

    def _add_other_step(self, conversation: Conversation, step: dict[str, Any], place: str) -> None:
        if step.get("tool_calls"):
            self._transcript.left_out.add("tool calls in a step that is not the agent's", place)
        if mapping(mapping(step.get("extra")).get("context_management")).get("boundary") == "replace":
            conversation.restart()
        elif step["source"] == "user":
            conversation.add_user(step.get("message") or "", place, time=step.get("timestamp"))
        elif step.get("message"):
            conversation.add_system(step["message"])
        for result in _results_of(step):
            self._follow_references(conversation, result, "", place)
            if result.get("content"):
                conversation.add_context({"role": "user", "content": result["content"]})

    def _add_agent_step(self, conversation: Conversation, step: dict[str, Any], place: str) -> None:
        calls, time = _calls_of(step), step.get("timestamp")
        by_model = step.get("llm_call_count") != 0
        if by_model:
            model = step.get("model_name") or self._model
            conversation.add_reply(step.get("message"), calls, place, model=model, usage=_usage_of(step), time=time)
        pairs = _pair_results(step, calls)
        # What the agent's code dispatched is in no reply, so nothing else notices that a result is missing.
        dispatched = [call for call in calls if not by_model and call["name"] not in _ENDING_TOOLS]
        if len(pairs) < len(dispatched) or (not pairs and any(call["name"] == _BATCHED_TOOL for call in calls)):
            self._transcript.left_out.add("a tool call whose result is not in the log", place)
        if len(pairs) < len(calls) and self._transcript.name in _DROP_EMPTY_RESULTS:
            self._transcript.silent_tools.update(call["name"] for call in calls)
            self._transcript.lacks = f"{_LACKS}, and the tool calls that printed nothing"
        answered = set()
        for result, position in pairs:
            content, call_id = result.get("content"), text(result.get("source_call_id"))
            failed = _has_failed(result) or (len(pairs) == 1 and _has_failed(step))
            if position is None and call_id:  # it answers an earlier step, or nothing
                conversation.add_result(call_id, content, place, failed=failed, time=time)
            elif position is None:
                asked = {"reply": step.get("message")}
                conversation.add_command("action", asked, content or "", place, shown=content, failed=failed)
            elif by_model and position not in answered:
                call_id = calls[position]["id"]
                conversation.add_result(call_id, content, place, failed=failed)
            else:
                name, arguments = calls[position]["name"], mapping(calls[position]["arguments"])
                conversation.add_command(name, arguments, content or "", place, shown=content, failed=failed, time=time)
            answered.add(position)
            self._follow_references(conversation, result, call_id, place)

    def _follow_references(self, conversation: Conversation, result: dict[str, Any], call_id: str, place: str) -> None:
        for reference in objects(result.get("subagent_trajectory_ref")):
            key = "trajectory_id" if reference.get("trajectory_id") else "session_id"
            found = [n for n, inner in enumerate(self._embedded) if inner.get(key) == reference.get(key)]
            if found:
                self._add_sub_agent(conversation, found[0], call_id)
            elif key == "trajectory_id" and not reference.get("trajectory_path"):
                self._transcript.left_out.add("a sub-agent whose trajectory is not in the log", place)

    def _add_sub_agent(self, conversation: Conversation, position: int, call_id: str) -> None:
        if position in self._placed:
            return
        self._placed.add(position)
        inner = self._embedded[position]
        name = text(mapping(inner.get("agent")).get("name")) or "sub-agent"
        within = f"{self._within}sub-agent {position + 1}, "
        _Steps(inner, self._transcript, self._log, within).tell(conversation.delegate(call_id, name))


def _calls_of(step: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {
            "id": text(call.get("tool_call_id")),
            "name": text(call.get("function_name")),
            "arguments": call.get("arguments"),
        }
        for call in objects(step.get("tool_calls"))
    ]


def _results_of(step: dict[str, Any]) -> list[dict[str, Any]]:
    return objects(mapping(step.get("observation")).get("results"))


def _pair_results(step: dict[str, Any], calls: list[dict[str, Any]]) -> list[tuple[dict[str, Any], int | None]]:
    """Return each result with the position of its call. Those without an id take, in order, the calls that are left."""
    results = _results_of(step)
    named = {text(result.get("source_call_id")) for result in results} - {""}
    unclaimed = (position for position, call in enumerate(calls) if call["id"] not in named)
    positions: dict[str, list[int]] = {}
    for position, call in enumerate(calls):
        positions.setdefault(call["id"], []).append(position)
    pairs: list[tuple[dict[str, Any], int | None]] = []
    for result in results:
        call_id = text(result.get("source_call_id"))
        if not call_id:
            pairs.append((result, next(unclaimed, None)))
        elif len(positions.get(call_id, ())) > 1:  # some providers give several calls the same id
            pairs.append((result, positions[call_id].pop(0)))
        elif call_id in positions and not any(result == earlier for earlier, _ in pairs):
            pairs.append((result, positions[call_id][0]))
        else:
            pairs.append((result, None))
    return pairs


def _has_failed(holder: dict[str, Any]) -> bool:
    extra = mapping(holder.get("extra"))
    return any(extra.get(flag) is True for flag in _FAILURE_FLAGS)


def _usage_of(step: dict[str, Any]) -> Usage | None:
    metrics = mapping(step.get("metrics"))
    sent, received, cached = (as_count(metrics.get(f"{key}_tokens")) for key in ("prompt", "completion", "cached"))
    if sent is None and received is None:
        return None
    written = as_count(mapping(metrics.get("extra")).get("cache_creation_input_tokens"))
    return Usage(sent or 0, received or 0, cached or 0, written or 0)


def _add_copied_step(conversation: Conversation, step: dict[str, Any]) -> None:
    calls = _calls_of(step)
    role = "assistant" if step["source"] == "agent" else step["source"]
    conversation.add_context({"role": role, "content": step.get("message") or "", "tool_calls": calls})
    for result, position in _pair_results(step, calls):
        content = result.get("content") or ""
        if position is not None:
            conversation.add_context({"role": "tool", "content": content, "tool_call_id": calls[position]["id"]})
        elif content:
            conversation.add_context({"role": "user", "content": content})


def _add_trial_result(transcript: Transcript, path: Path) -> None:
    """Add the rewards and the exception of the Harbor trial whose `agent` folder holds this file."""
    if path.parent.name != "agent" or not _MAIN_FILE.match(path.name):
        return
    trial = path.parent.parent
    result = mapping(_read_json(trial / "result.json"))
    rewards = mapping(mapping(result.get("verifier_result")).get("rewards"))
    transcript.scores = rewards or mapping(_read_json(trial / "verifier" / "reward.json"))
    if not transcript.scores and (reward := _read_json(trial / "verifier" / "reward.txt")) is not None:
        transcript.scores = {"reward": reward}
    if exception := mapping(result.get("exception_info")):
        transcript.error = f"{text(exception.get('exception_type'))}: {text(exception.get('exception_message'))}"


def _read_json(path: Path) -> Any:
    """Return what a file holds, or None if the trial has not written it."""
    try:
        if path.is_file() and path.stat().st_size <= MAX_RECORD:
            return loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError):
        pass
    return None
