"""Agents with planted faults, and the noisy scripted model that drives them."""
