"""Patches that follow from a proven cause without a model. `choosing.py` says which are tried, and in what order."""
