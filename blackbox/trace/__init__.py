"""Runs, steps, changes and errors; the value codec; provider messages in one neutral form."""
