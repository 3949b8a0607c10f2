"""Judging a call by the chain that led to it, before it executes. Every rule is deterministic."""
