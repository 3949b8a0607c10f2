"""Keeping a fixed failure fixed: pins, the pytest plugin, the crash test, and one fix tried on many runs."""
