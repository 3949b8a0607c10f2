"""Noticing that a run has gone wrong: loops, repeated errors and false claims of success. Nothing here acts."""
