"""Starts every run and re-run, judges how it ended, and runs trials on workers.

`record` starts a recording, and `rerun` everything else. `prepare` finds the agent that a re-run calls.
"""
