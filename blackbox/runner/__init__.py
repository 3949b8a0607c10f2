"""Starts every run and re-run, judges how it ended, and runs trials on workers."""
