"""SWE-agent's `.traj` files, of versions 0.x and 1.x.

One object tells the run twice. `trajectory` has an item for each model call, with the `action` that was parsed from it
and the `observation`. `history` is the conversation: the prompts, any demonstration, and each output as the model was
shown it. The two are read side by side, and where they disagree the run is incomplete. Since 1.0, a reply that had to
be asked for again is in `trajectory` alone. A demonstration may have only `history`. An agent that retries keeps a
whole run for each of its `attempts`. Tokens are only a total, so no call has any.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from blackbox.trace.content import parse_if_json
from blackbox_importers.left_out import LeftOut
from blackbox_importers.messages import words_of
from blackbox_importers.readers.interface import LogFile, Reader
from blackbox_importers.spans import as_count, first, items_of, mapping, objects, text
from blackbox_importers.transcripts import Conversation, Transcript

# What SWE-agent writes in the place of a reply when it stops the run itself.
_FORCED_EXIT = re.compile(r"exit(?:ing)? due to ", re.IGNORECASE)
_ORDINARY_EXITS = ("", "submitted", "exit_command", "skipped")
_FAILURES = ("Your proposed edit has introduced new syntax error", "EXECUTION TIMED OUT")
_DISAGREE = "a step on which `trajectory` and `history` disagree"


class SweAgent(Reader):
    name = "swe-agent"
    title = "a SWE-agent trajectory"
    keys = frozenset(
        ("trajectory", "history", "info", "action", "observation", "thought", "exit_status", "model_stats")
    )

    def recognises(self, opening: list[dict[str, Any]]) -> bool:
        return any(_is_run(run) for record in opening for run in _runs_in(record))

    def read(self, log: LogFile) -> Iterator[Transcript]:
        for record in log.records():
            for run in _runs_in(mapping(record.value)):
                if _is_run(run):
                    yield _read_run(run)
                else:
                    log.report_unknown(run or record.value, record.place)


def _runs_in(record: dict[str, Any]) -> list[dict[str, Any]]:
    """Return a record's runs. What stands beside `attempts` is a copy of the best one."""
    attempts = objects(record.get("attempts"))
    return attempts if any(map(_is_run, attempts)) else [record]


def _history_of(run: dict[str, Any]) -> list[Any]:
    # Data sets keep it under `messages`, and some as JSON in a string.
    return items_of(parse_if_json(first(run, "history", "messages")))


def _is_run(run: dict[str, Any]) -> bool:
    if any(item.keys() >= {"action", "observation", "response", "state"} for item in objects(run.get("trajectory"))):
        return True
    for message in objects(_history_of(run)):
        if message.keys() >= {"role", "agent", "thought", "action"}:
            return True
        if "agent" in message and message.get("message_type") == "system_prompt":
            return True
    return run.keys() >= {"trajectory", "history"} and "model_stats" in mapping(run.get("info"))


@dataclass
class _Turn:
    """A reply in `history`, with the message that brought its output."""

    reply: dict[str, Any]
    place: str
    shown: dict[str, Any] = field(default_factory=dict)

    @property
    def words(self) -> str:
        return words_of(self.reply)

    def as_item(self) -> dict[str, Any]:
        """Return what `trajectory` would have said of this turn."""
        observation = words_of(self.shown) if self.shown else None
        return {"response": self.words, "action": self.reply.get("action", self.words), "observation": observation}


