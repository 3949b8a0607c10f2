"""The same weather agent in every way that an SDK can be called."""

import json

import anthropic
import openai

import blackbox
from support.witness import Witness

QUESTION = "Will it rain in Pune?"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
CHAT = {
    "model": "gpt-4o-mini",
    "tools": [{"type": "function", "function": {"name": "get_weather", "parameters": SCHEMA}}],
}
RESPONSES = {"model": "gpt-4o-mini", "tools": [{"type": "function", "name": "get_weather", "parameters": SCHEMA}]}
MESSAGES = {"model": "claude-haiku-4-5", "max_tokens": 99, "tools": [{"name": "get_weather", "input_schema": SCHEMA}]}
WAYS = [
    (api, stream, sync)
    for api in ("chat", "responses", "messages")
    for stream in (False, True)
    for sync in (True, False)
]


def result(value):
    return blackbox.Change(kind="output", value={"result": value})


class Weather:
    def __init__(self, provider, api="chat", stream=False, sync=True):
        self.api, self.stream = api, stream
        self.executed = Witness()
        if api == "messages":
            made = (anthropic.Anthropic if sync else anthropic.AsyncAnthropic)(base_url=provider.root, api_key="test")
        else:
            made = (openai.OpenAI if sync else openai.AsyncOpenAI)(base_url=provider.url, api_key="test")
        self.client = blackbox.wrap(made)
        self.agent = self.sync_agent if sync else self.async_agent

    @blackbox.tool
    def get_weather(self, city):
        self.executed.append(city)
        return {"rain": city == "Mumbai"}

    def call(self, history):
        if self.api == "chat":
            resource, options = self.client.chat.completions, CHAT | {"messages": history}
            options |= {"tools": [CHAT["tools"][0] | {"function": CHAT["tools"][0]["function"] | {"strict": True}}]}
        elif self.api == "responses":
            resource, options = self.client.responses, RESPONSES | {"input": history}
        else:
            resource, options = self.client.messages, MESSAGES | {"messages": history}
        return (resource.stream if self.stream else resource.create)(**options)

    @property
    def final(self):
        return {"chat": "get_final_completion", "responses": "get_final_response", "messages": "get_final_message"}[
            self.api
        ]

    def act(self, reply, history):
        """Run the tools that the reply asks for, or give its text if it asks for none."""
        if self.api == "chat":
            message = reply.choices[0].message
            calls = [(c.id, c.function.name, c.function.arguments) for c in message.tool_calls or ()]
            sent = [{"id": i, "type": "function", "function": {"name": n, "arguments": a}} for i, n, a in calls]
            history.append({"role": "assistant", "content": message.content, "tool_calls": sent})
            for id, _, arguments in calls:
                history.append({"role": "tool", "tool_call_id": id, "content": self.use(json.loads(arguments))})
            return None if calls else message.content
        if self.api == "responses":
            calls = [item for item in reply.output if item.type == "function_call"]
            for call in calls:
                ids = {"call_id": call.call_id}
                history.append({"type": "function_call", "name": call.name, "arguments": call.arguments} | ids)
                history.append({"type": "function_call_output", "output": self.use(json.loads(call.arguments))} | ids)
            return None if calls else reply.output_text
        calls = [block for block in reply.content if block.type == "tool_use"]
        history.append({"role": "assistant", "content": [block.to_dict(exclude_none=True) for block in reply.content]})
        answers = [{"type": "tool_result", "tool_use_id": call.id, "content": self.use(call.input)} for call in calls]
        history.append({"role": "user", "content": answers})
        return None if calls else reply.content[-1].text

    def use(self, arguments):
        try:
            return json.dumps(self.get_weather(**arguments))
        except Exception as error:
            return f"{type(error).__name__}: {error}"

    def sync_agent(self, question):
        history = [{"role": "user", "content": question}]
        while True:
            reply = self.call(history)
            if self.stream:
                with reply as stream:
                    reply = getattr(stream, self.final)()
            if (answer := self.act(reply, history)) is not None:
                return answer

    async def async_agent(self, question):
        history = [{"role": "user", "content": question}]
        while True:
            if self.stream:
                async with self.call(history) as stream:
                    reply = await getattr(stream, self.final)()
            else:
                reply = await self.call(history)
            if (answer := self.act(reply, history)) is not None:
                return answer
