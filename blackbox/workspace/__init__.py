"""A run's workspace: snapshots of what changes in it, and the private copy that a re-run works in."""