def _read_run(run: dict[str, Any]) -> Transcript:
    info = mapping(run.get("info"))
    model = mapping(mapping(mapping(parse_if_json(run.get("replay_config"))).get("agent")).get("model"))
    transcript = Transcript(name="swe-agent", model=text(model.get("name")), silent_tools={"submit"})
    if run.get("resolved") is not None:
        transcript.scores["resolved"] = run["resolved"]
    transcript.output = info.get("submission")
    if (status := text(info.get("exit_status"))) not in _ORDINARY_EXITS:
        transcript.error = f"SWE-agent ended with the status `{status}`"
    main, *subroutines = _split_by_agent(_history_of(run)).items()
    if subroutines:
        transcript.agent = main[0]
    turns = _read_history(transcript, main[1], transcript.left_out)
    if items := [mapping(item) for item in items_of(run.get("trajectory"))]:
        repeated = _add_items(transcript, items, turns, has_ended=bool(status))
        _check_total(transcript, info, items, repeated)
    else:
        transcript.may_end_on_calls = True
        for turn in turns:
            _add_step(transcript, turn.as_item(), turn, turn.place)
    for name, history in subroutines:
        subroutine = transcript.delegate("", name)
        for turn in _read_history(subroutine, history, transcript.left_out):
            _add_step(subroutine, turn.as_item(), turn, turn.place)
    transcript.lacks = "the code that finds and runs the commands in replies"
    if any(turn.reply.get("tool_calls") for turn in turns):
        transcript.lacks = "the tools' definitions, and what history processors took out of each request"
    return transcript


def _split_by_agent(history: list[Any]) -> dict[str, list[tuple[str, dict[str, Any]]]]:
    """Return each agent's messages with their places, the main agent's first."""
    agent = text(mapping(next(iter(history), None)).get("agent"))
    split: dict[str, list[tuple[str, dict[str, Any]]]] = {agent: []}
    for number, message in enumerate(map(mapping, history), 1):
        if not message.get("is_demo"):  # a demonstration keeps the name of the agent that made it
            agent = text(message.get("agent")) or agent
        split.setdefault(agent, []).append((f"history item {number}", message))
    return split


def _read_history(
    conversation: Conversation, history: list[tuple[str, dict[str, Any]]], left_out: LeftOut
) -> list[_Turn]:
    """Add the prompts and demonstrations, and return the turns that follow them."""
    turns: list[_Turn] = []
    prompts: list[str] = []
    for place, message in history:
        role = message.get("role")
        if message.get("is_demo") and not turns:
            if prompts != ["system"]:
                left_out.add("a demonstration that is out of place", place)
            conversation.add_context(message | {"tool_call_id": _call_id_of(message)})
        elif role == "assistant":
            if turns and not turns[-1].shown:
                left_out.add("a command whose output is not in `history`", turns[-1].place)
            turns.append(_Turn(message, place))
        elif role == "system" and not turns:
            prompts.append(role)
            conversation.add_system(message.get("content"))
        elif role == "user" and not turns:
            prompts.append(role)
            conversation.add_user(message.get("content"), place)
        elif role in ("user", "tool") and turns and not turns[-1].shown:
            turns[-1].shown = message
        else:
            left_out.add("a message in `history` that answers no command", place)
    if prompts != ["system", "user"]:
        left_out.add("the start of `history`, which should be a system prompt and a task")
    return turns


def _call_id_of(message: dict[str, Any]) -> str:
    return text(next(iter(items_of(message.get("tool_call_ids"))), message.get("tool_call_id")))


def _add_items(transcript: Transcript, items: list[dict[str, Any]], turns: list[_Turn], *, has_ended: bool) -> int:
    """Add the steps of `trajectory`, each with its turn. Return how many replies were asked for again."""
    replies = {turn.words for turn in turns}
    keeps_repeats = any("message_type" in turn.reply for turn in turns)
    matched = repeated = 0
    # Where the conversation stood before a reply that has to be asked for again.
    before: int | None = None
    for number, item in enumerate(items, 1):
        place = f"trajectory item {number}"
        if matched < len(turns) and _is_same_step(item, turns[matched], replies):
            _add_step(transcript, item, turns[matched], place, forget_since=before)
            matched, before = matched + 1, None
            continue
        complaint = _complaint_in(items[number]) if number < len(items) else ""
        if keeps_repeats and number < len(items) and (complaint or not item.get("observation")):
            before = transcript.position if before is None else before
            _add_refused_step(transcript, item, complaint, place, before)
            repeated += 1
            continue
        # Some versions leave the step that ends the run out of `history`.
        is_ending = number == len(items) and matched == len(turns) and all(turn.shown for turn in turns[-1:])
        if not (is_ending and has_ended and item not in items[:-1]):
            transcript.left_out.add(_DISAGREE, place)
        # Where `trajectory` has lost an item, the later ones still have their turns.
        later = (n for n in range(matched, len(turns)) if _is_same_step(item, turns[n], replies))
        if (position := next(later, None)) is None:
            _add_step(transcript, item, _Turn({"content": item.get("response")}, place), place, forget_since=before)
        else:
            _add_step(transcript, item, turns[position], place)
            matched = position + 1
    for turn in turns[matched:]:
        transcript.left_out.add(_DISAGREE, turn.place)
    return repeated


