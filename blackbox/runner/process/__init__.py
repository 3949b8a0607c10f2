"""Runs that are another process: `blackbox record` and its re-runs.

A Python program gets the engine inside it, and sends each event to the process that started it, which alone touches the
store. Any other program gets a proxy, and the engine stays here.
"""
