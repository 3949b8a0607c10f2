"""A Claude Code transcript: a row to each block of a reply, and each result a child of its own call's row."""

from support.logs import json_lines

FILE = "session.jsonl"


class Rows(list):
    def __init__(self, session="5e550000", **shared):
        self.shared = {"sessionId": session, "isSidechain": False, "userType": "external", "cwd": "/shop"} | shared
        self.last = None

    def add(self, kind, time=None, **fields):
        name = f"{self.shared['sessionId']}-{self.shared.get('agentId', '')}{len(self)}"
        stamp = time.isoformat() if time else f"2026-03-02T09:{len(self) // 60:02}:{len(self) % 60:02}Z"
        self.append({"parentUuid": self.last, **self.shared, "type": kind, "uuid": name, "timestamp": stamp} | fields)
        self.last = self[-1]["uuid"]
        return self.last

    def user(self, content, time=None, **fields):
        return self.add("user", time, message={"role": "user", "content": content}, **fields)

    def block(self, reply, block, time=None, usage=None, model="claude-sonnet-4-5", **fields):
        block = {"type": "text", "text": block} if isinstance(block, str) else block
        usage = usage or {"input_tokens": 10, "output_tokens": 2}
        message = {"id": reply, "role": "assistant", "model": model, "content": [block], "usage": usage}
        return self.add("assistant", time, message=message, **fields)

    def call(self, reply, id, name, arguments, time=None, usage=None):
        return self.block(reply, {"type": "tool_use", "id": id, "name": name, "input": arguments}, time, usage)

    def result(self, id, content, time=None, failed=False, **fields):
        block = {"type": "tool_result", "tool_use_id": id, "content": content, "is_error": failed}
        return self.user([block], time, **fields)


def records(story):
    rows = Rows(story.id)
    for turn in story.turns:
        reply = f"msg_{story.id}_{turn.number}"
        early = {"input_tokens": 3, "cache_read_input_tokens": turn.input_tokens - 3, "output_tokens": 1}
        final = early | {"output_tokens": turn.output_tokens}
        if turn.user:
            rows.append({"type": "file-history-snapshot", "messageId": reply, "snapshot": {}})
            rows.user(turn.user, turn.at(0))
        rows.block(reply, {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}, turn.at(1), early)
        rows.block(reply, turn.text, turn.at(2), early if turn.calls else final)
        asked = [
            rows.call(
                reply, call.id, call.name, call.arguments, turn.at(3 + n), final if call is turn.calls[-1] else early
            )
            for n, call in enumerate(turn.calls)
        ]
        for n, (call, parent) in enumerate(zip(turn.calls, asked, strict=True)):
            rows.add("progress", turn.at(10 + 2 * n), parentUuid=parent, data={"type": "hook_progress"})
            rows.result(call.id, call.result, turn.at(11 + 2 * n), parentUuid=parent)
    return list(rows)


def save(records, story):
    return json_lines(records)
