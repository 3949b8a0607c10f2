from shop import MODEL, TASK, append_note, get_price
from smolagents import OpenAIModel, ToolCallingAgent, tool

print(ToolCallingAgent([tool(get_price), tool(append_note)], OpenAIModel(MODEL), verbosity_level=-1).run(TASK))
