from langchain.agents import create_agent
from shop import MODEL, TASK, append_note, get_price

print(create_agent(f"openai:{MODEL}", [get_price, append_note]).invoke({"messages": [TASK]})["messages"][-1].text)
