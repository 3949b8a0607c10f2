"""Turns a proven repair into a test that the fix has to pass."""
