"""Work that runs the user's code, each piece in a process of its own.

So a server outlives whatever an agent does, its standard streams stay its own, and every job sees today's code.
"""
