"""Pass `code` for a code agent."""

import sys

from forecast import MODEL, QUESTION, lookup
from smolagents import CodeAgent, OpenAIModel, ToolCallingAgent, tool


@tool
def get_weather(city: str) -> dict:
    """Today's weather.

    Args:
        city: The city's name.
    """
    return lookup(city)


kind = CodeAgent if "code" in sys.argv else ToolCallingAgent
print(kind(tools=[get_weather], model=OpenAIModel(MODEL), stream_outputs=True, name="forecaster").run(QUESTION))
