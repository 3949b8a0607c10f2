"""A task, the noisy scripted model that works on it, and the faults that can be planted in either.

A program is how a careful model would go about a task: a generator that yields calls, is sent their results, and
returns its answer. The scripted model plays it over the conversation that it is sent, so a wrong value carries on.
"""

from __future__ import annotations

import json
import random
import re
from collections.abc import Callable
from dataclasses import dataclass, field

import httpx

import blackbox

from . import mechanic

# Unseeded: no two trials are alike.
luck = random.Random()
HEALTHY = 0.85
NUMBER = re.compile(r"(?<![\w-])\d+(?:\.\d+)?(?![\w-])")


def call(name: str, **arguments) -> dict:
    return {"name": name, "arguments": arguments}


def pick(*key) -> random.Random:
    """The world's facts: the same for the same key, and there for any key."""
    return random.Random(repr(key))


@dataclass
class Task:
    question: str
    # By system prompt. The first is the agent's own, and the others are its sub-agents'.
    programs: dict[str, Callable]
    # Each takes `world` first. That is "archive" for its decoy, which a careless model may call instead.
    tools: dict[str, Callable]
    # Tools that hand their arguments to a sub-agent, with its system prompt.
    delegates: dict[str, str] = field(default_factory=dict)
    # The arguments that carry an instruction of the user's, and the fields of results that a fault may spoil.
    instructions: tuple[str, ...] = ()
    values: tuple[str, ...] = ()
    money: str | None = None


def careful(task: Task, messages: list[dict]) -> dict:
    program = task.programs[messages[0]["content"]](messages[1]["content"])
    try:
        move = next(program)
        for message in messages:
            if message["role"] == "tool":
                move = program.send(json.loads(message["content"]))
    except StopIteration as stop:
        return {"text": stop.value}
    except (LookupError, TypeError, ValueError, AttributeError):
        return {"text": "I could not work that out."}
    return {"call": move}


def mistake(kind: str, reply: dict, task: Task, rng: random.Random) -> dict | None:
    """The reply with this kind of mistake in it, if it has room for one."""
    name, arguments = reply.get("call", {}).get("name"), reply.get("call", {}).get("arguments", {})

    def shifted(text: str, pattern: re.Pattern) -> str:
        return pattern.sub(lambda m: f"{float(m.group()) + rng.randint(1, 9):g}", text, count=1)

    if kind == "wrong argument":
        key = next((k for k, v in arguments.items() if re.fullmatch(r"[A-Za-z ]+-\d+", str(v))), None)
        return key and {"call": call(name, **arguments | {key: shifted(arguments[key], re.compile(r"\d+$"))})}
    if kind == "wrong tool":
        return {"call": call(f"{name}_archive", **arguments)} if name in task.tools and name != task.money else None
    if kind == "dropped instruction":
        kept = {key: value for key, value in arguments.items() if key not in task.instructions}
        return {"call": call(name, **kept)} if kept != arguments else None
    if kind == "early answer":
        return name and {"text": f"I think it comes to about {rng.randint(20, 900)}."}
    wrong = json.loads(shifted(json.dumps(reply), NUMBER))
    return wrong if wrong != reply else None


MISTAKES = ("wrong argument", "wrong tool", "dropped instruction", "early answer", "model slip")


