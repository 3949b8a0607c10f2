from agno.agent import Agent
from agno.models.openai import OpenAIChat
from shop import MODEL, TASK, append_note, get_price

print(Agent(model=OpenAIChat(id=MODEL), tools=[get_price, append_note], telemetry=False).run(TASK).content)
