"""One folder for each agent."""