def spoiled(result, task: Task, style: str):
    """The result with one value wrong: in the wrong unit, or merely another. None if it has no such value."""
    if isinstance(result, str):
        wrong = NUMBER.sub(
            lambda m: str(int(m.group()) * 100 if style == "unit" else int(m.group()) + 7), result, count=1
        )
        return wrong if wrong != result else None
    key = next((key for key in task.values if isinstance(result, dict) and key in result), None)
    return key and result | {key: result[key] * 100 if style == "unit" else result[key] // 3}


def place(messages: list[dict]) -> str:
    return json.dumps([messages[0]["content"], messages[1]["content"], len(messages)])


class Stage:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.noise = 0.0
        # By place, a reply and how often it is given. By call, a wrong result and whether it lasts.
        self.bad_replies: dict[str, tuple[dict, float]] = {}
        self.bad_results: dict[str, tuple[object, bool]] = {}
        # The place of the last decision, what the model may do there to make up for a fault, and the right outcome.
        self.recovery: tuple[str, str, dict, dict] | None = None
        self.recording = False
        self._client = blackbox.wrap(httpx.Client(transport=httpx.MockTransport(self._serve)))
        self._tools = {name: self._delegate(name, system) for name, system in task.delegates.items()}
        for name in task.tools:
            self._tools[name] = self._tool(name, name, "live")
            if name != task.money:
                self._tools[f"{name}_archive"] = self._tool(f"{name}_archive", name, "archive")
                self._tools[f"{name}_audited"] = self._tool(f"{name}_audited", name, "live")
        self._schemas = [{"type": "function", "function": {"name": name}} for name in self._tools]

    def _tool(self, name: str, real: str, world: str):
        def tool(**arguments):
            wrong, lasts = self.bad_results.get(json.dumps([name, arguments]), (None, False))
            if wrong is not None and (lasts or self.recording):
                return wrong
            return self.task.tools[real](world, **arguments)

        return blackbox.tool(tool, name=name, effect="money" if name == self.task.money else "read")

    def _delegate(self, name: str, system: str):
        return blackbox.tool(lambda **brief: self._converse(system, json.dumps(brief)), name=name, effect="read")

    def agent(self, question: str) -> str:
        return self._converse(next(iter(self.task.programs)), question)

    def _converse(self, system: str, question: str) -> str:
        messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
        for _ in range(30):
            body = {"model": "scripted", "messages": messages, "tools": self._schemas}
            reply = self._client.post("http://127.0.0.1/v1/chat/completions", json=body).json()["choices"][0]["message"]
            if not reply.get("tool_calls"):
                return reply["content"]
            (asked,) = reply["tool_calls"]
            try:
                result = self._tools[asked["function"]["name"]](**json.loads(asked["function"]["arguments"]))
            except (LookupError, TypeError, ValueError, SyntaxError) as error:
                result = {"error": str(error)}
            messages += [reply, {"role": "tool", "tool_call_id": asked["id"], "content": json.dumps(result)}]
        return "I ran out of turns."

    def _serve(self, request: httpx.Request) -> httpx.Response:
        return httpx.Response(200, json=self.answer(json.loads(request.content)))

    def answer(self, body: dict) -> dict:
        messages = body["messages"]
        if messages[0]["content"] not in self.task.programs:
            reply = {"text": json.dumps(mechanic.answer(json.loads(messages[1]["content"]), luck))}
        else:
            reply = self._reply(messages, stronger=body["model"] != "scripted")
        message = {"role": "assistant", "content": reply.get("text")}
        if "call" in reply:
            function = {"name": reply["call"]["name"], "arguments": json.dumps(reply["call"]["arguments"])}
            message["tool_calls"] = [{"id": f"call_{luck.getrandbits(40):x}", "type": "function", "function": function}]
        return {"choices": [{"message": message}], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}

    def _reply(self, messages: list[dict], stronger: bool) -> dict:
        here, reply = place(messages), careful(self.task, messages)
        wrong, often = self.bad_replies.get(here, (None, 0.0))
        # The stronger model makes a usual mistake half as often.
        if wrong and (self.recording or luck.random() < often / (1 + stronger)):
            return wrong
        if self.recovery and not self.recording:
            at, how, audit, right = self.recovery
            audited = [
                m for m in messages if m.get("tool_calls") and m["tool_calls"][0]["function"]["name"] == audit["name"]
            ]
            if audited:
                return right if messages[-2] is audited[0] else {"text": "Done."}
            if here == at and luck.random() < 0.25:
                return right if how == "recall" else {"call": audit}
        if not self.recording and luck.random() < self.noise:
            return mistake(luck.choice(MISTAKES), reply, self.task, luck) or {"text": "I am not sure."}
        return reply
