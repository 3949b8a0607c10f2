import asyncio

from forecast import MODEL, QUESTION, lookup
from pydantic_ai import Agent

agent = Agent(f"openai-chat:{MODEL}", name="forecaster")


@agent.tool_plain
def get_weather(city: str) -> dict:
    """Today's weather."""
    return lookup(city)


async def main() -> None:
    async with agent.run_stream(QUESTION) as result:
        async for words in result.stream_text(delta=True):
            print(words, end="")
    print()


asyncio.run(main())
