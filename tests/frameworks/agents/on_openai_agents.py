from agents import Agent, Runner, function_tool
from shop import MODEL, TASK, append_note, get_price

agent = Agent(name="shop", model=MODEL, tools=[function_tool(get_price), function_tool(append_note)])
print(Runner.run_sync(agent, TASK).final_output)
