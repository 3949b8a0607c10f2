"""Turns the calls of MCP clients into steps."""
