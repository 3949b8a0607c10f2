"""Writes runs as spans that follow OpenTelemetry's GenAI conventions."""
