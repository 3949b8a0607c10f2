"""Finds the recorded step that a call repeats."""
