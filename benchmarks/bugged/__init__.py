"""Agents with bugs in their own source, and the scripted model that they talk to.

Each folder of `agents/` is one agent, and adding a folder adds an agent. Its `project/` is what a user would have
written, without any bug. Its `spec.py` defines `AGENT`: the inputs, the model's behaviour, the bugs and other edits.
"""
