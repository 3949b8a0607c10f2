"""Seeing to it that each tool which a model asks for makes a step.

`watch.py` follows the conversation, `found.py` diverts the functions that `capture/finding` comes up with, and
`uncovered.py` deals with the calls that have none.
"""
