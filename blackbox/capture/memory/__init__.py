"""Memory: what the agent read from a place that it also writes, kept with the run and put back for a re-run.

`observers.py` is the way in. Each kind of place has a module that records it and one that recalls it. See
docs/reference/memory.md.
"""
