"""The built-in tool loop, which stands in for the agent of an imported run.

It makes the recorded calls in their order for as long as they are served. A changed result is put into the later
requests that held the old one. Once a model answers otherwise, that conversation is carried on as a plain tool loop.
Every call goes through the engine, so matching, effects and budgets apply as they do to any agent.
"""
