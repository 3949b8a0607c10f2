"""A `.traj.json` file of mini-swe-agent 2 with tool calls, whose records are its messages."""

import json

from support import logs

FILE = "build-1.traj.json"
ONE_TURN = True
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


def reply(turn):
    commands = {call.id: call.command for call in turn.calls} or {f"call_end_{turn.number}": SUBMIT}
    calls = [
        {"id": id, "type": "function", "function": {"name": "bash", "arguments": json.dumps({"command": command})}}
        for id, command in commands.items()
    ]
    message = {"content": turn.text, "role": "assistant", "tool_calls": calls, "function_call": None}
    response = {
        "id": f"chatcmpl-{turn.number}",
        "model": logs.MODEL,
        "choices": [{"finish_reason": "tool_calls", "index": 0, "message": message}],
        "usage": {"prompt_tokens": turn.input_tokens, "completion_tokens": turn.output_tokens},
    }
    actions = [{"command": command, "tool_call_id": id} for id, command in commands.items()]
    return message | {"extra": {"actions": actions, "response": response, "timestamp": turn.at(5).timestamp()}}


def ending(status, submission=""):
    return {"role": "exit", "content": submission, "extra": {"exit_status": status, "submission": submission}}


def records(story):
    messages = [{"role": "system", "content": logs.SYSTEM}, {"role": "user", "content": story.turns[0].user}]
    for turn in story.turns:
        messages.append(reply(turn))
        for call in turn.calls:
            extra = {"raw_output": call.result, "returncode": 0, "timestamp": turn.at(9).timestamp()}
            content = f"<returncode>0</returncode>\n<output>\n{call.result}</output>"
            messages.append({"content": content, "extra": extra, "tool_call_id": call.id, "role": "tool"})
        if not turn.calls:
            messages.append(ending("Submitted"))
    return messages


def run(messages, calls, status=""):
    info = {"model_stats": {"instance_cost": 0.01, "api_calls": calls}, "mini_version": "2.2.0", "exit_status": status}
    info["config"] = {"model": {"model_name": logs.MODEL}}
    return {"info": info, "messages": messages, "trajectory_format": "mini-swe-agent-1.1"}


def save(records, story):
    status = "" if story.turns[-1].calls else "Submitted"
    return json.dumps(run(records, len(story.turns), status), indent=2).encode()
