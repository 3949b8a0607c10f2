"""One agent that quotes prices, written with each provider's SDK on a model that signs its reasoning.

Each sends the model's replies back in the way that its SDK documents. An SDK is imported only when its agent is made,
since a larger test process makes every forked re-run slower.
"""

import json

import anthropic
import openai

import blackbox
from support.witness import Witness

SYSTEM = "You quote prices. Be polite."
PRICES = {"A-17": 40, "B-2": 7}
TOOLS = {
    name: {"type": "object", "properties": {key: {"type": "string"}}, "required": [key]}
    for name, key in (("get_price", "order"), ("get_rate", "currency"))
}
FUNCTIONS = [{"name": name, "parameters": schema} for name, schema in TOOLS.items()]


class Agent:
    """The loop and its tools. A subclass has what depends on the SDK:

    connect(provider)          returns the client
    ask(history)               adds the model's reply, and returns its text and its calls as (id, name, arguments)
    results(answered)          returns the messages for a list of (id, name, result)
    system_of(body)            returns the system prompt of a request that was sent
    """

    def __init__(self, provider, stream):
        self.client, self.stream, self.system = self.connect(provider), stream, SYSTEM
        self.executed = Witness()
        self.wrong_prices = []

    @blackbox.tool(effect="read")
    def get_price(self, order):
        self.executed.append(order)
        if self.wrong_prices:
            return {"price": self.wrong_prices.pop()}
        return {"price": PRICES.get(order)}

    @blackbox.tool(effect="read")
    def get_rate(self, currency):
        self.executed.append(currency)
        return {"rate": 3}

    def talk(self, *questions):
        history, answers = [], []
        for question in questions:
            history.append(self.user(question))
            answers.append(self.answer(history))
        return " ".join(answers)

    def answer(self, history):
        for _ in range(12):
            text, calls = self.ask(history)
            if not calls:
                return text
            history += self.results([(id, name, getattr(self, name)(**arguments)) for id, name, arguments in calls])
        return "I give up."

    def user(self, text):
        return {"role": "user", "content": text}


class DeepSeekChat(Agent):
    model, other_model = "deepseek-v4-pro", "deepseek-v4-flash"

    def connect(self, provider):
        return openai.OpenAI(base_url=provider.url, api_key="test")

    def ask(self, history):
        tools = [{"type": "function", "function": function | {"strict": True}} for function in FUNCTIONS]
        options = {"model": self.model, "messages": [{"role": "system", "content": self.system}, *history]}
        if self.stream:
            with self.client.chat.completions.stream(**options, tools=tools) as stream:
                reply = stream.get_final_completion()
        else:
            reply = self.client.chat.completions.create(**options, tools=tools)
        history.append(message := reply.choices[0].message)
        calls = message.tool_calls or ()
        return message.content, [(call.id, call.function.name, json.loads(call.function.arguments)) for call in calls]

    def results(self, answered):
        return [{"role": "tool", "tool_call_id": id, "content": json.dumps(result)} for id, _, result in answered]

    def system_of(self, body):
        return body["messages"][0]["content"]


class GeminiChat(DeepSeekChat):
    model, other_model = "gemini-3.1-pro-preview", "gemini-3-flash-preview"


class Responses(Agent):
    model, other_model = "gpt-5.5", "gpt-5.5-pro"

    def connect(self, provider):
        return openai.OpenAI(base_url=provider.url, api_key="test")

    def ask(self, history):
        options = {"model": self.model, "instructions": self.system, "input": history}
        options["tools"] = [{"type": "function"} | function for function in FUNCTIONS]
        options["include"] = ["reasoning.encrypted_content"]
        if self.stream:
            with self.client.responses.stream(**options) as stream:
                reply = stream.get_final_response()
        else:
            reply = self.client.responses.create(**options)
        history += reply.output
        calls = [item for item in reply.output if item.type == "function_call"]
        return reply.output_text, [(call.call_id, call.name, json.loads(call.arguments)) for call in calls]

    def results(self, answered):
        kind = "function_call_output"
        return [{"type": kind, "call_id": id, "output": json.dumps(result)} for id, _, result in answered]

    def system_of(self, body):
        said = [item["content"] for item in body["input"] if item.get("role") in ("system", "developer")]
        return [body.get("instructions"), *said][-1]


class Messages(Agent):
    model, other_model = "claude-sonnet-5-6", "claude-opus-5-6"

    def connect(self, provider):
        return anthropic.Anthropic(base_url=provider.root, api_key="test")

    def ask(self, history):
        options = {"model": self.model, "max_tokens": 999, "system": self.system, "messages": history}
        options["tools"] = [{"name": name, "input_schema": schema} for name, schema in TOOLS.items()]
        if self.stream:
            with self.client.messages.stream(**options) as stream:
                blocks = stream.get_final_message().content
        else:
            blocks = self.client.messages.create(**options).content
        history.append({"role": "assistant", "content": blocks})
        text = "".join(block.text for block in blocks if block.type == "text")
        return text, [(block.id, block.name, block.input) for block in blocks if block.type == "tool_use"]

    def results(self, answered):
        blocks = [{"type": "tool_result", "tool_use_id": id, "content": json.dumps(one)} for id, _, one in answered]
        return [{"role": "user", "content": blocks}]

    def system_of(self, body):
        return body["system"]


