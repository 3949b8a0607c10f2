"""Gives every call of a run its answer: serve, substitute, execute or hold.

`decision` holds the rule, `session` carries it out, and `replayer` keeps a re-run in step with its recording.
"""
