"""mini-swe-agent's `.traj.json` files: a list of messages, bare or under `messages` beside `info`.

Up to version 1.x, a command is a fenced block in a reply, and its output comes back as a `user` message. Version 2 may
use tool calls instead, as chat messages or as items of the Responses API. It keeps what it knows of a message under
`extra`, ends with a message of the role `exit`, and keeps a reply that it could not parse only inside its complaint.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Any

from blackbox_importers.messages import words_of
from blackbox_importers.readers.common.litellm_responses import add_response
from blackbox_importers.readers.interface import LogFile, Reader
from blackbox_importers.spans import as_count, first, mapping, microseconds, objects, text
from blackbox_importers.transcripts import Transcript

# A block that is never closed matches too, so that no text is searched twice.
_COMMAND_BLOCKS = (
    re.compile(r"```mswea_bash_command[ \t\r]*\n(.*?)(\n```|\Z)", re.DOTALL),
    re.compile(r"<(?:mswea_bash_command|bash_code)>(.*?)(</(?:mswea_bash_command|bash_code)>|\Z)", re.DOTALL),
    re.compile(r"```bash[ \t\r]*\n(.*?)(\n```|\Z)", re.DOTALL),
)
_SUBMITS = re.compile(r"COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT|(?:MINI|MICRO)_SWE_AGENT_FINAL_OUTPUT")
_RETURN_CODE = re.compile(r"^<returncode>(-?\d+)</returncode>", re.MULTILINE)
_NOT_RUN = ("Please always provide EXACTLY ONE", "Command not executed", "Interrupted by user", "The last command <")
_BY_USER = ("The user added a new task", "Interrupted by user", "Command not executed. The user", "User command:")
# A run that ends in one of these ways has made every call that it asked for.
_BETWEEN_STEPS = ("", "LimitsExceeded", "TimeExceeded", "RepeatedFormatError")

_Placed = tuple[str, dict[str, Any]]


class MiniSweAgent(Reader):
    name = "mini-swe-agent"
    title = "a mini-swe-agent trajectory"
    keys = frozenset(
        ("trajectory_format", "messages", "info", "mini_version", "exit_status", "submission", "model_stats", "extra")
    )

    def recognises(self, opening: list[dict[str, Any]]) -> bool:
        if any(map(_names_the_format, opening)) or _is_its_conversation(opening):
            return True
        return all(_is_its_conversation(objects(record.get("messages"))) for record in opening)

    def read(self, log: LogFile) -> Iterator[Transcript]:
        for _, records in itertools.groupby(log.records(), key=lambda record: record.array):
            loose: list[_Placed] = []
            for record in records:
                value = mapping(record.value)
                if isinstance(value.get("messages"), list):
                    placed = [(f"message {n}", mapping(message)) for n, message in enumerate(value["messages"], 1)]
                    yield _Run(value, log).read(placed)
                elif _kind_of(value):
                    loose.append((record.place, value))
                else:
                    log.report_unknown(record.value, record.place, value.get("role"))
            if loose:
                yield _Run({}, log).read(loose)


def _names_the_format(record: dict[str, Any]) -> bool:
    named = text(record.get("trajectory_format")).startswith("mini-swe-agent")
    return named or "mini_version" in mapping(record.get("info"))


def _is_its_conversation(conversation: list[dict[str, Any]]) -> bool:
    """Say whether messages show what only this agent does. A fenced block alone is found in any chat."""
    for message, following in itertools.pairwise([*conversation, {}]):
        if _kind_of(message) != "reply":
            continue
        if any("command" in action for action in objects(_extra(message).get("actions"))):
            return True
        commands = _commands_in(message)
        if commands and _kind_of(following) == "user" and _RETURN_CODE.match(words_of(following)):
            return True
        is_instructed = conversation[0].get("role") == "system"
        if is_instructed and len(commands) == 1 and commands[0].startswith("echo") and _SUBMITS.search(commands[0]):
            return True
    return False


def _kind_of(message: dict[str, Any]) -> str:
    role = text(message.get("role"))
    if role == "assistant" or message.get("object") == "response":
        return "reply"
    if role == "tool" or message.get("type") == "function_call_output":
        return "result"
    return role if role in ("system", "user", "exit") else ""


def _extra(message: dict[str, Any]) -> dict[str, Any]:
    return mapping(message.get("extra"))


def _time_of(message: dict[str, Any]) -> int | None:
    return microseconds(message.get("timestamp") or _extra(message).get("timestamp"))


def _commands_in(message: dict[str, Any]) -> list[str]:
    if "actions" in _extra(message):
        return [text(action.get("command")) for action in objects(_extra(message)["actions"])]
    words = words_of(message)
    for block in _COMMAND_BLOCKS:
        if commands := [command.strip() for command, closed in block.findall(words) if closed]:
            return commands
    return []


def _is_output(message: dict[str, Any]) -> bool:
    return "returncode" in _extra(message) or bool(_RETURN_CODE.search(words_of(message)))


def _has_failed(message: dict[str, Any]) -> bool:
    if "returncode" in _extra(message):
        return bool(_extra(message)["returncode"])
    if code := _RETURN_CODE.search(words_of(message)):
        return code[1] != "0"
    return words_of(message).startswith(_NOT_RUN)


def _output_of(message: dict[str, Any]) -> str:
    """Return what a command printed, without the template that it was shown in."""
    if output := text(_extra(message).get("raw_output")):
        return output
    words = words_of(message)
    _, opened, rest = words.partition("</returncode>\n<output>\n")
    return rest.rpartition("</output>")[0] if opened and "</output>" in rest else words


def _is_from_user(message: dict[str, Any]) -> bool:
    return text(_extra(message).get("interrupt_type")).startswith("User") or words_of(message).startswith(_BY_USER)


class _Run:
    """Reads one run, a turn at a time: a model call, and the messages up to the next one."""

    def __init__(self, record: dict[str, Any], log: LogFile) -> None:
        self._log = log
        self._info = mapping(record.get("info"))
        self._status = text(self._info.get("exit_status"))
        model = mapping(mapping(self._info.get("config")).get("model"))
        self._transcript = Transcript(
            name="mini-swe-agent",
            session=text(record.get("instance_id")),
            model=text(model.get("model_name")),
            params=mapping(model.get("model_kwargs")),
            lacks="the code that finds and runs the commands in replies",
        )
        if (resolved := record.get("resolved", self._info.get("resolved"))) is not None:
            self._transcript.scores["resolved"] = resolved
        self._left_out = self._transcript.left_out
        self._submission = self._info.get("submission")

    def read(self, placed: list[_Placed]) -> Transcript:
        turns: list[list[_Placed]] = [[]]
        for place, message in self._without_ending(placed):
            if not _kind_of(message):
                self._log.report_unknown(message, place, message.get("role"))
            elif _kind_of(message) == "reply" or _extra(message).get("interrupt_type") == "FormatError":
                turns.append([(place, message)])
            else:
                turns[-1].append((place, message))
        opening = turns.pop(0)
        self._add_opening(opening)
        for turn in turns:
            self._add_turn(turn, is_last=turn is turns[-1])
        self._check_calls(turns)
        transcript = self._transcript
        transcript.may_end_on_calls = self._status not in _BETWEEN_STEPS
        if self._status in ("", "Submitted"):
            transcript.output = self._submission or None
        else:
            transcript.error = f"{self._status}: {text(self._submission)}".removesuffix(": ")
        return transcript

    def _without_ending(self, placed: list[_Placed]) -> list[_Placed]:
        """Note how the run ended, and return the messages before the one that only says so."""
        if len(placed) < 2:
            return placed
        (_, before), (_, last) = placed[-2:]
        if _kind_of(last) == "exit":
            self._status = text(_extra(last).get("exit_status")) or self._status
            self._submission = first(_extra(last), "submission", "exception_str")
            return placed[:-1]
        # Versions 1.x end with a user's message that holds the submission, or nothing if a limit was reached.
        if _kind_of(last) == "user" and _kind_of(before) != "reply" and not last.get("content"):
            return placed[:-1]
        if _kind_of(last) == "user" and not _is_output(last) and any(map(_SUBMITS.search, _commands_in(before))):
            self._submission = self._submission or words_of(last)
        return placed

    def _add_opening(self, opening: list[_Placed]) -> None:
        if [_kind_of(message) for _, message in opening[:2]] != ["system", "user"]:
            self._left_out.add("the start of the run, which should be a system prompt and a task")
        rest = []
        for position, (place, message) in enumerate(opening):
            if _kind_of(message) == "system" and position == 0:
                self._transcript.add_system(message.get("content"))
            elif _kind_of(message) == "user" and position <= 1 and "returncode" not in _extra(message):
                self._transcript.add_user(message.get("content"), place, time=_time_of(message))
                if _RETURN_CODE.match(words_of(message)):
                    self._left_out.add("an output where the task should be", place)
            else:
                rest.append((place, message))
        self._add_rest(rest)

    def _add_turn(self, turn: list[_Placed], *, is_last: bool) -> None:
        (place, message), *rest = turn
        if _kind_of(message) != "reply":
            self._add_format_error(message, place)
            self._add_rest(rest)
            return
        if message.get("object") == "response":
            call_ids = add_response(self._transcript, message, place, _time_of(message))
        else:
            response = mapping(_extra(message).get("response"))
            call_ids = add_response(self._transcript, response, place, _time_of(message), said=message)
        commands = _commands_in(message)
        if call_ids:
            self._transcript.lacks = "the definition of its `bash` tool, and the code that ends the run on a submission"
            rest = self._add_results(call_ids, rest, submits=any(map(_SUBMITS.search, commands)))
        elif rest and _kind_of(rest[0][1]) == "user" and (commands or _is_output(rest[0][1])):
            self._add_command("\n".join(commands) or words_of(message), *rest.pop(0))
        elif rest and _kind_of(rest[0][1]) == "user" and not _is_from_user(rest[0][1]):
            self._transcript.add_context({"role": "user", "content": rest.pop(0)[1].get("content")})  # a complaint
        elif not rest and (not is_last or (commands and self._status in _BETWEEN_STEPS)):
            self._left_out.add("a command whose output is not in the log", place)
        self._add_rest(rest)

    def _add_results(self, call_ids: list[str], rest: list[_Placed], *, submits: bool) -> list[_Placed]:
        """Add the results of a reply's calls in the order of the calls, and return the other messages."""
        order = {call_id: position for position, call_id in enumerate(call_ids)}
        results, others = [], []
        for place, message in rest:
            call_id = text(first(message, "tool_call_id", "call_id"))
            if _kind_of(message) == "result" and call_id in order:
                results.append((call_id, place, message))
            else:
                others.append((place, message))
        for call_id, place, message in sorted(results, key=lambda result: order[result[0]]):
            # A submission ends the step early, and the interactive agent then logs it as not executed.
            failed = _has_failed(message) and not (submits and _extra(message).get("returncode") == -1)
            content = first(message, "content", "output")
            self._transcript.add_result(call_id, content, place, failed=failed, time=_time_of(message))
        return others

    def _add_command(self, command: str, place: str, message: dict[str, Any]) -> None:
        content, time = message.get("content") or "", _time_of(message)
        by_user = _is_from_user(message)
        output, shown = ("", None) if by_user else (_output_of(message), content)
        failed = _has_failed(message)
        if failed and not output:  # the message at least has the return code
            output = words_of(message)
        self._transcript.add_command("bash", {"command": command}, output, place, shown=shown, failed=failed, time=time)
        if by_user:
            self._transcript.add_user(content, place, time=time)

    def _add_format_error(self, message: dict[str, Any], place: str) -> None:
        """Add the model call that a complaint is about. Later requests hold the complaint, but not the reply."""
        transcript, extra, complaint = self._transcript, _extra(message), words_of(message)
        before = transcript.position
        if response := mapping(extra.get("response")):
            for call_id in add_response(transcript, response, place, None):
                transcript.add_result(call_id, complaint, place, failed=True)
        elif words := text(extra.get("model_response")):
            transcript.add_reply(words, [], place)
        else:
            transcript.add_reply("", [], place, error="FormatError: the reply could not be parsed and was not kept")
        transcript.go_back(before)
        transcript.add_context({"role": "user", "content": complaint})

    def _add_rest(self, rest: list[_Placed]) -> None:
        """Add the messages that answer no reply. Only a person at the terminal gives rise to those."""
        user_ran_command = False
        for place, message in rest:
            if _kind_of(message) == "user" and _is_from_user(message):
                self._transcript.add_user(message.get("content"), place, time=_time_of(message))
            elif _kind_of(message) == "user" and user_ran_command:
                self._transcript.add_context({"role": "user", "content": message.get("content")})
            else:
                self._left_out.add("a message that answers no command in the log", place)
            user_ran_command = bool(_extra(message).get("actions"))

    def _check_calls(self, turns: list[list[_Placed]]) -> None:
        """Check the model calls against their times, and against the total that the log gives."""
        timed = [(place, time) for (place, message), *_ in turns if (time := _time_of(message))]
        for (_, earlier), (place, later) in itertools.pairwise(timed):
            if later < earlier:
                self._left_out.add("a reply that is out of order", place)
        total = as_count(mapping(self._info.get("model_stats")).get("api_calls"))
        # Versions 1.x log a command that the user typed as a reply. Version 2 also counts a call that never returned.
        typed = sum(words_of(turn[0][1]).startswith("\n```bash\n") for turn in turns)
        cut_off = sum(words_of(message).startswith("Interrupted by user") for turn in turns for _, message in turn)
        cut_off += self._status not in (*_BETWEEN_STEPS, "Submitted")
        if total and not len(turns) - typed <= total <= len(turns) + cut_off:
            self._left_out.add(f"model calls: `api_calls` counts {total:,}, and the log has {len(turns):,}")