class Gemini(Agent):
    model, other_model = "gemini-3.1-pro-preview", "gemini-3-flash-preview"

    def connect(self, provider):
        from google import genai

        return genai.Client(api_key="test", vertexai=False, http_options={"base_url": provider.root})

    def user(self, text):
        return {"role": "user", "parts": [{"text": text}]}

    def ask(self, history):
        config = {"system_instruction": self.system, "tools": [{"function_declarations": FUNCTIONS}]}
        options = {"model": self.model, "contents": history, "config": config}
        if self.stream:
            chunks = list(self.client.models.generate_content_stream(**options))
        else:
            chunks = [self.client.models.generate_content(**options)]
        parts = [part for chunk in chunks for part in chunk.parts or ()]
        history.append({"role": "model", "parts": parts})
        text = "".join(part.text for part in parts if part.text and not part.thought)
        calls = [part.function_call for part in parts if part.function_call]
        return text, [(call.id, call.name, call.args) for call in calls]

    def results(self, answered):
        parts = [{"function_response": {"id": id, "name": name, "response": result}} for id, name, result in answered]
        return [{"role": "user", "parts": parts}]

    def system_of(self, body):
        return "".join(part["text"] for part in body["systemInstruction"]["parts"])


class Converse(Agent):
    model, other_model = "us.anthropic.claude-sonnet-5-6", "us.anthropic.claude-opus-5-6"

    def connect(self, provider):
        import boto3
        from botocore.config import Config

        keys = {"aws_access_key_id": "madeup", "aws_secret_access_key": "madeup-secret-7Hq2Lx90"}
        config = Config(region_name="us-east-1", retries={"max_attempts": 0}, proxies={})
        return boto3.client("bedrock-runtime", endpoint_url=provider.root, config=config, **keys)

    def user(self, text):
        return {"role": "user", "content": [{"text": text}]}

    def ask(self, history):
        tools = [{"toolSpec": {"name": name, "inputSchema": {"json": schema}}} for name, schema in TOOLS.items()]
        options = {"modelId": self.model, "system": [{"text": self.system}], "toolConfig": {"tools": tools}}
        if self.stream:
            blocks = self.assemble(self.client.converse_stream(**options, messages=history)["stream"])
        else:
            blocks = self.client.converse(**options, messages=history)["output"]["message"]["content"]
        history.append({"role": "assistant", "content": blocks})
        calls = [block["toolUse"] for block in blocks if "toolUse" in block]
        text = "".join(block.get("text", "") for block in blocks)
        return text, [(call["toolUseId"], call["name"], call["input"]) for call in calls]

    def assemble(self, events):
        blocks, block = [], {}
        for event in events:
            delta = event.get("contentBlockDelta", {}).get("delta", {})
            if "contentBlockStart" in event:
                block["toolUse"] = event["contentBlockStart"]["start"]["toolUse"] | {"input": ""}
            elif "toolUse" in delta:
                block["toolUse"]["input"] += delta["toolUse"]["input"]
            elif "text" in delta:
                block["text"] = block.get("text", "") + delta["text"]
            elif "reasoningContent" in delta:
                reasoning = block.setdefault("reasoningContent", {"reasoningText": {"text": ""}})["reasoningText"]
                for key, piece in delta["reasoningContent"].items():
                    reasoning[key] = reasoning.get(key, "") + piece
            elif "contentBlockStop" in event:
                if "toolUse" in block:
                    block["toolUse"]["input"] = json.loads(block["toolUse"]["input"])
                blocks.append(block)
                block = {}
        return blocks

    def results(self, answered):
        blocks = [{"toolResult": {"toolUseId": id, "content": [{"json": result}]}} for id, _, result in answered]
        return [{"role": "user", "content": blocks}]

    def system_of(self, body):
        return "".join(block["text"] for block in body["system"])


class Ollama(Agent):
    model, other_model = "qwen3:8b", "qwen3:32b"

    def connect(self, provider):
        import ollama

        return ollama.Client(provider.root)

    def ask(self, history):
        tools = [{"type": "function", "function": function} for function in FUNCTIONS]
        messages = [{"role": "system", "content": self.system}, *history]
        reply = self.client.chat(self.model, messages, tools=tools, think=True, stream=self.stream)
        said = [chunk.message for chunk in (reply if self.stream else [reply])]
        text, thinking = "".join(one.content or "" for one in said), "".join(one.thinking or "" for one in said)
        calls = [call for one in said for call in one.tool_calls or ()]
        history.append({"role": "assistant", "content": text, "thinking": thinking, "tool_calls": calls})
        return text, [(None, call.function.name, call.function.arguments) for call in calls]

    def results(self, answered):
        return [{"role": "tool", "tool_name": name, "content": json.dumps(result)} for _, name, result in answered]

    def system_of(self, body):
        return body["messages"][0]["content"]


AGENTS = [DeepSeekChat, GeminiChat, Responses, Messages, Gemini, Converse, Ollama]
