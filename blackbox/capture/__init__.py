"""What feeds the engine: HTTP clients, tools, threads and tasks, the clock, and the ways out of the process."""
