import asyncio

from agents import Agent, Runner, function_tool
from forecast import MODEL, QUESTION, lookup


@function_tool
def get_weather(city: str) -> dict:
    """Today's weather."""
    return lookup(city)


forecaster = Agent(name="forecaster", instructions="Look the weather up.", model=MODEL, tools=[get_weather])
desk = Agent(name="desk", instructions="Hand weather questions over.", model=MODEL, handoffs=[forecaster])


async def main() -> None:
    result = Runner.run_streamed(desk, QUESTION)
    async for _ in result.stream_events():
        pass
    print(result.final_output)


asyncio.run(main())
