"""The guardian inside a running process: what it knows of the run, its heartbeat, and its rulings on each call."""
