"""The agent that runs on a real model."""
