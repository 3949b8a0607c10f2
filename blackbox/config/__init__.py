"""The files that a project configures Blackbox with."""
