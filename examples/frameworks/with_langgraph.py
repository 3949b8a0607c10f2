from forecast import MODEL, QUESTION, lookup
from langchain.agents import create_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI


@tool
def get_weather(city: str) -> dict:
    """Today's weather."""
    return lookup(city)


graph = create_agent(ChatOpenAI(model=MODEL), [get_weather], name="forecaster")
for chunk, about in graph.stream({"messages": [("user", QUESTION)]}, stream_mode="messages"):
    if about["langgraph_node"] == "model":
        print(chunk.text, end="")
print()