def _is_same_step(item: dict[str, Any], turn: _Turn, replies: set[str]) -> bool:
    """Say whether an item tells of this turn. Demonstrations are edited by hand, so one of the texts may differ."""
    action, response = text(item.get("action")).strip(), text(item.get("response"))
    same_action = action == text(turn.reply.get("action")).strip()
    if response == turn.words:
        return same_action or bool(action and response)
    return same_action and bool(action) and response not in replies


def _complaint_in(item: dict[str, Any]) -> str:
    """Return what the model was told was wrong with its last reply, if this item's request asks it again."""
    last = mapping(next(reversed(items_of(first(item, "query", "messages"))), None))
    return words_of(last) if last.get("message_type") == "user" else ""


def _add_refused_step(transcript: Transcript, item: dict[str, Any], complaint: str, place: str, before: int) -> None:
    response = text(item.get("response"))
    transcript.add_reply(response, [], place)
    if action := text(item.get("action")).strip():
        transcript.add_command("bash", {"command": action}, item.get("observation") or complaint, place, failed=True)
    transcript.go_back(before)
    transcript.add_context({"role": "assistant", "content": response})
    if complaint:
        transcript.add_context({"role": "user", "content": complaint})


def _add_step(
    conversation: Conversation, item: dict[str, Any], turn: _Turn, place: str, forget_since: int | None = None
) -> None:
    action, observation = text(item.get("action")).strip(), item.get("observation")
    calls = objects(turn.reply.get("tool_calls"))
    conversation.add_reply(turn.reply.get("content"), calls, place, error=turn.words if _is_forced(item) else "")
    if forget_since is not None:
        conversation.go_back(forget_since)
        conversation.add_context({"role": "assistant", "content": turn.words, "tool_calls": calls})
    failed = any(failure in text(observation) for failure in _FAILURES)
    shown = turn.shown.get("content")
    if calls or turn.shown.get("role") == "tool":
        if turn.shown or observation is not None:
            conversation.add_result(_call_id_of(turn.shown), shown or observation, place, failed=failed)
    elif action and observation is not None:
        conversation.add_command("bash", {"command": action}, observation, place, shown=shown, failed=failed)
    elif shown is not None:
        conversation.add_context({"role": "user", "content": shown})


def _is_forced(item: dict[str, Any]) -> bool:
    action = text(item.get("action"))
    return bool(_FORCED_EXIT.match(text(item.get("response")))) and (not action or action.startswith("exit_"))


def _check_total(transcript: Transcript, info: dict[str, Any], items: list[dict[str, Any]], repeated: int) -> None:
    """Compare the items with `api_calls`, where the two must agree.

    Versions 0.x count the replies that were asked for again and keep none. A sampler makes several calls for one item.
    """
    total = as_count(mapping(info.get("model_stats")).get("api_calls"))
    if not total:
        return
    keeps_every_call = "swe_rex_version" in info and not any(item.get("extra_info") for item in items)
    answered = sum(not _is_forced(item) for item in items)
    if (keeps_every_call and total > len(items)) or (repeated and total < answered):
        transcript.left_out.add(f"model calls: `api_calls` counts {total:,}, and `trajectory` has {len(items):,}")
