"""Agents whose tools release 32b0f3b took through its adapters, or not at all. It wrote the pins beside this file."""

import json
import subprocess
import sys

import openai

import blackbox

blackbox.instrument()


def get_price(item):
    print("ran get_price", file=sys.stderr)
    return {"price": 12}


def by_hand():
    client, messages = openai.OpenAI(), [{"role": "user", "content": "Tea?"}]
    tools = [{"type": "function", "function": {"name": "get_price", "parameters": {"type": "object"}}}]
    greeting = subprocess.Popen(["echo", "hello"], stdout=subprocess.PIPE, text=True).communicate()[0]
    while True:
        reply = client.chat.completions.create(model="gpt-4o", messages=messages, tools=tools).choices[0].message
        if not reply.tool_calls:
            return greeting + reply.content
        call = reply.tool_calls[0]
        result = json.dumps(get_price(**json.loads(call.function.arguments)))
        messages += [reply.to_dict(), {"role": "tool", "tool_call_id": call.id, "content": result}]


def through_adapters():
    import smolagents
    from langchain_core.runnables import RunnableConfig
    from langchain_core.tools import BaseTool, Tool, tool

    @tool("send_quote")
    def quote(item: str, config: RunnableConfig, count: int = 2):
        """Send a quote."""
        return get_price(item)

    class Stock(BaseTool):
        name: str = "get_stock"
        description: str = "Count an item."

        def _run(self, item: str, shelf: int = 1):
            return get_price(item)

    class Weight(smolagents.Tool):
        name, description, output_type = "get_weight", "Weigh an item.", "object"
        inputs = {"item": {"type": "string", "description": "Its name.", "nullable": True}}  # noqa: RUF012

        def forward(self, item="tea"):
            return get_price(item)

    search = Tool("search", lambda words: get_price(words), "Search.")
    return [quote.invoke({"item": "tea"}), Stock().invoke({"item": "tea"}), search.invoke("tea"), Weight()()]
