import asyncio

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.llms.openai import OpenAI
from shop import MODEL, TASK, append_note, get_price


async def main():
    print(await FunctionAgent(tools=[get_price, append_note], llm=OpenAI(model=MODEL)).run(TASK))


asyncio.run(main())
