"""Keeps a re-run in step with its recording: which step a call repeats, when its turn comes, and how it ended."""
