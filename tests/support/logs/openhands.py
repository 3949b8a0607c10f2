"""A trajectory of OpenHands 0.62, whose records are its events. Those that only change its state leave gaps."""

import json

from support import logs

FILE = "openhands.json"


def action(id, kind, args, source="agent", **more):
    return {"id": id, "source": source, "message": f"Caption {id}", "action": kind, "args": args} | more


def observation(id, kind, content, extras=None, source="agent", **more):
    event = {"id": id, "source": source, "message": f"Caption {id}", "observation": kind, "content": content}
    return event | {"extras": extras or {}} | more


def metadata(turn, call):
    calls = [
        {"id": one.id, "type": "function", "function": {"name": one.name, "arguments": json.dumps(one.arguments)}}
        for one in turn.calls
    ]
    response = {
        "id": f"chatcmpl-{turn.number}",
        "model": logs.MODEL,
        "choices": [{"index": 0, "message": {"content": turn.text, "role": "assistant", "tool_calls": calls}}],
        "usage": {"prompt_tokens": turn.input_tokens, "completion_tokens": turn.output_tokens},
    }
    about = {"function_name": call.name, "tool_call_id": call.id, "total_calls_in_response": len(calls)}
    return {"tool_call_metadata": about | {"model_response": response}}


def records(story):
    def at(seconds):
        return {"timestamp": turn.at(seconds).replace(tzinfo=None).isoformat()}

    events = [action(0, "system", {"content": logs.SYSTEM, "tools": [], "agent_class": "CodeActAgent"})]
    totals = {"prompt_tokens": 0, "completion_tokens": 0}
    for turn in story.turns:
        id = events[-1]["id"] + 2
        if turn.user:
            events.append(action(id, "message", {"content": turn.user, "wait_for_response": False}, "user", **at(0)))
            events.append(action(id + 1, "recall", {"query": turn.user}, "user", **at(0)))
            if turn.number == 0:
                found = {"recall_type": "workspace_context", "date": "2026-03-02", "repo_instructions": ""}
                events.append(observation(id + 3, "recall", "Added context", found, "environment", cause=id + 1))
            id += 4
        totals["prompt_tokens"] += turn.input_tokens
        totals["completion_tokens"] += turn.output_tokens
        metrics = {"llm_metrics": {"max_budget_per_task": None, "accumulated_token_usage": dict(totals)}}
        if not turn.calls:
            events.append(action(id, "message", {"content": turn.text, "wait_for_response": True}, **metrics, **at(5)))
        for position, call in enumerate(turn.calls):
            about, extras = metadata(turn, call), {"command": call.command, "metadata": {"exit_code": 0}}
            events.append(action(id, "run", call.arguments, **about, **metrics, **at(5 + 2 * position)))
            events.append(observation(id + 1, "run", call.result, extras, cause=id, **about, **at(6 + 2 * position)))
            id += 2
    return events


def save(records, story):
    return json.dumps(records, indent=2).encode()
