"""A small failing agent and a scripted model for it, so that Blackbox can be tried with no key and no network."""
