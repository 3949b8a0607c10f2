"""A Codex rollout: the items of each request, the events that repeat them, and running totals of tokens."""

import json

from support.logs import MODEL, START, SYSTEM, json_lines

FILE = "rollout.jsonl"


class Rows(list):
    def __init__(self, session="019dbc02-0000", **meta):
        self.total = {"input_tokens": 0, "output_tokens": 0}
        self.add("session_meta", {"id": session, "base_instructions": {"text": SYSTEM}} | meta, START)

    def add(self, kind, payload, time=None):
        stamp = time.isoformat() if time else f"2026-03-02T09:{len(self) // 60:02}:{len(self) % 60:02}Z"
        self.append({"timestamp": stamp, "type": kind, "payload": payload})

    def item(self, kind, time=None, **fields):
        self.add("response_item", {"type": kind} | fields, time)

    def event(self, kind, time=None, **fields):
        self.add("event_msg", {"type": kind} | fields, time)

    def message(self, role, text, time=None):
        part = "output_text" if role == "assistant" else "input_text"
        self.item("message", time, role=role, content=[{"type": part, "text": text}])

    def tokens(self, input_tokens, output_tokens, time=None):
        last = {"input_tokens": input_tokens, "output_tokens": output_tokens}
        self.total = {key: self.total[key] + last[key] for key in last}
        self.event("token_count", time, info={"total_token_usage": self.total, "last_token_usage": last})


def records(story):
    rows = Rows(story.id)
    for turn in story.turns:
        if turn.user:
            rows.add("turn_context", {"model": MODEL}, turn.at(1))
            rows.message("user", turn.user, turn.at(2))
            rows.event("user_message", turn.at(3), message=turn.user)
        rows.item("reasoning", turn.at(4), summary=[], encrypted_content="Z0FB")
        rows.event("agent_message", turn.at(5), message=turn.text)
        rows.message("assistant", turn.text, turn.at(6))
        for n, call in enumerate(turn.calls):
            rows.item(
                "function_call", turn.at(7 + n), name=call.name, arguments=json.dumps(call.arguments), call_id=call.id
            )
        rows.tokens(turn.input_tokens, turn.output_tokens, turn.at(15))
        for n, call in enumerate(turn.calls):
            rows.item("function_call_output", turn.at(16 + n), call_id=call.id, output=call.result)
        if not turn.calls:
            rows.event("task_complete", turn.at(20), last_agent_message=turn.text)
    return list(rows)


def save(records, story):
    return json_lines(records)
