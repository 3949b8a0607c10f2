"""Harbor's `trajectory.json`, whose records are its steps."""

import json

from support import logs

FILE = "trajectory.json"


def agent_step(turn):
    step = {"timestamp": turn.at(5).isoformat(), "source": "agent", "message": turn.text}
    step["metrics"] = {"prompt_tokens": turn.input_tokens, "completion_tokens": turn.output_tokens, "cached_tokens": 40}
    if turn.calls:
        step["tool_calls"] = [
            {"tool_call_id": call.id, "function_name": call.name, "arguments": call.arguments} for call in turn.calls
        ]
        step["observation"] = {"results": [{"source_call_id": call.id, "content": call.result} for call in turn.calls]}
    return step


def numbered(steps):
    return [{"step_id": number} | step for number, step in enumerate(steps, 1)]


def records(story):
    steps = [{"source": "system", "message": logs.SYSTEM}]
    for turn in story.turns:
        if turn.user:
            steps.append({"timestamp": turn.at(0).isoformat(), "source": "user", "message": turn.user})
        steps.append(agent_step(turn))
    return numbered(steps)


def trajectory(steps, session="run-1", name="builder"):
    agent = {"name": name, "version": "1.0.0", "model_name": logs.MODEL}
    return {"schema_version": "ATIF-v1.7", "session_id": session, "agent": agent, "steps": steps}


def save(records, story):
    totals = {"total_completion_tokens": sum(turn.output_tokens for turn in story.turns)}
    return json.dumps(trajectory(records, story.id) | {"final_metrics": totals}, indent=2).encode()
