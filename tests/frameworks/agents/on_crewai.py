from crewai import Agent, Crew, Task
from crewai.tools import tool
from shop import MODEL, TASK, append_note, get_price

tools = [tool("get_price")(get_price), tool("append_note")(append_note)]
clerk = Agent(role="Clerk", goal="Keep the ledger.", backstory="You run a tea shop.", llm=MODEL, tools=tools)
print(Crew(agents=[clerk], tasks=[Task(description=TASK, expected_output="The price.", agent=clerk)]).kickoff())
