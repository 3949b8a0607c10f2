import asyncio

from autogen_agentchat.agents import AssistantAgent
from autogen_ext.models.openai import OpenAIChatCompletionClient
from shop import MODEL, TASK, append_note, get_price

client = OpenAIChatCompletionClient(model=MODEL)
agent = AssistantAgent("shop", client, tools=[get_price, append_note], max_tool_iterations=5)
print(asyncio.run(agent.run(task=TASK)).messages[-1].content)
