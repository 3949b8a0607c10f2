"""Claims and the ground that they rest on, and the questions that wait for a person."""
