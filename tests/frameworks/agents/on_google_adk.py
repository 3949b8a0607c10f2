import asyncio

from google.adk.agents import Agent
from google.adk.models.lite_llm import LiteLlm
from google.adk.runners import InMemoryRunner
from shop import MODEL, TASK, append_note, get_price

runner = InMemoryRunner(Agent(name="shop", model=LiteLlm(f"openai/{MODEL}"), tools=[get_price, append_note]))
print(asyncio.run(runner.run_debug(TASK, quiet=True))[-1].content.parts[0].text)
