"""Calls that an agent makes in other processes: the workers of a pool, a `Process`, or a Python program that it starts.

The run stays in the process that began it. That gives each piece of work a `Ticket`, which names a lane, and serves a
socket (`hub.py`). The child has a session too, so every hook works there as anywhere, but its session decides nothing:
it asks the hub for each call's answer, and reports each end (`session.py`). The child executes calls itself.
"""
