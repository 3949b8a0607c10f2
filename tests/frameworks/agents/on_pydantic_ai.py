from pydantic_ai import Agent
from shop import MODEL, TASK, append_note, get_price

print(Agent(f"openai:{MODEL}", tools=[get_price, append_note]).run_sync(TASK).output)
