"""Finding the function behind a tool that a model is offered, in any framework or none.

Frameworks differ in everything but the end: each calls the user's function, and names it in the request. `search.py`
gathers the objects that may be meant, and `candidates.py` chooses the functions among them. `asked.py` has the calls
that a model is waiting for, and `pairing.py` tells which of those a function is answering.
"""
