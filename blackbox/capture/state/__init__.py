"""The state in memory that a function works on, apart from its arguments.

`uses.py` reads from a function's source which paths it uses, and how. `reach.py` follows those to the places of one
call. `shadows.py` tells later whether a place's value is the same, and `changes.py` writes down and repeats what
became of it. `call_state.py` does all that around a tool's call.
"""
