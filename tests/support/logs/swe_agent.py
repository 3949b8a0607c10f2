"""A `.traj` file of SWE-agent 1.x with function calling. Its records are the items of `trajectory`, then `history`."""

import json

from support import logs

FILE = "build-1.traj"
ONE_TURN = ONE_CALL = NO_TOKENS = True


def item(response, action, observation, **more):
    said = {"action": action, "observation": observation, "response": response, "thought": response}
    return said | {"execution_time": 0.25, "state": {"working_dir": "/repo"}, "extra_info": {}} | more


def message(role, content, kind, **more):
    return {"role": role, "content": content, "agent": "main", "message_type": kind} | more


def records(story):
    items = []
    history = [message("system", logs.SYSTEM, "system_prompt"), message("user", story.turns[0].user, "observation")]
    for turn in story.turns:
        if not turn.calls:
            # SWE-agent always wants a command, and the story's answer has none. It is written as an empty one.
            items.append(item(turn.text, "", ""))
            history.append(message("assistant", turn.text, "action", thought=turn.text, action="", tool_calls=None))
            history.append(message("user", "Your command ran and printed nothing.", "observation"))
        for call in turn.calls:
            function = {"name": call.name, "arguments": json.dumps(call.arguments)}
            calls = [{"id": call.id, "type": "function", "function": function}]
            items.append(item(turn.text, call.command, call.result))
            said = {"thought": turn.text, "action": call.command, "tool_calls": calls}
            history.append(message("assistant", turn.text, "action", **said))
            history.append(message("tool", f"OBSERVATION:\n{call.result}", "observation", tool_call_ids=[call.id]))
    return items + history


def run(records, calls):
    info = {"swe_agent_version": "1.1.0", "swe_rex_version": "1.3.0", "exit_status": None, "submission": None}
    return {
        "trajectory": [record for record in records if "role" not in record],
        "history": [record for record in records if "role" in record],
        "info": info | {"model_stats": {"tokens_sent": 360, "tokens_received": 90, "api_calls": calls}},
        "replay_config": json.dumps({"agent": {"model": {"name": logs.MODEL}}}),
        "environment": "main",
    }


def save(records, story):
    return json.dumps(run(records, len(story.turns)), indent=2).encode()
