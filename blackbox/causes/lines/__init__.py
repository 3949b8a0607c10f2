"""From the step to the line: causes that are in the user's own prompts, documents, code and settings.

Each module finds the leads of one kind, and `search.py` tries them.
"""
