"""Turns HTTP requests, model calls among them, into steps."""
