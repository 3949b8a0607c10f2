"""A support agent that handles refunds, with one bug. `blackbox demo` copies it out and finds the line."""
