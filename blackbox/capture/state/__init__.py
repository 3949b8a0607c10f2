"""The state in memory that a function works on, apart from its arguments.

`uses.py` reads from a function's source which names it uses, and how. `places.py` follows those to the values of one
call. `shadows.py` copies such a value, to tell later whether it is the same, and `changes.py` writes down and repeats
what became of it.
"""
